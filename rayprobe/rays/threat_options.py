"""Checks a caller's threat options, and makes a `Threat` of them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rayprobe.common.errors import RayprobeError, suggest
from rayprobe.rays.norms import EUCLIDEAN, NORMS
from rayprobe.rays.threat import Box, Threat
from rayprobe.rays.vectors import as_tensor

UNIT_BOX = (0.0, 1.0)


def build_threat(
    shape: torch.Size,
    bounds: Box = UNIT_BOX,
    *,
    norm: str = EUCLIDEAN,
    clip: Any = False,
    scale: Any = None,
    mask: Any = None,
    target: Any = None,
    names: Sequence[str] | None = None,
) -> Threat:
    """`shape` is the batch's, `bounds` is what `clip=True` means, and `names` are its columns'."""
    if not isinstance(norm, str) or norm.lower() not in NORMS:
        raise RayprobeError(f"There is no norm {norm!r}. {suggest(str(norm), NORMS)}")
    box = _box(by_name(bounds if clip is True else clip, names, "The bounds"), shape)
    scale = by_name(scale, names, "scale")
    mask = by_name(mask, names, "mask")
    if mask is not None:
        mask = as_mask(mask, shape)
    if scale is not None:
        scale = _scale(scale, shape)
        is_free = scale > 0
        if not is_free.all():  # A feature with a unit of 0 is fixed.
            mask = is_free[None] if mask is None else mask & is_free
            scale = scale.where(is_free, 1)
    if target is not None:
        target = _target(target, inputs=shape[0])
    return Threat(norm.lower(), box, scale, mask, target)


def column_names(x: Any) -> list[str] | None:
    """Of a DataFrame that has some."""
    columns = getattr(x, "columns", None)
    return None if columns is None else [str(name) for name in columns]


def by_name(values: Any, names: Sequence[str] | None, what: str) -> Any:
    """A pandas Series or DataFrame whose labels are text, in the order of a table's columns."""
    if isinstance(values, tuple | list):
        return [by_name(one, names, what) for one in values]
    axes = getattr(values, "axes", None)
    if not names or axes is None or not all(isinstance(label, str) for label in axes[-1]):
        return values
    if missing := [repr(name) for name in names if name not in axes[-1]]:
        raise RayprobeError(f"{what} has no value for the columns {', '.join(missing)}.")
    return values[list(names)]


def _box(clip: Any, shape: torch.Size) -> Box | None:
    if clip is None:
        return None
    if isinstance(clip, int) and clip in (0, 1):
        return UNIT_BOX if clip else None
    if not isinstance(clip, tuple | list) or len(clip) != 2:
        raise RayprobeError(f"clip must be True, False or (low, high), not {clip!r}.")
    low = _per_feature(clip[0], "A bound of clip", shape)
    high = _per_feature(clip[1], "A bound of clip", shape)
    if not (low <= high).all() or not (low < high).any():
        raise RayprobeError(f"The range to clip to must be (low, high), not {tuple(clip)}.")
    if low.min() == low.max() and high.min() == high.max():
        return float(low.min()), float(high.min())
    return low, high


def _scale(values: Any, shape: torch.Size) -> Tensor:
    scale = _per_feature(values, "scale", shape)
    if not (scale.isfinite() & (scale >= 0)).all() or not scale.any():
        raise RayprobeError("scale must be finite and positive, or 0 for a feature that is fixed.")
    return scale


def _per_feature(values: Any, name: str, shape: torch.Size) -> Tensor:
    tensor = as_tensor(values, name).cpu().double()
    try:
        return tensor.broadcast_to(1, *shape[1:])[0].clone()
    except RuntimeError:
        raise RayprobeError(
            f"{name} has shape {tuple(tensor.shape)}, which does not broadcast against one input, "
            f"of shape {tuple(shape[1:])}."
        ) from None


def as_mask(values: Any, shape: torch.Size) -> Tensor:
    """Booleans with a row for each input of a batch of this shape, or one row for all."""
    mask = as_tensor(values, "mask").cpu()
    if mask.dtype != torch.bool and not ((mask == 0) | (mask == 1)).all():
        raise RayprobeError(
            "mask must hold only true and false, or 1 and 0. For weights, use scale."
        )
    is_per_input = mask.ndim == len(shape) and len(mask) > 1
    rows = shape[0] if is_per_input else 1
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
    if threat.target is None:
        return
    if (threat.target < 0).any() or (threat.target >= classes).any():
        raise RayprobeError(
            f"A target must be one of the model's classes, from 0 to {classes - 1}."
        )
