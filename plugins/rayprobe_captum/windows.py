"""The windows that occlusion slides over an input."""

import math
from collections.abc import Sequence

from rayprobe import RayprobeError

Extent = int | tuple[int, ...] | None
_DEFAULT_PASSES = 256


def require_extent(option: str, extent: Extent) -> None:
    sizes = extent if isinstance(extent, tuple | list) else [extent]
    if extent is not None and not (sizes and all(type(n) is int and n > 0 for n in sizes)):
        raise RayprobeError(f"Option {option!r} must hold positive integers, not {extent!r}.")


def layout(
    shape: Sequence[int], window: Extent, stride: Extent
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The window and stride on every axis of one input. Of several axes, the first is channels."""
    channels = tuple(shape[:1]) if len(shape) > 1 else ()
    spatial = shape[len(channels) :]

    def on_every_axis(option: str, extent: int | Sequence[int]) -> tuple[int, ...]:
        sizes = (extent,) * len(spatial) if isinstance(extent, int) else tuple(extent)
        if len(sizes) not in (len(spatial), len(shape)):
            raise RayprobeError(f"The {option} {extent} does not fit inputs of shape {shape}.")
        return sizes if len(sizes) == len(shape) else channels + sizes

    if window is None:
        positions = round(_DEFAULT_PASSES ** (1 / len(spatial)))
        steps = [math.ceil(size / positions) for size in spatial]
        window = tuple(1 if step == 1 else 2 * step for step in steps)
    windows = on_every_axis("window", window)
    if any(width > size for width, size in zip(windows, shape, strict=True)):
        raise RayprobeError(f"The window {windows} is larger than inputs of shape {shape}.")
    if stride is None:
        return windows, tuple(max(1, width // 2) for width in windows)
    strides = on_every_axis("stride", stride)
    if any(size > width < step for size, width, step in zip(shape, windows, strides, strict=True)):
        raise RayprobeError(f"The stride {strides} would leave gaps between windows {windows}.")
    return windows, strides
