"""Compares runs of different models on the same inputs."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from rayprobe.api.run import Run, load
from rayprobe.common.errors import RayprobeError, suggest
from rayprobe.report import comparison, comparison_figures
from rayprobe.results.differences import Differences
from rayprobe.results.reading import Results
from rayprobe.results.tables import provenance
from rayprobe.store.folder import write_report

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
    """Pairs the rays of runs, or of run folders.

    Ratios are relative to the first, or, for the checkpoints of one series, to the last.

    Raises:
        RayprobeError: If the runs are not comparable.
    """
    if len(runs) < 2:
        raise RayprobeError("Give at least two runs to compare.")
    results = [(run if isinstance(run, Run) else load(run))._results for run in runs]
    by_name = dict(zip(_distinct_names(results), results, strict=True))
    steps = {name: run.record.model.facts.get("step") for name, run in by_name.items()}
    if None in steps.values():
        return Comparison(Differences(by_name, baseline=next(iter(by_name))))
    names = sorted(by_name, key=lambda name: steps[name] or 0)
    return Comparison(Differences({name: by_name[name] for name in names}, baseline=names[-1]))


def _distinct_names(runs: list[Results]) -> list[str]:
    """Those of the models, or else those of the folders, or else those with their places."""
    of_models = [run.record.model.name for run in runs]
    of_folders = [run.store.folder.resolve().name for run in runs]
    for names in (of_models, of_folders):
        if len(set(names)) == len(runs):
            return names
    return [f"{name} ({place})" for place, name in enumerate(of_folders, 1)]
