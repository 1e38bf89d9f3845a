"""The covariance of the fit's coordinates: classical, or a sandwich summed over row blocks.

The sandwiches are HC0 to HC3 (White, 1980; MacKinnon and White, 1985), clustered (Liang and
Zeger, 1986; two-way by Cameron, Gelbach and Miller, 2011) and HAC (Newey and West, 1987). In
orthonormal coordinates the bread is the identity, so only the meat is computed.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import sparse, special

from sweepreg._inference.forms import RowForms, congruence, dense_forms
from sweepreg._inference.lone_clusters import lone_directions, lone_within
from sweepreg._inference.meat import Meat, MovingWindows, scale_rows
from sweepreg._inference.observations import (
    Observations,
    are_training_rows,
    blocks_of,
    not_training_rows,
)
from sweepreg._model import Fit
from sweepreg._numerics import (
    EPSILON,
    Array,
    Indices,
    Mask,
    Matrix,
    cached_property,
    count_positive_pivots,
    reciprocal,
    row_squares,
    sum_over,
)
from sweepreg._numerics.tolerances import RESOLUTION, RESOLVED
from sweepreg._reduce import Rows, dense, row_blocks
from sweepreg._solve import Solution

LEVERAGE_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}


@dataclass(frozen=True)
class Covariance:
    sigma2: float
    df: float
    """Of the t and F distributions."""
    matrix: Array | None = None
    """None stands for `sigma2` times the identity."""
    unknown: Array | None = None
    """The coordinates of rows of leverage 1, or of combinations that rest on one cluster.

    The residuals say nothing of the variance along them.
    """
    scales: Array = field(default_factory=lambda: np.empty(0))
    """For each coordinate, the root of the size of the terms in its entry of `matrix`."""
    most_restrictions: float = np.inf
    """How many can be tested at once, given the number of clusters."""

    def critical_t(self, level: float) -> float:
        return -float(special.stdtrit(self.df, (1 - level) / 2))

    def between(self, directions: Array) -> Array:
        """Return the covariance of linear functions that have these coordinates, as rows."""
        covariance = congruence(directions, self.matrix)
        if self.matrix is None:
            covariance *= self.sigma2
        undefined = np.isnan(self.variances(directions))
        covariance[undefined] = np.nan
        covariance[:, undefined] = np.nan
        return covariance

    def variances(self, directions: Array) -> Array:
        classical = self.sigma2 * row_squares(directions)
        if self.matrix is None:
            return classical
        variances = dense_forms(directions, self.matrix)
        terms = (np.abs(directions) @ self.scales) ** 2
        rounding = np.maximum(RESOLUTION * terms, RESOLVED**2 * classical)
        undefined = self.rests_on_unknown(directions) | (variances < rounding)
        return np.where(undefined, np.nan, variances)

    def rests_on_unknown(self, directions: Array) -> Mask:
        if self.unknown is None:
            return np.zeros(len(directions), dtype=bool)
        return row_squares(directions @ self.unknown.T) > EPSILON * row_squares(directions)


def classical(fit: Fit) -> list[Covariance]:
    estimates = fit.estimates
    sigma2 = estimates.sigma2 * (np.nan if fit.settings.positive else 1)
    return [Covariance(*pair) for pair in zip(sigma2, estimates.df_resid, strict=True)]


@dataclass
class _Sums:
    """Of some rows: a meat for each target, and the checksums."""

    meats: list[Meat]
    checksums: Array

    def __iadd__(self, other: _Sums) -> Self:
        for meat, more in zip(self.meats, other.meats, strict=True):
            meat += more
        self.checksums += other.checksums
        return self

    def scale(self, factor: float) -> None:
        for meat in self.meats:
            meat.scale(factor)


def heteroskedastic(fit: Fit, rows: Rows, kind: str) -> list[Covariance]:
    forms = RowForms(fit.solution)
    absorbed = fit.fixed_effects.variances(rows)
    unknown: dict[int, Array] = {}

    def block_sums(index: slice) -> _Sums:
        block = Observations(fit, rows, index)
        leverages = block.leverages(forms, absorbed[index])
        full = leverages == 1
        if full.any():
            coordinates = fit.solution.whiten(block.design[full])
            unknown[index.start] = coordinates * np.sqrt(block.precisions[full, None])
        inflation = reciprocal(1 - leverages, ~full) ** LEVERAGE_POWERS[kind] * ~full
        multipliers = block.residuals.T * (block.precisions * np.sqrt(block.counts * inflation))
        return _Sums([block.meat(each) for each in multipliers], block.checksums())

    sums = _sum_blocks(block_sums, len(rows), fit, rows)
    if kind == "HC1":
        df = fit.estimates.df_resid[0]
        sums.scale(fit.n / df if df > 0 else np.nan)
    directions = np.concatenate([unknown[start] for start in sorted(unknown)]) if unknown else None
    return _sandwiches(fit, rows, sums, None, directions)


def clustered(fit: Fit, rows: Rows, labels: list[Indices]) -> list[Covariance]:
    """Two-way clustering adds the two one-way matrices, less that of their intersections."""
    counted = None if rows.n_counted == len(rows) else rows.counted()
    ways = [(1, codes if counted is None else codes[counted]) for codes in labels]
    if len(ways) == 2:
        ways.append((-1, ways[0][1] * (ways[1][1].max() + 1) + ways[1][1]))
    orders = [_by_cluster(codes, counted) for _, codes in ways]
    sizes = [1 + int(np.count_nonzero(codes[1:] != codes[:-1])) for _, codes in orders]
    if min(sizes) < 2:
        raise ValueError("clusters must have at least two different labels.")
    counts = rows.weights
    if counts is not None and fit.settings.weight_type == "precision":
        counts = (counts > 0) * 1.0
    corrections, n_clusters = fit.fixed_effects.cluster_corrections(
        rows, labels, sizes, counts, fit.solution.rank
    )
    total = None
    leverages = np.zeros(len(rows)) if fit.absorbs else None
    for (sign, _), order, correction in zip(ways, orders, corrections, strict=True):
        sums = _one_way(fit, rows, *order, leverages if total is None else None)
        sums.scale(sign * correction)
        if total is not None:
            sums += _Sums(total.meats, np.zeros(1))  # the rows are the same, and count once
        total = sums
    covariances = _sandwiches(fit, rows, sums, n_clusters - 1)
    robust = [each for each in covariances if each.matrix is not None]
    if not robust or not fit.solution.rank:
        return covariances
    if leverages is not None:
        found = [lone_within(fit, rows, codes, leverages) for codes in labels]
    elif len(labels) == 1 and n_clusters > fit.solution.rank and _is_regular(robust[0]):
        return covariances
    else:
        found = [lone_directions(fit, rows, codes) for codes in labels]
    if not len(unknown := np.concatenate(found)):
        return covariances
    return [each if each.matrix is None else replace(each, unknown=unknown) for each in covariances]


def _is_regular(covariance: Covariance) -> bool:
    """Tell whether every direction has some score, so that none can rest on one cluster."""
    lowered = np.array(covariance.matrix)
    lowered[np.diag_indices(len(lowered))] -= RESOLVED * np.max(covariance.scales) ** 2
    return count_positive_pivots(lowered) == len(lowered)


def _by_cluster(codes: Indices, positions: Indices | None) -> tuple[Indices | None, Indices]:
    """Sort the rows by cluster. As positions, None stands for all rows as they are."""
    if (codes[:-1] <= codes[1:]).all():
        return positions, codes
    # NumPy sorts 16-bit integers by radix, several times faster.
    order = np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")
    return order if positions is None else positions[order], codes[order]


def _one_way(
    fit: Fit, rows: Rows, order: Indices | None, codes: Indices, leverages: Array | None
) -> _Sums:
    """Return the sums, for rows sorted by cluster.

    Fills in any `leverages` on the way, with those of the listed columns alone.
    """
    starts = np.append(0, np.flatnonzero(codes[1:] != codes[:-1]) + 1)
    # Only a block's first and last clusters can go on in other blocks, so only they are held.
    ends: dict[int, tuple[Indices, Array]] = {}

    def block_sums(index: slice) -> _Sums:
        own = index if order is None else order[index]
        block = Observations(fit, rows, own)
        if leverages is not None:
            leverages[own] = block.counts * block.precisions * row_squares(block.coordinates)
        inner = starts[slice(*starts.searchsorted([index.start + 1, index.stop]))] - index.start
        totals = _cluster_totals(block, np.concatenate([[0], inner, [len(block.residuals)]]))
        meats = [Meat(fit.solution) for _ in totals]
        if index.stop - index.start < len(codes):
            outer = [0, -1][: len(inner) + 1]
            held = np.stack([dense(each[outer]) for each in totals], axis=1)
            ends[index.start] = codes[index][outer], held
            totals = [each[1:-1] for each in totals]
        for meat, scores in zip(meats, totals, strict=True):
            meat.add(scores)
        return _Sums(meats, block.checksums())

    sums = _sum_blocks(block_sums, len(codes), fit, rows)
    if ends:
        labels, held = map(np.concatenate, zip(*(ends[key] for key in sorted(ends)), strict=True))
        totals = np.add.reduceat(held, np.flatnonzero(np.diff(labels, prepend=-1)))
        with np.errstate(all="ignore"):
            for target, meat in enumerate(sums.meats):
                meat.add(totals[:, target])
    return sums


def _cluster_totals(block: Observations, edges: Indices) -> list[Matrix]:
    """Sum the scores between `edges`: for each target, clusters by design columns."""
    columns = np.arange(edges[-1])
    runs = (sparse.csr_array((each, columns, edges)) for each in block.weighted_residuals.T)
    design: Any = block.design
    return [run @ design for run in runs]


def autocorrelated(fit: Fit, rows: Rows, lags: int) -> list[Covariance]:
    """Bartlett's weights are those that arise from summing the scores in moving windows."""
    counted = rows.counted()
    windows = [MovingWindows(fit.solution, lags + 1) for _ in range(rows.layout.n_targets)]
    checksums = np.zeros(1)
    for index in blocks_of(len(counted), fit, rows):
        with np.errstate(all="ignore"):
            block = Observations(fit, rows, counted[index])
            checksums = checksums + block.checksums()
        if not np.isfinite(checksums).all():
            break
        if (block.counts % 1).any():
            raise ValueError("With cov='HAC', frequency weights must be whole numbers.")
        for each, multipliers in zip(windows, block.residuals.T * block.precisions, strict=True):
            each.add(scale_rows(block.design, multipliers), block.counts)
    sums = _Sums([each.finish() for each in windows], checksums)
    sums.scale(1 / (lags + 1))
    return _sandwiches(fit, rows, sums)


def _sum_blocks(work: Callable[[slice], _Sums], count: int, fit: Fit, rows: Rows) -> _Sums:
    blocks = blocks_of(count, fit, rows)
    return sum_over(work, blocks, rows.n_jobs, large=fit.solution.stays_sparse(rows))


def _sandwiches(
    fit: Fit, rows: Rows, sums: _Sums, cluster_df: int | None = None, unknown: Array | None = None
) -> list[Covariance]:
    if not are_training_rows(fit, rows, sums.checksums):
        raise not_training_rows("A robust covariance", fit, rows)
    covariances = []
    for plain, meat in zip(classical(fit), sums.meats, strict=True):
        # The residuals of a perfect or saturated fit are rounding, and no ground for a variance.
        if not plain.sigma2 > 0:
            covariances.append(plain)
            continue
        matrix, magnitudes = meat.in_coordinates()
        df = cluster_df or plain.df
        scales = np.sqrt(magnitudes)
        most = cluster_df or np.inf
        covariances.append(Covariance(plain.sigma2, df, matrix, unknown, scales, most))
    return covariances


def fitted_with_variances(
    fit: Fit, rows: Rows, target: int, covariance: Covariance
) -> tuple[Array, Array]:
    """Return both for rows whose targets are zero, with the aliased columns dropped."""
    solution = fit.solution
    fitted = np.empty(len(rows))
    variances = np.empty(len(rows))
    of_sparse = _SparseVariances(solution, covariance)
    for index in blocks_of(len(rows), fit, rows):
        design, residuals = solution.rebase(rows, index)
        fitted[index] = -residuals[:, target]
        # Only many rows repay taking the covariance to the basis.
        if isinstance(design, np.ndarray) or len(rows) < solution.rank:
            variances[index] = covariance.variances(solution.whiten(design))
        else:
            variances[index] = of_sparse(design)
    return fitted, variances + covariance.sigma2 * fit.fixed_effects.variances(rows)


class _SparseVariances:
    """Settles the rows that are clear, and leaves the others to `Covariance.variances`."""

    def __init__(self, solution: Solution, covariance: Covariance) -> None:
        self._solution = solution
        self._covariance = covariance
        self._plain = RowForms(solution)
        self._robust = RowForms(solution, covariance.matrix)

    def __call__(self, design: sparse.csr_array) -> Array:
        covariance = self._covariance
        squares, least = self._plain.at(design)
        self._plain.redo(squares, design, squares < least, row_squares)
        classical = covariance.sigma2 * squares
        if covariance.matrix is None:
            return classical
        variances, least = self._robust.at(design)
        terms = (abs(design) @ self._scales) ** 2
        least = np.max([least, RESOLUTION * terms, RESOLVED**2 * classical], axis=0)
        if count := self._unknown.shape[1]:
            for index in row_blocks(len(squares), count, fewest_rows=256):
                rests = row_squares(design[index] @ self._unknown) > EPSILON * squares[index]
                variances[index][rests] = np.nan
        self._robust.redo(variances, design, variances < least, covariance.variances)
        return variances

    @cached_property
    def _scales(self) -> Array:
        """For each column of the basis, the most that it adds to the root of a variance's terms."""
        return np.asarray(self._covariance.scales @ np.abs(self._solution.whitener))

    @cached_property
    def _unknown(self) -> Array:
        if (unknown := self._covariance.unknown) is None:
            return np.empty((0, 0))
        return np.asarray(self._solution.whitener.T @ unknown.T)
