"""Findings about how a change grows from layer to layer, beside noise of the same length."""

from collections.abc import Iterator
from itertools import islice

from rayprobe.common.wording import count, listed
from rayprobe.report.numbers import Row, interval, number
from rayprobe.report.subject import Reported
from rayprobe.results.intervals import LEAST_INPUTS

_DIRECTIONS_TOLD = 2


def by_layer(run: Reported) -> Iterator[str]:
    table = run.growth.dropna(subset="noise")
    aimed = [row["direction"] for row in run.ranked if row["direction"] in set(table.direction)]
    others = [name for name in aimed[1:] if not run.results.plans[name].random]
    for direction in [*aimed[:1], *others][:_DIRECTIONS_TOLD]:
        taps = table[table.direction == direction].to_dict("records")
        if taps[0]["rays"] >= LEAST_INPUTS:
            yield f"Along {direction}, {_amplifier(taps)}"
            yield f"At the flip along {direction}, {_from_end_to_end(taps)}"


def first_finding(run: Reported) -> Iterator[str]:
    return islice(by_layer(run), 1)


def _amplifier(taps: list[Row]) -> str:
    rays = count(taps[0]["rays"], "ray")
    if amplifying := [tap for tap in taps if tap["amplifies"]]:
        return _in_one_stage(amplifying, rays) + _afterwards(taps)
    if any(tap["builds_up"] for tap in taps):
        return _in_several_stages(taps, rays)
    if taps[0]["set_by_units"]:
        return _in_unequal_units(taps[0])
    return _in_no_stage(taps[-1], rays)


def _in_no_stage(last: Row, rays: str) -> str:
    text = f"no one stage stands out for making the change grow more than noise does ({rays})."
    if last["total_advantage_low"] > 1:
        text += (
            f" Together they move {last['tap']} {number(last['total_advantage'])} times as far as "
            "noise does."
        )
    return text


def _in_unequal_units(first: Row) -> str:
    return (
        "growth mostly measures the features' unequal units: even noise grows "
        f"{number(first['noise_growth'])} times by {first['tap']}. `--scale std` evens them out."
    )


def _in_one_stage(amplifying: list[Row], rays: str) -> str:
    top = max(amplifying, key=lambda tap: tap["growth"])
    text = (
        f"the stage that ends at {top['tap']} amplifies the change {number(top['growth'])} times "
        f"(95% interval {interval(top, 'growth')}; {rays}), and noise of the same length "
        f"{number(top['noise_growth'])} times."
    )
    if others := [tap["tap"] for tap in amplifying if tap is not top]:
        text += f" It is amplified less at {listed(others)}."
    return text


def _afterwards(taps: list[Row]) -> str:
    """Later stages may add more between them than the one that stands out."""
    growing = [tap for tap in taps if tap["amplifies"] or tap["builds_up"]]
    last = growing[-1]
    if last["amplifies"]:
        return ""
    return (
        f" It goes on growing, and moves {last['tap']} {number(last['total_advantage'])} times as "
        "far as that noise does."
    )


def _in_several_stages(taps: list[Row], rays: str) -> str:
    end = max(place for place, tap in enumerate(taps) if tap["builds_up"])
    last = taps[end]
    steepest = max(taps[: end + 1], key=lambda tap: tap["advantage"])
    return (
        f"the change is amplified over several stages. It moves {last['tap']} "
        f"{number(last['total_advantage'])} times as far as noise of the same length does (95% "
        f"interval {interval(last, 'total_advantage')}; {rays}). The largest step in this sample "
        f"is at {steepest['tap']}, {number(steepest['advantage'])} times."
    )


def _from_end_to_end(taps: list[Row]) -> str:
    ends = [taps[0], taps[-1]] if len(taps) > 1 else taps
    moved = " and ".join(f"{tap['tap']} has moved {number(tap['moved'])}" for tap in ends)
    noise = " and ".join(number(tap["noise"]) for tap in ends)
    return f"{moved} of the usual distance. Noise of the same length gives {noise}."
