import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from sweepreg import SweepOLSRegressor

X = pd.DataFrame({"a": [1.0, 2, 4, 7, 9], "b": [3.0, 1, 0, 2, 2]})
y = pd.Series([1.0, 3, 2, 5, 4])
DAYS = pd.date_range("2020", periods=5)


def csv(text):
    return pd.read_csv(io.StringIO(text))


BAD = {
    "'b' of X contains NaN.*position 2.*SimpleImputer": (X.assign(b=[1, 2, np.nan, 1, 1]), y),
    "'b' of X contains NaN.*position 1": (X.assign(b=pd.array([1, None, 2, 1, 1], "Int64")), y),
    "'b' of X contains NaN.*position 3": (X.assign(b=[True, False, True, None, True]), y),
    "'b' of X contains NaN.*position 4": (pl.DataFrame({"b": [True, False, True, True, None]}), y),
    "'b' of X contains NaN.*position 0": (csv("a,b\n1,\n2,\n3,\n4,\n5,\n"), y),
    "'a' of X contains NaN.*position 4": (csv("a,b\n1,1\n2,3\n3,2\n4,4\n,\n"), y),
    "'x1' of X contains NaN.*position 2": (np.ma.masked_equal(X.to_numpy(), 0), y),
    "'i' of X contains NaN.*position 1": (pa.table({"i": [1, None, 2, 1, 1]}), y),
    "'t' of X contains NaN.*position 2": (
        pa.table({"t": pa.chunked_array([[True, False], [None, True, True]])}),
        y,
    ),
    "'k' of X contains NaN.*position 1": (
        pa.table({"k": pa.array([1, None, 2, 1, 1]).dictionary_encode()}),
        y,
    ),
    "'s' of X holds text: '[?]'": (pa.table({"s": list("12?45")}), y),
    "'at' of X holds dates": (pa.table({"at": DAYS}), y),
    "unique column names": (pa.table([X.a, X.b], names=["a", "a"]), y),
    "'a' of X contains infinity": (X.assign(a=np.inf), y),
    "'x1' of X contains infinity": (sparse.csr_array(X.replace(3, -np.inf).to_numpy()), y),
    "'x39' of X contains NaN": (np.c_[np.eye(5, 39), np.full(5, np.nan)], y),
    "y contains NaN.*position 3": (X, y.replace(5, np.nan)),
    "'c' of X holds text: '[?]'": (pl.DataFrame({"c": list("12?45")}), y),
    "'b' of X holds text: '1,5' at row position 2.*decimal": (
        csv('b\n1\n2\n"1,5"\n4\n5\n6\n7\n8\n9\n10\n'),
        np.arange(10),
    ),
    "'x0' of X holds text": (np.array([list("12?45")]).T, y),
    "y holds text": (X, list("abcde")),
    "'day' of X holds dates": (X.assign(day=DAYS), y),
    "'date' of X holds dates": (X.assign(date=DAYS.date), y),
    "'gap' of X holds dates": (X.assign(gap=DAYS - DAYS[0]), y),
    "'when' of X holds dates": (pl.DataFrame({"when": DAYS}), y),
    "'x0' of X holds dates": (DAYS.to_numpy()[:, None], y),
    "Complex data.*'z'": (X.assign(z=1j), y),
    "more than one column named 'a'": (X.set_axis(["a", "a"], axis=1), y),
    "X has 5 rows and y has 4": (X, y[:4]),
    "X has 5 rows and sample_weight has 2": (X, y, [1, 2]),
    "Negative values.*sample_weight.*position 1": (X, y, [1, -1, 1, 1, 1]),
    "NaN.*sample_weight": (X, y, [1, np.nan, 1, 1, 1]),
    "weight is zero": (X, y, np.zeros(5)),
    "'b' of X holds values so large.*Divide": (X.assign(b=X.b * 1e170), y),
    "y holds values so large": (X, y * 1e170),
    "'b' of X holds values so small.*Multiply": (X.assign(b=X.b * 1e-170), y),
    "y holds values so small": (X, y * 1e-170),
    "0 sample": (X[:0], y[:0]),
    "0 feature": (X[[]], y),
    "Reshape your data": (X.a.to_numpy(), y),
}


@pytest.mark.parametrize("message", BAD)
@pytest.mark.parametrize("learn", ["fit", "partial_fit"])
def test_the_error_names_the_cause_and_leaves_no_state(message, learn):
    model = SweepOLSRegressor()
    with pytest.raises(ValueError, match=message):
        getattr(model, learn)(*BAD[message])
    assert vars(model) == vars(SweepOLSRegressor())


def test_a_failed_refit_keeps_the_model_and_the_input():
    model = SweepOLSRegressor(on_alias="raise").fit(X, y)
    before = model.predict(X)
    bad = X.assign(c=X.a.astype(str))
    with pytest.raises(ValueError, match="c = a"):
        model.fit(bad, y)
    assert_array_equal(model.predict(X), before)
    assert bad.c[0] == "1.0"


@pytest.mark.parametrize("column", ["a", "unused"])
def test_predict_names_a_missing_value_even_where_its_coefficient_is_zero(column):
    model = SweepOLSRegressor().fit(X.assign(unused=1.0), y)
    for method in (model.predict, model.is_estimable):
        with pytest.raises(ValueError, match=f"'{column}' of X contains NaN"):
            method(X.assign(unused=1.0).assign(**{column: np.nan}))


@pytest.mark.parametrize(
    "option",
    [{"tol": -1}, {"on_alias": "x"}, {"weight_type": 1}, {"positive": "yes"}, {"n_jobs": 0}],
)
def test_bad_parameters_are_named(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} must be"):
        SweepOLSRegressor(**option).fit(X, y)


@pytest.mark.filterwarnings("error")
def test_the_same_labels_in_another_order_get_a_warning():
    SweepOLSRegressor().fit(X, y.set_axis(range(5, 10)))
    with pytest.warns(UserWarning, match=r"y\.loc\[X\.index\]") as caught:
        SweepOLSRegressor().fit(X, y.sort_values())
    assert caught[0].filename == __file__


def test_score_refuses_a_masked_y():
    X = np.arange(8.0)[:, None]
    y = np.arange(8.0) ** 2
    with pytest.raises(ValueError, match="NaN"):
        SweepOLSRegressor().fit(X, y).score(X, np.ma.masked_greater(y, 40))
