"""The LAPACK routines that NumPy lacks, or calls too slowly for small matrices.

SciPy brings its own BLAS, whose threads stall while NumPy's still spin. So these run on one
thread, unless they are so large that the stall is nothing beside the work.
"""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
from scipy.linalg import blas, eigh_tridiagonal, lapack

from sweepreg._numerics.arrays import Array, Indices
from sweepreg._numerics.threads import one_blas_thread

_STALLING_CELLS = range(33 * 33, 1500 * 1500)


def invert_lower(triangle: Array) -> Array:
    """Invert a lower triangle, which has zeros above its diagonal.

    This is the inverse from the left, whose rows are accurate as combinations of columns.
    """
    if not len(triangle):
        return triangle
    with _threads_for(triangle):
        return np.asarray(lapack.dtrtri(triangle, lower=1)[0], order="C")


def multiply_lower(triangle: Array, vector: Array, transposed: bool = False) -> Array:
    """Multiply a vector by a row-major lower triangle, without reading its zeros."""
    with _threads_for(triangle):
        return np.asarray(blas.dtrmv(triangle.T, vector, trans=int(not transposed)))


def solve_lower(triangle: Array, right: Array, transposed: bool = False) -> Array:
    """Solve with a lower triangle, or its transpose, for a vector or for columns."""
    if not right.size:
        return right
    # LAPACK sees a row-major triangle as its transpose, which saves a copy.
    flipped = not triangle.flags.f_contiguous
    stored = triangle.T if flipped else triangle
    options = {"lower": int(not flipped), "trans": int(transposed != flipped)}
    with _threads_for(triangle):
        if right.ndim == 1:
            return np.asarray(blas.dtrsv(stored, right, **options))
        return np.asarray(lapack.dtrtrs(stored, right, **options)[0])


def top_of_tridiagonal(diagonal: Array, beside: Array) -> tuple[float, Array]:
    """Return the largest eigenvalue of a symmetric tridiagonal matrix, and its vector."""
    last = len(diagonal) - 1
    values, vectors = eigh_tridiagonal(diagonal, beside, select="i", select_range=(last, last))
    return float(values[0]), vectors[:, 0]


def cholesky(matrix: Array) -> Array | None:
    """Return the lower factor from the upper triangle, or None if a pivot is not positive."""
    with _threads_for(matrix):
        lower, failed_at = lapack.dpotrf(matrix.T, lower=1)
    return None if failed_at else np.asarray(lower)


def count_positive_pivots(matrix: Array) -> int:
    """Tell how far Cholesky's method gets on a symmetric matrix, which it overwrites."""
    with _threads_for(matrix):
        failed_at = int(lapack.dpotrf(matrix.T, overwrite_a=True)[1])
    return failed_at - 1 if failed_at else len(matrix)


def pivoted_cholesky(matrix: Array, smallest_pivot: float) -> tuple[Indices, Array]:
    """Return the columns with a larger pivot, strongest first, and their Cholesky factor."""
    if matrix.diagonal().max(initial=0.0) <= smallest_pivot:
        return np.arange(0), np.empty((0, 0))
    with _threads_for(matrix):
        factor, order, rank, _ = lapack.dpstrf(matrix.T, smallest_pivot, lower=1, overwrite_a=1)
    return order[:rank].astype(np.intp) - 1, np.tril(factor[:rank, :rank])


def pivoted_qr(matrix: Array) -> tuple[Indices, Array]:
    """Return the leading columns, strongest first, and the upper triangle of their QR."""
    with _threads_for(matrix):
        factor, order = lapack.dgeqp3(matrix, lwork=64 * (matrix.shape[1] + 1))[:2]
    count = min(matrix.shape)
    return order[:count].astype(np.intp) - 1, np.triu(factor[:count, :count])


def _threads_for(matrix: Array) -> AbstractContextManager[None]:
    return one_blas_thread() if matrix.size in _STALLING_CELLS else nullcontext()
