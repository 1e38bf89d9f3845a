"""The sweep operator.

To sweep column k with pivot d, take its row v, put -1 at v[k], clear row and column k,
and subtract `outer(v, v) / d`. `sweep` does just that. `sweep_in_order` puts off each
subtraction until a row's own turn, which turns the work into matrix products.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from sweepreg._numerics.arrays import EPSILON, Array, power_of_two_above

_PANEL, _STRIP = 32, 128
_UPPER = np.triu(np.ones((_PANEL, _PANEL)))


def sweep(A: ArrayLike, k: int | Sequence[int], *, inverse: bool = False) -> Array:
    """Sweep a symmetric matrix on one or more of its diagonal entries.

    Sweeping the features of the cross-products of ``[X y]`` leaves ``-inv(X'X)`` in their
    block, the coefficients beside it, and the residual sum of squares in the corner. This
    is the bare float64 operator, without the safeguards of `SweepOLSRegressor`.

    Parameters
    ----------
    A : array-like of shape (p, p)
        A symmetric matrix. It is not changed.
    k : int or sequence of int
        The pivots, taken in turn.
    inverse : bool, default=False
        Undo a sweep.

    Returns
    -------
    ndarray of shape (p, p)
        A new symmetric matrix. Sweeping every pivot gives ``-inv(A)``.

    Raises
    ------
    numpy.linalg.LinAlgError
        If a pivot is zero, or has been reduced to rounding by the earlier pivots of `k`.

    Examples
    --------
    >>> from sweepreg import sweep
    >>> sweep([[4.0, 2.0], [2.0, 3.0]], 0)
    array([[-0.25,  0.5 ],
           [ 0.5 ,  2.  ]])
    """
    matrix = np.array(A, dtype=np.float64)
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1]:
        raise ValueError(f"A must be a square matrix, but its shape is {matrix.shape}.")
    if not np.isfinite(matrix).all():
        raise ValueError("A contains NaN or infinity.")
    sizes = np.abs(matrix.diagonal())
    if not np.allclose(matrix, matrix.T, 1e-10, 1e-10 * np.outer(sizes**0.5, sizes**0.5)):
        raise ValueError("A must be symmetric.")
    matrix = (matrix + matrix.T) / 2
    for j in np.atleast_1d(k).tolist():
        row, pivot = matrix[j].copy(), matrix[j, j]
        if abs(pivot) <= len(matrix) * EPSILON * sizes[j]:
            raise np.linalg.LinAlgError(
                f"Pivot {j} is zero: that column depends on those already swept. Skip it."
            )
        row[j] = 1.0 if inverse else -1.0
        matrix[j] = matrix[:, j] = sizes[j] = 0.0
        scale = power_of_two_above(abs(pivot) ** 0.5)  # keeps the products within range
        matrix -= np.outer(row / scale, row / scale) / (pivot / scale / scale)
    return matrix


def sweep_in_order(
    matrix: Array, accept: Callable[[int, Array, float], bool]
) -> tuple[Array, Array]:
    """Sweep from left to right, skipping the columns that `accept` declines.

    When column k's turn comes, its row holds its coefficients on the swept columns, and
    its pivot is the sum of squares that they leave. `accept(k, recipe, pivot)` sees both:
    the recipe is the combination of columns 0 to k that gives the residual.

    Returns the recipes, as a unit lower triangle W, and the pivots d. Over the swept
    columns, the inverse is `W.T @ diag(1 / d) @ W`.
    """
    work = np.array(matrix, order="C")
    pivots, inverses = np.empty(len(work)), np.zeros(len(work))

    def catch_up(start: int, middle: int, stop: int) -> None:
        """Apply the sweeps of rows start to middle to the rows from middle to stop."""
        done, waiting = work[start:middle], work[middle:stop]
        multiples = done[:, middle:stop].T * inverses[start:middle]
        waiting[:, start:middle] = 0.0
        # Large products go in strips, which leave out a triangle of zeros and an unused one.
        strip = max(_STRIP, (middle - start) // 4 + 1)
        for i in range(0, middle - start, strip):
            own = slice(start + i if i else 0, min(start + i + strip, middle))
            waiting[:, own] -= multiples[:, i:] @ done[i:, own]
        for i in range(0, stop - middle, strip):
            waiting[i : i + strip, middle + i :] -= multiples[i : i + strip] @ done[:, middle + i :]
        done[:, middle:stop] = 0.0

    def take_turns(start: int, stop: int) -> None:
        if stop - start > _PANEL:
            middle = (start + stop) // 2
            take_turns(start, middle)
            catch_up(start, middle, stop)
            take_turns(middle, stop)
            return
        work[start:stop, start:stop] *= _UPPER[: stop - start, : stop - start]
        for k in range(start, stop):
            row = work[k]
            if k > start:
                column = work[start:k, k]
                row -= (column * inverses[start:k]).dot(work[start:k])
                column.fill(0.0)
            pivots[k] = pivot = row.item(k)
            row[k] = 1.0
            if accept(k, row[: k + 1], pivot):
                inverses[k] = 1.0 / pivot

    take_turns(0, len(work))
    return work, pivots
