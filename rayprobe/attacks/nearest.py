"""Turns an attack's perturbation into a checked upper bound on the nearest boundary."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields

import torch
from torch import Tensor

from rayprobe.attacks.aiming import Scene, choose_attack
from rayprobe.graph.network import Network, NoGradient
from rayprobe.plugging.choices import Choice
from rayprobe.rays.effort import NO_PROOF
from rayprobe.rays.geometry import Rays, lead
from rayprobe.rays.measure import Grid, measure
from rayprobe.rays.results import Nearest
from rayprobe.rays.search import Search
from rayprobe.rays.threat import Threat, allowed
from rayprobe.rays.vectors import finite_rows, per_row

# The boundary is usually just short of the perturbation's end. The last point is a little past
# the end, where the rounding of another batch cannot undo the flip.
_FRACTIONS = torch.tensor([0.95, 1 / 1.001, 1], dtype=torch.float64)
_ROUNDING = 16 * torch.finfo(torch.float32).eps  # As a share of the leading logits.


def nothing_found(x: Tensor) -> Nearest:
    unknown = torch.full(x.shape, torch.nan, dtype=torch.float64)
    distance = torch.full((len(x),), torch.nan, dtype=torch.float64)
    return Nearest(distance, unknown, torch.full((len(x),), -1), unknown.clone())


def keep_closer(kept: Nearest, rows: Tensor, other: Nearest) -> Tensor:
    """Takes from `other`, which is about `rows`, what is closer. Gives the rows that changed."""
    closer = other.distance < kept.distance[rows].nan_to_num(torch.inf)
    for field in fields(Nearest):
        getattr(kept, field.name)[rows[closer]] = getattr(other, field.name)[closer]
    return rows[closer]


def nearest_boundary(
    scene: Scene, threat: Threat, attack: Choice, x: Tensor, clean: Tensor, samples: Sequence[int]
) -> Nearest:
    """An input on the boundary, or already in its target, is at distance 0."""
    found = attacked(scene, threat, attack, x, clean, samples)
    if getattr(attack.value, "beside_deepfool", False):
        with suppress(NoGradient):
            deepfool = attacked(scene, threat, choose_attack("deepfool"), x, clean, samples)
            keep_closer(found, torch.arange(len(x)), deepfool)
    leads = lead(clean, clean.argmax(1), threat.target)
    found.distance[leads <= 0] = 0
    there = leads < 0
    found.point[there] = x.cpu().double()[there]
    found.new_class[there] = clean.argmax(1)[there]
    found.direction[there] = 0
    return found


def attacked(
    scene: Scene, threat: Threat, attack: Choice, x: Tensor, clean: Tensor, samples: Sequence[int]
) -> Nearest:
    network = scene.network
    result = nothing_found(x)
    x = x.cpu()
    usable = (finite_rows(clean) & (lead(clean, clean.argmax(1), threat.target) >= 0)).nonzero()[
        :, 0
    ]
    for rows in usable.split(network.group_size) if len(usable) else ():
        perturbation, _ = scene.aim(
            threat[rows], attack, x[rows], [samples[row] for row in rows.tolist()]
        )
        lengths = threat.distance(allowed(threat[rows], perturbation))
        found = (lengths > 0) & lengths.isfinite() & finite_rows(perturbation)
        if not len(rows := rows[found]):
            continue
        rays = Rays(network, threat[rows], x[rows], perturbation[found], clean[rows])
        look = _Seen(_FRACTIONS, share=0.25)
        measure(rays, 1.001 * lengths[found], NO_PROOF, look)
        keep_closer(result, rows, witnesses(rays, look.eps))
    return result


class _Seen(Grid):
    """Keeps the first point that was evaluated past each boundary."""

    def settle(self, search: Search) -> None:
        self.eps, _ = search.first_seen()


def flips(
    network: Network, threat: Threat, points: Tensor, leader: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """By the user's own module: whether each point succeeds, whether clear of rounding,
    its class."""
    logits = torch.cat(
        [network.module(network.place(part)).cpu() for part in points.split(network.batch_size)]
    ).double()
    leads = lead(logits, leader, threat.target)
    size = logits.topk(2).values.abs().amax(1)
    succeeds = (leads < 0) & finite_rows(logits)
    return succeeds, succeeds & (leads < -_ROUNDING * size), logits.argmax(1)


def witnesses(rays: Rays, eps: Tensor) -> Nearest:
    """A point just past each finite `eps` that the module itself puts across the boundary.

    A point that is across by rounding alone could be undone by a caller's. The shallower the
    crossing, the further a point must go. One that is not clear is kept only if none further is.
    """
    result = nothing_found(rays.x)
    x = rays.x.cpu().double()
    pending = eps.isfinite().nonzero()[:, 0]
    for share in (0.25, 1, 4, 0):
        if not share:  # The flip may be narrower than any of those steps.
            pending = pending[result.new_class[pending] < 0]
        if not len(pending):
            break
        points = rays.at(pending, eps[pending] + share * rays.tolerance(pending, eps[pending]))
        points = rays.network.place(points).cpu().double()
        succeeds, is_clear, classes = flips(
            rays.network, rays.threat[pending], points, rays.prediction[pending]
        )
        result.point[pending[succeeds]] = points[succeeds]
        result.new_class[pending[succeeds]] = classes[succeeds]
        pending = pending[~is_clear]
    result.distance[:] = rays.threat.distance(result.point - x)
    result.direction[:] = (result.point - x) / per_row(result.distance, x)
    return result
