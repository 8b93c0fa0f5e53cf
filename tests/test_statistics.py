import math

import numpy as np
import pandas as pd
import pytest

from rayprobe.report.numbers import number, percent
from rayprobe.results import medians
from rayprobe.results.statistics import accuracy_curve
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
    assert medians.median(values) == expected


def test_intervals_cover_the_true_median_about_95_times_in_100():
    generator = np.random.default_rng(0)
    covered = 0
    for _ in range(200):
        values = generator.exponential(size=41)
        found = medians.with_interval("m", np.where(values > 2, INF, values), np.arange(41))
        covered += found["m_low"] <= math.log(2) <= found["m_high"]
    assert 180 <= covered <= 198


def test_repeating_each_inputs_draw_does_not_narrow_the_interval():
    values = np.random.default_rng(0).normal(size=30)
    once = medians.with_interval("m", values, np.arange(30))
    assert medians.with_interval("m", values.repeat(20), np.arange(30).repeat(20)) == once


def test_five_inputs_give_no_interval():
    assert math.isnan(medians.with_interval("m", range(50), np.arange(50) % 5)["m_low"])


def test_accuracy_starts_at_clean_accuracy_and_counts_only_rays_as_robust():
    rays = pd.DataFrame(
        [
            (0, 0, "crossed", 1.0),
            (0, 0, "censored", INF),
            (0, 0, "flat", math.nan),
            (0, 1, "misclassified", math.nan),
            (0, None, "unreadable", math.nan),
        ],
        columns=["label", "prediction", "status", "realised"],
    ).astype({"label": "Int64", "prediction": "Int64"})
    assert accuracy_curve(rays, np.array([0, 0.5, 1, 9])).tolist() == [0.75, 0.5, 0.25, 0.25]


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
