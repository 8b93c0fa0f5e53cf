"""Turns an attack's perturbation into a checked upper bound on the nearest boundary."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from rayprobe.attacks.aimer import Aimer
from rayprobe.attacks.problem import places_of
from rayprobe.attacks.witnesses import keep_closer, nothing_found, witnesses
from rayprobe.common.errors import RayprobeError
from rayprobe.graph.gradients import NoGradient
from rayprobe.graph.network import Network
from rayprobe.plugging.choices import Choice, choose
from rayprobe.plugging.traits import traits_of
from rayprobe.rays.geometry import Rays, lead
from rayprobe.rays.provers.proof import Proof
from rayprobe.rays.results import Nearest
from rayprobe.rays.search import Search
from rayprobe.rays.threat import Threat, allowed
from rayprobe.rays.vectors import finite_rows

# The ray runs a little past the perturbation's end, where the rounding of another batch cannot undo
# its flip. The boundary is usually just short of the end, so that is where the search looks first.
_PAST_THE_END = 1.001
_FRACTIONS = torch.tensor([0.95, 1 / _PAST_THE_END, 1], dtype=torch.float64)
_SHARE_OF_THE_TOLERANCE = 0.25
_BEFORE_THE_END = 0.999  # A witness lies a little further on, and so is still within the budget.
_NEARLY_WITHIN = 0.9999  # A peer's change at the budget may be longer by its rounding.


def require_fine_precision(network: Network) -> None:
    """Refuses a model whose rounding would hide the flips that an attack looks for."""
    if network.half_precision is None:
        return
    name = str(network.half_precision).removeprefix("torch.")
    raise RayprobeError(
        f"The model computes in {name}, whose rounding stalls attacks and would make it look more "
        "robust than it is. Give it in float32: call .float() on it, and take any autocast out of "
        "its forward. For margins alone, use --attack none."
    )


def nearest_boundary(
    aimer: Aimer, threat: Threat, attack: Choice, x: Tensor, clean: Tensor, samples: Sequence[int]
) -> Nearest:
    """By an attack and those that it includes. An input that needs no change is at distance 0."""
    require_fine_precision(aimer.network)
    if traits_of(attack).needs_budgets:
        raise RayprobeError(
            f"The attack {attack.label!r} works at given budgets. Use `evaluate`, with `at`."
        )
    found = attacked(aimer, threat, attack, x, clean, samples)
    for name in traits_of(attack).includes:
        with suppress(NoGradient):
            included = attacked(aimer, threat, choose("attack", name), x, clean, samples)
            keep_closer(found, torch.arange(len(x)), included)

    prediction = clean.argmax(1)
    leads = lead(clean, prediction, threat.target)
    found.distance[leads <= 0] = 0
    is_at_target = leads < 0
    found.point[is_at_target] = x.cpu().double()[is_at_target]
    found.new_class[is_at_target] = prediction[is_at_target]
    found.direction[is_at_target] = 0
    return found


def attacked(
    aimer: Aimer, threat: Threat, attack: Choice, x: Tensor, clean: Tensor, samples: Sequence[int]
) -> Nearest:
    """Runs one attack, and finds a witness along each perturbation that it returns."""
    if traits_of(attack).minimises or not aimer.budgets:
        return _attacked_once(aimer, threat, attack, x, clean, samples)
    result = nothing_found(x)
    for budget in aimer.budgets:
        rows = places_of(~(result.distance <= budget))
        if len(rows):
            at_budget = replace(aimer, budgets=[budget])
            own = [samples[row] for row in rows.tolist()]
            found = _attacked_once(at_budget, threat[rows], attack, x[rows], clean[rows], own)
            keep_closer(result, rows, found)
    return result


def _attacked_once(
    aimer: Aimer, threat: Threat, attack: Choice, x: Tensor, clean: Tensor, samples: Sequence[int]
) -> Nearest:
    network = aimer.network
    result = nothing_found(x)
    x = x.cpu()
    can_flip = finite_rows(clean) & (lead(clean, clean.argmax(1), threat.target) >= 0)
    if not can_flip.any():
        return result
    for rows in can_flip.nonzero()[:, 0].split(network.pool_size):
        own_samples = [samples[row] for row in rows.tolist()]
        perturbation = aimer.aim(threat[rows], attack, x[rows], own_samples, clean=clean[rows]).u
        lengths = threat.distance(allowed(threat[rows], perturbation))
        is_usable = (lengths > 0) & lengths.isfinite() & finite_rows(perturbation)
        rows = rows[is_usable]
        if len(rows):
            rays = Rays(network, threat[rows], x[rows], perturbation[is_usable], clean[rows])
            flips = _flips_on(rays, lengths[is_usable], aimer)
            keep_closer(result, rows, witnesses(rays, flips))
    return result


def _flips_on(rays: Rays, lengths: Tensor, aimer: Aimer) -> Tensor:
    """Where no distance is wanted, a change that is well across within every budget is enough."""
    if aimer.curve:
        return _first_flips(rays, lengths)
    nearly = _BEFORE_THE_END * lengths
    is_across = rays.lead(rays.rows, rays.logits(rays.rows, nearly)) < 0
    is_enough = is_across & (lengths <= min(aimer.budgets, default=torch.inf) / _NEARLY_WITHIN)
    return nearly.where(is_enough, _first_flips(rays, lengths.masked_fill(is_enough, 0)))


def _first_flips(rays: Rays, lengths: Tensor) -> Tensor:
    """On each perturbation's ray, a point that is just past the boundary; NaN if none is."""
    search = Search(Proof(rays), _PAST_THE_END * lengths)
    search.sweep(_FRACTIONS, all_crossings=False)
    search.narrow(all_crossings=False, share=_SHARE_OF_THE_TOLERANCE)
    return search.first_seen()
