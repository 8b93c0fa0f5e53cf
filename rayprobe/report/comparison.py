"""A comparison of runs in words, tables and a page."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from rayprobe.report import page, terminal
from rayprobe.report.comparison_figures import figures
from rayprobe.report.numbers import (
    anisotropy,
    count,
    interval,
    number,
    percent,
    ratio,
    reentry,
)
from rayprobe.report.units import Units, direction_meaning
from rayprobe.results.differences import Differences
from rayprobe.results.rows import NEAREST
from rayprobe.schema.settings import NEAREST_RAY

_MOST_WORSE = 200


def _median(row: Mapping[Any, Any]) -> str:
    if row["direction"] != NEAREST:
        return number(row["median"], row["eps_max"])
    return f"≤ {number(row['median'])}" if math.isfinite(row["median"]) else "not found"


def text_table(differences: Differences) -> pd.DataFrame:
    baseline = differences.baseline
    return pd.DataFrame(
        {
            "direction": row["direction"],
            "run": row["run"],
            "pairs": f"{row['rays']:,}",
            "median": _median(row),
            "ratio": "" if row["run"] == baseline else ratio(row),
            "95% interval": "" if row["run"] == baseline else interval(row, "ratio"),
            "no flip": percent(row["censored"]),
            "comes back": reentry(row),
            "anisotropy": anisotropy(row),
        }
        for row in differences.by_direction.to_dict("records")
    )


def accuracy_table(differences: Differences) -> pd.DataFrame:
    rows: dict[str, dict[str, str]] = {}
    for row in differences.robust_accuracy.to_dict("records"):
        heading = (
            f"robust at {Units(differences.base).budget(row['eps'])}"
            if row["eps"]
            else "clean accuracy"
        )
        cells = rows.setdefault(row["run"], {"run": row["run"], "inputs": f"{row['n']:,}"})
        cells[heading] = "≤ " * bool(row["eps"]) + percent(row["accuracy"])
    return pd.DataFrame(rows.values())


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
    return pd.DataFrame(
        {
            "sample": row["sample"],
            "class": differences.runs[row["run"]].class_name(row["class"]),
            "run": row["run"],
            "baseline ε": number(row["before"]),
            "its ε": number(row["after"]) if row["after"] else "misclassified",
            **({"file": row["path"]} if isinstance(row["path"], str) else {}),
        }
        for row in differences.worse.head(_MOST_WORSE).to_dict("records")
    )


def about_inputs(differences: Differences) -> Iterator[str]:
    for name in (name for name in differences.runs if name != differences.baseline):
        rows = [row for row in differences.by_class.to_dict("records") if row["run"] == name]
        classes = [row for row in rows if row["inputs"] >= 3 and not math.isnan(row["ratio"])]
        if len(classes) > 1:
            least, *_, most = sorted(classes, key=lambda row: row["ratio"])
            yield (
                f"By class, the ratio for {name} runs from {ratio(least)} (“{least['name']}”) to "
                f"{ratio(most)} (“{most['name']}”)."
            )
        if len(worse := differences.worse[differences.worse.run == name]):
            wrong = int((worse.after == 0).sum())
            yield (
                f"In {name}, {count(len(worse), 'input')} got worse: {wrong:,} misclassified, and "
                f"{len(worse) - wrong:,} with a shorter margin."
            )


def method(differences: Differences) -> str:
    labelled = all(run.inputs.label.notna().all() for run in differences.runs.values())
    attack = (
        f" The nearest boundary is the one that the attack `{differences.attack}` found."
        * bool(differences.attack)
    )
    return (
        f"Each run is paired with {differences.baseline} on the inputs that each of the two "
        f"{'gets right' if labelled else 'gives the same class'}, and rays end where the shorter "
        f"one does.{attack}"
    )


def findings(differences: Differences) -> Iterator[str]:
    baseline = differences.baseline
    table = differences.by_direction[
        (differences.by_direction.run != baseline)
        & (differences.by_direction.direction != NEAREST_RAY)
    ]
    table = table.sort_values("direction", key=lambda names: names != NEAREST, kind="stable")
    for row in table[
        (table.direction == differences.measure) | (len(differences.runs) == 2)
    ].to_dict("records"):
        where = (
            "To the nearest boundary found"
            if row["direction"] == NEAREST
            else f"Along {row['direction']}"
        )
        if not row["rays"] or math.isnan(row["ratio"]):
            yield f"{where}, {row['run']} and {baseline} have too few flips for a ratio."
            continue
        clear = row["differing"] and (row["ratio_low"] > 1.001 or row["ratio_high"] < 0.999)
        further = (
            f" It is the longer in {percent(row['further'], 0)} of the {row['differing']:,} pairs "
            "that differ."
        )
        yield (
            f"{where}, the median margin of {row['run']} is {ratio(row)} times that of {baseline}"
            f"{'' if clear else ', which does not establish a difference'}."
            + (further if row["differing"] else "")
        )


def comparison_page(differences: Differences) -> bytes:
    return page.render(
        "comparison.html.jinja",
        figures(differences),
        runs={name: run.info for name, run in differences.runs.items()},
        baseline=differences.baseline,
        definition=Units(differences.base).definition(),
        meanings={
            name: meaning for name in differences.directions if (meaning := direction_meaning(name))
        },
        caveats=differences.caveats,
        findings=list(findings(differences)),
        about_inputs=list(about_inputs(differences)),
        method=method(differences),
        table=text_table(differences),
        accuracies=accuracy_table(differences),
        classes=class_table(differences),
        worse=worse_table(differences),
        more_worse=max(0, len(differences.worse) - _MOST_WORSE),
    )


def comparison_text(differences: Differences) -> str:
    table = text_table(differences)
    if len(differences.runs) > 2:
        table = table[table.direction == differences.measure]
    sentences = (
        [*findings(differences), *about_inputs(differences)] if len(differences.runs) == 2 else []
    )
    blocks = [
        terminal.bullets(differences.caveats, "Warning: "),
        terminal.bullets([Units(differences.base).definition()], ""),
        *map(terminal.text_table, (accuracy_table(differences), table)),
        terminal.bullets([*sentences, method(differences)]),
    ]
    return "\n\n".join(filter(None, blocks))
