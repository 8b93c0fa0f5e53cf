"""What a comparison of runs found, in sentences."""

import math
from collections.abc import Iterator, Mapping

from rayprobe.common.wording import count
from rayprobe.report import comparison_rows
from rayprobe.report.findings.robustness import LEAST_IN_A_CLASS
from rayprobe.report.leaderboard import some_of
from rayprobe.report.numbers import Row, interval, percent, ratio
from rayprobe.report.style import MOST_CLASSES
from rayprobe.results.differences import WORSE_BELOW, Differences
from rayprobe.results.reading import NEAREST, Results
from rayprobe.results.series_folder import is_series, steps_of
from rayprobe.results.training_order import about_assumed

_SAME_RATIO = 0.001  # An interval that comes this near to 1 establishes no difference.
_TURNED = {"estimate": "estimate", "at least": "at most", "at most": "at least"}


def about_steps(runs: Mapping[str, Results]) -> str:
    if not is_series(runs):
        return ""
    return about_assumed(steps_of(runs)) or ""


def more_robust(differences: Differences | None) -> str:
    """Which of two runs is, by the main measure. It is empty if that has no ratio."""
    if differences is None or len(differences.runs) != 2:
        return ""
    table = differences.by_direction
    is_main = (table.direction == differences.measure) & (table.run != differences.baseline)
    row: Row = table[is_main].to_dict("records")[0]
    if not _has_a_ratio(row):
        return ""

    longer, shorter, row = _ranked(row, differences.baseline)
    along = "" if row["direction"] == NEAREST else f" along `{row['direction']}`"
    both = "both get right" if _have_labels(differences) else "both put in the same class"
    where = f"{along}, on the {count(row['inputs'], 'input')} that {both}"
    if not _is_established(row):
        return f"Neither `{longer}` nor `{shorter}` is shown to be more robust{where}."
    return (
        f"`{longer}` is more robust than `{shorter}`{where}: the median change that was found to "
        f"flip it is {_times(row, 'as large')}."
    )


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
            runs_by_verdict.setdefault(_verdict(row), []).append(f"`{row['run']}`")
    verdicts = [f"{verdict} in {some_of(runs)}" for verdict, runs in runs_by_verdict.items()]
    return [
        f"{_where(differences.measure)}, against `{differences.baseline}`, the median margin "
        f"{'; '.join(verdicts)}."
    ]


def _where(direction: str) -> str:
    if direction == NEAREST:
        return "To the nearest boundary found"
    return f"Along `{direction}`"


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


def _ranked(row: Row, baseline: str) -> tuple[str, str, Row]:
    """The run with the longer median, the other, and the ratio of the first to the second."""
    if row["ratio"] >= 1:
        return row["run"], baseline, row
    turned = {
        "ratio": _inverse(row["ratio"]),
        "ratio_is": _TURNED[row["ratio_is"]],
        "ratio_low": _inverse(row["ratio_high"]),
        "ratio_high": _inverse(row["ratio_low"]),
        "further": 1 - row["further"],
    }
    return baseline, row["run"], {**row, **turned}


def _inverse(value: float) -> float:
    return 1 / value if value else math.inf


def _times(row: Row, what: str) -> str:
    text = f"{ratio(row)} times {what}"
    if not math.isnan(row["ratio_low"]):
        text += f" (95% interval {interval(row, 'ratio')})"
    return text


def _about_a_ratio(row: Row, baseline: str) -> str:
    where = _where(row["direction"])
    if not _has_a_ratio(row):
        return f"{where}, `{row['run']}` and `{baseline}` have too few flips for a ratio."

    longer, shorter, row = _ranked(row, baseline)
    sentence = f"{where}, the median margin of `{longer}` is {_times(row, f'that of `{shorter}`')}"
    if not _is_established(row):
        sentence += ", which does not establish a difference"
    sentence += "."
    if differing := row["differing"]:
        sentence += (
            f" Input by input, it is longer in {round(row['further'] * differing):,} of the "
            f"{count(differing, 'pair')} whose margins differ."
        )
    return sentence


def about_classes(differences: Differences) -> Iterator[str]:
    shown = comparison_rows.by_class(differences)
    for name in differences.others:
        classes = [row for row in shown.to_dict("records") if row["run"] == name]
        if len(classes) > 1:
            least, *_, most = classes
            yield (
                f"By class, the ratio of `{name}` to `{differences.baseline}` runs from "
                f"{ratio(least)} (“{least['name']}”) to {ratio(most)} (“{most['name']}”)."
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
        where = f"along `{differences.measure}`"
    return (
        f"An input is worse than in `{differences.baseline}` if it is misclassified and was not "
        f"there, or if it flips {where} more than {percent(1 - WORSE_BELOW, 0)} sooner."
    )


def about_worse(differences: Differences) -> Iterator[str]:
    for name in differences.others:
        worse = differences.worse[differences.worse.run == name]
        if len(worse):
            wrong = int((worse.after == 0).sum())
            yield (
                f"In `{name}`, {count(len(worse), 'input')} got worse: {wrong:,} misclassified, "
                f"and {len(worse) - wrong:,} with a margin more than "
                f"{percent(1 - WORSE_BELOW, 0)} shorter."
            )


def _have_labels(differences: Differences) -> bool:
    return all(run.inputs.label.notna().all() for run in differences.runs.values())


def method(differences: Differences) -> str:
    both = "gets right" if _have_labels(differences) else "gives the same class"
    text = (
        f"Each run is paired with `{differences.baseline}` on the inputs that each of the two "
        f"{both}, and rays end where the shorter one does. A table's ratio is the run's median "
        "over the baseline's on those same pairs."
    )
    if differences.attack is not None:
        text += (
            " The nearest boundary is the closest flip that the searches which all share have "
            "found."
        )
    return text
