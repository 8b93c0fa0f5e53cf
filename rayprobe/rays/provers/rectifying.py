"""Takes a map that is held as patches through max(0, ·), keeping the invariant of `patches`.

It goes in four steps:

1. Find the few units that may switch on the stretch.
2. Trace each of those through every bend in order, in float64.
3. Let each old bend through the units that are on at its own point.
4. Add a new bend, one unit wide, wherever a unit switches.

A unit is named by its row, its column and its channel.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rayprobe.rays.provers.patches import Bends, Patches, count, sag
from rayprobe.rays.vectors import like


class Crowded(Exception):
    """The stretch has too many bends to hold."""


@dataclass(frozen=True)
class _Overlaps:
    """Every pair of a traced unit and a patch that lies over it.

    Attributes:
        unit: The unit's place among those that are traced.
        patch: The patch's place among its `Patches`.
        entry: Where the unit lies in their `bends`.
    """

    unit: Tensor
    patch: Tensor
    entry: tuple[Tensor, ...]


@dataclass(frozen=True)
class _Traces:
    """The traced units, as polylines over the same knots.

    Attributes:
        knots: The start, the point of every bend in rising order, and the end.
        values: By unit and knot.
        slopes: By unit, from each knot to the next.
        knot_of_bend: The place of each bend among the knots, in the order of the `Bends`.
    """

    knots: Tensor
    values: Tensor
    slopes: Tensor
    knot_of_bend: Tensor


def rectified(
    bends: Bends, ends: Tensor, most_pairs: float, rounding: Tensor | None = None
) -> Bends:
    """The bends of max(0, map), where `ends` holds the map at the start and at the end.

    A new bend is left out if it sags no deeper than its unit's `rounding`.

    Raises:
        Crowded: If there are more than `most_pairs` pairs of a bend and a unit that may switch.
    """
    start, end = ends.permute(0, 2, 3, 1)
    units = _units_that_may_switch(bends, start, end)
    if len(units) * (count(bends) + 1) > most_pairs:
        raise Crowded
    overlaps = {key: _overlaps(patches, units) for key, patches in bends.items()}
    traces = _traces(bends, overlaps, units, start, end)
    result = _gated(bends, overlaps, traces, start)
    born = _new_bends(traces, units, start, rounding)
    if born is not None:
        result[object()] = born
    return result


def _units_that_may_switch(bends: Bends, start: Tensor, end: Tensor) -> Tensor:
    """A unit strays from its chord by at most the sum of its bends' deepest sags."""
    stray = torch.zeros_like(start, memory_format=torch.contiguous_format)
    for patches in bends.values():
        deepest_sag = like(-sag(patches.at, patches.at), start).view(-1, 1, 1, 1)
        depths = patches.bends.abs().mul_(deepest_sag)
        stray.flatten(0, 1).index_add_(0, patches.flat_places(start.shape[1]), depths.flatten(0, 2))
    may_be_off = start.minimum(end) <= stray
    may_be_on = start.maximum(end) > -stray
    return (may_be_off & may_be_on).nonzero().cpu()


def _overlaps(patches: Patches, units: Tensor) -> _Overlaps:
    positions = units[:, None, :2]
    is_under = ((positions >= patches.corner) & (positions <= patches.last)).all(2)
    unit, patch = is_under.nonzero().T
    row, column = (units[unit, :2] - patches.corner[patch]).T
    return _Overlaps(unit, patch, entry=(patch, row, column, units[unit, 2]))


def _traces(
    bends: Bends, overlaps: dict[object, _Overlaps], units: Tensor, start: Tensor, end: Tensor
) -> _Traces:
    first = start[tuple(units.T)].cpu().double()[:, None]
    last = end[tuple(units.T)].cpu().double()[:, None]

    # By unit, how its slope changes at the start and at each bend.
    points = [first.new_zeros(1)]
    changes = [torch.zeros_like(first)]
    for key, patches in bends.items():
        pairs = overlaps[key]
        change = torch.zeros(len(units), len(patches.at), dtype=torch.float64)
        change[pairs.unit, pairs.patch] = patches.bends[pairs.entry].cpu().double()
        points.append(patches.at)
        changes.append(change)
    at = torch.cat(points)
    all_changes = torch.cat(changes, 1)
    # The first slope is the one that, with all the later changes, leads to the end.
    all_changes[:, :1] = last - first - all_changes @ (1 - at[:, None])

    at, order = at.sort(stable=True)
    knots = torch.cat([at, at.new_ones(1)])
    slopes = all_changes[:, order].cumsum(1)
    inner_values = first + (slopes * knots.diff()).cumsum(1)[:, :-1]
    values = torch.cat([first, inner_values, last], 1)
    return _Traces(knots, values, slopes, knot_of_bend=order.argsort()[1:])


def _gated(
    bends: Bends, overlaps: dict[object, _Overlaps], traces: _Traces, start: Tensor
) -> Bends:
    """A unit that is not traced stays as it is at the start."""
    starts_on = (start > 0).contiguous()
    is_on = traces.values > 0
    result = Bends()
    first_bend = 0
    for key, patches in bends.items():
        pairs = overlaps[key]
        knot = traces.knot_of_bend[first_bend + pairs.patch]
        first_bend += len(patches.at)
        gates = patches.under(starts_on)
        gates[pairs.entry] = is_on[pairs.unit, knot].to(start.device)
        result[key] = replace(patches, bends=patches.bends * gates)
    return result


def _new_bends(
    traces: _Traces, units: Tensor, start: Tensor, rounding: Tensor | None
) -> Patches | None:
    """Where a unit switches, its slope is let through or cut off."""
    is_on = traces.values > 0
    unit, piece = (is_on[:, 1:] != is_on[:, :-1]).nonzero().T
    before = traces.values[unit, piece]
    after = traces.values[unit, piece + 1]
    at = traces.knots[piece].lerp(traces.knots[piece + 1], before / (before - after))
    change = traces.slopes[unit, piece] * (after - before).sign()

    noise = torch.zeros_like(change)
    if rounding is not None:
        noise = rounding.permute(1, 2, 0)[tuple(units[unit].T)].cpu()
    is_real = ~((change * sag(at, at)).abs() <= noise)
    if not is_real.any():
        return None
    switching = units[unit[is_real]]
    by_channel = change.new_zeros(len(switching), start.shape[2])
    by_channel.scatter_(1, switching[:, 2:], change[is_real, None])
    return Patches(at[is_real], switching[:, :2], like(by_channel, start)[:, None, None])
