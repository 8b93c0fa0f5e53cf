"""Reads from the names of checkpoints the order in which their trainer wrote them."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise
from statistics import median_low

from rayprobe.common.wording import listed

_NUMBER = re.compile(r"\d+")
_WORD = re.compile(r"[a-z]+")
_THOUSANDS = re.compile(r"(\d+(?:\.\d+)?)k(?![a-z])")
_METRIC = re.compile(r"\d+\.\d+")
_VERSION = re.compile(r"-v\d+$")  # Lightning adds it where a file of that name exists.
_UNFINISHED_NUMBER = re.compile(r"\d+$")
# From the coarsest to the finest, as a trainer may count its steps afresh in each epoch.
_COUNTERS = [
    re.compile(rf"(?:{words})s?[=_ -]?(\d+)")
    for words in ("epoch|(?<![a-z])ep", "checkpoint|ckpt", "step|iter(?:ation)?")
]


class _Role(IntEnum):
    """In the order of training."""

    INITIAL = 0
    NUMBERED = 1
    UNKNOWN = 2
    BEST = 3
    LAST = 4
    FINAL = 5


_ROLES = {
    "init": _Role.INITIAL,
    "initial": _Role.INITIAL,
    "untrained": _Role.INITIAL,
    "best": _Role.BEST,
    "last": _Role.LAST,
    "latest": _Role.LAST,
    "final": _Role.FINAL,
}


@dataclass(frozen=True)
class TrainingStep:
    """Where a checkpoint lies in its series. An assumed number gives only the order."""

    number: int
    is_assumed: bool


@dataclass(frozen=True)
class _Reading:
    """What one name says. `counts` has a place for each of the `_COUNTERS`."""

    name: str
    role: _Role
    counts: list[int | None]
    numbers: list[int]


def steps_of(names: Collection[str]) -> dict[str, TrainingStep]:
    """By name, in the order of training. No two share a number."""
    readings = _readings(sorted(names))
    numbered = _in_order([one for one in readings if one.role is _Role.NUMBERED])
    others = sorted((one for one in readings if one not in numbered), key=lambda one: one.role)
    before = [one.name for one in others if one.role < _Role.NUMBERED]
    after = [one.name for one in others if one.role > _Role.NUMBERED]
    middle = [one.name for one in numbered]

    numbers = _rising_numbers(numbered)
    if not numbers:
        ordered = [*before, *middle, *after]
        return {name: TrainingStep(place, True) for place, name in enumerate(ordered, 1)}

    gap = median_low([later - earlier for earlier, later in pairwise(numbers)] or [1])
    first = min(0, numbers[0] - len(before))
    steps = {name: TrainingStep(number, True) for number, name in enumerate(before, first)}
    for name, number in zip(middle, numbers, strict=True):
        steps[name] = TrainingStep(number, False)
    for place, name in enumerate(after, 1):
        steps[name] = TrainingStep(numbers[-1] + place * gap, True)
    return steps


def about_assumed(steps: dict[str, TrainingStep]) -> str | None:
    """A sentence that names the steps that were not read, if there are any."""
    assumed = [f"{name} at {step.number}" for name, step in steps.items() if step.is_assumed]
    if not assumed or len(steps) == 1:
        return None
    if len(assumed) == len(steps):
        return (
            "The names do not give each checkpoint a step of its own, so they are numbered from 1 "
            f"in an assumed order: {', '.join(steps)}."
        )
    return (
        "Where a name gives no step, its place in the order and its step are assumed: "
        f"{listed(assumed)}."
    )


def _readings(names: Sequence[str]) -> list[_Reading]:
    texts = [_without_other_numbers(name) for name in names]
    # The 18 of a "resnet18" that starts every name is no step.
    shared = _UNFINISHED_NUMBER.sub("", os.path.commonprefix(texts))  # noqa: RUF071
    return [_read(name, text, len(shared)) for name, text in zip(names, texts, strict=True)]


def _without_other_numbers(name: str) -> str:
    text = _VERSION.sub("", name.lower())
    text = _THOUSANDS.sub(lambda found: str(round(1000 * float(found[1]))), text)
    return _METRIC.sub("", text)


def _read(name: str, text: str, own_from: int) -> _Reading:
    counts: list[int | None] = []
    for counter in _COUNTERS:
        found = counter.findall(text)
        counts.append(int(found[-1]) if found else None)
    numbers = list(map(int, _NUMBER.findall(text[own_from:])))
    roles = [_ROLES[word] for word in _WORD.findall(text) if word in _ROLES]
    if numbers or any(count is not None for count in counts):
        role = _Role.NUMBERED
    elif roles:
        role = roles[-1]
    else:
        role = _Role.UNKNOWN
    return _Reading(name, role, counts, numbers)


def _shared_counts(readings: Sequence[_Reading]) -> list[list[int]]:
    """For each counter that every name has, its values."""
    columns = []
    for place in range(len(_COUNTERS)):
        counts = [count for one in readings if (count := one.counts[place]) is not None]
        if len(counts) == len(readings):
            columns.append(counts)
    return columns


def _in_order(readings: list[_Reading]) -> list[_Reading]:
    columns = _shared_counts(readings)
    keys = {}
    for place, one in enumerate(readings):
        keys[one.name] = ([column[place] for column in columns], one.numbers)
    return sorted(readings, key=lambda one: keys[one.name])


def _rising_numbers(ordered: Sequence[_Reading]) -> list[int]:
    """The finest count that rises through the series. It is empty if none does."""
    has_counters = any(count is not None for one in ordered for count in one.counts)
    if has_counters:
        candidates = _shared_counts(ordered)[::-1]
    else:
        candidates = [[one.numbers[place] for one in ordered] for place in (-1, 0)]
    for numbers in candidates:
        if all(earlier < later for earlier, later in pairwise(numbers)):
            return numbers
    return []
