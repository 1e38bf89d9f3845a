"""Once reading a table has failed: each variable read alone, so that one error names them all."""

import warnings
from collections.abc import Callable, Iterator
from itertools import chain

from sweepreg._formula.parsing import Formula
from sweepreg._input import Frame, NothingCompleteError
from sweepreg._reduce import MAX_FAULTS, list_faults

_MOST_NAMES = 100


def describe_faults(
    first: Exception,
    frame: Frame,
    formula: Formula,
    on_missing: str,
    read: Callable[[str, str], None],
) -> str | None:
    """List the variables' faults and then their warnings, or return None unless several are bad.

    `read` reads the frame through a formula, under a setting of `on_missing`.
    """
    faults: dict[str, None] = {}
    n_bad = 0
    with warnings.catch_warnings(record=True) as doubts:
        warnings.simplefilter("always", UserWarning)
        gaps = []
        for text in _suspects(frame, formula):
            fault = _fault(read, text, on_missing)
            n_bad += fault is not None
            if fault is not None and on_missing == "raise":
                # A missing value would hide whatever else is wrong with its column.
                if (other := _fault(read, text, "drop")) != fault:
                    gaps.append((text, fault))
                    faults[fault] = None
                fault = other
            if fault is not None:
                faults[fault] = None
            if len(faults) - len(gaps) > MAX_FAULTS:
                break
    if n_bad < 2:
        return None
    # The first error may be about something else, such as y.
    others = [] if str(first) in faults else [str(first)]
    if len(faults) > max(MAX_FAULTS, len(gaps)) and len(gaps) > 1:  # they would crowd out others
        for _, fault in gaps[1:]:
            faults.pop(fault, None)
        names = ", ".join(text for text, _ in gaps[1 : 1 + _MOST_NAMES])
        faults[f"{len(gaps) - 1:,} more columns have missing values, beginning {names}."] = None
    return list_faults([*others, *faults, *dict.fromkeys(str(each.message) for each in doubts)])


def _fault(read: Callable[[str, str], None], text: str, on_missing: str) -> str | None:
    try:
        read(text, on_missing)
    except NothingCompleteError:
        return None
    except (TypeError, ValueError) as error:
        return str(error)
    return None


def _suspects(frame: Frame, formula: Formula) -> Iterator[str]:
    """Yield a formula for each variable that is more than a column of finite numbers."""
    for template, expressions in (
        ("{} ~ 1", formula.responses),
        ("{}", formula.variables),
        ("1 | {}", chain(*formula.absorbed)),
    ):
        for each in expressions:
            if not _is_plainly_good(frame, each.column):
                yield template.format(each.text)


def _is_plainly_good(frame: Frame, column: str | None) -> bool:
    try:
        return column is not None and frame.is_finite(column)
    except (TypeError, ValueError):
        return False
