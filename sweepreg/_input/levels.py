"""Levels: what level a value is, a column's labels as codes, and the levels that a model knows.

A level is a number, held exactly, or text. Anything else, such as a date or a boolean, goes by its
name. A number is the same level as text that spells it. Two texts, such as "007" and "7", differ.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from sweepreg._numerics import Array, Indices, Mask, cached_property

Level: TypeAlias = int | float | str
Number: TypeAlias = int | float | Decimal

MAX_EXACT_INTEGER = 2**53
"""Up to here, float64 holds every whole number."""
BOOLEANS = {"False": 0, "FALSE": 0, "false": 0, "True": 1, "TRUE": 1, "true": 1}
"""As Python, R and Polars print them."""

_WHOLE = re.compile(r"(-?\d+)(\.0)?")
# Past float64's range. Without a limit, the text "1e999999999" would take minutes to expand.
_MAX_EXPONENT = 400

NO_LEVELS = np.zeros(0, dtype=np.int64)
MISSING = "<is missing>"
"""The level that stands for a missing value. It comes last, so as not to be the baseline."""


def as_level(value: Any) -> Level:
    """Return the level of one value. `as_levels` does the same for an array."""
    if isinstance(value, str):
        return value
    if isinstance(value, int | np.integer) and not isinstance(value, bool | np.timedelta64):
        return int(value)
    if isinstance(value, float | np.floating):
        # By way of text, float32's 0.1 becomes float64's.
        return int(value) if value.is_integer() else float(str(value))
    if isinstance(value, Decimal) and (exact := as_number(str(value))) is not None:
        return f"{exact:f}".rstrip("0") if isinstance(exact, Decimal) else exact
    return str(value).removesuffix(" 00:00:00")


def as_levels(distinct: Any) -> Array:
    """Return the values' levels: as int64, uint64 or float64 if one holds all, else as objects."""
    values = np.asarray(distinct)
    if values.dtype.kind == "f":
        if values.itemsize < 8:
            values = np.where(values == np.rint(values), values, values.astype(str).astype(float))
        is_whole = ((values == np.rint(values)) & (np.abs(values) <= MAX_EXACT_INTEGER)).all()
        return values.astype(np.int64) if is_whole else values
    if values.dtype.kind in "iu":
        is_long = values.dtype == np.uint64 and int(values.max(initial=0)) >= 2**63
        return values if is_long else values.astype(np.int64, copy=False)
    if is_text(values):
        return values
    items = values if values.dtype.kind in "Ob" else pd.Index(distinct).tolist()
    return _packed([as_level(item) for item in items])


def as_number(level: Level) -> Number | None:
    """Return the number that a level is or spells, exactly, or None."""
    if not isinstance(level, str):
        return level
    if level in BOOLEANS:
        return BOOLEANS[level]
    try:
        exact = Decimal(level)
    except InvalidOperation:
        return None
    if "_" in level or not exact.is_finite() or abs(exact.adjusted()) > _MAX_EXPONENT:
        return None
    if exact == int(exact):
        return int(exact)
    return float(exact) if Decimal(repr(float(exact))) == exact else exact


def float32_twin(number: int | float) -> float | None:
    """Return a float32's exact value given its shortest print, or the reverse, or else None.

    A float32 column holds the second of these once it has been widened, as by `tolist`.
    """
    if not abs(number) < 1e38:
        return None
    single = np.float32(number)
    exact, printed = float(single), float(str(single))
    return None if exact == printed else {exact: printed, printed: exact}.get(number)


def as_text(values: Array) -> Array:
    """Return the names of levels."""
    if is_text(values):
        return values
    return np.array([str(as_level(value)) for value in values.tolist()], dtype=object)


def is_text(values: Array) -> bool:
    return values.dtype == object and pd.api.types.infer_dtype(values, False) in ("string", "empty")


def sort_keys(values: Array) -> Array:
    """Return what levels are sorted by: their values if all are numbers, or else their names."""
    has_text = values.dtype == object and any(isinstance(value, str) for value in values)
    return as_text(values) if has_text else values


def sorted_order(values: Array) -> Indices:
    if values.dtype != object:
        return np.argsort(values, kind="stable")
    if MISSING in (listed := values.tolist()):
        last = listed.index(MISSING)
        others = np.delete(np.arange(len(values)), last)
        return np.append(others[sorted_order(values[others])], last)
    keys = sort_keys(values).tolist()  # Python sorts text three times as fast as NumPy does
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), np.intp)


def share_a_dtype(parts: Sequence[Array]) -> bool:
    """Tell whether NumPy's common dtype for these levels is a number that holds them all."""
    dtypes = {part.dtype for part in parts}
    if np.dtype(object) in dtypes:
        return False
    return len(dtypes) == 1 or all(
        np.abs(part, dtype=np.float64).max(initial=0) < MAX_EXACT_INTEGER for part in parts
    )


def factorize_levels(parts: Sequence[Array]) -> tuple[Indices, Array]:
    """Return codes for all these levels, end to end, and the distinct ones as they appear."""
    values = np.concatenate(parts, dtype=None if share_a_dtype(parts) else object)
    if values.dtype == object and not is_text(values):
        spellings = Spellings(values)
        values = _packed([v if isinstance(v, str) else spellings.of(v) for v in values])
    codes, distinct = pd.factorize(values)
    return codes, as_levels(distinct)


class Spellings:
    """The text among some levels, by the number that it spells."""

    def __init__(self, levels: Iterable[Level]) -> None:
        self._texts: dict[Number | None, set[str]] = {}
        for level in levels:
            if isinstance(level, str):
                self._texts.setdefault(as_number(level), set()).add(level)

    def of(self, number: int | float) -> Level:
        """Return the text that spells a number, or else the number. Of several, its own name."""
        level = as_level(number)
        texts = self._texts.get(number)
        if texts is None:
            return level
        if str(level) in texts:
            return str(level)
        if len(texts) > 1:
            raise ValueError(
                f"The number {level} could be any of the levels {sorted(texts)}. Read its column "
                "as text, as with the dtype option of read_csv."
            )
        return next(iter(texts))


def reprints(text: str) -> list[str]:
    """Return every way that a whole number or a boolean may print, given one of them."""
    match = _WHOLE.fullmatch(str(BOOLEANS.get(text, text)))
    if match is None:
        return []
    words = [word for word, number in BOOLEANS.items() if str(number) == match[1]]
    return [*words, match[1], f"{match[1]}.0"]


def _packed(levels: list[Level]) -> Array:
    """Return levels in the first dtype that holds them all."""
    numbers = [level for level in levels if not isinstance(level, str)]
    dtype: type = object
    if numbers and len(numbers) == len(levels):
        low, high = min(numbers), max(numbers)
        if any(isinstance(number, float) for number in numbers):
            dtype = np.float64 if max(-low, high) <= MAX_EXACT_INTEGER else object
        elif low >= -(2**63) and high < 2**63:
            dtype = np.int64
        elif low >= 0 and high < 2**64:
            dtype = np.uint64
    return np.array(levels, dtype=dtype)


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
        """Factorize a NumPy vector, or a pandas series or array."""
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
        """Return labels from codes and their distinct values, which are made levels."""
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
        return self._recoded(*factorize_levels([self.values]))

    def _recoded(self, places: Indices, values: Array) -> Labels:
        """Return the labels once old value j has become `values[places[j]]`."""
        if len(values) == len(self.values):
            return self
        return self._replace(codes=np.append(places, -1)[self.codes], values=values)

    def in_use(self) -> Labels:
        """Return only the values that some row holds, with no codes."""
        counts = np.bincount(self.codes[self.codes >= 0], minlength=len(self.values))
        return self._replace(codes=NO_LEVELS, values=self.values[counts > 0])

    def spread_over(self, gaps: Mask) -> Labels:
        """Given the labels of the other rows, return those of all, with `MISSING` in the gaps."""
        codes = np.full(len(gaps), len(self.values))
        codes[~gaps] = self.codes
        return self._replace(codes=codes, values=np.array([*self.values.tolist(), MISSING], object))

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

    @cached_property
    def has_missing(self) -> bool:
        return self.values.dtype == object and MISSING in self.values.tolist()

    def present(self) -> Levels:
        """Return the levels other than `MISSING`."""
        if not self.has_missing:
            return self
        kept = self.values != MISSING
        values = as_levels(self.values[kept])
        return replace(self, values=values, counts=self.counts[kept], weights=self.weights[kept])

    def positions(self, values: Array) -> Indices:
        """Return each value's level, or -1. The number 4 and the text "4" are the same."""
        if self.is_exact and self.values.dtype != object and share_a_dtype([self.values, values]):
            places: Indices = self._index.get_indexer(pd.Index(values))
            if self.values.dtype.kind == "f":
                unseen = np.flatnonzero(places < 0)
                places[unseen] = [
                    self._position_in_other_dtype(value) for value in values[unseen].tolist()
                ]
            return places
        known = self._by_value
        found = [
            known[v] if v in known else self._position_in_other_dtype(v) for v in values.tolist()
        ]
        return np.array(found, dtype=np.intp)

    def merge(self, other: Levels) -> Levels:
        """Return the levels of both sets of rows."""
        places, values = factorize_levels([self.values, other.values])
        counts = np.bincount(places, np.append(self.counts, other.counts)).astype(np.int64)
        weights = np.bincount(places, np.append(self.weights, other.weights))
        leading = union(self.leading, other.leading)
        are_names = self.are_names or other.are_names
        return Levels(values, counts, weights, leading, are_names)._arranged()[0]

    def _position_in_other_dtype(self, value: Level) -> int:
        """Return the level that a value stands for in another dtype, or -1."""
        if isinstance(value, str):
            others = [as_number(value), *reprints(value)]
        else:
            others = [self._spellings.of(value)]
            if self._are_floats or not self.is_exact:
                others.append(float32_twin(value))
        found = next((self._by_value[other] for other in others if other in self._by_value), -1)
        return found if found >= 0 or self.is_exact else self._position_within_rounding(value)

    def _position_within_rounding(self, value: Level) -> int:
        """Return the level that is within a rounding of a number, or -1."""
        if (number := as_number(value)) is None:
            return -1
        near = [float(number), *np.nextafter(float(number), [-np.inf, np.inf]).tolist()]
        return next((self._by_float[each] for each in near if each in self._by_float), -1)

    @cached_property
    def _are_floats(self) -> bool:
        return bool(self.present().values.dtype.kind == "f")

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
    return factorize_levels([first, second])[1]
