"""The covariance of the fit's coordinates: classical, or a sandwich summed over row blocks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sweepreg.core.arrays import Array, Indices, Mask, reciprocal, row_squares
from sweepreg.core.fit import Fit
from sweepreg.core.rows import Rows
from sweepreg.core.threads import sum_over
from sweepreg.inference.observations import (
    FULL_LEVERAGE,
    blocks_of,
    is_training_tally,
    not_training_rows,
    observe,
)

LEVERAGE_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
# A variance below this share of the classical one is what rounding left of a zero.
VANISHING = 1e-12


@dataclass(frozen=True)
class Covariance:
    sigma2: float
    df: float
    """Of the t and F distributions."""
    matrix: Array | None = None
    """None stands for `sigma2` times the identity."""
    unknown: Array | None = None
    """Directions, as rows, in which the residuals say nothing of the variance."""

    def between(self, directions: Array) -> Array:
        """Return the covariance of linear functions that have these coordinates, as rows."""
        scaled = directions * self.sigma2 if self.matrix is None else directions @ self.matrix
        covariance: Array = scaled @ directions.T
        undefined = np.isnan(self.variances(directions))
        covariance[undefined] = covariance[:, undefined] = np.nan
        return covariance

    def variances(self, directions: Array) -> Array:
        classical = self.sigma2 * row_squares(directions)
        if self.matrix is None:
            return classical
        variances = np.einsum("ij,ij->i", directions @ self.matrix, directions)
        undefined = self.rests_on_unknown(directions) | (variances < VANISHING**2 * classical)
        return np.where(undefined, np.nan, variances)

    def rests_on_unknown(self, directions: Array) -> Mask:
        if self.unknown is None:
            return np.zeros(len(directions), dtype=bool)
        return row_squares(directions @ self.unknown.T) > 1e-16 * row_squares(directions)


def classical(fit: Fit) -> list[Covariance]:
    estimates = fit.estimates
    sigma2 = estimates.sigma2 * (np.nan if fit.settings.positive else 1)
    return [Covariance(*pair) for pair in zip(sigma2, estimates.df_resid, strict=True)]


def heteroskedastic(fit: Fit, rows: Rows, kind: str) -> list[Covariance]:
    rank, n_targets = fit.solution.rank, rows.layout.n_targets
    unknown: dict[int, Array] = {}

    def block_sums(index: slice) -> Array:
        block = observe(fit, rows, index)
        full = block.leverages > FULL_LEVERAGE
        unknown[index.start] = block.coordinates[full] * np.sqrt(block.precisions[full, None])
        inflation = reciprocal(1 - block.leverages, ~full) ** LEVERAGE_POWERS[kind] * ~full
        factors = block.residuals.T * (block.precisions * np.sqrt(block.counts * inflation))
        scores = (block.coordinates * factor[:, None] for factor in factors)
        return np.concatenate([*((s.T @ s).ravel() for s in scores), block.tally()])

    sums = sum_over(block_sums, blocks_of(len(rows), fit), rows.n_jobs)
    meats, tally = np.split(sums, [n_targets * rank**2])
    scale = _small_sample(fit, 0) if kind == "HC1" else 1
    directions = np.concatenate([unknown[start] for start in sorted(unknown)])
    return _sandwiches(fit, scale * meats.reshape(n_targets, rank, rank), tally, None, directions)


def clustered(fit: Fit, rows: Rows, labels: list[Indices]) -> list[Covariance]:
    """Two-way clustering adds the two one-way matrices, less that of their intersections."""
    counted = np.arange(len(rows)) if rows.weights is None else np.flatnonzero(rows.weights)
    ways = [(1, codes[counted]) for codes in labels]
    if len(ways) == 2:
        ways.append((-1, ways[0][1] * (ways[1][1].max() + 1) + ways[1][1]))
    meats, sizes = np.zeros(1), []
    for sign, codes in ways:
        order = np.argsort(codes, kind="stable")
        sizes.append(int(np.count_nonzero(np.diff(codes[order]))) + 1)
        if sizes[-1] < 2:
            raise ValueError("clusters must have at least two different labels.")
        tallies: list[Array] = []
        totals = _cluster_totals(_scores(fit, rows, counted[order], tallies), codes[order])
        meats = meats + sign * sizes[-1] / (sizes[-1] - 1) * sum(map(_outer_sums, totals))
    return _sandwiches(fit, meats * _small_sample(fit, 1), np.sum(tallies, axis=0), min(sizes) - 1)


def autocorrelated(fit: Fit, rows: Rows, lags: int) -> list[Covariance]:
    """Bartlett's weights are those that arise from summing the scores in moving windows."""
    counted = np.arange(len(rows)) if rows.weights is None else np.flatnonzero(rows.weights)
    repeated = fit.settings.weight_type == "frequency" and rows.weights is not None
    repeats = rows.weights[counted] if repeated and rows.weights is not None else None
    if repeats is not None and (repeats % 1).any():
        raise ValueError("With cov='HAC', frequency weights must be whole numbers.")
    window, shape = lags + 1, (rows.layout.n_targets, fit.solution.rank)
    earlier, meats = np.zeros((window, *shape)), np.zeros(1)
    tallies: list[Array] = []

    def windows_ending_in(scores: Array) -> Array:
        nonlocal earlier
        joined = np.concatenate([earlier, scores])
        earlier, running = joined[-window:], joined.cumsum(axis=0)
        return _outer_sums(running[window:] - running[:-window])

    for index, scores in _scores(fit, rows, counted, tallies):
        if repeats is not None:
            counts = repeats[index].astype(np.int64)
            scores = scores / counts[:, None, None]
            # Windows that lie within one row's repeats are all alike.
            inside = np.maximum(counts - window, 0)
            meats = meats + _outer_sums(scores * (window * np.sqrt(inside))[:, None, None])
            scores = scores.repeat(counts - inside, axis=0)
        meats = meats + windows_ending_in(scores)
    meats = meats + windows_ending_in(np.zeros((lags, *shape)))
    return _sandwiches(fit, meats / window, np.sum(tallies, axis=0))


def _scores(
    fit: Fit, rows: Rows, order: Indices, tallies: list[Array]
) -> Iterator[tuple[slice, Array]]:
    """Yield rows by targets by coordinates, in this order, and note each block's tally."""
    for index in blocks_of(len(order), fit):
        block = observe(fit, rows, order[index])
        tallies[:] = [sum(tallies, block.tally())]
        yield index, block.weighted_residuals()[:, :, None] * block.coordinates[:, None]


def _cluster_totals(scores: Iterator[tuple[slice, Array]], codes: Indices) -> Iterator[Array]:
    """Sum the scores of sorted clusters, so that however many there are, few are held."""
    unfinished: Array | float = 0.0
    for index, block in scores:
        starts = np.flatnonzero(np.diff(codes[index], prepend=-1))
        totals = np.add.reduceat(block, starts, axis=0)
        totals[0] += unfinished
        goes_on = index.stop < len(codes) and codes[index.stop] == codes[index.stop - 1]
        unfinished = totals[-1] if goes_on else 0.0
        yield totals[:-1] if goes_on else totals


def _outer_sums(scores: Array) -> Array:
    by_target = np.ascontiguousarray(scores.swapaxes(0, 1))
    sums: Array = by_target.swapaxes(1, 2) @ by_target
    return sums


def _small_sample(fit: Fit, used: int) -> float:
    df = fit.n - fit.solution.rank
    return (fit.n - used) / df if df > 0 else np.nan


def _sandwiches(
    fit: Fit, meats: Array, tally: Array, df: float | None = None, unknown: Array | None = None
) -> list[Covariance]:
    if not is_training_tally(fit, tally):
        raise not_training_rows("A robust covariance")
    # The residuals of a perfect or saturated fit are rounding, and no ground for a variance.
    return [
        Covariance(plain.sigma2, df or plain.df, meat, unknown) if plain.sigma2 > 0 else plain
        for plain, meat in zip(classical(fit), meats, strict=True)
    ]
