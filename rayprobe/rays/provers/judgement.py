"""Decides what bounds on a cell establish. Every decision of a proof is made here.

A lead is the leading class's logit less another class's. On a cell its true value lies between

    the lower line:  line − radius − slack,  and
    the upper line:  line + radius + slack,

where `radius` comes from the prover, and `slack` allows for rounding. Whatever these lines leave
open stays undecided: it is never taken for a tie or for a crossing.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.rays.provers.cells import Cell, Leads

SLACKS_PAST_A_CROSSING = 3
"""How far ahead a class must be to have overtaken. One slack would show it; with three, the next
cell can start there and still find the new leader ahead."""

# A crossing is accepted if it is confined to this share of the tolerance. The less is known of what
# happens inside, the narrower that must be, so that crossings which float64 can tell apart are.
_SHARE_FOR_ONE_LINE = 1.0
_SHARE_FOR_ONE_CURVE_OR_SEVERAL_LINES = 1 / 16
_SHARE_FOR_SEVERAL_CURVES = 1e-3


@dataclass(frozen=True)
class Judgement:
    """What one cell of each ray establishes. Places are fractions of the cell.

    Attributes:
        safe: Before this place every class is behind the leader. It is 1 if the whole cell is safe.
        overtaken: At this place `rival` is clearly ahead of the leader; `inf` if no class is.
        zero: The best guess of where the first crossing lies, between those two.
        contends: By class, whether it may be the first to overtake.
        is_straight: By class, whether its lead is a straight line, but for rounding.
    """

    safe: Tensor
    overtaken: Tensor
    rival: Tensor
    zero: Tensor
    contends: Tensor
    is_straight: Tensor

    @property
    def contenders_are_straight(self) -> Tensor:
        return (self.is_straight | ~self.contends).all(1)


def is_clear(leads: Leads, slack: Tensor) -> Tensor:
    """Whether the leader is ahead of every class on the whole of each cell. NaN proves nothing."""
    lowest = torch.minimum(leads.first, leads.last) - leads.radius - slack
    return (lowest > 0).all(1)


def judge(leads: Leads, slack: Tensor) -> Judgement:
    """How far each cell is safe, and between which places its first crossing lies."""
    # 1. A class is behind the leader until its lower line reaches zero. NaN proves nothing.
    below = leads.radius + slack
    behind_until = _first_zero(leads.first - below, leads.last - below, if_unknown=0)
    safe = behind_until.amin(1).clamp(max=1)

    # 2. It is ahead of the leader once its upper line has.
    above = leads.radius + SLACKS_PAST_A_CROSSING * slack
    ahead_from = _first_zero(leads.first + above, leads.last + above, if_unknown=torch.inf)
    overtaken = ahead_from.amin(1)

    # 3. So the first crossing lies between `safe` and `overtaken`. It belongs to a contender: a
    #    class that is not known to be behind all that way.
    last_place = overtaken.clamp(max=1)
    contends = behind_until <= last_place[:, None]
    rival = leads.line_at(last_place).argmin(1)

    zeros = _first_zero(leads.first, leads.last, if_unknown=0)
    zero = zeros.gather(1, rival[:, None])[:, 0].clamp(safe, last_place)
    return Judgement(safe, overtaken, rival, zero, contends, is_straight=leads.radius <= slack)


def accepts_crossing(cell: Cell, found: Judgement, tolerance: Tensor, dtype: torch.dtype) -> Tensor:
    """Whether each cell confines a crossing to within the tolerance. Only float64 may say so."""
    if dtype != torch.float64:
        return torch.zeros_like(tolerance, dtype=torch.bool)
    is_alone = found.contends.sum(1) == 1
    are_straight = found.contenders_are_straight
    share = torch.full_like(tolerance, _SHARE_FOR_SEVERAL_CURVES)
    share[is_alone | are_straight] = _SHARE_FOR_ONE_CURVE_OR_SEVERAL_LINES
    share[is_alone & are_straight] = _SHARE_FOR_ONE_LINE
    bracket = (found.overtaken - found.safe) * cell.width
    return bracket <= share * tolerance


def refutes_float32(found: Judgement, dtype: torch.dtype, reached_in_float32: Tensor) -> Tensor:
    """Whether float64 finds the leader behind at a point where float32 had just found it ahead.

    That shows that float32's slack was too small.
    """
    if dtype != torch.float64:
        return torch.zeros_like(reached_in_float32)
    return reached_in_float32 & (found.overtaken == 0)


def _first_zero(start: Tensor, end: Tensor, if_unknown: float) -> Tensor:
    """The fraction of a cell at which a line first stops being positive; `inf` if it never does."""
    fraction = (start / (start - end)).nan_to_num(nan=if_unknown)
    fraction = fraction.masked_fill((start > 0) & (end > 0), torch.inf)
    return fraction.masked_fill(start <= 0, 0)
