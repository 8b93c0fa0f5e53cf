"""What a prover is asked, and what it answers."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from rayprobe.graph.rules.base import Band

FAR_AHEAD = 1e100
"""Stands for the lead over a class that is out of the question, such as the leader itself."""


@dataclass(frozen=True)
class Request:
    """A stretch of some rays that is to be bounded, with an entry for each ray.

    Attributes:
        leader: The class at `start`.
        slack: How far rounding at `dtype` may move the leader's lead over each class.
    """

    rows: Tensor
    start: Tensor
    end: Tensor
    leader: Tensor
    slack: Tensor
    dtype: torch.dtype


@dataclass(frozen=True)
class Leads:
    """Bounds on the leader's lead over each class, with a row for each cell, in float64.

    On its cell, a lead stays within `radius` of the straight line from `first` to `last`.
    """

    first: Tensor
    last: Tensor
    radius: Tensor

    @classmethod
    def of(cls, band: Band, leader: Tensor) -> "Leads":
        """From a program's band. The leader's own column is put out of the way."""
        radius = torch.zeros_like(band.start) if band.radius is None else band.radius.abs()
        own = leader[:, None]
        return cls(
            band.start.cpu().double().scatter(1, own, FAR_AHEAD),
            band.end.cpu().double().scatter(1, own, FAR_AHEAD),
            radius.cpu().double().scatter(1, own, 0),
        )

    def line_at(self, fraction: Tensor) -> Tensor:
        """The middle of the bounds, at one fraction of each cell."""
        return self.first.lerp(self.last, fraction[:, None])


@dataclass(frozen=True)
class Cell:
    """A prover's answer: a stretch of each ray, and the leads on it.

    Attributes:
        work: What each ray's cell cost, in multiplications.
        next_width: The prover's own choice of the next width. NaN leaves it to the march.
    """

    start: Tensor
    end: Tensor
    leads: Leads
    work: Tensor | float = 0.0
    next_width: Tensor | None = None

    @property
    def width(self) -> Tensor:
        return self.end - self.start

    def eps_at(self, fraction: Tensor) -> Tensor:
        return self.start.lerp(self.end, fraction)


class Prover(Protocol):
    """Bounds stretches of the rays that it was made for."""

    @property
    def rays_at_once(self) -> int:
        """The most rays that one request may hold."""

    def cost(self, rows: Tensor, start: Tensor, end: Tensor) -> Tensor:
        """The predicted work of proving from `start` to `end`, in multiplications."""

    def first_width(self, rows: Tensor) -> Tensor:
        """The width of cell to begin with. It may rest on what `cost` learnt of these rays."""

    def cell(self, request: Request) -> Cell:
        """A cell within the stretch that was asked for.

        It may end early. It may also start late, but only past stretches that `judgement.is_clear`
        has passed.
        """
