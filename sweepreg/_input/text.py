"""What a column of text is: numbers, a factor, or something that must not be guessed at."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from sweepreg._input.levels import Labels, Levels, as_text
from sweepreg._numerics import Array, Mask
from sweepreg._warning import warn

_NUMBER = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*")
_WHOLE = re.compile(r"\s*[+-]?\d+\s*")
# Currency codes and signs, and the other marks that may stand around a formatted number.
_ISO = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|BRL|MXN|ZAR|SEK|NOK|DKK|PLN|CZK|RUB|KRW|SGD|HKD"
_MARK = rf"[()'%‰$€£¥₹₩₽₺\s]|[A-Z]{{1,2}}\$|{_ISO}|Rs\.?|kr\.?|zł"
_DIGITS = r"[.,]?\d(?:[\d.,'\u2019\s]*\d)?\.?(?:[eE][+-]?\d+)?"
_FORMATTED = re.compile(rf"(?:{_MARK}|[-+\u2212\u2013])*{_DIGITS}(?:{_MARK})*")
# A unit follows the number, or comes before one that has decimals. "Site 12" has none.
_WITH_UNIT = re.compile(rf"[-+]?{_DIGITS}\s*([^\d\s.,+Q-]\D*[23]?)|(\D+)\d+[.,][\d.,]+")
_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sept?(ember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)\.?"
)
_DATE = re.compile(
    r"\s*(\d{4}[-/](0?[1-9]|1[0-2])([-/]\d{1,2}([ T].*)?)?"
    r"|\d{4}\.\d{1,2}\.\d{1,2}( .*)?"
    r"|\d{1,2}([-/.])\d{1,2}[-/.](\d{2}|\d{4})( .*)?"
    rf"|([a-z]+,? )?(\d{{1,2}}[-. ]*)?{_MONTH}[-, ]+\d{{1,4}}\b.*"
    rf"|\d{{1,2}}[-. ]*{_MONTH}(\d{{2,4}})?"
    r"|\d{1,2}\.? [^\W\d]{3,}\.? \d{4}|\d{1,2}/\d{1,2}"
    r"|\d{1,2}:\d{2}(:\d{2}(\.\d+)?)?\s*([ap]m)?)\s*",
    re.IGNORECASE,
)
# Fewer values than this, such as "36 months" and "60 months", are plainly labels.
_MANY = 10
# A stream's first rows may each bring a new level. This many would make it costly to wait and see.
_MANY_IN_STREAM = 1000
# Patterns are tried on a sample of this many levels.
_MOST_EXAMINED = 500

# If the rows are at hand: each one's level, and a function for its position in the user's data.
_Rows: TypeAlias = tuple[Array, Callable[[int], int]] | None


def holds_numbers(labels: Labels) -> bool:
    """Tell whether every label is a number, or text that plainly spells one."""
    return labels.values.dtype != object or all(map(_NUMBER.fullmatch, as_text(labels.values)))


def mostly_numbers(labels: Labels) -> bool:
    """Tell whether most labels are numbers, perhaps with separators or currency signs."""
    return (
        labels.values.dtype != object
        or _matching(_FORMATTED, as_text(labels.values[:_MOST_EXAMINED])).mean() > 0.5
    )


def is_decimals(labels: Labels) -> bool:
    """Tell whether the text is all numbers, and not only whole ones, which could be codes."""
    return holds_numbers(labels) and not all(map(_WHOLE.fullmatch, as_text(labels.values)))


def check_factor(name: str, levels: Levels, rows: _Rows, is_final: bool) -> None:
    """Refuse text that is not plainly a factor. Unless `is_final`, more rows may follow."""
    if problem := _problem(levels, rows, _MANY if is_final else _MANY_IN_STREAM):
        raise ValueError(
            f"Column {name!r} of X {problem} If it is a factor, list it in categorical_features."
        )
    spellings: dict[str, str] = {}
    for level in levels.names:
        key = unicodedata.normalize("NFKC", level).strip().casefold()
        if (other := spellings.setdefault(key, level)) != level:
            warn(
                f"Column {name!r} of X has levels that differ only in case or outer spaces, such "
                f"as {other!r} and {level!r}. To join them, use .str.strip().str.lower(). If they "
                "do differ, list the column in categorical_features."
            )
            return


def _problem(levels: Levels, rows: _Rows, many: int) -> str | None:
    """Say why the text seems to be no factor: dates, numbers or identifiers. Otherwise None."""
    step = len(levels) // _MOST_EXAMINED + 1
    values = levels.names[::step]
    counts = levels.counts[::step]
    if any(character.isdigit() for value in values for character in value):
        if _is_most(dates := _matching(_DATE, values), counts):
            return (
                f"holds dates or times as text, such as {values[dates.argmax()]!r}. Convert it "
                "with pd.to_datetime, and then to a number such as the days since a start."
            )
        if all(map(_WHOLE.fullmatch, levels.names)):
            return (
                f"holds whole numbers as text, such as {values[-1]!r}, which could be codes or "
                "quantities. If they are quantities, convert it with pd.to_numeric."
            )
        if _is_most(_matching(_FORMATTED, values) | _share_a_unit(values), counts):
            return _stray_text(levels, rows)
    if (n_single := np.count_nonzero(levels.counts == 1)) >= max(many, levels.counts.sum() / 2):
        return (
            f"looks like an identifier: {n_single:,} of its {levels.counts.sum():,} rows have a "
            "value that no other row has. Drop it, or make it the index."
        )
    return None


def _stray_text(levels: Levels, rows: _Rows) -> str:
    """Describe the first value that keeps a column of numbers from being read as numbers."""
    is_number = _matching(_NUMBER, levels.names)
    if rows is None:
        found = repr(levels.names[is_number.argmin()])
    else:
        codes, position = rows
        row = int(is_number[codes].argmin())
        found = f"{levels.names[codes[row]]!r} at row position {position(row)}"
    return (
        f"holds text: {found}. It is mostly numbers, so read it with the decimal, thousands, "
        "na_values or skiprows options of read_csv, or strip signs and units and use pd.to_numeric."
    )


def _matching(pattern: re.Pattern[str], values: Iterable[str]) -> Mask:
    return np.array([pattern.fullmatch(value) is not None for value in values])


def _share_a_unit(values: list[str]) -> Mask:
    """Tell which values are a number with a unit that many others have too."""
    units = [match and (match[1] or match[2]) for match in map(_WITH_UNIT.fullmatch, values)]
    tally = Counter(filter(None, units))
    return np.array([unit is not None and tally[unit] >= _MANY for unit in units])


def _is_most(chosen: Mask, counts: Array) -> bool:
    """Tell whether most rows or most levels are chosen: a missing mark may fill most rows."""
    return bool(counts[chosen].sum() > counts.sum() / 2 or chosen.mean() > 0.5)
