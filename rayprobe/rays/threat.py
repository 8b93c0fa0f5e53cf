"""What a perturbation may do, and how its size is measured."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from rayprobe.common.errors import RayprobeError
from rayprobe.rays.norms import EUCLIDEAN, NORMS, Norm, Room
from rayprobe.rays.vectors import like, per_row

Bound = float | Tensor
Box = tuple[Bound, Bound]

_ROUNDING = 1e-6  # An input may lie this share of its size, or of the box's, outside the box.


@dataclass(frozen=True, eq=False)
class Threat:
    """The threat options, for one batch of inputs. Its tensors are on the CPU.

    Attributes:
        norm: `l1`, `l2` or `linf`.
        box: The lowest and highest values that points are held to: numbers, or tensors in the
            shape of one input.
        scale: Each feature's unit, in the shape of one input.
        mask: Where features may change, with a row for each input or one for all.
        target: The class to reach, for each input or one for all.
        subspace: An orthogonal projection, on to the perturbations that an attack may use.
    """

    norm: str = EUCLIDEAN
    box: Box | None = None
    scale: Tensor | None = None
    mask: Tensor | None = None
    target: Tensor | None = None
    subspace: Callable[[Tensor], Tensor] | None = None

    def __getitem__(self, rows: Any) -> "Threat":
        """The same for some of the batch's inputs."""
        if isinstance(rows, Tensor):
            rows = rows.cpu()
        return replace(self, mask=_of_rows(self.mask, rows), target=_of_rows(self.target, rows))

    def distance(self, perturbation: Tensor) -> Tensor:
        """The size of each input's perturbation."""
        if self.scale is not None:
            perturbation = perturbation / like(self.scale, perturbation)
        return norm_of(self).length(perturbation)

    def in_units(self, vectors: Tensor) -> Tensor:
        """From multiples of each feature's scale to the input's units. Masked features get 0."""
        if self.scale is not None:
            vectors = vectors * like(self.scale, vectors)
        if self.mask is not None:
            vectors = vectors.where(self.mask.to(vectors.device), 0)
        return vectors

    def steepest(self, gradient: Tensor, x: Tensor | None = None) -> Tensor:
        """The allowed direction of length 1 that gains most along `gradient`.

        In L1 that is a single feature, at whose bound a clipped ray would stop. Given the inputs
        `x`, it takes in the next steepest features too.
        """
        per_scaled_unit = self.in_units(gradient)
        room = None if x is None else room_at(self, x)
        if room is None:
            return self.in_units(norm_of(self).steepest(per_scaled_unit))
        return self.in_units(norm_of(self).aim_within(per_scaled_unit, room))

    def clip(self, points: Tensor) -> Tensor:
        """The nearest points within the box."""
        if self.box is None:
            return points
        low, high = self.box
        return points.clamp(like(low, points), like(high, points))


def _of_rows(values: Tensor | None, rows: Any) -> Tensor | None:
    if values is None or len(values) == 1:
        return values
    return values[rows]


def norm_of(threat: Threat) -> Norm:
    return NORMS[threat.norm]


def room_at(threat: Threat, x: Tensor) -> Room | None:
    """What the box and the mask leave each feature of `x`, in multiples of its scale."""
    if threat.box is None:
        return None
    down, up = (like(bound, x) - x for bound in threat.box)
    if threat.scale is not None:
        down = down / like(threat.scale, x)
        up = up / like(threat.scale, x)
    if threat.mask is not None:
        down = down.where(threat.mask.to(x.device), 0)
        up = up.where(threat.mask.to(x.device), 0)
    return Room(down.clamp(max=0), up.clamp(min=0))


def allowed(threat: Threat, u: Tensor) -> Tensor:
    """The part of `u` that the mask allows, in float64 on the CPU."""
    u = u.detach().cpu().double()
    if threat.mask is None:
        return u
    return u.where(threat.mask, 0)


def unit_in(threat: Threat, u: Tensor) -> Tensor:
    """That part, scaled to a size of 1."""
    u = allowed(threat, u)
    return u / per_row(threat.distance(u), u)


def check_within(threat: Threat, x: Tensor) -> None:
    """Refuses inputs that clipping would move."""
    if threat.box is None:
        return
    x = x.detach().cpu()
    low, high = threat.box
    width = like(torch.as_tensor(high - low), x).nan_to_num(posinf=1)
    outside = x.isfinite() & ((x - threat.clip(x)).abs() > _ROUNDING * (width + x.abs()))
    if not outside.any():
        return
    if isinstance(low, Tensor) and isinstance(high, Tensor):
        row, *place = outside.nonzero()[0].tolist()
        feature = tuple(place)
        low = float(low[feature])
        high = float(high[feature])
        found = f"an input has {float(x[row][feature]):g} at feature {', '.join(map(str, place))}"
    else:
        values = x[x.isfinite()]
        found = f"the inputs run from {float(values.min()):g} to {float(values.max()):g}"
    raise RayprobeError(
        f"Clipping holds points to [{low:g}, {high:g}], but {found}. If they are normalised, "
        "move that into the model. Otherwise give the right bounds, or do not clip."
    )


def stretched_to(threat: Threat, x: Tensor, perturbation: Tensor, budget: float) -> Tensor:
    """Each perturbation, longer or shorter, so that it spends the budget and keeps to the box."""
    z = perturbation
    if threat.scale is not None:
        z = z / like(threat.scale, z)
    if threat.mask is not None:
        z = z.where(threat.mask.to(z.device), 0)
    z = norm_of(threat).stretched(z, z.new_full((len(z),), budget), room_at(threat, x))
    return threat.in_units(z)
