"""The levels of absorbed factors, and each row's level in them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from sweepreg._input import Labels, Levels, factorize_levels, union
from sweepreg._numerics import Array, Indices, Mask, cached_property
from sweepreg._reduce import csr_of_codes

# So many rows usually show that a factor is not nested.
_FIRST_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class Groups:
    """Each row's level in every absorbed factor, as integers.

    Levels are numbered through all the factors. After them, each factor has one for unseen.
    """

    levels: Array
    """Rows by factors."""
    sizes: tuple[int, ...]
    weights: Array | None = None
    is_distinct: bool = False

    @classmethod
    def of(cls, codes: Sequence[Array], sizes: Sequence[int], weights: Array | None) -> Groups:
        """`codes` count each factor's levels from 0, with -1 for an unseen one."""
        levels = np.empty((len(codes[0]), len(codes)), np.int32, order="F")
        for f, own in enumerate(codes):
            np.add(own, sum(sizes[:f]), out=levels[:, f], dtype=np.int32, casting="unsafe")
            if own.min(initial=0) < 0:
                levels[own < 0, f] = sum(sizes) + f
        return cls(levels, tuple(sizes), weights)

    def __len__(self) -> int:
        return len(self.levels)

    @property
    def n_levels(self) -> int:
        return sum(self.sizes)

    @cached_property
    def spans(self) -> list[slice]:
        """Each factor's levels."""
        stops = np.cumsum(self.sizes).tolist()
        return [slice(stop - size, stop) for stop, size in zip(stops, self.sizes, strict=True)]

    def codes(self, factor: int) -> Indices:
        codes: Indices = np.subtract(
            self.levels[:, factor], self.spans[factor].start, dtype=np.intp
        )
        return codes

    def totals(self, weights: Array | None) -> Array:
        """Return the weight of each level, and then of the unseen ones."""
        totals = np.zeros(self.n_levels + len(self.sizes))
        for levels in self.levels.T:
            np.add.at(
                totals, levels, 1.0 if weights is None else weights.astype(np.float64, copy=False)
            )
        return totals

    def are_known(self) -> Mask:
        """Tell which rows have no unseen level."""
        return np.asarray(np.logical_and.reduce([own < self.n_levels for own in self.levels.T]))

    def indicators(self, index: slice | Indices = slice(None)) -> sparse.csr_array:
        """Return the dummies of some rows."""
        levels = np.ascontiguousarray(self.levels[index])
        return csr_of_codes(levels, np.ones(levels.shape), self.n_levels + len(self.sizes))

    @cached_property
    def nestings(self) -> list[tuple[slice, Indices]]:
        """For each factor that lies within another, finest first: its levels, and their owners."""
        counted = slice(None) if self.weights is None or self.weights.all() else self.weights > 0
        found = []
        for fine, coarse in combinations(np.argsort(-np.array(self.sizes), kind="stable"), 2):
            if is_nested(own := self.levels[counted, fine], owners := self.levels[counted, coarse]):
                lookup = np.zeros(self.n_levels, dtype=np.intp)
                lookup[own] = owners
                found.append((self.spans[fine], lookup[self.spans[fine]]))
        return found

    def distinct(self) -> Groups:
        """Return each combination of levels once, with its total weight: the *cells*."""
        if self.is_distinct:
            return self
        cells = np.zeros(len(self), dtype=np.intp)
        for factor, size in enumerate(self.sizes):
            cells = cells * size + self.codes(factor)
            if factor:
                cells = np.unique(cells, return_inverse=True)[1]
        totals = np.bincount(cells, self.weights).astype(np.float64)
        examples = np.zeros(len(totals), dtype=np.intp)
        examples[cells] = np.arange(len(self))
        return Groups(self.levels[examples[totals > 0]], self.sizes, totals[totals > 0], True)

    def take(self, rows: Indices, weights: Array | None) -> Groups:
        """Return some rows, with only the levels that they have."""
        found = [np.unique(own[rows], return_inverse=True) for own in self.levels.T]
        return Groups.of([codes for _, codes in found], [len(used) for used, _ in found], weights)

    def select(self, factors: Sequence[int]) -> Groups:
        """Return the same rows by only these factors or, if none, all in one group."""
        codes = [self.codes(f) for f in factors] or [np.zeros(len(self), dtype=np.intp)]
        return Groups.of(codes, [self.sizes[f] for f in factors] or [1], self.weights)


def is_nested(codes: Indices, clusters: Indices) -> bool:
    """Tell whether every level lies within one cluster, or one level of a coarser factor."""
    if len(codes) > _FIRST_ROWS and not is_nested(codes[:_FIRST_ROWS], clusters[:_FIRST_ROWS]):
        return False
    codes = codes.astype(np.intp, copy=False)
    owners = np.zeros(codes.max(initial=0) + 1, dtype=clusters.dtype)
    owners[codes] = clusters
    return bool((owners.take(codes) == clusters).all())


@dataclass(frozen=True, eq=False)
class Grouping:
    """The levels of one absorbed factor, which may be a combination such as `firm:year`."""

    variables: tuple[Levels, ...]
    combinations: Levels | None
    """Of several variables, those that occur, each as a position in the grid of all."""

    @classmethod
    def of(cls, columns: Sequence[Labels], weights: Array | None) -> tuple[Grouping, Indices]:
        """Return the grouping, and each row's level in it."""
        variables, codes = zip(*(Levels.of(column, weights) for column in columns), strict=True)
        if len(variables) == 1:
            return cls(variables, None), codes[0]
        keys = np.asarray(np.ravel_multi_index(codes, [len(each) for each in variables]))
        combinations, levels = Levels.of(Labels.of(keys), weights)
        return cls(variables, combinations), levels

    @classmethod
    def join(cls, parts: Sequence[Grouping]) -> tuple[Grouping, list[Indices]]:
        """Return the grouping of all their levels, and the places of each one's levels in it."""
        members = [part._members() for part in parts]
        columns = []
        for i in range(len(parts[0].variables)):
            values = [
                part.variables[i].values[m[i]] for part, m in zip(parts, members, strict=True)
            ]
            are_names = any(part.variables[i].are_names for part in parts)
            leading = reduce(union, (part.variables[i].leading for part in parts))
            columns.append(Labels(*factorize_levels(values), leading, are_names=are_names))
        joined, levels = cls.of(columns, None)
        return joined, np.split(levels, np.cumsum([len(part) for part in parts])[:-1])

    def __len__(self) -> int:
        return len(self.combinations or self.variables[0])

    def find(self, columns: Sequence[Labels]) -> Indices:
        """Return each row's level, or -1 if it is unseen."""
        pairs = zip(self.variables, columns, strict=True)
        codes = [known.positions(column.values).take(column.codes) for known, column in pairs]
        if self.combinations is None:
            return codes[0]
        keys = np.ravel_multi_index(codes, self._shape, mode="clip")
        return self.combinations.positions(np.where(np.min(codes, axis=0) < 0, -1, keys))

    def index(self, names: Sequence[str]) -> pd.Index[Any]:
        values = [v.values[m] for v, m in zip(self.variables, self._members(), strict=True)]
        if self.combinations is None:
            return pd.Index(values[0], name=names[0])
        return pd.MultiIndex.from_arrays(values, names=list(names))

    @property
    def _shape(self) -> list[int]:
        return [len(each) for each in self.variables]

    def _members(self) -> Sequence[Indices]:
        """For each variable, its level in each of ours."""
        if self.combinations is None:
            return [np.arange(len(self))]
        return np.unravel_index(self.combinations.values, self._shape)
