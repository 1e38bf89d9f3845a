"""The fitted model inside an estimator, a pipeline or a search."""

import copy
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from sweepreg._formula import Design
from sweepreg._model.model import FittedModel, Selection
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
    if not (steps or target_steps):
        model.raise_if_unusable()
        return model
    steps = [*leaves(copy.deepcopy(steps))]
    last: Any = steps[-1] if steps else None
    is_ours = issubclass(type(last), HasModel) and model.selection is None
    chosen: FittedModel | None = last._fitted_model() if is_ours else None
    if chosen is not None and last._passes_terms() and _fits_terms_of(model, chosen):
        design = design_after(steps[:-1], _with_terms_of(model.design, chosen.design))
    else:
        design = design_after(steps, model.design)
    model = replace(model, design=replace(design, target_steps=tuple(target_steps)))
    model.raise_if_unusable()
    return model if chosen is None else replace(model, selection=_selection_for(model, chosen))


def _fits_terms_of(model: FittedModel, chosen: FittedModel) -> bool:
    """Tell whether a regressor takes the selector's columns as they are, under its intercept."""
    has_same_intercept = model.fit.layout.intercept == chosen.fit.layout.intercept
    return has_same_intercept and not model.design.options.name_columns


def _with_terms_of(own: Design, chosen: Design) -> Design:
    """Return a regressor's design as if it had made the selector's columns itself."""
    return replace(
        chosen,
        is_refit=True,
        is_vector=own.is_vector,
        n_dropped=own.n_dropped,
        target_names=own.target_names,
        weights_name=own.weights_name,
    )


def _selection_for(model: FittedModel, chosen: FittedModel) -> Selection | None:
    """Return a selector's selection for the next step's model, if that is the fit it chose."""
    if chosen.selection is None or (overlaps := _overlaps(chosen, model)) is None:
        return None
    return chosen.selection.for_fit(overlaps, chosen.fit, model.fit)


def _overlaps(chosen: FittedModel, model: FittedModel) -> Array | None:
    """Return Q'Q of two fits, if they are of the same columns and rows."""
    fits = (chosen.fit, model.fit)
    shapes = {(fit.layout.intercept, fit.estimates.parameters.shape) for fit in fits}
    if len(shapes) > 1 or model.fit.settings.positive:
        return None
    old, new = chosen.fit.solution, model.fit.solution
    sums = [[each.n, each.rank, each.solution.rss[0]] for each in fits]
    if not np.allclose(sums[0], sums[1], rtol=SAME_ROWS, atol=0):
        return None
    first = old.layout.features.start
    # A formula has its own order, while the inputs keep that of the table.
    places = {name: j for j, name in enumerate(chosen.design.column_names, first)}
    order = np.array([*range(first), *(places.get(n, -1) for n in model.design.column_names)], int)
    kept = order[new.kept] if (order >= 0).all() else new.kept
    overlaps = np.eye(old.rank)
    if not np.array_equal(kept, old.kept):
        overlaps = old.coordinates[:, kept] @ new.factorization.inverse_root().T
    before, after = (each.coordinates[:, each.layout.n_design] for each in (old, new))
    mismatch = np.linalg.norm((overlaps @ after - before)[first:])
    return overlaps if mismatch <= SAME_ROWS * old.total_squares[0] ** 0.5 else None
