"""Margins against closed forms, hand-built networks and the essay's own network."""

import csv
import math

import pytest
import torch
from torch import nn

import rayprobe
from networks import Apply, linear, linear_margins, tent
from rayprobe import RayprobeError, RayprobeWarning
from rayprobe_lenet_mnist import mnist, network, wolfram

ORIGIN, RIGHT = torch.zeros(1, 1), torch.ones(1, 1)


def zigzag(teeth):
    """On one feature: class 0 leads by a zigzag between 1 and 1.1 that turns negative past 20."""
    knots = torch.linspace(0, 20, teeth + 1)
    turns = (0.2 * teeth / 20) * (-1) ** torch.arange(teeth + 1.0)
    turns[0] /= 2
    turns[-1] = -1 - turns[:-1].sum()
    hidden = linear(torch.ones(teeth + 1, 1), -knots)
    return nn.Sequential(hidden, nn.ReLU(), linear(torch.stack([turns, 0 * turns]), [1, 0]))


@pytest.mark.parametrize(("budget", "guarantee"), [(500, "proved"), (0, "located")])
def test_a_linear_model_has_its_closed_form_margins(budget, guarantee, margin):
    layer, x, u = nn.Linear(12, 5), torch.randn(60, 12), 7 * torch.randn(60, 12)
    distance, new_class = linear_margins(layer, x, u)
    crosses = distance < 8
    found = margin(layer, x, u, 8, budget=budget)
    assert 0 < crosses.sum() < 60
    expected = distance.where(crosses, torch.inf).float()
    torch.testing.assert_close(found.distance, expected, atol=1e-4, rtol=0)
    assert found.new_class.equal(new_class.where(crosses, -1))
    assert found.status == ["crossed" if crossed else "censored" for crossed in crosses]
    assert found.guarantee == [guarantee] * 60


@pytest.mark.parametrize("centre", [0.37, 3.1416, 27.18])
def test_a_flip_on_a_stretch_too_narrow_for_any_grid_is_caught(centre, margin):
    model = tent(centre, 1e-4)
    assert margin(model, ORIGIN, RIGHT, budget=0).status == ["censored"]
    found = margin(model, ORIGIN, RIGHT, all_crossings=True)
    assert found.guarantee == ["proved"]
    assert found.crossings[0] == [
        (pytest.approx(centre - 5e-5, abs=1e-5), 1),
        (pytest.approx(centre + 5e-5, abs=1e-5), 0),
    ]


@pytest.mark.parametrize("budget", [500, 0])
@pytest.mark.parametrize("at", [0.5, 1, 2, 4, 8, 15])
def test_a_crossing_at_a_round_number_is_found_where_cells_and_grids_end(at, budget, margin):
    model = linear([[0], [1], [2]], [0, -at / 2, -3 * at / 2])
    found = margin(model, ORIGIN, RIGHT, target=2, budget=budget)
    assert found.distance.item() == pytest.approx(at, abs=1e-4)
    assert found.guarantee == ["proved" if budget else "located"]


def test_a_near_miss_is_not_a_crossing(margin):
    found = margin(tent(3.1416, -1e-5), ORIGIN, RIGHT)
    assert (found.status, found.guarantee) == (["censored"], ["proved"])


@pytest.mark.parametrize("budget", [500, 0])
def test_re_entry_is_listed_on_request(budget):
    model, leaves, returns = (
        tent(5.1, 4),
        pytest.approx(3.1, abs=1e-4),
        pytest.approx(7.1, abs=1e-4),
    )
    assert rayprobe.margin(model, ORIGIN, RIGHT, budget=budget).crossings == [[(leaves, 1)]]
    found = rayprobe.margin(model, ORIGIN, RIGHT, budget=budget, all_crossings=True)
    assert found.crossings == [[(leaves, 1), (returns, 0)]]
    assert found.proved_to == (30 if budget else 0)


def test_a_ray_that_ends_short_of_the_boundary_is_censored():
    found = rayprobe.margin(tent(5, 4), ORIGIN, RIGHT, eps_max=2.999)
    assert (found.distance, found.new_class, found.proved_to) == (math.inf, -1, 2.999)
    assert (found.status, found.guarantee, found.crossings) == (["censored"], ["proved"], [[]])


def test_cells_widen_where_nothing_is_in_the_way():
    found = rayprobe.margin(tent(9000, 2), ORIGIN, RIGHT, eps_max=1e4, budget=40)
    assert found.guarantee == ["proved"]
    assert found.distance.item() == pytest.approx(8999)


@pytest.mark.parametrize("budget", [500, 0])
def test_clipping_bends_the_ray_and_shortens_the_distance_moved(budget):
    model, x, u = linear([[0, 0], [1, 1]], [1.6, 0]), torch.tensor([[0.9, 0.1]]), torch.ones(1, 2)
    free = rayprobe.margin(model, x, u, budget=budget)
    assert free.distance.item() == free.realised.item() == pytest.approx(0.3 * math.sqrt(2))
    clipped = rayprobe.margin(model, x, u, clip=True, budget=budget)
    assert clipped.distance.item() == pytest.approx(0.5 * math.sqrt(2))
    assert clipped.realised.item() == pytest.approx(math.hypot(0.1, 0.5))
    boxed_in = rayprobe.margin(model, x / 2, u, clip=(0, 0.7), budget=budget)
    assert (boxed_in.status, boxed_in.realised) == (["censored"], math.inf)


def test_past_its_budget_a_ray_is_located_and_says_how_far_the_proof_got():
    model = zigzag(40).double()
    assert rayprobe.margin(model, ORIGIN, RIGHT).guarantee == ["proved"]
    found = rayprobe.margin(model, ORIGIN, RIGHT, budget=4)
    assert found.guarantee == ["located"]
    assert 0 < found.proved_to < 20
    assert found.distance.item() == pytest.approx(21, abs=1e-4)


def test_an_unverified_model_is_bracketed_with_a_warning_or_refused():
    model = nn.Sequential(Apply(torch.exp), linear([[0], [1]], [2, 0]))
    with pytest.warns(RayprobeWarning, match="exp is curved"):
        found = rayprobe.margin(model, ORIGIN, RIGHT)
    assert (found.guarantee, found.proved_to) == (["bracketed"], 0)
    assert found.distance.item() == pytest.approx(math.log(2), abs=1e-4)
    with pytest.raises(RayprobeError, match="exp is curved"):
        rayprobe.margin(model, ORIGIN, RIGHT, require_exact=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.zeros(1)}, "batch"),
        ({"u": torch.ones(2, 1)}, "shape of x"),
        ({"x": torch.zeros(1, 2), "u": torch.ones(1, 2)}, "model fails on a batch"),
        ({"x": torch.zeros(1, 1, dtype=torch.uint8)}, "bytes"),
        ({"eps_max": math.inf}, "eps_max"),
        ({"budget": -1}, "budget"),
        ({"clip": (1, 2)}, "inputs run from"),
        ({"module": torch.relu}, "torch.nn.Module"),
    ],
)
def test_a_mistake_gets_a_message(change, message):
    with pytest.raises(RayprobeError, match=message):
        rayprobe.margin(**{"module": tent(1, 1), "x": ORIGIN, "u": RIGHT, **change})


@pytest.fixture(scope="module")
def essay(test_data):
    model = network.lenet()
    model.load_state_dict(wolfram.read_params(test_data / "lenet-wolfram" / "LeNet.params"))
    return model, *mnist.read_split("t10k", test_data / "mnist")


def test_the_essays_network_has_its_published_accuracy(essay):
    model, x, labels = essay
    with torch.no_grad():
        predictions = torch.cat([model(batch).argmax(1) for batch in x.split(250)])
    assert (predictions == labels).sum() == 9848


def test_every_reference_margin_is_proved(essay, test_data):
    with (test_data / "lenet-wolfram" / "mfgm-margins.csv").open() as file:
        rows = list(csv.DictReader(file))
    model, digits, _ = essay
    x = digits[[int(row["index"]) for row in rows]].requires_grad_()
    best, runner_up = model(x).topk(2).values.T
    (u,) = torch.autograd.grad((runner_up - best).sum(), x)
    found = rayprobe.margin(model, x, u)
    assert set(found.guarantee) == {"proved"}
    assert found.distance.tolist() == pytest.approx([float(r["margin"]) for r in rows], abs=1e-3)
    assert found.new_class.tolist() == [int(row["new_class"] or -1) for row in rows]
