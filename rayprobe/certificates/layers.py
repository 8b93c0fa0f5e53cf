"""A model as affine maps between layers of activations, for one flattened input."""

from dataclasses import dataclass

import numpy as np
import torch

from rayprobe.certificates.matrices import Matrix, Terms, Vector, add_product, add_to
from rayprobe.graph.rules.base import Call
from rayprobe.graph.rules.curved import Curved

INPUT = 0
"""The source that stands for the input. Each layer is a source too, numbered from 1."""


@dataclass(frozen=True)
class Affine:
    """Some units, as a function of the input and of earlier layers' outputs."""

    terms: Terms
    constant: Vector

    def __add__(self, other: "Affine") -> "Affine":
        terms = dict(self.terms)
        for source, matrix in other.terms.items():
            add_to(terms, source, matrix)
        return Affine(terms, self.constant + other.constant)

    def shifted(self, amounts: Vector | float) -> "Affine":
        return Affine(self.terms, self.constant + amounts)

    def through(self, matrix: Matrix) -> "Affine":
        terms: Terms = {}
        add_product(terms, matrix, self.terms)
        return Affine(terms, matrix @ self.constant)

    def at(self, sources: list[Vector]) -> Vector:
        values = self.constant
        for source, matrix in self.terms.items():
            values = values + matrix @ sources[source]
        return values


@dataclass(frozen=True)
class Curve:
    """A smooth activation, with its settings."""

    rule: Curved
    call: Call


@dataclass(frozen=True)
class Layer:
    """Units that apply `curve` to their `inputs`, or else ReLU."""

    inputs: Affine
    curve: Curve | None = None

    def activate(self, values: Vector) -> Vector:
        if self.curve is None:
            return np.maximum(values, 0)
        return self.curve.call.on(torch.from_numpy(values)).numpy()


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
    logits: Affine

    def trace(self, x: Vector) -> Trace:
        inputs = {}
        outputs = [x]
        for number, layer in self.layers.items():
            inputs[number] = layer.inputs.at(outputs)
            outputs.append(layer.activate(inputs[number]))
        return Trace(inputs, outputs, self.logits.at(outputs))
