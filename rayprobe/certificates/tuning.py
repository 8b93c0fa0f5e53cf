"""Raises lower bounds by gradient ascent on their slopes and prices, with Adam's steps."""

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
    """Steps shrink geometrically from the first to the last. A price's is in its own unit."""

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
    price_units: Tensor | None = None,
) -> tuple[Tensor, Tuned]:
    """The highest value that each bound reached, and what gave it. Prices need their units."""
    tuned = Tuned(start.sides, start.slopes.clone(), start.prices.clone())
    best = Tuned(start.sides, start.slopes.clone(), start.prices.clone())
    highest = torch.full_like(goals.clean, -torch.inf)
    for_slopes = _Adam(tuned.slopes)
    for_prices = _Adam(tuned.prices)
    widths = core.high - core.low  # They take the units out of the gradients.
    for size in (*schedule.sizes(), None):
        bound = core.bound(goals, tuned)
        work.spend(2 * core.work * len(highest))
        is_higher = (bound.values > highest).float()[:, None]
        highest = torch.maximum(highest, bound.values)
        best.slopes.lerp_(tuned.slopes, is_higher)
        best.prices.lerp_(tuned.prices, is_higher)
        if size is None:
            break

        inputs = core.inputs_at(bound)
        step = for_slopes.direction(bound.weights.clamp(min=0).mul_(inputs))
        tuned.slopes.add_(step, alpha=size).clamp_(0, 1)
        if price_units is not None:
            step = for_prices.direction(inputs.mul_(tuned.sides).div_(-widths))
            tuned.prices.addcmul_(step, price_units, value=size).clamp_(min=0)
    return highest, best
