"""Tests of one target's residuals. Each returns a statistic and its p-value, or NaN for both.

They are those of Breusch and Pagan (1979) as Koenker (1981) studentised it, of Ramsey (1969), and
of Jarque and Bera (1980).
"""

import numpy as np
from scipy import special

from sweepreg._inference.auxiliary import Residuals, regress, residuals_of, spans_constant
from sweepreg._model import Fit
from sweepreg._numerics import Array, ratio, row_squares
from sweepreg._numerics.tolerances import DOUBTFUL
from sweepreg._reduce import Rows

UNDEFINED = (np.nan, np.nan)


def breusch_pagan(fit: Fit, rows: Rows, residuals: Residuals) -> tuple[float, float]:
    """It is n times the R² of the squared residuals on the model's columns and a constant."""
    counts = residuals.counts
    squares = _unit_residuals(residuals) ** 2 - 1
    total = counts @ squares**2
    auxiliary, _ = regress(fit, rows, squares[:, None], counts, not spans_constant(fit))
    df = auxiliary.rank - 1
    if not df or total <= DOUBTFUL**2 * fit.n:
        return UNDEFINED
    statistic = fit.n * max(float(1 - auxiliary.solution.rss[0] / total), 0.0)
    return statistic, float(special.chdtrc(df, statistic))


def reset(fit: Fit, rows: Rows, residuals: Residuals, target: int) -> tuple[float, float]:
    """It is the F of adding the square and the cube of the fitted values."""
    weights = residuals.weights
    roots = np.sqrt(weights)
    observed = np.where(weights > 0, rows.observed[:, target], 0).astype(np.float64)
    mean = np.average(observed, weights=weights)
    # The mean comes off first, since a fitted value with a large offset would round.
    centred = np.where(weights > 0, observed - mean - residuals.values, 0.0)
    centred -= np.average(centred, weights=weights)
    if np.linalg.norm(roots * centred) <= DOUBTFUL * fit.solution.rss[target] ** 0.5:
        return UNDEFINED
    # Beside the model's columns, these span what the plain powers do.
    factor = centred if spans_constant(fit) else observed - residuals.values
    centred = centred / np.abs(centred).max()
    square = factor / np.abs(factor).max() * centred
    powers = np.array([square, square * centred])
    powers /= np.sqrt(row_squares(powers * roots))[:, None]

    left = residuals_of(*regress(fit, rows, powers.T, weights))
    axes, lengths, _ = np.linalg.svd(left * roots[:, None], full_matrices=False)
    axes = axes[:, lengths > DOUBTFUL]
    df = axes.shape[1]
    df_resid = fit.estimates.df_resid[target] - df
    if not df or df_resid <= 0:
        return UNDEFINED
    weighted = roots * residuals.values
    effects = weighted @ axes
    f = float(ratio(row_squares(effects) / df, row_squares(weighted - axes @ effects) / df_resid))
    return f, special.fdtrc(df, df_resid, f)


def jarque_bera(residuals: Residuals) -> tuple[float, float]:
    n = residuals.counts.sum()
    shares = residuals.counts / n
    values = _unit_residuals(residuals)
    values -= shares @ values
    squares = values**2
    if (variance := shares @ squares) <= DOUBTFUL**2:
        return UNDEFINED
    skewness = shares @ (squares * values) / variance**1.5
    kurtosis = shares @ squares**2 / variance**2
    statistic = n / 6 * (skewness**2 + (kurtosis - 3) ** 2 / 4)
    return statistic, special.chdtrc(2, statistic)


def _unit_residuals(residuals: Residuals) -> Array:
    """Weigh them, and scale them to a mean square of 1, so that no power overflows."""
    values = residuals.values * np.sqrt(residuals.precisions)
    return np.asarray(values / np.sqrt(np.average(values**2, weights=residuals.counts)))
