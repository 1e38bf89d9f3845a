"""Once reading a table has failed: each variable read alone, so that one error names them all."""

import warnings
from collections.abc import Callable, Iterator
from itertools import chain

from sweepreg._formula.parsing import Formula
from sweepreg._input import Frame, NothingCompleteError
from sweepreg._reduce import MAX_FAULTS, list_faults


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
    # A missing value would hide whatever else is wrong with its column.
    settings = [on_missing, "drop"] if on_missing == "raise" else [on_missing]
    n_bad = 0
    with warnings.catch_warnings(record=True) as doubts:
        warnings.simplefilter("always", UserWarning)
        for text in _suspects(frame, formula):
            n_known = len(faults)
            for setting in settings:
                try:
                    read(text, setting)
                    break
                except NothingCompleteError:
                    break
                except (TypeError, ValueError) as error:
                    faults[str(error)] = None
            n_bad += len(faults) > n_known
            if len(faults) > MAX_FAULTS:
                break
    if n_bad < 2:
        return None
    # The first error may be about something else, such as y.
    others = [] if str(first) in faults else [str(first)]
    return list_faults([*others, *faults, *dict.fromkeys(str(each.message) for each in doubts)])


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
