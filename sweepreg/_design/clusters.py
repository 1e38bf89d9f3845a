"""Cluster labels as integer codes."""

import re
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from sweepreg._design.arguments import as_list, suggestion
from sweepreg._design.frames import read_labels
from sweepreg._design.tables import as_frame, refuse_dask
from sweepreg._design.training import names_of, warn_if_reordered
from sweepreg._numerics import Indices
from sweepreg._reduce import Rows

_MOST_CLUSTERINGS = 2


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
