"""A formula's variables on a frame: which are factors, and their values."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from sweepreg._design.expressions import Expression
from sweepreg._design.factors import Labels
from sweepreg._design.formula import Formula
from sweepreg._design.frames import Frame
from sweepreg._design.text import is_decimals
from sweepreg._numerics import Array, Mask, cached_property
from sweepreg._reduce import not_finite_error


@dataclass(frozen=True, eq=False)
class Variables:
    """All that the first rows settle, and that later rows must follow."""

    formula: Formula
    kinds: tuple[str, ...]
    """"number", "factor", or "text": a factor that nobody declared."""
    states: dict[str, list[float]] = field(default_factory=dict)
    """What the transforms have learnt."""
    traced_names: list[str] | None = None

    @classmethod
    def of(cls, formula: Formula, frame: Frame, declared: Collection[str]) -> Variables:
        return cls(formula, tuple(_kind(each, frame, declared) for each in formula.variables))

    @cached_property
    def names(self) -> list[str]:
        """A factor goes by its column's name, unless the column is also there as a number."""
        names = self.traced_names or [each.name for each in self.formula.variables]
        if len(set(names)) == len(names):
            return names
        return [e.name if names.count(e.name) == 1 else e.text for e in self.formula.variables]

    @property
    def learning(self) -> list[Expression]:
        return [each for each in (*self.formula.responses, *self.formula.variables) if each.learns]

    def columns(self, which: Iterable[int] | None = None) -> list[str]:
        """Return the input columns behind some variables, or behind all."""
        variables = self.formula.variables
        return columns_of(variables if which is None else (variables[j] for j in which))

    def trained(self, frame: Frame, counted: Mask | None) -> Variables:
        """Return the variables once their transforms have learnt from these rows."""
        if self.states or not (learning := self.learning):
            return self
        states: dict[str, list[float]] = {}
        for expression in learning:
            expression.numbers(frame, states, counted)
        return replace(self, states=states)

    def values(self, frame: Frame, j: int) -> Array | Labels:
        expression = self.formula.variables[j]
        if self.kinds[j] == "number":
            return self._numbers(expression, frame)
        return expression.labels(frame, self.states, None)

    def targets(self, frame: Frame) -> Array:
        columns = [self._numbers(each, frame) for each in self.formula.responses]
        return columns[0] if len(columns) == 1 else np.column_stack(columns)

    def differences(self, other: Variables) -> str | None:
        """Say why rows that were read with these and with `other` cannot be put together."""
        if _outline(self.formula) != _outline(other.formula):
            return "they have other terms"
        for name, ours, theirs in zip(self.names, self.kinds, other.kinds, strict=True):
            if (ours == "number") != (theirs == "number"):
                return f"{name!r} is a factor in one and a number in another"
        if list(self.states.values()) != list(other.states.values()):
            return (
                f"{' or '.join(each.text for each in self.learning)} has learnt other knots or "
                "scales in each. Fix them in the formula, as with bs(x, knots=[20, 40], "
                "lower_bound=0, upper_bound=90) or poly(x, 2, raw=True)"
            )
        return None

    def _numbers(self, expression: Expression, frame: Frame) -> Array:
        values = expression.numbers(frame, self.states, None)
        if expression.column is not None and not (is_finite := np.isfinite(values)).all():
            row = int(is_finite.argmin())
            label = f"Column {expression.column!r} of X"
            raise not_finite_error(label, values[row], frame.position(row))
        return values


def columns_of(expressions: Iterable[Expression]) -> list[str]:
    return list(dict.fromkeys(name for each in expressions for name in each.columns))


def _kind(expression: Expression, frame: Frame, declared: Collection[str]) -> str:
    name = expression.column
    if expression.leading is not None or name in declared:
        return "factor"
    if name is None or not frame.has_labels(name):
        return "number"
    if not (labels := frame.labels(name)).is_text:
        return "factor"
    return "number" if is_decimals(labels) else "text"


def _outline(formula: Formula) -> tuple[object, ...]:
    keys = ([each.key for each in part] for part in (formula.responses, formula.variables))
    return *keys, formula.terms, formula.intercept
