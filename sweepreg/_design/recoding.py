"""Columns in the coding of more levels, so that a level may first appear in any batch.

A column of the new coding is one of the old, or zero in the old rows, or else belongs to an old
baseline. Then it is the rest of its term's margin: `a[first] = 1 - a[second] - a[third]`.
"""

import itertools
from collections import Counter

import numpy as np

from sweepreg._design.coding import Coding, Term
from sweepreg._design.factors import Levels
from sweepreg._numerics import Array, Indices
from sweepreg._reduce import Layout

_CONSTANT = -1


def recoding(old: Coding, new: Coding, layout: Layout) -> tuple[Array, Indices] | None:
    """Return combinations to append to the old columns, and then each new column's place.

    None means that the codings have the same columns.
    """
    maps = {j: _old_levels(levels, new.levels[j]) for j, levels in old.levels.items()}
    if all(np.array_equal(own, np.arange(len(own))) for own in maps.values()):
        return None
    sources = np.full(new.n_columns, old.n_columns)  # the first combination, which is zero
    baselines: dict[int, Counter[int]] = {}
    for position, (before, after) in enumerate(zip(old.terms, new.terms, strict=True)):
        if not after.width:
            continue
        cells = _old_cells(after, maps)
        steps = cells - np.array(before.contrasts)
        existed = (cells >= 0).all(axis=1)
        had_column = (steps >= 0).all(axis=1)
        columns = after.start + np.arange(after.width)
        sources[columns[had_column]] = before.start + steps[had_column] @ before.strides
        for i in np.flatnonzero(existed & ~had_column):
            cell = dict(zip(after.variables, cells[i].tolist(), strict=True))
            baselines[int(columns[i])] = _in_old_columns(old, position, cell)

    first = layout.features.start
    combinations = np.zeros((1 + len(baselines), layout.n_design))
    for column, (place, multiples) in enumerate(baselines.items(), start=1):
        sources[place] = old.n_columns + column
        for source, multiple in multiples.items():
            at = layout.constant if source == _CONSTANT else first + source
            combinations[column, at] = multiple
    return combinations, sources


def _old_levels(old: Levels, new: Levels) -> Indices:
    """Return each new level's old one, or -1. Of "007" and "7", only one takes over from 7."""
    positions = np.full(len(new), -1)
    positions[new.positions(old.values)] = np.arange(len(old))
    return positions


def _old_cells(term: Term, maps: dict[int, Indices]) -> Indices:
    """Return each column's level or column in each variable, as the old coding numbers them."""
    cells = np.column_stack(np.unravel_index(np.arange(term.width), term.sizes, order="F"))
    for i, j in enumerate(term.variables):
        if j in maps:
            cells[:, i] = maps[j][cells[:, i] + term.contrasts[i]]
    return cells


def _in_old_columns(coding: Coding, position: int, cell: dict[int, int]) -> Counter[int]:
    """Return the multiples of the columns that add up to a cell of a term."""
    term = coding.terms[position]
    steps = [cell[j] - c for j, c in zip(term.variables, term.contrasts, strict=True)]
    if min(steps) >= 0:
        return Counter({term.start + int(np.dot(steps, term.strides)): 1})
    factor = term.variables[steps.index(-1)]
    rest = {j: level for j, level in cell.items() if j != factor}
    margin = coding.margin_of(position, factor)
    total: Counter[int] = Counter()
    if margin is None or margin == _CONSTANT:
        total[_CONSTANT] = 1
    else:
        extra = [j for j in coding.terms[margin].variables if j not in rest]
        for levels in itertools.product(*(range(len(coding.levels[j])) for j in extra)):
            total.update(
                _in_old_columns(coding, margin, rest | dict(zip(extra, levels, strict=True)))
            )
    for level in range(1, len(coding.levels[factor])):
        total.subtract(_in_old_columns(coding, position, cell | {factor: level}))
    return total
