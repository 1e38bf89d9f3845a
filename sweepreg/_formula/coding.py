"""From terms and levels to the model's columns, by R's treatment contrasts.

The rule is that of Chambers and Hastie (1992, section 2.4.1): in a term, a factor has no column
for its baseline if the term without that factor is in the model already.

A column of the new coding is one of the old, or zero in the old rows, or else belongs to an old
baseline. Then it is the rest of its term's margin: `a[first] = 1 - a[second] - a[third]`.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from sweepreg._formula.expressions import MAX_TERMS, past_limit
from sweepreg._formula.schema import Schema
from sweepreg._formula.spellings import check_on_rows
from sweepreg._input import Frame, Labels, Levels, check_factor
from sweepreg._numerics import Array, Indices, cached_property
from sweepreg._reduce import Layout, refuse_if_too_large

Values: TypeAlias = dict[int, Array]
"""By variable: its numbers or, for a factor, each row's level, which is -1 if unseen."""

_CONSTANT = -1


class Term(NamedTuple):
    """Its columns run over the variables' levels or columns, the first variable fastest."""

    variables: tuple[int, ...]
    contrasts: tuple[bool, ...]
    """For each variable, whether its baseline is left out."""
    sizes: tuple[int, ...]
    start: int

    @property
    def width(self) -> int:
        return math.prod(self.sizes)

    @property
    def strides(self) -> list[int]:
        return [math.prod(self.sizes[:i]) for i in range(len(self.sizes))]


@dataclass(frozen=True, eq=False)
class Coding:
    variables: Schema
    levels: Mapping[int, Levels]
    """By variable, for the factors."""
    widths: Mapping[int, int]
    """By variable, for the numbers. 0 stands for one column that needs no index in its name."""
    intercept: bool
    for_search: bool = False
    """Whether terms may leave, so that a term can count only on those that it contains."""
    totals: Mapping[str, Array] = field(default_factory=dict)
    """For the means of the input numbers: their count and sums, plain and then weighted."""

    @classmethod
    def learn(
        cls,
        variables: Schema,
        frame: Frame,
        weights: Array | None,
        intercept: bool,
        for_search: bool,
    ) -> tuple[Coding, Values]:
        formula = variables.formula
        for expression in itertools.chain(formula.responses, formula.variables, *formula.absorbed):
            check_on_rows(expression, frame, variables.states, weights)
        levels = {}
        widths = {}
        values = {}
        for j in range(len(variables.kinds)):
            if isinstance(column := variables.values(frame, j), Labels):
                levels[j], values[j] = Levels.of(column, weights)
            else:
                widths[j] = column.shape[1] if column.ndim == 2 else 0
                values[j] = column
        has_interaction = any(len(term) > 1 for term in formula.terms)
        has_grid = levels or variables.booleans or has_interaction
        totals = (
            _totals(variables, {j: values[j] for j in widths}, frame, weights) if has_grid else {}
        )
        return cls(variables, levels, widths, intercept, for_search, totals), values

    def read(self, frame: Frame, which: Iterable[int]) -> Values:
        """Return some variables' values in new rows."""
        values = {}
        for j in which:
            if isinstance(column := self.variables.values(frame, j), Labels):
                column = self.levels[j].positions(column.values).take(column.codes)
            values[j] = column
        return values

    def merge(self, other: Coding) -> Coding:
        if reason := self.variables.differences(other.variables):
            raise ValueError(f"Cannot merge these models: {reason}.")
        levels = {j: own.merge(other.levels[j]) for j, own in self.levels.items()}
        totals = {key: own + other.totals.get(key, 0) for key, own in self.totals.items()}
        return replace(self, levels=levels, totals=totals)

    def check_factors(
        self, is_final: bool, values: Values | None = None, frame: Frame | None = None
    ) -> None:
        """Refuse text that is no factor and, if no more rows may follow, a misspelt baseline."""
        for j, levels in self.levels.items():
            expression = self.variables.formula.variables[j]
            if self.variables.kinds[j] == "text":
                rows = None if values is None or frame is None else (values[j], frame.position)
                check_factor(expression.name, levels, rows, is_final)
            if not is_final or (asked := expression.leading) is None or not len(asked):
                continue
            # A full list may name levels that these rows lack.
            is_absent = levels.positions(asked) < 0
            if is_absent[0] and np.count_nonzero(~is_absent) < len(levels):
                raise ValueError(
                    f"In the formula, {expression.text} names the level "
                    f"{asked.tolist()[0]!r}, which does not occur. The levels "
                    f"begin {levels.names[:8]}."
                )

    @cached_property
    def is_checked(self) -> bool:
        """Checks the factors as final, and only once, however many predictions follow."""
        self.check_factors(is_final=True)
        return True

    def check_size(self, n_rows: float = np.inf) -> None:
        """Refuse what the solver would, but before any column is named, and name the cause."""
        terms = self.variables.formula.terms
        if not (self.levels or any(self.widths.values()) or any(len(term) > 1 for term in terms)):
            return
        # Unlike a level's column, each product of numbers is built in full, however few the rows.
        n_products = sum(math.prod(self.widths.get(j) or 1 for j in term) for term in terms)
        if n_products > max(MAX_TERMS, len(terms)):
            raise past_limit(f"{n_products:,} columns of splines and their products,", MAX_TERMS)
        name, term = max(zip(self.term_names, self.terms, strict=True), key=lambda t: t[1].width)
        advice = "Use fewer terms."
        if not self.levels.keys().isdisjoint(term.variables):
            advice = f"The term {name!r} alone has {term.width:,} columns. Join its rare levels"
            is_factor = self.levels.keys() >= set(term.variables)
            advice += f", or pass absorb=[{name!r}] to SweepOLSRegressor." if is_factor else "."
        side = int(min(self.n_columns, n_rows))
        refuse_if_too_large(side, side * self.n_columns, advice)

    @cached_property
    def terms(self) -> list[Term]:
        terms = []
        start = 0
        for position, variables in enumerate(self.variables.formula.terms):
            contrasts = tuple(
                j in self.levels and self.margin_of(position, j) is not None for j in variables
            )
            sizes = (
                len(self.levels[j]) - contrast if j in self.levels else self.widths[j] or 1
                for j, contrast in zip(variables, contrasts, strict=True)
            )
            terms.append(Term(variables, contrasts, tuple(sizes), start))
            start += terms[-1].width
        return terms

    @cached_property
    def n_columns(self) -> int:
        return sum(term.width for term in self.terms)

    @cached_property
    def term_names(self) -> list[str]:
        names = self.variables.names
        return [":".join(names[j] for j in term) for term in self.variables.formula.terms]

    @cached_property
    def column_names(self) -> list[str]:
        names = []
        for term in self.terms:
            parts = map(self._parts, term.variables[::-1], term.contrasts[::-1])
            names += [":".join(cell[::-1]) for cell in itertools.product(*parts)]
        return names

    def margin_of(self, position: int, factor: int) -> int | None:
        """Return an earlier term whose columns span this term's less a factor: -1 is the constant.

        R takes any term that has those variables. But `a:x` does not span `a`, so here the
        other variables must be factors.
        """
        rest = frozenset(self.variables.formula.terms[position]) - {factor}
        if not rest and self.intercept:
            return -1
        first = self._first_spanning.get(rest, position)
        return first if first < position else None

    @cached_property
    def _first_spanning(self) -> dict[frozenset[int], int]:
        """The first term that is a set of variables, or is that set and one factor.

        Terms come by their order, so none with two more variables can come early enough.
        """
        first: dict[frozenset[int], int] = {}
        for position, term in enumerate(map(frozenset, self.variables.formula.terms)):
            first.setdefault(term, position)
            for factor in () if self.for_search else term & self.levels.keys():
                first.setdefault(term - {factor}, position)
        return first

    def written(self, positions: Iterable[int]) -> str:
        """Return the formula of some terms, which stands without `categorical_features`."""
        formula = self.variables.formula
        texts = [
            f"C({each.text})" if kind == "factor" and each.leading is None else each.text
            for each, kind in zip(formula.variables, self.variables.kinds, strict=True)
        ]
        terms = [":".join(texts[j] for j in formula.terms[t]) for t in positions]
        return write_formula([each.text for each in formula.responses], terms, self.intercept)

    def _parts(self, j: int, contrast: bool) -> Iterator[str]:
        name = self.variables.names[j]
        if j in self.levels:
            yield from (f"{name}[{level}]" for level in self.levels[j].names[contrast:])
        elif self.widths[j]:
            yield from (f"{name}[{i + 1}]" for i in range(self.widths[j]))
        else:
            yield name


def _totals(
    variables: Schema, numbers: Values, frame: Frame, weights: Array | None
) -> dict[str, Array]:
    """Return counts and sums of the numeric inputs, for marginal means.

    A function of labels or dates has no value at a mean, and so is summed itself.
    """
    columns = {}
    for j, values in numbers.items():
        expression = variables.formula.variables[j]
        if expression.column is not None or not all(map(frame.has_numbers, expression.columns)):
            columns[expression.name] = values
        else:
            columns |= {name: frame.numbers(name) for name in expression.columns}
    with np.errstate(all="ignore"):  # overflow is reported later, by name
        if weights is None:
            sums = {key: values.sum(axis=0, dtype=np.float64) for key, values in columns.items()}
            return {key: np.array([[frame.n_rows, *own.flat]] * 2) for key, own in sums.items()}
        both = np.array([weights > 0, weights], dtype=np.float64)
        totals = both.sum(axis=1)
        return {key: np.column_stack([totals, both @ values]) for key, values in columns.items()}


def write_formula(responses: list[str], terms: list[str], intercept: bool) -> str:
    right = (" + ".join(terms) or "1") + ("" if intercept else " - 1")
    return f"{' + '.join(responses)} ~ {right}" if responses else right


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
