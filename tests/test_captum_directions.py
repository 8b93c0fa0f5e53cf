import copy
import random
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import rayprobe
import rayprobe_captum
import rayprobe_lenet_mnist
from networks import unit
from rayprobe import Context, Model, RayprobeError
from rayprobe.plugging.choices import choose
from rayprobe_lenet_mnist.mnist import read_split
from rayprobe_lenet_mnist.network import lenet
from rayprobe_standard.directions import mfgm

pytest.importorskip("captum")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

NAMES = sorted(rayprobe_captum.rayprobe_directions())


def context_for(module, x, *, batch_size=64, seeds=None, **fields):
    module.eval().requires_grad_(False)

    def gradient(points, weights):
        return torch.func.grad(lambda z: (weights * module(z)).sum())(points)

    logits = torch.cat([module(chunk) for chunk in x.split(batch_size)])
    generators = [torch.Generator().manual_seed(seed) for seed in seeds or range(len(x))]
    model = Model(module, **fields)
    return Context(model, nn.Sequential(module), logits, generators, batch_size, gradient, None)


def aim(spec, module, x, **settings):
    with torch.no_grad():
        return choose("direction", spec).value(x, context_for(module, x, **settings))


def margin_of(module, x, at):
    """The margin at `at` between the two leading classes at `x`."""
    leading = module(at).gather(1, module(x).topk(2).indices)
    return (leading[:, 0] - leading[:, 1]).detach()


def margin_weights(linear, x):
    prediction, rival = linear(x).topk(2).indices.T
    return (linear.weight[prediction] - linear.weight[rival]).detach()


def state_of(module):
    return [
        {
            key: dict(value) if isinstance(value, dict) else value
            for key, value in vars(part).items()
        }
        for part in module.modules()
    ]


def record_batch_sizes(module):
    sizes = []
    module.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    return sizes


def small_cnn():
    layers = [nn.Conv2d(2, 3, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(12, 4)]
    return nn.Sequential(*layers).eval().requires_grad_(False), torch.rand(3, 2, 6, 6)


class Net(nn.Module):
    """Three linear layers and one ReLU, wired by `run`."""

    def __init__(self, run, inplace=False):
        super().__init__()
        self.a, self.b, self.c = nn.Linear(6, 8), nn.Linear(8, 8), nn.Linear(8, 3)
        self.relu = nn.ReLU(inplace)
        self.run = run

    def forward(self, x):
        return self.run(self, x)


def shared(net, x):
    return net.c(net.relu(net.b(net.relu(net.a(x)))))


def skip(net, x):
    hidden = net.a(x)
    return net.c(hidden + net.b(net.relu(hidden)))


def discards(net, x):
    hidden = net.a(x)
    net.relu(hidden)
    return net.c(hidden)


@pytest.fixture(scope="module")
def digits():
    module = lenet()
    weights = Path(rayprobe_lenet_mnist.__file__).parent / "weights" / "standard.safetensors"
    rayprobe.load_weights(module, weights)
    return module, read_split("t10k")[0][:4]


def test_listing_the_directions_imports_neither_torch_nor_captum():
    code = (
        "import sys, rayprobe_captum as plugin; "
        "print(len(plugin.rayprobe_directions()), {'torch', 'captum'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "9 set()"


def test_saliency_gives_a_linear_models_closed_form_margin():
    linear, x = nn.Linear(6, 2).double(), torch.rand(5, 6).double()
    expected = margin_of(linear, x, x) / margin_weights(linear, x).norm(dim=1)
    ray = functional.normalize(aim("saliency", linear, x).direction)
    assert margin_of(linear, x, x + expected[:, None] * ray).abs().max() < 1e-12


def test_saliency_is_mfgm(digits):
    expected = mfgm(digits[1], context_for(*digits))
    torch.testing.assert_close(unit(aim("saliency", *digits).direction), expected)


def test_the_logit_target_leaves_out_the_rival():
    linear, x = nn.Linear(6, 4), torch.rand(5, 6)
    found = aim("saliency:target=logit", linear, x)
    torch.testing.assert_close(found.explanation, linear.weight[linear(x).argmax(1)])


def test_smoothgrad_is_the_signed_mean_gradient_under_its_noise():
    cubic = Net(lambda net, x: torch.stack([9 - x.pow(3).sum(1), 0 * x.sum(1)], 1))
    found = aim("smoothgrad:samples=4000,noise=0.5", cubic, torch.zeros(1, 6), batch_size=999)
    torch.testing.assert_close(found.direction, torch.full((1, 6), 0.75), atol=0.08, rtol=0)


@pytest.mark.parametrize(
    "name", ["input_x_gradient", "integrated_gradients", "deeplift", "gradient_shap", "occlusion"]
)
def test_contributions_on_a_linear_model_have_the_closed_form(name):
    linear, x, baseline = nn.Linear(6, 4), torch.rand(5, 6), torch.rand(6)
    x[:, 0] = baseline[0]
    weights = margin_weights(linear, x)
    found = aim(name, linear, x, baseline=baseline)
    torch.testing.assert_close(found.explanation, weights * (x - baseline))
    torch.testing.assert_close(found.direction, -weights * (x - baseline).abs())
    overridden = aim(f"{name}:baseline=0.5", linear, x, baseline=baseline)
    torch.testing.assert_close(overridden.direction, -weights * (x - 0.5).abs())


@pytest.mark.parametrize("name", NAMES)
def test_every_direction_runs_on_lenet(name, digits):
    module, x = digits[0], digits[1][:2]
    found = aim(name, module, x, baseline=1.0)
    assert found.direction.shape == found.explanation.shape == x.shape
    assert (found.direction.flatten(1).norm(dim=1) > 0).all()
    if name not in ("saliency", "smoothgrad", "guided_backprop"):
        assert not found.direction[x == 1].any()
    if name not in ("gradcam", "guided_backprop"):
        step = functional.normalize(found.direction.flatten(1)).view_as(x)
        assert (margin_of(module, x, x + 0.5 * step) < margin_of(module, x, x)).all()


@pytest.mark.parametrize(
    ("spec", "tolerance"), [("deeplift", 1e-3), ("integrated_gradients:steps=200", 0.2)]
)
def test_maps_are_complete_on_lenet(spec, tolerance, digits):
    module, x = digits[0], digits[1][:2]
    change = margin_of(module, x, x) - margin_of(module, x, torch.ones_like(x))
    total = aim(spec, module, x, baseline=1.0).explanation.sum((1, 2, 3))
    torch.testing.assert_close(total, change, atol=tolerance, rtol=0)


@pytest.mark.parametrize("spec", [*NAMES, "integrated_gradients:steps=200"])
def test_a_row_depends_on_neither_its_batch_nor_the_batch_size(spec):
    module, x = small_cnn()
    alone = aim(spec, module, x[2:], seeds=[2])
    sizes = record_batch_sizes(module)
    together = aim(spec, module, x, batch_size=3)
    assert max(sizes) <= 3
    torch.testing.assert_close(together.direction[2:], alone.direction)


@pytest.mark.parametrize("name", NAMES)
def test_only_random_directions_follow_the_seed_and_none_has_side_effects(name):
    module, x = small_cnn()
    before, inputs = state_of(module), x.clone()
    states = torch.get_rng_state(), np.random.get_state()[1:3], random.getstate()
    first, second = (aim(name, module, x, seeds=[seed] * 3).direction for seed in (1, 2))
    assert choose("direction", name).value.random == (name in ("smoothgrad", "gradient_shap"))
    assert choose("direction", name).value.random != torch.equal(first, second)
    assert state_of(module) == before
    assert torch.equal(x, inputs) and not x.requires_grad and not first.requires_grad
    assert torch.equal(torch.get_rng_state(), states[0]) and random.getstate() == states[2]
    np.testing.assert_equal(np.random.get_state()[1:3], states[1])


@pytest.mark.parametrize(
    ("name", "run", "reason"),
    [
        ("deeplift", shared, "'relu' is shared"),
        ("deeplift", lambda net, x: net.c(functional.relu(net.a(x))), "miss 1 of"),
        ("deeplift", lambda net, x: net.c(functional.gelu(net.relu(net.a(x)))), "not complete"),
        ("deeplift", discards, "in place"),
        ("guided_backprop", discards, "in place"),
        ("guided_backprop", lambda net, x: net.c(net.a(x).tanh()), "plain saliency"),
        ("guided_backprop", lambda net, x: net.c(net.b(net.relu(net.a(x))).relu_()), "miss 1"),
        ("guided_backprop", lambda net, x: net.c(net.relu(net.a(x).clamp(min=0))), "clamp"),
        ("guided_backprop", lambda net, x: net.c(nn.ReLU6()(net.relu(net.a(x)))), "hardtanh"),
        ("saliency", lambda net, x: net.c(net.a((x * 0).sqrt())), "NaN"),
        ("gradcam", shared, "No layer gives a spatial map"),
    ],
)
def test_refusals_name_their_source_and_leave_the_module_as_it_was(name, run, reason):
    net = Net(run, inplace=True).eval().requires_grad_(False)
    before = state_of(net)
    with pytest.raises(RayprobeError, match=f"'{name}' of plugin 'captum'.*{reason}"):
        aim(name, net, 4 * torch.rand(3, 6))
    assert state_of(net) == before


def test_deeplift_refuses_a_batch_size_that_cannot_hold_its_pair():
    with pytest.raises(RayprobeError, match="needs 2 inputs in one pass"):
        aim("deeplift", *small_cnn(), batch_size=1)


def test_a_skip_connection_round_a_relu_keeps_its_gradient():
    net, x = Net(skip), torch.randn(4, 6)
    at_sum, hidden = margin_weights(net.c, net.a(x) + net.b(net.a(x).relu())), net.a(x)
    guided = (at_sum + (at_sum @ net.b.weight).relu() * (hidden > 0)) @ net.a.weight
    torch.testing.assert_close(aim("guided_backprop", net, x).explanation, guided)
    change = margin_of(net, x, x) - margin_of(net, x, 0 * x)
    torch.testing.assert_close(aim("deeplift", net, x).explanation.sum(1), change)


def test_guided_backprop_guides_every_call_of_a_shared_relu():
    net, x = Net(shared, inplace=True), torch.randn(4, 6)
    first = net.a(x).relu()
    second = net.b(first).relu()
    guided = (margin_weights(net.c, second).relu() * (second > 0)) @ net.b.weight
    guided = (guided.relu() * (first > 0)) @ net.a.weight
    torch.testing.assert_close(aim("guided_backprop", net, x).explanation, guided)


@pytest.mark.parametrize(
    ("shape", "passes"), [((1, 28, 28), 169), ((3, 224, 224), 225), ((2, 1000), 249), ((13,), 13)]
)
def test_occlusions_default_window_scales_with_the_input(shape, passes):
    from rayprobe_captum.windows import layout

    window, stride = np.array(layout(shape, None, None))
    assert np.prod(np.ceil((shape - window) / stride) + 1) == passes


def test_occlusion_hides_all_channels_of_its_window_together():
    module, x = nn.Sequential(nn.Flatten(), nn.Linear(16, 3)), torch.rand(1, 2, 8)
    each = margin_weights(module[1], x.flatten(1)).view(2, 2, 4) * x.view(2, 2, 4)
    expected = each.sum((0, 2)).repeat_interleave(4).expand_as(x)
    torch.testing.assert_close(aim("occlusion:window=4,stride=4", module, x).explanation, expected)


def test_gradcam_is_the_upsampled_class_activation_map_under_global_pooling():
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(5, 3)]
    module = nn.Sequential(nn.Conv2d(2, 5, 3, stride=2), nn.ReLU(inplace=True), *head)
    x = torch.randn(3, 2, 7, 9)
    weights = margin_weights(module[-1], module[:-1](x))[..., None, None]
    cam = (weights * module[:2](x)).sum(1, keepdim=True).detach() / 12
    expected = functional.interpolate(cam, (7, 9), mode="bilinear").expand_as(x)
    torch.testing.assert_close(aim("gradcam", module, x).explanation, expected)
    expected = functional.interpolate(cam.relu(), (7, 9)).expand_as(x)
    found = aim("gradcam:layer=1,relu=true,interpolation=nearest", module, x)
    torch.testing.assert_close(found.explanation, expected)


def test_gradcam_reads_the_last_spatial_tap_and_tells_calls_apart():
    relu = nn.ReLU()
    layers = [nn.Conv1d(1, 4, 3), relu, nn.Conv1d(4, 4, 3), relu, nn.Flatten(), nn.Linear(16, 3)]
    module, x = nn.Sequential(*layers), torch.randn(2, 1, 8)
    unshared = nn.Sequential(*map(copy.deepcopy, layers))
    for taps, layer in [(["input", "1", "4"], 1), (["1", "1#2", "5"], 3), (["input", "5"], 3)]:
        expected = aim(f"gradcam:layer={layer}", unshared, x).explanation
        torch.testing.assert_close(aim("gradcam", module, x, taps=taps).explanation, expected)


def test_gradcam_reads_a_channels_last_layer():
    class Permute(nn.Module):
        def forward(self, x):
            return x.movedim(1, -1)

    module = nn.Sequential(nn.Conv2d(1, 5, 4), Permute(), nn.Flatten(), nn.Linear(45, 3))
    x = torch.rand(2, 1, 6, 6)
    first, last = (aim(f"gradcam:layer={layer}", module, x).explanation for layer in (0, 1))
    torch.testing.assert_close(last, first)


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ("integrated_gradients:steps=1", "'steps'"),
        ("smoothgrad:samples=0", "'samples'"),
        ("gradient_shap:noise=-1", "'noise'"),
        ("deeplift:baseline=1e999", "'baseline'"),
        ("occlusion:window=(2,0)", "positive integers"),
        ("occlusion:window=7", "larger than"),
        ("occlusion:window=(1,1,1,1)", "does not fit"),
        ("occlusion:window=2,stride=3", "gaps"),
        ("gradcam:layer=conv", "no layer 'conv'"),
        ("gradcam:layer=4", "not a spatial map"),
    ],
)
def test_bad_options_are_refused(spec, reason):
    with pytest.raises(RayprobeError, match=f"plugin 'captum'.*{reason}"):
        aim(spec, *small_cnn())


def test_a_baseline_of_the_wrong_shape_is_refused():
    module, x = small_cnn()
    context = context_for(module, x)
    context = replace(context, model=Model(module, baseline=torch.zeros_like(x)))
    with pytest.raises(RayprobeError, match="does not broadcast"):
        choose("direction", "occlusion").value(x, context)


def test_resnet18_with_its_in_place_relus_and_overlapping_pool():
    timm = pytest.importorskip("timm")
    module = timm.create_model("resnet18", num_classes=10, zero_init_last=False)
    x = torch.rand(1, 3, 34, 34)
    specs = ["saliency", "deeplift", "guided_backprop", "gradcam", "integrated_gradients:steps=4"]
    maps = {spec: aim(spec, module, x).explanation for spec in specs}
    assert all(found.shape == x.shape and found.any() for found in maps.values())
    assert not torch.allclose(maps["guided_backprop"], maps["saliency"])
    change = margin_of(module, x, x) - margin_of(module, x, 0 * x)
    torch.testing.assert_close(maps["deeplift"].sum((1, 2, 3)), change, atol=1e-3, rtol=1e-3)
