import math

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from rayprobe.report.numbers import number, percent, percent_range
from rayprobe.results.intervals import Side, median, median_estimate, paired_ratio, share_estimate
from rayprobe.results.measures import accuracy_curve
from studies import analyze, tabular

INF = math.inf


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([3, 1, 2], 2),
        ([1, 2, 3, 4], 2.5),
        ([1, 2, INF], 2),
        ([1, 2, INF, INF], 2),
        ([1, INF, INF], INF),
    ],
)
def test_a_median_counts_censored_rays(values, expected):
    assert median(values) == expected


SIZES = [5, 10, 30, 100]
TRUE_MEDIAN = math.log(2)  # Of the exponential distribution.


def censored(values, cap):
    return np.where(values > cap, INF, values)


def assert_covers(estimates, truth, n):
    """Five inputs give no interval. Otherwise 95% hold the truth, less the simulation's error."""
    if n < 6:
        assert all(math.isnan(one.low) and math.isnan(one.high) for one in estimates)
        return
    covered = np.mean([one.low <= truth <= one.high for one in estimates])
    assert covered >= 0.95 - 2 * math.sqrt(0.95 * 0.05 / len(estimates))


@pytest.mark.parametrize("n", [*SIZES, 6, 7])
@pytest.mark.parametrize("cap", [INF, 0.9])
@pytest.mark.parametrize("draws", [1, 3])
def test_the_interval_of_a_median_has_its_coverage(n, cap, draws):
    generator = np.random.default_rng(n)
    estimates = []
    for _ in range(1500):
        # An input's draws mostly repeat its first, and so are far from independent.
        values = generator.exponential(size=(n, draws))
        values = np.where(generator.random((n, draws)) < 0.7, values[:, :1], values)
        estimates.append(median_estimate(censored(values.ravel(), cap), np.arange(n).repeat(draws)))
    assert_covers(estimates, TRUE_MEDIAN, n)


def test_the_interval_of_a_median_is_no_wider_than_it_must_be():
    # The tables of the sign test give the 10th and the 21st of 30 values.
    found = median_estimate(np.arange(1, 31), np.arange(30))
    assert (found.low, found.high) == (10, 21)


@pytest.mark.parametrize("n", SIZES)
def test_the_interval_of_a_share_has_its_coverage_at_every_true_share(n):
    estimates = [share_estimate(np.arange(n) < k, np.arange(n)) for k in range(n + 1)]
    for truth in np.linspace(0.001, 0.999, 300):
        holds = [one.low <= truth <= one.high for one in estimates]
        assert binom.pmf(np.arange(n + 1), n, truth)[holds].sum() >= 0.95


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("cap", [INF, 1.8])
@pytest.mark.parametrize("shared", [0.0, 0.8])
def test_the_interval_of_a_ratio_has_its_coverage(n, cap, shared):
    generator = np.random.default_rng(n)
    estimates = []
    for _ in range(100 if n == 100 else 300):
        common, *own = generator.normal(size=(3, n))
        top, bottom = np.exp(shared * common + math.sqrt(1 - shared**2) * np.array(own))
        sides = Side(censored(1.5 * top, cap), cap), Side(censored(bottom, cap), cap)
        estimates.append(paired_ratio(*sides, np.arange(n), 1e-4).estimate)
    assert_covers(estimates, 1.5, n)


def test_repeating_each_inputs_draw_does_not_narrow_the_interval():
    values = np.random.default_rng(0).normal(size=30)
    once = median_estimate(values, np.arange(30))
    assert median_estimate(values.repeat(20), np.arange(30).repeat(20)) == once


def test_five_inputs_give_no_interval_however_many_rays_they_have():
    assert math.isnan(median_estimate(range(50), np.arange(50) % 5).low)


def test_margins_in_tiny_units_are_seen_to_differ():
    bottom = 1e-9 * np.arange(1, 11)
    found = paired_ratio(Side(2 * bottom), Side(bottom), np.arange(10), 1e-4)
    assert (found.differing, found.further, found.estimate.value) == (10, 1, 2)


def test_accuracy_starts_at_clean_accuracy_and_counts_only_rays_as_robust():
    rays = pd.DataFrame(
        [
            (0, 0, "crossed", 1.0),
            (0, 0, "censored", INF),
            (0, 0, "flat", math.nan),
            (0, 1, "misclassified", math.nan),
            (0, None, "failed", math.nan),
        ],
        columns=["label", "prediction", "status", "realised"],
    ).astype({"label": "Int64", "prediction": "Int64"})
    assert accuracy_curve(rays, np.array([0, 0.5, 1, 9])).tolist() == [0.6, 0.4, 0.2, 0.2]


def test_tables_follow_from_the_rays_and_ladders():
    run = analyze(*tabular(60), eps_max=3)
    rays = run.rays.query("direction == 'gaussian'")
    row = run.table("by_direction").set_index("direction").loc["gaussian"]
    assert 0 < row.censored == (rays.status == "censored").mean()
    assert row.median_crossed == pytest.approx(rays.margin[rays.margin < INF].median())
    assert row.median_crossed < row["median"]
    assert run.table("by_class").query("direction == 'gaussian'").rays.sum() == len(rays)

    crossed = rays.query("status == 'crossed'")
    ladders = [(run.ladder(ray.sample, "gaussian"), ray.margin) for ray in crossed.itertuples()]
    before = np.array(
        [ladder.depth[ladder.eps < 0.9901 * margin][-1] for ladder, margin in ladders]
    )
    point = run.table("depth").query("direction == 'gaussian' and side == 'before'").iloc[-1]
    assert point.mean_depth == pytest.approx(np.nanmean(before))
    assert point.never_locks == pytest.approx(np.isnan(before).mean())
    assert (point.rays, point.censored) == (len(crossed), row.censored)


def test_numbers_are_not_rounded_into_stronger_claims():
    assert [percent(share) for share in (0, 1e-6, 0.99999, 1)] == ["0%", "0.1%", "99.9%", "100%"]
    assert [number(value, 30) for value in (INF, 1.5, 1234.5)] == ["> 30", "1.50", "1,234"]


def test_an_end_near_all_or_none_does_not_narrow_its_interval():
    assert percent_range(0.855, 0.9993, 0).endswith(" to 100%")
    assert percent_range(0.0007, 0.1453, 0) == "0% to 15%"
    assert percent_range(0.9997, 1) == "99.9% to 100%"
