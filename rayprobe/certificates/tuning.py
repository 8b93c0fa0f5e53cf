"""Raises lower bounds by gradient ascent on their α and β, with Adam's steps."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.certificates.core import Core, Goals, Tuned
from rayprobe.certificates.work import Work

_MOMENTUM = 0.7
_MEMORY = 0.9  # Of the gradients' squares.
_TINY = 1e-30


@dataclass(frozen=True)
class Schedule:
    """Steps shrink geometrically from the first to the last. That of a β is in its own unit."""

    steps: int
    first: float
    last: float

    def sizes(self) -> list[float]:
        ratio = (self.last / self.first) ** (1 / max(1, self.steps - 1))
        return [self.first * ratio**step for step in range(self.steps)]


class _Adam:
    def __init__(self, like: Tensor) -> None:
        self._mean = torch.zeros_like(like)
        self._squares = torch.full_like(like, _TINY)
        self._steps = 0

    def direction(self, gradient: Tensor) -> Tensor:
        """About as long as 1 for each value, whatever the size of its gradient."""
        self._steps += 1
        self._mean.lerp_(gradient, 1 - _MOMENTUM)
        self._squares.mul_(_MEMORY).addcmul_(gradient, gradient, value=1 - _MEMORY)
        unbiased = (1 - _MEMORY**self._steps) ** 0.5 / (1 - _MOMENTUM**self._steps)
        return self._squares.rsqrt().mul_(self._mean).mul_(unbiased)


def ascend(
    core: Core,
    goals: Goals,
    start: Tuned,
    schedule: Schedule,
    work: Work,
    beta_units: Tensor | None = None,
) -> tuple[Tensor, Tuned]:
    """The highest value that each bound reached, and what gave it. Each β needs its unit."""
    tuned = Tuned(start.sides, start.alpha.clone(), start.beta.clone())
    best = Tuned(start.sides, start.alpha.clone(), start.beta.clone())
    highest = torch.full_like(goals.clean, -torch.inf)
    for_alpha = _Adam(tuned.alpha)
    for_beta = _Adam(tuned.beta)
    widths = core.high - core.low  # They take the units out of the gradients.
    for size in (*schedule.sizes(), None):
        bound = core.bound(goals, tuned)
        work.spend(2 * core.work * len(highest))
        is_higher = (bound.values > highest).float()[:, None]
        highest = torch.maximum(highest, bound.values)
        best.alpha.lerp_(tuned.alpha, is_higher)
        best.beta.lerp_(tuned.beta, is_higher)
        if size is None:
            break

        inputs = core.inputs_at(bound)
        step = for_alpha.direction(bound.weights.clamp(min=0).mul_(inputs))
        tuned.alpha.add_(step, alpha=size).clamp_(0, 1)
        if beta_units is not None:
            step = for_beta.direction(inputs.mul_(tuned.sides).div_(-widths))
            tuned.beta.addcmul_(step, beta_units, value=size).clamp_(min=0)
    return highest, best
