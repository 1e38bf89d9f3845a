"""The reference grid (Searle, Speed and Milliken, 1980), for marginal means and type III tests.

Its rows set some variables. In them every other factor is the average of its levels, weighted
equally, and every other input number is present, and at the mean of its values.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import Any

import numpy as np

from sweepreg._formula.coding import ModelMatrix, Term, Values, encode
from sweepreg._formula.contrasts import UNSEEN
from sweepreg._formula.design import Design
from sweepreg._formula.gaps import with_indicator
from sweepreg._input import MISSING, Frame, suggestion
from sweepreg._numerics import Array, cached_property, filled
from sweepreg._reduce import refuse_if_too_large

_ROWS_AT_ONCE = 256
"""Small terms share one call of `encode`, whose time hardly depends on so few rows."""


class Grid:
    def __init__(self, design: Design, by_frequency: bool) -> None:
        """`by_frequency` says whether the means of the inputs are weighted."""
        assert design.coding is not None
        self._design = design
        self._coding = design.coding
        self._schema = design.coding.schema
        self._used = design.variables
        self._by_frequency = by_frequency
        self._factors = [
            j for j in self._used if j in self._coding.levels or j in self._schema.booleans
        ]
        self._require_independent_factors()

    def find(self, name: str) -> int:
        """Return the factor or the boolean of this name."""
        if not isinstance(name, str):
            raise TypeError(f"Name one factor, and any others in by. Got {name!r}.")
        factors = {self._schema.names[j]: j for j in self._factors}
        spellings = factors | {self._schema.formula.variables[j].text: j for j in self._factors}
        if name not in spellings:
            hint = suggestion(name, factors) or f" Those are {list(factors)}."
            raise ValueError(
                f"{name!r} is not one of the model's factors.{hint} To treat numbers as levels, "
                "fit them with C() or categorical_features."
            )
        return spellings[name]

    def levels(self, j: int) -> list[Any]:
        """Return a factor's levels, or a boolean's values."""
        if j in self._coding.levels:
            return list(self._coding.levels[j].values.tolist())
        return [False, True, MISSING] if j in self._coding.gapped else [False, True]

    def cells(self, factors: Sequence[int]) -> ModelMatrix:
        """Return a row for each combination of these factors' levels, the last varying fastest."""
        settings = {j: self._each_value(j) for j in factors}
        return self._encode(self._crossed(settings), _n_rows(settings))

    def type_3_hypotheses(self, terms: Sequence[Term]) -> Iterator[Array]:
        """Yield for each term the linear functions that are all 0 if it has no effect on average.

        Each function has a weight for the constant, and then for each of the model's columns.
        """
        settings = [self._settings_of(term) for term in terms]
        edges = [0, *accumulate(map(_n_rows, settings))]
        for _, group in groupby(range(len(terms)), lambda i: edges[i + 1] // _ROWS_AT_ONCE):
            members = list(group)
            parts = [self._crossed(settings[i]) for i in members]
            values = {j: np.concatenate([part[j] for part in parts]) for j in self._used}
            first = edges[members[0]]
            rows = self._encode(values, edges[members[-1] + 1] - first).with_zero_targets()
            block = rows.block(slice(None))[:, : rows.layout.n_design]
            for i in members:
                yield self._differences(terms[i], block[edges[i] - first : edges[i + 1] - first])

    def _settings_of(self, term: Term) -> Values:
        """Return all the levels of a term's factors, and 0 and 1 in each column of its numbers."""
        return {j: self._each_value(j) for j in term.variables}

    def _each_value(self, j: int) -> Array:
        """Return a factor's levels, or a number's zero and then a 1 in each of its columns."""
        coding = self._coding
        if j in coding.levels:
            return np.arange(len(coding.levels[j]))
        if coding.widths[j] or j in coding.gapped:
            return np.eye(coding.size(j) + 1, coding.size(j), -1)
        return np.arange(2.0)

    def _differences(self, term: Term, rows: Array) -> Array:
        """Take a term's rows less those at each contrasted factor's first level, and at 0."""
        n_before = 1
        for j, size in zip(term.variables, term.sizes, strict=True):
            if j in term.numbers or not term.contrasts[j].is_full:
                along = rows.reshape(n_before, size + 1, -1)
                rows = (along[:, 1:] - along[:, :1]).reshape(-1, rows.shape[1])
            n_before *= size
        # Cells that are coded in full hold the intercept too, which is not theirs to test.
        return rows[1:] - rows[0] if self._coding.intercept and rows[0, 0] else rows

    def _crossed(self, settings: Values) -> Values:
        """Return a row for each combination of some variables' values, the last varying fastest."""
        count = _n_rows(settings)
        width = self._coding.n_columns
        refuse_if_too_large(width, count * width, "Ask for fewer variables.")
        values = {j: self._average(j).repeat(count, 0) for j in self._used if j not in settings}
        indices = np.unravel_index(np.arange(count), [len(own) for own in settings.values()])
        return values | {j: settings[j][index] for j, index in zip(settings, indices, strict=True)}

    def _encode(self, values: Values, n_rows: int) -> ModelMatrix:
        coding = self._coding
        equal = {j: filled(len(levels), 1.0) for j, levels in coding.levels.items()}
        terms = [coding.terms[t] for t in self._design.used_terms]
        return self._design.columns(encode(coding, values, n_rows, terms, equal))

    def _average(self, j: int) -> Array:
        """Return a variable's value, as one row, where it is not set."""
        if j in self._coding.levels:
            return np.array([UNSEEN])
        if j in self._schema.booleans:
            return np.asarray(self._each_value(j).mean(axis=0, keepdims=True))
        if self._coding.is_empty(j):
            return self._coding.mean(j)[None]
        return with_indicator(self._at_mean(j)) if j in self._coding.gapped else self._at_mean(j)

    def _at_mean(self, j: int) -> Array:
        expression = self._schema.formula.variables[j]
        if expression.name not in self._coding.totals:
            return expression.numbers(self._at_means, self._schema.states)
        means = self._means(expression.name)
        return means[None] if self._coding.widths[j] else means

    def _means(self, key: str) -> Array:
        totals = self._coding.totals[key][int(self._by_frequency)]
        return np.asarray(totals[1:] / totals[0])

    @cached_property
    def _at_means(self) -> Frame:
        """One row, which has each numeric input at its mean."""
        names = list(self._coding.totals)
        frame = Frame(np.array([[self._means(name)[0] for name in names]]))
        frame.rename(names)
        return frame

    def _require_independent_factors(self) -> None:
        """Refuse a variable that depends on a factor, since the grid sets each one by itself."""
        variables = self._schema.formula.variables
        users: dict[str | None, list[int]] = {}
        for k in self._used:
            for name in variables[k].columns:
                users.setdefault(name, []).append(k)
        for j in self._factors:
            column = variables[j].column
            if others := [k for k in users.get(column, []) if k != j]:
                raise ValueError(
                    f"Marginal means and type III tests vary one factor at a time, but {column!r} "
                    f"is in the formula both as {variables[j].text} and as "
                    f"{variables[others[0]].text}. Write it in the same way in every term."
                )


def _n_rows(settings: Values) -> int:
    return math.prod(map(len, settings.values()))
