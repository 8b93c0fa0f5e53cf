"""Compares runs of different models on the same inputs."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from rayprobe.api.run import Run, load
from rayprobe.api.several import Field
from rayprobe.common.display import as_html
from rayprobe.common.errors import RayprobeError
from rayprobe.report import comparison, latex_figures, leaderboard
from rayprobe.report.privacy import without_inputs
from rayprobe.results import comparability
from rayprobe.results.differences import Differences
from rayprobe.results.leaderboard import Leaderboard
from rayprobe.results.reading import Results
from rayprobe.results.series_folder import is_series, runs_in, step_of
from rayprobe.results.spreadsheets import as_csv
from rayprobe.results.tables import provenance
from rayprobe.store.folder import INFO, Store, write_report

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_OF_PAIRS = ("by_direction", "by_class", "accuracy", "robust_accuracy", "worse", "depth", "series")
_LEADERBOARD = "leaderboard"


class Comparison:
    """Several runs on the same inputs: the result of `compare`, or of a dictionary of models.

    Attributes:
        runs: By name.
        failures: By name, why each model that could not be run is left out.
    """

    def __init__(self, runs: Mapping[str, Run], failures: Mapping[str, str] | None = None) -> None:
        self.runs = dict(runs)
        self.failures = dict(failures or {})
        results = {name: run._results for name, run in runs.items()}
        self._left_out = [f"{name} is left out: {why}" for name, why in self.failures.items()]
        self._differences = _differences_of(results)
        self._board = Leaderboard(results)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        board = self._board
        notes = [*leaderboard.about_the_best(board), leaderboard.note(board), *self.caveats]
        return as_html(leaderboard.table(board), notes)

    @property
    def is_series(self) -> bool:
        """Whether the runs are checkpoints of one model."""
        return self._board.is_series

    @property
    def caveats(self) -> list[str]:
        """Differences between the runs that a reader should allow for."""
        return [*self._left_out, *_caveats_of(self._board, self._differences)]

    def passes(self, share: float) -> bool:
        """Whether every model ran, and its run `passes`."""
        return not self.failures and all(run.passes(share) for run in self.runs.values())

    def table(self, name: str | None = None) -> pd.DataFrame:
        """Statistics for each run, with its threat, its attack and any doubts about it.

        `leaderboard` ranks the runs. Those with rays also have `by_direction`, which is then the
        default, `by_class`, `accuracy`, `robust_accuracy`, `depth`, `worse` (the inputs that got
        worse) and `series` (each run against its step). Any other table of a run comes for all.
        """
        if name is None:
            name = _LEADERBOARD if self._differences is None else _OF_PAIRS[0]
        if name == _LEADERBOARD:
            return self._with_provenance(self._board.table, "model")
        if name in _OF_PAIRS and self._differences is not None:
            return self._with_provenance(getattr(self._differences, name), "run")
        tables = {model: run.table(name) for model, run in self.runs.items()}
        return pd.concat(tables, names=["model", None]).reset_index(0).reset_index(drop=True)

    def _with_provenance(self, table: pd.DataFrame, column: str) -> pd.DataFrame:
        by_run = {name: provenance(results) for name, results in self._board.runs.items()}
        if not len(table):
            return table.assign(**next(iter(by_run.values())))
        return table.join(pd.DataFrame.from_dict(by_run, orient="index"), on=column)

    def figures(self) -> "dict[str, Figure]":
        """The report's Plotly figures, by name."""
        return comparison.figures_of(self._board, self._differences)

    def summary(self) -> str:
        """What the command line prints."""
        return comparison.comparison_text(self._board, self._differences, self.caveats)

    def latex_table(self) -> str:
        """The leaderboard. It needs the package booktabs."""
        return leaderboard.as_latex(self._board).decode()

    def latex_figure(self) -> str:
        """Each run's accuracy against ε, or against the severity. It needs the package pgfplots."""
        return latex_figures.as_latex([run._reported for run in self.runs.values()]).decode()

    def _as_file(self, is_csv: bool) -> bytes:
        return as_csv(self.table(_LEADERBOARD)) if is_csv else leaderboard.as_latex(self._board)

    def report(self, path: str | os.PathLike[str], *, inputs: bool = True) -> Path:
        """Writes the report to `path`. Without `inputs`, it holds no name of a file."""
        if inputs:
            page = comparison.comparison_page(self._board, self._differences, self.caveats)
            return write_report(Path(path), page)
        private = {name: without_inputs(results) for name, results in self._board.runs.items()}
        board = Leaderboard(private)
        differences = _differences_of(private)
        page = comparison.comparison_page(board, differences, _caveats_of(board, differences))
        return write_report(Path(path), page)

    def save(self, folder: str | os.PathLike[str], page: str | None = None) -> Path:
        """Writes `leaderboard.csv`, `.tex` and `.html` into `folder`, and gives the page's path."""
        store = Store(Path(folder).expanduser())
        store.write(f"{_LEADERBOARD}.csv", self._as_file(is_csv=True))
        store.write(f"{_LEADERBOARD}.tex", self._as_file(is_csv=False))
        return self.report(store.folder / (page or f"{_LEADERBOARD}.html"))


def _differences_of(runs: Mapping[str, Results]) -> Differences | None:
    """Only several runs that all have rays can be paired ray by ray."""
    if len(runs) < 2 or not all(run.directions and not run.curves for run in runs.values()):
        return None
    return Differences(runs, baseline=list(runs)[-1 if is_series(runs) else 0])


def _caveats_of(board: Leaderboard, differences: Differences | None) -> list[str]:
    of_pairs = [] if differences is None else differences.caveats
    return list(dict.fromkeys([*board.caveats, *of_pairs]))


def ranked(field: Field) -> Comparison:
    """Checkpoints come in the order of their steps. A run that has no results yet is named."""
    steps = {
        name: step for name, run in field.runs.items() if (step := step_of(run._results.record))
    }
    names = list(field.runs)
    if len(steps) == len(names):
        names.sort(key=lambda name: steps[name].number)
    waiting = [name for name in names if not comparability.has_results(field.runs[name]._results)]
    ready = {name: field.runs[name] for name in names if name not in waiting}
    if waiting and (len(ready) < 2 or not steps):
        raise comparability.refusal(comparability.about_waiting(waiting))
    found = Comparison(ready, field.failures)
    if waiting:
        found._left_out.append(f"Left out of the series: {comparability.about_waiting(waiting)}")
    return found


def compare(*runs: Run | str | os.PathLike[str]) -> Comparison:
    """Ranks runs, run folders, or the runs in one folder, and pairs any rays that they have.

    Ratios are relative to the first, or, for the checkpoints of one series, to the last. A
    checkpoint that has no results yet is left out, and named among the caveats.

    Raises:
        RayprobeError: If the runs are not comparable.
    """
    found = [one for run in runs for one in _runs_of(run, is_alone=len(runs) == 1)]
    if len(found) == 1 and step_of(found[0]._results.record):
        raise RayprobeError(
            f"Only one checkpoint, {found[0]._results.record.model.name}, has been analysed, and a "
            "comparison takes two. If the series was stopped, its command carries on."
        )
    if len(found) < 2:
        raise RayprobeError("Give at least two runs to compare.")
    names = _distinct_names([run._results for run in found])
    return ranked(Field(dict(zip(names, found, strict=True))))


def _runs_of(run: Run | str | os.PathLike[str], is_alone: bool) -> list[Run]:
    """A folder that holds both a run and a series stands for the series only if it is alone."""
    if isinstance(run, Run):
        return [run]
    folder = Path(run).expanduser()
    inner = runs_in(folder)
    if inner and (is_alone or not (folder / INFO).exists()):
        return list(map(Run, inner))
    return [load(folder)]


def _distinct_names(runs: list[Results]) -> list[str]:
    """Those of the models, or else those of the folders, or else those with their places."""
    of_models = [run.record.model.name for run in runs]
    of_folders = [run.store.folder.resolve().name for run in runs]
    for names in (of_models, of_folders):
        if len(set(names)) == len(runs):
            return names
    return [f"{name} ({place})" for place, name in enumerate(of_folders, 1)]
