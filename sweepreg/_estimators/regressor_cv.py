"""The regressor that chooses its own number of features."""

from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, RegressorMixin
from sklearn.metrics import check_scoring

from sweepreg._estimators import fitted
from sweepreg._estimators.fitted import FittedAttribute
from sweepreg._estimators.scoring import score_sizes
from sweepreg._estimators.searching import SearchEstimator, selected_model
from sweepreg._input import FeatureGroups, check_choice
from sweepreg._model import prediction, refit
from sweepreg._numerics import Array
from sweepreg._selection import SCORINGS, Rules, choose_size, criteria


class SweepOLSRegressorCV(RegressorMixin, SearchEstimator):
    """Least squares on as many features as predict best in cross-validation.

    The search runs inside each training fold, the size with the best held-out score wins, and
    the model of that size is fitted to all rows that are complete in its terms. That is the answer
    of ``GridSearchCV`` over `n_features_to_select` on a :class:`SweepFeatureSelector` and a
    :class:`SweepOLSRegressor`.

    Parameters
    ----------
    method : {"forward", "stepwise", "backward", "best_subset"}, default="forward"
        The search.
    min_features_to_select : int, default=0
        At 0, the intercept alone may win.
    max_features_to_select : int, default=None
        The largest size that is tried.
    rule : {"best", "one_se"}, default="best"
        ``"one_se"`` takes the smallest size whose score is within one standard error of the best.
    scoring : str or callable, default=None
        Any scikit-learn scorer, or ``scoring(estimator, X, y)``. None is R². That, MSE and RMSE
        need no refit in the folds, and so are much the quickest.
    feature_groups, fixed_features, cv, max_nodes, verbose
        As for :class:`SweepFeatureSelector`. Each fold has a budget of its own.
    formula, categorical_features, on_missing, fit_intercept, tol, weight_type
        As for :class:`SweepOLSRegressor`.

    Attributes
    ----------
    coef_, coef_names_ : ndarray of shape (n_columns,)
        The coefficients, with 0 for columns that were not selected, and the columns' names.
    intercept_ : float
        0 without `fit_intercept`.
    n_features_ : int
        The number of terms selected.
    selected_terms_, formula_, support_, terms_, n_features_in_, feature_names_in_
        As for :class:`SweepFeatureSelector`.
    path_ : dict of ndarray
        As the selector's, with a row for each size. ``score`` is the mean held-out score,
        ``score_std`` its standard deviation over the folds, and ``fold_scores`` a column for each.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sweepreg import SweepOLSRegressorCV
    >>> model = SweepOLSRegressorCV().fit(*load_diabetes(return_X_y=True))
    >>> model.n_features_, model.coef_.shape
    (9, (10,))
    """

    __module__ = "sweepreg"

    coef_ = fitted.CoefAttribute(fitted.coef)
    coef_names_ = FittedAttribute(fitted.coef_names)
    intercept_ = FittedAttribute(fitted.intercept)
    n_features_ = FittedAttribute(lambda model: len(model.design.terms))

    def __init__(
        self,
        *,
        method: str = "forward",
        min_features_to_select: int = 0,
        max_features_to_select: int | None = None,
        rule: str = "best",
        formula: str | None = None,
        categorical_features: Any = "auto",
        on_missing: str = "raise",
        feature_groups: FeatureGroups = None,
        fixed_features: Any = None,
        cv: Any = 5,
        scoring: Any = None,
        max_nodes: int = 20_000_000,
        fit_intercept: bool = True,
        tol: float | None = None,
        weight_type: str = "precision",
        verbose: int = 0,
    ) -> None:
        self.method = method
        self.min_features_to_select = min_features_to_select
        self.max_features_to_select = max_features_to_select
        self.rule = rule
        self.formula = formula
        self.categorical_features = categorical_features
        self.on_missing = on_missing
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
        self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None, **params: Any
    ) -> Self:
        """Choose the size, and fit the model of that size.

        The arguments are those of :meth:`SweepFeatureSelector.fit`, but X cannot be in Dask.
        """
        check_choice("rule", self.rule, ("best", "one_se"))
        if not (self.scoring is None or isinstance(self.scoring, str) or callable(self.scoring)):
            raise ValueError(f"scoring must be one name or callable, but is {self.scoring!r}.")
        full, sample = self._fit_all_features(X, y, sample_weight, needs_folds=True)
        assert sample is not None  # Dask collections have been refused by now
        splits = self._splits(X, sample, params | {"groups": groups})
        one_se = self.rule == "one_se"
        with self._search(full) as search:
            if self.scoring is None or self.scoring in SCORINGS:
                folds = self._folds(full.fit, sample, splits)
                outcome = search.cross_validate(folds, one_se)
                score_name = folds.score_name
            else:
                scorer = check_scoring(self, self.scoring)
                path, proved = search.by_size()
                scores, folds_proved = score_sizes(self, scorer, path, X, y, sample, splits)
                chosen = path[choose_size(-scores, one_se)]
                outcome = search.outcome(path, scores, chosen, proved, folds_proved)
                name = self.scoring if isinstance(self.scoring, str) else "score"
                score_name = f"Cross-validated {name}"
        self._warn_if_unproved(outcome)
        rules = Rules.of(search, criteria.BIC(full.fit), "folds")
        model = selected_model(outcome, full, sample, rules, score_name)
        self._set_selection(refit(model, sample, X, y, sample_weight), full)
        return self

    def predict(self, X: Any) -> Array:
        """Predict as :meth:`SweepOLSRegressor.predict` does, from all columns or those chosen."""
        model = self._fitted_model()
        return prediction.predict(model, X, fitted.overridden_coefficients(self, model))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the columns of X that the selected terms use."""
        names: Array = OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # type: ignore[arg-type]
        return np.asarray(names[self.support_])

    score = fitted.score
    contributions = fitted.contributions
    is_estimable = fitted.is_estimable
    to_sklearn = fitted.to_sklearn
