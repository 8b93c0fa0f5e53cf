"""The norms that ε can be measured in. All that differs between them is here."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from rayprobe.rays.vectors import norms, per_row


class Norm(ABC):
    """One way to measure a change: its mathematics, its words, and how attacks are tuned for it.

    Attributes:
        symbol: Its name in text.
        latex: Its name in LaTeX's mathematics.
        is_euclidean: Whether lengths stay the same under rotation.
        limits_each_feature: Whether a budget limits every feature by itself, so that its ball is
            a cube, and a budget can be read in grey levels.
        polishing_steps: The default steps of the attack `best`.
        targeted_step_factor: How many times as many of them a target gets.
        targeted_turn: The length that a gradient is given when a ray turns towards a target.
    """

    symbol: str
    latex: str
    is_euclidean: bool
    limits_each_feature: bool
    polishing_steps: int
    targeted_step_factor: int
    targeted_turn: float

    @abstractmethod
    def length(self, vectors: Tensor) -> Tensor:
        """One for each row."""

    @abstractmethod
    def dual(self, gradient: Tensor) -> Tensor:
        """How far a linear function can rise over a distance of 1."""

    @abstractmethod
    def steepest(self, gradient: Tensor) -> Tensor:
        """The vector of length 1 that goes furthest along `gradient`; 0 if that is 0."""

    @abstractmethod
    def within(self, vectors: Tensor, radius: Tensor) -> Tensor:
        """The nearest vectors that are no longer than `radius`."""

    @abstractmethod
    def per_feature(self, distance: float, features: int) -> float:
        """How far each feature moves if all move equally, for a change of this size."""

    @abstractmethod
    def definition(self, features: int, noun: str) -> str:
        """How a change is measured, in words. `noun` names one feature."""

    @abstractmethod
    def pictured(self, amount: str, noun: str) -> str:
        """A change in words, where `amount` is what `per_feature` gave, with its unit."""

    def resized(self, vectors: Tensor, lengths: Tensor) -> Tensor:
        """The vectors scaled to these lengths. One that has no length stays zero."""
        factors = (lengths / self.length(vectors)).nan_to_num(nan=0, posinf=0, neginf=0)
        return vectors * per_row(factors, vectors)


class L2(Norm):
    """The Euclidean norm. Its steps were tuned on LeNet, against Foolbox's DDN."""

    symbol = "L2"
    latex = r"\ell_2"
    is_euclidean = True
    limits_each_feature = False
    polishing_steps = 30
    targeted_step_factor = 6
    targeted_turn = 1.0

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
        return f"an aimed change, as large as {amount} up or down on every {noun}"


class LInfinity(Norm):
    """The largest change to any feature. Its steps were tuned on the robust LeNet, against FMN."""

    symbol = "L∞"
    latex = r"\ell_\infty"
    is_euclidean = False
    limits_each_feature = True
    polishing_steps = 20
    targeted_step_factor = 16
    targeted_turn = 5.0

    def length(self, vectors: Tensor) -> Tensor:
        return vectors.reshape(len(vectors), vectors.shape[1:].numel()).abs().amax(1)

    def dual(self, gradient: Tensor) -> Tensor:
        return norms(gradient, 1)

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def within(self, vectors: Tensor, radius: Tensor) -> Tensor:
        radius = per_row(radius, vectors)
        return vectors.clamp(-radius, radius)

    def per_feature(self, distance: float, features: int) -> float:
        return distance

    def definition(self, features: int, noun: str) -> str:
        return f"the largest change to any one {noun}"

    def pictured(self, amount: str, noun: str) -> str:
        return f"at most {amount} on any {noun}"


EUCLIDEAN = "l2"
NORMS: dict[str, Norm] = {EUCLIDEAN: L2(), "linf": LInfinity()}
