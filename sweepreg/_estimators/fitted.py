"""What the estimators share: how each holds its model, and their common public methods.

These are functions, since scikit-learn's checks fix the regressor's bases and leave no room for a
mixin.
"""

import copy
import sys
from collections.abc import Callable
from typing import Any, ClassVar, Generic, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from sklearn.exceptions import NotFittedError

from sweepreg._formula import Design
from sweepreg._model import (
    Coefficients,
    FittedModel,
    contribution_tables,
    export,
    prediction,
    r2_score,
)
from sweepreg._numerics import Array, Mask
from sweepreg._report import Summary
from sweepreg._report import summary as summary_of

Value = TypeVar("Value")

# Each model's own `coef_` and `intercept_`, which every prediction compares with the estimator's.
_AS_FITTED: WeakKeyDictionary[FittedModel, Coefficients] = WeakKeyDictionary()


class FittedAttribute(Generic[Value]):
    """Computes an attribute from the model when first read, and caches it until the next fit."""

    names: ClassVar[set[str]] = set()

    def __init__(self, compute: Callable[[FittedModel], Value]) -> None:
        self._compute = compute

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name
        self.names.add(name)

    def __get__(self, estimator: Any, owner: type | None = None) -> Value:
        if estimator is None:
            return self  # type: ignore[return-value]
        # A copy, so that writing to one attribute changes no other.
        value = copy.copy(self._compute(fitted_model(estimator)))
        vars(estimator)[self._name] = value
        return value


class CoefAttribute(FittedAttribute[Array]):
    """`coef_`, which is kept from scikit-learn's selectors if they would misread it.

    They take it to run over the columns of X, and no tag or hook lets us say that it does not.
    """

    def __get__(self, estimator: Any, owner: type | None = None) -> Array:
        reader = sys._getframe(1).f_globals.get("__name__", "")
        is_selector = estimator is not None and reader.startswith("sklearn.feature_selection")
        if is_selector and not fitted_model(estimator).design.has_column_per_input:
            raise ValueError(
                "RFE and SelectFromModel need one coefficient for each column of X, but with "
                "factors or a formula coef_ runs over coef_names_. To select whole terms, use "
                "SweepFeatureSelector(method='backward')."
            )
        return super().__get__(estimator, owner)


def set_model(estimator: Any, model: FittedModel) -> None:
    """Give the estimator a new model, and the attributes by which scikit-learn knows its input."""
    for name in vars(estimator).keys() & FittedAttribute.names:
        delattr(estimator, name)
    vars(estimator).pop("_n_skipped", None)
    estimator._model = model
    estimator.n_features_in_ = model.design.n_inputs
    vars(estimator).pop("feature_names_in_", None)
    if model.design.given_names is not None:
        estimator.feature_names_in_ = model.design.given_names


def is_fitted(estimator: Any) -> bool:
    return "_model" in vars(estimator)


def fitted_model(estimator: Any) -> FittedModel:
    """Do what `check_is_fitted` does, without building the estimator's tags on every call."""
    model: FittedModel | None = vars(estimator).get("_model")
    if model is None:
        raise NotFittedError(
            f"This {type(estimator).__name__} instance is not fitted yet. Call 'fit' first."
        )
    return model


def shallow_copy(estimator: Any) -> Any:
    """Copy without going through the saved form, which can leave things out."""
    twin = object.__new__(type(estimator))
    vars(twin).update(vars(estimator))
    return twin


def deep_copy(estimator: Any, memo: dict[int, Any]) -> Any:
    twin = shallow_copy(estimator)
    memo[id(estimator)] = twin
    for name, value in list(vars(twin).items()):
        # The model is frozen, and so can be shared.
        vars(twin)[name] = value if name == "_model" else copy.deepcopy(value, memo)
    return twin


def coef(model: FittedModel) -> Array:
    return model.coefficients.coef.astype(model.design.dtype)


def coef_names(model: FittedModel) -> Array:
    return np.array(model.design.candidate_names, dtype=object)


def intercept(model: FittedModel) -> Any:
    return model.coefficients.intercept.astype(model.design.dtype)


def overridden_coefficients(estimator: Any, model: FittedModel) -> Coefficients | None:
    """Return `coef_` and `intercept_` if the user has changed them, and otherwise None."""
    shown_coef = vars(estimator).get("coef_")
    shown_intercept = vars(estimator).get("intercept_")
    if shown_coef is None and shown_intercept is None:
        return None
    if (as_fitted := _AS_FITTED.get(model)) is None:
        as_fitted = Coefficients(coef(model), intercept(model))
        _AS_FITTED[model] = as_fitted
    changes = {}
    if _differs(shown_coef, as_fitted.coef):
        changes["coef"] = np.asarray(shown_coef)
    if _differs(shown_intercept, as_fitted.intercept):
        changes["intercept"] = np.asarray(shown_intercept)
    return model.coefficients._replace(**changes) if changes else None


def _differs(shown: Any, own: Any) -> bool:
    """Try quick tests first, since `np.array_equal` takes a quarter of a one-row prediction."""
    if shown is None:
        return False
    is_alike = type(shown) is type(own) and shown.shape == own.shape
    if is_alike and (shown.tobytes() == own.tobytes() if own.ndim else shown == own):
        return False
    return not np.array_equal(shown, own)


def score(self: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
    """Return scikit-learn's R² of the predictions, on data in any form that `predict` takes.

    A formula with a left side needs no y. With ``on_missing="drop"``, incomplete rows are left out,
    with a warning.
    """
    design = self._fitted_model().design if is_fitted(self) else Design(0, None)
    return r2_score(self.predict, design, X, y, sample_weight)


def contributions(self: Any, X: Any) -> pd.DataFrame | list[pd.DataFrame]:
    """Split each row's prediction into a ``baseline`` and a part for each term.

    A term's part is measured from its training mean, so without interactions these are the linear
    SHAP values. Absorbed factors have parts too. X is as for `predict`, but in memory. Several
    targets give a list of tables.
    """
    model = self._fitted_model()
    tables = contribution_tables(model, X, overridden_coefficients(self, model))
    return tables[0] if model.design.is_vector else tables


def is_estimable(self: Any, X: Any) -> Mask:
    """Tell which rows have only known levels, and obey every alias that held in training.

    Only for those is the prediction the same whichever aliased column is dropped. After a
    search, only aliases among the selected features count. X is as for `predict`, and the
    result has a boolean for each row.
    """
    return prediction.is_estimable(self._fitted_model(), X)


def to_sklearn(self: Any) -> Any:
    """Return plain scikit-learn objects that predict the same, unseen levels included.

    That is a ``LinearRegression`` or, with factors or a formula, a ``Pipeline`` that encodes the
    raw table first. It holds no cross-products, and loads without sweepreg.

    Raises
    ------
    ValueError
        If the formula has a term that the stock transformers cannot make, such as a spline.
    """
    model = self._fitted_model()
    return export.to_sklearn(model, overridden_coefficients(self, model))


def summary(self: Any, X: Any = None, y: Any = None, **options: Any) -> Summary | list[Summary]:
    """Return :func:`sweepreg.summary` of this model: after a search, of the selected features.

    The arguments are that function's. Only robust covariances need X and y: the training rows,
    with all their columns. Several targets give a list.
    """
    return summary_of(self, X, y, **options)
