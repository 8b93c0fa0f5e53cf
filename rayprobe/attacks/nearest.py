"""Turns an attack's perturbation into a checked upper bound on the nearest boundary."""

from typing import Any

import torch
from torch import Tensor

from rayprobe.attacks.searches import METHODS
from rayprobe.errors import RayprobeError, suggest
from rayprobe.graph.network import Network
from rayprobe.options import configure
from rayprobe.rays.geometry import Bounds, Rays, finite_rows, norms, tolerance, unit
from rayprobe.rays.proof import Proof
from rayprobe.rays.results import Nearest
from rayprobe.rays.search import Search, classify

# The boundary is usually just short of the perturbation's end. The last point is a little past
# the end, where the rounding of another batch cannot undo the flip.
_FRACTIONS = torch.tensor([0.95, 1 / 1.001, 1], dtype=torch.float64)
_ROUNDING = 16 * torch.finfo(torch.float32).eps  # As a share of the largest logit.


def attack(network: Network, bounds: Bounds, x: Tensor, method: str, **options: Any) -> Tensor:
    """Perturbations that change the class of each input; NaN where none was found."""
    if method not in METHODS:
        raise RayprobeError(f"There is no method {method!r}. {suggest(method, METHODS)}")
    search = configure(f"method {method!r}", METHODS[method], options)
    groups = network.place(x).split(network.group_size)
    return torch.cat([search(network, group, bounds) for group in groups])


def nearest_boundary(
    network: Network, bounds: Bounds, x: Tensor, clean: Tensor, method: str, **options: Any
) -> Nearest:
    result = Nearest(
        torch.full((len(x),), torch.nan, dtype=torch.float64),
        torch.full(x.shape, torch.nan, dtype=torch.float64),
        torch.full((len(x),), -1),
    )
    rows = finite_rows(clean).nonzero()[:, 0]
    if not len(rows):
        return result
    perturbation = attack(network, bounds, x[rows], method, **options).cpu().double()
    found = norms(perturbation) > 0
    rows, perturbation = rows[found], perturbation[found]
    rays = Rays(network, x[rows], perturbation, bounds)
    search = Search(rays, clean[rows], 1.001 * norms(perturbation), Proof.of_nothing(len(rays)))
    search.sweep(_FRACTIONS, every=False)
    search.narrow(every=False, share=0.25)
    eps, new_class = search.first_seen()
    flips = (new_class >= 0).nonzero()[:, 0]
    rows, eps, new_class = rows[flips], eps[flips], new_class[flips]
    eps = _clear_of_rounding(rays, flips, eps, new_class)
    direction = rays.u[flips]
    if bounds:  # The point that was evaluated is the clipped one.
        moved = rays.at(flips, eps, torch.float64).cpu() - rays.x[flips].cpu()
        eps, direction = norms(moved), unit(moved)
    result.distance[rows], result.direction[rows], result.new_class[rows] = (
        eps,
        direction,
        new_class,
    )
    best, second = clean.topk(2).values.T
    result.distance[best == second] = 0
    return result


def _clear_of_rounding(rays: Rays, rows: Tensor, eps: Tensor, new_class: Tensor) -> Tensor:
    """Moves on from points that may be across by rounding alone, which a caller's could undo.

    The shallower the crossing, the further a point must go.
    """
    cleared, pending = eps.clone(), torch.arange(len(rows))
    for share in (0.25, 1, 4):
        further = (eps + share * tolerance(eps))[pending]
        logits = rays.logits(rows[pending], further)
        holds = classify(logits) == new_class[pending]
        cleared[pending[holds]] = further[holds]
        first, second = logits.topk(2).values.T
        pending = pending[~holds | (first - second <= _ROUNDING * logits.abs().amax(1))]
    return cleared
