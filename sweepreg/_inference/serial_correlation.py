"""The test of Durbin and Watson (1950, 1971) against positive serial correlation.

The statistic is `e'Ae / e'e`, where `A = D'D` and D takes first differences. Its distribution
depends on the eigenvalues of A in the space of the residuals.
"""

from typing import Any

import numpy as np
from scipy import special

from sweepreg._inference.assumptions import UNDEFINED
from sweepreg._inference.auxiliary import Residuals
from sweepreg._inference.meat import Meat, scale_rows
from sweepreg._inference.observations import blocks_of
from sweepreg._model import Fit, WithinRows
from sweepreg._numerics import Array, Indices, row_squares
from sweepreg._reduce import Rows

# From this many observations on, R's dwtest uses the normal approximation.
_FEWEST_FOR_NORMAL = 100
# The trapezoidal rule converges geometrically here, and these nodes take it to rounding.
_STEP = 0.1
_NODES = np.arange(_STEP / 2, 40, _STEP)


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
    if fit.n - fit.rank < 2 or (fit.parts and not is_exact):
        return statistic, np.nan
    if is_exact:
        return statistic, _chance_of_negative(_eigenvalues(fit, rows, order, roots) - statistic)
    mean, variance = _mean_and_variance(fit, rows, order, roots)
    return statistic, special.ndtr((statistic - mean) / variance**0.5)


def _eigenvalues(fit: Fit, rows: Rows, order: Indices, roots: Array) -> Array:
    columns = fit.solution.locate(rows, order)[0] * roots[order, None]
    if isinstance(rows, WithinRows):
        dummies = rows.groups.indicators(order).toarray() * roots[order, None]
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
