"""One door for data in memory and data in Dask."""

from __future__ import annotations

from typing import Any

from sweepreg.core.fit import Fit, Settings
from sweepreg.core.products import CrossProducts
from sweepreg.core.refinement import reduce_batch
from sweepreg.inputs.tables import is_dask
from sweepreg.inputs.training import Schema, read_training, zero_weights_error


def fit_data(
    X: Any, y: Any, sample_weight: Any, settings: Settings, n_jobs: int | None = None
) -> tuple[Fit, Schema]:
    """Fit all the rows."""
    if is_dask(X):
        products, schema = reduce_data(X, y, sample_weight, settings.fit_intercept, n_jobs)
        if products is not None:
            return Fit(products, settings).solved(), schema
    else:
        rows, schema = read_training(X, y, sample_weight, settings.fit_intercept, n_jobs)
        if rows.n_counted:
            return Fit.from_rows(rows, settings).solved(), schema
    raise zero_weights_error()


def reduce_data(
    X: Any, y: Any, sample_weight: Any, intercept: bool, n_jobs: int | None
) -> tuple[CrossProducts | None, Schema]:
    """Reduce a batch that others may join. None stands for no row of positive weight."""
    if is_dask(X):
        from sweepreg.inputs.distributed import reduce_collection

        return reduce_collection(X, y, sample_weight, intercept, n_jobs)
    rows, schema = read_training(X, y, sample_weight, intercept, n_jobs)
    return reduce_batch(rows), schema
