"""Tells pictures from other inputs by their shape."""

from collections.abc import Sequence

PREVIEW_VALUES = 1024
"""The most values that a report shows of an input that is no picture."""

_LEAST_SIDE = 16  # Of a picture that has no axis for channels.
_MOST_ELONGATED = 4


def is_picture(shape: Sequence[int]) -> bool:
    if len(shape) == 3:
        channels, height, width = shape
        return channels in (1, 3) and min(height, width) > 1
    if len(shape) == 2:
        return min(shape) >= _LEAST_SIDE and max(shape) <= _MOST_ELONGATED * min(shape)
    return False
