"""Which columns that were dropped in doubt have an unmistakable effect on a target.

By size alone, rounding cannot be told from tiny units or tiny differences. So the doubtful
columns are all added to the model, and thinned out by backward elimination (Efroymson, 1960).
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from sweepreg._numerics import Array, Indices, Mask, invert_lower, row_squares
from sweepreg._numerics.tolerances import (
    DOUBTFUL,
    EFFECT_P_VALUE,
    EFFECT_SHARE,
    ERROR_BUDGET,
    RESOLUTION,
    RESOLVED,
)
from sweepreg._solve.gram_schmidt import Leftmost
from sweepreg._solve.noise import Noise, alias_floor, inherited_noise
from sweepreg._solve.solution import Solution, residual_df


def columns_to_trust(solution: Solution, unweighted: Callable[[], Solution] | None) -> Mask | None:
    """Return the columns whose noise level must fall for those with an effect to be kept.

    `unweighted` solves the same rows without their weights, if there are any.
    """
    noise = solution.noise
    # Below this, float64 predictions would be left with fewer than four digits.
    usable = np.maximum(noise.rounding, RESOLVED / RESOLUTION * noise.arithmetic)
    doubtful = solution.aliased[solution.leftovers > usable[solution.aliased]]
    if not len(doubtful) or solution.perfect.all():
        return None
    residuals = solution.leftovers[solution.aliased.searchsorted(doubtful)]
    coefs = solution.shifted_coefs(doubtful)
    floors = alias_floor(usable[doubtful], inherited_noise(coefs, usable[solution.kept]))
    eligible = np.flatnonzero(residuals > floors)
    if len(eligible) and solution.marginal.any():
        # The tail of a spectrum that fades without a gap is not one column's own.
        along_marginal = solution.coordinates[np.ix_(solution.marginal, doubtful[eligible])]
        eligible = eligible[residuals[eligible] ** 2 > row_squares(along_marginal.T)]
    if not len(eligible):
        return None

    effective = eligible[_with_effect(solution, doubtful[eligible], floors[eligible])]
    is_dust = noise.dust[doubtful[effective]] > 0
    if is_dust.any() and _follows_pca(solution if unweighted is None else unweighted()):
        effective = effective[~is_dust]
    if not len(effective):
        return None
    trusted = np.zeros(solution.layout.width, dtype=bool)
    trusted[doubtful[effective]] = True
    shares = (
        np.abs(coefs[effective]) * noise.pivoting_levels[solution.kept] / residuals[effective, None]
    )
    trusted[solution.kept] = (shares > 0.5 / np.sqrt(max(solution.rank, 1))).any(axis=0)
    return trusted


def rounding_costs_fit(solution: Solution) -> bool:
    """Tell whether aliased float32 columns may hold part of the fit, blurred by rounding."""
    noise = solution.noise
    if not (noise.is_float32[solution.aliased] & (solution.leftovers > 0)).any():
        return False
    # Typical rounding is half of its bound.
    rounding = inherited_noise(solution.shifted_estimates, noise.rounding[solution.kept] / 2)
    return bool((rounding**2 > noise.affordable(solution.rss)).any() or solution.marginal.any())


def _follows_pca(solution: Solution) -> bool:
    """Tell whether two or more features are centred and orthogonal, to within rounding.

    No tiny units come through such a rotation. And its rounding does show effects: after
    dummies it is a function of the cell, and so stands in for an interaction.
    """
    moments = solution.moments
    kept = solution.kept[solution.layout.features.start :]
    unexplained = (
        solution.residual_norms[solution.layout.features.start :] / moments.raw_norms[kept]
    )
    return bool(np.count_nonzero(unexplained**2 > 1 - DOUBTFUL) > 1)


def _with_effect(solution: Solution, columns: Indices, floors: Array) -> Indices:
    """Return the positions in `columns` of those that survive the elimination for some target."""
    remainder = solution.remainder
    independent = Leftmost(remainder[:, columns], Noise.of_thresholds(floors))
    df = residual_df(solution.products.n_rows, solution.rank + len(independent.kept))
    if df <= 0 or not len(independent.kept):
        return np.arange(0)
    # With unit columns, the inverse cannot overflow.
    upper = np.triu(independent.axes @ remainder[:, columns[independent.kept]])
    inverse_root = invert_lower((upper / np.sqrt(row_squares(upper.T))).T)
    least_f = special.stdtrit(df, EFFECT_P_VALUE / 2) ** 2
    least_gain = max(least_f / df, EFFECT_SHARE / (1 - EFFECT_SHARE))

    survivors = np.zeros(len(upper), dtype=bool)
    for target in np.flatnonzero(~solution.perfect):
        effects = independent.axes @ remainder[:, solution.layout.n_design + target]
        rss = solution.rss[target] - effects @ effects
        # The subtraction leaves rounding where the doubtful columns explain everything.
        rss = max(rss, ERROR_BUDGET * solution.rss[target])
        if effects @ effects >= least_gain * rss:
            survivors |= _eliminate(inverse_root.T.copy(), effects, least_gain * rss)
    return independent.kept[survivors]


def _eliminate(duals: Array, effects: Array, least_gain: float) -> Mask:
    """Remove the column that explains least, until each explains `least_gain` or more."""
    inside = np.ones(len(duals), dtype=bool)
    while inside.any():
        columns = np.flatnonzero(inside)
        gains = (duals[columns] @ effects) ** 2 / row_squares(duals[columns])
        if gains.min() >= least_gain:
            break
        weakest = columns[gains.argmin()]
        direction = duals[weakest] / np.linalg.norm(duals[weakest])
        duals -= np.outer(duals @ direction, direction)
        inside[weakest] = False
    return inside
