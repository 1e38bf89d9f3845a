"""Non-negative least squares: Lawson and Hanson's active set, moved by sweeps."""

from __future__ import annotations

import numpy as np

from sweepreg._numerics.arrays import Array, reciprocal
from sweepreg._solve.solution import Solution
from sweepreg._solve.tableau import Tableau

# A gain below this share of the RSS is rounding.
_NO_GAIN = 1e-26


def nonnegative(solution: Solution, tol: float, target: int) -> tuple[Array, float, int]:
    """Return one target's parameters, its RSS, and how many parameters are free."""
    layout, moments = solution.layout, solution.moments
    tableau = Tableau.from_solution(solution, tol, layout.model_columns(target))
    is_feature = np.zeros(layout.n_parameters + 1, dtype=bool)
    is_feature[layout.features] = True
    feasible, norms = tableau.coefficients()[0], np.sqrt(tableau.pivots()[0])
    seen = set()

    while rss := tableau.errors().rss[0]:
        slopes, pivots = tableau.products_with_target()[0], tableau.pivots()[0]
        promising = is_feature & (slopes > np.sqrt(pivots) * (_NO_GAIN * rss) ** 0.5)
        promising &= ~tableau.swept[0] & (pivots > tableau.floors()[0] ** 2)
        # The steepest, not the greatest gain: near a perfect fit, all gains tie.
        best = int((slopes * reciprocal(norms, promising)).argmax())
        if not (promising.any() and tableau.enter(best)[0]):
            break
        feasible = _restore_signs(tableau, feasible, is_feature)
        # In exact arithmetic no set of columns comes up twice.
        if (state := np.flatnonzero(tableau.swept).tobytes()) in seen:
            break
        seen.add(state)

    parameters = feasible[:-1]
    if layout.intercept:
        shifts = parameters[1:] @ moments.shift[layout.features]
        parameters[0] += moments.shift[layout.n_design + target] - shifts
    errors = tableau.errors()
    return parameters, float(errors.rss[0]), int(errors.rank[0])


def _restore_signs(tableau: Tableau, feasible: Array, is_feature: Array) -> Array:
    """Move towards the fit on the swept columns, sweeping out each that reaches zero."""
    while True:
        fit: Array = tableau.coefficients()[0]
        negative = np.flatnonzero(is_feature & (fit < 0))
        if not len(negative):
            return fit
        shares = feasible[negative] / (feasible[negative] - fit[negative])
        feasible = feasible + shares.min() * (fit - feasible)
        blocking = int(negative[shares.argmin()])
        feasible[blocking] = 0.0
        tableau.leave(blocking)
