"""Expectation over transformation (EOT): a random model's mean logits (Athalye et al. 2018)."""

from typing import Any

import torch
from torch import Tensor, nn

from rayprobe.graph.gradients import by_autograd


class Averaged(nn.Module):
    """Its gradient is a mean over fresh draws, so that it holds only one pass at a time."""

    def __init__(self, module: nn.Module, draws: int) -> None:
        super().__init__()
        self.module = module
        self.draws = draws
        self.training = False

    def forward(self, x: Tensor) -> Tensor:
        return _MeanOfDraws.apply(x, self)


class _MeanOfDraws(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, averaged: Averaged) -> Tensor:
        context.save_for_backward(x)
        context.averaged = averaged
        plain = x.detach()
        return torch.stack([averaged.module(plain) for _ in range(averaged.draws)]).mean(0)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (x,) = context.saved_tensors
        total = torch.zeros_like(x)
        for _ in range(context.averaged.draws):
            _, pullback = by_autograd(context.averaged.module, x, keeps_nan=True)
            total += pullback(gradients[0])
        return total / context.averaged.draws, None
