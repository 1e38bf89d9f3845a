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

from sweepreg.core.arrays import EPSILON, Array, Indices, Mask, row_squares
from sweepreg.core.blocks import SparseBlock, block_type
from sweepreg.core.extended import FULL_DEPTH, GAIN_PER_SLICE, DoubleDouble
from sweepreg.core.factor import RESOLVED, Factor, Steps, factorize
from sweepreg.core.gram import Basis, rounded, subtract
from sweepreg.core.moments import AliasRule
from sweepreg.core.products import CrossProducts, refuse_if_too_large
from sweepreg.core.reduction import (
    reduce_exactly,
    reduce_exactly_in_basis,
    reduce_in_basis,
    reduce_plainly,
)
from sweepreg.core.rows import Rows

# Counts of cells. Another pass over small data costs next to nothing, and over tiny data
# even one in double-double does.
_SMALL_DATA, _TINY_DATA = 20_000, 2_000
# Relative to its standard error, a coefficient's error also grows with the rows.
_TRUSTED_ROWS_AND_GROWTH = 4e9


def solve_rows(rows: Rows, tol: float) -> tuple[CrossProducts, Factor]:
    """Reduce the rows, as often as their conditioning demands, and sweep the result."""
    refuse_if_too_large(rows.layout.n_features)
    products = plain = reduce_plainly(rows)
    rule = AliasRule(plain.moments, tol, rows.intercept)
    depths = np.zeros(plain.layout.width, dtype=int)

    def measure(basis: Basis, last: Factor) -> Factor:
        nonlocal products
        # While much is unresolved, a pass only serves to find a better basis.
        if depths.any() or _unresolved(last).sum() <= max(len(last.swept) // 8, 4):
            np.maximum(depths, _depths_to_store(plain, last, basis), out=depths)
        if depths.any() and len(rows) * len(depths) <= _TINY_DATA:
            products, depths[:] = reduce_exactly_in_basis(rows, plain, basis), FULL_DEPTH
        else:
            products = reduce_in_basis(rows, plain, basis, depths[basis.columns])
        return factorize(products, products.gram, basis, rule, None if len(basis.changed) else last)

    def unfinished(last: Factor) -> bool:
        if last.basis is None:
            # Sparse products add their terms one by one, and so round more than BLAS does.
            return block_type(rows) is SparseBlock or _coefficients_in_doubt(plain, last)
        return bool((depths < _depths_to_store(plain, last, last.basis)).any())

    factor = _settle(plain, factorize(plain, plain.gram, None, rule), measure, unfinished)
    return products, factor


def solve_products(products: CrossProducts, tol: float) -> Factor:
    """Sweep cross-products whose rows are gone."""
    rule = AliasRule(products.moments, tol, products.layout.intercept)
    if not products.is_extended:
        return factorize(products, products.gram, products.basis, rule)
    factor = factorize(products, rounded(products.gram), None, rule)

    def measure(basis: Basis, last: Factor) -> Factor:
        design = slice(products.layout.n_design)
        gram = rounded(subtract(products.gram, basis.columns, DoubleDouble(basis.coefs), design))
        return factorize(products, gram, basis, rule, None if len(basis.changed) else last)

    def unfinished(last: Factor) -> bool:
        return last.basis is None and _coefficients_in_doubt(products, last)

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
        return reduce_exactly(rows)
    return solve_rows(rows, tol=0.0)[0].extended()


def depths_needed(products: CrossProducts, factor: Factor) -> Indices:
    """Tell how many error-free slices each column's residual needs, to stay within budget."""
    design, targets, excess = factor.design, factor.targets, EPSILON / _budget(products)
    pivots = np.concatenate([design.pivots, targets.pivots])
    coarse = excess**2 * np.concatenate([design.full_sizes, targets.full_sizes]) > pivots
    n_design = len(factor.swept)
    coarse[:n_design] &= factor.swept
    depths = coarse.astype(int)
    known = coarse & np.concatenate([factor.swept, _resolved(targets) & ~targets.negligible])
    if known.any():
        norms = products.moments.raw_norms
        recipes = factor.expand(design.recipes[known[:n_design]])
        recipes = np.vstack([recipes, factor.target_coefs[known[n_design:]]])
        raw_sizes = norms[known] ** 2 + row_squares(recipes * norms[:n_design])
        slices = np.log(excess * np.sqrt(raw_sizes / pivots[known])) / np.log(GAIN_PER_SLICE)
        depths[known] = np.clip(np.ceil(slices), 1, FULL_DEPTH)
    return depths


def _depths_to_store(products: CrossProducts, factor: Factor, basis: Basis) -> Indices:
    """Ask for exact aliases too: rows that come later may give those columns a residual."""
    depths, changed = depths_needed(products, factor), basis.changed
    coefs = basis.coefs[: len(changed)]
    # Whole multiples, as in a dummy trap, leave a float64 residual of exactly zero.
    exact = factor.design.sizes[changed] == 0 if factor.basis else (coefs == np.rint(coefs)).all(1)
    inexact = changed[~factor.swept[changed] & ~exact]
    depths[inexact] = 1
    replaced = np.zeros(len(depths), dtype=int)
    replaced[basis.columns] = depths[basis.columns]
    return replaced


def _settle(
    products: CrossProducts,
    factor: Factor,
    measure: Callable[[Basis, Factor], Factor],
    unfinished: Callable[[Factor], bool],
) -> Factor:
    # Two or three rounds are usual. At worst, the first doubtful column settles in three.
    for _ in range(3 * products.layout.width + 10):
        doubtful, targets_doubtful = _doubts(products, factor)
        if not (targets_doubtful or doubtful.any() or unfinished(factor)):
            return factor
        factor = measure(_next_basis(products, factor, doubtful), factor)
    raise np.linalg.LinAlgError(
        "The sweep did not settle on which columns are aliased. Try a larger tol."
    )


def _budget(products: CrossProducts) -> float:
    """Return the relative error that is let pass."""
    return 5e-14 if products.n_rows * products.layout.width <= _SMALL_DATA else 2e-12


def _doubts(products: CrossProducts, factor: Factor) -> tuple[Mask, bool]:
    trusted = _budget(products) / EPSILON
    design, targets, basis = factor.design, factor.targets, factor.basis
    doubtful = design.sizes > trusted * design.pivots
    targets_doubtful = targets.sizes > trusted * targets.pivots
    if basis is not None:
        # Measured on so small a remainder, an alias is as exact as double-double can hold.
        doubtful &= ~(design.negligible & (design.sizes <= 1e-15 * design.full_sizes))
        targets_doubtful &= ~(targets.negligible & (targets.sizes <= 1e-15 * targets.full_sizes))
        # Coefficients that are float64 numbers leave this much, however often refined.
        targets_doubtful &= targets.sizes > 1e-28 * targets.full_sizes
        stale = basis.coefs[:, ~factor.swept].any(axis=1)
        doubtful[basis.changed] |= stale[: len(basis.changed)]
        targets_doubtful |= stale[len(basis.changed) :]
    return doubtful, bool(targets_doubtful.any())


def _coefficients_in_doubt(products: CrossProducts, factor: Factor) -> bool:
    design, targets = factor.design, factor.targets
    growth = (design.sizes[factor.swept] / design.pivots[factor.swept]).max(initial=1.0)
    share = growth * products.n_rows / _TRUSTED_ROWS_AND_GROWTH
    return bool((share * targets.sizes > targets.pivots).any())


def _resolved(steps: Steps) -> Mask:
    return steps.pivots > RESOLVED * steps.sizes


def _unresolved(factor: Factor) -> Mask:
    return ~(_resolved(factor.design) | factor.design.negligible)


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
        _snap_to_whole_numbers(coefs[: len(changed)], changed, products, factor)
    return Basis(changed, coefs)


def _snap_to_whole_numbers(
    coefs: Array, columns: Array, products: CrossProducts, factor: Factor
) -> None:
    """Make the residuals of dummy traps and duplicates exactly zero, even in float64."""
    whole = np.rint(coefs)
    errors = np.abs(coefs - whole) * np.sqrt(products.moments.squares[: coefs.shape[1]])
    np.copyto(coefs, whole, where=errors <= 1e-11 * np.sqrt(factor.design.sizes[columns, None]))
