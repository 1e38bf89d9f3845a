import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sweepreg import SweepOLSRegressor


@pytest.mark.parametrize("n", [20, 30_000])
@pytest.mark.parametrize("learn", ["fit", "partial_fit"])
def test_a_perfect_fit_has_no_p_value_made_of_rounding(n, learn):
    X = np.random.default_rng(0).normal(size=(n, 4))
    model = getattr(SweepOLSRegressor(), learn)(X, 0.1 + X[:, 0] / 3 - 0.7 * X[:, 2])
    assert (model.rss_, model.r2_) == (0, 1)
    assert_allclose(model.coef_, [1 / 3, 0, -0.7, 0], 1e-14)
    assert_array_equal(model.stderr_, 0)
    assert_array_equal(model.pvalues_, [0, np.nan, 0, np.nan])


def test_a_perfect_fit_keeps_a_small_intercept_beside_a_large_offset():
    x = 1.7e9 + np.arange(30.0)
    model = SweepOLSRegressor().fit(x[:, None], 3 + 2 * x)
    assert_allclose([model.intercept_, *model.coef_], [3, 2], 1e-12)


def test_float32_rounding_does_not_make_a_fit_perfect():
    X = np.random.default_rng(0).normal(size=(40, 2)).astype("f4")
    assert SweepOLSRegressor().fit(X, X @ np.float32([0.3, 0.7])).rss_ > 0


def test_without_residual_degrees_of_freedom_there_are_only_coefficients():
    model = SweepOLSRegressor().fit([[0.0, 1], [1, 0], [3, 3]], [0.3, 0.1, 1.4])
    assert_allclose(model.predict([[0.0, 1], [1, 0], [3, 3]]), [0.3, 0.1, 1.4])
    assert (model.df_resid_, model.rss_, model.r2_) == (0, 0, 1)
    assert np.isnan([model.sigma2_, model.intercept_stderr_, *model.pvalues_]).all()


def test_constant_y():
    rng = np.random.default_rng(0)
    model = SweepOLSRegressor().fit(rng.normal(size=(9, 2)), np.full(9, 0.1), rng.random(9))
    assert (model.intercept_, *model.coef_, model.rss_) == (0.1, 0, 0, 0)
    assert np.isnan([model.r2_, *model.pvalues_]).all()


@pytest.mark.parametrize("p", [1, 3, 40])
def test_one_row(p):
    model = SweepOLSRegressor().fit(np.arange(1.0, p + 1)[None], [5.0])
    assert (model.rank_, model.intercept_, model.df_resid_) == (0, 5, 0)
    assert_array_equal(model.coef_, 0)


@pytest.mark.parametrize("p", [2, 40])
def test_nothing_but_zeros_and_no_intercept(p):
    model = SweepOLSRegressor(fit_intercept=False).fit(np.zeros((3, p)), [1.0, 2, 2])
    assert (model.rank_, model.rss_, model.r2_) == (0, 9, 0)


def test_r2_is_centred_exactly_when_the_columns_span_the_constant():
    rng = np.random.default_rng(0)
    X, y = np.eye(3)[np.arange(30) % 3], 1e9 + rng.normal(size=30)
    with_intercept = SweepOLSRegressor().fit(X, y)
    assert_allclose(SweepOLSRegressor(fit_intercept=False).fit(X, y).r2_, with_intercept.r2_, 1e-9)
    model = SweepOLSRegressor(fit_intercept=False).fit(X[:, :2], y)
    assert_allclose(model.r2_, 1 - model.rss_ / (y @ y))
