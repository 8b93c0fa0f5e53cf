"""Randomised smoothing, against linear models, whose smoothed classifier is the model itself."""

import math
from dataclasses import replace

import pytest
import torch
from scipy import stats
from torch import nn

import rayprobe
from networks import Apply, linear
from rayprobe import RayprobeError
from rayprobe.certificates import smoothing, votes
from rayprobe.certificates.smoothing import Smoothing
from smoothing_campaign import ALPHA, most_allowed, share_too_large

pytestmark = pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")

DISTANCES = torch.tensor([0.1, 0.15, 0.4, 0.45, 0.7, 0.75, 1.4, 1.5])


def halves(features=4):
    """Class 0 lies above zero on the first feature."""
    return linear([[1] + [0] * (features - 1), [0] * features], [0, 0])


def data():
    signs = torch.tensor([1, -1]).repeat(len(DISTANCES) // 2)
    x = torch.randn(len(DISTANCES), 4, generator=torch.Generator().manual_seed(0))
    x[:, 0] = signs * DISTANCES
    return x, (signs < 0).long()


def evaluate(module=None, inputs=None, **settings):
    usual = {"smoothing": 0.5, "clip": False, "samples": "all", "progress": False}
    return rayprobe.evaluate(module or halves(), inputs or data(), **usual | settings)


@pytest.fixture
def drawn(monkeypatch):
    """Every noisy copy, in turn."""
    copies = []
    fill = votes.Voter.fill
    monkeypatch.setattr(
        votes.Voter, "fill", lambda self, block: fill(self, block) or copies.append(block.clone())
    )
    return copies


@pytest.mark.parametrize("is_tempted", [False, True])
def test_a_radius_is_too_large_no_more_often_than_alpha(is_tempted):
    assert share_too_large(400, is_tempted, most_draws=2000) <= most_allowed(400) < 2 * ALPHA


def test_a_radius_comes_close_to_the_true_distance():
    x, labels = data()
    found = rayprobe.certify(halves(), x, smoothing=0.5)
    assert found.prediction.tolist() == labels.tolist()
    assert ((found.radius <= DISTANCES) & (found.radius > DISTANCES - 0.12)).all()
    assert found.distance.isnan().all()


@pytest.mark.parametrize("most_draws", [1, 32, 33, 1000, 4096, 100_000])
def test_the_looks_share_alpha_and_end_at_the_most_draws(most_draws):
    looks = Smoothing(1, 0.01, most_draws).looks
    counts = [look.draws for look in looks]
    assert sum(look.alpha for look in looks) == pytest.approx(0.01)
    assert counts == sorted(set(counts)) and counts[-1] == most_draws


def test_a_unanimous_vote_gives_the_closed_form():
    found = rayprobe.certify(halves(), torch.full((1, 4), 50.0), smoothing=0.5, most_draws=1000)
    assert float(found.radius) == pytest.approx(0.5 * stats.norm.ppf(0.0005 ** (1 / 1000)))


def test_it_abstains_on_the_boundary():
    found = rayprobe.certify(halves(), torch.zeros(3, 4), smoothing=0.5, most_draws=500)
    assert found.prediction.tolist() == [-1] * 3 and not found.radius.any()


def test_the_draws_that_choose_the_class_are_not_counted_again(drawn, monkeypatch):
    counted = []
    bound = smoothing.lower_bound
    monkeypatch.setattr(smoothing, "lower_bound", lambda *a: counted.append(a) or bound(*a))
    rayprobe.certify(halves(), torch.full((1, 4), 0.3), smoothing=0.5, most_draws=32)
    copies = torch.cat(drawn)
    assert len(copies) == len(copies.unique(dim=0)) == 100 + 32
    assert int((copies[100:, 0] > 0).sum()) in [int(k[0]) for k, _ in counted]


def test_draws_stop_once_the_radii_are_decided(drawn):
    found = rayprobe.certify(halves(), data()[0], smoothing=0.5, at=0.25)
    assert (found.radius >= 0.25).tolist() == (DISTANCES > 0.25).tolist()
    assert sum(map(len, drawn)) < 1500 * len(DISTANCES)


def test_the_attack_and_the_certificates_close_in_on_the_truth():
    run = evaluate(at=[0.25, 1])
    table = run.table("robust_accuracy")
    assert table.certified.tolist() == [6, 2]
    # At 0.1 past the boundary, the rival's 58% of the votes may not pass the test.
    assert table.robust[0] in (6, 7) and table.robust[1] == 2
    assert table.iloc[0][["smoothing", "alpha", "abstained"]].tolist() == [0.5, 0.001, 0]
    assert not run.doubts and run.passes(0.25) and not run.passes(0.3)
    samples, points = run.adversarial(1)
    assert (halves()(points).argmax(1) != data()[1][samples]).all() and len(samples) == 6
    for text in (run.summary(), (run.save(run.folder) / "report.html").read_text()):
        assert "smoothed by noise of σ = 0.5" in " ".join(text.split())


def test_it_is_the_smoothed_classifier_that_is_attacked():
    """A narrow spike beside each input flips the model, and is smoothed away."""

    def with_a_spike(x):
        lead = 1 - 5 * (1 - 200 * (x[:, :1] - 0.02).abs()).relu() - 0.1 * x[:, :1].abs()
        return torch.cat([lead, torch.zeros_like(lead)], 1)

    x = torch.zeros(3, 2)
    assert Apply(with_a_spike)(x + 0.02).argmax(1).all()
    run = evaluate(Apply(with_a_spike), (x, torch.zeros(3, dtype=torch.long)), at=0.5)
    assert run.table("robust_accuracy")[["certified", "robust"]].iloc[0].tolist() == [3, 3]


def test_certificates_alone_claim_no_upper_bound():
    run = evaluate(attack="none", most_draws=5000)
    table = run.table("robust_accuracy", at=[0.25, 1])
    assert table.certified.tolist() == [6, 2] and table.accuracy.isna().all()
    assert "≥ 25.0%" in run.summary() and run.passes(0)
    assert run.figures()["accuracy"].data[0].y[0] == 1


def test_no_batch_size_or_interruption_changes_a_result(tmp_path):
    settings = {"at": [0.25, 0.5], "most_draws": 3000}
    usual = evaluate(**settings).table("inputs")
    assert evaluate(batch_size=7, **settings).table("inputs").equals(usual)
    evaluate(**settings | {"samples": 3}, out=tmp_path)
    assert evaluate(**settings, out=tmp_path).table("inputs").equals(usual)


def test_a_finished_run_takes_another_radius(tmp_path):
    evaluate(at=0.25, attack="none", out=tmp_path)
    run = evaluate(at=1, attack="none", out=tmp_path)
    assert run.table("robust_accuracy").certified.tolist() == [6, 2]


def test_scales_and_masks_set_the_noise(drawn):
    """In awkward units. Only the first of the two features that count may change."""
    units = torch.tensor([3e4, 1e-6, 1.0])
    module = linear([[1 / 3e4, 1e6, 0], [0, 0, 0]], [0, 0])
    x = torch.tensor([[0.3, 0.5, 0]]) * units
    mask = torch.tensor([True, False, True])
    found = rayprobe.certify(module, x, smoothing=0.5, scale=units, mask=mask)
    assert 0.7 < float(found.radius) <= 0.8
    assert (torch.cat(drawn).std(0) / units).tolist() == pytest.approx([0.5, 0, 0.5], abs=0.02)


@pytest.mark.parametrize(("norm", "factor"), [("l1", 1), ("linf", 1 / math.sqrt(4))])
def test_other_norms_get_what_follows_from_l2(norm, factor):
    in_l2, other = (
        rayprobe.certify(halves(), data()[0], norm=one, smoothing=0.5, most_draws=500).radius
        for one in ("l2", norm)
    )
    assert other.tolist() == pytest.approx((factor * in_l2).tolist())


def test_a_radius_out_of_reach_is_refused_with_the_draws_that_would_do(tmp_path):
    needed = math.ceil(math.log(0.0005) / stats.norm.logcdf(4))
    with pytest.raises(RayprobeError, match=f"takes {needed:,} draws"):
        evaluate(at=2, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    assert Smoothing(0.5, 0.001, needed).reach >= 2 > Smoothing(0.5, 0.001, needed - 2).reach


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"norm": "linf", "at": 1}, "follows only from one of 2 in L2"),
        ({"target": 1}, "no target"),
        ({"certify": True}, "about the model itself"),
        ({"smoothing": 0}, "positive"),
        ({"smoothing": None, "alpha": 0.01}, "need"),
        ({"inputs": (data()[0] + 1e7, data()[1])}, "lost in the rounding"),
    ],
)
def test_what_makes_no_sense_is_refused(settings, reason):
    with pytest.raises(RayprobeError, match=reason):
        evaluate(**settings)


def test_a_model_that_bounds_refuse_is_told_of_smoothing_and_gets_a_certificate():
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    module = nn.Sequential(layer, nn.Flatten(), nn.Linear(12, 3))
    x = torch.randn(2, 3, 4)
    with pytest.raises(RayprobeError, match="smoothing"):
        rayprobe.certify(module, x)
    assert rayprobe.certify(module, x, smoothing=0.02, most_draws=200).radius.max() > 0


def test_the_summary_first_says_that_noise_ruins_a_model():
    def is_near_zero(x):
        return torch.stack([0.05 - x.abs().amax(1), torch.zeros(len(x))], 1)

    x = torch.cat([torch.zeros(8, 3), torch.ones(4, 3)])
    run = evaluate(Apply(is_near_zero), (x + 0.01, x[:, 0].long()), at=0.1, attack="none")
    assert [doubt.kind for doubt in run.doubts] == ["noise"]
    assert run.summary().startswith(
        "Warning: Noise of σ = 0.5 ruins this model: its accuracy falls"
    )


def test_a_table_sets_several_sigmas_side_by_side(rayprobe_command, tmp_path):
    """A small σ is sure sooner, and a large one reaches further."""
    model = replace(rayprobe.Model(halves()), name="halves")
    for sigma, at in ((0.1, [0.125]), (0.5, [0.125, 1])):
        settings = {"smoothing": sigma, "at": at, "most_draws": 1000, "attack": "none"}
        evaluate(model, **settings, out=tmp_path / str(sigma))
    _, text, _ = rayprobe_command("table", tmp_path)
    cells = {line[:17].strip(): line.split("%")[1:3] for line in text.splitlines()[1:4]}
    shares = {name: [float(cell.strip(" ≥")) for cell in own] for name, own in cells.items()}
    assert shares == {
        "halves, σ = 0.1": [87.5, 0],
        "halves, σ = 0.5": [75, 25],
        "halves, best σ": [87.5, 25],
    }
