import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from sweepreg import NotEstimableWarning, SweepOLSRegressor
from tests.exact import digits, exact_fit
from tests.inputs.test_accepted_input import peak_bytes


@pytest.mark.parametrize("on_alias", ["drop", "min_norm"])
def test_memory_follows_n_times_p(on_alias):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, 50_000)), rng.normal(size=100)
    model = SweepOLSRegressor(on_alias=on_alias)
    assert peak_bytes(lambda: model.fit(X, y)) < 4 * X.nbytes
    assert model.rank_ == 99
    assert_allclose(model.predict(X), y, atol=1e-10)
    with pytest.warns(NotEstimableWarning, match="3 of 3"):
        model.predict(X[:3] ** 2)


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
