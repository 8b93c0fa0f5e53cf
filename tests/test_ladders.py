import math

import numpy as np
import pytest
import torch
from torch import nn

import rayprobe
from networks import Apply, linear, tent
from rayprobe import Ladder
from rayprobe.graph.network import open_network
from rayprobe.rays.geometry import Rays
from rayprobe.rays.provers.proof import Proof
from rayprobe.rays.search import Search
from rayprobe.rays.threat import Threat
from studies import analyze, tabular


def ladder_of(*rows):
    gammas = np.array(rows, float)
    rungs = (*"abcdefgh"[: gammas.shape[1] - 1], "network")
    return Ladder(
        np.arange(len(rows), dtype=float), np.zeros(len(rows), int), gammas, gammas, rungs
    )


@pytest.mark.parametrize(
    ("gammas", "depth"),
    [
        ([1, 1, 1, 1], 0),
        ([-1, 1, 1, 1], 1),
        ([1, -1, 1, 1], 2),
        ([-math.inf, 0, 1, 1], 2),
        ([1, 1, 1, -1], 0),  # The network's own rung is not a probe.
    ],
)
def test_depth_counts_the_taps_before_the_trailing_agreement(gammas, depth):
    assert ladder_of(gammas).depth.tolist() == [depth]


@pytest.mark.parametrize("gammas", [[1, 1, -1, 1], [1, 1, 0, 1], [-1, -1, -math.inf, 1]])
def test_depth_never_locks_if_the_deepest_probe_disagrees(gammas):
    assert np.isnan(ladder_of(gammas).depth).all()


def test_each_tap_has_its_own_first_zero():
    ladder = ladder_of([3, -1, 1, 1], [-1, 1, 1, 1], [2, 1, 1, 1])
    assert ladder.tap_crossings == {"a": 0.75, "b": 0, "c": math.inf}


@pytest.fixture(scope="module")
def run():
    return analyze(*tabular(), directions=["mfgm", "gaussian", "fgsm", "deepfool"], draws=2)


def crossed(run):
    for ray in run.rays.query("status == 'crossed'").itertuples():
        yield ray, run.ladder(ray.sample, ray.direction, ray.draw)


def test_the_ladders_part_exactly_at_the_margin(run):
    for ray, ladder in crossed(run):
        before = ladder.eps < ray.margin
        assert np.array_equal(ladder.frozen[before], ladder.moving[before])
        first_after = before.sum()
        assert ladder.eps[first_after] - ladder.eps[first_after - 1] < 5e-4
        assert ladder.classes[first_after] == ray.new_class
        assert (ladder.frozen[first_after] != ladder.moving[first_after]).all()


def test_the_scan_resolves_each_rays_own_margin(run):
    for ray, ladder in crossed(run):
        ratios = ladder.eps / ray.margin
        assert ((ratios > 0.05) & (ratios < 1)).sum() >= 10
        assert ladder.eps[0] == 0 and ladder.eps[-1] == ray.eps_max


def test_anisotropy_is_at_least_one_and_names_its_source(run):
    rays = run.rays
    assert (rays.anisotropy >= 1).all()
    assert (rays.isotropic_margin <= rays.deepfool_margin.fillna(math.inf)).all()
    for _, of_input in rays.groupby("sample"):
        nearest = min(of_input.margin.min(), of_input.attack_margin.fillna(math.inf).min())
        assert (of_input.isotropic_margin == nearest).all()
        assert set(of_input.isotropic_from) <= {*of_input.direction, "best"}


class Identity:
    """Reads the features as the scores themselves."""

    def fit(self, data):
        return {}

    def scores(self, state, features):
        return features


def test_a_rung_is_the_lead_in_its_probes_scores():
    first = linear([[1, 0], [0, 1]], [0, 0])
    module = nn.Sequential(first, linear([[1, 0], [0, 1]], [1, 0]))
    x = torch.tensor([[2.0, 0.0]])

    def upwards(x, context):
        return torch.tensor([[0.0, 1.0]]).expand_as(x)

    run = analyze(module, x, torch.randn(20, 2), directions=[upwards], probe=Identity(), taps=["0"])
    ladder = run.ladder(0)
    np.testing.assert_allclose(
        ladder.frozen, np.stack([2 - ladder.eps, 3 - ladder.eps], 1), atol=1e-5
    )
    assert run.rays.crossing_0[0] == pytest.approx(2, abs=1e-4)
    between = (ladder.eps > 2.001) & (ladder.eps < 3)
    assert np.isnan(ladder.depth[between]).all() and between.any()
    assert (ladder.depth[(ladder.eps < 1.999) | (ladder.eps > 3)] == 0).all()


def test_a_flip_1e_4_wide_is_on_the_ladder_with_its_return():
    def onwards(x, context):
        return torch.ones_like(x)

    run = analyze(tent(7.3, 1e-4), torch.zeros(1, 1), directions=[onwards], all_crossings=True)
    ray, ladder = run.rays.iloc[0], run.ladder(0)
    assert (ray.crossings, ray.reenters, ray.crossings_proved) == (2, True, True)
    assert [k for _, k in ladder.crossings] == [1, 0]
    assert ladder.eps[ladder.classes == 1] == pytest.approx(7.3, abs=6e-5)
    assert (ladder.classes == 1).any()


def test_all_crossings_equal_those_of_the_pieces():
    module, (x, _), _ = tabular(classes=5)
    u = torch.randn(6)

    def fixed(x, context):
        return u.expand_as(x)

    run = analyze(module, x, directions=[fixed], all_crossings=True, eps_max=40)
    for sample, pieces in enumerate(rayprobe.pieces(module, x, u.expand_as(x), 40)):
        found = np.array(run.ladder(sample).crossings)
        np.testing.assert_allclose(found, np.array(pieces.crossings), atol=4e-4)


def test_a_scan_that_reveals_an_earlier_flip_moves_the_located_margin():
    """The grid steps over the narrow stretch, but half the first margin that it sees lies in it."""

    class Two(nn.Module):
        def forward(self, x):
            narrow, late = 0.02 - (x - 6.1).abs(), x - 12.2
            return torch.maximum(narrow, late)

    def onwards(x, context):
        return torch.ones_like(x)

    run = analyze(Two(), torch.zeros(1, 1), directions=[onwards], budget=0)
    assert run.rays.margin[0] == pytest.approx(6.08, abs=1e-4)
    assert run.rays.guarantee[0] == "located"


def test_a_coarse_ladder_finds_the_early_flip_that_a_dense_one_does(monkeypatch):
    """As on a ray of ResNet-18: another class leads from 8 to 12, and again from 62 on."""

    def forward(x):
        rival = torch.maximum(2 - (x - 10).abs(), x - 62)
        return torch.cat([torch.zeros_like(x), rival], 1)

    monkeypatch.setattr("rayprobe.schema.defaults.LARGE_FROM_UNITS", 0)
    settings = {"directions": [torch.ones(1)], "eps_max": 100, "budget": 0, "attack": None}
    run = analyze(Apply(forward), torch.zeros(1, 1), **settings)
    assert run.rays.margin[0] == pytest.approx(8, abs=1e-4)
    crossings = [eps for eps, _ in run.ladder(0).crossings]
    assert crossings == pytest.approx([8, 12, 62], rel=0.1)


def test_a_proof_that_a_point_contradicts_is_withdrawn():
    x = torch.zeros(1, 1)
    with open_network(tent(centre=2, width=1), x[0]) as network:
        rays = Rays(network, Threat(), x, torch.ones(1, 1), network.logits(x).double())
        proof = Proof(rays)
        proof.recall(0, reach=5, crossings=[])
        search = Search(proof, torch.tensor([5.0], dtype=torch.float64))
        eps = torch.tensor([2.0], dtype=torch.float64)
        search.add(rays.rows, eps, rays.logits(rays.rows, eps))
        search.narrow(all_crossings=False)
        assert proof.reach == 0 and search.arrivals()[0] == pytest.approx(1.5, abs=1e-3)
