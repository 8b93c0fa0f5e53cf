"""Batches of vectors of any shape. `norms` is Euclidean, and sets the scale of rounding."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rayprobe.common.errors import RayprobeError


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """One value per row, shaped to broadcast against `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def as_matrix(vectors: Tensor) -> Tensor:
    """A row for each vector, even if there are none."""
    return vectors.reshape(len(vectors), vectors.shape[1:].numel())


def norms(vectors: Tensor, order: int = 2) -> Tensor:
    return as_matrix(vectors).norm(order, dim=1)


def finite_rows(x: Tensor) -> Tensor:
    return as_matrix(x.isfinite()).all(1)


def unit(vectors: Tensor) -> Tensor:
    """In float64 on the CPU; NaN for a vector with no length."""
    vectors = vectors.detach().cpu().double()
    return vectors / per_row(norms(vectors), vectors)


def dot(first: Tensor, second: Tensor) -> Tensor:
    return as_matrix(first * second).sum(1)


def like(value: Any, other: Tensor) -> Any:
    """In two steps, as some devices cannot hold float64 even in passing. A number stays one."""
    return value.to(other.dtype).to(other.device) if isinstance(value, Tensor) else value


def as_tensor(values: Any, name: str) -> Tensor:
    try:
        # The copy frees an array from negative strides and from being read-only.
        return values.detach() if isinstance(values, Tensor) else torch.tensor(np.array(values))
    except (TypeError, ValueError) as error:
        raise RayprobeError(f"{name} must be a tensor or a numeric array: {error}") from error


def starts_of_runs(values: Tensor) -> Tensor:
    """Whether each value differs from the one before it along the last axis. The first does."""
    return values.diff(prepend=values[..., :1] - 1) != 0


def cosines(first: Tensor, second: Tensor) -> Tensor:
    """Between rows. It is 0 where either has no length, or is not finite."""
    return (dot(first, second) / norms(first) / norms(second)).nan_to_num(0, 0, 0)
