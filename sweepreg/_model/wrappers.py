"""The fitted model inside an estimator, a pipeline or a search."""

import copy
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from sweepreg._design import design_after
from sweepreg._model.model import FittedModel


@runtime_checkable
class HasModel(Protocol):
    def _fitted_model(self) -> FittedModel: ...


def model_of(estimator: Any) -> FittedModel:
    """Return the model, with a design that starts from the raw data. A refit leaves it as it is."""
    steps: list[Any] = []
    target_steps: list[Any] = []
    while not issubclass(type(estimator), HasModel):
        if isinstance(estimator, FrozenEstimator):
            estimator = estimator.estimator
        elif isinstance(estimator, Pipeline):
            *earlier, estimator = (step for _, step in estimator.steps)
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
    return model
