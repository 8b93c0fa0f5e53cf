"""Smooth functions of one unit. They can be bounded, and are not piecewise linear.

On a cell, a unit is within r of a line that rises by h. Its image is then within

    slope · r  +  bend · h² / 8  +  kink · |h| / 4

of the chord through the images of the line's ends. `slope` bounds |σ′| and `bend` bounds |σ″| over
all the values that the unit can take, and `kink` sums the jumps of σ′ among them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rayprobe.graph.nodes import Node
from rayprobe.graph.rules.affine import Affine
from rayprobe.graph.rules.base import Band, Call, Form, Kind, Lines, Pullback, Rewriter, Rule

_SPARE = 1.001  # Covers the rounding of the peaks' places below.
_STRETCHES = 16  # Into which a unit's range is cut, to fit lines to it.


class Limits(NamedTuple):
    slope: Tensor
    bend: Tensor
    kink: Tensor | float = 0.0
    jump: Tensor | float = 0.0


@dataclass(frozen=True)
class Curved(Rule):
    """`limits` takes a unit's lowest and highest value, and the operation's other arguments."""

    kind = Kind.CURVED

    limits: Callable[..., Limits]
    accepts: Callable[..., bool] = lambda *_: True

    def objection(self, node: Node, live: set[int]) -> str | None:
        if live == {0} and self.accepts(*node.args[1:]):
            return None
        return "has no rule with these settings"

    def linearise(self, call: Call) -> tuple[Tensor, Pullback]:
        return Affine().linearise(call)

    def bound(self, call: Call) -> Band:
        band: Band = call.args[0].value
        radius = 0.0 if band.radius is None else band.radius
        low = torch.minimum(band.start, band.end) - radius
        high = torch.maximum(band.start, band.end) + radius
        slope, bend, kink, jump = self.limits(low, high, *call.args[1:], **call.kwargs)
        rise = (band.end - band.start).abs_()
        gap = _SPARE * (slope * radius + rise * (bend * rise / 8 + kink / 4)) + jump
        return Band(call.on(band.start), call.on(band.end), gap)

    def rewrite(self, call: Call, rewriter: Rewriter[Form]) -> Form:
        return rewriter.curve(partial(self.lines, call))

    def lines(self, call: Call, low: Tensor, high: Tensor) -> Lines:
        """Each line clears the curve at evenly spaced points, and by the most it can stray between.

        Of the slopes of the chords, each takes the one that leaves it closest at the middle.
        """
        fractions = torch.linspace(0, 1, _STRETCHES + 1, dtype=low.dtype)
        x = low[:, None] + (high - low)[:, None] * fractions
        y = call.on(x)
        _, bend, kink, jump = self.limits(low, high, *call.args[1:], **call.kwargs)
        step = (high - low) / _STRETCHES
        stray = _SPARE * step * (bend * step / 8 + kink / 4) + jump

        slopes = torch.cat([y.diff() / x.diff(), (y[:, -1:] - y[:, :1]) / (high - low)[:, None]], 1)
        slopes = slopes.nan_to_num(nan=0, posinf=0, neginf=0)
        middle = (low + high) / 2
        at_middle = y[:, None] - slopes[..., None] * (x - middle[:, None])[:, None]
        below, lower = at_middle.amin(2).max(1)
        above, upper = at_middle.amax(2).min(1)
        lower_slope = slopes.gather(1, lower[:, None])[:, 0]
        upper_slope = slopes.gather(1, upper[:, None])[:, 0]
        return Lines(
            lower_slope=lower_slope,
            lower_offset=below - stray - lower_slope * middle,
            upper_slope=upper_slope,
            upper_offset=above + stray - upper_slope * middle,
        )


def _largest(
    function: Callable[[Tensor], Tensor], low: Tensor, high: Tensor, *peaks: float
) -> Tensor:
    """Of a function whose magnitude falls away from `peaks` on either side."""
    return torch.stack([function(low.clamp(min=peak).minimum(high)).abs() for peak in peaks]).amax(
        0
    )


def _covers(low: Tensor, high: Tensor, value: float) -> Tensor:
    return ((low <= value) & (value <= high)).to(low.dtype)


def _bell(x: Tensor) -> Tensor:
    """The sigmoid's derivative, in a form that keeps its precision in both tails."""
    return x.sigmoid() * (-x).sigmoid()


def _normal(x: Tensor) -> Tensor:
    return (-x * x / 2).exp() / math.sqrt(2 * math.pi)


def sigmoid(low: Tensor, high: Tensor) -> Limits:
    slope = _largest(_bell, low, high, 0)
    return Limits(slope, slope.clamp(max=math.sqrt(3) / 18))  # σ″ = σ′ (1 − 2σ)


def tanh(low: Tensor, high: Tensor) -> Limits:
    slope, bend, *_ = sigmoid(2 * low, 2 * high)  # tanh(x) = 2σ(2x) − 1
    return Limits(4 * slope, 8 * bend)


def silu(low: Tensor, high: Tensor) -> Limits:
    slope = _largest(lambda x: x.sigmoid() + x * _bell(x), low, high, -2.3994, 2.3994)
    return Limits(
        slope,
        _largest(lambda x: _bell(x) * (2 - x * (x / 2).tanh()), low, high, -3.4358, 0, 3.4358),
    )


def gelu(low: Tensor, high: Tensor, approximate: str = "none") -> Limits:
    slope = _largest(
        lambda x: torch.erfc(-x / math.sqrt(2)) / 2 + x * _normal(x), low, high, -(2**0.5), 2**0.5
    )
    bend = _largest(lambda x: _normal(x) * (2 - x * x), low, high, -2, 0, 2)
    # The derivatives of the tanh form are within 0.0009 and 0.0025 of these.
    return Limits(slope, bend) if approximate == "none" else Limits(slope + 0.001, bend + 0.003)


def softplus(low: Tensor, high: Tensor, beta: float, threshold: float) -> Limits:
    """Past `threshold` torch gives x itself, which is a step of about exp(−threshold)."""
    step = math.exp(-threshold) * _covers(beta * low, beta * high, threshold)
    slope = (beta * high).sigmoid() + math.exp(-threshold)
    return Limits(slope, beta * _largest(_bell, beta * low, beta * high, 0), step, 2 * step / beta)


def elu(low: Tensor, high: Tensor, alpha: float, scale: float = 1, rate: float = 1) -> Limits:
    left = abs(scale * alpha * rate) * (rate * high.clamp(max=0)).exp() * (low <= 0)
    slope = torch.maximum(left, abs(scale) * (high >= 0).to(left.dtype))
    return Limits(slope, rate * left, abs(scale - scale * alpha * rate) * _covers(low, high, 0))


def celu(low: Tensor, high: Tensor, alpha: float) -> Limits:
    return elu(low, high, alpha, 1, 1 / alpha)


def hardswish(low: Tensor, high: Tensor) -> Limits:
    """x (x + 3) / 6 between −3 and 3, with a kink of 1/2 at either end."""
    ends = [(2 * end.clamp(-3, 3) + 3).abs() / 6 for end in (low, high)]
    inside = ((high >= -3) & (low <= 3)).to(low.dtype)
    kinks = _covers(low, high, -3) + _covers(low, high, 3)
    return Limits(torch.maximum(*ends) * (high >= -3), inside / 3, kinks / 2)


CURVES: dict[str, Any] = {
    **{limits.__name__: Curved(limits) for limits in (sigmoid, tanh, silu, gelu, hardswish)},
    "softplus": Curved(softplus, lambda beta, threshold: beta > 0 and threshold >= 15),
    "elu": Curved(elu, lambda _alpha, _scale, rate: rate > 0),
    "celu": Curved(celu, lambda alpha: alpha > 0),
}
