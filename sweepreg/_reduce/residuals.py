"""A basis's replaced columns for any rows, with no digits lost to cancellation."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from sweepreg._numerics.arrays import Array, Indices, power_of_two_above
from sweepreg._numerics.double_double import DoubleDouble, compensated_sum, product_terms
from sweepreg._reduce.gram import Basis
from sweepreg._reduce.products import CrossProducts
from sweepreg._reduce.rows import Rows


class ExactResiduals:
    """Error-free products of the rows as given, since even subtracting the shift rounds.

    `depths` has an entry for each column that the basis replaces; those at 0 are left out.
    """

    def __init__(self, products: CrossProducts, basis: Basis, depths: Indices) -> None:
        layout, moments = products.layout, products.moments
        self.positions = np.flatnonzero(depths)
        self._depth, self.columns = int(depths.max()), basis.columns[self.positions]
        coefs = basis.coefs[self.positions]
        used = np.count_nonzero(coefs, axis=0) > 0
        used[layout.constant] = True
        self._sources = slice(len(used)) if used.mean() > 0.5 else np.flatnonzero(used)
        self._scale = power_of_two_above(moments.raw_norms / moments.weight**0.5)[self._sources]
        self._coefs = DoubleDouble(-(coefs[:, self._sources] * self._scale).T)
        shifts = DoubleDouble((moments.shift[self._sources] / self._scale)[None])
        if layout.intercept:
            offsets = (shifts @ self._coefs)[0] + DoubleDouble(moments.shift[self.columns])
            self._coefs[0] -= offsets.scaled(self._scale[0])

    def weighted(self, rows: Rows) -> Array:
        parts = [rows.weigh(self.rounded(rows.block(index)), index) for index in rows.blocks()]
        return np.concatenate(parts) if len(parts) > 1 else parts[0]

    def rounded(self, block: Array) -> Array:
        """Return the residuals of an unshifted block, rounded only at the end."""
        if self._depth > 1:
            return self.extended(block).hi
        # With one slice, what plain additions round off is no more than the tail does.
        terms = self._terms(block)
        residuals = next(terms)
        residuals += block[:, self.columns]
        residuals += next(terms)
        return residuals

    def extended(self, block: Array) -> DoubleDouble:
        return compensated_sum(block[:, self.columns], self._terms(block))

    def _terms(self, block: Array) -> Iterator[Array]:
        return product_terms(block[:, self._sources] / self._scale, self._coefs, self._depth)
