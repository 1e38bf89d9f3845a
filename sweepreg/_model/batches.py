"""Batches of rows, each reduced to cross-products under its own design, and their merging."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from sweepreg._fixed_effects import LevelEffects, absorb, compact_effects, recombine
from sweepreg._formula import Coding, Design, Request, read_batch, read_training, recoding
from sweepreg._input import NothingCompleteError, zero_weights_error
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
    """The cross-products of some rows, in the columns of a design that has their levels."""

    design: Design
    products: CrossProducts
    parts: tuple[LevelEffects, ...] = ()
    """With absorbed factors, `products` are of what these effects leave, each of its own rows."""

    def merge(self, other: Batch | NoRows) -> Batch:
        """Return both sets of rows, with the levels of both."""
        design = self.design
        if isinstance(other, NoRows):
            return replace(
                self, design=replace(design, n_dropped=design.n_dropped + other.n_dropped)
            )
        first = self
        if design.coding is not None and other.design.coding is not None:
            coding = design.coding.merge(other.design.coding)
            coding.check_size()
            design = replace(design, coding=coding)
            first = first._recoded(coding)
            other = other._recoded(coding)
        elif design.coding is not other.design.coding:
            raise ValueError("Cannot merge a model of numbers with one that has factors.")
        _require_same_layout(first.products.layout, other.products.layout)
        design = _joint_description(design, other.design)
        products = first.products.merge(other.products)
        return Batch(design, *compact_effects(products, first.parts + other.parts))

    def _recoded(self, coding: Coding) -> Batch:
        assert self.design.coding is not None
        layout = self.products.layout
        if (plan := recoding(self.design.coding, coding, layout)) is None:
            return self
        return Batch(self.design, *recombine(self.products, self.parts, *plan))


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
    rows, fixed_effects = absorb(sample.rows, sample.absorbed)
    if (products := reduce_batch(rows)) is None:
        return NoRows(str(zero_weights_error()), sample.design.n_dropped)
    return Batch(sample.design, products, fixed_effects.parts)


def _joint_description(ours: Design, theirs: Design) -> Design:
    """Return our design, with what it records of the rows made true of both sets."""
    ours.check_target_names(theirs.target_names)
    joint: dict[str, Any] = {
        "target_names": ours.target_names or theirs.target_names,
        "weights_name": theirs.weights_name if ours.weights_name is None else ours.weights_name,
        "is_float32": ours.is_float32 and theirs.is_float32,
        "n_dropped": ours.n_dropped + theirs.n_dropped,
    }
    # The same object keeps its cached names and terms.
    is_same = all(getattr(ours, name) == value for name, value in joint.items())
    return ours if is_same else replace(ours, **joint)


def _require_same_layout(ours: Layout, theirs: Layout) -> None:
    if ours.intercept != theirs.intercept:
        raise ValueError(
            "fit_intercept has changed since the earlier rows. Call fit to start anew."
        )
    if ours.n_targets != theirs.n_targets:
        raise ValueError(
            f"The model has {ours.n_targets} target(s), but the new rows have {theirs.n_targets}."
        )
