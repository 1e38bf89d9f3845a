"""Sweep, judge the sweep, and measure again whatever it left in doubt.

Columns in doubt are replaced by their residuals, as the sweep has just estimated them.
Measured afresh, those are nearly orthogonal to the rest, and the next sweep loses no
digits on them. One mechanism so confirms aliases, refines coefficients and copes with
ill conditioning. The measurement is a pass over the rows, or, where the rows are gone, a
double-double product with the stored matrix.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from sweepreg._numerics.arrays import Mask
from sweepreg._numerics.double_double import FULL_DEPTH
from sweepreg._reduce.blocks import SparseBlock, block_type
from sweepreg._reduce.gram import Basis
from sweepreg._reduce.moments import AliasRule
from sweepreg._reduce.passes import (
    reduce_exactly,
    reduce_exactly_in_basis,
    reduce_in_basis,
    reduce_plainly,
)
from sweepreg._reduce.products import CrossProducts, refuse_if_too_large
from sweepreg._reduce.rows import Rows
from sweepreg._reduce.survey import counted_rows
from sweepreg._solve import whole_aliases
from sweepreg._solve.factor import Factor, factorize
from sweepreg._solve.judgement import TINY_DATA, coefficients_in_doubt, depths_to_store, doubts


def solve_rows(rows: Rows, tol: float) -> tuple[CrossProducts, Factor]:
    """Reduce the rows, as often as their conditioning demands, and sweep the result."""
    refuse_if_too_large(rows.layout.n_features)
    products = plain = reduce_plainly(rows)
    rule = AliasRule(plain.moments, tol, rows.intercept)
    depths = np.zeros(plain.layout.width, dtype=int)
    # Sparse products add their terms one by one, and so round more than BLAS does.
    is_sparse = block_type(rows) is SparseBlock
    roughness = 50 if is_sparse and not _sums_are_exact(rows, plain) else 1

    def measure(basis: Basis, last: Factor) -> Factor:
        nonlocal products
        # While much is unresolved, a pass only serves to find a better basis.
        unresolved = ~(last.design.resolved | last.design.negligible)
        if depths.any() or unresolved.sum() <= max(len(unresolved) // 8, 4):
            np.maximum(depths, depths_to_store(plain, last, basis), out=depths)
        if depths.any() and len(rows) * len(depths) <= TINY_DATA:
            products, depths[:] = reduce_exactly_in_basis(rows, plain, basis), FULL_DEPTH
        else:
            products = reduce_in_basis(rows, plain, basis, depths[basis.columns])
        return factorize(products, products.gram, basis, rule, None if len(basis.changed) else last)

    def unfinished(last: Factor) -> bool:
        if last.basis is None:
            return is_sparse or coefficients_in_doubt(plain, last)
        return bool((depths < depths_to_store(plain, last, last.basis)).any())

    factor = factorize(plain, plain.gram, None, rule)
    doubtful, targets_doubtful = doubts(plain, factor, roughness)
    if not (targets_doubtful or np.count_nonzero(doubtful) or unfinished(factor)):
        return plain, factor
    aliases = whole_aliases.confirm(rows, plain, factor, np.flatnonzero(doubtful))
    factor = _settle(plain, factor, measure, unfinished, roughness)
    return (
        (products, factor) if aliases is None else whole_aliases.write_in(aliases, products, factor)
    )


def solve_products(products: CrossProducts, tol: float) -> Factor:
    """Sweep cross-products whose rows are gone."""
    rule = AliasRule(products.moments, tol, products.layout.intercept, not products.is_extended)
    if not products.is_extended:
        return factorize(products, products.gram, products.basis, rule)
    factor = factorize(products, products.in_basis(None), None, rule)

    def measure(basis: Basis, last: Factor) -> Factor:
        gram = products.in_basis(basis)
        return factorize(products, gram, basis, rule, None if len(basis.changed) else last)

    def unfinished(last: Factor) -> bool:
        return last.basis is None and coefficients_in_doubt(products, last)

    return _settle(products, factor, measure, unfinished)


def reduce_batch(rows: Rows) -> CrossProducts | None:
    """Reduce rows that will be added to others; None if no row has any weight.

    If every part is accurate in every direction, so is the sum. A small batch is reduced
    exactly, which costs less than the sweep that would judge it.
    """
    refuse_if_too_large(rows.layout.n_features)
    if not rows.n_counted:
        return None
    if len(rows) <= max(2 * rows.layout.n_design, 256):
        return reduce_exactly(counted_rows(rows))
    return solve_rows(rows, tol=0.0)[0].extended()


def _sums_are_exact(rows: Rows, plain: CrossProducts) -> bool:
    """Tell whether the columns that stay sparse are unweighted whole numbers."""
    moments, features = plain.moments, rows.layout.features
    return (
        rows.weights is None and not moments.epsilon[features][moments.shift[features] == 0].any()
    )


def _settle(
    products: CrossProducts,
    factor: Factor,
    measure: Callable[[Basis, Factor], Factor],
    unfinished: Callable[[Factor], bool],
    roughness: float = 1,
) -> Factor:
    # Two or three rounds are usual. At worst, the first doubtful column settles in three.
    for _ in range(3 * products.layout.width + 10):
        doubtful, targets_doubtful = doubts(products, factor, roughness)
        if not (targets_doubtful or doubtful.any() or unfinished(factor)):
            return factor
        factor = measure(_next_basis(products, factor, doubtful), factor)
    raise np.linalg.LinAlgError(
        "The sweep did not settle on which columns are aliased. Try a larger tol."
    )


def _next_basis(products: CrossProducts, factor: Factor, doubtful: Mask) -> Basis:
    replaced = doubtful.copy()
    if factor.basis is not None:
        replaced[factor.basis.changed] = True
    changed = np.flatnonzero(replaced)
    coefs = np.vstack([-factor.expand(factor.design.recipes[changed]), factor.target_coefs])
    coefs[np.arange(len(changed)), changed] = 0.0

    # A column that an earlier round kept may have gone since: put its own fit in its place.
    for gone in np.flatnonzero(~factor.swept & coefs.any(axis=0))[::-1]:
        coefs -= np.outer(coefs[:, gone], factor.expand(factor.design.recipes[gone]))
        coefs[:, gone] = 0.0
    if factor.basis is None:
        coefs[: len(changed)] = whole_aliases.snapped(
            coefs[: len(changed)], changed, products, factor
        )
    return Basis(changed, coefs)
