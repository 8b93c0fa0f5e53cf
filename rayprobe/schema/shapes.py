"""Tells pictures from other inputs by their shape."""

from collections.abc import Sequence

PREVIEW_VALUES = 1024
"""The most values that a report shows of an input that is no picture."""

# With no axis for channels, a picture has the form of a sequence of embeddings. Those are long,
# or at least 128 wide in steps of 64, while digits and faces are small and nearly square.
_LEAST_SIDE = 16
_LEAST_EMBEDDING_WIDTH = 128
_STEP_OF_WIDTHS = 64
_MOST_ELONGATED = 1.5


def is_picture(shape: Sequence[int]) -> bool:
    if len(shape) == 3:
        channels, height, width = shape
        return channels in (1, 3) and min(height, width) > 1
    if len(shape) != 2 or min(shape) < _LEAST_SIDE:
        return False
    short, long = sorted(shape)
    if long >= _LEAST_EMBEDDING_WIDTH:
        return short == long and long % _STEP_OF_WIDTHS != 0
    return long <= _MOST_ELONGATED * short
