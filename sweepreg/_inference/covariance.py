"""The covariance of the fit's coordinates: classical, or a sandwich summed over row blocks.

The sandwiches are HC0 to HC3 (White, 1980; MacKinnon and White, 1985), clustered (Liang and
Zeger, 1986; two-way by Cameron, Gelbach and Miller, 2011) and HAC (Newey and West, 1987). In
orthonormal coordinates the bread is the identity, so only the meat is computed.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sweepreg._inference.observations import (
    Observations,
    are_training_rows,
    blocks_of,
    not_training_rows,
)
from sweepreg._model import Fit
from sweepreg._numerics import EPSILON, Array, Indices, Mask, reciprocal, row_squares, sum_over
from sweepreg._numerics.tolerances import RESOLUTION, RESOLVED
from sweepreg._reduce import Rows

LEVERAGE_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}


@dataclass(frozen=True)
class Covariance:
    sigma2: float
    df: float
    """Of the t and F distributions."""
    matrix: Array | None = None
    """None stands for `sigma2` times the identity."""
    unknown: Array | None = None
    """The coordinates of rows of leverage 1, whose residuals say nothing of their variance."""

    def between(self, directions: Array) -> Array:
        """Return the covariance of linear functions that have these coordinates, as rows."""
        scaled = directions * self.sigma2 if self.matrix is None else directions @ self.matrix
        covariance: Array = scaled @ directions.T
        undefined = np.isnan(self.variances(directions))
        covariance[undefined] = np.nan
        covariance[:, undefined] = np.nan
        return covariance

    def variances(self, directions: Array) -> Array:
        classical = self.sigma2 * row_squares(directions)
        if self.matrix is None:
            return classical
        variances = np.einsum("ij,ij->i", directions @ self.matrix, directions)
        terms = (np.abs(directions) @ np.sqrt(np.abs(self.matrix.diagonal()))) ** 2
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


def heteroskedastic(fit: Fit, rows: Rows, kind: str) -> list[Covariance]:
    rank = fit.solution.rank
    n_targets = rows.layout.n_targets
    unknown: dict[int, Array] = {}

    def block_sums(index: slice) -> Array:
        block = Observations(fit, rows, index)
        coordinates, leverages = block.whitened()
        full = leverages == 1
        unknown[index.start] = coordinates[full] * np.sqrt(block.precisions[full, None])
        inflation = reciprocal(1 - leverages, ~full) ** LEVERAGE_POWERS[kind] * ~full
        multipliers = block.residuals.T * (block.precisions * np.sqrt(block.counts * inflation))
        scores = (coordinates * multiplier[:, None] for multiplier in multipliers)
        return np.concatenate([*((s.T @ s).ravel() for s in scores), block.checksums()])

    sums = sum_over(block_sums, blocks_of(len(rows), fit), rows.n_jobs)
    meats, checksums = np.split(sums, [n_targets * rank**2])
    meats = meats.reshape(n_targets, rank, rank) * (_small_sample(fit, 0) if kind == "HC1" else 1)
    directions = np.concatenate([unknown[start] for start in sorted(unknown)])
    return _sandwiches(fit, rows, meats, checksums, None, directions)


def clustered(fit: Fit, rows: Rows, labels: list[Indices]) -> list[Covariance]:
    """Two-way clustering adds the two one-way matrices, less that of their intersections."""
    counted = rows.counted()
    ways = [(1, codes[counted]) for codes in labels]
    if len(ways) == 2:
        ways.append((-1, ways[0][1] * (ways[1][1].max() + 1) + ways[1][1]))
    meats = np.zeros(1)
    sizes = []
    for sign, codes in ways:
        # NumPy sorts 16-bit integers by radix, several times faster.
        order = np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")
        meat, checksums, size = _one_way(fit, rows, counted[order], codes[order])
        meats = meats + sign * size / (size - 1) * meat
        sizes.append(size)
    return _sandwiches(fit, rows, meats * _small_sample(fit, 1), checksums, min(sizes) - 1)


def _one_way(fit: Fit, rows: Rows, order: Indices, codes: Indices) -> tuple[Array, Array, int]:
    """Return the meats, the checksums and the number of clusters, for rows sorted by cluster."""
    starts = np.flatnonzero(np.diff(codes, prepend=-1))
    if len(starts) < 2:
        raise ValueError("clusters must have at least two different labels.")
    # Only a block's first and last clusters can go on in other blocks, so only they are held.
    ends: dict[int, tuple[Indices, Array]] = {}

    def block_sums(index: slice) -> Array:
        block = Observations(fit, rows, order[index])
        inner = starts[slice(*starts.searchsorted([index.start + 1, index.stop]))] - index.start
        totals = _cluster_totals(block, np.concatenate([[0], inner, [len(block.design)]]))
        outer = [0, -1][: len(totals)]
        ends[index.start] = codes[index][outer], totals[outer]
        return np.concatenate([_outer_sums(fit, totals[1:-1]).ravel(), block.checksums()])

    sums = sum_over(block_sums, blocks_of(len(order), fit), rows.n_jobs)
    labels, totals = map(np.concatenate, zip(*(ends[key] for key in sorted(ends)), strict=True))
    meats = _outer_sums(fit, np.add.reduceat(totals, np.flatnonzero(np.diff(labels, prepend=-1))))
    return meats + sums[: meats.size].reshape(meats.shape), sums[meats.size :], len(starts)


def _cluster_totals(block: Observations, edges: Indices) -> Array:
    """Sum the scores between `edges`. The result is clusters by targets by design columns."""
    columns = np.arange(edges[-1])
    runs = (sparse.csr_array((each, columns, edges)) for each in block.weighted_residuals.T)
    return np.stack([run @ block.design for run in runs], axis=1)


def autocorrelated(fit: Fit, rows: Rows, lags: int) -> list[Covariance]:
    """Bartlett's weights are those that arise from summing the scores in moving windows."""
    counted = rows.counted()
    window = lags + 1
    earlier = np.zeros((window, rows.layout.n_targets, fit.solution.products.layout.n_design))
    meats = np.zeros(1)
    checksums = np.zeros(1)

    def windows_ending_in(scores: Array) -> Array:
        nonlocal earlier
        joined = np.concatenate([earlier, scores])
        earlier = joined[-window:]
        running = joined.cumsum(axis=0)
        return _outer_sums(fit, running[window:] - running[:-window])

    for index in blocks_of(len(counted), fit):
        with np.errstate(all="ignore"):
            block = Observations(fit, rows, counted[index])
            checksums = checksums + block.checksums()
        if not np.isfinite(checksums).all():
            break
        counts = block.counts
        scores = (block.weighted_residuals / counts[:, None])[:, :, None] * block.design[:, None]
        if (counts != 1).any():
            if (counts % 1).any():
                raise ValueError("With cov='HAC', frequency weights must be whole numbers.")
            # Windows that lie within one row's repeats are all alike.
            inside = np.maximum(counts - window, 0)
            meats = meats + _outer_sums(fit, scores * (window * np.sqrt(inside))[:, None, None])
            scores = scores.repeat((counts - inside).astype(np.intp), axis=0)
        meats = meats + windows_ending_in(scores)
    meats = meats + windows_ending_in(np.zeros_like(earlier[1:]))
    return _sandwiches(fit, rows, meats / window, checksums)


def _outer_sums(fit: Fit, scores: Array) -> Array:
    """Sum the outer products, in coordinates, of rows by targets by design columns."""
    by_target = fit.solution.whiten(np.ascontiguousarray(scores.swapaxes(0, 1)))
    sums: Array = by_target.swapaxes(1, 2) @ by_target
    return sums


def _small_sample(fit: Fit, used: int) -> float:
    """Return the correction `(n - used) / df_resid`."""
    df = fit.estimates.df_resid[0]
    return (fit.n - used) / df if df > 0 else np.nan


def _sandwiches(
    fit: Fit,
    rows: Rows,
    meats: Array,
    checksums: Array,
    df: float | None = None,
    unknown: Array | None = None,
) -> list[Covariance]:
    if not are_training_rows(fit, rows, checksums):
        raise not_training_rows("A robust covariance")
    # The residuals of a perfect or saturated fit are rounding, and no ground for a variance.
    return [
        Covariance(plain.sigma2, df or plain.df, meat, unknown) if plain.sigma2 > 0 else plain
        for plain, meat in zip(classical(fit), meats, strict=True)
    ]
