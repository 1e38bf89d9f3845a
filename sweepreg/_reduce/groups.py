"""Rows grouped by the levels of absorbed factors: sums by level, and what effects leave."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from sweepreg._numerics import Array, Indices, Mask, cached_property, row_squares, sum_over
from sweepreg._reduce.codes import csr_of_codes
from sweepreg._reduce.rows import Rows, Scratch, Table, dense, row_blocks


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
        levels = np.empty((len(codes[0]), len(codes)), np.int32)
        for f, own in enumerate(codes):
            np.add(own, sum(sizes[:f]), out=levels[:, f], casting="unsafe")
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

    def are_known(self) -> Mask:
        """Tell which rows have no unseen level."""
        return np.asarray(np.logical_and.reduce([own < self.n_levels for own in self.levels.T]))

    def indicators(self, index: slice | Indices = slice(None)) -> sparse.csr_array:
        """Return the dummies of some rows."""
        levels = self.levels[index]
        return csr_of_codes(levels, np.ones(levels.shape), self.n_levels + len(self.sizes))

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

    def keeping(self, factors: Sequence[int]) -> Groups:
        """Return the same rows by only these factors or, if none, all in one group."""
        codes = [self.codes(f) for f in factors] or [np.zeros(len(self), dtype=np.intp)]
        return Groups.of(codes, [self.sizes[f] for f in factors] or [1], self.weights)


@dataclass(frozen=True, eq=False)
class WithinTable:
    """A table less its shift and its levels' effects, worked out a block of rows at a time."""

    table: Table
    groups: Groups
    shift: Array
    effects: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.table.shape

    def __getitem__(self, index: Any) -> Array | WithinTable:
        if isinstance(index, tuple):
            columns = index[1]
            effects = np.ascontiguousarray(self.effects[:, columns])
            return WithinTable(self.table[:, columns], self.groups, self.shift[columns], effects)
        # The shift comes off first, since added to the effects it would round them.
        block: Array = dense(self.table[index]) - self.shift
        block -= self.groups.indicators(index) @ self.effects
        return block


def within(rows: Rows, groups: Groups, shift: Array, effects: Array) -> Rows:
    """Return what the effects leave of the rows. Both arrays have all the layout's columns."""

    def part(table: Table, columns: slice) -> WithinTable:
        return WithinTable(table, groups, shift[columns], np.ascontiguousarray(effects[:, columns]))

    targets = part(rows.Y, rows.layout.targets)
    Y = np.empty(rows.Y.shape)
    for index in row_blocks(len(rows), rows.layout.n_targets):
        Y[index] = dense(targets[index])
    return replace(rows, X=part(rows.X, rows.layout.features), Y=Y)


def sum_by_level(rows: Rows, groups: Groups, shift: Array | None) -> tuple[Array, Array]:
    """Return every column's weighted sums, levels by columns, and its sum of squares."""
    scratch = Scratch()

    def block_sums(index: slice) -> Array:
        block = rows.weigh(rows.block(index, shift, scratch), index)
        squares = row_squares(block.T)
        adder = groups.indicators(index).T
        rows.weigh(block, index)
        # SciPy would first copy a block that is stored by columns.
        is_by_column = block.flags.f_contiguous
        sums: Array = np.array([adder @ c for c in block.T]) if is_by_column else (adder @ block).T
        sums[:, -1] = squares  # in place of an unseen level, which training rows do not have
        return sums

    blocks = row_blocks(len(rows), rows.layout.width, fewest_rows=groups.n_levels)
    sums = sum_over(block_sums, blocks, rows.n_jobs, heavy=True).T
    return sums[: groups.n_levels], sums[-1]
