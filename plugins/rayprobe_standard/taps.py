"""Ways to turn a layer's output into a probe's features."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from rayprobe import RayprobeError

_AVERAGE: dict[int, Callable[..., Tensor]] = {
    1: functional.adaptive_avg_pool1d,
    2: functional.adaptive_avg_pool2d,
    3: functional.adaptive_avg_pool3d,
}


def flatten(activation: Tensor) -> Tensor:
    """Every unit."""
    # Convolutions run channels-last, and reading them in that order needs no copy.
    ordered = activation.movedim(1, -1) if activation.ndim > 2 else activation
    return ordered.reshape(len(activation), -1)


@dataclass
class Pool:
    """Every unit of a narrow layer; of a wide one, each channel's mean over a coarse grid."""

    size: int = 2
    max_features: int = 4096
    channel_axis: int = 1

    def __post_init__(self) -> None:
        if self.size < 1:
            raise RayprobeError(f"The pool's size must be at least 1, not {self.size}.")

    def __call__(self, activation: Tensor) -> Tensor:
        axes = activation.ndim - 2
        if activation[0].numel() <= self.max_features or axes not in _AVERAGE:
            return flatten(activation)
        by_channel = activation.movedim(self.channel_axis, 1)
        grid = [min(self.size, length) for length in by_channel.shape[2:]]
        if by_channel.is_cpu or by_channel.is_cuda:
            return flatten(_AVERAGE[axes](by_channel, grid))
        # MPS refuses a grid that does not divide the map, so each axis is averaged by slices.
        for axis, cells in enumerate(grid, 2):
            length = by_channel.shape[axis]
            ends = [
                (cell * length // cells, -(-(cell + 1) * length // cells)) for cell in range(cells)
            ]
            by_channel = torch.cat(
                [by_channel.narrow(axis, a, b - a).mean(axis, True) for a, b in ends], axis
            )
        return flatten(by_channel)
