"""A formula's variables on a frame: which are factors, and their values."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from sweepreg._formula.expressions import Expression, quoted
from sweepreg._formula.parsing import Formula, columns_of
from sweepreg._input import Frame, Labels, is_decimals, mostly_numbers
from sweepreg._numerics import Array, cached_property
from sweepreg._reduce import not_finite_error


@dataclass(frozen=True, eq=False)
class Schema:
    """All that the first rows settle, and that later rows must follow."""

    formula: Formula
    kinds: tuple[str, ...]
    """"number", "factor", or "text": a factor that nobody declared."""
    states: dict[str, list[Any]] = field(default_factory=dict)
    """What the transforms have learnt, and the order of any categories that are compared."""
    booleans: frozenset[int] = frozenset()
    """The numbers that are True or False."""
    traced_names: list[str] | None = None

    @classmethod
    def of(cls, formula: Formula, frame: Frame, declared: Collection[str]) -> Schema:
        """`frame` holds the rows that count."""
        kinds = [_kind(each, frame, declared) for each in formula.variables]
        # As in R, a boolean has a column for each value where its term has no margin.
        known = {*formula.terms, *([()] if formula.intercept or formula.absorbed else [])}
        for term in formula.terms:
            for j in term:
                has_margin = tuple(other for other in term if other != j) in known
                if not has_margin and _is_boolean(formula.variables[j], frame):
                    kinds[j] = "factor"
        numbers = (j for j, kind in enumerate(kinds) if kind == "number")
        booleans = frozenset(j for j in numbers if _is_boolean(formula.variables[j], frame))
        return cls(formula, tuple(kinds), booleans=booleans)

    @cached_property
    def names(self) -> list[str]:
        """A factor goes by its column's name, unless the column is also there as a number."""
        names = self.traced_names or [each.name for each in self.formula.variables]
        if len(set(names)) == len(names):
            return names
        return [e.name if names.count(e.name) == 1 else e.text for e in self.formula.variables]

    @property
    def learning(self) -> list[Expression]:
        formula = self.formula
        return [
            e for e in chain(formula.responses, formula.variables, *formula.absorbed) if e.learns
        ]

    def columns(self, which: Iterable[int] | None = None) -> list[str]:
        """Return the input columns behind some variables, or all, and the absorbed factors."""
        variables = self.formula.variables
        chosen = variables if which is None else [variables[j] for j in which]
        return columns_of(chain(chosen, *self.formula.absorbed))

    def declared_columns(self) -> set[str]:
        """Return the input columns that were declared factors, and are used as nothing else."""
        pairs = list(zip(self.formula.variables, self.kinds, strict=True))
        otherwise = columns_of(e for e, kind in pairs if kind != "factor" or e.column is None)
        return {e.column for e, _ in pairs if e.column is not None and e.column not in otherwise}

    def trained(self, frame: Frame) -> Schema:
        """Return the variables once their transforms have learnt from these rows."""
        if self.states or not (learning := self.learning):
            return self
        states: dict[str, list[Any]] = {}
        for expression in learning:
            expression.numbers(frame, states)
        return replace(self, states=states)

    def values(self, frame: Frame, j: int) -> Array | Labels:
        expression = self.formula.variables[j]
        if self.kinds[j] == "number":
            return self._numbers(expression, frame)
        return expression.labels(frame, self.states)

    def absorbed(self, frame: Frame) -> dict[str, list[Labels]]:
        return {
            name: [each.labels(frame, self.states) for each in factor]
            for name, factor in self.formula.factors.items()
        }

    def targets(self, frame: Frame) -> Array:
        for name in filter(None, (each.column for each in self.formula.responses)):
            if frame.has_labels(name) and not mostly_numbers(labels := frame.labels(name).in_use()):
                raise ValueError(
                    f"The response {name!r} holds labels. To model the share of one, write "
                    f"I({quoted(name)} == {labels.values[0]!r}) on the left side."
                )
        columns = [self._numbers(each, frame) for each in self.formula.responses]
        return columns[0] if len(columns) == 1 else np.column_stack(columns)

    def differences(self, other: Schema) -> str | None:
        """Say why rows that were read with these and with `other` cannot be put together."""
        if _outline(self.formula) != _outline(other.formula):
            return "they have other terms"
        for name, ours, theirs in zip(self.names, self.kinds, other.kinds, strict=True):
            if (ours == "number") != (theirs == "number"):
                return f"{name!r} is a factor in one and a number in another"
        if list(self.states.values()) != list(other.states.values()):
            if not self.learning:
                return "the categories that they compare are in another order"
            return (
                f"{' or '.join(each.text for each in self.learning)} has learnt other knots or "
                "scales in each. Fix them in the formula, as with bs(x, knots=[20, 40], "
                "lower_bound=0, upper_bound=90) or poly(x, 2, raw=True)"
            )
        return None

    def _numbers(self, expression: Expression, frame: Frame) -> Array:
        values = expression.numbers(frame, self.states)
        is_unchecked = expression.column is not None and not frame.is_finite(expression.column)
        if is_unchecked and not (is_finite := np.isfinite(values)).all():
            row = int(is_finite.argmin())
            label = f"Column {expression.column!r} of X"
            raise not_finite_error(label, values[row], frame.position(row))
        return values


def _kind(expression: Expression, frame: Frame, declared: Collection[str]) -> str:
    name = expression.column
    if expression.leading is not None or name in declared:
        return "factor"
    if name is None or not frame.has_labels(name):
        return "number"
    if not (labels := frame.labels(name)).is_text:
        return "factor"
    return (
        "number" if is_decimals(labels.in_use() if frame.kept is not None else labels) else "text"
    )


def _is_boolean(expression: Expression, frame: Frame) -> bool:
    return expression.is_test if expression.column is None else frame.is_boolean(expression.column)


def _outline(formula: Formula) -> tuple[object, ...]:
    keys = ([each.key for each in part] for part in (formula.responses, formula.variables))
    return *keys, formula.terms, formula.intercept, list(formula.factors)
