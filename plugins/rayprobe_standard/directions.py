"""Random and gradient directions."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from rayprobe import Context


class Gaussian:
    """A standard normal draw."""

    random = True

    def __call__(self, x: Tensor, context: Context) -> Tensor:
        draws = [torch.randn(x.shape[1:], generator=source) for source in context.generators]
        return torch.stack(draws).to(x)


def mfgm(x: Tensor, context: Context) -> Tensor:
    """The gradient of the runner-up's logit minus the predicted class's."""
    classes = context.logits.shape[1]
    weights = one_hot(context.rival, classes) - one_hot(context.prediction, classes)
    return context.gradient(x, weights.to(x.dtype))


def fgsm(x: Tensor, context: Context) -> Tensor:
    """The sign of the cross-entropy's gradient."""
    own = one_hot(context.prediction, context.logits.shape[1])
    # That gradient is this one times 1 - p, which underflows to zero on a confident input.
    others = context.logits.masked_fill(own.bool(), -torch.inf).softmax(1)
    return context.gradient(x, others - own).sign()
