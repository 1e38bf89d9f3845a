"""Operations that take one route for data in memory, and another for Dask collections."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, cast

import numpy as np
from sklearn import metrics

from sweepreg._design.batches import Batch, NoRows, reduce_rows
from sweepreg._design.design import Design
from sweepreg._design.frames import Frame
from sweepreg._design.outcomes import read_scored
from sweepreg._design.samples import Request
from sweepreg._design.tables import is_dask, read_table, refuse_dask
from sweepreg._numerics import Array, Indices
from sweepreg._reduce import feature_name


def reduce_data(
    X: Any, y: Any, sample_weight: Any, request: Request, so_far: Design | None
) -> Batch | NoRows:
    """Reduce a batch, which has the columns of `so_far` unless it is the first."""
    reduce = _distributed().reduce_collection if is_dask(X) else reduce_rows
    batch: Batch | NoRows = reduce(X, y, sample_weight, request, so_far)
    return batch


def map_lazily(function: Callable[[Any], Array], X: Any, design: Design, like: Array) -> Array:
    """Apply a function to a collection's blocks. `like` is its empty result for float32 X."""
    empty = _distributed().no_rows(X)
    design.frame(empty)
    if like.dtype == np.float32 and not read_table(empty, min_rows=0).is_float32:
        like = like.astype(np.float64)
    return cast(Array, _distributed().map_rows(function, X, like))


def take_columns(X: Any, design: Design, positions: Indices) -> Any:
    """Return some of the design's inputs, in the same kind of frame or collection."""
    frame = design.frame(_distributed().no_rows(X) if is_dask(X) else X)
    own = [frame.column_position(feature_name(design.given_names, j)) for j in positions]
    if hasattr(X, "iloc"):
        return X.iloc[:, own]
    return X[:, own] if is_dask(X) else X.select([Frame(X).names[j] for j in own])


def r2_score(
    predict: Callable[[Any], Array], design: Design, X: Any, y: Any, sample_weight: Any
) -> float:
    if is_dask(X):
        return float(_distributed().r2_of(predict, design, X, y, sample_weight))
    refuse_dask(y=y, sample_weight=sample_weight)
    predictions = predict(X)
    scored = read_scored(design, X, y, sample_weight, predictions)
    predictions = predictions if scored.positions is None else predictions[scored.positions]
    return float(metrics.r2_score(scored.targets, predictions, sample_weight=scored.weights))


def _distributed() -> Any:
    """Dask is optional, and is imported only once a collection has been passed."""
    return import_module("sweepreg._design.distributed")
