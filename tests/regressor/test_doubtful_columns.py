"""Rounding is dropped and named. Tiny units and tiny differences stay if they have an effect."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sweepreg import SweepFeatureSelector, SweepOLSRegressor
from tests import datasets, smooth
from tests.exact import digits_of, exact_fit
from tests.problems import seeded_uniform

LEARN = pytest.mark.parametrize("learn", ["fit", "partial_fit"])


def vanishing_harmonic():
    t = np.arange(36)
    X = {
        f"{wave.__name__}{k}": wave(2 * np.pi * k * t / 12)
        for k in range(1, 7)
        for wave in (np.sin, np.cos)
    }
    return pd.DataFrame(X), 20 + 5 * np.sin(2 * np.pi * t / 12) + seeded_uniform(36, 102)


def latencies(n=1000):
    """Start and end in whole microseconds over a year."""
    rng = np.random.default_rng(0)
    start = 1.7e15 + np.sort(rng.integers(0, int(365 * 864e8), n))
    end = start + rng.integers(1, 500, n)
    return np.c_[start, end], end - start + rng.normal(size=n)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.filterwarnings("ignore::sweepreg.NotEstimableWarning")
def test_the_null_components_of_pca_score_as_in_linear_regression(dtype):
    houses = datasets.r_table("modeldata", "Sacramento")
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False, dtype=dtype)
    pipeline = make_pipeline(encoder, PCA(), SweepOLSRegressor())
    folds = KFold(5, shuffle=True, random_state=0)
    scores = cross_val_score(pipeline, houses[["city", "zip", "beds"]], houses.price, cv=folds)
    assert_allclose(scores.mean(), 0.517, atol=1e-3)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("solver", ["full", "covariance_eigh"])
@pytest.mark.parametrize(("table", "target"), [("Cars93", "Price"), ("Sacramento", "price")])
def test_pca_of_an_unscaled_table_has_the_rank_of_the_table(dtype, solver, table, target):
    X = datasets.r_table("MASS" if table == "Cars93" else "modeldata", table).dropna(axis=1)
    y = X.pop(target)
    X = pd.get_dummies(X.drop(columns=["Model", "Make"], errors="ignore"), dtype=float)
    components = PCA(svd_solver=solver).fit_transform(X.to_numpy(dtype))
    assert SweepOLSRegressor().fit(components, y).rank_ == SweepOLSRegressor().fit(X, y).rank_


@LEARN
def test_a_harmonic_that_vanishes_is_named_as_rounding(learn):
    X, y = vanishing_harmonic()
    model = getattr(SweepOLSRegressor(), learn)(X, y)
    assert (model.aliased_features_.tolist(), model.df_resid_) == (["sin6"], 24)
    assert_allclose(model.rss_, 7.291346, atol=5e-7)
    report = model.summary()
    assert report.aliases.to_numpy().tolist() == [["sin6 = 0", "rounding"]]
    assert report.identified.drop("sin6").all()
    assert "only rounding (1)" in str(report)
    assert "tol=0" in report.notes[0]
    assert model.is_estimable(X.assign(sin6=1e-12)).all()


def test_no_search_and_no_positive_fit_uses_rounding():
    X, y = vanishing_harmonic()
    assert SweepOLSRegressor(positive=True).fit(X.assign(minus=-X.sin6), y).coef_.max() < 6
    with pytest.warns(UserWarning, match="Only 11 of the 12"):
        selector = SweepFeatureSelector(n_features_to_select=12).fit(X, y)
    assert "sin6" not in selector.get_feature_names_out()


@pytest.mark.parametrize("tol", [0, 1e-10])
def test_a_number_for_tol_takes_no_look_at_y(tol):
    assert SweepOLSRegressor(tol=tol).fit(*vanishing_harmonic()).rank_ == 12
    assert SweepOLSRegressor(tol=tol).fit(*latencies()).rank_ == (1 if tol else 2)


@LEARN
def test_a_real_effect_in_farads_is_kept(learn):
    ohms, farads = 1e3 * (2 + seeded_uniform(40, 1)), 1e-15 * (2 + seeded_uniform(40, 2))
    X, y = np.c_[ohms, farads], ohms / 1e3 + 3e15 * farads + seeded_uniform(40, 3) / 10
    model = getattr(SweepOLSRegressor(), learn)(X, y)
    assert digits_of(model, exact_fit(X, y)) >= 10
    assert model.r2_ > 0.99
    assert SweepFeatureSelector().fit(X, y).support_.all()


@LEARN
def test_of_several_tiny_columns_those_with_an_effect_on_any_target_are_kept(learn):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(40, 8))
    Y = np.c_[Z[:, 1:6].sum(axis=1), Z[:, 7]] + 0.1 * rng.normal(size=(40, 2))
    model = getattr(SweepOLSRegressor(), learn)(Z * 10.0 ** -np.r_[0, 12:19], Y)
    assert model.aliased_features_.tolist() == ["x6"]


def test_columns_that_are_all_tiny_and_ordinary_ones_beside_huge_need_no_effect():
    rng = np.random.default_rng(0)
    X, y = rng.random((200, 3)), rng.normal(size=200)
    assert SweepOLSRegressor().fit(1e-30 * X, y).rank_ == 3
    for dtype in ("f8", "f4"):
        assert SweepOLSRegressor().fit((X * [1e18, 1, 0.01]).astype(dtype), y).rank_ == 3


@LEARN
def test_a_tiny_difference_with_an_effect_is_kept(learn):
    X, y = latencies()
    model = getattr(SweepOLSRegressor(), learn)(X, y)
    # The residuals are 1e-13 of the terms, where a stream has six digits of the RSS.
    assert digits_of(model, exact_fit(X, y)) >= (10 if learn == "fit" else 6)
    assert_allclose([model.r2_, model.score(X, y)], 0.99995, atol=1e-5)
    assert SweepFeatureSelector(method="backward").fit(X, y).support_.all()
    noise = np.random.default_rng(1).normal(size=len(y))
    assert getattr(SweepOLSRegressor(), learn)(X, noise).aliased_features_.tolist() == ["x1"]


def test_a_tiny_difference_is_kept_beside_smooth_columns():
    X, y = latencies(500)
    bumps, _ = smooth.radial_basis(0, 500, 60, 6)
    assert SweepOLSRegressor().fit(np.c_[bumps, X], y).r2_ > 0.9999


def test_a_tiny_column_with_an_effect_is_kept_in_wide_data_of_low_rank():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(40, 3))
    X = np.c_[Z[:, :2] @ rng.normal(size=(2, 80)), 1e-15 * Z[:, 2]]
    y = Z.sum(axis=1) + 0.1 * rng.normal(size=40)
    model = SweepOLSRegressor().fit(X, y)
    assert model.rank_ == 3
    assert model.score(X, y) > 0.99 > LinearRegression().fit(X, y).score(X, y)


@pytest.mark.parametrize("heavy", [1e16, 1e24, 1e32, 1e40])
@pytest.mark.parametrize("n_heavy", [1, 2, 3])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_extreme_weights_make_no_fit_perfect_and_no_column_aliased(heavy, n_heavy, dtype):
    X = (seeded_uniform((30, 3), 32) / 3).astype(dtype)
    y = X @ [1, 2, 3] + seeded_uniform(30, 33) / 8
    weights = np.where(np.arange(30) < n_heavy, heavy, 1.0)
    model, exact = SweepOLSRegressor().fit(X, y, weights), exact_fit(X, y, weights)
    assert model.rank_ == 3
    assert_allclose(model.rss_, exact.rss, 1e-6)
    assert_allclose(model.coef_, exact.parameters[1:], 1e-6)
    assert SweepFeatureSelector().fit(X, y, weights).path_["rss"].all()
    assert SweepOLSRegressor().partial_fit(X, y, weights).rss_ > 0


def test_a_perfect_fit_stays_so_under_uneven_weights():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    for weights in (10.0 ** rng.uniform(-6, 6, 200), np.exp(-300 * rng.random(200) ** 2)):
        assert SweepOLSRegressor().fit(X, X @ [0.1, 0.2, 0.3], weights).rss_ == 0


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("n", [60, 500])
def test_the_rounding_of_pca_is_not_taken_for_an_interaction(dtype, n):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        a, b = rng.integers(3, size=n), rng.integers(4, size=n)
        y = a + b + 3 * rng.normal(size=(3, 4))[a, b] + rng.normal(size=n)
        components = PCA().fit_transform(np.c_[np.eye(3)[a], np.eye(4)[b]].astype(dtype))
        for weights in (None, rng.poisson(2, n)):
            assert SweepOLSRegressor().fit(components, y, weights).rank_ == 5


@pytest.mark.parametrize("bandwidth", [0.1, 0.02, 0.005])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.filterwarnings("ignore::sweepreg.NotEstimableWarning")
def test_the_weights_of_a_narrow_kernel_are_fitted(bandwidth, intercept):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        x = rng.random(60)
        X = np.c_[x[:, None] ** [1, 2, 3], np.eye(3)[(3 * x).astype(int)]]
        y, weights = (
            np.sin(6 * x) + rng.normal(size=60),
            np.exp(-0.5 * ((x - 0.5) / bandwidth) ** 2),
        )
        ours, theirs = (
            weights @ (y - model.fit(X, y, weights).predict(X)) ** 2
            for model in (
                SweepOLSRegressor(fit_intercept=intercept),
                LinearRegression(fit_intercept=intercept),
            )
        )
        assert ours <= 1.01 * theirs + 1e-12 * weights @ y**2


@pytest.mark.filterwarnings("ignore:The criterion prefers")
def test_a_search_has_the_rank_of_the_fit_beside_a_heavy_row():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = np.c_[rng.normal(size=(40, 2)), np.eye(3)[np.arange(40) % 3], np.ones(40)]
        data = X, rng.normal(size=40), np.r_[1e16, np.ones(39)]
        search = SweepFeatureSelector(method="backward", fit_intercept=False).fit(*data)
        assert (
            search.path_["rank"][0] == SweepOLSRegressor(fit_intercept=False).fit(*data).rank_ == 5
        )
