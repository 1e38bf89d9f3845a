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
    y: Any,
    sample: Sample,
    splits: Iterable[Split],
) -> tuple[Array, bool]:
    """Return the scores, as folds by steps of the path, and whether every search was proved."""
    rows = sample.rows
    targets = rows.Y[:, 0]
    weights = rows.weights
    is_weighted = weights is not None and _takes_weights(scorer)
    if weights is not None and not is_weighted:
        warn("The scorer takes no sample_weight, so the held-out scores are not weighted.")

    def rows_given(index: Indices) -> Indices:
        return index if rows.positions is None else rows.positions[index]

    candidate = copy.copy(estimator)
    scores: list[list[float]] = []
    all_proved = True
    failure = None
    for train, test in splits:
        if not len(test := test if weights is None else test[weights[test] > 0]):
            continue
        # A left side is worked out anew, since it may learn from the rows.
        own_targets = None if sample.design.responses else targets[train]
        own_weights = None if weights is None else weights[train]
        training = take_rows(X, rows_given(train))
        full, own = estimator._fit_all_features(training, own_targets, own_weights, True)
        with estimator._search(full) as search:
            steps, proved = search.by_size()
        all_proved &= proved
        held_out = take_rows(X, rows_given(test))
        observed = y.iloc[rows_given(test)] if hasattr(y, "iloc") else targets[test]
        if (coding := full.design.coding) is not None and full.design.responses:
            observed = coding.schema.targets(full.design.frame(held_out))
        options = {"sample_weight": weights[test]} if weights is not None and is_weighted else {}
        candidate.terms_ = full.design.terms
        scores.append([])
        for step in at_sizes(steps, path):
            candidate._set_model(submodel(full, own, step.selected))
            try:
                scores[-1].append(scorer(candidate, held_out, observed, **options))
            except ValueError as error:  # as when a deviance meets a negative prediction
                failure = error
                scores[-1].append(np.nan)
    if not scores:
        raise ValueError("cv gave no test fold with a row of positive weight.")
    if failure is not None:
        if np.isnan(scores).any(axis=0).all():
            raise failure
        warn(f"The scorer failed on some sizes, which score NaN: {failure}")
    return np.array(scores, dtype=np.float64), all_proved


def _takes_weights(scorer: Callable[..., float]) -> bool:
    """Look at the metric inside one of scikit-learn's scorers, or else at the user's function."""
    parameters = inspect.signature(getattr(scorer, "_score_func", scorer)).parameters.values()
    return any(each.name == "sample_weight" or each.kind == each.VAR_KEYWORD for each in parameters)
