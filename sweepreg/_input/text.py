"""What a column of text is: numbers, a factor, or something that must not be guessed at.

A table that fits should fit in any fold. So a refusal rests on counts of distinct values, which
more rows cannot lower. A share can fall, and gives only a warning.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import compress
from typing import NamedTuple, TypeAlias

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
# Unlike "1/2" or "2011-12", one of these is no label.
_FULL_DATE = re.compile(r"\s*(\d{4}([-/.]\d\d?){2}|(\d\d?[-/.]){2}\d{4})([ T].*)?")
_MISSING_WORD = re.compile(r"\s*(n[./]?a\.?|nan|null|#.+[!?]|#n/a)\s*", re.I)
# These stand for a gap among numbers, but among labels may be one more.
_MISSING_SIGN = re.compile(r"\s*[-.?\u2013\u2014]*\s*")
# Fewer values than this, such as "36 months" and "60 months", may be labels.
_MANY = 10
# This many rows with no repeat make an identifier. Fewer may be a sample of states.
_IDENTIFIER_ROWS = 100
# A stream's first rows may each bring a new level. This many would make it costly to wait and see.
_IDENTIFIER_ROWS_IN_STREAM = 1000
# Patterns are tried on a sample of this many levels: all, in a factor that is small enough to fit.
_MOST_EXAMINED = 20_000

# If the rows are at hand: each one's level, and a function for its position in the user's data.
_Rows: TypeAlias = tuple[Array, Callable[[int], int]] | None


class _Finding(NamedTuple):
    """Why some text seems to be no factor, with the remedy."""

    text: str
    is_certain: bool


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
    """Refuse text that is no factor, and warn of doubts. Unless `is_final`, more rows may come."""
    if finding := _finding(levels, rows, is_final):
        message = f"Column {name!r} of X {finding.text} If it is a factor, list it in "
        if finding.is_certain:
            raise ValueError(f"{message}categorical_features.")
        if is_final:
            warn(f"{message}categorical_features. It is read as one for now.")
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


def _finding(levels: Levels, rows: _Rows, is_final: bool) -> _Finding | None:
    """Return the first certain finding, or else the first doubt, if there is any."""
    findings = [*_dates_and_numbers(levels, rows), *_identifier(levels.counts, is_final)]
    return max(findings, key=lambda each: each.is_certain, default=None)


def _dates_and_numbers(levels: Levels, rows: _Rows) -> Iterator[_Finding]:
    step = len(levels) // _MOST_EXAMINED + 1
    values = levels.names[::step]
    counts = levels.counts[::step]
    if not any(character.isdigit() for value in values for character in value):
        return
    dates = _matching(_DATE, values)
    is_certain = dates.sum() >= _MANY or any(map(_FULL_DATE.fullmatch, compress(values, dates)))
    if is_certain or _is_most(dates, counts):
        yield _Finding(
            f"holds dates or times as text, such as {values[dates.argmax()]!r}. Convert it "
            "with pd.to_datetime, and then to a number such as the days since a start.",
            is_certain,
        )
    if all(map(_WHOLE.fullmatch, levels.names)):
        yield _Finding(
            f"holds whole numbers as text, such as {values[-1]!r}, which could be codes or "
            "quantities. If they are quantities, convert it with pd.to_numeric.",
            len(values) >= _MANY,
        )
        return
    n_alike = _count_same_unit(values)
    numbers = _matching(_FORMATTED, values) | (n_alike >= _MANY)
    only_signs = not numbers.all() and _matching(_MISSING_SIGN, compress(values, ~numbers)).all()
    has_gap = numbers.sum() > 1 and (only_signs or any(map(_MISSING_WORD.fullmatch, values)))
    # Labels such as "36 months" repeat, where measurements seldom do.
    is_most = _is_most(numbers | ((n_alike > 1) & (counts == 1)), counts)
    if (is_certain := has_gap or numbers.sum() >= _MANY) or is_most:
        yield _Finding(_stray_text(levels, rows, is_most), bool(is_certain))


def _identifier(counts: Array, is_final: bool) -> Iterator[_Finding]:
    n_rows = counts.sum()
    if (n_single := np.count_nonzero(counts == 1)) >= max(_MANY, n_rows / 2):
        yield _Finding(
            f"looks like an identifier: {n_single:,} of its {n_rows:,} rows have a value that no "
            "other row has. Drop it, or make it the index.",
            n_single == n_rows >= (_IDENTIFIER_ROWS if is_final else _IDENTIFIER_ROWS_IN_STREAM),
        )


def _stray_text(levels: Levels, rows: _Rows, is_most: bool) -> str:
    """Describe the first value that keeps a column of numbers from being read as numbers."""
    is_number = _matching(_NUMBER, levels.names)
    if rows is None:
        found = repr(levels.names[is_number.argmin()])
    else:
        codes, position = rows
        row = int(is_number[codes].argmin())
        found = f"{levels.names[codes[row]]!r} at row position {position(row)}"
    return (
        f"holds text: {found}. It is {'mostly' if is_most else 'partly'} numbers, so read it with "
        "the decimal, thousands, na_values or skiprows options of read_csv, or strip signs and "
        "units and use pd.to_numeric."
    )


def _matching(pattern: re.Pattern[str], values: Iterable[str]) -> Mask:
    return np.array([pattern.fullmatch(value) is not None for value in values])


def _count_same_unit(values: list[str]) -> Array:
    """For each value that is a number with a unit, count those with that unit. Others get 0."""
    units = [match and (match[1] or match[2]) for match in map(_WITH_UNIT.fullmatch, values)]
    tally = Counter(filter(None, units))
    return np.array([tally[unit] if unit else 0 for unit in units])


def _is_most(chosen: Mask, counts: Array) -> bool:
    """Tell whether most rows or most levels are chosen: a missing mark may fill most rows."""
    return bool(counts[chosen].sum() > counts.sum() / 2 or chosen.mean() > 0.5)
