"""Factors: a column's labels as integer codes, and the levels that a model knows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sweepreg._numerics import Array, Indices, cached_property

NO_LEVELS = np.zeros(0, dtype=np.int64)


class Labels(NamedTuple):
    """A column whose row i holds `values[codes[i]]`, or nothing where the code is -1."""

    codes: Array
    values: Array
    """Numbers, or else text."""
    leading: Array = NO_LEVELS
    """The values that are declared to come first, in order. Others are sorted."""
    is_text: bool = False
    """Whether it came as text, and so may not be meant as a factor."""
    are_names: bool = False
    """Whether the values are our own names for others, such as dates."""

    @classmethod
    def of(cls, column: Any) -> Labels:
        if isinstance(column.dtype, pd.CategoricalDtype):
            categories = column.dtype.categories
            return cls._of_distinct(column.array.codes, categories).as_ordered()
        if isinstance(column, np.ndarray) and column.dtype.kind == "i" and len(column):
            lowest = int(column.min())
            highest = int(column.max())
            if highest - lowest <= len(column):  # the numbers are codes already
                codes = np.subtract(column, lowest, dtype=np.intp)
                return cls(codes, np.arange(lowest, highest + 1))
        codes, distinct = pd.factorize(column)
        labels = cls._of_distinct(codes, distinct)
        if column.dtype.kind == "m":  # as text, "10 days" would come before "2 days"
            return labels.led_by(labels.values[np.argsort(distinct)])
        return labels

    @classmethod
    def _of_distinct(cls, codes: Array, distinct: Any) -> Labels:
        values = as_levels(distinct)
        if distinct.dtype == object and len(set(values.tolist())) < len(values):  # 1 beside "1"
            merged, values = pd.factorize(values)
            codes = np.append(merged, -1)[codes]
        is_own = values.dtype != object or pd.api.types.infer_dtype(distinct) in ("string", "empty")
        return cls(codes, values, are_names=not is_own)

    def in_use(self) -> Labels:
        """Return only the values that some row holds, with no codes."""
        counts = np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]
        return self._replace(codes=NO_LEVELS, values=self.values[counts > 0])

    def led_by(self, leading: Array) -> Labels:
        """Return the labels with these values first."""
        return self._replace(leading=union(leading, self.leading))

    def as_ordered(self) -> Labels:
        """Declare the order of the values, unless it is the sorted one, as pandas gives unasked."""
        return self if (self.values[:-1] <= self.values[1:]).all() else self.led_by(self.values)


@dataclass(frozen=True, eq=False)
class Levels:
    """The values that occur in rows of positive weight. The first is the baseline."""

    values: Array
    counts: Array
    weights: Array
    leading: Array
    are_names: bool = False

    @classmethod
    def of(cls, labels: Labels, weights: Array | None) -> tuple[Levels, Indices]:
        """Return the levels, and each row's. A level of no weight is given the baseline."""
        n_values = len(labels.values)
        counted = labels.codes if weights is None else labels.codes[weights > 0]
        counts = np.bincount(counted, minlength=n_values)
        totals = counts if weights is None else np.bincount(labels.codes, weights, n_values)
        levels, order = cls(
            labels.values, counts, totals * 1.0, labels.leading, labels.are_names
        )._arranged()
        if len(order) == n_values and (order[1:] > order[:-1]).all():
            return levels, labels.codes
        positions = np.zeros(n_values, dtype=np.intp)
        positions[order] = np.arange(len(order))
        return levels, positions.take(labels.codes)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def names(self) -> list[str]:
        return list(as_text(self.values))

    def positions(self, values: Array) -> Indices:
        """Return each value's level, or -1. The number 4 and the text "4" are the same."""
        if self.values.dtype != object and values.dtype != object:
            return self._index.get_indexer(pd.Index(values))
        known = self._by_name
        if values.dtype != object and known.keys() <= {"False", "True"}:
            known = {str(int(name == "True")): j for name, j in known.items()}
        return np.array([known.get(name, -1) for name in as_text(values)], dtype=np.intp)

    def merge(self, other: Levels) -> Levels:
        values = union(self.values, other.values)
        leading = union(self.leading, other.leading)
        both = Levels(values, np.zeros(len(values), dtype=np.int64), np.zeros(len(values)), leading)
        for part in (self, other):
            places = both.positions(part.values)
            both.counts[places] += part.counts
            both.weights[places] += part.weights
        return replace(both, are_names=self.are_names or other.are_names)._arranged()[0]

    @cached_property
    def _index(self) -> pd.Index[Any]:
        return pd.Index(self.values)

    @cached_property
    def _by_name(self) -> dict[str, int]:
        return {name: j for j, name in enumerate(self.names)}

    def _arranged(self) -> tuple[Levels, Indices]:
        """Leave out the unused values, and put the others in order."""
        if self.values.dtype == object:  # Python sorts text three times as fast as NumPy does
            order = np.array(
                sorted(range(len(self)), key=self.values.tolist().__getitem__), np.intp
            )
        else:
            order = np.argsort(self.values, kind="stable")
        if len(self.leading):
            first = self.positions(self.leading)
            order = pd.unique(np.append(first[first >= 0], order))
        order = order[self.counts[order] > 0]
        fields = {name: getattr(self, name)[order] for name in ("values", "counts", "weights")}
        return replace(self, **fields), order


def as_levels(distinct: Any) -> Array:
    """Return values as int64, float64 or text, which mean the same in every kind of frame."""
    values = np.asarray(distinct)
    if values.dtype == object:
        kind = pd.api.types.infer_dtype(values, skipna=False)
        if kind == "string":
            return values
        if kind in ("integer", "floating", "mixed-integer-float", "decimal"):
            values = np.array(values.tolist(), dtype=float if kind == "decimal" else None)
    if values.dtype.kind == "f":
        # By way of text, float32's 0.1 becomes float64's.
        values = values.astype(str).astype(float) if values.itemsize < 8 else values
        is_whole = ((values == np.rint(values)) & (np.abs(values) <= 2**53)).all()
        return values.astype(np.int64) if is_whole else values
    if values.dtype.kind in "iu":
        return values if values.dtype == np.uint64 else values.astype(np.int64, copy=False)
    return np.array([_name(value) for value in pd.Index(distinct).tolist()], dtype=object)


def as_text(values: Array) -> Array:
    if values.dtype == object:
        return values
    return np.array([_name(value) for value in values.tolist()], dtype=object)


def union(first: Array, second: Array) -> Array:
    """Return the distinct values in order of appearance: as text, if either holds text."""
    if not (len(first) and len(second)):
        return first if len(first) else second
    if object in (first.dtype, second.dtype):
        return np.asarray(pd.unique(np.append(as_text(first), as_text(second))))
    return np.asarray(pd.unique(np.append(first, second)))


def _name(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).removesuffix(" 00:00:00")
