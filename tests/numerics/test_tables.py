"""Every kind of table answers as the array that it stands for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sweepreg._input import ColumnTable
from sweepreg._reduce.tables import CodedTable, DenseTable, Scratch, SparseTable

N_ROWS = 40


def values():
    """Return two columns of numbers, and the dummies of all but one level of a factor."""
    rng = np.random.default_rng(0)
    return np.c_[rng.integers(-9, 9, (N_ROWS, 2)) / 4, np.eye(4)[rng.integers(0, 4, N_ROWS), 1:]]


def by_column(X):
    return ColumnTable(list(X.T), X.shape)


def coded(X):
    codes = np.where(X[:, 2:].any(axis=1), 2 + X[:, 2:].argmax(axis=1), 5).astype(np.int32)
    strip_of = np.array([-1, -1, 0, 0, 0])
    no_values = np.empty((N_ROWS, 0))
    return CodedTable(by_column(X[:, :2]), np.arange(2), codes[:, None], no_values, strip_of)


KINDS = {
    "dense": DenseTable,
    "float32": lambda X: DenseTable(np.asfortranarray(X, dtype=np.float32)),
    "sparse": lambda X: SparseTable(sparse.csr_array(X)),
    "columns": by_column,
    "coded": coded,
}
pytestmark = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)


@pytest.mark.parametrize(
    "rows", [slice(None), slice(3, 17), slice(1, None, 7), np.array([9, 2, 9])]
)
def test_rows_and_columns(make, rows):
    X = values()
    table = make(X)
    columns = np.array([4, 0, 2])
    assert_array_equal(table[rows].toarray(), X[rows])
    assert_array_equal(table[rows].tocsr().toarray(), X[rows])
    assert_array_equal(abs(table[:, columns][rows]).toarray(), np.abs(X[rows][:, columns]))
    for order in "CF":
        out = np.empty(X[rows].shape, order=order)
        table.copy_rows(rows, np.arange(5.0), out)
        assert_array_equal(out, X[rows] - np.arange(5.0))


def test_products(make):
    X = values()
    table = make(X)
    coefs = np.random.default_rng(1).normal(size=(5, 2))
    parts = [table.multiply_rows(index, coefs, Scratch()) for index in table.product_blocks()]
    assert_allclose(np.concatenate(parts), X @ coefs, atol=1e-14)
    assert_allclose(table @ coefs, X @ coefs, atol=1e-14)


def test_missing_values(make):
    X = values()
    X[[5, 30], 1] = np.nan
    table = make(X)
    rows, counts = table.find_nan()
    assert (np.flatnonzero(rows).tolist(), counts.tolist()) == ([5, 30], [0, 2, 0, 0, 0])
    assert_array_equal(table.without_nan().toarray(), np.nan_to_num(X))
    assert_array_equal(table.toarray(), X)
