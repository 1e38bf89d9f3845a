"""What a pipeline's one-hot encoders hide: levels that they never saw, and missing values."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import OneHotEncoder

from sweepreg._design.lineage import branches, parts_of
from sweepreg._design.tables import as_frame
from sweepreg._numerics import Mask
from sweepreg._reduce import feature_name


def missing_as_level(steps: Sequence[Any]) -> list[str]:
    """Name the columns whose missing values an encoder has made a level of."""
    return [
        feature_name(getattr(encoder, "feature_names_in_", None), j)
        for step in steps
        for encoder in _encoders(step)
        for j, categories in enumerate(encoder.categories_)
        if pd.isna(categories).any()
    ]


def unseen_levels(steps: Sequence[Any], X: Any) -> Iterator[Mask]:
    """Yield masks of the rows in which an encoder meets a new level, and writes only zeros."""
    steps = [step for step in steps if step not in (None, "passthrough", "drop")]
    while any(True for step in steps for _ in _encoders(step)):
        step, *steps = steps
        yield from _unseen_in(step.estimator if isinstance(step, FrozenEstimator) else step, X)
        if any(True for later in steps for _ in _encoders(later)):
            X = step.transform(X)


def _unseen_in(step: Any, X: Any) -> Iterator[Mask]:
    if isinstance(step, Pipeline):
        yield from unseen_levels(parts_of(step), X)
    elif isinstance(step, FeatureUnion):
        for part in parts_of(step):
            yield from unseen_levels([part], X)
    elif isinstance(step, ColumnTransformer):
        names = getattr(step, "feature_names_in_", None)
        for _, part, used in branches(step, vars(step)["n_features_in_"]):
            yield from unseen_levels([part], _columns(X, used, names))
    elif isinstance(step, OneHotEncoder):
        rare = getattr(step, "infrequent_categories_", None) or [None] * len(step.categories_)
        for j, (known, infrequent) in enumerate(zip(step.categories_, rare, strict=True)):
            values = pd.Series(np.asarray(_columns(X, [j], None), dtype=object)[:, 0])
            is_missing_level = values.isna() & bool(pd.isna(known).any())
            is_unseen = ~(values.isin(known) | is_missing_level).to_numpy()
            # A level for the infrequent ones is the user's own model of a new level.
            if is_unseen.any() and (
                infrequent is None
                or not _encodes_alike(step, j, values[is_unseen.argmax()], infrequent[0])
            ):
                yield is_unseen


def _encodes_alike(encoder: OneHotEncoder, j: int, *levels: Any) -> bool:
    """Ask the encoder itself, since what `handle_unknown` means differs between releases."""
    rows = np.array([[known[0] for known in encoder.categories_]] * len(levels), dtype=object)
    rows[:, j] = levels
    table = pd.DataFrame(rows, columns=getattr(encoder, "feature_names_in_", None))
    encoded = sparse.csr_array(encoder.transform(table.infer_objects())).toarray()
    return bool((encoded == encoded[0]).all())


def _columns(X: Any, positions: list[int], names: Any) -> Any:
    if isinstance(X, pd.DataFrame):
        return X.iloc[:, positions] if names is None else X[names[positions]]
    if (frame := as_frame(X)) is not None:
        return frame[:, positions if names is None else list(names[positions])].to_native()
    return (X if hasattr(X, "shape") else np.asarray(X, dtype=object))[:, positions]


def _encoders(step: Any) -> Iterator[OneHotEncoder]:
    if isinstance(step, OneHotEncoder) and hasattr(step, "categories_"):
        yield step
    elif isinstance(step, FrozenEstimator):
        yield from _encoders(step.estimator)
    elif isinstance(step, Pipeline | ColumnTransformer | FeatureUnion):
        for part in parts_of(step):
            yield from _encoders(part)
