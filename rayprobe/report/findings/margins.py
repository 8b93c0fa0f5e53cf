"""Findings about which way the model breaks."""

import math
from collections.abc import Iterator

from rayprobe.common.wording import count
from rayprobe.report.numbers import Row, interval, number, percent, ratio
from rayprobe.report.subject import Reported
from rayprobe.results.intervals import LEAST_INPUTS
from rayprobe.schema.outcomes import MEASURED, Status

_MOST_DIRECTIONS = 12
_MOST_PAIRS = 3
_WHY_LEFT_OUT = {
    Status.MISCLASSIFIED: "the input is already misclassified",
    Status.TIE: "the input is on a boundary",
    Status.AT_TARGET: "the input is already in its target class",
    Status.FLAT: "the model does not respond there",
    Status.ZERO_DIRECTION: "the direction is zero",
    Status.NO_DIRECTION: "no direction was found",
    Status.NON_FINITE: "of NaN or infinity",
    Status.UNREADABLE: "the input is unreadable",
    Status.FAILED: "of an error",
}


def by_direction(run: Reported) -> Iterator[str]:
    for row in run.ranked_with_rays[:_MOST_DIRECTIONS]:
        found = _of_a_path(row) if row["path"] else _of_a_ray(row)
        yield f"Along `{row['direction']}`, {found}"


def _of_a_path(row: Row) -> str:
    text = f"{percent(row['censored'], 0)} of {count(row['rays'], 'ray')} survive the whole path."
    if math.isfinite(row["median_fraction"]):
        text += f" The median ray flips {percent(row['median_fraction'], 0)} of the way."
    return text


def _of_a_ray(row: Row) -> str:
    rays = count(row["rays"], "ray")
    end = f"{row['least_end']:.3g}"
    if math.isinf(row["median"]):
        return f"{percent(row['censored'])} of {rays} show no flip up to ε = {end}."
    if row["rays"] == 1:
        return f"the one ray flips at ε = {number(row['median'])}."

    text = f"half of {rays} flip by ε = {number(row['median'])}"
    if not math.isnan(row["median_low"]):
        text += f" (95% interval {interval(row, 'median', row['eps_max'])})"
    text += "."
    if row["censored"]:
        text += f" {percent(row['censored'])} show no flip up to {end}."
    if row["reenters"] > 0:
        at_least = "At least " if row["crossings_proved"] < 1 else ""
        text += f" {at_least}{percent(row['reenters'])} flip and later come back."
    return text


def pairs(run: Reported) -> Iterator[str]:
    table = run.statistics.direction_pairs
    if len(table) > _MOST_PAIRS:
        return
    for row in table.to_dict("records"):
        if not math.isnan(row["ratio"]) and row["inputs"] >= LEAST_INPUTS:
            yield (
                f"On the same {row['inputs']:,} inputs, the median distance along "
                f"`{row['direction']}` is {ratio(row)} times that along `{row['against']}` (95% "
                f"interval {interval(row, 'ratio')})."
            )


def anisotropy(run: Reported) -> Iterator[str]:
    if not run.statistics.nearest.n or not run.ranked_with_rays:
        return
    are_all_proved = all(row["proved"] == 1 for row in run.ranked_with_rays)
    condition = "" if are_all_proved else " if no flip was missed"
    bounds = f"It is a lower bound{condition}."
    if run.record.plan.certifies:
        bounds = f"The attack bounds it from below{condition}, and certificates from above."
    yield (
        "Anisotropy is a ray's margin over the distance to the nearest wrong answer: 1 is perfect "
        f"aim. {bounds}"
    )


def clipping(run: Reported) -> Iterator[str]:
    if run.settings.clip is not None:
        yield (
            "Rays are clipped, so ε along a ray is more than the distance really moved. The chart "
            "of accuracy, the ratios and anisotropy use that distance."
        )


def left_out(run: Reported) -> Iterator[str]:
    statuses = run.results.rays.status
    others = statuses[~statuses.isin(MEASURED)].value_counts()
    reasons = [
        f"{count(n, 'ray')} because {_WHY_LEFT_OUT[Status(str(status))]}"
        for status, n in others.items()
    ]
    if reasons:
        yield f"Left out of these statistics: {'; '.join(reasons)}."
