"""Checks, on a few inputs, whether gradients can be trusted to find the nearest boundary."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from rayprobe.attacks.aimer import Aimer
from rayprobe.attacks.best import WIDEST_TURN, Best
from rayprobe.attacks.other_classes import from_another_class
from rayprobe.attacks.problem import Problem, Shortest
from rayprobe.attacks.squares import square_search
from rayprobe.attacks.strong import first_steps
from rayprobe.attacks.surrogates import (
    gradient_at_start,
    gradient_is_not_finite,
    gradient_understates,
    through_rounding,
)
from rayprobe.attacks.turns import polish, schedule
from rayprobe.graph.gradients import NoGradient
from rayprobe.rays.norms import EUCLIDEAN
from rayprobe.rays.results import Nearest
from rayprobe.rays.threat import Threat, norm_of
from rayprobe.rays.vectors import dot, norms
from rayprobe.schema.run import MaskingSigns

# Set so that `madry_tiny` shows the signs, and `resnet2b` and LeNet do not.
_MUCH_NEARER = 0.8
_QUERIES = 192
_RESTART_STEPS = 30
_RESTART_STEPS_FOR_MANY_FEATURES = 12

# A perturbation that meets the boundary at a glancing angle has probably overshot. That is checked
# on a few inputs, and `best` is asked about the worst of them.
_INPUTS_TO_GLANCE_AT = 8
_GLANCING = 0.25  # The share of the steepest slope that is left along the perturbation.
_STEPS_OF_A_GLANCE = 8
_LAST_TURN_OF_A_GLANCE = 0.3
_PLAINLY_NEARER = 0.5


def _posed(aimer: Aimer, threat: Threat, x: Tensor, samples: Sequence[int]) -> Problem:
    generators = [torch.Generator().manual_seed(sample) for sample in samples]
    return Problem(aimer.network.place(x), aimer.context(threat, x, samples, generators))


def _by_best(whole: Problem, part: Problem) -> Shortest:
    shortest = Shortest(whole)
    Best().search(part, shortest)
    return shortest


@torch.no_grad()
def masking_signs(aimer: Aimer, threat: Threat, x: Tensor, samples: Sequence[int]) -> MaskingSigns:
    """On how many of these inputs each sign of masked gradients shows."""
    # Masking belongs to the gradients, and restarts show it most plainly in L2, whatever the norm.
    whole = _posed(aimer, replace(threat, norm=EUCLIDEAN), x, samples)
    gradient = gradient_at_start(whole)
    has_gradient = norms(gradient) > 0
    signs = MaskingSigns(
        inputs=len(x),
        zero_gradient=int((~has_gradient).sum()),
        not_finite=int((gradient_is_not_finite(whole, gradient) & has_gradient).sum()),
        flat=_count_flat(whole[~has_gradient]),
        restarts=0,
        gradient_free=0,
    )
    if not aimer.curve:  # Only the budgets matter then, and an input that falls misleads nobody.
        has_gradient &= _survives_a_few_steps(_posed(aimer, threat, x, samples))
    problem = whole[has_gradient]
    if not len(problem):
        return signs
    is_beaten_without_gradients = gradient_understates(problem, gradient[has_gradient])
    if problem.context.random:  # The other signs compare distances, which luck would decide.
        return signs.having(gradient_free=int(is_beaten_without_gradients.sum()))

    steps = _RESTART_STEPS_FOR_MANY_FEATURES if problem.has_many_features else _RESTART_STEPS
    by_restart = from_another_class(problem, Shortest(whole), attempt=0, steps=steps)
    by_best = _by_best(whole, problem).length(problem)
    if norm_of(threat).limits_each_feature and not whole.has_many_features:
        in_own_norm = _posed(aimer, threat, x, samples)
        is_beaten_without_gradients |= _squares_beat_best(in_own_norm, has_gradient)
    return signs.having(
        restarts=int((by_restart < _MUCH_NEARER * by_best).sum()),
        gradient_free=int(is_beaten_without_gradients.sum()),
    )


def _count_flat(problem: Problem) -> int:
    if not len(problem):
        return 0
    gradient = gradient_at_start(problem.with_gradients(through_rounding))
    return int((norms(gradient) == 0).sum())


def _survives_a_few_steps(problem: Problem) -> Tensor:
    shortest = Shortest(problem)
    with suppress(NoGradient):
        first_steps(problem, shortest)
    return shortest.length(problem).isinf()


def _squares_beat_best(whole: Problem, rows: Tensor) -> Tensor:
    """For each of `rows`, whether a short random search flips it well inside `best`'s distance."""
    problem = whole[rows]
    by_best = _by_best(whole, problem)
    by_squares = Shortest(whole)
    flipped = problem[by_best.length(problem).isfinite()]
    if len(flipped):
        start = _MUCH_NEARER * by_best.z(flipped)
        radius = _MUCH_NEARER * by_best.length(flipped)
        square_search(flipped, by_squares, start, radius, _QUERIES)
    return by_squares.length(problem).isfinite()


@torch.no_grad()
def overshoot(aimer: Aimer, threat: Threat, x: Tensor, found: Nearest) -> float | None:
    """By what factor one of these distances is too long, if a few turns show that it is."""
    pools = aimer.network.pools
    return pools.retried(lambda: _overshoot(aimer, threat, x, found), _INPUTS_TO_GLANCE_AT)


def _overshoot(aimer: Aimer, threat: Threat, x: Tensor, found: Nearest) -> float | None:
    count = min(_INPUTS_TO_GLANCE_AT, aimer.network.pools.now)
    rows = (found.distance > 0).nonzero()[:count, 0]
    if not len(rows):
        return None
    x = x.cpu()[rows]
    whole = _posed(aimer, threat[rows], x, rows.tolist())
    z = whole.scaled(aimer.network.place(found.point[rows] - x))
    try:
        logits, pullback = whole.linearise(z)
        gradient = pullback(whole.contrast(logits, None))
    except NoGradient:
        return None
    # Only features that are free to move count towards the steepest slope.
    can_move = whole.inside(whole.norm.steepest(gradient)) != 0
    steepest = whole.norm.dual(gradient * can_move)
    share = (dot(gradient, z) / (steepest * whole.norm.length(z))).nan_to_num(nan=1)
    if share.min() > _GLANCING:
        return None
    worst = whole[share.argmin()[None]]
    shortest = Shortest(whole)
    turns = schedule(WIDEST_TURN, _LAST_TURN_OF_A_GLANCE, _STEPS_OF_A_GLANCE)
    polish(worst, shortest, z[worst.rows], None, turns)
    nearer = float(shortest.length(worst))
    distance = float(found.distance[rows[int(worst.rows)]])
    if nearer > _PLAINLY_NEARER * distance:
        return None
    return distance / nearer
