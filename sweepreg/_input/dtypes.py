"""What a column holds, whichever library made it: numbers, labels, or something else."""

from __future__ import annotations

from collections.abc import Callable
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from sweepreg._input.levels import Labels, as_levels
from sweepreg._numerics import EPSILON, Array

NUMERIC_KINDS = "fiub"
LABEL_DTYPES = (nw.String, nw.Categorical, nw.Enum)

# Any mixture of these has a common Polars dtype that NumPy knows.
_POLARS_DTYPES = {"Boolean": np.dtype(bool)} | {
    name: np.dtype(name.lower())
    for name in ("Float64", "Float32", "Int64", "Int32", "Int16", "Int8", "UInt32", "UInt8")
}


def numpy_dtype(dtype: Any) -> np.dtype[Any] | None:
    """Return the NumPy dtype behind a plainly numeric one of NumPy, pandas or Polars, or None."""
    if (of_polars := _POLARS_DTYPES.get(type(dtype).__name__)) is not None:
        return of_polars
    if isinstance(dtype, pd.SparseDtype):
        dtype = dtype.subtype
    dtype = getattr(dtype, "numpy_dtype", dtype)
    return dtype if is_numpy_number(dtype) else None


def is_numpy_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in NUMERIC_KINDS


def is_beyond_numpy(column: nw.Series[Any]) -> bool:
    """Tell whether a column holds numbers that NumPy has no dtype for."""
    return column.dtype.base_type() in (nw.Decimal, nw.Int128, nw.UInt128)


@cache
def epsilon_of(dtype: np.dtype[Any]) -> float:
    return max(float(np.finfo(dtype).eps), EPSILON) if dtype.kind == "f" else EPSILON


def holds_labels(column: Any) -> bool:
    """Tell whether a pandas or narwhals series holds text or categories."""
    dtype = column.dtype
    if isinstance(column, nw.Series):
        return dtype in LABEL_DTYPES or holds_labels(pd.Series(column.to_list()))
    if dtype == np.object_:
        return any(isinstance(value, str) for value in column.to_numpy())
    is_coded = isinstance(dtype, pd.CategoricalDtype) or _needs_arrow(dtype)
    return is_coded or pd.api.types.is_string_dtype(dtype)


def _needs_arrow(dtype: Any) -> bool:
    """Tell whether a pandas dtype holds labels in a form that pandas cannot factorize."""
    return isinstance(dtype, pd.ArrowDtype) and str(dtype).startswith(("dictionary", "string_view"))


class LongNumbers(NamedTuple):
    """Decimals or 128-bit integers. As numbers they are rounded, and as labels they are exact."""

    rounded: Array
    column: nw.Series[Any]


def read_column(column: Any) -> Any:
    """Read a NumPy vector, or a pandas or narwhals series.

    Return an array of numbers, `Labels` or `LongNumbers`. Anything else, such as dates or
    integers with missing values, comes as a pandas series.
    """
    if not isinstance(column, np.ndarray):
        return _from_pandas(column) if isinstance(column, pd.Series) else _from_narwhals(column)
    if is_numpy_number(column.dtype):
        return column
    return _from_pandas(pd.Series(column, dtype=object if column.dtype.kind in "OUT" else None))


def read_labels(column: Any) -> Labels:
    """Read a NumPy vector, or a pandas or narwhals series, as labels."""
    return as_labels(read_column(column))


def as_labels(column: Any) -> Labels:
    """Return the labels of a column that `read_column` has read."""
    if isinstance(column, LongNumbers):
        digits = read_column(column.column.cast(nw.String))
        return Labels.of_distinct(digits.codes, np.array([*map(Decimal, digits.values)], object))
    return column if isinstance(column, Labels) else Labels.of(column)


def _from_pandas(column: pd.Series[Any]) -> Any:
    dtype = column.dtype
    if is_numpy_number(dtype):
        return column.to_numpy()
    if dtype.kind == "f":
        return column.to_numpy(getattr(dtype, "numpy_dtype", np.float64), na_value=np.nan)
    if isinstance(dtype, pd.CategoricalDtype):
        return Labels.of(column)
    if _needs_arrow(dtype):
        return _from_arrow(column.array.__arrow_array__())
    if not holds_labels(column):
        return column
    labels = Labels.of(column.to_numpy() if dtype == np.object_ else column.array)
    return labels._replace(is_text=True)


def _from_narwhals(column: nw.Series[Any]) -> Any:
    dtype = column.dtype
    if dtype.is_nested():
        raise ValueError(f"Column {column.name!r} of X holds lists or structs. Cast it to text.")
    if is_beyond_numpy(column):
        return LongNumbers(column.cast(nw.Float64).to_numpy(), column)
    if (dtype.is_integer() or dtype == nw.Boolean) and column.null_count():
        # As floats, large identifiers would run together.
        values = column.fill_null(False if dtype == nw.Boolean else 0).to_numpy()
        return pd.Series(pd.array(values)).mask(column.is_null().to_numpy())
    if not column.implementation.is_polars():
        return _from_arrow(column.to_native())
    if getattr(dtype, "time_zone", None):
        return pd.Series(column.to_list())
    if dtype not in LABEL_DTYPES:
        return read_column(column.to_numpy())
    if not isinstance(dtype, nw.Enum):
        column = column.cast(nw.String)
        column = column.cast(nw.Enum(column.unique().drop_nulls().to_list()))
    values = as_levels(np.array(column.dtype.categories, dtype=object))  # type: ignore[attr-defined]
    codes = nw.from_native(column.to_native().to_physical(), series_only=True).cast(nw.Int32)
    labels = Labels(codes.fill_null(-1).to_numpy(), values, is_text=dtype == nw.String)
    return labels.as_ordered(True) if isinstance(dtype, nw.Enum) else labels


def _from_arrow(column: Any) -> Any:
    pa = nw.dependencies.get_pyarrow()
    if pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string())  # few of Arrow's functions take views
    if not pa.types.is_dictionary(column.type):
        return _from_pandas(column.to_pandas())
    # pandas may refuse a dictionary that has a null, a repeated value or unsigned indices.
    chunks = column.chunks or [pa.array([], column.type)]
    values = pa.chunked_array([chunk.dictionary for chunk in chunks])
    if pa.types.is_string_view(values.type):
        values = values.cast(pa.large_string())
    entries = Labels.of(values.to_pandas(integer_object_nulls=True))
    codes = []
    start = 0
    for chunk in chunks:
        own = np.append(entries.codes[start : start + len(chunk.dictionary)], -1)
        codes.append(own.take(chunk.indices.cast("int64").fill_null(-1).to_numpy()))
        start += len(chunk.dictionary)
    labels = entries._replace(codes=np.concatenate(codes))
    # An unordered dictionary is in order of appearance, which nobody declared.
    return labels.as_ordered(True) if column.type.ordered else labels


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
