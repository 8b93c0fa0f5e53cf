"""The classic attacks DeepFool and DDN, in any norm."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from rayprobe.attacks.problem import Problem, Shortest
from rayprobe.graph.gradients import Pullback
from rayprobe.plugging.interfaces import Context
from rayprobe.rays.geometry import without_class
from rayprobe.rays.vectors import dot, norms, per_row
from rayprobe.schema.values import COUNT, NOT_NEGATIVE, SHARE

# A step that lands exactly on the boundary is carried this much further, so that it crosses. It is
# a length, and at most a share of the step itself.
_NUDGE = 1e-4
_MOST_NUDGE_SHARE = 1.0
# DeepFool ranks a boundary that lies outside the box after all others, since it may bend into it.
_OUTSIDE_THE_BOX = 1e30
_LAST_RATE = 0.01  # DDN's steps shrink along a cosine to this share of the first, as in its paper.


@dataclass(frozen=True)
class LinearBoundaries:
    """By input and rival, the shortest move across the linearised boundary, and its length."""

    moves: Tensor
    lengths: Tensor


def linear_boundaries(
    problem: Problem, z: Tensor, logits: Tensor, pullback: Pullback, rivals: Tensor
) -> LinearBoundaries:
    """From the model as it was linearised at `z`. Each rival takes one backward pass."""
    moves = []
    lengths = []
    for rival in rivals.T:
        weights = problem.contrast(logits, rival)
        gradient = pullback(weights)
        # The nudge is also a length in the input's own units, where rounding happens.
        slope = torch.minimum(norms(problem.scaled(gradient)), problem.norm.dual(gradient))
        gap = -dot(weights, logits)
        nudge = torch.minimum(_NUDGE * slope, _MOST_NUDGE_SHARE * _scale_of_leads(problem))
        move, length = problem.shortest_move(z, gradient, gap + nudge)
        moves.append(move)
        lengths.append(length)
    return LinearBoundaries(torch.stack(moves, 1), torch.stack(lengths, 1))


def _scale_of_leads(problem: Problem) -> Tensor:
    """The clean lead, or no limit for an input that lies on the boundary."""
    leads = problem.lead(problem.clean)
    return leads.where(leads > 0, torch.inf)


@dataclass
class DeepFool:
    """Steps to the nearest linearised boundary until it is across (Moosavi-Dezfooli et al. 2016).

    Attributes:
        steps: The most that it takes.
        overshoot: The share by which their sum is lengthened.
        rivals: The classes that the first step looks at.
        kept_rivals: The nearest of those, which later steps look at.
    """

    steps: int = 50
    overshoot: float = 0.02
    rivals: int = 5
    kept_rivals: int = 2

    attack = True
    minimises = True
    needs_gradient = True

    def __post_init__(self) -> None:
        COUNT.check_options(steps=self.steps, rivals=self.rivals, kept_rivals=self.kept_rivals)
        NOT_NEGATIVE.check_options(overshoot=self.overshoot)

    @torch.no_grad()
    def __call__(self, x: Tensor, context: Context) -> Tensor:
        problem = Problem(x, context)
        return problem.threat.in_units(self.search(problem))

    def search(self, problem: Problem) -> Tensor:
        """For each input, a `z` that flips it, or NaN. Inputs leave as they flip or get stuck."""
        result = torch.full_like(problem.x, torch.nan)
        places = problem.each()  # In `result`, of the inputs that are left.
        total = problem.origin()
        z = problem.origin()
        logits, pullback = problem.linearise(z)
        rivals = problem.rivals(logits, self.rivals)
        going = torch.ones_like(places, dtype=torch.bool)
        for _ in range(self.steps):
            boundaries = linear_boundaries(problem, z, logits, pullback, rivals)
            kept = min(self.kept_rivals, rivals.shape[1])
            lengths, nearest = _ranking_lengths(boundaries).topk(kept, largest=False)
            going = going & lengths[:, 0].isfinite()
            if not going.any():
                break
            total = (total + boundaries.moves[problem.each(), nearest[:, 0]])[going]
            rivals = rivals.gather(1, nearest)[going]
            places = places[going]
            problem = problem[going]

            overshot = (1 + self.overshoot) * total
            z = problem.inside(overshot)
            logits, pullback = problem.linearise(z)  # One pass checks this step and aims the next.
            has_flipped = problem.lead(logits) < 0
            result[places[has_flipped]] = overshot[has_flipped]
            going = ~has_flipped
            if not going.any():
                break
        return result


def _ranking_lengths(boundaries: LinearBoundaries) -> Tensor:
    """The lengths, which are infinite only where there is no move at all."""
    can_move = boundaries.moves.flatten(2).abs().amax(2) > 0
    is_outside_the_box = boundaries.lengths.isinf() & can_move
    return boundaries.lengths.masked_fill(is_outside_the_box, _OUTSIDE_THE_BOX)


@dataclass
class DDN:
    """Decouples a perturbation's direction from its norm (Rony et al. 2019).

    Its first radius and step are the linearised distance to the boundary, so they suit any units.

    Attributes:
        steps: How many it takes.
        gamma: The share by which the radius shrinks after a flip, and otherwise grows.
    """

    steps: int = 100
    gamma: float = 0.05

    attack = True
    minimises = True
    needs_gradient = True

    def __post_init__(self) -> None:
        COUNT.check_options(steps=self.steps)
        SHARE.check_options(gamma=self.gamma)

    @torch.no_grad()
    def __call__(self, x: Tensor, context: Context) -> Tensor:
        problem = Problem(x, context)
        norm = problem.norm
        shortest = Shortest(problem)
        z = problem.origin()
        logits, pullback = problem.linearise(z)
        nearest = linear_boundaries(problem, z, logits, pullback, problem.rivals(logits, 1))
        first_step = nearest.lengths[:, 0].nan_to_num(nan=1, posinf=1)
        first_step = first_step.clamp(max=problem.far_distance())
        radius = first_step
        has_flipped = torch.zeros_like(problem.leader, dtype=torch.bool)
        for step in range(self.steps):
            gradient = pullback(_cross_entropy_weights(problem, logits))
            cosine = (1 + math.cos(math.pi * step / self.steps)) / 2
            rate = _LAST_RATE + (1 - _LAST_RATE) * cosine
            z = z + per_row(rate * first_step, z) * norm.steepest(gradient)
            radius = radius * torch.where(has_flipped, 1 - self.gamma, 1 + self.gamma)
            z = problem.inside(norm.resized(norm.within(z, radius), radius))
            logits, pullback = problem.linearise(z)
            has_flipped = shortest.offer(problem, z, logits) < 0
        return shortest.perturbation()


def _cross_entropy_weights(problem: Problem, logits: Tensor) -> Tensor:
    """Weights that raise the leader's loss, or lower the target's.

    They are proportional to the loss's own, which underflow on a confident input.
    """
    k = problem.leader if problem.target is None else problem.target
    weights = without_class(logits, k).softmax(1) - one_hot(k, logits.shape[1])
    return weights if problem.target is None else -weights
