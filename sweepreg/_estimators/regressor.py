"""The scikit-learn estimator."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils import Tags

from sweepreg._design.training import (
    Schema,
    check_features,
    record_features,
    require_fitted,
    zero_weights_error,
)
from sweepreg._estimators.parameters import read_settings
from sweepreg._model import prediction, saving
from sweepreg._model.equations import raise_if_aliased
from sweepreg._model.fit import Fit
from sweepreg._model.routes import fit_data, reduce_data
from sweepreg._numerics.arrays import Array, Mask
from sweepreg._reduce.products import CrossProducts
from sweepreg._reduce.rows import feature_name
from sweepreg._solve.square_root import singular_values
from sweepreg._solve.wide import WideProducts

if TYPE_CHECKING:
    from sweepreg._report.summary import Summary

Value = TypeVar("Value")


class _Fitted(Generic[Value]):
    """A fitted attribute: worked out when first read, and a plain one until the next fit."""

    names: ClassVar[set[str]] = set()

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.names.add(compute.__name__)
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, estimator: Any, owner: type | None = None) -> Value:
        if estimator is None:
            return self  # type: ignore[return-value]
        require_fitted(estimator)
        # A copy, so that writing to one attribute changes no other.
        value = vars(estimator)[self._compute.__name__] = copy.copy(self._compute(estimator))
        return value


class SweepOLSRegressor(RegressorMixin, BaseEstimator):
    """Ordinary least squares by the sweep operator, with aliases named and inference kept.

    A replacement for :class:`~sklearn.linear_model.LinearRegression`. Columns are taken
    from left to right, and one that depends on those before it is *aliased*.

    Parameters
    ----------
    fit_intercept : bool, default=True
        Whether the model has an intercept.
    tol : float, default=1e-10
        A column is aliased when the norm of what earlier columns leave unexplained is below
        `tol` times its own centred norm, or is no more than the rounding of the input.
    on_alias : {"auto", "drop", "min_norm", "raise"}, default="auto"
        ``"drop"`` gives an aliased column the coefficient 0 and NaN statistics.
        ``"min_norm"`` gives the shortest coefficients, as ``LinearRegression`` does, with NaN
        statistics for those that the data cannot identify. ``"raise"`` makes an alias an
        error. ``"auto"`` is ``"drop"``, but ``"min_norm"`` with at least as many columns as
        rows, where dropping predicts very badly.
    weight_type : {"precision", "frequency"}, default="precision"
        Precision weights are inverse variances, as in R's ``lm``, and n counts the rows of
        positive weight. With frequency weights, all equals the fit on repeated rows.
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
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The coefficients: float32 for a float32 X, and otherwise float64.
    intercept_ : float or ndarray of shape (n_targets,)
        0 without `fit_intercept`.
    stderr_, tvalues_, pvalues_ : ndarray, shaped as `coef_`
        Classical standard errors and two-sided t tests. NaN where they are 0/0.
    intercept_stderr_ : float or ndarray of shape (n_targets,)
        NaN without `fit_intercept`.
    aliased_features_ : ndarray of str
        The names of the aliased features: ``x0``, ``x1``, ... for unnamed input.
    aliased_mask_ : ndarray of shape (n_features,)
        The same, as a boolean mask.
    rss_, sigma2_, r2_ : float or ndarray of shape (n_targets,)
        The weighted residual sum of squares, its ratio to `df_resid_`, and R². R² is centred
        if the columns span the constant and uncentred if not.
    df_resid_ : int or float
        n less the rank, the intercept counted. With `positive`, only non-zero coefficients
        count, and several targets have a value each.
    n_samples_seen_ : int or float
        n, as `weight_type` defines it.
    rank_ : int
        The rank of the centred X.
    singular_ : ndarray of shape (min(n_samples, n_features),)
        The singular values of the centred, weighted X, computed when read.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if all are strings.

    Notes
    -----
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

    _fit: Fit
    _schema: Schema

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        tol: float = 1e-10,
        on_alias: str = "auto",
        weight_type: str = "precision",
        positive: bool = False,
        copy_X: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.on_alias = on_alias
        self.weight_type = weight_type
        self.positive = positive
        self.copy_X = copy_X
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. If that fails, the estimator stays as it was.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask collection of shape (n_samples, n_features)
            The features.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : float or array-like of shape (n_samples,), default=None
            Non-negative weights. A row of weight 0 counts nowhere.

        Returns
        -------
        self
        """
        fit, schema, _ = fit_data(X, y, sample_weight, read_settings(self), self.n_jobs)
        raise_if_aliased(fit, schema.names)
        return self._adopt(fit.solved(), schema)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add a batch of rows. The result is that of one `fit` on all rows so far.

        Nothing is solved until a result is read, so ``on_alias="raise"`` raises from
        `predict` and `summary`. A rejected batch leaves the model as it was.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask collection of shape (n_samples, n_features)
            The features.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : float or array-like of shape (n_samples,), default=None
            Non-negative weights.

        Returns
        -------
        self
        """
        settings = read_settings(self)
        check = partial(check_features, self) if self.__sklearn_is_fitted__() else None
        batch, schema = reduce_data(X, y, sample_weight, settings.fit_intercept, self.n_jobs, check)
        if not self.__sklearn_is_fitted__():
            if batch is None:
                raise zero_weights_error()
            return self._adopt(Fit(batch, settings), schema)
        if batch is None:
            return self
        _require_same_layout(self._fit, batch)
        schema = self._schema._replace(is_float32=self._schema.is_float32 and schema.is_float32)
        return self._adopt(Fit(self._fit.all_products().merge(batch), settings), schema)

    def merge(self, *others: SweepOLSRegressor) -> Self:
        """Return a new model, fitted to the rows of this one and of the others.

        Parameters
        ----------
        *others : SweepOLSRegressor
            Fitted models with the same columns, targets and settings.

        Returns
        -------
        SweepOLSRegressor
        """
        require_fitted(self)
        for other in others:
            _require_mergeable(self, other)
        models: list[SweepOLSRegressor] = [self, *others]
        products = reduce(CrossProducts.merge, (model._fit.all_products() for model in models))
        schema = self._schema._replace(is_float32=all(m._schema.is_float32 for m in models))
        merged: Self = clone(self)
        return merged._adopt(Fit(products, self._fit.settings), schema)

    def predict(self, X: Any) -> Array:
        """Predict, with one `NotEstimableWarning` if some rows break an alias.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask collection of shape (n_samples, n_features)
            New rows.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            A lazy Dask array, if X is a Dask collection.
        """
        fit = vars(self).get("_fit")
        if fit is None:
            return prediction.predict(self, X, np.asarray(self.coef_), self.intercept_, None)
        raise_if_aliased(fit, self._schema.names)
        return prediction.predict(self, X, self._coef(), self._intercept(), fit)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return scikit-learn's R² of the predictions.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask collection of shape (n_samples, n_features)
            New rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.

        Returns
        -------
        float
        """
        return prediction.score(self, X, y, sample_weight)

    def is_estimable(self, X: Any) -> Mask:
        """Tell which rows obey every alias that held in training.

        Only for those is the prediction the same whichever aliased column is dropped.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask collection of shape (n_samples, n_features)
            New rows.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        require_fitted(self)
        return prediction.is_estimable(self, X, self._fit)

    def summary(self, X: Any = None, y: Any = None, **options: Any) -> Summary | list[Summary]:
        """Return :func:`sweepreg.summary` of this model.

        Parameters
        ----------
        X, y : array-like, default=None
            The training rows, which only robust covariances need.
        **options
            As for :func:`sweepreg.summary`.

        Returns
        -------
        Summary, or a list of them for several targets
        """
        from sweepreg._report.summarise import summary

        return summary(self, X, y, **options)

    @_Fitted
    def coef_(self) -> Array:
        return self._coef().astype(self._schema.dtype, copy=False)

    @_Fitted
    def intercept_(self) -> Any:
        return self._intercept().astype(self._schema.dtype, copy=False)

    @_Fitted
    def stderr_(self) -> Array:
        return self._of_features(self._fit.estimates.errors)

    @_Fitted
    def tvalues_(self) -> Array:
        return self._of_features(self._fit.estimates.tvalues)

    @_Fitted
    def pvalues_(self) -> Array:
        return self._of_features(self._fit.estimates.pvalues)

    @_Fitted
    def intercept_stderr_(self) -> Any:
        errors = self._fit.estimates.errors
        has_intercept = self._fit.settings.fit_intercept
        return self._by_target(errors[:, 0] if has_intercept else np.full(len(errors), np.nan))

    @_Fitted
    def aliased_mask_(self) -> Mask:
        return self._fit.estimates.aliased[self._fit.products.layout.features]

    @_Fitted
    def aliased_features_(self) -> Array:
        aliased = np.flatnonzero(self.aliased_mask_).tolist()
        return np.array([feature_name(self._schema.names, j) for j in aliased], dtype=object)

    @_Fitted
    def rss_(self) -> Any:
        return self._by_target(self._fit.estimates.rss)

    @_Fitted
    def sigma2_(self) -> Any:
        return self._by_target(self._fit.estimates.sigma2)

    @_Fitted
    def r2_(self) -> Any:
        return self._by_target(self._fit.estimates.r2)

    @_Fitted
    def df_resid_(self) -> Any:
        df = self._fit.estimates.df_resid
        return df if self._fit.settings.positive and len(df) > 1 else df[0].item()

    @_Fitted
    def n_samples_seen_(self) -> float:
        return self._fit.n

    @_Fitted
    def rank_(self) -> int:
        return int((~self.aliased_mask_).sum())

    @_Fitted
    def singular_(self) -> Array:
        return singular_values(self._fit.solution)

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return saving.save(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(saving.load(state))

    def _adopt(self, fit: Fit, schema: Schema) -> Self:
        for name in vars(self).keys() & _Fitted.names:
            delattr(self, name)
        self._fit, self._schema = fit, schema
        record_features(self, schema)
        return self

    def _coef(self) -> Array:
        return self._of_features(self._fit.estimates.parameters)

    def _intercept(self) -> Any:
        if not self._fit.settings.fit_intercept:
            return np.float64(0.0)
        return self._by_target(self._fit.estimates.parameters[:, 0])

    def _of_features(self, values: Array) -> Array:
        features: Array = self._by_target(values[:, self._fit.products.layout.features])
        return features

    def _by_target(self, values: Array) -> Any:
        return values[0] if self._schema.is_vector else values


def _require_same_layout(fit: Fit, products: CrossProducts | WideProducts) -> None:
    ours, theirs = fit.products.layout, products.layout
    if ours.intercept != theirs.intercept:
        raise ValueError(
            "fit_intercept has changed since the earlier rows. Call fit to start anew."
        )
    if ours.n_targets != theirs.n_targets:
        raise ValueError(
            f"The model has {ours.n_targets} target(s), but the new rows have {theirs.n_targets}."
        )


def _require_mergeable(model: SweepOLSRegressor, other: object) -> None:
    if not isinstance(other, SweepOLSRegressor):
        raise TypeError(f"merge takes SweepOLSRegressor models, not {type(other).__name__}.")
    require_fitted(other)
    for name, ours in model._fit.settings._asdict().items():
        if ours != (theirs := getattr(other._fit.settings, name)):
            raise ValueError(f"Cannot merge models with {name}={ours!r} and {name}={theirs!r}.")
    first, second = model._schema, other._schema
    if first.n_features != second.n_features:
        raise ValueError(
            f"Cannot merge models of {first.n_features} and {second.n_features} features."
        )
    for j in range(first.n_features):
        if (ours := feature_name(first.names, j)) != (theirs := feature_name(second.names, j)):
            raise ValueError(
                f"Cannot merge models with other columns: feature {j} is {ours!r} in one and "
                f"{theirs!r} in another."
            )
    _require_same_layout(model._fit, other._fit.products)
