"""A basis's replaced columns for any rows, with no digits lost to cancellation."""

import numpy as np

from sweepreg._numerics import (
    PANEL_CELLS,
    Array,
    DoubleDouble,
    Indices,
    Sliced,
    compensated_sum,
    mask_of,
    panels,
    power_of_two_above,
    product_terms,
)
from sweepreg._reduce.basis import Basis
from sweepreg._reduce.products import CrossProducts
from sweepreg._reduce.rows import Rows, row_blocks


class ExactResiduals:
    """Error-free products of the rows as given, since even subtracting the shift rounds.

    `depths` has an entry for each column that the basis replaces; those at 0 are left out.
    """

    def __init__(self, products: CrossProducts, basis: Basis, depths: Indices) -> None:
        moments = products.moments
        self.positions = np.flatnonzero(depths)
        self.columns = basis.columns[self.positions]
        self._depth = int(depths.max())
        self._basis = basis
        used = np.asarray(basis.coefs.any(axis=0, where=depths[:, None] > 0))
        used[products.layout.constant] = True
        are_most = 2 * np.count_nonzero(used) > len(used)
        self._sources = slice(len(used)) if are_most else used.nonzero()[0]
        typical = moments.raw_norms / moments.total_weight**0.5
        self._scale = power_of_two_above(typical[self._sources])
        self._has_intercept = products.layout.intercept
        self._parts = panels(len(self.positions), len(self._scale), 8)
        # Slices of the coefficients are worth keeping only if they are small.
        self._sliced = self._slice(0) if len(self._parts) == 1 else None

    @property
    def cells_per_row(self) -> int:
        """About how many a row's slices and their temporaries take."""
        return 5 * self._depth * (len(self._scale) + len(self.positions))

    def weighted(self, rows: Rows) -> Array:
        sources = self._sources
        own = self.columns
        layout = rows.layout
        if not isinstance(sources, slice) and len(rows) * layout.width > PANEL_CELLS:
            # An alias's equation has few terms, and the other columns need not be copied.
            is_read = mask_of(np.concatenate([sources, own]), layout.width)
            features = is_read[layout.features].nonzero()[0]
            read = layout.columns_with(features)
            sources = read.searchsorted(sources)
            own = read.searchsorted(own)
            rows = rows.select(features)
        parts = []
        for index in row_blocks(len(rows), rows.layout.width + 2 * len(own), len(own) // 4):
            block = rows.block(index)
            parts.append(rows.weigh(self._rounded(block[:, sources], block[:, own]), index))
        return np.concatenate(parts) if len(parts) > 1 else parts[0]

    def rounded(self, block: Array) -> Array:
        """Return the residuals of an unshifted block, rounded only at the end."""
        return self._rounded(block[:, self._sources], block[:, self.columns])

    def extended(self, block: Array) -> DoubleDouble:
        return self._extended(block[:, self._sources], block[:, self.columns])

    def _rounded(self, sources: Array, residuals: Array) -> Array:
        """`residuals` starts as a copy of the columns that are replaced."""
        if self._depth > 1:
            return self._extended(sources, residuals).hi
        # With one slice, what plain additions round off is no more than the tail does.
        values = Sliced(sources / self._scale, -1, self._depth)
        for number, part in enumerate(self._parts):
            for term in product_terms(values, self._sliced or self._slice(number)):
                residuals[:, part] += term
        return residuals

    def _extended(self, sources: Array, own: Array) -> DoubleDouble:
        values = Sliced(sources / self._scale, -1, self._depth)
        residuals = DoubleDouble(own)
        for number, part in enumerate(self._parts):
            terms = product_terms(values, self._sliced or self._slice(number))
            residuals[:, part] = compensated_sum(residuals.hi[:, part], terms)
        return residuals

    def _slice(self, number: int) -> Sliced:
        positions = self.positions[self._parts[number]]
        multiples = DoubleDouble(-(self._basis.coefs[positions][:, self._sources] * self._scale).T)
        if self._has_intercept:
            multiples[0] = self._basis.origin[positions].scaled(self._scale[0])
        return Sliced(multiples, -2, self._depth)
