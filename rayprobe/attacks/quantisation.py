"""Finds adversarial points that survive being saved as 8-bit pictures.

Rounding undoes a small perturbation. Stretching it first lets its largest values move a level.
"""

import torch
from torch import Tensor

from rayprobe.attacks.witnesses import check_flips
from rayprobe.graph.network import Network
from rayprobe.rays.threat import Threat
from rayprobe.rays.vectors import per_row

_TOP_LEVEL = 255
_STRETCHES = (1, 1.03, 1.1, 1.3, 2, 4, 16, 64, 256)
_BISECTIONS = 3
_NEAR_ENOUGH = 1.04  # A stretch that works is not refined if it is this close to one that fails.
_UNCHANGED = 1e-6  # As a share of the range.


def from_bytes(levels: Tensor, low: float, high: float) -> Tensor:
    return low + (high - low) * (levels.float() / _TOP_LEVEL)


def quantised(
    network: Network, threat: Threat, x: Tensor, points: Tensor, leader: Tensor
) -> tuple[Tensor, Tensor]:
    """For each witness, bytes that the module still puts across, and their distance, or NaN."""
    trials = _Trials(network, threat, x.double(), points, leader)
    for stretch in _STRETCHES:
        rows = trials.least_working.isinf().nonzero()[:, 0]
        trials.attempt(rows, torch.full((len(rows),), stretch, dtype=torch.float64))
    for _ in range(_BISECTIONS):
        works = trials.least_working
        fails = trials.most_failing
        rows = (works.isfinite() & (fails > 0) & (works > _NEAR_ENOUGH * fails)).nonzero()[:, 0]
        trials.attempt(rows, (works * fails).sqrt()[rows])
    return trials.levels, trials.distance.where(trials.distance.isfinite(), torch.nan)


class _Trials:
    """The closest bytes so far for each input, and the stretches that worked and failed."""

    def __init__(
        self, network: Network, threat: Threat, x: Tensor, points: Tensor, leader: Tensor
    ) -> None:
        assert threat.box is not None
        self._network = network
        self._threat = threat
        self._x = x
        self._points = points
        self._leader = leader
        self._low = float(threat.box[0])
        self._high = float(threat.box[1])
        self.levels = torch.zeros(x.shape, dtype=torch.uint8)
        self.distance = torch.full((len(x),), torch.inf, dtype=torch.float64)
        self.least_working = torch.full_like(self.distance, torch.inf)
        self.most_failing = torch.zeros_like(self.distance)

    def attempt(self, rows: Tensor, stretch: Tensor) -> None:
        if not len(rows):
            return
        x = self._x[rows]
        threat = self._threat[rows]
        span = self._high - self._low
        stretched = x.lerp(self._points[rows], per_row(stretch, x))
        levels = (_TOP_LEVEL * (stretched - self._low) / span).round().clamp(0, _TOP_LEVEL).byte()
        read_back = from_bytes(levels, self._low, self._high)
        change = read_back.double() - x

        works = check_flips(self._network, threat, read_back, self._leader[rows]).is_clear
        if threat.mask is not None:
            # An input that is not itself in 8 bits cannot keep the values that are masked.
            forbidden = change.where(~threat.mask, 0).flatten(1)
            works &= (forbidden.abs() < _UNCHANGED * span).all(1)
        self.least_working[rows[works]] = stretch[works]
        self.most_failing[rows[~works]] = stretch[~works]

        distance = threat.distance(change)
        is_closer = works & (distance < self.distance[rows])
        self.levels[rows[is_closer]] = levels[is_closer]
        self.distance[rows[is_closer]] = distance[is_closer]
