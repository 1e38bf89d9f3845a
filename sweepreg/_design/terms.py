"""Terms: columns that belong together, such as the dummies of one variable."""

import difflib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from sweepreg._numerics import Indices
from sweepreg._reduce import Names

FeatureGroups: TypeAlias = Mapping[Any, Any] | Callable[[str], Hashable] | None


def term_labels(groups: FeatureGroups, names: Names, default: Sequence[Hashable]) -> list[Hashable]:
    """Return each column's term. A column in no group keeps its `default`."""
    labels = list(default)
    if callable(groups):
        _require_names(names, "feature_groups")
        found = [groups(name) for name in ([] if names is None else names)]
        return [old if new is None else new for old, new in zip(labels, found, strict=True)]
    if groups is not None and not isinstance(groups, Mapping):
        raise TypeError(
            "feature_groups must be a mapping from term to columns, or a function from a "
            f"column's name to its term, not {type(groups).__name__}."
        )
    owners: dict[int, Hashable] = {}
    find = ColumnFinder(names, len(labels), "feature_groups")
    for term, columns in (groups or {}).items():
        for j in find(columns).tolist():
            if owners.setdefault(j, term) != term:
                raise ValueError(
                    f"feature_groups puts column {default[j]!r} in both {owners[j]!r} and {term!r}."
                )
            labels[j] = term
    return labels


def columns_by_term(labels: Iterable[Hashable]) -> dict[Hashable, Indices]:
    """Group the columns, with the terms in order of first appearance."""
    terms: dict[Hashable, list[int]] = {}
    for j, label in enumerate(labels):
        terms.setdefault(label, []).append(j)
    return {label: np.array(columns) for label, columns in terms.items()}


class ColumnFinder:
    """Turns names and positions into positions."""

    def __init__(self, names: Names, count: int, parameter: str) -> None:
        self._names, self._count, self._parameter = names, count, parameter
        self._positions = {} if names is None else {name: j for j, name in enumerate(names)}

    def __call__(self, columns: Any) -> Indices:
        return np.array([self.position(column) for column in as_list(columns)], dtype=np.intp)

    def position(self, column: object) -> int:
        if isinstance(column, str):
            _require_names(self._names, self._parameter)
            if column in self._positions:
                return self._positions[column]
        elif isinstance(column, int | np.integer) and not isinstance(column, bool):
            position = int(column) + self._count * (column < 0)
            if 0 <= position < self._count:
                return int(position)
        similar = [name for name in self._positions if str(column) in name]
        similar = similar or difflib.get_close_matches(str(column), self._positions)
        hint = f" Did you mean {' or '.join(map(repr, similar[:3]))}?" if similar else ""
        raise ValueError(
            f"{self._parameter} has {column!r}, which is neither the name nor the position of "
            f"one of the {self._count} columns.{hint}"
        )


def as_list(items: Any) -> list[Any]:
    return [items] if isinstance(items, str) or not isinstance(items, Iterable) else list(items)


def _require_names(names: Names, parameter: str) -> None:
    if names is None:
        raise ValueError(
            f"{parameter} refers to columns by name, but X has no column names. Pass a DataFrame "
            "(in a Pipeline, call set_output(transform='pandas')), or give positions."
        )
