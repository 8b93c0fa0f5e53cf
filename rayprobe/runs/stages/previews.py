"""Keeps small copies of inputs and directions, for the report."""

import math
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional

from rayprobe.schema.shapes import PREVIEW_VALUES, is_picture
from rayprobe.store.entries import Entry

_LARGEST_SIDE = 96
_LARGEST_HALF = 6e4  # Just under the largest float16.
_TOP_LEVEL = 255


def add_preview(entry: Entry[Any], name: str, values: Tensor, keeps_full_size: bool) -> None:
    """A large picture is averaged down. It may also be kept at its own size, in 8 bits."""
    if not is_picture(values.shape):
        entry.arrays[name] = values.flatten()[:PREVIEW_VALUES].float()[None].numpy()
        return
    step = math.ceil(max(values.shape[-2:]) / _LARGEST_SIDE)
    planes = values.float().reshape(-1, *values.shape[-2:])
    small = functional.avg_pool2d(planes, step, ceil_mode=True)
    small = small.reshape(*values.shape[:-2], *small.shape[-2:])
    entry.arrays[name] = small.clamp(-_LARGEST_HALF, _LARGEST_HALF).half()[None].numpy()
    if keeps_full_size and step > 1:
        low = float(values.min())
        high = float(values.max())
        levels = (_TOP_LEVEL * (values - low) / ((high - low) or 1)).round().byte()
        entry.points[name] = levels[None].numpy()
        entry.points[f"{name}_range"] = np.array([[low, high]])
