"""Arguments that name a choice or some columns."""

import difflib
import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from sweepreg._numerics import Indices
from sweepreg._reduce import Names


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


class ColumnFinder:
    """Finds columns by name or position. Its errors name the `parameter` that gave them."""

    def __init__(self, names: Names, count: int, parameter: str) -> None:
        self._names = names
        self._count = count
        self._parameter = parameter
        self._positions = {} if names is None else {name: j for j, name in enumerate(names)}

    def __call__(self, columns: Any) -> Indices:
        return np.array([self.position(column) for column in as_list(columns)], dtype=np.intp)

    def position(self, column: object) -> int:
        if isinstance(column, str):
            require_names(self._names, self._parameter)
            if column in self._positions:
                return self._positions[column]
        elif isinstance(column, int | np.integer) and not isinstance(column, bool):
            position = int(column) + self._count * (column < 0)
            if 0 <= position < self._count:
                return int(position)
        raise ValueError(
            f"{self._parameter} has {column!r}, which is neither the name nor the position of "
            f"one of the {self._count} columns.{suggestion(str(column), self._positions)}"
        )


def suggestion(wrong: str, names: Collection[str]) -> str:
    """Return a sentence with the names that may have been meant, or nothing."""
    similar = [name for name in names if wrong.casefold() == name.strip().casefold()]
    similar = similar or [name for name in names if wrong and _has_word(name, wrong)]
    if not similar:  # x3 is no misspelling of x1, nor is a short word of its neighbour: lag, log
        digits = re.findall(r"\d", wrong)
        alike = [name for name in names if re.findall(r"\d", name) == digits]
        similar = difflib.get_close_matches(wrong, alike, cutoff=0.7)
    return f" Did you mean {' or '.join(map(repr, similar[:3]))}?" if similar else ""


def _has_word(name: str, word: str) -> bool:
    return word in name and bool(re.search(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", name))


def as_list(items: Any) -> list[Any]:
    return [items] if isinstance(items, str) or not isinstance(items, Iterable) else list(items)


def require_names(names: Names, parameter: str) -> None:
    if names is None:
        raise ValueError(
            f"{parameter} refers to columns by name, but X has no column names. Pass a DataFrame "
            "(in a Pipeline, call set_output(transform='pandas')), or give positions."
        )
