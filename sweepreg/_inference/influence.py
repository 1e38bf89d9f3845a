"""Leave-one-out diagnostics in closed form (Cook, 1977; Belsley, Kuh and Welsch, 1980)."""

from typing import NamedTuple

import numpy as np

from sweepreg._design import Numeric
from sweepreg._inference.observations import Observations, are_training_rows, blocks_of
from sweepreg._inference.row_forms import RowForms
from sweepreg._model import Fit, fitted_values
from sweepreg._numerics import Array, ratio, sum_over
from sweepreg._reduce import Rows


class RowStatistics(NamedTuple):
    residuals: Array
    leverages: Array
    precisions: Array
    are_training_rows: bool


def row_statistics(fit: Fit, rows: Rows) -> RowStatistics:
    residuals = np.empty(rows.Y.shape)
    leverages = np.empty(len(rows))
    precisions = np.empty(len(rows))
    forms = RowForms(fit.solution, rows=rows)

    def fill(index: slice) -> Array:
        block = Observations(fit, rows, index)
        residuals[index] = block.residuals
        leverages[index] = block.leverages(forms)
        precisions[index] = block.precisions
        return block.checksums()

    checksums = sum_over(fill, blocks_of(len(rows), fit, rows), rows.n_jobs)
    if fit.departs_from_sweep:
        columns = Numeric(rows.X, rows.epsilon, None, False)
        residuals = rows.Y - fitted_values(fit, columns, fit.estimates.parameters)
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
