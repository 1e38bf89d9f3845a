import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as splitters
from sklearn.datasets import load_diabetes
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils import estimator_checks as checks

from sweepreg import (
    SweepFeatureSelector,
    SweepOLSRegressor,
    SweepOLSRegressorCV,
    influence,
    summary,
)
from sweepreg._selection import folds
from tests.datasets import encoder
from tests.helpers import peak_bytes

X, y = load_diabetes(return_X_y=True, as_frame=True)
MSE = "neg_mean_squared_error"
RMSE = "neg_root_mean_squared_error"


@pytest.mark.parametrize("kind", [SweepFeatureSelector, SweepOLSRegressorCV])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_check_estimator(kind):
    results = checks.check_estimator(kind(weight_type="frequency"), on_skip=None)
    assert {result["status"] for result in results} == {"passed"}
    checks.check_dataframe_column_names_consistency(kind.__name__, kind())
    checks.check_inplace_ensure_writeable(kind.__name__, kind())


@pytest.mark.parametrize(
    "check",
    [
        checks.check_get_feature_names_out_error,
        checks.check_transformer_get_feature_names_out,
        checks.check_transformer_get_feature_names_out_pandas,
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_global_output_transform_pandas,
        checks.check_set_output_transform_polars,
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_names_and_output_containers(check):
    check("SweepFeatureSelector", SweepFeatureSelector())


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("size", [3, 7])
def test_cv_picks_what_sequential_feature_selector_picks(direction, size):
    theirs = SequentialFeatureSelector(
        LinearRegression(), n_features_to_select=size, direction=direction
    )
    ours = SweepFeatureSelector(method=direction, criterion="cv", n_features_to_select=size)
    assert_array_equal(ours.fit(X, y).support_, theirs.fit(X.to_numpy(), y).support_)


@pytest.mark.parametrize(
    ("cv", "scoring"),
    [
        (splitters.TimeSeriesSplit(4, gap=3), "r2"),
        (splitters.ShuffleSplit(4, train_size=0.4, test_size=0.2, random_state=0), RMSE),
        (splitters.RepeatedKFold(n_splits=3, n_repeats=5, random_state=0), MSE),
        (splitters.GroupKFold(3), "r2"),
        (splitters.LeaveOneOut(), MSE),
        ([(np.arange(90) // 2, np.arange(30, 120))], "r2"),
    ],
)
@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scores_equal_cross_val_score_for_any_splitter(cv, scoring, batched, monkeypatch):
    if batched:
        monkeypatch.setattr(folds, "_BATCH_CELLS", 1)
    given = X[["bmi", "s5"]][:120].assign(rare=np.arange(120) == 40, far=X.bp[:120]).to_numpy(float)
    given[70, 3] = 1e7
    target = y[:120].to_numpy()
    groups = np.arange(120) % 7
    selector = SweepFeatureSelector(
        method="backward", criterion="cv", cv=cv, scoring=scoring, n_features_to_select=2
    )
    path = selector.fit(given, target, groups=groups).path_
    for support, score in zip(path["support"], path["score"], strict=True):
        model = SweepOLSRegressor()
        expected = cross_val_score(
            model, given[:, support], target, groups=groups, cv=cv, scoring=scoring
        )
        assert_allclose(score, expected.mean(), 1e-9)


def test_a_fold_with_constant_y_scores_as_r2_score_does():
    target = np.r_[np.full(10, 3.0), y[:40]]
    path = SweepFeatureSelector(criterion="cv", n_features_to_select=2).fit(X[:50], target).path_
    expected = cross_val_score(LinearRegression(), X[:50].loc[:, path["support"][-1]], target)
    assert_allclose(path["score"][-1], expected.mean())


def test_many_folds_do_not_mean_many_matrices():
    rng = np.random.default_rng(0)
    given = rng.normal(size=(1200, 100))
    target = rng.normal(size=1200)
    selector = SweepFeatureSelector(
        method="forward",
        criterion="cv",
        cv=splitters.LeaveOneOut(),
        scoring=MSE,
        n_features_to_select=1,
    )
    assert peak_bytes(lambda: selector.fit(given, target)) < 1200 * 100 * 100 * 8 / 3


@pytest.mark.parametrize("method", ["forward", "backward", "stepwise", "best_subset"])
def test_the_cv_regressor_gives_the_answer_of_a_grid_search(method):
    groups = {"lipids": ["s1", "s2"]}
    selector = SweepFeatureSelector(method=method, feature_groups=groups)
    pipeline = Pipeline([("select", selector), ("fit", SweepOLSRegressor())]).set_output(
        transform="pandas"
    )
    search = GridSearchCV(pipeline, {"select__n_features_to_select": range(1, 10)}, n_jobs=2).fit(
        X, y
    )
    model = SweepOLSRegressorCV(method=method, feature_groups=groups, min_features_to_select=1).fit(
        X, y
    )
    assert_allclose(model.path_["score"], search.cv_results_["mean_test_score"])
    assert_allclose(model.path_["score_std"], search.cv_results_["std_test_score"])
    assert model.n_features_ == search.best_params_["select__n_features_to_select"]
    assert_allclose(X @ model.coef_ + model.intercept_, search.predict(X))
    pd.testing.assert_frame_equal(summary(model).anova(), summary(search).anova())
    assert_allclose(influence(model, X, y).fitted, model.predict(X))


@pytest.mark.parametrize(
    "kind", [SweepOLSRegressorCV, lambda cv: SweepFeatureSelector(criterion="cv", cv=cv)]
)
def test_metadata_is_routed_to_the_splitter(kind):
    groups = np.arange(442) % 9
    weights = 1 + np.arange(442) % 3
    direct = kind(cv=splitters.GroupKFold(3)).fit(X, y, weights, groups=groups)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = make_pipeline(kind(cv=splitters.GroupKFold(3)).set_fit_request(sample_weight=True))
        routed.fit(X, y, groups=groups, sample_weight=weights)
        nested = SweepOLSRegressorCV(cv=splitters.GroupKFold(2))
        assert cross_validate(nested, X, y, params={"groups": groups})["test_score"].min() > 0.3
        assert kind(cv=3).fit(X, y).support_.any()
    assert_array_equal(routed[0].path_["score"], direct.path_["score"])


def test_whole_terms_from_an_encoder_and_their_summary():
    table = X[["bmi", "age"]].assign(band=pd.qcut(X.s5, 3, labels=list("abc")).astype(str))
    selector = SweepFeatureSelector(feature_groups=lambda name: name.split("_")[0])
    model = make_pipeline(encoder(sparse_output=False), selector).set_output(transform="pandas")
    report = summary(model.fit(table, y), table, y, cov="HC1")
    assert model.get_feature_names_out().tolist() == ["bmi", "band_a", "band_b", "band_c"]
    assert report.anova().df[:-1].to_dict() == {"bmi": 1, "band": 2}
    assert "selected using y" in report.notes[0]


@pytest.mark.parametrize("groups", [None, {"pair": [0, 2]}])
@pytest.mark.filterwarnings("ignore::sweepreg.NotEstimableWarning")
def test_columns_that_are_aliased_only_in_a_fold_score_as_in_a_refit(groups):
    rng = np.random.default_rng(14)
    b = 1.0 * (rng.random(50) < 0.5)
    given = np.c_[np.where(np.arange(50) < 4, 1 - b, b), b, rng.normal(size=(50, 2))]
    target = given @ [0.8, 3, 0.5, 0] + rng.normal(size=50)
    options = {"method": "forward", "feature_groups": groups}
    path = (
        SweepFeatureSelector(criterion="cv", n_features_to_select=1.0, **options)
        .fit(given, target)
        .path_
    )
    for support, score in zip(path["support"][1:], path["score"][1:], strict=True):
        refit = SweepOLSRegressor(on_alias="drop")
        assert_allclose(score, cross_val_score(refit, given[:, support], target).mean())
    two = make_pipeline(
        SweepFeatureSelector(n_features_to_select=2, **options), SweepOLSRegressor(on_alias="drop")
    )
    scores = SweepOLSRegressorCV(**options).fit(given, target).path_["score"]
    assert_allclose(scores[2], cross_val_score(two, given, target).mean())
