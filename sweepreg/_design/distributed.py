"""Dask collections: each worker reduces its blocks to cross-products, which then merge.

This module imports Dask, so it is itself imported only once a collection has been passed.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from dask.delayed import delayed

from sweepreg._design.batches import Batch, NoRows, reduce_rows
from sweepreg._design.coding import Coding
from sweepreg._design.design import Design, Options
from sweepreg._design.formula import columns_of
from sweepreg._design.frames import Frame
from sweepreg._design.missing import NothingCompleteError
from sweepreg._design.outcomes import complete_frame, read_scored, require_target
from sweepreg._design.partitions import blocks_of, is_dask_frame, map_reduce, map_rows
from sweepreg._design.samples import Request, declared_factors, find_formula, numeric_rows
from sweepreg._design.text import holds_numbers
from sweepreg._design.training import zero_weights_error
from sweepreg._design.variables import Variables
from sweepreg._numerics import Array
from sweepreg._reduce import CrossProducts, refuse_if_too_large
from sweepreg._solve import reduce_batch

__all__ = ["map_rows", "no_rows", "r2_of", "reduce_collection"]


def no_rows(X: Any) -> Any:
    """Return an empty table with a collection's names and dtypes, without computing any."""
    if X.ndim != 2:
        raise ValueError(f"Expected X with two dimensions, but it has {X.ndim}. Reshape your data.")
    if is_dask_frame(X):
        return pd.DataFrame(columns=X.columns).astype(X.dtypes)
    if np.isnan(X.shape[1]):
        raise ValueError("The number of columns of X is unknown. Call X.compute_chunk_sizes().")
    return np.empty((0, X.shape[1]), X.dtype)


def reduce_collection(
    X: Any, y: Any, sample_weight: Any, request: Request, so_far: Design | None
) -> Batch | NoRows:
    pattern = so_far or _first_design(X, y, sample_weight, request.options)
    pattern.frame(no_rows(X))
    if pattern.coding is None:
        require_target(y)
        refuse_if_too_large(X.shape[1])
    # The scheduler runs a task for each core already.
    request = request._replace(n_jobs=request.n_jobs or 1)

    def reduce_block(X: Any, y: Any, sample_weight: Any) -> Batch | NoRows:
        return reduce_rows(X, y, sample_weight, request, pattern)

    batch: Batch | NoRows = map_reduce(reduce_block, X, y, sample_weight) or NoRows(
        str(zero_weights_error())
    )
    return batch


def r2_of(
    predict: Callable[[Any], Array], design: Design, X: Any, y: Any, sample_weight: Any
) -> float:
    """Score as `r2_score` does, from the moments of y and of the residuals."""

    def reduce_block(X: Any, y: Any, sample_weight: Any) -> CrossProducts | None:
        predictions = predict(X).reshape(X.shape[0], -1)
        try:
            scored = read_scored(design, X, y, sample_weight, predictions)
        except NothingCompleteError:
            return None
        targets = scored.targets
        if targets.shape[1] != predictions.shape[1]:
            raise ValueError(f"y has {targets.shape[1]} columns, not {predictions.shape[1]}.")
        predictions = predictions if scored.positions is None else predictions[scored.positions]
        both = np.column_stack([np.subtract(targets, predictions, dtype=np.float64), targets])
        return reduce_batch(numeric_rows(predictions, both, scored.weights).select(np.arange(0)))

    products = map_reduce(reduce_block, X, y, sample_weight)
    if products is None:
        raise zero_weights_error()
    moments = products.moments
    rss = np.split(moments.raw_norms[1:] ** 2, 2)[0]
    totals = np.split(moments.centred_squares[1:], 2)[1]
    unexplained = np.divide(rss, totals, out=(rss > 0) * 1.0, where=totals > 0)
    return float(1 - unexplained.mean())


def _first_design(X: Any, y: Any, sample_weight: Any, options: Options) -> Design:
    """Settle what all the blocks must agree on: which columns are factors, and any knots."""
    empty = no_rows(X)
    design = Design(X.shape[1], Frame(empty).given_names, options=options)
    if not options.name_columns and empty.shape[1] and not _may_hold_labels(empty):
        return design
    variables = _variables_of(Frame(empty), options)
    if _may_hold_labels(empty):
        found = (
            delayed(_variables_if_clear)(block, options).compute() for block in blocks_of(X)[0]
        )
        variables = next(filter(None, found), variables)
    if variables.learning:
        variables = _trained(variables, X, y, sample_weight, options)
    return Design(
        X.shape[1], design.given_names, options=options, coding=Coding(variables, {}, {}, True)
    )


def _may_hold_labels(empty: Any) -> bool:
    dtypes = empty.dtypes if isinstance(empty, pd.DataFrame) else [empty.dtype]
    return any(dtype.kind in "OUT" for dtype in dtypes)


def _variables_of(frame: Frame, options: Options) -> Variables:
    return Variables.of(find_formula(frame, options), frame, declared_factors(frame, options))


def _variables_if_clear(block: Any, options: Options) -> Variables | None:
    """Text is told from numbers by its values, so each column needs one that is no whole number."""
    frame = Frame(block)
    variables = _variables_of(frame, options)
    pairs = zip(variables.formula.variables, variables.kinds, strict=True)
    texts = (frame.labels(each.name) for each, kind in pairs if kind == "text")
    is_empty = any(mask.all() for mask in frame.missing(variables.columns()).values())
    return None if not frame.n_rows or is_empty or any(map(holds_numbers, texts)) else variables


@dataclass(frozen=True)
class _Gathered:
    tables: list[pd.DataFrame]

    def merge(self, other: _Gathered) -> _Gathered:
        return _Gathered(self.tables + other.tables)


def _trained(
    variables: Variables, X: Any, y: Any, sample_weight: Any, options: Options
) -> Variables:
    """Quantiles need whole columns, so those that a transform learns from are gathered."""
    names = columns_of(variables.learning)

    def gather(X: Any, y: Any, sample_weight: Any) -> _Gathered | None:
        try:
            outcomes = complete_frame(Frame(X), variables.formula, y, sample_weight, options)
        except NothingCompleteError:
            return None
        assert outcomes.frame is not None
        table = pd.DataFrame({name: outcomes.frame.values(name) for name in names})
        return _Gathered([table if outcomes.counted is None else table[outcomes.counted]])

    gathered = map_reduce(gather, X, y, sample_weight)
    if gathered is None or not any(map(len, gathered.tables)):
        raise zero_weights_error()
    return variables.trained(Frame(pd.concat(gathered.tables)))
