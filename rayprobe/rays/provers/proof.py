"""What has been proved about a batch of rays."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rayprobe.rays.geometry import Rays
from rayprobe.rays.provers.cells import Cell
from rayprobe.rays.provers.judgement import Judgement

Crossing = tuple[float, int]
"""An ε at which the class changes, and the class after it."""


class Proof:
    """The invariant: from 0 to `reach`, a ray's class is the one that its `crossings` give, except
    within the tolerance of one of them.

    Attributes:
        leader: The class at `reach`.
        arrived: Whether the margin is among the crossings.
        cost: The predicted work of finishing the proof; NaN where that is not known.
    """

    def __init__(self, rays: Rays) -> None:
        self.rays = rays
        self.crossings: list[list[Crossing]] = [[] for _ in range(len(rays))]
        self.reach = torch.zeros(len(rays), dtype=torch.float64)
        self.leader = rays.prediction.clone()
        self.arrived = torch.zeros(len(rays), dtype=torch.bool)
        self.cost = torch.full_like(self.reach, torch.nan)

    def extend(self, rows: Tensor, cell: Cell, found: Judgement, crossed: Tensor) -> None:
        """Moves on over what is safe in each cell, and past the crossings that were accepted."""
        self.reach[rows] = cell.eps_at(found.overtaken.where(crossed, found.safe))
        rows = rows[crossed]
        new_classes = found.rival[crossed]
        places = cell.eps_at(found.zero)[crossed]
        for row, eps, k in zip(rows.tolist(), places.tolist(), new_classes.tolist(), strict=True):
            self.crossings[row].append((eps, k))
        self.leader[rows] = new_classes
        self.arrived[rows] |= self.rays.has_arrived(rows, new_classes)

    def forget(self, rows: Tensor) -> None:
        """Takes these rays back to ε = 0."""
        for row in rows.tolist():
            self.crossings[row] = []
        self.reach[rows] = 0
        self.leader[rows] = self.rays.prediction[rows]
        self.arrived[rows] = False

    def contradicted_rows(self, rows: Tensor, eps: Tensor, classes: Tensor) -> Tensor:
        """The rays on which one of these points breaks the invariant, in float64 too."""
        claimed = self.rays.prediction[rows].clone()
        is_claimed = (eps > 0) & (eps <= self.reach[rows]) & (classes >= 0)
        leeway = 2 * self.rays.tolerance(rows, eps)
        for place in range(max(map(len, self.crossings), default=0)):
            nth = [own[place] if place < len(own) else (torch.inf, 0) for own in self.crossings]
            at, after = torch.tensor(nth, dtype=torch.float64)[rows].T
            claimed = claimed.where(eps < at, after.long())
            is_claimed &= (eps - at).abs() > leeway
        doubted = (is_claimed & (classes != claimed)).nonzero()[:, 0]
        exact = self.rays.logits(rows[doubted], eps[doubted], torch.float64)
        trails = exact.gather(1, claimed[doubted, None])[:, 0] < exact.amax(1)
        return rows[doubted[trails]].unique()

    def recall(self, row: int, reach: float, crossings: Sequence[Crossing]) -> None:
        """Takes up what an earlier proof of the same ray established."""
        self.reach[row] = reach
        self.crossings[row] = [crossing for crossing in crossings if crossing[0] <= reach]
        if self.crossings[row]:
            classes = torch.tensor([k for _, k in self.crossings[row]])
            self.leader[row] = classes[-1]
            self.arrived[row] = self.rays.has_arrived(torch.tensor([row]), classes).any()

    def is_finished(self, eps_max: Tensor, all_crossings: bool) -> Tensor:
        has_reached_the_end = self.reach >= eps_max
        if all_crossings:
            return has_reached_the_end
        return has_reached_the_end | self.arrived
