"""Operations whose every output is the largest of several inputs: max pooling and `max`."""

from abc import abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.graph.kernels import as_rows, changes, memory_order, tiled_winners, unravelled
from rayprobe.graph.nodes import Node
from rayprobe.graph.rules.base import Band, Call, Form, Pullback, Rewriter, Switching


class Selection(Switching):
    """The operation returns the maxima and torch's own choice among ties."""

    breaks_once = False

    @abstractmethod
    def entries(self, call: Call, x: Tensor, outputs: list[Tensor], choice: Tensor) -> Tensor:
        """As `take`, for only the `outputs` with these coordinates."""

    @abstractmethod
    def take(self, call: Call, x: Tensor, choice: Tensor) -> Tensor:
        """The entries of `x` that `choice` points at."""

    @abstractmethod
    def spread(self, call: Call, gradient: Tensor, choice: Tensor, shape: torch.Size) -> Tensor:
        """The transpose of `take`."""

    def objection(self, node: Node, live: set[int]) -> str | None:
        return "gives the position of a maximum, which jumps" if node.pick else None

    def rewrite(self, call: Call, rewriter: Rewriter[Form]) -> Form:
        return rewriter.maxima(self.windows(call, rewriter.shape))

    def windows(self, call: Call, shape: torch.Size) -> Tensor:
        """For each output, the flat places of the inputs that compete for it. Some may repeat.

        A window is a box. Its ends along an axis show as the maxima of plus and minus a coordinate.
        """
        places = torch.zeros(1, 1, dtype=torch.long)
        for axis, size in enumerate(shape):
            along_axis = [size if other == axis else 1 for other in range(len(shape))]
            coordinate = torch.arange(size, dtype=torch.float64).reshape(along_axis).expand(shape)
            last = call.on(coordinate.contiguous()).flatten().long()
            first = -call.on(-coordinate).flatten().long()
            spacing = self.spacing(call, axis - len(shape))
            offsets = torch.arange(0, int((last - first).max()) + 1, spacing)
            members = torch.minimum(first[:, None] + offsets, last[:, None])
            places = (places[:, :, None] * size + members[:, None]).flatten(1)
        return places

    def spacing(self, call: Call, axis: int) -> int:
        """Of a window's members along an axis, which is counted from the end."""
        return 1

    def _choose(self, call: Call, x: Tensor) -> tuple[Tensor, Tensor]:
        return call.node.op(x, *call.args[1:])

    def _winners(self, call: Call, x: Tensor, *carried: Tensor) -> list[Tensor]:
        """The maxima of `x`, then the entries of `carried` in their places."""
        is_2d_pool = call.node.op is torch.ops.aten.max_pool2d_with_indices.default
        if is_2d_pool and (quick := tiled_winners(x, call.args[1:], *carried)):
            return quick
        top, choice = self._choose(call, x)
        return [top, *(self.take(call, part, choice) for part in carried)]

    def linearise(self, call: Call) -> tuple[Tensor, Pullback]:
        x = call.args[0].value
        output, choice = self._choose(call, x)
        shape = x.shape
        return output, lambda gradient: [self.spread(call, gradient, choice, shape)]

    def bound(self, call: Call) -> Band:
        band: Band = call.args[0].value
        radii = [] if band.radius is None else [band.radius]
        start, first_at_end, *first_radii = self._winners(call, band.start, band.end, *radii)
        end, last_at_start, *last_radii = self._winners(call, band.end, band.start, *radii)
        # The maximum is at least any mixture of the winner at the start and the winner at the
        # end. The mixture that runs parallel to the new chord lies closest to it.
        first_falls = end - first_at_end
        last_lags = start - last_at_start
        share = (last_lags / (first_falls + last_lags)).nan_to_num_(0)
        below = share * first_falls
        if band.radius is None:
            half = below.mul_(0.5)
            return Band(start.sub_(half), end.sub_(half), half)
        first_radius = first_radii[0]
        last_radius = last_radii[0]
        below += last_radius.lerp(first_radius, share)
        below = below.minimum(first_falls.add_(first_radius)).minimum(last_lags.add_(last_radius))
        # The upper edge is convex, so it strays furthest at an end.
        above = torch.maximum(
            call.on(band.start + band.radius).sub_(start), call.on(band.end + band.radius).sub_(end)
        )
        return Band.around(start, end, below, above)

    def breaks(self, call: Call, x: Tensor, joined: Tensor) -> tuple[Tensor, Tensor]:
        """Where the winners at the two ends meet. A third may be on top there."""
        top, choice = self._choose(call, x)
        axes = memory_order(choice)
        choices, _ = as_rows(choice)
        row, unit = changes(choices, joined)
        place = dict(
            zip(axes[1:], unravelled(unit, [choice.shape[axis] for axis in axes[1:]]), strict=True)
        )
        unit_place = [place[axis] for axis in range(1, choice.ndim)]
        here = [row, *unit_place]
        there = [row + 1, *unit_place]
        first_falls = top[tuple(there)] - self.entries(call, x, there, choices[row, unit])
        last_lags = top[tuple(here)] - self.entries(call, x, here, choices[row + 1, unit])
        # Lines that differ only by rounding would otherwise be split for ever.
        size = top[tuple(here)].abs() + top[tuple(there)].abs() + first_falls + last_lags
        real = torch.minimum(first_falls, last_lags) > 2 * torch.finfo(x.dtype).eps * size
        falls = first_falls[real].cpu().double()
        lags = last_lags[real].cpu().double()
        return row[real].cpu(), lags / (falls + lags)

    def pattern(self, call: Call, x: Tensor) -> Tensor:
        return self._choose(call, x)[1]

    def switches(self, call: Call, start: Tensor, end: Tensor) -> list[Tensor]:
        (top_start, first) = self._choose(call, start)
        (top_end, last) = self._choose(call, end)
        first_falls = top_end - self.take(call, end, first)
        last_lags = top_start - self.take(call, start, last)
        gap = first_falls + last_lags
        # Equal lines that differ by rounding would otherwise be split for ever.
        distinct = gap > 1e-13 * (top_start.abs() + top_end.abs())
        return [torch.where(distinct, last_lags / gap, torch.nan)]


@dataclass(frozen=True)
class Pooling(Selection):
    """Indices count through the last `axes` axes. Gathering keeps a channels-last layout."""

    axes: int

    def spacing(self, call: Call, axis: int) -> int:
        is_adaptive = len(call.args) == 2
        if is_adaptive or axis < -self.axes:
            return 1
        dilation = call.args[4]
        return int(dilation[axis] if len(dilation) > 1 else dilation[0])

    def _by_place(self, x: Tensor) -> Tensor:
        return x.flatten(-self.axes).mT

    def entries(self, call: Call, x: Tensor, outputs: list[Tensor], choice: Tensor) -> Tensor:
        return x.flatten(-self.axes)[(*outputs[: -self.axes], choice)]

    def take(self, call: Call, x: Tensor, choice: Tensor) -> Tensor:
        taken = self._by_place(x).gather(-2, self._by_place(choice))
        return taken.mT.unflatten(-1, choice.shape[-self.axes :])

    def spread(self, call: Call, gradient: Tensor, choice: Tensor, shape: torch.Size) -> Tensor:
        *leading, channels = shape[: -self.axes]
        total = gradient.new_zeros(*leading, shape[-self.axes :].numel(), channels)
        total.scatter_add_(-2, self._by_place(choice), self._by_place(gradient))
        return total.mT.unflatten(-1, shape[-self.axes :])


class AlongAxis(Selection):
    """`max(x, dim, keepdim)`."""

    def _kept(self, call: Call, x: Tensor) -> Tensor:
        return x if call.args[2] else x.unsqueeze(call.args[1])

    def entries(self, call: Call, x: Tensor, outputs: list[Tensor], choice: Tensor) -> Tensor:
        axis = call.args[1] % x.ndim
        return x[(*outputs[:axis], choice, *outputs[axis + bool(call.args[2]) :])]

    def take(self, call: Call, x: Tensor, choice: Tensor) -> Tensor:
        return x.gather(call.args[1], self._kept(call, choice)).reshape(choice.shape)

    def spread(self, call: Call, gradient: Tensor, choice: Tensor, shape: torch.Size) -> Tensor:
        places = self._kept(call, choice)
        values = self._kept(call, gradient)
        return gradient.new_zeros(shape).scatter_(call.args[1], places, values)
