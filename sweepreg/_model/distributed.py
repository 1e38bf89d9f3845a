"""Dask collections: each worker reduces its blocks to cross-products, which then merge.

This module imports Dask, so it is itself imported only once a collection has been passed.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple, cast

import dask.array as da
import numpy as np
import pandas as pd
from dask.base import compute
from dask.delayed import delayed

from sweepreg._formula import (
    Coding,
    Design,
    Options,
    Request,
    Schema,
    columns_of,
    complete_frame,
    declared_factors,
    find_formula,
    numeric_rows,
    read_scored,
    require_target,
)
from sweepreg._input import (
    Frame,
    NothingCompleteError,
    holds_numbers,
    is_dask,
    is_scalar,
    read_targets,
    zero_weights_error,
)
from sweepreg._model.batches import Batch, NoRows, reduce_rows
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


class _Scored(NamedTuple):
    """The cross-products of some rows' residuals and targets, and whether any was incomplete."""

    products: CrossProducts | None
    is_partial: bool

    def merge(self, other: _Scored) -> _Scored:
        ours, theirs = self.products, other.products
        products = ours.merge(theirs) if ours and theirs else ours or theirs
        return _Scored(products, self.is_partial or other.is_partial)


def r2_of(
    predict: Callable[[Any], Array], design: Design, X: Any, y: Any, sample_weight: Any
) -> tuple[float, bool]:
    """Return R², from the moments of y and of the residuals, and whether any row was left out."""

    def reduce_block(X: Any, y: Any, sample_weight: Any) -> _Scored:
        predictions = predict(X).reshape(X.shape[0], -1)
        try:
            scored = read_scored(design, X, y, sample_weight, predictions)
        except NothingCompleteError:
            return _Scored(None, True)
        targets = scored.targets
        if targets.shape[1] != predictions.shape[1]:
            raise ValueError(f"y has {targets.shape[1]} columns, not {predictions.shape[1]}.")
        predictions = predictions if scored.positions is None else predictions[scored.positions]
        both = np.column_stack([np.subtract(targets, predictions, dtype=np.float64), targets])
        rows = numeric_rows(predictions, both, scored.weights).select(np.arange(0))
        return _Scored(reduce_batch(rows), scored.positions is not None)

    products, is_partial = map_reduce(reduce_block, X, y, sample_weight) or (None, False)
    if products is None:
        raise zero_weights_error()
    moments = products.moments
    rss = np.split(moments.raw_norms[1:] ** 2, 2)[0]
    totals = np.split(moments.centred_squares[1:], 2)[1]
    unexplained = np.divide(rss, totals, out=(rss > 0) * 1.0, where=totals > 0)
    return float(1 - unexplained.mean()), is_partial


def _first_design(X: Any, y: Any, sample_weight: Any, options: Options) -> Design:
    """Settle what all the blocks must agree on: which columns are factors, and any knots."""
    empty = no_rows(X)
    design = Design(X.shape[1], Frame(empty).given_names, options=options)
    if not options.name_columns and empty.shape[1] and not _may_hold_labels(empty):
        return design
    variables = _variables_of(Frame(empty), options)
    if _may_hold_labels(empty):
        if options.marks_gaps:  # if every block has an empty column, each settles those it can
            kinds = (
                "empty" if kind != "factor" and each.column else kind
                for each, kind in zip(variables.formula.variables, variables.kinds, strict=True)
            )
            variables = replace(variables, kinds=tuple(kinds))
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


def _variables_of(frame: Frame, options: Options) -> Schema:
    formula = find_formula(frame, options)
    return Schema.of(formula, frame, declared_factors(frame, options), options.marks_gaps)


def _variables_if_clear(block: Any, options: Options) -> Schema | None:
    """Text is told from numbers by its values, so each column needs one that is no whole number."""
    frame = Frame(block)
    variables = _variables_of(frame, options)
    pairs = zip(variables.formula.variables, variables.kinds, strict=True)
    texts = (frame.labels(each.name) for each, kind in pairs if kind == "text")
    is_empty = any(mask.all() for mask in frame.missing(variables.columns()).values())
    return None if not frame.n_rows or is_empty or any(map(holds_numbers, texts)) else variables


@dataclass(frozen=True)
class _Gathered:
    """Whole columns, collected from the blocks."""

    tables: list[pd.DataFrame]

    def merge(self, other: _Gathered) -> _Gathered:
        return _Gathered(self.tables + other.tables)


def _trained(variables: Schema, X: Any, y: Any, sample_weight: Any, options: Options) -> Schema:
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


class _Reduced(NamedTuple):
    """The result of a task: the reduction of one block, or of several merged."""

    part: Any
    """Anything with a `merge` method, or None for no rows."""
    aligned: bool
    """Whether y and the weights had as many rows as X in every block."""
    label_gaps: Counter[str]
    """For each input whose index differs from X's, its sum of label hashes less that of X."""


def map_rows(function: Callable[[Any], Array], X: Any, like: Array) -> Array:
    """Apply a function to each block of rows, lazily. `like` is its result for no rows."""
    apply = delayed(_unless_empty)
    task = delayed(function, traverse=False)
    blocks = [
        da.from_delayed(apply(task, block, like), (length, *like.shape[1:]), meta=like)
        for block, length in zip(*blocks_of(X), strict=True)
    ]
    return cast(Array, da.concatenate(blocks))


def map_reduce(work: Callable[..., Any], X: Any, y: Any, sample_weight: Any) -> Any:
    """Pair each block of X with its rows of y and the weights, apply `work`, and merge."""
    blocks, lengths = blocks_of(X)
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
    if any(is_dask(data) and np.isnan(blocks_of(data)[1]).any() for data in (X, y, sample_weight)):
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
    return result.part


def _shuffle_tasks(data: Any) -> set[Any]:
    graph = data.__dask_graph__() if is_dask(data) else ()
    names = {key[0] for key in graph if isinstance(key, tuple)}
    return set(filter(_SHUFFLE_TASK.match, names))


def is_dask_frame(collection: Any) -> bool:
    return hasattr(collection, "divisions")


def blocks_of(collection: Any) -> tuple[list[Any], list[float]]:
    """Return the blocks of whole rows, and their lengths: NaN where unknown."""
    # Optimised apart, X and y would each recompute what they share, a shuffle included.
    if is_dask_frame(collection):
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
    return blocks_of(other)[0] if is_dask(other) else []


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
    blocks, lengths = blocks_of(other)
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


def _reduce_paired(work: Callable[..., Any], number: int, X: Any, **others: Any) -> _Reduced:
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
    results = [each.part for each in parts if each.part is not None]
    merged = reduce(lambda first, second: first.merge(second), results) if results else None
    return _Reduced(merged, all(part.aligned for part in parts), gaps)


def _unless_empty(function: Callable[[Any], Array], block: Any, like: Array) -> Array:
    return function(block).astype(like.dtype, copy=False) if _length(block) else like
