"""Terms: columns that belong together, such as the dummies of one variable."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from sweepreg._design.arguments import ColumnFinder, require_names
from sweepreg._numerics import Indices
from sweepreg._reduce import Names

FeatureGroups: TypeAlias = Mapping[Any, Any] | Callable[[str], Hashable] | None


def term_labels(groups: FeatureGroups, names: Names, default: Sequence[Hashable]) -> list[Hashable]:
    """Return each column's term. A column in no group keeps its `default`."""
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
    for term, columns in groups.items():
        for j in find(columns).tolist():
            if placed.setdefault(j, term) != term:
                raise ValueError(
                    f"feature_groups puts column {default[j]!r} in both {placed[j]!r} and {term!r}."
                )
            labels[j] = term
    return labels


def columns_by_term(labels: Iterable[Hashable]) -> dict[Hashable, Indices]:
    """Group the columns, with the terms in order of first appearance."""
    terms: dict[Hashable, list[int]] = {}
    for j, label in enumerate(labels):
        terms.setdefault(label, []).append(j)
    return {label: np.array(columns) for label, columns in terms.items()}
