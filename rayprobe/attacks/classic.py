"""The classic attacks DeepFool and DDN, in any norm."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.attacks.problem import Problem, Shortest, places_of
from rayprobe.attacks.rivals import linear_boundaries
from rayprobe.plugging.interfaces import Context
from rayprobe.rays.vectors import per_row
from rayprobe.schema.values import COUNT, NOT_NEGATIVE, SHARE

_LAST_RATE = 0.01  # DDN's steps shrink along a cosine to this share of the first, as in its paper.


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
        boundaries = linear_boundaries(problem, z, logits, pullback, rivals)
        for _ in range(self.steps):
            boundaries = boundaries.nearest(self.kept_rivals)
            total = total + boundaries.moves[:, 0]
            overshot = (1 + self.overshoot) * total
            z = problem.inside(overshot)
            logits, pullback = problem.linearise(z)  # One pass checks this step and aims the next.
            has_flipped = problem.lead(logits) < 0
            result[places] = overshot.where(per_row(has_flipped, z), torch.nan)

            going = places_of(~has_flipped & boundaries.lengths[:, 0].isfinite())
            if not len(going):
                break
            boundaries = linear_boundaries(problem, z, logits, pullback, boundaries.classes)[going]
            total = total[going]
            places = places[going]
            problem = problem[going]
        return result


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
            gradient = pullback(problem.cross_entropy_weights(logits))
            cosine = (1 + math.cos(math.pi * step / self.steps)) / 2
            rate = _LAST_RATE + (1 - _LAST_RATE) * cosine
            z = z + norm.step(z, gradient, rate * first_step, problem.room, has_target=False)
            radius = radius * torch.where(has_flipped, 1 - self.gamma, 1 + self.gamma)
            z = problem.inside(norm.resized(norm.within(z, radius), radius))
            logits, pullback = problem.linearise(z)
            has_flipped = shortest.offer(problem, z, logits) < 0
        return shortest.perturbation()
