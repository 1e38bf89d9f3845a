"""From rows or cross-products to a solution: choose the columns, and then refine.

Whichever columns are kept, there are then as many as rows, and the fit passes through every row.
So the shortest coefficients need no choice of columns, which waits until somebody asks for it.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sweepreg._numerics import Array, count_positive_pivots, reciprocal, row_squares
from sweepreg._numerics.tolerances import CLEAR_CUT, RESOLUTION
from sweepreg._reduce import (
    CrossProducts,
    Moments,
    Rows,
    counted_rows,
    reduce_exactly,
    reduce_plainly,
    refuse_if_too_large,
)
from sweepreg._solve.aliases import Baselines
from sweepreg._solve.constraints import shortest_solution
from sweepreg._solve.factorization import Factorization, Pivoting, factorize
from sweepreg._solve.noise import AliasLimits, Noise
from sweepreg._solve.rank import is_clear_cut, leftmost_or, pivot_products, sweep_left_to_right
from sweepreg._solve.refinement import FirstPass, Refiner
from sweepreg._solve.solution import Solution, with_intercept
from sweepreg._solve.wide import WideProducts, WideRows, WideSolution, is_wide


def solve_rows(
    rows: Rows,
    tol: float | None,
    first_pass: FirstPass | None = None,
    baselines: Baselines | None = None,
) -> Solution:
    """Reduce the rows, as often as their conditioning demands, and sweep the result."""
    if is_wide(rows):
        wide = WideRows(rows)
        return wide.solve(
            Noise.of(wide.moments, rows.layout, tol, True, rows.unabsorbed), baselines
        )
    refuse_if_too_large(rows.layout.n_features)
    products, cancellation = first_pass or (reduce_plainly(rows).with_profile(rows), 1)
    noise = Noise.of(products.moments, rows.layout, tol, True, rows.unabsorbed)
    return _solve(Refiner(products, rows, cancellation), noise, baselines)


def solve_products(
    products: CrossProducts,
    tol: float | None,
    unabsorbed: Moments | None = None,
    baselines: Baselines | None = None,
) -> Solution:
    """Sweep cross-products whose rows are gone."""
    noise = Noise.of(products.moments, products.layout, tol, False, unabsorbed)
    return _solve(Refiner(products.extended()), noise, baselines)


def restore(
    stored: CrossProducts | WideProducts,
    pivoting: Pivoting,
    tol: float | None,
    limits: AliasLimits,
    unabsorbed: Moments | None = None,
) -> Solution:
    """Sweep the columns that were chosen before, whatever the rule would now say."""
    has_rows = isinstance(stored, WideProducts) or not stored.is_extended
    noise = Noise.of(stored.moments, stored.layout, tol, has_rows, unabsorbed, limits)
    if isinstance(stored, WideProducts):
        own = pivoting.among(stored.columns)
        return WideSolution(
            stored, factorize(stored.leading.gram, stored.leading.basis, own), noise
        )
    if has_rows:
        return Solution(stored, factorize(stored.gram, stored.basis, pivoting), noise)
    refiner = Refiner(stored)
    refiner.start(pivoting)
    refiner.refine(noise, pivoting)
    return Solution(stored, refiner.current, noise)


def reduce_batch(rows: Rows) -> CrossProducts | None:
    """Reduce rows that will be added to others; None if no row has any weight.

    If every part is accurate in every direction, so is the sum. A small batch is reduced
    exactly, which costs less than the sweep that would judge it.
    """
    refuse_if_too_large(rows.layout.n_features)
    if not rows.n_counted:
        return None
    if rows.n_counted <= max(2 * rows.layout.n_design, 256):
        return reduce_exactly(counted_rows(rows)).with_profile(rows)
    return _in_accurate_basis(Refiner(reduce_plainly(rows), rows)).extended().with_profile(rows)


def _in_accurate_basis(refiner: Refiner) -> CrossProducts:
    noise = Noise.of(refiner.products.moments, refiner.products.layout, 0.0, has_rows=True)
    if not sweep_left_to_right(refiner, noise):
        pivot_products(refiner, noise)
        refiner.refine(noise)
    return refiner.to_store()


def _solve(refiner: Refiner, noise: Noise, baselines: Baselines | None) -> Solution:
    if not sweep_left_to_right(refiner, noise):
        _reveal_rank(refiner, noise)
    solution = Solution(refiner.to_store(), refiner.current, noise)
    if (pivoting := solution.without_baselines(baselines)) is None:
        return solution
    del solution
    refiner.start(pivoting)
    refiner.refine(noise, pivoting)
    return Solution(refiner.to_store(), refiner.current, noise)


def _reveal_rank(refiner: Refiner, noise: Noise) -> None:
    """Take the strongest columns first, and go back to the leftmost if those do as well."""
    layout = refiner.products.layout
    pivot_products(refiner, noise)
    strongest = refiner.current.pivoting
    # Pivoting measures aliased columns only as far as it needs. If left to right then turns out
    # to need more, they are measured in full.
    for _ in range(2):
        root = _square_root(refiner.current, refiner.products)
        del refiner.current
        if len(strongest.kept) == layout.n_parameters:
            pivoting = Pivoting(np.sort(strongest.kept))
        else:
            pivoting = leftmost_or(root, noise, layout, lambda: strongest)
        refiner.start(pivoting, None if noise.is_graded else root)
        del root
        refiner.refine(noise, pivoting)
        if pivoting.reordered or is_clear_cut(refiner.current, refiner.products, noise):
            return
        refiner.start(strongest)
        refiner.refine(noise, strongest)


def _square_root(strongest: Factorization, products: CrossProducts) -> Array:
    """Return a matrix with the columns' inner products. With pivoting, float64 is enough."""
    layout = products.layout
    dropped = strongest.others[: -layout.n_targets]
    inexact = strongest.pivots[dropped] > RESOLUTION**2 * products.moments.squares[dropped]
    remainder = strongest.remainder(dropped[inexact])
    unreached = np.zeros(layout.width)
    unreached[layout.targets] = strongest.pivots[layout.targets]
    unreached[layout.targets] -= row_squares(remainder[:, layout.targets].T)
    last = np.sqrt(np.maximum(unreached, 0.0))
    return np.vstack([strongest.pivoted_coordinates(), remainder, last])


class Interpolation(NamedTuple):
    """The shortest fit through every row of wide data."""

    parameters: Array
    moments: Moments
    rows: Rows
    """A copy, since the caller's arrays may change before the columns are chosen."""


def interpolate(rows: Rows, tol: float | None) -> Interpolation | None:
    """Return the shortest fit through all the rows, or None if it takes the alias rule to tell."""
    layout = rows.layout
    if not is_wide(rows) or not layout.intercept or rows.unabsorbed is not None:
        return None
    wide = WideRows(rows)
    moments = wide.moments
    noise = Noise.of(moments, layout, tol, has_rows=True).for_square_root()
    if not _are_plainly_independent(wide, noise):
        return None
    differences = _less_central_row(wide)
    rows = wide.rows
    del wide
    coefs, missed = shortest_solution(
        differences[:, layout.features],
        differences[:, layout.targets].T,
        moments.norms[layout.features],
    )
    if not (np.sqrt(missed) <= noise.visible[layout.targets]).all():
        return None
    return Interpolation(with_intercept(coefs, layout, moments), moments, _copy(rows))


def _are_plainly_independent(wide: WideRows, noise: Noise) -> bool:
    """Tell whether every contrast of the rows is far above the noise in some column.

    The alias rule then cannot stop short, since that column would have a residual.
    """
    layout = wide.rows.layout
    n_rows = len(wide.rows)
    features = wide.values[:, layout.features]
    constant = wide.values[:, layout.constant] / wide.moments.norms[layout.constant]
    levels = noise.pivoting_levels[layout.features]
    scales = reciprocal(levels, levels > 0)
    # Twice as many columns as rows are usually enough to show it.
    stride = layout.n_features // (2 * n_rows)
    for step in (stride, 1) if stride > 1 else (1,):
        scaled = features[:, ::step] * scales[::step]
        products = scaled @ scaled.T
        total = products.trace()
        # The intercept accounts for the mean, which is no contrast.
        products += np.outer(constant, total / n_rows * constant)
        products[np.diag_indices(n_rows)] -= CLEAR_CUT**2 * layout.n_features + RESOLUTION * total
        if count_positive_pivots(products) == n_rows:
            return True
    return False


def _less_central_row(wide: WideRows) -> Array:
    """Take one row from the others, which removes the intercept. A mean would spread outliers."""
    rows = wide.rows
    squares = wide.moments.squares
    shares = np.square(wide.values) @ reciprocal(squares, squares > 0)
    central = (np.sqrt(shares) / wide.values[:, rows.layout.constant]).argmin()
    others = np.flatnonzero(np.arange(len(rows)) != central)
    return rows.weigh(rows.block(others, rows.block(slice(central, central + 1))[0]), others)


def _copy(rows: Rows) -> Rows:
    weights = None if rows.weights is None else rows.weights.copy()
    return replace(rows, X=np.array(rows.X), Y=np.array(rows.Y), weights=weights)
