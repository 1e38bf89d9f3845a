"""Predictions, and whether the training data support them."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from scipy import sparse

from sweepreg._design.tables import Numeric, is_dask, refuse_dask
from sweepreg._design.training import check_features, read_new_rows
from sweepreg._model.fit import Fit
from sweepreg._numerics.arrays import Array, Mask
from sweepreg._numerics.threads import sum_over
from sweepreg._reduce.rows import Rows, Scratch, row_blocks
from sweepreg._reduce.survey import raise_if_not_finite
from sweepreg._warning import warn

_BLOCK_CELLS = 2**19


class NotEstimableWarning(UserWarning):
    """Some rows break an alias that held in training, so their predictions are arbitrary."""


def predict(estimator: Any, X: Any, coef: Array, intercept: Any, fit: Fit | None) -> Array:
    """Predict in float32 if both the training rows and these are, and else in float64."""
    narrow = fit is not None and estimator._schema.is_float32
    coef, intercept = _as_set(estimator, "coef_", coef), _as_set(estimator, "intercept_", intercept)
    if is_dask(X):
        from sweepreg._design.distributed import map_rows, read_empty

        empty = read_empty(X)
        check_features(estimator, X.shape[1], empty.names)
        like = np.empty((0, *coef.shape[:-1]), np.float32 if narrow and empty.is_float32 else float)
        return map_rows(copy.deepcopy(estimator).predict, X, like)

    features = read_new_rows(estimator, X)
    dtype = np.float32 if narrow and features.is_float32 else np.float64
    predictions = linear_combination(features, coef, intercept, dtype)
    if fit is not None and fit.estimates.aliased.any():
        _warn_if_not_estimable(fit, _selected(estimator, features))
    return predictions


def score(estimator: Any, X: Any, y: Any, sample_weight: Any) -> float:
    from sklearn.metrics import r2_score

    if is_dask(X):
        from sweepreg._design.distributed import r2_of

        return r2_of(estimator.predict, X, y, sample_weight)
    refuse_dask(y=y, sample_weight=sample_weight)
    return float(r2_score(y, estimator.predict(X), sample_weight=sample_weight))


def is_estimable(estimator: Any, X: Any, fit: Fit) -> Mask:
    if is_dask(X):
        from sweepreg._design.distributed import map_rows

        return map_rows(copy.deepcopy(estimator).is_estimable, X, np.empty(0, dtype=bool))
    features = read_new_rows(estimator, X)
    raise_if_not_finite(as_rows(features))
    return estimable(fit, _selected(estimator, features))


def linear_combination(features: Numeric, coef: Array, intercept: Any, dtype: type) -> Array:
    """Compute in float64 whatever the input, since large terms may cancel."""
    X: Any = features.table
    columns = np.ascontiguousarray(coef.T, dtype=np.float64)
    # BLAS may skip a column whose coefficient is 0, and with it any NaN there.
    unused = np.flatnonzero(~np.atleast_2d(coef).any(axis=0))
    whole = sparse.issparse(X) or (isinstance(X, np.ndarray) and X.dtype == np.float64)
    parts, scratch = {}, Scratch()

    def multiply(index: slice) -> float:
        block = X if whole else X[index]
        if not whole and block.dtype != np.float64:
            order: Any = "F" if block.strides[0] < block.strides[1] else "C"
            widened = scratch.take(block.size).reshape(block.shape, order=order)
            widened[:], block = block, widened
        product = block @ columns
        product += intercept
        parts[index.start] = product.astype(dtype, copy=False)
        return float(product.sum() + (block[:, unused].sum() if len(unused) else 0))

    n_rows, width = X.shape
    blocks = (
        [slice(0, n_rows)] if whole else row_blocks(n_rows, width, _BLOCK_CELLS // max(width, 1))
    )
    if not np.isfinite(sum_over(multiply, blocks, None)):
        raise_if_not_finite(as_rows(features))
    return parts[0] if whole else np.concatenate([parts[block.start] for block in blocks])


def as_rows(features: Numeric, n_targets: int = 1, intercept: bool = True) -> Rows:
    """Return rows whose targets are all zero."""
    zeros = np.broadcast_to(0.0, (features.table.shape[0], n_targets))
    return Rows(features.table, zeros, None, intercept, features.epsilon, features.names)


def estimable(fit: Fit, features: Numeric) -> Mask:
    if not fit.estimates.aliased.any():
        return np.ones(features.table.shape[0], dtype=bool)
    return fit.solution.relations.obeyed_by(features.table, features.epsilon)


def _as_set(estimator: Any, name: str, fitted: Any) -> Any:
    """Return what the user has put in an attribute, or else its value before any rounding."""
    if name not in vars(estimator):
        return fitted
    shown = np.asarray(vars(estimator)[name])
    unchanged = shown.dtype == np.float32 and np.array_equal(shown, np.float32(fitted))
    return fitted if unchanged else shown


def _selected(estimator: Any, features: Numeric) -> Numeric:
    selects = hasattr(estimator, "support_")
    return features.select(np.flatnonzero(estimator.support_)) if selects else features


def _warn_if_not_estimable(fit: Fit, features: Numeric) -> None:
    if count := int((~estimable(fit, features)).sum()):
        warn(
            f"{count:,} of {features.table.shape[0]:,} rows are not estimable: they break a "
            "linear relation that held among the training features, so their predictions depend "
            "on how the aliases were resolved. is_estimable(X) tells which rows.",
            NotEstimableWarning,
        )
