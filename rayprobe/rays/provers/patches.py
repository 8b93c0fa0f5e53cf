"""A feature map on a stretch of one ray, held as its two ends and the patches where it bends.

The invariant: at a fraction t of the stretch, the map is

    lerp(start, end, t) + Σ bend × sag(t, at)

over all its bends. A bend is the change of slope at the fraction `at`. It is zero outside one small
patch, since a unit that switches reaches only the units that can see it. Every operation here keeps
the invariant up to rounding, and spends its work on the patches alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rayprobe.rays.vectors import like

_MOST_PAIRS = 1e7  # Of a unit that may switch and a bend.

Places = Sequence[Tensor]
"""The rows, then the columns, of a rectangle of the map for each patch."""


class Crowded(Exception):
    """The stretch has too many bends to hold."""


def sag(t: Tensor, at: Tensor) -> Tensor:
    """Zero at both ends, and straight except at `at`, where its slope rises by one."""
    return torch.minimum(t, at) * (torch.maximum(t, at) - 1)


def rectangles(first: Tensor, last: Tensor, shape: Sequence[int]) -> Places:
    """Rectangles of one size inside the map, each covering `first` to `last`."""
    size = ((last - first).amax(0) + 1).clamp(min=1)
    corner = torch.minimum(first, torch.tensor(shape) - size)
    return [corner[:, axis, None] + torch.arange(int(size[axis])) for axis in (0, 1)]


@dataclass(frozen=True)
class Patches:
    """Bends whose patches have one size. Only `bends` is on the model's device.

    Attributes:
        corner: Each patch's first row and column. Patches lie wholly inside the map.
        bends: By patch, row, column and channel.
    """

    at: Tensor
    corner: Tensor
    bends: Tensor

    @classmethod
    def on(cls, at: Tensor, places: Places, bends: Tensor) -> "Patches":
        return cls(at, torch.stack([along[:, 0] for along in places], 1), bends)

    @property
    def last(self) -> Tensor:
        return self.corner + torch.tensor(self.bends.shape[1:3]) - 1

    def flat_places(self, width: int) -> Tensor:
        rows, columns = (
            self.corner[:, axis, None] + torch.arange(self.bends.shape[axis + 1]) for axis in (0, 1)
        )
        return (rows[:, :, None] * width + columns[:, None]).flatten().to(self.bends.device)

    def under(self, whole: Tensor) -> Tensor:
        """What lies under each patch, in a map of rows, columns and channels."""
        picked = whole.flatten(0, 1).index_select(0, self.flat_places(whole.shape[1]))
        return picked.view(self.bends.shape)

    def read(self, places: Places) -> Tensor:
        """Each bend at its own `places`, which may lie off its patch or off the map."""
        count, height, width, channels = self.bends.shape
        rows = (places[0] - self.corner[:, :1])[:, :, None]
        columns = (places[1] - self.corner[:, 1:])[:, None]
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        if inside.shape == self.bends.shape[:3] and inside.all():
            flat = rows * width + columns
            if flat.flatten(1).eq(torch.arange(height * width)).all():
                return self.bends
        flat = (torch.arange(count)[:, None, None] * height + rows) * width + columns
        device = self.bends.device
        found = self.bends.reshape(-1, channels).index_select(
            0, (flat * inside).flatten().to(device)
        )
        found.index_fill_(0, (~inside).flatten().nonzero()[:, 0].to(device), 0)
        return found.view(*inside.shape, channels)

    def covering(self, units: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Each pair of a unit (row, column, channel) and a patch over it: which unit it is, and
        its index in `bends`."""
        spots = units[:, None, :2]
        unit, patch = ((spots >= self.corner) & (spots <= self.last)).all(2).nonzero().T
        return unit, (patch, *(units[unit, :2] - self.corner[patch]).T, units[unit, 2])


Bends = dict[object, Patches]
"""Two maps' patches under one key are the same points of the ray, in the same order."""


def count(bends: Bends) -> int:
    return sum(len(patches.at) for patches in bends.values())


def scaled(bends: Bends, factor: Tensor | float, like_map: Tensor) -> Bends:
    """`factor` is broadcast against `like_map`, as channels, rows and columns."""
    if isinstance(factor, Tensor) and factor.amin() != factor.amax():
        whole = like(factor, like_map).expand(1, *like_map.shape[1:])[0].permute(1, 2, 0)
        return {key: replace(p, bends=p.bends * p.under(whole)) for key, p in bends.items()}
    number = float(factor.amin()) if isinstance(factor, Tensor) else factor
    if number in (0, 1):
        return bends if number else {}
    return {key: replace(p, bends=p.bends * number) for key, p in bends.items()}


def added(first: Bends, second: Bends, shape: Sequence[int]) -> Bends:
    total = first | second
    for key in first.keys() & second.keys():
        one = first[key]
        other = second[key]
        places = rectangles(one.corner.minimum(other.corner), one.last.maximum(other.last), shape)
        total[key] = Patches.on(one.at, places, one.read(places) + other.read(places))
    return total


def filtered(
    bends: Bends,
    firsts: Sequence[Tensor],
    lasts: Sequence[Tensor],
    compute: Callable[[Patches, Places], Tensor],
) -> Bends:
    """Through a linear map, which `compute` gives at some places of its output.

    Along each axis, output i reads only the inputs from `firsts[i]` to `lasts[i]`. Neither falls.
    """
    result = {}
    for key, patches in bends.items():
        low = patches.corner.T.contiguous()
        high = patches.last.T.contiguous()
        first = [torch.searchsorted(lasts[axis], low[axis]) for axis in (0, 1)]
        last = [torch.searchsorted(firsts[axis], high[axis], right=True) - 1 for axis in (0, 1)]
        places = rectangles(torch.stack(first, 1), torch.stack(last, 1), [*map(len, firsts)])
        result[key] = Patches.on(patches.at, places, compute(patches, places))
    return result


def rectified(bends: Bends, ends: Tensor, rounding: Tensor | None = None) -> Bends:
    """The bends of max(0, map), where `ends` holds the map at the start and at the end.

    A new bend is left out if it sags no deeper than its unit's `rounding`.
    """
    start, end = ends.permute(0, 2, 3, 1)

    # 1. A unit can switch only if zero is within the sum of its bends' deepest sags of its chord.
    stray = torch.zeros_like(start, memory_format=torch.contiguous_format)
    for patches in bends.values():
        depths = patches.bends.abs().mul_(
            like(-sag(patches.at, patches.at), ends).view(-1, 1, 1, 1)
        )
        stray.flatten(0, 1).index_add_(0, patches.flat_places(start.shape[1]), depths.flatten(0, 2))
    units = ((start.minimum(end) <= stray) & (start.maximum(end) > -stray)).nonzero().cpu()
    if len(units) * (count(bends) + 1) > _MOST_PAIRS:
        raise Crowded

    # 2. Those few units are traced through every bend in order, in float64.
    covered = [patches.covering(units) for patches in bends.values()]
    sizes = [torch.zeros(len(units), len(p.at), dtype=torch.float64) for p in bends.values()]
    for patches, size, (unit, index) in zip(bends.values(), sizes, covered, strict=True):
        size[unit, index[0]] = patches.bends[index].cpu().double()
    first, last = (whole[tuple(units.T)].cpu().double()[:, None] for whole in (start, end))
    at = torch.cat([first.new_zeros(1), *(patches.at for patches in bends.values())])
    changes = torch.cat([torch.zeros_like(first), *sizes], 1)
    changes[:, :1] = last - first - changes @ (1 - at[:, None])  # The slope at the start.
    at, order = at.sort(stable=True)
    knots = torch.cat([at, at.new_ones(1)])
    slopes = changes[:, order].cumsum(1)
    values = torch.cat([first, first + (slopes * knots.diff()).cumsum(1)[:, :-1], last], 1)
    is_on = values > 0

    # 3. An old bend passes through the units that are on at its own point.
    columns = order.argsort()[1:].split([len(patches.at) for patches in bends.values()] or [0])
    result = {}
    starts_on = (start > 0).contiguous()
    for (key, patches), column, (unit, index) in zip(bends.items(), columns, covered, strict=False):
        gates = patches.under(starts_on)
        gates[index] = is_on[unit, column[index[0]]].to(ends.device)
        result[key] = replace(patches, bends=patches.bends * gates)

    # 4. Where a unit switches, its slope is let through or cut off: a new bend, one unit wide.
    unit, piece = (is_on[:, 1:] != is_on[:, :-1]).nonzero().T
    before = values[unit, piece]
    after = values[unit, piece + 1]
    born = knots[piece].lerp(knots[piece + 1], before / (before - after))
    change = slopes[unit, piece] * (after - before).sign()
    noise = 0 if rounding is None else rounding.permute(1, 2, 0)[tuple(units[unit].T)].cpu()
    if (real := ~((change * sag(born, born)).abs() <= noise)).any():
        unit = unit[real]
        change = change[real]
        new = change.new_zeros(len(unit), start.shape[2]).scatter_(
            1, units[unit, 2:], change[:, None]
        )
        result[object()] = Patches(born[real], units[unit, :2], like(new, ends)[:, None, None])
    return result


def tidied(bends: Bends) -> Bends:
    """Without the bends that have died, and with equal patches together, under new keys."""
    by_size: dict[torch.Size, list[Patches]] = {}
    for patches in bends.values():
        alive = patches.bends.flatten(1).abs().amax(1).cpu() != 0
        if not alive.all():
            patches = Patches(patches.at[alive], patches.corner[alive], patches.bends[alive])
        if alive.any():
            by_size.setdefault(patches.bends.shape[1:], []).append(patches)
    return {
        object(): Patches(
            *map(torch.cat, zip(*((p.at, p.corner, p.bends) for p in group), strict=True))
        )
        if len(group) > 1
        else group[0]
        for group in by_size.values()
    }


def at_points(bends: Bends, ends: Tensor, points: Tensor) -> Tensor:
    """The whole map at these fractions of the stretch."""
    start, end = ends.permute(0, 2, 3, 1).flatten(1)
    rise = (end - start).where(end != start, 0)  # A unit that is masked with −∞ stays so.
    values = torch.addcmul(start, like(points, ends)[:, None], rise)
    for patches in bends.values():
        everywhere = [torch.arange(side).expand(len(patches.at), side) for side in ends.shape[2:]]
        values.addmm_(
            like(sag(points[:, None], patches.at), ends), patches.read(everywhere).flatten(1)
        )
    return values.view(len(points), *ends.shape[2:], -1).permute(0, 3, 1, 2)
