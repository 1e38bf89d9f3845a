"""The fixed effects of a fit that absorbs factors. `FixedEffects` says what each method returns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from sweepreg._fixed_effects.demeaning import Absorber, refuse_if_too_many_levels
from sweepreg._fixed_effects.effects import EffectsFit, LevelEffects, join_effects, reabsorb_subset
from sweepreg._fixed_effects.interface import NO_FIXED_EFFECTS, FixedEffects, cluster_correction
from sweepreg._fixed_effects.levels import Grouping, Groups, is_nested
from sweepreg._input import Labels
from sweepreg._numerics import Array, Indices, Mask, cached_property
from sweepreg._reduce import CrossProducts, Layout, Moments, Rows
from sweepreg._solve import AliasEquation, Solution, solve_products


def absorb(rows: Rows, factors: Mapping[str, list[Labels]]) -> tuple[Rows, FixedEffects]:
    """Return the rows less the effects of any absorbed factors, and those effects."""
    if not factors:
        return rows, NO_FIXED_EFFECTS
    found = {name: Grouping.of(columns, rows.weights) for name, columns in factors.items()}
    groupings = {name: grouping for name, (grouping, _) in found.items()}
    sizes = {name: len(grouping) for name, grouping in groupings.items()}
    refuse_if_too_many_levels(sizes, rows.layout.n_features)
    weights = None if rows.weights is None else rows.weights.astype(np.float64)  # our own copy
    groups = Groups.of([codes for _, codes in found.values()], [*sizes.values()], weights)
    fixed_effects = AbsorbedEffects.of(EffectsFit.of(rows, groupings, groups))
    return fixed_effects.demean(rows, groups), fixed_effects


def absorb_parts(
    products: CrossProducts, parts: tuple[LevelEffects, ...]
) -> tuple[CrossProducts, FixedEffects]:
    """Do the same for a stream, whose `products` are of what each part's own effects leave."""
    if not parts:
        return products, NO_FIXED_EFFECTS
    products, joined = join_effects(products, parts)
    return products, AbsorbedEffects.of(joined)


@dataclass(frozen=True)
class _DemeanedRows(Rows):
    groups: Groups = field(kw_only=True)


class AbsorbedEffects(FixedEffects):
    """The effects of the factors on every column, in all the training rows."""

    unabsorbed: Moments

    def __init__(self, effects: LevelEffects, unabsorbed: Moments, rank: int) -> None:
        self.effects = effects
        self.unabsorbed = unabsorbed
        self.rank = rank

    @classmethod
    def of(cls, fit: EffectsFit) -> AbsorbedEffects:
        absorbed = cls(fit.effects, fit.moments, fit.absorber.rank)
        absorbed._absorber = fit.absorber
        absorbed.first_pass = fit.first_pass
        return absorbed

    @cached_property
    def _absorber(self) -> Absorber:
        return Absorber(self.effects.groups)

    @property
    def sizes(self) -> dict[str, int]:
        return {name: len(grouping) for name, grouping in self.effects.groupings.items()}

    @property
    def parts(self) -> tuple[LevelEffects, ...]:
        return (self.effects.of_cells(),)

    def total_squares(self, solution: Solution) -> Array:
        return self.unabsorbed.centred_squares[solution.layout.targets]

    def intercepts(self, layout: Layout, parameters: Array) -> Array:
        effects = self.effects
        averages = effects.by_level[effects.groups.n_levels :].sum(axis=0)
        return _residuals(effects.shift, layout, parameters) + _residuals(
            averages, layout, parameters
        )

    def level_effects(self, layout: Layout, parameters: Array) -> Array:
        groups = self.effects.groups
        effects = _residuals(self.effects.by_level, layout, parameters)
        for f, span in enumerate(groups.spans):
            effects[span] -= effects[groups.n_levels + f]
        effects[groups.n_levels :] = 0.0
        return effects

    def by_factor(self, effects: Any) -> Iterator[tuple[str, Grouping, Array]]:
        groupings = self.effects.groupings
        for name, span in zip(groupings, self.effects.groups.spans, strict=True):
            yield name, groupings[name], effects[span]

    def minimum_norm(self, solution: Solution, parameters: Array) -> Array:
        # Counting the effects lets a feature that is constant within firms speak for a new firm.
        if solution.marginal.any():
            return super().minimum_norm(solution, parameters)
        layout = solution.layout
        aliases = solution.aliases
        moves = np.zeros((len(aliases.aliased), layout.n_features))
        moves[:, aliases.kept] = -aliases.coefs
        moves[np.arange(len(moves)), aliases.aliased] = 1.0
        by_level = self.effects.by_level
        spans = self.effects.groups.spans
        centred = np.vstack([by_level[span] - by_level[span].mean(axis=0) for span in spans])
        changes = np.vstack([moves.T, -centred[:, layout.features] @ moves.T])
        values = np.vstack([parameters.T, _residuals(centred, layout, parameters)])
        norms = np.linalg.norm(changes, axis=0)
        steps = np.linalg.lstsq(changes / norms, -values, rcond=None)[0]
        return np.asarray(parameters + steps.T / norms @ moves)

    def find(self, factors: Mapping[str, list[Labels]]) -> Groups:
        return self.effects.find(factors)

    def demean(self, rows: Rows, groups: Groups | None) -> Rows:
        assert groups is not None
        left = self.effects.demean(rows, groups, self.unabsorbed)
        return _DemeanedRows(**{f.name: getattr(left, f.name) for f in fields(Rows)}, groups=groups)

    def estimable(self, groups: Groups | None) -> Mask:
        assert groups is not None
        return self._absorber.estimable(groups)

    def variances(self, rows: Rows) -> Array:
        return self._absorber.variances(_groups_of(rows))

    def dummies(self, rows: Rows, index: Indices) -> Array:
        return _groups_of(rows).indicators(index).toarray()

    def refit(
        self, rows: Rows, new: Rows, index: Indices | None = None
    ) -> tuple[Rows, FixedEffects]:
        groups = _groups_of(rows)
        groups = (
            _reweighted(groups, new.weights) if index is None else groups.take(index, new.weights)
        )
        refitted = AbsorbedEffects.of(EffectsFit.of(new, {}, groups))
        return refitted.demean(new, groups), refitted

    def solve_with(
        self, solution: Solution, factors: Sequence[int], tol: float | None
    ) -> tuple[Solution, int]:
        if len(factors) == len(self.sizes):
            return solution, self.rank
        products, fewer = reabsorb_subset(solution.all_products(), self.effects, factors)
        return solve_products(products, tol, fewer.moments), fewer.absorber.rank

    def sums_of_squares(
        self, solution: Solution, tol: float | None, target: int, above: list[Indices] | None
    ) -> Iterator[tuple[int, float]]:
        layout = solution.layout
        products = solution.all_products()
        factors = range(len(self.sizes))
        if above is None:
            ranks = [1]
            rss = [self.total_squares(solution)[target]]
            for count in factors:
                left, fewer = reabsorb_subset(products, self.effects, factors[: count + 1])
                ranks.append(fewer.absorber.rank)
                rss.append(left.moments.squares[layout.targets][target])
            sums = np.maximum(-np.diff(rss), 0)
            yield from zip(np.diff(ranks).tolist(), sums.tolist(), strict=True)
            return
        for left_out, interactions in zip(factors, above, strict=True):
            features = np.delete(np.arange(layout.n_features), interactions)
            columns = layout.columns_with(features)
            others = [f for f in factors if f != left_out]
            left, fewer = reabsorb_subset(products, self.effects, others)
            small = solve_products(left.select(features), tol, fewer.moments.take(columns))
            large = solve_products(products.select(features), tol, self.unabsorbed.take(columns))
            df = large.rank + self.rank - small.rank - fewer.absorber.rank
            yield df, max(float(small.rss[target] - large.rss[target]), 0.0)

    def complete_equations(
        self, solution: Solution, equations: list[AliasEquation]
    ) -> list[AliasEquation]:
        effects = self.effects
        cells = effects.cells
        dummies = cells.indicators()
        codes = {name: cells.codes(f) for f, name in enumerate(effects.groupings)}
        unit = solution.moments.total_weight**0.5
        aliases = solution.aliases
        residuals = dict(zip(aliases.aliased.tolist(), aliases.residuals, strict=True))
        spreads = self.unabsorbed.spreads(intercept=True)
        completed = []
        for one in equations:
            columns = np.append(one.column, one.sources[one.coefs != 0])
            multiples = np.append(1, -one.coefs[one.coefs != 0])
            floor = solution.noise.levels[columns] @ np.abs(multiples)
            values = dummies @ (effects.by_level[:, columns] @ multiples)
            if _spread_within(values, np.zeros(len(cells), np.intp), cells.weights) > floor:
                alone = [
                    f for f in codes if _spread_within(values, codes[f], cells.weights) <= floor
                ]
                one = one._replace(kind="absorbed", factors=tuple(alone[:1] or codes))
            elif abs(constant := effects.shift[columns] @ multiples + values[0]) * unit > floor:
                sources = np.append(one.sources, solution.layout.constant)
                one = one._replace(coefs=np.append(one.coefs, constant), sources=sources)
            share = residuals[one.column] / spreads[one.column] if spreads[one.column] else 0.0
            completed.append(one._replace(share=share))
        return completed

    def cluster_corrections(
        self, rows: Rows, labels: list[Indices], sizes: list[int], counts: Array | None, rank: int
    ) -> tuple[list[float], int]:
        """Follow fixest: singletons count nowhere, and all clusterings share one correction.

        A factor counts as its levels less one, or as nothing if it is nested in a clustering.
        """
        groups = _groups_of(rows)
        counts, totals = _without_singletons(groups, counts)
        chosen = slice(None) if counts is None else counts > 0
        labels = [codes[chosen] for codes in labels]
        n_parameters = rank + 1
        for levels, span in zip(groups.levels.T, groups.spans, strict=True):
            if not any(is_nested(levels[chosen], codes) for codes in labels):
                n_parameters += int(np.count_nonzero(totals[span])) - 1
        n = float(totals[groups.spans[0]].sum())
        n_clusters = min(int(np.count_nonzero(np.bincount(codes))) for codes in labels)
        return [cluster_correction(n_clusters, n, n_parameters)] * len(sizes), max(n_clusters, 2)


def _groups_of(rows: Rows) -> Groups:
    assert isinstance(rows, _DemeanedRows)
    return rows.groups


def _residuals(values: Array, layout: Layout, parameters: Array) -> Array:
    """Return the targets' entries less the features' entries times the parameters."""
    return np.asarray(values[..., layout.targets] - values[..., layout.features] @ parameters.T)


def _without_singletons(groups: Groups, counts: Array | None) -> tuple[Array | None, Array]:
    """Count as 0 the rows that have a level to themselves, until no more do. Add up each level."""
    while True:
        totals = groups.totals(counts)
        if not (is_single := (totals > 0) & (totals <= 1)).any():
            return counts, totals
        counts = np.where(is_single[groups.levels].any(axis=1), 0, 1 if counts is None else counts)


def _spread_within(values: Array, codes: Indices, weights: Any) -> float:
    means = np.bincount(codes, values * weights) / np.bincount(codes, weights)
    return float(np.sqrt(np.sum(weights * (values - means[codes]) ** 2)))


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
