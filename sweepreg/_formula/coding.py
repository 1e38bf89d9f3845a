"""A formula's terms as columns: which columns each term has, and their values in some rows.

The rule is that of Chambers and Hastie (1992, section 2.4.1). In a term, a factor is coded by
contrasts if the term's *margin*, which is the term without that factor, is in the model already.
Otherwise it has a dummy for every level. No dummy is ever built: a `CodedTable` holds their codes.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from sweepreg._fixed_effects import Groups
from sweepreg._formula.contrasts import UNSEEN, Contrast, contrast_of, dummies
from sweepreg._formula.expressions import MAX_TERMS, past_limit
from sweepreg._formula.gaps import (
    GAP_LABEL,
    filled_with,
    nan_rows,
    present_totals,
    with_indicator,
    without_gaps,
)
from sweepreg._formula.parsing import Formula
from sweepreg._formula.schema import Schema
from sweepreg._formula.spellings import check_on_rows
from sweepreg._input import (
    MISSING,
    NO_LEVELS,
    ColumnTable,
    Frame,
    Labels,
    Levels,
    as_text,
    check_factor,
    epsilon_of,
)
from sweepreg._numerics import EPSILON, Array, Indices, Mask, cached_property, filled
from sweepreg._reduce import CodedTable, Rows, Table, feature_name, refuse_if_too_large

Values: TypeAlias = dict[int, Array]
"""By variable: its numbers or, for a factor, each row's level, which may be `UNSEEN`.

NaN is a number's `UNSEEN`: a gap where training had none, or a value where it had only gaps.
"""

CONSTANT_TERM = -1
"""Stands for the intercept among the positions of terms."""


@dataclass(frozen=True, eq=False)
class Coding:
    """A schema with the levels and widths that its variables have in the training rows."""

    schema: Schema
    levels: Mapping[int, Levels]
    """By variable, for the factors."""
    widths: Mapping[int, int]
    """By variable, for the numbers. 0 stands for one column that needs no index in its name."""
    intercept: bool
    for_search: bool = False
    """Whether a search may drop terms, so that only a term's own margins are sure to be there."""
    totals: Mapping[str, Array] = field(default_factory=dict)
    """The counts and sums of the numeric inputs, for marginal means. See `Schema.totals`."""
    gapped: frozenset[int] = frozenset()
    """The numbers that have gaps, and so an indicator after the columns that `widths` counts."""
    sums: Mapping[int, Array] = field(default_factory=dict)
    """If gaps are marked, by number that has any value: the values' weight, and then their sums."""
    row_totals: tuple[float, ...] = (0, 0)
    """If gaps are marked, the count of the rows of positive weight, and their weight."""

    @classmethod
    def learn(
        cls, schema: Schema, frame: Frame, weights: Array | None, intercept: bool, for_search: bool
    ) -> tuple[Coding, Values]:
        """Return the coding of some training rows, and the variables' values in them."""
        for expression in schema.formula.expressions:
            if (gaps := schema.gaps(expression, frame)) is None:
                check_on_rows(expression, frame, schema.states, weights)
            elif not _covers(gaps, weights):
                own = None if weights is None else weights[~gaps]
                check_on_rows(expression, without_gaps(frame, gaps), schema.states, own)
        levels = {}
        widths = {}
        values = {}
        for j, expression in enumerate(schema.formula.variables):
            if (gaps := schema.gaps(expression, frame)) is not None and _covers(gaps, weights):
                gaps = np.ones_like(gaps)  # nothing may be learnt from rows of no weight
            if isinstance(column := schema.values(frame, j, gaps), Labels):
                levels[j], values[j] = Levels.of(column, weights)
            else:
                widths[j] = column.shape[1] if column.ndim == 2 else 0
                values[j] = column
        needs_means = levels or schema.booleans or schema.formula.has_interaction
        numbers = {j: values[j] for j in widths}
        totals = schema.totals(numbers, frame, weights) if needs_means or schema.marks_gaps else {}
        coding = cls(schema, levels, widths, intercept, for_search, totals)
        if schema.marks_gaps:
            return coding._with_gaps(values, np.ones(frame.n_rows) if weights is None else weights)
        return coding, values

    def _with_gaps(self, values: Values, weights: Array) -> tuple[Coding, Values]:
        """Return the coding and the training values with an indicator for each number's gaps."""
        gapped = set()
        sums = {}
        marked = dict(values)
        for j in self.widths:
            if (own := present_totals(values[j], weights[None])[0])[0]:
                sums[j] = own
            if weights[gaps := nan_rows(values[j])].any():
                gapped.add(j)
                marked[j] = with_indicator(values[j])
            elif gaps.any():
                marked[j] = filled_with(values[j], gaps, 0)
        row_totals = int(np.count_nonzero(weights)), float(weights.sum())
        return replace(self, gapped=frozenset(gapped), sums=sums, row_totals=row_totals), marked

    def size(self, j: int) -> int:
        """Return how many columns a number has."""
        return (self.widths[j] or 1) + (j in self.gapped)

    def is_empty(self, j: int) -> bool:
        """Tell whether a variable was missing in every training row."""
        if j in self.levels:
            return self.schema.marks_gaps and len(self.levels[j]) == self.levels[j].has_missing
        return j in self.gapped and j not in self.sums

    def mean(self, j: int) -> Array:
        """Return the training mean of the columns of a number that had no gaps, or only gaps."""
        return np.array([0.0, 1.0]) if self.is_empty(j) else self.sums[j][1:] / self.sums[j][0]

    def relearnt(self, which: list[int], frame: Frame, weights: Array | None) -> Coding:
        """Return the coding in which some variables have the levels and knots of other rows."""
        old = self.schema
        variables = tuple(old.formula.variables[j] for j in which)
        terms = tuple((i,) for i in range(len(which)))
        part = Schema(
            Formula(old.formula.responses, variables, terms, True, ()),
            tuple(old.kinds[j] for j in which),
        ).trained(frame if weights is None else frame.take(np.flatnonzero(weights)))
        new, values = Coding.learn(part, frame, weights, True, False)
        numbers = {i: values[i] for i in new.widths}
        return replace(
            self,
            schema=replace(old, states=old.states | part.states),
            levels={**self.levels, **{which[i]: own for i, own in new.levels.items()}},
            totals={**self.totals, **part.totals(numbers, frame, weights)},
        )

    def read(self, frame: Frame, which: Iterable[int]) -> Values:
        """Return some variables' values in new rows."""
        return {j: self._read(frame, j) for j in which}

    def _read(self, frame: Frame, j: int) -> Array:
        gaps = self.schema.gaps(self.schema.formula.variables[j], frame)
        if self.is_empty(j):  # its type is unknown, and its transforms have learnt nothing
            gaps = np.zeros(frame.n_rows, dtype=bool) if gaps is None else gaps
            if j in self.levels:
                return np.where(gaps, 0, UNSEEN)
            return np.where(gaps[:, None], self.mean(j), np.nan)
        if isinstance(column := self.schema.values(frame, j, gaps), Labels):
            return np.asarray(self.levels[j].positions(column.values).take(column.codes))
        if column.ndim == 1 and self.widths[j]:  # it had no row to be computed on
            column = np.full((frame.n_rows, self.widths[j]), np.nan)
        return with_indicator(column) if j in self.gapped else column

    def merge(self, other: Coding) -> Coding:
        """Return the coding that has the levels of both."""
        if reason := self.schema.differences(other.schema):
            raise ValueError(f"Cannot merge these models: {reason}.")
        schema = self.schema.completed_by(other.schema)
        factors = filter(schema.is_factor, range(len(schema.kinds)))
        levels = {j: self.levels_as_factor(j).merge(other.levels_as_factor(j)) for j in factors}
        # A number that has had only gaps has the width 0.
        widths = {j: own or other.widths[j] for j, own in self.widths.items() if j not in levels}
        return replace(
            self,
            schema=schema,
            levels=levels,
            widths=widths,
            totals=_added(self.totals, other.totals),
            gapped=(self.gapped | other.gapped).difference(levels),
            sums=_added(self.sums, other.sums),
            row_totals=tuple(map(operator.add, self.row_totals, other.row_totals)),
        )

    def levels_as_factor(self, j: int) -> Levels:
        """Return a factor's levels, or the one level of a column that has had only gaps."""
        if j in self.levels:
            return self.levels[j]
        count, weight = self.row_totals
        return Levels(np.array([MISSING], object), np.array([count]), np.array([weight]), NO_LEVELS)

    @cached_property
    def contrasts(self) -> dict[int, Contrast]:
        """By factor, its coding in the terms that have a margin for it."""
        expressions = self.schema.formula.variables
        return {j: contrast_of(expressions[j], levels) for j, levels in self.levels.items()}

    @cached_property
    def terms(self) -> list[Term]:
        terms = []
        start = 0
        for position, variables in enumerate(self.schema.formula.terms):
            contrasts = {}
            for j in variables:
                if j in self.levels:
                    has_margin = self.margin_of(position, j) is not None
                    contrasts[j] = self.contrasts[j] if has_margin else dummies(self.levels[j])
            sizes = [contrasts[j].width if j in contrasts else self.size(j) for j in variables]
            terms.append(Term(variables, contrasts, sizes, start, math.prod(sizes)))
            start += terms[-1].width
        return terms

    def margin_of(self, position: int, factor: int) -> int | None:
        """Return an earlier term whose columns span those of this term without a factor.

        R takes any term that has the remaining variables. But `a:x` does not span `a`, so here
        whatever else the earlier term has must be a factor.
        """
        rest = frozenset(self.schema.formula.terms[position]) - {factor}
        if not rest and self.intercept:
            return CONSTANT_TERM
        first = self._first_spanning.get(rest, position)
        return first if first < position else None

    @cached_property
    def _first_spanning(self) -> dict[frozenset[int], int]:
        """By set of variables, the first term that is this set, or this set and one factor.

        Terms are sorted by their order, so none with two more variables can come early enough.
        """
        first: dict[frozenset[int], int] = {}
        for position, term in enumerate(map(frozenset, self.schema.formula.terms)):
            first.setdefault(term, position)
            for factor in () if self.for_search else term & self.levels.keys():
                first.setdefault(term - {factor}, position)
        return first

    @cached_property
    def n_columns(self) -> int:
        return sum(term.width for term in self.terms)

    @cached_property
    def term_of_column(self) -> Indices:
        widths = np.array([term.width for term in self.terms], dtype=np.intp)
        return np.arange(len(widths)).repeat(widths)

    def terms_kept(self, support: Indices | None) -> list[int]:
        """Return the positions of the terms that a model of these columns has. None is all."""
        if support is None:
            return list(range(len(self.terms)))
        return list(dict.fromkeys(self.term_of_column[support].tolist()))

    @cached_property
    def term_names(self) -> list[str]:
        names = self.schema.names
        return [":".join(names[j] for j in term) for term in self.schema.formula.terms]

    @cached_property
    def column_names(self) -> list[str]:
        names = []
        for term in self.terms:
            if term.width:
                parts = [self._names_in(term, j) for j in reversed(term.variables)]
                names += [":".join(cell[::-1]) for cell in itertools.product(*parts)]
        return names

    def _names_in(self, term: Term, j: int) -> list[str]:
        """Return the names of one variable's columns in a term."""
        name = self.schema.names[j]
        if j in term.contrasts:
            labels = as_text(term.contrasts[j].labels)
            if self.schema.marks_gaps and GAP_LABEL not in self.levels[j].names:
                labels = np.where(labels == MISSING, GAP_LABEL, labels)
            return [f"{name}[{label}]" for label in labels]
        names = [f"{name}[{i + 1}]" for i in range(self.widths[j])] or [name]
        return [*names, f"{name}[{GAP_LABEL}]"] if j in self.gapped else names

    def check_factors(
        self, is_final: bool, values: Values | None = None, frame: Frame | None = None
    ) -> None:
        """Refuse text that is no factor and, if no more rows may follow, a misspelt baseline."""
        for j, with_gaps in self.levels.items():
            if not len(levels := with_gaps.present()):
                continue
            expression = self.schema.formula.variables[j]
            if self.schema.kinds[j] == "text":
                rows = None
                if values is not None and frame is not None:
                    gaps = values[j] == len(levels) if with_gaps.has_missing else None
                    codes = values[j] if gaps is None else values[j][~gaps]
                    rows = codes, without_gaps(frame, gaps).position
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
    def final_check(self) -> None:
        """Reading this checks the factors as final: once, however many predictions follow."""
        self.check_factors(is_final=True)

    def check_size(self, n_rows: float = np.inf) -> None:
        """Refuse more columns than the solver takes, before any is named, and give the cause."""
        formula = self.schema.formula
        if not (self.levels or self.gapped or any(self.widths.values()) or formula.has_interaction):
            return
        # Unlike a level's column, each product of numbers is built in full, however few the rows.
        sizes = {j: self.size(j) for j in self.widths}
        n_products = sum(math.prod(sizes.get(j, 1) for j in term) for term in formula.terms)
        if n_products > max(MAX_TERMS, len(formula.terms) + len(self.gapped)):
            raise past_limit(f"{n_products:,} columns of splines and their products,", MAX_TERMS)
        name, term = max(zip(self.term_names, self.terms, strict=True), key=lambda t: t[1].width)
        advice = "Use fewer terms."
        if term.contrasts:
            advice = f"The term {name!r} alone has {term.width:,} columns. Join its rare levels"
            advice += "." if term.numbers else f", or pass absorb=[{name!r}] to SweepOLSRegressor."
        side = int(min(self.n_columns, n_rows))
        refuse_if_too_large(side, side * self.n_columns, advice)


def _covers(gaps: Mask, weights: Array | None) -> bool:
    """Tell whether every row of positive weight is a gap."""
    return bool(gaps.all() if weights is None else not weights[~gaps].any())


def _added(first: Mapping[Any, Array], second: Mapping[Any, Array]) -> dict[Any, Array]:
    return {key: np.add(first.get(key, 0), second.get(key, 0)) for key in {**first, **second}}


@dataclass(eq=False)
class Term:
    """The products of some variables' columns, in which the first variable varies fastest.

    A *cell* is a combination of its factors' levels, and a *place* counts columns from `start`.
    """

    variables: tuple[int, ...]
    contrasts: dict[int, Contrast]
    """By variable, for the factors."""
    sizes: list[int]
    """Each variable's number of columns."""
    start: int
    width: int

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + self.width)

    @cached_property
    def numbers(self) -> dict[int, int]:
        """The size of each variable that is no factor."""
        pairs = zip(self.variables, self.sizes, strict=True)
        return {j: size for j, size in pairs if j not in self.contrasts}

    @cached_property
    def strides(self) -> dict[int, int]:
        """By variable, how many places lie between one of its columns and the next."""
        return {j: math.prod(self.sizes[:i]) for i, j in enumerate(self.variables)}

    @cached_property
    def factor_places(self) -> Indices:
        """The places of all the products of the factors' columns."""
        return _sums([np.arange(c.width) * self.strides[j] for j, c in self.contrasts.items()])

    @cached_property
    def cell_places(self) -> Indices:
        """For each cell whose row is a single 1, the place of that 1. Otherwise it is negative."""
        steps = []
        for j, contrast in self.contrasts.items():
            columns = contrast.column_of_level
            steps.append(np.where(columns < 0, -self.width, columns * self.strides[j]))
        return _sums(steps)

    def indices(self, j: int) -> Indices:
        """Return which of a variable's columns is in each of the term's."""
        return np.arange(self.width) // self.strides[j] % self.sizes[self.variables.index(j)]


def _sums(steps: list[Indices]) -> Indices:
    """Return every sum of one entry from each array, with the last array varying fastest."""
    return reduce(lambda sums, step: np.add.outer(sums, step).ravel(), steps)


class ModelMatrix(NamedTuple):
    """Some rows of a model's columns. Every fit, prediction and marginal mean starts from one."""

    table: Table
    epsilon: Array
    """The machine epsilon of each column's own dtype."""
    names: Any
    is_float32: bool
    complete: Mask | None = None
    """Which of the given rows these are, if incomplete ones have been left out."""
    unseen: Mask | None = None
    """Which rows have a level that training never saw, if any has."""
    absorbed: Mapping[str, list[Labels]] = {}
    """Each absorbed factor's labels."""
    groups: Groups | None = None
    """Those labels as a model's levels, once it has looked them up."""

    def select(self, columns: Indices) -> ModelMatrix:
        names = np.array([feature_name(self.names, j) for j in columns], dtype=object)
        table = self.table[:, columns]
        return self._replace(table=table, epsilon=self.epsilon[columns], names=names)

    def to_rows(
        self, targets: Array, weights: Array | None, intercept: bool, n_jobs: int | None = None
    ) -> Rows:
        """Return these columns beside their targets, as the solver reads them."""
        positions = None if self.complete is None else np.flatnonzero(self.complete)
        return Rows(
            self.table, targets, weights, intercept, self.epsilon, self.names, n_jobs, positions
        )

    def with_zero_targets(self, n_targets: int = 1, intercept: bool = True) -> Rows:
        """Return rows whose residuals are minus their predictions."""
        return self.to_rows(np.broadcast_to(0.0, (self.table.shape[0], n_targets)), None, intercept)

    def for_given_rows(self, values: Array, fill: object = np.nan) -> Array:
        """Spread results over the rows that were given, with `fill` for the incomplete ones."""
        if self.complete is None:
            return values
        spread = np.full((len(self.complete), *values.shape[1:]), fill, dtype=values.dtype)
        spread[self.complete] = values
        return spread


def encode(
    coding: Coding,
    values: Values,
    n_rows: int,
    terms: Iterable[Term],
    level_weights: Mapping[int, Array] | None = None,
    means: Mapping[int, Array] | None = None,
) -> ModelMatrix:
    """Return all the coding's columns, of which those of other terms than these are zero.

    An unseen level is the average of the levels under `level_weights`, and a number's NaN is its
    entry of `means`. By default, both are training's.
    """
    factors = [j for j in values if j in coding.levels]
    unseen = {j: values[j] == UNSEEN for j in factors if values[j].min(initial=0) == UNSEEN}
    weights = {j: level_weights[j] if level_weights else coding.levels[j].weights for j in unseen}
    for j in values.keys() - factors if coding.schema.marks_gaps else ():
        if (rows := nan_rows(values[j])).any():
            unseen[j] = rows
            mean = means[j] if means else coding.mean(j)
            values = values | {j: filled_with(values[j], rows, mean)}
    encoder = _Encoder(coding.n_columns, values, unseen, weights)
    # A table has the strips that are all ones first.
    for term in sorted(terms, key=lambda term: bool(term.numbers)):
        if term.width:
            encoder.add(term)
    any_unseen = reduce(np.logical_or, unseen.values()) if unseen else None
    table = encoder.table(n_rows)
    return ModelMatrix(table, encoder.epsilon, coding.column_names, False, unseen=any_unseen)


class _Encoder:
    """Collects the plain columns, the strips and the blends of a `CodedTable`, term by term."""

    def __init__(
        self,
        width: int,
        values: Values,
        unseen: Mapping[int, Mask],
        level_weights: Mapping[int, Array],
    ) -> None:
        self._width = width
        self._values = values
        self._unseen = unseen
        self._level_weights = level_weights
        self._numbers: dict[int, Array] = {}
        self._codes: list[Array] = []
        self._entries: list[Array] = []
        self._strip_of = np.full(width, -1)
        self._blends: list[tuple[Indices, Indices, Array]] = []
        self._n_blends = 0
        self.epsilon = filled(width, EPSILON)

    def add(self, term: Term) -> None:
        """Add a strip, or a plain column, for each product of the term's numbers."""
        given = [self._values[j] for j in term.numbers]
        if given:
            self.epsilon[term.columns] = max(epsilon_of(column.dtype) for column in given)
        for indices in itertools.product(*map(range, term.numbers.values())):
            start = term.start
            columns = []
            for j, values, k in zip(term.numbers, given, indices, strict=True):
                start += k * term.strides[j]
                columns.append(values if values.ndim == 1 else values[:, k])
            if len(columns) > 1:
                with np.errstate(over="ignore"):  # infinity is reported later, by name
                    columns = [reduce(np.multiply, columns[1:], columns[0].astype(np.float64))]
            if term.contrasts:
                self._add_strip(term, start)
                self._entries += columns
            else:
                self._numbers[start] = columns[0]

    def table(self, n_rows: int) -> Table:
        columns = sorted(self._numbers)
        numbers = ColumnTable([self._numbers[j] for j in columns], (n_rows, len(columns)))
        if len(columns) == self._width:
            return numbers
        blends = None
        if self._blends:
            rows, places, values = map(np.concatenate, zip(*self._blends, strict=True))
            pointers = rows.searchsorted(np.arange(self._n_blends + 1))
            blends = sparse.csr_array((values, places, pointers), (self._n_blends, self._width))
        # SciPy's sparse products need the pointers to the rows in the dtype of the codes.
        dtype = np.int32 if n_rows * (len(self._codes) + len(self._numbers)) < 2**31 else np.int64
        return CodedTable(
            numbers,
            np.array(columns, dtype=np.intp),
            _side_by_side(self._codes, n_rows, dtype),
            _side_by_side(self._entries, n_rows, np.float64),
            self._strip_of,
            blends,
        )

    def _add_strip(self, term: Term, start: int) -> None:
        """Look up the column of each row's cell. A cell that is more than one 1 gets a blend."""
        cells: Any = None
        blended = []
        for j, contrast in term.contrasts.items():
            levels = self._values[j]
            cells = levels if cells is None else cells.astype(np.intp) * contrast.n_levels + levels
            if j in self._unseen:
                blended.append(self._unseen[j])
            if contrast.is_blend is not None:
                blended.append(contrast.is_blend[levels])
        lookup = np.where(term.cell_places < 0, self._width, start + term.cell_places)
        codes = lookup.astype(np.int32).take(cells, mode="clip")
        if blended and len(rows := reduce(np.logical_or, blended).nonzero()[0]):
            codes[rows] = self._add_blends(term, start, rows)
        self._strip_of[start + term.factor_places] = len(self._codes)
        self._codes.append(codes)

    def _add_blends(self, term: Term, start: int, rows: Indices) -> Indices:
        """Add a blend for each distinct cell among some rows, and return those rows' codes.

        A cell's blend is the Kronecker product of its levels' rows in the contrast matrices.
        """
        cells = np.zeros(len(rows), dtype=np.int64)
        for j, contrast in term.contrasts.items():
            cells = cells * (contrast.n_levels + 1) + self._values[j][rows]
        _, firsts, which = np.unique(cells, return_index=True, return_inverse=True)
        # The blends' non-zeros, each of which the next factor splits into those of its own row.
        blends = np.arange(len(firsts))
        columns = np.full(len(firsts), start)
        values = filled(len(firsts), 1.0)
        for j, contrast in term.contrasts.items():
            own = contrast.take(self._values[j][rows[firsts[blends]]], self._level_weights.get(j))
            blends = blends[own.rows]
            columns = columns[own.rows] + own.columns * term.strides[j]
            values = values[own.rows] * own.values
        n_earlier = self._n_blends
        self._blends.append((n_earlier + blends, columns, values))
        self._n_blends += len(firsts)
        return self._width + 1 + n_earlier + which


def _side_by_side(columns: list[Array], n_rows: int, dtype: type) -> Array:
    table: Array = np.empty((n_rows, len(columns)), dtype)
    for j, column in enumerate(columns):
        table[:, j] = column
    return table
