"""The fit inside a pipeline or a search, and the way from raw data to it."""

from __future__ import annotations

import copy
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from sweepreg._design.groups import FeatureGroups, columns_by_term, term_labels
from sweepreg._design.lineage import selects_by_target, trace
from sweepreg._design.tables import Numeric, read_table, refuse_dask
from sweepreg._design.training import (
    Schema,
    check_features,
    read_targets,
    read_weights,
    require_fitted,
    warn_if_reordered,
)
from sweepreg._inference.influence import Placement, place
from sweepreg._model.equations import raise_if_aliased
from sweepreg._model.fit import Fit
from sweepreg._model.prediction import as_rows, linear_combination
from sweepreg._numerics.arrays import Array, Indices
from sweepreg._reduce.rows import Rows, feature_name


class Subject:
    """A snapshot: refitting the model later changes nothing here."""

    def __init__(self, model: Any) -> None:
        steps, self.target_steps, estimator = _unwrap(model)
        self._steps, self._estimator = copy.deepcopy(steps), _features_of(estimator)
        self.fit: Fit = estimator._fit
        self.schema: Schema = estimator._schema
        self.notes: list[str] = []

        names, self._labels = self._trace_names(steps)
        if getattr(estimator, "feature_groups", None) is not None:
            self._labels = term_labels(estimator.terms_, names, names)
        self._all_names = names
        selects = hasattr(estimator, "support_")
        self._support = np.flatnonzero(estimator.support_) if selects else None
        self.names = names if self._support is None else [names[j] for j in self._support]
        raise_if_aliased(self.fit, self.names)

        if selects or any(map(selects_by_target, steps)):
            self.notes.append(
                "The features were selected using y. The p-values and intervals take no account "
                "of the selection, and so overstate the evidence."
            )
        if self.target_steps:
            self.notes.append("All figures are on the scale of the transformed target.")

    def terms(self, groups: FeatureGroups) -> dict[Hashable, Indices] | None:
        """Return each term's parameters, or None if nothing tells what the terms are."""
        if groups is None and self._labels is None:
            return None
        labels = term_labels(groups, self._all_names, self._labels or self._all_names)
        kept = labels if self._support is None else [labels[j] for j in self._support]
        first = self.fit.products.layout.features.start
        return {term: columns + first for term, columns in columns_by_term(kept).items()}

    def features(self, X: Any) -> Numeric:
        """Return raw rows as the fit saw its own."""
        refuse_dask(X=X)
        for step in self._steps:
            X = step.transform(X)
        features = read_table(X)
        check_features(self._estimator, features.table.shape[1], features.names)
        return features if self._support is None else features.select(self._support)

    def rows(self, X: Any, y: Any, sample_weight: Any) -> Rows:
        features, layout = self.features(X), self.fit.products.layout
        targets, _ = read_targets(y, features.table.shape[0])
        weights = read_weights(sample_weight, len(targets))
        warn_if_reordered(X, y=y, sample_weight=sample_weight)
        for step in self.target_steps:
            targets = np.asarray(step.transform(targets)).reshape(len(targets), -1)
        if targets.shape[1] != layout.n_targets:
            raise ValueError(
                f"The model has {layout.n_targets} target(s), but y has {targets.shape[1]}."
            )
        return Rows(
            features.table, targets, weights, layout.intercept, features.epsilon, self.names
        )

    def place(self, rows: Rows) -> Placement:
        placement = place(self.fit, rows)
        if self.departs_from_sweep:
            features = Numeric(rows.X, rows.epsilon, None, False)
            return placement._replace(residuals=rows.Y - self.predict(features))
        return placement

    @property
    def departs_from_sweep(self) -> bool:
        """Whether the coefficients are others than those of dropping the aliased columns."""
        fit = self.fit
        return fit.settings.positive or (fit.is_min_norm and bool(fit.estimates.aliased.any()))

    def predict(self, features: Numeric) -> Array:
        parameters, layout = self.fit.estimates.parameters, self.fit.products.layout
        intercept = parameters[:, 0] if layout.intercept else 0.0
        return linear_combination(features, parameters[:, layout.features], intercept, np.float64)

    def new_rows(self, features: Numeric) -> Rows:
        layout = self.fit.products.layout
        return as_rows(features, layout.n_targets, layout.intercept)

    def require_least_squares(self, purpose: str) -> None:
        if self.fit.settings.positive:
            raise ValueError(f"{purpose} does not hold for a fit with positive=True.")

    def _trace_names(self, steps: list[Any]) -> tuple[list[str], list[Hashable] | None]:
        count, names = self.schema.n_features, self.schema.names
        columns = trace(steps) or []
        if steps and names is None:
            if len({column.name for column in columns} - {None}) == len(columns) == count:
                names = np.array([column.name for column in columns], dtype=object)
            else:
                self.notes.append(
                    "The column names could not be recovered from the pipeline, so they are x0, "
                    "x1, ... Give each step a get_feature_names_out (for a FunctionTransformer, "
                    "feature_names_out='one-to-one')."
                )
        listed = [feature_name(names, j) for j in range(count)]
        if len(columns) != count:
            return listed, None
        return listed, [
            ":".join(c.sources) or name for c, name in zip(columns, listed, strict=True)
        ]


def index_of(X: Any, y: Any = None) -> pd.Index[Any] | None:
    return next((d.index for d in (X, y) if isinstance(d, pd.DataFrame | pd.Series)), None)


def _unwrap(model: Any) -> tuple[list[Any], list[Any], Any]:
    """Return the steps that transform X, those that transform y, and our estimator."""
    steps: list[Any] = []
    target_steps: list[Any] = []
    while not any(kind.__module__ == "sweepreg" for kind in type(model).__mro__):
        if isinstance(model, FrozenEstimator):
            model = model.estimator
        elif isinstance(model, Pipeline):
            *earlier, model = (step for _, step in model.steps)
            steps += [step for step in earlier if step not in (None, "passthrough")]
        elif isinstance(model, TransformedTargetRegressor):
            check_is_fitted(model)
            target_steps.append(model.transformer_)
            model = model.regressor_
        elif hasattr(model, "refit"):
            check_is_fitted(model)
            if not model.refit:
                raise ValueError("The search has no best model, since it ran with refit=False.")
            model = model.best_estimator_
        else:
            raise TypeError(
                "Expected a sweepreg estimator, or a Pipeline or search that ends in one, but "
                f"found {type(model).__name__}."
            )
    require_fitted(model)
    return steps, target_steps, model


def _features_of(estimator: Any) -> Any:
    """Return an estimator that only remembers the features, to check new rows against."""
    shell = object.__new__(type(estimator))
    known = vars(estimator).keys() & {"n_features_in_", "feature_names_in_"}
    vars(shell).update({name: vars(estimator)[name] for name in known})
    return shell
