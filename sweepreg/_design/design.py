"""The design: what a model's columns are, and how raw data become rows of them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from sweepreg._design.tables import Numeric, read_table, refuse_dask
from sweepreg._design.terms import FeatureGroups, columns_by_term, term_labels
from sweepreg._design.training import read_targets, read_weights, warn_if_reordered
from sweepreg._numerics import Array, Indices, cached_property
from sweepreg._reduce import Layout, Names, Rows, feature_name


@dataclass(frozen=True, eq=False)
class Design:
    """*Inputs* are the columns that reach the estimator; the model uses those in `support`."""

    n_inputs: int
    given_names: Array | None
    """The names that the inputs came with."""
    is_float32: bool = False
    is_vector: bool = True
    """Whether y had one dimension."""
    owner: str = "SweepOLSRegressor"
    """The estimator's class, for messages."""
    labels: list[Hashable] | None = None
    """Each input's term, if `feature_groups` or a pipeline gives it."""
    support: Indices | None = None
    """The positions of the selected inputs. None stands for all."""
    traced_names: Names = None
    """The names that a pipeline's lineage gives the inputs."""
    steps: tuple[Any, ...] = ()
    """The transformers that make the inputs of the raw data."""
    target_steps: tuple[Any, ...] = ()

    @property
    def dtype(self) -> type:
        return np.float32 if self.is_float32 else np.float64

    @cached_property
    def input_names(self) -> list[str]:
        return [feature_name(self._known_names, j) for j in range(self.n_inputs)]

    @cached_property
    def column_names(self) -> list[str]:
        return self._selected(self.input_names)

    @cached_property
    def terms(self) -> dict[Hashable, Indices]:
        """The positions of each term's columns. Without `labels`, each column is a term."""
        return columns_by_term(self._selected(self.labels or self.input_names))

    def grouped(self, groups: FeatureGroups, names: Names = None) -> Design:
        """Return the design with these groups as terms. Other columns keep their terms."""
        if groups is None:
            return self
        names = self._known_names if names is None else names
        return replace(self, labels=term_labels(groups, names, self.labels or self.input_names))

    def check(self, n_inputs: int, names: Array | None) -> None:
        """Compare with the training inputs. scikit-learn's slow check only words a mismatch."""
        known = self.given_names
        same = names is known or np.array_equal(names, known)  # type: ignore[arg-type]
        if same and n_inputs == self.n_inputs:
            return
        estimator = type(self.owner, (BaseEstimator,), {})()
        estimator.n_features_in_ = self.n_inputs
        if known is not None:
            estimator.feature_names_in_ = known
        shape_only = np.empty((1, n_inputs))
        stand_in = shape_only if names is None else pd.DataFrame(shape_only, columns=names)
        validate_data(estimator, stand_in, reset=False, skip_check_array=True)

    def inputs(self, X: Any, to_predict: bool = False) -> Numeric:
        """Pass raw data through the pipeline's steps, and read and check the result."""
        for step in self.steps:
            refuse_dask(X=X)
            X = step.transform(X)
        inputs = read_table(X, to_predict=to_predict)
        self.check(inputs.table.shape[1], inputs.names)
        return inputs

    def columns(self, inputs: Numeric) -> Numeric:
        return inputs if self.support is None else inputs.select(self.support)

    def rows(self, X: Any, y: Any, sample_weight: Any, layout: Layout) -> Rows:
        """Turn raw data into rows of the model's columns, as in training."""
        columns = self.columns(self.inputs(X))
        targets, _ = read_targets(y, columns.table.shape[0])
        weights = read_weights(sample_weight, len(targets))
        warn_if_reordered(X, y=y, sample_weight=sample_weight)
        for step in self.target_steps:
            targets = np.asarray(step.transform(targets)).reshape(len(targets), -1)
        if (count := targets.shape[1]) != layout.n_targets:
            raise ValueError(f"The model has {layout.n_targets} target(s), but y has {count}.")
        names = self.column_names
        return Rows(columns.table, targets, weights, layout.intercept, columns.epsilon, names)

    @property
    def _known_names(self) -> Names:
        return self.traced_names if self.given_names is None else self.given_names

    def _selected(self, values: list[Any]) -> list[Any]:
        return values if self.support is None else [values[j] for j in self.support]


@runtime_checkable
class HasDesign(Protocol):
    """One of our estimators, met as a step of a pipeline."""

    def _fitted_design(self) -> Design: ...


def read_training(
    X: Any, y: Any, sample_weight: Any, intercept: bool, n_jobs: int | None = None
) -> tuple[Rows, Design]:
    """Check all that can be checked without a pass over X. All weights may be zero."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    table, epsilon, names, is_float32 = read_table(X)
    targets, is_vector = read_targets(y, table.shape[0])
    weights = read_weights(sample_weight, table.shape[0])
    warn_if_reordered(X, y=y, sample_weight=sample_weight)
    rows = Rows(table, targets, weights, intercept, epsilon, names, n_jobs)
    return rows, Design(table.shape[1], names, is_float32, is_vector)
