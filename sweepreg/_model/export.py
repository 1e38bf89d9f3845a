"""A model's predictions as plain scikit-learn objects.

An encoder writes zeros for a level that it does not know. So each factor's effects are centred
on their weighted average, and what that takes off goes to the term without the factor.
"""

import math
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import PolynomialFeatures

from sweepreg._design import Levels
from sweepreg._model.exported_factors import ExportedFactor, apply
from sweepreg._model.model import FittedModel
from sweepreg._model.prediction import Line
from sweepreg._numerics import Array

_MOST_PRODUCTS = 20_000
# A guard's TargetEncoder is fitted in five folds.
_EXAMPLE_ROWS = 5


def to_sklearn(model: FittedModel, by_hand: Line | None) -> LinearRegression | Pipeline:
    model.raise_if_unusable()
    design = model.design
    line = by_hand or Line.of(model, model.fit.predicting)
    if design.coding is None:
        return _regression(line.coef, line.intercept, design.given_names)
    exporter = _Exporter(model, line)
    branches = exporter.branches()
    # scikit-learn's global setting would ask for frames, which cannot hold sparse dummies.
    encoder = ColumnTransformer([branch for branch, _ in branches]).set_output(transform="default")
    example = exporter.example()
    with np.errstate(all="ignore"):
        encoder.fit(example, np.zeros(len(example)))
    for j, factor in exporter.factors.items():
        factor.finish_guard(encoder.named_transformers_.get(f"guard {j}"))
    coefs = np.concatenate([coefs for _, coefs in branches]).T
    which = 0 if design.is_vector else slice(None)
    regression = _regression(coefs[which], exporter.tables[()][which], None)
    return Pipeline([("encode", encoder), ("regress", regression)])


def _regression(coef: Array, intercept: Any, names: Array | None) -> LinearRegression:
    regression: Any = LinearRegression()
    regression.coef_ = np.array(coef, dtype=np.float64)
    regression.intercept_ = np.array(intercept, dtype=np.float64)[()]
    regression.n_features_in_ = coef.shape[-1]
    if names is not None:
        regression.feature_names_in_ = names.copy()
    return regression  # type: ignore[no-any-return]


class _Exporter:
    def __init__(self, model: FittedModel, line: Line) -> None:
        self._design = design = model.design
        coding = design.coding
        assert coding is not None
        formula = coding.variables.formula
        self._variables = list(formula.variables)
        self._levels = dict(coding.levels)
        coefs = np.atleast_2d(line.coef).T
        self.tables: dict[tuple[int, ...], Array] = {(): np.zeros(coefs.shape[1]) + line.intercept}
        """By term: an axis for each of its variables, and then one for the targets."""
        for t in design.used_terms:
            term = coding.terms[t]
            own = coefs[term.start : term.start + term.width].reshape(
                *term.sizes, coefs.shape[1], order="F"
            )
            self._add(term.variables, np.pad(own, [*((int(c), 0) for c in term.contrasts), (0, 0)]))
        if (absorption := model.fit.absorption) is not None and line.effects is not None:
            found = absorption.effects
            for (name, factor), span in zip(
                formula.factors.items(), found.groups.spans, strict=True
            ):
                if len(factor) > 1:
                    raise _inexpressible(f"the combination {name}")
                self._levels[j := len(self._variables)] = found.groupings[name].variables[0]
                self._variables.append(factor[0])
                self.tables[j,] = line.effects[span].reshape(-1, coefs.shape[1])
        used = sorted({j for term in self.tables for j in term} & self._levels.keys())
        self.factors = {j: self._factor(j, self._levels[j]) for j in used}

    def branches(self) -> list[tuple[tuple[str, Any, list[Any]], Array]]:
        """Return the entries of a `ColumnTransformer`, each with its outputs' coefficients."""
        singles: dict[str, list[int]] = {}
        for j in (term[0] for term in self.tables if len(term) == 1):
            singles.setdefault(self._kind(j), []).append(j)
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
        """Return rows on which the transformers learn the names and nothing else."""
        used = sorted({j for term in self.tables for j in term})
        row = {self._column(j): 1.0 for j in used}
        row |= {self._column(j): factor.categories[0] for j, factor in self.factors.items()}
        if self._design.given_names is not None:
            return pd.DataFrame([row] * _EXAMPLE_ROWS, dtype=object)
        values = [row.get(name, 1.0) for name in self._design.input_names]
        return np.array([values] * _EXAMPLE_ROWS, dtype=object)

    def _add(self, term: tuple[int, ...], table: Array, first_axis: int = 0) -> None:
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
        """Take all the products of the variables' columns. Most have the coefficient 0."""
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

    def _kind(self, j: int) -> str:
        """Return the name of a variable's branch. Factors share none, which would mix dtypes."""
        if j in self._levels:
            return f"factor {j}"
        function = self._function(j)
        return "numbers" if function is None else function.__name__

    def _transformer(self, members: list[int]) -> Any:
        if members[0] in self._levels:
            return self.factors[members[0]].encoder()
        function = self._function(members[0])
        if function is None:
            return apply(validate=True)  # "passthrough" fails on Arrow tables
        # In their own type, integers would wrap around.
        options = {"dtype": np.float64, "casting": "unsafe"}
        return apply(function, validate=True, kw_args=options)

    def _function(self, j: int) -> Any:
        variable = self._variables[j]
        if variable.column is None and (function := variable.as_ufunc()) is None:
            raise _inexpressible(variable.text)
        return None if variable.column is not None else function

    def _factor(self, j: int, levels: Levels) -> ExportedFactor:
        variable = self._variables[j]
        if variable.column is None or (factor := ExportedFactor.of(levels)) is None:
            raise _inexpressible(
                f"the levels of {variable.text}, which are neither text nor numbers"
            )
        return factor

    def _order(self, j: int) -> Array:
        return self.factors[j].order if j in self.factors else np.arange(1)

    def _column(self, j: int) -> str:
        return self._variables[j].columns[0]

    def _keys(self, members: Any) -> list[Any]:
        names = [self._column(j) for j in members]
        is_named = self._design.given_names is not None
        return names if is_named else [self._design.input_names.index(name) for name in names]


def _inexpressible(what: str) -> ValueError:
    return ValueError(
        f"to_sklearn has no plain scikit-learn equivalent of {what}. Compute it as a column of X, "
        "and fit again."
    )
