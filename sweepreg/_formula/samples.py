"""X, y and the weights together, under one mask for missing values, as rows to fit or examine."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from sweepreg._formula.coding import Coding, Values
from sweepreg._formula.design import Design, Options
from sweepreg._formula.encoding import ModelMatrix, encode
from sweepreg._formula.expressions import Expression
from sweepreg._formula.parsing import Formula, columns_of, parse_formula
from sweepreg._formula.schema import Schema
from sweepreg._input import (
    ColumnFinder,
    Frame,
    Labels,
    NothingCompleteError,
    complete_rows,
    missing_in_frame,
    missing_in_table,
    names_of,
    read_table,
    read_targets,
    read_unless_labels,
    read_weights,
    warn_if_reordered,
    zero_weights_error,
)
from sweepreg._numerics import Array, Indices, Mask
from sweepreg._numerics.tolerances import SAME_ROWS
from sweepreg._reduce import Layout, Rows


class Outcomes(NamedTuple):
    """The targets and weights of the complete rows."""

    targets: Array
    is_vector: bool
    weights: Array | None
    positions: Indices | None
    frame: Frame | None

    @property
    def counted(self) -> Mask | None:
        return None if self.weights is None else self.weights > 0


def read_outcomes(
    n_rows: int, y: Any, sample_weight: Any, missing: dict[str, Mask], options: Options
) -> Outcomes:
    targets, is_vector = (np.empty((n_rows, 0)), True) if y is None else read_targets(y, n_rows)
    weights = read_weights(sample_weight, n_rows, allow_nan=options.drops)
    if not options.drops:
        return Outcomes(targets, is_vector, weights, None, None)
    missing = missing | {"y": _has_nan(targets)}
    if weights is not None:
        missing["sample_weight"] = np.isnan(weights)
    if (complete := complete_rows(missing)) is None:
        return Outcomes(targets, is_vector, weights, None, None)
    if not complete.any():
        raise NothingCompleteError.of(missing)
    positions = np.flatnonzero(complete)
    weights = None if weights is None else weights[positions]
    return Outcomes(targets[positions], is_vector, weights, positions, None)


def complete_frame(
    frame: Frame, formula: Formula, y: Any, sample_weight: Any, options: Options
) -> Outcomes:
    """Keep the rows that have everything that the formula uses."""
    if not formula.responses:
        require_target(y)
    used = columns_of(chain(formula.responses, formula.variables, *formula.absorbed))
    missing = missing_in_frame(frame, used, options.drops)
    outcomes = read_outcomes(frame.n_rows, y, sample_weight, missing, options)
    return outcomes._replace(frame=frame.take(outcomes.positions))


def with_response(outcomes: Outcomes, variables: Schema) -> Outcomes:
    """Take the targets from the formula's left side. A y may be passed too, if it agrees."""
    if not (responses := variables.formula.responses):
        return outcomes
    assert outcomes.frame is not None
    values = variables.targets(outcomes.frame)
    targets = values.reshape(len(values), -1)
    given = outcomes.targets
    if given.size and not (
        given.shape == targets.shape and np.allclose(given, targets, SAME_ROWS, 0)
    ):
        raise ValueError(
            f"The formula's left side is {' + '.join(each.text for each in responses)}, but y was "
            "passed too, with other values. Pass no y, or remove the left side."
        )
    return outcomes._replace(targets=targets, is_vector=values.ndim == 1)


def read_scored(design: Design, X: Any, y: Any, sample_weight: Any, predictions: Array) -> Outcomes:
    """Return what to compare with the predictions, which are NaN for incomplete rows."""
    options = design.options
    n_rows = len(predictions)
    missing = {"X": _has_nan(predictions)} if options.drops else {}
    if design.coding is None or not (responses := design.coding.variables.formula.responses):
        require_target(y)
        design.check_target_names(names_of(y))
        return read_outcomes(n_rows, y, sample_weight, missing, options)
    frame = design.frame(X)
    missing |= missing_in_frame(frame, columns_of(responses), options.drops)
    outcomes = read_outcomes(n_rows, y, sample_weight, missing, options)
    return with_response(
        outcomes._replace(frame=frame.take(outcomes.positions)), design.coding.variables
    )


def require_target(y: Any) -> None:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")


def _has_nan(values: Array) -> Mask:
    return np.asarray(np.isnan(values).any(axis=tuple(range(1, values.ndim))))


class Request(NamedTuple):
    """What an estimator asks of the reading of its training data."""

    options: Options = Options()
    intercept: bool = True
    owner: str = "SweepOLSRegressor"
    n_jobs: int | None = None
    for_search: bool = False
    is_stream: bool = False


@dataclass(frozen=True, eq=False)
class Sample:
    design: Design
    rows: Rows
    held_out: Callable[[Indices, Indices], Rows] | None = None
    """Given training and test rows, codes the second as a fit to the first would."""
    absorbed: Mapping[str, list[Labels]] = field(default_factory=dict)
    """Each absorbed factor's labels. Their effects are still in the rows."""


def read_training(X: Any, y: Any, sample_weight: Any, request: Request) -> Sample:
    """Check all that can be checked without a pass over the numbers. All weights may be zero."""
    if not request.options.name_columns:
        require_target(y)
        if (numeric := read_unless_labels(X)) is not None:
            return _numeric_sample(X, ModelMatrix(*numeric), y, sample_weight, request)
    return _coded_sample(X, Frame(X), None, y, sample_weight, request)


def read_batch(X: Any, y: Any, sample_weight: Any, request: Request, so_far: Design) -> Sample:
    """Read further rows as the earlier ones were. Their levels are their own."""
    if so_far.coding is None:
        require_target(y)
        return _numeric_sample(X, so_far.numbers(X), y, sample_weight, request)
    return _coded_sample(X, so_far.frame(X), so_far.coding.variables, y, sample_weight, request)


def read_again(design: Design, X: Any, y: Any, sample_weight: Any, layout: Layout) -> Sample:
    """Turn raw data into rows of a fitted model's columns, leaving out what training would."""
    inputs = design.transformed(X)
    if (coding := design.coding) is None:
        numeric, outcomes = _complete_numbers(
            design.numbers(inputs), y, sample_weight, design.options
        )
    else:
        frame = design.frame(inputs)
        outcomes = complete_frame(frame, coding.variables.formula, y, sample_weight, design.options)
        assert outcomes.frame is not None
        values = coding.read(outcomes.frame, range(len(coding.variables.kinds)))
        numeric = encode(coding, values, outcomes.frame.n_rows, coding.terms)
        numeric = numeric._replace(absorbed=coding.variables.absorbed(outcomes.frame))
        outcomes = with_response(outcomes, coding.variables)
    warn_if_reordered(X, y=y, sample_weight=sample_weight)
    design.check_target_names(names_of(y))
    targets = outcomes.targets
    for step in design.target_steps:
        targets = np.asarray(step.transform(targets)).reshape(len(targets), -1)
    if (count := targets.shape[1]) != layout.n_targets:
        raise ValueError(f"The model has {layout.n_targets} target(s), but y has {count}.")
    columns = design.columns(numeric)._replace(names=design.column_names)
    rows = _rows(columns, outcomes._replace(targets=targets), layout.intercept, None)
    return Sample(design, rows, absorbed=numeric.absorbed)


def find_formula(frame: Frame, options: Options) -> Formula:
    absorbed = tuple(_absorbed_factor(item, frame) for item in options.absorb)
    if options.formula is None:
        return Formula.of_columns(frame.names, absorbed)
    return parse_formula(options.formula, tuple(frame.names), absorbed)


def declared_factors(frame: Frame, options: Options) -> set[str]:
    declared = options.categorical_features
    if declared and all(isinstance(item, bool) for item in declared):
        if len(declared) != frame.n_columns:
            raise ValueError(f"As a mask, categorical_features needs {frame.n_columns} entries.")
        declared = tuple(np.flatnonzero(declared))
    find = ColumnFinder(frame.given_names, frame.n_columns, "categorical_features")
    return {frame.names[j] for j in find(declared)}


def _absorbed_factor(item: Any, frame: Frame) -> tuple[Expression, ...]:
    """Read a column's name or position, or a combination: `"a:b"`, or a tuple."""
    if isinstance(item, str) and item not in frame.names:
        item = [part.strip() for part in re.split("[:^]", item)]
    find = ColumnFinder(frame.names, frame.n_columns, "absorb")
    return tuple(Expression.of_column(frame.names[j]) for j in find(item))


def _coded_sample(
    X: Any, frame: Frame, known: Schema | None, y: Any, sample_weight: Any, request: Request
) -> Sample:
    """The variables are `known` if these are not the first rows."""
    options = request.options
    formula = find_formula(frame, options) if known is None else known.formula
    declared = declared_factors(frame, options) if known is None else set()
    outcomes = complete_frame(frame, formula, y, sample_weight, options)
    warn_if_reordered(X, y=y, sample_weight=sample_weight)
    part = outcomes.frame
    assert part is not None
    if not (part.n_rows if outcomes.weights is None else outcomes.weights.any()):
        raise NothingCompleteError(str(zero_weights_error()), frame.n_rows - part.n_rows)
    counted = outcomes.counted
    counting = part if counted is None or counted.all() else part.take(np.flatnonzero(counted))
    variables = (known or Schema.of(formula, counting, declared)).trained(counting)
    outcomes = with_response(outcomes, variables)
    absorbed = variables.absorbed(part)
    if absorbed and request.for_search:
        raise ValueError("Only SweepOLSRegressor absorbs factors. Remove the formula's bar.")
    # Absorbed factors span the constant, which then is no parameter of its own.
    intercept = bool(absorbed) or (request.intercept and variables.formula.intercept)
    coding, values = Coding.learn(variables, part, outcomes.weights, intercept, request.for_search)
    if known is None:
        coding.check_factors(not request.is_stream, values, part)
    coding.check_size(part.n_rows)
    design = Design(
        frame.n_columns,
        frame.given_names,
        is_vector=outcomes.is_vector,
        owner=request.owner,
        options=request.options,
        coding=coding,
        n_dropped=frame.n_rows - part.n_rows,
        target_names=[each.name for each in formula.responses] or names_of(y),
        weights_name=_weights_name(sample_weight),
    )
    rows = _rows(
        encode(coding, values, part.n_rows, coding.terms),
        outcomes,
        intercept and not absorbed,
        request.n_jobs,
    )
    held_out = partial(_held_out, coding, values, rows) if coding.levels else None
    return Sample(design, rows, held_out, absorbed)


def _numeric_sample(
    X: Any, given: ModelMatrix, y: Any, sample_weight: Any, request: Request
) -> Sample:
    numeric, outcomes = _complete_numbers(given, y, sample_weight, request.options)
    warn_if_reordered(X, y=y, sample_weight=sample_weight)
    n_rows, n_columns = given.table.shape
    design = Design(
        n_columns,
        numeric.names,
        numeric.is_float32,
        outcomes.is_vector,
        request.owner,
        request.options,
        n_dropped=n_rows - len(outcomes.targets),
        target_names=names_of(y),
        weights_name=_weights_name(sample_weight),
    )
    return Sample(design, _rows(numeric, outcomes, request.intercept, request.n_jobs))


def _complete_numbers(
    numeric: ModelMatrix, y: Any, sample_weight: Any, options: Options
) -> tuple[ModelMatrix, Outcomes]:
    table = numeric.table
    missing = {}
    if options.drops:
        missing = missing_in_table(table, Design(table.shape[1], numeric.names).input_names)
    outcomes = read_outcomes(table.shape[0], y, sample_weight, missing, options)
    if outcomes.positions is not None:
        numeric = numeric._replace(table=table[outcomes.positions])
    return numeric, outcomes


def _rows(numeric: ModelMatrix, outcomes: Outcomes, intercept: bool, n_jobs: int | None) -> Rows:
    rows = numeric.to_rows(outcomes.targets, outcomes.weights, intercept, n_jobs)
    return rows if outcomes.positions is None else replace(rows, positions=outcomes.positions)


def _weights_name(sample_weight: Any) -> str | None:
    return None if sample_weight is None else "".join(names_of(sample_weight) or [])


def _held_out(coding: Coding, values: Values, rows: Rows, train: Indices, test: Indices) -> Rows:
    weights = None if rows.weights is None else rows.weights[train]
    levels = {}
    tested = {j: column[test] for j, column in values.items()}
    for j, known in coding.levels.items():
        totals = np.bincount(values[j][train], weights, len(known))
        levels[j] = replace(known, weights=totals)
        tested[j] = np.where(totals[tested[j]] > 0, tested[j], -1)
    table = encode(replace(coding, levels=levels), tested, len(test), coding.terms).table
    return replace(rows.take(test), X=table)


def numeric_rows(X: Any, y: Any, sample_weight: Any) -> Rows:
    """Return plain arrays as rows, with an intercept, to be reduced in one thread."""
    return _numeric_sample(X, ModelMatrix(*read_table(X)), y, sample_weight, Request(n_jobs=1)).rows
