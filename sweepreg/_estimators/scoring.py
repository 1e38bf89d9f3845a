"""Cross-validation under any scorer, which needs a fitted estimator for each fold and size."""

import copy
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from sweepreg._estimators.searching import SearchEstimator
from sweepreg._formula import Sample
from sweepreg._input import take_rows
from sweepreg._model import submodel
from sweepreg._numerics import Array, Indices
from sweepreg._selection import Split, Step, at_sizes
from sweepreg._warning import warn


def score_sizes(
    estimator: SearchEstimator,
    scorer: Callable[..., float],
    path: list[Step],
    X: Any,
    sample: Sample,
    splits: Iterable[Split],
) -> tuple[Array, bool]:
    """Return the scores, as folds by steps of the path, and whether every search was proved."""
    rows = sample.rows
    y = rows.Y[:, 0]
    weights = rows.weights
    is_weighted = weights is not None and _takes_weights(scorer)
    if weights is not None and not is_weighted:
        warn("The scorer takes no sample_weight, so the held-out scores are not weighted.")

    def rows_of(index: Indices) -> Any:
        return take_rows(X, index if rows.positions is None else rows.positions[index])

    candidate = copy.copy(estimator)
    scores: list[list[float]] = []
    all_proved = True
    for train, test in splits:
        if not len(test := test if weights is None else test[weights[test] > 0]):
            continue
        # A left side is worked out anew, since it may learn from the rows.
        targets = None if sample.design.responses else y[train]
        own_weights = None if weights is None else weights[train]
        full, own = estimator._fit_all_features(rows_of(train), targets, own_weights, True)
        with estimator._search(full) as search:
            steps, proved = search.by_size()
        all_proved &= proved
        held_out = rows_of(test)
        options = {"sample_weight": weights[test]} if weights is not None and is_weighted else {}
        scores.append([])
        for step in at_sizes(steps, path):
            candidate._set_model(submodel(full, own, step.selected))
            scores[-1].append(scorer(candidate, held_out, y[test], **options))
    if not scores:
        raise ValueError("cv gave no test fold with a row of positive weight.")
    return np.array(scores, dtype=np.float64), all_proved


def _takes_weights(scorer: Callable[..., float]) -> bool:
    """Look at the metric inside one of scikit-learn's scorers, or else at the user's function."""
    return "sample_weight" in inspect.signature(getattr(scorer, "_score_func", scorer)).parameters
