"""One door for data in memory and data in Dask."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from sweepreg._design.tables import is_dask
from sweepreg._design.training import Schema, read_training, zero_weights_error
from sweepreg._model.fit import Fit, Settings
from sweepreg._numerics.arrays import Array
from sweepreg._reduce.products import CrossProducts
from sweepreg._reduce.rows import Rows
from sweepreg._solve.refinement import reduce_batch


def fit_data(
    X: Any, y: Any, sample_weight: Any, settings: Settings, n_jobs: int | None = None
) -> tuple[Fit, Schema, Rows | None]:
    """Reduce all the rows. Also returns them, if they are in memory."""
    if is_dask(X):
        products, schema = reduce_data(X, y, sample_weight, settings.fit_intercept, n_jobs)
        if products is not None:
            return Fit(products, settings), schema, None
    else:
        rows, schema = read_training(X, y, sample_weight, settings.fit_intercept, n_jobs)
        if rows.n_counted:
            return Fit.from_rows(rows, settings), schema, rows
    raise zero_weights_error()


def reduce_data(
    X: Any,
    y: Any,
    sample_weight: Any,
    intercept: bool,
    n_jobs: int | None,
    check_features: Callable[[int, Array | None], None] | None = None,
) -> tuple[CrossProducts | None, Schema]:
    """Reduce a batch that others may join. None stands for no row of positive weight."""
    if is_dask(X):
        from sweepreg._design.distributed import read_schema, reduce_collection

        schema = read_schema(X, y)
        reduce = partial(reduce_collection, X, y, sample_weight, intercept, n_jobs)
    else:
        rows, schema = read_training(X, y, sample_weight, intercept, n_jobs)
        reduce = partial(reduce_batch, rows)
    if check_features is not None:
        check_features(schema.n_features, schema.names)
    return reduce(), schema
