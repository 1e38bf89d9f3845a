"""The sweep operator (Beaton, 1964; Goodnight, 1979).

To sweep column k with pivot d, take its row v, put -1 at v[k], clear row and column k,
and subtract `outer(v, v) / d`. `sweep` does just that. `sweep_in_order` puts off each
subtraction until a row's own turn. That makes it a recursively blocked LDL' factorisation
which builds inv(L) as it goes, and whose work is matrix products.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sweepreg._numerics import (
    EPSILON,
    Array,
    Indices,
    Mask,
    cholesky,
    invert_lower,
    power_of_two_above,
    row_squares,
)
from sweepreg._numerics.tolerances import AGREEMENT, RESOLVED

_PANEL = 32
_STRIP = 128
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
    if not np.allclose(matrix, matrix.T, AGREEMENT, AGREEMENT * np.outer(sizes**0.5, sizes**0.5)):
        raise ValueError("A must be symmetric.")
    matrix = (matrix + matrix.T) / 2
    for j in np.atleast_1d(k).tolist():
        row = matrix[j].copy()
        pivot = row[j]
        if abs(pivot) <= len(matrix) * EPSILON * sizes[j]:
            raise np.linalg.LinAlgError(
                f"Pivot {j} is zero: that column depends on those already swept. Skip it."
            )
        row[j] = 1.0 if inverse else -1.0
        matrix[j] = matrix[:, j] = sizes[j] = 0.0
        scale = power_of_two_above(abs(pivot) ** 0.5)  # keeps the products within range
        matrix -= np.outer(row / scale, row / scale) / (pivot / scale / scale)
    return matrix


class Triangle(NamedTuple):
    """The factorisation A = LDL' of the swept columns, held as inv(L) and D."""

    inverse: Array
    """Row k combines columns 0 to k into the residual of column k on the swept ones."""
    pivots: Array
    """The residuals' sums of squares."""
    magnitudes: Array
    """The sums of squares of the residuals' terms. A pivot's error is epsilon times this."""
    swept: Mask

    def take(self, columns: Indices) -> Triangle:
        inverse = self.inverse.take(columns, axis=0).take(columns, axis=1)
        return Triangle(inverse, *(values[columns] for values in self[1:]))


def sweep_in_order(matrix: Array, norms: Array | None = None) -> Triangle:
    """Sweep from left to right, skipping the columns whose pivots are lost in rounding.

    If earlier sweeps have made the matrix, its rounding follows the columns' `norms` before them.
    """
    norms = np.sqrt(np.abs(matrix.diagonal())) if norms is None else norms
    return _BlockedSweep(matrix, norms).triangle


class _BlockedSweep:
    """Works in place: a finished row holds inv(L) up to the diagonal, and DL' after it."""

    def __init__(self, matrix: Array, norms: Array) -> None:
        count = len(matrix)
        self._work = np.array(matrix, order="C")
        self._norms = norms
        self._pivots = np.empty(count)
        self._magnitudes = np.empty(count)
        self._reciprocals = np.zeros(count)
        if count:
            self._sweep(0, count)
        pivots = np.maximum(self._pivots, 0.0)
        self.triangle = Triangle(self._work, pivots, self._magnitudes, self._reciprocals > 0)

    def _sweep(self, start: int, stop: int) -> None:
        if stop - start > _PANEL:
            middle = (start + stop) // 2
            self._sweep(start, middle)
            self._update(start, middle, stop)
            self._sweep(middle, stop)
        elif not self._sweep_at_once(start, stop):
            self._sweep_one_by_one(start, stop)

    def _update(self, start: int, middle: int, stop: int) -> None:
        """Apply the sweeps of rows start to middle to the rows from middle to stop."""
        done = self._work[start:middle]
        waiting = self._work[middle:stop]
        multiples = done[:, middle:stop].T * self._reciprocals[start:middle]
        waiting[:, start:middle] = 0.0
        # Large products go in strips, which leave out a triangle of zeros and an unused one.
        strip = max(_STRIP, (middle - start) // 4 + 1)
        for i in range(0, middle - start, strip):
            own = slice(start + i if i else 0, min(start + i + strip, middle))
            waiting[:, own] -= multiples[:, i:] @ done[i:, own]
        for i in range(0, stop - middle, strip):
            waiting[i : i + strip, middle + i :] -= multiples[i : i + strip] @ done[:, middle + i :]
        done[:, middle:stop] = 0.0

    def _sweep_at_once(self, start: int, stop: int) -> bool:
        """Sweep a panel by LAPACK's Cholesky factorisation, unless a column must be skipped."""
        panel = slice(start, stop)
        if (lower := cholesky(self._work[panel, panel])) is None:
            return False
        roots = lower.diagonal()
        inverse = invert_lower(lower / roots)
        rows = inverse @ self._work[panel] if len(roots) < len(self._work) else inverse
        rows[:, panel] = inverse
        pivots = roots * roots
        magnitudes = row_squares(rows[:, :stop] * self._norms[:stop])
        if np.count_nonzero(pivots <= RESOLVED * magnitudes):
            return False
        self._work[panel] = rows
        self._pivots[panel] = pivots
        self._magnitudes[panel] = magnitudes
        self._reciprocals[panel] = 1 / pivots
        return True

    def _sweep_one_by_one(self, start: int, stop: int) -> None:
        work = self._work
        work[start:stop, start:stop] *= _UPPER[: stop - start, : stop - start]
        for k in range(start, stop):
            row = work[k]
            column = work[start:k, k]
            row -= (column * self._reciprocals[start:k]).dot(work[start:k])
            column.fill(0.0)
            self._pivots[k] = pivot = row.item(k)
            row[k] = 1.0
            terms = row[: k + 1] * self._norms[: k + 1]
            self._magnitudes[k] = magnitude = terms.dot(terms)
            if pivot > RESOLVED * magnitude:
                self._reciprocals[k] = 1.0 / pivot
