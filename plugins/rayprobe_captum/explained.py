"""The function that Captum is asked to explain, held to the run's batch size."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Literal

import torch
from torch import Tensor, nn

from rayprobe import Context, RayprobeError

Target = Literal["margin", "logit"]


class Explained(nn.Module):
    """A module whose one output is the margin, or the logit, of the selected input's classes.

    Attributes:
        may_split: False for a method that hooks layers, as it would see only the last chunk.
    """

    def __init__(
        self, network: Callable[[Tensor], Tensor], context: Context, target: Target
    ) -> None:
        super().__init__()
        self.network = network
        self.context = context
        self.target = target
        self.may_split = True
        self.hooks = ExitStack()
        # A layer rather than a subtraction, since LRP propagates relevance only through layers.
        self.readout = nn.Linear(context.logits.shape[1], 1, bias=False, device="meta")
        self.select(0)

    def select(self, row: int) -> None:
        self.row = row
        weight = torch.zeros_like(self.context.logits[:1])
        weight[0, self.context.prediction[row]] = 1
        if self.target == "margin":
            weight[0, self.context.rival[row]] = -1
        self.readout.weight = nn.Parameter(weight, requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        limit = self.context.batch_size
        if len(x) <= limit:
            return self.readout(self._logits(x))
        if not self.may_split:
            raise RayprobeError(
                f"It needs {len(x)} inputs in one pass, but the batch size is {limit}. "
                "Raise the batch size."
            )
        return self.readout(torch.cat([self._logits(chunk) for chunk in x.split(limit)]))

    def _logits(self, x: Tensor) -> Tensor:
        logits = self.network(x)
        wanted = (len(x), self.readout.in_features)
        if not isinstance(logits, Tensor) or logits.shape != wanted:
            raise RayprobeError(
                f"Its forward function must return one score per class, in shape {wanted}. "
                "Construct it on the analysed module."
            )
        return logits


def chunk_gradients(method: Any, limit: int) -> Any:
    """Makes `method` differentiate `limit` points at a time, so that one graph is alive at once.

    Its random points are still drawn together, so they do not depend on the batch size.
    """
    differentiate = method.gradient_func

    def in_chunks(forward: Any, inputs: tuple[Tensor], *others: Any) -> tuple[Tensor]:
        chunks = (chunk.detach().requires_grad_() for chunk in inputs[0].split(limit))
        return (torch.cat([differentiate(forward, (chunk,), *others)[0] for chunk in chunks]),)

    method.gradient_func = in_chunks
    return method
