"""Of all coefficients that fit equally well, the shortest. Finding it is a regression too."""

import numpy as np

from sweepreg._numerics import EPSILON, Array, reciprocal, row_squares
from sweepreg._numerics.tolerances import ERROR_BUDGET, SAME_ROWS
from sweepreg._reduce import Rows
from sweepreg._solve.solution import Solution
from sweepreg._solve.solver import solve_rows


def minimum_norm_fit(solution: Solution) -> tuple[Array, Array]:
    """Return the parameters, a row for each target, and the RSS. The intercept has no length."""
    layout = solution.layout
    if len(solution.aliased) <= solution.rank and not solution.reordered:
        parameters = _off_null_space(solution)
        if parameters is not None:
            return parameters, solution.rss

    # The first coordinate is the mean, which the intercept takes care of.
    system = solution.coordinates[layout.features.start :]
    features = system[:, layout.features]
    targets = system[:, layout.targets].T
    remainder = solution.remainder
    if len(remainder) and solution.marginal.any():
        features, targets = _holding_fitted_values(solution, features, targets)
    coefs = _in_row_space(features, targets)[:, : layout.n_features]
    strays = coefs @ remainder[:, layout.features].T
    change = (strays * (strays - 2 * remainder[:, layout.targets].T)).sum(axis=1)
    return solution.with_intercept(coefs), np.maximum(solution.rss + change, 0) * ~solution.perfect


def _holding_fitted_values(
    solution: Solution, features: Array, targets: Array
) -> tuple[Array, Array]:
    """Add the equations that what aliased columns have of their own adds up to next to nothing.

    On smooth data the coefficients are so large that it would otherwise change the fit. Each
    equation has a slack variable, which counts toward the length.
    """
    layout = solution.layout
    remainder = solution.remainder[:, layout.features]
    lengths = np.sqrt(row_squares(solution.parameters()[:, layout.features]))
    allowed = SAME_ROWS * np.sqrt(solution.rss) + solution.perfect_floors
    if not lengths.any():
        return features, targets
    price = (allowed[lengths > 0] / lengths[lengths > 0]).min()
    count = len(remainder)
    slack = np.vstack([np.zeros((len(features), count)), price * np.eye(count)])
    equations = np.hstack([np.vstack([features, remainder]), slack])
    return equations, np.hstack([targets, np.zeros((len(targets), count))])


def _off_null_space(solution: Solution) -> Array | None:
    """Project, which leaves identified coefficients as they are. None if digits would cancel."""
    null = solution.aliases.null_vectors()
    involved = solution.aliases.involved
    involved[: solution.layout.features.start] = False
    if solution.marginal[involved[solution.kept]].any():
        return None
    parameters = solution.parameters()
    projection = _regress(parameters[:, involved].T, null[:, involved].T)
    shorter: Array = parameters - projection.estimates @ null[projection.kept]
    before = np.sqrt(row_squares(parameters[:, involved]))
    after = np.sqrt(row_squares(shorter[:, involved]))
    cancels = EPSILON * before > ERROR_BUDGET * after
    return None if cancels.any() or projection.rank < len(null) else shorter


def _in_row_space(features: Array, targets: Array, rescaled: bool = False) -> Array:
    """Solve `features @ coefs == target` for each target, by a sweep of the rows' products."""
    coefs = np.zeros((len(targets), features.shape[1]))
    if not len(features):
        return coefs
    dual = _regress(np.zeros((features.shape[1], 1)), features.T)
    spanning = (
        features if dual.rank == len(features) and not dual.reordered else features[dual.kept]
    )
    for _ in range(2 if dual.factorization.basis is None else 4):
        missing = targets[:, dual.kept] - coefs @ spanning.T
        coefs += (missing @ dual.inverse_root.T) @ dual.inverse_root @ spanning
    if dual.rank < len(features) and not rescaled:
        # Columns in units too small to register above must still do their part.
        norms = np.sqrt(row_squares(features.T))
        scales = reciprocal(norms, norms > 0)
        coefs += scales * _in_row_space(features * scales, targets - coefs @ features.T, True)
    return coefs


def _regress(Y: Array, X: Array) -> Solution:
    rows = Rows(X, Y, weights=None, intercept=False, epsilon=np.zeros(X.shape[1]))
    return solve_rows(rows, tol=0.0)
