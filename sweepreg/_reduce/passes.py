"""Passes over the rows, each of which adds up the Gram matrices of blocks."""

from __future__ import annotations

import numpy as np

from sweepreg._numerics import (
    FULL_DEPTH,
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
    row_squares,
    sum_over,
    two_sum,
)
from sweepreg._reduce.blocks import block_type
from sweepreg._reduce.gram import Basis, Gram, extended_gram, rounded
from sweepreg._reduce.moments import Moments
from sweepreg._reduce.products import CrossProducts
from sweepreg._reduce.rows import Rows
from sweepreg._reduce.survey import check_squares, survey
from sweepreg._reduce.tables import Scratch, row_blocks

# With more columns than these, in a first pass and in a later one, a result for every thread
# would take too much memory.
_LARGE_SIDE = 1024
_LARGE_CHANGE = 200
# With more replaced columns than this, blocks are cut shorter than those of a first pass.
_FEW_CHANGED = 16
# A thread's block and its slices may take this share of the data's memory.
_BLOCK_SHARE = 1 / 32


def reduce_plainly(rows: Rows, known: Moments | None = None) -> CrossProducts:
    """Return the cross-products in float64: the one pass that most fits need."""
    surveyed = survey(rows) if known is None else (known.shift, known.epsilon, known.weights)
    shift = surveyed[0]
    block = block_type(rows)
    scratch = Scratch()
    gram = sum_over(
        lambda index: block(rows, index, shift, scratch).gram(),
        block.cut(rows),
        rows.n_jobs,
        rows.is_heavy,
        large=rows.layout.n_design > _LARGE_SIDE,
    )
    products = CrossProducts.from_gram(rows.layout, gram, *surveyed)
    check_squares(rows, products.moments)
    return products


def reduce_exactly(rows: Rows) -> CrossProducts:
    """Return them in double-double, which is twenty times the work and needs no refinement."""
    shift, epsilon, weights = survey(rows)
    gram = _exact_gram(rows, shift)
    products = CrossProducts.from_gram(rows.layout, gram, shift, epsilon, weights)
    check_squares(rows, products.moments)
    return products


def reduce_exactly_in_basis(rows: Rows, plain: CrossProducts, basis: Basis) -> Gram[Array]:
    """Return them in `basis`, rounded only at the end, so that tiny coefficients are right."""
    residuals = ExactResiduals(plain, basis, np.full(len(basis.coefs), FULL_DEPTH))
    return rounded(_exact_gram(rows, plain.moments.shift, residuals))


def reduce_in_basis(rows: Rows, plain: CrossProducts, basis: Basis, depths: Indices) -> Gram[Array]:
    """Recompute the inner products of the columns that `basis` replaces. `plain` has the rest.

    Where `depths` is 0 the residuals are float64 products; deeper, they are error-free.
    """
    shift = plain.moments.shift
    n_changed = len(basis.changed)
    exact = ExactResiduals(plain, basis, depths) if depths.any() else None
    block_class = block_type(rows)
    scratch = Scratch()

    def block_gram(index: slice) -> Gram[Array]:
        block = block_class(rows, index, shift, scratch)
        if exact is not None and depths.all():
            residuals = exact.weighted(rows.take(index))
        else:
            residuals = block.residuals(basis)
            if exact is not None:
                residuals[:, exact.positions] = exact.weighted(rows.take(index))
        products = block.inner(residuals)
        products[basis.changed] = residuals[:, :n_changed].T @ residuals
        return Gram(products, row_squares(residuals[:, n_changed:].T))

    blocks = block_class.cut(rows)
    if n_changed > _FEW_CHANGED:
        blocks = row_blocks(len(rows), block_class.width(rows) + n_changed // 4, n_changed // 4)
    elif exact is not None:
        # Threads wait for the GIL at each of slicing's many steps, which tall blocks amortise.
        width = block_class.width(rows)
        cells = min(int(_BLOCK_SHARE * len(rows) * width), 2**19)
        longer = row_blocks(len(rows), width, cells // (width + exact.cells_per_row))
        blocks = min(blocks, longer, key=len)
    measured = sum_over(block_gram, blocks, rows.n_jobs, rows.is_heavy, n_changed > _LARGE_CHANGE)
    products = plain.gram.products.copy()
    products[basis.changed, : len(products)] = measured.products[:, :n_changed].T
    products[:, basis.columns] = measured.products
    return Gram(products, measured.target_squares)


def _exact_gram(
    rows: Rows, shift: Array, residuals: ExactResiduals | None = None
) -> Gram[DoubleDouble]:
    def block_gram(index: slice) -> Gram[DoubleDouble]:
        given = rows.block(index)
        roots = rows.root_weights(index)
        block = two_sum(given, -shift)
        if residuals is not None:
            block[:, residuals.columns] = residuals.extended(given)
        if roots is not None:
            block = block * DoubleDouble(roots[:, None])
        return extended_gram(block, rows.layout.n_design)

    side = rows.layout.n_design
    blocks = row_blocks(len(rows), rows.layout.width, side // 4)
    return sum_over(block_gram, blocks, rows.n_jobs, large=side > _LARGE_CHANGE)


class ExactResiduals:
    """The columns that a basis replaces, computed by error-free products.

    They start from the rows as given, since even subtracting the shift rounds. `depths` has the
    number of slices for each replaced column; those at 0 are left out.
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
        """About how many cells a row's slices and their temporaries take."""
        return 5 * self._depth * (len(self._scale) + len(self.positions))

    def weighted(self, rows: Rows) -> Array:
        """Return the residuals of these rows, times the roots of their weights."""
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
        """Return them in double-double."""
        return self._extended(block[:, self._sources], block[:, self.columns])

    def _rounded(self, sources: Array, residuals: Array) -> Array:
        """Subtract the fit from `residuals`, which starts as a copy of the replaced columns."""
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
        """Return one panel of the negated coefficients, cut into slices."""
        positions = self.positions[self._parts[number]]
        multiples = DoubleDouble(-(self._basis.coefs[positions][:, self._sources] * self._scale).T)
        if self._has_intercept:
            multiples[0] = self._basis.origin[positions].scaled(self._scale[0])
        return Sliced(multiples, -2, self._depth)
