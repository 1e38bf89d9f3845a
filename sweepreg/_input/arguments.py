"""Arguments that name a choice, some columns, or groups of columns."""

import difflib
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from sweepreg._numerics import Indices
from sweepreg._reduce import Names

FeatureGroups: TypeAlias = Mapping[Any, Any] | Callable[[str], Hashable] | None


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
    """Return a list of the items, or of the one item. A string is one item."""
    return [items] if isinstance(items, str) or not isinstance(items, Iterable) else list(items)


def require_names(names: Names, parameter: str) -> None:
    if names is None:
        raise ValueError(
            f"{parameter} refers to columns by name, but X has no column names. Pass a DataFrame "
            "(in a Pipeline, call set_output(transform='pandas')), or give positions."
        )


def term_labels(groups: FeatureGroups, names: Names, default: Sequence[Hashable]) -> list[Hashable]:
    """Return each column's term. A column in no group keeps its `default`.

    A mapping may name columns that are absent, since a training fold may lack a level.
    """
    labels = list(default)
    if callable(groups):
        require_names(names, "feature_groups")
        found = [groups(name) for name in ([] if names is None else names)]
        return [old if new is None else new for old, new in zip(labels, found, strict=True)]
    if not isinstance(groups, Mapping):
        raise TypeError(
            "feature_groups must be a mapping from term to columns, or a function from a "
            f"column's name to its term, not {type(groups).__name__}."
        )
    placed: dict[int, Hashable] = {}
    find = ColumnFinder(names, len(labels), "feature_groups")
    present = set([] if names is None else names)
    absent: list[str] = []
    for term, columns in groups.items():
        for column in as_list(columns):
            if isinstance(column, str) and column not in present:
                absent.append(column)
                continue
            j = find.position(column)
            if placed.setdefault(j, term) != term:
                raise ValueError(
                    f"feature_groups puts column {default[j]!r} in both {placed[j]!r} and {term!r}."
                )
            labels[j] = term
    ungrouped = [name for j, name in enumerate([] if names is None else names) if j not in placed]
    for column in absent:
        # A misspelling leaves the column that was meant in no group.
        if names is None or not placed or _resembles_any(column, ungrouped):
            find.position(column)  # raises, with a suggestion
    return labels


def _resembles_any(name: str, others: Iterable[str]) -> bool:
    name = name.casefold()
    others = [other.casefold() for other in others]
    return any(name in other for other in others) or bool(difflib.get_close_matches(name, others))


def columns_by_term(labels: Iterable[Hashable]) -> dict[Hashable, Indices]:
    """Group the columns, with the terms in order of first appearance."""
    terms: dict[Hashable, list[int]] = {}
    for j, label in enumerate(labels):
        terms.setdefault(label, []).append(j)
    return {label: np.array(columns) for label, columns in terms.items()}
