"""Far more columns than rows, in memory that follows n times p.

At most n columns can be kept. Only enough columns to find those are swept, and every
column is held as its n coordinates, of which the first are on the kept ones.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from sweepreg._numerics.arrays import EPSILON, Array, Indices, row_squares
from sweepreg._numerics.double_double import DoubleDouble
from sweepreg._reduce.gram import extended_gram
from sweepreg._reduce.moments import DISPENSABLE, AliasRule, Moments
from sweepreg._reduce.products import CrossProducts, refuse_if_too_large
from sweepreg._reduce.rows import Layout, Rows, dense
from sweepreg._reduce.survey import check_squares, counted_rows, survey
from sweepreg._solve.factor import Factor
from sweepreg._solve.refinement import solve_rows
from sweepreg._solve.solution import Solution

_SPARE = 16  # columns swept beyond the number of rows, in case some are aliased
_EXACTING_ROUNDS = 3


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

    def written_out(self) -> CrossProducts:
        """Return the cross-products of all columns, so that more rows can join them."""
        layout, values = self.layout, DoubleDouble(self.coordinates)
        refuse_if_too_large(layout.n_features)
        gram = extended_gram(values, layout.n_design)
        return replace(self.leading, layout=layout, gram=gram, basis=None, moments=self.moments)


def is_wide(rows: Rows) -> bool:
    return rows.X.shape[1] > rows.n_counted + _SPARE


class WideSolution(Solution):
    def __init__(self, wide: WideProducts, factor: Factor) -> None:
        super().__init__(wide.leading, factor)
        self.wide, self.layout, self.moments = wide, wide.layout, wide.moments
        self._columns = self.layout.columns_with(wide.features)
        self.kept = self._columns[self._swept]

    @classmethod
    def from_rows(cls, rows: Rows, tol: float) -> WideSolution:
        layout, n_rows, first = rows.layout, rows.n_counted, rows.layout.features.start
        refuse_if_too_large(n_rows, n_rows * layout.n_features if sparse.issparse(rows.X) else 0)
        rows = counted_rows(rows)
        rows = replace(rows, X=dense(rows.X[:]))
        values, moments = _shifted(rows)
        rule = AliasRule(moments, tol, rows.intercept)

        features, rounds = np.arange(n_rows + _SPARE), 0
        while True:
            subset = rows.select(features)
            leading = Solution(*solve_rows(subset, tol))
            coordinates = _axes(leading, subset).T @ values
            if leading.rank == n_rows:
                break
            kept = layout.columns_with(features)[leading.kept]
            later = np.arange(first + features[-1] + 1, layout.n_parameters)
            coefs = coordinates[: leading.rank, later].T @ leading.shifted_root()
            floors = rule.floor(later, coefs, kept)
            # Smooth data would take a round for every few columns, so later rounds stride.
            if (rounds := rounds + 1) > _EXACTING_ROUNDS:
                floors = np.maximum(floors, DISPENSABLE * rule.norms[later])
            new = later[_leftmost_independent(coordinates[leading.rank :, later], floors)]
            if not len(new):
                break
            features = np.concatenate([kept[first:], new]) - first
        return cls(WideProducts(leading.products, features, moments, coordinates), leading.factor)

    @cached_property
    def coordinates(self) -> Array:
        return self.wide.coordinates[: self.rank]

    @cached_property
    def leftovers(self) -> Array:
        return np.sqrt(row_squares(self.wide.coordinates[self.rank :, self.aliased].T))

    def _remainder(self, inexact: Indices) -> Array:
        return self.wide.coordinates[self.rank :]

    def _own(self, block: Array) -> Array:
        return block[:, self._columns]

    def _dependence(self, aliased: Indices) -> tuple[Array, Array]:
        coefs = self.coordinates[:, aliased].T @ self.root
        if self.layout.intercept:
            coefs[:, 0] += self.moments.shift[aliased]
        # The product above rounds in proportion to the conditioning of the kept columns.
        norms = np.sqrt(self.moments.squares)
        rounding = EPSILON * (4 + np.linalg.norm(self.shifted_root() * norms[self.kept]))
        return coefs, self.leftovers + rounding * norms[aliased]


def _shifted(rows: Rows) -> tuple[Array, Moments]:
    shift, epsilon = survey(rows)
    with np.errstate(all="ignore"):
        values = rows.weigh(rows.block(slice(None), shift), slice(None))
        sums, squares = values[:, rows.layout.constant] @ values, row_squares(values.T)
    moments = Moments(shift, sums, squares, epsilon, float(sums[rows.layout.constant]))
    check_squares(rows, moments)
    return values, moments


def _axes(solution: Solution, rows: Rows) -> Array:
    """Return the solution's orthonormal columns, and then any that complete them."""
    axes = rows.weigh(solution.locate(rows, slice(None))[0], slice(None))
    # One Newton step makes up for what they lack in orthogonality.
    axes = axes @ (1.5 * np.eye(solution.rank) - 0.5 * axes.T @ axes)
    if solution.rank == len(rows):
        return axes
    return np.hstack([axes, np.linalg.qr(axes, mode="complete")[0][:, solution.rank :]])


def _leftmost_independent(residuals: Array, floors: Array) -> Indices:
    """Pick columns that may add to the rank, for the sweep to judge."""
    picked: list[int] = []
    hopeful = np.flatnonzero(row_squares(residuals.T) > floors**2)
    axes = residuals[:, :0]
    for start in range(0, len(hopeful), 4 * len(residuals)):
        columns = hopeful[start : start + 4 * len(residuals)]
        block = residuals[:, columns]
        block -= axes @ (axes.T @ block)
        while (left := row_squares(block.T) > floors[columns] ** 2).any():
            columns, block = columns[left], block[:, left]
            picked.append(columns[0])
            if len(picked) == len(residuals):
                return np.array(picked)
            axis = block[:, :1] - axes @ (axes.T @ block[:, :1])
            axis /= np.linalg.norm(axis)
            axes, columns = np.hstack([axes, axis]), columns[1:]
            block = block[:, 1:] - axis @ (axis.T @ block[:, 1:])
    return np.array(picked, dtype=np.intp)
