"""Operations that take one route for data in memory, and another for Dask collections."""

from collections.abc import Callable
from importlib import import_module
from itertools import compress
from typing import Any, cast

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn import metrics

from sweepreg._formula import Design, Request, read_scored
from sweepreg._input import (
    LABEL_DTYPES,
    as_frame,
    as_text,
    is_dask,
    read_labels,
    read_table,
    refuse_dask,
)
from sweepreg._model.batches import Batch, NoRows, reduce_rows
from sweepreg._numerics import Array, Indices
from sweepreg._reduce import feature_name
from sweepreg._warning import warn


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


def take_columns(X: Any, design: Design, positions: Indices, library: str = "default") -> Any:
    """Return some of the design's inputs, as the same kind of table unless `library` names another.

    Columns that were declared to be factors become categories, so that they stay factors.
    """
    frame = design.frame(_distributed().no_rows(X) if is_dask(X) else X)
    names = [feature_name(design.given_names, j) for j in positions]
    own = [frame.column_position(name) for name in names]
    if not hasattr(X, "columns"):
        return X[:, own]
    factors = set() if design.coding is None else design.coding.schema.declared_columns()
    is_factor = [name in factors for name in names]
    if library == "polars" and hasattr(X, "iloc") and not is_dask(X):
        X = nw.from_native(X.iloc[:, own]).to_polars()
        own = list(range(len(own)))
    if hasattr(X, "iloc"):
        part = X.iloc[:, own]
        if any(is_factor):
            part = part.astype(dict.fromkeys(compress(part.columns, is_factor), "category"))
        return part
    table = as_frame(X)
    assert table is not None
    table = table[:, own]
    table = table.with_columns(
        _as_category(table[column], design, name)
        for column, name in compress(zip(table.columns, names, strict=True), is_factor)
        if table[column].dtype not in LABEL_DTYPES[1:]
    )
    if library == "default":
        return table.to_native()
    return table.to_pandas() if library == "pandas" else table.to_polars()


def as_table_of(library: str, values: Array, names: list[str], X: Any) -> Any:
    """Return columns that were made of X as `set_output` asks. A lazy array stays as it is."""
    if library == "default" or is_dask(X):
        return values
    if library == "pandas":
        return pd.DataFrame(values, X.index if hasattr(X, "iloc") else None, names, copy=False)
    return nw.from_numpy(values, names, backend="polars").to_native()


def _as_category(column: nw.Series[Any], design: Design, name: str) -> nw.Series[Any]:
    """Return a category of text, in which a level has its training name whatever its dtype."""
    if column.dtype.is_temporal():
        return column.cast(nw.String).cast(nw.Categorical)
    assert design.coding is not None
    variables = design.coding.schema.formula.variables
    levels = next(own for j, own in design.coding.levels.items() if variables[j].column == name)
    labels = read_labels(column)
    positions = levels.positions(labels.values)
    names = np.where(positions < 0, as_text(labels.values), as_text(levels.values)[positions])
    texts = nw.new_series(column.name, [*names, None], nw.String, backend=column.implementation)
    return texts[labels.codes.astype(np.intp) % len(texts)].cast(nw.Categorical)


def r2_score(
    predict: Callable[[Any], Array], design: Design, X: Any, y: Any, sample_weight: Any
) -> float:
    """Return R² over the complete rows, with a warning if those are not all."""
    if is_dask(X):
        score, is_partial = _distributed().r2_of(predict, design, X, y, sample_weight)
    else:
        refuse_dask(y=y, sample_weight=sample_weight)
        predictions = predict(X)
        scored = read_scored(design, X, y, sample_weight, predictions)
        if is_partial := scored.positions is not None:
            predictions = predictions[scored.positions]
        score = metrics.r2_score(scored.targets, predictions, sample_weight=scored.weights)
    if is_partial:
        warn(
            "The score leaves out rows with missing values, so models of other columns are scored "
            "on other rows. To compare them, drop those rows first, or use on_missing='indicator'."
        )
    return float(score)


def _distributed() -> Any:
    """Dask is optional, and is imported only once a collection has been passed."""
    return import_module("sweepreg._model.distributed")
