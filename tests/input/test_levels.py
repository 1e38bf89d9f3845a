import pickle
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import skops.io
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

from sweepreg import SweepFeatureSelector, SweepOLSRegressor
from tests.dtypes import VALUES, forms

pytestmark = pytest.mark.filterwarnings("error::sweepreg.NotEstimableWarning")

ROWS = np.array([2, 0, 3, 1] * 2)
Y = np.array([1.0, 5, 20, 70])[ROWS]


def rows_of(kind):
    return [VALUES[kind][i] for i in ROWS]


def column(values, dtype=None):
    return pd.DataFrame({"k": pd.Series(values, dtype=dtype)})


@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("formula", ["C(k)", "x | k"])
def test_a_level_is_the_same_in_every_dtype(kind, formula):
    x = np.arange(9.0) ** 2
    tables = forms(kind, [*rows_of(kind), None], as_text=True, x=x)
    tables |= forms(kind, [*rows_of(kind), VALUES[kind][0]], as_text=True, x=x)
    plain = tables["pandas object"]
    y = np.append(Y, np.nan)
    expected = SweepOLSRegressor(formula=formula, on_missing="drop").fit(plain, y)
    for name, table in tables.items():
        model = SweepOLSRegressor(formula=formula, on_missing="drop").fit(table, y)
        assert_allclose(model.predict(plain)[:8], Y, err_msg=name)
        assert_allclose(expected.predict(table)[:8], Y, err_msg=name)
        if not name.endswith("text"):
            assert model.coef_names_.tolist() == expected.coef_names_.tolist(), name
        merged = expected.merge(model)
        assert merged.df_resid_ == expected.df_resid_ + 8, name
        assert_allclose(merged.predict(plain)[:8], Y, err_msg=name)


@pytest.mark.parametrize("kind", VALUES)
def test_a_null_leaves_the_other_levels_apart(kind):
    for name, table in forms(kind, [*rows_of(kind), None]).items():
        model = SweepOLSRegressor(formula="C(k)", on_missing="drop").fit(table, [*Y, 0])
        assert model.coef_names_.tolist() == [f"k[{value}]" for value in VALUES[kind][1:]], name
        assert_allclose(model.predict(table), [*Y, np.nan], err_msg=name)


@pytest.mark.parametrize("kind", VALUES)
def test_arrays_dask_and_saved_models_keep_the_levels(kind):
    table = column(rows_of(kind), object)
    for X in (table.to_numpy(), dd.from_pandas(table, npartitions=3)):
        model = SweepOLSRegressor(categorical_features=[0]).fit(X, Y)
        loaded = skops.io.loads(skops.io.dumps(model), trusted=["sweepreg.SweepOLSRegressor"])
        for each in (loaded, pickle.loads(pickle.dumps(model))):
            assert_allclose(np.asarray(each.predict(X)), Y)


@pytest.mark.parametrize("formula", ["C(k)", "1 + x | k"])
def test_batches_of_other_dtypes_round_no_identifier(formula):
    batches = [
        column([2**60 + 1, -1] * 2, "int64"),
        column([2**60 + 2, 2**63 + 1] * 2, "uint64"),
        column([2.0**60, 0.5] * 2),
    ]
    batches = [batch.assign(x=[0, 0, 1, 1]) for batch in batches]
    model = SweepOLSRegressor(formula=formula)
    for i, batch in enumerate(batches):
        model.partial_fit(batch, [i + 1, 10 + i] * 2)
    for i, batch in enumerate(batches):
        assert_allclose(model.predict(batch), [i + 1, 10 + i] * 2)


def test_a_float_is_not_the_identifier_that_would_round_to_it():
    model = SweepOLSRegressor(formula="C(k)").fit(column([2**60 + 1, 5]), [1, 2])
    assert model.is_estimable(column([2.0**60, 5.0])).tolist() == [False, True]


def test_decimals_that_one_float_stands_for_stay_apart():
    table = column([Decimal("0.1"), Decimal("0.1000000000000000000001")] * 2)
    model = SweepOLSRegressor(formula="C(k)").fit(table, [1, 5] * 2)
    assert_allclose(model.predict(table), [1, 5] * 2)
    assert_allclose(model.predict(column([0.1])), [1])


def test_text_that_spells_one_number_in_two_ways():
    def fitted(levels):
        return SweepOLSRegressor(formula="C(k)").fit(column(levels), [1, 5, 9])

    model = fitted(["007", "7", "1.1"])
    assert_allclose(model.predict(column(["007", "7", "7.0"])), [1, 5, 5])
    assert_allclose(model.predict(column([7, 1.1])), [5, 9])
    assert not model.is_estimable(column(["07", "1.10"])).any()
    assert_allclose(fitted(["007", "8", "9"]).predict(column([7])), [1])
    with pytest.raises(ValueError, match=r"7 could be any of the levels \['007', '07'\]"):
        fitted(["007", "07", "9"]).predict(column([7]))


@pytest.mark.parametrize("formula", ["C(k)", "x | k"])
def test_a_stream_keeps_its_numbers_until_text_spells_them(formula):
    batches = [([1, 2, 7], [1, 2, 7]), (["1.0", "007", "7"], [1, 70, 7]), (["2.00"] * 3, [2] * 3)]
    model = SweepOLSRegressor(formula=formula)
    for i, (values, y) in enumerate(batches):
        model.partial_fit(column(values).assign(x=i), y)
    assert model.df_resid_ == 9 - 4 - ("x" in formula)
    assert_allclose(model.predict(column([1, 2, 7, "007"]).assign(x=0)), [1, 2, 7, 70])


@pytest.mark.parametrize("formula", ["k", "C(k)", "k - 1"])
def test_a_boolean_is_the_same_in_every_dtype(formula):
    flags = [False, True] * 2
    tables = [column(flags, dtype) for dtype in (bool, "boolean", "category", object, int, float)]
    tables.append(pl.DataFrame({"k": flags}).cast(pl.String).cast(pl.Categorical))
    tables.append(pa.table({"k": pa.array(flags).dictionary_encode()}))
    for training in tables if formula == "C(k)" else tables[:4]:
        model = SweepOLSRegressor(formula=formula).fit(training, [1, 5] * 2)
        for table in tables:
            assert_allclose(model.predict(table), [1, 5] * 2)


def test_only_an_ordered_arrow_dictionary_declares_an_order():
    for ordered, names in [(False, ["k[b]", "k[c]"]), (True, ["k[a]", "k[b]"])]:
        chunks = [
            pa.DictionaryArray.from_arrays(pa.array([0, 1], pa.uint8()), [*own], ordered=ordered)
            for own in ("ca", "ab")
        ]
        table = pa.table({"k": pa.chunked_array(chunks)})
        for X in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
            assert SweepOLSRegressor().fit(X, [1, 2, 2, 4]).coef_names_.tolist() == names


def test_every_kind_of_text_is_a_factor_undeclared():
    for name, table in forms("text", rows_of("text")).items():
        assert_allclose(SweepOLSRegressor().fit(table, Y).predict(table), Y, err_msg=name)


@pytest.mark.parametrize("n_firms", [120, 200, 32_765])
def test_small_codes_do_not_overflow(n_firms):
    rng = np.random.default_rng(0)
    rows = np.arange(3 * n_firms)
    table = pd.DataFrame({"firm": rows // 3, "year": rng.integers(0, 20, len(rows))})
    table = table.assign(x=rng.normal(size=len(rows)), y=rng.normal(size=len(rows)))
    coded = table.astype({"firm": "category", "year": "category"})
    models = [SweepOLSRegressor(formula="y ~ x | firm + year").fit(X) for X in (coded, table)]
    assert_allclose(models[0].predict(coded), models[1].predict(table))


@pytest.mark.parametrize("kind", VALUES)
def test_clusters_are_levels_too(kind):
    x, y = np.random.default_rng(0).normal(size=(2, 9))
    y[8] = np.nan
    model = SweepOLSRegressor(formula="y ~ x", on_missing="drop")
    model.fit(pd.DataFrame({"x": x, "y": y}))

    def errors(table, clusters):
        return model.summary(table, cov="cluster", clusters=clusters).coefficients.std_error

    tables = forms(kind, [*rows_of(kind), None], x=x, y=y, one=np.ones(9))
    plain = tables["pandas object"]
    expected = errors(plain, np.append(ROWS, 0))
    assert_allclose(errors(plain, plain.k.tolist()), expected)
    for name, table in tables.items():
        for clusters in ("k:one", table["k"]):
            assert_allclose(errors(table, clusters), expected, err_msg=name)


def test_hints_about_clusters_name_the_fault():
    table = pd.DataFrame(np.random.default_rng(0).integers(0, 4, (20, 4)), columns=[*"abcy"])
    model = SweepOLSRegressor(formula="y ~ a").fit(table)
    for clusters, hint in [
        (["a", "b", "c"], "one or two clusterings, but gives 3"),
        (table[["a", "b", "c"]], "one or two clusterings, but gives 3"),
        ([], "one or two clusterings, but gives 0"),
        ([table.a, table.b], "a list of whole columns"),
        (table.a[:7], "each of the 20 rows, but has 7"),
        (["u", "v", "w"], "each of the 20 rows, but has 3"),
    ]:
        with pytest.raises(ValueError, match=hint):
            model.summary(table, cov="cluster", clusters=clusters)


@pytest.mark.parametrize("kind", ["small", "fractions", "long"])
def test_the_selector_passes_on_the_levels(kind):
    tables = forms(kind, rows_of(kind), as_text=True)
    selector = SweepFeatureSelector(categorical_features=["k"], fixed_features=["k"])
    for training in ("polars decimal", "pandas object"):
        pipeline = make_pipeline(selector, SweepOLSRegressor()).fit(tables[training], Y)
        for name, table in tables.items():
            assert_allclose(pipeline.predict(table), Y, err_msg=name)
