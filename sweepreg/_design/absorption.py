"""What absorbed factors explain of every column, in a form that can be merged without the rows.

A batch's columns are effects plus residuals that are orthogonal to its dummies. So the fit to
several batches needs their residuals' cross-products, and a fit to the effects alone. Those are
the same throughout a cell, so each cell stands in for its rows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from sweepreg._design.factors import Labels
from sweepreg._design.groupings import Grouping
from sweepreg._numerics import EPSILON, Array, DoubleDouble, Indices, cached_property, given
from sweepreg._reduce import CrossProducts, Groups, Layout, Moments, Profile, Rows, within
from sweepreg._solve import Absorber, FirstPass, reduce_batch, refuse_if_too_many_levels

_MOST_WAITING = 64


@dataclass(frozen=True, eq=False)
class Effects:
    """Of one batch or of several: each column is `shift`, plus its effects, plus a residual."""

    groupings: dict[str, Grouping]
    groups: Groups
    shift: Array
    by_level: Array
    """Levels by columns. The last rows, for unseen levels, are the factors' averages."""
    profile: Profile

    @cached_property
    def cells(self) -> Groups:
        return self.groups.distinct()

    def of_cells(self) -> Effects:
        """Return the same, in memory that follows the levels and not the rows."""
        return replace(self, groups=self.cells)

    def find(self, factors: dict[str, list[Labels]]) -> Groups:
        """Return the levels of any rows."""
        codes = [grouping.find(factors[name]) for name, grouping in self.groupings.items()]
        return Groups.of(codes, self.groups.sizes, None)

    def recombined(self, layout: Layout, multiples: Array, sources: Indices) -> Effects:
        """Follow `CrossProducts.with_combinations`, and then its `select`."""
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


@dataclass(frozen=True, eq=False)
class Absorption:
    """The effects of all the rows, with what it takes to judge and to count their residuals."""

    effects: Effects
    moments: Moments
    """Of the columns before the effects were taken off."""
    rank: int
    """That of the factors' dummies, the constant included."""
    solver: Callable[[], Absorber]
    first_pass: FirstPass | None = None

    @classmethod
    def of(cls, rows: Rows, groupings: dict[str, Grouping], groups: Groups) -> Absorption:
        absorber = Absorber(groups)
        by_level, moments, first_pass = absorber.absorb(rows)
        effects = Effects(groupings, groups, moments.shift, by_level, moments.profile)
        return cls(effects, moments, absorber.rank, partial(given, absorber), first_pass)

    @cached_property
    def absorber(self) -> Absorber:
        return self.solver()

    def residuals(self, rows: Rows, groups: Groups) -> Rows:
        left = within(rows, groups, self.effects.shift, self.effects.by_level)
        epsilon = np.maximum(self.moments.epsilon[rows.layout.features], EPSILON)
        return replace(left, epsilon=epsilon, unabsorbed=self.moments)


def absorb(rows: Rows, factors: dict[str, list[Labels]]) -> tuple[Rows, Absorption]:
    """Return what the factors leave of some rows, and what they explain."""
    found = {name: Grouping.of(columns, rows.weights) for name, columns in factors.items()}
    groupings = {name: grouping for name, (grouping, _) in found.items()}
    sizes = {name: len(grouping) for name, grouping in groupings.items()}
    refuse_if_too_many_levels(sizes, rows.layout.n_features)
    weights = None if rows.weights is None else rows.weights.astype(np.float64)  # our own copy
    groups = Groups.of([codes for _, codes in found.values()], [*sizes.values()], weights)
    absorption = Absorption.of(rows, groupings, groups)
    return absorption.residuals(rows, groups), absorption


def tidied(
    products: CrossProducts, parts: tuple[Effects, ...]
) -> tuple[CrossProducts, tuple[Effects, ...]]:
    """Join the parts once the others are as large as the largest, so that time stays linear."""
    counts = [len(part.groups) for part in parts]
    if len(parts) <= _MOST_WAITING and sum(counts) < 2 * max(counts):
        _check_levels(parts, products.layout.n_features)
        return products, parts
    products, absorption = join(products, parts)
    return products, (absorption.effects.of_cells(),)


def join(products: CrossProducts, parts: Sequence[Effects]) -> tuple[CrossProducts, Absorption]:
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


def keeping(
    products: CrossProducts, effects: Effects, factors: Sequence[int]
) -> tuple[CrossProducts, Absorption]:
    """Return what absorbing only some of the factors would have given, but for their names."""
    return _regrouped(products, [effects.of_cells()], {}, effects.cells.keeping(factors))


def _regrouped(
    products: CrossProducts, parts: Sequence[Effects], groupings: dict[str, Grouping], cells: Groups
) -> tuple[CrossProducts, Absorption]:
    layout = products.layout
    origin = parts[0].shift
    values = np.concatenate(
        [part.groups.indicators() @ part.by_level + (part.shift - origin) for part in parts]
    )
    epsilon = np.full(layout.n_features, EPSILON)
    rows = Rows(
        values[:, layout.features], values[:, layout.targets], cells.weights, False, epsilon
    )
    absorption = Absorption.of(rows, groupings, cells)
    between = reduce_batch(absorption.residuals(rows, cells))
    assert between is not None  # cells have positive weights

    own = products.moments
    gram = products.extended().gram + between.gram
    gram.products[layout.constant, layout.constant] = DoubleDouble(np.array(own.total_weight))
    joined = CrossProducts.from_gram(layout, gram, own.shift, own.epsilon, own.weights)
    # The effects take up the shift, since adding it to the origin would round it.
    found = absorption.moments
    by_level = absorption.effects.by_level
    by_level[[*range(cells.sizes[0]), cells.n_levels]] += found.shift
    squares = found.squares + own.squares
    squares[layout.constant] = own.total_weight
    profile = reduce(Profile.merge, (part.profile for part in parts))
    moments = Moments(
        origin + found.shift,
        found.sums,
        squares,
        own.epsilon,
        found.total_weight,
        own.weights,
        profile,
    )
    effects = replace(absorption.effects, shift=origin, profile=profile)
    return joined, replace(absorption, effects=effects, moments=moments)


def _check_levels(parts: Sequence[Effects], n_features: int) -> None:
    """Refuse now what `join` would. The largest factor's levels need no exact count for that."""
    sizes = {name: max(len(part.groupings[name]) for part in parts) for name in parts[0].groupings}
    for name in sizes.keys() - {max(sizes, key=sizes.__getitem__)}:
        sizes[name] = len(Grouping.join([part.groupings[name] for part in parts])[0])
    refuse_if_too_many_levels(sizes, n_features)
