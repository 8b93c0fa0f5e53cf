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

Places = Sequence[Tensor]
"""The rows, then the columns, of a rectangle of the map for each patch."""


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
        """The position of every entry of every patch, counted row by row in a map this wide."""
        rows = self.corner[:, :1] + torch.arange(self.bends.shape[1])
        columns = self.corner[:, 1:] + torch.arange(self.bends.shape[2])
        return (rows[:, :, None] * width + columns[:, None]).flatten().to(self.bends.device)

    def under(self, whole: Tensor) -> Tensor:
        """What lies under each patch, in a map of rows, columns and channels."""
        picked = whole.flatten(0, 1).index_select(0, self.flat_places(whole.shape[1]))
        return picked.view(self.bends.shape)

    def read(self, places: Places) -> Tensor:
        """Each bend at its own `places`. It is zero at those that lie off its patch."""
        count, height, width, channels = self.bends.shape
        rows = (places[0] - self.corner[:, :1])[:, :, None]
        columns = (places[1] - self.corner[:, 1:])[:, None]
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        in_patch = rows * width + columns
        has_same_shape = inside.shape == self.bends.shape[:3] and inside.all()
        if has_same_shape and in_patch.flatten(1).eq(torch.arange(height * width)).all():
            return self.bends

        device = self.bends.device
        in_all_patches = torch.arange(count)[:, None, None] * height * width + in_patch
        sources = in_all_patches.where(inside, 0).flatten().to(device)
        found = self.bends.reshape(-1, channels).index_select(0, sources)
        found.index_fill_(0, (~inside).flatten().nonzero()[:, 0].to(device), 0)
        return found.view(*inside.shape, channels)


Bends = dict[object, Patches]
"""Two maps' patches under one key are the same points of the ray, in the same order."""


def count(bends: Bends) -> int:
    return sum(len(patches.at) for patches in bends.values())


def scaled(bends: Bends, factor: Tensor | float, like_map: Tensor) -> Bends:
    """The bends of a map times `factor`, which is broadcast against `like_map`."""
    if isinstance(factor, Tensor):
        if factor.amin() != factor.amax():
            return _scaled_by_unit(bends, factor, like_map)
        factor = float(factor.amin())
    if factor == 0:
        return Bends()
    if factor == 1:
        return bends
    return {key: replace(patches, bends=patches.bends * factor) for key, patches in bends.items()}


def _scaled_by_unit(bends: Bends, factor: Tensor, like_map: Tensor) -> Bends:
    whole = like(factor, like_map).expand(1, *like_map.shape[1:])[0].permute(1, 2, 0)
    result = Bends()
    for key, patches in bends.items():
        result[key] = replace(patches, bends=patches.bends * patches.under(whole))
    return result


def added(first: Bends, second: Bends, shape: Sequence[int]) -> Bends:
    """The bends of the sum of two maps of this `shape`."""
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
    """The bends after a linear map, which `compute` gives at some places of its output.

    Along each axis, output i reads only the inputs from `firsts[i]` to `lasts[i]`. Both must be in
    rising order, so that the outputs which see a patch form a rectangle.
    """
    shape = [len(along) for along in firsts]
    result = Bends()
    for key, patches in bends.items():
        first_outputs = []
        last_outputs = []
        for axis in (0, 1):
            low = patches.corner[:, axis].contiguous()
            high = patches.last[:, axis].contiguous()
            first_outputs.append(torch.searchsorted(lasts[axis], low))
            last_outputs.append(torch.searchsorted(firsts[axis], high, right=True) - 1)
        places = rectangles(torch.stack(first_outputs, 1), torch.stack(last_outputs, 1), shape)
        result[key] = Patches.on(patches.at, places, compute(patches, places))
    return result


def tidied(bends: Bends) -> Bends:
    """Without the bends that have died, and with patches of one size together, under new keys."""
    by_size: dict[torch.Size, list[Patches]] = {}
    for patches in bends.values():
        alive = patches.bends.flatten(1).abs().amax(1).cpu() != 0
        if not alive.all():
            patches = Patches(patches.at[alive], patches.corner[alive], patches.bends[alive])
        if alive.any():
            by_size.setdefault(patches.bends.shape[1:], []).append(patches)
    return {object(): _joined(group) for group in by_size.values()}


def _joined(group: list[Patches]) -> Patches:
    if len(group) == 1:
        return group[0]
    return Patches(
        at=torch.cat([patches.at for patches in group]),
        corner=torch.cat([patches.corner for patches in group]),
        bends=torch.cat([patches.bends for patches in group]),
    )


def at_points(bends: Bends, ends: Tensor, points: Tensor) -> Tensor:
    """The whole map at these fractions of the stretch."""
    start, end = ends.permute(0, 2, 3, 1).flatten(1)
    rise = (end - start).where(end != start, 0)  # A unit that is masked with −∞ stays so.
    values = torch.addcmul(start, like(points, ends)[:, None], rise)
    for patches in bends.values():
        everywhere = [torch.arange(side).expand(len(patches.at), side) for side in ends.shape[2:]]
        sags = like(sag(points[:, None], patches.at), ends)
        values.addmm_(sags, patches.read(everywhere).flatten(1))
    return values.view(len(points), *ends.shape[2:], -1).permute(0, 3, 1, 2)
