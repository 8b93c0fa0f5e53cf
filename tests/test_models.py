"""Awkward models and inputs, through `verify`, `margin` and `nearest`."""

import contextlib
import copy
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import rayprobe
from networks import Apply, linear, linear_margins, linear_nearest, mlp, with_statistics
from operations import SHAPE, around
from rayprobe import RayprobeError
from rayprobe.graph.network import open_network

pytestmark = pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")


@pytest.fixture
def rays():
    return 3 * torch.randn(12, 6), torch.randn(12, 6)


def answers(model, x, u, margin=rayprobe.margin):
    return torch.stack([margin(model, x, u).distance, rayprobe.nearest(model, x).distance])


def assert_close(found, expected):
    assert expected.isfinite().any()
    torch.testing.assert_close(found.cpu().float(), expected.float(), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize(
    "squash",
    [
        nn.Softmax(1),
        nn.LogSoftmax(-1),
        Apply(lambda logits: F.softmax(logits, dim=1).log()),
        Apply(lambda logits: logits.log_softmax(1).exp()),
    ],
)
def test_logits_are_read_beneath_a_final_softmax(squash, rays):
    bare = mlp(6, 16, 4)
    model = nn.Sequential(bare, squash)
    assert set(rayprobe.margin(model, *rays).guarantee) == {"proved"}
    assert "softmax; its logits are read beneath it" in rayprobe.verify(model, rays[0]).notes[0]
    assert_close(answers(model, *rays), answers(bare, *rays))


@pytest.mark.parametrize(
    "ending", [nn.Identity(), nn.Flatten(0), nn.Sigmoid(), Apply(torch.squeeze)]
)
def test_one_logit_is_two_classes_split_at_zero(ending):
    model = nn.Sequential(linear([[2, 0]], [-1]), ending)
    x, u = torch.tensor([[0.0, 0], [2, 0]]), torch.tensor([[1.0, 0], [-1, 0]])
    found = rayprobe.margin(model, x, u)
    assert (found.prediction.tolist(), found.new_class.tolist()) == ([0, 1], [1, 0])
    assert_close(answers(model, x, u), torch.tensor([[0.5, 1.5]] * 2))
    assert_close(answers(model, x[:1], u[:1]), torch.tensor([[0.5]] * 2))


@pytest.mark.parametrize("classes", [2, 3])
def test_few_classes_work_with_default_options(classes, rays):
    layer = nn.Linear(6, classes)
    margins = linear_margins(layer, *rays)[0]
    expected = [margins.where(margins < 30, torch.inf), linear_nearest(layer, rays[0])[0]]
    assert_close(answers(layer, *rays), torch.stack(expected))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda logits, hidden: (logits,),
        lambda logits, hidden: (hidden, logits),
        lambda logits, hidden: [logits.softmax(1), logits, logits.argmax(1), None],
        lambda logits, hidden: {"features": hidden, "logits": logits},
        lambda logits, hidden: {"out": logits},
        lambda logits, hidden: SimpleNamespace(logits=logits, hidden=hidden),
    ],
)
def test_logits_are_found_in_a_container(wrap, rays):
    bare = mlp(6, 16, 4)
    model = Apply(lambda x, body, head: wrap(head(hidden := body(x)), hidden), bare[:2], bare[2])
    assert_close(answers(model, *rays), answers(bare, *rays))


def test_two_heads_are_ambiguous(rays):
    model = Apply(lambda x, one, other: (one(x), other(x)), nn.Linear(6, 3), nn.Linear(6, 3))
    with pytest.raises(RayprobeError, match=r"ambiguous.*\[0\] \(2, 3\), \[1\] \(2, 3\)"):
        rayprobe.verify(model, rays[0])


def state_of(model):
    tensors = [*model.parameters(), *model.buffers()]
    return [
        [(id(t), t.tolist(), t.stride(), t.dtype, t.requires_grad) for t in tensors],
        [None if t.grad is None else t.grad.tolist() for t in tensors],
        [(m.training, len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()],
    ]


@pytest.mark.parametrize("activation", [nn.ReLU(), nn.GELU()])
def test_a_model_in_training_is_analysed_in_eval_mode_and_handed_back_as_it_was(activation):
    norm = with_statistics(nn.BatchNorm2d(3))
    head = [nn.Dropout(), nn.Flatten(), nn.Linear(12, 3)]
    model = nn.Sequential(nn.Conv2d(2, 3, 3), norm, activation, *head)
    x, u = torch.rand(6, *SHAPE), torch.randn(6, *SHAPE)
    model(x).sum().backward()
    model[0].eval().bias.requires_grad_(False)
    model[0].register_forward_hook(lambda *_: None)
    expected, before = answers(copy.deepcopy(model).eval(), x, u), state_of(model)
    assert_close(answers(model, x, u), expected)
    assert state_of(model) == before
    with pytest.raises(RayprobeError, match="model fails"):
        rayprobe.margin(model, x[:, :1], u[:, :1])
    assert state_of(model) == before


@pytest.mark.parametrize("activation", [nn.ReLU(), nn.GELU()])
@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_callers_mode_changes_nothing(activation, mode, rays):
    model = nn.Sequential(nn.Linear(6, 16), activation, nn.Linear(16, 3))
    expected = answers(model, *rays)
    with mode():
        found = answers(copy.deepcopy(model), *(part.clone() for part in rays))
    assert_close(found, expected)


def test_the_jacobian_can_be_taken_under_inference_mode():
    layer = nn.Linear(6, 3)
    with torch.inference_mode():
        assert rayprobe.jacobian(layer, torch.rand(1, 6))[0].equal(layer.weight)


def test_frozen_weights_and_other_kinds_of_input_change_nothing(rays):
    model, (x, u) = mlp(6, 16, 3), rays
    expected = answers(model, x, u)
    assert_close(answers(model, x.double(), u.double()), expected)
    assert_close(answers(model, x.numpy().astype(float), u.numpy()), expected)
    assert_close(answers(model.requires_grad_(False), x, u), expected)
    assert_close(answers(model.double(), x, u), expected)


def test_a_model_that_writes_to_its_input_leaves_the_callers_alone(rays):
    bare, (x, u) = mlp(6, 16, 3), rays
    kept = x.clone()
    found = answers(Apply(lambda x, bare: bare(x.sub_(1)), bare), x, u)
    assert x.equal(kept)
    assert_close(found, answers(bare, x - 1, u))


@pytest.mark.parametrize("activation", [nn.ReLU(inplace=True), nn.SiLU(inplace=True)])
def test_taps_hold_values_before_an_overwrite_and_tell_two_calls_apart(activation, rays):
    layer, x = nn.Linear(6, 6), rays[0]
    model = Apply(lambda x, layer, bend: layer(bend(layer(x))), layer, activation)
    with open_network(model, x[0]) as network:
        _, (first, second) = network.tapped(x, ["parts.0", "parts.0#2"], lambda _, v: v.clone())
    torch.testing.assert_close(first, layer(x))
    torch.testing.assert_close(second, model(x))


@pytest.mark.parametrize("verified", [True, False])
def test_a_faulty_ray_gets_its_own_status_and_disturbs_no_other(verified):
    first = nn.Identity() if verified else nn.Threshold(-1e6, 0)
    model = nn.Sequential(first, nn.ReLU(), linear([[0], [1]], [2, 0]))
    x = torch.tensor([[torch.nan], [-1], [1], [1], [1], [torch.inf], [2]])
    u = torch.tensor([[1], [-1], [0], [torch.nan], [1], [1], [1]])
    found = rayprobe.margin(model, x, u)
    faults = ["non_finite", "flat", "zero_direction", "no_direction"]
    assert found.status == [*faults, "crossed", "non_finite", "tie"]
    assert found.distance[[0, 1, 2, 3, 5]].isnan().all()
    assert found.guarantee[:4] == [None] * 4
    assert_close(found.distance[[4, 6]], torch.tensor([1, 0]))
    nearest = rayprobe.nearest(model, x).distance
    assert nearest[[0, 1, 5]].isnan().all()
    assert_close(nearest[[2, 6]], torch.tensor([1, 0]))


def test_logits_that_stop_being_finite_are_not_robust():
    model = nn.Sequential(Apply(torch.sqrt), linear([[0], [1]], [2, 0]))
    found = rayprobe.margin(model, torch.ones(2, 1), torch.tensor([[-1.0], [1]]))
    assert found.status == ["non_finite", "crossed"]
    assert found.distance[0].isnan()


def test_a_model_without_gradients_still_has_margins():
    def outside_torch(x):
        return torch.from_numpy(x.numpy().clip(0) * [0, 1] + [2, 0])

    u = torch.tensor([[1.0], [-1]])
    found = rayprobe.margin(Apply(outside_torch), -torch.ones(2, 1), u)
    assert found.status == ["crossed", "flat"]
    assert_close(found.distance[0], torch.tensor(3))


def test_a_ray_has_the_same_margin_alone_and_in_a_batch(margin):
    model, x, u = around("MaxPool2d"), 3 * torch.randn(6, *SHAPE), torch.randn(6, *SHAPE)
    alone = [answers(model, x[[row]], u[[row]], margin) for row in range(6)]
    assert_close(torch.cat(alone, 1), answers(model, x, u, margin))


def switches():
    return torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32


@pytest.fixture
def tf32():
    before = switches()
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    yield
    torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = before


@pytest.mark.parametrize("fails", [False, True])
def test_tf32_is_off_during_the_analysis_and_restored_after(fails, tf32, rays):
    seen = set()
    model = Apply(lambda x: seen.add(switches()) or x[:, 99 if fails else slice(2)])
    with pytest.raises(RayprobeError) if fails else contextlib.nullcontext():
        rayprobe.margin(model, *rays)
    assert seen == {(False, False)}
    assert switches() == (True, True)


@pytest.mark.parametrize("device", ["cuda", "mps"])
@pytest.mark.parametrize("operation", ["MaxPool2d", "BatchNorm2d", "activations"])
def test_an_accelerator_gives_the_answers_of_the_cpu(device, operation, margin):
    if not (torch.cuda if device == "cuda" else torch.backends.mps).is_available():
        pytest.skip(f"there is no {device} device")
    model, x, u = around(operation), 3 * torch.randn(8, *SHAPE), torch.randn(8, *SHAPE)
    expected, jacobian = answers(model, x, u), rayprobe.jacobian(model, x)
    model, x, u = model.to(device), x.to(device), u.to(device)
    found = answers(model, x, u, margin)
    assert found.device.type == device
    assert set(rayprobe.margin(model, x, u).guarantee) == {"proved"}
    assert_close(found, expected)
    assert_close(rayprobe.jacobian(model, x), jacobian)
