"""Tables of robust accuracy for papers, as CSV and as LaTeX."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from rayprobe.report import notes
from rayprobe.report.subject import Reported
from rayprobe.results import robustness
from rayprobe.results.doubts import doubts_in_words
from rayprobe.results.spreadsheets import as_csv
from rayprobe.results.tables import provenance

_NEEDS_ESCAPING = re.compile(r"[\\~^<>|\n&%$#_{}]")
_SPELT_OUT = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "\n": " ",
}
_FINGERPRINT = re.compile(r" \([0-9a-f]{8}\)")


@dataclass(frozen=True)
class _Line:
    """One line of a LaTeX table: its name, and its robust accuracy with a row for each budget."""

    name: str
    table: pd.DataFrame


def models_as_csv(runs: Sequence[Reported]) -> bytes:
    """Runs under one threat, at the budgets of the last."""
    tables = [_whole(run, runs[-1].budgets).assign(**provenance(run.results)) for run in runs]
    if len(runs) > 1:
        for run, table in zip(runs, tables, strict=True):
            table.insert(0, "model", run.record.model.name)
    return as_csv(pd.concat(tables))


def models_as_latex(runs: Sequence[Reported]) -> bytes:
    """Runs under one threat, at the budgets of the last."""
    lines = [_Line(run.record.model.name, _whole(run, runs[-1].budgets)) for run in runs]
    return _latex(runs, "Model", lines)


def _whole(run: Reported, budgets: Sequence[float]) -> pd.DataFrame:
    return robustness.table(run.results, budgets)


def _classes_as_csv(run: Reported) -> bytes:
    table = robustness.by_class(run.results, run.budgets)
    return as_csv(table.assign(**provenance(run.results)))


def _classes_as_latex(run: Reported) -> bytes:
    table = robustness.by_class(run.results, run.budgets)
    lines = [_Line(rows["name"].iloc[0], rows) for _, rows in table.groupby("class")]
    return _latex([run], "Class", lines)


def _curve_as_csv(run: Reported) -> bytes:
    curve = robustness.curve(run.results, run.population)
    return as_csv(curve.assign(**provenance(run.results)))


FILES: dict[str, Callable[[Reported], bytes]] = {
    "robust_accuracy.csv": lambda run: models_as_csv([run]),
    "robust_accuracy.tex": lambda run: models_as_latex([run]),
    "robust_accuracy_by_class.csv": _classes_as_csv,
    "robust_accuracy_by_class.tex": _classes_as_latex,
    "robust_accuracy_curve.csv": _curve_as_csv,
}
"""Those of a run folder, each with the function that gives its content."""


def _escaped(text: str) -> str:
    return _NEEDS_ESCAPING.sub(lambda found: _SPELT_OUT.get(found[0], f"\\{found[0]}"), text)


def _latex(runs: Sequence[Reported], heading: str, lines: Sequence[_Line]) -> bytes:
    """A column for each budget. It needs the package booktabs."""
    budgets = [rf"$\varepsilon = {runs[-1].units.budget(eps)}$" for eps in runs[-1].budgets]
    headings = [heading, "$n$", "Clean", *budgets]
    body = [_cells(line) for line in lines if len(line.table) and line.table.n.iloc[0]]
    text = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{_caption(runs)}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(headings) - 1)}}}",
        r"\toprule",
        " & ".join(headings) + r" \\",
        r"\midrule",
        *(" & ".join(cells) + r" \\" for cells in body),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "".join(f"{line}\n" for line in text).encode(errors="backslashreplace")


def _cells(line: _Line) -> list[str]:
    rows = line.table.to_dict("records")
    n = rows[0]["n"]
    cells = [f"{{{_escaped(line.name)}}}", str(n), f"{100 * rows[0]['correct'] / n:.1f}"]
    for row in rows:
        low = 100 * row["accuracy_low"]
        high = 100 * row["accuracy_high"]
        cells.append(f"{100 * row['accuracy']:.1f} [{low:.1f}, {high:.1f}]")
    return cells


def _caption(runs: Sequence[Reported]) -> str:
    results = runs[0].results
    domain = _escaped(_FINGERPRINT.sub("", results.domain))
    sentences = [
        rf"Robust accuracy (\%) in ${results.norm.latex}$, {domain}, with 95\% intervals.",
        "It is measured by rayprobe, and is an upper bound on true robustness.",
    ]
    about_runs = {
        run.record.model.name: f"{notes.on_robust_accuracy(run)} {doubts_in_words(run.results)}"
        for run in runs
    }
    if len(set(about_runs.values())) == 1:
        sentences.append(_escaped(about_runs.popitem()[1].strip()))
    else:
        sentences += [_escaped(f"{name}: {about}".strip()) for name, about in about_runs.items()]
    return "\n".join(sentences)
