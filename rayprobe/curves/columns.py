"""A table's curves: each column alone, up and down, in its own units."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.curves.corruption import Corruption

_DEVIATIONS = (0.1, 0.25, 0.5, 1, 2)  # The five severities.


@dataclass(frozen=True)
class _Column:
    place: int

    def __call__(self, x: Tensor, change: Tensor) -> Tensor:
        moved = x.clone()
        moved[:, self.place] += change
        return moved

    def line(self, x: Tensor) -> tuple[Tensor, None]:
        slope = torch.zeros_like(x)
        slope[:, self.place] = 1
        return slope, None


def column_curves(
    names: Sequence[str], ranges: Sequence[float], deviations: Sequence[float]
) -> dict[str, Corruption]:
    """By name, for the columns that vary. Each reaches as far as its range is wide."""
    curves = {}
    for place, (name, across, deviation) in enumerate(zip(names, ranges, deviations, strict=True)):
        if not across > 0:
            continue
        column = _Column(place)
        severities = [times * deviation for times in _DEVIATIONS]
        curves[name] = Corruption(
            column,
            name=name,
            end=max(across, *severities),
            both_ways=True,
            severities=severities,
            wording=f"a change of {{}} in {name}",
            line=column.line,
        )
    return curves
