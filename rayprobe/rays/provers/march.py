"""Marches cells along each ray from ε = 0, and so builds its proof.

Each step does four things:

1. `Steering` chooses some rays, a width for each, and a precision.
2. A prover bounds the leads on those cells, and `Allowance` says what to allow for rounding.
3. `judgement` says what the bounds establish, and the `Proof` moves on by just that.
4. `Steering` learns from the outcome what to try next.

Float32 only clears stretches on which the leader is well ahead. Every crossing is decided in
float64. A ray that cannot be decided is left where its proof stands.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.rays.effort import Tuning
from rayprobe.rays.provers import judgement
from rayprobe.rays.provers.allowance import Allowance
from rayprobe.rays.provers.bands import Bands
from rayprobe.rays.provers.cells import Cell, Prover, Request
from rayprobe.rays.provers.proof import Proof
from rayprobe.rays.provers.steering import CellOutcome, Steering

_MOST_CROSSINGS = 10_000


@dataclass(frozen=True)
class MarchLimits:
    """Where a march leaves a ray.

    Attributes:
        cells: After this many cells without a crossing.
        work: After this many multiplications in all.
        all_crossings: At its end if this is true, and otherwise at its margin.
    """

    cells: float
    work: float
    all_crossings: bool


class March:
    """Extends a batch's proof. Provers take turns, each from where the last one stopped.

    Attributes:
        was_stopped: Whether Ctrl-C has ended it, between two cells.
    """

    def __init__(self, proof: Proof, eps_max: Tensor, tuning: Tuning) -> None:
        self.proof = proof
        self.rays = proof.rays
        self.eps_max = eps_max
        self.was_stopped = False
        self._allowance = Allowance(self.rays, eps_max)
        self._steering = Steering(self.rays, tuning)
        self._cells = torch.zeros(len(self.rays), dtype=torch.long)  # Since the last crossing.
        self._work = torch.zeros_like(eps_max)
        self._reached_in_float32 = torch.zeros(len(self.rays), dtype=torch.bool)

    def run(
        self,
        prover: Prover,
        rows: Tensor,
        limits: MarchLimits,
        horizon: Tensor,
        on_work: Callable[[float], None] | None = None,
        stoppable: bool = False,
    ) -> None:
        """Goes on until each ray is finished, is abandoned, or has reached a limit.

        No cell spans a ray's `horizon`, where a flip is expected. `on_work` is told what each step
        has cost. If the march is `stoppable`, Ctrl-C during a prover's work ends it, and the proof
        so far stands.
        """
        if not len(rows) or self.was_stopped:
            return
        self._steering.begin(rows, torch.minimum(prover.first_width(rows), horizon[rows]))
        while len(rows := self._still_going(rows, limits)):
            batch = self._steering.next_batch(rows, prover.rays_at_once)
            # A linear piece that ends on a crossing cannot show what follows. Bands span the kink.
            bounder = Bands(self.rays) if batch.is_stuck else prover
            try:
                request = self._request(batch.rows, batch.dtype, horizon[batch.rows])
                cell = bounder.cell(request)
            except KeyboardInterrupt:
                if not stoppable:
                    raise
                self.was_stopped = True
                return
            self._take_in(request, cell)
            if on_work:
                on_work(float(torch.as_tensor(cell.work).expand(len(request.rows)).sum()))

    def _still_going(self, rows: Tensor, limits: MarchLimits) -> Tensor:
        going = ~self.proof.is_finished(self.eps_max, limits.all_crossings)
        going &= ~self._steering.abandoned
        going &= self._cells < limits.cells
        going &= self._work < limits.work
        return rows[going[rows]]

    def _request(self, rows: Tensor, dtype: torch.dtype, horizon: Tensor) -> Request:
        """The next cell of each of these rays. It starts where the proof ends."""
        start = self.proof.reach[rows]
        leader = self.proof.leader[rows]
        is_before_horizon = start < horizon - self.rays.tolerance(rows, start)
        limit = horizon.where(is_before_horizon, self.eps_max[rows])
        end = torch.minimum(start + self._steering.width(rows, start, dtype), limit)
        end = self._allowance.cover(rows, start, end)
        slack = self._allowance.slack(rows, leader, dtype)
        return Request(rows, start, end, leader, slack, dtype)

    def _take_in(self, request: Request, cell: Cell) -> None:
        rows = request.rows
        found = judgement.judge(cell.leads, request.slack)
        tolerance = self.rays.tolerance(rows, cell.eps_at(found.safe))
        crossed = judgement.accepts_crossing(cell, found, tolerance, request.dtype)
        is_refuted = judgement.refutes_float32(found, request.dtype, self._reached_in_float32[rows])
        self.proof.extend(rows, cell, found, crossed)

        gain = self.proof.reach[rows] - request.start
        self._reached_in_float32[rows[gain > 0]] = request.dtype == torch.float32
        self._work[rows] += cell.work
        self._cells[rows] += 1
        self._cells[rows[crossed]] = 0
        float32_slack = self._allowance.slack(rows, request.leader, torch.float32)
        self._steering.learn(
            CellOutcome(request, cell, found, crossed, gain, tolerance, float32_slack)
        )

        for row in rows[crossed].tolist():
            if len(self.proof.crossings[row]) >= _MOST_CROSSINGS:
                self._steering.abandon(torch.tensor([row]))
        if is_refuted.any():
            self._start_again_in_float64(rows[is_refuted], cell.end[is_refuted])

    def _start_again_in_float64(self, rows: Tensor, width: Tensor) -> None:
        """Float32 erred by more than was allowed for, so nothing that it cleared is kept."""
        self.proof.forget(rows)
        self._reached_in_float32[rows] = False
        self._cells[rows] = 0
        self._work[rows] = 0
        self._steering.begin(rows, width)
        self._steering.keep_to_float64(rows)
