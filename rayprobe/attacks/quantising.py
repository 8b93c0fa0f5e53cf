"""Finds adversarial points that survive being saved as 8-bit pictures."""

import torch
from torch import Tensor

from rayprobe.attacks.nearest import flips
from rayprobe.graph.network import Network
from rayprobe.rays.threat import Threat
from rayprobe.rays.vectors import per_row

_GROWTH = (1, 1.03, 1.1, 1.3, 2, 4, 16, 64, 256)
_BISECTIONS = 3


def from_bytes(levels: Tensor, low: float, high: float) -> Tensor:
    return low + (high - low) * (levels.float() / 255)


def quantised(
    network: Network, threat: Threat, x: Tensor, points: Tensor, leader: Tensor
) -> tuple[Tensor, Tensor]:
    """For each witness, bytes that the module still puts across, and their distance; NaN if none.

    Rounding undoes a small perturbation. Stretching it first lets its largest values move a level.
    """
    assert threat.box is not None
    low, high = map(float, threat.box)
    x = x.double()
    levels = torch.zeros(x.shape, dtype=torch.uint8)
    distance = torch.full((len(x),), torch.inf, dtype=torch.float64)
    fails = torch.zeros_like(distance)
    works = torch.full_like(distance, torch.inf)

    def attempt(rows: Tensor, stretch: Tensor) -> None:
        if not len(rows):
            return
        moved = x[rows].lerp(points[rows], per_row(stretch, x))
        candidates = (255 * (moved - low) / (high - low)).round().clamp(0, 255).byte()
        read_back = from_bytes(candidates, low, high)
        part = threat[rows]
        succeeds = flips(network, part, read_back, leader[rows])[1]
        change = read_back.double() - x[rows]
        if (
            part.mask is not None
        ):  # An input that is not itself 8-bit cannot keep its masked values.
            succeeds &= (change.where(~part.mask, 0).flatten(1).abs() < 1e-6 * (high - low)).all(1)
        closer = succeeds & (part.distance(change) < distance[rows])
        levels[rows[closer]] = candidates[closer]
        distance[rows[closer]] = part.distance(change)[closer]
        works[rows[succeeds]] = stretch[succeeds]
        fails[rows[~succeeds]] = stretch[~succeeds]

    for stretch in _GROWTH:
        rows = works.isinf().nonzero()[:, 0]
        attempt(rows, torch.full((len(rows),), stretch, dtype=torch.float64))
    for _ in range(_BISECTIONS):
        rows = (works.isfinite() & (fails > 0) & (works > 1.04 * fails)).nonzero()[:, 0]
        attempt(rows, (works * fails).sqrt()[rows])
    return levels, distance.where(distance.isfinite(), torch.nan)
