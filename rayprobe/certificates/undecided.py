"""The units whose activation is not one straight line on a ball."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from rayprobe.certificates.ball import Ball
from rayprobe.certificates.layers import INPUT
from rayprobe.certificates.matrices import (
    Matrix,
    Places,
    Terms,
    Vector,
    least_on_box,
    rows_of,
    rows_times,
    scaled_by_sign,
    suited,
    sum_of_products,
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

    def times(self, signs: Vector) -> "Functions":
        terms = {source: rows_times(matrix, signs) for source, matrix in self.terms.items()}
        return Functions(terms, signs * self.clean)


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
    """Each unit gives way to its lower line where it counts positively, and else to its upper.

    This is CROWN (Zhang et al. 2018). With aₗ·z + bₗ ≤ σ(z) ≤ aᵤ·z + bᵤ, a layer's term obeys

        w·σ(z) ≥ w⁺·(aₗ·z + bₗ) + w⁻·(aᵤ·z + bᵤ),

    which is linear in earlier sources. The invariant: on the ball, each function is at least
    `bounds` plus the waiting terms. At the input, the last term's least value is added.
    """
    waiting: dict[int, list[tuple[Matrix, Matrix]]] = defaultdict(list)  # Products, by source.

    def weights_on(source: int) -> Matrix | None:
        own = functions.terms.get(source)
        if not waiting[source]:
            return own
        pulled_back = sum_of_products(waiting[source])
        return pulled_back if own is None else suited(own + pulled_back)

    bounds = functions.clean
    for number in sorted(layers, reverse=True):
        weights = weights_on(number)
        if weights is None:
            continue
        units = layers[number]
        lower_slope = units.lines.lower_slope.numpy()
        upper_slope = units.lines.upper_slope.numpy()
        below = lower_slope * units.inputs.clean + units.lines.lower_offset.numpy()
        above = upper_slope * units.inputs.clean + units.lines.upper_offset.numpy()
        bounds = bounds + least_on_box(
            weights, below - units.clean_outputs, above - units.clean_outputs
        )
        of_inputs = scaled_by_sign(weights, lower_slope, upper_slope)
        for source, matrix in units.inputs.terms.items():
            waiting[source].append((of_inputs, matrix))
    weights = weights_on(INPUT)
    if weights is not None:
        bounds = bounds + ball.least(weights)
    return np.nan_to_num(bounds, nan=-np.inf, neginf=-np.inf)
