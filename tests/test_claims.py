"""Models on which a careless proof or verdict claims too much."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import campaign
import rayprobe
from networks import Apply, linear, mlp
from rayprobe import RayprobeError, RayprobeWarning
from rayprobe.rays.provers.cells import Cell, Leads
from rayprobe.rays.provers.judgement import accepts_crossing, is_clear, judge
from studies import analyze
from truth import Truth, wrong_rays

ORIGIN, RIGHT = torch.zeros(1, 1), torch.ones(1, 1)


def proved(module, x, u, margin=rayprobe.margin, **options):
    found = margin(module, x, u, **options)
    assert set(found.guarantee) == {"proved"}
    return found.distance


def assert_same_margins(first, second):
    torch.testing.assert_close(first, second, atol=2e-4, rtol=2e-5)


# Ten bodies and eleven heads, so that these seeds draw every pair of them.
@pytest.mark.parametrize("seed", range(110))
def test_the_campaign_finds_no_wrong_proof(seed):
    drawn, counts = campaign.trial(seed, 12)
    assert not counts["wrong"] and counts["proved"] >= 0.9 * counts["rays"], drawn
    assert counts["rays"] or "target" in drawn  # Every input may be in its target already.


def test_the_campaign_notices_a_skipped_flip_and_a_false_one():
    module = Apply(lambda x: torch.cat([0 * x, 0.01 - (x - 7.3).abs(), x - 7.5], 1))
    found, truth = rayprobe.margin(module, ORIGIN, RIGHT, 12), Truth(module, ORIGIN, RIGHT)
    assert not wrong_rays(truth, found, every=False)
    for claim in ((7.5, 2), (7.2, 1)):
        found.crossings[0], found.distance[0] = [claim], claim[0]
        assert wrong_rays(truth, found, every=False) == {0}


def test_a_judgement_holds_for_the_worst_function_within_the_bands():
    rays, slack, tolerance = 20_000, 1e-7, 1e-4
    first, last = torch.rand(rays, 3).double() + 0.01, 2 * torch.randn(rays, 3).double()
    radius = (10 ** (-9 * torch.rand(rays, 3)) * (torch.rand(rays, 3) < 0.5)).double()
    cell = Cell(torch.zeros(rays).double(), torch.ones(rays).double(), Leads(first, last, radius))
    found = judge(cell.leads, torch.full_like(first, slack))
    crossed = accepts_crossing(cell, found, torch.full((rays,), tolerance).double(), torch.float64)

    def lowest(at):
        return first.lerp(last, at[:, None]) - radius - slack / 2

    # No class can be ahead before `safe`, nor more than the tolerance before an accepted crossing.
    for before, rows in ((found.safe, found.safe > 0), (found.zero - tolerance, crossed)):
        assert (lowest(before)[rows] > 0).all() and (lowest(0 * before)[rows] > 0).all()
    past = first.lerp(last, found.overtaken.clamp(max=1)[:, None]) + radius + slack
    assert (past.gather(1, found.rival[:, None])[crossed] < 0).all()
    assert 1000 < crossed.sum() < (found.overtaken <= 1).sum()


@pytest.mark.parametrize("unknown", ["first", "last", "radius", "slack"])
def test_a_band_with_nan_proves_nothing(unknown):
    parts = {"first": torch.ones(1, 2), "last": torch.ones(1, 2)}
    parts |= {"radius": torch.zeros(1, 2), "slack": torch.zeros(1, 2)}
    parts[unknown][0, 1] = torch.nan
    slack = parts.pop("slack")
    cell = Cell(torch.zeros(1), torch.ones(1), Leads(**parts))
    found = judge(cell.leads, slack)
    assert found.safe == 0 and not is_clear(cell.leads, slack)
    assert not accepts_crossing(cell, found, torch.full((1,), 1e-4), torch.float64)


def test_an_answer_that_rounding_gave_to_the_runner_up_has_no_margin():
    module = nn.Sequential(linear([[1], [0]], [0, 1e-4]), Apply(lambda logits: logits + 1e4))
    found = rayprobe.margin(module, ORIGIN, RIGHT, 12, all_crossings=True)
    assert found.prediction == 0 and found.distance == 0
    assert not wrong_rays(Truth(module, ORIGIN, RIGHT), found, every=True)


def test_a_linear_rival_waits_for_a_class_that_is_undecided(margin):
    module = Apply(lambda x: torch.cat([0 * x, 0.05 - (x - 7.3).abs(), x - 7.5], 1))
    assert proved(module, ORIGIN, RIGHT, margin).item() == pytest.approx(7.25, abs=1e-4)


def rounded(weight):
    scale = weight.abs().amax(1, keepdim=True) / 127.5
    return (weight / scale).round().clamp(-128, 127) * scale


def fake_quantised(weight):
    scale, zero = weight.abs().amax(1) / 127, torch.zeros(len(weight), dtype=torch.int32)
    return torch.fake_quantize_per_channel_affine(weight, scale, zero, 0, -128, 127)


def per_input(weight, x):
    return rounded(weight.expand(len(x), -1, -1).flatten(0, 1)).view(len(x), *weight.shape)


@pytest.mark.parametrize(
    ("layer", "baked"),
    [
        (lambda x, weight: functional.linear(x, rounded(weight)), rounded),
        (lambda x, weight: functional.linear(x, fake_quantised(weight)), fake_quantised),
        (lambda x, weight: (per_input(weight, x) @ x[..., None])[..., 0], rounded),
    ],
)
def test_computed_weights_are_those_that_the_model_computed(layer, baked):
    net, x, u = mlp(8, 64, 10).requires_grad_(False), torch.randn(40, 8), torch.randn(40, 8)
    module = Apply(lambda x, net: net[1:](layer(x, net[0].weight) + net[0].bias), net)
    plain = copy.deepcopy(net)
    plain[0].weight.data = baked(net[0].weight)
    assert_same_margins(proved(module, x, u), proved(plain, x, u))


@pytest.mark.parametrize("value", [-1e9, torch.finfo(torch.float32).min, -torch.inf])
def test_masked_classes_change_nothing(value, margin):
    net, x, u = mlp(8, 32, 10), torch.randn(50, 8), torch.randn(50, 8)
    masked = Apply(lambda x, net: net(x).masked_fill(torch.arange(10) >= 5, value), net)
    without = Apply(lambda x, net: net(x)[:, :5], net)
    assert_same_margins(proved(masked, x, u, margin), proved(without, x, u, margin))
    assert_same_margins(*(rayprobe.nearest(one, x, "best").distance for one in (masked, without)))
    reads = [
        analyze(one, x, torch.randn(200, 8), taps=["parts.0.1"]).rays["reads_parts.0.1"].min()
        for one in (masked, without)
    ]
    assert min(reads) > 0.9


@pytest.mark.parametrize("budget", [500, 0])
def test_offset_logits_and_large_neighbours_leave_a_ray_as_it_is(budget, margin):
    net, x, u = mlp(8, 32, 32, 5), torch.randn(60, 8), torch.randn(60, 8)
    expected = proved(copy.deepcopy(net).double(), x[:30], u[:30])
    x[30:] *= 1e4
    found = margin(Apply(lambda x, net: net(x) + 1e4, net), x, u, budget=budget)
    assert set(found.guarantee[:30]) == {"proved" if budget else "located"}
    assert_same_margins(found.distance[:30], expected)


def test_the_allowance_is_measured_on_the_ray_itself(margin):
    # Random points would never reach the corner in which rounding is coarse.
    def forward(x):
        huge = 1e5 * (x.amin(1, keepdim=True) - 0.1).relu()
        return torch.cat([0 * huge, (x[:, :1] + huge) - huge - 3], 1)

    x = 1 + torch.rand(20, 40)
    assert_same_margins(
        proved(Apply(forward), x, torch.ones_like(x), margin), (3 - x[:, 0]) * 40**0.5
    )


def test_a_located_zero_is_exact_across_a_kink():
    module = Apply(lambda x: torch.cat([torch.full_like(x, 1e-3), 100 * (x - 7.3).relu()], 1))
    found = rayprobe.margin(module, ORIGIN.double(), RIGHT, budget=0)
    assert found.guarantee == ["located"] and found.distance.item() == pytest.approx(
        7.30001, abs=1e-8
    )


def test_tiny_activations_and_the_least_integer_are_bounded(margin):
    net, x, u = mlp(8, 32, 32, 5), torch.randn(40, 8), torch.randn(40, 8)
    tiny = Apply(lambda x, net: net[2:]((net[0](x) * 1e-33).relu() / 1e-33), net)
    assert_same_margins(proved(tiny, x, u, margin), proved(net, x, u, margin))

    def forward(x):
        hidden = (x - 7.3).abs() * torch.tensor([-128, 127, 1], dtype=torch.int8)
        return torch.cat(
            [0 * x, 0.05 + (hidden * torch.tensor([1.0, -1, -1])).sum(1, True) / 256], 1
        )

    assert proved(Apply(forward), ORIGIN, RIGHT, margin).item() == pytest.approx(7.25, abs=1e-4)


def test_a_softmax_that_is_edited_or_runs_over_the_batch_is_not_read_through():
    def edited(x):
        shares = torch.cat([0 * x, x - 3], 1).softmax(1)
        shares.data[:, 1] *= 5
        return shares

    with pytest.warns(RayprobeWarning):
        found = rayprobe.margin(Apply(edited), ORIGIN, RIGHT)
    assert found.distance.item() == pytest.approx(3 - np.log(5), abs=1e-4)
    assert not rayprobe.verify(
        Apply(lambda x, net: torch.softmax(net(x), axis=0), mlp(4, 3)), torch.randn(2, 4)
    )


def in_inference_mode(x):
    with torch.inference_mode():
        return len(torch.where(x > 20)[0]) > 0


@pytest.mark.parametrize(
    "is_far",
    [
        lambda x: not x.requires_grad and x.max() > 20,
        in_inference_mode,
        lambda x: max(nn.Parameter(x.detach(), False).tolist())[0] > 20,
        lambda x: (x > 20).float().to_sparse().values().numel() > 0,
        lambda x: len(torch.tensor_split(torch.ones(9), (x > 20).sum()[None])[0]) > 0,
        lambda x: x.detach().clone().apply_(lambda value: value).shape[0] < 0,
        lambda x: torch.ones(x.shape).map_(x.detach(), max).shape[0] < 0,
    ],
)
def test_no_branch_on_the_input_is_verified(is_far):
    module = Apply(lambda x: torch.cat([1 + x.abs(), 0 * x], 1) * (-1 if is_far(x) else 1))
    assert not rayprobe.verify(module, ORIGIN)


GLOBAL_GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize(
    "draw",
    [
        random.random,
        random.Random(0).random,
        random.SystemRandom().random,
        np.random.rand,
        lambda: GLOBAL_GENERATOR.random(),
        lambda generator=np.random.RandomState(0): generator.rand(),  # noqa: B008
        lambda: np.random.default_rng().random(),
        lambda: torch.rand(()).item(),
        lambda generator=torch.Generator(): torch.rand((), generator=generator).item(),  # noqa: B008
    ],
)
def test_randomness_that_almost_never_shows_is_not_verified(draw):
    module = Apply(lambda x, net: net(x.flip(1) if draw() < 1e-9 else x), mlp(6, 12, 4))
    verdict = rayprobe.verify(module, torch.randn(2, 6))
    assert verdict.random and not verdict and not verdict.provable


def test_a_random_models_summary_says_that_margins_are_single_draws():
    module = Apply(lambda x, net: net(x + 0.25 * torch.randn_like(x)), mlp(6, 16, 3))
    with pytest.warns(RayprobeWarning, match="single draws"):
        summary = " ".join(
            analyze(module, torch.randn(6, 6), directions=["mfgm"]).summary().split()
        )
    assert "single draws" in summary and "is real" not in summary


def test_running_out_of_memory_is_no_verdict():
    def forward(x):
        if len(x) > 2:
            raise torch.cuda.OutOfMemoryError("out of memory")
        return x

    with pytest.raises(RayprobeError, match="out of memory"):
        rayprobe.verify(Apply(forward), torch.randn(2, 3))


def test_an_exported_module_works_and_odd_ones_get_a_remedy():
    net, x, u = mlp(6, 8, 4).eval(), torch.randn(4, 6), torch.randn(4, 6)
    exported = torch.export.export(net, (x,), dynamic_shapes=({0: torch.export.Dim("n")},)).module()
    assert_same_margins(proved(exported, x, u), proved(net, x, u))
    assert len(analyze(exported, x).rays) == 8
    with pytest.raises(RayprobeError, match="run the model once"):
        rayprobe.margin(nn.LazyLinear(4), x, u)
    with pytest.raises(RayprobeError, match=r"one input at a time.*wrap"):
        rayprobe.margin(Apply(lambda x, net: net(x.view(1, 6)), net), x, u)


def test_a_lead_that_only_touches_zero_is_not_called_a_crossing():
    module = nn.Sequential(Apply(lambda x: (x - 3).abs()), linear([[1], [0]], [0, 0]))
    found = rayprobe.margin(module, ORIGIN, RIGHT)
    assert (found.status, found.guarantee) == (["censored"], ["located"])
    assert found.proved_to.item() == pytest.approx(3, abs=1e-4)
