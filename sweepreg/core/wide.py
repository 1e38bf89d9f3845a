"""Far more columns than rows, in memory that follows n times p.

At most n columns can be kept. Only enough columns to find those are swept, and every
other is held as its coordinates on them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from sweepreg.core.arrays import EPSILON, Array, Indices, power_of_two_above, row_squares
from sweepreg.core.extended import DoubleDouble
from sweepreg.core.factor import Factor
from sweepreg.core.gram import Gram, subtract
from sweepreg.core.moments import AliasRule, Moments
from sweepreg.core.products import CrossProducts, refuse_if_too_large
from sweepreg.core.refinement import solve_rows
from sweepreg.core.rows import Layout, Rows, dense
from sweepreg.core.solution import Solution
from sweepreg.core.survey import check_squares, raise_if_not_finite, survey

_SPARE = 16  # columns swept beyond the number of rows, in case some are aliased


@dataclass(frozen=True)
class WideProducts:
    leading: CrossProducts
    """Of `features`, which span all the others."""
    features: Indices
    moments: Moments
    coordinates: Array
    """Of every column, on the kept ones."""
    leftover: Array
    """The sum of squares of what those coordinates leave of each column."""

    @property
    def layout(self) -> Layout:
        leading = self.leading.layout
        n_features = len(self.leftover) - leading.n_targets - 1
        return Layout(n_features, leading.n_targets, leading.intercept)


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
        layout, n_rows = rows.layout, rows.n_counted
        refuse_if_too_large(n_rows, n_rows * layout.n_features if sparse.issparse(rows.X) else 0)
        if rows.weights is not None and n_rows < len(rows):
            raise_if_not_finite(rows)
            rows = rows.take(np.flatnonzero(rows.weights))
        rows = replace(rows, X=dense(rows.X[:]))
        values, moments = _shifted(rows)
        rule, leftover = AliasRule(moments, tol, rows.intercept), np.zeros(layout.width)

        features = np.arange(n_rows + _SPARE)
        while True:
            subset, columns = rows.select(features), layout.columns_with(features)
            leading = Solution(*solve_rows(subset, tol))
            axes = rows.weigh(leading.locate(subset, slice(None))[0], slice(None))
            # One Newton step makes up for what the axes lack in orthogonality.
            coordinates = ((2 * np.eye(leading.rank) - axes.T @ axes) @ axes.T) @ values
            if leading.rank == n_rows:
                break
            leftover = row_squares((values - axes @ coordinates).T)
            kept = columns[leading.kept]
            later = np.arange(columns[len(features) - 1 + rows.intercept] + 1, layout.n_parameters)
            later = later[leftover[later] > rule.own[later] ** 2]
            coefs = coordinates[:, later].T @ leading.shifted_root()
            new = later[leftover[later] > rule.floor(later, coefs, kept) ** 2][:n_rows]
            if not len(new):
                break
            features = np.concatenate([kept[layout.features.start :], new]) - layout.features.start
        wide = WideProducts(leading.products, features, moments, coordinates, leftover)
        return cls(wide, leading.factor)

    @cached_property
    def coordinates(self) -> Array:
        return self.wide.coordinates

    def all_products(self) -> CrossProducts:
        """Write out the cross-products of all columns, so that more rows can join them."""
        layout, leading, basis = self.layout, self.products, self.factor.basis
        refuse_if_too_large(layout.n_features)
        sources, gram = self._columns[: leading.layout.n_design], leading.extended().gram
        padded = DoubleDouble(np.zeros((layout.n_design, layout.width)))
        padded[np.ix_(sources, self._columns)] = gram.products

        rebuilt = np.delete(np.arange(layout.width), sources)
        multiples = self.coordinates[:, rebuilt].T @ self._whitener
        multiples[-layout.n_targets :] = 0.0
        coefs = DoubleDouble(multiples)
        if basis is not None and len(basis.changed):
            scale = power_of_two_above(np.sqrt(leading.moments.squares[basis.changed]))
            taken = DoubleDouble(basis.coefs[: len(scale)] / scale[:, None])
            coefs -= coefs[:, basis.changed].scaled(scale) @ taken
        full = subtract(Gram(padded, gram.target_squares), rebuilt, -coefs, sources)
        return replace(leading, layout=layout, gram=full, basis=None, moments=self.moments)

    def _own(self, block: Array) -> Array:
        return block[:, self._columns]

    def _dependence(self, aliased: Indices) -> tuple[Array, Array]:
        coefs = self.coordinates[:, aliased].T @ self.root
        if self.layout.intercept:
            coefs[:, 0] += self.moments.shift[aliased]
        rounding = (4 * EPSILON) ** 2 * self.moments.squares[aliased]
        return coefs, self.wide.leftover[aliased] + rounding


def _shifted(rows: Rows) -> tuple[Array, Moments]:
    shift, epsilon = survey(rows)
    with np.errstate(all="ignore"):
        values = rows.weigh(rows.block(slice(None), shift), slice(None))
        sums, squares = values[:, rows.layout.constant] @ values, row_squares(values.T)
    moments = Moments(shift, sums, squares, epsilon, float(sums[rows.layout.constant]))
    check_squares(rows, moments)
    return values, moments
