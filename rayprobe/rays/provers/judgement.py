"""What one cell establishes.

This is the whole logic of a proof; the rest affects only its speed.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.rays.provers.base import Cell


@dataclass
class Judgement:
    """Places are fractions of the cell.

    Attributes:
        safe: Before it, every class is behind the leader. It is at most 1.
        overtaken: There, `rival` is clearly ahead of the leader; `inf` if no class is.
        crossed: Whether `zero` is accepted as the first change of class, to `rival`.
        linear: Whether every class that is not behind throughout is a straight line.
        level: Whether a class is within rounding of the leader at the start, and is no doubt
            of the bounds' making.
    """

    safe: Tensor
    overtaken: Tensor
    rival: Tensor
    zero: Tensor
    crossed: Tensor
    linear: Tensor
    level: Tensor


def judge(
    cell: Cell, slack: Tensor, tolerance: Tensor, sliver: Tensor | None, curved: bool
) -> Judgement:
    """`sliver` is the least width that float64 resolves, or `None` if the cell is in float32."""
    first = cell.first
    last = cell.last
    radius = cell.radius
    width = cell.end - cell.start

    # 1. Each class is behind the leader until its lower line reaches zero. NaN proves nothing.
    behind_until = _first_zero(first - radius - slack, last - radius - slack).nan_to_num(0, 2)
    safe = behind_until.amin(1).clamp(max=1)

    # 2. It is ahead once its upper line has. Three slacks let the march start again from there.
    ahead_by = _first_zero(first + radius + 3 * slack, last + radius + 3 * slack).nan_to_num(2, 2)
    overtaken = ahead_by.amin(1)
    overtaken = overtaken.where(overtaken <= 1, torch.inf)

    # 3. So the first crossing lies between `safe` and `overtaken`, and belongs to a contender:
    #    a class that is not known to be behind all that way.
    contends = behind_until <= overtaken.clamp(max=1)[:, None]
    bracket = (overtaken - safe) * width
    rival = first.lerp(last, overtaken.clamp(max=1)[:, None]).argmin(1)
    straight = radius <= slack
    alone = contends.sum(1) == 1
    linear = (straight | ~contends).all(1)

    # 4. It is accepted where its place is known to the tolerance, for one of these reasons.
    #    a. The only contender is a line, whose zero rounding can hardly have moved.
    doubt = (radius + slack / 2) * width[:, None] / (first - last).abs()
    accepted = alone & linear & (doubt.gather(1, rival[:, None])[:, 0] <= tolerance)
    #    b. A curve has no line to finish on, so the bracket itself is narrow enough.
    if curved:
        accepted |= alone & (bracket <= tolerance / 2)
    #    c. Even float64 cannot tell apart several classes, or a crossing and a kink.
    if sliver is not None:
        accepted |= (linear & (bracket <= tolerance / 2)) | (bracket <= 2 * sliver)

    zero = (
        _first_zero(first, last).gather(1, rival[:, None])[:, 0].clamp(safe, overtaken.clamp(max=1))
    )
    level = (straight & (first <= 3 * slack) & (behind_until <= 1)).any(1)
    return Judgement(safe, overtaken, rival, zero, accepted & (overtaken <= 1), linear, level)


def _first_zero(start: Tensor, end: Tensor) -> Tensor:
    """The fraction of a cell at which a line first stops being positive; inf if it never does."""
    never = (start > 0) & (end > 0)  # Not if either is NaN.
    return (start / (start - end)).where(~never, torch.inf).where(~(start <= 0), 0)
