"""Random and gradient directions."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from rayprobe import Context


class Gaussian:
    """A standard normal draw, in each feature's own scale."""

    random = True

    def __call__(self, x: Tensor, context: Context) -> Tensor:
        draws = [torch.randn(x.shape[1:], generator=source) for source in context.generators]
        return context.threat.in_units(torch.stack(draws).to(x))


def mfgm(x: Tensor, context: Context) -> Tensor:
    """The steepest way to raise the runner-up's logit, or the target's, over the predicted
    class's."""
    classes = context.logits.shape[1]
    weights = one_hot(context.rival, classes) - one_hot(context.prediction, classes)
    return context.threat.steepest(context.gradient(x, weights.to(x.dtype)), x)


def fgsm(x: Tensor, context: Context) -> Tensor:
    """The sign of the cross-entropy's gradient: up for the predicted class, down for a target."""
    sign, k = (1, context.prediction) if context.threat.target is None else (-1, context.rival)
    own = one_hot(k, context.logits.shape[1])
    # That gradient is this one times 1 - p, which underflows to zero on a confident input.
    others = context.logits.masked_fill(own.bool(), -torch.inf).softmax(1)
    return context.threat.in_units(context.gradient(x, sign * (others - own)).sign())
