"""What a comparison of runs found, in sentences."""

import math
from collections.abc import Iterator

from rayprobe.common.wording import count
from rayprobe.report import comparison_rows
from rayprobe.report.findings.robustness import LEAST_IN_A_CLASS
from rayprobe.report.leaderboard import some_of
from rayprobe.report.numbers import Row, percent, ratio
from rayprobe.report.style import MOST_CLASSES
from rayprobe.results.differences import WORSE_BELOW, Differences
from rayprobe.results.reading import NEAREST
from rayprobe.results.training_order import about_assumed

_SAME_RATIO = 0.001  # An interval that comes this near to 1 establishes no difference.


def about_steps(differences: Differences) -> str:
    if not differences.is_series:
        return ""
    return about_assumed(differences.steps) or ""


def about_margins(differences: Differences) -> list[str]:
    """The nearest boundary comes first. Of several runs, only the main measure is told."""
    table = comparison_rows.by_direction(differences)
    rows = table[table.run != differences.baseline].to_dict("records")
    if len(differences.runs) == 2:
        rows.sort(key=lambda row: row["direction"] != NEAREST)
        return [_about_a_ratio(row, differences.baseline) for row in rows]

    runs_by_verdict: dict[str, list[str]] = {}
    for row in rows:
        if row["direction"] == differences.measure:
            runs_by_verdict.setdefault(_verdict(row), []).append(row["run"])
    verdicts = [f"{verdict} in {some_of(runs)}" for verdict, runs in runs_by_verdict.items()]
    return [
        f"{_where(differences.measure)}, against {differences.baseline}, the median margin "
        f"{'; '.join(verdicts)}."
    ]


def _where(direction: str) -> str:
    if direction == NEAREST:
        return "To the nearest boundary found"
    return f"Along {direction}"


def _has_a_ratio(row: Row) -> bool:
    return bool(row["rays"]) and not math.isnan(row["ratio"])


def _is_established(row: Row) -> bool:
    excludes_one = row["ratio_low"] > 1 + _SAME_RATIO or row["ratio_high"] < 1 - _SAME_RATIO
    return bool(row["differing"] and excludes_one)


def _verdict(row: Row) -> str:
    if not _has_a_ratio(row):
        return "rests on too few flips"
    if not _is_established(row):
        return "is not shown to differ"
    return "is longer" if row["ratio"] > 1 else "is shorter"


def _about_a_ratio(row: Row, baseline: str) -> str:
    where = _where(row["direction"])
    if not _has_a_ratio(row):
        return f"{where}, {row['run']} and {baseline} have too few flips for a ratio."

    sentence = (
        f"{where}, the median margin of {row['run']} is {ratio(row)} times that of {baseline}"
    )
    if not _is_established(row):
        sentence += ", which does not establish a difference"
    sentence += "."
    if row["differing"]:
        sentence += (
            f" It is the longer in {percent(row['further'], 0)} of the {row['differing']:,} pairs "
            "that differ."
        )
    return sentence


def about_classes(differences: Differences) -> Iterator[str]:
    shown = comparison_rows.by_class(differences)
    for name in differences.others:
        classes = [row for row in shown.to_dict("records") if row["run"] == name]
        if len(classes) > 1:
            least, *_, most = classes
            yield (
                f"By class, the ratio for {name} runs from {ratio(least)} (“{least['name']}”) to "
                f"{ratio(most)} (“{most['name']}”)."
            )


def about_classes_left_out(differences: Differences) -> str:
    if len(comparison_rows.by_class(differences)) == len(differences.by_class):
        return ""
    sentence = f"A class with under {LEAST_IN_A_CLASS} pairs, or too few flips, is left out"
    if differences.by_class["class"].nunique() > MOST_CLASSES:
        sentence += f", as are all but the {MOST_CLASSES} commonest"
    return f"{sentence}."


def meaning_of_worse(differences: Differences) -> str:
    where = "at the nearest boundary"
    if differences.measure != NEAREST:
        where = f"along {differences.measure}"
    return (
        f"An input is worse than in {differences.baseline} if it is misclassified and was not "
        f"there, or if it flips {where} more than {percent(1 - WORSE_BELOW, 0)} sooner."
    )


def about_worse(differences: Differences) -> Iterator[str]:
    for name in differences.others:
        worse = differences.worse[differences.worse.run == name]
        if len(worse):
            wrong = int((worse.after == 0).sum())
            yield (
                f"In {name}, {count(len(worse), 'input')} got worse: {wrong:,} misclassified, and "
                f"{len(worse) - wrong:,} with a margin more than {percent(1 - WORSE_BELOW, 0)} "
                "shorter."
            )


def method(differences: Differences) -> str:
    have_labels = all(run.inputs.label.notna().all() for run in differences.runs.values())
    both = "gets right" if have_labels else "gives the same class"
    text = (
        f"Each run is paired with {differences.baseline} on the inputs that each of the two "
        f"{both}, and rays end where the shorter one does. A ratio is the run's median over the "
        "baseline's on those same pairs."
    )
    if differences.attack is not None:
        text += (
            " The nearest boundary is the closest flip that the searches which all share have "
            "found."
        )
    return text
