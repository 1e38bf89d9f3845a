import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sweepreg import SweepOLSRegressor, checks
from sweepreg._inference.diagnostics import _chance_of_negative
from tests.datasets import r_table
from tests.report.panels import R, agree, panel


def checked(X, y=None, w=None, **options):
    return checks(SweepOLSRegressor(**options).fit(X, y, sample_weight=w), X, y, sample_weight=w)


@pytest.mark.parametrize("case", R["checks"], ids=lambda case: case["formula"])
def test_against_lmtest(case):
    table = r_table(*case["table"])
    w = table[case["weight"]] if case["weight"] else None
    found = checked(table, w=w, formula=case["formula"], on_missing="drop")
    assert found.index.tolist() == ["breusch_pagan", "reset", "durbin_watson", "jarque_bera"]
    assert found.columns.tolist() == ["statistic", "p_value"]
    agree(found[:3], case["tests"])


def test_jarque_bera_is_scipys_on_the_weighted_residuals():
    table = panel(80)
    model = SweepOLSRegressor(formula="y ~ x").fit(table, sample_weight=table.w)
    expected = stats.jarque_bera((table.y - model.predict(table)) * table.w**0.5)
    agree(checks(model, table, sample_weight=table.w).loc["jarque_bera"], tuple(expected))


@pytest.mark.parametrize(("below", "above"), [(1, 1), (1, 97), (97, 1), (40, 50), (2, 3)])
@pytest.mark.parametrize("f", [1e-4, 0.3, 1, 50])
def test_the_exact_distribution_keeps_its_digits_in_the_tail(below, above, f):
    multiples = np.r_[np.full(above, 1 / above), np.full(below, -f / below)]
    assert_allclose(_chance_of_negative(multiples), stats.f.cdf(f, above, below), rtol=1e-10)


@pytest.mark.parametrize("n", [40, 300])
@pytest.mark.parametrize("formula", ["y ~ x + firm", "y ~ x | firm + year"])
def test_frequency_weights_repeat_rows_and_zero_weights_skip_them(n, formula):
    table = panel(n)
    table.loc[table["count"].idxmin(), ["firm", "x"]] = "unseen", 1e100
    repeated = table.loc[table.index.repeat(table["count"])]
    found = checked(table, w=table["count"], formula=formula, weight_type="frequency")
    agree(found, checked(repeated, formula=formula))
    w = table.w * (table["count"] > 0)
    agree(checked(table, w=w, formula=formula), checked(table[w > 0], w=w[w > 0], formula=formula))


@pytest.mark.parametrize("n", [60, 300])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("features", ["x + z", "x + I(2 * x) + z", "1"])
def test_absorbed_factors_act_as_their_dummies(n, weighted, features):
    table = panel(n)
    w = table.w if weighted else None
    expected = checked(table, w=w, formula=f"y ~ {features} + firm + year")
    if n >= 100:
        expected.loc["durbin_watson", "p_value"] = np.nan
    agree(checked(table, w=w, formula=f"y ~ {features} | firm + year"), expected)


def test_offsets_units_aliases_and_pipelines_change_nothing():
    table = panel(150)
    X = table[["x", "z"]]
    y = np.round(table.y * 1024) / 1024
    expected = checked(X, y)
    agree(checked(X, y + 2.0**40), expected)
    agree(checked(X, y * 1e120), expected)
    agree(checked(X.assign(sum=X.x + X.z, one=1), y), expected)
    agree(checked(X.assign(one=1), y, fit_intercept=False), expected)
    agree(checks(make_pipeline(StandardScaler(), SweepOLSRegressor()).fit(X, y), X, y), expected)
    agree(checked(X, np.c_[table.w, y])[1], expected)


def test_with_no_intercept_the_powers_are_plain_and_the_variance_has_a_constant():
    table = panel(150)
    X = table[["x", "z"]].to_numpy() + 1
    y = table.y.to_numpy()
    f = SweepOLSRegressor(fit_intercept=False).fit(X, y).predict(X)
    rss = np.linalg.lstsq(np.c_[X, f**2, f**3], y, rcond=None)[1][0]
    r2 = SweepOLSRegressor().fit(X, (y - f) ** 2).score(X, (y - f) ** 2)
    expected = [150 * r2, (np.sum((y - f) ** 2) - rss) / 2 / (rss / 146)]
    agree(checked(X, y, fit_intercept=False).statistic[:2], expected)


def test_sparse_and_coded_rows_give_the_dense_results_and_stay_sparse():
    rng = np.random.default_rng(0)
    table = panel(20_000).assign(firm=rng.integers(300, size=20_000))
    X = np.c_[table.x, np.eye(300)[table.firm]]
    expected = checked(X, table.y, table.w)
    agree(checked(sparse.csr_array(X), table.y, table.w), expected)
    model = SweepOLSRegressor(formula="y ~ x + C(firm)").fit(table, sample_weight=table.w)
    tracemalloc.start()
    found = checks(model, table, sample_weight=table.w)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    agree(found, expected)
    assert peak < X.nbytes / 2


def test_what_is_undefined_is_nan():
    table = panel(50)
    assert checked(table[["x"]], 2 * table.x).isna().all(axis=None)
    assert checked(table[:2], formula="y ~ x + z").isna().all(axis=None)
    assert checked(table, formula="y ~ 1").p_value.isna().tolist() == [True, True, False, False]
    assert checked(table, formula="y ~ firm").p_value.isna().tolist() == [False, True, False, False]
    halves = checked(table, w=table.w, formula="y ~ x", weight_type="frequency")
    assert halves.statistic.isna().tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    ("dates", "start"),
    [(pd.date_range, "2020-01-01"), (pd.period_range, "2020-01-01"), (pd.timedelta_range, "1D")],
)
def test_dates_out_of_order_have_no_durbin_watson(dates, start):
    table = panel(50).set_axis(dates(start, periods=50, freq="D"))
    expected = checked(table, formula="y ~ x")
    agree(checked(table[::-1], formula="y ~ x"), expected)
    with pytest.warns(UserWarning, match="Sort the rows"):
        found = checked(table.sample(frac=1, random_state=0), formula="y ~ x")
    expected.loc["durbin_watson"] = np.nan
    agree(found, expected)


def test_other_rows_and_constrained_fits_are_refused():
    table = panel(50)
    with pytest.raises(ValueError, match="other rows"):
        checks(SweepOLSRegressor(formula="y ~ x").fit(table), table[1:])
    with pytest.raises(ValueError, match="positive=True"):
        checked(table, formula="y ~ x", positive=True)
