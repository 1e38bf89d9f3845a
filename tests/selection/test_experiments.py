"""Searches on raw tables: what the selector passes on, missing rows, and any scorer."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.linear_model import LinearRegression
from sklearn.metrics import make_scorer, mean_pinball_loss, r2_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sweepreg import (
    NotEstimableWarning,
    SweepFeatureSelector,
    SweepOLSRegressor,
    SweepOLSRegressorCV,
    summary,
)

FORMULA = "log(size) * city + bs(age, df=4) + noise"


def flats(n=200, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "noise": rng.normal(size=n),
            "size": rng.lognormal(size=n),
            "city": rng.choice(["a", "b", "c"], n),
            "age": rng.uniform(0, 6, n),
        },
        index=np.arange(n) + 1000,
    )
    slope = X.city.map({"a": 1.0, "b": 2.0, "c": 1.6})
    return X, slope * (2 + np.log(X["size"])) + np.sin(X.age) + 0.4 * rng.normal(size=n)


def with_gaps(X):
    """Return the table with gaps in the noise, which hide the first level of the factor."""
    X = X.assign(noise=X.noise.mask(np.arange(len(X)) < 70))
    X.loc[X.index[:9], "city"] = "A town"
    return X


@pytest.mark.parametrize("regressor", [SweepOLSRegressor(), LinearRegression()])
def test_any_regressor_fits_the_selected_terms(regressor):
    X, y = flats()
    pipeline = make_pipeline(SweepFeatureSelector(formula=FORMULA), regressor).fit(X, y)
    direct = SweepOLSRegressor(formula=pipeline[0].formula_).fit(X, y)
    assert "log(size):city" in pipeline[0].selected_terms_
    assert pipeline[0].get_feature_names_out().tolist() == direct.coef_names_.tolist()
    assert_allclose(pipeline[1].coef_, direct.coef_, rtol=1e-9)
    assert_allclose(pipeline.predict(X[:5]), direct.predict(X[:5]))


def test_auto_gives_terms_only_where_the_inputs_would_lose_something():
    X, y = flats()
    X["city"] = X.city.map({"a": 1, "b": 3, "c": 2})
    y = y + 3 * (X.city == 2)
    select = SweepFeatureSelector(categorical_features=[2], n_features_to_select=4)
    assert select.fit_transform(X, y).columns.tolist() == list(X)
    terms = select.fit_transform(X.to_numpy(), y)
    assert select.get_feature_names_out().tolist() == ["x0", "x1", "x2[2]", "x2[3]", "x3"]
    assert select.get_feature_names_out(list(X))[2] == "city[2]"
    assert_allclose(terms[:, 2], X.city == 2)
    assert_allclose(select.set_params(output="terms").fit_transform(X, y), terms)
    assert select.set_params(output="inputs").fit_transform(X.to_numpy(), y).shape[1] == 4
    with pytest.raises(ValueError, match="output"):
        select.set_params(output="columns").fit(X, y)


def test_terms_come_in_every_kind_of_table():
    X, y = flats()
    select = SweepFeatureSelector(formula=FORMULA).fit(X, y)
    plain, names = select.transform(X), select.get_feature_names_out().tolist()
    assert_allclose(select.transform(dd.from_pandas(X, npartitions=3)).compute(), plain)
    table = select.set_output(transform="pandas").transform(X)
    assert_frame_equal(table, pd.DataFrame(plain, X.index, names))
    table = select.set_output(transform="polars").transform(pl.from_pandas(X))
    assert table.columns == names
    assert_allclose(table.to_numpy(), plain)
    with pytest.raises(ValueError, match="output='inputs'"):
        select.inverse_transform(plain)


def test_an_unseen_level_gets_the_training_shares():
    X, y = flats()
    select = SweepFeatureSelector(formula="city", n_features_to_select=1).fit(X, y)
    with pytest.warns(NotEstimableWarning):
        row = select.transform(X[:1].assign(city="new"))
    assert_allclose(row[0], [(X.city == "b").mean(), (X.city == "c").mean()])


@pytest.mark.parametrize("library", ["default", "pandas"])
def test_the_pipelines_summary_is_the_selectors(library):
    X, y = flats()
    pipeline = make_pipeline(SweepFeatureSelector(formula=FORMULA), SweepOLSRegressor())
    pipeline.set_output(transform=library).fit(X, y)
    ours, own = summary(pipeline, X, y, cov="HC3"), pipeline[0].summary(X, y, cov="HC3")
    assert ours.notes == own.notes
    assert_frame_equal(ours.coefficients, own.coefficients)
    assert_frame_equal(ours.means("city"), own.means("city"))
    assert_frame_equal(ours.anova("drop_one"), own.anova("drop_one"))


def test_terms_are_known_through_a_later_step():
    X, y = flats()
    select = SweepFeatureSelector(formula=FORMULA)
    pipeline = make_pipeline(select, StandardScaler(), SweepOLSRegressor()).fit(X, y)
    ours = summary(pipeline).anova("drop_one")
    assert_frame_equal(ours, select.summary(selection="ignore").anova("drop_one"))


def test_a_number_of_folds_splits_the_complete_rows():
    X, y = flats()
    X = with_gaps(X)
    model = SweepOLSRegressorCV(on_missing="drop")
    complete = model.fit(X[70:], y[70:]).path_["fold_scores"]
    assert_allclose(model.fit(X, y).path_["fold_scores"], complete)
    with pytest.warns(UserWarning, match="no complete row"):
        assert model.set_params(cv=KFold(5)).fit(X, y).path_["fold_scores"].shape[1] == 4


@pytest.mark.parametrize("formula", [FORMULA, None, "numbers"])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_refit_has_every_row_that_its_terms_allow(formula, weighted):
    X, y = flats()
    X = with_gaps(X)
    X.loc[X.index[20], ["size", "age"]] = np.nan
    if formula == "numbers":
        X, formula = X.drop(columns="city"), None
    weights = np.random.default_rng(1).integers(3, size=len(X)) if weighted else None
    model = SweepOLSRegressorCV(formula=formula, on_missing="drop", min_features_to_select=2)
    model.set_params(max_features_to_select=4 if formula else 2)
    model.fit(X, y, weights)
    assert "noise" not in model.selected_terms_
    direct = SweepOLSRegressor(formula=model.formula_, on_missing="drop").fit(X, y, weights)
    chosen = X[model.get_feature_names_out()[::-1]]
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert_allclose(each.predict(X), direct.predict(X))
        assert_allclose(each.predict(chosen), direct.predict(X))
        options = {"sample_weight": weights, "cov": "HC1", "selection": "ignore"}
        ours, theirs = each.summary(X, y, **options), direct.summary(X, y, **options)
        assert_frame_equal(ours.coefficients, theirs.coefficients)
        assert "1 row(s) with missing values were left out." in ours.notes
        assert_frame_equal(each.summary().coefficients, model.summary().coefficients)
    assert sum(map(len, model.terms_.values())) == len(model.coef_)


@pytest.mark.parametrize("formula", [None, FORMULA])
def test_a_pipeline_knows_the_levels_of_the_rows_that_it_regains(formula):
    X, y = flats()
    X = with_gaps(X)
    select = SweepFeatureSelector(formula=formula, on_missing="drop")
    pipeline = make_pipeline(select, SweepOLSRegressor(on_missing="drop")).fit(X, y)
    direct = SweepOLSRegressor(formula=select.formula_).fit(X, y)
    assert "city[a]" in direct.coef_names_
    assert_allclose(pipeline.predict(X), direct.predict(X))
    assert_frame_equal(summary(pipeline).coefficients, select.summary().coefficients)


def test_regained_rows_count_towards_sigma():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    y = 9 * X[:, 0] + rng.normal(size=400) * np.repeat([4, 1], [300, 100])
    X[:300, 1] = np.nan
    model = SweepOLSRegressorCV(on_missing="drop", max_features_to_select=1).fit(X, y)
    adjusted, plain = (model.summary(selection=s).coefficients for s in ("adjust", "ignore"))
    assert_allclose(adjusted.ci_high - adjusted.ci_low, plain.ci_high - plain.ci_low, rtol=0.01)


def test_intervals_after_a_refit_cover_noise():
    rng = np.random.default_rng(0)
    covered = {"adjust": [], "ignore": []}
    for _ in range(200):
        X, y = rng.normal(size=(90, 10)), rng.normal(size=90)
        X[:30, 0] = np.nan
        model = SweepOLSRegressorCV(on_missing="drop", min_features_to_select=2).fit(X, y)
        for option, found in covered.items():
            table = model.summary(selection=option).coefficients[1:]
            found += list((table.ci_low < 0) & (table.ci_high > 0))
    assert np.mean(covered["adjust"]) > 0.92 > 0.88 > np.mean(covered["ignore"])


def test_score_warns_when_it_leaves_rows_out():
    X, y = flats()
    X = with_gaps(X)
    model = SweepOLSRegressor(on_missing="drop").fit(X, y)
    expected = model.score(X[70:], y[70:])
    for data in [(X, y), [dd.from_pandas(each, npartitions=4) for each in (X, y)]]:
        with pytest.warns(UserWarning, match="leaves out rows"):
            assert_allclose(model.score(*data), expected)


@pytest.mark.parametrize(
    "scoring",
    [
        "neg_mean_absolute_error",
        make_scorer(mean_pinball_loss, alpha=0.8, greater_is_better=False),
        lambda estimator, X, y: -np.abs(estimator.predict(X) - y).max(),
    ],
)
def test_any_scorer_gives_the_answer_of_a_grid_search(scoring):
    X, y = flats()
    select = SweepFeatureSelector(formula=FORMULA, method="forward")
    sizes = {"sweepfeatureselector__n_features_to_select": range(1, 6)}
    grid = GridSearchCV(make_pipeline(select, LinearRegression()), sizes, scoring=scoring, cv=3)
    model = SweepOLSRegressorCV(formula=FORMULA, min_features_to_select=1, scoring=scoring, cv=3)
    assert_allclose(model.fit(X, y).path_["score"], grid.fit(X, y).cv_results_["mean_test_score"])
    assert_allclose(model.predict(X), grid.predict(X))


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pd.DataFrame.to_numpy])
def test_a_scorer_agrees_with_the_quick_route(library):
    X, y = flats()
    X = library(with_gaps(X))
    weights = np.random.default_rng(1).integers(3, size=len(y))
    quick, slow = (
        SweepOLSRegressorCV(on_missing="drop", scoring=each).fit(X, y, weights)
        for each in ("r2", make_scorer(r2_score))
    )
    assert_allclose(slow.path_["fold_scores"], quick.path_["fold_scores"])


def test_a_callable_gets_the_users_y_and_weights():
    X, y = flats()

    def r2(estimator, X, y, **options):
        assert estimator.terms_
        return estimator.score(X, y.loc[X.index], **options)

    models = [SweepOLSRegressorCV(scoring=each).fit(X, y, X["size"]) for each in (r2, "r2")]
    assert_allclose(*(model.path_["score"] for model in models))


def test_a_left_side_is_scaled_as_in_the_fold():
    X, y = flats()
    scorers = [lambda estimator, X, y: estimator.score(X, y), "r2"]
    models = [SweepOLSRegressorCV(formula="scale(y) ~ .", scoring=each) for each in scorers]
    assert_allclose(*(model.fit(X.assign(y=y)).path_["score"] for model in models))


def test_a_size_that_the_scorer_refuses_is_passed_over():
    X, y = flats()
    model = SweepOLSRegressorCV(scoring="neg_mean_poisson_deviance")
    with pytest.warns(UserWarning, match="score NaN"):
        model.fit(X, np.exp(y))
    assert np.isnan(model.path_["score"]).any()
    assert np.isfinite(model.path_["score"][model.n_features_])
    with pytest.raises(ValueError, match="Tweedie"):
        model.fit(X, y - 100)


@pytest.mark.parametrize("selector", [RFE, SelectFromModel])
def test_selectors_that_would_misread_the_coefficients_are_refused(selector):
    X, y = flats()
    X = X.assign(city=X.city.map({"a": 1, "b": 2, "c": 3})).to_numpy()
    with pytest.raises(ValueError, match="one coefficient for each column"):
        selector(SweepOLSRegressor(categorical_features=[2])).fit(X, y).get_support()
    ours, theirs = (selector(each).fit(X, y) for each in (SweepOLSRegressor(), LinearRegression()))
    assert ours.get_support().tolist() == theirs.get_support().tolist()
