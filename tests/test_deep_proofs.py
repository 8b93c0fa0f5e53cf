"""Proofs in deep and in smooth networks."""

import copy
import math
from dataclasses import replace

import pytest
import torch
from torch import nn

import campaign
import rayprobe
from networks import Apply, mlp, unit
from operations import OPERATIONS, SHAPE, around
from published import published
from rayprobe import RayprobeError, RayprobeWarning
from rayprobe.graph.network import open_network
from rayprobe.graph.rules.base import Band
from rayprobe.rays.effort import Tuning, duration
from rayprobe.rays.provers.allowance import Allowance
from rayprobe.rays.provers.follower import Follower
from studies import analyze
from truth import Truth, wrong_rays
from tuned import FOLLOWING, PRECISIONS, margin_with

ORIGIN, RIGHT = torch.zeros(1, 1), torch.ones(1, 1)
CURVES = [
    *(nn.Sigmoid(), nn.Tanh(), nn.GELU(), nn.GELU("tanh"), nn.SiLU(True), nn.Hardswish()),
    *(nn.Softplus(), nn.Softplus(3), nn.ELU(), nn.ELU(2.5), nn.SELU(), nn.CELU(0.5)),
]


def deep(inputs=16, width=128, depth=24, classes=3):
    model = mlp(inputs, *[width] * depth, classes)
    for layer in model[::2]:
        nn.init.kaiming_normal_(layer.weight)
    return model.requires_grad_(False)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_following_finds_the_crossings_of_the_oracle_through_every_operation(operation):
    model, x, u = around(operation), torch.rand(3, *SHAPE), unit(torch.randn(3, *SHAPE))
    clip = OPERATIONS.index(operation) % 2 == 1
    with torch.no_grad():
        ends = torch.stack([x[0], x[0] + 6 * u[0]])
        first, last = model(ends.clamp(0, 1) if clip else ends)
        model[-1].bias -= first.lerp(last, 0.45 + 0.1 * torch.rand(4))
    found = margin_with(FOLLOWING, model, x, u, 6, clip=clip, all_crossings=True)
    assert (found.proved_to == 6).all()
    for proved, ray in zip(
        found.crossings, rayprobe.pieces(model, x, u, 6, clip=clip), strict=True
    ):
        assert proved == [(pytest.approx(eps, abs=1e-4), k) for eps, k in ray.crossings]


@pytest.mark.parametrize("cut", range(6))
def test_every_cut_gives_the_same_margins(cut):
    model, x, u = deep(width=40, depth=6), torch.randn(6, 16), torch.randn(6, 16)
    model[-1].bias -= model(x).mean(0)
    expected = [ray.crossings for ray in rayprobe.pieces(model, x, u, 10)]
    tuning = replace(FOLLOWING, worth_bounding=0, pieces_per_cell=3, opening=(cut + 0.5) / 6)
    found = margin_with(tuning, model, x, u, 10, all_crossings=True)
    assert any(expected) and (found.proved_to == 10).all()
    assert found.crossings == [
        [(pytest.approx(eps, abs=1e-4), k) for eps, k in ray] for ray in expected
    ]


@pytest.mark.parametrize("centre", [0.73, 4.1])
def test_a_flip_a_ten_thousandth_wide_is_caught_in_a_deep_network(centre):
    # One deep feature passes a level at `centre`, and a spike in the last layers sits on that
    # level.
    body, x, u = deep(classes=1), torch.randn(1, 16), unit(torch.randn(1, 16))
    exact = copy.deepcopy(body).double()
    before, level, after = (
        exact(x.double() + (centre + step) * u.double()).item() for step in (-5e-5, 0, 5e-5)
    )
    gain = 2 / abs(after - before)
    model = Apply(
        lambda x, body: torch.cat([gain * (body(x) - level).abs(), torch.ones_like(x[:, :1])], 1),
        body,
    )
    assert len(rayprobe.margin(model, x, u, 5, budget=0, all_crossings=True).crossings[0]) < 2
    found = rayprobe.margin(model, x, u, 5, all_crossings=True)
    assert found.guarantee == ["proved"] and found.proved_to == 5
    assert (pytest.approx(centre - 5e-5, abs=1e-5), 1) in found.crossings[0]
    assert (pytest.approx(centre + 5e-5, abs=1e-5), 0) in found.crossings[0]


def test_a_ray_that_costs_too_much_is_located_and_says_what_it_would_cost():
    model, x, u = deep(), torch.randn(6, 16), torch.randn(6, 16)
    expected = rayprobe.margin(model, x, u)
    assert set(expected.guarantee) == {"proved"} and expected.proof_passes.isnan().all()
    thrifty = Tuning(work_per_ray=1)
    found = margin_with(thrifty, model, x, u)
    assert set(found.guarantee) == {"located"} and (found.proved_to == 0).all()
    pieces = rayprobe.pieces(model, x[[0]], u[[0]], min(30, found.distance[0].item()))[0].count
    assert 0.05 < found.proof_passes[0] / pieces < 2
    always = margin_with(thrifty, model, x, u, prove="always")
    torch.testing.assert_close(always.distance, expected.distance, atol=1e-4, rtol=0)
    assert set(always.guarantee) == {"proved"}


@pytest.mark.slow
def test_a_run_says_what_its_missing_proofs_would_cost():
    model, x = deep(width=1024, depth=40), torch.randn(1, 16)
    directions = {name: torch.randn(1, 16) for name in "abc"}
    only_margins = {"attack": None, "growth": False, "planes": 0}
    run = analyze(model, x, directions=directions, eps_max=300, **only_margins)
    total = duration(run.rays.proof_passes.sum() * run.info["model"]["work"])
    assert "located" in set(run.rays.guarantee)
    assert f"always` would take about {total} for 3 directions" in " ".join(run.summary().split())


def test_what_float32_cleared_is_dropped_once_float64_refutes_it(monkeypatch):
    model = Apply(lambda x: torch.cat([0 * x, (x + 1e6) - 1e6 - 3.01], 1))
    slack = Allowance.slack

    def far_too_small(allowance, rows, leader, dtype):
        return slack(allowance, rows, leader, dtype) * (1e-9 if dtype == torch.float32 else 1)

    monkeypatch.setattr(Allowance, "slack", far_too_small)
    found = margin_with(PRECISIONS["float32"], model, ORIGIN, RIGHT)
    assert found.guarantee == ["proved"] and found.distance.item() == pytest.approx(3.01, abs=1e-4)


def test_a_stopped_proof_records_how_far_it_came_and_is_taken_up_again(monkeypatch, tmp_path):
    model, x, calls, cell = deep(), torch.randn(2, 16), [], Follower.cell

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return cell(*arguments)

    monkeypatch.setattr(Follower, "cell", interrupted)
    settings = {"directions": ["gaussian"], "prove": "always", "out": tmp_path, "attack": None}
    settings["batch_size"] = 16  # It makes the windows small.
    with pytest.raises(KeyboardInterrupt), pytest.warns(RayprobeWarning, match="stopped"):
        analyze(model, x, **settings)
    stopped = rayprobe.load(tmp_path)
    assert not stopped.complete and 0 < stopped.rays.proved_to.max() < stopped.rays.margin.min()
    assert set(analyze(model, x, **settings).rays.guarantee) == {"proved"}


@pytest.mark.parametrize("curve", CURVES, ids=str)
def test_a_curves_bounds_contain_dense_samples(curve):
    # Two in a row, so that the second is given a radius.
    model = Apply(
        lambda x, curve: torch.cat([0 * x[:, :1], curve(4 * curve(x + 0) - 2)], 1), curve
    ).double()
    start = (8 * torch.rand(400, 8) - 4).double() * torch.tensor([1, 1, 1, 1, 1, 1, 3, 8])
    end = start + torch.logspace(-3, 1.2, 400)[:, None] * torch.randn(400, 8)
    with open_network(model, start[0]) as opened:
        band = opened.program().leads(Band(start, end), torch.zeros(400).long())
    fractions = torch.linspace(0, 1, 201).double()[:, None, None]
    leads = -model(start.lerp(end, fractions).flatten(0, 1)).unflatten(0, (201, 400))
    gaps = (leads - band.start.lerp(band.end, fractions)).abs().amax(0)
    assert (gaps <= band.radius + 1e-12).all()
    assert band.radius[:50].median() < 1e-4  # It shrinks with the square of the width.


def test_a_smooth_model_is_proved_but_never_located_or_exact():
    model = nn.Sequential(nn.Tanh(), nn.Linear(1, 2))
    model[1].load_state_dict({"weight": torch.tensor([[0.0], [1]]), "bias": torch.tensor([0.5, 0])})
    verdict = rayprobe.verify(model, ORIGIN)
    assert verdict.provable and not verdict and verdict.reasons == ("tanh is curved; in 0",)
    for budget, guarantee in ((500, "proved"), (1, "bracketed"), (0, "bracketed")):
        with pytest.warns(RayprobeWarning, match="tanh is curved"):
            found = rayprobe.margin(model, ORIGIN, RIGHT, budget=budget)
        assert found.guarantee == [guarantee]
        assert found.distance.item() == pytest.approx(math.atanh(0.5), abs=1e-4)
    for refused in (
        lambda: rayprobe.margin(model, ORIGIN, RIGHT, require_exact=True),
        lambda: rayprobe.pieces(model, ORIGIN, RIGHT),
    ):
        with pytest.raises(RayprobeError, match="tanh is curved"):
            refused()


@pytest.mark.parametrize(
    "layer", [nn.LayerNorm(4), Apply(lambda x: x * x.sigmoid()), nn.Softplus(threshold=1)]
)
def test_products_norms_and_steps_stay_out(layer):
    assert not rayprobe.verify(nn.Sequential(layer, nn.Linear(4, 3)), torch.randn(2, 4)).provable


@pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")
@pytest.mark.parametrize(
    ("name", "count"), [("mnist_9_200", 30), ("resnet4b", 4), ("cifar_sigmoid", 8)]
)
def test_published_models_are_proved(name, count, test_data):
    module, x, _ = published(test_data, name, count)
    top = module(x.requires_grad_()).topk(2).values
    (u,) = torch.autograd.grad((top[:, 1] - top[:, 0]).sum(), x)
    found = rayprobe.margin(module, x, u, campaign.EPS_MAX)
    assert set(found.guarantee) == {"proved"}
    assert not wrong_rays(Truth(module, x.detach(), u), found, every=False)


def test_pieces_say_what_they_will_cost(monkeypatch):
    monkeypatch.setattr("rayprobe.api.linearity._WORTH_A_WARNING", 1)
    model, x = deep(depth=3), torch.randn(1, 16)
    with pytest.warns(RayprobeWarning, match=r"Listing about \d+ pieces"):
        rayprobe.pieces(model, x, x.flip(1))
    with pytest.raises(RayprobeError, match="linear pieces"):
        rayprobe.pieces(model, x, x.flip(1), limit=5)
