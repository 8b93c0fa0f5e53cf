"""Proves where the class changes, by marching cells along each ray from ε = 0."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from rayprobe.graph.nodes import Node
from rayprobe.graph.rules import RULES
from rayprobe.graph.rules.base import Band, Call, Live
from rayprobe.rays.effort import Effort
from rayprobe.rays.geometry import Rays, tolerance

_SAFETY = 4  # The allowance for rounding, as a multiple of the largest error seen.
_FLOAT64_GAIN = 2.0**-24  # Of the 29 extra bits, five are kept as a further reserve.
_SMALL_UNITS, _SMALL_WEIGHTS = 4000, 100_000  # Below both, float64 costs no more than float32.
_CLAMP = Node(torch.ops.aten.clamp.default, (), {}, (), torch.float32, live=True)


@dataclass
class Proof:
    """Up to `reach`, each ray's crossings are exactly those listed."""

    crossings: list[list[tuple[float, int]]]
    reach: Tensor
    cells: Tensor

    @classmethod
    def of_nothing(cls, rays: int) -> "Proof":
        reach, cells = torch.zeros(rays, dtype=torch.float64), torch.zeros(rays, dtype=torch.long)
        return cls([[] for _ in range(rays)], reach, cells)


def _leads(
    rays: Rays, rows: Tensor, start: Tensor, end: Tensor, leader: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    """The line from start to end, and its radius, of the leader's lead over each class."""
    program = rays.network.program(dtype)
    cell = Band(*(program.cast(rays.unclipped(rows, eps, dtype)) for eps in (start, end)))
    if rays.threat.box:
        cell = RULES["clamp.default"].bound(Call(_CLAMP, [Live(cell), *rays.threat.box], {}))
    band = program.leads(cell, leader)
    radius = torch.zeros_like(band.start) if band.radius is None else band.radius.abs()
    first, last, radius = (part.cpu().double() for part in (band.start, band.end, radius))
    own = leader[:, None]
    return first.scatter_(1, own, 1e100), last.scatter_(1, own, 1e100), radius.scatter_(1, own, 0)


def within_reach(rays: Rays, distance: Tensor, budget: int) -> bool:
    """Whether most of these rays have a chance of being proved over `distance`, from one cell each.

    In a deep network the bounds grow by a factor at every layer, and fail even on a cell several
    times narrower than the budget could afford. One success says little, as a cell in which no
    unit switches is exact at any depth.
    """
    if not (rays.network.boundable and budget):
        return False
    rows, width = torch.arange(len(rays)), distance / (4 * budget)
    first, _, radius = _leads(rays, rows, width * 0, width, rays.prediction, rays.network.dtype)
    return 2 * int((radius <= first.abs()).all(1).sum()) > len(rays)


def _rounding(rays: Rays, eps_max: Tensor) -> float:
    """Float32's error in a lead, per unit of the input's norm, measured along the rays."""
    rows = torch.linspace(0, len(rays) - 1, 48).round().long()
    eps = eps_max[rows] * torch.linspace(0, 1, 8, dtype=torch.float64).repeat(6) ** 3
    exact = rays.logits(rows, eps, torch.float64)
    error = rays.logits(rows, eps, torch.float32) - exact
    spread = error.amax(1) - error.amin(1) + 2.0**-24 * exact.abs().amax(1)
    return _SAFETY * float((spread / (1 + rays.norm[rows] + eps)).nan_to_num(0, 0).max())


class Prover(Protocol):
    def __call__(self, rays: Rays, eps_max: Tensor, effort: Effort, /) -> Proof: ...


def by_bands(rays: Rays, eps_max: Tensor, effort: Effort) -> Proof:
    return _March(rays, rays.prediction, eps_max, effort.budget, effort.every).run()


class _March:
    def __init__(
        self, rays: Rays, leader: Tensor, eps_max: Tensor, budget: int, every: bool
    ) -> None:
        network = rays.network
        self.rays, self.eps_max, self.budget, self.every = rays, eps_max, budget, every
        self.proof = Proof.of_nothing(len(rays))
        self.leader = leader.clone()
        self.width = torch.minimum(eps_max, 1 + rays.norm) / 32
        self.cells_left = torch.full((len(rays),), budget)
        self.rounding = _rounding(rays, eps_max)
        small = network.units < _SMALL_UNITS and network.weights < _SMALL_WEIGHTS
        self.always_precise = small or network.dtype == torch.float64
        self.precise = torch.full((len(rays),), self.always_precise)
        self.after_tie = torch.zeros(len(rays), dtype=torch.bool)

    def run(self) -> Proof:
        while (active := (self.cells_left > 0) & (self.proof.reach < self.eps_max)).any():
            # The few rays that need float64 wait, so that they share its passes.
            coarse = active & ~self.precise
            rows = (coarse if coarse.any() else active).nonzero()[:, 0]
            self._step(rows[: self.rays.network.batch_size], precise=not coarse.any())
        return self.proof

    def _step(self, rows: Tensor, precise: bool) -> None:
        start, scale = self.proof.reach[rows], 1 + self.rays.norm[rows] + self.proof.reach[rows]
        least = 1e-11 * scale if precise else tolerance(start)
        end = torch.minimum(start + torch.maximum(self.width[rows], least), self.eps_max[rows])
        width = end - start
        dtype = torch.float64 if precise else torch.float32
        first, last, radius = _leads(self.rays, rows, start, end, self.leader[rows], dtype)
        coarse_slack = (self.rounding * (scale + width))[:, None]
        slack = coarse_slack * _FLOAT64_GAIN if precise else coarse_slack

        # Each class is behind until `safe`, as a fraction of the cell, and ahead by `ahead`.
        # The extra slack in the latter lets the march start again there with the new leader.
        safe = _first_zero(first - radius - slack, last - radius - slack).nan_to_num(0, 2)
        ahead = _first_zero(first + radius + 3 * slack, last + radius + 3 * slack).nan_to_num(2, 2)
        low, high = safe.amin(1).clamp(max=1), ahead.amin(1)
        rival = first.lerp(last, high.clamp(max=1)[:, None]).argmin(1, keepdim=True)
        linear = radius <= slack

        bracket = (high - low) * width
        alone = (safe <= high[:, None]).sum(1) == 1
        # How far rounding can have moved the zero. It keeps half of the allowance's safety factor.
        doubt = (radius + slack / 2) * width[:, None] / (first - last).abs()
        settled = (linear & (doubt <= tolerance(start)[:, None])).gather(1, rival)[:, 0]
        resolved = settled & (alone | precise)
        crossed = (high <= 1) & (resolved | (precise & (bracket <= 2 * least)))
        level = linear & (first <= 3 * slack) & (safe <= 1)
        tied = level.any(1) & ~crossed
        stuck = (low == 0) & (width <= 1.5 * least) & ~crossed & ~tied

        reach = end.where(low == 1, start + low * width)
        lead = first.lerp(last, low[:, None])
        self.proof.reach[rows] = reach
        self.proof.cells[rows] += 1
        self.cells_left[rows] -= 1
        self.width[rows] = _next_width(lead, first - last, radius, low, high) * width + least
        self.width[rows[crossed]] = width[crossed]  # Its bracket says nothing of what lies past it.
        if precise:
            clear = (lead - radius > 8 * coarse_slack).all(1) & (low > 0)
            self.precise[rows[clear]] = self.always_precise
            self.cells_left[rows[stuck | (tied & self.after_tie[rows])]] = 0
            tied &= ~self.after_tie[rows]
            self.after_tie[rows] = tied | (self.after_tie[rows] & (low == 0))
            # A lead within float64's rounding of zero counts as lost: "proved" must not overclaim.
            tie_rival = level.long().argmax(1)
            self._cross(rows[tied], start[tied], tie_rival[tied], (start + 100 * least)[tied])
        else:
            self.precise[rows[tied | stuck]] = True
        zero = _first_zero(first, last).gather(1, rival)[:, 0].clamp(low, high)
        at, past = start + zero * width, start + high * width
        self._cross(rows[crossed], at[crossed], rival[crossed, 0], past[crossed])

    def _cross(self, rows: Tensor, at: Tensor, new_class: Tensor, resume: Tensor) -> None:
        for row, eps, k in zip(rows.tolist(), at.tolist(), new_class.tolist(), strict=True):
            self.proof.crossings[row].append((eps, k))
        self.proof.reach[rows], self.leader[rows] = resume, new_class
        # The cap on all cells together stops a ray that never stops changing class.
        goes_on = (self.proof.cells[rows] < 100 * self.budget) & self.every
        self.cells_left[rows] = self.budget * goes_on


def _first_zero(start: Tensor, end: Tensor) -> Tensor:
    """The fraction of a cell at which a line first stops being positive; inf if it never does."""
    return (start / (start - end)).where(~(end > 0), torch.inf).where(~(start <= 0), 0)


def _next_width(lead: Tensor, fall: Tensor, radius: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """The next cell's width as a multiple of this one's. It affects speed alone.

    A cell's radius grows roughly with the square of its width, so this solves
    lead = fall × multiple + radius × multiple² for each class.
    """
    lead, fall = torch.maximum(lead, 0.1 * radius), fall.clamp(min=0)
    affordable = 2 * lead / (fall + (fall**2 + 4 * radius * lead).sqrt())
    multiple = (1.05 * affordable).nan_to_num(0.1, 4).amin(1).clamp(0.1, 4)
    multiple = multiple.where(low > 0, multiple.clamp(max=0.6))
    return torch.minimum(multiple, high - low).where(high <= 1, multiple)
