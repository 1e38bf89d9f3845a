"""A panel of a tableau's vectors, made orthonormal so that its sweeps are one matrix product.

This is block modified Gram-Schmidt. Householder's QR within the panel makes it as accurate as
sweeping one column at a time, where Cholesky's method would lose twice the digits.
"""

import numpy as np

from sweepreg._numerics import Array, Mask


class Panel:
    """`vectors` is problems by columns by coordinates. Columns count only `where` asked."""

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
        """Of each column's residual on those before it."""
        self._carried = self.combine(vectors[:, :, self._others])

    def combine(self, values: Array) -> Array:
        """Combine a row of values for each column as the orthonormal vectors combine columns."""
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
    places = start + used[start:stop].nonzero()[0]
    return slice(places[0], places[-1] + 1) if len(places) else slice(0)
