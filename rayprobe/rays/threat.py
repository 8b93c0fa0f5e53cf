"""What a perturbation may do, and how its size is measured."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from rayprobe.common.errors import RayprobeError, suggest
from rayprobe.rays.norms import NORMS
from rayprobe.rays.vectors import as_tensor, like, per_row

Bound = float | Tensor


@dataclass(frozen=True, eq=False)
class Threat:
    """The threat options, for one batch of inputs. Its tensors are on the CPU.

    Attributes:
        norm: `l2` or `linf`.
        box: The lowest and highest values that points are held to: numbers, or tensors in the
            shape of one input.
        scale: Each feature's unit, in the shape of one input.
        mask: Where features may change, with a row for each input or one for all.
        target: The class to reach, for each input or one for all.
        subspace: An orthogonal projection, on to the perturbations that an attack may use.
    """

    norm: str = "l2"
    box: tuple[Bound, Bound] | None = None
    scale: Tensor | None = None
    mask: Tensor | None = None
    target: Tensor | None = None
    subspace: Callable[[Tensor], Tensor] | None = None

    def __getitem__(self, rows: Any) -> "Threat":
        """The same for some of the batch's inputs."""
        rows = rows.cpu() if isinstance(rows, Tensor) else rows
        mask, target = (
            part if part is None or len(part) == 1 else part[rows]
            for part in (self.mask, self.target)
        )
        return replace(self, mask=mask, target=target)

    def distance(self, perturbation: Tensor) -> Tensor:
        """The size of each input's perturbation."""
        scaled = (
            perturbation if self.scale is None else perturbation / like(self.scale, perturbation)
        )
        return NORMS[self.norm].length(scaled)

    def in_units(self, vectors: Tensor) -> Tensor:
        """From multiples of each feature's scale to the input's units, with 0 where it
        is masked."""
        vectors = vectors if self.scale is None else vectors * like(self.scale, vectors)
        return vectors if self.mask is None else vectors.where(self.mask.to(vectors.device), 0)

    def steepest(self, gradient: Tensor) -> Tensor:
        """The allowed direction that gains most along `gradient` for its size."""
        scaled = self.in_units(gradient)
        return self.in_units(scaled if self.norm == "l2" else scaled.sign())

    def clip(self, points: Tensor) -> Tensor:
        """The nearest points within the box."""
        if self.box is None:
            return points
        low, high = (like(bound, points) for bound in self.box)
        return points.clamp(low, high)


def allowed(threat: Threat, u: Tensor) -> Tensor:
    """The part of `u` that the mask allows, in float64 on the CPU."""
    u = u.detach().cpu().double()
    return u if threat.mask is None else u.where(threat.mask, 0)


def unit_in(threat: Threat, u: Tensor) -> Tensor:
    u = allowed(threat, u)
    return u / per_row(threat.distance(u), u)


def check_within(threat: Threat, x: Tensor) -> None:
    if threat.box is None:
        return
    x = x.detach().cpu()
    outside = x.isfinite() & ((x - threat.clip(x)).abs() > 1e-6 * (1 + x.abs()))
    if not outside.any():
        return
    row, *feature = outside.nonzero()[0].tolist()
    low, high = (
        bound[tuple(feature)] if isinstance(bound, Tensor) else bound for bound in threat.box
    )
    if isinstance(threat.box[0], Tensor):
        found = (
            f"an input has {float(x[row][tuple(feature)]):g} at feature "
            f"{', '.join(map(str, feature))}"
        )
    else:
        values = x[x.isfinite()]
        found = f"the inputs run from {float(values.min()):g} to {float(values.max()):g}"
    raise RayprobeError(
        f"Clipping holds points to [{low:g}, {high:g}], but {found}. Give the right bounds, or do "
        "not clip."
    )


def build_threat(
    shape: torch.Size,
    bounds: tuple[Bound, Bound] = (0.0, 1.0),
    norm: str = "l2",
    clip: Any = False,
    scale: Any = None,
    mask: Any = None,
    target: Any = None,
) -> Threat:
    """From a caller's options. `shape` is the batch's, and `bounds` what `clip=True` means."""
    if not isinstance(norm, str) or norm.lower() not in NORMS:
        raise RayprobeError(f"There is no norm {norm!r}. {suggest(str(norm), NORMS)}")
    box = None if clip is False or clip is None else _box(bounds if clip is True else clip, shape)
    if mask is not None:
        mask = _mask(mask, shape)
    if scale is not None:
        scale = _per_feature(scale, "scale", shape)
        if not (scale.isfinite() & (scale >= 0)).all() or not scale.any():
            raise RayprobeError(
                "scale must be finite and positive, or 0 for a feature that is fixed."
            )
        if not scale.all():
            mask = (scale > 0)[None] if mask is None else mask & (scale > 0)
            scale = scale.where(scale > 0, 1)
    return Threat(
        norm.lower(), box, scale, mask, None if target is None else _target(target, shape[0])
    )


def _box(clip: Any, shape: torch.Size) -> tuple[Bound, Bound] | None:
    if isinstance(clip, int) and clip in (0, 1):
        return (0.0, 1.0) if clip else None
    if not isinstance(clip, tuple | list) or len(clip) != 2:
        raise RayprobeError(f"clip must be True, False or (low, high), not {clip!r}.")
    low, high = (_per_feature(bound, "A bound of clip", shape) for bound in clip)
    if not (low <= high).all() or not (low < high).any():
        raise RayprobeError(f"The range to clip to must be (low, high), not {tuple(clip)}.")
    if low.min() == low.max() and high.min() == high.max():
        return float(low.min()), float(high.min())
    return low, high


def _per_feature(values: Any, name: str, shape: torch.Size) -> Tensor:
    tensor = as_tensor(values, name).cpu().double()
    try:
        return tensor.broadcast_to(1, *shape[1:])[0].clone()
    except RuntimeError:
        raise RayprobeError(
            f"{name} has shape {tuple(tensor.shape)}, which does not broadcast against one input, "
            f"of shape {tuple(shape[1:])}."
        ) from None


def _mask(values: Any, shape: torch.Size) -> Tensor:
    mask = as_tensor(values, "mask").cpu()
    if mask.dtype != torch.bool and not ((mask == 0) | (mask == 1)).all():
        raise RayprobeError(
            "mask must hold only true and false, or 1 and 0. For weights, use scale."
        )
    rows = shape[0] if mask.ndim == len(shape) and len(mask) > 1 else 1
    try:
        return mask.bool().broadcast_to(rows, *shape[1:])
    except RuntimeError:
        raise RayprobeError(
            f"mask has shape {tuple(mask.shape)}, which does not broadcast against the inputs, of "
            f"shape {tuple(shape)}."
        ) from None


def _target(values: Any, inputs: int) -> Tensor:
    target = as_tensor(values, "target").cpu().reshape(-1)
    if target.is_floating_point() or target.dtype == torch.bool or len(target) not in (1, inputs):
        raise RayprobeError(
            f"target must be one class index, or one for each of the {inputs:,} inputs."
        )
    return target.long()


def check_target(threat: Threat, classes: int) -> None:
    if (
        threat.target is not None
        and not 0 <= int(threat.target.min()) <= int(threat.target.max()) < classes
    ):
        raise RayprobeError(
            f"A target must be one of the model's classes, from 0 to {classes - 1}."
        )
