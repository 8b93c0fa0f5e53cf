import math

import pytest
import torch

import rayprobe
from networks import linear
from rayprobe import Model, RayprobeError
from studies import analyze, tabular

X = torch.stack([torch.linspace(1, 2, 21), torch.zeros(21)], 1)


def boundary_at(place, x=X, **settings):
    """Class 0 where the first feature is above `place`, so M-FGM's margin is their difference."""
    model = Model(linear([[1, 0], [0, 0]], [0, place]), f"at {place}")
    data = x, torch.zeros(len(x)).long()
    return analyze(model, data, **{"directions": ["mfgm"]} | settings)


def row_of(comparison, direction="mfgm"):
    return comparison.table().query("direction == @direction").iloc[-1]


def test_the_ratio_is_that_of_the_closed_form_medians():
    comparison = rayprobe.compare(boundary_at(0), boundary_at(-3))
    for row in (row_of(comparison), row_of(comparison, "nearest boundary")):
        assert row.ratio == pytest.approx(4.5 / 1.5, abs=1e-3)
        assert 5 / 2 < row.ratio_low < row.ratio < row.ratio_high < 4 / 1
        assert (row.further, row.rays) == (1, 21)
    assert all("whole numbers" in caveat for caveat in comparison.caveats)


@pytest.mark.parametrize(
    ("places", "at", "verdict"),
    [
        (
            (0, -2, -1),
            2.52,
            "is at -2, with a robust accuracy of at most 100% on 21 inputs. The lead",
        ),
        ((0, -1.1, -1), 2.52, "Within sampling error, at -1 may be as good"),
        ((0, -3, -2), 2.52, "at -3 and at -2 tie as the best"),
        ((0, -2, -1), 9, "no model is best"),
    ],
)
def test_the_best_run_is_named_with_those_that_may_be_as_good(places, at, verdict):
    runs = [boundary_at(place, at=[at], attack="deepfool") for place in places]
    assert verdict in " ".join(rayprobe.compare(*runs).summary().split())


@pytest.mark.filterwarnings("ignore:CLEAN")
def test_without_an_attack_the_best_run_has_the_longest_margin_over_all_inputs():
    runs = [boundary_at(place, attack=None) for place in (1.8, -1, 0)]
    summary = " ".join(rayprobe.compare(*runs).summary().split())
    assert "along mfgm, the best model is at -1, with a median of 2.50 over 21 inputs" in summary


def test_only_inputs_that_both_get_right_are_paired():
    comparison = rayprobe.compare(boundary_at(0), boundary_at(1.26))
    assert row_of(comparison).rays == 15
    assert comparison.table().iloc[0]["median"] == pytest.approx(1.65, abs=1e-4)
    clean = comparison.table("accuracy").query("eps == 0 and direction == 'mfgm'").accuracy
    assert clean.tolist() == pytest.approx([1, 15 / 21])


def test_the_shorter_range_caps_both_and_a_censored_median_gives_a_bound():
    comparison = rayprobe.compare(boundary_at(0, eps_max=3), boundary_at(-3, eps_max=20))
    row = row_of(comparison)
    assert (row.eps_max, row["median"], row.censored) == (3, math.inf, 1)
    assert (row.ratio_is, row.ratio_high) == ("at least", math.inf)
    assert "> 2.00 times" in comparison.summary()


def test_equal_runs_establish_no_difference():
    assert "does not establish" in " ".join(
        rayprobe.compare(boundary_at(0), boundary_at(0)).summary().split()
    )


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"directions": ["fgsm"]}, "share no direction"),
        ({"clip": (-9, 9)}, "not the same distance"),
        ({"x": X + 1}, "different input"),
        ({"place": 5}, "no shared input has a ray from"),
    ],
)
@pytest.mark.filterwarnings("ignore:CLEAN")
def test_runs_that_are_not_comparable_are_refused(settings, reason):
    with pytest.raises(RayprobeError, match=f"not comparable: .*{reason}"):
        rayprobe.compare(boundary_at(0), boundary_at(**{"place": 0} | settings))


def test_differences_that_matter_are_named_and_depth_shares_one_axis(tmp_path, rayprobe_command):
    study = tabular()
    first = analyze(*study, out=tmp_path / "a")
    second = analyze(*study, isotropic="ddn", taps=["2", "4"], seed=1, budget=0, out=tmp_path / "b")
    comparison = rayprobe.compare(first, second.folder)
    for word in ("DeepFool", "seeds", "taps", "located"):
        assert word in " ".join(comparison.caveats)
    assert set(comparison.figures()) >= {"accuracy", "ratios", "anisotropy", "reentry", "depth"}
    ours = comparison.table("depth").query("run == 'b'").mean_depth.to_numpy()
    assert ours == pytest.approx(second.table("depth").mean_depth.to_numpy() / 2, nan_ok=True)

    status, output, _ = rayprobe_command("compare", first.folder, second.folder, "--out", tmp_path)
    assert status == 0 and "nearest boundary" in output
    assert output.split()[-1] == str(next(tmp_path.glob("comparison-*.html")))


def test_without_labels_only_equal_predictions_are_paired():
    first, second = (analyze(linear([[1, 0], [0, 0]], [0, place]), X) for place in (0, 1.26))
    comparison = rayprobe.compare(first, second)
    assert row_of(comparison).rays == 15 and "gives the same class" in comparison.summary()


def test_rounding_is_not_a_difference_and_precision_is_not_other_data():
    module, data, _ = tabular()
    table = rayprobe.compare(analyze(module, data), analyze(module.double(), data)).table()
    assert not table.differing[:4].any()
    whole = analyze(module, data, attack=None)
    assert rayprobe.compare(whole, analyze(module.bfloat16(), data, attack=None)).caveats
