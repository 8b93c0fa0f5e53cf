"""Finds the best of several runs, and those that the sample cannot tell from it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from rayprobe.results import robustness
from rayprobe.results.differences import WORSE_BELOW, Differences
from rayprobe.results.intervals import TAIL, Floats, median
from rayprobe.results.measures import measured


@dataclass(frozen=True)
class BestRun:
    """The run with the highest value of one measure.

    Attributes:
        eps: The budget of the robust accuracy that is meant. `None` stands for the median margin.
        tied: Other runs with just that value. Of runs that tie, the last is called the best.
        rivals: Runs with a lower value that may be as good, within sampling error.
    """

    run: str
    value: float
    inputs: int
    eps: float | None
    tied: list[str]
    rivals: list[str]


def best_runs(differences: Differences) -> list[BestRun]:
    """One for each budget that was asked for, or else one at a budget near the median margin."""
    budgets = differences.budgets
    is_asked = any(run.settings.at for run in differences.runs.values())
    if budgets and not is_asked:
        budgets = [budgets[len(budgets) // 2]]

    found = []
    for eps in budgets:
        standing = _standing(differences, eps)
        if len(standing):
            found.append(_best(standing, np.mean, eps))
    if not budgets and differences.directions:
        margins = _margins(differences)
        if len(margins):
            found.append(_best(margins, median, None))
    return found


def _standing(differences: Differences, eps: float) -> pd.DataFrame:
    """A column for each run, with 1 for each input that is robust and 0 for the others."""
    columns = {}
    for name, population in differences.populations.items():
        inputs = population.counted.set_index("sample")
        columns[name] = robustness.stands(inputs, eps).astype(float)
    return pd.DataFrame(columns).dropna()


def _margins(differences: Differences) -> pd.DataFrame:
    """A column for each run, along the first direction. A misclassified input counts as 0."""
    direction = differences.directions[0]
    end = min(run.ends[direction].least for run in differences.runs.values())
    columns = {}
    for name, run in differences.runs.items():
        inputs = robustness.population(run, differences.shared[name], for_attacks=False).counted
        rays = measured(run.rays)
        rays = rays[(rays.direction == direction) & (rays.draw == 0)]
        margins = rays.set_index("sample").margin.reindex(inputs["sample"]).fillna(0)
        columns[name] = margins.where(margins <= end, np.inf)
    return pd.DataFrame(columns).dropna()


def _best(scores: pd.DataFrame, summary: Callable[[Floats], float], eps: float | None) -> BestRun:
    by_run = {str(name): scores[name].to_numpy(float) for name in scores}
    values = {name: float(summary(own)) for name, own in by_run.items()}
    highest = max(values.values())
    *tied, best = [name for name, value in values.items() if value == highest]
    lower = [name for name, value in values.items() if value < highest]
    rivals = [name for name in lower if not _is_clearly_ahead(by_run[best], by_run[name])]
    return BestRun(best, highest, len(scores), eps, tied, rivals)


def _is_clearly_ahead(own: Floats, other: Floats) -> bool:
    """The sign test, on the inputs where they differ. For a share it is McNemar's exact test."""
    wins = int((other < WORSE_BELOW * own).sum())
    losses = int((own < WORSE_BELOW * other).sum())
    return wins > 0 and bool(special.bdtr(losses, wins + losses, 0.5) <= TAIL)
