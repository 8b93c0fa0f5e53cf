"""Gradients of a model that has no verified graph, by autograd."""

from collections.abc import Callable

import torch
from torch import Tensor

from rayprobe.common.errors import RayprobeError

Pullback = Callable[[Tensor], Tensor]
"""From weights on the logits to the gradient of their weighted sum."""

Linearised = tuple[Tensor, Pullback]
"""The logits of a batch, and their pullback."""


class NoGradient(RayprobeError):
    def __str__(self) -> str:
        return "The model's logits have no gradient; gaussian rays and --attack strong need none."


def no_pullback(_weights: Tensor) -> Tensor:
    raise NoGradient


def joined(groups: list[Linearised]) -> Linearised:
    """Several groups of inputs as one batch."""
    if len(groups) == 1:
        return groups[0]
    sizes = [len(logits) for logits, _ in groups]

    def pullback(weights: Tensor) -> Tensor:
        pairs = zip(groups, weights.split(sizes), strict=True)
        return torch.cat([own_pullback(own_weights) for (_, own_pullback), own_weights in pairs])

    return torch.cat([logits for logits, _ in groups]), pullback


def by_autograd(
    module: Callable[[Tensor], Tensor], x: Tensor, keeps_nan: bool = False
) -> Linearised:
    x = x.detach().requires_grad_()
    try:
        with torch.enable_grad():
            logits = module(x)
    except RuntimeError as error:
        if "requires grad" not in str(error):  # As when the model calls `.numpy()`.
            raise
        raise NoGradient from error
    if not logits.requires_grad:
        raise NoGradient

    def pullback(weights: Tensor) -> Tensor:
        weights = weights.to(logits.dtype).to(logits.device)
        with torch.enable_grad():
            total = (weights * logits).sum()  # Given the weights apart, torch would import SymPy.
        (gradient,) = torch.autograd.grad(total, x, retain_graph=True, allow_unused=True)
        if gradient is None:  # The model detaches its input, and only its weights have a gradient.
            raise NoGradient
        if keeps_nan:
            return gradient
        return gradient.nan_to_num(nan=0, posinf=0, neginf=0)  # One would spoil every step.

    return logits.detach(), pullback
