"""Writes tables for a paper in LaTeX. They need the package booktabs."""

import math
from collections.abc import Sequence
from itertools import groupby

import pandas as pd

from rayprobe.report import notes
from rayprobe.report.attack_names import paper_names
from rayprobe.report.grids import WORST_CASE, Column, Grid, GridLine
from rayprobe.report.latex import as_file, escaped
from rayprobe.report.numbers import Row, has_both_bounds

_MOST_COLUMNS_WITH_INTERVALS = 3  # More would not fit across a page.
_EMPTY = "--"


def plain_table(cells: pd.DataFrame, caption: Sequence[str], label: str) -> bytes:
    """Of cells that are text already."""
    head, *body = [_row(list(map(_name, row))) for row in (cells.columns, *cells.to_numpy())]
    return _table(escaped(" ".join(caption)), label, len(cells.columns), [head, r"\midrule", *body])


def as_latex(grid: Grid) -> bytes:
    """A row for each model. Budgets go across, unless each has several figures."""
    if grid.shows_attacks or grid.has_bounds:
        columns, lines = _attacks_across(grid)
    else:
        columns, lines = _budgets_across(grid)
    label = "tab:robust-accuracy" if grid.heading == "Model" else "tab:robust-accuracy-by-class"
    return _table(_caption(grid), label, columns, lines)


def _table(caption: str, label: str, columns: int, lines: list[str]) -> bytes:
    return as_file(
        [
            r"\begin{table}",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{caption}}}",
            rf"\label{{{label}}}",
            rf"\begin{{tabular}}{{l{'r' * (columns - 1)}}}",
            r"\toprule",
            *lines,
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
    )


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _name(text: object) -> str:
    """Braces keep a name that starts with a bracket from being read as a length."""
    return f"{{{escaped(str(text).strip())}}}"


def _percent(share: float) -> str:
    return _EMPTY if math.isnan(share) else f"{100 * share:.1f}"


def _first_cells(line: GridLine) -> list[str]:
    return [_name(line.name), str(line.clean["n"]), _percent(line.clean["accuracy"])]


def _budget(grid: Grid, column: Column) -> str:
    return rf"$\varepsilon = {grid.columns[column].units.budget(column.eps)}$"


def _threat(grid: Grid, column: Column) -> str:
    norm = f"${grid.columns[column].results.norm.latex}$"
    if len(grid.domains) == 1:
        return norm
    return f"{norm}, {escaped(notes.without_hashes(column.domain))}"


def _attacks_across(grid: Grid) -> tuple[int, list[str]]:
    """The number of columns, and the lines: a block of models for each threat and budget."""
    labels = dict.fromkeys(line.attack for line in grid.lines if line.attack)
    names = paper_names(label for label in labels if label != WORST_CASE)
    has_worst_case = len(names) != 1
    headings = [grid.heading, "$n$", "Clean", *map(escaped, names.values())]
    if has_worst_case:
        headings.append("Worst case")
    if grid.has_certificates:
        headings.append("Certified")

    text = [_row(headings)]
    for column in grid.columns:
        title = f"{_threat(grid, column)}, {_budget(grid, column)}"
        text += [r"\midrule", _row([rf"\multicolumn{{{len(headings)}}}{{l}}{{{title}}}"])]
        present = [line for line in grid.lines if line.clean["n"] and column in line.cells]
        for _, group in groupby(present, lambda line: line.name):
            lines = list(group)
            shares = {line.attack: line.cells[column]["accuracy"] for line in lines}
            worst = lines[-1].cells[column]
            figures = [shares.get(label, math.nan) for label in names]
            if has_worst_case:
                figures.append(worst["accuracy"])
            if grid.has_certificates:
                figures.append(worst.get("certified_accuracy", math.nan))
            text.append(_row([*_first_cells(lines[0]), *map(_percent, figures)]))
    return len(headings), text


def _budgets_across(grid: Grid) -> tuple[int, list[str]]:
    first = [grid.heading, "$n$", "Clean"]
    text = _threats_above(grid, columns_before=len(first))
    text += [_row([*first, *(_budget(grid, column) for column in grid.columns)]), r"\midrule"]
    for line in grid.lines:
        if line.clean["n"]:
            cells = [_cell(grid, line.cells.get(column)) for column in grid.columns]
            text.append(_row([*_first_cells(line), *cells]))
    return len(first) + len(grid.columns), text


def _threats_above(grid: Grid, columns_before: int) -> list[str]:
    """A heading over the budgets of each threat, if there are several."""
    groups = [list(group) for _, group in groupby(grid.columns, lambda one: (one.norm, one.domain))]
    if len(groups) < 2:
        return []
    cells = [""] * columns_before
    rules = []
    first = columns_before + 1
    for group in groups:
        cells.append(rf"\multicolumn{{{len(group)}}}{{c}}{{{_threat(grid, group[0])}}}")
        rules.append(rf"\cmidrule(lr){{{first}-{first + len(group) - 1}}}")
        first += len(group)
    return [_row(cells), " ".join(rules)]


def _cell(grid: Grid, row: Row | None) -> str:
    if row is None:
        return _EMPTY
    text = _percent(row["accuracy"])
    if has_both_bounds(row) and text == _EMPTY:
        return _percent(row["certified_accuracy"])
    if has_both_bounds(row):
        return f"{_percent(row['certified_accuracy'])} ({text})"
    if _has_intervals(grid) and text != _EMPTY:
        text += f" [{_percent(row['accuracy_low'])}, {_percent(row['accuracy_high'])}]"
    return text


def _has_intervals(grid: Grid) -> bool:
    is_plain = not grid.shows_attacks and not grid.has_certificates
    return is_plain and len(grid.columns) <= _MOST_COLUMNS_WITH_INTERVALS


def _caption(grid: Grid) -> str:
    is_smoothed = grid.has_certificates and not grid.has_bounds and not grid.shows_attacks
    norms = {run.results.norm.latex for _, run in grid.runs}
    first = r"Certified accuracy (\%)" if is_smoothed else r"Robust accuracy (\%)"
    if len(norms) == 1:
        first += f" in ${norms.pop()}$"
    if _has_intervals(grid):
        first += r", with 95\% intervals."
    else:
        first += rf". Each 95\% interval lies within {_percent(_widest_error(grid))} points."

    sentences = [first]
    if is_smoothed and any(run.record.attack for _, run in grid.runs):
        sentences.append("In brackets, and without smoothing, is what an attack leaves.")
    elif not is_smoothed:
        sentences.append("Under an attack, it is an upper bound on true robustness.")
        if grid.has_certificates:
            sentences.append("Certified accuracy is a lower bound.")
    if len(grid.domains) == 1:
        any_run = next(iter(grid.columns.values()))
        sentences.append(escaped(notes.without_hashes(any_run.units.threat())))
    names = paper_names(dict.fromkeys(one for _, run in grid.runs for one in run.results.searches))
    return "\n".join([*sentences, *map(escaped, notes.on_grid(grid, names))])


def _widest_error(grid: Grid) -> float:
    errors = [0.0]
    for line in grid.lines:
        for row in line.cells.values():
            for name in ("accuracy", "certified_accuracy"):
                if not math.isnan(row.get(name, math.nan)):
                    errors += [row[f"{name}_high"] - row[name], row[name] - row[f"{name}_low"]]
    return max(errors)
