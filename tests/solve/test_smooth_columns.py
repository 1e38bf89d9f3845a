"""On smooth and low-rank columns the fit is least squares, by one rule wherever it is used."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

from sweepreg import (
    SweepFeatureSelector,
    SweepOLSRegressor,
    SweepOLSRegressorCV,
    influence,
    summary,
)
from tests import smooth
from tests.exact import digits, exact_fit

pytestmark = pytest.mark.filterwarnings("ignore:.*leverage 1", "ignore:Only .* terms asked for")


def streamed(X, y, n_batches=3):
    model = SweepOLSRegressor()
    for rows in np.array_split(np.arange(len(y)), n_batches):
        model.partial_fit(X[rows], y[rows])
    return model


def rss_of(model, X, y):
    return np.sum((y - model.predict(X)) ** 2)


def peers_rss(X, y):
    """Solve as LinearRegression does from scikit-learn 1.9 on: in X's dtype, cut off at 1e-6."""
    centred, target = X - X.mean(axis=0), (y - y.mean()).astype(X.dtype)
    coef = linalg.lstsq(centred, target, cond=1e-6)[0]
    return np.sum((y - y.mean() - centred.astype(float) @ coef) ** 2)


def rounding_of(X, y):
    """Return the RSS that rounding the predictions alone could leave."""
    return (8 * np.finfo(X.dtype).eps) ** 2 * (y @ y) + 1e-14 * len(y) * y.var()


@pytest.mark.parametrize("start", range(0, 300, 20))
def test_the_fit_is_least_squares_whole_or_streamed(start):
    for seed in range(start, start + 20):
        X, y = smooth.draw(seed)
        theirs = peers_rss(X, y)
        whole, stream = SweepOLSRegressor().fit(X, y), streamed(X, y)
        slack = rounding_of(X, y)
        for model in (whole, stream):
            assert rss_of(model, X, y) <= 1.01 * theirs + slack, seed
            assert_allclose(model.rss_, rss_of(model, X, y), 1e-4, slack, err_msg=str(seed))
            leverages = influence(model, X, y).leverage
            assert_allclose(leverages.sum(), model.rank_ + 1, 1e-5, err_msg=str(seed))
        assert summary(stream, X, y, cov="HC1").cov_type == "HC1"
        assert stream.rank_ == whole.rank_, seed
        assert_allclose(stream.rss_, whole.rss_, 1e-4, slack, err_msg=str(seed))


@pytest.mark.parametrize("seed", [115, 275, 865, 1375, 1635, 2495])
def test_float32_columns_average_out_rounding_that_would_cost_the_fit(seed):
    X, y = smooth.draw(seed)
    assert SweepOLSRegressor().fit(X, y).rss_ <= 1.01 * peers_rss(X, y)


@pytest.mark.parametrize(
    ("arguments", "n_batches", "rank", "rss"),
    [
        ((), 1, 20, 0.04867),
        ((0, 500, 100, 10, 0.05), 1, 10, 0.04569),
        ((0, 500, 100, 12, 0.15), 5, 12, 0.04566),
    ],
)
def test_spectra_have_the_rank_of_their_peaks(arguments, n_batches, rank, rss):
    X, y = smooth.spectra(*arguments)
    for model in (SweepOLSRegressor().fit(X, y), streamed(X, y, n_batches)):
        assert model.rank_ == rank
        assert_allclose([model.rss_, rss_of(model, X, y)], rss, atol=5e-6)
        assert any("strongest first" in note for note in model.summary().notes)


@pytest.mark.parametrize(("shape", "theirs"), [((560, 500, 3), 2.483), ((1000, 400, 6), 8.93)])
def test_radial_bases(shape, theirs):
    X, y = smooth.radial_basis(0, *shape)
    model = SweepOLSRegressor().fit(X, y)
    assert model.rss_ <= theirs
    assert_allclose(model.rss_, rss_of(model, X, y), 1e-4)


@pytest.mark.parametrize("seed", [10, 22, 40])
def test_the_columns_that_are_kept_have_ten_digits(seed):
    X, y = smooth.draw(seed)
    model = SweepOLSRegressor(on_alias="drop").fit(X, y)
    kept = ~model.aliased_mask_
    exact = exact_fit(X[:, kept], y)
    assert digits(model.coef_[kept], exact.parameters[1:], exact.errors[1:]) >= 10
    assert digits(model.stderr_[kept], exact.errors[1:]) >= 10


def tall_designs():
    designs = (smooth.draw(seed) for seed in range(60))
    tall = [(X, y) for X, y in designs if X.shape[1] <= min(61, len(y) / 2)]
    X, y = smooth.spectra(0, 300, 60, 10, 0.1)
    return [*tall, smooth.spectra(0, 300, 60, 20, 0.08), (X.astype("f4"), y)]


@pytest.mark.parametrize(("X", "y"), tall_designs())
def test_searches_anova_and_positive_follow_the_regressor(X, y):
    model = SweepOLSRegressor().fit(X, y)
    backward = SweepFeatureSelector(method="backward").fit(X, y)
    assert backward.path_["rank"][0] == model.rank_ + 1
    assert_allclose(backward.path_["rss"][0], model.rss_, 1e-6)

    for options in ({"criterion": "cv"}, {"n_features_to_select": 1.0}):
        selector = SweepFeatureSelector(method="forward", **options).fit(X, y)
        refit = SweepOLSRegressor().fit(X[:, selector.support_], y)
        statistics = selector.summary().statistics
        assert statistics.df_model == selector.path_["rank"][-1] - 1 == refit.rank_
        assert_allclose([statistics.rss, selector.path_["rss"][-1]], refit.rss_, 1e-4)

    for groups in (None, {"odd": range(1, X.shape[1], 2), "even": range(0, X.shape[1], 2)}):
        table = model.summary(feature_groups=groups).anova()
        assert table.df.sum() == len(y) - 1
        assert_allclose(table.sum_sq.sum(), len(y) * y.var(), 1e-6)

    positive = SweepOLSRegressor(positive=True).fit(X, y)
    assert positive.rank_ == model.rank_
    assert_allclose(positive.rss_, rss_of(positive, X, y), 1e-4)


@pytest.mark.parametrize("fixed", [slice(None), slice(0, None, 2), slice(40, None)])
@pytest.mark.parametrize("method", ["forward", "stepwise", "backward"])
def test_a_search_with_fixed_smooth_columns_has_the_rss_of_a_plain_fit(fixed, method):
    X, y = smooth.spectra()
    selector = SweepFeatureSelector(method=method, fixed_features=list(range(200))[fixed])
    path = selector.fit(X, y).path_
    for step in (0, -1):
        refit = SweepOLSRegressor().fit(X[:, path["support"][step]], y)
        assert_allclose(path["rss"][step], refit.rss_, 1e-4)


@pytest.mark.parametrize("count", [20, 25, 40])
@pytest.mark.parametrize("search", [SweepFeatureSelector, SweepOLSRegressorCV])
def test_fixed_smooth_float32_columns_bar_no_other(count, search):
    rng = np.random.default_rng(0)
    x = rng.random(300)
    bumps = np.exp(-((x[:, None] - np.linspace(0, 1, count)) ** 2) / 0.1)
    X = np.c_[bumps, rng.normal(size=(300, 3))].astype("f4")
    y = np.sin(6 * x) + X[:, count] + 0.01 * rng.normal(size=300)
    assert search(fixed_features=list(range(count))).fit(X, y).support_[count]


def test_smooth_columns_leave_an_unrelated_one_identified():
    X, y = smooth.spectra(0, 300, 60, 10, 0.1)
    age = np.random.default_rng(1).normal(size=300)
    report = SweepOLSRegressor().fit(np.c_[X, age], y + age).summary()
    assert report.identified.index[report.identified].tolist() == ["intercept", "x60"]


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_the_shortest_coefficients_fit_raw_powers(dtype):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x = rng.uniform(0, 10, 12)
        X, y = (x[:, None] ** np.arange(1, 21)).astype(dtype), np.sin(x / 2) + rng.normal(size=12)
        model, dropped = SweepOLSRegressor().fit(X, y), SweepOLSRegressor(on_alias="drop").fit(X, y)
        assert_allclose([model.score(X, y), model.r2_], dropped.r2_, atol=1e-4)
        assert np.linalg.norm(model.coef_) <= np.linalg.norm(dropped.coef_) * (1 + 1e-6)


@pytest.mark.filterwarnings("ignore::sweepreg.NotEstimableWarning")
@pytest.mark.parametrize("n_decays", [15, 60])
def test_an_unseen_level_beside_smooth_columns_gets_the_average_effect(n_decays):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        level, x = rng.integers(4, size=100), rng.random(100)
        X = np.c_[np.eye(4)[level], np.exp(-np.outer(5 * x, np.linspace(0, 1, n_decays)))]
        y = level + np.sin(5 * x) + rng.normal(size=100)
        new = np.c_[np.eye(5, 4), np.tile(X[0, 4:], (5, 1))]
        for order in (slice(None), slice(None, None, -1)):
            predictions = SweepOLSRegressor().fit(X[:, order], y).predict(new[:, order])
            assert_allclose(predictions[4], predictions[:4].mean(), atol=1e-3)


@pytest.mark.parametrize("seed", [3066, 3476])
def test_every_step_of_a_backward_search_equals_its_refit(seed):
    X, y = smooth.draw(seed)
    path = SweepFeatureSelector(method="backward").fit(X, y).path_
    for support, rank, rss in zip(path["support"], path["rank"], path["rss"], strict=True):
        refit = SweepOLSRegressor().fit(X[:, support], y)
        assert refit.rank_ + 1 == rank
        assert_allclose(refit.rss_, rss, 1e-5)
