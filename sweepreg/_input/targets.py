"""What comes with X, a value for each row: targets, weights and cluster labels."""

import numbers
import re
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from sweepreg._input.arguments import as_list, suggestion
from sweepreg._input.dtypes import is_numpy_number, read_labels
from sweepreg._input.matrices import as_frame, is_dask, is_frame, read_table, refuse_dask
from sweepreg._numerics import Array, Indices
from sweepreg._reduce import Rows
from sweepreg._warning import warn

_MOST_CLUSTERINGS = 2


def read_targets(y: Any, n_rows: int, role: str = "y") -> tuple[Array, bool]:
    """Return y with two dimensions, and whether it came with one."""
    if type(y) is np.ndarray and y.shape == (n_rows,) and y.dtype.kind == "f":
        return y[:, None], True
    if isinstance(y, str):
        hint = f"formula='{y} ~ .'" if role == "y" else f"X[{y!r}]"
        raise TypeError(f"{role} must hold values, not the name of a column. Pass {hint}.")
    if isinstance(y, pd.Series) and is_numpy_number(y.dtype):
        y = y.to_numpy()
    elif not (isinstance(y, pd.Series | pd.DataFrame | np.ma.MaskedArray) or _is_other_table(y)):
        y = np.asarray(y)
    refuse_dask(**{role: y})
    if is_vector := len(y.shape) == 1:
        y = y.to_frame() if isinstance(y, pd.Series) else y[:, None]
    targets = read_table(y, role, min_rows=0).table.toarray()
    if len(targets) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows:,} rows "
            f"and {role} has {len(targets):,}. Drop the same rows from both."
        )
    return targets, is_vector


def names_of(values: Any) -> list[str] | None:
    """Return the name of a series, or those of a frame's columns, if they are text."""
    if isinstance(values, np.ndarray):
        return None
    names: list[Any] = (
        _column_names(values) if is_frame(values) else [getattr(values, "name", None)]
    )
    return names if all(isinstance(name, str) and name for name in names) else None


def _is_other_table(y: Any) -> bool:
    return is_dask(y) or sparse.issparse(y) or as_frame(y) is not None


def is_scalar(value: object) -> bool:
    return isinstance(value, numbers.Real) or (isinstance(value, np.ndarray) and not value.ndim)


def read_weights(sample_weight: Any, n_rows: int, allow_nan: bool = False) -> Array | None:
    """Return a non-negative, finite weight for each row, or None if there are no weights."""
    if sample_weight is None:
        return None
    if is_scalar(sample_weight):
        sample_weight = np.broadcast_to(float(sample_weight), n_rows)
    column, is_vector = read_targets(sample_weight, n_rows, "sample_weight")
    if not is_vector:
        raise ValueError(f"sample_weight must have one dimension, but has shape {column.shape}.")
    weights = column[:, 0]
    known = np.where(np.isnan(weights), 0, weights) if allow_nan else weights
    if not (known.min(initial=0) >= 0 and known.max(initial=0) < np.inf):
        row = int(np.argmin((known >= 0) & np.isfinite(known)))
        fault = "Negative values" if weights[row] < 0 else "NaN and infinity"
        raise ValueError(
            f"{fault} are not allowed in sample_weight, which has {weights[row]} at row position "
            f"{row}. A weight of 0 leaves a row out."
        )
    return weights


def zero_weights_error() -> ValueError:
    return ValueError("There is nothing to fit: no rows, or every sample weight is zero.")


def warn_if_reordered(X: Any, **others: Any) -> None:
    """Warn if pandas inputs have X's index in another order, since rows pair by position."""
    if not isinstance(X, pd.DataFrame):
        return
    for name, other in others.items():
        if isinstance(other, pd.Series | pd.DataFrame) and not X.index.equals(other.index):
            ours = X.index.to_flat_index()
            theirs = other.index.to_flat_index()
            if ours.isin(theirs).all() and theirs.isin(ours).all():
                warn(
                    f"X and {name} have the same index labels in a different order. Rows are "
                    f"paired by position; to pair them by label, pass {name}.loc[X.index].",
                )


def cluster_codes(clusters: Any, X: Any, rows: Rows) -> dict[str, Indices]:
    """Return the rows' codes in one or two clusterings, given as labels or as columns of X."""
    refuse_dask(clusters=clusters)
    n_given = len(rows)
    if rows.positions is not None:
        n_given = X.shape[0] if hasattr(X, "shape") else len(X)
    if _are_names(clusters, X, n_given):
        names = as_list(clusters)
        _check_count(len(names))
        codes = [_named_codes(X, name) for name in names]
    else:
        warn_if_reordered(X, clusters=clusters)
        columns = _columns(clusters)
        if columns and len(columns[0]) != n_given:
            raise ValueError(
                f"clusters must have a label for each of the {n_given:,} rows, but has "
                f"{len(columns[0]):,}."
            )
        _check_count(len(columns))
        names = names_of(clusters) or []
        codes = [_codes(column) for column in columns]
    chosen = slice(None) if rows.positions is None else rows.positions
    codes = [own[chosen] for own in codes]
    missing = np.min(codes, axis=0) < 0
    if (missing := missing if rows.weights is None else missing & (rows.weights > 0)).any():
        row = np.arange(n_given)[chosen][missing.argmax()]
        raise ValueError(
            f"clusters has a missing label, first at row position {row}. "
            "The model was fitted on that row: give it a label, or fit again without it."
        )
    if len(set(names)) != len(codes):
        names = ["clusters"] if len(codes) == 1 else ["first clusters", "second clusters"]
    return dict(zip(names, codes, strict=True))


def _are_names(clusters: Any, X: Any, n_rows: int) -> bool:
    """Tell names of columns from a label for each row."""
    if not isinstance(clusters, list | tuple) or len(clusters) == n_rows:
        return isinstance(clusters, str)
    if any(np.ndim(item) and len(item) == n_rows for item in clusters):
        raise ValueError(
            "clusters is a list of whole columns. Pass their names, or a table that holds them."
        )
    known = _column_names(X)
    is_short = len(clusters) <= _MOST_CLUSTERINGS
    return is_short or any(isinstance(item, str) and item in known for item in clusters)


def _check_count(count: int) -> None:
    if not 1 <= count <= _MOST_CLUSTERINGS:
        raise ValueError(
            f"clusters must give one or two clusterings, but gives {count}. One that lies within "
            "another, as firms do within industries, adds nothing and can be left out."
        )


def _column_names(X: Any) -> list[Any]:
    frame = as_frame(X)
    return list(getattr(X if frame is None else frame, "columns", ()))


def _named_codes(X: Any, name: Any) -> Indices:
    """Read a column of X, or a combination such as `state:year`."""
    known = _column_names(X)
    parts = [name] if not isinstance(name, str) or name in known else re.split(r"\s*[:^]\s*", name)
    for part in parts:
        if not (isinstance(part, str) and part in known):
            raise ValueError(
                f"clusters must be a label for each row, or names of columns of X, not {part!r}."
                + suggestion(str(part), [*map(str, known)])
            )
    table = X if (frame := as_frame(X)) is None else frame
    codes = _codes(table[parts[0]])
    for own in (_codes(table[part]) for part in parts[1:]):
        pairs = pd.factorize(codes * (own.max() + 1) + own)[0]
        codes = np.where((codes < 0) | (own < 0), -1, pairs)
    return codes


def _codes(column: Any) -> Indices:
    return read_labels(column).merged().codes.astype(np.intp, copy=False)


def _columns(labels: Any) -> list[Any]:
    """Return each clustering's column in its own dtype, since a common one could merge labels."""
    if isinstance(labels, list | tuple):
        labels = np.array(labels, dtype=object)
    elif isinstance(labels, pd.Index | pd.api.extensions.ExtensionArray):
        labels = pd.Series(labels)
    elif (pa := nw.dependencies.get_pyarrow()) and isinstance(labels, pa.Array):
        labels = pa.chunked_array([labels])
    if isinstance(labels, pd.Series):
        return [labels]
    if isinstance(labels, pd.DataFrame):
        return [column for _, column in labels.items()]
    if not isinstance(labels, np.ndarray):
        if (frame := as_frame(labels)) is not None:
            return list(frame.iter_columns())
        if nw.dependencies.is_into_series(labels):
            return [nw.from_native(labels, series_only=True)]
    array = np.atleast_1d(np.asarray(labels))
    return list(array.reshape(len(array), -1).T)
