"""Arrays, sparse matrices and data frames as numeric tables, without copying large ones."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from sweepreg._input.dtypes import (
    epsilon_of,
    holds_labels,
    is_beyond_numpy,
    is_numpy_number,
    numpy_dtype,
    parse_numbers,
)
from sweepreg._numerics import Array, Indices, filled
from sweepreg._reduce import ColumnStore, DenseTable, SparseTable, Table, feature_name

_FLOAT64 = np.dtype(np.float64)
# A frame that is smaller, or less tall, is cheaper to copy than to read column by column.
_LARGE_FRAME_CELLS = 200_000
_TALL_FRAME_RATIO = 20


class NumericTable(NamedTuple):
    """A table of numbers, with what its original dtypes and labels told."""

    table: Table
    epsilon: Array
    """The machine epsilon of each column's own dtype."""
    names: Any
    is_float32: bool


class _HasLabelsError(Exception):
    """Ends the reading of a table as numbers."""


def is_dask(data: object) -> bool:
    """Tell whether the data are lazy. An xarray has Dask's methods even when it is in memory."""
    dask = sys.modules.get("dask") if hasattr(type(data), "__dask_graph__") else None
    return dask is not None and bool(dask.is_dask_collection(data))


def refuse_dask(**inputs: object) -> None:
    """Raise if an input is a Dask collection, which must not be loaded into memory unasked."""
    for role, data in inputs.items():
        if is_dask(data):
            raise TypeError(
                f"{role} is a Dask collection, which is not supported here. Call .compute() on "
                "it if it fits in memory."
            )


def take_rows(X: Any, positions: Indices) -> Any:
    """Return some rows of the user's table, as the same kind of table."""
    if isinstance(X, pd.DataFrame):
        return X.iloc[positions]
    if (frame := as_frame(X)) is not None:
        return frame[positions].to_native()
    if hasattr(X, "tocsr"):
        return X.tocsr()[positions]
    return X[positions] if hasattr(X, "shape") else [X[i] for i in positions]


def as_frame(data: Any) -> nw.DataFrame[Any] | None:
    """Return a Polars or Arrow frame as narwhals sees it, and None for anything else."""
    if hasattr(data, "column_names") and hasattr(data, "__arrow_c_stream__"):
        return nw.from_arrow(data, backend="pyarrow")  # from_native takes no record batch
    return nw.from_native(data) if nw.dependencies.is_polars_dataframe(data) else None


def is_frame(data: Any) -> bool:
    return isinstance(data, pd.DataFrame) or as_frame(data) is not None


def refuse_lazy(data: object, role: str) -> None:
    refuse_dask(**{role: data})
    if hasattr(type(data), "collect"):
        raise TypeError(f"{role} is a lazy frame. Call .collect() on it first.")


def read_unless_labels(X: Any, min_rows: int = 1) -> NumericTable | None:
    """Read X as `read_table` does, or return None if a column holds text or categories."""
    try:
        return read_table(X, min_rows=min_rows, stop_at_labels=True)
    except _HasLabelsError:
        return None


def read_table(
    data: Any,
    role: str = "X",
    min_rows: int = 1,
    to_predict: bool = False,
    stop_at_labels: bool = False,
) -> NumericTable:
    """Check the shape and the dtypes. NaN and infinity are found later, in the cross-products."""
    reader = _Reader(role, to_predict, stop_at_labels)
    if isinstance(data, np.ndarray):
        numeric = reader.read_array(data)
    elif isinstance(data, pd.DataFrame):
        numeric = reader.read_pandas(data)
    elif nw.dependencies.is_polars_dataframe(data):
        numeric = reader.read_polars(data)
    else:
        refuse_lazy(data, role)
        frame = as_frame(data)
        numeric = reader.read_array(data) if frame is None else reader.read_narwhals(frame)
    shape = numeric.table.shape
    if shape[0] < min_rows or not shape[1]:
        lacking = "sample(s)" if shape[0] < min_rows else "feature(s)"
        raise ValueError(
            f"Found {role} with 0 {lacking} (shape={shape}) while a minimum of 1 is required."
        )
    return numeric


class _Reader(NamedTuple):
    """Converts each library's numeric columns in bulk, and any other column by `_parse`."""

    role: str
    to_predict: bool
    stop_at_labels: bool

    def read_array(self, data: Any) -> NumericTable:
        if isinstance(data, np.ma.MaskedArray):
            data = np.ma.filled(data.astype(np.result_type(data.dtype, np.float32)), np.nan)
        if not (type(data) is np.ndarray and data.ndim == 2 and is_numpy_number(data.dtype)):
            data = check_array(
                data,
                accept_sparse="csr" if self.role == "X" else False,
                dtype=None,
                ensure_all_finite=False,
                ensure_min_samples=0,
                ensure_min_features=0,
                input_name=self.role,
            )
        is_dense = isinstance(data, np.ndarray)
        if is_dense and not is_numpy_number(data.dtype):
            columns = [
                self._parse(pd.Series(c), feature_name(None, j)) for j, c in enumerate(data.T)
            ]
            data = np.array(columns).reshape(data.shape[::-1]).T
        table = DenseTable(data) if is_dense else self._sparse_table(data)
        epsilon = filled(data.shape[1], epsilon_of(data.dtype))
        return NumericTable(table, epsilon, None, data.dtype == np.float32)

    def read_pandas(self, frame: pd.DataFrame) -> NumericTable:
        """Read pandas directly: narwhals is too slow for one row, and knows no sparse dtypes."""
        labels = frame.columns.tolist()
        dtypes = frame.dtypes.tolist()
        names = self._names(labels)
        plain = {dtype: numpy_dtype(dtype) for dtype in set(dtypes)}
        if any(dtype is None for dtype in plain.values()):
            frame = frame.copy(deep=False)
            for j, dtype in enumerate(dtypes):
                if plain[dtype] is None:
                    frame.isetitem(j, self._parse(frame.iloc[:, j], labels[j]))
        numpy_dtypes = [_FLOAT64 if plain[dtype] is None else plain[dtype] for dtype in dtypes]

        table: Table
        if plain and all(map(_is_sparse, plain)):
            # pandas would mix booleans with numbers as objects, which SciPy refuses.
            alike = frame if len(plain) == 1 else frame.astype(pd.SparseDtype(_FLOAT64, 0))
            table = self._sparse_table(alike.sparse.to_coo())  # type: ignore[attr-defined]
        elif _is_large(frame.shape) and not _is_one_array(frame):
            table = ColumnTable(
                [_pandas_column(column) for _, column in frame.items()], frame.shape
            )
        elif all(isinstance(dtype, np.dtype) for dtype in plain):
            table = DenseTable(frame.to_numpy(None if len(plain) == 1 else _FLOAT64))
        else:
            table = DenseTable(frame.to_numpy(_FLOAT64, na_value=np.nan))
        return _with_precision(table, numpy_dtypes, names)

    def read_polars(self, frame: Any) -> NumericTable:
        """Convert a small numeric frame in one call: narwhals would double `predict`'s time."""
        dtypes = [numpy_dtype(dtype) for dtype in frame.dtypes]
        if _is_large(frame.shape) or not dtypes or any(dtype is None for dtype in dtypes):
            return self.read_narwhals(nw.from_native(frame))
        table = DenseTable(frame.to_numpy().astype(_FLOAT64, copy=False))
        return _with_precision(table, dtypes, self._names(frame.columns))

    def read_narwhals(self, frame: nw.DataFrame[Any]) -> NumericTable:
        columns = [self._narwhals_column(column) for column in frame.iter_columns()]
        dtypes = [(c[:0].to_numpy() if isinstance(c, nw.Series) else c).dtype for c in columns]
        table = ColumnTable(columns, frame.shape)
        names = self._names(frame.columns)
        return _with_precision(table if _is_large(frame.shape) else table[:], dtypes, names)

    def _narwhals_column(self, column: Any) -> Any:
        """Return an array, or the column itself if NumPy would have to copy its chunks."""
        if not (column.dtype.is_numeric() or column.dtype == nw.Boolean):
            return self._parse(column, column.name)
        if is_beyond_numpy(column):
            column = column.cast(nw.Float64)
        native = column.to_native()
        n_chunks = native.n_chunks() if column.implementation.is_polars() else native.num_chunks
        return native.to_numpy() if n_chunks == 1 else column

    def _parse(self, column: Any, name: object) -> Array:
        """Convert a pandas or narwhals series whose dtype is not numeric."""
        if self.stop_at_labels and holds_labels(column):
            raise _HasLabelsError
        series = column if isinstance(column, pd.Series) else pd.Series(column.to_list())
        return parse_numbers(series, self.role, name)

    def _sparse_table(self, data: Any) -> Table:
        matrix = sparse.csr_array(data)
        # The product in `predict` sums duplicate entries itself, but only as a 64-bit dtype would.
        is_summed_later = self.to_predict and matrix.dtype.itemsize == 8
        if not (is_summed_later or matrix.has_canonical_format):
            matrix = matrix.copy()  # SciPy sorts and sums in place
            matrix.sum_duplicates()
        return SparseTable(matrix)

    def _names(self, labels: Sequence[object]) -> Array | None:
        return feature_names(labels) if self.role == "X" else None


def feature_names(labels: Sequence[object]) -> Array | None:
    """Return the labels if they are names, which by scikit-learn's rule means all strings."""
    is_text = [isinstance(label, str) for label in labels]
    if not any(is_text):
        return None
    if not all(is_text):
        raise TypeError(
            "Feature names are only supported if all input features have string names, but "
            f"column {labels[is_text.index(False)]!r} has not. Use "
            "X.columns = X.columns.astype(str)."
        )
    if len(set(labels)) < len(labels):
        repeated = Counter(labels).most_common(1)[0][0]
        raise ValueError(f"X has more than one column named {repeated!r}. Rename or drop one.")
    return np.array(labels, dtype=object)


class ColumnTable(ColumnStore):
    """A tall frame's columns, joined one block of rows at a time."""

    def __init__(self, columns: list[Any], shape: tuple[int, int]) -> None:
        self._columns = columns
        self.shape = shape

    def select(self, columns: Indices) -> ColumnTable:
        return ColumnTable([self._columns[j] for j in columns], (self.shape[0], len(columns)))

    def copy_rows(self, index: slice | Indices, shift: Array | None, out: Array) -> None:
        for j, column in enumerate(self._columns):
            if isinstance(column, np.ndarray):
                values = column[index]
            elif isinstance(column, nw.Series):
                # narwhals takes ten times as long to slice as the frame's own library.
                source = column.to_native() if isinstance(index, slice) else column
                values = source[index].to_numpy()
            else:
                values = column[index].to_numpy(_FLOAT64, na_value=np.nan)
            if shift is None or values.dtype != _FLOAT64:
                out[:, j] = values
                values = out[:, j]
            if shift is not None:
                np.subtract(values, shift[j], out=out[:, j])


def _with_precision(table: Table, dtypes: list[Any], names: Array | None) -> NumericTable:
    """Attach what the columns' original dtypes say about their rounding."""
    epsilons = {dtype: epsilon_of(dtype) for dtype in set(dtypes)}
    is_float32 = bool(dtypes) and np.result_type(*epsilons) == np.float32
    return NumericTable(table, np.array([epsilons[dtype] for dtype in dtypes]), names, is_float32)


def _is_large(shape: tuple[int, int]) -> bool:
    return shape[0] * shape[1] > _LARGE_FRAME_CELLS and shape[0] > _TALL_FRAME_RATIO * shape[1]


def _is_one_array(frame: pd.DataFrame) -> bool:
    """Tell whether `to_numpy` would give a view."""
    head = frame.iloc[:2]
    return np.may_share_memory(head.to_numpy(), head.iloc[:, 0].to_numpy())


def _is_sparse(dtype: Any) -> bool:
    """Tell whether a pandas dtype holds numbers and leaves out the zeros."""
    is_numeric = isinstance(dtype, pd.SparseDtype) and numpy_dtype(dtype) is not None
    return is_numeric and dtype.fill_value is not pd.NA and dtype.fill_value == 0


def _pandas_column(column: pd.Series[Any]) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def row_labels(X: Any, y: Any = None, positions: Indices | None = None) -> pd.Index[Any] | None:
    """Return the labels of all rows, or of those at `positions`. None stands for 0, 1, 2, ..."""
    index = next((d.index for d in (X, y) if isinstance(d, pd.DataFrame | pd.Series)), None)
    if positions is None:
        return index
    return pd.Index(positions) if index is None else index[positions]
