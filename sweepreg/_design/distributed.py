"""Dask collections: each worker reduces its blocks to cross-products, which merge in a tree.

This module imports Dask, so it is itself imported only once a collection has been passed.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple, cast

import dask.array as da
import numpy as np
import pandas as pd
from dask.base import compute
from dask.delayed import delayed

from sweepreg._design.design import Design, read_training
from sweepreg._design.tables import is_dask, read_table
from sweepreg._design.training import is_scalar, read_targets, zero_weights_error
from sweepreg._numerics import Array, one_blas_thread
from sweepreg._reduce import CrossProducts, refuse_if_too_large
from sweepreg._solve import reduce_batch
from sweepreg._warning import warn

_MERGED_AT_ONCE = 8
# The tasks of the shuffles that deliver the rows of a partition in no fixed order.
_SHUFFLE_TASK = re.compile("diskshuffle|p2pshuffle|hashjoinp2p")
_PAIRING_ADVICE = (
    "Rows are paired by position. Take X, y and the weights as columns of one Dask frame, and "
    "if you persist or convert them, persist that whole frame first."
)


class _Reduced(NamedTuple):
    """The result of a task: the reduction of one block, or of several merged."""

    products: CrossProducts | None
    aligned: bool
    """Whether y and the weights had as many rows as X in every block."""
    label_gaps: Counter[str]
    """For each input whose index differs from X's, its sum of label hashes less that of X."""


def read_design(X: Any, y: Any) -> Design:
    """Learn the names and dtypes of a collection's columns, without computing any."""
    if X.ndim != 2:
        raise ValueError(f"Expected X with two dimensions, but it has {X.ndim}. Reshape your data.")
    if _is_frame(X):
        no_rows: Any = pd.DataFrame(columns=X.columns).astype(X.dtypes)
    elif np.isnan(X.shape[1]):
        raise ValueError("The number of columns of X is unknown. Call X.compute_chunk_sizes().")
    else:
        no_rows = np.empty((0, X.shape[1]), X.dtype)
    empty = read_table(no_rows, min_rows=0)
    is_vector = (y.ndim if is_dask(y) else np.ndim(y)) == 1
    return Design(X.shape[1], empty.names, empty.is_float32, is_vector)


def reduce_collection(
    X: Any, y: Any, sample_weight: Any, intercept: bool, n_jobs: int | None
) -> CrossProducts | None:
    refuse_if_too_large(X.shape[1])

    def reduce_block(X: Any, y: Any, sample_weight: Any) -> CrossProducts | None:
        # The scheduler runs a task for each core already.
        rows, _ = read_training(X, y, sample_weight, intercept, n_jobs or 1)
        return reduce_batch(rows)

    return _map_reduce(reduce_block, X, y, sample_weight)


def map_rows(function: Callable[[Any], Array], X: Any, like: Array) -> Array:
    """Apply a function to each block of rows, lazily. `like` is its result for no rows."""
    apply = delayed(_unless_empty)
    task = delayed(function, traverse=False)
    blocks = [
        da.from_delayed(apply(task, block, like), (length, *like.shape[1:]), meta=like)
        for block, length in zip(*_blocks(X), strict=True)
    ]
    return cast(Array, da.concatenate(blocks))


def r2_of(predict: Callable[[Any], Array], X: Any, y: Any, sample_weight: Any) -> float:
    """Score as `r2_score` does, from the moments of y and of the residuals."""

    def reduce_block(X: Any, y: Any, sample_weight: Any) -> CrossProducts | None:
        predictions = predict(X).reshape(X.shape[0], -1)
        rows, _ = read_training(predictions, y, sample_weight, intercept=True, n_jobs=1)
        if rows.Y.shape != predictions.shape:
            raise ValueError(f"y has {rows.Y.shape[1]} columns, not {predictions.shape[1]}.")
        both = np.column_stack([np.subtract(rows.Y, predictions, dtype=np.float64), rows.Y])
        rows, _ = read_training(predictions, both, rows.weights, intercept=True, n_jobs=1)
        return reduce_batch(rows.select(np.arange(0)))

    products = _map_reduce(reduce_block, X, y, sample_weight)
    if products is None:
        raise zero_weights_error()
    moments = products.moments
    rss = np.split(moments.raw_norms[1:] ** 2, 2)[0]
    totals = np.split(moments.centred_squares[1:], 2)[1]
    unexplained = np.divide(rss, totals, out=(rss > 0) * 1.0, where=totals > 0)
    return float(1 - unexplained.mean())


def _map_reduce(
    work: Callable[..., CrossProducts | None], X: Any, y: Any, sample_weight: Any
) -> CrossProducts | None:
    """Pair each block of X with its rows of y and the weights, apply `work`, and merge."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    blocks, lengths = _blocks(X)
    others = {"y": y, "sample_weight": sample_weight}
    for name, other in others.items():
        if not _is_scalar(other) and _shuffle_tasks(other) != _shuffle_tasks(X):
            warn(
                f"X and {name} do not come from the same run of a Dask shuffle (as in set_index "
                f"or merge), so their rows may be in different orders. {_PAIRING_ADVICE}"
            )

    def run(paired: list[Sequence[Any]]) -> _Reduced:
        task = delayed(work, traverse=False)
        tasks = [
            delayed(_reduce_paired)(task, number, block, **dict(zip(others, parts, strict=True)))
            for number, (block, *parts) in enumerate(zip(blocks, *paired, strict=True))
        ]
        while len(tasks) > 1:
            starts = range(0, len(tasks), _MERGED_AT_ONCE)
            tasks = [delayed(_merge)(*tasks[i : i + _MERGED_AT_ONCE]) for i in starts]
        # Dask's local threads fill the cores, and BLAS's would only compete with them.
        with one_blas_thread():
            result: _Reduced = compute(tasks[0])[0]
        return result

    result = None
    # Counting rows costs a pass over the data, so first assume that the blocks line up.
    if any(is_dask(data) and np.isnan(_blocks(data)[1]).any() for data in (X, y, sample_weight)):
        paired = [_own_blocks(other, len(blocks)) for other in others.values()]
        if all(len(parts) == len(blocks) for parts in paired):
            result = run(paired)
    if result is None or not result.aligned:
        counts = _known_lengths(blocks, lengths)
        result = run([_cut_like(other, counts, name) for name, other in others.items()])
    if not result.aligned:
        raise ValueError("The Dask blocks changed length between two passes. Persist the data.")
    for name, gap in result.label_gaps.items():
        if gap % 2**64 == 0:
            raise ValueError(
                f"X and {name} have the same index labels in a different order. {_PAIRING_ADVICE}"
            )
    return result.products


def _shuffle_tasks(data: Any) -> set[Any]:
    graph = data.__dask_graph__() if is_dask(data) else ()
    names = {key[0] for key in graph if isinstance(key, tuple)}
    return set(filter(_SHUFFLE_TASK.match, names))


def _is_frame(collection: Any) -> bool:
    return hasattr(collection, "divisions")


def _blocks(collection: Any) -> tuple[list[Any], list[float]]:
    """Return the blocks of whole rows, and their lengths: NaN where unknown."""
    # Optimised apart, X and y would each recompute what they share, a shuffle included.
    if _is_frame(collection):
        parts = collection.to_delayed(optimize_graph=False)
        return parts, [np.nan] * len(parts)
    collection = da.asarray(collection)  # unwraps an xarray
    if collection.ndim == 2 and collection.numblocks[1] > 1:
        collection = collection.rechunk({1: -1})
    return list(collection.to_delayed(optimize_graph=False).flat), list(collection.chunks[0])


def _is_scalar(other: Any) -> bool:
    return other is None or is_scalar(other)


def _own_blocks(other: Any, count: int) -> Sequence[Any]:
    if _is_scalar(other):
        return [other] * count
    return _blocks(other)[0] if is_dask(other) else []


def _known_lengths(blocks: list[Any], lengths: list[float]) -> list[int]:
    if np.isnan(lengths).any():
        lengths = list(compute(*(delayed(_length)(block) for block in blocks)))
    return [int(length) for length in lengths]


def _cut_like(other: Any, counts: list[int], name: str) -> Sequence[Any]:
    """Cut y or the weights at the rows where X is cut."""
    if _is_scalar(other):
        return [other] * len(counts)
    spans = list(itertools.pairwise(np.cumsum([0, *counts]).tolist()))
    if not is_dask(other):
        values, is_vector = read_targets(other, sum(counts), name)
        values = values[:, 0] if is_vector else values
        rows = other.iloc if isinstance(other, pd.Series | pd.DataFrame) else values
        return [rows[start:stop] for start, stop in spans]
    blocks, lengths = _blocks(other)
    own = _known_lengths(blocks, lengths)
    if sum(own) != sum(counts):
        raise ValueError(
            "Found input variables with inconsistent numbers of samples: X has "
            f"{sum(counts):,} rows and {name} has {sum(own):,}."
        )
    if own == counts:
        return blocks
    edges = np.cumsum([0, *own])
    parts = []
    for start, stop in spans:
        first = edges.searchsorted(start, "right") - 1
        last = edges.searchsorted(stop)
        part = slice(start - edges[first], stop - edges[first])
        parts.append(delayed(_join)(part, *blocks[first:last]) if stop > start else np.empty(0))
    return parts


def _length(block: Any) -> int:
    return int(block.shape[0])


def _join(part: slice, *blocks: Any) -> Any:
    if isinstance(blocks[0], pd.Series | pd.DataFrame):
        return pd.concat(blocks).iloc[part]
    if len(blocks) == 1:
        return blocks[0][part]
    return np.ma.concatenate(blocks)[part]  # type: ignore[no-untyped-call]


def _reduce_paired(
    work: Callable[..., CrossProducts | None], number: int, X: Any, **others: Any
) -> _Reduced:
    gaps: Counter[str] = Counter()
    for name, other in others.items():
        if not _is_scalar(other) and _length(other) != _length(X):
            return _Reduced(None, False, gaps)
        labelled = isinstance(X, pd.DataFrame) and isinstance(other, pd.Series | pd.DataFrame)
        if labelled and not X.index.equals(other.index):
            # A label may be in any block, so only the sum over all blocks can judge the order.
            gaps[name] = _hash_sum(other.index) - _hash_sum(X.index)
            others[name] = other.set_axis(X.index)
    try:
        return _Reduced(work(X, **others) if _length(X) else None, True, gaps)
    except ValueError as error:
        raise ValueError(f"In block {number} of the Dask collection: {error}") from None


def _hash_sum(index: pd.Index[Any]) -> int:
    """Return a checksum of the labels, modulo 2**64, that ignores their order."""
    return int(pd.util.hash_pandas_object(index).to_numpy().sum())


def _merge(*parts: _Reduced) -> _Reduced:
    gaps: Counter[str] = Counter()
    for part in parts:
        gaps.update(part.label_gaps)
    products = [part.products for part in parts if part.products is not None]
    merged = reduce(CrossProducts.merge, products) if products else None
    return _Reduced(merged, all(part.aligned for part in parts), gaps)


def _unless_empty(function: Callable[[Any], Array], block: Any, like: Array) -> Array:
    return function(block).astype(like.dtype, copy=False) if _length(block) else like
