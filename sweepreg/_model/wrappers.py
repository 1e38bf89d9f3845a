"""The fitted model inside an estimator, a pipeline or a search."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, runtime_checkable

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from sweepreg._model.model import FittedModel, Rivals, Selection
from sweepreg._model.pipelines import design_after, leaves, parts_of
from sweepreg._numerics import Array
from sweepreg._numerics.tolerances import SAME_ROWS


@runtime_checkable
class HasModel(Protocol):
    """One of our estimators."""

    def _fitted_model(self) -> FittedModel: ...


def model_of(estimator: Any) -> FittedModel:
    """Return the model, with a design that starts from the raw data.

    The steps are copied, so that fitting the pipeline again leaves the model as it is.
    """
    steps: list[Any] = []
    target_steps: list[Any] = []
    while not issubclass(type(estimator), HasModel):
        if isinstance(estimator, FrozenEstimator):
            estimator = estimator.estimator
        elif isinstance(estimator, Pipeline):
            *earlier, estimator = parts_of(estimator)
            steps += [step for step in earlier if step not in (None, "passthrough")]
        elif isinstance(estimator, TransformedTargetRegressor):
            check_is_fitted(estimator)
            target_steps.append(estimator.transformer_)
            estimator = estimator.regressor_
        elif hasattr(estimator, "refit"):
            check_is_fitted(estimator)
            if not estimator.refit:
                raise ValueError("The search has no best model, since it ran with refit=False.")
            estimator = estimator.best_estimator_
        else:
            raise TypeError(
                "Expected a sweepreg estimator, or a Pipeline or search that ends in one, but "
                f"found {type(estimator).__name__}."
            )
    model: FittedModel = estimator._fitted_model()
    if steps or target_steps:
        design = design_after(copy.deepcopy(steps), model.design)
        model = replace(model, design=replace(design, target_steps=tuple(target_steps)))
    model.raise_if_unusable()
    if steps and model.selection is None:
        model = replace(model, selection=_selection_for(model, steps))
    return model


def _selection_for(model: FittedModel, steps: list[Any]) -> Selection | None:
    """Return the last step's selection, if that is our selector and `model` the fit it chose."""
    last: Any = next(reversed(list(leaves(steps))), None)
    if not issubclass(type(last), HasModel):
        return None
    chosen: FittedModel = last._fitted_model()
    if chosen.selection is None or (rotation := _rotation(chosen, model)) is None:
        return None
    return replace(chosen.selection, find_rivals=partial(_rotated, chosen.selection, rotation))


def _rotation(chosen: FittedModel, model: FittedModel) -> Array | None:
    """Return the matrix from the first fit's coordinates to the second's, if they are one fit."""
    fits = (chosen.fit, model.fit)
    shapes = {(fit.layout.intercept, fit.estimates.parameters.shape) for fit in fits}
    if len(shapes) > 1 or model.fit.settings.positive:
        return None
    old, new = chosen.fit.solution, model.fit.solution
    sums = [[each.n, each.rank, each.solution.rss[0]] for each in fits]
    if not np.allclose(sums[0], sums[1], rtol=SAME_ROWS, atol=0):
        return None
    rotation = np.eye(old.rank)
    first = old.layout.features.start
    # A formula has its own order, while `transform` keeps that of the table.
    places = {name: j for j, name in enumerate(model.design.column_names, first)}
    order = np.array([*range(first), *(places.get(n, -1) for n in chosen.design.column_names)])
    if (order >= 0).all() and (np.diff(order) < 0).any():
        turned = new.coordinates[:, order[old.kept]] @ old.factorization.inverse_root().T
        rotation[first:, first:] = turned[first:, first:]
    before, after = (each.coordinates[:, each.layout.n_design] for each in (old, new))
    mismatch = np.linalg.norm((rotation @ before - after)[first:])
    return rotation if mismatch <= SAME_ROWS * old.total_squares[0] ** 0.5 else None


def _rotated(selection: Selection, rotation: Array) -> Rivals | None:
    """Return a selection's rivals in other coordinates."""
    rivals = selection.rivals
    return rivals and rivals._replace(weights=rivals.weights @ rotation.T)
