"""Data with far more columns than rows, solved in memory proportional to n times p.

The rows are themselves a square root of the cross-products, so the columns are chosen on them.
At most n can be kept, and only those are swept. Every column is held as its n coordinates, of
which the first are on the kept ones.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from sweepreg._numerics import (
    EPSILON,
    Array,
    DoubleDouble,
    Indices,
    Mask,
    cached_property,
    cholesky,
    count_positive_pivots,
    reciprocal,
    row_squares,
)
from sweepreg._numerics.tolerances import RESOLUTION
from sweepreg._reduce import (
    CrossProducts,
    DenseTable,
    Layout,
    Moments,
    Rows,
    Table,
    check_squares,
    counted_rows,
    extended_gram,
    reduce_plainly,
    refuse_if_too_large,
    survey,
    with_profile,
)
from sweepreg._solve.aliases import Aliases, Baselines
from sweepreg._solve.constraints import shortest_solution
from sweepreg._solve.factorization import Factorization, Pivoting
from sweepreg._solve.noise import NOISE_MARGIN, Noise
from sweepreg._solve.rank import leftmost_or, pivot_square_root, sweep_left_to_right
from sweepreg._solve.refinement import Refiner
from sweepreg._solve.solution import Solution, with_intercept

# With only a few columns more than rows, the whole matrix of cross-products costs no more.
_SPARE = 16
# New rows are checked against this many aliases before the others are computed.
_FIRST_ALIASES = 32


def is_wide(rows: Rows) -> bool:
    return rows.X.shape[1] > rows.n_counted + _SPARE


@dataclass(frozen=True)
class WideProducts:
    """The cross-products of wide data, held as coordinates."""

    leading: CrossProducts
    """The cross-products of `features`, which span all the others."""
    features: Indices
    moments: Moments
    coordinates: Array

    @property
    def layout(self) -> Layout:
        leading = self.leading.layout
        n_features = self.coordinates.shape[1] - leading.n_targets - 1
        return Layout(n_features, leading.n_targets, leading.intercept)

    @property
    def columns(self) -> Indices:
        """The columns that `leading` holds."""
        return self.layout.columns_with(self.features)

    def to_full_gram(self) -> CrossProducts:
        """Return the cross-products of all columns, so that more rows can join them."""
        layout = self.layout
        refuse_if_too_large(layout.n_features)
        gram = extended_gram(DoubleDouble.view_of(self.coordinates), layout.n_design)
        return CrossProducts(layout, gram, None, self.moments)


class WideRows:
    """The rows of positive weight, made dense, shifted and weighted."""

    def __init__(self, rows: Rows) -> None:
        n_rows = rows.n_counted
        width = rows.layout.n_features
        # Only cells that are not in memory yet count against the limit.
        refuse_if_too_large(n_rows, n_rows * width if rows.X.entries_per_row < width else 0)
        given = rows
        rows = counted_rows(rows)
        self.rows = rows = replace(rows, X=DenseTable(rows.X.toarray()))
        shift, epsilon, weights = survey(rows)
        constant = rows.layout.constant
        with np.errstate(all="ignore"):
            self.values = rows.weigh(rows.block(slice(None), shift), slice(None))
            sums = self.values[:, constant] @ self.values
            squares = row_squares(self.values.T)
        moments = Moments(shift, sums, squares, epsilon, float(sums[constant]), weights)
        check_squares(rows, moments)
        self.moments = with_profile(given, moments)

    def solve(self, noise: Noise, baselines: Baselines | None) -> WideSolution:
        solution = self._solve_on_leading_columns(noise)
        if solution is None:
            layout = self.rows.layout
            strongest = partial(pivot_square_root, self.values, noise, layout)
            solution = self._solve_on(leftmost_or(self.values, noise, layout, strongest), noise)
        pivoting = solution.without_baselines(baselines)
        return solution if pivoting is None else self._solve_on(pivoting, noise)

    def _solve_on_leading_columns(self, noise: Noise) -> WideSolution | None:
        """Solve on the first n columns if they span all the rows, as they mostly do."""
        n_rows = len(self.rows)
        features = np.arange(n_rows - self.rows.layout.features.start)
        refiner, own_noise = self._reduce(features, noise)
        may_span = cholesky(refiner.products.gram.products[:n_rows, :n_rows]) is not None
        is_clear_cut = may_span and sweep_left_to_right(refiner, own_noise)
        if not is_clear_cut or len(refiner.current.kept) < n_rows:
            return None
        return self._widened(refiner, features, noise)

    def _solve_on(self, pivoting: Pivoting, noise: Noise) -> WideSolution:
        first = self.rows.layout.features.start
        features = np.sort(pivoting.kept[first:]) - first
        refiner, own_noise = self._reduce(features, noise)
        columns = self.rows.layout.columns_with(features)
        own = pivoting.among(columns)
        needs_root = pivoting.reordered and not noise.is_graded
        refiner.start(own, self.values[:, columns] if needs_root else None)
        refiner.refine(own_noise, own)
        return self._widened(refiner, features, noise)

    def _widened(self, refiner: Refiner, features: Indices, noise: Noise) -> WideSolution:
        own_noise = noise.take(self.rows.layout.columns_with(features))
        leading = Solution(refiner.to_store(), refiner.current, own_noise)
        coordinates = _axes(leading, self.rows.select(features)).T @ self.values
        wide = WideProducts(leading.products, features, self.moments, coordinates)
        return WideSolution(wide, refiner.current, noise)

    def _reduce(self, features: Indices, noise: Noise) -> tuple[Refiner, Noise]:
        columns = self.rows.layout.columns_with(features)
        rows = self.rows.select(features)
        return Refiner(reduce_plainly(rows, self.moments.take(columns)), rows), noise.take(columns)


class WideSolution(Solution):
    """A solution whose factorization has only the kept columns."""

    def __init__(self, wide: WideProducts, factorization: Factorization, noise: Noise) -> None:
        super().__init__(wide.leading, factorization, noise)
        self.wide = wide
        self.layout = wide.layout
        self.moments = wide.moments
        self._columns = wide.columns
        self.kept = wide.columns[factorization.kept]

    @cached_property
    def coordinates(self) -> Array:
        return self.wide.coordinates[: self.rank]

    @cached_property
    def alias_residuals(self) -> Array:
        return np.sqrt(row_squares(self.wide.coordinates[self.rank :, self.aliased].T))

    def all_products(self) -> CrossProducts:
        return self.wide.to_full_gram()

    def obeyed_by(self, X: Table, epsilon: Array) -> Mask:
        """Check the first aliases first: mostly every new row breaks one, which spares the rest."""
        if self.rank == self.products.n_rows:
            obeyed = self._first_aliases.obeyed_by(X, epsilon)
            if not obeyed.any():
                return obeyed
        return super().obeyed_by(X, epsilon)

    @cached_property
    def _first_aliases(self) -> Aliases:
        return self._leading_aliases(_FIRST_ALIASES)

    def _remainder(self, inexact: Indices) -> Array:
        return self.wide.coordinates[self.rank :]

    def _equations(self, aliased: Indices) -> tuple[Array, Array]:
        coefs = self.coordinates[:, aliased].T @ self.inverse_root
        if self.layout.intercept:
            coefs[:, 0] += self.moments.shift[aliased]
        # The product above rounds in proportion to the conditioning of the kept columns.
        norms = self.moments.norms
        condition = np.linalg.norm(self.factorization.inverse_root() * norms[self.kept])
        return coefs, self.alias_residuals[: len(aliased)] + EPSILON * (4 + condition) * norms[
            aliased
        ]


def _axes(solution: Solution, rows: Rows) -> Array:
    """Return the solution's orthonormal columns, and then any that complete them."""
    axes = rows.weigh(solution.locate(rows, slice(None))[0], slice(None))
    # One Newton step makes up for what they lack in orthogonality.
    axes = axes @ (1.5 * np.eye(solution.rank) - 0.5 * axes.T @ axes)
    if solution.rank == len(rows):
        return axes
    return np.hstack([axes, np.linalg.qr(axes, mode="complete")[0][:, solution.rank :]])


class Interpolation(NamedTuple):
    """The minimum-norm fit through every row of wide data, which needs no choice of columns."""

    parameters: Array
    moments: Moments
    rows: Rows
    """A copy, since the caller's arrays may change before the columns are chosen."""


def interpolate(rows: Rows, tol: float | None) -> Interpolation | None:
    """Return the minimum-norm interpolant, or None unless the rows are plainly independent."""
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
    if not (np.sqrt(missed) <= noise.max_inherited[layout.targets]).all():
        return None
    weights = None if rows.weights is None else rows.weights.copy()
    X = DenseTable(np.array(rows.X.toarray()))
    copied = replace(rows, X=X, Y=np.array(rows.Y), weights=weights)
    return Interpolation(with_intercept(coefs, layout, moments), moments, copied)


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
        products[np.diag_indices(n_rows)] -= (
            NOISE_MARGIN**2 * layout.n_features + RESOLUTION * total
        )
        if count_positive_pivots(products) == n_rows:
            return True
    return False


def _less_central_row(wide: WideRows) -> Array:
    """Subtract a row from the others, to remove the intercept. A mean would spread outliers."""
    rows = wide.rows
    squares = wide.moments.squares
    shares = np.square(wide.values) @ reciprocal(squares, squares > 0)
    central = (np.sqrt(shares) / wide.values[:, rows.layout.constant]).argmin()
    others = np.flatnonzero(np.arange(len(rows)) != central)
    return rows.weigh(rows.block(others, rows.block(slice(central, central + 1))[0]), others)
