"""Least squares under a constraint: minimum-norm coefficients, or non-negative ones.

The minimum-norm solution lies in the row space of the features, and differs from the sweep's by
a vector in the null space (Lawson and Hanson, 1974, chapters 13 and 14). Solving in the row space
keeps more digits, but can miss the fit. Moving in the null space is always safe.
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
from sweepreg._numerics.tolerances import ERROR_BUDGET
from sweepreg._solve.factorization import LEAST_PIVOT
from sweepreg._solve.noise import NOISE_MARGIN, inherited_noise, perfect_floor
from sweepreg._solve.solution import Solution

# No alias is known to be exact, so the fitted values may move by this share of the residual.
_MAX_FIT_CHANGE = 1e-5
# An equation that uses less than this share of that allowance is not penalised.
_HARMLESS_SHARE = 1e-4


def minimum_norm_fit(solution: Solution) -> tuple[Array, Array]:
    """Return the parameters, a row for each target, and the RSS. The norm omits the intercept."""
    layout = solution.layout
    if solution.reordered or solution.marginal.any():
        allowed = _MAX_FIT_CHANGE * np.sqrt(solution.rss) + solution.perfect_floors
        parameters = _when_rank_is_unclear(solution, allowed)
    else:
        parameters = _when_rank_is_clear(solution, solution.noise.max_inherited[layout.targets])
    remainder = solution.remainder
    strays = parameters[:, layout.features] @ remainder[:, layout.features].T
    change = (strays * (strays - 2 * remainder[:, layout.targets].T)).sum(axis=1)
    return parameters, np.maximum(solution.rss + change, 0) * ~solution.perfect


def _when_rank_is_clear(solution: Solution, allowed: Array) -> Array:
    """Use the null space if the aliases are few and no digits cancel, else the row space."""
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
    is_exact = aliases.residuals <= NOISE_MARGIN * solution.noise.float64[aliases.aliased]
    return _off_null_space(solution, shortest, allowed, np.flatnonzero(is_exact & ~involved))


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
        # If the plain solution moves the fit too far, the equations that do it are penalised by
        # their errors. If that is not enough, all are.
        costs = np.ones(len(aliased))
        full_costs = np.hypot(1, length / (limit or 1.0) * inexactness)
        for harmless in (_HARMLESS_SHARE * limit, -1, -1):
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
    """Return the minimum-norm parameters from the coordinates, or None if they miss the fit."""
    layout = solution.layout
    # The first coordinate is the mean, which the intercept takes care of.
    features = solution.coordinates[layout.features.start :, layout.features]
    targets = solution.coordinates[layout.features.start :, layout.targets].T
    coefs, missed = shortest_solution(features, targets, solution.moments.norms[layout.features])
    missed += row_squares(coefs @ solution.remainder[:, layout.features].T)
    return solution.with_intercept(coefs) if (np.sqrt(missed) <= allowed).all() else None


def shortest_solution(features: Array, targets: Array, norms: Array) -> tuple[Array, Array]:
    """Solve `coefs @ features.T == targets` with minimum norm. Also return a bound on the RSS."""
    coefs = _shortest_by_cholesky(features, targets)
    if coefs is None:
        coefs = shortest_by_qr(features, targets.T).T
    missed = row_squares(targets - coefs @ features.T) + row_squares(coefs * (EPSILON * norms))
    return coefs, missed


def _shortest_by_cholesky(features: Array, targets: Array) -> Array | None:
    """Solve the normal equations of the second kind, and refine. None if ill-conditioned."""
    products = features @ features.T
    if (lower := cholesky(products)) is None:
        return None
    whitener = invert_lower(lower)
    growth = row_squares(whitener * np.sqrt(products.diagonal())).max(initial=1.0)
    if not growth * LEAST_PIVOT < 1:
        return None
    coefs = np.zeros((len(targets), features.shape[1]))
    for _ in range(2 if EPSILON * growth <= ERROR_BUDGET else 4):
        coefs += (targets - coefs @ features.T) @ whitener.T @ whitener @ features
    return coefs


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
    levels = noise.pivoting_levels[layout.features]
    scales = reciprocal(spreads, spreads > levels)
    standardised = features * scales
    coefs = scales * np.array([_nnls(standardised, y, levels * scales) for y in targets])
    rss = root.unreached + ((targets - coefs @ features.T) ** 2).sum(axis=1)
    inherited = inherited_noise(coefs, noise.float64[layout.features])
    floors = perfect_floor(
        noise.float64[layout.targets], inherited, noise.max_inherited[layout.targets]
    )
    return coefs, rss * (rss > floors**2)


def _nnls(features: Array, target: Array, levels: Array) -> Array:
    coefs = np.zeros(features.shape[1])
    if not target.any():
        return coefs
    scale = np.linalg.norm(target)
    target = target / scale
    steps = 30 * sum(features.shape)
    # A full set of dummies sums to rounding, which huge coefficients could fit. A further row
    # penalises each coefficient by the most that its noise could take off the residual.
    penalised = np.vstack([features, levels])
    residual = 1.0
    for _ in range(2):
        coefs = nnls(penalised, np.append(target, -residual), maxiter=steps)[0]
        residual = float(np.linalg.norm(target - features @ coefs))
    if (support := coefs > 0).any():
        coefs[support] = nnls(features[:, support], target, maxiter=steps)[0]
    return np.asarray(scale * coefs)
