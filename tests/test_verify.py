"""The verdict: what is accepted, what is refused, and the reasons given."""

from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import rayprobe
from networks import Apply, mlp
from operations import OPERATIONS, SHAPE, around


@pytest.mark.parametrize("operation", OPERATIONS)
def test_piecewise_linear_operations_are_accepted(operation):
    verdict = rayprobe.verify(around(operation), torch.rand(1, *SHAPE))
    assert verdict.reasons == ()
    assert verdict.piecewise_linear


def verdict_on(**layers):
    model = nn.Sequential(OrderedDict(**layers, flatten=nn.Flatten(), head=nn.Linear(32, 3)))
    return rayprobe.verify(model, torch.rand(2, *SHAPE))


def far(x):
    """True only where no numerical check looks."""
    return x > 1e4


def rounded_far_away_through_data(x):
    x = x.clone()
    x.data = torch.where(far(x), x.round(), x)
    return x


def squared_through_a_parameter(x):
    return x + nn.Parameter((x.max() - 1e4).relu() ** 2, requires_grad=False)


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


OFFENDERS = {
    "gelu": (F.gelu, "gelu is curved"),
    "silu": (F.silu, "silu is curved"),
    "silu in place": (lambda x: F.silu(x + 1, inplace=True), "silu is curved"),
    "hardswish": (F.hardswish, "hardswish is curved"),
    "hardswish by hand": (lambda x: x * F.relu6(x + 3) / 6, "mul multiplies two"),
    "gate": (lambda x: x * F.hardsigmoid(x.mean((2, 3), keepdim=True)), "mul multiplies two"),
    "tanh in a slice": (lambda x: (y := x + 0, y[:, 0].tanh_())[0], "tanh is curved"),
    "square": (lambda x: x**2, "pow is curved"),
    "matmul": (lambda x: x @ x, "multiplies two"),
    "division": (lambda x: x / (1 + x.abs()), "div divides"),
    "live slope": (lambda x: F.prelu(x, x[0, :, 0, 0]), "multiplies two"),
    "layer norm": (lambda x: F.layer_norm(x, (4,)), "layer_norm takes a variance"),
    "group norm": (lambda x: F.group_norm(x, 1), "group_norm takes a variance"),
    "instance norm": (F.instance_norm, "statistics"),
    "batch norm": (lambda x: F.batch_norm(x, None, None, training=True), "statistics"),
    "batch mean": (lambda x: x - x.mean(0), "mean takes a statistic of the batch"),
    "batch maximum": (lambda x: x - x.max(), "max takes a statistic"),
    "round": (torch.round, "round jumps"),
    "straight-through": (StraightThrough.apply, "round jumps"),
    "floor division": (lambda x: x.div(0.1, rounding_mode="floor"), "div rounds"),
    "integers": (lambda x: x.long().float(), "rounds to torch.int64"),
    "half precision": (lambda x: x.half().float(), "rounds to torch.float16"),
    "threshold": (lambda x: F.threshold(x, 0.5, 0), "threshold jumps"),
    "hardshrink": (F.hardshrink, "hardshrink jumps"),
    "live mask": (lambda x: x.masked_fill(far(x), 0), "gt jumps"),
    "live index": (lambda x: x.gather(3, x.max(3, True)[1]).expand_as(x), "position of a maximum"),
    "dropout left on": (F.dropout, "is random"),
    "noise": (lambda x: x + 1e-9 * torch.randn_like(x), "is random"),
    "unknown": (torch.special.i0, "i0 is not in the rule table"),
    "branch": (lambda x: -x if far(x).any() else x, "branch"),
    "branch on equal": (lambda x: -x if torch.equal(x, -x) else x, "branch"),
    "branch on a list": (lambda x: -x if x.flatten().tolist()[0] > 1e4 else x, "branch"),
    "branch on numpy": (lambda x: -x if np.max(x.detach().numpy()) > 1e4 else x, "branch"),
    "branch on nonzero": (lambda x: -x if len(far(x).nonzero()) else x, "branch"),
    "branch on a selection": (lambda x: -x if x[far(x)].numel() else x, "branch"),
    "rebuilt tensor": (lambda x: x + torch.tensor([far(x).sum()]), "branch"),
    "rebuilt by keyword": (lambda x: x + torch.tensor(data=[far(x).sum()]), "branch"),
    "rebuilt by new_tensor": (lambda x: x + x.new_tensor([far(x).sum()]), "branch"),
    "rebuilt by the constructor": (lambda x: x + torch.Tensor([far(x).sum()]), "branch"),
    "assigned data": (rounded_far_away_through_data, "cannot be followed"),
    "rewrapped": (squared_through_a_parameter, "cannot be followed"),
}


@pytest.mark.parametrize("offender", OFFENDERS)
def test_an_offender_is_named_with_its_module(offender):
    function, reason = OFFENDERS[offender]
    verdict = verdict_on(culprit=Apply(function))
    assert not verdict.piecewise_linear
    assert any(reason in line for line in verdict.reasons), verdict.reasons
    assert all(line.endswith("; in culprit") for line in verdict.reasons), verdict.reasons


def test_every_offender_is_reported_at_once():
    inner = nn.Sequential(nn.ReLU(), nn.GELU())
    verdict = verdict_on(first=nn.GELU(), inner=inner, gate=nn.Sigmoid())
    assert verdict.reasons == ("gelu is curved; in first, inner.1", "sigmoid is curved; in gate")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + x.roll(1, 0),
        lambda x: x.cumsum(0),
        lambda x: x / len(x),
        lambda x: x.relu() if len(x) > 2 else x,
        lambda x: x + (x.roll(1, 0) - 1e4).relu(),
    ],
)
def test_a_model_that_depends_on_the_rest_of_the_batch_is_refused(function):
    verdict = verdict_on(culprit=Apply(function))
    assert not verdict
    assert "batch" in verdict.reasons[0]


def test_a_curved_value_that_the_logits_do_not_use_is_harmless():
    assert verdict_on(aside=Apply(lambda x: (x.tanh(), x.relu())[1]))


def test_probabilities_that_were_edited_are_not_read_as_logits():
    def reweighted(x, layer):
        probabilities = layer(x).softmax(1)
        probabilities[:, 0] *= 3
        return probabilities

    assert not rayprobe.verify(Apply(reweighted, nn.Linear(4, 3)), torch.rand(2, 4))


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no TorchScript")
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript_is_judged_by_its_operations():
    x = torch.rand(2, 4)
    assert rayprobe.verify(torch.jit.trace(mlp(4, 8, 3), x), x).reasons == ()
    curved = torch.jit.script(nn.Sequential(nn.GELU(), nn.Linear(4, 3)))
    assert "gelu" in rayprobe.verify(curved, x).reasons[0]


ARCHITECTURES = {
    "resnet18": ({}, set()),
    "vgg11": ({}, set()),
    "densenet121": ({}, set()),
    "mobilenetv2_050": ({}, set()),
    "seresnet18": ({}, {"sigmoid", "mul"}),
    "efficientnet_b0": ({}, {"silu", "sigmoid", "mul"}),
    "mobilenetv3_small_050": ({}, {"hardswish", "mul"}),
    "convnext_atto": ({}, {"gelu", "layer_norm"}),
    "vit_tiny_patch16_224": ({"img_size": 32, "depth": 2}, {"gelu", "layer_norm", "attention"}),
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architectures_get_the_right_verdict(name):
    timm = pytest.importorskip("timm")
    options, offenders = ARCHITECTURES[name]
    if name == "vgg11":  # Its own head holds 120 million weights.
        features = pytest.importorskip("torchvision").models.vgg
        model = features.make_layers(features.cfgs["A"])
        model.extend([nn.AdaptiveAvgPool2d(7), nn.Flatten(), nn.Dropout(), nn.Linear(25088, 10)])
    else:
        model = timm.create_model(name, num_classes=10, **options)
    verdict = rayprobe.verify(model, torch.rand(1, 3, 32, 32))
    named = {reason.split()[0] for reason in verdict.reasons}
    assert {"attention" if "attention" in word else word for word in named} == offenders
    assert verdict.piecewise_linear == (not offenders)


def test_the_warning_on_a_deep_unverified_model_leads_with_what_it_means():
    model = nn.Sequential(*(nn.LayerNorm(4) for _ in range(40)))
    with pytest.warns(rayprobe.RayprobeWarning, match=r"(?s)only bracketed.*in 0 and 39 more\.$"):
        rayprobe.margin(model, torch.rand(1, 4), torch.rand(1, 4))
