"""Of all coefficients that fit equally well, the shortest.

They lie in the row space of the features, and differ from the sweep's by a vector in the null
space (Lawson and Hanson, 1974, chapters 13 and 14). The first keeps more digits where the rank
is clear-cut. The second knows which terms of an alias are only rounding, and is always safe.
"""

import numpy as np

from sweepreg._numerics import EPSILON, Array, invert_lower, row_squares
from sweepreg._numerics.tolerances import CLEAR_CUT, DOUBTFUL, ERROR_BUDGET
from sweepreg._reduce import Rows
from sweepreg._solve.solution import Solution
from sweepreg._solve.solver import solve_rows


def minimum_norm_fit(solution: Solution) -> tuple[Array, Array]:
    """Return the parameters, a row for each target, and the RSS. The intercept has no length."""
    layout = solution.layout
    # The fitted values may move by this much, since no alias is known to be exact.
    allowed = solution.noise.visible[layout.targets]
    if is_unclear := solution.reordered or solution.marginal.any():
        allowed = DOUBTFUL**0.5 * np.sqrt(solution.rss) + solution.perfect_floors
    few = len(solution.aliased) <= solution.rank
    parameters = _off_null_space(solution, allowed) if few else None
    if _is_cancelled(solution, parameters) and not is_unclear:
        in_row_space = _in_row_space(solution, allowed)
        parameters = parameters if in_row_space is None else in_row_space
    if parameters is None:
        parameters = _off_null_space(solution, allowed)
    remainder = solution.remainder
    strays = parameters[:, layout.features] @ remainder[:, layout.features].T
    change = (strays * (strays - 2 * remainder[:, layout.targets].T)).sum(axis=1)
    return parameters, np.maximum(solution.rss + change, 0) * ~solution.perfect


def _off_null_space(solution: Solution, allowed: Array) -> Array:
    """Move along the aliases' equations, which leaves identified coefficients as they are."""
    aliases = solution.aliases
    norms = solution.moments.norms
    first = solution.layout.features.start
    terms = norms[aliases.aliased] + np.abs(aliases.coefs) @ norms[aliases.kept]
    inexactness = aliases.residuals + EPSILON * terms
    parameters = solution.parameters()
    for target, estimates in enumerate(solution.estimates):
        if not (length := np.abs(estimates[first:]).max(initial=0.0)):
            continue
        # If the plain solution moves the fit too far, the equations that do it are charged for
        # their errors. If that is not enough, all are.
        costs = np.ones(len(inexactness))
        full_costs = np.hypot(1, length / (allowed[target] or 1.0) * inexactness)
        for harmless in (allowed[target] / CLEAR_CUT**2, -1, -1):
            shares = _ridge(aliases.coefs[:, first:].T / costs, estimates[first:]) / costs
            moves = np.abs(shares) * inexactness
            if np.linalg.norm(moves) <= allowed[target] * solution.rank**0.5:
                parameters[target, aliases.aliased] = shares
                parameters[target, aliases.kept] -= shares @ aliases.coefs
                break
            costs = np.where(moves > harmless, full_costs, costs)
    return parameters


def _ridge(matrix: Array, target: Array) -> Array:
    """Minimise `|target - matrix @ u|² + |u|²`, by QR on whichever side is shorter."""
    n_rows, n_columns = matrix.shape
    is_tall = n_columns <= n_rows
    tall = matrix if is_tall else matrix.T
    axes, upper = np.linalg.qr(np.vstack([tall, np.eye(tall.shape[1])]))
    axes = axes[: len(tall)]
    inverse = invert_lower(upper.T)
    return np.asarray((target @ axes) @ inverse if is_tall else axes @ (inverse @ target))


def _in_row_space(solution: Solution, allowed: Array) -> Array | None:
    """Solve by a sweep of the products of the rows. None if that misses the fit."""
    layout = solution.layout
    # The first coordinate is the mean, which the intercept takes care of.
    features = solution.coordinates[layout.features.start :, layout.features]
    targets = solution.coordinates[layout.features.start :, layout.targets].T
    coefs = np.zeros((layout.n_targets, layout.n_features))
    if len(features):
        zeros = np.zeros((layout.n_features, 1))
        dual = solve_rows(Rows(features.T, zeros, None, False, np.zeros(len(features))), tol=0.0)
        if dual.rank < len(features):
            return None
        inverse_root = dual.inverse_root[:, np.argsort(dual.kept)]
        for _ in range(2 if dual.factorization.basis is None else 4):
            coefs += (targets - coefs @ features.T) @ inverse_root.T @ inverse_root @ features
    missed = row_squares(targets - coefs @ features.T)
    missed += row_squares(coefs @ solution.remainder[:, layout.features].T)
    missed += row_squares(coefs * (EPSILON * solution.moments.norms[layout.features]))
    return solution.with_intercept(coefs) if (np.sqrt(missed) <= allowed).all() else None


def _is_cancelled(solution: Solution, shorter: Array | None) -> bool:
    """Tell whether so much was taken off the sweep's coefficients that digits went with it."""
    if shorter is None:
        return True
    features = solution.layout.features
    before = np.abs(solution.parameters()[:, features]).max(axis=1)
    return bool((EPSILON * before > ERROR_BUDGET * np.abs(shorter[:, features]).max(axis=1)).any())
