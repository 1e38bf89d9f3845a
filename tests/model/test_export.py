import pickle

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
import skops.io
from numpy.testing import assert_allclose
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import (
    DoubleTensorType,
    FloatTensorType,
    Int64TensorType,
    StringTensorType,
)
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import Pipeline

from sweepreg import SweepOLSRegressor, SweepOLSRegressorCV
from sweepreg._model import Coefficients
from tests.datasets import ames, ames_encoded
from tests.dtypes import VALUES, forms
from tests.tables import simulated_table

pytestmark = pytest.mark.filterwarnings("ignore::sweepreg.NotEstimableWarning")

# scikit-learn 1.6 cannot pick columns from an Arrow table or a Polars 2 frame, and says so.
READS_ANY_TABLE = tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 9)
FORMULAS = [
    None,
    "size + year",
    "city + C(rooms) + size - 1",
    "city * size + kind",
    "C(city, base='Paris') * kind * size + year:size",
    "city:kind + C(big)",
    "size + kind | city + rooms",
]


@pytest.fixture(scope="module")
def data():
    X, y = simulated_table()
    X["big"] = X.year > 1990
    new = X[:80].assign(city=X.city.where(X.index % 3 > 0, "Bern"), rooms=X.rooms + X.index % 2)
    return X, y, new.assign(kind=X.kind.to_numpy()[-80:].tolist()[:-5] + ["tent"] * 5)


def in_onnx(exported, inputs, feed):
    graph = convert_sklearn(exported, initial_types=inputs).SerializeToString()
    return onnxruntime.InferenceSession(graph).run(None, feed)[0].ravel()


@pytest.mark.parametrize("formula", [*FORMULAS, "log(size) * kind + sqrt(year) + size"])
def test_every_row_is_predicted_the_same(data, formula):
    X, y, new = data
    for targets in (y, np.c_[y, X.year]):
        model = SweepOLSRegressor(formula=formula).fit(X, targets, X.rooms)
        exported = model.to_sklearn()
        assert isinstance(exported, Pipeline)
        assert b"sweepreg" not in pickle.dumps(exported)
        assert_allclose(exported.predict(new), model.predict(new), 1e-8)


@pytest.mark.parametrize("formula", ["size + city + C(rooms) + year", *FORMULAS[3:5], FORMULAS[6]])
def test_a_pipeline_runs_in_onnx(data, formula):
    X, y, new = data
    model = SweepOLSRegressor(formula=formula).fit(X, y)
    exported = model.to_sklearn()
    kinds = {"city": (StringTensorType, object), "kind": (StringTensorType, object)}
    kinds |= {"rooms": (Int64TensorType, np.int64)}
    used = {
        name: kinds.get(name, (FloatTensorType, np.float32)) for name in exported.feature_names_in_
    }
    inputs = [(name, tensor([None, 1])) for name, (tensor, _) in used.items()]
    feed = {name: new[[name]].to_numpy(dtype) for name, (_, dtype) in used.items()}
    assert_allclose(in_onnx(exported, inputs, feed), model.predict(new), atol=2e-4)


def test_numbers_give_a_small_linear_regression_that_keeps_rows_that_break_an_alias():
    X, y, _ = ames_encoded()
    model = SweepOLSRegressor().fit(X[:2000], y[:2000])
    exported = model.to_sklearn()
    assert type(exported) is LinearRegression
    assert not model.is_estimable(X).all()
    assert_allclose(exported.predict(X), model.predict(X), 1e-9)
    assert len(pickle.dumps(exported)) < 15_000
    inputs = [("X", DoubleTensorType([None, X.shape[1]]))]
    assert_allclose(in_onnx(exported, inputs, {"X": X.to_numpy()}), model.predict(X), 1e-9)


def test_a_function_of_small_integers_does_not_wrap_around():
    X = pd.DataFrame({"age": np.arange(20, 90, dtype=np.int8)})
    model = SweepOLSRegressor(formula="np.square(age) + log(age)").fit(X, np.sqrt(X.index + 1))
    assert_allclose(model.to_sklearn().predict(X), model.predict(X), 1e-12)


def test_the_cross_validated_regressor_needs_only_its_columns():
    X, y = ames()
    X = X.iloc[:, :12]
    model = SweepOLSRegressorCV().fit(X[:2000], y[:2000])
    assert_allclose(model.to_sklearn().predict(X[model.selected_terms_]), model.predict(X), 1e-9)


def test_arrays_and_coefficients_set_by_hand(data):
    X, y, new = data
    model = SweepOLSRegressor(categorical_features=[4]).fit(X.to_numpy(), y)
    assert_allclose(model.to_sklearn().predict(new.to_numpy()), model.predict(new.to_numpy()))
    model = SweepOLSRegressor().fit(X[["size"]], y)
    model.coef_ = np.array([2.0])
    assert model.to_sklearn().coef_ == 2


@pytest.mark.parametrize(
    ("formula", "what"),
    [
        ("bs(size, df=4)", r"bs\(size, df=4\)"),
        ("C(size > 50)", r"levels of C\(size > 50\)"),
        ("C(day)", r"levels of C\(day\)"),
        ("size | city:kind", "the combination city:kind"),
    ],
)
def test_what_cannot_be_expressed_is_named(data, formula, what):
    X, y, _ = data
    model = SweepOLSRegressor(formula=formula).fit(
        X.assign(day=pd.to_datetime(X.rooms, unit="D")), y
    )
    with pytest.raises(ValueError, match=f"no plain scikit-learn equivalent of.*{what}"):
        model.to_sklearn()


@pytest.mark.parametrize("formula", [None, "log(size) * kind", "size | city"])
def test_an_export_that_would_predict_otherwise_is_refused(data, formula, monkeypatch):
    X, y, _ = data
    model = SweepOLSRegressor(formula=formula).fit(X, y)
    predict = Coefficients.predict
    monkeypatch.setattr(Coefficients, "predict", lambda *given: predict(*given) + 1e-6)
    with pytest.raises(ValueError, match="would predict other values"):
        model.to_sklearn()


def test_a_coefficient_set_by_hand_may_be_of_a_column_that_was_not_selected(data):
    X, y, new = data
    model = SweepOLSRegressorCV(max_features_to_select=1).fit(X, y)
    model.coef_ = model.coef_ + 1
    assert_allclose(model.to_sklearn().predict(new), model.predict(new))


def agrees(model, exported, table):
    """Tell whether the export predicts. If it does, it must be as the model does."""
    try:
        predictions = exported.predict(table)
    except (ValueError, TypeError, NotImplementedError, pl.exceptions.InvalidOperationError):
        return False
    assert_allclose(predictions, model.predict(table), 1e-6)
    return True


@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("training", ["pandas object", "pandas text"])
def test_a_level_in_any_dtype_is_predicted_the_same_or_refused(kind, training):
    *known, unseen = VALUES[kind]
    tables = forms(kind, known, as_text=True)
    model = SweepOLSRegressor(formula="C(k)", on_missing="drop").fit(tables[training], [1, 5, 30])
    exported = model.to_sklearn()
    assert agrees(model, exported, tables[training])
    refused = {name for name, table in tables.items() if not agrees(model, exported, table)}
    if kind in ("small", "fractions", "text") and training == "pandas object":
        refused.discard("pandas string_view[pyarrow]")  # pandas itself cannot convert it
        assert not [name for name in refused if READS_ANY_TABLE or name.startswith("pandas")]
    for table in forms(kind, [known[1], unseen], as_text=True).values():
        agrees(model, exported, table)
    incomplete = forms(kind, [known[1], None], as_text=True)
    # pyarrow hands scikit-learn a label in place of a dictionary's null.
    incomplete.pop("arrow dictionary", None)
    for name, table in incomplete.items():
        assert not agrees(model, exported, table), name


@pytest.mark.parametrize(
    ("levels", "new"),
    [
        ([False, True], [1, 0.0, "True", "1", "true", 2]),
        ([0, 1], [True, "True", "1.0", "01"]),
        (["False", "True"], [True, 1, "TRUE", "1"]),
        (["007", "8"], [7, 7.0, "7", "8.0", "9"]),
        (["2021-01-05", "b"], [pd.Timestamp("2021-01-05")]),
        (["(0, 1]", "b"], [pd.Interval(0, 1)]),
        ([1, "b"], [1, "1", "1.0", "b"]),
        (np.float32([2**27, 2**28]), [np.float32(2**27)]),
    ],
)
def test_other_spellings_are_predicted_the_same_or_refused(levels, new):
    model = SweepOLSRegressor(formula="C(k)").fit(pd.DataFrame({"k": levels}), [1, 5])
    exported = model.to_sklearn()
    for value in new:
        agrees(model, exported, pd.DataFrame({"k": [value]}))


@pytest.mark.parametrize(
    ("levels", "tensor"),
    [
        (["7", "None", "nan"], StringTensorType),
        (VALUES["long"], Int64TensorType),
        ([134_217_730, 5], Int64TensorType),
        ([False, True], Int64TensorType),
    ],
)
def test_awkward_levels_run_in_onnx(levels, tensor):
    y = np.arange(len(levels)) + 1.0
    exported = SweepOLSRegressor(formula="C(k)").fit(pd.DataFrame({"k": levels}), y).to_sklearn()
    feed = {"k": np.array(levels, object if tensor is StringTensorType else np.int64)[:, None]}
    assert_allclose(in_onnx(exported, [("k", tensor([None, 1]))], feed), y, 1e-6)
    assert not [
        t for t in skops.io.get_untrusted_types(data=skops.io.dumps(exported)) if "sweep" in t
    ]


@pytest.mark.parametrize("formula", ["C(rooms):big + size | city + rooms", "city:size | city"])
def test_an_absorbed_variable_may_be_in_a_term(data, formula):
    X, y, _ = data
    model = SweepOLSRegressor(formula=formula).fit(X, y)
    assert agrees(model, model.to_sklearn(), X)


@pytest.mark.parametrize("output", ["default", "pandas", "polars"])
def test_any_table_under_any_output_setting(data, output):
    X, y, new = data
    model = SweepOLSRegressor(formula="city * size + C(rooms):year + log(size) + kind + big").fit(
        X, y
    )
    before = model.to_sklearn()
    tables = [new, new.convert_dtypes()]
    tables += [pl.from_pandas(new), pa.Table.from_pandas(new)] if READS_ANY_TABLE else []
    with sklearn.config_context(transform_output=output):
        for exported in (before, model.to_sklearn()):
            for table in tables:
                assert_allclose(exported.predict(table), model.predict(new))


@pytest.mark.parametrize("levels", [[2**28, 2**29, 2**30], [0.1, 2**-13, 2**28]])
@pytest.mark.parametrize("dtypes", [("f4", "f8"), ("f8", "f4")])
def test_widened_float32_levels_stay_the_same_levels(levels, dtypes):
    table, y = pd.DataFrame({"k": np.float32(levels * 2)}), [0, 10, 30] * 2
    model = SweepOLSRegressor(formula="C(k)").fit(table.astype(dtypes[0]), y)
    for each in (model, model.to_sklearn()):
        assert_allclose(each.predict(table.astype(dtypes[1])), y, atol=1e-9)


def test_an_export_names_its_columns_and_takes_new_codes():
    table = pd.DataFrame({"x": [1, 2, 4, 7], "sku": ["1234-51", "1_0"] * 2, "k": [1, 1, 10, 10]})
    model = SweepOLSRegressor(formula="x + sku + C(k)").fit(table, [1, 2, 3, 5])
    exported = model.to_sklearn()
    assert len(exported[:-1].get_feature_names_out()) == len(exported[-1].coef_)
    new = table.assign(sku="9999-99")
    with pytest.warns(UserWarning, match="level"):
        assert_allclose(exported.predict(new), model.predict(new))
    assert not model.is_estimable(table.assign(k="1_0")).any()
