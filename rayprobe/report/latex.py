"""Writes a grid of robust accuracy as a LaTeX table. It needs the package booktabs."""

import math
import unicodedata
from collections.abc import Sequence
from itertools import groupby

import pandas as pd

from rayprobe.report import notes
from rayprobe.report.grids import Column, Grid, GridLine
from rayprobe.report.numbers import Row, accuracy_ends, has_both_bounds, is_exact

_SPELT_OUT = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "ε": r"$\varepsilon$",
    "∞": r"$\infty$",
    "≤": r"$\le$",
    "±": r"$\pm$",
    "σ": r"$\sigma$",
    "°": r"$^\circ$",
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
}
# What pdfLaTeX sets with its default fonts: these accents on a plain letter, and these letters.
_ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327"
_LETTERS = "ßøØæÆœŒłŁ–—“”‘’"
_MOST_COLUMNS_WITH_INTERVALS = 3  # More would not fit across a page.


def escaped(text: str) -> str:
    return "".join(map(_character, unicodedata.normalize("NFC", text)))


def _character(character: str) -> str:
    if character in _SPELT_OUT:
        return _SPELT_OUT[character]
    if not character.isprintable():
        return " "
    parts = unicodedata.normalize("NFD", character)
    is_accented = len(parts) == 2 and parts[0].isascii() and parts[1] in _ACCENTS
    if character.isascii() or character in _LETTERS or is_accented:
        return character
    return rf"\ifdefined\Umathcode {character}\else ?\fi{{}}"  # Only XeTeX and LuaTeX can set it.


def as_latex(grid: Grid) -> bytes:
    left = [grid.heading, "Attack"] if grid.shows_attacks else [grid.heading]
    budgets = [rf"$\varepsilon = {run.units.budget(one.eps)}$" for one, run in grid.columns.items()]
    headings = [*left, "$n$", "Clean", *budgets]
    text = [
        r"\begin{table}",
        r"\centering",
        *_narrowing(grid),
        rf"\caption{{{_caption(grid)}}}",
        rf"\begin{{tabular}}{{{'l' * len(left)}{'r' * (len(headings) - len(left))}}}",
        r"\toprule",
        *_threats(grid, columns_before=len(headings) - len(budgets)),
        _row(headings),
        *_body(grid),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "".join(f"{line}\n" for line in text).encode(errors="backslashreplace")


def plain_table(cells: pd.DataFrame, caption: Sequence[str], label: str) -> bytes:
    """Of cells that are text already."""
    rows = [
        [f"{{{escaped(str(cell).strip())}}}" for cell in row]
        for row in (cells.columns, *cells.to_numpy())
    ]
    text = [
        r"\begin{table}",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{escaped(' '.join(caption))}}}",
        rf"\label{{{label}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(cells.columns) - 1)}}}",
        r"\toprule",
        _row(rows[0]),
        r"\midrule",
        *map(_row, rows[1:]),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "".join(f"{line}\n" for line in text).encode(errors="backslashreplace")


def _narrowing(grid: Grid) -> list[str]:
    """The widest table with intervals fits across an article's page only in small type."""
    if _has_intervals(grid) and len(grid.columns) == _MOST_COLUMNS_WITH_INTERVALS:
        return [r"\footnotesize\setlength{\tabcolsep}{3pt}"]
    return []


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _threats(grid: Grid, columns_before: int) -> list[str]:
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


def _threat(grid: Grid, column: Column) -> str:
    norm = f"${grid.columns[column].results.norm.latex}$"
    if len(grid.domains) == 1:
        return norm
    return f"{norm}, {escaped(notes.without_hashes(column.domain))}"


def _body(grid: Grid) -> list[str]:
    lines = [line for line in grid.lines if line.clean["n"]]
    if not grid.shows_attacks:
        return [r"\midrule", *(_row(_cells(grid, line)) for line in lines)]
    text = []
    for _, of_model in groupby(lines, lambda line: line.name):
        text += [r"\midrule", *(_row(_cells(grid, line)) for line in of_model)]
    return text


def _cells(grid: Grid, line: GridLine) -> list[str]:
    """Braces keep a name that starts with a bracket from being read as a length."""
    cells = [f"{{{escaped(line.name)}}}"]
    if grid.shows_attacks:
        cells.append(escaped(line.attack))
    cells += [str(line.clean["n"]), _percent(line.clean["accuracy"])]
    for column in grid.columns:
        cells.append(_cell(grid, line.cells[column]) if column in line.cells else "--")
    return cells


def _cell(grid: Grid, row: Row) -> str:
    if math.isnan(row["accuracy"]):
        return "--"
    text = _percent(row["accuracy"])
    if has_both_bounds(row) and not is_exact(row):
        text = f"{_percent(row['certified_accuracy'])}--{text}"
    if _has_intervals(grid):
        low, high = accuracy_ends(row)
        text += f" [{_percent(low)}, {_percent(high)}]"
    return text


def _percent(share: float) -> str:
    return f"{100 * share:.1f}"


def _has_intervals(grid: Grid) -> bool:
    if grid.has_certificates:
        return len(grid.columns) == 1
    return len(grid.columns) <= _MOST_COLUMNS_WITH_INTERVALS


def _caption(grid: Grid) -> str:
    norms = {run.results.norm.latex for _, run in grid.runs}
    first = r"Robust accuracy (\%)"
    if len(norms) == 1:
        first += f" in ${norms.pop()}$"
    if _has_intervals(grid):
        first += r", with 95\% intervals."
    else:
        first += rf". Each 95\% interval lies within {_percent(_widest_error(grid))} points."
    sentences = [first, "It is measured by rayprobe, and is an upper bound on true robustness."]
    if grid.has_certificates:
        sentences.append("A range runs from the certified accuracy, a lower bound, up to that.")
    if len(grid.domains) == 1:
        any_run = next(iter(grid.columns.values()))
        threat = notes.without_hashes(any_run.units.threat())
        sentences.append(escaped(threat))
    return "\n".join([*sentences, *map(escaped, notes.on_grid(grid))])


def _widest_error(grid: Grid) -> float:
    errors = [0.0]
    for line in grid.lines:
        for row in line.cells.values():
            errors.append(row["accuracy_high"] - row["accuracy"])
            errors.append(row["accuracy"] - row["accuracy_low"])
            if has_both_bounds(row):
                errors.append(row["certified_accuracy"] - row["certified_accuracy_low"])
    return max(errors)
