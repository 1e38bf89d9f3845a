"""A tableau's storage, and two ways to turn its sweeps into matrix products.

`DelayedVectors` gathers the sweeps of single columns, and `Panel` does those of a wide term at
once.
"""

from __future__ import annotations

import numpy as np

from sweepreg._numerics import Array, Indices, Mask, reciprocal, row_squares

# So many rank-one updates are gathered into one matrix product.
_MOST_DELAYED = 32
# A smaller tableau is updated in less time than the bookkeeping takes.
_FEWEST_COLUMNS = 128
# Bounds are loosened by this share, which is more than the rounding of the delayed downdates.
_BOUND_SLACK = 1e-9


class Vectors:
    """A tableau's array, problems by columns by coordinates, which each sweep updates at once."""

    def __init__(self, array: Array, n_fitting: int) -> None:
        self._array = array
        self._fitting = slice(n_fitting)

    @staticmethod
    def of(array: Array, n_fitting: int) -> Vectors:
        """Choose whether to delay updates: never in a stack, whose vectors are all read."""
        delays = len(array) == 1 and array.shape[1] >= _FEWEST_COLUMNS
        return (DelayedVectors if delays else Vectors)(array, n_fitting)

    def all(self) -> Array:
        """Return the array itself, which may be written to."""
        return self._array

    def take(self, columns: Indices | int) -> Array:
        return self._array.take(columns, axis=1)

    def products_with(self, vector: Array) -> Array:
        """Return every column's inner product with a vector, in the fitting coordinates."""
        products: Array = self._array[:, :, self._fitting] @ vector[:, self._fitting, None]
        return products[:, :, 0]

    def eliminate(self, k: int, vector: Array, products: Array, where: Mask) -> None:
        """Pivot on column k: a rank-one update, the same for a sweep in and a sweep out."""
        vector *= reciprocal(products[:, k], where)[:, None]
        self._array -= np.einsum("pi,pj->pij", products, vector)
        np.copyto(self._array[:, k], vector, where=where[:, None])

    def least_rss(self, columns: Indices, least_norms: Array) -> Array | None:
        """Bound the RSS with each of these columns in, if that is faster than working it out.

        A column whose residual is within `least_norms` cannot enter.
        """
        return None


class DelayedVectors(Vectors):
    """The vectors of one problem, held as `array - multiples.T @ updates`.

    Between matrix products, only the vectors that are read are brought up to date.
    """

    def __init__(self, array: Array, n_fitting: int) -> None:
        super().__init__(array, n_fitting)
        self._multiples = np.empty((_MOST_DELAYED, array.shape[1]))
        self._updates = np.empty((_MOST_DELAYED, array.shape[2]))
        self._count = 0
        self._bounds: _Bounds | None = None

    def all(self) -> Array:
        if count := self._count:
            self._array -= self._multiples[:count].T @ self._updates[:count]
        self._count = 0
        self._bounds = None
        return self._array

    def take(self, columns: Indices | int) -> Array:
        if np.size(columns) > _MOST_DELAYED:
            return self.all().take(columns, axis=1)
        vectors = super().take(columns)
        vectors -= self._multiples[: self._count, columns].T @ self._updates[: self._count]
        return vectors

    def products_with(self, vector: Array) -> Array:
        overlaps = self._updates[: self._count, self._fitting] @ vector[0, self._fitting]
        products: Array = super().products_with(vector) - overlaps @ self._multiples[: self._count]
        return products

    def eliminate(self, k: int, vector: Array, products: Array, where: Mask) -> None:
        if not where[0]:
            return
        turn = self._count
        if self._bounds is not None:
            self._bounds.downdate(products[0] / products[0, k] ** 0.5)
        self._multiples[turn] = products[0]
        self._updates[turn] = vector[0] / products[0, k]
        # Column k becomes the update itself.
        self._array[0, k] = self._multiples[:turn, k] = 0.0
        self._multiples[turn, k] = -1.0
        self._count += 1
        if self._count == _MOST_DELAYED:
            self.all()

    def least_rss(self, columns: Indices, least_norms: Array) -> Array:
        if self._bounds is None:
            self._bounds = _Bounds(self.all()[0, :, self._fitting], least_norms)
        return self._bounds.least_rss(columns)


class _Bounds:
    """Lower bounds on the RSS after entering each column, kept up while sweeps are delayed.

    Pivots and products with the target are downdated, as in QR with column pivoting. That loses
    digits, so they only rule out candidates, and never score one.
    """

    def __init__(self, vectors: Array, least_norms: Array) -> None:
        squares = row_squares(vectors)
        norms = np.sqrt(squares)
        # Each is moved, by more than its rounding, in the direction that lowers the RSS.
        self._pivots = (1 - _BOUND_SLACK) * squares
        self._products = vectors @ vectors[-1]
        self._slack = _BOUND_SLACK * norms * norms[-1]
        self._may_enter = norms > least_norms

    def downdate(self, coordinates: Array) -> None:
        self._pivots -= coordinates**2
        self._products -= coordinates * coordinates[-1]

    def least_rss(self, columns: Indices) -> Array:
        resolved = self._pivots > 0
        products = np.abs(self._products) + self._slack
        gains = np.where(resolved, products * reciprocal(self._pivots, resolved) * products, np.inf)
        rss: Array = self._pivots[-1] - np.where(self._may_enter, gains, 0.0)[columns]
        return np.maximum(rss, 0.0)


class Panel:
    """The QR decomposition of a few columns, for a step of block modified Gram-Schmidt.

    Householder's QR makes this as accurate as sweeping one column at a time, where Cholesky's
    method would lose twice the digits. `vectors` is problems by columns by coordinates. Columns
    count only `where` asked.
    """

    def __init__(self, vectors: Array, n_fitting: int, where: Mask) -> None:
        self.where = where
        vectors = vectors * where[:, :, None]
        self._shape = vectors.shape
        # A tableau starts as a triangle, with slots to spare, so many coordinates are zero.
        used = np.asarray(vectors.any(axis=(0, 1)))
        self._fitting = _span(used, 0, n_fitting)
        self._others = _span(used, n_fitting, len(used))
        fitting = vectors[:, :, self._fitting]
        # A column that does not count gets an axis to itself, and so leaves the others alone.
        axes = np.eye(where.shape[1]) * ~where[:, :, None]
        q, self._upper = np.linalg.qr(np.concatenate([fitting, axes], axis=2).swapaxes(1, 2))
        self._q = q[:, : fitting.shape[2]]
        self.norms: Array = np.abs(self._upper.diagonal(axis1=1, axis2=2))
        """The norm of each column's residual on those before it."""
        self._carried = self.combine(vectors[:, :, self._others])

    def combine(self, values: Array) -> Array:
        """Return `inv(R') @ values`, where `values` has a row for each of the panel's columns."""
        upper = self._upper.copy()
        problem, column = np.nonzero(self.norms == 0)
        upper[problem, column, column] = np.inf
        # Reversed, the transpose is an upper triangle, in which `solve` exchanges no rows.
        combined: Array = np.linalg.solve(upper.swapaxes(1, 2)[:, ::-1, ::-1], values[:, ::-1])
        return combined[:, ::-1].copy()

    def carried(self) -> Array:
        """Return the orthonormal vectors, with zeros for their fitting coordinates."""
        vectors = np.zeros(self._shape)
        vectors[:, :, self._others] = self._carried
        return vectors

    def subtract_from(self, vectors: Array, multiples: Array, projected: Mask) -> None:
        """Subtract multiples of the orthonormal vectors, or else, where asked, the projection."""
        rows = _span(np.asarray(projected.any(axis=0)), 0, projected.shape[1])
        products = vectors[:, rows, self._fitting] @ self._q
        multiples = np.ascontiguousarray(multiples)
        np.copyto(multiples[:, rows], products, where=projected[:, rows, None])
        vectors[:, :, self._fitting] -= multiples @ self._q.swapaxes(1, 2)
        vectors[:, :, self._others] -= multiples @ self._carried


def _span(used: Mask, start: int, stop: int) -> slice:
    """Return the shortest slice that holds every used position from `start` to `stop`."""
    places = start + used[start:stop].nonzero()[0]
    return slice(places[0], places[-1] + 1) if len(places) else slice(0)
