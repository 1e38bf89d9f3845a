"""A basis's replaced columns for any rows, with no digits lost to cancellation."""

from __future__ import annotations

from collections.abc import Iterator

from sweepreg.core.arrays import Array, power_of_two_above
from sweepreg.core.extended import DoubleDouble, compensated_sum, product_terms
from sweepreg.core.gram import Basis
from sweepreg.core.products import CrossProducts


class ExactResiduals:
    """Error-free products of the rows as given, since even subtracting the shift rounds."""

    def __init__(self, products: CrossProducts, basis: Basis, depth: int) -> None:
        layout, moments = products.layout, products.moments
        self._depth, self.columns = depth, basis.columns
        self._design = slice(layout.n_design)
        norms = moments.raw_norms[self._design] / moments.weight**0.5
        self._scale = power_of_two_above(norms)
        self._coefs = DoubleDouble(-(basis.coefs * self._scale).T)
        shifts = DoubleDouble((moments.shift[self._design] / self._scale)[None])
        offsets = (shifts @ self._coefs)[0] + DoubleDouble(moments.shift[self.columns])
        self._coefs[layout.constant] -= offsets.scaled(self._scale[layout.constant])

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
        return product_terms(block[:, self._design] / self._scale, self._coefs, self._depth)
