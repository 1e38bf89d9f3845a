"""What a pipeline's steps do to the columns: their names, their sources and their unseen levels."""

import copy
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin, VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from sweepreg._formula import Design, HasDesign
from sweepreg._input import as_frame
from sweepreg._numerics import Mask
from sweepreg._reduce import feature_name

_TAG = re.compile("\0(\\d+)\0")
_COMPOSITES = (Pipeline, ColumnTransformer, FeatureUnion)


class _Column(NamedTuple):
    """What is known of a column on its way through the steps."""

    name: str | None = None
    """None where a step hid it."""
    sources: tuple[str, ...] = ()
    """The raw columns that it is made of. Empty if it is a term of its own."""


def leaves(steps: Iterable[Any], opened: tuple[type, ...] = (Pipeline,)) -> Iterator[Any]:
    """Yield the steps in order, with what is inside frozen ones and those of the `opened` types."""
    for step in steps:
        if isinstance(step, FrozenEstimator):
            yield from leaves([step.estimator], opened)
        elif isinstance(step, opened):
            yield from leaves(parts_of(step), opened)
        elif step not in (None, "passthrough", "drop"):
            yield step


def parts_of(step: Any) -> list[Any]:
    """Return the steps of a `Pipeline`, or the branches of the other composites."""
    if isinstance(step, ColumnTransformer):
        return [part for _, part, _ in step.transformers_]
    entries = step.steps if isinstance(step, Pipeline) else step.transformer_list
    return [part for _, part in entries]


def selects_by_target(step: Any) -> bool:
    """Tell whether a step holds a feature selector that may have looked at y."""
    return any(
        isinstance(leaf, SelectorMixin) and not isinstance(leaf, VarianceThreshold)
        for leaf in leaves([step], _COMPOSITES)
    )


def design_after(steps: Sequence[Any], design: Design) -> Design:
    """Return an estimator's design with its pipeline's steps, and the names and terms they give."""
    design = replace(design, steps=tuple(steps))
    columns = _trace(steps) or []
    if len(columns) != design.n_inputs:
        return design
    if len({column.name for column in columns} - {None}) == len(columns):
        design = design.traced([str(column.name) for column in columns])
    design = replace(design, sources=[column.sources for column in columns])
    if design.labels is not None or not design.terms_are_inputs:
        return design
    pairs = zip(columns, design.input_names, strict=True)
    return replace(design, labels=[":".join(column.sources) or name for column, name in pairs])


def _trace(steps: Sequence[Any], columns: list[_Column] | None = None) -> list[_Column] | None:
    """Follow the columns through the steps. None means that even their number is hidden."""
    is_raw = columns is None
    for step in leaves(steps):
        if not _is_identity(step):
            columns = _columns_out(step, _columns_in(step, columns, is_raw))
            is_raw = False
    return columns


def _columns_in(step: Any, columns: list[_Column] | None, is_raw: bool) -> list[_Column]:
    """Name a step's input. After a step that hid the names, a DataFrame brings them back."""
    names = getattr(step, "feature_names_in_", None)
    columns = columns or [_Column()] * getattr(step, "n_features_in_", 0)
    if names is None and not is_raw:
        return columns
    return [
        _Column(name := feature_name(names, j), column.sources or (name,))
        for j, column in enumerate(columns)
    ]


def _columns_out(step: Any, columns: list[_Column]) -> list[_Column] | None:
    """Return a step's output columns, or None if it hides even their number."""
    names = _names_out(step, [column.name or f"x{j}" for j, column in enumerate(columns)] or None)
    traced: list[_Column] = []
    if isinstance(step, ColumnTransformer):
        for name, part, used in _branches(step, len(columns)):
            span = step.output_indices_[name]
            given = [columns[j] for j in used]
            hidden = _Column(None, given[0].sources if len(given) == 1 else ())
            traced += _trace([part], given) or [hidden] * (span.stop - span.start)
        if names is None:
            return [_Column(None, column.sources) for column in traced]
    elif names is None:
        return None
    elif isinstance(step, FeatureUnion):
        for part in parts_of(step):
            traced += [] if part == "drop" else _trace([part], columns) or []
    else:
        traced = [_Column(None, sources) for sources in _sources(step, columns, names)]
    known = all(column.name for column in columns)
    traced = traced if len(traced) == len(names) else [_Column()] * len(names)
    return [
        _Column(name if known else None, column.sources)
        for name, column in zip(names, traced, strict=True)
    ]


def _names_out(step: Any, names: list[str] | None) -> list[str] | None:
    try:
        return list(step.get_feature_names_out(None if names is None else np.array(names, object)))
    except Exception:  # This may run the user's own function, on names that it never expected.
        return None


def _sources(step: Any, columns: list[_Column], names: list[str]) -> list[tuple[str, ...]]:
    """Return the raw columns behind each of a step's outputs.

    The inputs are renamed to tags, to see which tags the step puts in each output's name.
    Prefixes would confuse `Heating` with `Heating_QC`, and counting categories would have
    to know every option that merges or drops some.
    """
    sources = [column.sources for column in columns]
    if issubclass(type(step), HasDesign):
        own = step._fitted_design()
        if step._passes_terms():
            return _sources_of_terms(own, sources)
        if own.labels and own.coding is None:
            sources = [(str(label),) for label in own.labels]
    anonymous = copy.copy(step)
    vars(anonymous).pop("feature_names_in_", None)
    if isinstance(step, OneHotEncoder):
        anonymous.feature_name_combiner = "concat"
    tagged = _names_out(anonymous, [f"\0{j}\0" for j in range(len(columns))])
    if tagged is None or len(tagged) != len(names):
        by_name = {column.name: made_of for column, made_of in zip(columns, sources, strict=True)}
        return [by_name.get(name, ()) for name in names]
    used = ((sources[int(j)] for j in _TAG.findall(str(name))) for name in tagged)
    return [tuple(dict.fromkeys(itertools.chain.from_iterable(each))) for each in used]


def _sources_of_terms(design: Design, sources: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Return the variables of each of a design's columns, given the sources of its inputs."""
    coding = design.coding
    assert coding is not None
    names = coding.schema.names
    if design.given_names is None and design.options.formula is None:
        names = [":".join(each) or name for each, name in zip(sources, names, strict=True)]
    terms = coding.term_of_column[design.support]
    return [tuple(names[j] for j in coding.terms[t].variables) for t in terms]


def _branches(step: ColumnTransformer, count: int) -> Iterator[tuple[str, Any, list[int]]]:
    """Yield each transformer that has any output: its name, itself and its inputs' positions."""
    positions = pd.Series(range(count), index=getattr(step, "feature_names_in_", None))
    remaining = set(range(count))
    for name, part, selection in step.transformers_:
        if name == "remainder":
            used = sorted(remaining)
        else:
            key = selection if isinstance(selection, slice) else np.ravel(selection)
            ends = [key.start, key.stop] if isinstance(key, slice) else key
            by_name = any(isinstance(end, str) for end in ends)
            used = (positions.loc[key] if by_name else positions.iloc[key]).tolist()
        remaining.difference_update(used)
        if used and part != "drop":
            yield name, part, used


def _is_identity(step: Any) -> bool:
    if not isinstance(step, FunctionTransformer):
        return False
    return step.func is None and step.feature_names_out in (None, "one-to-one")


def missing_as_level(steps: Sequence[Any]) -> list[str]:
    """Name the columns whose missing values an encoder has made a level of."""
    return [
        feature_name(getattr(encoder, "feature_names_in_", None), j)
        for encoder in _encoders(steps)
        for j, categories in enumerate(encoder.categories_)
        if pd.isna(categories).any()
    ]


def unseen_levels(steps: Sequence[Any], X: Any) -> Iterator[Mask]:
    """Yield masks of the rows in which an encoder meets a new level, and writes only zeros."""
    remaining = list(leaves(steps))
    while _encoders(remaining):
        step = remaining.pop(0)
        yield from _unseen_in(step, X)
        if _encoders(remaining):
            X = step.transform(X)


def _unseen_in(step: Any, X: Any) -> Iterator[Mask]:
    if isinstance(step, FeatureUnion):
        for part in parts_of(step):
            yield from unseen_levels([part], X)
    elif isinstance(step, ColumnTransformer):
        names = getattr(step, "feature_names_in_", None)
        for _, part, used in _branches(step, vars(step)["n_features_in_"]):
            yield from unseen_levels([part], _take_columns(X, used, names))
    elif isinstance(step, OneHotEncoder):
        rare = getattr(step, "infrequent_categories_", None) or [None] * len(step.categories_)
        for j, (known, infrequent) in enumerate(zip(step.categories_, rare, strict=True)):
            values = pd.Series(np.asarray(_take_columns(X, [j], None), dtype=object)[:, 0])
            is_missing_level = values.isna() & bool(pd.isna(known).any())
            is_unseen = ~(values.isin(known) | is_missing_level).to_numpy()
            # A level for the infrequent ones is the user's own model of a new level.
            if is_unseen.any() and (
                infrequent is None
                or not _encodes_alike(step, j, values[is_unseen.argmax()], infrequent[0])
            ):
                yield is_unseen


def _encodes_alike(encoder: OneHotEncoder, j: int, *levels: Any) -> bool:
    """Tell whether some levels get the same row. `handle_unknown` differs between releases."""
    rows = np.array([[known[0] for known in encoder.categories_]] * len(levels), dtype=object)
    rows[:, j] = levels
    table = pd.DataFrame(rows, columns=getattr(encoder, "feature_names_in_", None))
    encoded = sparse.csr_array(encoder.transform(table.infer_objects())).toarray()
    return bool((encoded == encoded[0]).all())


def _take_columns(X: Any, positions: list[int], names: Any) -> Any:
    if isinstance(X, pd.DataFrame):
        return X.iloc[:, positions] if names is None else X[names[positions]]
    if (frame := as_frame(X)) is not None:
        return frame[:, positions if names is None else list(names[positions])].to_native()
    return (X if hasattr(X, "shape") else np.asarray(X, dtype=object))[:, positions]


def _encoders(steps: Sequence[Any]) -> list[OneHotEncoder]:
    """Return the fitted one-hot encoders anywhere among the steps."""
    found = (leaf for leaf in leaves(steps, _COMPOSITES) if isinstance(leaf, OneHotEncoder))
    return [encoder for encoder in found if hasattr(encoder, "categories_")]
