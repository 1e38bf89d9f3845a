"""What absorbed factors change in inference: cluster corrections, their own tests, and aliases."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sweepreg._design import Absorption, keeping
from sweepreg._inference.collinearity import Dependence
from sweepreg._model import Fit, WithinRows
from sweepreg._numerics import Array, Indices
from sweepreg._reduce import Groups, is_nested
from sweepreg._solve import WideSolution, solve_products


def cluster_correction(fit: Fit, rows: WithinRows, labels: list[Indices]) -> tuple[float, int]:
    """Return the small-sample factor and the number of clusters, by fixest's conventions.

    Singletons count nowhere. A factor counts as its levels less one, or as nothing if it is nested
    in a clustering. Two clusterings share the correction of the smaller.
    """
    counts = rows.weights
    if counts is not None and fit.settings.weight_type == "precision":
        counts = np.sign(counts)
    counts, totals = _without_singletons(rows.groups, counts)
    chosen = slice(None) if counts is None else counts > 0
    labels = [codes[chosen] for codes in labels]
    n_parameters = fit.solution.rank + 1
    for levels, span in zip(rows.groups.levels.T, rows.groups.spans, strict=True):
        if not any(is_nested(levels[chosen], codes) for codes in labels):
            n_parameters += int(np.count_nonzero(totals[span])) - 1
    n = float(totals[rows.groups.spans[0]].sum())
    n_clusters = min(int(np.count_nonzero(np.bincount(codes))) for codes in labels)
    if n_clusters < 2 or n <= n_parameters:
        return np.nan, max(n_clusters, 2)
    return n_clusters / (n_clusters - 1) * (n - 1) / (n - n_parameters), n_clusters


def _without_singletons(groups: Groups, counts: Array | None) -> tuple[Array | None, Array]:
    """Count as 0 the rows that have a level to themselves, until no more do. Add up each level."""
    while True:
        totals = groups.totals(counts)
        if not (is_single := (totals > 0) & (totals <= 1)).any():
            return counts, totals
        counts = np.where(is_single[groups.levels].any(axis=1), 0, 1 if counts is None else counts)


def factor_sums(fit: Fit, target: int, above: list[Indices] | None) -> Iterator[tuple[int, float]]:
    """Yield each factor's df and sum of squares, given all but the features `above` it.

    With None, they are given only the factors before it.
    """
    absorption = _absorption(fit)
    solution = fit.solution
    factors = range(len(absorption.effects.groupings))
    products = (
        solution.wide.written_out() if isinstance(solution, WideSolution) else solution.products
    )
    if above is None:
        ranks = [1]
        rss = [fit.estimates.total_squares[target]]
        for count in factors:
            fewer, part = keeping(products, absorption.effects, factors[: count + 1])
            ranks.append(part.rank)
            rss.append(fewer.moments.squares[fit.layout.targets][target])
        yield from zip(np.diff(ranks).tolist(), np.maximum(-np.diff(rss), 0).tolist(), strict=True)
        return
    for left_out, interactions in zip(factors, above, strict=True):
        features = np.delete(np.arange(fit.layout.n_features), interactions)
        columns = fit.layout.columns_with(features)
        fits = []
        for own, part in (
            keeping(products, absorption.effects, [f for f in factors if f != left_out]),
            (products, absorption),
        ):
            solved = solve_products(
                own.select(features), fit.settings.tol, part.moments.take(columns)
            )
            fits.append((solved.rank + part.rank, float(solved.rss[target])))
        (fewer_rank, fewer_rss), (full_rank, full_rss) = fits
        yield full_rank - fewer_rank, max(fewer_rss - full_rss, 0.0)


def with_factors(fit: Fit, found: list[Dependence]) -> list[Dependence]:
    """Complete equations that hold within the factors, by a constant or by the factors' effects."""
    effects = _absorption(fit).effects
    cells = effects.cells
    dummies = cells.indicators()
    codes = {name: cells.codes(f) for f, name in enumerate(effects.groupings)}
    levels = fit.solution.noise.levels
    unit = fit.solution.moments.total_weight**0.5
    aliases = fit.solution.aliases
    residuals = dict(zip(aliases.aliased.tolist(), aliases.residuals, strict=True))
    spreads = _absorption(fit).moments.spreads(intercept=True)
    completed = []
    for one in found:
        columns = np.append(one.column, one.sources[one.coefs != 0])
        multiples = np.append(1, -one.coefs[one.coefs != 0])
        floor = levels[columns] @ np.abs(multiples)
        values = dummies @ (effects.by_level[:, columns] @ multiples)
        if _spread_within(values, np.zeros(len(cells), np.intp), cells.weights) > floor:
            alone = [f for f in codes if _spread_within(values, codes[f], cells.weights) <= floor]
            one = one._replace(kind="absorbed", factors=tuple(alone[:1] or codes))
        elif abs(constant := effects.shift[columns] @ multiples + values[0]) * unit > floor:
            sources = np.append(one.sources, fit.layout.constant)
            one = one._replace(coefs=np.append(one.coefs, constant), sources=sources)
        share = residuals[one.column] / spreads[one.column] if spreads[one.column] else 0.0
        completed.append(one._replace(share=share))
    return completed


def _spread_within(values: Array, codes: Indices, weights: Any) -> float:
    means = np.bincount(codes, values * weights) / np.bincount(codes, weights)
    return float(np.sqrt(np.sum(weights * (values - means[codes]) ** 2)))


def _absorption(fit: Fit) -> Absorption:
    assert fit.absorption is not None
    return fit.absorption
