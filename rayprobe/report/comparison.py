"""A comparison of runs in words, tables and a page."""

import math
from collections.abc import Iterator

import pandas as pd

from rayprobe.common.wording import count, listed
from rayprobe.report import page, terminal
from rayprobe.report.comparison_figures import figures
from rayprobe.report.findings.robustness import LEAST_IN_A_CLASS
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
from rayprobe.results.doubts import searches
from rayprobe.results.reading import NEAREST
from rayprobe.schema.settings import NEAREST_RAY

_MOST_WORSE = 200
_SAME_RATIO = 0.001  # An interval that comes this near to 1 establishes no difference.


def margin_table(differences: Differences) -> pd.DataFrame:
    rows = []
    for row in differences.by_direction.to_dict("records"):
        is_baseline = row["run"] == differences.baseline
        is_nearest = row["direction"] == NEAREST
        median = row["median"]
        rows.append(
            {
                "direction": row["direction"],
                "run": row["run"],
                "pairs": f"{row['rays']:,}",
                "median": at_most(median) if is_nearest else number(median, row["eps_max"]),
                "ratio": "" if is_baseline else ratio(row),
                "95% interval": "" if is_baseline else interval(row, "ratio"),
                "no flip": percent(row["censored"]),
                "comes back": reentry(row),
                "anisotropy": anisotropy(row),
            }
        )
    return pd.DataFrame(rows)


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
    by_run = {name: listed(searches(run)) for name, run in differences.runs.items()}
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
    rows = []
    for row in differences.worse.head(_MOST_WORSE).to_dict("records"):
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


def about_margins(differences: Differences) -> Iterator[str]:
    """The nearest boundary comes first. Of several runs, only the main measure is told."""
    rows = differences.by_direction.to_dict("records")
    for row in sorted(rows, key=lambda row: row["direction"] != NEAREST):
        if row["run"] == differences.baseline or row["direction"] == NEAREST_RAY:
            continue
        if len(differences.runs) == 2 or row["direction"] == differences.measure:
            yield _about_a_ratio(row, differences.baseline)


def _about_a_ratio(row: Row, baseline: str) -> str:
    where = f"Along {row['direction']}"
    if row["direction"] == NEAREST:
        where = "To the nearest boundary found"
    if not row["rays"] or math.isnan(row["ratio"]):
        return f"{where}, {row['run']} and {baseline} have too few flips for a ratio."

    sentence = (
        f"{where}, the median margin of {row['run']} is {ratio(row)} times that of {baseline}"
    )
    excludes_one = row["ratio_low"] > 1 + _SAME_RATIO or row["ratio_high"] < 1 - _SAME_RATIO
    if not (row["differing"] and excludes_one):
        sentence += ", which does not establish a difference"
    sentence += "."
    if row["differing"]:
        sentence += (
            f" It is the longer in {percent(row['further'], 0)} of the {row['differing']:,} pairs "
            "that differ."
        )
    return sentence


def about_inputs(differences: Differences) -> Iterator[str]:
    for name in differences.others:
        classes = [
            row
            for row in differences.by_class.to_dict("records")
            if row["run"] == name
            and row["inputs"] >= LEAST_IN_A_CLASS
            and not math.isnan(row["ratio"])
        ]
        if len(classes) > 1:
            least, *_, most = sorted(classes, key=lambda row: row["ratio"])
            yield (
                f"By class, the ratio for {name} runs from {ratio(least)} (“{least['name']}”) to "
                f"{ratio(most)} (“{most['name']}”)."
            )
        worse = differences.worse[differences.worse.run == name]
        if len(worse):
            wrong = int((worse.after == 0).sum())
            yield (
                f"In {name}, {count(len(worse), 'input')} got worse: {wrong:,} misclassified, and "
                f"{len(worse) - wrong:,} with a shorter margin."
            )


def method(differences: Differences) -> str:
    have_labels = all(run.inputs.label.notna().all() for run in differences.runs.values())
    both = "gets right" if have_labels else "gives the same class"
    text = (
        f"Each run is paired with {differences.baseline} on the inputs that each of the two "
        f"{both}, and rays end where the shorter one does."
    )
    if differences.attack is not None:
        text += (
            f" The nearest boundary is the closest flip of the attack `{differences.attack}` and "
            "of the shared rays."
        )
    return text


def comparison_page(differences: Differences) -> bytes:
    return page.render(
        "comparison.html.jinja",
        figures(differences),
        runs=differences.runs,
        baseline=differences.baseline,
        definition=Units(differences.base).definition(),
        meanings=meanings_of(differences.directions),
        caveats=differences.caveats,
        findings=list(about_margins(differences)),
        about_inputs=list(about_inputs(differences)),
        method=method(differences),
        table=margin_table(differences),
        accuracies=accuracy_table(differences),
        note_on_accuracy=note_on_accuracy(differences),
        classes=class_table(differences),
        worse=worse_table(differences),
        more_worse=max(0, len(differences.worse) - _MOST_WORSE),
    )


def comparison_text(differences: Differences) -> str:
    margins = margin_table(differences)
    sentences = [*about_margins(differences), *about_inputs(differences)]
    if len(differences.runs) > 2:
        margins = margins[margins.direction == differences.measure]
        sentences = []
    return terminal.blocks(
        [
            terminal.paragraphs(differences.caveats, terminal.WARNING),
            terminal.paragraphs([Units(differences.base).definition()]),
            terminal.text_table(accuracy_table(differences), note_on_accuracy(differences)),
            terminal.text_table(margins),
            terminal.bullets([*sentences, method(differences)]),
        ]
    )
