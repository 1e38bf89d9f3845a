"""Directions that rest on one cluster: *lone* combinations of the columns, zero outside it.

The residuals are orthogonal to such a combination, so its score is zero in every cluster, and the
sandwich leaves its variance out. A row of leverage 1 is the case of a cluster of one.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from sweepreg._inference.observations import blocks_of
from sweepreg._model import Fit
from sweepreg._numerics import Array, Indices, panels, pivoted_cholesky, row_squares, solve_lower
from sweepreg._numerics.tolerances import RESOLVED
from sweepreg._reduce import Rows, dense
from sweepreg._solve import solve_rows

# How many random combinations stand for all the lone ones.
_N_SAMPLES = 2
# A target counts as spanned by the columns if its residual is below this share of its norm.
_SPANNED_RESIDUAL = 1e-8


def lone_directions(fit: Fit, rows: Rows, codes: Indices) -> Array:
    """Return the coordinates of random sums of lone combinations.

    A function with a component along any lone combination almost surely has one along these. They
    are the null space of the clusters' scores, whatever the target is. So random targets are added
    until a check shows that they have been enough.
    """
    probe = _RandomScores(fit, rows, codes)
    rank = fit.solution.rank
    while True:
        probe.add_scores(max(rank + rank // 4 + 8, sum(map(len, probe.scores)) // 2))
        combinations = probe.orthogonal()
        if not combinations.size or probe.are_lone(combinations) or probe.n_targets > 2 * rank:
            break
    whitener = fit.solution.factorization.whitener()
    coordinates = solve_lower(whitener, combinations, transposed=True).T
    return np.asarray(coordinates / np.sqrt(row_squares(coordinates))[:, None])


class _RandomScores:
    """The clusters' scores for random targets, on the kept, weighted columns of the basis."""

    def __init__(self, fit: Fit, rows: Rows, codes: Indices) -> None:
        self._fit = fit
        self._rows = rows
        self._codes = np.maximum(codes, 0)  # a row with no label has no weight
        self._n_clusters = int(codes.max()) + 1
        self._kept = fit.solution.factorization.kept
        self._random = np.random.default_rng(0)
        self._norms = np.sqrt(fit.solution.factorization.gram.products.diagonal()[self._kept])
        self._gram = np.zeros((len(self._kept), len(self._kept)))
        self.scores: list[Array] = []
        self.n_targets = 0

    def add_scores(self, count: int) -> None:
        """Add at least `count` scores. Many clusters are pooled in random buckets."""
        n_buckets = min(self._n_clusters, count)
        n_targets = -(-count // max(n_buckets - 1, 1))
        self.n_targets += n_targets
        seeds = self._random.integers(2**32)
        orders = [self._random.permutation(self._n_clusters) for _ in range(n_targets)]
        buckets = np.array(orders).T % n_buckets

        def targets(index: slice, _: Any) -> Array:
            random = np.random.default_rng([seeds, index.start])
            return random.uniform(-1, 1, (index.stop - index.start, n_targets))

        scores = np.zeros((n_targets, n_buckets, len(self._kept)))
        for index, design, residuals in self._residuals(targets):
            own = buckets[self._codes[index]]
            for part in panels(n_targets, scores[0].size):
                scores[part] += _bucket_scores(design, residuals[:, part], own[:, part], n_buckets)
        scaled = scores.reshape(-1, len(self._kept))
        scaled /= self._norms
        self.scores.append(scaled)
        self._gram += scaled.T @ scaled

    def orthogonal(self) -> Array:
        """Return random combinations, as columns, that are orthogonal to the scores. Or none."""
        rank = len(self._kept)
        order, lower = pivoted_cholesky(self._gram.copy(), RESOLVED * self.n_targets)
        if len(order) == rank:
            return np.empty((rank, 0))
        combinations = self._random.standard_normal((rank, _N_SAMPLES))
        for _ in range(3 if len(order) else 0):  # refinement wins back what squaring lost
            excess = np.sum([own.T @ (own @ combinations) for own in self.scores], axis=0)[order]
            combinations[order] -= solve_lower(lower, solve_lower(lower, excess), transposed=True)
        return np.asarray(combinations / self._norms[:, None])

    def are_lone(self, combinations: Array) -> bool:
        """Tell whether the combinations are still in the model's span, if scaled by cluster."""
        multiples = self._random.standard_normal(self._n_clusters)
        totals = np.zeros(2)

        def targets(index: slice, design: Any) -> Array:
            return np.asarray(design @ combinations * multiples[self._codes[index], None])

        for index, design, residuals in self._residuals(targets):
            totals += [np.sum(residuals**2), np.sum(targets(index, design) ** 2)]
        return bool(totals[0] <= _SPANNED_RESIDUAL**2 * totals[1])

    def _residuals(self, targets: Any) -> Iterator[tuple[slice, Any, Array]]:
        """Regress `targets(index, design)` on the columns, and yield each block's residuals."""
        whitener = self._fit.solution.factorization.whitener()
        products = sum(design.T @ targets(index, design) for index, design in self._blocks())
        coefs = whitener.T @ (whitener @ products)
        for index, design in self._blocks():
            yield index, design, targets(index, design) - design @ coefs

    def _blocks(self) -> Iterator[tuple[slice, Any]]:
        rows = self._rows
        for index in blocks_of(len(rows), self._fit, rows):
            design = self._fit.solution.rebase(rows, index)[0][:, self._kept]
            roots = rows.root_weights(index)
            yield index, design if roots is None else sparse.diags_array(roots) @ design


def _bucket_scores(design: Any, residuals: Array, buckets: Indices, n_buckets: int) -> Array:
    """Sum the scores into targets by buckets by columns, given each row's bucket by target."""
    n_rows, n_targets = residuals.shape
    places = buckets + n_buckets * np.arange(n_targets)
    arrays = (residuals.ravel(), places.ravel(), n_targets * np.arange(n_rows + 1))
    summing = sparse.csc_array(arrays, (n_targets * n_buckets, n_rows))
    sums = (summing.tocsr() if sparse.issparse(design) else summing) @ design
    return dense(sums).reshape(n_targets, n_buckets, -1)


def lone_within(fit: Fit, rows: Rows, codes: Indices, leverages: Array) -> Array:
    """Return the coordinates of lone combinations that may include absorbed factors' dummies.

    Such a combination is aliased in the other clusters. Demeaning spreads a part of it over them,
    about the cluster's share of the weight. So a cluster is examined only if it holds half of the
    remainder along some direction, which needs at least that sum of `leverages`.
    """
    solution = fit.solution
    found = [np.empty((0, solution.rank))]
    counted = rows.counted()
    labels = np.maximum(codes, 0)  # a row with no label has no weight
    weights = np.bincount(labels, rows.weights)
    least = (1 - weights / weights.sum()) / 2
    for cluster in np.flatnonzero(np.bincount(labels, leverages) >= least):
        is_inside = codes[counted] == cluster
        inside = counted[is_inside]
        gram = np.zeros((solution.rank, solution.rank))
        for index in blocks_of(len(inside), fit, rows):
            axes = rows.weigh(solution.locate(rows, inside[index])[0], inside[index])
            gram += axes.T @ axes
        if np.linalg.eigvalsh(gram)[-1] < least[cluster]:
            continue
        others = counted[~is_inside]
        rest = rows.select(solution.kept).take(others)
        left = fit.fixed_effects.refit(rows, rest, others)[0]
        moments = fit.given_moments.take(rows.layout.columns_with(solution.kept))
        aliases = solve_rows(replace(left, unabsorbed=moments), fit.settings.tol).aliases
        axes = solution.coordinates[:, solution.kept]
        lone = axes[:, aliases.aliased].T - aliases.coefs @ axes[:, aliases.kept].T
        found.append(lone / np.sqrt(row_squares(lone))[:, None])
    return np.concatenate(found)
