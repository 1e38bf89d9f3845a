import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sweepreg import NotEstimableWarning, SweepOLSRegressor, influence
from tests.helpers import peak_bytes

# It must outlive whatever is allocated from it.
COUNTING_POOL = pa.proxy_memory_pool(pa.default_memory_pool())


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
    "decimals as text": lambda X: X.astype({"count": float}).astype({"count": str}),
    "sparse frame": lambda X: X.astype(float).astype(pd.SparseDtype(float, 0)),
    "sparse booleans and numbers": lambda X: X.astype(
        {name: pd.SparseDtype(dtype, dtype.type(0).item()) for name, dtype in X.dtypes.items()}
    ),
    "sparse objects": lambda X: X.astype(float).astype(pd.SparseDtype(object, 0)),
    "one sparse column": lambda X: X.astype({"flag": pd.SparseDtype(bool)}),
    "polars": pl.from_pandas,
    "polars in chunks": lambda X: pl.concat(map(pl.from_pandas, (X[:9], X[9:])), rechunk=False),
    "polars unsigned": lambda X: pl.from_pandas(X).cast({"count": pl.UInt64}),
    "polars decimals": lambda X: pl.from_pandas(X).cast({"count": pl.Decimal(9, 2)}),
    "arrow table": pa.Table.from_pandas,
    "arrow in chunks": lambda X: pa.concat_tables(map(pa.table, (X[:9], X[9:]))),
    "arrow batch": pa.RecordBatch.from_pandas,
    "arrow decimals": lambda X: pa.table(X).set_column(
        1, "count", pa.array(X["count"]).cast(pa.decimal128(22, 2))
    ),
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


def test_an_xarray_in_memory_is_not_taken_for_dask():
    X, y = table(50)
    given = [xarray.DataArray(data.to_numpy(float)) for data in (X, y, y.abs())]
    model = SweepOLSRegressor().fit(*given)
    assert_allclose(model.coef_, SweepOLSRegressor().fit(X, y, y.abs()).coef_)
    assert type(model.predict(given[0])) is np.ndarray


@pytest.mark.parametrize("form", [pa.Table.from_pandas, pa.RecordBatch.from_pandas])
def test_arrow_keeps_a_column_that_was_a_pandas_index(form):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"year": np.arange(40) % 9, "a": rng.random(40), "b": rng.random(40)})
    model = SweepOLSRegressor().fit(form(X.set_index("year")), 2 * X.year + X.a)
    assert model.feature_names_in_.tolist() == ["a", "b", "year"]
    assert_allclose(model.coef_, [1, 0, 2], atol=1e-12)


@pytest.mark.parametrize("form", [pl.from_pandas, pa.table])
@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_narrow_floats_are_judged_by_their_own_rounding(form, dtype):
    rng = np.random.default_rng(0)
    a, b, y = rng.normal(size=(3, 200))
    X = pd.DataFrame({"a": a, "b": b, "total": a + b}).astype(dtype).assign(flag=y > 1)
    model = SweepOLSRegressor().fit(form(X), y)
    assert model.aliased_features_.tolist() == ["total"]
    assert model.coef_.dtype == SweepOLSRegressor().fit(X, y).coef_.dtype


@pytest.mark.parametrize("dtype", [bool, "u1", "i8", "f4", "f8"])
@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csr_matrix, sparse.csc_array])
def test_duplicate_and_unsorted_entries_are_read_as_toarray_reads_them(dtype, form):
    rng = np.random.default_rng(0)
    values = np.full(12_000, 200).astype(dtype)  # two of them overflow a byte
    X = form(sparse.csr_array((values, rng.integers(0, 100, 12_000), np.arange(0, 12_001, 4))))
    before = [array.copy() for array in (X.data, X.indices, X.indptr)]
    plain = X.toarray()
    y = plain @ rng.normal(size=100) + rng.normal(size=3000)
    expected = SweepOLSRegressor().fit(plain, y)

    model = SweepOLSRegressor().fit(X, y)
    assert_allclose(model.coef_, expected.coef_, 1e-6)
    assert_allclose(SweepOLSRegressor().partial_fit(X, y).coef_, expected.coef_, 1e-6)
    assert_allclose(model.predict(X), expected.predict(plain), 1e-6)
    assert_allclose(
        model.summary(X, y, cov="HC1").coefficients.std_error,
        expected.summary(plain, y, cov="HC1").coefficients.std_error,
    )
    assert_allclose(influence(model, X, y).leverage, influence(expected, plain, y).leverage)
    for array, original in zip((X.data, X.indices, X.indptr), before, strict=True):
        assert_array_equal(array, original)


def test_checking_aliases_in_new_rows_leaves_them_unsorted():
    X = sparse.csr_array(([1.0, 2, -1, 3, 4], [1, 0, 1, 1, 0], [0, 3, 5]))
    model = SweepOLSRegressor().fit([[0, 0], [1, 0], [3, 0]], [0, 1, 2])
    assert model.is_estimable(X).tolist() == [True, False]
    with pytest.warns(NotEstimableWarning):
        assert_allclose(model.predict(X), model.predict(X.toarray()))
    assert X.indices.tolist() == [1, 0, 1, 1, 0]


def test_a_memory_mapped_array(tmp_path):
    X, y = table(50)
    np.save(tmp_path / "X.npy", X.to_numpy(float))
    model = SweepOLSRegressor().fit(np.load(tmp_path / "X.npy", mmap_mode="r"), y)
    assert_allclose(model.coef_, SweepOLSRegressor().fit(X, y).coef_)


def test_integer_column_labels_are_not_names():
    X = pd.read_csv(io.StringIO("1,2\n2,4\n4,8\n"), header=None)
    assert SweepOLSRegressor().fit(X, [1, 2, 2]).aliased_features_.tolist() == ["x1"]


@pytest.mark.parametrize("form", ["C", "F", "float32", "frame", "mixed frame", "aliased"])
def test_extra_memory_stays_under_a_tenth_of_x(form):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400_000, 25), dtype="f4" if form == "float32" else "f8")
    y = rng.normal(size=len(X))
    weights = rng.random(len(X))
    size = X.nbytes
    if form == "F":
        X = np.asfortranarray(X)
    elif form == "aliased":
        X[:, 5] = X[:, 1] - X[:, 2]
        X[:, 7] = X[:, 3] + 1e-7 * X[:, 7]
    elif "frame" in form:
        X = pd.DataFrame(X).astype({0: "Float64", 1: int} if "mixed" in form else float)
    assert peak_bytes(lambda: SweepOLSRegressor(n_jobs=2).fit(X, y, weights)) < size / 10


@pytest.mark.parametrize("n_chunks", [1, 7])
def test_a_tall_arrow_table_is_not_copied(n_chunks):
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(25, 400_000))
    X = pa.table(
        {f"x{j}": pa.chunked_array(np.array_split(c, n_chunks)) for j, c in enumerate(columns)}
    )
    y = rng.normal(size=len(X))
    # tracemalloc does not see what Arrow allocates.
    default = pa.default_memory_pool()
    pa.set_memory_pool(COUNTING_POOL)
    try:
        peak = peak_bytes(lambda: SweepOLSRegressor(n_jobs=2).fit(X, y))
    finally:
        pa.set_memory_pool(default)
    assert peak + COUNTING_POOL.max_memory() < X.nbytes / 10


def test_sparse_input_is_never_made_dense_whole():
    rng = np.random.default_rng(0)
    X = sparse.random(200_000, 200, 0.005, "csr", random_state=rng)
    y = X @ rng.normal(size=200)
    assert peak_bytes(lambda: SweepOLSRegressor(n_jobs=2).fit(X, y)) < 200_000 * 200 * 8 / 10
