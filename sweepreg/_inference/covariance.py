"""Estimators of the covariance of `qty`: classical, or a sandwich summed over blocks of rows.

The sandwiches are HC0 to HC3 (White, 1980; MacKinnon and White, 1985), clustered (Liang and Zeger,
1986; two-way by Cameron, Gelbach and Miller, 2011) and HAC (Newey and West, 1987). In orthonormal
coordinates the bread is the identity, so only the meat is computed.

Each estimator returns a `Covariance` for each target. `_report/summary.py` chooses among them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from sweepreg._inference.lone_clusters import lone_directions, lone_within
from sweepreg._inference.meat import Meat, MovingWindows, scale_rows
from sweepreg._inference.observations import (
    Observations,
    are_training_rows,
    blocks_of,
    not_training_rows,
)
from sweepreg._inference.variances import Covariance, Leverages
from sweepreg._model import Fit
from sweepreg._numerics import (
    Array,
    Indices,
    Matrix,
    count_positive_pivots,
    reciprocal,
    row_squares,
    sum_over,
)
from sweepreg._numerics.tolerances import RESOLVED
from sweepreg._reduce import Rows, dense

LEVERAGE_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}


def classical(fit: Fit) -> list[Covariance]:
    """Return sigma² I. Under positive=True it does not hold, and is NaN."""
    estimates = fit.estimates
    sigma2 = estimates.sigma2 * (np.nan if fit.settings.positive else 1)
    return [Covariance(*pair) for pair in zip(sigma2, estimates.df_resid, strict=True)]


def heteroskedastic(fit: Fit, rows: Rows, kind: str) -> list[Covariance]:
    """Return HC0, HC1, HC2 or HC3. Rows of leverage 1 are left out, and marked as unknown."""
    all_leverages = Leverages(fit, rows)
    unknown: dict[int, Array] = {}

    def block_sums(index: slice) -> _Sums:
        block = Observations(fit, rows, index)
        leverages = all_leverages.of(block, index)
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
    """Return the cluster-robust covariance, for one or two arrays of cluster codes.

    Two-way clustering adds the two one-way matrices, less that of their intersections.
    """
    counted = None if rows.n_counted == len(rows) else rows.counted()
    ways = [codes if counted is None else codes[counted] for codes in labels]
    if len(ways) == 2:
        ways.append(ways[0] * (ways[1].max() + 1) + ways[1])
    orders = [_by_cluster(codes, counted) for codes in ways]
    sizes = [1 + int(np.count_nonzero(codes[1:] != codes[:-1])) for _, codes in orders]
    if min(sizes) < 2:
        raise ValueError("clusters must have at least two different labels.")
    counts = rows.weights
    if counts is not None and fit.settings.weight_type == "precision":
        counts = (counts > 0) * 1.0
    corrections, n_clusters = fit.fixed_effects.cluster_corrections(
        rows, labels, sizes, counts, fit.solution.rank
    )
    # Beside absorbed factors, the search for lone clusters needs the leverages.
    leverages = np.zeros(len(rows)) if fit.absorbs else None
    sums = _one_way(fit, rows, *orders[0], leverages)
    sums.scale(corrections[0])
    for sign, order, correction in zip((1, -1), orders[1:], corrections[1:], strict=False):
        more = _one_way(fit, rows, *order, None)
        more.scale(sign * correction)
        sums += _Sums(more.meats, np.zeros(1))  # the rows are the same, and count once
        del more  # its meats are large
    covariances = _sandwiches(fit, rows, sums, n_clusters - 1)
    robust = [each for each in covariances if each.matrix is not None]
    if not robust or not fit.solution.rank:
        return covariances
    if leverages is not None:
        found = [lone_within(fit, rows, codes, leverages) for codes in labels]
    elif len(labels) == 1 and n_clusters > fit.solution.rank and _is_positive_definite(robust[0]):
        return covariances
    else:
        found = [lone_directions(fit, rows, codes) for codes in labels]
    if not len(unknown := np.concatenate(found)):
        return covariances
    return [each if each.matrix is None else replace(each, unknown=unknown) for each in covariances]


def _is_positive_definite(covariance: Covariance) -> bool:
    """Tell whether every direction has some variance, so that none can rest on one cluster."""
    lowered = np.array(covariance.matrix)
    lowered[np.diag_indices(len(lowered))] -= RESOLVED * np.max(covariance.scales) ** 2
    return count_positive_pivots(lowered) == len(lowered)


def _by_cluster(codes: Indices, positions: Indices | None) -> tuple[Indices | None, Indices]:
    """Return the rows' positions and codes, sorted by cluster. None stands for all, in order."""
    if (codes[:-1] <= codes[1:]).all():
        return positions, codes
    # NumPy sorts 16-bit integers by radix, several times faster.
    order = np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")
    return order if positions is None else positions[order], codes[order]


def _one_way(
    fit: Fit, rows: Rows, order: Indices | None, codes: Indices, leverages: Array | None
) -> _Sums:
    """Sum the outer products of the clusters' scores, given the result of `_by_cluster`.

    Fills in any `leverages` on the way. They leave out the absorbed factors' part.
    """
    starts = np.append(0, np.flatnonzero(codes[1:] != codes[:-1]) + 1)
    # Only a block's first and last clusters can go on in other blocks, so only they are held.
    ends: dict[int, tuple[Indices, Array]] = {}

    def block_sums(index: slice) -> _Sums:
        own = index if order is None else order[index]
        block = Observations(fit, rows, own)
        if leverages is not None:
            leverages[own] = block.weights * row_squares(block.coordinates)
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
    """Return Newey and West's covariance. Sums over moving windows give Bartlett's weights."""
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


@dataclass
class _Sums:
    """Sums over some rows: a meat for each target, and `Observations.checksums`."""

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


def _sum_blocks(work: Callable[[slice], _Sums], count: int, fit: Fit, rows: Rows) -> _Sums:
    blocks = blocks_of(count, fit, rows)
    return sum_over(work, blocks, rows.n_jobs, large=fit.solution.stays_sparse(rows))


def _sandwiches(
    fit: Fit, rows: Rows, sums: _Sums, cluster_df: int | None = None, unknown: Array | None = None
) -> list[Covariance]:
    """Check that the sums are of the training rows, and make a covariance of each meat."""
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
