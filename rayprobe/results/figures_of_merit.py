"""The figures by which several runs are ranked, each as a score for every shared input."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rayprobe.results import corruptions, robustness
from rayprobe.results.intervals import Estimate, median_estimate, share_estimate
from rayprobe.results.measures import measured
from rayprobe.results.reading import Results
from rayprobe.schema.benchmarks import KINDS

MEAN = "mean_accuracy"


@dataclass(frozen=True)
class Merit:
    """One figure, of which more is better.

    Attributes:
        name: Its column in the leaderboard.
        scores: A row for each input, and a column for each run. NaN stands for no figure.
        eps: For a robust accuracy, its budget.
        direction: For a median margin, its direction. Any other figure is the mean of its scores.
        is_certified: Whether a robust accuracy is a lower bound, and not an upper one.
    """

    name: str
    scores: pd.DataFrame
    eps: float | None = None
    direction: str | None = None
    is_certified: bool = False

    def estimate(self, run: str) -> Estimate:
        scores = self.scores[run]
        if scores.isna().any():
            return Estimate()
        if self.direction is not None:
            return median_estimate(scores, scores.index)
        return share_estimate(scores, scores.index)


def merits_of(runs: Mapping[str, Results], inputs: Mapping[str, pd.DataFrame]) -> list[Merit]:
    """The main one is first. `inputs` holds each run's rows for the same samples."""
    first = next(iter(runs.values()))
    if first.curves:
        return _under_corruptions(runs, inputs)
    if first.settings.smoothing is not None:
        return [_certified_at(eps, inputs) for eps in first.settings.at if eps]
    attacks = {run.settings.attack for run in runs.values()}
    are_alike = len(attacks) == 1 and None not in attacks
    if are_alike and all(map(robustness.has_robust_accuracy, runs.values())):
        return [_robust_at(eps, inputs) for eps in _budgets(runs)]
    directions = [one for one in first.directions if all(one in run.plans for run in runs.values())]
    return [_margins(direction, runs, inputs) for direction in directions[:1]]


def _budgets(runs: Mapping[str, Results]) -> list[float]:
    """Those that were asked for and that every run can answer, or else one near the median."""
    asked = sorted({eps for run in runs.values() for eps in run.settings.at if eps})
    if not asked:
        usual = robustness.default_budgets(next(iter(runs.values())))
        return usual[len(usual) // 2 :][:1]
    without_a_curve = [run for run in runs.values() if not robustness.has_curve(run)]
    return [eps for eps in asked if all(eps in run.settings.at for run in without_a_curve)]


def _robust_at(eps: float, inputs: Mapping[str, pd.DataFrame]) -> Merit:
    scores = {name: robustness.stands(own, eps).astype(float) for name, own in inputs.items()}
    return Merit(f"robust_accuracy@{eps:.4g}", pd.DataFrame(scores), eps=eps)


def _certified_at(eps: float, inputs: Mapping[str, pd.DataFrame]) -> Merit:
    scores = {name: robustness.is_certified(own, eps).astype(float) for name, own in inputs.items()}
    return Merit(f"certified_accuracy@{eps:.4g}", pd.DataFrame(scores), eps=eps, is_certified=True)


def _margins(
    direction: str, runs: Mapping[str, Results], inputs: Mapping[str, pd.DataFrame]
) -> Merit:
    """A misclassified input counts as 0."""
    end = min(run.ends[direction].least for run in runs.values())
    scores = {}
    for name, run in runs.items():
        rays = measured(run.rays)
        rays = rays[(rays.direction == direction) & (rays.draw == 0)]
        margins = rays.set_index("sample").margin.reindex(inputs[name].index).fillna(0)
        scores[name] = margins.where(margins <= end, np.inf)
    return Merit(f"median_margin@{direction}", pd.DataFrame(scores), direction=direction)


def _under_corruptions(
    runs: Mapping[str, Results], inputs: Mapping[str, pd.DataFrame]
) -> list[Merit]:
    """Accuracy over each corruption's severities, and before those their mean."""
    first = next(iter(runs.values()))
    labels = [one for one in first.curves if all(one in run.curves for run in runs.values())]
    merits = []
    for label in labels:
        scores = {name: _over_severities(run, label, inputs[name]) for name, run in runs.items()}
        merits.append(Merit(label, pd.DataFrame(scores)))
    if len(merits) < 2:
        return merits

    averaged = merits
    if any(plan.is_published for plan in first.curves.values()):
        if not set(KINDS) <= set(labels):
            return merits
        averaged = [merit for merit in merits if merit.name in KINDS]
    total = averaged[0].scores
    for merit in averaged[1:]:
        total = total + merit.scores
    return [Merit(MEAN, total / len(averaged)), *merits]


def _over_severities(run: Results, label: str, inputs: pd.DataFrame) -> "pd.Series[float]":
    plan = run.curves[label]
    if plan.missing:
        return pd.Series(math.nan, inputs.index)
    _, correct = corruptions.at_the_worse_way(corruptions.are_correct(run, plan, inputs))
    return pd.Series(correct.mean(1), inputs.index)
