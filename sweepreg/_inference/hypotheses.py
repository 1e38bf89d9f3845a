"""Wald tests of estimable linear hypotheses (Searle, 1971), and ANOVA as a series of them.

Each hypothesis is turned into orthonormal *axes*, which are rows of coordinates. It then says that
the components of `qty` along them have mean zero.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from sweepreg._inference.post_selection import Adjustment
from sweepreg._inference.variances import Covariance
from sweepreg._model import Fit
from sweepreg._numerics import (
    Array,
    Indices,
    Mask,
    cholesky,
    count_positive_pivots,
    ratio,
    reciprocal,
    solve_lower,
)
from sweepreg._numerics.tolerances import AGREEMENT, RESOLUTION, RESOLVED
from sweepreg._solve import GramSchmidtSelection, Noise, Solution

# A term with more columns, and most of the model's, is quicker to test by what the others span.
_WIDE_TERM = 200


class FTest(NamedTuple):
    df: int = 0
    sum_sq: float = 0.0
    f: float = np.nan
    p_value: float = np.nan


class Tester:
    """F tests on one target, under one covariance. `linear` and `drop` follow any `adjustment`."""

    def __init__(
        self, fit: Fit, target: int, covariance: Covariance, adjustment: Adjustment | None = None
    ) -> None:
        self._adjustment = adjustment
        self._fit = fit
        self._solution = fit.solution
        self._target = target
        self._covariance = covariance

    def overall(self) -> FTest:
        """Test that nothing but the constant matters. A robust test leaves absorbed factors in."""
        solution = self._solution
        if self._fit.fixed_effects.rank and self._covariance.matrix is None:
            estimates = self._fit.estimates
            explained = estimates.total_squares[self._target] - estimates.rss[self._target]
            return self.of_sums(self._fit.rank - 1, max(explained, 0.0))
        if solution.layout.intercept or not solution.spans_constant:
            return self._test_coordinates(slice(solution.layout.features.start, None))
        axes = _null_space(solution.coordinates[None, :, solution.layout.constant])
        return self._f_test(axes, self.without_rounding(axes @ self._qty))

    def of_sums(self, df: int, sum_sq: float) -> FTest:
        """Return the F test of a sum of squares. Under a robust covariance, F is NaN."""
        if not df:
            return FTest()
        covariance = self._covariance
        f = float(ratio(sum_sq / df, covariance.sigma2)) if covariance.matrix is None else np.nan
        return FTest(df, sum_sq, f, float(special.fdtrc(df, covariance.df, f)))

    def linear(self, weights: Array, values: Array) -> FTest:
        """Test `weights @ parameters == values`, for rows that are estimable and independent."""
        directions, estimates = self.evaluate(weights)
        excess = self.without_rounding(estimates - values, directions)
        test = self._f_test(*_orthonormal(directions, excess))
        if self._adjustment is None:
            return test
        null = _orthonormal(directions, values)[1]
        return self._adjusted(test, *_orthonormal(directions, estimates), null)

    def evaluate(self, weights: Array) -> tuple[Array, Array]:
        """Return the coordinates and the estimates of estimable linear functions."""
        layout = self._solution.layout
        block = np.zeros((len(weights), layout.width))
        block[:, : layout.n_parameters] = weights
        design, residuals = self._solution.rebase_block(block)
        return self._solution.whiten(design), -residuals[:, self._target]

    def sequential(self, terms: Sequence[Indices]) -> Iterator[FTest]:
        """Test each term against those before it. Terms are lists of parameters."""
        solution = self._solution
        first = solution.layout.features.start
        order = np.concatenate([np.arange(first), *map(solution.in_sweep_order, terms)])
        edges = np.cumsum([first, *map(len, terms)])
        if not solution.reordered and (np.diff(order) > 0).all():
            for start, stop in pairwise(solution.kept.searchsorted(edges)):
                yield self._test_coordinates(slice(start, stop))
            return
        selection = GramSchmidtSelection(
            solution.coordinates[:, order], _entry_noise(solution).take(order)
        )
        for start, stop in pairwise(selection.kept.searchsorted(edges)):
            axes = selection.axes[start:stop]
            yield self._f_test(axes, self.without_rounding(axes @ self._qty))

    def drop(self, term: Indices, above: Indices) -> FTest:
        """Test some parameters in the model that lacks those `above` them: type II.

        As in `car`, the hypothesis is the part of dropping both that is uncorrelated with
        dropping those above, under the covariance in use (Fox and Weisberg, 2019).
        """
        axes, qty = self._added_axes(np.append(term, above))
        if not len(above) or not len(axes):
            return self._adjusted(self._f_test(axes, qty), axes, qty)
        upper = self._added_axes(above)[0] @ axes.T
        own = np.linalg.qr(upper.T, mode="complete")[0][:, len(upper) :].T
        classical = self._f_test(own @ axes, self.without_rounding(own @ qty))
        if self._covariance.matrix is None or not len(upper) or not classical.df:
            return self._adjusted(classical, own @ axes, own @ qty)
        both = _wald_statistic(self._covariance, axes, qty)
        statistic = both - _wald_statistic(self._covariance, upper @ axes, upper @ qty)
        if np.isnan(statistic):  # the interactions cannot be tested, though the term may be
            return self._adjusted(classical, own @ axes, own @ qty)
        f = max(statistic, 0.0) / classical.df
        p_value = float(special.fdtrc(classical.df, self._covariance.df, f))
        if self._adjustment is not None:
            shared = upper @ self._covariance.between(axes)
            own = own - np.linalg.solve(shared @ upper.T, shared @ own.T).T @ upper
        return self._adjusted(classical._replace(f=f, p_value=p_value), own @ axes, own @ qty)

    def _adjusted(self, test: FTest, axes: Array, qty: Array, null: Array | float = 0.0) -> FTest:
        """Replace the p-value by one that allows for selection, if there is an adjustment."""
        if self._adjustment is None or np.isnan(test.p_value):
            return test
        return test._replace(p_value=self._adjustment.p_value(axes, qty, null))

    def _added_axes(self, columns: Indices) -> tuple[Array, Array]:
        """Return the axes that these parameters add to all the others, and `qty` along them."""
        solution = self._solution
        positions = np.full(solution.layout.n_parameters, -1)
        positions[solution.kept] = np.arange(solution.rank)
        own = positions[columns][positions[columns] >= 0]
        if len(own) > max(solution.rank / 2, _WIDE_TERM):
            others = solution.in_sweep_order(np.delete(np.arange(len(positions)), columns))
            rest = GramSchmidtSelection(
                solution.coordinates[:, others], _entry_noise(solution).take(others)
            ).axes
            axes = np.linalg.qr(rest.T, mode="complete")[0][:, len(rest) :].T
            return axes, self.without_rounding(axes @ self._qty)
        aliases = solution.aliases
        norms = np.sqrt(solution.moments.squares[solution.kept[own]])
        returning = aliases.coefs[:, own] * norms
        returning[np.isin(aliases.aliased, columns)] = 0.0
        # Other aliased columns come back in. Only what they cannot replace can be tested.
        weights = _null_space(returning[returning.any(axis=1)], aliases.precision) * norms
        directions = weights @ solution.inverse_root[:, own].T
        values = weights @ solution.estimates[self._target, own]
        return _orthonormal(directions, self.without_rounding(values, directions))

    @property
    def _qty(self) -> Array:
        return self._solution.coordinates[:, self._solution.layout.n_design + self._target]

    def without_rounding(self, values: Array, directions: Array | None = None) -> Array:
        """Set to 0 the values that are only a perfect fit's rounding: their F would be infinite."""
        solution = self._solution
        if not solution.perfect[self._target]:
            return values
        floor = solution.perfect_floors[self._target]
        scale = 1 if directions is None else np.linalg.norm(directions, axis=1)
        return np.where(np.abs(values) > floor * scale, values, 0.0)

    def _test_coordinates(self, which: slice) -> FTest:
        """Test that a slice of `qty` is zero. Only a robust covariance needs its axes."""
        chosen = self.without_rounding(self._qty[which])
        robust = self._covariance.matrix is not None
        axes = np.eye(len(chosen), self._solution.rank if robust else 0, which.start)
        return self._f_test(axes, chosen)

    def _f_test(self, axes: Array, qty: Array) -> FTest:
        """Test that `qty`, which is given along some orthonormal axes, has mean zero."""
        df = len(qty)
        covariance = self._covariance
        sum_sq = float(qty @ qty)
        if covariance.matrix is None or not df:
            return self.of_sums(df, sum_sq)
        f = _wald_statistic(covariance, axes, qty) / df
        return FTest(df, sum_sq, f, float(special.fdtrc(df, covariance.df, f)))


def _orthonormal(directions: Array, values: Array) -> tuple[Array, Array]:
    """Rewrite `directions @ x == values` as `axes @ x == qty`, with orthonormal axes."""
    if not len(values):
        return directions, values
    lengths = np.linalg.norm(directions, axis=1)
    axes, triangle = np.linalg.qr(directions.T / lengths)
    return axes.T, np.linalg.solve(triangle.T, values / lengths)


def _wald_statistic(covariance: Covariance, axes: Array, qty: Array) -> float:
    """Return Wald's χ², or NaN unless the covariance on the axes is clearly positive definite."""
    if len(axes) > covariance.most_restrictions or covariance.rests_on_unknown(axes).any():
        return np.nan
    matrix = covariance.between(axes)
    if not np.isfinite(largest := np.abs(matrix).sum(axis=1).max()):
        return np.nan
    terms = np.einsum("ij,ij,j->i", axes, axes, covariance.scales**2).max()
    # Cholesky's method gets through this exactly if every eigenvalue is above the rounding.
    lowered = matrix.copy()
    lowered[np.diag_indices(len(axes))] -= max(RESOLVED * largest, RESOLUTION * terms)
    if count_positive_pivots(lowered) < len(axes) or (lower := cholesky(matrix)) is None:
        return np.nan
    standardized = solve_lower(lower, qty)
    return float(standardized @ standardized)


def estimable(solution: Solution, weights: Array) -> Mask:
    """Tell which linear functions of the parameters do not depend on what was dropped."""
    aliases = solution.aliases
    kept = weights[:, aliases.kept]
    aliased = weights[:, aliases.aliased]
    size = np.abs(kept) @ np.abs(aliases.coefs).T + np.abs(aliased)
    agrees = np.abs(kept @ aliases.coefs.T - aliased) <= aliases.precision * size
    return np.asarray(agrees.all(axis=1))


def independent_restrictions(weights: Array, values: Array) -> Indices:
    """Return the positions of rows that imply all the others. A contradiction is an error."""
    largest = np.abs(weights).max(axis=0)
    scaled = weights * reciprocal(largest, largest > 0)
    lengths = np.linalg.norm(scaled, axis=1)
    if not lengths.all():
        raise ValueError("Every row of L needs a weight other than 0.")
    scaled = scaled / lengths[:, None]
    values = values / lengths
    triangle, order = linalg.qr(scaled.T, mode="r", pivoting=True)
    chosen = np.sort(order[: np.count_nonzero(np.abs(triangle.diagonal()) > RESOLVED)])
    implied = np.linalg.lstsq(scaled[chosen].T, scaled.T, rcond=None)[0].T @ values[chosen]
    mismatch = np.abs(implied - values).max()
    if len(chosen) < len(values) and mismatch > AGREEMENT * np.abs(values).max():
        raise ValueError("The rows of L are dependent, and their values contradict each other.")
    return chosen.astype(np.intp)


def _entry_noise(solution: Solution) -> Noise:
    """Return noise levels under which the columns have the fit's rank in any order."""
    noise = solution.noise
    if not solution.reordered:
        return noise
    # The fit's coordinates hold nothing beyond its rank, and in any direction that they do
    # hold, some kept column has this much.
    thresholds = noise.tolerated
    thresholds[solution.kept] = noise.levels[solution.kept] / (4 * np.sqrt(solution.rank))
    return Noise.of_thresholds(thresholds)


def _null_space(vectors: Array, precision: float = AGREEMENT) -> Array:
    """Return orthonormal rows that are orthogonal to these."""
    if not len(vectors):
        return np.eye(vectors.shape[1])
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    _, singular, axes = np.linalg.svd(units, full_matrices=len(units) < units.shape[1])
    remaining: Array = axes[np.count_nonzero(singular > precision * singular[0]) :]
    return remaining
