"""Batches of vectors of any shape. `norms` is Euclidean, and sets the scale of rounding."""

from torch import Tensor


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """One value per row, shaped to broadcast against `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def norms(vectors: Tensor) -> Tensor:
    return vectors.reshape(len(vectors), vectors.shape[1:].numel()).norm(dim=1)


def finite_rows(x: Tensor) -> Tensor:
    return x.isfinite().reshape(len(x), x.shape[1:].numel()).all(1)


def unit(vectors: Tensor) -> Tensor:
    """In float64 on the CPU; NaN for a vector with no length."""
    vectors = vectors.detach().cpu().double()
    return vectors / per_row(norms(vectors), vectors)
