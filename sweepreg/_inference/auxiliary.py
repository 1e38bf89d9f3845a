"""Auxiliary regressions: other targets on the columns and absorbed factors of a fit."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sweepreg._design import Absorption
from sweepreg._inference.observations import (
    Observations,
    are_training_rows,
    blocks_of,
    not_training_rows,
)
from sweepreg._model import Fit, WithinRows
from sweepreg._numerics import Array, sum_over
from sweepreg._reduce import Groups, Rows


class Residuals(NamedTuple):
    """Each row stands for `counts` observations of the given `precisions`. Both may be 0."""

    values: Array
    counts: Array
    precisions: Array

    @property
    def weights(self) -> Array:
        return np.asarray(self.counts * self.precisions)

    def of_target(self, target: int) -> "Residuals":
        return self._replace(values=self.values[:, target])


def training_residuals(fit: Fit, rows: Rows, purpose: str) -> Residuals:
    """Return them for every target, with 0 in rows of no weight. Other rows are refused."""
    fit.require_least_squares(purpose)
    found = Residuals(np.empty(rows.Y.shape, order="F"), np.empty(len(rows)), np.empty(len(rows)))

    def fill(index: slice) -> Array:
        block = Observations(fit, rows, index)
        found.values[index] = block.residuals
        found.counts[index] = block.counts
        found.precisions[index] = block.precisions
        return block.checksums()

    checksums = sum_over(fill, blocks_of(len(rows), fit, rows), rows.n_jobs)
    if not are_training_rows(fit, rows, checksums):
        raise not_training_rows(purpose, fit, rows)
    found.values[found.counts == 0] = 0.0
    return found


def regress(
    fit: Fit, rows: Rows, targets: Array, weights: Array, add_constant: bool = False
) -> tuple[Fit, Rows]:
    """Fit other targets, with any weights. Also returns the rows as that fit reads them."""
    # Aliased columns are left out, or other targets could change the verdict on them.
    first = fit.layout.features.start
    if fit.solution.rank < fit.layout.n_parameters:
        columns = rows.select(np.sort(fit.solution.kept)[first:] - first)
    else:
        columns = rows
    own_weights = None if (weights == 1).all() else weights
    intercept = rows.intercept or add_constant
    new = Rows(columns.X, targets, own_weights, intercept, columns.epsilon)
    settings = fit.settings._replace(tol=0.0, fit_intercept=intercept)
    if not isinstance(rows, WithinRows):
        return Fit.of_rows(new, settings), new
    groups = _reweighted(rows.groups, own_weights)
    absorption = Absorption.of(new, {}, groups)
    new = absorption.residuals(new, groups)
    within = Fit.of_rows(new, settings, absorption.first_pass)
    return replace(within, absorb=lambda: absorption), new


def residuals_of(fit: Fit, rows: Rows) -> Array:
    blocks = blocks_of(len(rows), fit, rows)
    return np.concatenate([fit.solution.rebase(rows, index)[1] for index in blocks])


def spans_constant(fit: Fit) -> bool:
    return bool(fit.parts) or fit.solution.spans_constant


def _reweighted(groups: Groups, weights: Array | None) -> Groups:
    """Keep the levels that have any weight. Rows of no weight may join any level."""
    totals = groups.totals(weights)
    codes = []
    sizes = []
    for factor, span in enumerate(groups.spans):
        ranks = np.cumsum(totals[span] > 0)
        codes.append(np.maximum(ranks - 1, 0).take(groups.codes(factor), mode="clip"))
        sizes.append(int(ranks[-1]))
    return Groups.of(codes, sizes, weights)
