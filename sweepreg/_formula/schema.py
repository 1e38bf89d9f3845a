"""The schema: which of a formula's variables are factors, and their values on a frame."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from sweepreg._formula.expressions import Expression, quoted
from sweepreg._formula.gaps import find_gaps, present_totals, spread_over, without_gaps
from sweepreg._formula.parsing import Formula, columns_of, write_formula
from sweepreg._input import MISSING, NO_LEVELS, Frame, Labels, is_decimals, mostly_numbers
from sweepreg._numerics import Array, Mask, cached_property
from sweepreg._reduce import not_finite_error


@dataclass(frozen=True, eq=False)
class Schema:
    """The formula, variable types and transform state learnt from the first batch."""

    formula: Formula
    kinds: tuple[str, ...]
    """For each variable: "number", "factor", "text" for a factor that nobody declared, or "empty"
    for a column that has had only gaps, and counts as a number until a value says what it is."""
    states: dict[str, list[Any]] = field(default_factory=dict)
    """What the transforms have learnt, and the order of any categories that are compared."""
    booleans: frozenset[int] = frozenset()
    """The numbers that are True or False."""
    traced_names: list[str] | None = None
    """The variables' names, if a pipeline has given some to unnamed columns."""
    marks_gaps: bool = False
    """Whether variables may have missing values. See `gaps.py`."""

    @classmethod
    def of(
        cls, formula: Formula, frame: Frame, declared: Collection[str], marks_gaps: bool = False
    ) -> Schema:
        """Find the variables' types from the rows of positive weight."""
        kinds = [_kind(each, frame, declared) for each in formula.variables]
        for j, each in enumerate(formula.variables if marks_gaps else ()):
            gaps = find_gaps(each, frame) if kinds[j] != "factor" and each.column else None
            if gaps is not None and gaps.all():
                kinds[j] = "empty"
        # As in R, a boolean has a column for each value where its term has no margin.
        known = {*formula.terms, *([()] if formula.intercept or formula.absorbed else [])}
        for term in formula.terms:
            for j in term:
                has_margin = tuple(other for other in term if other != j) in known
                if not has_margin and _is_boolean(formula.variables[j], frame):
                    kinds[j] = "factor"
        numbers = (j for j, kind in enumerate(kinds) if kind == "number")
        booleans = frozenset(j for j in numbers if _is_boolean(formula.variables[j], frame))
        return cls(formula, tuple(kinds), booleans=booleans, marks_gaps=marks_gaps)

    def settled(self, frame: Frame) -> Schema:
        """Return the schema once these rows have said what its empty columns are."""
        if "empty" not in self.kinds:
            return self
        return self.completed_by(Schema.of(self.formula, frame, (), self.marks_gaps))

    def completed_by(self, other: Schema) -> Schema:
        """Return the schema with what another has learnt of variables that had only gaps here."""
        if not self.marks_gaps:
            return self
        empty = {j for j, kind in enumerate(self.kinds) if kind == "empty"}
        kinds = tuple(other.kinds[j] if j in empty else own for j, own in enumerate(self.kinds))
        states = self.states | other.states if self._agrees_by_key(other) else self.states
        booleans = self.booleans | (other.booleans & empty)
        return replace(self, kinds=kinds, states=states, booleans=booleans)

    def is_factor(self, j: int) -> bool:
        return self.kinds[j] in ("factor", "text")

    @cached_property
    def names(self) -> list[str]:
        """The variables' names. `C(x)` goes by `x`, unless that is also there as a number."""
        names = self.traced_names or [each.name for each in self.formula.variables]
        if len(set(names)) == len(names):
            return names
        return [e.name if names.count(e.name) == 1 else e.text for e in self.formula.variables]

    @property
    def learning(self) -> list[Expression]:
        """The expressions that depend on the training rows, as a spline's knots do."""
        return [each for each in self.formula.expressions if each.learns]

    def columns(self, which: Iterable[int] | None = None) -> list[str]:
        """Return the input columns that some variables, or all, and the absorbed factors read."""
        variables = self.formula.variables
        chosen = variables if which is None else [variables[j] for j in which]
        return columns_of(chain(chosen, *self.formula.absorbed))

    def declared_columns(self) -> set[str]:
        """Return the input columns that were declared factors, and are used as nothing else."""
        pairs = list(zip(self.formula.variables, self.kinds, strict=True))
        otherwise = columns_of(e for e, kind in pairs if kind != "factor" or e.column is None)
        return {e.column for e, _ in pairs if e.column is not None and e.column not in otherwise}

    def trained(self, frame: Frame) -> Schema:
        """Return the schema once its transforms have learnt from these rows."""
        # A transform that has met only gaps is yet to learn.
        if (self.states and not self.marks_gaps) or not (learning := self.learning):
            return self
        states = dict(self.states)
        for expression in learning:
            gaps = self.gaps(expression, frame)
            if gaps is None or not gaps.all():
                expression.numbers(without_gaps(frame, gaps), states)
        return replace(self, states=states)

    def gaps(self, expression: Expression, frame: Frame) -> Mask | None:
        """Return the rows in which a variable is missing, or None if there are none."""
        return find_gaps(expression, frame) if self.marks_gaps else None

    def values(self, frame: Frame, j: int, gaps: Mask | None = None) -> Array | Labels:
        """Return a variable's numbers, with NaN in the gaps, or a factor's labels."""
        expression = self.formula.variables[j]
        if self.is_factor(j):
            return self._labels(expression, frame, gaps)
        if gaps is None:
            return self._numbers(expression, frame)
        if gaps.all():
            return np.full(len(gaps), np.nan)
        return spread_over(self._numbers(expression, without_gaps(frame, gaps)), gaps)

    def absorbed(self, frame: Frame) -> dict[str, list[Labels]]:
        """Return the labels of each absorbed factor's variables."""
        return {
            name: [self._labels(each, frame, self.gaps(each, frame)) for each in factor]
            for name, factor in self.formula.factors.items()
        }

    def targets(self, frame: Frame) -> Array:
        """Return the values of the formula's left side."""
        for name in filter(None, (each.column for each in self.formula.responses)):
            if frame.has_labels(name) and not mostly_numbers(labels := frame.labels(name).in_use()):
                raise ValueError(
                    f"The response {name!r} holds labels. To model the share of one, write "
                    f"I({quoted(name)} == {labels.values[0]!r}) on the left side."
                )
        columns = [self._numbers(each, frame) for each in self.formula.responses]
        return columns[0] if len(columns) == 1 else np.column_stack(columns)

    def totals(
        self, numbers: dict[int, Array], frame: Frame, weights: Array | None
    ) -> dict[str, Array]:
        """Return counts and sums of the inputs behind these variables' values, for marginal means.

        Each has a plain row and a weighted row, in which the count comes first. A function of
        labels or dates has no value at a mean, and so is summed itself.
        """
        columns = {}
        for j, values in numbers.items():
            expression = self.formula.variables[j]
            if expression.column is not None or not all(map(frame.has_numbers, expression.columns)):
                columns[expression.name] = values
            else:
                columns |= {name: frame.numbers(name) for name in expression.columns}
        if self.marks_gaps:
            weights = np.ones(frame.n_rows) if weights is None else weights
            both = np.array([weights > 0, weights], dtype=np.float64)
            totals = {key: present_totals(own, both) for key, own in columns.items()}
            return {key: own for key, own in totals.items() if own[0, 0]}
        with np.errstate(all="ignore"):  # overflow is reported later, by name
            if weights is None:
                sums = {key: own.sum(axis=0, dtype=np.float64) for key, own in columns.items()}
                return {key: np.array([[frame.n_rows, *own.flat]] * 2) for key, own in sums.items()}
            both = np.array([weights > 0, weights], dtype=np.float64)
            counts = both.sum(axis=1)
            return {key: np.column_stack([counts, both @ own]) for key, own in columns.items()}

    def written(self, positions: Iterable[int], intercept: bool) -> str:
        """Return the formula of some terms, with `C` in place of `categorical_features`."""
        formula = self.formula
        texts = [
            f"C({each.text})" if kind == "factor" and each.leading is None else each.text
            for each, kind in zip(formula.variables, self.kinds, strict=True)
        ]
        terms = [":".join(texts[j] for j in formula.terms[t]) for t in positions]
        return write_formula([each.text for each in formula.responses], terms, intercept)

    def differences(self, other: Schema) -> str | None:
        """Say why rows that were read with the two schemas cannot be merged, if they cannot."""
        if _outline(self.formula) != _outline(other.formula):
            return "they have other terms"
        if self.marks_gaps != other.marks_gaps:
            return "only one has on_missing='indicator'"
        for name, ours, theirs in zip(self.names, self.kinds, other.kinds, strict=True):
            if (ours == "number") != (theirs == "number") and "empty" not in (ours, theirs):
                return f"{name!r} is a factor in one and a number in another"
        are_equal = list(self.states.values()) == list(other.states.values())
        if not (are_equal or (self.marks_gaps and self._agrees_by_key(other))):
            if not self.learning:
                return "the categories that they compare are in another order"
            return (
                f"{' or '.join(each.text for each in self.learning)} has learnt other knots or "
                "scales in each. Fix them in the formula, as with bs(x, knots=[20, 40], "
                "lower_bound=0, upper_bound=90) or poly(x, 2, raw=True)"
            )
        return None

    def _agrees_by_key(self, other: Schema) -> bool:
        """Tell whether the transforms are spelt alike, and agree wherever both have learnt."""
        if [each.text for each in self.learning] != [each.text for each in other.learning]:
            return False
        return all(other.states.get(key, own) == own for key, own in self.states.items())

    def _labels(self, expression: Expression, frame: Frame, gaps: Mask | None) -> Labels:
        if gaps is not None and gaps.all():
            return Labels(NO_LEVELS, NO_LEVELS).spread_over(gaps)
        labels = expression.labels(without_gaps(frame, gaps), self.states)
        if self.marks_gaps and labels.values.dtype == object and MISSING in labels.values.tolist():
            raise ValueError(
                f"{expression.text} has the level {MISSING!r}, which on_missing='indicator' keeps "
                "for missing values. Rename it."
            )
        return labels if gaps is None else labels.spread_over(gaps)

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
    in_use = labels if frame.kept is None else labels.in_use()
    return "number" if is_decimals(in_use) else "text"


def _is_boolean(expression: Expression, frame: Frame) -> bool:
    return expression.is_test if expression.column is None else frame.is_boolean(expression.column)


def _outline(formula: Formula) -> tuple[object, ...]:
    """Return what is equal for two spellings of one formula."""
    keys = ([each.key for each in part] for part in (formula.responses, formula.variables))
    return *keys, formula.terms, formula.intercept, list(formula.factors)
