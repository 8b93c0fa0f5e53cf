"""Bounds every unit over one ball, and keeps only those that are undecided there."""

from collections.abc import Callable
from itertools import product

import numpy as np
import torch

from rayprobe.certificates.ball import Ball
from rayprobe.certificates.layers import INPUT, Layer, Layered, Trace
from rayprobe.certificates.matrices import (
    Places,
    Ranges,
    Terms,
    Vector,
    add_product,
    ranges_on_box,
    rows_of,
)
from rayprobe.certificates.undecided import Functions, Undecided, plain_lower_bounds
from rayprobe.graph.rules.kinked import relu_lines

Tightener = Callable[[Functions, dict[int, Undecided]], Vector]
"""Gives lower bounds that may be closer than the plain ones, from the layers so far."""

MOST_OPEN_UNITS = 12_000  # With more, bounds are far too loose to certify, and fill the memory.


class Hopeless(Exception):
    """The ball is too large for any bound on it to be of use."""


class Relaxation:
    """The invariant: on the ball, every layer that has been added is one of three things by unit.

    A ReLU that is off is dropped. One that is on passes its input, so functions of it are pulled
    back through it exactly. The rest are `undecided`, and stay as sources.
    """

    def __init__(
        self, model: Layered, clean: Trace, ball: Ball, tighten: Tightener | None = None
    ) -> None:
        self.undecided: dict[int, Undecided] = {}
        self._clean = clean
        self._ball = ball
        self._tighten = tighten
        self._undecided_places: dict[int, Places] = {}
        self._places_on: dict[int, Places] = {}
        self._terms_on: dict[int, Terms] = {}
        self._changes: dict[int, Ranges] = {}  # Of each unit's output.
        self._undecided_changes: dict[int, Ranges] = {}
        for number, layer in model.layers.items():
            self._add(number, layer)

    def functions(self, terms: Terms, clean: Vector) -> Functions:
        """From terms in whole layers to terms in the undecided units alone."""
        whole = dict(terms)
        result: Terms = {}
        for number in sorted(self._changes, reverse=True):
            if number not in whole:
                continue
            weights = whole.pop(number)
            if number in self.undecided:
                result[number] = weights[:, self._undecided_places[number]]
            if len(self._places_on[number]):
                add_product(whole, weights[:, self._places_on[number]], self._terms_on[number])
        return Functions(result | whole, clean)

    def lower_bounds(self, functions: Functions) -> Vector:
        return plain_lower_bounds(functions, self.undecided, self._ball)

    def _add(self, number: int, layer: Layer) -> None:
        clean = self._clean.inputs[number]
        low, high = self._by_intervals(layer.inputs.terms, clean, self._changes)
        places = np.flatnonzero(_is_undecided(layer, low, high))
        if len(places) + sum(len(one.low) for one in self.undecided.values()) > MOST_OPEN_UNITS:
            raise Hopeless
        inputs = self.functions(rows_of(layer.inputs.terms, places), clean[places])

        bounders = []
        if set(layer.inputs.terms) - {INPUT} and len(places):
            # With the decided units folded away, intervals settle most of the rest, and cheaply.
            closer = self._by_intervals(inputs.terms, inputs.clean, self._undecided_changes)
            low[places] = np.fmax(low[places], closer[0])
            high[places] = np.fmin(high[places], closer[1])
            places, inputs = _still_undecided(layer, low, high, places, inputs)
            bounders.append(self.lower_bounds)
        if self._tighten is not None and self.undecided:
            bounders.append(self._tightened)
        # Only the end that faces 0 can decide a ReLU, so the other waits until it has not.
        for lower_bounds, faces_zero in product(bounders, (True, False)):
            if not len(places):
                break
            is_low_end = (clean[places] > 0) == faces_zero
            bounds = lower_bounds(inputs.times(np.where(is_low_end, 1.0, -1.0)))
            low[places] = np.fmax(low[places], np.where(is_low_end, bounds, -np.inf))
            high[places] = np.fmin(high[places], np.where(is_low_end, np.inf, -bounds))
            places, inputs = _still_undecided(layer, low, high, places, inputs)
        if not (np.isfinite(low[places]).all() and np.isfinite(high[places]).all()):
            raise Hopeless
        self._keep(number, layer, places, inputs, low, high)

    def _tightened(self, functions: Functions) -> Vector:
        assert self._tighten is not None
        return self._tighten(functions, self.undecided)

    def _by_intervals(self, terms: Terms, clean: Vector, changes: dict[int, Ranges]) -> Ranges:
        """Interval bounds: with Δ in [a, b], W·Δ lies in [W⁺a + W⁻b, W⁺b + W⁻a]."""
        low = clean.copy()
        high = clean.copy()
        for source, matrix in terms.items():
            if source == INPUT:
                falls, rises = self._ball.ranges(matrix)
            else:
                falls, rises = ranges_on_box(matrix, *changes[source])
            low += falls
            high += rises
        return low, high

    def _keep(
        self,
        number: int,
        layer: Layer,
        places: Places,
        inputs: Functions,
        low: Vector,
        high: Vector,
    ) -> None:
        """`places` are those of the undecided units, and `low` and `high` are of all."""
        clean_outputs = self._clean.outputs[number]
        ends = torch.from_numpy(low[places]), torch.from_numpy(high[places])
        if layer.curve is None:
            lines = relu_lines(*ends)
            least = np.maximum(low, 0)
            most = np.maximum(high, 0)
            places_on = np.flatnonzero((low >= 0) & (high > 0))
        else:
            lines = layer.curve.lines(*ends)
            both_ends = torch.stack(ends)
            least = (lines.lower_slope * both_ends + lines.lower_offset).amin(0).numpy()
            most = (lines.upper_slope * both_ends + lines.upper_offset).amax(0).numpy()
            places_on = places[:0]

        falls = least - clean_outputs
        rises = most - clean_outputs
        self._changes[number] = (falls, rises)
        self._undecided_changes[number] = (falls[places], rises[places])
        self._places_on[number] = places_on
        self._terms_on[number] = rows_of(layer.inputs.terms, places_on)
        self._undecided_places[number] = places
        if len(places):
            self.undecided[number] = Undecided(
                inputs, low[places], high[places], lines, clean_outputs[places], layer.curve is None
            )


def _still_undecided(
    layer: Layer, low: Vector, high: Vector, places: Places, inputs: Functions
) -> tuple[Places, Functions]:
    still = np.flatnonzero(_is_undecided(layer, low[places], high[places]))
    return places[still], inputs[still]


def _is_undecided(layer: Layer, low: Vector, high: Vector) -> np.ndarray:
    """A range that is not a number counts as undecided."""
    if layer.curve is not None:
        return np.ones(len(low), bool)
    return ~((low >= 0) | (high <= 0))
