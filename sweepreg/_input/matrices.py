"""Arrays, sparse matrices and data frames as numeric tables, without copying large ones."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from sweepreg._numerics import EPSILON, Array, Indices, filled
from sweepreg._reduce import ColumnStore, Table, feature_name

LABEL_DTYPES = (nw.String, nw.Categorical, nw.Enum)

_NUMERIC = "fiub"
_FLOAT64 = np.dtype(np.float64)
# A frame that is smaller, or less tall, is cheaper to copy than to read column by column.
_LARGE_FRAME_CELLS = 200_000
_TALL_FRAME_RATIO = 20
# Any mixture of these Polars dtypes has a common dtype that NumPy knows.
_POLARS_DTYPES = {"Boolean": np.dtype(bool)} | {
    name: np.dtype(name.lower())
    for name in ("Float64", "Float32", "Int64", "Int32", "Int16", "Int8", "UInt32", "UInt8")
}


class NumericTable(NamedTuple):
    """A table of numbers, with what its original dtypes and labels told."""

    table: Table
    epsilon: Array
    """The machine epsilon of each column's own dtype."""
    names: Any
    is_float32: bool


class _HasLabelsError(Exception):
    """Ends the reading of a table as numbers."""


_Parser: TypeAlias = Callable[["pd.Series[Any]", str, object], Array]


def is_dask(data: object) -> bool:
    """Tell whether the data are lazy. An xarray has Dask's methods even when it is in memory."""
    dask = sys.modules.get("dask") if hasattr(type(data), "__dask_graph__") else None
    return dask is not None and bool(dask.is_dask_collection(data))


def refuse_dask(**inputs: object) -> None:
    """Nothing pulls a Dask collection into memory unasked."""
    for role, data in inputs.items():
        if is_dask(data):
            raise TypeError(
                f"{role} is a Dask collection, which is not supported here. Call .compute() on "
                "it if it fits in memory."
            )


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
    """Return None if any column holds text or categories. Numbers pay nothing for the question."""
    try:
        return read_table(X, min_rows=min_rows, parse=_parse_unless_labels)
    except _HasLabelsError:
        return None


def _parse_unless_labels(column: pd.Series[Any], role: str, name: object) -> Array:
    if isinstance(column.dtype, pd.CategoricalDtype) or holds_text(column):
        raise _HasLabelsError
    return parse_numbers(column, role, name)


def holds_text(column: pd.Series[Any]) -> bool:
    if column.dtype == object:
        return any(isinstance(value, str) for value in column.to_numpy())
    is_arrow_text = str(column.dtype).startswith(("dictionary", "string_view"))
    return is_arrow_text or pd.api.types.is_string_dtype(column.dtype)


def read_table(
    data: Any,
    role: str = "X",
    min_rows: int = 1,
    to_predict: bool = False,
    parse: _Parser | None = None,
) -> NumericTable:
    """Check the shape and the dtypes. NaN and infinity are found later, in the cross-products."""
    parse = parse or parse_numbers
    if isinstance(data, np.ndarray):
        numeric = _read_array(data, role, parse)
    elif isinstance(data, pd.DataFrame):
        numeric = _read_pandas(data, role, parse)
    elif nw.dependencies.is_polars_dataframe(data):
        numeric = _read_polars(data, role, parse)
    else:
        refuse_lazy(data, role)
        frame = as_frame(data)
        numeric = (
            _read_array(data, role, parse) if frame is None else _read_frame(frame, role, parse)
        )
    if isinstance(table := numeric.table, sparse.csr_array):
        # The product in `predict` sums duplicate entries itself, but only as a 64-bit dtype would.
        is_summed_later = to_predict and table.dtype.itemsize == 8
        if not (is_summed_later or table.has_canonical_format):
            table = table.copy()  # SciPy sorts and sums in place
            table.sum_duplicates()
            numeric = numeric._replace(table=table)
    shape = numeric.table.shape
    if shape[0] < min_rows or not shape[1]:
        lacking = "sample(s)" if shape[0] < min_rows else "feature(s)"
        raise ValueError(
            f"Found {role} with 0 {lacking} (shape={shape}) while a minimum of 1 is required."
        )
    return numeric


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


def _read_array(data: Any, role: str, parse: _Parser) -> NumericTable:
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(np.result_type(data.dtype, np.float32)), np.nan)
    if not (type(data) is np.ndarray and data.ndim == 2 and data.dtype.kind in _NUMERIC):
        data = check_array(
            data,
            accept_sparse="csr" if role == "X" else False,
            dtype=None,
            ensure_all_finite=False,
            ensure_min_samples=0,
            ensure_min_features=0,
            input_name=role,
        )
    if not isinstance(data, np.ndarray):
        data = sparse.csr_array(data)
    elif data.dtype.kind not in _NUMERIC:
        columns = [parse(pd.Series(c), role, feature_name(None, j)) for j, c in enumerate(data.T)]
        data = np.array(columns).reshape(data.shape[::-1]).T
    epsilon = filled(data.shape[1], epsilon_of(data.dtype))
    return NumericTable(data, epsilon, None, data.dtype == np.float32)


def _read_pandas(frame: pd.DataFrame, role: str, parse: _Parser) -> NumericTable:
    """Read pandas directly: narwhals is too slow for one row, and knows no sparse dtypes."""
    labels = frame.columns.tolist()
    dtypes = frame.dtypes.tolist()
    names = feature_names(labels) if role == "X" else None
    plain = {dtype: _numpy_dtype(dtype) for dtype in set(dtypes)}
    if any(dtype is None for dtype in plain.values()):
        frame = frame.copy(deep=False)
        for j, dtype in enumerate(dtypes):
            if plain[dtype] is None:
                frame.isetitem(j, parse(frame.iloc[:, j], role, labels[j]))
    numpy_dtypes = [_FLOAT64 if plain[dtype] is None else plain[dtype] for dtype in dtypes]

    table: Table
    if plain and all(map(_is_sparse, plain)):
        # pandas would mix booleans with numbers as objects, which SciPy refuses.
        alike = frame if len(plain) == 1 else frame.astype(pd.SparseDtype(_FLOAT64, 0))
        table = sparse.csr_array(alike.sparse.to_coo())  # type: ignore[attr-defined]
    elif _is_large(frame.shape) and not _is_one_array(frame):
        table = Columns([_pandas_column(column) for _, column in frame.items()], frame.shape)
    elif all(isinstance(dtype, np.dtype) for dtype in plain):
        table = frame.to_numpy(None if len(plain) == 1 else _FLOAT64)
    else:
        table = frame.to_numpy(_FLOAT64, na_value=np.nan)
    return _with_precision(table, numpy_dtypes, names)


def _read_polars(frame: Any, role: str, parse: _Parser) -> NumericTable:
    """Convert a small numeric frame in one call: narwhals would double the time of `predict`."""
    dtypes = [_POLARS_DTYPES.get(type(dtype).__name__) for dtype in frame.dtypes]
    if _is_large(frame.shape) or not dtypes or any(dtype is None for dtype in dtypes):
        return _read_frame(nw.from_native(frame), role, parse)
    table = frame.to_numpy().astype(_FLOAT64, copy=False)
    return _with_precision(table, dtypes, feature_names(frame.columns) if role == "X" else None)


def _read_frame(frame: nw.DataFrame[Any], role: str, parse: _Parser) -> NumericTable:
    columns = [_frame_column(column, role, parse) for column in frame.iter_columns()]
    dtypes = [(c[:0].to_numpy() if isinstance(c, nw.Series) else c).dtype for c in columns]
    table = Columns(columns, frame.shape)
    names = feature_names(frame.columns) if role == "X" else None
    return _with_precision(table if _is_large(frame.shape) else table[:], dtypes, names)


class Columns(ColumnStore):
    """A tall frame's columns, joined one block of rows at a time."""

    def __init__(self, columns: list[Any], shape: tuple[int, int]) -> None:
        self._columns = columns
        self.shape = shape

    def select(self, columns: Indices) -> Columns:
        return Columns([self._columns[j] for j in columns], (self.shape[0], len(columns)))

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
    epsilons = {dtype: epsilon_of(dtype) for dtype in set(dtypes)}
    is_float32 = bool(dtypes) and np.result_type(*epsilons) == np.float32
    return NumericTable(table, np.array([epsilons[dtype] for dtype in dtypes]), names, is_float32)


def _is_large(shape: tuple[int, int]) -> bool:
    return shape[0] * shape[1] > _LARGE_FRAME_CELLS and shape[0] > _TALL_FRAME_RATIO * shape[1]


def _is_one_array(frame: pd.DataFrame) -> bool:
    """Tell whether `to_numpy` would give a view."""
    head = frame.iloc[:2]
    return np.may_share_memory(head.to_numpy(), head.iloc[:, 0].to_numpy())


def _frame_column(column: Any, role: str, parse: _Parser) -> Any:
    """Return an array, or the column itself if it has several chunks, which NumPy would copy."""
    dtype = column.dtype
    if not (dtype.is_numeric() or dtype == nw.Boolean):
        if dtype in LABEL_DTYPES:
            parse(pd.Series([], dtype="category"), role, column.name)  # may spare the conversion
        return parse(pd.Series(column.to_list()), role, column.name)
    column = within_numpy(column)
    native = column.to_native()
    n_chunks = native.n_chunks() if column.implementation.is_polars() else native.num_chunks
    return native.to_numpy() if n_chunks == 1 else column


def is_beyond_numpy(column: Any) -> bool:
    """Tell whether a narwhals column holds numbers that NumPy has no dtype for."""
    return column.dtype.base_type() in (nw.Decimal, nw.Int128, nw.UInt128)


def within_numpy(column: Any) -> Any:
    return column.cast(nw.Float64) if is_beyond_numpy(column) else column


def _is_sparse(dtype: Any) -> bool:
    """Tell whether a pandas dtype holds numbers and leaves out the zeros."""
    is_numeric = isinstance(dtype, pd.SparseDtype) and _numpy_dtype(dtype) is not None
    return is_numeric and dtype.fill_value is not pd.NA and dtype.fill_value == 0


def _pandas_column(column: pd.Series[Any]) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _numpy_dtype(dtype: Any) -> np.dtype[Any] | None:
    """Return the NumPy dtype behind a numeric one, and None for any other."""
    plain = getattr(
        dtype, "numpy_dtype", dtype.subtype if isinstance(dtype, pd.SparseDtype) else dtype
    )
    return plain if isinstance(plain, np.dtype) and plain.kind in _NUMERIC else None


@cache
def epsilon_of(dtype: np.dtype[Any]) -> float:
    return max(float(np.finfo(dtype).eps), EPSILON) if dtype.kind == "f" else EPSILON


def parse_numbers(
    column: pd.Series[Any], role: str, name: object, position: Callable[[int], int] = int
) -> Array:
    """Convert numbers held as objects or text, and refuse anything else."""
    label = f"Column {name!r} of X" if role == "X" else f"Input {role}"
    values = column.to_numpy(object, na_value=np.nan)
    kind = pd.api.types.infer_dtype(values)
    if kind == "interval":
        raise ValueError(f"{label} holds intervals. As a factor, list it in categorical_features.")
    if column.dtype.kind in "mM" or kind.startswith(("date", "time", "period")):
        raise ValueError(
            f"{label} holds dates or times. Convert it to a number, such as the days since a "
            "start: (column - start) / pd.Timedelta(days=1), or for a duration column.dt.days."
            + (" If it is a factor, list it in categorical_features." if role == "X" else "")
        )
    if kind == "complex":
        raise ValueError(f"Complex data not supported. {label} holds complex numbers.")
    numbers = np.empty(len(values))
    try:
        numbers[:] = values
    except (TypeError, ValueError):
        for row, value in enumerate(values):
            try:
                float(value)
            except TypeError as error:
                raise TypeError(f"{label} holds {value!r}: {error}.") from None
            except ValueError:
                raise ValueError(
                    f"{label} holds text: {value!r} at row position {position(row)}, where the "
                    "model needs a number. For numbers saved as text, see the decimal, thousands "
                    "and na_values options of read_csv."
                ) from None
        raise
    return numbers


def row_labels(X: Any, y: Any = None, positions: Indices | None = None) -> pd.Index[Any] | None:
    """Return the labels of all rows, or of those at `positions`. None stands for 0, 1, 2, ..."""
    index = next((d.index for d in (X, y) if isinstance(d, pd.DataFrame | pd.Series)), None)
    if positions is None:
        return index
    return pd.Index(positions) if index is None else index[positions]
