"""The units whose activation is not one straight line on a ball."""

from dataclasses import dataclass

import numpy as np

from rayprobe.certificates.ball import Ball
from rayprobe.certificates.layers import INPUT
from rayprobe.certificates.matrices import (
    Places,
    Terms,
    Vector,
    add_product,
    least_on_box,
    rows_of,
    scaled_by_sign,
)
from rayprobe.graph.rules.base import Lines


@dataclass(frozen=True)
class Functions:
    """Values that are exactly `clean`, plus `terms` in the changes to their sources.

    The sources are the input, and the outputs of each layer's undecided units.
    """

    terms: Terms
    clean: Vector

    def __getitem__(self, rows: Places) -> "Functions":
        return Functions(rows_of(self.terms, rows), self.clean[rows])

    def __neg__(self) -> "Functions":
        return Functions({source: -matrix for source, matrix in self.terms.items()}, -self.clean)


@dataclass(frozen=True)
class Undecided:
    """Those of one layer.

    Attributes:
        inputs: What goes into their activations. It stays between `low` and `high`.
        clean_outputs: What comes out at the centre of the ball.
        are_relus: Only then can they be split, or their lower lines be turned.
    """

    inputs: Functions
    low: Vector
    high: Vector
    lines: Lines
    clean_outputs: Vector
    are_relus: bool


def plain_lower_bounds(functions: Functions, layers: dict[int, Undecided], ball: Ball) -> Vector:
    """Each unit gives way to its lower line where it counts positively, and else to its upper."""
    terms = dict(functions.terms)
    bounds = functions.clean
    for number in sorted(layers, reverse=True):
        if number not in terms:
            continue
        units = layers[number]
        weights = terms.pop(number)
        lower_slope = units.lines.lower_slope.numpy()
        upper_slope = units.lines.upper_slope.numpy()
        below = lower_slope * units.inputs.clean + units.lines.lower_offset.numpy()
        above = upper_slope * units.inputs.clean + units.lines.upper_offset.numpy()
        bounds = bounds + least_on_box(
            weights, below - units.clean_outputs, above - units.clean_outputs
        )
        add_product(terms, scaled_by_sign(weights, lower_slope, upper_slope), units.inputs.terms)
    if INPUT in terms:
        bounds = bounds + ball.least(terms[INPUT])
    return np.nan_to_num(bounds, nan=-np.inf, neginf=-np.inf)
