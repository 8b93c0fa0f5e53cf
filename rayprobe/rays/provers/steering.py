"""Chooses the width and the precision of each ray's next cell, and when to give a ray up.

Nothing here can make a proof wrong. Its numbers were tuned for the fewest cells on LeNet and on the
published CIFAR networks.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.graph.network import Network
from rayprobe.rays.effort import Tuning
from rayprobe.rays.geometry import Rays
from rayprobe.rays.provers.cells import Cell, Request
from rayprobe.rays.provers.judgement import SLACKS_PAST_A_CROSSING, Judgement

# Below both of these, a network costs no more in float64 than in float32.
_TINY_UNITS = 4000
_TINY_WEIGHTS = 100_000

# A cell has stalled if it is narrow and gains next to nothing. Both are in tolerances.
_NARROW_CELL = 30
_NEGLIGIBLE_GAIN = 0.25
# What follows from stalls in a row.
_STALLS_BEFORE_BANDS = 2
_STALLS_BEFORE_FLOAT64 = 3
_STALLS_BEFORE_GIVING_UP = 40

# The narrowest cell at each precision, in tolerances.
_LEAST_WIDTH = {torch.float32: 1.0, torch.float64: 1e-6}
# Each cell's width is between these multiples of the last one's.
_MOST_SHRINKAGE = 0.1
_MOST_GROWTH = 4
_GROWTH_WITHOUT_GAIN = 0.6
_GROWTH_FOR_A_LEVEL_LINE = 8
# The next cell is sized as if its radius will be this much larger than predicted, and then reaches
# a little further, so that it holds the crossing that it aims at.
_RADIUS_RESERVE = 1.375
_OVERREACH = 1.05
_OVERREACH_OF_A_BRACKET = 1.01
# A lead counts as at least this share of its radius, or a cell that gained nothing would vanish.
_LEAST_LEAD = 0.1

# Float64 takes over where the radius is within this many of float32's slacks, and hands back where
# every lead is beyond that many.
_SLACKS_TO_TAKE_OVER = 2
_SLACKS_TO_HAND_BACK = 3


def is_tiny(network: Network) -> bool:
    return network.units < _TINY_UNITS and network.weights < _TINY_WEIGHTS


@dataclass(frozen=True)
class CellBatch:
    """The rays whose cells are bounded next. `is_stuck` says that their prover has stalled."""

    rows: Tensor
    dtype: torch.dtype
    is_stuck: bool


@dataclass(frozen=True)
class CellOutcome:
    """How one cell of each ray turned out.

    Attributes:
        crossed: Whether a crossing was accepted.
        gain: How far the proof moved.
        tolerance: The tolerance where it now stands.
        float32_slack: The slack that float32 needs here, whatever this cell's precision was.
    """

    request: Request
    cell: Cell
    found: Judgement
    crossed: Tensor
    gain: Tensor
    tolerance: Tensor
    float32_slack: Tensor


class Steering:
    """Each ray's next width and precision.

    Attributes:
        abandoned: Whether the present prover has given the ray up.
    """

    def __init__(self, rays: Rays, tuning: Tuning) -> None:
        self._rays = rays
        network = rays.network
        skips_float32 = network.dtype == torch.float64
        if tuning.precision == "auto" and is_tiny(network):
            skips_float32 = True
        self._only_float64 = torch.full((len(rays),), skips_float32)
        self._in_float64 = self._only_float64.clone()
        self._width = torch.zeros(len(rays), dtype=torch.float64)
        self._stalls = torch.zeros(len(rays), dtype=torch.long)
        self._takeovers = torch.zeros(len(rays), dtype=torch.long)
        self._cells_in_float64 = torch.zeros(len(rays), dtype=torch.long)  # Since the last one.
        self.abandoned = torch.zeros(len(rays), dtype=torch.bool)

    def begin(self, rows: Tensor, width: Tensor) -> None:
        """Gives these rays a fresh start, as when another prover takes them on."""
        self._width[rows] = width
        self._stalls[rows] = 0
        self.abandoned[rows] = False

    def abandon(self, rows: Tensor) -> None:
        self.abandoned[rows] = True

    def keep_to_float64(self, rows: Tensor) -> None:
        self._only_float64[rows] = True
        self._in_float64[rows] = True

    def next_batch(self, rows: Tensor, most: int) -> CellBatch:
        """Rays that need float64 wait for the others, so that they share its dearer passes."""
        in_float32 = rows[~self._in_float64[rows]]
        if len(in_float32):
            return CellBatch(in_float32[:most], torch.float32, is_stuck=False)
        stuck = rows[self._stalls[rows] >= _STALLS_BEFORE_BANDS]
        if len(stuck):
            return CellBatch(stuck[:most], torch.float64, is_stuck=True)
        return CellBatch(rows[:most], torch.float64, is_stuck=False)

    def width(self, rows: Tensor, start: Tensor, dtype: torch.dtype) -> Tensor:
        least = _LEAST_WIDTH[dtype] * self._rays.tolerance(rows, start)
        return torch.maximum(self._width[rows], least)

    def learn(self, outcome: CellOutcome) -> None:
        """Chooses each ray's next cell from how its last one turned out."""
        rows = outcome.request.rows
        width = _affordable_width(outcome.cell, outcome.found)
        # A bracket that held a crossing says nothing of what lies past it.
        width = torch.maximum(self._width[rows], width).where(outcome.crossed, width)
        self._width[rows] = width

        is_narrow = outcome.cell.width <= _NARROW_CELL * outcome.tolerance
        has_gained = outcome.crossed | (outcome.gain >= _NEGLIGIBLE_GAIN * outcome.tolerance)
        has_stalled = is_narrow & ~has_gained
        if outcome.request.dtype == torch.float32:
            self._after_float32(outcome, has_stalled)
        else:
            self._after_float64(outcome, has_stalled, has_gained)

    def _count_stalls(self, rows: Tensor, has_stalled: Tensor) -> Tensor:
        self._stalls[rows] = (self._stalls[rows] + 1).where(has_stalled, 0)
        return self._stalls[rows]

    def _after_float32(self, outcome: CellOutcome, has_stalled: Tensor) -> None:
        """Float64 takes over where rounding, and not the bounds, is what holds a ray up."""
        rows = outcome.request.rows
        cell = outcome.cell
        leads = cell.leads
        slack = outcome.float32_slack
        stalls = self._count_stalls(rows, has_stalled)
        lead = leads.line_at(outcome.found.safe)
        is_near = ~(lead - leads.radius > 2 * slack)
        is_tight = leads.radius <= _SLACKS_TO_TAKE_OVER * slack
        is_held_up = (is_near & is_tight).any(1) & (outcome.found.safe < 1)
        takes_over = is_held_up | (stalls >= _STALLS_BEFORE_FLOAT64)

        # Its first cell just spans the stretch that float32 left in doubt.
        fall = leads.first - leads.last
        to_the_crossing = (lead + leads.radius + slack / 4) / fall
        requested = (outcome.request.end - outcome.request.start)[:, None]
        is_falling = is_near & (fall > 0) & to_the_crossing.isfinite()
        widths = (to_the_crossing * cell.width[:, None]).where(is_falling, requested)
        self._width[rows[takes_over]] = widths.amin(1)[takes_over]
        self._in_float64[rows[takes_over]] = True
        self._stalls[rows[takes_over]] = 0
        self._takeovers[rows[takes_over]] += 1
        self._cells_in_float64[rows[takes_over]] = 0

    def _after_float64(self, outcome: CellOutcome, has_stalled: Tensor, has_gained: Tensor) -> None:
        """Gives up where even float64 cannot decide, and hands back where float32 would do."""
        rows = outcome.request.rows
        cell = outcome.cell
        found = outcome.found
        starts_near_zero = cell.leads.first <= SLACKS_PAST_A_CROSSING * outcome.request.slack
        is_level = (starts_near_zero & found.is_straight & found.contends).any(1)
        is_level &= ~outcome.crossed
        stalls = self._count_stalls(rows, has_stalled | is_level)
        self.abandon(rows[stalls >= _STALLS_BEFORE_GIVING_UP])

        # A line that starts within rounding of zero needs room to show which way it goes. If it has
        # had a whole tolerance and is still undecided, no other cell will do better.
        is_level_line = is_level & found.contenders_are_straight
        needs_room = is_level_line & found.overtaken.isinf()
        self._width[rows[needs_room]] = _GROWTH_FOR_A_LEVEL_LINE * cell.width[needs_room]
        self.abandon(rows[is_level_line & (found.safe == 0) & (cell.width > outcome.tolerance)])

        lowest = cell.leads.line_at(found.safe) - cell.leads.radius
        is_well_ahead = (lowest > _SLACKS_TO_HAND_BACK * outcome.float32_slack).all(1)
        # A follower does not say how far ahead a clear stretch was. So that a ray with a slim lead
        # does not go to and fro, it stays one cell longer after each takeover.
        self._cells_in_float64[rows] += 1
        has_stayed = self._cells_in_float64[rows] >= self._takeovers[rows]
        handed_back = rows[is_well_ahead & has_gained & has_stayed & ~self._only_float64[rows]]
        self._in_float64[handed_back] = False


def _affordable_width(cell: Cell, found: Judgement) -> Tensor:
    """The widest next cell that is likely to hold, unless the prover has chosen one.

    A cell's radius grows roughly with the square of its width. So for each class this solves
    lead = fall × multiple + radius × multiple², where `multiple` is the new width over the old.
    """
    leads = cell.leads
    lead = torch.maximum(leads.line_at(found.safe), _LEAST_LEAD * leads.radius)
    fall = (leads.first - leads.last).clamp(min=0)
    radius = _RADIUS_RESERVE * leads.radius
    by_class = _OVERREACH * 2 * lead / (fall + (fall**2 + 4 * radius * lead).sqrt())
    multiple = by_class.nan_to_num(nan=_MOST_SHRINKAGE, posinf=_MOST_GROWTH).amin(1)
    multiple = multiple.clamp(_MOST_SHRINKAGE, _MOST_GROWTH)
    multiple = multiple.where(found.safe > 0, multiple.clamp(max=_GROWTH_WITHOUT_GAIN))
    multiple = torch.minimum(multiple, _OVERREACH_OF_A_BRACKET * (found.overtaken - found.safe))
    width = multiple * cell.width
    if cell.next_width is None:
        return width
    return width.where(cell.next_width.isnan(), cell.next_width)
