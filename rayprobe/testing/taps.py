"""Checks for taps."""

from functools import partial

import torch
from torch import Tensor

from rayprobe.testing import evidence
from rayprobe.testing.evidence import Failure
from rayprobe.testing.samples import BATCH, activations
from rayprobe.testing.suite import Suite, check, require_call


class TapChecks(Suite):
    kind = "tap"

    def read(self, activation: Tensor, rows: list[int] | slice = slice(None)) -> Tensor:
        return evidence.require_tensor(self.value(activation[rows].clone()), "The result")

    @check("Write it as `(activation)`, with any options after a `*`.", essential=True)
    def signature(self) -> None:
        require_call(self.value, "It", "activation")

    @check("Return a matrix with one row per input, for a layer of any rank.", essential=True)
    def shape(self) -> None:
        for activation in activations():
            for batch in (activation, activation[:1]):
                features = self.read(batch)
                if features.ndim != 2 or len(features) != len(batch) or not features.shape[1]:
                    raise Failure(f"It turns {tuple(batch.shape)} into {tuple(features.shape)}")

    @check("Convert the features with `.to(activation)`.")
    def dtype(self) -> None:
        for activation in activations():
            evidence.require_floating(self.read(activation), "The result")

    @check("Guard divisions and logarithms: a layer may be negative, or all zero after a ReLU.")
    def finite(self) -> None:
        for activation in activations():
            for values, title in ((activation, "ordinary"), (0 * activation, "all-zero")):
                if not self.read(values).isfinite().all():
                    raise Failure(f"It gives NaN or infinity for an {title} activation")

    @check("The next layer reads the activation: use no methods that end in an underscore.")
    def inputs_untouched(self) -> None:
        for activation in activations():
            with evidence.unchanged(partial(dict, activation=activation)):
                self.value(activation)

    @check("Seed any random projection with a `torch.Generator` of its own.", essential=True)
    def same_seed(self) -> None:
        for activation in activations():
            evidence.require_repeatable(partial(self.read, activation))

    @check("Take no statistic over axis 0.")
    def batch_independent(self) -> None:
        for activation in activations():
            evidence.require_independent(partial(self.read, activation), BATCH)

    @check("Convolutions may run channels-last: use `reshape` or `flatten`, not `view` or strides.")
    def memory_format(self) -> None:
        for activation in activations():
            if activation.ndim == 4:
                reordered = activation.contiguous(memory_format=torch.channels_last)
                if not evidence.agree(self.read(activation), self.read(reordered)):
                    raise Failure("Its features depend on the activation's layout in memory")
