"""Factors: a column's labels as integer codes, and the levels that a model knows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sweepreg._design.level_values import (
    Level,
    Spellings,
    as_levels,
    as_number,
    as_text,
    factorize,
    float32_twin,
    is_text,
    reprints,
    share_a_dtype,
    sort_keys,
    sorted_order,
)
from sweepreg._numerics import Array, Indices, cached_property

__all__ = ["NO_LEVELS", "Labels", "Levels", "as_levels", "union"]

NO_LEVELS = np.zeros(0, dtype=np.int64)


class Labels(NamedTuple):
    """A column whose row i holds `values[codes[i]]`, or nothing where the code is -1."""

    codes: Array
    values: Array
    """Distinct levels: numbers, text, or both."""
    leading: Array = NO_LEVELS
    """The values that are declared to come first, in order. Others are sorted."""
    is_text: bool = False
    """Whether it came as text, and so may not be meant as a factor."""
    are_names: bool = False
    """Whether the values are our own names for others, such as dates."""
    is_ordered: bool = False
    """Whether the values are an ordered category's, from the lowest."""

    @classmethod
    def of(cls, column: Any) -> Labels:
        if isinstance(column.dtype, pd.CategoricalDtype):
            labels = cls.of_distinct(column.array.codes, column.dtype.categories)
            return labels.as_ordered(bool(column.dtype.ordered))
        if isinstance(column, np.ndarray) and column.dtype.kind == "i" and len(column):
            lowest = int(column.min())
            highest = int(column.max())
            if highest - lowest <= len(column):  # the numbers are codes already
                codes = np.subtract(column, lowest, dtype=np.intp)
                return cls(codes, np.arange(lowest, highest + 1))
        codes, distinct = pd.factorize(column)
        labels = cls.of_distinct(codes, distinct)
        if column.dtype.kind == "m":  # as text, "10 days" would come before "2 days"
            return labels.led_by(labels.values[np.argsort(distinct)])
        return labels

    @classmethod
    def of_distinct(cls, codes: Array, distinct: Any) -> Labels:
        given = np.asarray(distinct)
        if is_text(given):
            return cls(codes, given)
        values = as_levels(distinct)
        if given.dtype.kind in "fiu":
            return cls(codes, values)
        pairs = zip(values, given, strict=True)
        are_names = any(isinstance(new, str) and not isinstance(old, str) for new, old in pairs)
        labels = cls(codes, values, are_names=are_names)
        return labels._recoded(*pd.factorize(values))  # 0.1 beside Decimal("0.1")

    def merged(self) -> Labels:
        """Return the labels with each number as the text among them that spells it, if any."""
        if self.values.dtype != object or is_text(self.values):
            return self
        return self._recoded(*factorize([self.values]))

    def _recoded(self, places: Indices, values: Array) -> Labels:
        if len(values) == len(self.values):
            return self
        return self._replace(codes=np.append(places, -1)[self.codes], values=values)

    def in_use(self) -> Labels:
        """Return only the values that some row holds, with no codes."""
        counts = np.bincount(self.codes[self.codes >= 0], minlength=len(self.values))
        return self._replace(codes=NO_LEVELS, values=self.values[counts > 0])

    def led_by(self, leading: Array) -> Labels:
        """Return the labels with these values first."""
        return self._replace(leading=union(leading, self.leading))

    def as_ordered(self, is_ordered: bool) -> Labels:
        """Declare the order of the values, unless it is the sorted one, as pandas gives unasked."""
        keys = sort_keys(self.values)
        leading = self.leading if (keys[:-1] <= keys[1:]).all() else self.values
        return self._replace(leading=leading, is_ordered=is_ordered)


@dataclass(frozen=True, eq=False)
class Levels:
    """The values that occur in rows of positive weight. The first is the baseline."""

    values: Array
    counts: Array
    weights: Array
    leading: Array
    are_names: bool = False
    is_exact: bool = True
    """False if they were saved in format 2, which rounded decimals or kept their last zeros."""

    @classmethod
    def of(cls, labels: Labels, weights: Array | None) -> tuple[Levels, Indices]:
        """Return the levels, and each row's. A level of no weight is given the baseline."""
        labels = labels.merged()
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
        if self.is_exact and self.values.dtype != object and share_a_dtype([self.values, values]):
            places: Indices = self._index.get_indexer(pd.Index(values))
            if self.values.dtype.kind == "f":
                unseen = np.flatnonzero(places < 0)
                places[unseen] = [self._respelt(value) for value in values[unseen].tolist()]
            return places
        known = self._by_value
        found = [known[v] if v in known else self._respelt(v) for v in values.tolist()]
        return np.array(found, dtype=np.intp)

    def merge(self, other: Levels) -> Levels:
        places, values = factorize([self.values, other.values])
        counts = np.bincount(places, np.append(self.counts, other.counts)).astype(np.int64)
        weights = np.bincount(places, np.append(self.weights, other.weights))
        leading = union(self.leading, other.leading)
        are_names = self.are_names or other.are_names
        return Levels(values, counts, weights, leading, are_names)._arranged()[0]

    def _respelt(self, value: Level) -> int:
        """Return the level that a value stands for in another dtype, or -1."""
        if isinstance(value, str):
            others = [as_number(value), *reprints(value)]
        else:
            others = [self._spellings.of(value)]
            if self.values.dtype.kind == "f" or not self.is_exact:
                others.append(float32_twin(value))
        found = next((self._by_value[other] for other in others if other in self._by_value), -1)
        return found if found >= 0 or self.is_exact else self._nearly(value)

    def _nearly(self, value: Level) -> int:
        """Return the level that is within a rounding of a number, or -1."""
        if (number := as_number(value)) is None:
            return -1
        near = [float(number), *np.nextafter(float(number), [-np.inf, np.inf]).tolist()]
        return next((self._by_float[each] for each in near if each in self._by_float), -1)

    @cached_property
    def _by_float(self) -> dict[float, int]:
        rounded = (v if isinstance(v, float) or "." in str(v) else "" for v in self.values.tolist())
        return {float(n): j for j, n in enumerate(map(as_number, rounded)) if n is not None}

    @cached_property
    def _index(self) -> pd.Index[Any]:
        return pd.Index(self.values)

    @cached_property
    def _by_value(self) -> dict[object, int]:
        """Python, unlike NumPy, compares an integer with a float exactly."""
        return {value: j for j, value in enumerate(self.values.tolist())}

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self.values)

    def _arranged(self) -> tuple[Levels, Indices]:
        """Leave out the unused values, and put the others in order."""
        order = sorted_order(self.values)
        if len(self.leading):
            first = self.positions(self.leading)
            order = pd.unique(np.append(first[first >= 0], order))
        order = order[self.counts[order] > 0]
        fields = {name: getattr(self, name)[order] for name in ("values", "counts", "weights")}
        return replace(self, **fields), order


def union(first: Array, second: Array) -> Array:
    """Return the distinct levels in order of appearance."""
    if not (len(first) and len(second)):
        return first if len(first) else second
    return factorize([first, second])[1]
