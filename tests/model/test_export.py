import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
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
from tests.datasets import ames, ames_encoded
from tests.tables import simulated_table

pytestmark = pytest.mark.filterwarnings("ignore::sweepreg.NotEstimableWarning")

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
