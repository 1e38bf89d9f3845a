"""The names of the columns that leave a chain of transformers, and where each came from."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin, VarianceThreshold
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer

from sweepreg.core.rows import feature_name

_TAG = re.compile("\0(\\d+)\0")


class Column(NamedTuple):
    name: str
    sources: tuple[str, ...]
    """The raw columns that it is made of."""


def trace(steps: Sequence[Any], columns: list[Column] | None = None) -> list[Column] | None:
    """Follow the columns through the steps. None means that a step hid their names."""
    known = True
    for step in steps:
        if _changes_nothing(step):
            continue
        if columns is None:
            # After a step that hid them, only a DataFrame can bring the names back.
            names, count = (
                getattr(step, "feature_names_in_", None),
                getattr(step, "n_features_in_", 0),
            )
            if names is None and not (known and count):
                known = False
                continue
            columns = [Column(name := feature_name(names, j), (name,)) for j in range(count)]
        columns = _through(step, columns)
        known = columns is not None
    return columns


def selects_by_target(step: Any) -> bool:
    if isinstance(step, Pipeline | ColumnTransformer | FeatureUnion):
        return any(selects_by_target(part) for part in _parts(step))
    return isinstance(step, SelectorMixin) and not isinstance(step, VarianceThreshold)


def _through(step: Any, columns: list[Column]) -> list[Column] | None:
    if isinstance(step, Pipeline):
        return trace(list(_parts(step)), columns)
    given = getattr(step, "feature_names_in_", [column.name for column in columns])
    try:
        names = step.get_feature_names_out(given)
    except (AttributeError, ValueError):
        return None
    branches: list[tuple[Any, list[Column]]]
    if isinstance(step, ColumnTransformer):
        branches = [
            (part, [columns[j] for j in used]) for part, used in _branches(step, len(columns))
        ]
    elif isinstance(step, FeatureUnion):
        branches = [(part, columns) for part in _parts(step) if part != "drop"]
    else:
        return [
            Column(name, sources or (name,))
            for name, sources in zip(names, _sources(step, columns), strict=True)
        ]
    traced = [column for part, used in branches for column in trace([part], used) or []]
    if len(traced) != len(names):
        return None
    return [Column(name, column.sources) for name, column in zip(names, traced, strict=True)]


def _sources(step: Any, columns: list[Column]) -> Iterator[tuple[str, ...]]:
    """Name the inputs by tags, and see which tags the step puts in each output's name.

    Prefixes would confuse `Heating` with `Heating_QC`, and counting categories would have
    to know every option that merges or drops some.
    """
    for term, members in getattr(step, "terms_", {}).items():
        if len(members) > 1:
            columns = [
                c._replace(sources=(str(term),)) if j in members else c
                for j, c in enumerate(columns)
            ]
    anonymous = copy.copy(step)
    vars(anonymous).pop("feature_names_in_", None)
    tags = np.array([f"\0{j}\0" for j in range(len(columns))], dtype=object)
    for name in anonymous.get_feature_names_out(tags):
        used = (columns[int(j)].sources for j in _TAG.findall(name))
        yield tuple(dict.fromkeys(source for sources in used for source in sources))


def _branches(step: ColumnTransformer, count: int) -> Iterator[tuple[Any, list[int]]]:
    positions = pd.Series(range(count), index=getattr(step, "feature_names_in_", None))
    remaining = set(range(count))
    for name, part, selection in step.transformers_:
        if name == "remainder":
            used = sorted(remaining)
        else:
            ends = (
                [selection.start, selection.stop]
                if isinstance(selection, slice)
                else np.ravel(selection)
            )
            by_name = any(isinstance(end, str) for end in ends)
            key = selection if isinstance(selection, slice) else np.ravel(selection)
            used = (positions.loc[key] if by_name else positions.iloc[key]).tolist()
        remaining.difference_update(used)
        if used and part != "drop":
            yield part, used


def _parts(step: Pipeline | ColumnTransformer | FeatureUnion) -> Iterator[Any]:
    if isinstance(step, ColumnTransformer):
        return (entry[1] for entry in step.transformers_)
    return (
        entry[1] for entry in (step.steps if isinstance(step, Pipeline) else step.transformer_list)
    )


def _changes_nothing(step: Any) -> bool:
    if isinstance(step, FunctionTransformer):
        return step.func is None and step.feature_names_out in (None, "one-to-one")
    return step is None or step == "passthrough"
