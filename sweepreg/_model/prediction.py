"""Predictions, and whether the training data support them."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sweepreg._design import Design, Numeric, is_dask, map_lazily, unseen_levels
from sweepreg._model.absorbed import WithinRows
from sweepreg._model.fit import Fit
from sweepreg._model.model import FittedModel
from sweepreg._numerics import Array, Mask, sum_over
from sweepreg._reduce import CodedTable, Rows, Scratch, raise_if_not_finite, row_blocks
from sweepreg._warning import warn

_BLOCK_CELLS = 2**19


class NotEstimableWarning(UserWarning):
    """The training data do not fix some predictions: their rows break an alias or have a new level.

    Attributes
    ----------
    count : int
        The number of such rows.
    """

    def __init__(self, message: str, count: int = 0) -> None:
        super().__init__(message)
        self.count = count


class Line(NamedTuple):
    """Coefficients of all the candidate columns, in the shapes of `coef_` and `intercept_`."""

    coef: Array
    intercept: Any
    effects: Array | None = None
    """Of the absorbed levels, with the targets last."""

    @classmethod
    def of(cls, model: FittedModel, parameters: Array) -> Line:
        fit = model.fit
        which = 0 if model.design.is_vector else slice(None)
        has_intercept = fit.layout.intercept or fit.parts
        intercept = fit.intercepts_of(parameters)[which] if has_intercept else np.float64(0.0)
        effects = fit.effects_of(parameters)
        return cls(
            by_candidate(model, parameters),
            intercept,
            None if effects is None else effects[:, which],
        )


def by_candidate(model: FittedModel, values: Array) -> Array:
    """Shape values for the parameters as `coef_`, with 0 for columns that were not selected."""
    design = model.design
    own = values[:, model.fit.layout.features]
    if design.support is None:
        spread = own
    else:
        spread = np.zeros((len(values), design.n_candidates))
        spread[:, design.support] = own
    return spread[0] if design.is_vector else spread


def read_inputs(model: FittedModel, X: Any, to_predict: bool = False) -> Numeric:
    """Return the candidate columns of new rows, with their absorbed levels looked up."""
    inputs = model.design.candidates(X, to_predict)
    for unseen in unseen_levels(model.design.steps, X) if model.design.steps else ():
        unseen = unseen if inputs.complete is None else unseen[inputs.complete]
        if unseen.any():
            inputs = inputs._replace(
                unseen=unseen if inputs.unseen is None else unseen | inputs.unseen
            )
    if not inputs.absorbed or (absorption := model.fit.absorption) is None:
        return inputs
    groups = absorption.effects.find(inputs.absorbed)
    unseen = ~groups.are_known()
    if inputs.unseen is not None:
        unseen |= inputs.unseen
    return inputs._replace(groups=groups, unseen=unseen if unseen.any() else None)


def predict(model: FittedModel, X: Any, by_hand: Line | None = None) -> Array:
    """Predict in float32 if both the training rows and these are, and else in float64."""
    design = model.design
    fit = model.fit
    model.raise_if_unusable()
    line = by_hand or Line.of(model, fit.estimates.parameters)
    if is_dask(X):
        like: Array = np.empty((0, *line.coef.shape[:-1]), design.dtype)
        return map_lazily(partial(predict, model, by_hand=by_hand), X, design, like)

    if by_hand is None or design.support is None:
        inputs = read_inputs(model, X, to_predict=True)
    else:  # coefficients that were set by hand may be those of columns that were not selected
        inputs = replace(design, support=None).candidates(X, to_predict=True)
    dtype = design.dtype if inputs.is_float32 else np.float64
    if fit.stored is None:
        line = by_hand or Line.of(model, fit.predicting)
        return inputs.for_given_rows(linear_combination(inputs, line, dtype))
    predictions = linear_combination(inputs, line, dtype)
    may_break = inputs.unseen is not None or fit.parts or fit.estimates.aliased.any()
    if may_break and (broken := ~estimable(fit, design.columns(inputs))).any():
        cause = "break an alias of" if inputs.unseen is None else "have a level that is not in"
        if inputs.unseen is None and not fit.estimates.aliased.any():
            cause = "combine levels that are not linked in"
        message = f"Some rows {cause} the training data. See is_estimable(X)."
        warn(NotEstimableWarning(message, int(broken.sum())))
        if by_hand is None and fit.predicting is not fit.estimates.parameters:
            shortest = linear_combination(inputs, Line.of(model, fit.predicting), dtype)
            predictions[broken] = shortest[broken]
    return inputs.for_given_rows(predictions)


def predict_by_hand(design: Design, X: Any, line: Line) -> Array:
    """Predict from coefficients that were set on an estimator which was never fitted."""
    if is_dask(X):
        like = np.empty((0, *line.coef.shape[:-1]))
        return map_lazily(partial(predict_by_hand, design, line=line), X, design, like)
    return linear_combination(design.candidates(X, to_predict=True), line, np.float64)


def is_estimable(model: FittedModel, X: Any) -> Mask:
    if is_dask(X):
        return map_lazily(partial(is_estimable, model), X, model.design, np.empty(0, dtype=bool))
    inputs = read_inputs(model, X, to_predict=True)
    if model.design.coding is None:  # a coding checks each variable as it reads it
        raise_if_not_finite(as_rows(inputs))
    return inputs.for_given_rows(estimable(model.fit, model.design.columns(inputs)), False)


def estimable(fit: Fit, columns: Numeric) -> Mask:
    obeyed = np.ones(columns.table.shape[0], dtype=bool)
    if fit.estimates.aliased.any():
        table = columns.table if columns.groups is None else fit_rows(fit, columns).X
        obeyed = fit.solution.obeyed_by(table, columns.epsilon)
    if columns.groups is not None and fit.absorption is not None:
        obeyed &= fit.absorption.absorber.estimable(columns.groups)
    return obeyed if columns.unseen is None else obeyed & ~columns.unseen


def fitted_values(fit: Fit, columns: Numeric, parameters: Array) -> Array:
    """Return a column for each target, in float64. Rows with no groups have their effects off."""
    coefs = parameters[:, fit.layout.features]
    if fit.parts and columns.groups is None:
        return linear_combination(columns, Line(coefs, 0.0), float)
    line = Line(coefs, fit.intercepts_of(parameters), fit.effects_of(parameters))
    return linear_combination(columns, line, float)


def fit_rows(fit: Fit, columns: Numeric) -> Rows:
    """Return new rows as the fit takes them, with zeros for their targets."""
    rows = as_rows(columns, fit.layout.n_targets, fit.layout.intercept)
    if columns.groups is None or fit.absorption is None:
        return rows
    return WithinRows.of(rows, fit.absorption, columns.groups)


def linear_combination(inputs: Numeric, line: Line, dtype: type) -> Array:
    """Compute in float64 whatever the input, since large terms may cancel."""
    X: Any = inputs.table
    coefs = np.ascontiguousarray(line.coef.T, dtype=np.float64)
    # BLAS may skip a column whose coefficient is 0, and with it any NaN there.
    is_coded = isinstance(X, CodedTable)
    are_all_used = is_coded or np.count_nonzero(coefs) == coefs.size
    unused = () if are_all_used else np.flatnonzero(~np.atleast_2d(line.coef).any(axis=0))
    at_once = sparse.issparse(X) or (isinstance(X, np.ndarray) and X.dtype == np.float64)
    parts = {}
    scratch = Scratch()

    def multiply(index: slice) -> float:
        block = X if at_once else scratch.widened(X[index])
        product = block @ coefs
        product += line.intercept
        if line.effects is not None and inputs.groups is not None:
            product += inputs.groups.indicators(index) @ line.effects
        parts[index.start] = product.astype(dtype, copy=False)
        return float(product.sum() + (block[:, unused].sum() if len(unused) else 0))

    n_rows, width = X.shape
    blocks = [slice(0, n_rows)]
    if not at_once:
        width = X.nnz // max(n_rows, 1) if is_coded else width
        blocks = row_blocks(n_rows, width, _BLOCK_CELLS // max(width, 1))
    if not np.isfinite(sum_over(multiply, blocks, None)):
        raise_if_not_finite(as_rows(inputs))
    return parts[0] if at_once else np.concatenate([parts[block.start] for block in blocks])


def as_rows(inputs: Numeric, n_targets: int = 1, intercept: bool = True) -> Rows:
    """Return rows whose targets are all zero."""
    zeros = np.broadcast_to(0.0, (inputs.table.shape[0], n_targets))
    positions = None if inputs.complete is None else np.flatnonzero(inputs.complete)
    return Rows(inputs.table, zeros, None, intercept, inputs.epsilon, inputs.names, None, positions)
