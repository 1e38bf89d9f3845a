"""Cluster labels as integer codes."""

import re
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from sweepreg._design.arguments import as_list, suggestion
from sweepreg._design.factors import Labels
from sweepreg._design.tables import as_frame, refuse_dask
from sweepreg._design.training import names_of, warn_if_reordered
from sweepreg._numerics import Array, Indices
from sweepreg._reduce import Rows


def cluster_codes(clusters: Any, X: Any, rows: Rows) -> dict[str, Indices]:
    """Return the rows' codes in one or two clusterings, given as labels or as columns of X."""
    refuse_dask(clusters=clusters)
    n_given = len(rows)
    if rows.positions is not None:
        n_given = X.shape[0] if hasattr(X, "shape") else len(X)
    is_short_list = isinstance(clusters, list | tuple) and len(clusters) <= 2 < n_given
    labels: Array | pd.DataFrame
    if type(clusters) is np.ndarray and clusters.ndim == 1 and clusters.dtype.kind == "i":
        names = []
        labels = clusters[:, None]  # making a frame of them shows in a small summary
    elif isinstance(clusters, str) or is_short_list:
        names = as_list(clusters)
        labels = pd.concat([_named_labels(X, name) for name in names], axis=1)
    else:
        warn_if_reordered(X, clusters=clusters)
        labels = _read_labels(clusters)
        names = names_of(clusters) or []
    if len(labels) != n_given or labels.shape[1] > 2:
        raise ValueError(
            f"clusters must have {n_given:,} rows and one or two columns, but has shape "
            f"{labels.shape}."
        )
    chosen = slice(None) if rows.positions is None else rows.positions
    columns = labels.T if isinstance(labels, np.ndarray) else [each for _, each in labels.items()]
    codes = [_codes(column)[chosen] for column in columns]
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


def _named_labels(X: Any, name: Any) -> pd.DataFrame:
    """Read a column of X, or a combination such as `state:year`."""
    frame = as_frame(X)
    known = list(getattr(X if frame is None else frame, "columns", ()))
    parts = [name] if not isinstance(name, str) or name in known else re.split(r"\s*[:^]\s*", name)
    for part in parts:
        if not (isinstance(part, str) and part in known):
            raise ValueError(
                f"clusters must be a label for each row, or names of columns of X, not {part!r}."
                + suggestion(str(part), [*map(str, known)])
            )
    if len(parts) == 1:
        return _read_labels(X[name])
    table = pd.concat([_read_labels(X[part]) for part in parts], axis=1, ignore_index=True)
    return table.groupby(list(table.columns), observed=True).ngroup().to_frame()


def _codes(column: Any) -> Indices:
    is_whole = isinstance(column.dtype, np.dtype) and column.dtype.kind == "i"
    return Labels.of(np.asarray(column)).codes if is_whole else pd.factorize(column)[0]


def _read_labels(labels: Any) -> pd.DataFrame:
    if isinstance(labels, list | pd.Series | pd.DataFrame):
        return pd.DataFrame(labels).reset_index(drop=True)
    # NumPy would give two columns one dtype, and a missing Arrow category the last label.
    if (frame := as_frame(labels)) is not None:
        return pd.DataFrame(frame.to_dict(as_series=False))
    if nw.dependencies.is_pyarrow_chunked_array(labels):
        return pd.DataFrame(labels.to_pandas())
    return pd.DataFrame(np.asarray(labels))
