"""Matrices that are sparse or dense, whichever suits. A convolution's rows hold only patches."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Vector = NDArray[np.float64]
Ranges = tuple[Vector, Vector]
Places = NDArray[np.intp]
Matrix = Any
"""A NumPy array, or a SciPy array of compressed rows, in float64."""

Terms = dict[int, Matrix]
"""A linear function, as a matrix for each of its sources."""

_DENSE_FROM = 0.2  # Past this share of entries, BLAS is quicker than skipping the zeros.
# What one multiplication costs in SciPy's products, as a multiple of its cost in BLAS, on an EPYC.
_SPARSE_COST = 15
_DOUBLY_SPARSE_COST = 120
_MOST_DENSE_ENTRIES = 2e7
_SMALL = 4096  # Up to so many entries, SciPy's checks cost more than the product.


def suited(matrix: Matrix) -> Matrix:
    if not sparse.issparse(matrix):
        return matrix
    if _entries(matrix) <= _SMALL or _density(matrix) > _DENSE_FROM:
        return matrix.toarray()
    return sparse.csr_array(matrix)


def dense(matrix: Matrix) -> Vector:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def diagonal(values: Vector) -> Matrix:
    matrix = sparse.csr_array(sparse.diags(values))
    matrix.eliminate_zeros()
    return matrix


def add_to(terms: Terms, source: int, matrix: Matrix) -> None:
    terms[source] = suited(terms[source] + matrix if source in terms else matrix)


def add_product(terms: Terms, factor: Matrix, others: Terms) -> None:
    for source, matrix in others.items():
        add_to(terms, source, _product(factor, matrix))


def sum_of_products(pairs: list[tuple[Matrix, Matrix]]) -> Matrix:
    """As one product, which spares a large temporary for each."""
    lefts, rights = zip(*pairs, strict=True)
    return suited(_product(_joined(lefts, axis=1), _joined(rights, axis=0)))


def _joined(matrices: Sequence[Matrix], axis: int) -> Matrix:
    if len(matrices) == 1:
        return matrices[0]
    if not all(map(sparse.issparse, matrices)):
        return np.concatenate(list(map(dense, matrices)), axis)
    return sparse.csr_array((sparse.hstack if axis else sparse.vstack)(matrices, format="csr"))


def _product(left: Matrix, right: Matrix) -> Matrix:
    """Zeros are skipped only where they are so many that this is quicker than BLAS."""
    cost = _SPARSE_COST
    if sparse.issparse(left) and sparse.issparse(right):
        cost = _DOUBLY_SPARSE_COST
    is_small = max(_entries(left), _entries(right)) <= _MOST_DENSE_ENTRIES
    if is_small and cost * _density(left) * _density(right) >= 1:
        return dense(left) @ dense(right)
    return left @ right


def _entries(matrix: Matrix) -> int:
    return matrix.shape[0] * matrix.shape[1]


def _density(matrix: Matrix) -> float:
    return matrix.nnz / max(1, _entries(matrix)) if sparse.issparse(matrix) else 1.0


def rows_of(terms: Terms, rows: Places) -> Terms:
    return {source: matrix[rows] for source, matrix in terms.items()}


def rows_times(matrix: Matrix, factors: Vector) -> Matrix:
    if not sparse.issparse(matrix):
        return matrix * factors[:, None]
    values = matrix.data * factors.repeat(np.diff(matrix.indptr))
    return sparse.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def scaled_by_sign(matrix: Matrix, if_positive: Vector, if_negative: Vector) -> Matrix:
    """Each entry times one of two factors of its column."""
    if not sparse.issparse(matrix):
        return matrix * np.where(matrix > 0, if_positive, if_negative)
    columns = matrix.indices
    factors = np.where(matrix.data > 0, if_positive[columns], if_negative[columns])
    return sparse.csr_array((matrix.data * factors, columns, matrix.indptr), shape=matrix.shape)


def magnitudes(matrix: Matrix) -> Matrix:
    """SciPy's own `abs` would first sort every row."""
    if not sparse.issparse(matrix):
        return np.abs(matrix)
    return sparse.csr_array(
        (np.abs(matrix.data), matrix.indices, matrix.indptr), shape=matrix.shape
    )


def least_on_box(matrix: Matrix, low: Vector, high: Vector) -> Vector:
    """Of each row's product with a vector between `low` and `high`."""
    return ranges_on_box(matrix, low, high)[0]


def ranges_on_box(matrix: Matrix, low: Vector, high: Vector) -> Ranges:
    middle = matrix @ ((low + high) / 2)
    reach = magnitudes(matrix) @ ((high - low) / 2)
    return middle - reach, middle + reach


def packed(matrix: Matrix) -> tuple[Vector, Places]:
    """Each row's entries, padded with zeros, and the columns that they stand in."""
    if not sparse.issparse(matrix):
        return matrix, np.arange(matrix.shape[1])[None]
    counts = np.diff(matrix.indptr)
    is_used = np.arange(counts.max(initial=1)) < counts[:, None]
    values = np.zeros(is_used.shape)
    columns = np.zeros(is_used.shape, np.intp)
    values[is_used] = matrix.data
    columns[is_used] = matrix.indices
    return values, columns
