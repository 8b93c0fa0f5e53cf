"""Rewrites a verified graph as layers. Kinks and maxima all become ReLUs, so all can be split."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from rayprobe.certificates.jacobians import jacobians
from rayprobe.certificates.layers import INPUT, AffineMap, Curve, Layer, Layered
from rayprobe.certificates.matrices import Vector, diagonal
from rayprobe.certificates.relaxation import MOST_OPEN_UNITS
from rayprobe.common.errors import RayprobeError
from rayprobe.graph.network import Network
from rayprobe.graph.nodes import leaves, map_leaves
from rayprobe.graph.program import Program
from rayprobe.graph.rules.base import Call, Lines, Live, Rule
from rayprobe.graph.steps import Step
from rayprobe.graph.verdict import agree, points_to_check

MOST_WORK = 30_000_000
"""In multiplications for one pass. CIFAR's ResNet-20 is past it, and no bound on it is of use."""

_REASONS_SHOWN = 3
_BY_SMOOTHING = "Randomised smoothing, with --smoothing, certifies any model once it is smoothed."
_MASKED = -1e30  # For the −∞ that masks a class, whose product with 0 would be NaN.


def _require_certifiable(network: Network) -> None:
    if network.graph is None:
        reasons = [one for one in network.verdict.reasons if " is curved; " not in one]
        shown = "".join(
            f"\n  {one}" for one in (reasons or network.verdict.reasons)[:_REASONS_SHOWN]
        )
        raise RayprobeError(
            f"The model cannot be certified, as its operations cannot all be bounded:{shown}"
            f"\n{_BY_SMOOTHING}"
        )
    if network.work > MOST_WORK:
        raise RayprobeError(
            f"The model is too large to certify: a pass takes {network.work:,} multiplications, "
            f"and the limit is {MOST_WORK:,}. Bounds on such a model are too loose to be of use. "
            f"{_BY_SMOOTHING}"
        )


def lowered(network: Network) -> Layered:
    """Raises `RayprobeError`, with the cause, if the model cannot be certified."""
    _require_certifiable(network)
    assert network.graph is not None
    program = Program(network.graph, torch.float64, torch.device("cpu"))
    example = network.example.cpu().double()
    layered = _Lowering(example[None]).of(program)
    smooth_units = sum(len(one.inputs.constant) for one in layered.layers.values() if one.curve)
    if smooth_units > MOST_OPEN_UNITS:
        raise RayprobeError(
            f"The model is too large to certify: it has {smooth_units:,} smooth activations, and "
            f"the limit is {MOST_OPEN_UNITS:,}. {_BY_SMOOTHING}"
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

    units: AffineMap
    shape: torch.Size


class _Lowering:
    """The layers so far, with each source's values at the example."""

    def __init__(self, example: Tensor) -> None:
        self._example = example
        self._layers: dict[int, Layer] = {}
        self._outputs = [example.flatten().numpy()]

    def of(self, program: Program) -> Layered:
        first = _Node(_source(INPUT, self._example.numel()), self._example.shape)
        last = program.output(program.walk({0: first}, 1, self._visit, program.steps), 1)
        if isinstance(last, Tensor):  # The model ignores its input.
            return Layered({}, AffineMap({}, last.flatten().numpy()))
        return Layered(self._layers, last.units)

    def _visit(self, step: Step, call: Call) -> _Node:
        arguments = [leaf.value for leaf in leaves(call.args) if type(leaf) is Live]
        at_zero = Call(call.node, map_leaves(_zeros_if_live, call.args), call.kwargs)
        return step.rule.rewrite(at_zero, _Operation(self, at_zero, arguments))

    def add_layer(self, inputs: AffineMap, curve: Curve | None = None) -> AffineMap:
        """Gives its outputs."""
        number = len(self._layers) + 1
        self._layers[number] = Layer(inputs, curve)
        self._outputs.append(self._layers[number].activate(self.at_the_example(inputs)))
        return _source(number, len(inputs.constant))

    def at_the_example(self, units: AffineMap) -> Vector:
        return units.at(self._outputs)


@dataclass(frozen=True)
class _Operation:
    """The `Rewriter` for one call, whose live `arguments` have been set to zero in it."""

    lowering: _Lowering
    call: Call
    arguments: list[_Node]

    @property
    def shape(self) -> torch.Size:
        return self.arguments[0].shape

    def affine(self, rule: Rule) -> _Node:
        offset, matrices = jacobians(rule, self.call, len(self.arguments))
        units = AffineMap({}, offset.flatten().nan_to_num(neginf=_MASKED).numpy())
        for argument, matrix in zip(self.arguments, matrices, strict=True):
            units += argument.units.through(matrix)
        return _Node(units, offset.shape)

    def curve(self, lines: Callable[[Tensor, Tensor], Lines]) -> _Node:
        curve = Curve(self.call.on, lines)
        return _Node(self.lowering.add_layer(self.arguments[0].units, curve), self.shape)

    def kinks(self, knots: Sequence[float], slopes: Sequence[Any]) -> _Node:
        """f(z) = f(0) + s·z + Σₖ (change of slope at k)·ReLU(±(z − k)), with s the slope at 0.

        Each ReLU opens away from 0, so a far knot, as of a wide clamp, cancels nothing.
        """

        def by_unit(value: Any) -> Vector:
            return torch.as_tensor(value, dtype=torch.float64).expand(self.shape).flatten().numpy()

        z = self.arguments[0].units
        result = AffineMap({}, by_unit(self.call.on(torch.zeros(self.shape, dtype=torch.float64))))
        slope_at_zero = by_unit(slopes[sum(knot < 0 for knot in knots)])
        if slope_at_zero.any():
            result += z.through(diagonal(slope_at_zero))
        for knot, (before, after) in zip(knots, pairwise(slopes), strict=True):
            past_the_knot = z.shifted(-knot)
            if knot < 0:
                past_the_knot = past_the_knot.through(diagonal(by_unit(-1)))
            change_of_slope = diagonal(by_unit(after) - by_unit(before))
            result += self.lowering.add_layer(past_the_knot).through(change_of_slope)
        return _Node(result, self.shape)

    def maxima(self, windows: Tensor) -> _Node:
        """A knockout, in which max(a, b) = b + ReLU(a − b).

        Were b a huge floor, b + (a − b) would lose a's digits. So b is the larger at the example:
        a far floor then stays inside a ReLU that is off, and adds exactly nothing.
        """
        units = self.arguments[0].units
        places = windows.numpy()
        while places.shape[1] > 1:
            if places.shape[1] % 2:
                places = np.concatenate([places, places[:, -1:]], 1)
            values = self.lowering.at_the_example(units)
            left = places[:, 0::2]
            right = places[:, 1::2]
            is_left_larger = values[left] > values[right]
            a = _picking(np.where(is_left_larger, right, left), len(values))
            b = _picking(np.where(is_left_larger, left, right), len(values))
            units = units.through(b) + self.lowering.add_layer(units.through(a - b))
            places = np.arange(len(units.constant)).reshape(len(places), -1)
        shape = self.call.run(self.call.filled()).shape
        return _Node(units.through(_picking(places, len(units.constant))), shape)


def _zeros_if_live(leaf: Any) -> Any:
    if type(leaf) is Live:
        return Live(torch.zeros(leaf.value.shape, dtype=torch.float64))
    return leaf


def _source(number: int, size: int) -> AffineMap:
    return AffineMap({number: diagonal(np.ones(size))}, np.zeros(size))


def _picking(places: Any, size: int) -> Any:
    """The matrix that takes the units at these places."""
    entries = (np.ones(places.size), places.ravel(), np.arange(places.size + 1))
    return sparse.csr_array(entries, shape=(places.size, size))
