"""Variables' values as rows of the model's columns, with no dummy ever built."""

import itertools
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sweepreg._fixed_effects import Groups
from sweepreg._formula.coding import Coding, Term, Values
from sweepreg._input import Columns, Labels, epsilon_of
from sweepreg._numerics import EPSILON, Array, Indices, Mask
from sweepreg._reduce import CodedTable, Rows, Table, feature_name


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
    """The same as a model's levels, once it has looked them up."""

    def select(self, columns: Indices) -> "ModelMatrix":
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


def encode(coding: Coding, values: Values, n_rows: int, terms: Iterable[Term]) -> ModelMatrix:
    """Return all the columns. Those of other terms than these are zero."""
    encoder = _Encoder(coding, values, n_rows)
    # A table has the strips that are all ones first.
    for term in sorted(terms, key=lambda term: not coding.widths.keys().isdisjoint(term.variables)):
        if term.width:
            encoder.add(term)
    unseen = reduce(np.logical_or, encoder.unseen.values()) if encoder.unseen else None
    return ModelMatrix(encoder.table(), encoder.epsilon, coding.column_names, False, unseen=unseen)


class _Encoder:
    def __init__(self, coding: Coding, values: Values, n_rows: int) -> None:
        self._coding = coding
        self._values = values
        self._n_rows = n_rows
        self._width = coding.n_columns
        self._numbers: dict[int, Array] = {}
        self._codes: list[Array] = []
        self._entries: list[Array] = []
        self._strip_of = np.full(self._width, -1)
        self._blends: list[tuple[Indices, Array]] = []
        self.epsilon = np.full(self._width, EPSILON)
        factors = [j for j in values if j in coding.levels]
        self.unseen: dict[int, Mask] = {
            j: values[j] < 0 for j in factors if values[j].min(initial=0) < 0
        }

    def add(self, term: Term) -> None:
        """Add a strip, or a plain column, for each product of the term's numbers."""
        is_factor = [j in self._coding.levels for j in term.variables]
        factors = list(itertools.compress(range(len(is_factor)), is_factor))
        numbers = [i for i in range(len(is_factor)) if not is_factor[i]]
        given = [self._values[term.variables[i]] for i in numbers]
        if given:
            rounding = max(epsilon_of(column.dtype) for column in given)
            self.epsilon[term.start : term.start + term.width] = rounding
        strides = term.strides
        for parts in itertools.product(*(range(term.sizes[i]) for i in numbers)):
            start = term.start + sum(strides[i] * k for i, k in zip(numbers, parts, strict=True))
            columns = [c if c.ndim == 1 else c[:, k] for c, k in zip(given, parts, strict=True)]
            if len(columns) > 1:
                with np.errstate(over="ignore"):  # infinity is reported later, by name
                    columns = [reduce(np.multiply, columns[1:], columns[0].astype(np.float64))]
            if factors:
                self._add_strip(term, factors, start)
                self._entries += columns
            else:
                self._numbers[start] = columns[0]

    def table(self) -> Table:
        n_rows = self._n_rows
        # SciPy's sparse products need the pointers to the rows in the dtype of the codes.
        dtype = np.int32 if n_rows * (len(self._codes) + len(self._numbers)) < 2**31 else np.int64
        columns = sorted(self._numbers)
        numbers = Columns([self._numbers[j] for j in columns], (n_rows, len(columns)))
        if len(columns) == self._width:
            return numbers
        return CodedTable(
            numbers,
            np.array(columns, dtype=np.intp),
            _side_by_side(self._codes, n_rows, dtype),
            _side_by_side(self._entries, n_rows, np.float64),
            self._strip_of,
            self._blend_matrix() if self._blends else None,
        )

    def _add_strip(self, term: Term, factors: list[int], start: int) -> None:
        """Number the cells of the factors, and look up each cell's column."""
        strides = term.strides
        columns = np.array([start])
        cells: Array | None = None
        for i in factors:
            j = term.variables[i]
            steps = (np.arange(len(self._coding.levels[j])) - term.contrasts[i]) * strides[i]
            steps[: term.contrasts[i]] = self._width
            columns = np.add.outer(columns, steps).ravel()
            codes = self._values[j]
            cells = codes if cells is None else cells.astype(np.intp) * len(steps) + codes
        self._strip_of[columns[columns < self._width]] = len(self._codes)
        lookup = np.minimum(columns, self._width).astype(np.int32)
        strip = lookup.take(np.asarray(cells), mode="clip")
        if masks := [self.unseen[j] for j in term.variables if j in self.unseen]:
            rows = np.flatnonzero(reduce(np.logical_or, masks))
            levels = np.column_stack([self._values[term.variables[i]][rows] for i in factors])
            distinct, which = np.unique(levels, axis=0, return_inverse=True)
            strip[rows] = self._width + 1 + len(self._blends) + which.ravel()
            self._blends += [self._blend(term, factors, start, cell) for cell in distinct]
        self._codes.append(strip)

    def _blend(
        self, term: Term, factors: list[int], start: int, cell: Array
    ) -> tuple[Indices, Array]:
        """Spread a cell over all the levels of each unseen factor, by their training weights."""
        columns = np.array([start])
        shares = np.ones(1)
        for i, level in zip(factors, cell, strict=True):
            weights = self._coding.levels[term.variables[i]].weights
            levels = np.arange(len(weights)) if level < 0 else np.array([level])
            levels = levels[levels >= term.contrasts[i]]
            own = weights[levels] / weights.sum() if level < 0 else np.ones(len(levels))
            columns = np.add.outer(columns, (levels - term.contrasts[i]) * term.strides[i]).ravel()
            shares = np.outer(shares, own).ravel()
        return columns, shares

    def _blend_matrix(self) -> sparse.csr_array:
        columns, shares = zip(*self._blends, strict=True)
        pointers = np.cumsum([0, *map(len, columns)])
        arrays = (np.concatenate(shares), np.concatenate(columns), pointers)
        return sparse.csr_array(arrays, shape=(len(columns), self._width))


def _side_by_side(columns: list[Array], n_rows: int, dtype: type) -> Array:
    table: Array = np.empty((n_rows, len(columns)), dtype)
    for j, column in enumerate(columns):
        table[:, j] = column
    return table
