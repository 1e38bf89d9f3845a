"""Diagnostics of the training rows: added-variable regressions, and tests of the residuals.

The tests are those of Breusch and Pagan (1979) as Koenker (1981) studentised it, of Ramsey (1969),
of Jarque and Bera (1980), and of Durbin and Watson. Each returns a statistic and its p-value.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from sweepreg._inference.meat import Meat, scale_rows
from sweepreg._inference.observations import blocks_of
from sweepreg._inference.residuals import RowStatistics
from sweepreg._model import Fit, fit_rows, two_sided
from sweepreg._numerics import Array, Indices, Mask, ratio, row_squares
from sweepreg._numerics.tolerances import DEFAULT_TOL
from sweepreg._reduce import Rows

UNDEFINED = (np.nan, np.nan)

# A vector whose norm is below this share of what it was computed from is only rounding.
_NEGLIGIBLE = 1e-10
# From this many observations on, R's dwtest uses the normal approximation.
_FEWEST_FOR_NORMAL = 100
# For `_chance_of_negative`. The trapezoidal rule converges geometrically, here to rounding.
_STEP = 0.1
_NODES = np.arange(_STEP / 2, 40, _STEP)


class AddedVariable(NamedTuple):
    """The regression of the target on a feature, each less its fit on the other columns.

    By the theorem of Frisch, Waugh (1933) and Lovell (1963), it has the slope and the residuals of
    the model with that feature.
    """

    shown: Mask
    """The rows of positive weight. The two arrays have only those."""
    feature_residuals: Array
    target_residuals: Array
    slope: float
    t: float
    p_value: float


def added_parameter(statistics: RowStatistics, target: int, parameter: int) -> AddedVariable | None:
    """Return the regression for a column of the model, or None if it is aliased."""
    fit, rows = statistics.fit, statistics.rows
    solution = fit.solution
    if parameter not in solution.kept:
        return None
    # Of all directions in the model, only this one is orthogonal to every other column.
    direction = solution.inverse_root[:, solution.kept.tolist().index(parameter)]
    multiples = direction @ solution.whitener / (direction @ direction)
    blocks = blocks_of(len(rows), fit, rows)
    x = np.concatenate([solution.rebase(rows, index)[0] @ multiples for index in blocks])
    y = statistics.residuals_to_test(target) + solution.parameters()[target, parameter] * x
    return _line(x, y, statistics.weights, fit.n - fit.rank)


def added_candidate(statistics: RowStatistics, target: int, values: Array) -> AddedVariable | None:
    """Return the regression for another column, or None if the model explains it.

    Rows whose value is NaN are left out.
    """
    fit, rows = statistics.fit, statistics.rows
    weights = np.where(np.isnan(values), 0.0, statistics.weights)
    column = np.where(weights > 0, values, 0).astype(np.float64)
    auxiliary, own_rows = _regress(fit, rows, column[:, None], weights)
    solution = auxiliary.solution
    moments = auxiliary.given_moments
    # As in a fit, whole numbers are taken to be exact.
    is_whole = (column == np.rint(column)).all()
    rounding = 0.0 if is_whole else np.finfo(values.dtype).eps * moments.raw_norms[-1]
    if solution.rss[0] ** 0.5 <= max(DEFAULT_TOL * moments.spreads(True)[-1], rounding):
        return None
    y = statistics.residuals_to_test(target)
    if (weights != statistics.weights).any():
        y = _residuals_of(*_regress(fit, rows, y[:, None], weights))[:, 0]
    x = _residuals_of(auxiliary, own_rows)[:, 0]
    return _line(x, y, weights, auxiliary.n - auxiliary.rank - 1)


def _line(x: Array, y: Array, weights: Array, df: float) -> AddedVariable:
    """Fit a weighted line through the origin, and test its slope."""
    shown = weights > 0
    x = x[shown]
    y = y[shown]
    weights = weights[shown]
    squares = weights @ x**2
    slope = weights @ (x * y) / squares
    sigma2 = weights @ (y - slope * x) ** 2 / df if df > 0 else np.nan
    t = ratio(slope, np.sqrt(sigma2 / squares))
    return AddedVariable(shown, x, y, float(slope), float(t), float(two_sided(t, df)))


def breusch_pagan(statistics: RowStatistics, target: int) -> tuple[float, float]:
    """Test for unequal variance, by n R² of the squared residuals on the columns and a constant."""
    fit, rows = statistics.fit, statistics.rows
    counts = statistics.counts
    squares = _unit_residuals(statistics, target) ** 2 - 1
    total = counts @ squares**2
    auxiliary, _ = _regress(fit, rows, squares[:, None], counts, not fit.spans_constant)
    df = auxiliary.rank - 1
    if not df or total <= _NEGLIGIBLE**2 * fit.n:
        return UNDEFINED
    statistic = fit.n * max(float(1 - auxiliary.solution.rss[0] / total), 0.0)
    return statistic, float(special.chdtrc(df, statistic))


def reset(statistics: RowStatistics, target: int) -> tuple[float, float]:
    """Test for curvature, by the F of adding the square and the cube of the fitted values."""
    fit, rows = statistics.fit, statistics.rows
    residuals = statistics.residuals_to_test(target)
    weights = statistics.weights
    roots = np.sqrt(weights)
    observed = np.where(weights > 0, rows.observed[:, target], 0).astype(np.float64)
    mean = np.average(observed, weights=weights)
    # The mean comes off first, since a fitted value with a large offset would round.
    centred = np.where(weights > 0, observed - mean - residuals, 0.0)
    centred -= np.average(centred, weights=weights)
    if np.linalg.norm(roots * centred) <= _NEGLIGIBLE * fit.solution.rss[target] ** 0.5:
        return UNDEFINED
    # Beside the model's columns, these span what the plain powers do.
    factor = centred if fit.spans_constant else observed - residuals
    centred = centred / np.abs(centred).max()
    square = factor / np.abs(factor).max() * centred
    powers = np.array([square, square * centred])
    powers /= np.sqrt(row_squares(powers * roots))[:, None]

    left = _residuals_of(*_regress(fit, rows, powers.T, weights))
    axes, lengths, _ = np.linalg.svd(left * roots[:, None], full_matrices=False)
    axes = axes[:, lengths > _NEGLIGIBLE]
    df = axes.shape[1]
    df_resid = fit.estimates.df_resid[target] - df
    if not df or df_resid <= 0:
        return UNDEFINED
    weighted = roots * residuals
    qty = weighted @ axes
    f = float(ratio(row_squares(qty) / df, row_squares(weighted - axes @ qty) / df_resid))
    return f, special.fdtrc(df, df_resid, f)


def jarque_bera(statistics: RowStatistics, target: int) -> tuple[float, float]:
    """Test whether the residuals have the skewness and kurtosis of a normal distribution."""
    n = statistics.counts.sum()
    shares = statistics.counts / n
    values = _unit_residuals(statistics, target)
    values -= shares @ values
    squares = values**2
    if (variance := shares @ squares) <= _NEGLIGIBLE**2:
        return UNDEFINED
    skewness = shares @ (squares * values) / variance**1.5
    kurtosis = shares @ squares**2 / variance**2
    statistic = n / 6 * (skewness**2 + (kurtosis - 3) ** 2 / 4)
    return statistic, special.chdtrc(2, statistic)


def _unit_residuals(statistics: RowStatistics, target: int) -> Array:
    """Return the weighted residuals, scaled to a mean square of 1 so that no power overflows."""
    values = statistics.residuals_to_test(target) * np.sqrt(statistics.precisions)
    return np.asarray(values / np.sqrt(np.average(values**2, weights=statistics.counts)))


def durbin_watson(statistics: RowStatistics, target: int) -> tuple[float, float]:
    """Test for positive serial correlation.

    The statistic is `e'Ae / e'e`, where `A = D'D` and D takes first differences. Its distribution
    depends on the eigenvalues of A in the space of the residuals.
    """
    fit, rows = statistics.fit, statistics.rows
    counts = statistics.counts
    if (counts != np.rint(counts)).any():
        return UNDEFINED
    is_exact = fit.n < _FEWEST_FOR_NORMAL
    # A third repeat of a row adds only zeros to the first and second differences.
    repeats = counts if is_exact else np.minimum(counts, 2)
    order = np.arange(len(rows)).repeat(repeats.astype(np.intp))
    roots = np.sqrt(statistics.precisions)
    values = statistics.residuals_to_test(target) * roots
    statistic = float(row_squares(np.diff(values[order])) / (counts @ values**2))
    if fit.n - fit.rank < 2:
        return statistic, np.nan
    if is_exact:
        return statistic, _chance_of_negative(_eigenvalues(fit, rows, order, roots) - statistic)
    if fit.fixed_effects.rank:  # the moments would need the dummies' columns of Q
        return statistic, np.nan
    mean, variance = _mean_and_variance(fit, rows, order, roots)
    return statistic, special.ndtr((statistic - mean) / variance**0.5)


def _eigenvalues(fit: Fit, rows: Rows, order: Indices, roots: Array) -> Array:
    """Return the eigenvalues of Durbin and Watson's A in the space of the residuals."""
    columns = fit.solution.locate(rows, order)[0] * roots[order, None]
    dummies = fit.fixed_effects.dummies(rows, order) * roots[order, None]
    columns = np.hstack([columns, dummies / np.linalg.norm(roots)])
    differences = np.diff(np.linalg.svd(columns)[0][:, fit.rank :], axis=0)
    return np.linalg.eigvalsh(differences.T @ differences)


def _chance_of_negative(multiples: Array) -> float:
    """Return the chance that these multiples of independent χ²(1) add up to less than 0.

    This inverts the moment generating function along a line near its saddle point (Rice, 1980),
    where nothing cancels. So a tiny chance keeps its digits.
    """
    if multiples.min() >= 0:
        return 0.0
    multiples = multiples / -multiples.min()  # which puts the poles at 0 and 1
    points = np.linspace(0, 1, 101)[1:-1]
    heights = -np.log1p(np.outer(points, multiples)).sum(axis=1) / 2 - np.log(points)
    saddle = points[heights.argmin()]
    width = min(saddle, 1 - saddle)
    t = width * np.sinh(_NODES)
    slopes = np.outer(t, multiples / (1 + saddle * multiples))
    moduli = np.exp(-np.log1p(slopes**2).sum(axis=1) / 4) / np.hypot(1, t / saddle)
    phases = np.arctan(slopes).sum(axis=1) / 2 + np.arctan(t / saddle)
    integral = _STEP * width * np.cosh(_NODES) @ (moduli * np.cos(phases))
    return min(float(np.exp(heights.min()) * integral / np.pi), 1.0)


def _mean_and_variance(fit: Fit, rows: Rows, order: Indices, roots: Array) -> tuple[float, float]:
    """Return the null moments of the Durbin-Watson statistic, from `Q'AQ` and the norm of `AQ`."""
    first = Meat(fit.solution)
    second = Meat(fit.solution)
    for block in blocks_of(len(order), fit, rows):
        # Repeating the two end rows makes the second differences those of A.
        index = order.take(np.arange(block.start - 1, block.stop + 1), mode="clip")
        design = scale_rows(fit.solution.rebase(rows, index)[0], roots[index])
        differences: Any = design[1:] - design[:-1]
        first.add(differences[1:])
        second.add(differences[1:] - differences[:-1])
    form = first.in_coordinates()[0]
    total = 2 * (fit.n - 1) - form.trace()
    squares = 2 * (3 * fit.n - 4) - 2 * second.in_coordinates()[0].trace() + row_squares(form).sum()
    df = fit.n - fit.rank
    return total / df, 2 * (squares - total**2 / df) / (df * (df + 2))


def _regress(
    fit: Fit, rows: Rows, targets: Array, weights: Array, add_constant: bool = False
) -> tuple[Fit, Rows]:
    """Regress other targets on the model's columns. Return that fit, and its demeaned rows."""
    # Aliased columns are left out, or other targets could change the verdict on them.
    first = fit.layout.features.start
    if fit.solution.rank < fit.layout.n_parameters:
        columns = rows.select(np.sort(fit.solution.kept)[first:] - first)
    else:
        columns = rows
    own_weights = None if (weights == 1).all() else weights
    intercept = rows.intercept or add_constant
    new = Rows(columns.X, targets, own_weights, intercept, columns.epsilon)
    settings = fit.settings._replace(tol=0.0, fit_intercept=intercept)
    new, fixed_effects = fit.fixed_effects.refit(rows, new)
    return fit_rows(new, settings, fixed_effects), new


def _residuals_of(fit: Fit, rows: Rows) -> Array:
    blocks = blocks_of(len(rows), fit, rows)
    return np.concatenate([fit.solution.rebase(rows, index)[1] for index in blocks])
