"""The regressor that chooses its own number of features."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from sweepreg._design.groups import FeatureGroups
from sweepreg._design.training import require_fitted
from sweepreg._estimators.searching import SearchEstimator
from sweepreg._model import prediction
from sweepreg._numerics.arrays import Array, Mask


class SweepOLSRegressorCV(RegressorMixin, SearchEstimator):
    """Least squares on as many features as predict best in cross-validation.

    The search runs inside each training fold, the size with the best held-out score wins, and
    the model of that size is fitted to all rows. That is the answer of ``GridSearchCV`` over
    `n_features_to_select` on a :class:`SweepFeatureSelector` and a :class:`SweepOLSRegressor`.

    Parameters
    ----------
    method : {"forward", "stepwise", "backward", "best_subset"}, default="forward"
        The search.
    min_features_to_select : int, default=0
        At 0, the intercept alone may win.
    feature_groups, fixed_features, cv, scoring, max_nodes, verbose
        As for :class:`SweepFeatureSelector`. Each fold has a budget of its own.
    fit_intercept, tol, weight_type
        As for :class:`SweepOLSRegressor`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The coefficients, with 0 for features that were not selected.
    intercept_ : float
        0 without `fit_intercept`.
    n_features_ : int
        The number of terms selected.
    support_, terms_, n_features_in_, feature_names_in_
        As for :class:`SweepFeatureSelector`.
    path_ : dict of ndarray
        As the selector's, with a row for each size. ``score`` is the mean held-out score, and
        ``score_std`` its standard deviation over the folds.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sweepreg import SweepOLSRegressorCV
    >>> model = SweepOLSRegressorCV().fit(*load_diabetes(return_X_y=True))
    >>> model.n_features_, model.coef_.shape
    (9, (10,))
    """

    __module__ = "sweepreg"

    def __init__(
        self,
        *,
        method: str = "forward",
        min_features_to_select: int = 0,
        feature_groups: FeatureGroups = None,
        fixed_features: Any = None,
        cv: Any = 5,
        scoring: str | None = None,
        max_nodes: int = 20_000_000,
        fit_intercept: bool = True,
        tol: float = 1e-10,
        weight_type: str = "precision",
        verbose: int = 0,
    ) -> None:
        self.method = method
        self.min_features_to_select = min_features_to_select
        self.feature_groups = feature_groups
        self.fixed_features = fixed_features
        self.cv = cv
        self.scoring = scoring
        self.max_nodes = max_nodes
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.weight_type = weight_type
        self.verbose = verbose

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, **params: Any
    ) -> Self:
        """Choose the size, and fit the model of that size.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The features.
        y, sample_weight, groups, **params
            As for :meth:`SweepFeatureSelector.fit`.

        Returns
        -------
        self
        """
        fit, schema, rows = self._fit_all_features(X, y, sample_weight, needs_folds=True)
        folds = self._folds(X, fit, rows, params | {"groups": groups})
        with self._search(fit, schema) as (search, terms):
            outcome, fold_scores = search.cross_validate(folds)
        self._adopt(outcome, terms, fit, schema, rows)
        self.path_["score_std"] = fold_scores.std(axis=0)
        self.n_features_, self._score_name = outcome.chosen.size, folds.score_name
        coef, intercept = self._parameters()
        self.coef_: Array = coef.astype(schema.dtype)
        self.intercept_ = intercept.astype(schema.dtype)
        return self

    def predict(self, X: Any) -> Array:
        """Predict, as :meth:`SweepOLSRegressor.predict` does.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask collection of shape (n_samples, n_features)
            New rows, with all their columns.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        require_fitted(self)
        return prediction.predict(self, X, *self._parameters(), self._fit)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return scikit-learn's R² of the predictions.

        Parameters
        ----------
        X, y, sample_weight : array-like
            As for :meth:`SweepOLSRegressor.score`.

        Returns
        -------
        float
        """
        return prediction.score(self, X, y, sample_weight)

    def is_estimable(self, X: Any) -> Mask:
        """Tell which rows obey every alias among the selected features.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask collection of shape (n_samples, n_features)
            New rows, with all their columns.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        require_fitted(self)
        return prediction.is_estimable(self, X, self._fit)

    def _parameters(self) -> tuple[Array, Any]:
        parameters, layout = self._fit.estimates.parameters[0], self._fit.products.layout
        coef = np.zeros(len(self.support_))
        coef[self.support_] = parameters[layout.features]
        return coef, parameters[0] if layout.intercept else np.float64(0.0)
