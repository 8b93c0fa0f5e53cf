"""All that differs between L2 and L∞."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from rayprobe.rays.vectors import norms, per_row


class Norm(ABC):
    symbol: str

    @abstractmethod
    def length(self, vectors: Tensor) -> Tensor: ...

    @abstractmethod
    def steepest(self, gradient: Tensor) -> Tensor:
        """The vector of length 1 that goes furthest along `gradient`; 0 if that is 0."""

    @abstractmethod
    def within(self, vectors: Tensor, radius: Tensor) -> Tensor:
        """The nearest vectors that are no longer than `radius`."""

    @abstractmethod
    def dual(self, gradient: Tensor) -> Tensor:
        """How far a linear function can rise over a distance of 1."""

    def resized(self, vectors: Tensor, lengths: Tensor) -> Tensor:
        return vectors * per_row((lengths / self.length(vectors)).nan_to_num(0, 0, 0), vectors)


class L2(Norm):
    symbol = "L2"

    def length(self, vectors: Tensor) -> Tensor:
        return norms(vectors)

    def steepest(self, gradient: Tensor) -> Tensor:
        lengths = norms(gradient)
        return gradient / per_row(lengths.where(lengths != 0, 1), gradient)

    def dual(self, gradient: Tensor) -> Tensor:
        return norms(gradient)

    def within(self, vectors: Tensor, radius: Tensor) -> Tensor:
        return self.resized(vectors, torch.minimum(norms(vectors), radius))


class LInfinity(Norm):
    symbol = "L∞"

    def length(self, vectors: Tensor) -> Tensor:
        return vectors.reshape(len(vectors), vectors.shape[1:].numel()).abs().amax(1)

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def dual(self, gradient: Tensor) -> Tensor:
        return norms(gradient, 1)

    def within(self, vectors: Tensor, radius: Tensor) -> Tensor:
        return vectors.clamp(-per_row(radius, vectors), per_row(radius, vectors))


NORMS: dict[str, Norm] = {"l2": L2(), "linf": LInfinity()}
