"""Diagnostics by auxiliary regressions: added variables, and tests of the residuals.

By the theorem of Frisch, Waugh (1933) and Lovell (1963), the line through them has the slope and
the residuals of the model with that feature.

They are those of Breusch and Pagan (1979) as Koenker (1981) studentised it, of Ramsey (1969), and
of Jarque and Bera (1980).

The statistic is `e'Ae / e'e`, where `A = D'D` and D takes first differences. Its distribution
depends on the eigenvalues of A in the space of the residuals.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from sweepreg._inference.meat import Meat, scale_rows
from sweepreg._inference.observations import (
    Observations,
    are_training_rows,
    blocks_of,
    not_training_rows,
)
from sweepreg._model import Fit, fit_rows, two_sided
from sweepreg._numerics import Array, Indices, Mask, ratio, row_squares, sum_over
from sweepreg._numerics.tolerances import DEFAULT_TOL
from sweepreg._reduce import Rows

UNDEFINED = (np.nan, np.nan)

# From this many observations on, R's dwtest uses the normal approximation.
_FEWEST_FOR_NORMAL = 100
# The trapezoidal rule converges geometrically here, and these nodes take it to rounding.
_STEP = 0.1
_NODES = np.arange(_STEP / 2, 40, _STEP)


class Residuals(NamedTuple):
    """Each row stands for `counts` observations of the given `precisions`. Both may be 0."""

    values: Array
    counts: Array
    precisions: Array

    @property
    def weights(self) -> Array:
        return np.asarray(self.counts * self.precisions)

    def of_target(self, target: int) -> "Residuals":
        return self._replace(values=self.values[:, target])


def training_residuals(fit: Fit, rows: Rows, purpose: str) -> Residuals:
    """Return them for every target, with 0 in rows of no weight. Other rows are refused."""
    fit.require_least_squares(purpose)
    found = Residuals(np.empty(rows.Y.shape, order="F"), np.empty(len(rows)), np.empty(len(rows)))

    def fill(index: slice) -> Array:
        block = Observations(fit, rows, index)
        found.values[index] = block.residuals
        found.counts[index] = block.counts
        found.precisions[index] = block.precisions
        return block.checksums()

    checksums = sum_over(fill, blocks_of(len(rows), fit, rows), rows.n_jobs)
    if not are_training_rows(fit, rows, checksums):
        raise not_training_rows(purpose, fit, rows)
    found.values[found.counts == 0] = 0.0
    return found


def regress(
    fit: Fit, rows: Rows, targets: Array, weights: Array, add_constant: bool = False
) -> tuple[Fit, Rows]:
    """Fit other targets, with any weights. Also returns the rows as that fit reads them."""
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


def residuals_of(fit: Fit, rows: Rows) -> Array:
    blocks = blocks_of(len(rows), fit, rows)
    return np.concatenate([fit.solution.rebase(rows, index)[1] for index in blocks])


class AddedVariable(NamedTuple):
    shown: Mask
    """The rows that count. The two arrays have only those."""
    feature_residuals: Array
    target_residuals: Array
    slope: float
    t: float
    p_value: float


def added_parameter(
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


def added_candidate(
    fit: Fit, rows: Rows, residuals: Residuals, target: int, values: Array
) -> AddedVariable | None:
    """Rows whose value is NaN are left out. None means that the model explains the values."""
    weights = np.where(np.isnan(values), 0.0, residuals.weights)
    column = np.where(weights > 0, values, 0).astype(np.float64)
    auxiliary, own_rows = regress(fit, rows, column[:, None], weights)
    solution = auxiliary.solution
    moments = auxiliary.given_moments
    # As in a fit, whole numbers are taken to be exact.
    is_whole = (column == np.rint(column)).all()
    rounding = 0.0 if is_whole else np.finfo(values.dtype).eps * moments.raw_norms[-1]
    if solution.rss[0] ** 0.5 <= max(DEFAULT_TOL * moments.spreads(True)[-1], rounding):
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


def breusch_pagan(fit: Fit, rows: Rows, residuals: Residuals) -> tuple[float, float]:
    """It is n times the R² of the squared residuals on the model's columns and a constant."""
    counts = residuals.counts
    squares = _unit_residuals(residuals) ** 2 - 1
    total = counts @ squares**2
    auxiliary, _ = regress(fit, rows, squares[:, None], counts, not fit.spans_constant)
    df = auxiliary.rank - 1
    if not df or total <= DEFAULT_TOL**2 * fit.n:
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
    if np.linalg.norm(roots * centred) <= DEFAULT_TOL * fit.solution.rss[target] ** 0.5:
        return UNDEFINED
    # Beside the model's columns, these span what the plain powers do.
    factor = centred if fit.spans_constant else observed - residuals.values
    centred = centred / np.abs(centred).max()
    square = factor / np.abs(factor).max() * centred
    powers = np.array([square, square * centred])
    powers /= np.sqrt(row_squares(powers * roots))[:, None]

    left = residuals_of(*regress(fit, rows, powers.T, weights))
    axes, lengths, _ = np.linalg.svd(left * roots[:, None], full_matrices=False)
    axes = axes[:, lengths > DEFAULT_TOL]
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
    if (variance := shares @ squares) <= DEFAULT_TOL**2:
        return UNDEFINED
    skewness = shares @ (squares * values) / variance**1.5
    kurtosis = shares @ squares**2 / variance**2
    statistic = n / 6 * (skewness**2 + (kurtosis - 3) ** 2 / 4)
    return statistic, special.chdtrc(2, statistic)


def _unit_residuals(residuals: Residuals) -> Array:
    """Weigh them, and scale them to a mean square of 1, so that no power overflows."""
    values = residuals.values * np.sqrt(residuals.precisions)
    return np.asarray(values / np.sqrt(np.average(values**2, weights=residuals.counts)))


def durbin_watson(fit: Fit, rows: Rows, residuals: Residuals) -> tuple[float, float]:
    counts = residuals.counts
    if (counts != np.rint(counts)).any():
        return UNDEFINED
    is_exact = fit.n < _FEWEST_FOR_NORMAL
    # A third repeat of a row adds only zeros to the first and second differences.
    repeats = counts if is_exact else np.minimum(counts, 2)
    order = np.arange(len(rows)).repeat(repeats.astype(np.intp))
    roots = np.sqrt(residuals.precisions)
    values = residuals.values * roots
    statistic = float(row_squares(np.diff(values[order])) / (counts @ values**2))
    if fit.n - fit.rank < 2 or (fit.absorbs and not is_exact):
        return statistic, np.nan
    if is_exact:
        return statistic, _chance_of_negative(_eigenvalues(fit, rows, order, roots) - statistic)
    mean, variance = _mean_and_variance(fit, rows, order, roots)
    return statistic, special.ndtr((statistic - mean) / variance**0.5)


def _eigenvalues(fit: Fit, rows: Rows, order: Indices, roots: Array) -> Array:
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
    """With Q for the model's orthonormal columns, these need only `Q'AQ` and the norm of `AQ`."""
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
