import dataclasses
import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sweepreg import SweepOLSRegressor, influence, summary
from tests import problems
from tests.exact import digits, exact_fit, root
from tests.helpers import peak_bytes, summarised

exactly = np.vectorize(Fraction, otypes=[object])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    "kind", [problems.near_aliases, problems.polynomial, problems.correlated, problems.offsets]
)
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("learn", ["fit", "partial_fit"])
def test_eight_digits_on_ill_conditioned_data(kind, seed, learn):
    X, y, _ = kind(np.random.default_rng(seed), 40)
    exact = exact_fit(X, y)
    design = exactly(np.c_[np.ones(40), X])
    loadings = design @ exact.inverse
    residuals = exactly(y) - design @ exact.fractions
    leverages = (loadings * design).sum(axis=1)
    hc3 = (((residuals / (1 - leverages))[:, None] * loadings) ** 2).sum(axis=0)

    model = getattr(SweepOLSRegressor(), learn)(X, y)
    table = influence(model, X, y)
    assert digits(table.leverage, leverages) >= 8
    assert digits(table.residual, residuals, exact.rss**0.5 / 6) >= 8
    assert digits(summary(model, X, y, cov="HC3").coefficients.std_error, list(map(root, hc3))) >= 8
    errors = [root(h * (residuals @ residuals) / exact.df) for h in leverages]
    assert digits(summary(model).predict(X).std_error, errors) >= 8


@pytest.mark.parametrize("cov", ["classical", "HC3", "cluster", "HAC"])
def test_intervals_cover_95_percent_of_the_time(cov, rng):
    n = 1200
    runs = 2000
    options = {}
    X = rng.uniform(-1, 1, (n, 2))
    noise = rng.normal(size=(n, runs))
    if cov == "HC3":
        noise *= 0.1 + X[:, :1] ** 2
    elif cov == "cluster":
        options["clusters"] = clusters = np.arange(n) % 100
        X += rng.uniform(-1, 1, (100, 2))[clusters]
        noise += rng.normal(size=(100, runs))[clusters]
    elif cov == "HAC":
        options["lags"] = 15
        X = X + np.roll(X, 1, axis=0)
        noise = noise + np.roll(noise, 1, axis=0)
    reports = summarised(X, 2 * X[:, :1] + noise, cov=cov, **options)
    covered = [row.ci_low < 2 < row.ci_high for row in (r.coefficients.loc["x0"] for r in reports)]
    assert abs(np.mean(covered) - 0.95) < 3 * (0.95 * 0.05 / runs) ** 0.5


def test_prediction_intervals_cover_new_observations(rng):
    X = rng.normal(size=(9, 2))
    Y = X[:, :1] + rng.normal(size=(9, 1000))
    reports = summary(SweepOLSRegressor().fit(X[1:], Y[1:]))
    bounds = np.array([report.predict(X[:1])[["low", "high"]].iloc[0] for report in reports])
    assert abs(np.mean((bounds[:, 0] < Y[0]) & (Y[0] < bounds[:, 1])) - 0.95) < 0.021


def robust_options(cov, labels):
    return {"cov": cov} | {"cluster": {"clusters": labels}, "HAC": {"lags": 2}}.get(cov, {})


@pytest.mark.parametrize("cov", ["classical", "HC1", "HC3", "cluster", "HAC"])
@pytest.mark.parametrize(("weight_type", "most"), [("precision", 1), ("frequency", 6)])
def test_weights_count_as_repeated_or_absent_rows(cov, weight_type, most, rng):
    X, y, _ = problems.plain(rng, 6000)
    counts = rng.integers(0, most + 1, 6000)
    labels = rng.integers(0, [2500, 40], (6000, 2))
    weighted = summarised(X, y, counts, {"weight_type": weight_type}, **robust_options(cov, labels))
    X = X.repeat(counts, axis=0)
    y = y.repeat(counts, axis=0)
    labels = labels.repeat(counts, axis=0)
    repeated = summarised(sparse.csr_array(X), y, **robust_options(cov, labels))
    assert_allclose(weighted.covariance, repeated.covariance, 1e-8)
    assert_allclose(weighted.statistics, repeated.statistics, 1e-8)


def test_sandwiches_across_many_blocks_equal_the_textbook_formulas(rng):
    X, y, _ = problems.plain(rng, 30_000)
    design = np.c_[np.ones(len(X)), X]
    labels = np.minimum(rng.geometric(0.2, len(X)), 9)
    loadings = np.linalg.pinv(design).T
    scores = loadings * (y - design @ (y @ loadings))[:, None]
    totals = pd.DataFrame(scores).groupby(labels).sum().to_numpy()
    expected = totals.T @ totals * 9 / 8 * 29_999 / 29_993
    assert_allclose(summarised(X, y, cov="cluster", clusters=labels).covariance, expected, 1e-8)
    lagged = sum((1 - lag / 5) * scores[lag:].T @ scores[:-lag] for lag in range(1, 5))
    expected = scores.T @ scores + lagged + lagged.T
    assert_allclose(summarised(X, y, cov="HAC", lags=4).covariance, expected, 1e-8)


@pytest.mark.parametrize("cov", ["HC3", "cluster"])
def test_robust_errors_make_no_second_copy_of_x(cov, rng):
    X = rng.normal(size=(100_000, 50))
    y = rng.normal(size=100_000)
    options = robust_options(cov, np.arange(100_000) // 2)
    assert peak_bytes(lambda: summarised(X, y, settings={"n_jobs": 2}, **options)) < X.nbytes / 3


@pytest.mark.parametrize("cov", ["HC0", "HC3"])
def test_a_row_of_leverage_one_spoils_only_what_depends_on_it(cov, rng):
    X = np.c_[rng.normal(size=15), np.arange(15) == 0]
    y = rng.normal(size=15)
    with pytest.warns(UserWarning, match="1 row.* leverage 1"):
        report = summarised(X, y, cov=cov)
    without = summarised(X[1:, :1], y[1:], cov=cov)
    assert_allclose(report.coefficients.std_error, [*without.coefficients.std_error, np.nan])
    assert_allclose(report.anova("drop_one").f, [without.statistics.f, np.nan, np.nan])
    assert "leverage 1" in str(report)


def test_more_restrictions_than_clusters_have_no_f(rng):
    report = summarised(*problems.plain(rng, 60), cov="cluster", clusters=np.arange(60) % 4)
    assert np.isnan(report.statistics.f)
    assert "too few clusters" in report.notes[-1]
    assert report.coefficients.std_error.notna().all()


@pytest.mark.parametrize("change", ["subset", "y", "X", "weights", "pairing"])
def test_other_rows_are_noticed(change, rng):
    X, y, weights = problems.correlated(rng, 50)
    model = SweepOLSRegressor().fit(X, y, weights)
    X, y, weights = {
        "subset": (X[1:], y[1:], weights[1:]),
        "y": (X, y + 0.01, weights),
        "X": (X * 1.01, y, weights),
        "weights": (X, y, None),
        "pairing": (X, y[::-1], weights),
    }[change]
    with pytest.raises(ValueError, match="other rows"):
        summary(model, X, y, sample_weight=weights, cov="HC0")
    with pytest.raises(ValueError, match="other rows"):
        influence(model, X, y, sample_weight=weights)
    with pytest.warns(UserWarning, match="not the data"):
        summary(model, X, y, sample_weight=weights)


def test_influence_equals_leaving_each_row_out(rng):
    X, y, _ = problems.dummies(rng, 60)
    X = pd.DataFrame(X, index=[f"row {i}" for i in range(60)])
    table = influence(SweepOLSRegressor().fit(X, y), X, y)
    assert table.index.equals(X.index)
    for i in range(5):
        others = SweepOLSRegressor().fit(X.drop(X.index[i]), np.delete(y, i))
        assert_allclose(table.loo_residual.iloc[i], y[i] - others.predict(X[i : i + 1])[0])


@pytest.mark.parametrize("seed", range(6))
def test_anova_equals_refitting_with_terms_in_any_order(seed):
    rng = np.random.default_rng(seed)
    X, y, weights = problems.dummies(rng, 80)
    X = np.c_[X, X[:, 1] + X[:, 4], 2 * X[:, 0]]
    intercept = seed % 3 > 0
    labels = rng.integers(6, size=13)
    groups = {term: np.flatnonzero(labels == term) for term in pd.unique(labels)}
    report = summarised(X, y, weights, {"fit_intercept": intercept}, feature_groups=groups)

    def fit(terms):
        exact = exact_fit(X[:, np.isin(labels, list(terms))], y, weights, intercept)
        return np.array([exact.df, exact.rss])

    order = list(groups)
    sequential = [fit(order[:i]) - fit(order[: i + 1]) for i in range(len(order))]
    assert_allclose(report.anova()[["df", "sum_sq"]][:-1], sequential, atol=1e-9)
    drop_one = [fit(set(order) - {term}) - fit(order) for term in order]
    assert_allclose(report.anova("drop_one")[["df", "sum_sq"]][:-1], drop_one, atol=1e-9)


@pytest.mark.parametrize("on_alias", ["drop", "min_norm"])
def test_what_is_not_estimable_gets_no_number(on_alias, rng):
    x, z, y = rng.normal(size=(3, 20))
    report = summarised(np.c_[x, 2 * x, z], y, settings={"on_alias": on_alias})
    reduced = summarised(np.c_[x, z], y)
    assert report.identified.tolist() == [True, False, False, True]
    assert_allclose(report.test({"x0": 1, "x1": 2}), reduced.test([0, 1, 0]))
    with pytest.raises(ValueError, match="not estimable"):
        report.test({"x0": 1})
    table = report.predict([[1, 2, 0], [1, 0, 0]])
    assert_allclose(table.iloc[:1, :4], reduced.predict([[1, 0]]).iloc[:, :4])
    assert table.estimable.tolist() == [True, False]
    assert table.loc[1, ["std_error", "low", "high"]].isna().all()


def test_redundant_restrictions_count_once_and_must_agree(rng):
    report = SweepOLSRegressor(tol=0).fit(*problems.odd_units(rng, 30)).summary()
    L = np.eye(7)[[1, 2]]
    assert_allclose(report.test([*L, L.sum(axis=0)]), report.test(L))
    with pytest.raises(ValueError, match="contradict"):
        report.test([L[0], L[0]], [0, 1])


def test_near_aliases_and_inexact_drops_are_explained(rng):
    a, b, c, y = rng.normal(size=(4, 50))
    X = pd.DataFrame({"a": a, "b": b, "c": c, "total": (a + 2 * b).round(7)})
    X["narrow"] = X.c.astype("f4")
    report = summarised(X, y)
    assert report.near_aliases.equation.to_dict() == {"total": "total = a + 2*b"}
    assert 1e-9 < report.near_aliases.residual["total"] < 1e-7
    assert report.aliases.to_numpy().tolist() == [["narrow = c", "unknown"]]
    assert "narrow = c  (but for" in str(report)


def test_a_dummy_trap_keeps_its_own_equation_when_a_level_is_aliased_elsewhere(rng):
    site = np.eye(3)[np.arange(30) % 3]
    report = summarised(
        np.c_[site[:, 0], site], rng.normal(size=30), feature_groups={"site": [1, 2, 3]}
    )
    assert report.aliases.to_numpy().tolist() == [
        ["x1 = x0", "extrinsic"],
        ["x3 = 1 - x1 - x2", "intrinsic"],
    ]


def test_a_perfect_fit_has_no_p_value_made_of_rounding(rng):
    X = rng.normal(size=(20, 3))
    for cov in ("classical", "HC3"):
        report = summarised(X, 0.3 + X[:, 0] / 7, cov=cov)
        for kind in ("sequential", "drop_one"):
            assert_array_equal(report.anova(kind).p_value, [0, np.nan, np.nan, np.nan])
        assert np.isnan(report.test({"x0": 7}, 1).p_value)


def test_f_without_an_intercept(rng):
    X = np.eye(3)[np.arange(30) % 3]
    y = 5 + rng.normal(size=30)
    implicit = summarised(X, y, settings={"fit_intercept": False}, cov="HC1")
    assert_allclose(implicit.statistics[:-1], summarised(X, y, cov="HC1").statistics[:-1])
    assert "are centred" in implicit.notes[0]
    none = summarised(X[:, :2], y, settings={"fit_intercept": False})
    assert_allclose(none.statistics.f, none.test(np.eye(2)).f)
    assert "uncentred" in str(none)


@pytest.mark.parametrize(
    ("shape", "settings", "note"),
    [
        ((1, 2), {}, "no residual degrees"),
        ((4, 3), {}, "no residual degrees"),
        ((10, 600), {}, "101 more rows"),
        ((10, 60), {"on_alias": "drop"}, "no residual degrees"),
        ((30, 3), {"positive": True}, "positive=True"),
    ],
)
def test_fits_without_inference_say_why(shape, settings, note, rng):
    X = rng.normal(size=shape)
    y = rng.normal(size=shape[0])
    report = summarised(X, y, settings=settings)
    assert note in str(report)
    assert report.coefficients.p_value.isna().all()
    assert report.predict(X).low.isna().all()
    assert_allclose(
        report.predict(X).prediction, SweepOLSRegressor(**settings).fit(X, y).predict(X)
    )


def test_a_summary_is_frozen_and_outlives_a_refit(rng):
    X, y, _ = problems.plain(rng, 30)
    model = SweepOLSRegressor().fit(X, y)
    report = model.summary()
    before = report.predict(X)
    model.fit(X[:, :2], -y)
    assert pickle.loads(pickle.dumps(report)).predict(X).equals(before)
    with pytest.raises(dataclasses.FrozenInstanceError):
        report.level = 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov": "HC9"}, "cov must be one of"),
        ({"cov": "HAC"}, "lags and cov='HAC'"),
        ({"lags": 2}, "lags and cov='HAC'"),
        ({"cov": "HAC", "lags": -1}, "lags must be"),
        ({"clusters": [1] * 30}, "clusters and cov='cluster'"),
        ({"cov": "cluster", "clusters": [1] * 30}, "at least two"),
        ({"cov": "cluster", "clusters": [1, 2, 3]}, "30 rows"),
        ({"cov": "cluster", "clusters": [1, 2, None] * 10}, "missing label"),
        ({"level": 95}, "level must be"),
        ({"feature_groups": {"a": ["nope"]}}, "'nope'"),
        ({"feature_groups": {"a": [0], "b": [0]}}, "in both"),
    ],
)
def test_bad_options_are_named(options, message, rng):
    with pytest.raises(ValueError, match=message):
        summarised(*problems.plain(rng, 30), **options)


def test_prediction_intervals_refuse_to_guess(rng):
    X, y, weights = problems.correlated(rng, 30)
    with pytest.raises(ValueError, match="new rows' weights"):
        summarised(X, y, weights).predict(X)
    with pytest.raises(ValueError, match="classical covariance"):
        summarised(X, y, cov="HC3").predict(X)


def test_a_gross_outlier_is_not_taken_for_a_row_of_leverage_one(rng):
    X = rng.normal(size=(50, 1))
    y = rng.normal(size=50)
    y += X[:, 0]
    X[0] = 999_999
    table = influence(SweepOLSRegressor().fit(X, y), X, y)
    others = SweepOLSRegressor().fit(X[1:], y[1:])
    assert_allclose(table.loo_residual[0], y[0] - others.predict(X[:1])[0], 1e-3)
    assert table.cooks_distance.idxmax() == 0


@pytest.mark.parametrize("seed", range(4))
def test_a_robust_variance_of_zero_is_not_shown_as_rounding(seed):
    level = np.arange(200) % 3
    y = np.where(level == 0, 1.0, np.random.default_rng(seed).random(200) < 0.5)
    errors = summarised(np.eye(3)[level][:, 1:], y, cov="HC1").coefficients.std_error
    assert errors.isna().tolist() == [True, False, False]


def test_a_hypothesis_in_the_wrong_form_gets_a_hint(rng):
    X, y, _ = problems.plain(rng, 30)
    report = summarised(pd.DataFrame(X).add_prefix("scaled__x"), y)
    with pytest.raises(ValueError, match=r"neither a coefficient nor a term.*scaled__x0"):
        report.test("x0 = x1")
    with pytest.raises(ValueError, match="Did you mean 'scaled__x1'"):
        report.test({"x1": 1})
