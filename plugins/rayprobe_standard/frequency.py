"""Directions within a band of the cosine transform (Ortiz-Jiménez et al. 2020)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe import Context, RayprobeError


def cosines(size: int) -> Tensor:
    """The orthonormal DCT-II, with a row for each frequency."""
    places = torch.arange(size, dtype=torch.float64)
    rows = (math.pi * (places + 0.5) * places[:, None] / size).cos()
    return rows / rows.norm(dim=1, keepdim=True)


@dataclass
class Frequency:
    """A random ray within a band or, with `attack`, the way to the nearest boundary within it.

    A coefficient's frequency is the higher of its two, as a share of the highest. The band holds
    those from `low` up to, but not including, `high`.
    """

    low: float = 0.0
    high: float = 0.25
    attack: str | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.low < self.high <= 1:
            raise RayprobeError(f"A band needs 0 ≤ low < high ≤ 1, not {self.low} and {self.high}.")
        self.random = self.attack is None

    def __call__(self, x: Tensor, context: Context) -> Tensor:
        # A picture has two axes to transform, and a signal one.
        sizes = x.shape[-2:] if x.ndim > 3 or (x.ndim == 3 and x.shape[1] > 4) else (1, x.shape[-1])
        down, across = (torch.arange(size) / size for size in sizes)
        level = torch.maximum(down[:, None], across)
        if not (kept := ((level >= self.low) & (level < self.high)).to(x)).any():
            raise RayprobeError(
                f"Inputs of shape {tuple(x.shape[1:])} have no frequency from {self.low} to "
                f"{self.high}."
            )
        rows, columns = (cosines(size).to(x.dtype).to(x.device) for size in sizes)

        def within(vectors: Tensor) -> Tensor:
            spectrum = rows @ vectors.reshape(-1, *sizes) @ columns.T
            return (rows.T @ (kept * spectrum) @ columns).reshape(vectors.shape)

        if self.attack:
            return context.attack(x, self.attack, subspace=within)
        draws = [torch.randn(x.shape[1:], generator=source) for source in context.generators]
        return context.threat.in_units(within(torch.stack(draws).to(x)))
