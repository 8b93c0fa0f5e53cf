"""A batch of inputs as an attack sees it."""

import copy
from collections.abc import Callable
from numbers import Integral, Real
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from rayprobe.common.errors import RayprobeError
from rayprobe.plugging.interfaces import Context
from rayprobe.rays.effort import MOST
from rayprobe.rays.geometry import lead
from rayprobe.rays.norms import NORMS
from rayprobe.rays.vectors import dot, like, per_row

Pullback = Callable[[Tensor], Tensor]

_LARGE = 20_000


def require_counts(**options: object) -> None:
    for name, value in options.items():
        if value is not None and not (isinstance(value, Integral) and 1 <= int(value) <= MOST):
            raise RayprobeError(
                f"The option {name!r} must be a whole number from 1 to {MOST:,}, not {value!r}."
            )


def require_share(name: str, value: object) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) < 1):
        raise RayprobeError(f"The option {name!r} must be at least 0 and below 1, not {value!r}.")


class Problem:
    """A perturbation z is in multiples of each feature's scale, so its plain norm is the distance.

    Attributes:
        rows: The place of each input in the batch that the attack was given.
        room: The lowest and highest z that the box and the mask allow.
    """

    def __init__(self, x: Tensor, context: Context) -> None:
        self.x = x.detach()
        self.context = context
        self.threat = context.threat
        self.norm = NORMS[self.threat.norm]
        self.clean = context.logits
        self.rows = torch.arange(len(x), device=x.device)
        self.leader = self.clean.argmax(1)
        self.target = None if self.threat.target is None else context.rival
        self.is_large = x[0].numel() > _LARGE
        self.room: tuple[Tensor, Tensor] | None = None
        # Clipping a perturbation would take it out of a subspace, so there only points are clipped.
        if self.threat.box and not self.threat.subspace:
            low, high = (self.scaled(like(bound, x) - self.x) for bound in self.threat.box)
            self.room = low.clamp(max=0), high.clamp(min=0)

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Tensor) -> Self:
        part = copy.copy(self)
        part.x, part.clean, part.leader, part.rows = (
            one[rows] for one in (self.x, self.clean, self.leader, self.rows)
        )
        part.threat = self.threat[rows]
        part.target = None if self.target is None else self.target[rows]
        part.room = self.room and (self.room[0][rows], self.room[1][rows])
        return part

    def scaled(self, perturbation: Tensor) -> Tensor:
        scale = self.threat.scale
        mask = self.threat.mask
        z = perturbation if scale is None else perturbation / like(scale, perturbation)
        return z if mask is None else z.where(mask.to(z.device), 0)

    def inside(self, z: Tensor) -> Tensor:
        """The nearest perturbation that the threat allows."""
        if self.room:
            return z.clamp(*self.room)
        z = self.threat.subspace(z) if self.threat.subspace else z
        return (
            z
            if self.threat.mask is None or self.threat.subspace
            else z.where(self.threat.mask.to(z.device), 0)
        )

    def points(self, z: Tensor) -> Tensor:
        return self.threat.clip(self.x + self.threat.in_units(z))

    def logits(self, z: Tensor) -> Tensor:
        return self.context.linearise(self.points(z), gradient=False)[0]

    def linearise(self, z: Tensor) -> tuple[Tensor, Pullback]:
        points = self.points(z)
        logits, pullback = self._at(points)

        def in_z(weights: Tensor) -> Tensor:
            gradient = self.threat.in_units(pullback(weights))
            if not self.threat.subspace:
                return gradient
            return self.threat.subspace(gradient * (points == self.x + self.threat.in_units(z)))

        return logits, in_z

    def _at(self, points: Tensor) -> tuple[Tensor, Pullback]:
        return self.context.linearise(points)

    def lead(self, logits: Tensor) -> Tensor:
        """Negative once the attack has succeeded."""
        return lead(logits, self.leader, self.target).where(logits.isfinite().all(1), torch.inf)

    def rivals(self, logits: Tensor, count: int) -> Tensor:
        """The classes worth reaching, the closest first."""
        if self.target is not None:
            return self.target[:, None]
        others = logits.scatter(1, self.leader[:, None], -torch.inf)
        return others.topk(min(count, logits.shape[1] - 1)).indices

    def contrast(self, logits: Tensor, rival: Tensor | None) -> Tensor:
        """The weights on the logits that give the rival's minus that of the class in its way."""
        rival = self.rivals(logits, 1)[:, 0] if rival is None else rival
        blocker = (
            self.leader
            if self.target is None
            else logits.scatter(1, rival[:, None], -torch.inf).argmax(1)
        )
        return (one_hot(rival, logits.shape[1]) - one_hot(blocker, logits.shape[1])).to(
            logits.dtype
        )

    def step(self, z: Tensor, gradient: Tensor, gain: Tensor) -> tuple[Tensor, Tensor]:
        """The shortest move from `z` that adds `gain` to a linear function, and its length.

        The length is infinite if the box has no such move.
        """
        along = self.norm.steepest(gradient)
        length = (gain / dot(gradient, along)).nan_to_num(torch.inf, torch.inf, 0)
        scale = length.nan_to_num(0, 0)
        if self.room is None:
            return per_row(scale, z) * along, length
        room = self.room[0] - z, self.room[1] - z
        rates = gradient * along
        for _ in range(8):  # Newton's method: features that reach a bound stop contributing.
            wanted = per_row(scale, z) * along
            move = wanted.clamp(*room)
            missing = gain - dot(gradient, move)
            if not (missing > 1e-4 * gain).any():
                break
            free = torch.eq(move, wanted, out=wanted)  # As numbers, which multiply far faster.
            scale = scale + (missing / dot(rates, free)).nan_to_num(0, 0, 0)
        reaches = length.isfinite() & ~(missing > 0.1 * gain.abs())
        return move, self.norm.length(move).where(reaches, torch.inf)

    def noise(self) -> Tensor:
        """Standard normal, from each input's own generator."""
        generators = (self.context.generators[row] for row in self.rows.tolist())
        return like(
            torch.stack([torch.randn(self.x.shape[1:], generator=one) for one in generators]),
            self.x,
        )


class Shortest:
    """The shortest perturbation seen to succeed on each input of the whole batch."""

    def __init__(self, problem: Problem, inputs: int | None = None) -> None:
        self._problem = problem
        self.z = problem.x.new_full((inputs or len(problem), *problem.x.shape[1:]), torch.nan)
        self.length = problem.x.new_full((len(self.z),), torch.inf)

    def merge(self, other: "Shortest") -> None:
        better = other.length < self.length
        self.z[better] = other.z[better]
        self.length[better] = other.length[better]

    def offer(self, part: Problem, z: Tensor, logits: Tensor) -> Tensor:
        """Gives the lead at `z`."""
        leads = part.lead(logits)
        length = part.norm.length(z)
        better = (leads < 0) & (length < self.length[part.rows])
        self.z[part.rows[better]] = z[better]
        self.length[part.rows[better]] = length[better]
        return leads

    def perturbation(self) -> Tensor:
        found = self._problem.threat.in_units(self.z)
        return found.where(per_row(self.length.isfinite(), found), torch.nan)
