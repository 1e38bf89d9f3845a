import pickle
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import nnls
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer, StandardScaler

from sweepreg import NotEstimableWarning, SweepOLSRegressor
from sweepreg._solve.wide import WideRows
from tests import datasets
from tests.exact import digits, exact_fit
from tests.helpers import peak_bytes


@pytest.mark.parametrize("on_alias", ["drop", "min_norm"])
def test_memory_follows_n_times_p(on_alias):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, 50_000)), rng.normal(size=100)
    model = SweepOLSRegressor(on_alias=on_alias)
    assert peak_bytes(lambda: model.fit(X, y)) < 4 * X.nbytes
    assert model.rank_ == 99
    assert_allclose(model.predict(X), y, atol=1e-10)
    with pytest.warns(NotEstimableWarning, match="break an alias") as caught:
        model.predict(X[:3] ** 2)
    assert caught[0].message.count == 3


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("seed", range(4))
def test_drop_keeps_the_leftmost_independent_columns_wherever_they_are(form, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(-9, 9, (12, 5)).astype(float).repeat([1, 30, 1, 25, 3], axis=1)
    X, y = X * rng.integers(1, 4, 60) + rng.integers(3, size=60), rng.normal(size=12)
    weights, intercept = np.r_[0, rng.uniform(1, 2, 11)], seed != 3
    model = SweepOLSRegressor(on_alias="drop", fit_intercept=intercept).fit(form(X), y, weights)
    exact = exact_fit(X, y, weights, intercept)
    assert np.flatnonzero(model.aliased_mask_).tolist() == exact.aliased
    assert digits(model.coef_, exact.parameters[-60:]) >= 10
    assert digits(model.stderr_, exact.errors[-60:]) >= 10


def test_min_norm_interpolates_in_any_units():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, 90)), rng.normal(size=20)
    for scale in (1e5, 1e9, 1e14):
        scaled = X * np.r_[np.full(3, scale), np.ones(87)]
        assert_allclose(SweepOLSRegressor().fit(scaled, y).predict(scaled), y, atol=1e-8)


@pytest.mark.parametrize(
    ("shape", "learn"),
    [((40_000, 30_000), "fit"), ((11_000, 130_000), "fit"), ((10, 20_000), "partial_fit")],
)
def test_past_the_limit_comes_a_refusal_before_anything_large(shape, learn):
    X = sparse.eye(*shape, format="csr")

    def attempt():
        with pytest.raises(ValueError, match=f"{shape[1]:,}.*limit of 15,000.*Ridge"):
            getattr(SweepOLSRegressor(), learn)(X, np.ones(shape[0]))

    assert peak_bytes(attempt) < 20e6


def bumps(n, p, sharpness):
    rng = np.random.default_rng(0)
    return np.exp(-sharpness * (np.linspace(0, 1, p) - rng.random((n, 1))) ** 2), rng.normal(size=n)


@pytest.mark.parametrize("shape", [(30, 100, 50), (20, 200, 200), (60, 60, 100), (100, 110, 2000)])
@pytest.mark.parametrize("learn", ["fit", "partial_fit"])
def test_smooth_features_fit_as_well_as_they_claim(shape, learn):
    X, y = bumps(*shape)
    models = [
        SweepOLSRegressor(),
        SweepOLSRegressor(on_alias="drop"),
        SweepOLSRegressor(positive=True),
    ]
    for model in models:
        assert_allclose(getattr(model, learn)(X, y).r2_, model.score(X, y), atol=1e-3)
    centred, target = X - X.mean(axis=0), y - y.mean()
    truncated = centred @ np.linalg.lstsq(centred, target, rcond=1e-5)[0]
    assert models[0].rss_ <= 1.05 * np.sum((target - truncated) ** 2) + 1e-9
    assert_allclose(models[2].rss_, nnls(centred, target, maxiter=10**5)[1] ** 2, 1e-4)


def test_equations_hold_when_the_rank_is_reached_late():
    X = np.zeros((3, 30))
    X[[0, 1, 2, 0], [25, 26, 27, 28]] = 1, 1, 1, 2
    model = SweepOLSRegressor().fit(X, [1, 2, 4])
    assert model.summary().aliases.equation[["x27", "x28"]].tolist() == [
        "x27 = 1 - x25 - x26",
        "x28 = 2*x25",
    ]
    assert model.is_estimable(np.vstack([X, np.eye(30)[25]])).tolist() == [True, True, True, False]


@pytest.mark.parametrize("p", [12, 20, 60])
@pytest.mark.parametrize("learn", ["fit", "partial_fit"])
@pytest.mark.parametrize("seed", range(4))
def test_min_norm_keeps_its_digits_in_mixed_units(p, learn, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(8, p)) * 10.0 ** rng.integers(-4, 5, p), rng.normal(size=8)
    exactly = np.vectorize(Fraction, otypes=[object])
    exact = exactly(X).T @ exact_fit(X.T, np.zeros(p), intercept=False).inverse @ exactly(y)
    model = getattr(SweepOLSRegressor(fit_intercept=False), learn)(X, y)
    assert digits(model.coef_, exact, float(np.abs(exact).max())) >= 10


@pytest.mark.parametrize("expansion", [PolynomialFeatures(2), SplineTransformer()])
def test_wide_expansions_of_real_spectra_get_the_shortest_coefficients(expansion):
    meats = datasets.r_table("modeldata", "meats").drop_duplicates()[:150]
    spectra = StandardScaler().fit_transform(meats.iloc[:, :100])
    X = np.c_[expansion.fit_transform(spectra[:, :20]), spectra[:, 20:]]
    expected = np.linalg.lstsq(X - X.mean(axis=0), meats.fat - meats.fat.mean(), rcond=1e-13)[0]
    model = SweepOLSRegressor().fit(X, meats.fat)
    assert np.linalg.norm(model.coef_ - expected) <= 1e-3 * np.linalg.norm(expected)


def exact_shortest(X, y):
    exactly = np.vectorize(Fraction, otypes=[object])
    inverse = exact_fit(X.T, np.zeros(X.shape[1]), intercept=False).inverse
    intercept = (inverse @ exactly(y)).sum() / inverse.sum()
    return exactly(X).T @ inverse @ (exactly(y) - intercept)


@pytest.mark.parametrize("weights", [None, np.geomspace(1e-3, 1e3, 8)])
@pytest.mark.parametrize("oddity", ["units", "offset", "outlier"])
def test_a_fit_through_independent_rows_keeps_its_digits(oddity, weights):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(8, 40)), rng.normal(size=8)
    X = {
        "units": X * np.r_[np.ones(37), 1e5, 1e9, 1e14],
        "offset": X + 1e6,
        "outlier": X * np.r_[1e5, np.ones(7)][:, None],
    }[oddity]
    exact = exact_shortest(X, y)
    model = SweepOLSRegressor().fit(X, y, weights)
    assert digits(model.coef_, exact, float(np.abs(exact).max())) >= 13


def test_independent_rows_need_no_choice_of_columns_until_it_is_read(monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(10, 60)), rng.normal(size=10)
    X[:, 2] = X[:, 0]
    given = X.copy()
    with monkeypatch.context() as patch:
        patch.delattr(WideRows, "solve")
        model = SweepOLSRegressor().fit(given, y)
        assert np.isnan(model.pvalues_).all()
        assert (model.rss_, model.r2_, model.df_resid_) == (0, 1, 0)
    given[:] = 0
    for each in (pickle.loads(pickle.dumps(model)), model):
        assert np.flatnonzero(~each.aliased_mask_).tolist() == [0, 1, *range(3, 10)]
        assert_allclose(each.predict(X), y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("tol", [None, 1e-3])
@pytest.mark.parametrize("gap", 10.0 ** -np.arange(0, 17, 2))
def test_nearly_equal_rows_have_the_rank_that_dropping_finds(gap, tol, dtype):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(10, 60)), rng.normal(size=10)
    X[0] = X[1] + gap * X[0]
    shortest = SweepOLSRegressor(tol=tol).fit(X.astype(dtype), y)
    dropping = SweepOLSRegressor(tol=tol, on_alias="drop").fit(X.astype(dtype), y)
    assert shortest.df_resid_ == dropping.df_resid_ == 9 - shortest.rank_


def test_a_row_that_breaks_only_the_last_alias_is_not_estimable():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(10, 200)), rng.normal(size=10)
    model = SweepOLSRegressor().fit(X, y)
    new = np.vstack([X[0], X[0] + np.eye(200)[-1], X[0] ** 2])
    assert model.is_estimable(new).tolist() == [True, False, False]
    assert not model.is_estimable(new[2:]).any()
