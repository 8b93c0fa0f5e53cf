"""Continuous functions of one unit that are linear between fixed knots: ReLU and its kin."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from rayprobe.graph.kernels import as_rows, changes, positive
from rayprobe.graph.nodes import Node
from rayprobe.graph.rules.base import (
    PRODUCT,
    Band,
    Call,
    Form,
    Lines,
    Pullback,
    Rewriter,
    Switching,
)

Shape = tuple[Sequence[float], Sequence[Any]]
"""The knots in rising order, and the slopes before, between and after them."""


@dataclass(frozen=True)
class Kinked(Switching):
    """`shape` takes the operation's arguments after the first."""

    shape: Callable[..., Shape]

    def objection(self, node: Node, live: set[int]) -> str | None:
        return None if live == {0} else PRODUCT

    def linearise(self, call: Call) -> tuple[Tensor, Pullback]:
        x = call.args[0].value
        knots, slopes = self.shape(*call.args[1:])
        slope = torch.zeros_like(x) + slopes[0]
        for knot, (before, after) in zip(knots, pairwise(slopes), strict=True):
            slope += (x > knot).to(x.dtype) * (after - before)
        return call.on(x), lambda gradient: [gradient * slope]

    def bound(self, call: Call) -> Band:
        band: Band = call.args[0].value
        start = call.on(band.start)
        end = call.on(band.end)
        radius = torch.zeros_like(start) if band.radius is None else band.radius
        offsets = [radius] if band.radius is None else [-radius, radius]
        rise = band.end - band.start
        knots = self.shape(*call.args[1:])[0]
        # The gap to the new chord is piecewise linear on the band, so it is extreme at a corner
        # or where a knot meets an edge.
        gaps = [torch.zeros_like(start)]
        for line, chord in ((band.start, start), (band.end, end)):
            inside = [(knot - line).clamp(-radius, radius) for knot in knots]
            gaps += [call.on(line + offset) - chord for offset in offsets + inside]
        for knot in knots:
            for offset in offsets:
                edge = band.start + offset
                t = ((knot - edge) / rise).nan_to_num_(0).clamp_(0, 1)
                gaps.append(call.on(edge + t * rise) - start.lerp(end, t))
        return Band.around(start, end, -reduce(torch.minimum, gaps), reduce(torch.maximum, gaps))

    def rewrite(self, call: Call, rewriter: Rewriter[Form]) -> Form:
        return rewriter.kinks(*self.shape(*call.args[1:]))

    def breaks(self, call: Call, x: Tensor, joined: Tensor) -> tuple[Tensor, Tensor]:
        found = [(torch.empty(0, dtype=torch.long), torch.empty(0, dtype=torch.float64))]
        for knot in self.shape(*call.args[1:])[0]:
            rows, _ = as_rows(x if isinstance(knot, int | float) and knot == 0 else x - knot)
            row, unit = changes(positive(rows), joined)
            before = rows[row, unit].cpu().double()
            after = rows[row + 1, unit].cpu().double()
            found.append((row.cpu(), before / (before - after)))
        return torch.cat([row for row, _ in found]), torch.cat([fraction for _, fraction in found])

    def pattern(self, call: Call, x: Tensor) -> Tensor:
        passed = ((x > knot).long() for knot in self.shape(*call.args[1:])[0])
        return sum(passed, torch.zeros_like(x, dtype=torch.long))

    def switches(self, call: Call, start: Tensor, end: Tensor) -> list[Tensor]:
        return [(knot - start) / (end - start) for knot in self.shape(*call.args[1:])[0]]


class Relu(Kinked):
    """The same readings in closed form, since most of a proof's elementwise time is spent here."""

    def linearise(self, call: Call) -> tuple[Tensor, Pullback]:
        output = call.args[0].value.relu()
        return output, lambda gradient: [torch.ops.aten.threshold_backward(gradient, output, 0)]

    def bound(self, call: Call) -> Band:
        band: Band = call.args[0].value
        low = torch.minimum(band.start, band.end)
        high = torch.maximum(band.start, band.end)
        lowest = low if band.radius is None else low - band.radius
        # The lower edge sags furthest under the chord where it leaves zero.
        t = (lowest / (low - high)).nan_to_num_(0).clamp_(0, 1)
        below = low.relu().lerp_(high.relu(), t).sub_(lowest.relu())
        if band.radius is None:
            half = below.mul_(0.5)
            return Band(band.start.relu().sub_(half), band.end.relu().sub_(half), half)
        above = torch.minimum(high.add_(band.radius).relu_(), band.radius)
        return Band.around(band.start.relu(), band.end.relu(), below, above)


def relu_lines(low: Tensor, high: Tensor) -> Lines:
    """For units with `low` < 0 < `high`: the chord above, and the longer piece below.

    On [l, u], α·z ≤ ReLU(z) ≤ u·(z − l) / (u − l), for any α in [0, 1] (Zhang et al. 2018).
    """
    chord = high / (high - low)
    return Lines((high > -low).to(low.dtype), torch.zeros_like(low), chord, -chord * low)


class Threshold(Kinked):
    def objection(self, node: Node, live: set[int]) -> str | None:
        return None if node.args[1] == node.args[2] else "jumps at its threshold"


def clamp_shape(low: float | None = None, high: float | None = None) -> Shape:
    if low is None:
        return ([], [1]) if high is None else ([high], [1, 0])
    if high is None:
        return [low], [0, 1]
    return ([low, high], [0, 1, 0]) if low < high else ([], [0])
