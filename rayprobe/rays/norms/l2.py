"""The Euclidean norm."""

import math

import torch
from torch import Tensor

from rayprobe.rays.norms.base import Norm
from rayprobe.rays.vectors import norms, per_row


class L2(Norm):
    """Its steps were tuned on LeNet, against Foolbox's DDN."""

    symbol = "L2"
    latex = r"\ell_2"
    is_euclidean = True
    limits_each_feature = False
    polishing_steps = 30
    targeted_step_factor = 6

    def length(self, vectors: Tensor) -> Tensor:
        return norms(vectors)

    def dual(self, gradient: Tensor) -> Tensor:
        return norms(gradient)

    def steepest(self, gradient: Tensor) -> Tensor:
        lengths = norms(gradient)
        return gradient / per_row(lengths.where(lengths != 0, 1), gradient)

    def within(self, vectors: Tensor, radius: Tensor) -> Tensor:
        return self.resized(vectors, torch.minimum(norms(vectors), radius))

    def per_feature(self, distance: float, features: int) -> float:
        return distance / math.sqrt(features)

    def definition(self, features: int, noun: str) -> str:
        return f"the root of the summed squares of the changes to all {features:,} {noun}s"

    def pictured(self, amount: str, noun: str) -> str:
        return f"as large as {amount} up or down on every {noun}"
