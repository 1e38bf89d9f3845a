"""Variances under a given covariance: of linear functions, of fitted values, and leverages."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse, special

from sweepreg._inference.forms import congruence, dense_forms, sparse_forms
from sweepreg._inference.observations import Observations, blocks_of
from sweepreg._model import Fit
from sweepreg._numerics import EPSILON, Array, Mask, cached_property, row_squares
from sweepreg._numerics.tolerances import ERROR_BUDGET, RESOLUTION, RESOLVED
from sweepreg._reduce import Rows, row_blocks
from sweepreg._solve import Solution

# A robust variance below this share of the classical one comes of residuals that are rounding.
_LEAST_ROBUST_SHARE = 1e-24
# A leverage this near to 1 is taken as 1 if its row has no residual.
_NEARLY_ONE = 1e-10
# One this near is taken as 1 in any case, since 1 - leverage is then only rounding.
_LEVERAGE_ROUNDING = 1e-13


@dataclass(frozen=True)
class Covariance:
    """The covariance of `qty`. `directions` are the coordinates of linear functions, as rows."""

    sigma2: float
    df: float
    """The degrees of freedom of t, and of the denominator of F."""
    matrix: Array | None = None
    """None stands for the classical covariance, `sigma2` times the identity."""
    unknown: Array | None = None
    """Directions along which the residuals say nothing of the variance.

    They are those of rows of leverage 1, or of combinations that rest on one cluster.
    """
    scales: Array = field(default_factory=lambda: np.empty(0))
    """The roots of the magnitudes that were summed into the diagonal of `matrix`."""
    most_restrictions: float = np.inf
    """How many restrictions can be tested at once, given the number of clusters."""

    def critical_t(self, level: float) -> float:
        return -float(special.stdtrit(self.df, (1 - level) / 2))

    def between(self, directions: Array) -> Array:
        """Return the functions' covariance matrix, with NaN where a variance is NaN."""
        covariance = congruence(directions, self.matrix)
        if self.matrix is None:
            covariance *= self.sigma2
        undefined = np.isnan(self.variances(directions))
        covariance[undefined] = np.nan
        covariance[:, undefined] = np.nan
        return covariance

    def variances(self, directions: Array) -> Array:
        """Return the functions' variances. One that is unknown, or only rounding, is NaN."""
        classical = self.sigma2 * row_squares(directions)
        if self.matrix is None:
            return classical
        variances = dense_forms(directions, self.matrix)
        rounding = _rounding(np.abs(directions) @ self.scales, classical)
        undefined = self.rests_on_unknown(directions) | (variances < rounding)
        return np.where(undefined, np.nan, variances)

    def rests_on_unknown(self, directions: Array) -> Mask:
        """Tell which functions have a component along a direction of `unknown` variance."""
        if self.unknown is None:
            return np.zeros(len(directions), dtype=bool)
        return _has_component(directions @ self.unknown.T, row_squares(directions))


def _rounding(scales: Array, classical: Array) -> Array:
    """Return the rounding error of robust variances, whose terms have the size `scales**2`."""
    return np.asarray(np.maximum(RESOLUTION * scales**2, _LEAST_ROBUST_SHARE * classical))


def _has_component(components: Array, squared_norms: Array) -> Mask:
    return row_squares(components) > EPSILON * squared_norms


class RowVariances:
    """The variances of fitted values, for the blocks of one pass over `n_rows` rows.

    `Covariance.variances` defines them. Whitening would fill sparse rows in, so for those the
    covariance is taken to the basis, where a row's quadratic form has few terms. Any row in which
    these cancel too far is left to the definition.
    """

    def __init__(self, solution: Solution, covariance: Covariance, n_rows: int) -> None:
        self._solution = solution
        self._covariance = covariance
        # Taking the covariance to the basis costs as much as whitening `rank` rows.
        self._are_few = n_rows < solution.rank

    def of(self, block: Observations, ceilings: Array | float = np.inf) -> Array:
        """Return a block's variances. Their distances below any `ceilings` are accurate too."""
        design = block.design
        if isinstance(design, np.ndarray) or self._are_few:
            return self._covariance.variances(block.coordinates)
        variances, is_doubtful = self._from_nonzeros(design, ceilings)
        if len(doubtful := np.flatnonzero(is_doubtful)):
            for index in row_blocks(len(doubtful), self._solution.rank, fewest_rows=256):
                coordinates = self._solution.whiten(design[doubtful[index]])
                variances[doubtful[index]] = self._covariance.variances(coordinates)
        return variances

    def _from_nonzeros(
        self, design: sparse.csr_array, ceilings: Array | float
    ) -> tuple[Array, Mask]:
        """Return the variances of sparse rows, and which of them may be inaccurate."""
        covariance = self._covariance
        squares, least = _forms_and_least_accurate(design, self._identity)
        is_doubtful = squares < least
        classical = covariance.sigma2 * squares
        if covariance.matrix is None:
            variances, least = classical, covariance.sigma2 * least
        else:
            variances, least = _forms_and_least_accurate(design, self._matrix)
            least = np.maximum(least, _rounding(abs(design) @ self._scales, classical))
        if covariance.unknown is not None and len(covariance.unknown):
            for index in row_blocks(len(squares), len(covariance.unknown), fewest_rows=256):
                is_unknown = _has_component(design[index] @ self._unknown, squares[index])
                variances[index][is_unknown] = np.nan
        return variances, is_doubtful | (np.minimum(variances, ceilings - variances) < least)

    # The identity and the covariance's fields, in the basis.

    @cached_property
    def _identity(self) -> Array:
        return congruence(self._solution.whitener.T)

    @cached_property
    def _matrix(self) -> Array:
        return congruence(self._solution.whitener.T, self._covariance.matrix)

    @cached_property
    def _scales(self) -> Array:
        return np.asarray(self._covariance.scales @ np.abs(self._solution.whitener))

    @cached_property
    def _unknown(self) -> Array:
        return np.asarray(self._solution.whitener.T @ np.asarray(self._covariance.unknown).T)


def _forms_and_least_accurate(design: sparse.csr_array, matrix: Array) -> tuple[Array, Array]:
    """Return each row's quadratic form, and the least value that cancellation leaves accurate."""
    terms = (abs(design) @ np.sqrt(np.abs(matrix.diagonal()))) ** 2
    return sparse_forms(design, matrix), EPSILON / ERROR_BUDGET * terms


def fitted_with_variances(
    fit: Fit, rows: Rows, target: int, covariance: Covariance
) -> tuple[Array, Array]:
    """Return the fitted values and their variances, with the aliased columns dropped.

    The rows' targets must be zero.
    """
    fitted = np.empty(len(rows))
    variances = np.empty(len(rows))
    row_variances = RowVariances(fit.solution, covariance, len(rows))
    for index in blocks_of(len(rows), fit, rows):
        block = Observations(fit, rows, index)
        fitted[index] = -block.residuals[:, target]
        variances[index] = row_variances.of(block)
    return fitted, variances + covariance.sigma2 * fit.fixed_effects.variances(rows)


class Leverages:
    """The diagonal of the hat matrix: each row's precision times its variance for sigma = 1."""

    def __init__(self, fit: Fit, rows: Rows) -> None:
        self._variances = RowVariances(fit.solution, Covariance(1.0, np.inf), len(rows))
        self._absorbed = fit.fixed_effects.variances(rows)
        self._magnitudes = fit.solution.factorization.magnitudes[-rows.layout.n_targets :]

    def of(self, block: Observations, index: slice) -> Array:
        """Return those of the block at `index`, exactly 1 where the fit interpolates a row."""
        precisions = block.precisions
        with np.errstate(divide="ignore"):  # 1 - leverage is a divisor, and so needs its digits
            variances = self._variances.of(block, ceilings=1 / precisions)
        leverages = precisions * np.where(precisions > 0, variances + self._absorbed[index], 0.0)
        if len(near := np.flatnonzero(np.abs(1 - leverages) < _NEARLY_ONE)):
            # A gross outlier comes as close to 1, but is left with a residual.
            rounding = RESOLVED * np.sqrt(self._magnitudes / precisions[near, None])
            fitted_exactly = (np.abs(block.residuals[near]) <= rounding).all(axis=1)
            leverages[near[fitted_exactly | (leverages[near] > 1 - _LEVERAGE_ROUNDING)]] = 1.0
        return leverages
