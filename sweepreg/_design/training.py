"""What comes with X: targets and weights."""

import numbers
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from sweepreg._design.tables import as_frame, is_dask, is_frame, read_table, refuse_dask
from sweepreg._numerics import Array
from sweepreg._reduce import dense
from sweepreg._warning import warn


def read_targets(y: Any, n_rows: int, role: str = "y") -> tuple[Array, bool]:
    """Return y with two dimensions, and whether it came with one."""
    if type(y) is np.ndarray and y.shape == (n_rows,) and y.dtype.kind == "f":
        return y[:, None], True
    if isinstance(y, str):
        hint = f"formula='{y} ~ .'" if role == "y" else f"X[{y!r}]"
        raise TypeError(f"{role} must hold values, not the name of a column. Pass {hint}.")
    if isinstance(y, pd.Series) and isinstance(y.dtype, np.dtype) and y.dtype.kind in "fiub":
        y = y.to_numpy()
    elif not (isinstance(y, pd.Series | pd.DataFrame | np.ma.MaskedArray) or _is_other_table(y)):
        y = np.asarray(y)
    refuse_dask(**{role: y})
    if is_vector := len(y.shape) == 1:
        y = y.to_frame() if isinstance(y, pd.Series) else y[:, None]
    targets: Array = dense(read_table(y, role, min_rows=0).table[:])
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
    if is_frame(values):
        names = list((values if isinstance(values, pd.DataFrame) else as_frame(values)).columns)  # type: ignore[union-attr]
    else:
        names = [getattr(values, "name", None)]
    return names if all(isinstance(name, str) and name for name in names) else None


def _is_other_table(y: Any) -> bool:
    return is_dask(y) or sparse.issparse(y) or as_frame(y) is not None


def is_scalar(value: object) -> bool:
    return isinstance(value, numbers.Real) or (isinstance(value, np.ndarray) and not value.ndim)


def read_weights(sample_weight: Any, n_rows: int, allow_nan: bool = False) -> Array | None:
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
    """Rows are paired by position, which is seldom meant when the labels say otherwise."""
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
