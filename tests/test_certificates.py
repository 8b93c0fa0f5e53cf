"""Certified radii, against closed forms, a mixed-integer program and the module itself."""

import math

import pandas as pd
import pytest
import torch
from torch import nn

import rayprobe
from certificate_campaign import ORDERS, trial
from drawn_networks import CURVES
from exact_distances import exact_distance
from networks import Apply, linear, mlp
from operations import OPERATIONS, SHAPE, around
from published import published
from rayprobe import RayprobeError
from rayprobe.certificates.bounds import InputBounds
from rayprobe.certificates.lowering import lowered
from rayprobe.graph.network import open_network
from rayprobe.runs import pipeline
from studies import analyze, tabular

pytestmark = pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")
DUALS = {"l1": math.inf, "l2": 2, "linf": 1}


@pytest.mark.parametrize("norm", ORDERS)
def test_a_linear_model_is_certified_up_to_its_closed_form(norm):
    layer = nn.Linear(8, 4).requires_grad_(False)
    x, scale, mask = torch.randn(6, 8), 10 ** torch.linspace(-3, 3, 8), torch.arange(8) != 7
    top, leader = layer(x).max(1)
    slopes = (layer.weight[leader, None] - layer.weight) * scale * mask
    exact = ((top[:, None] - layer(x)) / slopes.norm(DUALS[norm], 2)).nan_to_num(math.inf).amin(1)
    ratios = rayprobe.certify(layer, x, norm=norm, scale=scale, mask=mask).radius / exact
    assert ratios.min() >= 0.98 and ratios.max() <= 1


def test_branching_reaches_the_exact_distance_that_plain_bounds_miss():
    module, (x, _), _ = tabular(5, classes=2)
    found = rayprobe.certify(module, x, norm="linf")
    reaches = (1.01 * found.distance).tolist()
    exact = [exact_distance(module, one, "linf", reaches[row]) for row, one in enumerate(x)]
    ratios = found.radius / torch.tensor(exact)
    assert ratios.min() >= 0.98 and ratios.max() <= 1
    assert (rayprobe.certify(module, x, norm="linf", work=0).radius < found.radius).any()


def test_a_tiny_lead_holds_for_as_long_as_every_unit_is_off():
    # The unit wakes at 0.5, and the rival overtakes just after.
    module = nn.Sequential(linear([[1]], [-0.5]), nn.ReLU(), linear([[0], [1]], [3e-8, 0]))
    x = torch.zeros(1, 1)
    # Before SciPy 1.15, the solver's presolve takes so small a lead for infeasible.
    assert exact_distance(module, x[0], "linf", 5, presolve=False) == pytest.approx(0.5, rel=1e-4)
    assert 0.49 <= rayprobe.certify(module, x, norm="linf").radius <= 0.5


def test_a_target_is_certified_further_than_the_nearest_class():
    layer = linear([[0], [1], [-1]], [0, -1, -3])
    assert 0.98 <= rayprobe.certify(layer, torch.zeros(1, 1)).radius <= 1
    assert 2.9 <= rayprobe.certify(layer, torch.zeros(1, 1), target=2).radius <= 3


def test_a_tie_has_no_radius_and_nan_has_none_that_is_a_number():
    radius = rayprobe.certify(linear([[1], [-1]], [0, 0]), torch.tensor([[0], [math.nan]])).radius
    assert radius[0] == 0 and radius[1].isnan()


@pytest.mark.parametrize("operation", OPERATIONS)
def test_every_operation_is_rewritten_as_the_same_function(operation):
    module = around(operation).double()
    x = 3 * torch.randn(3, *SHAPE).double()
    with open_network(module, x[0]) as network:
        layered = lowered(network)
    for one, logits in zip(x, module(x).detach(), strict=True):
        assert layered.trace(one.flatten().numpy()).logits == pytest.approx(logits.numpy())


@pytest.mark.parametrize("curve", CURVES)
def test_a_curve_lies_between_its_two_lines(curve):
    activation = curve()
    with open_network(nn.Sequential(activation, nn.Linear(2, 2)), torch.zeros(2)) as network:
        (layer,) = lowered(network).layers.values()
    low = 4 * torch.randn(300).double()
    high = low + 10 ** torch.linspace(-4, 2, 300)
    lines = layer.curve.lines(low, high)
    x = low.lerp(high, torch.linspace(0, 1, 999).double()[:, None])
    assert (lines.lower_slope * x + lines.lower_offset <= activation(x) + 1e-12).all()
    assert (lines.upper_slope * x + lines.upper_offset >= activation(x) - 1e-12).all()


@pytest.mark.parametrize("seed", range(5))
def test_no_certified_ball_holds_a_flip(seed):
    drawn, counts = trial(seed, 4)
    assert counts["positive"] and not counts["wrong"], drawn


def test_a_flip_inside_a_certified_ball_is_never_hidden(monkeypatch):
    monkeypatch.setattr(InputBounds, "holds", lambda *_: True)
    module, data, _ = tabular(3)
    with pytest.raises(RayprobeError, match="Internal error"):
        rayprobe.certify(module, data[0])
    with pytest.raises(RayprobeError, match="Internal error"):
        analyze(module, data, certify=True)


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (lambda: nn.Sequential(nn.LayerNorm(6), mlp(6, 3)), "cannot all be bounded"),
        (lambda: Apply(lambda x: x + torch.randn_like(x)), "random"),
        (lambda: nn.Sequential(nn.Linear(6, 13_000), nn.Tanh(), nn.Linear(13_000, 2)), "smooth"),
        (lambda: mlp(6, 6000, 6000, 3), "too large"),
    ],
)
def test_a_model_that_cannot_be_certified_is_told_so_before_any_work(module, cause, tmp_path):
    with pytest.raises(RayprobeError, match=cause):
        rayprobe.evaluate(module(), torch.rand(4, 6), at=0.1, certify=True, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def evaluate(layer, data, **settings):
    usual = {"norm": "linf", "clip": False, "samples": "all", "progress": False}
    return rayprobe.evaluate(layer, data, **usual | settings)


@pytest.mark.parametrize("curve", [True, False])
def test_on_a_linear_model_both_counts_are_the_true_one(curve):
    x = torch.linspace(-1, 1, 20)[:, None]
    labels = (x[:, 0] > -0.3).long()
    run = evaluate(
        linear([[0], [1]], [0, 0]), (x, labels), at=[0.25, 0.5], curve=curve, certify=True
    )
    true = [int(((x[:, 0].abs() > eps) & ((x[:, 0] > 0) == labels)).sum()) for eps in (0.25, 0.5)]
    table = pd.read_csv(run.folder / "robust_accuracy.csv")
    assert table.certified.tolist() == table.robust.tolist() == true
    share = f"{5 * true[1]:.1f}"
    assert f"exactly {share}%" in run.summary() and "median radius" not in run.summary()
    assert f"& {share} " in (run.folder / "robust_accuracy.tex").read_text()


def test_certificates_are_added_to_a_finished_run_and_resume(tmp_path, monkeypatch):
    module, data, _ = tabular(10)
    settings = {"at": 0.5, "attack": "best:steps=4"}
    before = evaluate(module, data, out=tmp_path, **settings)
    assert "certified" not in before.table("robust_accuracy")

    with monkeypatch.context() as patch:
        patch.delattr(pipeline, "attack_inputs")
        with monkeypatch.context() as dying, pytest.raises(NameError):
            dying.delattr(pipeline, "certify_inputs")
            evaluate(module, data, out=tmp_path, certify=True, **settings)
        assert "0 have been tried for a certificate" in repr(rayprobe.load(tmp_path)).replace(
            "\n ", ""
        )
        assert "certified radius" not in repr(rayprobe.load(tmp_path))
        after = evaluate(module, data, out=tmp_path, certify=True, **settings)

    fresh = evaluate(module, data, certify=True, **settings)
    assert after.complete and after.rays.margin.equals(before.rays.margin)
    assert after.rays.certified_radius.tolist() == pytest.approx(fresh.rays.certified_radius, 1e-3)
    with pytest.raises(RayprobeError, match="certify work: 10 there, 3 now"):
        evaluate(module, data, out=tmp_path, certify=True, certify_work=3, **settings)


def test_anisotropy_and_the_curve_get_their_other_bound():
    run = analyze(*tabular(8)[:2], certify=True)
    rays = run.rays[run.rays.status == "crossed"]
    assert (rays.certified_radius <= rays.isotropic_margin).all()
    assert rays.anisotropy_at_most.tolist() == pytest.approx(rays.realised / rays.certified_radius)
    traces = {trace.name: trace for trace in run.figures()["accuracy"].data}
    pairs = list(zip(traces["certified"].y, traces["worst change found"].y, strict=True))
    assert pairs[0] == (1, 1) and all(low <= high for low, high in pairs)


@pytest.mark.slow
def test_plain_bounds_certify_as_many_as_the_dense_method_on_a_published_model(test_data):
    module, x, labels = published(test_data, "kw_mnist_small_0_3", 100)
    settings = {"at": 0.3, "clip": True, "curve": False, "attack": "fgsm", "certify_work": 0}
    run = evaluate(module, (x, labels), certify=True, **settings)
    assert run.table("robust_accuracy").certified.tolist() == [64]


def test_pooling_that_pads_with_minus_infinity_is_certified():
    pooling = [nn.ConstantPad2d(1, -math.inf), nn.MaxPool2d(3, 2)]
    module = nn.Sequential(nn.Conv2d(1, 2, 1), *pooling, nn.Flatten(), nn.Linear(8, 2))
    found = rayprobe.certify(module, torch.rand(2, 1, 4, 4), work=0)
    assert ((found.radius > 0) & (found.radius < found.distance)).all()


def test_an_input_with_no_gradient_is_robust_if_it_is_certified():
    dead = nn.Sequential(linear([[1]], [-5]), nn.ReLU(), linear([[0], [1]], [1, 0]))
    run = evaluate(dead, torch.zeros(1, 1), at=1, attack="fgsm", curve=False, certify=True)
    assert (
        run.table("robust_accuracy")[["robust", "certified", "failed"]].iloc[0].tolist() == [1] * 3
    )
    assert run.table("by_attack").robust.tolist() == [1]


def test_a_radius_is_found_far_below_the_size_of_the_input():
    """The attack finds nothing here, as the model is flat at the input."""
    tiny_feature = nn.Sequential(linear([[0, 1e9]], [-1]), nn.ReLU(), linear([[0], [1]], [1, 0]))
    radius = rayprobe.certify(tiny_feature, torch.tensor([[1e12, 0]]), work=0).radius
    assert 0.9e-9 < radius < 2e-9


@pytest.mark.parametrize("floor", [-1e12, torch.finfo(torch.float32).min])
def test_a_huge_floor_cancels_no_digits(floor):
    def narrow_dip(x):
        """Class 1 wins only within 1e-4 of 0.6."""
        tent = torch.relu(1 - 1e4 * (x - 0.6).abs())
        first = torch.maximum(1 + 7e-5 - 9e-5 * tent, torch.full_like(x, floor))
        return torch.cat([first, torch.ones_like(x)], 1)

    found = rayprobe.certify(Apply(narrow_dip), torch.tensor([[0.5]]), norm="linf", clip=True)
    assert 0.09 < found.radius.item() <= 0.1


def test_a_certificate_without_the_curve_is_held_against_its_witness(monkeypatch):
    monkeypatch.setattr(InputBounds, "holds", lambda *_: True)
    x = torch.tensor([[0.3], [-0.3]])
    with pytest.raises(RayprobeError, match="Internal error"):
        evaluate(linear([[0], [1]], [0, 0]), x, at=[0.1, 0.5], curve=False, certify=True)
