"""Of all coefficients that fit equally well, the shortest. Finding it is a regression too."""

from __future__ import annotations

import numpy as np

from sweepreg.core.arrays import Array
from sweepreg.core.rows import Rows
from sweepreg.core.solution import Solution
from sweepreg.core.wide import WideSolution


def shortest(solution: Solution, parameters: Array) -> Array:
    """Return the parameters, a row for each target. The intercept's size does not count."""
    if isinstance(solution, WideSolution):
        return _in_row_space(solution)
    null = solution.relations.null_vectors()
    involved = solution.relations.involved
    involved[: solution.layout.features.start] = False
    projection = _regress(parameters[:, involved].T, null[:, involved].T)
    return np.asarray(parameters - projection.estimates @ null[projection.kept])


def _in_row_space(solution: WideSolution) -> Array:
    layout, first = solution.layout, solution.layout.features.start
    # The first coordinate is the mean, which the intercept takes care of.
    features = solution.coordinates[first:, layout.features]
    targets = solution.coordinates[first:, layout.targets].T
    parameters = np.zeros((layout.n_targets, layout.n_parameters))
    coefs = parameters[:, layout.features]
    if len(features):
        dual = _regress(np.zeros((layout.n_features, 1)), features.T)
        spanning = features if dual.rank == len(features) else features[dual.kept]
        for _ in range(2 if dual.factor.basis is None else 4):
            missing = targets[:, dual.kept] - coefs @ spanning.T
            coefs += (missing @ dual.root.T) @ dual.root @ spanning
        if dual.rank < len(features):
            # Columns in units too small to register above must still do their part.
            missing = targets - coefs @ features.T
            parameters[:, solution.kept[first:]] += missing @ solution.root[first:, first:]
    if layout.intercept:
        means = solution.moments.means
        parameters[:, 0] = means[layout.targets] - coefs @ means[layout.features]
    return parameters


def _regress(Y: Array, X: Array) -> Solution:
    rows = Rows(X, Y, weights=None, intercept=False, epsilon=np.zeros(X.shape[1]))
    return Solution.from_rows(rows, tol=0.0)
