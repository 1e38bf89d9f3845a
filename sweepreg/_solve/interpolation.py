"""A short cut for wide data whose rows are plainly independent, as most such rows are.

Whichever columns are kept, there are then as many as rows, and the fit passes through every row.
So the shortest coefficients need no choice of columns, which waits until somebody asks for it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sweepreg._numerics import (
    Array,
    Mask,
    cached_property,
    count_positive_pivots,
    mask_of,
    reciprocal,
)
from sweepreg._numerics.tolerances import CLEAR_CUT, RESOLUTION
from sweepreg._reduce import Moments, Rows
from sweepreg._solve.min_norm import shortest_solution
from sweepreg._solve.noise import Noise
from sweepreg._solve.precedence import Baselines
from sweepreg._solve.solution import Solution, with_intercept
from sweepreg._solve.solver import solve_rows
from sweepreg._solve.wide import WideRows, is_wide


@dataclass(frozen=True, eq=False)
class Interpolation:
    parameters: Array
    moments: Moments
    rows: Rows
    """A copy, since the caller's arrays may change before the columns are chosen."""
    tol: float | None
    baselines: Baselines | None

    def solve(self) -> Solution:
        return self._solution

    def find_aliased(self) -> Mask:
        return ~mask_of(self._solution.kept, self.rows.layout.n_parameters)

    @cached_property
    def _solution(self) -> Solution:
        return solve_rows(self.rows, self.tol, baselines=self.baselines)


def interpolate(rows: Rows, tol: float | None, baselines: Baselines | None) -> Interpolation | None:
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
    return Interpolation(
        with_intercept(coefs, layout, moments), moments, _copy(rows), tol, baselines
    )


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
