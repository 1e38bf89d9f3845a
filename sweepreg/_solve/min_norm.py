"""Of all coefficients that fit equally well, the shortest. Finding it is a regression too."""

from __future__ import annotations

import numpy as np

from sweepreg._numerics.arrays import Array, reciprocal, row_squares
from sweepreg._reduce.rows import Rows
from sweepreg._solve.solution import Solution
from sweepreg._solve.square_root import SquareRoot

# Where the rank is not clear-cut, standardised directions weaker than this are left out.
_CUT_OFF = 1e-6


def shortest(solution: Solution, parameters: Array) -> tuple[Array, Array]:
    """Return the parameters, a row for each target, and the RSS. The intercept has no length."""
    if len(solution.aliased) <= solution.rank:
        projected = _off_null_space(solution, parameters)
        if projected is not None:
            return projected, solution.rss
    layout, first = solution.layout, solution.layout.features.start
    # The first coordinate is the mean, which the intercept takes care of.
    features, targets = layout.features, layout.targets
    parameters, rss = np.zeros(parameters.shape), solution.rss
    if _rank_is_clear(solution):
        system = solution.coordinates[first:]
        parameters[:, first:] = _in_row_space(system[:, features], system[:, targets].T)
    else:
        root = SquareRoot.of(solution)
        whole = root.matrix[first:]
        system = _strong_directions(whole[:, features]) @ whole
        parameters[:, first:] = coefs = _in_row_space(system[:, features], system[:, targets].T)
        rss = root.unreached + row_squares(whole[:, targets].T - coefs @ whole[:, features].T)
    if layout.intercept:
        means = solution.moments.means
        parameters[:, 0] = means[layout.targets] - parameters[:, 1:] @ means[layout.features]
    return parameters, rss


def _off_null_space(solution: Solution, parameters: Array) -> Array | None:
    """Project, which leaves identified coefficients as they are. None if digits would cancel."""
    null, involved = solution.relations.null_vectors(), solution.relations.involved
    involved[: solution.layout.features.start] = False
    if not _rank_is_clear(solution, involved):
        return None
    projection = _regress(parameters[:, involved].T, null[:, involved].T)
    shorter: Array = parameters - projection.estimates @ null[projection.kept]
    cancels = row_squares(parameters[:, involved]) > 1e8 * row_squares(shorter[:, involved])
    return None if cancels.any() or projection.rank < len(null) else shorter


def _rank_is_clear(solution: Solution, among: Array | None = None) -> bool:
    """Tell whether the dropped columns are all but exact, and the kept ones far from aliased."""
    design, swept = solution.factor.design, solution.factor.swept
    faint = (design.pivots < 1e-18 * design.full_sizes)[swept]
    norms = np.sqrt(solution.moments.squares[solution.aliased])
    faint = faint if among is None else faint[among[solution.kept]]
    return not (faint.any() or (solution.leftovers > 1e-4 * norms).any())


def _strong_directions(features: Array) -> Array:
    """Cut off a spectrum that fades without a gap, as that of a smooth kernel does."""
    # The left singular vectors are those of a small triangle.
    triangle = np.linalg.qr(_standardised(features)[0].T, mode="r")
    axes, strengths, _ = np.linalg.svd(np.transpose(triangle), full_matrices=False)
    return np.asarray(axes.T[strengths > _CUT_OFF * strengths[0]])


def _in_row_space(features: Array, targets: Array, rescaled: bool = False) -> Array:
    """Solve `features @ coefs == target` for each target, by a sweep of the rows' products."""
    coefs = np.zeros((len(targets), features.shape[1]))
    if not len(features):
        return coefs
    dual = _regress(np.zeros((features.shape[1], 1)), features.T)
    spanning = features if dual.rank == len(features) else features[dual.kept]
    for _ in range(2 if dual.factor.basis is None else 4):
        missing = targets[:, dual.kept] - coefs @ spanning.T
        coefs += (missing @ dual.root.T) @ dual.root @ spanning
    if dual.rank < len(features) and not rescaled:
        # Columns in units too small to register above must still do their part.
        standardised, scales = _standardised(features)
        coefs += scales * _in_row_space(standardised, targets - coefs @ features.T, rescaled=True)
    return coefs


def _standardised(features: Array) -> tuple[Array, Array]:
    norms = np.sqrt(row_squares(features.T))
    scales = reciprocal(norms, norms > 0)
    return features * scales, scales


def _regress(Y: Array, X: Array) -> Solution:
    rows = Rows(X, Y, weights=None, intercept=False, epsilon=np.zeros(X.shape[1]))
    return Solution.from_rows(rows, tol=0.0)
