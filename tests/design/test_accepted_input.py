import io
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sweepreg import SweepOLSRegressor


def table(n):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "real": rng.normal(size=n),
            "count": rng.integers(0, 200, n),
            "flag": rng.random(n) < 0.3,
            "narrow": rng.normal(size=n).astype("f4"),
        }
    )
    return X, X.astype(float).sum(axis=1) + rng.normal(size=n)


def read_only(X):
    array = X.to_numpy(float, copy=True)
    array.flags.writeable = False
    return array


FORMS = {
    "mixed": lambda X: X,
    "one array": lambda X: pd.DataFrame(X.to_numpy(float)),
    "nullable": lambda X: X.convert_dtypes(),
    "arrow": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda X: X.astype(object),
    "numbers as text": lambda X: X.astype({"count": str}),
    "categories of numbers": lambda X: X.astype({"count": "category"}),
    "sparse frame": lambda X: X.astype(float).astype(pd.SparseDtype(float, 0)),
    "polars": pl.from_pandas,
    "polars in chunks": lambda X: pl.concat(map(pl.from_pandas, (X[:9], X[9:])), rechunk=False),
    "polars decimals": lambda X: pl.from_pandas(X).cast({"count": pl.Decimal(9, 2)}),
    "arrow table": pa.Table.from_pandas,
    "lists": lambda X: X.to_numpy().tolist(),
    "object array": lambda X: X.to_numpy(object),
    "read-only": read_only,
    "strided": lambda X: X.to_numpy(float).repeat(2, axis=1)[:, ::2],
    "big-endian": lambda X: X.to_numpy(float).astype(">f8"),
    "csc": lambda X: sparse.csc_matrix(X.to_numpy(float)),
    "coo": lambda X: sparse.coo_array(X.to_numpy(float)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("n", [50, 60_000])
def test_every_form_gives_the_fit_of_the_plain_array(form, n):
    X, y = table(n)
    plain = SweepOLSRegressor().fit(X.to_numpy(float), y)
    given = FORMS[form](X)
    model = SweepOLSRegressor().fit(given, y)
    assert_allclose(model.coef_, plain.coef_, 1e-11)
    assert_allclose(model.predict(given), plain.predict(X.to_numpy(float)), atol=1e-9)


@pytest.mark.parametrize("dtype", [bool, "u1", "i2", "f2"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_small_dtypes_do_not_overflow(dtype, form):
    if dtype == "f2" and form is not np.asarray:
        dtype = "f4"
    rng = np.random.default_rng(0)
    X = (rng.integers(1, 250, (3000, 5)) * (rng.random((3000, 5)) < 0.05)).astype(dtype)
    y = rng.integers(0, 250, 3000).astype("u1")
    model = SweepOLSRegressor().fit(form(X), y, y)
    assert_allclose(
        model.stderr_, SweepOLSRegressor().fit(X.astype(float), 1.0 * y, 1.0 * y).stderr_
    )


@pytest.mark.parametrize(
    "form",
    [
        list,
        pl.Series,
        lambda y: y.convert_dtypes(),
        lambda y: y.astype(object),
        lambda y: y.astype(pd.SparseDtype(float, 0)),
    ],
)
def test_forms_of_y_and_weights(form):
    X, y = table(50)
    model = SweepOLSRegressor().fit(X, form(y), form(y.abs()))
    assert_array_equal(model.coef_, SweepOLSRegressor().fit(X, y, y.abs()).coef_)


def test_a_memory_mapped_array(tmp_path):
    X, y = table(50)
    np.save(tmp_path / "X.npy", X.to_numpy(float))
    model = SweepOLSRegressor().fit(np.load(tmp_path / "X.npy", mmap_mode="r"), y)
    assert_allclose(model.coef_, SweepOLSRegressor().fit(X, y).coef_)


def test_integer_column_labels_are_not_names():
    X = pd.read_csv(io.StringIO("1,2\n2,4\n4,8\n"), header=None)
    assert SweepOLSRegressor().fit(X, [1, 2, 2]).aliased_features_.tolist() == ["x1"]


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("form", ["C", "F", "float32", "frame", "mixed frame", "aliased"])
def test_extra_memory_stays_under_a_tenth_of_x(form):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400_000, 25), dtype="f4" if form == "float32" else "f8")
    y, weights, size = rng.normal(size=len(X)), rng.random(len(X)), X.nbytes
    if form == "F":
        X = np.asfortranarray(X)
    elif form == "aliased":
        X[:, 5], X[:, 7] = X[:, 1] - X[:, 2], X[:, 3] + 1e-7 * X[:, 7]
    elif "frame" in form:
        X = pd.DataFrame(X).astype({0: "Float64", 1: int} if "mixed" in form else float)
    assert peak_bytes(lambda: SweepOLSRegressor(n_jobs=2).fit(X, y, weights)) < size / 10


def test_sparse_input_is_never_made_dense_whole():
    rng = np.random.default_rng(0)
    X = sparse.random(200_000, 200, 0.005, "csr", random_state=rng)
    y = X @ rng.normal(size=200)
    assert peak_bytes(lambda: SweepOLSRegressor(n_jobs=2).fit(X, y)) < 200_000 * 200 * 8 / 10
