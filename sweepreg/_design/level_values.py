"""What level a value is, whatever its dtype.

A level is a number, held exactly, or text. Anything else, such as a date or a boolean, goes by its
name. A number is the same level as text that spells it. Two texts, such as "007" and "7", differ.
"""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from sweepreg._numerics import Array, Indices

Level: TypeAlias = int | float | str
Number: TypeAlias = int | float | Decimal

MAX_EXACT_INTEGER = 2**53
"""Up to here, float64 holds every whole number."""
BOOLEANS = {"False": 0, "FALSE": 0, "false": 0, "True": 1, "TRUE": 1, "true": 1}
"""As Python, R and Polars print them."""

_WHOLE = re.compile(r"(-?\d+)(\.0)?")
# Past float64's range. Without a limit, the text "1e999999999" would take minutes to expand.
_MAX_EXPONENT = 400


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


def factorize(parts: Sequence[Array]) -> tuple[Indices, Array]:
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
    """Return what a whole number or a boolean that prints as `text` prints as in any dtype."""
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
