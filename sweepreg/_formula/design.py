"""The design: what a model's columns and terms are, and how raw data become rows of them."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from sweepreg._formula.coding import Coding, ModelMatrix, encode
from sweepreg._formula.expressions import Expression, quoted
from sweepreg._formula.parsing import write_formula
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
from sweepreg._numerics import Array, Indices, Mask, cached_property, mask_of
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
        """Whether even plain numbers need a coding, and so must be read by name."""
        has_roles = self.formula is not None or bool(self.categorical_features or self.absorb)
        return has_roles or self.marks_gaps

    @property
    def marks_gaps(self) -> bool:
        return self.on_missing == "indicator"

    @property
    def drops(self) -> bool:
        return self.on_missing == "drop"


@dataclass(frozen=True, eq=False)
class Design:
    """A model's columns and terms, and how to make those columns of raw data.

    *Inputs* are the columns that reach the estimator, and *candidates* those that the `coding`
    makes of them. Without one the two are the same. The model's *columns* are those in `support`.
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
    is_refit: bool = False
    """Whether the rows had to be complete only in the selected terms, and not in all candidates."""
    traced_names: Names = None
    """The inputs' names, as traced through a pipeline's steps."""
    sources: list[tuple[str, ...]] | None = None
    """For each input, the raw columns that the pipeline makes it of."""
    target_names: list[str] | None = None
    weights_name: str | None = None
    """Empty if the weights had no name, and None if there were none."""
    steps: tuple[Any, ...] = ()
    """The transformers that make the inputs of the raw data."""
    target_steps: tuple[Any, ...] = ()
    """The transformers that y goes through."""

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
        if self.coding is None:
            return []
        return [each.name for each in self.coding.schema.formula.responses]

    @property
    def absorbed(self) -> dict[str, tuple[Expression, ...]]:
        """The variables of each absorbed factor."""
        return {} if self.coding is None else self.coding.schema.formula.factors

    @property
    def knows_terms(self) -> bool:
        """Whether anything says which columns belong together."""
        return self.coding is not None or self.labels is not None

    @property
    def terms_are_inputs(self) -> bool:
        """Whether each input is a term, which a pipeline's steps may group with others."""
        options = self.options
        has_roles = options.formula is not None or bool(options.absorb)
        return self.coding is None or (options.marks_gaps and not has_roles)

    @cached_property
    def terms(self) -> dict[Hashable, Indices]:
        """The positions of each term's columns."""
        labels = self.labels or self.own_terms
        if self.coding is not None:
            labels = [labels[t] for t in self.coding.term_of_column]
        return columns_by_term(self._selected(labels))

    @cached_property
    def term_of_column(self) -> Indices:
        """The position in `terms` of each column's term."""
        term_of = np.empty(len(self.column_names), dtype=np.intp)
        for position, columns in enumerate(self.terms.values()):
            term_of[columns] = position
        return term_of

    @cached_property
    def contains(self) -> Mask | None:
        """Terms by terms: whether the first is an interaction of the second. None if none is."""
        if self.coding is None or self.terms_are_inputs:
            made_of: Sequence[Collection[Hashable]] = self.sources or []
        else:
            made_of = self.coding.schema.formula.terms
        if all(len(variables) <= 1 for variables in made_of):
            return None
        places = {label: i for i, label in enumerate(self.terms)}
        pairs = set(zip(self.labels or self.own_terms, map(frozenset, made_of), strict=True))
        members = [(places[label], own) for label, own in pairs if own and label in places]
        contains = _strict_supersets(members, len(places))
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

    @cached_property
    def used_terms(self) -> list[int]:
        """The positions of the coding's terms that the model has."""
        assert self.coding is not None
        return self.coding.terms_kept(self.support)

    @cached_property
    def variables(self) -> list[int]:
        """The positions of the variables in those terms."""
        assert self.coding is not None
        return sorted({j for t in self.used_terms for j in self.coding.terms[t].variables})

    @property
    def baselines(self) -> dict[str, str]:
        """By factor, the level that its contrasts code as all zeros."""
        if (coding := self.coding) is None:
            return {}
        baselines = {
            j: coding.levels[j].names[contrast.baseline]
            for t in self.used_terms
            for j, contrast in coding.terms[t].contrasts.items()
            if contrast.baseline is not None
        }
        return {coding.schema.names[j]: baselines[j] for j in sorted(baselines)}

    @cached_property
    def baseline_cells(self) -> Baselines | None:
        """Which columns belong to baselines, if any term keeps all of a factor's levels."""
        if (coding := self.coding) is None:
            return None
        n_baselines = np.zeros(coding.n_columns, dtype=np.intp)
        for term in coding.terms:
            for j, contrast in term.contrasts.items():
                if contrast.is_full and (baseline := coding.contrasts[j].baseline) is not None:
                    n_baselines[term.columns] += term.indices(j) == baseline
        if not n_baselines.any():
            return None
        support = slice(None) if self.support is None else self.support
        return Baselines(coding.term_of_column[support], n_baselines[support])

    def columns_containing(self, factor: str) -> Indices:
        """Return the columns of the interactions of an absorbed factor."""
        assert self.coding is not None
        formula = self.coding.schema.formula
        own = {each.name for each in formula.factors[factor]}
        is_above = [own < {formula.variables[j].name for j in term} for term in formula.terms]
        return np.flatnonzero(np.array(is_above, dtype=bool)[self.coding.term_of_column])

    def inputs_behind(self, candidates: Mask) -> Mask:
        """Tell which inputs some candidates are made of. Both run along the last axis."""
        if self.coding is None:
            return candidates
        places = {name: j for j, name in enumerate(self.input_names)}
        inputs = np.zeros((*candidates.shape[:-1], self.n_inputs), dtype=bool)
        for term in self.coding.terms:
            used = [places[name] for name in self.coding.schema.columns(term.variables)]
            inputs[..., used] |= candidates[..., term.columns].any(axis=-1, keepdims=True)
        return inputs

    @property
    def has_column_per_input(self) -> bool:
        """Whether candidate j is made of input j alone, for every input."""
        if (coding := self.coding) is None:
            return True
        made_of = [coding.schema.columns(coding.terms[t].variables) for t in coding.term_of_column]
        return made_of == [[name] for name in self.input_names]

    def written(self, intercept: bool) -> str:
        """Return the formula of the model's columns."""
        if self.coding is None:
            return write_formula([], [quoted(name) for name in self.column_names], intercept)
        return self.coding.schema.written(self.used_terms, self.coding.intercept)

    def grouped(self, groups: FeatureGroups, names: Names = None) -> Design:
        """Return the design with these groups as terms. Other columns keep their terms."""
        if groups is None:
            return self
        if names is None:
            names = self._known_names if self.coding is None else self.own_terms
        return replace(self, labels=term_labels(groups, names, self.labels or self.own_terms))

    def traced(self, names: list[str]) -> Design:
        """Return the design with the inputs' names, as traced through a pipeline's steps."""
        if self.coding is None:
            return replace(self, traced_names=names)
        if self.given_names is not None or self.options.formula is not None:
            return self
        schema = replace(self.coding.schema, traced_names=names)
        return replace(self, traced_names=names, coding=replace(self.coding, schema=schema))

    def check(self, n_inputs: int, names: Array | None) -> None:
        """Refuse other inputs than training's. scikit-learn's slow check only words the error."""
        known = self.given_names
        same = names is known or np.array_equal(names, known)  # type: ignore[arg-type]
        by_name = self.options.formula is not None and names is not None and known is not None
        if by_name or (same and n_inputs == self.n_inputs) or self._are_used_inputs(names):
            return
        estimator = type(self.owner, (BaseEstimator,), {})()
        estimator.n_features_in_ = self.n_inputs
        if known is not None:
            estimator.feature_names_in_ = known
        shape_only = np.empty((1, n_inputs))
        stand_in = shape_only if names is None else pd.DataFrame(shape_only, columns=names)
        validate_data(estimator, stand_in, reset=False, skip_check_array=True)

    def check_target_names(self, names: list[str] | None) -> None:
        """Refuse targets whose names have changed places, since they are paired by position."""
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
        matrix = ModelMatrix(*read_table(X, to_predict=to_predict))
        if self._are_used_inputs(matrix.names):
            # Any column can stand in for those whose coefficient is 0.
            places = {name: j for j, name in enumerate(matrix.names)}
            return matrix.select(np.array([places.get(name, 0) for name in self.input_names]))
        self.check(matrix.table.shape[1], matrix.names)
        return matrix

    def candidates(self, X: Any, to_predict: bool = False) -> ModelMatrix:
        """Turn raw data into complete rows. Columns that the model lacks may be left as zeros."""
        X = self.transformed(X)
        if (coding := self.coding) is None:
            matrix = self.numbers(X, to_predict)
            return self._without_missing(matrix) if self.options.drops else matrix
        frame = self.frame(X)
        used = self.variables
        required = [] if self.options.marks_gaps else coding.schema.columns(used)
        missing = missing_in_frame(frame, required, self.options.drops)
        if (complete := complete_rows(missing)) is not None:
            frame = frame.take(np.flatnonzero(complete))
        terms = [coding.terms[t] for t in self.used_terms]
        matrix = encode(coding, coding.read(frame, used), frame.n_rows, terms)
        return matrix._replace(complete=complete, absorbed=coding.schema.absorbed(frame))

    def columns(self, candidates: ModelMatrix) -> ModelMatrix:
        """Keep the selected candidates."""
        return candidates if self.support is None else candidates.select(self.support)

    def _without_missing(self, matrix: ModelMatrix) -> ModelMatrix:
        """Leave out the rows that lack a value in a selected column."""
        complete = complete_rows(missing_in_table(self.columns(matrix).table, self.column_names))
        table = matrix.table if complete is None else matrix.table[np.flatnonzero(complete)]
        if self.support is not None:  # a value that is missing elsewhere must not reach the sum
            table = table.without_nan()
        return matrix._replace(table=table, complete=complete)

    def _are_used_inputs(self, names: Array | None) -> bool:
        """Tell whether a table has been cut down to the inputs that the selected terms use."""
        known = self.given_names
        if self.support is None or names is None or known is None or len(names) >= len(known):
            return False
        used = self.inputs_behind(mask_of(self.support, self.n_candidates))
        return sorted(names) == sorted(known[used])

    @property
    def _known_names(self) -> Names:
        return self.traced_names if self.given_names is None else self.given_names

    def _selected(self, values: list[Any]) -> list[Any]:
        return values if self.support is None else [values[j] for j in self.support]


def _strict_supersets(members: list[tuple[int, frozenset[Hashable]]], n_terms: int) -> Mask:
    """Return terms by terms: whether a set of variables of the first contains one of the second."""
    by_variable: dict[Hashable, list[tuple[int, frozenset[Hashable]]]] = {}
    for term, variables in members:
        for variable in variables:
            by_variable.setdefault(variable, []).append((term, variables))
    contains = np.zeros((n_terms, n_terms), dtype=bool)
    for inner, variables in members:
        # A superset has each of the variables, so any one of them finds it.
        for outer, others in by_variable[next(iter(variables))]:
            contains[outer, inner] |= variables < others and outer != inner
    return contains


@runtime_checkable
class HasDesign(Protocol):
    """One of our estimators, met as a step of a pipeline."""

    def _fitted_design(self) -> Design: ...

    def _passes_terms(self) -> bool:
        """Tell whether `transform` gives the design's columns, and not its inputs."""
