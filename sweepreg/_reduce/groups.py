"""Rows grouped by the levels of absorbed factors: sums by level, and what effects leave."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations
from typing import Self

import numpy as np
from scipy import sparse

from sweepreg._numerics import Array, Indices, Mask, cached_property, sum_over
from sweepreg._reduce.blocks import DenseBlock
from sweepreg._reduce.codes import csr_of_codes
from sweepreg._reduce.gram import Gram
from sweepreg._reduce.rows import ColumnStore, Rows, Scratch, Table, copy_rows, row_blocks

# Blocks are worked on a column at a time, which only long columns repay.
_FEWEST_ROWS = 16_384
# These usually show that a factor is not nested.
_FIRST_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class Groups:
    """Levels are numbered through all the factors. After them, each factor has one for unseen."""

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

    def keeping(self, factors: Sequence[int]) -> Groups:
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


class WithinTable(ColumnStore):
    """A table less its shift and its levels' effects, worked out a block of rows at a time."""

    def __init__(self, table: Table, groups: Groups, shift: Array, effects: Array) -> None:
        self._table = table
        self._groups = groups
        self._shift = shift
        self._effects = np.asfortranarray(effects)
        self.shape = table.shape

    def select(self, columns: Indices) -> WithinTable:
        effects = self._effects[:, columns]
        return WithinTable(self._table[:, columns], self._groups, self._shift[columns], effects)

    def copy_rows(self, index: slice | Indices, shift: Array | None, out: Array) -> None:
        # Our shift comes off first, since added to the effects it would round them.
        copy_rows(self._table, index, self._shift, out)
        for levels in self._groups.levels[index].T.astype(np.intp, order="C"):
            for column, effects in zip(out.T, self._effects.T, strict=True):
                column -= effects.take(levels, mode="wrap")  # the mode that checks least
        if shift is not None and shift.any():
            out -= shift


def within(rows: Rows, groups: Groups, shift: Array, effects: Array) -> Rows:
    """Return what the effects leave of the rows. Both arrays have all the layout's columns."""
    features = rows.layout.features
    targets = rows.layout.targets
    left = WithinTable(rows.Y, groups, shift[targets], effects[:, targets])
    Y = np.empty(rows.Y.shape, order="F")
    for index in row_blocks(len(rows), 2, _FEWEST_ROWS):
        left.copy_rows(index, None, Y[index])
    return replace(rows, X=WithinTable(rows.X, groups, shift[features], effects[:, features]), Y=Y)


@dataclass
class LevelSums:
    """The weighted columns' inner products with the dummies, and with each other."""

    by_level: Array
    """Zero for the layout's column of ones, which is left as it is."""
    gram: Gram[Array]

    def __iadd__(self, other: LevelSums) -> Self:
        self.by_level += other.by_level
        self.gram += other.gram
        return self


def sum_by_level(rows: Rows, groups: Groups, shift: Array) -> LevelSums:
    width = rows.layout.width
    columns = [j for j in range(width) if j != rows.layout.constant]
    # A column's sums must stay in cache for long enough to repay loading them.
    fewest_rows = min(max(_FEWEST_ROWS, groups.n_levels), 2**20 // width)
    scratch = Scratch()

    def add_block(sums: Array, index: slice) -> Gram[Array]:
        block = DenseBlock(rows, index, shift, scratch)
        gram = block.gram()
        values = rows.weigh(block.values, index)
        for levels in groups.levels[index].T.astype(np.intp, order="C"):
            for j in columns:
                np.add.at(sums[:, j], levels, values[:, j])
        return gram

    def stretch_sums(stretch: slice) -> LevelSums:
        sums = np.zeros((groups.n_levels, width), order="F")
        cuts = row_blocks(stretch.stop - stretch.start, width, fewest_rows)
        blocks = (slice(stretch.start + cut.start, stretch.start + cut.stop) for cut in cuts)
        return LevelSums(sums, reduce(operator.iadd, (add_block(sums, b) for b in blocks)))

    # Each stretch has sums of its own, which must cost little beside its rows.
    stretches = row_blocks(len(rows), width, max(4 * groups.n_levels, len(rows) // 8))
    return sum_over(stretch_sums, stretches, rows.n_jobs, heavy=True)
