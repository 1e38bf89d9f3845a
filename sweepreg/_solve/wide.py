"""Far more columns than rows, in memory that follows n times p.

The rows are themselves a square root of the cross-products, so the columns are chosen on them.
At most n can be kept, and only those are swept. Every column is held as its n coordinates, of
which the first are on the kept ones.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from sweepreg._numerics import (
    EPSILON,
    Array,
    DoubleDouble,
    Indices,
    Mask,
    cached_property,
    cholesky,
    row_squares,
)
from sweepreg._reduce import (
    CrossProducts,
    Layout,
    Moments,
    Rows,
    Table,
    check_squares,
    counted_rows,
    dense,
    extended_gram,
    reduce_plainly,
    refuse_if_too_large,
    survey,
    with_profile,
)
from sweepreg._solve.aliases import Aliases, Baselines
from sweepreg._solve.factorization import Factorization, Pivoting
from sweepreg._solve.noise import Noise
from sweepreg._solve.rank import leftmost_or, pivot_square_root, sweep_left_to_right
from sweepreg._solve.refinement import Refiner
from sweepreg._solve.solution import Solution

# With only a few columns more than rows, the whole matrix of cross-products costs no more.
_SPARE = 16
_FIRST_ALIASES = 32


def is_wide(rows: Rows) -> bool:
    return rows.X.shape[1] > rows.n_counted + _SPARE


@dataclass(frozen=True)
class WideProducts:
    leading: CrossProducts
    """Of `features`, which span all the others."""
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
        n_cells = n_rows * rows.layout.n_features if sparse.issparse(rows.X) else 0
        refuse_if_too_large(n_rows, n_cells)
        given = rows
        rows = counted_rows(rows)
        self.rows = rows = replace(rows, X=dense(rows.X[:]))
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
        """Most often they span all the rows, which one sweep shows."""
        n_rows = len(self.rows)
        features = np.arange(n_rows - self.rows.layout.features.start)
        refiner, own_noise = self._reduce(features, noise)
        may_span = cholesky(refiner.products.gram.products[:n_rows, :n_rows]) is not None
        if may_span and sweep_left_to_right(refiner, own_noise):
            return (
                self._widened(refiner, features, noise)
                if len(refiner.current.kept) == n_rows
                else None
            )
        return None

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
    def leftovers(self) -> Array:
        return np.sqrt(row_squares(self.wide.coordinates[self.rank :, self.aliased].T))

    def all_products(self) -> CrossProducts:
        return self.wide.to_full_gram()

    def obeyed_by(self, X: Table, epsilon: Array) -> Mask:
        """Most often every new row breaks one of the first aliases, which spares the rest."""
        if self.rank == self.products.n_rows:
            obeyed = self._first_aliases.obeyed_by(X, epsilon)
            if not obeyed.any():
                return obeyed
        return super().obeyed_by(X, epsilon)

    @cached_property
    def _first_aliases(self) -> Aliases:
        return self._leading_aliases(_FIRST_ALIASES)

    def shifted_coefs(self, aliased: Indices) -> Array:
        coefs: Array = self.coordinates[:, aliased].T @ self.factorization.inverse_root()
        return coefs

    def _remainder(self, inexact: Indices) -> Array:
        return self.wide.coordinates[self.rank :]

    def _equations(self, aliased: Indices) -> tuple[Array, Array]:
        coefs = self.coordinates[:, aliased].T @ self.inverse_root
        if self.layout.intercept:
            coefs[:, 0] += self.moments.shift[aliased]
        # The product above rounds in proportion to the conditioning of the kept columns.
        norms = self.moments.norms
        rounding = EPSILON * (
            4 + np.linalg.norm(self.factorization.inverse_root() * norms[self.kept])
        )
        return coefs, self.leftovers[: len(aliased)] + rounding * norms[aliased]


def _axes(solution: Solution, rows: Rows) -> Array:
    """Return the solution's orthonormal columns, and then any that complete them."""
    axes = rows.weigh(solution.locate(rows, slice(None))[0], slice(None))
    # One Newton step makes up for what they lack in orthogonality.
    axes = axes @ (1.5 * np.eye(solution.rank) - 0.5 * axes.T @ axes)
    if solution.rank == len(rows):
        return axes
    return np.hstack([axes, np.linalg.qr(axes, mode="complete")[0][:, solution.rank :]])
