"""Whether one model is nested in another, judged without their rows.

Names say which columns of the larger model should span each part of the smaller. Numbers then
decide: entered in the same order, each part must add the same rank and the same sum of squares in
both. That holds under any coding or scaling of a part, and fails for other data of the same name.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, product
from typing import TypeAlias

import numpy as np

from sweepreg._formula import Coding, Design
from sweepreg._model import FittedModel
from sweepreg._numerics import EPSILON, Array, Indices, ratio, row_squares
from sweepreg._numerics.tolerances import AGREEMENT, DEFAULT_TOL, SAME_ROWS
from sweepreg._reduce import DenseTable, Rows
from sweepreg._solve import Solution, solve_rows

Part: TypeAlias = frozenset[tuple[str, int]]
"""A product of variables, each with its degree or column. A whole factor has 0."""
Column: TypeAlias = list[int]
"""A column, as the positions of the features that add up to it."""
Parts: TypeAlias = dict[Part, list[Column]]

_POLYNOMIAL = re.compile(r"(?:poly|scale|center)\(([^,]+)(?:,.*)?\)")
_POWER = re.compile(r"I\((.+)(?:\*\*|\^)(\d+)\)")

_CLEARLY_INDEPENDENT = 1e-10
"""A column whose pivot is above this share of its sum of squares needs no test of its rank.

This only saves a second solve.
"""
_ROUNDING_OF_Y = 2e-12
"""The share of y's norm by which two fits of the same rows may differ."""
_LEAST_VISIBLE = 1e-6
"""A difference above this share of the residual norm is never put down to y's rounding."""


def lies_within(small: FittedModel, large: FittedModel, target: int) -> bool:
    """Tell whether the larger model's columns span those of the smaller."""
    if small.fit.rank > large.fit.rank:
        return False
    has_constant = small.fit.spans_constant
    if has_constant != large.fit.spans_constant and (has_constant or large.fit.absorbs):
        return False
    offered = _parts_spanned(large.design)
    needed = _parts_needed(small, large, offered, target)
    small_absorbs = _absorbed_parts(small)
    large_absorbs = _absorbed_parts(large)
    if not {*needed, *small_absorbs} <= {*offered, *large_absorbs}:
        return False

    # Factors that either model absorbs come first, with the constant.
    base = [
        part for part in [*small_absorbs, *needed] if part in small_absorbs or part in large_absorbs
    ]
    order = sorted((part for part in needed if part not in base), key=_degree)

    def steps(parts: Parts, absorbed: list[Part]) -> list[list[Column]]:
        first = [column for part in base if part not in absorbed for column in parts[part]]
        return [first, *(parts[part] for part in order)]

    shared = [f for f, part in enumerate(large_absorbs) if part in base]
    solution = small.fit.solution
    ranks, norms = _sequential_sums(
        solution, steps(needed, small_absorbs), has_constant and not small_absorbs, target
    )
    ranks[0] += small.fit.fixed_effects.rank
    other, absorbed_rank = large.fit.fixed_effects.solve_with(
        large.fit.solution, shared, large.fit.settings.tol
    )
    other_ranks, other_norms = _sequential_sums(
        other, steps(offered, large_absorbs), has_constant and not large_absorbs, target
    )
    other_ranks[0] += absorbed_rank
    # In a nearly perfect fit, y's rounding must not excuse what a wrong column would show.
    residual = solution.rss[target] ** 0.5
    slack = AGREEMENT * (norms + residual) + min(
        _ROUNDING_OF_Y * norms[0], _LEAST_VISIBLE * residual
    )
    return bool((ranks == other_ranks).all() and (np.abs(norms - other_norms) <= slack).all())


def _sequential_sums(
    solution: Solution, steps: list[list[Column]], has_constant: bool, target: int
) -> tuple[Indices, Array]:
    """Return the rank that each step adds, and the root of its sequential sum of squares.

    For the first step, that is the norm of the residual after it.
    """
    layout = solution.layout
    root = solution.coordinates
    constant = root[:, layout.constant]
    if not has_constant:
        root = root + np.outer(constant, solution.moments.shift)
    features = root.T[layout.features]
    columns = [constant] * has_constant
    for summed in chain(*steps):
        columns.append(features[summed].sum(axis=0) if len(summed) > 1 else features[summed[0]])
    owners = np.array([0] * has_constant + [i for i, step in enumerate(steps) for _ in step], int)
    # The coordinates stand in for the rows, with one more for the target's residual.
    X = np.zeros((len(root) + 1, len(columns)))
    X[:-1] = np.transpose(columns)
    y = np.append(root[:, layout.n_design + target], solution.rss[target] ** 0.5)
    kept, qty, rss = _sweep(X, y)
    squares = np.bincount(owners[kept], qty**2, len(steps))
    norms = np.sqrt(np.append(squares[1:].sum() + rss, squares[1:]))
    return np.bincount(owners[kept], minlength=len(steps)), norms


def _sweep(X: Array, y: Array) -> tuple[Indices, Array, float]:
    """Return the columns that are not aliased, y's coordinates on them, and its RSS."""
    count = X.shape[1]
    is_triangle = count < len(X) and not np.tril(X, -1).any()
    if is_triangle and (X.diagonal() ** 2 > _CLEARLY_INDEPENDENT * row_squares(X.T)).all():
        # The fit swept these very columns first, and in this order.
        return np.arange(count), y[:count], float(row_squares(y[count:]))
    rows = Rows(DenseTable(X), y[:, None], None, False, np.full(count, EPSILON))
    solution = solve_rows(rows, DEFAULT_TOL)
    return solution.kept, solution.coordinates[:, -1], solution.rss[0]


def _parts_needed(small: FittedModel, large: FittedModel, offered: Parts, target: int) -> Parts:
    """Split the smaller model into parts. One whose columns are all aliased is not needed."""
    design = small.design
    is_kept = ~small.fit.aliased[small.fit.layout.features]
    needed: Parts = defaultdict(list)
    if design.coding is not None:
        for part, column in _coded_columns(design, design.coding, margins=False):
            needed[part].append(column)
        return {part: own for part, own in needed.items() if is_kept[np.concatenate(own)].any()}
    names = _likely_names(small, large, target)
    for term, columns in design.terms.items():
        named = [(j, _number(names[j])) for j in columns.tolist() if is_kept[j]]
        # An encoder with another baseline has other names, but the same term.
        by_name = all(part in offered for _, part in named)
        for j, part in named:
            needed[part if by_name else _factor(str(term))].append([j])
    return needed


def _parts_spanned(design: Design) -> Parts:
    """Return every part that a model's columns may span, under each name that it may have."""
    offered: Parts = defaultdict(list)
    if design.coding is not None:
        for part, column in _coded_columns(design, design.coding, margins=True):
            offered[part].append(column)
        return offered
    for term, columns in design.terms.items():
        for j in columns.tolist():
            offered[_number(design.column_names[j])].append([j])
            offered[_factor(str(term))].append([j])
    return offered


def _coded_columns(design: Design, coding: Coding, margins: bool) -> Iterator[tuple[Part, Column]]:
    """Yield each column with its part and, if asked, its sums over factors coded in full."""
    places = np.full(coding.n_columns, -1)
    support = slice(None) if design.support is None else design.support
    places[support] = np.arange(len(design.column_names))
    names = coding.schema.names
    for term in coding.terms:
        grid = places[term.columns].reshape(term.sizes, order="F")
        if (grid < 0).any():
            continue
        choices = []
        for j, size in zip(term.variables, term.sizes, strict=True):
            is_factor = j in term.contrasts
            own: list[tuple[int | slice, Part]] = [
                (i, _factor(names[j]) if is_factor else _number(names[j], i)) for i in range(size)
            ]
            if j in coding.gapped:  # the last column is no power of the number
                own[-1] = size - 1, _number(f"{names[j]}[missing]")
            if margins and is_factor and term.contrasts[j].is_full:
                own.append((slice(None), frozenset()))
            choices.append(own)
        for cell in product(*choices):
            index, parts = zip(*cell, strict=True)
            yield frozenset().union(*parts), np.ravel(grid[index]).tolist()


def _likely_names(small: FittedModel, large: FittedModel, target: int) -> list[str]:
    """Return the names that the smaller model's columns have in the larger.

    An array's columns have only positions, so each is looked for by its correlation with y.
    Whole numbers keep their positions, since their correlations can tie by chance.
    """
    names = small.design.column_names
    is_named = all(m.design.given_names is not None for m in (small, large))
    if is_named or not large.design.column_names:
        return names
    theirs = _correlations(large.fit.solution, target)
    ours = _correlations(small.fit.solution, target)
    nearest = np.abs(ours[:, None] - theirs).argmin(axis=1)
    is_found = np.abs(ours - theirs[nearest]) <= SAME_ROWS * np.abs(ours)
    is_found &= small.fit.solution.moments.epsilon[small.fit.layout.features] > 0
    return list(np.where(is_found, np.take(large.design.column_names, nearest), names).tolist())


def _correlations(solution: Solution, target: int) -> Array:
    """Return each feature's correlation with the target, times the target's spread."""
    moments = solution.moments
    y = solution.layout.n_design + target
    products = solution.coordinates[:, y] @ solution.coordinates
    products -= moments.sums * moments.sums[y] / moments.total_weight
    scaled = ratio(products, moments.spreads(True))[solution.layout.features]
    return np.where(np.isfinite(scaled), scaled, 0.0)


@lru_cache(maxsize=1024)
def _number(name: str, column: int = 0) -> Part:
    """Return the part for a power of a variable, which is the same however that is written."""
    name = name.replace(" ", "").replace("`", "")
    if match := _POWER.fullmatch(name):
        return frozenset({(match[1], int(match[2]))})
    match = _POLYNOMIAL.fullmatch(name)
    return frozenset({(match[1] if match else name, column + 1)})


@lru_cache(maxsize=1024)
def _factor(name: str) -> Part:
    return frozenset((each, 0) for each in name.split(":"))


def _degree(part: Part) -> tuple[int, int]:
    """Sort margins and lower powers first, or the coding would change what a part adds."""
    return len(part), sum(max(degree, 1) for _, degree in part)


def _absorbed_parts(model: FittedModel) -> list[Part]:
    return [_factor(name) for name in model.fit.fixed_effects.sizes]
