"""From rows or cross-products to a solution: choose the columns, and then refine."""

from __future__ import annotations

import numpy as np

from sweepreg._numerics import Array, row_squares
from sweepreg._numerics.tolerances import RESOLUTION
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
from sweepreg._solve.factorization import Factorization, Pivoting, factorize
from sweepreg._solve.noise import AliasLimits, Noise
from sweepreg._solve.rank import is_clear_cut, leftmost_or, pivot_products, sweep_left_to_right
from sweepreg._solve.refinement import FirstPass, Refiner
from sweepreg._solve.solution import Solution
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
        noise = Noise.of(wide.moments, rows.layout, tol, True, rows.unabsorbed)
        return wide.solve(noise, baselines)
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
    """Rebuild a saved solution on the columns that it kept, whatever the rule would now say."""
    has_rows = isinstance(stored, WideProducts) or not stored.is_extended
    noise = Noise.of(stored.moments, stored.layout, tol, has_rows, unabsorbed, limits)
    if isinstance(stored, WideProducts):
        leading, own = stored.leading, pivoting.among(stored.columns)
        return WideSolution(stored, factorize(leading.gram, leading.basis, own), noise)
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
    refiner = Refiner(reduce_plainly(rows), rows)
    noise = Noise.of(refiner.products.moments, rows.layout, 0.0, has_rows=True)
    if not sweep_left_to_right(refiner, noise):
        pivot_products(refiner, noise)
        refiner.refine(noise)
    products = refiner.to_store()
    del refiner  # frees its matrices
    return products.extended().with_profile(rows)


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
    """Find the rank by column pivoting, and keep the leftmost columns if those do as well."""
    layout = refiner.products.layout
    pivot_products(refiner, noise)
    strongest = refiner.current.pivoting
    # Pivoting refines aliased columns only as far as it needs. If left to right then turns out
    # to need more, they are refined in full.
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
