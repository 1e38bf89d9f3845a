import numpy as np
import pandas as pd
import pytest
import shap
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_diabetes
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import RFE, SelectFromModel, SelectKBest, f_regression
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks, estimator_html_repr

from sweepreg import SweepOLSRegressor

X, y = load_diabetes(return_X_y=True, as_frame=True)


@pytest.mark.parametrize(
    "options", [{}, {"positive": True}, {"fit_intercept": False}, {"on_alias": "min_norm"}]
)
@pytest.mark.filterwarnings("ignore::sweepreg.NotEstimableWarning")
def test_check_estimator(options):
    model = SweepOLSRegressor(**options)
    results = estimator_checks.check_estimator(model, on_skip=None)
    assert {result["status"] for result in results} == {"passed"}
    estimator_checks.check_dataframe_column_names_consistency("SweepOLSRegressor", model)
    estimator_checks.check_inplace_ensure_writeable("SweepOLSRegressor", model)


def test_the_mixin_comes_first():
    assert SweepOLSRegressor.__bases__ == (RegressorMixin, BaseEstimator)


@pytest.mark.parametrize("target", [y, y.to_frame(), np.c_[y, y**2]])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
@pytest.mark.parametrize("intercept", [True, False])
def test_attributes_have_the_values_shapes_and_dtypes_of_linear_regression(
    target, dtype, intercept
):
    given = (1000 * X).astype(dtype)
    ours, theirs = (
        kind(fit_intercept=intercept).fit(given, target)
        for kind in (SweepOLSRegressor, LinearRegression)
    )
    for name in ["coef_", "intercept_", "rank_", "singular_", "n_features_in_"]:
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
        assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-2 if dtype == "f4" else 1e-8)
    assert ours.coef_.dtype == ours.predict(given).dtype == theirs.coef_.dtype
    assert_array_equal(ours.feature_names_in_, theirs.feature_names_in_)


def grid_search(model):
    pipeline = make_pipeline(SelectKBest(f_regression), model)
    search = GridSearchCV(pipeline, {"selectkbest__k": [2, 5, 10]}, n_jobs=2)
    return search.fit(X, y).cv_results_["mean_test_score"]


USES = {
    "pipeline": lambda m: make_pipeline(StandardScaler(), m).fit(X, y).predict(X),
    "cross_val_score": lambda m: cross_val_score(m, X, y, params={"sample_weight": y}),
    "grid search": grid_search,
    "RFE": lambda m: RFE(m, n_features_to_select=3).fit(X, y).ranking_,
    "SelectFromModel": lambda m: SelectFromModel(m).fit_transform(X, y),
    "log target": lambda m: (
        TransformedTargetRegressor(m, func=np.log, inverse_func=np.exp).fit(X, y).predict(X)
    ),
    "importance": lambda m: permutation_importance(m.fit(X, y), X, y, random_state=0).importances,
    "partial dependence": lambda m: partial_dependence(m.fit(X, y), X, ["bmi"])["average"],
}


@pytest.mark.parametrize("use", USES)
def test_it_stands_in_for_linear_regression(use):
    assert_allclose(USES[use](SweepOLSRegressor()), USES[use](LinearRegression()), 1e-8)


def test_shaps_linear_explainer():
    model = SweepOLSRegressor().fit(X, y)
    values = shap.LinearExplainer(model, X[:50]).shap_values(X[:50])
    assert_allclose(values, (X[:50] - X[:50].mean()) * model.coef_, atol=1e-9)


def test_reprs_work_before_fitting_and_never_go_stale():
    model = SweepOLSRegressor()
    assert "SweepOLSRegressor" in estimator_html_repr(model)
    assert "fit" in dir(model)
    with pytest.raises(NotFittedError):
        model.predict(X)
    estimator_html_repr(model.fit(X, y))
    assert model.fit(X.to_numpy()[:, :2], y).singular_.shape == (2,)
    assert not hasattr(model, "feature_names_in_")


def test_assigned_coefficients_are_used_until_the_next_fit():
    model = SweepOLSRegressor()
    model.coef_, model.intercept_ = np.array([2.0]), 1.0
    assert_allclose(model.predict([[3.0]]), 7)
    assert_allclose(model.fit([[0], [1], [2]], [0, 1, 2]).predict([[3.0]]), 3)


def test_float32_predictions_do_not_suffer_from_float32_coefficients():
    year = np.arange(1990, 2020, dtype="f4")
    given, target = np.c_[year, year**2], (year - 2000) ** 2 / 7
    assert_allclose(SweepOLSRegressor().fit(given, target).predict(given), target, atol=1e-5)


def test_reordered_columns_are_refused():
    with pytest.raises(ValueError, match="same order"):
        SweepOLSRegressor().fit(X, y).predict(pd.DataFrame(X[X.columns[::-1]]))


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_writing_into_coef_changes_predictions_but_no_statistic(dtype):
    given = X.astype(dtype)
    model, untouched = (SweepOLSRegressor().fit(given, y) for _ in range(2))
    model.coef_[:] = 0
    assert_allclose(model.predict(given), model.intercept_, 1e-6)
    assert_array_equal(model.tvalues_, untouched.tvalues_)
