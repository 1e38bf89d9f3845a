"""on_missing="indicator", against zeros and indicators made by hand."""

import pickle
from itertools import pairwise

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sweepreg import (
    NotEstimableWarning,
    SweepFeatureSelector,
    SweepOLSRegressor,
    SweepOLSRegressorCV,
    summary,
)

N = 150


def regressor(formula=None, **options):
    return SweepOLSRegressor(formula=formula, on_missing="indicator", **options)


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "x": rng.uniform(1, 5, N),
            "z": rng.normal(size=N),
            "a": pd.Series(rng.choice(["p", "q", "r"], N), dtype=object),
            "k": rng.choice([2.0, 10.0, 30.0], N),
            "b": pd.array(rng.random(N) < 0.5, dtype="boolean"),
        }
    )
    y = table.x + table.z + (table.a == "q") + rng.normal(size=N)
    return table.mask(rng.random(table.shape) < 0.25).assign(y=y)


def number(*columns):
    values = np.column_stack([each.astype(float) for each in columns])
    return np.column_stack([np.nan_to_num(values), np.isnan(values[:, 0])])


def factor(column):
    return pd.get_dummies(column, dummy_na=True, drop_first=True).to_numpy(float)


def crossed(first, second):
    products = (second[:, :, None] * first[:, None, :]).reshape(len(first), -1)
    return np.hstack([first, second, products])


BY_HAND = {
    "y ~ x + a + b": lambda t: np.hstack([number(t.x), factor(t.a), number(t.b)]),
    "y ~ log(x) + C(k)": lambda t: np.hstack([number(np.log(t.x)), factor(t.k)]),
    "y ~ scale(x)": lambda t: number((t.x - t.x.mean()) / t.x.std()),
    "y ~ poly(x, 2, raw=True) * a": lambda t: crossed(number(t.x, t.x**2), factor(t.a)),
    "y ~ x * z": lambda t: crossed(number(t.x), number(t.z)),
    "y ~ I(x * z) + I(a == 'q')": lambda t: np.hstack(
        [number(t.x * t.z), number((t.a == "q").astype(float).mask(t.a.isna()))]
    ),
}


@pytest.mark.parametrize("formula", BY_HAND)
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_equals_imputing_by_hand(table, formula, convert):
    weights = np.arange(N) % 4 if "scale" not in formula else None
    columns = BY_HAND[formula](table)
    expected = LinearRegression().fit(columns, table.y, weights)
    model = regressor(formula).fit(convert(table), sample_weight=weights)
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert_allclose(each.coef_, expected.coef_, atol=1e-9)
        assert_allclose(each.predict(convert(table)), expected.predict(columns), atol=1e-9)
        rows = [each.predict(convert(table[i : i + 1]))[0] for i in range(6)]
        assert_allclose(rows, expected.predict(columns[:6]), atol=1e-9)


def test_plain_array(table):
    X = table[["x", "z"]].fillna({"z": 0}).to_numpy()
    model = regressor().fit(X, table.y)
    assert list(model.coef_names_) == ["x0", "x0[missing]", "x1"]
    expected = LinearRegression().fit(np.column_stack([number(X[:, 0]), X[:, 1]]), table.y)
    assert_allclose(model.coef_, expected.coef_)
    lazy = regressor().fit(da.from_array(X, chunks=(7, 2)), table.y.to_numpy())
    assert_allclose(lazy.coef_, expected.coef_)


def test_a_real_level_called_missing_stays_apart(table):
    model = regressor("y ~ a + C(k)").fit(table.replace({"a": {"p": "any", "q": "missing"}}))
    assert list(model.coef_names_[:3]) == ["a[missing]", "a[r]", "a[<is missing>]"]
    assert_allclose(model.coef_, regressor("y ~ a + C(k)").fit(table).coef_)


def test_a_new_gap_gets_the_average_effect(table):
    train = table.dropna()
    weights = np.arange(len(train)) % 3
    model = regressor("y ~ bs(x, df=4) + a").fit(train, sample_weight=weights)
    model = pickle.loads(pickle.dumps(model))
    new = train[:2].assign(x=np.nan, a=None)
    with pytest.warns(NotEstimableWarning):
        assert_allclose(model.predict(new), np.average(train.y, weights=weights))
    assert (model.is_estimable(table) == (table.x.notna() & table.a.notna())).all()


def test_a_gap_of_no_weight_adds_no_column(table):
    model = regressor("y ~ x + a").fit(table, sample_weight=table.notna().all(axis=1) * 1.0)
    assert_allclose(model.coef_, SweepOLSRegressor(formula="y ~ x + a").fit(table.dropna()).coef_)


@pytest.mark.parametrize("term", ["x", "a", "bs(x, df=4)", "C(k, base=10)", "b"])
def test_a_wholly_missing_column_has_no_effect(table, term):
    model = regressor(f"y ~ z + {term}").fit(table.assign(x=np.nan, a=None, k=np.nan, b=None))
    with pytest.warns(NotEstimableWarning):
        assert_allclose(model.predict(table), regressor("y ~ z").fit(table).predict(table))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x * a + b + z",
        "y ~ bs(x, knots=[3], lower_bound=1, upper_bound=5) + C(k) * a",
        "y ~ z:a + z:C(k) + x - 1",
        "y ~ x * z | a + k",
    ],
)
@pytest.mark.parametrize("first", ["complete", "empty"])
def test_streams_equal_one_fit(table, formula, first):
    empty = table[:10].assign(x=np.nan, a=None, k=np.nan, b=None)
    parts = (
        [table.dropna(), empty, table] if first == "complete" else [empty, table.dropna(), table]
    )
    whole = pd.concat([part.astype(table.dtypes) for part in parts], ignore_index=True)
    expected = regressor(formula).fit(whole)
    streamed = regressor(formula)
    for part in parts:
        streamed = pickle.loads(pickle.dumps(streamed.partial_fit(part)))
    merged = regressor(formula).fit(parts[0]).merge(*(regressor(formula).fit(p) for p in parts[1:]))
    edges = pairwise(np.cumsum([0, *map(len, parts)]))
    blocks = dd.concat([dd.from_pandas(whole[start:stop], 1) for start, stop in edges])
    lazy = regressor(formula).fit(blocks)
    assert_allclose(lazy.predict(blocks).compute(), expected.predict(whole), atol=1e-8)
    for model in (streamed, merged, lazy):
        assert list(model.coef_names_) == list(expected.coef_names_)
        assert_allclose(model.coef_, expected.coef_, atol=1e-8)
        if "* a" in formula:
            means = model.summary().means("a")
            pd.testing.assert_frame_equal(means, expected.summary().means("a"))


def test_transforms_learn_from_the_first_values(table):
    parts = [table[:10].assign(x=np.nan), table[10:]]
    whole = pd.concat(parts)
    expected = regressor("y ~ ns(x, df=3)").fit(whole)
    streamed = regressor("y ~ ns(x, df=3)").partial_fit(parts[0]).partial_fit(parts[1])
    lazy = regressor("y ~ ns(x, df=3)").fit(dd.from_pandas(whole, 15))
    assert_allclose(streamed.coef_, expected.coef_)
    assert_allclose(lazy.coef_, expected.coef_)


def test_dask_with_an_empty_column_in_every_block(table):
    table = table.assign(x=table.x.mask(table.index < 75), a=table.a.mask(table.index >= 75))
    lazy = regressor("y ~ x + a").fit(dd.from_pandas(table, 2))
    assert_allclose(lazy.coef_, regressor("y ~ x + a").fit(table).coef_)


def test_absorbed_gaps_are_a_level(table):
    absorbed = regressor("y ~ x | a + k").fit(table)
    listed = regressor("y ~ x + a + C(k)").fit(table)
    assert_allclose(absorbed.predict(table), listed.predict(table))
    assert list(absorbed.absorbed_effects_["k"].index) == [2, 10, 30, "<is missing>"]


def test_summary(table):
    formula = "y ~ x + a + b"
    model = regressor(formula).fit(table)
    columns = np.column_stack([np.ones(N), BY_HAND[formula](table)])
    inverse = np.linalg.pinv(columns)
    parameters = inverse @ table.y
    residuals = table.y.to_numpy() - columns @ parameters
    deleted = residuals / (1 - np.diag(columns @ inverse))
    robust = model.summary(table, cov="HC3")
    assert_allclose(robust.coefficients.iloc[:, 1], np.linalg.norm(inverse * deleted, axis=1))
    report = model.summary()
    gain = np.linalg.lstsq(np.delete(columns, [1, 2], 1), table.y, None)[1] - residuals @ residuals
    for kind in ("drop_one", "marginal"):
        assert_allclose(report.anova(kind).loc["x", ["df", "sum_sq"]], [2, gain[0]])
    rows = [[1, table.x.mean(), 0, *level, 1 / 3, 1 / 3] for level in np.eye(4, 3, -1)]
    assert_allclose(report.means("a").iloc[:, 0], rows @ parameters)
    assert len(report.means("b")) == 3


@pytest.mark.filterwarnings("ignore::sweepreg.NotEstimableWarning")
def test_folds_score_as_refits_do(table):
    X = table[["x", "z", "a"]].copy()
    X["x"] = X.x.fillna(2.0).mask(X.index < 5)  # the gaps are all in one fold
    X["z"] = X.z.where(X.index >= 120)  # and so are the values
    search = SweepOLSRegressorCV(on_missing="indicator", cv=KFold(5), min_features_to_select=3)
    search.fit(X, table.y)
    scores = cross_val_score(regressor(), X, table.y, cv=KFold(5), scoring="r2")
    assert_allclose(search.path_["score"][-1], scores.mean())
    assert_allclose(search.predict(X), regressor().fit(X, table.y).predict(X))


def test_a_term_is_selected_with_its_indicator(table):
    X = table[["x", "z", "k"]].to_numpy()
    selector = SweepFeatureSelector(on_missing="indicator").fit(X, table.y)
    assert selector.get_support().tolist() == [True, True, False]
    refit = regressor(selector.formula_).fit(X, table.y)
    assert list(refit.coef_names_) == ["x0", "x0[missing]", "x1", "x1[missing]"]
    assert selector.__sklearn_tags__().input_tags.allow_nan


def test_a_pipeline_keeps_its_terms(table):
    X = table[["a", "x"]].fillna({"a": "p"})
    encoder = make_column_transformer((OneHotEncoder(drop="first"), ["a"]), remainder="passthrough")
    found = summary(make_pipeline(encoder, regressor()).fit(X, table.y))
    expected = regressor().fit(X, table.y).summary()
    pd.testing.assert_frame_equal(found.anova("drop_one"), expected.anova("drop_one"))


def test_refusals(table):
    with pytest.raises(ValueError, match="'y' of X contains NaN"):
        regressor("y ~ x").fit(table.assign(y=table.z))
    with pytest.raises(ValueError, match="y contains NaN"):
        regressor().fit(table[["x"]], table.z)
    with pytest.raises(ValueError, match="sample_weight"):
        regressor("y ~ z").fit(table, sample_weight=table.x)
    with pytest.raises(ValueError, match="infinity, first at row position 149"):
        regressor("y ~ x").fit(table.assign(x=table.x.mask(table.index == 149, np.inf)))
    with pytest.raises(TypeError, match=r"indicator.*sparse"):
        regressor().fit(sparse.eye(N, 3), table.y)
    with pytest.raises(ValueError, match="Rename it"):
        regressor("y ~ a").fit(table.replace({"a": {"p": "<is missing>"}}))
    with pytest.raises(ValueError, match="only one has on_missing"):
        regressor("y ~ x").fit(table).merge(SweepOLSRegressor(formula="y ~ x").fit(table.dropna()))
    for formula in ("y ~ x", "y ~ a", "y ~ 1 | a"):
        with pytest.raises(ValueError, match="the missing values of"):
            regressor(formula).fit(table).to_sklearn()


def test_indicators_are_not_constrained_to_be_positive():
    with pytest.raises(ValueError, match="positive=True"):
        SweepOLSRegressor(on_missing="indicator", positive=True).fit([[1], [np.nan]], [1, 2])
