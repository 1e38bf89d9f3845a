"""A matrix that can stand in for the rows: its columns have the same inner products.

Usually that is the solution's coordinates. But a dropped column may have something of its
own, which minimum-norm, non-negative and selected fits must see.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sweepreg._numerics.arrays import Array, reciprocal, row_squares
from sweepreg._reduce.gram import rounded
from sweepreg._solve.solution import Solution


class SquareRoot(NamedTuple):
    matrix: Array
    """With an intercept, the first row holds the means."""
    unreached: Array
    """What it leaves out of each target's sum of squares."""

    @classmethod
    def of(cls, solution: Solution) -> SquareRoot:
        if is_just_coordinates(solution):
            return cls.of_kept(solution)
        if _is_beyond_double_double(solution):
            return _from_spectrum(solution)
        reached = row_squares(solution.remainder[:, solution.layout.targets].T)
        matrix = np.vstack([solution.coordinates, solution.remainder])
        return cls(matrix, np.maximum(solution.rss - reached, 0))

    @classmethod
    def of_kept(cls, solution: Solution) -> SquareRoot:
        return cls(solution.coordinates, solution.rss)


def is_just_coordinates(solution: Solution) -> bool:
    return not (_is_beyond_double_double(solution) or len(solution.remainder))


def _is_beyond_double_double(solution: Solution) -> bool:
    """Tell whether some alias has terms so large that its residual cannot be had without rows."""
    if not solution.products.is_extended:
        return False
    sizes = solution.factor.design.full_sizes[solution.aliased]
    return bool((sizes > 1e16 * solution.moments.squares[solution.aliased]).any())


def _from_spectrum(solution: Solution) -> SquareRoot:
    """Resolve the standardised columns down to 1e-7, whatever their order."""
    layout, moments = solution.layout, solution.moments
    centres = moments.means * layout.intercept
    centres[layout.constant] = 0.0
    gram = rounded(solution.products.gram_about(centres))
    products = gram.products[layout.features]
    norms = np.sqrt(products[:, layout.features].diagonal())
    scales = reciprocal(norms, norms > 0)
    scaled = products * scales[:, None]
    strengths, axes = np.linalg.eigh(scaled[:, layout.features] * scales)
    real = strengths > 1e-14 * strengths[-1]
    matrix = (axes[:, real] / np.sqrt(strengths[real])).T @ scaled
    unreached = np.maximum(gram.target_squares - row_squares(matrix[:, layout.targets].T), 0)
    if layout.intercept:
        matrix[:, layout.constant] = 0.0
        matrix = np.vstack([moments.sums / moments.weight**0.5, matrix])
    return SquareRoot(matrix, unreached)


def singular_values(solution: Solution) -> Array:
    """Return those of the centred, weighted features."""
    layout = solution.layout
    values = np.zeros(min(solution.products.n_rows, layout.n_features))
    centred = SquareRoot.of(solution).matrix[layout.features.start :, layout.features]
    values[: len(centred)] = np.linalg.svd(centred, compute_uv=False)[: len(values)]
    return values
