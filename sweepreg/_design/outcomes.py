"""The targets and weights, from y or a formula's left side, under one mask for missing values."""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from sweepreg._design.design import Design, Options
from sweepreg._design.formula import Formula, columns_of
from sweepreg._design.frames import Frame
from sweepreg._design.missing import NothingCompleteError, complete_rows, missing_in_frame
from sweepreg._design.training import names_of, read_targets, read_weights
from sweepreg._design.variables import Variables
from sweepreg._numerics import Array, Indices, Mask
from sweepreg._numerics.tolerances import SAME_ROWS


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


def with_response(outcomes: Outcomes, variables: Variables) -> Outcomes:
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
