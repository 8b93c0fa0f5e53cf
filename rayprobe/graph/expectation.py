"""Expectation over transformation (EOT): a random model's mean logits (Athalye et al. 2018)."""

import copy
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from rayprobe.graph.gradients import by_autograd

_LEAST_PROBABILITY = 1e-30  # Its log, and the gradient of that, stay finite in float32.


class Averaged(nn.Module):
    """Its gradient is a mean over fresh draws, so that it holds only one pass at a time."""

    def __init__(self, module: nn.Module, draws: int) -> None:
        super().__init__()
        self.module = module
        self.draws = draws
        self.training = False

    def around(self, module: nn.Module) -> Self:
        """The same mean, of another module's draws."""
        other = copy.copy(self)
        vars(other)["_modules"] = {"module": module}
        return other

    def one_draw(self, x: Tensor, number: int) -> Tensor:
        return self.module(x)

    def forward(self, x: Tensor) -> Tensor:
        return _MeanOfDraws.apply(x, self)


class Smoothed(Averaged):
    """The log of the mean softmax under fixed noise, which SmoothAdv attacks (Salman et al. 2019).

    `noise` has a row for each draw. It only aims: votes on fresh noise judge what is found.
    """

    def __init__(self, module: nn.Module, noise: Tensor) -> None:
        super().__init__(module, len(noise))
        self._noise = noise

    def one_draw(self, x: Tensor, number: int) -> Tensor:
        return self.module(x + self._noise[number]).softmax(1)

    def forward(self, x: Tensor) -> Tensor:
        return (super().forward(x) + _LEAST_PROBABILITY).log()


class _MeanOfDraws(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, averaged: Averaged) -> Tensor:
        context.save_for_backward(x)
        context.averaged = averaged
        plain = x.detach()
        draws = [averaged.one_draw(plain, number) for number in range(averaged.draws)]
        return torch.stack(draws).mean(0)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (x,) = context.saved_tensors
        total = torch.zeros_like(x)
        for number in range(context.averaged.draws):
            one_draw = partial(context.averaged.one_draw, number=number)
            _, pullback = by_autograd(one_draw, x, keeps_nan=True)
            total += pullback(gradients[0])
        return total / context.averaged.draws, None
