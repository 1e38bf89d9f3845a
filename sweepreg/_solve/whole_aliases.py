"""A short cut for dummy traps and duplicates, which are most of the aliases in practice.

Their coefficients are whole numbers, so their residuals are exactly zero even in float64.
Checking that takes one thin product with the rows as they lie, and no second sweep.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from sweepreg._numerics.arrays import Array, Indices
from sweepreg._numerics.threads import sum_over
from sweepreg._reduce.blocks import block_type
from sweepreg._reduce.gram import Basis, Gram
from sweepreg._reduce.products import CrossProducts
from sweepreg._reduce.rows import Rows
from sweepreg._solve.factor import Factor


def snapped(coefs: Array, columns: Indices, products: CrossProducts, factor: Factor) -> Array:
    """Round the coefficients of these columns wherever that changes next to nothing."""
    whole = np.rint(coefs)
    errors = np.abs(coefs - whole) * np.sqrt(products.moments.squares[: coefs.shape[1]])
    return np.where(errors <= 1e-11 * np.sqrt(factor.design.sizes[columns, None]), whole, coefs)


def confirm(rows: Rows, plain: CrossProducts, factor: Factor, columns: Indices) -> Basis | None:
    """If all these columns are such aliases, mark them so in `factor`, and return their fits."""
    if not len(columns) or factor.swept[columns].any():
        return None
    layout, design = rows.layout, factor.design
    recipes = snapped(design.recipes[columns], columns, plain, factor)
    aliases = Basis(columns, -recipes)
    aliases.coefs[np.arange(len(columns)), columns] = 0.0
    if not aliases.exact_in_float64(plain.moments.epsilon).all():
        return None
    constants = recipes @ plain.moments.shift[: layout.n_design] - recipes[:, layout.constant]
    multiples = np.ascontiguousarray(recipes[:, layout.features].T)

    def count_others(index: slice) -> int:
        return int(np.count_nonzero(rows.features(index) @ multiples != constants))

    if sum_over(count_others, block_type(rows).cut(rows), rows.n_jobs):
        return None
    design.recipes[columns] = design.pivots[columns] = design.sizes[columns] = 0.0
    design.recipes[columns, columns] = design.negligible[columns] = True
    return aliases


def write_in(
    aliases: Basis, products: CrossProducts, factor: Factor
) -> tuple[CrossProducts, Factor]:
    """Put confirmed aliases, as columns of zeros, in a basis that changes only the targets."""
    matrix, layout = products.gram.products.copy(), products.layout
    matrix[aliases.changed] = matrix[:, aliases.changed] = 0.0
    fits = (
        np.zeros((layout.n_targets, layout.n_design))
        if factor.basis is None
        else factor.basis.coefs
    )
    basis = Basis(aliases.changed, np.vstack([aliases.coefs, fits]))
    gram = Gram(matrix, products.gram.target_squares)
    return replace(products, gram=gram, basis=basis), replace(factor, basis=basis)
