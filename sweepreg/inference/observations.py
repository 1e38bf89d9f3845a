"""Rows as inference sees them: coordinates, residuals and weights."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sweepreg.core.arrays import EPSILON, Array, Indices, row_squares
from sweepreg.core.fit import Fit
from sweepreg.core.rows import Rows, row_blocks

# Leverages are right to about twelve digits, so one this close to 1 is 1.
FULL_LEVERAGE = 1 - 1e-10


class Observations(NamedTuple):
    """A block of rows. Each stands for `counts` observations of the given `precisions`."""

    coordinates: Array
    residuals: Array
    leverages: Array
    counts: Array
    precisions: Array

    def weighted_residuals(self) -> Array:
        return self.residuals * (self.counts * self.precisions)[:, None]

    def tally(self) -> Array:
        """Return sums that take known values on the training rows, and hardly on others."""
        weighted = self.weighted_residuals()
        totals = [self.counts @ self.precisions, self.counts.sum(), self.counts @ self.leverages]
        squares = np.einsum("ij,ij->j", weighted, self.residuals)
        return np.concatenate([totals, squares, (self.coordinates.T @ weighted).ravel()])


def observe(fit: Fit, rows: Rows, index: slice | Indices) -> Observations:
    coordinates, residuals = fit.solution.locate(rows, index)
    weights = np.ones(len(residuals)) if rows.weights is None else rows.weights[index] * 1.0
    counts, precisions = (weights > 0) * 1.0, weights.astype(np.float64, copy=False)
    if fit.settings.weight_type == "frequency":
        counts, precisions = precisions, counts
    leverages = precisions * row_squares(coordinates)
    return Observations(coordinates, residuals, leverages, counts, precisions)


def blocks_of(count: int, fit: Fit) -> list[slice]:
    solution = fit.solution
    return row_blocks(count, solution.layout.width, fewest_rows=min(solution.rank + 1, 512))


def is_training_tally(fit: Fit, tally: Array) -> bool:
    solution, norms = fit.solution, fit.solution.moments.raw_norms
    by_target, residual_norms = tally[3:].reshape(solution.rank + 1, -1), np.sqrt(solution.rss)
    terms = norms[solution.layout.targets] + np.abs(solution.estimates) @ norms[solution.kept]
    slack = 1e-6 * residual_norms + solution.perfect * 64 * EPSILON * terms
    return bool(
        np.allclose(tally[:3], [solution.moments.weight, fit.n, solution.rank], 1e-6, 0)
        and (np.abs(np.sqrt(by_target[0]) - residual_norms) <= slack).all()
        and (np.abs(by_target[1:]) <= slack).all()
    )


def not_training_rows(purpose: str) -> ValueError:
    return ValueError(
        f"{purpose} needs the rows that the model was fitted on, and these are other rows. "
        "Pass the same X, y and sample_weight as to fit."
    )
