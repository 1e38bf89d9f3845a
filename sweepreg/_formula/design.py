"""The design: what a model's columns and terms are, and how raw data become rows of them."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from sweepreg._formula.coding import Coding, write_formula
from sweepreg._formula.encoding import ModelMatrix, encode
from sweepreg._formula.expressions import Expression, quoted
from sweepreg._input import (
    FeatureGroups,
    Frame,
    columns_by_term,
    complete_rows,
    missing_in_frame,
    missing_in_table,
    read_table,
    refuse_dask,
    term_labels,
)
from sweepreg._numerics import Array, Indices, Mask, cached_property
from sweepreg._reduce import Names, feature_name
from sweepreg._solve import Baselines


class Options(NamedTuple):
    """The parameters that say how to read a table."""

    formula: str | None = None
    categorical_features: tuple[Any, ...] = ()
    on_missing: str = "raise"
    absorb: tuple[Any, ...] = ()

    @property
    def name_columns(self) -> bool:
        """Whether they give roles to some columns, so that even numbers must be read by name."""
        return self.formula is not None or bool(self.categorical_features or self.absorb)

    @property
    def drops(self) -> bool:
        return self.on_missing == "drop"


@dataclass(frozen=True, eq=False)
class Design:
    """*Inputs* are the columns that reach the estimator, and *candidates* those made of them.

    Without a `coding` the two are the same. The model's *columns* are the candidates in `support`.
    """

    n_inputs: int
    given_names: Array | None
    """The names that the inputs came with."""
    is_float32: bool = False
    is_vector: bool = True
    """Whether y had one dimension."""
    owner: str = "SweepOLSRegressor"
    """The estimator's class, for messages."""
    options: Options = Options()  # noqa: RUF009
    coding: Coding | None = None
    n_dropped: int = 0
    """The training rows that were left out for missing values."""
    labels: list[Hashable] | None = None
    """For each of `own_terms`, the term that `feature_groups` or a pipeline puts it in."""
    support: Indices | None = None
    """The positions of the selected candidates. None stands for all."""
    traced_names: Names = None
    """The names that a pipeline's lineage gives the inputs."""
    sources: list[tuple[str, ...]] | None = None
    """The raw columns that it makes each of."""
    target_names: list[str] | None = None
    weights_name: str | None = None
    """Empty if the weights had no name, and None if there were none."""
    steps: tuple[Any, ...] = ()
    """The transformers that make the inputs of the raw data."""
    target_steps: tuple[Any, ...] = ()

    @property
    def dtype(self) -> type:
        return np.float32 if self.is_float32 else np.float64

    @property
    def n_candidates(self) -> int:
        return self.n_inputs if self.coding is None else self.coding.n_columns

    @cached_property
    def input_names(self) -> list[str]:
        return [feature_name(self._known_names, j) for j in range(self.n_inputs)]

    @property
    def candidate_names(self) -> list[str]:
        return self.input_names if self.coding is None else self.coding.column_names

    @cached_property
    def column_names(self) -> list[str]:
        return self._selected(self.candidate_names)

    @property
    def own_terms(self) -> list[str]:
        """The terms before any grouping: those of the formula, or else the inputs."""
        return self.input_names if self.coding is None else self.coding.term_names

    @property
    def responses(self) -> list[str]:
        """The names on the formula's left side."""
        return (
            [] if self.coding is None else [e.name for e in self.coding.variables.formula.responses]
        )

    @property
    def absorbed(self) -> dict[str, tuple[Expression, ...]]:
        """The variables of each absorbed factor."""
        return {} if self.coding is None else self.coding.variables.formula.factors

    @property
    def knows_terms(self) -> bool:
        return self.coding is not None or self.labels is not None

    @cached_property
    def terms(self) -> dict[Hashable, Indices]:
        """The positions of each term's columns."""
        labels = self.labels or self.own_terms
        if self.coding is not None:
            labels = [labels[t] for t in self._owners]
        return columns_by_term(self._selected(labels))

    @cached_property
    def contains(self) -> Mask | None:
        """Terms by terms: whether the first is an interaction of the second. None if none is."""
        if self.coding is None:
            made_of: Sequence[Collection[Hashable]] = self.sources or []
        else:
            made_of = self.coding.variables.formula.terms
        if all(len(variables) <= 1 for variables in made_of):
            return None
        places = {label: i for i, label in enumerate(self.terms)}
        pairs = zip(self.labels or self.own_terms, map(frozenset, made_of), strict=True)
        members = [(places[label], own) for label, own in set(pairs) if own and label in places]
        holders: dict[Hashable, list[tuple[int, frozenset[Hashable]]]] = {}
        for member in members:
            for variable in member[1]:
                holders.setdefault(variable, []).append(member)
        contains = np.zeros((len(places), len(places)), dtype=bool)
        for inner, own in members:
            for outer, other in holders[next(iter(own))]:
                contains[outer, inner] |= own < other and outer != inner
        if self.labels is None:
            return contains
        # Grouping terms can break transitivity, which Warshall's method restores.
        for middle in np.flatnonzero(contains.any(axis=0) & contains.any(axis=1)):
            contains[contains[:, middle]] |= contains[middle]
        if contains.diagonal().any():
            raise ValueError(
                f"feature_groups has {list(places)[contains.diagonal().argmax()]!r} and another "
                "term that each hold an interaction of the other. Join them, or regroup them."
            )
        return contains

    @property
    def variables(self) -> list[int]:
        """The coding's variables that the model uses."""
        return self._variables_of(self.used_terms)

    @property
    def baselines(self) -> dict[str, str]:
        """The level of each factor that has no column of its own."""
        if (coding := self.coding) is None:
            return {}
        terms = [coding.terms[t] for t in self.used_terms]
        contrasted = {j for term in terms for j in compress(term.variables, term.contrasts)}
        return {coding.variables.names[j]: coding.levels[j].names[0] for j in sorted(contrasted)}

    @cached_property
    def baseline_cells(self) -> Baselines | None:
        """Which columns belong to baselines, if any term keeps all of a factor's levels."""
        if (coding := self.coding) is None:
            return None
        n_baselines = np.zeros(coding.n_columns, dtype=np.intp)
        for term in coding.terms:
            for i, (j, contrast) in enumerate(zip(term.variables, term.contrasts, strict=True)):
                if j in coding.levels and not contrast:
                    levels = np.arange(term.width) // term.strides[i] % term.sizes[i]
                    n_baselines[term.start : term.start + term.width] += levels == 0
        if not n_baselines.any():
            return None
        support = slice(None) if self.support is None else self.support
        return Baselines(self._owners[support], n_baselines[support])

    def columns_containing(self, factor: str) -> Indices:
        """Return the columns of the interactions of an absorbed factor."""
        assert self.coding is not None
        formula = self.coding.variables.formula
        own = {each.name for each in formula.factors[factor]}
        is_above = [own < {formula.variables[j].name for j in term} for term in formula.terms]
        return np.flatnonzero(np.array(is_above, dtype=bool)[self._owners])

    def inputs_behind(self, candidates: Mask) -> Mask:
        """Tell which inputs some candidates are made of. Both run along the last axis."""
        if self.coding is None:
            return candidates
        places = {name: j for j, name in enumerate(self.input_names)}
        inputs = np.zeros((*candidates.shape[:-1], self.n_inputs), dtype=bool)
        for term in self.coding.terms:
            used = [places[name] for name in self.coding.variables.columns(term.variables)]
            own = candidates[..., term.start : term.start + term.width]
            inputs[..., used] |= own.any(axis=-1, keepdims=True)
        return inputs

    def written(self, intercept: bool) -> str:
        """Return the formula of the model's columns."""
        if self.coding is None:
            return write_formula([], [quoted(name) for name in self.column_names], intercept)
        return self.coding.written(self.used_terms)

    def grouped(self, groups: FeatureGroups, names: Names = None) -> Design:
        """Return the design with these groups as terms. Other columns keep their terms."""
        if groups is None:
            return self
        if names is None:
            names = self._known_names if self.coding is None else self.own_terms
        return replace(self, labels=term_labels(groups, names, self.labels or self.own_terms))

    def traced(self, names: list[str]) -> Design:
        """Return the design with the names that a pipeline's lineage gives the inputs."""
        if self.coding is None:
            return replace(self, traced_names=names)
        if self.given_names is not None or self.options.formula is not None:
            return self
        variables = replace(self.coding.variables, traced_names=names)
        return replace(self, traced_names=names, coding=replace(self.coding, variables=variables))

    def check(self, n_inputs: int, names: Array | None) -> None:
        """Compare with the training inputs. scikit-learn's slow check only words a mismatch."""
        known = self.given_names
        same = names is known or np.array_equal(names, known)  # type: ignore[arg-type]
        by_name = self.options.formula is not None and names is not None and known is not None
        if by_name or (same and n_inputs == self.n_inputs):
            return
        estimator = type(self.owner, (BaseEstimator,), {})()
        estimator.n_features_in_ = self.n_inputs
        if known is not None:
            estimator.feature_names_in_ = known
        shape_only = np.empty((1, n_inputs))
        stand_in = shape_only if names is None else pd.DataFrame(shape_only, columns=names)
        validate_data(estimator, stand_in, reset=False, skip_check_array=True)

    def check_target_names(self, names: list[str] | None) -> None:
        """Targets are paired by position, so no name may stand in another place than before."""
        known = self.target_names
        if known is None or names is None or len(known) != len(names):
            return
        if any(new != old and new in known for new, old in zip(names, known, strict=True)):
            raise ValueError(
                f"The model's targets are {known}, but these rows have {names}. Put them in the "
                "same order."
            )

    def transformed(self, X: Any) -> Any:
        """Pass raw data through the pipeline's steps."""
        for step in self.steps:
            refuse_dask(X=X)
            X = step.transform(X)
        return X

    def frame(self, X: Any) -> Frame:
        """Read the inputs by name or, where either side has no names, by position."""
        frame = Frame(X)
        self.check(frame.n_columns, frame.given_names)
        if frame.given_names is None or self.given_names is None:
            frame.rename([feature_name(self.given_names, j) for j in range(self.n_inputs)])
        return frame

    def numbers(self, X: Any, to_predict: bool = False) -> ModelMatrix:
        """Read the inputs of a design that has no coding."""
        numeric = read_table(X, to_predict=to_predict)
        self.check(numeric.table.shape[1], numeric.names)
        return ModelMatrix(*numeric)

    def candidates(self, X: Any, to_predict: bool = False) -> ModelMatrix:
        """Turn raw data into complete rows. Columns that the model lacks may be left as zeros."""
        X = self.transformed(X)
        if (coding := self.coding) is None:
            numeric = self.numbers(X, to_predict)
            return self._without_missing(numeric) if self.options.drops else numeric
        frame = self.frame(X)
        used = self.variables
        missing = missing_in_frame(frame, coding.variables.columns(used), self.options.drops)
        if (complete := complete_rows(missing)) is not None:
            frame = frame.take(np.flatnonzero(complete))
        terms = [coding.terms[t] for t in self.used_terms]
        numeric = encode(coding, coding.read(frame, used), frame.n_rows, terms)
        return numeric._replace(complete=complete, absorbed=coding.variables.absorbed(frame))

    def columns(self, candidates: ModelMatrix) -> ModelMatrix:
        return candidates if self.support is None else candidates.select(self.support)

    def _without_missing(self, numeric: ModelMatrix) -> ModelMatrix:
        complete = complete_rows(missing_in_table(self.columns(numeric).table, self.column_names))
        table = numeric.table if complete is None else numeric.table[np.flatnonzero(complete)]
        if self.support is not None:  # a value that is missing elsewhere must not reach the sum
            table = table.without_nan()
        return numeric._replace(table=table, complete=complete)

    @property
    def _known_names(self) -> Names:
        return self.traced_names if self.given_names is None else self.given_names

    @cached_property
    def _owners(self) -> Indices:
        """Each candidate's term in the coding."""
        assert self.coding is not None
        widths = np.array([term.width for term in self.coding.terms], dtype=np.intp)
        return np.arange(len(widths)).repeat(widths)

    @cached_property
    def used_terms(self) -> list[int]:
        """The positions of the coding's terms that the model has."""
        if self.support is None:
            return list(range(len(self.own_terms)))
        return list(dict.fromkeys(self._owners[self.support].tolist()))

    def _variables_of(self, terms: Any) -> list[int]:
        assert self.coding is not None
        return sorted({j for t in set(terms) for j in self.coding.terms[t].variables})

    def _selected(self, values: list[Any]) -> list[Any]:
        return values if self.support is None else [values[j] for j in self.support]


@runtime_checkable
class HasDesign(Protocol):
    """One of our estimators, met as a step of a pipeline."""

    def _fitted_design(self) -> Design: ...
