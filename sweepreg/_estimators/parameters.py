"""Checks of the constructor parameters that the estimators share."""

import numbers
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from sweepreg._formula import Options, Request
from sweepreg._input import as_list, check_choice
from sweepreg._model import Settings

_CHOICES = {
    "on_alias": ("auto", "drop", "min_norm", "raise"),
    "weight_type": ("precision", "frequency"),
}


def read_settings(estimator: BaseEstimator) -> Settings:
    given: dict[str, Any] = {}
    parameters = vars(estimator)
    for name, default in Settings._field_defaults.items():
        if (value := parameters.get(name, default)) is default:
            continue
        if name in _CHOICES:
            check_choice(name, value, _CHOICES[name])
            given[name] = value
        elif name == "tol":
            if not (isinstance(value, float | numbers.Real) and 0 <= float(value) < 1):
                raise ValueError(f"tol must be None, or at least 0 and below 1, but is {value!r}.")
            given[name] = float(value)
        elif isinstance(value, bool | np.bool_):
            given[name] = bool(value)
        else:
            raise ValueError(f"{name} must be True or False, but is {value!r}.")
    n_jobs = getattr(estimator, "n_jobs", None)
    if not (n_jobs is None or (isinstance(n_jobs, numbers.Integral) and n_jobs != 0)):
        raise ValueError(f"n_jobs must be None or a whole number other than 0, but is {n_jobs!r}.")
    return Settings(**given)


def read_request(estimator: Any, for_search: bool = False) -> Request:
    formula = estimator.formula
    if not (formula is None or isinstance(formula, str)):
        raise ValueError(f"formula must be None or text such as 'y ~ a * b', but is {formula!r}.")
    check_choice("on_missing", estimator.on_missing, ("raise", "drop", "indicator"))
    if estimator.on_missing == "indicator" and getattr(estimator, "positive", False):
        raise ValueError(
            "positive=True would constrain the indicators of on_missing='indicator' too, and so "
            "make the fit depend on each column's origin. Use on_missing='drop', or an imputer."
        )
    declared = estimator.categorical_features
    is_auto = isinstance(declared, str) and declared == "auto"
    columns = () if is_auto else _plain(declared)
    absorb = getattr(estimator, "absorb", None)
    return Request(
        Options(formula, columns, estimator.on_missing, () if absorb is None else _plain(absorb)),
        bool(estimator.fit_intercept),
        type(estimator).__name__,
        getattr(estimator, "n_jobs", None),
        for_search,
    )


def _plain(columns: Any) -> tuple[Any, ...]:
    """Return a list of columns as builtins, which can be compared and saved."""
    return tuple(each.item() if isinstance(each, np.generic) else each for each in as_list(columns))


def check_count(name: str, value: Any, low: int, high: float = np.inf) -> None:
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not (is_whole and low <= value <= high):
        bounds = f"of at least {low}" if high == np.inf else f"from {low} to the {high} terms"
        raise ValueError(f"{name} must be a whole number {bounds}, but is {value!r}.")
