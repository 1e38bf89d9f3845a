"""A feature and a target, each less what a model's other columns explain of it.

By the theorem of Frisch, Waugh (1933) and Lovell (1963), the line through them has the slope and
the residuals of the model with that feature.
"""

from typing import NamedTuple

import numpy as np

from sweepreg._inference.auxiliary import Residuals, regress, residuals_of
from sweepreg._inference.observations import blocks_of
from sweepreg._model import Fit, two_sided
from sweepreg._numerics import Array, Mask, ratio
from sweepreg._numerics.tolerances import DOUBTFUL
from sweepreg._reduce import Rows


class AddedVariable(NamedTuple):
    shown: Mask
    """The rows that count. The two arrays have only those."""
    feature_residuals: Array
    target_residuals: Array
    slope: float
    t: float
    p_value: float


def of_parameter(
    fit: Fit, rows: Rows, residuals: Residuals, target: int, parameter: int
) -> AddedVariable | None:
    """None means that the column is aliased."""
    solution = fit.solution
    if parameter not in solution.kept:
        return None
    # Of all directions in the model, only this one is orthogonal to every other column.
    direction = solution.inverse_root[:, solution.kept.tolist().index(parameter)]
    multiples = direction @ solution.whitener / (direction @ direction)
    blocks = blocks_of(len(rows), fit, rows)
    x = np.concatenate([solution.rebase(rows, index)[0] @ multiples for index in blocks])
    y = _errors(fit, residuals, target) + solution.parameters()[target, parameter] * x
    return _line(x, y, residuals.weights, fit.n - fit.rank)


def of_candidate(
    fit: Fit, rows: Rows, residuals: Residuals, target: int, values: Array
) -> AddedVariable | None:
    """Rows whose value is NaN are left out. None means that the model explains the values."""
    weights = np.where(np.isnan(values), 0.0, residuals.weights)
    column = np.where(weights > 0, values, 0).astype(np.float64)
    auxiliary, own_rows = regress(fit, rows, column[:, None], weights)
    solution = auxiliary.solution
    moments = own_rows.unabsorbed or solution.moments
    # As in a fit, whole numbers are taken to be exact.
    is_whole = (column == np.rint(column)).all()
    rounding = 0.0 if is_whole else np.finfo(values.dtype).eps * moments.raw_norms[-1]
    if solution.rss[0] ** 0.5 <= max(DOUBTFUL * moments.spreads(True)[-1], rounding):
        return None
    y = _errors(fit, residuals, target)
    if (weights != residuals.weights).any():
        y = residuals_of(*regress(fit, rows, y[:, None], weights))[:, 0]
    x = residuals_of(auxiliary, own_rows)[:, 0]
    return _line(x, y, weights, auxiliary.n - auxiliary.rank - 1)


def _errors(fit: Fit, residuals: Residuals, target: int) -> Array:
    """A perfect fit's residuals are rounding, in which no trend may be found."""
    return np.asarray(residuals.values[:, target] * (fit.solution.rss[target] > 0))


def _line(x: Array, y: Array, weights: Array, df: float) -> AddedVariable:
    shown = weights > 0
    x = x[shown]
    y = y[shown]
    weights = weights[shown]
    squares = weights @ x**2
    slope = weights @ (x * y) / squares
    sigma2 = weights @ (y - slope * x) ** 2 / df if df > 0 else np.nan
    t = ratio(slope, np.sqrt(sigma2 / squares))
    return AddedVariable(shown, x, y, float(slope), float(t), float(two_sided(t, df)))
