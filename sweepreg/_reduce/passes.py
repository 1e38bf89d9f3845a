"""Passes over the rows. Each ends in cross-products."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from sweepreg._numerics.arrays import Array, Indices, row_squares
from sweepreg._numerics.double_double import FULL_DEPTH, DoubleDouble, two_sum
from sweepreg._numerics.threads import sum_over
from sweepreg._reduce.blocks import block_type
from sweepreg._reduce.gram import Basis, Gram, extended_gram, rounded
from sweepreg._reduce.products import CrossProducts
from sweepreg._reduce.residuals import ExactResiduals
from sweepreg._reduce.rows import Rows, Scratch
from sweepreg._reduce.survey import check_squares, log_weights, survey


def reduce_plainly(rows: Rows) -> CrossProducts:
    """Take the inner products in float64: the one pass that most fits need."""
    shift, epsilon = survey(rows)
    block, scratch = block_type(rows), Scratch()
    gram = sum_over(
        lambda index: block(rows, index, shift, scratch).gram(),
        block.cut(rows),
        rows.n_jobs,
        rows.is_heavy,
    )
    return _checked(rows, gram, shift, epsilon)


def reduce_exactly(rows: Rows) -> CrossProducts:
    """Take them in double-double: twenty times the work, and nothing left to judge."""
    shift, epsilon = survey(rows)
    return _checked(rows, _exact_gram(rows, shift), shift, epsilon)


def reduce_exactly_in_basis(rows: Rows, plain: CrossProducts, basis: Basis) -> CrossProducts:
    """Round nothing until the end. Then even a coefficient far below its error is right."""
    residuals = ExactResiduals(plain, basis, np.full(len(basis.coefs), FULL_DEPTH))
    gram = _exact_gram(rows, plain.moments.shift, residuals)
    return replace(plain, gram=rounded(gram), basis=basis)


def reduce_in_basis(
    rows: Rows, plain: CrossProducts, basis: Basis, depths: Indices
) -> CrossProducts:
    """Measure the columns that `basis` replaces, and take the rest from `plain`.

    Where `depths` is 0 the residuals are float64 products; deeper, they are error-free.
    """
    shift, columns, n_changed = plain.moments.shift, basis.columns, len(basis.changed)
    exact = ExactResiduals(plain, basis, depths) if depths.any() else None
    block_class, scratch = block_type(rows), Scratch()

    def block_gram(index: slice) -> Gram[Array]:
        block = block_class(rows, index, shift, scratch)
        if exact is not None and depths.all():
            residuals = exact.weighted(rows.take(index))
        else:
            residuals = block.residuals(columns, basis.coefs)
            if exact is not None:
                residuals[:, exact.positions] = exact.weighted(rows.take(index))
        products = block.inner(residuals)
        products[basis.changed] = residuals[:, :n_changed].T @ residuals
        return Gram(products, row_squares(residuals[:, n_changed:].T))

    measured = sum_over(block_gram, block_class.cut(rows), rows.n_jobs, rows.is_heavy)
    products = plain.gram.products.copy()
    products[basis.changed, : len(products)] = measured.products[:, :n_changed].T
    products[:, columns] = measured.products
    return replace(plain, gram=Gram(products, measured.target_squares), basis=basis)


def _exact_gram(
    rows: Rows, shift: Array, residuals: ExactResiduals | None = None
) -> Gram[DoubleDouble]:
    def block_gram(index: slice) -> Gram[DoubleDouble]:
        given, roots = rows.block(index), rows.root_weights(index)
        block = two_sum(given, -shift)
        if residuals is not None:
            block[:, residuals.columns] = residuals.extended(given)
        if roots is not None:
            block = block * DoubleDouble(roots[:, None])
        return extended_gram(block, rows.layout.n_design)

    return sum_over(block_gram, rows.blocks(), rows.n_jobs)


def _checked(
    rows: Rows, gram: Gram[Array] | Gram[DoubleDouble], shift: Array, epsilon: Array
) -> CrossProducts:
    products = CrossProducts.from_gram(
        rows.layout, gram, shift, epsilon, rows.n_counted, log_weights(rows)
    )
    check_squares(rows, products.moments)
    return products
