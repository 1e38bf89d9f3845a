"""The LAPACK routines that NumPy lacks, or calls too slowly for small matrices.

SciPy brings its own BLAS, whose threads stall while NumPy's still spin. So these run on one
thread, unless they are so large that the stall is nothing beside the work.
"""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
from scipy.linalg import blas, lapack

from sweepreg._numerics.arrays import Array, Indices, row_squares
from sweepreg._numerics.threads import one_blas_thread

# Smaller matrices get one thread anyway, and larger ones gain more from threads than they lose.
_STALLING_CELLS = range(33 * 33, 1500 * 1500)
_NO_LIMIT = nullcontext()


def invert_lower(triangle: Array) -> Array:
    """Invert a lower triangle, which has zeros above its diagonal.

    The result is a left inverse: `inverse @ triangle` is the product that is closest to I.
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


def cholesky(matrix: Array) -> Array | None:
    """Return the lower factor from the upper triangle, or None if a pivot is not positive."""
    with _threads_for(matrix):
        lower, failed_at = lapack.dpotrf(matrix.T, lower=1)
    return None if failed_at else np.asarray(lower)


def count_positive_pivots(matrix: Array) -> int:
    """Count the Cholesky pivots before the first that is not positive. Overwrites `matrix`."""
    with _threads_for(matrix):
        failed_at = int(lapack.dpotrf(matrix.T, overwrite_a=True)[1])
    return failed_at - 1 if failed_at else len(matrix)


def pivoted_cholesky(matrix: Array, smallest_pivot: float) -> tuple[Indices, Array]:
    """Return the columns whose pivots exceed the limit, in pivot order, and their factor."""
    if matrix.diagonal().max(initial=0.0) <= smallest_pivot:
        return np.arange(0), np.empty((0, 0))
    with _threads_for(matrix):
        factor, order, rank, _ = lapack.dpstrf(matrix.T, smallest_pivot, lower=1, overwrite_a=1)
    return order[:rank].astype(np.intp) - 1, np.tril(factor[:rank, :rank])


def pivoted_qr(matrix: Array) -> tuple[Indices, Array]:
    """Return the leading columns in pivot order, and the upper triangle of their QR."""
    with _threads_for(matrix):
        factor, order = lapack.dgeqp3(matrix, lwork=64 * (matrix.shape[1] + 1))[:2]
    count = min(matrix.shape)
    return order[:count].astype(np.intp) - 1, np.triu(factor[:count, :count])


def shortest_by_qr(matrix: Array, right: Array) -> Array:
    """Return the minimum-norm solution of `matrix @ x == right`, or NaN if the rows are dependent.

    With the unknowns sorted by size and the equations pivoted, the error in each column is small
    beside that column, whatever its units (Cox and Higham, 1998).
    """
    count, width = matrix.shape
    by_size = np.argsort(-row_squares(matrix.T), kind="stable")
    with _threads_for(matrix):
        factor, order, scalars = lapack.dgeqp3(matrix.T[by_size], lwork=64 * (count + 1))[:3]
    order -= 1
    lower = np.asfortranarray(factor[:count]).T
    if not lower.diagonal().all():
        return np.full((width, right.shape[1]), np.nan)
    # A combination of the rows themselves lies closest to their span. Steps along Q then
    # remove the residual that its cancellation has left.
    multiples = solve_lower(lower, solve_lower(lower, right[order]), transposed=True)
    solution: Array = matrix.T @ multiples[np.argsort(order)]
    rotated = np.zeros(solution.shape, order="F")
    for _ in range(2):
        rotated[:count] = solve_lower(lower, (right - matrix @ solution)[order])
        with _threads_for(matrix):
            solution[by_size] += lapack.dormqr("L", "N", factor, scalars, rotated, rotated.size)[0]
    return solution


def _threads_for(matrix: Array) -> AbstractContextManager[None]:
    return one_blas_thread() if matrix.size in _STALLING_CELLS else _NO_LIMIT
