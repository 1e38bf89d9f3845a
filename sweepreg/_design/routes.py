"""One door for data in memory and data in Dask."""

from __future__ import annotations

from typing import Any

from sweepreg._design.design import Design, read_training
from sweepreg._design.tables import is_dask
from sweepreg._reduce.products import CrossProducts
from sweepreg._solve.solver import reduce_batch


def reduce_data(
    X: Any, y: Any, sample_weight: Any, intercept: bool, n_jobs: int | None, so_far: Design | None
) -> tuple[CrossProducts | None, Design]:
    """Reduce a batch that others may join. None stands for no row of positive weight."""
    if is_dask(X):
        from sweepreg._design.distributed import read_design, reduce_collection

        design = read_design(X, y)
        if so_far is not None:
            so_far.check(design.n_inputs, design.given_names)
        return reduce_collection(X, y, sample_weight, intercept, n_jobs), design
    rows, design = read_training(X, y, sample_weight, intercept, n_jobs)
    if so_far is not None:
        so_far.check(design.n_inputs, design.given_names)
    return reduce_batch(rows), design
