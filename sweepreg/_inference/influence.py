"""What each row does to the fit, in closed form."""

from typing import NamedTuple

import numpy as np

from sweepreg._design import Numeric
from sweepreg._inference.observations import Observations, blocks_of, is_training_tally
from sweepreg._model import Fit, fitted_values
from sweepreg._numerics import Array, ratio, sum_over
from sweepreg._reduce import Rows


class Placement(NamedTuple):
    """Where rows lie relative to a fit."""

    residuals: Array
    leverages: Array
    precisions: Array
    are_training_rows: bool


def place(fit: Fit, rows: Rows) -> Placement:
    residuals, (leverages, precisions) = np.empty(rows.Y.shape), np.empty((2, len(rows)))

    def fill(index: slice) -> Array:
        block = Observations(fit, rows, index)
        residuals[index], leverages[index] = block.residuals, block.whitened()[1]
        precisions[index] = block.precisions
        return block.tally()

    tally = sum_over(fill, blocks_of(len(rows), fit), rows.n_jobs)
    if fit.departs_from_sweep:
        columns = Numeric(rows.X, rows.epsilon, None, False)
        residuals = rows.Y - fitted_values(fit, columns, fit.estimates.parameters)
    return Placement(residuals, leverages, precisions, is_training_tally(fit, rows, tally))


def influence_measures(fit: Fit, placement: Placement, target: int) -> dict[str, Array]:
    """Return R's measures. They are NaN where they are 0/0, and for rows of zero weight."""
    residuals, sigma2 = placement.residuals[:, target], fit.estimates.sigma2[target]
    leverages = placement.leverages
    rest = np.where(leverages < 1, 1 - leverages, np.nan)
    standardized = _scaled(placement, target, sigma2) / np.sqrt(rest)
    df = fit.estimates.df_resid[target]
    without_row = np.maximum(df - standardized**2, 0) / (df - 1 if df > 1 else np.nan)
    studentized = ratio(standardized, np.sqrt(without_row))
    return {
        "leverage": leverages,
        "standardized": standardized,
        "studentized": studentized,
        "cooks_distance": ratio(standardized**2 * leverages / rest, fit.solution.rank),
        "dffits": studentized
        * np.sqrt(np.where(np.isinf(studentized) & (leverages == 0), np.nan, leverages) / rest),
        "loo_residual": residuals / rest,
    }


def standardized_errors(fit: Fit, placement: Placement, target: int) -> Array:
    """Scale the errors on rows that the fit has not seen to unit variance."""
    return np.asarray(
        _scaled(placement, target, fit.estimates.sigma2[target]) / np.sqrt(1 + placement.leverages)
    )


def _scaled(placement: Placement, target: int, sigma2: float) -> Array:
    precisions = np.where(placement.precisions > 0, placement.precisions, np.nan)
    scaled: Array = placement.residuals[:, target] * np.sqrt(precisions / (sigma2 or np.nan))
    return scaled
