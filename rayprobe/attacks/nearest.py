"""Turns an attack's perturbation into a checked upper bound on the nearest boundary."""

import torch
from torch import Tensor

from rayprobe.attacks.aiming import Scene
from rayprobe.options import Choice
from rayprobe.rays.effort import NO_PROOF
from rayprobe.rays.geometry import Rays, tolerance
from rayprobe.rays.measure import Grid, measure
from rayprobe.rays.results import Nearest
from rayprobe.rays.search import Search, classify
from rayprobe.rays.vectors import finite_rows, norms, unit

# The boundary is usually just short of the perturbation's end. The last point is a little past
# the end, where the rounding of another batch cannot undo the flip.
_FRACTIONS = torch.tensor([0.95, 1 / 1.001, 1], dtype=torch.float64)
_ROUNDING = 16 * torch.finfo(torch.float32).eps  # As a share of the largest logit.


def nearest_boundary(scene: Scene, x: Tensor, clean: Tensor, attack: Choice) -> Nearest:
    network, threat = scene.network, scene.threat
    result = Nearest(
        torch.full((len(x),), torch.nan, dtype=torch.float64),
        torch.full(x.shape, torch.nan, dtype=torch.float64),
        torch.full((len(x),), -1),
    )
    rows = finite_rows(clean).nonzero()[:, 0]
    if not len(rows):
        return result
    groups = rows.split(network.group_size)
    perturbation = torch.cat([scene.aim(attack, x[part], part.tolist())[0] for part in groups])
    found = norms(perturbation) > 0
    rows, perturbation = rows[found], perturbation[found]
    rays, seen = Rays(network, threat, x[rows], perturbation, clean[rows]), []

    def look(search: Search) -> None:
        Grid(_FRACTIONS, share=0.25, exact=False)(search)
        seen.extend(search.first_seen())

    measure(rays, 1.001 * threat.distance(perturbation), NO_PROOF, look)
    eps, new_class = seen
    flips = (new_class >= 0).nonzero()[:, 0]
    rows, eps, new_class = rows[flips], eps[flips], new_class[flips]
    eps = _clear_of_rounding(rays, flips, eps, new_class)
    direction = rays.u[flips]
    if threat.box:  # The point that was evaluated is the clipped one.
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
