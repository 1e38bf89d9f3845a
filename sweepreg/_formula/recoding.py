"""The columns of a coding with more levels, as linear combinations of an earlier coding's.

This carries a stream's cross-products over when a level comes late. In the earlier rows, most new
columns are an old one, or zero. The others also need the term's margins, as an old baseline does:
`a[first] = 1 - a[second] - a[third]`.
"""

from dataclasses import replace

import numpy as np

from sweepreg._formula.coding import CONSTANT_TERM, Coding, Term
from sweepreg._formula.contrasts import Contrast
from sweepreg._numerics import Array, Indices
from sweepreg._reduce import Layout

# Marks for a new column that is no old one: in the old rows it is a combination of several, or all
# zero. A product has the lowest of its variables' marks.
_MIXED = -1
_ZERO = -2


def recoding(old: Coding, new: Coding, layout: Layout) -> tuple[Array, Indices] | None:
    """Return combinations to append to the old columns, and then each new column's place.

    None means that the codings have the same columns.
    """
    places = {j: new.levels[j].positions(levels.values) for j, levels in old.levels.items()}
    changed = {
        j for j, own in places.items() if not np.array_equal(own, np.arange(len(new.levels[j])))
    }
    changed |= {j for j in new.gapped if old.size(j) != new.size(j)}
    if len(old.levels) < len(new.levels):  # a new factor may give any other a margin
        changed |= new.levels.keys()
    if not changed:
        return None
    sources = np.full(new.n_columns, old.n_columns)  # the first combination, which is zero
    combinations = [np.zeros((1, layout.n_design))]
    for position, (before, after) in enumerate(zip(old.terms, new.terms, strict=True)):
        if changed.isdisjoint(after.variables):
            sources[after.columns] = np.arange(before.start, before.start + before.width)
            continue
        # The new columns, with a row for each old level, or each of a number's old columns.
        contrasts = {j: after.contrasts[j].take(places[j]) for j in before.contrasts}
        contrasts |= {j: _of_number(old, new, after, j) for j in changed & before.numbers.keys()}
        indices = {j: after.indices(j) for j in after.variables}
        matches = np.array(
            [
                _matches(before.contrasts.get(j), contrasts[j])[own] if j in changed else own
                for j, own in indices.items()
            ]
        )
        lowest = matches.min(axis=0)
        same = np.flatnonzero(lowest >= 0)
        strides = np.array(list(before.strides.values()))
        sources[after.start + same] = before.start + strides @ matches[:, same]
        if len(mixed := np.flatnonzero(lowest == _MIXED)):
            matrices = {j: np.eye(size) for j, size in after.numbers.items()}
            matrices |= {j: contrast.toarray() for j, contrast in contrasts.items()}
            functions = {j: matrix.T[indices[j][mixed]] for j, matrix in matrices.items()}
            first = old.n_columns + sum(map(len, combinations))
            sources[after.start + mixed] = first + np.arange(len(mixed))
            combinations.append(_as_combinations(old, position, functions, len(mixed), layout))
    return np.concatenate(combinations), sources


def _of_number(old: Coding, new: Coding, after: Term, j: int) -> Contrast:
    """Return a variable's new columns, with a row for each column that it had as a number."""
    size = old.size(j)
    if j in new.levels:  # it had only gaps, whose level is the last
        gap = after.contrasts[j].take(np.array([len(new.levels[j]) - 1]))
        return replace(gap, n_levels=size, rows=gap.rows + size - 1)
    labels = np.arange(new.size(j))
    if old.is_empty(j):
        return Contrast(size, labels, np.array([size - 1]), labels[-1:], np.ones(1))
    return Contrast(size, labels, labels[:size], labels[:size], np.ones(size))


def _matches(old: Contrast | None, new: Contrast) -> Indices:
    """Return the old column that indicates the same level as each new one, `_ZERO` or `_MIXED`.

    A number has no old contrast, since its columns stand in place of levels.
    """
    # The extra entry is for the columns that indicate no level.
    by_level = np.full(new.n_levels + 1, _MIXED)
    levels = np.arange(new.n_levels) if old is None else old.level_of_column
    by_level[levels] = np.arange(len(levels))
    by_level[-1] = _MIXED
    is_zero = np.bincount(new.columns, minlength=new.width) == 0
    return np.where(is_zero, _ZERO, by_level[new.level_of_column])


def _as_combinations(
    coding: Coding, position: int, functions: dict[int, Array], count: int, layout: Layout
) -> Array:
    """Write `count` products of functions of a term's variables as multiples of the columns.

    By variable, `functions` has a row for each product: a value for each level, or a multiple of
    each of a number's columns. A factor that it lacks has the function 1.
    """
    multiples = np.zeros((count, layout.n_design))
    if position == CONSTANT_TERM:
        multiples[:, layout.constant] = 1.0
        return multiples
    term = coding.terms[position]
    ones = {j: np.ones((count, contrast.n_levels)) for j, contrast in term.contrasts.items()}
    functions = ones | functions
    products = np.ones((count, 1))
    for j in term.variables:
        coefs = functions[j]
        if j in term.contrasts:
            constants, coefs = term.contrasts[j].decompose(coefs)
            if constants.any():  # that part lacks the factor, and so lies in the margin
                margin = coding.margin_of(position, j)
                assert margin is not None
                rest = {k: own for k, own in functions.items() if k != j}
                in_margin = _as_combinations(coding, margin, rest, count, layout)
                multiples += constants[:, None] * in_margin
                functions[j] = functions[j] - constants[:, None]
        products = (coefs[:, :, None] * products[:, None, :]).reshape(count, -1)
    multiples[:, layout.features][:, term.columns] += products
    return multiples
