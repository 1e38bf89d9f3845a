"""Operations that take one route for data in memory, and another for Dask collections."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, cast

import numpy as np
from sklearn import metrics

from sweepreg._design.design import Design, read_training
from sweepreg._design.tables import is_dask, refuse_dask
from sweepreg._design.training import read_targets, read_weights
from sweepreg._numerics import Array
from sweepreg._reduce import CrossProducts
from sweepreg._solve import reduce_batch


def reduce_data(
    X: Any, y: Any, sample_weight: Any, intercept: bool, n_jobs: int | None, so_far: Design | None
) -> tuple[CrossProducts | None, Design]:
    """Reduce a batch with the columns of `so_far`. None stands for no row of positive weight."""
    if is_dask(X):
        design = _distributed().read_design(X, y)
        if so_far is not None:
            so_far.check(design.n_inputs, design.given_names)
        return _distributed().reduce_collection(X, y, sample_weight, intercept, n_jobs), design
    rows, design = read_training(X, y, sample_weight, intercept, n_jobs)
    if so_far is not None:
        so_far.check(design.n_inputs, design.given_names)
    return reduce_batch(rows), design


def map_lazily(function: Callable[[Any], Array], X: Any, design: Design, like: Array) -> Array:
    """Apply a function to a collection's blocks. `like` is its empty result for float32 X."""
    if not check_collection(X, design).is_float32 and like.dtype == np.float32:
        like = like.astype(np.float64)
    return cast(Array, _distributed().map_rows(function, X, like))


def check_collection(X: Any, design: Design) -> Design:
    """Refuse a collection with other columns, and return its own design."""
    own: Design = _distributed().read_design(X, None)
    design.check(own.n_inputs, own.given_names)
    return own


def r2_score(predict: Callable[[Any], Array], X: Any, y: Any, sample_weight: Any) -> float:
    if is_dask(X):
        return float(_distributed().r2_of(predict, X, y, sample_weight))
    refuse_dask(y=y, sample_weight=sample_weight)
    predictions = predict(X)
    targets, _ = read_targets(y, len(predictions))
    weights = read_weights(sample_weight, len(predictions))
    return float(metrics.r2_score(targets, predictions, sample_weight=weights))


def _distributed() -> Any:
    """Dask is optional, and is imported only once a collection has been passed."""
    return import_module("sweepreg._design.distributed")
