"""Turns an attack's perturbation into a checked upper bound on the nearest boundary."""

from typing import Any

import torch
from torch import Tensor

from rayprobe.errors import RayprobeError, suggest
from rayprobe.graph.network import Network
from rayprobe.options import configure
from rayprobe.rays.attacks import METHODS
from rayprobe.rays.geometry import Bounds, Rays, finite_rows, norms
from rayprobe.rays.proof import Proof
from rayprobe.rays.results import Nearest
from rayprobe.rays.search import Search

# The boundary is usually just short of the perturbation's end. The last point is a little past
# the end, where the rounding of another batch cannot undo the flip.
_FRACTIONS = torch.tensor([0.5, 0.9, 0.98, 1 / 1.001, 1], dtype=torch.float64)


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
    flips = new_class >= 0
    result.distance[rows[flips]], result.new_class[rows[flips]] = eps[flips], new_class[flips]
    result.direction[rows[flips]] = rays.u[flips]
    best, second = clean.topk(2).values.T
    result.distance[best == second] = 0
    return result
