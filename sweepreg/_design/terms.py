"""Terms: columns that belong together, such as the dummies of one variable."""

import difflib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from sweepreg._design.arguments import ColumnFinder, as_list, require_names
from sweepreg._numerics import Indices
from sweepreg._reduce import Names

FeatureGroups: TypeAlias = Mapping[Any, Any] | Callable[[str], Hashable] | None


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
