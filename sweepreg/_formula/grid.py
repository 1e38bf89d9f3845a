"""Linear functions of the parameters over a reference grid (Searle, Speed and Milliken, 1980).

On that grid, a factor's levels weigh equally, and each input number sits at its mean.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sweepreg._formula.coding import Coding
from sweepreg._input import Frame, suggestion
from sweepreg._numerics import Array, cached_property
from sweepreg._reduce import refuse_if_too_large


class _Setting(NamedTuple):
    """Some values of one variable, a row each."""

    present: Array
    """Its levels' shares, or its columns' values."""
    absent: Array
    """The multiple of a term that lacks the variable: 1, or 0 in a difference or a slope."""


class Grid:
    """Its functions have a weight for the constant, and then for each of the coding's columns."""

    def __init__(self, coding: Coding, used: Sequence[int], by_frequency: bool) -> None:
        self._coding = coding
        self._used = used
        self._by_frequency = by_frequency
        self._require_independent_factors()

    def find(self, name: str) -> int:
        """Return the variable of this name, which must have levels."""
        if not isinstance(name, str):
            raise TypeError(f"Name one factor, and any others in by. Got {name!r}.")
        variables = self._coding.variables
        factors = {variables.names[j]: j for j in self._used if self.levels(j) is not None}
        spellings = factors | {variables.formula.variables[j].text: j for j in factors.values()}
        if name not in spellings:
            hint = suggestion(name, factors) or f" Those are {list(factors)}."
            raise ValueError(
                f"{name!r} is not one of the model's factors.{hint} To treat numbers as levels, "
                "fit them with C() or categorical_features."
            )
        return spellings[name]

    def levels(self, j: int) -> list[Any] | None:
        """Return a factor's levels, or a boolean's two values."""
        if j in self._coding.levels:
            return list(self._coding.levels[j].values.tolist())
        return [False, True] if j in self._coding.variables.booleans else None

    def means(self, variables: Sequence[int]) -> Array:
        """Return the function for each combination of these variables' levels, the last fastest."""
        settings = {}
        for j in variables:
            is_factor = j in self._coding.levels
            present = np.eye(len(self._coding.levels[j])) if is_factor else np.array([[0], [1]])
            settings[j] = _Setting(present, np.ones(len(present)))
        return self._functions(settings)

    def effect(self, position: int) -> Array:
        """Return the functions that are all 0 if a term has no effect on average: type III."""
        term = self._coding.terms[position]
        settings = {}
        for j, contrast, size in zip(term.variables, term.contrasts, term.sizes, strict=True):
            present = np.hstack([-np.ones((size, int(contrast))), np.eye(size)])
            absent = present.sum(axis=1) * (j in self._coding.levels)
            settings[j] = _Setting(present, absent)
        functions = self._functions(settings)
        # Cells that are coded in full hold the intercept too, which is not theirs to test.
        return (
            functions[1:] - functions[0]
            if self._coding.intercept and functions[0, 0]
            else functions
        )

    def _require_independent_factors(self) -> None:
        """The grid sets each variable by itself, so none may follow from a factor's level."""
        variables = self._coding.variables.formula.variables
        for j, k in permutations(self._used, 2):
            column = variables[j].column
            if column in variables[k].columns and self.levels(j) is not None:
                raise ValueError(
                    f"Marginal means and type III tests vary one factor at a time, but {column!r} "
                    f"is in the formula both as {variables[j].text} and as {variables[k].text}. "
                    "Write it in the same way in every term."
                )

    def _functions(self, settings: Mapping[int, _Setting]) -> Array:
        coding = self._coding
        shape = [len(setting.present) for setting in settings.values()]
        count = int(np.prod(shape))
        refuse_if_too_large(coding.n_columns, count * coding.n_columns, "Ask for fewer variables.")
        rows = dict(zip(settings, np.unravel_index(np.arange(count), shape), strict=True))

        def multiples(variables: Sequence[int]) -> Array:
            absent = [settings[j].absent[rows[j]] for j in settings if j not in variables]
            return np.asarray(np.prod([np.ones(count), *absent], axis=0))[:, None]

        parts = [multiples(())]
        for term in coding.terms:
            part = multiples(term.variables)
            for j, contrast in zip(term.variables, term.contrasts, strict=True):
                own = settings[j].present[rows[j]] if j in settings else self._average(j)[None]
                part = (own[:, int(contrast) :, None] * part[:, None]).reshape(count, -1)
            parts.append(part)
        return np.hstack(parts)

    def _average(self, j: int) -> Array:
        coding = self._coding
        if j in coding.levels:
            return np.full(len(coding.levels[j]), 1 / len(coding.levels[j]))
        if j in coding.variables.booleans:
            return np.array([0.5])
        expression = coding.variables.formula.variables[j]
        if expression.name in coding.totals:
            return self._mean(expression.name)
        return np.ravel(expression.numbers(self._centre, coding.variables.states))

    def _mean(self, key: str) -> Array:
        totals = self._coding.totals[key][int(self._by_frequency)]
        return np.asarray(totals[1:] / totals[0])

    @cached_property
    def _centre(self) -> Frame:
        return Frame(pd.DataFrame({key: self._mean(key)[:1] for key in self._coding.totals}))
