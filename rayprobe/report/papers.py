"""Tables of robust accuracy for papers, as text, CSV and LaTeX."""

from collections.abc import Callable, Sequence

import pandas as pd

from rayprobe.report import corruptions, grids, notes
from rayprobe.report.grids import Grid
from rayprobe.report.latex_tables import as_latex, plain_table
from rayprobe.report.numbers import MISSING, accuracy
from rayprobe.report.subject import Reported
from rayprobe.report.terminal import paragraphs, text_table
from rayprobe.results import robustness
from rayprobe.results.spreadsheets import as_csv
from rayprobe.results.tables import with_provenance


def models_as_csv(runs: Sequence[Reported]) -> bytes:
    """The worst case of runs under one threat, at the budgets of the last."""
    if runs[0].results.curves:
        return _as_csv(runs[0].corruption_accuracy, runs[0])
    tables = []
    for run in runs:
        table = with_provenance(robustness.table(run.results, runs[-1].budgets), run.results)
        if len(runs) > 1:
            table.insert(0, "model", run.record.model.name)
        tables.append(table)
    return as_csv(pd.concat(tables))


def models_as_latex(runs: Sequence[Reported]) -> bytes:
    """Runs under one threat, at the budgets of the last."""
    if runs[0].results.curves:
        run = runs[0]
        caption = [
            f"Accuracy of {run.record.model.name} under corruptions.",
            corruptions.on_accuracy(run),
        ]
        caption += [doubt.text for doubt in run.doubts]
        return plain_table(corruptions.accuracy_table(run), caption, label="tab:corruptions")
    return as_latex(grids.of_models(runs, runs[-1].budgets))


def as_text(grid: Grid) -> str:
    rows = []
    for line in grid.lines:
        cells = {"model": line.name, "attack": line.attack, "n": f"{line.clean['n']:,}"}
        cells["clean"] = accuracy(line.clean)
        for column, run in grid.columns.items():
            heading = f"{run.units.symbol} {run.units.budget(column.eps)}"
            if len(grid.domains) > 1:
                heading += f" {column.domain}"
            cells[heading] = accuracy(line.cells[column]) if column in line.cells else MISSING
        rows.append(cells)
    threats = dict.fromkeys(run.units.threat() for _, run in grid.runs)
    return f"{text_table(pd.DataFrame(rows))}\n{paragraphs([*threats, *notes.on_grid(grid)])}"


def _as_csv(table: pd.DataFrame, run: Reported) -> bytes:
    return as_csv(with_provenance(table, run.results))


_FILES: dict[str, Callable[[Reported], bytes]] = {
    "robust_accuracy.csv": lambda run: models_as_csv([run]),
    "robust_accuracy.tex": lambda run: models_as_latex([run]),
    "robust_accuracy_by_attack.csv": lambda run: _as_csv(
        robustness.by_attack(run.results, run.budgets), run
    ),
    "robust_accuracy_by_class.csv": lambda run: _as_csv(
        robustness.by_class(run.results, run.budgets), run
    ),
    "robust_accuracy_by_class.tex": lambda run: as_latex(grids.of_classes(run)),
}
_CURVE = "robust_accuracy_curve.csv"
FILES = (*_FILES, _CURVE)
"""The names of those that a run folder may hold."""


def files_of(run: Reported) -> dict[str, bytes]:
    """By name, the content of those that this run has."""
    files = {name: content_of(run) for name, content_of in _FILES.items()}
    if robustness.has_curve(run.results) or run.record.plan.seeks_radii:
        files[_CURVE] = _as_csv(robustness.curve(run.results, run.population), run)
    return files
