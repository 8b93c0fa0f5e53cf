"""What a prover must offer, and what a proof holds."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from rayprobe.graph.rules.base import Band
from rayprobe.rays.geometry import Rays

FAR_AHEAD = 1e100


class Proof:
    """Up to `reach`, each ray's crossings are exactly those listed.

    Attributes:
        leader: The class at `reach`.
        arrived: Whether the margin is among the crossings.
        cells: Those spent since the last crossing.
        work: All that was spent on the ray, in multiplications.
        cost: The predicted work of finishing the proof; NaN where that is not known.
    """

    def __init__(self, rays: Rays) -> None:
        self._rays = rays
        self.crossings: list[list[tuple[float, int]]] = [[] for _ in range(len(rays))]
        self.reach = torch.zeros(len(rays), dtype=torch.float64)
        self.leader = rays.prediction.clone()
        self.arrived = torch.zeros(len(rays), dtype=torch.bool)
        self.cells = torch.zeros(len(rays), dtype=torch.long)
        self.work = torch.zeros_like(self.reach)
        self.cost = torch.full_like(self.reach, torch.nan)

    def cross(self, rows: Tensor, at: Tensor, new_class: Tensor, resume: Tensor) -> None:
        for row, eps, k in zip(rows.tolist(), at.tolist(), new_class.tolist(), strict=True):
            self.crossings[row].append((eps, k))
        self.reach[rows] = resume
        self.leader[rows] = new_class
        self.cells[rows] = 0
        self.arrived[rows] |= self._rays.has_arrived(rows, new_class)

    def forget(self, rows: Tensor) -> None:
        for row in rows.tolist():
            self.crossings[row] = []
        self.reach[rows] = 0
        self.cells[rows] = 0
        self.work[rows] = 0
        self.leader[rows] = self._rays.prediction[rows]
        self.arrived[rows] = False

    def is_finished(self, eps_max: Tensor, every: bool) -> Tensor:
        return (self.reach >= eps_max) | (self.arrived & (not every))


@dataclass
class Cell:
    """A stretch of each ray, on which the leader's lead over each class is within `radius` of the
    line from `first` to `last`. All is float64 on the CPU.

    Attributes:
        work: What each ray's cell cost.
        next_width: The prover's own choice of the next width; NaN leaves it to the march.
    """

    start: Tensor
    end: Tensor
    first: Tensor
    last: Tensor
    radius: Tensor
    work: Tensor | float = 0.0
    next_width: Tensor | None = None


def lines(leads: Band, leader: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A cell's `first`, `last` and `radius`. The leader's own column is put out of the way."""
    radius = torch.zeros_like(leads.start) if leads.radius is None else leads.radius.abs()
    first, last, radius = (part.cpu().double() for part in (leads.start, leads.end, radius))
    own = leader[:, None]
    return (
        first.scatter(1, own, FAR_AHEAD),
        last.scatter(1, own, FAR_AHEAD),
        radius.scatter(1, own, 0),
    )


class Prover(Protocol):
    """Bounds stretches of the rays that it was made for."""

    @property
    def rays_at_once(self) -> int: ...

    def cost(self, rows: Tensor, start: Tensor, end: Tensor) -> Tensor:
        """The predicted work of proving from `start` to `end`, in multiplications."""

    def first_width(self, rows: Tensor) -> Tensor: ...

    def cell(
        self,
        rows: Tensor,
        start: Tensor,
        end: Tensor,
        leader: Tensor,
        slack: Tensor,
        dtype: torch.dtype,
    ) -> Cell:
        """A cell within [`start`, `end`].

        From `start` to the cell's own start, the leader must be ahead of each class by `slack`.
        """
