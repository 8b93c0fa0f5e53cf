"""Ranks several runs on the inputs that all have finished, and says which differences are real."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from rayprobe.results import comparability, corruptions, robustness
from rayprobe.results.differences import WORSE_BELOW
from rayprobe.results.figures_of_merit import Merit, merits_of
from rayprobe.results.intervals import TAIL, Floats
from rayprobe.results.reading import Results
from rayprobe.results.series_folder import is_series

_LEAST_FOR_A_TREND = 3


@dataclass(frozen=True)
class BestRun:
    """The run with the highest value of one figure.

    Attributes:
        tied: Other runs with just that value. Of runs that tie, the last is called the best.
        rivals: Runs with a lower value that may be as good, within sampling error.
    """

    run: str
    value: float
    tied: list[str]
    rivals: list[str]

    def may_be(self, run: str) -> bool:
        return run in (self.run, *self.tied, *self.rivals)


class Leaderboard:
    """It also holds a single run, as the one that is left of several.

    Attributes:
        inputs: For each run, its rows for the inputs that count in all.
        merits: The figures, with the main one first.
        differences: Those between the runs' settings that a reader should allow for.
        caveats: The same, and the doubts about any run.
    """

    def __init__(self, runs: Mapping[str, Results]) -> None:
        self.runs = runs
        all_runs = list(runs.values())
        if len({bool(run.curves) for run in all_runs}) > 1:
            raise comparability.refusal("only some are stress tests.")
        if len({run.settings.smoothing is None for run in all_runs}) > 1:
            raise comparability.refusal("only some are smoothed. `rayprobe table` shows both.")
        self.differences = comparability.caveats_about_options(all_runs)

        counted = [_counted(run) for run in all_runs]
        samples = sorted(set.intersection(*(set(own.index) for own in counted)))
        if not samples:
            raise comparability.refusal(
                "they share no sample. Use the same data, selection and seed."
            )
        self.inputs = {name: own.loc[samples] for name, own in zip(runs, counted, strict=True)}
        self.differences += comparability.caveats_about_inputs(all_runs, list(self.inputs.values()))
        self.differences += comparability.caveats_about_corruptions(all_runs)
        self.caveats = [*self.differences, *comparability.caveats_about_doubts(runs)]
        self.merits = merits_of(runs, self.inputs)

    @property
    def is_series(self) -> bool:
        return is_series(self.runs)

    @cached_property
    def clean(self) -> Merit:
        scores = {}
        for name, inputs in self.inputs.items():
            correct = robustness.stands(inputs, 0).astype(float)
            scores[name] = correct if self.runs[name].record.data.is_clean else correct * math.nan
        return Merit("clean_accuracy", pd.DataFrame(scores), eps=0)

    def best(self, merit: Merit) -> BestRun | None:
        """Holm's method allows for the number of runs that the best is set against."""
        values = {name: merit.estimate(name).value for name in self.runs}
        values = {name: value for name, value in values.items() if not math.isnan(value)}
        if not values:
            return None
        highest = max(values.values())
        *tied, best = [name for name, value in values.items() if value == highest]
        scores = {name: merit.scores[name].to_numpy(float) for name in values}
        chances = {
            name: _chance_of_such_a_lead(scores[best], scores[name], merit)
            for name, value in values.items()
            if value < highest
        }
        rivals = sorted(chances, key=chances.__getitem__)
        while rivals and chances[rivals[0]] <= TAIL / (len(rivals) + len(tied)):
            rivals.pop(0)
        return BestRun(best, highest, tied, [name for name in values if name in rivals])

    @cached_property
    def trend(self) -> tuple[float, float] | None:
        """The slope and offset of the line from clean accuracy to the main figure, if any."""
        if not self.merits:
            return None
        points = np.array([self._point(name) for name in self.runs])
        points = points[np.isfinite(points).all(1)]
        if len(points) < _LEAST_FOR_A_TREND or not np.ptp(points[:, 0]):
            return None
        slope, offset = np.polyfit(points[:, 0], points[:, 1], 1)
        return float(slope), float(offset)

    def _point(self, name: str) -> tuple[float, float]:
        return self.clean.estimate(name).value, self.merits[0].estimate(name).value

    @cached_property
    def table(self) -> pd.DataFrame:
        """The best first, or a series in its own order."""
        bests = {merit.name: self.best(merit) for merit in self.merits}
        table = pd.DataFrame([self._row(name, bests) for name in self.runs])
        if table.mce.isna().all():
            table = table.drop(columns="mce")
        if self.merits and not self.is_series:
            table = table.sort_values(self.merits[0].name, ascending=False, kind="stable")
        return table.reset_index(drop=True)

    def _row(self, name: str, bests: Mapping[str, BestRun | None]) -> dict[str, Any]:
        run = self.runs[name]
        inputs = self.inputs[name]
        row: dict[str, Any] = {"model": name, "n": len(inputs)}
        row |= self.clean.estimate(name).columns(self.clean.name)
        for merit in self.merits:
            best = bests[merit.name]
            row |= merit.estimate(name).columns(merit.name)
            row[f"{merit.name}_may_be_best"] = best is not None and best.may_be(name)
        row["mce"] = corruptions.mean_corruption_error(run, inputs)
        row["above_trend"] = math.nan
        if self.trend is not None:
            clean, main = self._point(name)
            row["above_trend"] = main - float(np.polyval(self.trend, clean))
        row["parameters"] = run.record.model.parameters
        row["ms_per_pass"] = 1000 * (run.record.model.seconds_per_pass or math.nan)
        row["left_out"] = len(run.inputs) - len(inputs)
        return row


def _counted(run: Results) -> pd.DataFrame:
    if run.record.attack is None:
        return robustness.population(run, run.inputs, for_attacks=False).counted
    return robustness.attacked_population(run).counted


def _chance_of_such_a_lead(own: Floats, other: Floats, merit: Merit) -> float:
    """Of one as large, on the same inputs, if the two were equally good."""
    is_graded = merit.direction is None and not np.isin([own, other], (0, 1)).all()
    if is_graded:
        # Each difference would be as likely to have the other sign. That gives the sum's variance.
        differences = own - other
        return float(special.ndtr(-differences.sum() / np.linalg.norm(differences)))
    # The sign test, on the inputs where they differ. For a share it is McNemar's exact test.
    wins = int((other < WORSE_BELOW * own).sum())
    losses = int((own < WORSE_BELOW * other).sum())
    return float(special.bdtr(losses, wins + losses, 0.5)) if wins else 1.0
