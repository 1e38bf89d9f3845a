"""Rounding is dropped and named. Tiny units and tiny differences stay, whatever y is."""

import itertools
import pickle
import warnings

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
from tests import datasets, problems, smooth
from tests.exact import digits_of, exact_fit
from tests.problems import seeded_uniform

LEARN = pytest.mark.parametrize("learn", ["fit", "partial_fit"])

pytestmark = pytest.mark.filterwarnings("ignore:Left out as what rounding")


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
def test_a_number_for_tol_is_the_whole_rule(tol):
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


@pytest.mark.parametrize("estimator", [SweepOLSRegressor, SweepFeatureSelector])
def test_fit_warns_once_of_dust_with_its_names(estimator):
    X, y = vanishing_harmonic()
    with pytest.warns(UserWarning, match="'sin6', 'again'.*tol=0") as caught:
        estimator().fit(X.assign(again=X.sin6[::-1].to_numpy(), copy=X.cos1), y)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        estimator().fit(X.drop(columns="sin6").assign(zero=0.0, copy=X.cos1), y)


def in_batches(X, y, weights, size, **options):
    model = SweepOLSRegressor(**options)
    for start in range(0, len(y), size):
        rows = slice(start, start + size)
        model.partial_fit(X[rows], y[rows], None if weights is None else weights[rows])
        model = pickle.loads(pickle.dumps(model)) if start == size else model
    return model


def with_dust(kind, rng, n=120):
    """Return columns, and how many of them are real."""
    a, b = rng.integers(3, size=n), rng.integers(4, size=n)
    if kind == "sine":
        return np.c_[np.sin(np.pi * np.arange(n)), np.cos(np.arange(n)), 1e9 + a], 2
    if kind == "demeaned":
        table = pd.DataFrame({"x": rng.normal(size=n), "area": rng.uniform(1, 9, 4)[b]})
        return (table - table.groupby(b).transform(lambda c: c.to_numpy().mean())).to_numpy(), 1
    return PCA().fit_transform(np.c_[np.eye(3)[a], np.eye(4)[b]].astype(kind)), 5


@pytest.mark.parametrize("kind", ["sine", "demeaned", "f8", "f4"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_dust_goes_with_weights_and_in_streams(kind, is_weighted):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X, rank = with_dust(kind, rng)
        y = 1e15 * X[:, 0] + rng.normal(size=len(X))
        weights = rng.poisson(2, len(X)) + (seed < 2) * 0.1 if is_weighted else None
        assert SweepOLSRegressor().fit(X, y, weights).rank_ == rank
        assert in_batches(X, y, weights, 1 if seed == 0 else 25).rank_ == rank


def test_dust_and_whole_numbers_are_judged_alike_beside_absorbed_factors():
    rng = np.random.default_rng(0)
    times, y = latencies(200)
    table = pd.DataFrame(times, columns=["start", "end"]).assign(
        sine=np.sin(np.pi * np.arange(200)),
        x=rng.normal(size=200),
        farads=rng.uniform(1e-15, 2e-15, 200),
        city=np.repeat(list("dcba"), 50),
        firm=rng.integers(9, size=200),
    )
    whole = SweepOLSRegressor(absorb=["firm"]).fit(table, y)
    for model in (whole, in_batches(table, y, None, 40, absorb=["firm"])):
        assert model.aliased_features_.tolist() == ["sine"]


def test_the_aliases_never_depend_on_y():
    for seed in range(120):
        rng = np.random.default_rng(seed)
        weights = None
        if seed % 3 == 0:
            X, _ = smooth.draw(seed // 3)
        elif seed % 3 == 1:
            X, _, weights = problems.KINDS[seed // 3 % len(problems.KINDS)](rng, 50)
        else:
            X, _ = with_dust(rng.choice(["sine", "demeaned", "f8", "f4"]), rng)
            X = np.c_[X, X[:, 0] + 1e-11 * rng.normal(size=len(X))].astype(X.dtype)
        noise = rng.normal(size=len(X))
        weakest = np.linalg.svd((X - X.mean(axis=0)).astype(float), full_matrices=False)[0]
        Y = np.c_[noise, weakest[:, [-1, weakest.shape[1] // 2]] + 1e-4 * noise[:, None]]
        learn = "fit" if seed % 2 else "partial_fit"
        together = getattr(SweepOLSRegressor(), learn)(X, Y, weights).aliased_mask_
        for y in Y.T:
            alone = getattr(SweepOLSRegressor(), learn)(X, y, weights).aliased_mask_
            assert (alone == together).all(), seed


def test_a_second_target_does_not_change_the_first():
    a, b, c, d = np.random.default_rng(0).normal(size=(4, 40))
    X, Y = np.c_[3 + a + b / 2, 5e-11 + 5e-12 * a], np.c_[a + c, 15 * a + d]
    exact = exact_fit(X, Y[:, 0]).parameters[1:]
    assert_allclose(SweepOLSRegressor().fit(X, Y).coef_[0], exact, 1e-10)


@pytest.mark.parametrize("unit", [1e-9, 1e-12, 1e-19, 1e-30])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_tiny_units_with_no_effect_are_kept_beside_dates_and_money(unit, dtype):
    rng = np.random.default_rng(0)
    X = np.c_[8e5 + np.arange(50), rng.lognormal(12, 1, 50), unit * rng.lognormal(0, 2, 50)]
    assert SweepOLSRegressor().fit(X.astype(dtype), rng.normal(size=50)).rank_ == 3


def test_picofarads_are_kept_beside_a_polynomial_and_beside_absorbed_blocks():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        [*itertools.product([-1, 1], [0, 1], [1e-11, 2e-11, 5e-11])] * 5, columns=["a", "b", "cap"]
    )
    table = table.assign(temp=rng.uniform(20, 80, 60), block=np.arange(60) // 12)
    table["y"] = 1e11 * table.cap + 0.1 * rng.normal(size=60)
    for formula in ("y ~ poly(temp, 2) + a + cap", "y ~ a + b + cap | block"):
        assert_allclose(SweepOLSRegressor(formula=formula).fit(table).coef_[-1], 1e11, 0.05)


def test_micromoles_in_float32_are_kept_beside_a_balanced_code():
    X = np.c_[np.tile(np.arange(1, 7), 2) * 1e-7, np.repeat([-1, 1], 6)].astype("f4")
    assert SweepOLSRegressor().fit(X, seeded_uniform(12, 1)).rank_ == 2


def test_nanoseconds_keep_their_difference():
    X, y = latencies()
    assert SweepOLSRegressor().fit(X.astype("i8") * 1000 + 7, y).r2_ > 0.999


def test_a_calibration_of_six_points_keeps_its_concentration():
    X = np.c_[np.array([1, 2, 5, 10, 20, 50]) * 1e-12, [20, 21, 20, 22, 21, 20]]
    y = 2e10 * X[:, 0] + 0.03 * seeded_uniform(6, 1)
    assert digits_of(SweepOLSRegressor().fit(X, y), exact_fit(X, y)) >= 10


def test_exchange_rates_in_float32_are_kept_beside_their_date():
    table = datasets.r_table("Ecdat", "Garch").dropna()
    X = table[["date", "dm", "ddm", "bp", "cd", "dy"]].astype("float32")
    assert_allclose(SweepOLSRegressor().fit(X, table.sf).tvalues_[[0, -1]], [-1.8, 27.9], atol=0.1)


def test_columns_that_are_all_tiny_and_ordinary_ones_beside_huge_are_kept():
    rng = np.random.default_rng(0)
    X, y = rng.random((200, 3)), rng.normal(size=200)
    assert SweepOLSRegressor().fit(1e-30 * X, y).rank_ == 3
    for dtype in ("f8", "f4"):
        assert SweepOLSRegressor().fit((X * [1e18, 1, 0.01]).astype(dtype), y).rank_ == 3


@LEARN
def test_a_tiny_difference_of_whole_numbers_is_kept(learn):
    X, y = latencies()
    model = getattr(SweepOLSRegressor(), learn)(X, y)
    # The residuals are 1e-13 of the terms, where a stream has six digits of the RSS.
    assert digits_of(model, exact_fit(X, y)) >= (10 if learn == "fit" else 6)
    assert_allclose([model.r2_, model.score(X, y)], 0.99995, atol=1e-5)
    assert SweepFeatureSelector(method="backward").fit(X, y).support_.all()
    noise = np.random.default_rng(1).normal(size=len(y))
    assert getattr(SweepOLSRegressor(), learn)(X, noise).rank_ == 2
    assert getattr(SweepOLSRegressor(), learn)(X / 1e6, y).aliased_features_.tolist() == ["x1"]


def test_a_tiny_difference_is_kept_beside_smooth_columns():
    X, y = latencies(500)
    bumps, _ = smooth.radial_basis(0, 500, 60, 6)
    assert SweepOLSRegressor().fit(np.c_[bumps, X], y).r2_ > 0.9999


def test_a_tiny_column_is_kept_in_wide_data_of_low_rank():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(40, 3))
    X = np.c_[Z[:, :2] @ rng.normal(size=(2, 80)), 1e-15 * (Z[:, 2] + 9)]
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
