"""Compares runs of different models on the same inputs."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from rayprobe.api.run import Run, load
from rayprobe.common.errors import RayprobeError, suggest
from rayprobe.report import comparison, comparison_figures
from rayprobe.results import comparability
from rayprobe.results.differences import Differences
from rayprobe.results.reading import Results
from rayprobe.results.series_folder import runs_in, step_of
from rayprobe.results.tables import provenance
from rayprobe.store.folder import INFO, write_report

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_TABLES = ("by_direction", "by_class", "accuracy", "robust_accuracy", "worse", "depth", "series")


class Comparison:
    """The result of `compare`."""

    def __init__(self, differences: Differences) -> None:
        self._differences = differences

    def __repr__(self) -> str:
        return self.summary()

    @property
    def caveats(self) -> list[str]:
        """Differences between the runs that a reader should allow for."""
        return list(self._differences.caveats)

    def table(self, name: str = "by_direction") -> pd.DataFrame:
        """Statistics for each run, with its threat, its attack and any doubts about it.

        `by_direction`, `by_class`, `accuracy`, `robust_accuracy`, `depth`, `worse` (the inputs that
        got worse) or `series` (each run against its step).
        """
        if name not in _TABLES:
            raise RayprobeError(f"There is no table {name!r}. {suggest(name, _TABLES)}")
        table = getattr(self._differences, name)
        if not len(table):
            return table.assign(**provenance(self._differences.base))
        by_run = {run: provenance(results) for run, results in self._differences.runs.items()}
        return table.join(pd.DataFrame.from_dict(by_run, orient="index"), on="run")

    def figures(self) -> "dict[str, Figure]":
        """The report's Plotly figures, by name."""
        return comparison_figures.figures(self._differences)

    def summary(self) -> str:
        """What the command line prints."""
        return comparison.comparison_text(self._differences)

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Writes the report to `path`."""
        return write_report(Path(path), comparison.comparison_page(self._differences))


def compare(*runs: Run | str | os.PathLike[str]) -> Comparison:
    """Pairs the rays of runs, of run folders, or of the runs in the folder of a series.

    Ratios are relative to the first, or, for the checkpoints of one series, to the last. A
    checkpoint that has no results yet is left out, and named among the caveats.

    Raises:
        RayprobeError: If the runs are not comparable.
    """
    results = [one for run in runs for one in _results_of(run, is_alone=len(runs) == 1)]
    by_name = dict(zip(_distinct_names(results), results, strict=True))
    steps = {name: step for name, run in by_name.items() if (step := step_of(run.record))}
    is_series = bool(steps) and len(steps) == len(by_name)
    if is_series:
        by_name = {name: by_name[name] for name in sorted(steps, key=lambda one: steps[one].number)}

    if without_rays := [name for name, run in by_name.items() if not run.directions]:
        raise comparability.refusal(
            f"{without_rays[0]} only decided its budgets. `rayprobe table` sets such runs side by "
            "side."
        )
    ready = {name: run for name, run in by_name.items() if comparability.has_results(run)}
    waiting = [name for name in by_name if name not in ready]
    if waiting and (len(ready) < 2 or not is_series):
        raise comparability.refusal(comparability.about_waiting(waiting))
    if is_series and len(ready) == 1:
        raise RayprobeError(
            f"Only one checkpoint, {next(iter(ready))}, has been analysed, and a comparison takes "
            "two. If the series was stopped, its command carries on."
        )
    if len(ready) < 2:
        raise RayprobeError("Give at least two runs to compare.")

    differences = Differences(ready, baseline=list(ready)[-1 if is_series else 0])
    if waiting:
        caveat = f"Left out of the series: {comparability.about_waiting(waiting)}"
        differences.caveats.insert(0, caveat)
    return Comparison(differences)


def _results_of(run: Run | str | os.PathLike[str], is_alone: bool) -> list[Results]:
    """A folder that holds both a run and a series stands for the series only if it is alone."""
    if isinstance(run, Run):
        return [run._results]
    folder = Path(run).expanduser()
    inner = runs_in(folder)
    if inner and (is_alone or not (folder / INFO).exists()):
        return list(map(Results, inner))
    return [load(folder)._results]


def _distinct_names(runs: list[Results]) -> list[str]:
    """Those of the models, or else those of the folders, or else those with their places."""
    of_models = [run.record.model.name for run in runs]
    of_folders = [run.store.folder.resolve().name for run in runs]
    for names in (of_models, of_folders):
        if len(set(names)) == len(runs):
            return names
    return [f"{name} ({place})" for place, name in enumerate(of_folders, 1)]
