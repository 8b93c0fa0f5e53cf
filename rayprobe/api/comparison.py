"""Compares runs of different models on the same inputs."""

import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from rayprobe.api.run import Run, load
from rayprobe.common.errors import RayprobeError, suggest
from rayprobe.report import comparison, comparison_figures
from rayprobe.results.differences import Differences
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
        """Statistics for each run.

        `by_direction`, `by_class`, `accuracy`, `robust_accuracy`, `depth`, `worse` (the inputs that
        got worse) or `series` (each run against its step).
        """
        if name not in _TABLES:
            raise RayprobeError(f"There is no table {name!r}. {suggest(name, _TABLES)}")
        base = self._differences.base
        domain = {run: results.domain for run, results in self._differences.runs.items()}
        table = getattr(self._differences, name)
        return table.assign(norm=base.norm, domain=table["run"].map(domain) if len(table) else "")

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
    opened = [run if isinstance(run, Run) else load(run) for run in runs]
    names = [run.info["model"]["name"] for run in opened]
    if max(Counter(names).values()) > 1:
        names = [run.folder.resolve().name for run in opened]
    if max(Counter(names).values()) > 1:
        names = [f"{name} ({place})" for place, name in enumerate(names, 1)]
    steps = [run.info["model"]["facts"].get("step") for run in opened]
    order = (
        list(range(len(runs))) if None in steps else sorted(range(len(runs)), key=steps.__getitem__)
    )
    baseline = names[order[0 if None in steps else -1]]
    return Comparison(
        Differences({names[place]: opened[place]._results for place in order}, baseline)
    )
