"""Finds points that the user's own module puts across the boundary. No attack is trusted."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.graph.network import Network
from rayprobe.rays.geometry import NO_CLASS, Rays, lead
from rayprobe.rays.results import Nearest
from rayprobe.rays.threat import Threat
from rayprobe.rays.vectors import finite_rows, per_row

_ROUNDING = 16 * torch.finfo(torch.float32).eps  # As a share of the leading logits.
# How far past a crossing a witness is sought, in tolerances. The shallower the crossing, the
# further a point must go to be clear of rounding.
_STEPS_FOR_A_CLEAR_FLIP = (0.25, 1, 4)
# Where none of those flips at all, the flip may be narrower than they are. Or an input with a large
# offset may be so coarse in float32 that they did not move it.
_STEPS_FOR_ANY_FLIP = (0, 32, 256, 2048)


@dataclass(frozen=True)
class Flips:
    """What the user's own module makes of some points.

    Attributes:
        has_flipped: Whether each is across the boundary.
        is_clear: Whether it is across by more than rounding, so that no other batch can undo it.
        classes: The class of each.
    """

    has_flipped: Tensor
    is_clear: Tensor
    classes: Tensor


def check_flips(network: Network, threat: Threat, points: Tensor, leader: Tensor) -> Flips:
    logits = network.own_logits(points).cpu().double()
    leads = lead(logits, leader, threat.target)
    size = logits.topk(2).values.abs().amax(1)
    has_flipped = (leads < 0) & finite_rows(logits)
    return Flips(has_flipped, has_flipped & (leads < -_ROUNDING * size), logits.argmax(1))


def nothing_found(x: Tensor) -> Nearest:
    return Nearest(
        distance=torch.full((len(x),), torch.nan, dtype=torch.float64),
        direction=torch.full(x.shape, torch.nan, dtype=torch.float64),
        new_class=torch.full((len(x),), NO_CLASS),
        point=torch.full(x.shape, torch.nan, dtype=torch.float64),
    )


def keep_closer(kept: Nearest, rows: Tensor, other: Nearest) -> None:
    """Takes into `kept` what is closer in `other`, which has an entry for each of `rows`."""
    is_closer = other.distance < kept.distance[rows].nan_to_num(nan=torch.inf)
    closer = rows[is_closer]
    kept.distance[closer] = other.distance[is_closer]
    kept.direction[closer] = other.direction[is_closer]
    kept.new_class[closer] = other.new_class[is_closer]
    kept.point[closer] = other.point[is_closer]


def witnesses(rays: Rays, eps: Tensor) -> Nearest:
    """A point just past each finite `eps` that the module itself puts across the boundary.

    A point that is across by rounding alone is kept only if none further on is clear.
    """
    result = nothing_found(rays.x)

    def try_past(rows: Tensor, tolerances: float) -> Flips:
        further = eps[rows] + tolerances * rays.tolerance(rows, eps[rows])
        points = rays.network.place(rays.at(rows, further)).cpu().double()
        flips = check_flips(rays.network, rays.threat[rows], points, rays.prediction[rows])
        flipped = rows[flips.has_flipped]
        result.point[flipped] = points[flips.has_flipped]
        result.new_class[flipped] = flips.classes[flips.has_flipped]
        return flips

    pending = eps.isfinite().nonzero()[:, 0]
    for tolerances in _STEPS_FOR_A_CLEAR_FLIP:
        if len(pending):
            pending = pending[~try_past(pending, tolerances).is_clear]
    for tolerances in _STEPS_FOR_ANY_FLIP:
        pending = pending[result.new_class[pending] == NO_CLASS]
        if len(pending):
            try_past(pending, tolerances)

    change = result.point - rays.x.cpu().double()
    result.distance[:] = rays.threat.distance(change)
    result.direction[:] = change / per_row(result.distance, change)
    return result
