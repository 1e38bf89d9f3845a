import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from sweepreg import SweepOLSRegressor
from tests.dtypes import VALUES, forms


def assert_true_in(test, expected, *tables):
    """Fit on the first table, and predict on all."""
    model = SweepOLSRegressor(formula=f"I({test})").fit(tables[0], expected)
    for i, table in enumerate(tables):
        assert_allclose(model.predict(table), expected, atol=1e-12, err_msg=f"{test}, table {i}")
    assert_allclose(model.coef_, [1], err_msg=test)


@pytest.mark.parametrize("kind", [kind for kind in VALUES if kind != "text"])
def test_a_threshold_is_exact_in_every_dtype(kind):
    a, b, c, _ = values = VALUES[kind]
    tables = forms(kind, values, as_text=True).values()
    for test, expected in [
        (f"k > {b}", [0, 0, 1, 1]),
        (f"{b} <= k", [0, 1, 1, 1]),
        (f"{a} < k <= {c}", [0, 1, 1, 0]),
        (f"k != {b}", [1, 0, 1, 1]),
        (f"k == '{b}'", [0, 1, 0, 0]),
        (f"k in [{a}, {c}, -1, 0.5]", [1, 0, 1, 0]),
        (f"k not in [{b}]", [1, 0, 1, 1]),
    ]:
        assert_true_in(test, expected, *tables)


def test_arithmetic_on_float32_is_compared_in_float32():
    table = pd.DataFrame({"k": np.float32([0.1, 0.2, 0.3])})
    for test in ("abs(k) > 0.2", "-k < -0.2", "2 * k > 0.4", "k > 1 / 5"):
        assert_true_in(test, [0, 0, 1], table)


def test_two_columns_of_long_integers():
    other = np.array(VALUES["long"])[[0, 2, 1, 3]]
    tables = forms("long", VALUES["long"], as_text=True, other=other).values()
    assert_true_in("k == other", [1, 0, 0, 1], *tables)
    assert_true_in("other > k", [0, 1, 0, 0], *tables)


def test_ordered_categories_are_compared_in_their_order():
    order = ["low", "mid", "high"]
    text = pd.DataFrame({"k": ["high", "low", "mid"], "other": ["mid", "mid", "mid"]})
    table = text.astype(pd.CategoricalDtype(order, ordered=True))
    tables = [table, pa.Table.from_pandas(table), pl.from_pandas(text).cast(pl.Enum(order))]
    assert_true_in("k >= 'mid'", [1, 0, 1], *tables, text)
    assert_true_in("k > other", [1, 0, 0], *tables)
    assert_true_in("k != other", [1, 1, 0], *tables, text)
    with pytest.raises(ValueError, match="unless it is ordered"):
        assert_true_in("k >= 'mid'", [1, 0, 1], text)


def test_booleans_beside_text_are_as_in_r():
    table = pd.DataFrame({"k": [True, False]})
    for test in ("k == 'TRUE'", "k %in% 'TRUE'", "k != 'FALSE'", "k == True", "k in [1]"):
        assert_true_in(test, [1, 0], table, table.astype("category"), table.astype("boolean"))


def test_categories_of_dates_are_compared_as_dates():
    table = pd.DataFrame({"k": pd.Categorical(pd.to_datetime(["2021-01-05", "2021-10-01"]))})
    for test in ("k > '2021-2-1'", "k == '2021-10-01 00:00'", "k not in ['2021-1-5']"):
        assert_true_in(test, [0, 1], table)


@pytest.mark.parametrize(
    ("test", "hint"),
    [
        ("rank > 0", "not in the order of their numbers"),
        ("grade > 'z'", "not one of the ordered categories"),
        ("grade > other", "another order"),
        ("flag == 'yes'", "a boolean is never equal"),
        ("x in rank", "in needs a list"),
        ("x == [1, 2, 3]", "only after in"),
    ],
)
def test_a_comparison_with_no_sure_meaning_is_refused(test, hint):
    table = pd.DataFrame({"x": [1, 2, 3], "flag": [True, False, True]})
    table["rank"] = pd.Categorical([0, 1, 2], [2, 0, 1], ordered=True)
    table["grade"] = pd.Categorical([*"abc"], [*"abc"], ordered=True)
    table["other"] = pd.Categorical([*"abc"], [*"cba"], ordered=True)
    with pytest.raises(ValueError, match=hint):
        SweepOLSRegressor(formula=f"I({test})").fit(table, [1, 2, 4])


def test_new_rows_are_compared_in_the_order_of_training():
    grades = ["lo", "mid", "hi"]
    table = pd.DataFrame({"k": pd.Categorical(grades * 2, grades, ordered=True)})
    model = SweepOLSRegressor(formula="I(k >= 'mid')").fit(table, [0, 5, 5] * 2)
    for new in (grades, pd.Categorical(grades, ordered=True)):
        loaded = pickle.loads(pickle.dumps(model))
        assert loaded.predict(pd.DataFrame({"k": new})) == pytest.approx([0, 5, 5])
    with pytest.raises(ValueError, match="'top' is not one of the ordered"):
        model.predict(pd.DataFrame({"k": ["top"]}))


def test_arithmetic_in_a_comparison_is_in_float32_as_in_pandas():
    table = pd.DataFrame({"k": np.float32([0.1, 0.2, 0.3] * 2)})
    for test, expected in {
        "k - 0.2 > 0": table.k - 0.2 > 0,
        "k - 0.2 == 0": table.k == 0.2,
    }.items():
        assert SweepOLSRegressor(formula=f"I({test})").fit(table, expected).r2_ == 1
