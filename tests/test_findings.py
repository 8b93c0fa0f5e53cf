"""Sentences and lines of the report that need no browser."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

import rayprobe
from networks import linear
from rayprobe import Model
from rayprobe.probes.ladder import Ladder
from rayprobe.report.findings import growth, layers, robustness
from rayprobe.report.ray_figure import ray_figure
from rayprobe.report.ray_lines import depth_steps, leads
from studies import analyze


def coarse_ladder():
    """Class 0 gives way to 1 at ε = 2, to 2 at 5, and to 3 at 6. Class 2 has no reading."""
    return Ladder(
        eps=np.array([0.0, 1, 4, 8]),
        classes=np.array([0, 0, 1, 3]),
        frozen=np.array([[1.0, 1, 2], [-1, 1, 1], [-1, -1, -2], [-1, -1, -5]]),
        moving=np.array([[1.0, 1, 2], [-1, 1, 1], [1, 1, 2], [1, -1, 3]]),
        rungs=("first", "second", "network"),
        crossings=((2.0, 1), (5.0, 2), (6.0, 3)),
    )


def test_only_the_models_own_lead_is_zero_at_a_crossing_and_the_first_class_only_at_its_own():
    lines = leads(coarse_ladder(), exact_taps=["second"])
    assert lines.eps.tolist() == [0, 1, 2, 4, 5, 6, 8]
    np.testing.assert_equal(lines.moving[[2, 4, 5]], [[np.nan, 0, 0]] * 3)
    np.testing.assert_equal(lines.frozen[:, -1], [2, 1, 0, -2, np.nan, np.nan, -5])


def test_depth_changes_halfway_between_readings_and_is_not_carried_across_a_crossing():
    steps = depth_steps(coarse_ladder())
    starts = [(step.start, step.read_at) for step in steps]
    assert starts == [(0, 0), (0.5, 1), (2, 4), (5, None), (6, 8)]
    drawn = ray_figure(coarse_ladder()).data[-1]
    assert (drawn.x, drawn.y) == ((0, 0.5, 2, 5, 6, 8), (0, 1, 0, None, 2, 2))


def test_layers_that_the_sample_cannot_rank_are_each_given_with_their_share():
    shares = np.array([0.1, 0.4, 0.35, 0.15])
    columns = {"direction": "mfgm", "tap": list("abcd"), "rays": 200, "unreadable": 0.0}
    columns |= {"share": shares, "share_low": shares - 0.05, "share_high": shares + 0.05}
    table = pd.DataFrame(columns | {"no_earlier": [1, 1, 0.5, 1]})
    run = SimpleNamespace(
        statistics=SimpleNamespace(layers=SimpleNamespace(formation=table)),
        results=SimpleNamespace(taps=list("abcd"), exact_taps=[]),
    )
    assert list(layers._formation(run, "mfgm")) == [
        "Along `mfgm`, the wrong answer is first read at `b` on 40% of 200 rays (95% interval 35% "
        "to 45%) and at `c` on 35% (30% to 40%). Another 25% lie at 2 other layers. It may form "
        "earlier than `c`, in a layer that is not read."
    ]


@pytest.mark.parametrize(
    ("bar", "reason"), [(2.83, "have to lie above 2.83"), (2, "not shown to grow there")]
)
def test_a_reader_is_told_why_no_stage_is_named(bar, reason):
    tap = {"tap": "0", "amplifies": False, "set_by_units": False, "least_advantage": bar}
    tap |= {"advantage": 2.2, "advantage_low": 2.1, "advantage_high": 2.3}
    tap |= {"growth": 1, "growth_low": 0.9, "growth_high": 1.1}
    (sentence,) = growth._why_no_stage_is_named([tap])
    assert "2.20 times (95% interval 2.10 to 2.30)" in sentence and reason in sentence


def test_an_accuracy_with_two_ends_names_the_certified_one_and_both_intervals():
    row = {"eps": 1, "n": 9, "robust": 5, "certified": 3, "accuracy": 5 / 9}
    run = SimpleNamespace(budgets=[1], robust_row=lambda _: row | {"failed": 0, "untried": 0})
    (sentence,) = robustness.two_intervals(run)
    assert "lower end is certified" in sentence and "95% interval widens that range" in sentence


def test_a_comparison_first_names_the_more_robust_whichever_is_the_baseline(tmp_path):
    data = (torch.tensor([[1.5, 0]]).repeat(8, 1), torch.zeros(8, dtype=torch.long))
    data[0][:, 1] = torch.arange(8) / 3
    settings = {"directions": ["mfgm"], "attack": None, "growth": False}
    weak, firm = (
        analyze(Model(linear([[1, 0], [0, 0]], [0, place]), name), data, **settings)
        for name, place in (("weak", 0), ("firm", -3))
    )
    for runs in ((weak, firm), (firm, weak)):
        comparison = rayprobe.compare(*runs)
        page = comparison.report(tmp_path / "page.html").read_text(encoding="utf-8")
        summary = " ".join(comparison.summary().split())
        _, verdict, *_ = comparison.summary().split("\n\n")  # A warning comes before it.
        assert verdict.startswith("`firm` is more robust than `weak` along `mfgm`, on the 8 inputs")
        assert 'id="best"><code>firm</code> is more robust' in page
        assert "3.00 times as large (95% interval 3.00 to 3.00)" in summary
        assert "longer in 8 of the 8 pairs" in summary
