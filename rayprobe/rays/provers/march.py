"""Marches cells along each ray from ε = 0.

The invariant: on [0, `reach`], a ray's class is the one that its listed crossings give, except
within rounding of a crossing. `reach` moves only in `_record`, and only over what `judge` has
established. Widths and precision are chosen in `_steer`, and cannot make a proof wrong.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.rays.geometry import Rays
from rayprobe.rays.provers.bands import Bands
from rayprobe.rays.provers.base import Cell, Proof, Prover
from rayprobe.rays.provers.judgement import Judgement, judge
from rayprobe.rays.rounding import FLOAT64_GAIN, Allowance

_SMALL_UNITS, _SMALL_WEIGHTS = 4000, 100_000  # Below both, float64 costs no more than float32.
_SLIVER = 1e-11
# Narrow cells in a row that gain next to nothing, before the precision or the method changes.
_PATIENCE = {torch.float32: 3, torch.float64: 40}
_MOST_CROSSINGS = 10_000


@dataclass(frozen=True)
class Limits:
    """Where a march leaves a ray: after `cells` for one crossing, or after `work` in all."""

    cells: float
    work: float
    every: bool


def is_small(rays: Rays) -> bool:
    return rays.network.units < _SMALL_UNITS and rays.network.weights < _SMALL_WEIGHTS


class March:
    """Holds a batch's proof. Provers take turns at it, each from where the last one stopped."""

    def __init__(self, rays: Rays, eps_max: Tensor) -> None:
        self.rays = rays
        self.eps_max = eps_max
        self.proof = Proof(rays)
        self._allowance = Allowance(rays)
        self._only_precise = torch.full(
            (len(rays),), is_small(rays) or rays.network.dtype == torch.float64
        )
        self._precise = self._only_precise.clone()
        self._width = torch.zeros_like(eps_max)
        self._stalls = torch.zeros(len(rays), dtype=torch.long)
        self.interrupted = False

    def run(
        self,
        prover: Prover,
        rows: Tensor,
        limits: Limits,
        horizon: Tensor | None = None,
        on_work: Callable[[float], None] | None = None,
    ) -> None:
        """No cell spans a ray's `horizon`, where a flip is expected. With `on_work`, Ctrl-C stops
        the march and keeps the proof."""
        horizon = self.eps_max if horizon is None else horizon
        if len(rows) and self.rays.network.is_heavy:
            # Starting again in float64 takes minutes here, so raise tight allowances beforehand.
            self._allowance.audit(rows, horizon[rows], share=1 / 8)
        while len(rows):
            self._width[rows] = torch.minimum(prover.first_width(rows), horizon[rows])
            self._stalls[rows] = 0
            before = self.proof.reach[rows]
            self._advance(prover, rows, limits, horizon, on_work)
            rows = rows[~self._only_precise[rows] & (self.proof.reach[rows] > before)]
            if len(rows):  # Where float32 was worse than allowed for, float64 starts again.
                rows = self._allowance.audit(rows, self.proof.reach[rows])
            self.proof.forget(rows)
            self._only_precise[rows] = self._precise[rows] = True

    def _advance(
        self,
        prover: Prover,
        rows: Tensor,
        limits: Limits,
        horizon: Tensor,
        on_work: Callable[[float], None] | None,
    ) -> None:
        proof = self.proof
        while not self.interrupted:
            going = ~proof.is_finished(self.eps_max, limits.every) & (proof.cells < limits.cells)
            going &= (proof.work < limits.work) & (self._stalls < _PATIENCE[torch.float64])
            if not len(rows := rows[going[rows]]):
                return
            # The few rays that need float64 wait, so that they share its passes.
            coarse = rows[~self._precise[rows]]
            # A piece that ends on a crossing cannot show what follows it. Bands span the kink.
            stuck = rows[self._stalls[rows] >= 2][: 0 if len(coarse) else None]
            batch = (coarse if len(coarse) else stuck if len(stuck) else rows)[
                : prover.rays_at_once
            ]
            method = Bands(self.rays) if len(stuck) else prover
            spent = float(proof.work.sum())
            self._step(
                method, batch, horizon[batch], not len(coarse), stoppable=on_work is not None
            )
            if on_work:
                on_work(float(proof.work.sum()) - spent)

    def _step(
        self, prover: Prover, rows: Tensor, horizon: Tensor, precise: bool, stoppable: bool
    ) -> None:
        rays = self.rays
        start = self.proof.reach[rows]
        leader = self.proof.leader[rows]
        tolerance = rays.tolerance(rows, start)
        sliver = _SLIVER * rays.size(rows, start) / rays.stride[rows]
        end = start + torch.maximum(self._width[rows], sliver if precise else tolerance)
        end = torch.minimum(end, horizon.where(start < horizon - tolerance, self.eps_max[rows]))
        coarse_slack = self._allowance.slack(rows, end, leader)
        slack = coarse_slack * FLOAT64_GAIN if precise else coarse_slack
        try:
            cell = prover.cell(
                rows, start, end, leader, slack, torch.float64 if precise else torch.float32
            )
        except KeyboardInterrupt:
            if not stoppable:
                raise
            self.interrupted = True
            return
        found = judge(
            cell, slack, tolerance, sliver if precise else None, not rays.network.piecewise_linear
        )
        if precise:  # An input that float64 puts on the boundary has a margin of 0.
            tie = found.level & (cell.start == 0) & (found.safe == 0) & ~found.crossed
            found.rival = cell.first.argmin(1).where(tie, found.rival)
            found.zero[tie] = 0
            found.overtaken[tie] = (100 * sliver / (cell.end - cell.start))[tie]
            found.crossed |= tie
        self._record(rows, cell, found)
        self._steer(
            rows, cell, found, self.proof.reach[rows] - start, coarse_slack, tolerance, precise
        )

    def _record(self, rows: Tensor, cell: Cell, found: Judgement) -> None:
        proof = self.proof
        crossed = found.crossed
        proof.cells[rows] += 1
        proof.work[rows] += cell.work
        proof.reach[rows] = cell.start.lerp(cell.end, found.safe)
        at, past = (
            cell.start.lerp(cell.end, place)[crossed] for place in (found.zero, found.overtaken)
        )
        proof.cross(rows[crossed], at, found.rival[crossed], past)

    def _steer(
        self,
        rows: Tensor,
        cell: Cell,
        found: Judgement,
        gain: Tensor,
        coarse_slack: Tensor,
        tolerance: Tensor,
        precise: bool,
    ) -> None:
        width = cell.end - cell.start
        fall = cell.first - cell.last
        lead = cell.first.lerp(cell.last, found.safe[:, None])
        following = _next_multiple(lead, fall, cell.radius, found) * width
        if cell.next_width is not None:
            following = following.where(cell.next_width.isnan(), cell.next_width)
        # A bracket says nothing of what lies past its crossing.
        following = torch.maximum(self._width[rows], following).where(found.crossed, following)

        stalled = (gain < tolerance / 4) & (width <= 30 * tolerance)
        stalls = (self._stalls[rows] + 1).where(stalled & ~found.crossed, 0)
        undecided = found.level & ~found.crossed
        if precise:
            # A line that starts within rounding of zero needs room to show which way it goes.
            following = (8 * width).where(
                undecided & found.linear & (found.overtaken > 1), following
            )
            stalls += undecided & ~stalled
            stalls[undecided & found.linear & (found.safe == 0) & (width > tolerance)] = _PATIENCE[
                torch.float64
            ]
            clear = (lead - cell.radius > 8 * coarse_slack).all(1) & (gain >= tolerance / 4)
            self._precise[rows[clear]] = self._only_precise[rows[clear]]
        else:
            refine = undecided | (stalls >= _PATIENCE[torch.float32])
            # Float64 is dear, so it starts with a cell that just spans float32's doubt.
            doubt = (
                (6 * coarse_slack * width[:, None] / fall.abs())
                .where(lead <= 4 * coarse_slack, 0)
                .amax(1)
            )
            following = (
                doubt.nan_to_num(0).clamp(tolerance / 4, 64 * tolerance).where(refine, following)
            )
            self._precise[rows[refine]] = True
            stalls[refine] = 0
        endless = [len(self.proof.crossings[row]) >= _MOST_CROSSINGS for row in rows.tolist()]
        stalls[torch.tensor(endless)] = _PATIENCE[torch.float64]
        self._width[rows] = following
        self._stalls[rows] = stalls


def _next_multiple(lead: Tensor, fall: Tensor, radius: Tensor, found: Judgement) -> Tensor:
    """The next cell's width as a multiple of this one's.

    A cell's radius grows roughly with the square of its width, so this solves
    lead = fall × multiple + radius × multiple² for each class, with some of the radius to spare.
    """
    lead = torch.maximum(lead, 0.1 * radius)
    fall = fall.clamp(min=0)
    affordable = 2 * lead / (fall + (fall**2 + 5.5 * radius * lead).sqrt())
    multiple = (1.05 * affordable).nan_to_num(0.1, 4).amin(1).clamp(0.1, 4)
    multiple = multiple.where(found.safe > 0, multiple.clamp(max=0.6))
    return torch.minimum(multiple, 1.01 * (found.overtaken - found.safe))
