"""One error names every column that cannot be fitted, each with its remedy."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from sweepreg import SweepFeatureSelector, SweepOLSRegressor, SweepOLSRegressorCV

N = 120
ROWS = np.arange(N)
Y = np.sin(ROWS)
TABLE = pd.DataFrame(
    {
        "good": np.cos(ROWS),
        "gap": np.where(ROWS == 7, np.nan, ROWS),
        "far out": np.where(ROWS == 3, np.inf, ROWS),
        "sold": pd.date_range("2020", periods=N),
        "power": [f"{i % 40} bhp" for i in ROWS],
        "key": [f"C-{i}" for i in ROWS],
    }
)


def message_of(model, X, y=Y):
    with pytest.raises(ValueError, match=r"\w") as caught:
        model.fit(X, y)
    return str(caught.value)


def faults_of(model, X, y=Y):
    return [line.removeprefix("- ") for line in message_of(model, X, y).splitlines()[1:]]


@pytest.mark.parametrize("kind", [SweepOLSRegressor, SweepFeatureSelector, SweepOLSRegressorCV])
@pytest.mark.parametrize("n_columns", [3, 4, 6])
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_each_column_has_the_message_that_it_would_have_alone(kind, n_columns, convert):
    names = TABLE.columns[1:n_columns]
    alone = [message_of(kind(), convert(TABLE[["good", name]])) for name in names]
    assert [each.split(" of X")[0] for each in alone] == [f"Column {name!r}" for name in names]
    assert faults_of(kind(), convert(TABLE.iloc[:, :n_columns])) == alone


def test_only_what_the_formula_uses_is_examined():
    model = SweepOLSRegressor(formula="gap ~ log(good) + C(key) + power | sold")
    gap, log, power = faults_of(model, TABLE, None)
    assert "'gap'" in gap
    assert "log(good)" in log
    assert "'power'" in power


def test_rows_that_are_dropped_have_no_faults():
    y = np.where(ROWS == 3, np.nan, Y)
    faults = faults_of(SweepOLSRegressor(on_missing="drop"), TABLE, y)
    assert [each.split("'")[1] for each in faults] == ["sold", "power", "key"]


def test_a_gap_hides_no_other_fault_and_doubts_come_last():
    sold = pd.to_datetime(["2020-01-01", None, "2020-01-03"])
    X = pd.DataFrame({"power": ["74 bhp", "90 bhp", "68 bhp"], "sold": sold, "km": [1, None, 3]})
    faults = faults_of(SweepOLSRegressor(), X, [1, 2, 3])
    assert [each.split("'")[1] for each in faults] == ["sold", "sold", "km", "power"]


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_the_list_is_cut_short(convert, value):
    X = np.full((N, 300), value)
    faults = faults_of(SweepOLSRegressor(), convert(X))
    assert faults == faults_of(SweepOLSRegressor(formula="."), X)
    assert len(faults) == 21
    assert faults[-1] == "There are more than these 20."
