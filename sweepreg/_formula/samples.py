"""Samples: X, y and the weights read together, less their incomplete rows, for the solver."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sweepreg._formula.coding import Coding, ModelMatrix, Values, encode
from sweepreg._formula.contrasts import UNSEEN
from sweepreg._formula.design import Design, Options
from sweepreg._formula.expressions import Expression
from sweepreg._formula.faults import describe_faults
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


class Request(NamedTuple):
    """An estimator's settings for reading its training data."""

    options: Options = Options()
    intercept: bool = True
    owner: str = "SweepOLSRegressor"
    n_jobs: int | None = None
    for_search: bool = False
    is_stream: bool = False


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows for the solver, with the design that describes their columns."""

    design: Design
    rows: Rows
    held_out: Callable[[Indices, Indices], Rows] | None = None
    """Given training and test rows, codes the second as a fit to the first would."""
    absorbed: Mapping[str, list[Labels]] = field(default_factory=dict)
    """Each absorbed factor's labels. Their effects are still in the rows."""


class Outcomes(NamedTuple):
    """The targets and weights of the complete rows."""

    targets: Array
    is_vector: bool
    weights: Array | None
    positions: Indices | None
    """Where those rows stood, if others have been left out."""
    frame: Frame | None
    """The same rows of X, if it is read by name."""

    @property
    def counted(self) -> Mask | None:
        """Which rows have a positive weight. None if there are no weights."""
        return None if self.weights is None else self.weights > 0


def read_training(X: Any, y: Any, sample_weight: Any, request: Request) -> Sample:
    """Read training data, with the checks that need no pass over them. All weights may be 0."""
    try:
        if not request.options.name_columns:
            require_target(y)
            if (table := read_unless_labels(X)) is not None:
                return _numeric_sample(X, ModelMatrix(*table), y, sample_weight, request)
        return _coded_sample(X, Frame(X), None, y, sample_weight, request)
    except NothingCompleteError:
        raise
    except (TypeError, ValueError) as error:
        if message := _every_fault(error, X, y, sample_weight, request):
            raise ValueError(message) from None
        raise


def _every_fault(first: Exception, X: Any, y: Any, weights: Any, request: Request) -> str | None:
    """Describe all the bad columns, in the rows that a fit would keep, if there are several."""
    options = request.options
    try:
        frame = Frame(X)
        formula = find_formula(frame, options)
    except (TypeError, ValueError):
        return None
    counted = None
    with suppress(TypeError, ValueError):  # the fault may be here, and then all rows are examined
        outcomes = complete_frame(frame, formula, y, weights, options)
        frame, counted = frame.take(outcomes.positions), outcomes.weights

    def read(text: str, on_missing: str) -> None:
        alone = options._replace(formula=text, absorb=(), on_missing=on_missing)
        zeros = None if text.endswith("~ 1") else np.zeros(frame.n_rows)
        _coded_sample(None, frame, None, zeros, counted, request._replace(options=alone))

    return describe_faults(first, frame, formula, options.on_missing, read)


def read_batch(X: Any, y: Any, sample_weight: Any, request: Request, so_far: Design) -> Sample:
    """Read a later batch with the first one's schema, but with levels of its own."""
    if so_far.coding is None:
        require_target(y)
        return _numeric_sample(X, so_far.numbers(X), y, sample_weight, request)
    return _coded_sample(X, so_far.frame(X), so_far.coding.schema, y, sample_weight, request)


def read_refit(design: Design, X: Any, y: Any, sample_weight: Any, layout: Layout) -> Sample:
    """Read every row that is complete in a search's chosen terms, whose coding is learnt anew."""
    design = replace(design, is_refit=True)
    if (coding := design.coding) is not None:
        formula = coding.schema.formula
        outcomes = complete_frame(
            design.frame(X), formula, y, sample_weight, design.options, design.variables
        )
        assert outcomes.frame is not None
        coding = coding.relearnt(design.variables, outcomes.frame, outcomes.weights)
        support = np.flatnonzero(np.isin(coding.term_of_column, design.used_terms))
        design = replace(design, coding=coding, support=support)
    sample = read_again(design, X, y, sample_weight, layout)
    n_given = X.shape[0] if hasattr(X, "shape") else len(X)
    return replace(sample, design=replace(design, n_dropped=n_given - len(sample.rows)))


def read_again(design: Design, X: Any, y: Any, sample_weight: Any, layout: Layout) -> Sample:
    """Turn raw data into rows of a fitted model's columns, leaving out what training would."""
    inputs = design.transformed(X)
    if (coding := design.coding) is None:
        matrix = design.numbers(inputs)
        matrix = design.columns(matrix) if design.is_refit else matrix
        matrix, outcomes = _complete_numbers(matrix, y, sample_weight, design.options)
        matrix = matrix if design.is_refit else design.columns(matrix)
    else:
        needed = design.variables if design.is_refit else None
        frame = design.frame(inputs)
        formula = coding.schema.formula
        outcomes = complete_frame(frame, formula, y, sample_weight, design.options, needed)
        assert outcomes.frame is not None
        values = coding.read(outcomes.frame, design.variables)
        terms = [coding.terms[t] for t in design.used_terms]
        matrix = design.columns(encode(coding, values, outcomes.frame.n_rows, terms))
        matrix = matrix._replace(absorbed=coding.schema.absorbed(outcomes.frame))
        outcomes = _with_response(outcomes, coding.schema)
    warn_if_reordered(X, y=y, sample_weight=sample_weight)
    design.check_target_names(names_of(y))
    targets = outcomes.targets
    for step in design.target_steps:
        targets = np.asarray(step.transform(targets)).reshape(len(targets), -1)
    if (count := targets.shape[1]) != layout.n_targets:
        raise ValueError(f"The model has {layout.n_targets} target(s), but y has {count}.")
    columns = matrix._replace(names=design.column_names)
    rows = _rows(columns, outcomes._replace(targets=targets), layout.intercept, None)
    return Sample(design, rows, absorbed=matrix.absorbed)


def read_scored(design: Design, X: Any, y: Any, sample_weight: Any, predictions: Array) -> Outcomes:
    """Return the targets and weights that score predictions, which are NaN if incomplete."""
    options = design.options
    n_rows = len(predictions)
    missing = {"X": _has_nan(predictions)} if options.drops else {}
    if design.coding is None or not (responses := design.coding.schema.formula.responses):
        require_target(y)
        design.check_target_names(names_of(y))
        return _read_outcomes(n_rows, y, sample_weight, missing, options)
    frame = design.frame(X)
    missing |= missing_in_frame(frame, columns_of(responses), options.drops)
    outcomes = _read_outcomes(n_rows, y, sample_weight, missing, options)
    outcomes = outcomes._replace(frame=frame.take(outcomes.positions))
    return _with_response(outcomes, design.coding.schema)


def numeric_rows(X: Any, y: Any, sample_weight: Any) -> Rows:
    """Return plain arrays as rows, with an intercept, to be reduced in one thread."""
    return _numeric_sample(X, ModelMatrix(*read_table(X)), y, sample_weight, Request(n_jobs=1)).rows


def _numeric_sample(
    X: Any, given: ModelMatrix, y: Any, sample_weight: Any, request: Request
) -> Sample:
    """Read a table of plain numbers, which needs no coding."""
    matrix, outcomes = _complete_numbers(given, y, sample_weight, request.options)
    warn_if_reordered(X, y=y, sample_weight=sample_weight)
    n_rows, n_columns = given.table.shape
    design = Design(
        n_columns,
        matrix.names,
        matrix.is_float32,
        outcomes.is_vector,
        request.owner,
        request.options,
        n_dropped=n_rows - len(outcomes.targets),
        target_names=names_of(y),
        weights_name=_weights_name(sample_weight),
    )
    return Sample(design, _rows(matrix, outcomes, request.intercept, request.n_jobs))


def _coded_sample(
    X: Any, frame: Frame, known: Schema | None, y: Any, sample_weight: Any, request: Request
) -> Sample:
    """Read rows through a formula. The schema is `known` unless they are the first."""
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
    weighted = part if counted is None or counted.all() else part.take(np.flatnonzero(counted))
    schema = known or Schema.of(formula, weighted, declared, options.marks_gaps)
    schema = schema.settled(weighted).trained(weighted)
    outcomes = _with_response(outcomes, schema)
    absorbed = schema.absorbed(part)
    if absorbed and request.for_search:
        raise ValueError("Only SweepOLSRegressor absorbs factors. Remove the formula's bar.")
    # Absorbed factors span the constant, which then is no parameter of its own.
    intercept = bool(absorbed) or (request.intercept and schema.formula.intercept)
    coding, values = Coding.learn(schema, part, outcomes.weights, intercept, request.for_search)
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
    matrix = encode(coding, values, part.n_rows, coding.terms)
    rows = _rows(matrix, outcomes, intercept and not absorbed, request.n_jobs)
    held_out = partial(_held_out, coding, values, rows) if coding.levels or coding.gapped else None
    return Sample(design, rows, held_out, absorbed)


def _rows(matrix: ModelMatrix, outcomes: Outcomes, intercept: bool, n_jobs: int | None) -> Rows:
    rows = matrix.to_rows(outcomes.targets, outcomes.weights, intercept, n_jobs)
    return rows if outcomes.positions is None else replace(rows, positions=outcomes.positions)


def _held_out(coding: Coding, values: Values, rows: Rows, train: Indices, test: Indices) -> Rows:
    """Return a fold's test rows, in which the levels and gaps that training lacks are unseen."""
    weights = None if rows.weights is None else rows.weights[train]
    tested = {j: column[test] for j, column in values.items()}
    level_weights = {}
    for j, levels in coding.levels.items():
        level_weights[j] = np.bincount(values[j][train], weights, len(levels))
        tested[j] = np.where(level_weights[j][tested[j]] > 0, tested[j], UNSEEN)
    means = {}
    for j in coding.gapped:
        means[j] = np.average(values[j][train], axis=0, weights=weights)
        shares = np.bincount(values[j][train, -1].astype(np.intp), weights, 2)
        tested[j][shares[tested[j][:, -1].astype(np.intp)] == 0] = np.nan
    matrix = encode(coding, tested, len(test), coding.terms, level_weights, means)
    weights = None if rows.weights is None else rows.weights[test]
    return matrix.to_rows(rows.observed[test], weights, rows.intercept, rows.n_jobs)


def _weights_name(sample_weight: Any) -> str | None:
    return None if sample_weight is None else "".join(names_of(sample_weight) or [])


def find_formula(frame: Frame, options: Options) -> Formula:
    """Return the user's formula, or else the one in which every column is a term."""
    absorbed = tuple(_absorbed_factor(item, frame) for item in options.absorb)
    if options.formula is None:
        return Formula.of_columns(frame.names, absorbed)
    return parse_formula(options.formula, tuple(frame.names), absorbed)


def declared_factors(frame: Frame, options: Options) -> set[str]:
    """Return the names of the columns that `categorical_features` lists."""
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


def complete_frame(
    frame: Frame,
    formula: Formula,
    y: Any,
    sample_weight: Any,
    options: Options,
    needed: list[int] | None = None,
) -> Outcomes:
    """Keep the rows that have all that the formula uses, or its left side and some variables."""
    if not formula.responses:
        require_target(y)
    if options.marks_gaps:
        used = columns_of(formula.responses)
    elif needed is None:
        used = columns_of(formula.expressions)
    else:
        used = columns_of([*formula.responses, *(formula.variables[j] for j in needed)])
    missing = missing_in_frame(frame, used, options.drops)
    outcomes = _read_outcomes(frame.n_rows, y, sample_weight, missing, options)
    return outcomes._replace(frame=frame.take(outcomes.positions))


def _complete_numbers(
    matrix: ModelMatrix, y: Any, sample_weight: Any, options: Options
) -> tuple[ModelMatrix, Outcomes]:
    table = matrix.table
    missing = {}
    if options.drops:
        missing = missing_in_table(table, Design(table.shape[1], matrix.names).input_names)
    outcomes = _read_outcomes(table.shape[0], y, sample_weight, missing, options)
    if outcomes.positions is not None:
        matrix = matrix._replace(table=table[outcomes.positions])
    return matrix, outcomes


def _read_outcomes(
    n_rows: int, y: Any, sample_weight: Any, missing: dict[str, Mask], options: Options
) -> Outcomes:
    """Read y and the weights. `missing` has, by column of X, the rows that lack a value."""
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


def _with_response(outcomes: Outcomes, schema: Schema) -> Outcomes:
    """Take the targets from the formula's left side. A y may be passed too, if it agrees."""
    if not (responses := schema.formula.responses):
        return outcomes
    assert outcomes.frame is not None
    values = schema.targets(outcomes.frame)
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


def require_target(y: Any) -> None:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")


def _has_nan(values: Array) -> Mask:
    return np.asarray(np.isnan(values).any(axis=tuple(range(1, values.ndim))))
