"""Passes over the rows, each of which adds up the Gram matrices of blocks."""

import numpy as np

from sweepreg._numerics import (
    FULL_DEPTH,
    Array,
    DoubleDouble,
    Indices,
    row_squares,
    sum_over,
    two_sum,
)
from sweepreg._reduce.basis import Basis
from sweepreg._reduce.blocks import block_type
from sweepreg._reduce.gram import Gram, extended_gram, rounded
from sweepreg._reduce.moments import Moments
from sweepreg._reduce.products import CrossProducts
from sweepreg._reduce.residuals import ExactResiduals
from sweepreg._reduce.rows import Rows, Scratch, row_blocks
from sweepreg._reduce.survey import check_squares, survey

# Beyond these sides, a first pass and a later one hold too much to do so in every thread.
_LARGE_SIDE = 1024
_LARGE_CHANGE = 200
# More replaced columns than this would swell the blocks of a first pass.
_FEW_CHANGED = 16
# A thread's block and its slices may take this share of the data's memory.
_BLOCK_SHARE = 1 / 32


def reduce_plainly(rows: Rows, known: Moments | None = None) -> CrossProducts:
    """Take the inner products in float64: the one pass that most fits need."""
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
    return _checked(rows, CrossProducts.from_gram(rows.layout, gram, *surveyed))


def reduce_exactly(rows: Rows) -> CrossProducts:
    """Take them in double-double: twenty times the work, and nothing left to judge."""
    shift, epsilon, weights = survey(rows)
    gram = _exact_gram(rows, shift)
    return _checked(rows, CrossProducts.from_gram(rows.layout, gram, shift, epsilon, weights))


def reduce_exactly_in_basis(rows: Rows, plain: CrossProducts, basis: Basis) -> Gram[Array]:
    """Round nothing until the end. Then even a coefficient far below its error is right."""
    residuals = ExactResiduals(plain, basis, np.full(len(basis.coefs), FULL_DEPTH))
    return rounded(_exact_gram(rows, plain.moments.shift, residuals))


def reduce_in_basis(rows: Rows, plain: CrossProducts, basis: Basis, depths: Indices) -> Gram[Array]:
    """Measure the columns that `basis` replaces, and take the rest from `plain`.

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
        # Threads wait for the GIL at each of slicing's many steps, which only long blocks repay.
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


def _checked(rows: Rows, products: CrossProducts) -> CrossProducts:
    check_squares(rows, products.moments)
    return products
