"""`SweepOLSRegressor`: least squares on all the features."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils import Tags

from sweepreg._estimators import fitted
from sweepreg._estimators.fitted import FittedAttribute
from sweepreg._estimators.parameters import read_request, read_settings
from sweepreg._formula import Design, Options
from sweepreg._model import (
    Coefficients,
    Estimates,
    FittedModel,
    NoRows,
    Settings,
    add_batch,
    fit_model,
    merge_models,
    prediction,
    saving,
)
from sweepreg._numerics import Array, Mask


def _by_target(pick: Callable[[Estimates], Array]) -> FittedAttribute[Any]:
    return FittedAttribute(lambda m: pick(m.fit.estimates)[0 if m.design.is_vector else ...])


def _by_feature(pick: Callable[[Estimates], Array]) -> FittedAttribute[Array]:
    return FittedAttribute(lambda m: m.by_candidate(pick(m.fit.estimates)))


def _intercept_stderr(model: FittedModel) -> Any:
    layout = model.fit.layout
    stderr = (
        model.fit.estimates.std_errors[:, 0]
        if layout.intercept
        else np.full(layout.n_targets, np.nan)
    )
    return stderr[0] if model.design.is_vector else stderr


def _aliased_mask(model: FittedModel) -> Mask:
    return model.fit.aliased[model.fit.layout.features]


def _aliased_features(model: FittedModel) -> Array:
    return fitted.coef_names(model)[_aliased_mask(model)]


def _absorbed_effects(model: FittedModel) -> dict[str, Any]:
    fixed_effects = model.fit.fixed_effects
    effects = fixed_effects.level_effects(model.fit.layout, model.fit.estimates.parameters)
    tables = {}
    for name, grouping, own in fixed_effects.by_factor(effects):
        index = grouping.index([each.name for each in model.design.absorbed[name]])
        table = pd.DataFrame(own, index, copy=True)
        tables[name] = table[0].rename("effect") if model.design.is_vector else table
    return tables


def _df_resid(model: FittedModel) -> Any:
    df = model.fit.estimates.df_resid
    return df if model.fit.settings.positive and len(df) > 1 else df[0].item()


def _parameters(estimator: SweepOLSRegressor) -> tuple[Settings, Options]:
    return read_settings(estimator), read_request(estimator).options


class SweepOLSRegressor(RegressorMixin, BaseEstimator):
    """Ordinary least squares by the sweep operator, with aliases named and inference kept.

    A replacement for :class:`~sklearn.linear_model.LinearRegression`. Columns are taken
    from left to right, and one that depends on those before it is *aliased*. Where that order
    would hide part of the fit, as on smooth columns, the strongest are taken first.

    Parameters
    ----------
    formula : str, default=None
        The terms, as in R: ``"log(wage) ~ gender * education + bs(age, df=4)"``. With a left
        side, no y is passed, and predictions are on its scale. Columns that it does not use are
        ignored. By default, each column of X is a term.
    categorical_features : "auto" or list of str or int, default="auto"
        Columns of text, or of a category or enum dtype, are always factors. A list of names or
        positions adds to those, and overrides the refusal of text that does not look like one.
    on_missing : {"raise", "drop", "indicator"}, default="raise"
        ``"drop"`` leaves out rows with a missing value in y, the weights or a column that the
        model uses. `predict` gives such rows NaN. ``"indicator"`` keeps and predicts every row of
        a dense X: a factor gains a level, and a number is 0 there and gains the column
        ``x[missing]``. It is for prediction, and can bias a coefficient.
    absorb : list of str or int, default=None
        Factors that are fitted but not listed, such as ``["firm", "year"]``; ``"firm:year"`` is a
        combination. The largest may have any number of levels. In a formula, they follow a bar:
        ``"y ~ x | firm + year"``.
    fit_intercept : bool, default=True
        Whether the model has an intercept. In a formula, ``- 1`` removes it too. Absorbed
        factors always span one.
    tol : float, default=None
        A column is always aliased if its residual on the kept columns is within rounding. With
        None, so is one whose residual is below 1e-10 of its centred norm, unless all the numbers
        are whole, and one that is only what rounding left of a zero. A number is a hard threshold
        in place of those two rules. Aliases never depend on y.
    on_alias : {"auto", "drop", "min_norm", "raise"}, default="auto"
        ``"drop"`` gives an aliased column the coefficient 0 and NaN statistics.
        ``"min_norm"`` gives the shortest coefficients, as ``LinearRegression`` does, with NaN
        statistics for those that the data cannot identify. ``"raise"`` makes an alias an
        error. ``"auto"`` has the coefficients of ``"drop"``, but predicts a row that breaks an
        alias as ``"min_norm"`` does. With at least as many columns as rows, it is ``"min_norm"``.
    weight_type : {"precision", "frequency"}, default="precision"
        Precision weights are inverse variances, as in R's ``lm``, and n counts the rows of
        positive weight. Frequency weights give the results of repeating each row.
    positive : bool, default=False
        Keep the coefficients non-negative. Aliased columns are listed but stay candidates.
        Classical inference does not hold, so the standard errors, t and p are NaN.
    copy_X : bool, default=True
        Has no effect: X is never written to.
    n_jobs : int, default=None
        Threads over blocks of rows. None takes as many as BLAS is allowed, so that joblib's
        workers do not oversubscribe; -1 takes every core.

    Attributes
    ----------
    coef_ : ndarray of shape (n_columns,) or (n_targets, n_columns)
        The coefficients: float32 for a float32 X, and otherwise float64. On numbers with no
        formula, the model's columns are those of X.
    coef_names_ : ndarray of shape (n_columns,)
        The names of the model's columns, such as ``city[Paris]`` and ``city[Paris]:size``.
    intercept_ : float or ndarray of shape (n_targets,)
        0 without `fit_intercept`. With absorbed factors, it goes with their average effects.
    absorbed_effects_ : dict of Series
        Each absorbed factor's effects by level, whose weighted average is 0. Several targets
        give DataFrames.
    stderr_, tvalues_, pvalues_ : ndarray, shaped as `coef_`
        Classical standard errors and two-sided t tests. NaN where they are 0/0.
    intercept_stderr_ : float or ndarray of shape (n_targets,)
        NaN without `fit_intercept`, and with absorbed factors.
    aliased_features_ : ndarray of str
        The names of the aliased features: ``x0``, ``x1``, ... for unnamed input.
    aliased_mask_ : ndarray of shape (n_columns,)
        The same, as a boolean mask.
    rss_, sigma2_, r2_ : float or ndarray of shape (n_targets,)
        The weighted residual sum of squares, its ratio to `df_resid_`, and R². R² is centred
        if the columns span the constant and uncentred if not.
    df_resid_ : int or float
        n less the rank, with the intercept and absorbed levels.
        With `positive`, only non-zero coefficients
        count, and several targets have a value each.
    n_samples_seen_ : int or float
        n, as `weight_type` defines it.
    rank_ : int
        The rank of the model's columns, centred and less any absorbed effects.
    singular_ : ndarray of shape (min(n_samples, n_columns),)
        The singular values of the centred, weighted X, computed when read.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if all are strings.

    Notes
    -----
    After a `fit` with at least as many columns as rows, a saved model holds only its predictions
    and fitted attributes, since anything more would give the training rows away.

    ``RegressorMixin`` comes before ``BaseEstimator`` among the bases because scikit-learn's
    checks refuse the other order, under which ``is_regressor`` turns False.

    Examples
    --------
    >>> from sweepreg import SweepOLSRegressor
    >>> X = [[1, 0, 2], [2, 1, 3], [3, 1, 5], [4, 3, 5], [5, 2, 8]]
    >>> model = SweepOLSRegressor().fit(X, [1.0, 3.5, 4.0, 8.5, 7.5])
    >>> model.aliased_features_.tolist()
    ['x2']
    >>> model.coef_.round(2).tolist()
    [0.71, 1.81, 0.0]
    """

    __module__ = "sweepreg"  # the name that a saved model records, which must never move

    coef_ = fitted.CoefAttribute(fitted.coef)
    coef_names_ = FittedAttribute(fitted.coef_names)
    intercept_ = FittedAttribute(fitted.intercept)
    stderr_ = _by_feature(lambda estimates: estimates.std_errors)
    tvalues_ = _by_feature(lambda estimates: estimates.tvalues)
    pvalues_ = _by_feature(lambda estimates: estimates.pvalues)
    intercept_stderr_ = FittedAttribute(_intercept_stderr)
    absorbed_effects_ = FittedAttribute(_absorbed_effects)
    aliased_mask_ = FittedAttribute(_aliased_mask)
    aliased_features_ = FittedAttribute(_aliased_features)
    rss_ = _by_target(lambda estimates: estimates.rss)
    sigma2_ = _by_target(lambda estimates: estimates.sigma2)
    r2_ = _by_target(lambda estimates: estimates.r2)
    df_resid_ = FittedAttribute(_df_resid)
    n_samples_seen_ = FittedAttribute(lambda model: model.fit.n)
    rank_ = FittedAttribute(lambda model: int((~_aliased_mask(model)).sum()))
    singular_ = FittedAttribute(lambda model: model.fit.singular_values)

    _fitted_model = fitted.fitted_model
    __sklearn_is_fitted__ = fitted.is_fitted
    __copy__ = fitted.shallow_copy
    __deepcopy__ = fitted.deep_copy
    __getstate__ = saving.get_state
    __setstate__ = saving.set_state

    def __init__(
        self,
        *,
        formula: str | None = None,
        categorical_features: Any = "auto",
        on_missing: str = "raise",
        absorb: Any = None,
        fit_intercept: bool = True,
        tol: float | None = None,
        on_alias: str = "auto",
        weight_type: str = "precision",
        positive: bool = False,
        copy_X: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.formula = formula
        self.categorical_features = categorical_features
        self.on_missing = on_missing
        self.absorb = absorb
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.on_alias = on_alias
        self.weight_type = weight_type
        self.positive = positive
        self.copy_X = copy_X
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model and return the estimator, which stays as it was if the fit fails.

        Parameters
        ----------
        X : table, array-like, sparse matrix or Dask collection of shape (n_samples, n_features)
            The features.
        y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
            The targets, unless the formula has a left side.
        sample_weight : float or array-like of shape (n_samples,), default=None
            Non-negative weights. A row of weight 0 counts nowhere.
        """
        model, _ = fit_model(X, y, sample_weight, read_settings(self), read_request(self))
        _ = model.fit.estimates  # so that any failure comes before the estimator is changed
        model.raise_if_aliased()
        model.warn_of_dust()
        fitted.set_model(self, model)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of rows. The result is that of one `fit` on all rows so far.

        The arguments are those of :meth:`fit`. Nothing is solved until a result is read, so
        ``on_alias="raise"`` raises from `predict` and `summary`. A rejected batch leaves the
        model as it was. Until a complete row comes, the estimator stays unfitted.
        """
        has_begun = fitted.is_fitted(self) or "_n_skipped" in vars(self)
        so_far = self._stream() if has_begun else None
        settings = read_settings(self)
        self._set_stream(add_batch(so_far, X, y, sample_weight, settings, read_request(self)))
        return self

    def merge(self, *others: SweepOLSRegressor) -> Self:
        """Return a new model, fitted to the rows of this one and of the others.

        Parameters
        ----------
        *others : SweepOLSRegressor
            Fitted models with the same columns, targets and settings.
        """
        for other in others:
            if not isinstance(other, SweepOLSRegressor):
                raise TypeError(
                    f"merge takes SweepOLSRegressor models, not {type(other).__name__}."
                )
            # A model with no rows yet has only its parameters to compare.
            if "_n_skipped" in vars(self) | vars(other) and _parameters(self) != _parameters(other):
                raise ValueError("Cannot merge models with other parameters.")
        model = merge_models([self._stream(), *(other._stream() for other in others)])
        merged: Self = clone(self)
        merged._set_stream(model)
        return merged

    def predict(self, X: Any) -> Array:
        """Predict, with one `NotEstimableWarning` if rows break an alias or have a new level.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask collection of shape (n_samples, n_features)
            New rows.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            A lazy Dask array, if X is a Dask collection.
        """
        if fitted.is_fitted(self):
            model = self._fitted_model()
            return prediction.predict(model, X, fitted.overridden_coefficients(self, model))
        line = Coefficients(np.asarray(self.coef_), self.intercept_)
        design = Design(line.coef.shape[-1], vars(self).get("feature_names_in_"))
        return prediction.predict_unfitted(design, X, line)

    score = fitted.score
    contributions = fitted.contributions
    is_estimable = fitted.is_estimable
    summary = fitted.summary
    to_sklearn = fitted.to_sklearn

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        tags.input_tags.sparse = self.on_missing != "indicator"
        tags.input_tags.allow_nan = self.on_missing != "raise"
        tags.target_tags.multi_output = True
        return tags

    def _stream(self) -> FittedModel | NoRows:
        if "_n_skipped" in vars(self):
            return NoRows("No row has counted yet.", self._n_skipped)
        return self._fitted_model()

    def _set_stream(self, model: FittedModel | NoRows) -> None:
        if isinstance(model, NoRows):
            self._n_skipped: int = model.n_dropped
        else:
            fitted.set_model(self, model)
