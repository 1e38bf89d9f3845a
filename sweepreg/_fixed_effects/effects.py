"""What absorbed factors explain of every column, in a form that can be merged without the rows.

A batch's columns are effects plus residuals that are orthogonal to its dummies. So the fit to
several batches needs their residuals' cross-products, and a fit to the effects alone. Those are
the same throughout a *cell*, a combination of levels, so each cell stands in for its rows.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from sweepreg._fixed_effects.demeaning import Absorber, refuse_if_too_many_levels, within
from sweepreg._fixed_effects.levels import Grouping, Groups
from sweepreg._input import Labels
from sweepreg._numerics import EPSILON, Array, DoubleDouble, Indices, cached_property
from sweepreg._reduce import CrossProducts, DenseTable, Layout, Moments, Profile, Rows
from sweepreg._solve import FirstPass, reduce_batch

_MOST_WAITING = 64


@dataclass(frozen=True, eq=False)
class LevelEffects:
    """Each level's effect on every column, which is `shift` plus its effects plus a residual."""

    groupings: dict[str, Grouping]
    groups: Groups
    shift: Array
    by_level: Array
    """Levels by columns. The last rows, for unseen levels, are the factors' averages."""
    profile: Profile

    @cached_property
    def cells(self) -> Groups:
        return self.groups.distinct()

    def of_cells(self) -> LevelEffects:
        """Return the same, in memory that follows the levels and not the rows."""
        return replace(self, groups=self.cells)

    def find(self, factors: Mapping[str, list[Labels]]) -> Groups:
        """Return the levels of any rows."""
        codes = [grouping.find(factors[name]) for name, grouping in self.groupings.items()]
        return Groups.of(codes, self.groups.sizes, None)

    def recombined(self, layout: Layout, multiples: Array, sources: Indices) -> LevelEffects:
        """Return the effects on the columns that `recombine` makes."""
        features = layout.features

        def columns(values: Array, constants: Array | float) -> Array:
            combinations = values[..., features] @ multiples[:, features].T + constants
            chosen = np.concatenate([values[..., features], combinations], axis=-1)[..., sources]
            return np.concatenate([chosen, values[..., layout.constant :]], axis=-1)

        shift = columns(self.shift, multiples[:, layout.constant])
        wider = Layout(layout.n_features + len(multiples), layout.n_targets, layout.intercept)
        profile = self.profile.with_combinations(multiples, layout.n_parameters)
        profile = profile.take(wider.columns_with(sources))
        return replace(self, shift=shift, by_level=columns(self.by_level, 0.0), profile=profile)

    def demean(self, rows: Rows, groups: Groups, moments: Moments) -> Rows:
        """Return the rows less their levels' effects. `moments` are of the columns as given."""
        left = within(rows, groups, self.shift, self.by_level)
        epsilon = np.maximum(moments.epsilon[rows.layout.features], EPSILON)
        return replace(left, epsilon=epsilon, unabsorbed=moments, given_targets=rows.observed)


class EffectsFit(NamedTuple):
    """The least-squares fit of every column to the factors' dummies."""

    effects: LevelEffects
    moments: Moments
    """Of the columns before the effects were taken off."""
    absorber: Absorber
    first_pass: FirstPass | None

    @classmethod
    def of(cls, rows: Rows, groupings: dict[str, Grouping], groups: Groups) -> EffectsFit:
        absorber = Absorber(groups)
        by_level, moments, first_pass = absorber.absorb(rows)
        effects = LevelEffects(groupings, groups, moments.shift, by_level, moments.profile)
        return cls(effects, moments, absorber, first_pass)


def recombine(
    products: CrossProducts, parts: tuple[LevelEffects, ...], multiples: Array, sources: Indices
) -> tuple[CrossProducts, tuple[LevelEffects, ...]]:
    """Append some `multiples` of the columns to a batch, and then keep the columns `sources`."""
    layout = products.layout
    parts = tuple(part.recombined(layout, multiples, sources) for part in parts)
    if parts:  # the effects have taken up the constant
        multiples[:, layout.constant] = 0.0
    return products.with_combinations(multiples).select(sources), parts


def compact_effects(
    products: CrossProducts, parts: tuple[LevelEffects, ...]
) -> tuple[CrossProducts, tuple[LevelEffects, ...]]:
    """Join the parts once the others are as large as the largest, so that time stays linear."""
    if not parts:
        return products, parts
    counts = [len(part.groups) for part in parts]
    if len(parts) <= _MOST_WAITING and sum(counts) < 2 * max(counts):
        _check_levels(parts, products.layout.n_features)
        return products, parts
    products, joined = join_effects(products, parts)
    return products, (joined.effects.of_cells(),)


def join_effects(
    products: CrossProducts, parts: Sequence[LevelEffects]
) -> tuple[CrossProducts, EffectsFit]:
    """Absorb the factors in all the parts at once. `products` are of the parts' own residuals."""
    groupings = {}
    codes = []
    for f, name in enumerate(parts[0].groupings):
        groupings[name], places = Grouping.join([part.groupings[name] for part in parts])
        own = (new[part.groups.codes(f)] for new, part in zip(places, parts, strict=True))
        codes.append(np.concatenate(list(own)))
    sizes = {name: len(grouping) for name, grouping in groupings.items()}
    refuse_if_too_many_levels(sizes, products.layout.n_features)
    weights = np.concatenate([np.asarray(part.groups.weights) for part in parts])
    return _regrouped(products, parts, groupings, Groups.of(codes, [*sizes.values()], weights))


def reabsorb_subset(
    products: CrossProducts, effects: LevelEffects, factors: Sequence[int]
) -> tuple[CrossProducts, EffectsFit]:
    """Return what absorbing only some of the factors would have given, but for their names."""
    return _regrouped(products, [effects.of_cells()], {}, effects.cells.select(factors))


def _regrouped(
    products: CrossProducts,
    parts: Sequence[LevelEffects],
    groupings: dict[str, Grouping],
    cells: Groups,
) -> tuple[CrossProducts, EffectsFit]:
    """Fit the parts' effects to other groups of their cells, and add what is left to `products`."""
    layout = products.layout
    origin = parts[0].shift
    values = np.concatenate(
        [part.groups.indicators() @ part.by_level + (part.shift - origin) for part in parts]
    )
    epsilon = np.full(layout.n_features, EPSILON)
    X = DenseTable(values[:, layout.features])
    rows = Rows(X, values[:, layout.targets], cells.weights, False, epsilon)
    effects, found, absorber, _ = EffectsFit.of(rows, groupings, cells)
    between = reduce_batch(effects.demean(rows, cells, found))
    assert between is not None  # cells have positive weights

    own = products.moments
    gram = products.extended().gram + between.gram
    gram.products[layout.constant, layout.constant] = DoubleDouble(np.array(own.total_weight))
    joined = CrossProducts.from_gram(layout, gram, own.shift, own.epsilon, own.weights)
    # The effects take up the shift, since adding it to the origin would round it.
    effects.by_level[[*range(cells.sizes[0]), cells.n_levels]] += found.shift
    squares = found.squares + own.squares
    squares[layout.constant] = own.total_weight
    profile = reduce(Profile.merge, (part.profile for part in parts))
    moments = replace(
        own,
        shift=origin + found.shift,
        sums=found.sums,
        squares=squares,
        total_weight=found.total_weight,
        scanned=profile,
    )
    return joined, EffectsFit(
        replace(effects, shift=origin, profile=profile), moments, absorber, None
    )


def _check_levels(parts: Sequence[LevelEffects], n_features: int) -> None:
    """Refuse now what joining would. The largest factor's levels need no exact count for that."""
    sizes = {name: max(len(part.groupings[name]) for part in parts) for name in parts[0].groupings}
    for name in sizes.keys() - {max(sizes, key=sizes.__getitem__)}:
        sizes[name] = len(Grouping.join([part.groupings[name] for part in parts])[0])
    refuse_if_too_many_levels(sizes, n_features)
