"""Lengthens stored witnesses to a budget, since points on a boundary transfer badly."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rayprobe.attacks.descent import JUST_INSIDE
from rayprobe.common.errors import RayprobeError
from rayprobe.results.reading import Results
from rayprobe.schema.shapes import PREVIEW_VALUES

_TOP_LEVEL = 255
_ON_A_LEVEL = 0.01  # In levels. It allows for the rounding of 8/255 in float32.


def stretched_points(
    results: Results, samples: Sequence[int], budget: float, in_levels: bool
) -> Iterator[tuple[int, NDArray[Any]]]:
    """Each sample with its point. Clipping may leave that short of the budget."""
    if results.record.has_flat_chunks:
        raise RayprobeError("An earlier release kept too little to stretch points. Run it again.")
    low, high = _bounds(results)
    witnesses = results.arrays.points(samples, "witness")
    inputs = results.arrays.points(samples, "input")
    for (sample, witness), (_, x) in zip(witnesses, inputs, strict=True):
        distance = results.inputs.witness_distance[sample]
        factor = 1.0
        if distance > 0:
            factor = budget / distance if in_levels else max(1, JUST_INSIDE * budget / distance)
        point = np.clip(x + factor * (witness - x), low, high).astype(x.dtype)
        yield sample, _levels(point, x, low, high) if in_levels else point


def _bounds(results: Results) -> tuple[Any, Any]:
    if results.settings.clip is None:
        return -math.inf, math.inf
    if results.settings.common_box is not None:
        return results.settings.common_box
    shape = results.record.model.input_shape
    stored = results.record.data.per_feature
    if stored is None or stored.low is None or stored.high is None:
        raise RayprobeError("Pictures can be stretched only if all their values share one range.")
    if math.prod(shape) > PREVIEW_VALUES:
        raise RayprobeError(f"A run keeps the bounds of only {PREVIEW_VALUES:,} single features.")
    return np.reshape(stored.low, shape), np.reshape(stored.high, shape)


def _levels(point: NDArray[Any], x: NDArray[Any], low: float, high: float) -> NDArray[Any]:
    """Rounded towards the input, so that no change grows past the budget."""
    levels = _TOP_LEVEL * (point - low) / (high - low)
    rounded = np.where(point > x, np.floor(levels + _ON_A_LEVEL), np.ceil(levels - _ON_A_LEVEL))
    return rounded.clip(0, _TOP_LEVEL).astype(np.uint8)
