"""Rows that have been reduced, with the design that they were read by, and their merging."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from sweepreg._design.design import Design
from sweepreg._design.missing import NothingCompleteError
from sweepreg._design.recoding import recode
from sweepreg._design.samples import Request, read_batch, read_training
from sweepreg._design.training import zero_weights_error
from sweepreg._reduce import CrossProducts, Layout
from sweepreg._solve import reduce_batch


@dataclass(frozen=True)
class NoRows:
    """A batch in which no row counts."""

    reason: str
    n_dropped: int = 0

    def merge(self, other: Batch | NoRows) -> Batch | NoRows:
        if isinstance(other, Batch):
            return other.merge(self)
        return NoRows(
            other.reason if other.n_dropped else self.reason, self.n_dropped + other.n_dropped
        )


@dataclass(frozen=True)
class Batch:
    design: Design
    products: CrossProducts

    def merge(self, other: Batch | NoRows) -> Batch:
        """Return both sets of rows, with the levels of both."""
        ours = self.design
        if isinstance(other, NoRows):
            return Batch(replace(ours, n_dropped=ours.n_dropped + other.n_dropped), self.products)
        theirs = other.design
        _require_same_layout(self.products.layout, other.products.layout)
        parts = [self.products, other.products]
        changes: dict[str, Any] = {}
        if ours.coding is not None and theirs.coding is not None:
            coding = ours.coding.merge(theirs.coding)
            coding.check_size()
            parts = [recode(parts[0], ours.coding, coding), recode(parts[1], theirs.coding, coding)]
            changes["coding"] = coding
        elif ours.coding is not theirs.coding:
            raise ValueError("Cannot merge a model of numbers with one that has factors.")
        if ours.is_float32 and not theirs.is_float32:
            changes["is_float32"] = False
        if theirs.n_dropped:
            changes["n_dropped"] = ours.n_dropped + theirs.n_dropped
        return Batch(replace(ours, **changes) if changes else ours, parts[0].merge(parts[1]))


def reduce_rows(
    X: Any, y: Any, sample_weight: Any, request: Request, so_far: Design | None
) -> Batch | NoRows:
    """Reduce rows in memory, which have the columns of `so_far` unless they are the first."""
    try:
        if so_far is None:
            sample = read_training(X, y, sample_weight, request)
        else:
            sample = read_batch(X, y, sample_weight, request, so_far)
    except NothingCompleteError as error:
        return NoRows(str(error), error.n_dropped)
    if sample.design.coding is not None:
        sample.design.coding.check_size()
    if (products := reduce_batch(sample.rows)) is None:
        return NoRows(str(zero_weights_error()), sample.design.n_dropped)
    return Batch(sample.design, products)


def _require_same_layout(ours: Layout, theirs: Layout) -> None:
    if ours.intercept != theirs.intercept:
        raise ValueError(
            "fit_intercept has changed since the earlier rows. Call fit to start anew."
        )
    if ours.n_targets != theirs.n_targets:
        raise ValueError(
            f"The model has {ours.n_targets} target(s), but the new rows have {theirs.n_targets}."
        )
