"""Findings about how a change grows from layer to layer, beside noise of the same length."""

from collections.abc import Iterator, Sequence
from itertools import islice

import pandas as pd

from rayprobe.common.wording import count
from rayprobe.report.findings.names import marked
from rayprobe.report.numbers import Row, interval, number
from rayprobe.report.subject import Reported
from rayprobe.results.intervals import LEAST_INPUTS

_DIRECTIONS_TOLD = 2
_LEAST_GAIN = 1.01  # A stage that only reshapes has an advantage of 1, give or take rounding.


def in_order(run: Reported) -> list[str]:
    """The directions whose growth was measured, the best aimed first."""
    measured = set(run.growth.direction)
    return [row["direction"] for row in run.ranked if row["direction"] in measured]


def told(run: Reported) -> list[str]:
    """A random direction is much like its own control, so it is told only if it aims best."""
    aimed = in_order(run)
    others = [name for name in aimed[1:] if not run.results.plans[name].random]
    return [*aimed[:1], *others][:_DIRECTIONS_TOLD]


def by_layer(run: Reported) -> Iterator[str]:
    table = run.growth.dropna(subset="noise")
    for direction in told(run):
        taps = table[table.direction == direction].to_dict("records")
        if taps and taps[0]["rays"] >= LEAST_INPUTS:
            yield f"Along `{direction}`, {_amplifier(taps)}"
            yield from _why_no_stage_is_named(taps)
            yield f"At the flip along `{direction}`, {_from_end_to_end(taps)}"


def first_finding(run: Reported) -> Iterator[str]:
    return islice(by_layer(run), 1)


def against_noise(run: Reported) -> pd.DataFrame:
    """The figures that decide whether a stage is named, as text."""
    return pd.DataFrame(
        {
            "direction": row["direction"],
            "layer": row["tap"],
            "gain in this stage": _with_interval(row, "advantage"),
            "its bar": number(row["least_advantage"]),
            "gain so far": _with_interval(row, "total_advantage"),
            "the bar so far": number(row["least_total_advantage"]),
        }
        for row in run.growth.to_dict("records")
    )


def _with_interval(tap: Row, name: str) -> str:
    if tap["rays"] < LEAST_INPUTS:
        return number(tap[name])
    return f"{number(tap[name])} [{interval(tap, name)}]"


def _times(tap: Row, name: str) -> str:
    return f"{number(tap[name])} times (95% interval {interval(tap, name)})"


def _in_total(tap: Row, noise: str) -> str:
    return (
        f"moves the layer `{tap['tap']}` {number(tap['total_advantage'])} times as far as {noise} "
        f"does (95% interval {interval(tap, 'total_advantage')}; {count(tap['rays'], 'ray')})."
    )


def _amplifier(taps: Sequence[Row]) -> str:
    if amplifying := [tap for tap in taps if tap["amplifies"]]:
        return _in_one_stage(amplifying) + _afterwards(taps)
    if any(tap["builds_up"] for tap in taps):
        return _in_several_stages(taps)
    if taps[0]["set_by_units"]:
        return _in_unequal_units(taps[0])
    return _as_measured(taps)


def _gaining_stages(taps: Sequence[Row]) -> int:
    return sum(tap["advantage_low"] > _LEAST_GAIN for tap in taps)


def _as_measured(taps: Sequence[Row]) -> str:
    """Random weights might give as much, so it does not say that anything is amplified."""
    last = taps[-1]
    gaining = _gaining_stages(taps)
    if gaining and last["total_advantage_low"] > 1:
        return (
            f"the change gains on noise of the same length in {gaining} of "
            f"{count(len(taps), 'stage')}. In all, it {_in_total(last, 'that noise')}"
        )
    return f"the change {_in_total(last, 'noise of the same length')}"


def _in_unequal_units(first: Row) -> str:
    return (
        f"growth mostly measures the features' unequal units: by the layer `{first['tap']}`, even "
        f"noise grows {_times(first, 'noise_growth')}. `--scale std` evens them out."
    )


def _in_one_stage(amplifying: Sequence[Row]) -> str:
    top = max(amplifying, key=lambda tap: tap["growth"])
    text = (
        f"the stage that ends at `{top['tap']}` amplifies the change {number(top['growth'])} times "
        f"(95% interval {interval(top, 'growth')}; {count(top['rays'], 'ray')}), and noise of the "
        f"same length {number(top['noise_growth'])} times."
    )
    if others := [tap["tap"] for tap in amplifying if tap is not top]:
        text += f" It is amplified less at {marked(others)}."
    return text


def _afterwards(taps: Sequence[Row]) -> str:
    """Later stages may add more between them than the one that stands out."""
    growing = [tap for tap in taps if tap["amplifies"] or tap["builds_up"]]
    last = growing[-1]
    if last["amplifies"]:
        return ""
    return f" It goes on growing, and {_in_total(last, 'that noise')}"


def _in_several_stages(taps: Sequence[Row]) -> str:
    last = [tap for tap in taps if tap["builds_up"]][-1]
    total = _in_total(last, "noise of the same length")
    return f"the change is amplified over several stages. It {total}"


def _why_no_stage_is_named(taps: Sequence[Row]) -> Iterator[str]:
    if any(tap["amplifies"] or tap["set_by_units"] for tap in taps) or not _gaining_stages(taps):
        return
    known = [tap for tap in taps if pd.notna(tap["advantage"])]
    top = max(known, key=lambda tap: tap["advantage"])
    text = (
        f"In this sample, its largest gain on noise is in the stage that ends at `{top['tap']}`: "
        f"{_times(top, 'advantage')}. "
    )
    if top["advantage_low"] >= top["least_advantage"]:
        text += (
            "That stage is not named as an amplifier, because the change itself is not shown to "
            f"grow there: its growth is {_times(top, 'growth')}."
        )
    else:
        text += (
            "To rule out what random weights give, and name that stage as an amplifier, the whole "
            f"interval would have to lie above {number(top['least_advantage'])}."
        )
    yield text


def _from_end_to_end(taps: Sequence[Row]) -> str:
    first = taps[0]
    last = taps[-1]
    text = f"the layer `{first['tap']}` has moved {number(first['moved'])} of its usual distance"
    noise = number(first["noise"])
    if last is not first:
        text += f", and the layer `{last['tap']}` has moved {number(last['moved'])}"
        noise += f" and {number(last['noise'])}"
    return f"{text}. Noise of the same length gives {noise}."
