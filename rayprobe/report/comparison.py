"""A comparison of runs as tables, a page and a summary."""

import pandas as pd

from rayprobe.common.wording import listed
from rayprobe.report import comparison_findings as findings
from rayprobe.report import comparison_rows, page, terminal
from rayprobe.report.comparison_figures import figures
from rayprobe.report.numbers import (
    Row,
    accuracy,
    anisotropy,
    at_most,
    interval,
    number,
    percent,
    ratio,
    reentry,
)
from rayprobe.report.units import Units, meanings_of
from rayprobe.results.differences import Differences
from rayprobe.results.reading import NEAREST

_MOST_WORSE = 200
_OF_RAYS = ["no flip", "comes back", "anisotropy"]


def margin_table(differences: Differences) -> pd.DataFrame:
    rows = []
    for row in comparison_rows.by_direction(differences).to_dict("records"):
        is_baseline = row["run"] == differences.baseline
        rows.append(
            {
                "direction": row["direction"],
                "run": row["run"],
                "pairs": f"{row['rays']:,}",
                "median": _median(row, "median"),
                "baseline": "" if is_baseline else _median(row, "baseline"),
                "ratio": "" if is_baseline else ratio(row),
                "95% interval": "" if is_baseline else interval(row, "ratio"),
                "no flip": percent(row["censored"]),
                "comes back": reentry(row),
                "anisotropy": anisotropy(row),
            }
        )
    return pd.DataFrame(rows)


def _median(row: Row, column: str) -> str:
    if row["direction"] == NEAREST and row["rays"]:
        return at_most(row[column])
    return number(row[column], row["eps_max"])


def _without_empty_columns(margins: pd.DataFrame) -> pd.DataFrame:
    if (margins.direction == NEAREST).all():
        return margins.drop(columns=_OF_RAYS)
    return margins


def accuracy_table(differences: Differences) -> pd.DataFrame:
    units = Units(differences.base)
    rows: dict[str, dict[str, str]] = {}
    for row in differences.robust_accuracy.to_dict("records"):
        if row["eps"]:
            rows[row["run"]][f"robust at {units.budget(row['eps'])}"] = accuracy(row)
            continue
        rows[row["run"]] = {
            "run": row["run"],
            "inputs": f"{row['n']:,}",
            "left out": f"{row['left_out']:,}",
            "clean accuracy": accuracy(row),
        }
    return pd.DataFrame(rows.values())


def note_on_accuracy(differences: Differences) -> str:
    if not differences.budgets:
        return ""
    by_run = {name: listed(run.searches) for name, run in differences.runs.items()}
    if len(set(by_run.values())) == 1:
        return f"Flips were sought by {by_run[differences.baseline]}."
    return " ".join(f"In {name}, flips were sought by {means}." for name, means in by_run.items())


def class_table(differences: Differences) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "class": row["name"],
            "run": row["run"],
            "inputs": row["inputs"],
            "baseline": number(row["baseline"]),
            "median": number(row["median"]),
            "ratio": ratio(row),
            "95% interval": interval(row, "ratio"),
        }
        for row in differences.by_class.to_dict("records")
    )


def worse_table(differences: Differences) -> pd.DataFrame:
    """Each run has an equal share of its rows."""
    most = max(1, _MOST_WORSE // len(differences.others))
    rows = []
    for row in differences.worse.groupby("run").head(most).to_dict("records"):
        cells = {
            "sample": row["sample"],
            "class": differences.runs[row["run"]].class_name(row["class"]),
            "run": row["run"],
            "baseline ε": number(row["before"]),
            "its ε": number(row["after"]) if row["after"] else "misclassified",
        }
        if isinstance(row["path"], str):
            cells["file"] = row["path"]
        rows.append(cells)
    return pd.DataFrame(rows)


def comparison_page(differences: Differences) -> bytes:
    worse = worse_table(differences)
    return page.render(
        "comparison.html.jinja",
        figures(differences),
        differences=differences,
        runs=differences.runs,
        baseline=differences.baseline,
        findings=findings,
        definition=Units(differences.base).definition(),
        meanings=meanings_of(comparison_rows.directions(differences)),
        table=_without_empty_columns(margin_table(differences)),
        accuracies=accuracy_table(differences),
        note_on_accuracy=note_on_accuracy(differences),
        classes=class_table(differences),
        worse=worse,
        more_worse=len(differences.worse) - len(worse),
    )


def comparison_text(differences: Differences) -> str:
    margins = margin_table(differences)
    sentences = [*findings.about_the_best(differences), *findings.about_margins(differences)]
    if len(differences.runs) > 2:
        margins = margins[margins.direction == differences.measure]
    else:
        sentences += findings.about_classes(differences)
        sentences += findings.about_worse(differences)
    sentences += [findings.about_steps(differences), findings.method(differences)]
    return terminal.blocks(
        [
            terminal.paragraphs(differences.caveats, terminal.WARNING),
            terminal.paragraphs([Units(differences.base).definition()]),
            terminal.text_table(accuracy_table(differences), note_on_accuracy(differences)),
            terminal.text_table(_without_empty_columns(margins)),
            terminal.bullets(sentences),
        ]
    )
