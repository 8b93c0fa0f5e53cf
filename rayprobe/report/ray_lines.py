"""The lines in the chart of one ray, for the page and for Python's figure alike."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from rayprobe.probes.ladder import Floats, Ladder
from rayprobe.probes.rungs import NETWORK_RUNG


@dataclass(frozen=True)
class Leads:
    """A row for each point and a column for each rung. A rung has NaN where it has no point."""

    eps: Floats
    frozen: Floats
    moving: Floats


@dataclass(frozen=True)
class DepthStep:
    """The depth from `start` to the next step. It is NaN where the probes never lock.

    Attributes:
        read_at: The ε of the reading, or `None` in a stretch of one class that has none.
    """

    start: float
    read_at: float | None
    depth: float


def leads(ladder: Ladder, exact_taps: Collection[str] = ()) -> Leads:
    """The readings, and each crossing: there two classes tie, so the model's own lead is 0."""
    is_the_model = np.isin(ladder.rungs, [*exact_taps, NETWORK_RUNG])
    tie = np.where(is_the_model, 0.0, np.nan)
    unknown = np.full_like(tie, np.nan)
    eps = ladder.eps.tolist()
    frozen = list(ladder.frozen)
    moving = list(ladder.moving)
    classes = _classes_in_order(ladder)
    for (crossing, _), sides in zip(ladder.crossings, pairwise(classes), strict=True):
        if crossing not in ladder.eps:
            eps.append(crossing)
            frozen.append(tie if classes[0] in sides else unknown)
            moving.append(tie)
    order = np.argsort(eps)
    return Leads(np.array(eps)[order], np.array(frozen)[order], np.array(moving)[order])


def depth_steps(ladder: Ladder) -> list[DepthStep]:
    """Each ε takes the nearest reading in its own stretch, as depth is relative to the class."""
    starts = [0.0, *(eps for eps, _ in ladder.crossings)]
    stretches = _stretch_of_each_reading(ladder)
    steps = []
    for stretch, start in enumerate(starts):
        eps = ladder.eps[stretches == stretch].tolist()
        depths = ladder.depth[stretches == stretch].tolist()
        if not eps:
            steps.append(DepthStep(start, None, math.nan))
            continue
        halfway = [(before + after) / 2 for before, after in pairwise(eps)]
        steps += map(DepthStep, [start, *halfway], eps, depths)
    return steps


def _classes_in_order(ladder: Ladder) -> list[int]:
    return [int(ladder.classes[0]), *(k for _, k in ladder.crossings)]


def _stretch_of_each_reading(ladder: Ladder) -> NDArray[np.intp]:
    """One that lies just on a crossing belongs to the side whose class it has."""
    crossings = [eps for eps, _ in ladder.crossings]
    before = np.searchsorted(crossings, ladder.eps, side="left")
    after = np.searchsorted(crossings, ladder.eps, side="right")
    is_past = np.take(_classes_in_order(ladder), after) == ladder.classes
    return np.where(is_past, after, before)
