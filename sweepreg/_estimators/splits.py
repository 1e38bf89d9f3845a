"""The splits of a cross-validation, as positions among the rows that are complete."""

import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from sweepreg._formula import Sample
from sweepreg._numerics import Indices
from sweepreg._selection import Split
from sweepreg._warning import warn


def split_complete_rows(
    cv: Any, X: Any, sample: Sample, metadata: dict[str, Any]
) -> Iterator[Split]:
    """Split the complete rows into a number of folds, or else follow the user's own splits.

    Those refer to the rows as they were given, so the incomplete ones leave afterwards.
    """
    splitter = check_cv(cv)
    rows = sample.rows
    y = rows.Y[:, 0]
    if cv is None or isinstance(cv, numbers.Integral):
        yield from splitter.split(np.empty((len(rows), 0)), y)
        return
    n_given = len(rows) + sample.design.n_dropped
    features = X if hasattr(X, "shape") else np.empty((n_given, 0))
    places = np.full(n_given, -1)
    places[slice(None) if rows.positions is None else rows.positions] = np.arange(len(rows))
    for split in splitter.split(features, y[places], **metadata):
        train, test = (places[_positions(index)] for index in split)
        if len(test) > 1 and (test < 0).all():
            warn("A test fold has no complete row, and is left out. Pass cv a number of folds.")
        yield train[train >= 0], test[test >= 0]


def _positions(index: Any) -> Indices:
    index = np.asarray(index)
    return np.flatnonzero(index) if index.dtype == bool else index.astype(np.intp, copy=False)
