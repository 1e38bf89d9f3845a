import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import nnls

from sweepreg import SweepOLSRegressor
from tests import problems

STATISTICS = ["coef_", "stderr_", "pvalues_", "r2_", "df_resid_", "n_samples_seen_"]


def assert_same(first, second):
    for name in STATISTICS:
        assert_allclose(getattr(first, name), getattr(second, name), 1e-10, err_msg=name)


def test_frequency_weights_equal_repeated_rows():
    rng = np.random.default_rng(0)
    (X, y, _), counts = problems.dummies(rng, 40), rng.integers(0, 5, 40)
    repeated = SweepOLSRegressor().fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_same(SweepOLSRegressor(weight_type="frequency").fit(X, y, counts), repeated)


def test_precision_weights_have_no_scale():
    X, y, _ = problems.plain(np.random.default_rng(0), 40)
    assert_same(SweepOLSRegressor().fit(X, y, 7.5), SweepOLSRegressor().fit(X, y))


def test_rows_of_zero_weight_count_nowhere_whatever_they_hold():
    X, y, _ = problems.near_aliases(np.random.default_rng(0), 3000)
    counted = np.arange(3000) % 7 == 3
    X[~counted], y[~counted] = 9.9e30, -1e20
    assert_same(
        SweepOLSRegressor().fit(X, y, counted), SweepOLSRegressor().fit(X[counted], y[counted])
    )


@pytest.mark.parametrize(
    "kind", [problems.plain, problems.dummies, problems.correlated, problems.polynomial]
)
@pytest.mark.parametrize("seed", range(6))
def test_positive_reaches_the_rss_of_nnls(kind, seed):
    X, y, weights = kind(np.random.default_rng(seed), 60)
    weights, intercept = np.ones(60) if weights is None else weights, bool(seed % 3)
    model = SweepOLSRegressor(positive=True, fit_intercept=intercept).fit(X, y, weights)
    Z = np.column_stack([X, y])
    Z = (Z - intercept * np.average(Z, axis=0, weights=weights)) * np.sqrt(weights)[:, None]
    Z[:, :-1] /= np.linalg.norm(Z[:, :-1], axis=0)
    best = Z[:, -1] - Z[:, :-1] @ nnls(Z[:, :-1], Z[:, -1], maxiter=1000)[0]
    assert (model.coef_ >= 0).all()
    assert_allclose(weights @ (y - X @ model.coef_ - model.intercept_) ** 2, model.rss_, 1e-7)
    assert_allclose(model.rss_, best @ best, 1e-7)
    assert np.isnan(model.pvalues_).all()


def test_positive_may_use_an_aliased_column():
    x = np.arange(10.0)
    model = SweepOLSRegressor(positive=True).fit(np.c_[x, -x], np.c_[-2 * x, 3 * x])
    assert_allclose(model.coef_, [[0, 2], [3, 0]])
    assert model.aliased_features_.tolist() == ["x1"]


def test_positive_on_wide_data():
    rng = np.random.default_rng(0)
    X, y = rng.random((30, 400)), rng.normal(size=30)
    model = SweepOLSRegressor(positive=True, fit_intercept=False).fit(X, y)
    assert_allclose(model.rss_, nnls(X, y)[1] ** 2)
