"""X, y and weights together, and new rows checked against the training ones."""

from __future__ import annotations

import numbers
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from sweepreg._design.tables import Numeric, as_frame, is_dask, read_table, refuse_dask
from sweepreg._numerics.arrays import Array
from sweepreg._reduce.rows import Rows, dense
from sweepreg._warning import warn


class Schema(NamedTuple):
    """What the results take from the form of the training data."""

    n_features: int
    names: Array | None
    is_float32: bool
    is_vector: bool
    """Whether y had one dimension."""

    @property
    def dtype(self) -> type:
        return np.float32 if self.is_float32 else np.float64


def read_training(
    X: Any, y: Any, sample_weight: Any, intercept: bool, n_jobs: int | None = None
) -> tuple[Rows, Schema]:
    """Check all that can be checked without a pass over X. All weights may be zero."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    features = read_table(X)
    n_rows, n_features = features.table.shape
    targets, is_vector = read_targets(y, n_rows)
    weights = read_weights(sample_weight, n_rows)
    warn_if_reordered(X, y=y, sample_weight=sample_weight)
    rows = Rows(
        features.table, targets, weights, intercept, features.epsilon, features.names, n_jobs
    )
    return rows, Schema(n_features, features.names, features.is_float32, is_vector)


def read_targets(y: Any, n_rows: int, role: str = "y") -> tuple[Array, bool]:
    """Return y with two dimensions, and whether it came with one."""
    if type(y) is np.ndarray and y.shape == (n_rows,) and y.dtype.kind == "f":
        return y[:, None], True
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


def _is_other_table(y: Any) -> bool:
    return is_dask(y) or sparse.issparse(y) or as_frame(y) is not None


def is_scalar(value: object) -> bool:
    return isinstance(value, numbers.Real) or (isinstance(value, np.ndarray) and not value.ndim)


def read_weights(sample_weight: Any, n_rows: int) -> Array | None:
    if sample_weight is None:
        return None
    if is_scalar(sample_weight):
        sample_weight = np.broadcast_to(float(sample_weight), n_rows)
    column, is_vector = read_targets(sample_weight, n_rows, "sample_weight")
    if not is_vector:
        raise ValueError(f"sample_weight must have one dimension, but has shape {column.shape}.")
    weights = column[:, 0]
    if not (weights.min() >= 0 and weights.max() < np.inf):
        row = int(np.argmin((weights >= 0) & np.isfinite(weights)))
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


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def record_features(estimator: Any, schema: Schema) -> None:
    estimator.n_features_in_ = schema.n_features
    vars(estimator).pop("feature_names_in_", None)
    if schema.names is not None:
        estimator.feature_names_in_ = schema.names


def require_fitted(estimator: object) -> None:
    """Do what `check_is_fitted` does, without building the estimator's tags on every call."""
    if "_fit" not in vars(estimator):
        raise NotFittedError(
            f"This {type(estimator).__name__} instance is not fitted yet. Call 'fit' first."
        )


def read_new_rows(estimator: BaseEstimator, X: Any) -> Numeric:
    features = read_table(X, to_predict=True)
    check_features(estimator, features.table.shape[1], features.names)
    return features


def check_features(estimator: BaseEstimator, n_features: int, names: Array | None) -> None:
    """Leave it to scikit-learn to word a mismatch: that check is too slow to run always."""
    known = getattr(estimator, "feature_names_in_", None)
    same = names is known or (names is not None and np.array_equal(names, known))  # type: ignore[arg-type]
    if not same or n_features != getattr(estimator, "n_features_in_", n_features):
        shape_only = np.empty((1, n_features))
        stand_in = shape_only if names is None else pd.DataFrame(shape_only, columns=names)
        validate_data(estimator, stand_in, reset=False, skip_check_array=True)
