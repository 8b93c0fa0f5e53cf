"""Rewrites a verified graph as layers. Kinks and maxima all become ReLUs, so all can be split."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from rayprobe.certificates.jacobians import jacobians
from rayprobe.certificates.layers import INPUT, Affine, Curve, Layer, Layered
from rayprobe.certificates.matrices import Vector, diagonal
from rayprobe.certificates.relaxation import MOST_OPEN_UNITS
from rayprobe.common.errors import RayprobeError
from rayprobe.graph.network import Network
from rayprobe.graph.nodes import leaves, map_leaves
from rayprobe.graph.program import Program
from rayprobe.graph.rules.base import Call, Kind, Live
from rayprobe.graph.rules.curved import Curved
from rayprobe.graph.rules.kinked import Kinked
from rayprobe.graph.rules.selection import Selection
from rayprobe.graph.steps import Step
from rayprobe.graph.verdict import agree, points_to_check

MOST_WORK = 30_000_000
"""In multiplications for one pass. CIFAR's ResNet-20 is past it, and no bound on it is of use."""

_REASONS_SHOWN = 3
_MASKED = -1e30  # For the −∞ that masks a class, whose product with 0 would be NaN.


def _require_certifiable(network: Network) -> None:
    if network.graph is None:
        reasons = [one for one in network.verdict.reasons if " is curved; " not in one]
        shown = "".join(
            f"\n  {one}" for one in (reasons or network.verdict.reasons)[:_REASONS_SHOWN]
        )
        raise RayprobeError(
            f"The model cannot be certified, as its operations cannot all be bounded:{shown}"
        )
    if network.work > MOST_WORK:
        raise RayprobeError(
            f"The model is too large to certify: a pass takes {network.work:,} multiplications, "
            f"and the limit is {MOST_WORK:,}. Bounds on such a model are too loose to be of use."
        )


def lowered(network: Network) -> Layered:
    """Raises `RayprobeError`, with the cause, if the model cannot be certified."""
    _require_certifiable(network)
    assert network.graph is not None
    program = Program(network.graph, torch.float64, torch.device("cpu"))
    example = network.example.cpu().double()
    layered = _Lowering().of(program, example[None])
    smooth_units = sum(len(one.inputs.constant) for one in layered.layers.values() if one.curve)
    if smooth_units > MOST_OPEN_UNITS:
        raise RayprobeError(
            f"The model is too large to certify: it has {smooth_units:,} smooth activations, and "
            f"the limit is {MOST_OPEN_UNITS:,}."
        )

    points = points_to_check(example)
    rewritten = [layered.trace(point.flatten().numpy()).logits for point in points]
    if not agree(program.logits(points), torch.from_numpy(np.stack(rewritten))):
        raise RayprobeError(
            "The model cannot be certified: rewritten for bounds, it gives other logits. This is a "
            "fault of rayprobe's. Please report it."
        )
    return layered


@dataclass(frozen=True)
class _Node:
    """A node's units, flattened, and their shape."""

    units: Affine
    shape: torch.Size


class _Lowering:
    def __init__(self) -> None:
        self._layers: dict[int, Layer] = {}

    def of(self, program: Program, x: Tensor) -> Layered:
        first = _Node(_source(INPUT, x.numel()), x.shape)
        last = program.output(program.walk({0: first}, 1, self._visit, program.steps), 1)
        if isinstance(last, Tensor):  # The model ignores its input.
            return Layered({}, Affine({}, last.flatten().numpy()))
        return Layered(self._layers, last.units)

    def _visit(self, step: Step, call: Call) -> _Node:
        arguments = [leaf.value for leaf in leaves(call.args) if type(leaf) is Live]
        at_zero = Call(call.node, map_leaves(_zeros_if_live, call.args), call.kwargs)
        rule = step.rule
        if rule.kind is Kind.AFFINE:
            return _affine(step, at_zero, arguments)
        (first,) = arguments
        shape = at_zero.run(at_zero.filled()).shape
        if isinstance(rule, Curved):
            return _Node(self._layer(first.units, Curve(rule, at_zero)), shape)
        if isinstance(rule, Kinked):
            return _Node(self._kinks(rule, at_zero, first), shape)
        assert isinstance(rule, Selection)
        return _Node(self._maxima(first.units, rule.windows(at_zero, first.shape).numpy()), shape)

    def _layer(self, inputs: Affine, curve: Curve | None = None) -> Affine:
        number = len(self._layers) + 1
        self._layers[number] = Layer(inputs, curve)
        return _source(number, len(inputs.constant))

    def _kinks(self, rule: Kinked, call: Call, x: _Node) -> Affine:
        """The line of the piece at 0, and for each knot a ReLU that opens away from 0.

        So a far knot, as of a wide clamp, adds nothing and cancels nothing.
        """

        def by_unit(value: Any) -> Vector:
            return torch.as_tensor(value, dtype=torch.float64).expand(x.shape).flatten().numpy()

        knots, slopes = rule.shape(*call.args[1:])
        result = Affine({}, by_unit(call.on(torch.zeros(x.shape, dtype=torch.float64))))
        slope_at_zero = by_unit(slopes[sum(knot < 0 for knot in knots)])
        if slope_at_zero.any():
            result += x.units.through(diagonal(slope_at_zero))
        for knot, (before, after) in zip(knots, pairwise(slopes), strict=True):
            past_the_knot = x.units.shifted(-knot)
            if knot < 0:
                past_the_knot = past_the_knot.through(diagonal(by_unit(-1)))
            change_of_slope = diagonal(by_unit(after) - by_unit(before))
            result += self._layer(past_the_knot).through(change_of_slope)
        return result

    def _maxima(self, units: Affine, windows: Any) -> Affine:
        """A knockout, in which the larger of a and b is b + ReLU(a − b)."""
        # Padding with −∞ would cancel the other's digits, so the window's best takes its place.
        constants = units.constant[windows]
        best = np.take_along_axis(windows, constants.argmax(1)[:, None], 1)
        windows = np.where(constants > _MASKED / 2, windows, best)
        while windows.shape[1] > 1:
            if windows.shape[1] % 2:
                windows = np.concatenate([windows, windows[:, -1:]], 1)
            first = _picking(windows[:, 0::2], len(units.constant))
            second = _picking(windows[:, 1::2], len(units.constant))
            units = units.through(second) + self._layer(units.through(first - second))
            windows = np.arange(len(units.constant)).reshape(len(windows), -1)
        return units.through(_picking(windows, len(units.constant)))


def _affine(step: Step, at_zero: Call, arguments: list[_Node]) -> _Node:
    offset, matrices = jacobians(step.rule, at_zero, len(arguments))
    units = Affine({}, offset.flatten().nan_to_num(neginf=_MASKED).numpy())
    for argument, matrix in zip(arguments, matrices, strict=True):
        units += argument.units.through(matrix)
    return _Node(units, offset.shape)


def _zeros_if_live(leaf: Any) -> Any:
    if type(leaf) is Live:
        return Live(torch.zeros(leaf.value.shape, dtype=torch.float64))
    return leaf


def _source(number: int, size: int) -> Affine:
    return Affine({number: diagonal(np.ones(size))}, np.zeros(size))


def _picking(places: Any, size: int) -> Any:
    """The matrix that takes the units at these places."""
    entries = (np.ones(places.size), places.ravel(), np.arange(places.size + 1))
    return sparse.csr_array(entries, shape=(places.size, size))
