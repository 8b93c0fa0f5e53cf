"""Operations that are affine in the arguments that depend on the input."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rayprobe.graph.kernels import transpose_grey_convolution
from rayprobe.graph.nodes import Node, leaves, map_leaves
from rayprobe.graph.rules.base import (
    PRODUCT,
    STEERED,
    Band,
    Call,
    Form,
    Kind,
    Live,
    Pullback,
    Rewriter,
    Rule,
)

aten = torch.ops.aten


@dataclass(frozen=True)
class Affine(Rule):
    """A sum of rearranged `summands` and one product of `factors`, by argument position.

    Attributes:
        magnitude: The same operation with every coefficient of its own made positive, if some
            are negative.
        transpose: A direct pullback for a live first factor. The rest are rearrangements and
            scalings, which torch transposes.
    """

    kind = Kind.AFFINE

    summands: tuple[int, ...] = (0,)
    factors: tuple[int, ...] = ()
    magnitude: Callable[..., Tensor] | None = None
    transpose: Callable[[Call, Tensor], Tensor] | None = None

    def objection(self, node: Node, live: set[int]) -> str | None:
        if len(live.intersection(self.factors)) > 1:
            return PRODUCT
        return STEERED if live.difference(self.summands, self.factors) else None

    def linearise(self, call: Call) -> tuple[Tensor, Pullback]:
        live = [place for place, arg in enumerate(call.args) if _is_live(arg)]
        transpose = self.transpose
        if transpose and live == list((self.factors or self.summands)[:1]):
            return call.run(call.filled()), lambda gradient: [transpose(call, gradient)]
        inputs: list[Tensor] = []

        def track(value: Tensor) -> Tensor:
            inputs.append(value.detach().requires_grad_())
            return inputs[-1]

        with torch.enable_grad():
            output = call.run(call.filled(track))
        return output.detach(), lambda gradient: torch.autograd.grad(
            output, inputs, gradient, retain_graph=True, materialize_grads=True
        )

    def rewrite(self, call: Call, rewriter: Rewriter[Form]) -> Form:
        return rewriter.affine(self)

    def bound(self, call: Call) -> Band:
        start = call.run(call.filled(lambda band: band.start))
        end = call.run(call.filled(lambda band: band.end))
        if all(leaf.value.radius is None for leaf in leaves(call.args) if type(leaf) is Live):
            return Band(start, end)
        args = call.filled(_radius)
        product_is_live = any(_is_live(call.args[place]) for place in self.factors)
        for place, arg in enumerate(call.args):
            if place in self.summands or (place in self.factors and not product_is_live):
                args[place] = map_leaves(_radius_or_zero, arg)
            elif place in self.factors and not _is_live(arg):
                args[place] = call.magnitude(place)
        kwargs = {key: _positive(value) for key, value in call.kwargs.items()}
        if self.magnitude:
            return Band(start, end, self.magnitude(*args, **kwargs))
        return Band(start, end, Call(call.node, args, kwargs).run(args))


@dataclass(frozen=True)
class Scaled(Affine):
    """`add` and its kin, whose overloads for numbers take `alpha` by position."""

    signs: tuple[int, int] | None = None

    def linearise(self, call: Call) -> tuple[Tensor, Pullback]:
        if self.signs is None or (call.args[2:] or [call.kwargs.get("alpha", 1)]) != [1]:
            return super().linearise(call)
        live = [
            (arg.value.shape, sign)
            for arg, sign in zip(call.args, self.signs, strict=False)
            if type(arg) is Live
        ]
        return call.run(call.filled()), lambda gradient: [
            (gradient if sign > 0 else -gradient).sum_to_size(shape) for shape, sign in live
        ]

    def bound(self, call: Call) -> Band:
        if len(call.args) > 2:
            call = Call(call.node, call.args[:2], {"alpha": call.args[2]})
        return super().bound(call)


class Quotient(Affine):
    def objection(self, node: Node, live: set[int]) -> str | None:
        if node.kwargs.get("rounding_mode"):
            return "rounds, so it jumps"
        return "divides by a value that depends on the input" if 1 in live else None


class Resampled(Affine):
    """`grid_sample`, whose bicubic mode has negative weights."""

    def objection(self, node: Node, live: set[int]) -> str | None:
        bicubic = node.args[2] == 2
        return "has no rule in bicubic mode" if bicubic else super().objection(node, live)


def _is_live(arg: Any) -> bool:
    return any(type(leaf) is Live for leaf in leaves(arg))


def _radius(band: Band) -> Tensor:
    return torch.zeros_like(band.start) if band.radius is None else band.radius


def _radius_or_zero(leaf: Any) -> Any:
    if type(leaf) is Live:
        return _radius(leaf.value)
    if isinstance(leaf, Tensor):
        return torch.zeros_like(leaf)
    return None if leaf is None else 0


def _positive(value: Any) -> Any:
    return abs(value) if type(value) in (int, float) else value


def rsub_magnitude(scaled: Tensor, other: Tensor | float, alpha: float = 1) -> Tensor:
    return scaled * alpha + other


def average_magnitude(pool: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The last argument overrides the divisor, and may be negative."""
    return lambda *args: pool(*args[:-1], _positive(args[-1]))


def bicubic_magnitude(radius: Tensor, size: list[int], *_: Any) -> Tensor:
    # The kernel's absolute weights sum to at most 1.375 along each axis.
    return (1.375**2 * radius.amax((2, 3), keepdim=True)).expand(-1, -1, *size)


def transpose_reshape(call: Call, gradient: Tensor) -> Tensor:
    x = call.args[0].value
    if x.ndim == 4 and x.is_contiguous(memory_format=torch.channels_last):
        # Every step back from here would otherwise mix two layouts.
        return gradient.reshape(x.shape).contiguous(memory_format=torch.channels_last)
    return gradient.reshape(x.shape)


def transpose_scaling(call: Call, gradient: Tensor) -> Tensor:
    return call.on(gradient).sum_to_size(call.args[0].value.shape)


def transpose_product(call: Call, gradient: Tensor) -> Tensor:
    product = gradient @ call.args[-1].T
    return product * call.kwargs["alpha"] if "alpha" in call.kwargs else product


def transpose_convolution(call: Call, gradient: Tensor) -> Tensor:
    x, weight, _, stride, padding, dilation, transposed, output_padding, groups = call.filled()
    plain = x.ndim == 4 and groups == 1 and not transposed
    plain = plain and len(stride) == len(padding) == len(dilation) == 2
    if plain and x.is_cpu and weight.shape[1] <= 4:
        if {*stride, *dilation} == {1} and len(padding) == 2:
            quick = transpose_grey_convolution(gradient, weight, padding, x.shape[2:])
            if quick is not None:
                return quick
        # oneDNN is two to five times slower than this at a first layer's few input channels.
        patches = weight.flatten(1).T @ gradient.flatten(2)
        return functional.fold(patches, x.shape[2:], weight.shape[2:], dilation, padding, stride)
    settings = stride, padding, dilation, transposed, output_padding, groups
    return aten.convolution_backward(gradient, x, weight, None, *settings, [True, False, False])[0]
