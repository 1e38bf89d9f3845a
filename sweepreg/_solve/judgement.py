"""Whether a sweep's digits stand, and how finely its residuals must be measured."""

from __future__ import annotations

import numpy as np

from sweepreg._numerics.arrays import EPSILON, Indices, Mask, row_squares
from sweepreg._numerics.double_double import FULL_DEPTH, GAIN_PER_SLICE
from sweepreg._reduce.gram import Basis
from sweepreg._reduce.products import CrossProducts
from sweepreg._solve.factor import Factor

# Over this many cells, even a pass wholly in double-double costs next to nothing.
TINY_DATA = 2_000
# The relative error that is let pass.
_BUDGET, _TINY_DATA_BUDGET = 2e-12, 5e-14
_TRUSTED_ROWS_AND_GROWTH = 4e9


def doubts(products: CrossProducts, factor: Factor, roughness: float) -> tuple[Mask, bool]:
    """Return the design columns that have lost too many digits, and whether a target has.

    `roughness` is the rounding error of the products, in units of that of BLAS.
    """
    trusted = min(_budget(products), _BUDGET / roughness) / EPSILON
    design, targets, basis = factor.design, factor.targets, factor.basis
    doubtful = design.sizes > trusted * design.pivots
    targets_doubtful = targets.sizes > trusted * targets.pivots
    if basis is not None:
        # Measured on so small a remainder, an alias is as exact as double-double can hold.
        doubtful &= ~(design.negligible & (design.sizes <= 1e-15 * design.full_sizes))
        targets_doubtful &= ~(targets.negligible & (targets.sizes <= 1e-15 * targets.full_sizes))
        # Coefficients that are float64 numbers leave this much, however often refined.
        targets_doubtful &= targets.sizes > 1e-28 * targets.full_sizes
        stale = np.count_nonzero(basis.coefs[:, ~factor.swept], axis=1) > 0
        doubtful[basis.changed] |= stale[: len(basis.changed)]
        targets_doubtful |= stale[len(basis.changed) :]
    return doubtful, bool(np.count_nonzero(targets_doubtful))


def coefficients_in_doubt(products: CrossProducts, factor: Factor) -> bool:
    """Tell whether the rows are so many that rounding shows beside the standard errors."""
    limit = _TRUSTED_ROWS_AND_GROWTH / products.n_rows
    if limit > (_budget(products) / EPSILON) ** 2:
        return False
    design, targets = factor.design, factor.targets
    growth = (design.sizes[factor.swept] / design.pivots[factor.swept]).max(initial=1.0)
    return bool((growth / limit * targets.sizes > targets.pivots).any())


def depths_needed(products: CrossProducts, factor: Factor) -> Indices:
    """Tell how many error-free slices each column's residual needs, to stay within budget."""
    design, targets, excess = factor.design, factor.targets, EPSILON / _budget(products)
    pivots = np.concatenate([design.pivots, targets.pivots])
    coarse = excess**2 * np.concatenate([design.full_sizes, targets.full_sizes]) > pivots
    n_design = len(factor.swept)
    coarse[:n_design] &= factor.swept
    depths = coarse.astype(int)
    known = coarse & np.concatenate([factor.swept, targets.resolved & ~targets.negligible])
    if known.any():
        norms = products.moments.raw_norms
        recipes = factor.expand(design.recipes[known[:n_design]])
        recipes = np.vstack([recipes, factor.target_coefs[known[n_design:]]])
        raw_sizes = norms[known] ** 2 + row_squares(recipes * norms[:n_design])
        slices = np.log(excess * np.sqrt(raw_sizes / pivots[known])) / np.log(GAIN_PER_SLICE)
        depths[known] = np.clip(np.ceil(slices), 1, FULL_DEPTH)
    return np.asarray(depths)


def depths_to_store(products: CrossProducts, factor: Factor, basis: Basis) -> Indices:
    """Ask for exact aliases too: rows that come later may give those columns a residual."""
    depths, changed = depths_needed(products, factor), basis.changed
    exact = basis.exact_in_float64(products.moments.epsilon)
    if factor.basis is not None:
        exact &= factor.design.sizes[changed] == 0
    inexact = changed[~factor.swept[changed] & ~exact]
    depths[inexact] = 1
    replaced = np.zeros(len(depths), dtype=int)
    replaced[basis.columns] = depths[basis.columns]
    return replaced


def _budget(products: CrossProducts) -> float:
    return _TINY_DATA_BUDGET if products.n_rows * products.layout.width <= TINY_DATA else _BUDGET
