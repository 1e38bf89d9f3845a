"""Coefficients under a constraint: the shortest of those that fit best, or non-negative ones.

They lie in the row space of the features, and differ from the sweep's by a vector in the null
space (Lawson and Hanson, 1974, chapters 13 and 14). The first way keeps more digits, but can
miss the fit. The second knows which terms of an alias are only rounding, and is always safe.
"""

import numpy as np
from scipy.optimize import nnls

from sweepreg._numerics import (
    EPSILON,
    Array,
    Indices,
    cholesky,
    invert_lower,
    reciprocal,
    row_squares,
    shortest_by_qr,
)
from sweepreg._numerics.tolerances import CLEAR_CUT, DEFAULT_TOL, ERROR_BUDGET
from sweepreg._solve.factorization import LEAST_PIVOT
from sweepreg._solve.noise import inherited_noise, perfect_floor
from sweepreg._solve.solution import Solution


def minimum_norm_fit(solution: Solution) -> tuple[Array, Array]:
    """Return the parameters, a row for each target, and the RSS. The intercept has no length."""
    layout = solution.layout
    # The fitted values may move by this much, since no alias is known to be exact.
    if solution.reordered or solution.marginal.any():
        allowed = DEFAULT_TOL**0.5 * np.sqrt(solution.rss) + solution.perfect_floors
        parameters = _when_rank_is_unclear(solution, allowed)
    else:
        parameters = _when_rank_is_clear(solution, solution.noise.visible[layout.targets])
    remainder = solution.remainder
    strays = parameters[:, layout.features] @ remainder[:, layout.features].T
    change = (strays * (strays - 2 * remainder[:, layout.targets].T)).sum(axis=1)
    return parameters, np.maximum(solution.rss + change, 0) * ~solution.perfect


def _when_rank_is_clear(solution: Solution, allowed: Array) -> Array:
    """A few aliases are quickest by their equations, unless that cancels digits."""
    swept = solution.parameters()
    if len(solution.aliased) <= solution.rank:
        shorter = _off_null_space(solution, swept, allowed)
        before, after = np.abs([swept, shorter])[:, :, solution.layout.features].max(axis=2)
        if (EPSILON * before <= ERROR_BUDGET * after).all():
            return shorter
    shortest = _in_row_space(solution, allowed)
    return _off_null_space(solution, swept, allowed) if shortest is None else shortest


def _when_rank_is_unclear(solution: Solution, allowed: Array) -> Array:
    shortest = _in_row_space(solution, allowed)
    if shortest is None:
        return _off_null_space(solution, solution.parameters(), allowed)
    # The rounding of huge coefficients has leaked into exact aliases, such as a dummy trap.
    aliases = solution.aliases
    involved = aliases.coefs[:, solution.marginal].any(axis=1)
    is_exact = ~involved & (
        aliases.residuals <= CLEAR_CUT * solution.noise.float64[aliases.aliased]
    )
    return _off_null_space(solution, shortest, allowed, is_exact.nonzero()[0])


def _off_null_space(
    solution: Solution, start: Array, allowed: Array, which: slice | Indices = slice(None)
) -> Array:
    """Move along some aliases' equations, which leaves identified coefficients as they are."""
    aliases = solution.aliases
    aliased = aliases.aliased[which]
    coefs = aliases.coefs[which]
    norms = solution.moments.norms
    first = solution.layout.features.start
    terms = norms[aliased] + np.abs(coefs) @ norms[aliases.kept]
    inexactness = aliases.residuals[which] + EPSILON * terms
    parameters = start.copy()
    for given, result, limit in zip(start, parameters, allowed, strict=True):
        on_kept = given[aliases.kept] + given[aliased] @ coefs
        if not (length := np.abs(on_kept[first:]).max(initial=0.0)) or not len(aliased):
            continue
        # If the plain solution moves the fit too far, the equations that do it are charged for
        # their errors. If that is not enough, all are.
        costs = np.ones(len(aliased))
        full_costs = np.hypot(1, length / (limit or 1.0) * inexactness)
        for harmless in (limit / CLEAR_CUT**2, -1, -1):
            shares = _ridge(coefs[:, first:].T / costs, on_kept[first:]) / costs
            moves = np.abs(shares - given[aliased]) * inexactness
            if np.linalg.norm(moves) <= limit * solution.rank**0.5:
                result[aliased] = shares
                result[aliases.kept] = on_kept - shares @ coefs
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
    """Solve the equations that the coordinates of the fit make. None if that misses the fit."""
    layout = solution.layout
    # The first coordinate is the mean, which the intercept takes care of.
    features = solution.coordinates[layout.features.start :, layout.features]
    targets = solution.coordinates[layout.features.start :, layout.targets].T
    coefs, missed = shortest_solution(features, targets, solution.moments.norms[layout.features])
    missed += row_squares(coefs @ solution.remainder[:, layout.features].T)
    return solution.with_intercept(coefs) if (np.sqrt(missed) <= allowed).all() else None


def shortest_solution(features: Array, targets: Array, norms: Array) -> tuple[Array, Array]:
    """Return the coefficients, and the square of what they may miss each target by."""
    coefs = _shortest(features, targets)
    missed = row_squares(targets - coefs @ features.T) + row_squares(coefs * (EPSILON * norms))
    return coefs, missed


def _shortest(features: Array, targets: Array) -> Array:
    """Solve `coefs @ features.T == targets` by the products of the rows, or else by QR."""
    products = features @ features.T
    if (lower := cholesky(products)) is not None:
        whitener = invert_lower(lower)
        growth = row_squares(whitener * np.sqrt(products.diagonal())).max(initial=1.0)
        if growth * LEAST_PIVOT < 1:
            coefs = np.zeros((len(targets), features.shape[1]))
            for _ in range(2 if EPSILON * growth <= ERROR_BUDGET else 4):
                coefs += (targets - coefs @ features.T) @ whitener.T @ whitener @ features
            return coefs
    return shortest_by_qr(features, targets.T).T


def nonnegative_fit(solution: Solution) -> tuple[Array, Array]:
    """Return the features' coefficients, a row for each target, and the RSS."""
    layout = solution.layout
    noise = solution.noise
    root = solution.square_root()
    # The first coordinate is the mean, which the intercept takes care of.
    centred = root.matrix[layout.features.start :]
    features = centred[:, layout.features]
    targets = centred[:, layout.targets].T
    spreads = solution.moments.spreads(layout.intercept)[layout.features]
    scales = reciprocal(spreads, spreads > noise.pivoting_levels[layout.features])
    standardised = features * scales
    levels = noise.pivoting_levels[layout.features] * scales

    coefs = (
        np.array([_nonnegative_least_squares(standardised, target, levels) for target in targets])
        * scales
    )
    rss = root.unreached + ((targets - coefs @ features.T) ** 2).sum(axis=1)
    inherited = inherited_noise(coefs, noise.float64[layout.features])
    floors = perfect_floor(noise.float64[layout.targets], inherited, noise.visible[layout.targets])
    return coefs, rss * (rss > floors**2)


def _nonnegative_least_squares(features: Array, target: Array, levels: Array) -> Array:
    coefs = np.zeros(features.shape[1])
    if not target.any():
        return coefs
    scale = np.linalg.norm(target)
    target = target / scale
    steps = 30 * sum(features.shape)
    # A full set of dummies sums to rounding, which huge coefficients could fit. A further row
    # charges each coefficient the most that its noise could take off the residual.
    charged = np.vstack([features, levels])
    residual = 1.0
    for _ in range(2):
        coefs = nnls(charged, np.append(target, -residual), maxiter=steps)[0]
        residual = float(np.linalg.norm(target - features @ coefs))
    if (support := coefs > 0).any():
        coefs[support] = nnls(features[:, support], target, maxiter=steps)[0]
    return np.asarray(scale * coefs)
