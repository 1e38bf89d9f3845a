"""A model's predictions as plain scikit-learn objects.

An encoder writes zeros for a level that it does not know. So each factor's effects are centred
on their weighted average, and what that takes off goes to the term without the factor.

`OneHotEncoder` alone takes a missing value, or a level in another dtype, for an unseen level. For
levels that are text or integers, only steps that convert to ONNX are used to prevent that.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    PolynomialFeatures,
    TargetEncoder,
)

from sweepreg._formula import Term
from sweepreg._input import (
    MAX_EXACT_INTEGER,
    Levels,
    as_levels,
    as_number,
    float32_twin,
    is_text,
    reprints,
)
from sweepreg._model.coefficients import Coefficients
from sweepreg._model.model import FittedModel
from sweepreg._model.prediction import read_inputs
from sweepreg._numerics import Array, Indices, cached_property

_MOST_PRODUCTS = 20_000
"""In one interaction. `PolynomialFeatures` makes every product of its variables' columns."""

_EXAMPLE_ROWS = 10
"""At least five, since a guard's `TargetEncoder` is fitted in five folds."""

_EXPORT_ROUNDING = 1e-12
"""The share of its largest possible terms by which an export may differ from its model."""

# How dates, periods, times, durations and intervals print.
_NAME_OF_OBJECT = re.compile(
    r"\d{4}(-(0[1-9]|1[0-2])\b|Q[1-4]$)|\d\d:\d\d:|-?\d+ days |[(\[].+, .+[)\]]$"
)

_apply = partial(FunctionTransformer, feature_names_out="one-to-one")


def to_sklearn(model: FittedModel, overridden: Coefficients | None) -> LinearRegression | Pipeline:
    """Return the export of a model, with any coefficients that were set by hand."""
    model.raise_if_unusable()
    design = model.design
    coefficients = overridden or model.fallback_coefficients
    if design.coding is None:
        return _regression(coefficients.coef, coefficients.intercept, design.given_names)
    if overridden and design.support is not None:  # they may be of columns that were not selected
        nonzero = np.flatnonzero(np.atleast_2d(overridden.coef).any(axis=0))
        model = replace(model, design=replace(design, support=np.union1d(design.support, nonzero)))
    exporter = _Exporter(model, coefficients)
    branches = exporter.branches()
    # scikit-learn's global setting would ask for frames, which cannot hold sparse dummies.
    encoder = ColumnTransformer([branch for branch, _ in branches]).set_output(transform="default")
    example = exporter.example()
    with np.errstate(all="ignore"):
        encoded = encoder.fit_transform(example, np.zeros(len(example)))
    for j, factor in exporter.factors.items():
        factor.finish_guard(encoder.named_transformers_.get(f"guard {j}"))
    coefs = np.concatenate([coefs for _, coefs in branches]).T
    which = 0 if design.is_vector else slice(None)
    regression = _regression(coefs[which], exporter.tables[()][which], None)
    if design.given_names is not None and design.options.formula is None:
        example = example.reindex(columns=design.given_names)  # the model wants even unused ones
    _require_same_predictions(
        regression, encoded, coefficients.predict(read_inputs(model, example))
    )
    return Pipeline([("encode", encoder), ("regress", regression)])


def _require_same_predictions(regression: LinearRegression, encoded: Any, expected: Array) -> None:
    """Refuse an export that has lost something which the model's predictions have."""
    largest = max(abs(encoded).max(), 1.0)
    terms = largest * np.abs(regression.coef_).sum(axis=-1) + np.abs(regression.intercept_)
    if (np.abs(regression.predict(encoded) - expected) > _EXPORT_ROUNDING * terms).any():
        raise ValueError(
            "to_sklearn has no plain scikit-learn equivalent of this model: on example rows, the "
            "export would predict other values. Save the model itself instead."
        )


def _regression(coef: Array, intercept: Any, names: Array | None) -> LinearRegression:
    regression: Any = LinearRegression()
    regression.coef_ = np.array(coef, dtype=np.float64)
    regression.intercept_ = np.array(intercept, dtype=np.float64)[()]
    regression.n_features_in_ = coef.shape[-1]
    if names is not None:
        regression.feature_names_in_ = names.copy()
    return regression  # type: ignore[no-any-return]


class _Exporter:
    """Turns coefficients into centred effects by level, and those into transformers."""

    def __init__(self, model: FittedModel, coefficients: Coefficients) -> None:
        self._design = design = model.design
        coding = design.coding
        assert coding is not None
        self._variables = list(coding.schema.formula.variables)
        self._levels = dict(coding.levels)
        self._inputs = coding.schema.columns(design.variables)
        coefs = np.atleast_2d(coefficients.coef).T
        intercepts = np.zeros(coefs.shape[1]) + coefficients.intercept
        self.tables: dict[tuple[int, ...], Array] = {(): intercepts}
        """By term, its effects: an axis for each of its variables, and then one for the targets."""
        for term in (coding.terms[t] for t in design.used_terms):
            for j, size in term.numbers.items():
                if j in coding.gapped:
                    raise _inexpressible(f"the missing values of {self._variables[j].text}")
                if size != 1:  # a stock transformer makes one column of a number
                    raise _inexpressible(self._variables[j].text)
            self._add(term.variables, _effects_by_level(term, coefs))
        for name, grouping, effects in model.fit.fixed_effects.by_factor(coefficients.effects):
            if len(factor := design.absorbed[name]) > 1:
                raise _inexpressible(f"the combination {name}")
            self._levels[j := len(self._variables)] = grouping.variables[0]
            self._variables.append(factor[0])
            self.tables[j,] = effects.reshape(-1, coefs.shape[1])
        used = sorted({j for term in self.tables for j in term} & self._levels.keys())
        self.factors = {j: self._factor(j, self._levels[j]) for j in used}

    def branches(self) -> list[tuple[tuple[str, Any, list[Any]], Array]]:
        """Return the entries of a `ColumnTransformer`, each with its outputs' coefficients."""
        singles: dict[str, list[int]] = {}
        for j in (term[0] for term in self.tables if len(term) == 1):
            singles.setdefault(self._branch_name(j), []).append(j)
        branches = []
        for kind, members in singles.items():
            coefs = np.concatenate([self.tables[j,][self._order(j)] for j in members])
            branches.append(((kind, self._transformer(members), self._keys(members)), coefs))
        for term in (term for term in self.tables if len(term) > 1):
            branches.append(self._interaction(term, f"interaction {len(branches)}"))
        zeros = np.zeros((1, len(self.tables[()])))
        for j, factor in self.factors.items():
            if (guard := factor.guard()) is not None:
                branches.append(((f"guard {j}", guard, self._keys([j])), zeros))
        if not branches:
            raise _inexpressible("a model with no columns")
        return branches

    def example(self) -> Any:
        """Return rows of the inputs that the model reads: levels, and irregular positive numbers.

        The transformers learn only names from them, and the export is checked on them.
        """
        is_named = self._design.given_names is not None
        names = self._inputs if is_named else self._design.input_names
        rng = np.random.default_rng(0)
        table = rng.uniform(1, 2, (_EXAMPLE_ROWS, len(names))).astype(object)
        for j, factor in self.factors.items():
            categories = np.array(factor.categories, dtype=object)
            table[:, names.index(self._column(j))] = rng.choice(categories, _EXAMPLE_ROWS)
        return pd.DataFrame(table, columns=names, dtype=object) if is_named else table

    def _add(self, term: tuple[int, ...], table: Array, first_axis: int = 0) -> None:
        """Add a term's effects, centred along each factor. The averages go to its margins."""
        for axis in range(first_axis, len(term)):
            if term[axis] in self._levels:
                weights = self._levels[term[axis]].weights
                average = np.average(table, axis, weights)
                self._add(term[:axis] + term[axis + 1 :], average, axis)
                table = table - np.expand_dims(average, axis)
        self.tables[term] = self.tables.get(term, 0) + table

    def _interaction(
        self, term: tuple[int, ...], name: str
    ) -> tuple[tuple[str, Any, list[Any]], Array]:
        """Return the branch of all products of the variables' columns. Most get a coefficient 0."""
        table = self.tables[term][np.ix_(*map(self._order, term))]
        sizes = table.shape[:-1]
        if math.comb(sum(sizes), len(term)) > _MOST_PRODUCTS:
            raise _inexpressible(f"{':'.join(self._variables[j].name for j in term)} at this size")
        keys = list(dict.fromkeys(self._keys(term)))
        parts = [
            (f"part {j}", self._transformer([j]), [keys.index(self._keys([j])[0])]) for j in term
        ]
        products = PolynomialFeatures(len(term), interaction_only=True, include_bias=False)
        powers = products.fit(np.zeros((1, sum(sizes)))).powers_
        blocks = np.split(powers, np.cumsum(sizes)[:-1], axis=1)
        is_cell = np.all([block.sum(axis=1) == 1 for block in blocks], axis=0)
        coefs = table[tuple(block.argmax(axis=1) for block in blocks)] * is_cell[:, None]
        steps = [("encode", ColumnTransformer(parts, sparse_threshold=0)), ("multiply", products)]
        return (name, Pipeline(steps), keys), coefs

    def _branch_name(self, j: int) -> str:
        """Return the name of a variable's branch. Factors share none, which would mix dtypes."""
        if j in self._levels:
            return f"factor {j}"
        function = self._function(j)
        return "numbers" if function is None else function.__name__

    def _transformer(self, members: list[int]) -> Any:
        """Return the transformer of one factor, or of numbers that have the same function."""
        if members[0] in self._levels:
            return self.factors[members[0]].encoder()
        function = self._function(members[0])
        if function is None:
            return _apply(validate=True)  # "passthrough" fails on Arrow tables
        # In their own type, integers would wrap around.
        options = {"dtype": np.float64, "casting": "unsafe"}
        return _apply(function, validate=True, kw_args=options)

    def _function(self, j: int) -> Any:
        """Return the NumPy function that makes a number of its column, or None if it is that."""
        variable = self._variables[j]
        function = variable.as_ufunc()
        if function is None and variable.column is None:
            raise _inexpressible(variable.text)
        return function

    def _factor(self, j: int, levels: Levels) -> _ExportedFactor:
        variable = self._variables[j]
        if self._design.options.marks_gaps and levels.has_missing:
            raise _inexpressible(f"the missing values of {variable.text}")
        if variable.column is None or (factor := _ExportedFactor.of(levels)) is None:
            raise _inexpressible(
                f"the levels of {variable.text}, which are neither text nor numbers"
            )
        return factor

    def _order(self, j: int) -> Array:
        """Return the level behind each column that a variable's transformer makes."""
        return self.factors[j].order if j in self.factors else np.arange(1)

    def _column(self, j: int) -> str:
        return self._variables[j].columns[0]

    def _keys(self, members: Any) -> list[Any]:
        """Return the names of some variables' columns or, in an array, their positions."""
        names = [self._column(j) for j in members]
        is_named = self._design.given_names is not None
        return names if is_named else [self._design.input_names.index(name) for name in names]


def _effects_by_level(term: Term, coefs: Array) -> Array:
    """Return a term's coefficients as a table, with a factor's levels in place of its columns."""
    table = coefs[term.columns].reshape(*term.sizes, coefs.shape[1], order="F")
    for j, contrast in term.contrasts.items():
        axis = term.variables.index(j)
        by_column = np.moveaxis(table, axis, 0)
        others = by_column.shape[1:]
        by_level = contrast.tocsr() @ by_column.reshape(contrast.width, math.prod(others))
        table = np.moveaxis(by_level.reshape(contrast.n_levels, *others), 0, axis)
    return table


def _inexpressible(what: str) -> ValueError:
    return ValueError(
        f"to_sklearn has no plain scikit-learn equivalent of {what}. Compute it as a column of X, "
        "and fit again."
    )


@dataclass(frozen=True, eq=False)
class _ExportedFactor:
    """A factor's levels as a `OneHotEncoder`'s categories, and a guard against near misses."""

    values: Array
    """Numbers, or else text."""
    is_strict: bool
    """Whether only the levels themselves are taken, since other values could stand for them."""

    @classmethod
    def of(cls, levels: Levels) -> _ExportedFactor | None:
        """Return None if the levels are neither text, numbers nor booleans."""
        values = levels.values
        if levels.are_names:
            numbers = [as_number(value) for value in values]
            return cls(np.array(numbers), False) if {*numbers} <= {0, 1} else None
        if is_text(values):
            return cls(values, any(map(_NAME_OF_OBJECT.match, values)))
        if any(isinstance(value, str) for value in values):
            return cls(np.array(levels.names, dtype=object), True)
        return cls(values, max(map(abs, values.tolist())) >= MAX_EXACT_INTEGER)

    @cached_property
    def _levels_by_value(self) -> dict[Any, int]:
        """Each category's level. The categories are sorted, as an encoder wants them."""
        levels = {value: j for j, value in enumerate(self.values.tolist())}
        if self.values.dtype.kind == "f":
            twins = {float32_twin(value): j for value, j in levels.items()}
            levels = {twin: j for twin, j in twins.items() if twin is not None} | levels
        return dict(sorted(levels.items()))

    @property
    def categories(self) -> list[Any]:
        return list(self._levels_by_value)

    @property
    def order(self) -> Indices:
        """The level of each category."""
        return np.array(list(self._levels_by_value.values()))

    def encoder(self) -> Any:
        handle_unknown = "error" if self.is_strict else "ignore"
        dummies = OneHotEncoder(categories=[self.categories], handle_unknown=handle_unknown)
        return dummies if is_text(self.values) else make_pipeline(*self._readers(), dummies)

    def guard(self) -> Any:
        """Return a branch that gives 0, or NaN for a refused value, on which `predict` raises."""
        if not self._refused:
            return None
        return make_pipeline(*self._readers(), TargetEncoder(target_type="continuous", smooth=1.0))

    def finish_guard(self, guard: Pipeline | None) -> None:
        """Give a fitted guard its table."""
        if guard is None:
            return
        # ONNX has the keys as text, so a level such as "None" is there twice. It must win, whether
        # a runtime takes the first or the last.
        twins = sorted(set(map(str, self._refused)).intersection(self.categories))
        keys = [*twins, *self._refused, *twins]
        lookup = guard[-1]
        lookup.categories_ = [np.array(keys, dtype=self.values.dtype)]
        lookup.encodings_ = [np.pad(np.full(len(self._refused), np.nan), len(twins))]

    def _readers(self) -> list[Any]:
        """Return the steps that bring a column of any dtype to that of the levels."""
        if is_text(self.values) or self.is_strict:
            # Fitted on objects, this imputer changes no value. It makes objects of a column with
            # no rounding, and raises on NaN and pandas' NA.
            first = self.categories[0] if is_text(self.values) else 0.0
            options = {"strategy": "constant", "keep_empty_features": True}
            return [SimpleImputer(missing_values=first, fill_value=first, **options)]
        # The first check gives an array, and the second makes numbers of any text in it.
        checks = [_apply(validate=True), _apply(validate=True)]
        if self.values.dtype.kind != "f":
            return checks
        # By way of text, float32's 0.1 becomes float64's.
        casts = [_apply(np.asarray, kw_args={"dtype": t}) for t in (None, "U", "f8")]
        return [*casts, checks[0]]

    @cached_property
    def _refused(self) -> list[Any]:
        """The values that the encoder would take for unseen levels, though the model does not."""
        if self.is_strict or self.values.dtype.kind == "f":
            return []
        if not is_text(self.values):
            others = _in_float32(self.values)
        else:
            numbers = [number for number in map(as_number, self.values) if number is not None]
            texts = [text for value in self.values for text in reprints(value)]
            decimals = [Decimal(str(number)) for number in numbers]
            floats = _in_float32(np.array([float(number) for number in decimals]))
            others = [None, *texts, *numbers, *decimals, *floats]
        known = set(self.categories)
        refused = [value for value in dict.fromkeys(others) if value not in known]
        return refused if is_text(self.values) else sorted(refused)


def _in_float32(numbers: Array) -> list[Any]:
    """Return the exact value of each float32 whose level is one of these numbers."""
    with np.errstate(over="ignore"):
        rounded = numbers.astype(np.float32)
    return list(rounded[as_levels(rounded) == numbers].tolist())
