"""Packs numbers and pictures into small JSON values, for the report's script."""

import base64
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rayprobe.results.arrays import RayArrays

Json = dict[str, Any]

_LARGEST_PICTURE = 3 * 512 * 512


def or_none(value: float) -> float | None:
    """JSON has no infinity or NaN."""
    return float(value) if math.isfinite(value) else None


def rounded(values: Iterable[Any]) -> list[float | None]:
    return [or_none(float(f"{value:.5g}")) for value in values]


def in_levels(values: NDArray[Any], kind: type[np.uint8] | type[np.uint16]) -> Json:
    """As whole numbers that run from its least value to its greatest."""
    numbers = np.nan_to_num(values.astype(np.float64))
    low = float(numbers.min())
    high = float(numbers.max())
    shares = (numbers - low) / ((high - low) or 1)
    levels = np.round(shares * np.iinfo(kind).max).astype(np.dtype(kind).newbyteorder("<"))
    return _packed(levels, low, high)


def _packed(levels: NDArray[Any], low: float, high: float) -> Json:
    data = base64.b64encode(levels.tobytes()).decode()
    return {"shape": levels.shape, "low": low, "high": high, "data": data}


def picture(stored: RayArrays, name: str, input_shape: Sequence[int]) -> Json:
    """At its own size, if the run kept both the input and the ray so. Otherwise its preview."""
    points = stored.points
    if {"x", "u", name} <= points.keys() and points[name].size <= _LARGEST_PICTURE:
        low, high = points[f"{name}_range"][0].tolist()
        return _packed(points[name][0], low, high)
    values = stored.arrays[name][0]
    if values.ndim == 1:  # A table's features differ too much in size to share one scale.
        return {"shape": values.shape, "values": np.nan_to_num(values).tolist()}
    is_shrunk = values.shape != tuple(input_shape)
    return in_levels(values, np.uint8 if is_shrunk else np.uint16)
