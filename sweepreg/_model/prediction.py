"""Predictions of raw rows, and whether the training data support them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sweepreg._formula import Design, ModelMatrix
from sweepreg._input import is_dask
from sweepreg._model.coefficients import Coefficients
from sweepreg._model.model import FittedModel
from sweepreg._model.pipelines import unseen_levels
from sweepreg._model.routes import map_lazily
from sweepreg._numerics import Array, Indices, Mask, mask_of
from sweepreg._reduce import Rows, raise_if_not_finite
from sweepreg._warning import warn

_UNSEEN_LEVEL = "have a level that is not in"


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


def read_inputs(model: FittedModel, X: Any, to_predict: bool = False) -> ModelMatrix:
    """Return the candidate columns of new rows, with their absorbed levels looked up."""
    inputs = model.design.candidates(X, to_predict)
    masks = list(unseen_levels(model.design.steps, X)) if model.design.steps else []
    masks = masks if inputs.complete is None else [mask[inputs.complete] for mask in masks]
    if (groups := model.fit.fixed_effects.find(inputs.absorbed)) is not None:
        inputs = inputs._replace(groups=groups)
        masks.append(~groups.are_known())
    for mask in masks:
        if mask.any():
            inputs = inputs._replace(unseen=mask if inputs.unseen is None else mask | inputs.unseen)
    return inputs


def read_for(model: FittedModel, X: Any, overridden: Coefficients | None) -> ModelMatrix:
    """Read rows to predict. Coefficients set by hand may be of columns that were not selected."""
    if overridden is None or model.design.support is None:
        return read_inputs(model, X, to_predict=True)
    return replace(model.design, support=None).candidates(X, to_predict=True)


def predict(model: FittedModel, X: Any, overridden: Coefficients | None = None) -> Array:
    """Predict in float32 if both the training rows and these are, and else in float64."""
    design = model.design
    model.raise_if_unusable()
    if is_dask(X):
        shape = (overridden or model.coefficients).coef.shape[:-1]
        like: Array = np.empty((0, *shape), design.dtype)
        return map_lazily(partial(predict, model, overridden=overridden), X, design, like)

    inputs = read_for(model, X, overridden)
    dtype = design.dtype if inputs.is_float32 else np.float64
    if not model.fit.knows_aliases:
        return inputs.for_given_rows(
            (overridden or model.fallback_coefficients).predict(inputs, dtype)
        )
    predictions, unsupported = predict_inputs(model, inputs, dtype, overridden)
    warn_if_not_estimable(model, inputs, unsupported)
    return inputs.for_given_rows(predictions)


def warn_if_not_estimable(model: FittedModel, inputs: ModelMatrix, unsupported: Indices) -> None:
    if len(unsupported):
        cause = "break an alias of" if inputs.unseen is None else _UNSEEN_LEVEL
        if inputs.unseen is None and not model.fit.aliased.any():
            cause = "combine levels that are not linked in"
        message = f"Some rows {cause} the training data. See is_estimable(X)."
        warn(NotEstimableWarning(message, len(unsupported)))


def term_columns(design: Design, X: Any) -> Array:
    """Return the model's columns as a dense array, with NaN in any incomplete row."""
    if is_dask(X):
        like = np.empty((0, len(design.column_names)))
        return map_lazily(partial(term_columns, design), X, design, like)
    matrix = design.columns(design.candidates(X))
    if matrix.unseen is not None:
        message = f"Some rows {_UNSEEN_LEVEL} the training data, and get the levels' shares."
        warn(NotEstimableWarning(message, int(matrix.unseen.sum())))
    return matrix.for_given_rows(np.array(matrix.table.toarray(), dtype=np.float64))


def predict_inputs(
    model: FittedModel,
    inputs: ModelMatrix,
    dtype: type = np.float64,
    overridden: Coefficients | None = None,
) -> tuple[Array, Indices]:
    """Return the predictions, and the positions of the rows that are not estimable."""
    predictions = (overridden or model.coefficients).predict(inputs, dtype)
    unsupported = _not_estimable(model, inputs)
    if (
        len(unsupported)
        and not overridden
        and model.fallback_coefficients is not model.coefficients
    ):
        predictions[unsupported] = model.fallback_coefficients.predict(inputs, dtype)[unsupported]
    return predictions, unsupported


def predict_unfitted(design: Design, X: Any, coefficients: Coefficients) -> Array:
    """Predict from coefficients that were set on an estimator which was never fitted."""
    if is_dask(X):
        like = np.empty((0, *coefficients.coef.shape[:-1]))
        function = partial(predict_unfitted, design, coefficients=coefficients)
        return map_lazily(function, X, design, like)
    return coefficients.predict(design.candidates(X, to_predict=True))


def is_estimable(model: FittedModel, X: Any) -> Mask:
    if is_dask(X):
        return map_lazily(partial(is_estimable, model), X, model.design, np.empty(0, dtype=bool))
    inputs = read_inputs(model, X, to_predict=True)
    if model.design.coding is None:  # a coding checks each variable as it reads it
        raise_if_not_finite(inputs.with_zero_targets())
    estimable = ~mask_of(_not_estimable(model, inputs), inputs.table.shape[0])
    return inputs.for_given_rows(estimable, False)


def as_fitted_rows(model: FittedModel, inputs: ModelMatrix) -> Rows:
    """Return new rows as the fit reads its own, with zeros for their targets."""
    layout = model.fit.layout
    rows = model.design.columns(inputs).with_zero_targets(layout.n_targets, layout.intercept)
    return model.fit.fixed_effects.demean(rows, inputs.groups)


def _not_estimable(model: FittedModel, inputs: ModelMatrix) -> Indices:
    fit = model.fit
    estimable = fit.fixed_effects.estimable(inputs.groups)
    if inputs.unseen is not None:
        estimable &= ~inputs.unseen
    if fit.aliased.any():
        epsilon = (
            inputs.epsilon if model.design.support is None else inputs.epsilon[model.design.support]
        )
        estimable &= fit.solution.obeyed_by(as_fitted_rows(model, inputs).X, epsilon)
    return np.arange(0) if estimable is True else np.flatnonzero(np.logical_not(estimable))
