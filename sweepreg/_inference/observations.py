"""Rows in the coordinates of a fit: residuals, leverage, influence, and whether they are its own.

Leave-one-out measures are in closed form (Cook, 1977; Belsley, Kuh and Welsch, 1980).
"""

from typing import NamedTuple

import numpy as np

from sweepreg._formula import ModelMatrix
from sweepreg._inference.forms import RowForms
from sweepreg._inference.meat import Meat, scale_rows
from sweepreg._model import Coefficients, Fit
from sweepreg._numerics import Array, Indices, cached_property, ratio, row_squares, sum_over
from sweepreg._numerics.tolerances import CLEAR_CUT, RESOLUTION, RESOLVED, SAME_ROWS
from sweepreg._reduce import Rows, block_type, raise_if_not_finite, row_blocks


class Observations:
    """A block of rows. Each stands for `counts` observations of the given `precisions`."""

    def __init__(self, fit: Fit, rows: Rows, index: slice | Indices) -> None:
        self._solution = fit.solution
        self._magnitudes = fit.solution.factorization.magnitudes[-rows.layout.n_targets :]
        self.design, self.residuals = fit.solution.rebase(rows, index)
        weights = np.ones(len(self.residuals)) if rows.weights is None else rows.weights[index]
        weights = weights.astype(np.float64, copy=False)
        self.weighted_residuals = self.residuals * weights[:, None]
        counted = (weights > 0) * 1.0
        is_frequency = fit.settings.weight_type == "frequency"
        self.counts = weights if is_frequency else counted
        self.precisions = counted if is_frequency else weights

    def leverages(self, forms: RowForms, absorbed: Array) -> Array:
        """Return them, exactly 1 where they should be. All blocks can share the `forms`.

        `absorbed` is the variance of each row's absorbed effects, over sigma².
        """
        if isinstance(self.design, np.ndarray):
            squares = row_squares(self.coordinates)
        else:
            squares, least = forms.at(self.design)
            # What is left of 1 gets divided by, so it needs its digits as well.
            rest = 1 - self.precisions * squares
            doubtful = (squares < least) | (rest < self.precisions * least)
            forms.redo(squares, self.design, doubtful, row_squares)
            squares[self.precisions == 0] = 0.0
        leverages: Array = self.precisions * (
            squares + np.where(self.precisions > 0, absorbed, 0.0)
        )
        if (near := np.flatnonzero(np.abs(1 - leverages) < CLEAR_CUT * RESOLVED)).size:
            # A gross outlier comes as close to 1, but is left with a residual.
            rounding = RESOLVED * np.sqrt(self._magnitudes / self.precisions[near, None])
            fitted_exactly = (np.abs(self.residuals[near]) <= rounding).all(axis=1)
            leverages[near[fitted_exactly | (leverages[near] > 1 - 10 * RESOLUTION)]] = 1.0
        return leverages

    def meat(self, multipliers: Array) -> Meat:
        """Return that of the scores which are these multiples of the rows."""
        meat = Meat(self._solution)
        if isinstance(self.design, np.ndarray):
            meat.add_whitened(self.coordinates * multipliers[:, None])
        else:
            meat.add(scale_rows(self.design, multipliers))
        return meat

    def checksums(self) -> Array:
        """Return the total weight, n, the RSS, `Q'1` and `Q'r`: known for the training rows."""
        weighted = self.weighted_residuals
        weights = self.counts * self.precisions
        squares = np.einsum("ij,ij->j", weighted, self.residuals)
        sums = self._solution.whiten(np.concatenate([weights[None], weighted.T]) @ self.design)
        return np.concatenate([[weights.sum(), self.counts.sum()], squares, sums.T.ravel()])

    @cached_property
    def coordinates(self) -> Array:
        coordinates = self._solution.whiten(self.design)
        coordinates[self.precisions == 0] = 0.0
        return coordinates


def blocks_of(count: int, fit: Fit, rows: Rows) -> list[slice]:
    """Cut `count` of the rows into blocks."""
    solution = fit.solution
    if solution.stays_sparse(rows):
        # Each block may bring a dense meat, which only many rows repay.
        return row_blocks(count, block_type(rows).width(rows), max(96 * solution.rank, 8192))
    return row_blocks(
        count, solution.layout.width, max(min(solution.rank + 1, 512), rows.fewest_rows)
    )


def are_training_rows(fit: Fit, rows: Rows, checksums: Array) -> bool:
    """Tell by their checksums whether these are the training rows. NaN among them is an error."""
    if not np.isfinite(checksums).all():
        raise_if_not_finite(rows)
    solution = fit.solution
    layout = rows.layout
    total_weight, n = checksums[:2]
    squares = checksums[2 : 2 + layout.n_targets]
    sums = checksums[2 + layout.n_targets :].reshape(solution.rank, layout.n_targets + 1)
    residual_norms = np.sqrt(solution.rss)
    slack = SAME_ROWS * residual_norms + CLEAR_CUT * solution.perfect_floors
    expected_weight = solution.moments.total_weight
    if layout.intercept:  # then the constant has a part in the first coordinate alone
        constant = np.zeros(solution.rank)
        constant[0] = expected_weight**0.5
    else:
        constant = solution.coordinates[:, layout.constant]
    return bool(
        abs(total_weight - expected_weight) <= SAME_ROWS * expected_weight
        and abs(n - fit.n) <= SAME_ROWS * fit.n
        and (np.abs(np.sqrt(squares) - residual_norms) <= slack).all()
        and (np.abs(sums[:, 0] - constant) <= SAME_ROWS * expected_weight**0.5).all()
        and (np.abs(sums[:, 1:]) <= slack).all()
    )


def weights_mismatch(fit: Fit, rows: Rows) -> str | None:
    """Say so if only one of the fit and the rows has weights, which fails the checksums too."""
    weights = fit.solution.moments.weights
    is_weighted = weights.log_sum != 0 or fit.solution.moments.total_weight != weights.n_rows
    if is_weighted and rows.weights is None:
        return "the model was fitted with weights, and no sample_weight was passed"
    if rows.weights is not None and len(rows) == weights.n_rows and not is_weighted:
        return "the model was fitted without weights, and sample_weight was passed"
    return None


def not_training_rows(purpose: str, fit: Fit, rows: Rows) -> ValueError:
    cause = weights_mismatch(fit, rows) or (
        "pass the same X, y and sample_weight as to fit. If a step cross-fits, as TargetEncoder "
        "does, its training output cannot be had again, so transform first, and then fit"
    )
    return ValueError(
        f"{purpose} needs the data that the model was fitted on, and these are other rows or "
        f"weights: {cause}."
    )


class RowStatistics(NamedTuple):
    residuals: Array
    leverages: Array
    precisions: Array
    are_training_rows: bool


def row_statistics(fit: Fit, rows: Rows) -> RowStatistics:
    residuals = np.empty(rows.Y.shape)
    leverages = np.empty(len(rows))
    precisions = np.empty(len(rows))
    forms = RowForms(fit.solution)
    absorbed = fit.fixed_effects.variances(rows)

    def fill(index: slice) -> Array:
        block = Observations(fit, rows, index)
        residuals[index] = block.residuals
        leverages[index] = block.leverages(forms, absorbed[index])
        precisions[index] = block.precisions
        return block.checksums()

    checksums = sum_over(fill, blocks_of(len(rows), fit, rows), rows.n_jobs)
    if fit.departs_from_sweep:
        columns = ModelMatrix(rows.X, rows.epsilon, None, False)
        parameters = fit.estimates.parameters
        own = Coefficients(parameters[:, fit.layout.features], fit.layout.intercepts(parameters))
        residuals = rows.Y - own.predict(columns)
    return RowStatistics(residuals, leverages, precisions, are_training_rows(fit, rows, checksums))


def influence_measures(fit: Fit, statistics: RowStatistics, target: int) -> dict[str, Array]:
    """Return R's measures. They are NaN where they are 0/0, and for rows of zero weight."""
    leverages = statistics.leverages
    rest = np.where(leverages < 1, 1 - leverages, np.nan)
    standardized = _scaled(fit, statistics, target) / np.sqrt(rest)
    df = fit.estimates.df_resid[target]
    without_row = np.maximum(df - standardized**2, 0) / (df - 1 if df > 1 else np.nan)
    studentized = ratio(standardized, np.sqrt(without_row))
    defined = np.where(np.isinf(studentized) & (leverages == 0), np.nan, leverages)
    return {
        "leverage": leverages,
        "standardized": standardized,
        "studentized": studentized,
        "cooks_distance": ratio(standardized**2 * leverages / rest, fit.rank),
        "dffits": studentized * np.sqrt(defined / rest),
        "loo_residual": statistics.residuals[:, target] / rest,
    }


def predictive_residuals(fit: Fit, statistics: RowStatistics, target: int) -> Array:
    """Scale the residuals of rows that the fit has not seen to unit variance."""
    return np.asarray(_scaled(fit, statistics, target) / np.sqrt(1 + statistics.leverages))


def _scaled(fit: Fit, statistics: RowStatistics, target: int) -> Array:
    precisions = np.where(statistics.precisions > 0, statistics.precisions, np.nan)
    sigma2 = fit.estimates.sigma2[target] or np.nan
    return np.asarray(statistics.residuals[:, target] * np.sqrt(precisions / sigma2))
