"""Quicker ways to compute a few operations on a CPU.

A kernel gives `None` where it does not apply.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

aten = torch.ops.aten

_BLOCK = 4
_CACHED_VALUES = 2**18
# Below both of these, torch's own convolution in float64 is as quick. Measured on ResNet-18.
_MANY_PICTURES = 16
_LARGE_PICTURE = 100_000
_ROUNDS = (np.s_[..., ::2, :], np.s_[..., 1::2, :]), (np.s_[..., ::2], np.s_[..., 1::2])


def _linear(bias: Tensor, x: Tensor, columns: Tensor) -> Tensor | None:
    """As a 1×1 convolution over a row of pixels, for which oneDNN beats BLAS by up to 1.7 times."""
    worthwhile = x.is_cpu and x.dtype == torch.float32 and len(x) >= 64 and columns.numel() > 50_000
    if not worthwhile or bias.shape != columns.shape[1:] or not columns.T.is_contiguous():
        return None
    pixels = x.contiguous()[None, :, None].permute(0, 3, 1, 2)
    return functional.conv2d(pixels, columns.T[..., None, None], bias)[0, ..., 0].T


def _float64_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    _output_padding: Sequence[int],
    groups: int,
) -> Tensor | None:
    """A product for as many windows as fit the cache: of several pictures, or a strip of one.

    oneDNN has no float64, and torch's fallback takes up to three times as long.
    """
    plain = x.ndim == 4 and len(stride) == len(padding) == 2 and {*dilation, groups} == {1}
    if not (plain and x.is_cpu and x.dtype == torch.float64 and x.numel()) or transposed:
        return None
    if len(x) < _MANY_PICTURES and x[0].numel() < _LARGE_PICTURE:
        return None
    windows = x.permute(0, 2, 3, 1)
    if any(padding):
        windows = functional.pad(windows, [0, 0, *[padding[1]] * 2, *[padding[0]] * 2])
    for axis in (1, 2):
        windows = windows.unfold(axis, weight.shape[axis + 1], stride[axis - 1])
    # Channels vary fastest, so that each line of a window is one run of memory.
    windows = windows.permute(0, 1, 2, 4, 5, 3)
    rows = weight.permute(0, 2, 3, 1).flatten(1)
    pictures_at_once = max(1, _CACHED_VALUES // windows[0].numel())
    lines_at_once = max(1, _CACHED_VALUES // windows[0, 0].numel())
    result = x.new_empty(*windows.shape[:3], len(weight))
    for picture in range(0, len(x), pictures_at_once):
        for line in range(0, windows.shape[1], lines_at_once):
            part = np.s_[picture : picture + pictures_at_once, line : line + lines_at_once]
            result[part] = functional.linear(windows[part].flatten(3), rows, bias)
    return result.permute(0, 3, 1, 2)


def _is_tiled(
    x: Tensor, window: Any, stride: Any, padding: Any, dilation: Any, _ceil: bool
) -> bool:
    """Whether 2×2 windows cover `x` exactly once."""
    plain = {*window, *stride} == {2} and not any(padding) and set(dilation) == {1}
    return plain and x.is_cpu and not (x.shape[-1] % 2 or x.shape[-2] % 2)


def tiled_winners(x: Tensor, settings: Sequence[Any], *carried: Tensor) -> list[Tensor] | None:
    """Max pooling of `x`, then the entries of `carried` at the maxima, by two rounds of a knockout.

    torch's own pooling spends most of its time on indices, and gathering by them as much again.
    """
    if not _is_tiled(x, *settings):
        return None
    for even, odd in _ROUNDS:
        top = torch.maximum(x[even], x[odd])
        if carried:
            odd_wins = torch.gt(x[odd], x[even], out=torch.empty_like(top))
            carried = tuple(part[even].lerp(part[odd], odd_wins) for part in carried)
        x = top
    return [x, *carried]


def _tiled_maxima(x: Tensor, *settings: Any) -> Tensor | None:
    winners = tiled_winners(x, settings)
    return winners[0] if winners else None


KERNELS: dict[Any, Callable[..., Tensor | None]] = {
    aten.addmm.default: _linear,
    aten.convolution.default: _float64_convolution,
    aten.max_pool2d_with_indices.default: _tiled_maxima,
}
"""For an operation's first output, from its positional arguments."""


def transpose_grey_convolution(
    gradient: Tensor, weight: Tensor, padding: Sequence[int], size: Sequence[int]
) -> Tensor | None:
    """For one input channel and unit strides, where oneDNN would leave most vector lanes empty.

    The pixels of each 4×4 block are computed as the 16 channels of one strided convolution.
    """
    margins = [k - 1 - pad for k, pad in zip(weight.shape[2:], padding, strict=True)]
    if weight.shape[1] != 1 or min(margins) < 0 or any(side % _BLOCK for side in size):
        return None
    shifted = functional.pad(weight[:, 0], [_BLOCK - 1] * 4)
    for axis in (1, 2):
        shifted = shifted.unfold(axis, weight.shape[axis + 1] + _BLOCK - 1, 1)
    kernel = shifted.flip(3, 4).flatten(1, 2).transpose(0, 1)
    blocks = functional.conv2d(gradient, kernel, stride=_BLOCK, padding=margins)
    return functional.pixel_shuffle(blocks, _BLOCK)


def memory_order(x: Tensor) -> list[int]:
    """The first axis, then the others from the widest stride to the narrowest."""
    return [0, *sorted(range(1, x.ndim), key=lambda axis: -x.stride()[axis])]


def as_rows(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """A matrix with a row per input, and the way back. Neither copies a channels-last tensor."""
    axes = memory_order(x)
    shape = [x.shape[axis] for axis in axes[1:]]
    back = [axes.index(axis) for axis in range(x.ndim)]
    rows = x.permute(axes).reshape(len(x), x.shape[1:].numel())
    return rows, lambda rows: rows.reshape(len(rows), *shape).permute(back)


def between_rows(rows: Tensor, left: Tensor, weight: Tensor) -> Tensor:
    """Each of the rows `left`, moved `weight` of the way to the next. At 0 it is an exact copy."""
    moves = weight > 0
    if not rows.is_cpu:
        here, there = (
            rows.index_select(0, index.to(rows.device)) for index in (left, left + moves)
        )
        return here.lerp_(there, weight[:, None].to(rows.dtype).to(rows.device))
    # A weighted bag of one or two rows gathers and mixes in a single pass over memory.
    used = torch.stack([torch.ones_like(moves), moves], 1)
    sizes = 1 + moves
    return functional.embedding_bag(
        torch.stack([left, left + 1], 1)[used],
        rows,
        sizes.cumsum(0) - sizes,
        mode="sum",
        per_sample_weights=torch.stack([1 - weight, weight], 1)[used].to(rows.dtype),
    )


def unravelled(flat: Tensor, shape: Sequence[int]) -> list[Tensor]:
    coordinates: list[Tensor] = []
    for size in reversed(shape):
        coordinates.insert(0, flat % size)
        flat = flat // size
    return coordinates


def positive(x: Tensor) -> Tensor:
    """NumPy compares, and finds rare true values, several times as fast as torch does on a CPU."""
    return torch.from_numpy(x.numpy() > 0) if x.is_cpu else x > 0


def changes(rows: Tensor, joined: Tensor) -> tuple[Tensor, Tensor]:
    """The rows and columns at which a matrix differs from its next row, where the two are
    `joined`."""
    if not rows.is_cpu:
        found = ((rows[1:] != rows[:-1]) & joined.to(rows.device)[:, None]).nonzero()
        return found[:, 0], found[:, 1]
    differs = rows[1:].numpy() != rows[:-1].numpy()
    differs[~joined.numpy()] = False
    flat = torch.from_numpy(np.flatnonzero(differs))
    return flat // rows.shape[1], flat % rows.shape[1]
