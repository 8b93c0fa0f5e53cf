"""A model as affine maps between layers of activations, for one flattened input."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rayprobe.certificates.matrices import Matrix, Terms, Vector, add_product, add_to
from rayprobe.graph.rules.base import Lines

INPUT = 0
"""The source that stands for the input. Each layer is a source too, numbered from 1."""


@dataclass(frozen=True)
class AffineMap:
    """Some units, as a function of the input and of earlier layers' outputs."""

    terms: Terms
    constant: Vector

    def __add__(self, other: "AffineMap") -> "AffineMap":
        terms = dict(self.terms)
        for source, matrix in other.terms.items():
            add_to(terms, source, matrix)
        return AffineMap(terms, self.constant + other.constant)

    def shifted(self, amounts: Vector | float) -> "AffineMap":
        return AffineMap(self.terms, self.constant + amounts)

    def through(self, matrix: Matrix) -> "AffineMap":
        terms: Terms = {}
        add_product(terms, matrix, self.terms)
        return AffineMap(terms, matrix @ self.constant)

    def at(self, sources: list[Vector]) -> Vector:
        values = self.constant
        for source, matrix in self.terms.items():
            values = values + matrix @ sources[source]
        return values


@dataclass(frozen=True)
class Curve:
    """A smooth activation, and what holds it between two lines on a range."""

    activate: Callable[[Tensor], Tensor]
    lines: Callable[[Tensor, Tensor], Lines]


@dataclass(frozen=True)
class Layer:
    """Units that apply `curve` to their `inputs`, or else ReLU."""

    inputs: AffineMap
    curve: Curve | None = None

    def activate(self, values: Vector) -> Vector:
        if self.curve is None:
            return np.maximum(values, 0)
        return self.curve.activate(torch.from_numpy(values)).numpy()


@dataclass(frozen=True)
class Trace:
    """One pass: each layer's inputs, and each source's outputs."""

    inputs: dict[int, Vector]
    outputs: list[Vector]
    logits: Vector


@dataclass(frozen=True)
class Layered:
    """`layers` are by their numbers as sources."""

    layers: dict[int, Layer]
    logits: AffineMap

    def trace(self, x: Vector) -> Trace:
        inputs = {}
        outputs = [x]
        for number, layer in self.layers.items():
            inputs[number] = layer.inputs.at(outputs)
            outputs.append(layer.activate(inputs[number]))
        return Trace(inputs, outputs, self.logits.at(outputs))
