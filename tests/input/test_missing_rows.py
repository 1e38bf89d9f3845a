import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold

from sweepreg import (
    DiagnosticsDisplay,
    SweepFeatureSelector,
    SweepOLSRegressor,
    SweepOLSRegressorCV,
    influence,
)
from tests.tables import assert_same_fit, simulated_table


@pytest.fixture(scope="module")
def gappy():
    X, y = simulated_table()
    table = X.assign(price=y, w=1.0 + X.rooms, city=X.city.replace("Rome", "Nice"))
    table.index = table.index * 2 + 100
    for j, name in enumerate(["size", "city", "price", "w"]):
        table.loc[table.index[j + 2 :: 23], name] = np.nan
    table.loc[table.index[2], "kind"] = "only in a dropped row"
    return table


@pytest.mark.parametrize(
    ("columns", "formula"),
    [(["size", "year"], None), (["size", "city", "kind"], None), (None, "bs(size, df=5) + city")],
)
def test_dropping_equals_a_fit_to_the_complete_rows(gappy, columns, formula):
    used = columns or ["size", "city"]
    X = gappy[columns] if columns else gappy.assign(unused=np.nan)
    kept = gappy[[*used, "price", "w"]].notna().all(axis=1)
    data = {"X": X, "y": gappy.price, "sample_weight": gappy.w}
    complete = {name: values[kept] for name, values in data.items()}
    model = SweepOLSRegressor(formula=formula, on_missing="drop").fit(**data)
    expected = SweepOLSRegressor(formula=formula).fit(**complete)
    assert_same_fit(model, expected)
    assert f"{(~kept).sum()} row(s) with missing values were left out." in model.summary().notes

    has_inputs = gappy[used].notna().all(axis=1)
    predictions = model.predict(X)
    assert np.isnan(predictions).tolist() == (~has_inputs).tolist()
    assert_allclose(predictions[has_inputs], expected.predict(X[has_inputs]))
    assert np.isnan(model.predict(X[~has_inputs])).all()
    assert model.is_estimable(X).tolist() == has_inputs.tolist()
    assert_allclose(model.summary().predict(X, sample_weight=gappy.year).prediction, predictions)
    assert model.score(**data) == pytest.approx(expected.score(**complete))

    clusters = gappy.year.where(kept)
    report = model.summary(**data, cov="cluster", clusters=clusters)
    plain = expected.summary(**complete, cov="cluster", clusters=clusters[kept])
    assert_allclose(report.coefficients.std_error, plain.coefficients.std_error)
    pd.testing.assert_frame_equal(influence(model, **data), influence(expected, **complete))
    assert DiagnosticsDisplay.from_estimator(model, **data).labels.equals(gappy.index[kept])


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, pa.Table.from_pandas, pd.DataFrame.convert_dtypes]
)
def test_nulls_in_other_frames(gappy, convert):
    model = SweepOLSRegressor(formula="price ~ size + city + C(w)", on_missing="drop")
    assert_same_fit(clone(model).fit(convert(gappy)), model.fit(gappy))
    assert influence(model, convert(gappy.reset_index())).index[:3].tolist() == [0, 1, 6]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, np.ma.masked_invalid])
def test_arrays(gappy, convert):
    X = gappy[["size", "year"]].to_numpy()
    model = SweepOLSRegressor(on_missing="drop").fit(convert(X), gappy.price)
    kept = gappy[["size", "price"]].notna().all(axis=1)
    assert_same_fit(model, SweepOLSRegressor().fit(X[kept], gappy.price[kept]))
    assert np.isnan(model.predict(convert(X))).tolist() == gappy["size"].isna().tolist()


@pytest.mark.parametrize("formula", ["price ~ size + city", "price ~ size"])
def test_streams_and_dask_pass_over_batches_with_no_complete_row(gappy, formula):
    table = gappy.sort_values("size", na_position="first")
    blank = SweepOLSRegressor(formula=formula, on_missing="drop")
    expected = clone(blank).fit(table)
    streamed = (
        clone(blank).partial_fit(table[100:]).partial_fit(table[:9]).partial_fit(table[9:100])
    )
    lazy = dd.from_pandas(table, chunksize=10, sort=False)
    for model in (streamed, blank.fit(lazy)):
        assert_same_fit(model, expected)
        assert model.summary().notes == expected.summary().notes
    assert blank.score(lazy) == pytest.approx(expected.r2_)
    assert_allclose(blank.predict(lazy).compute(), expected.predict(table))


def test_searches_split_the_rows_as_they_were_given(gappy):
    X = gappy[["size", "city", "kind", "year"]]
    kept = gappy[[*X, "price"]].notna().all(axis=1)
    splits = list(KFold(3, shuffle=True, random_state=0).split(X))
    places = np.cumsum(kept.to_numpy()) - 1
    own = [[places[index[kept.iloc[index]]] for index in split] for split in splits]
    model = SweepOLSRegressorCV(on_missing="drop", cv=splits).fit(X, gappy.price)
    expected = SweepOLSRegressorCV(cv=own).fit(X[kept], gappy.price[kept])
    assert_allclose(model.path_["score"], expected.path_["score"])
    selector = SweepFeatureSelector(on_missing="drop", criterion="cv", cv=GroupKFold(3))
    assert len(selector.fit_transform(X, gappy.price, groups=gappy.rooms)) == len(X)
    assert selector.summary(X, gappy.price, cov="HC1").statistics.n == kept.sum()


@pytest.mark.parametrize("columns", [["size", "constant"], ["size", "constant", "city"]])
def test_a_gap_in_a_column_that_was_not_selected_does_not_stop_a_prediction(gappy, columns):
    X = gappy.assign(constant=1.0)[columns]
    model = SweepOLSRegressorCV(on_missing="drop").fit(X, gappy.price)
    assert "constant" not in model.selected_terms_
    assert_allclose(model.predict(X.assign(constant=np.nan)), model.predict(X))


def test_errors_name_the_column_the_row_and_the_remedy(gappy):
    for name, row in [("size", 2), ("city", 3)]:
        with pytest.raises(
            ValueError, match=f"'{name}'.*missing.*position {row}.*on_missing='drop'"
        ):
            SweepOLSRegressor().fit(gappy[["kind", name]], gappy.year)
    dropping = SweepOLSRegressor(on_missing="drop")
    for other in ("kind", "rooms"):
        X = gappy[["size", other]]
        with pytest.raises(ValueError, match=r"Every row has a missing value.*'Unnamed: 5'"):
            dropping.fit(X.assign(**{"Unnamed: 5": np.nan}), gappy.year)
        with pytest.raises(ValueError, match="'z' of X contains infinity, first at row position 9"):
            dropping.fit(X.assign(z=np.where(np.arange(len(X)) == 9, np.inf, 1)), gappy.year)
    dropping.fit(X, gappy.year)
    with pytest.raises(ValueError, match="clusters has a missing label, first at row position 3"):
        dropping.summary(X, gappy.year, cov="cluster", clusters=gappy.city)
    with pytest.raises(ValueError, match="on_missing must be one of"):
        SweepOLSRegressor(on_missing="omit").fit(X, gappy.year)
