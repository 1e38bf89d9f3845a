"""Questions about terms: their tests, their marginal means, and comparisons of those."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress, starmap
from typing import Any

import numpy as np
import pandas as pd

from sweepreg._formula import Grid
from sweepreg._inference import Adjustment, Covariance, FTest, hypotheses, multiplicity
from sweepreg._input import as_list
from sweepreg._model import FittedModel
from sweepreg._numerics import Array, Indices, Mask, ratio
from sweepreg._reduce import refuse_if_too_large, row_blocks
from sweepreg._warning import warn

_EMPTY_CELL = (
    "average over a combination of levels that the data do not have, such as an empty cell (see "
    ".aliases), and so are NaN."
)


@dataclass(frozen=True, eq=False)
class TermTests:
    """The tests and marginal means of one target, under one covariance."""

    model: FittedModel
    target: int
    covariance: Covariance
    level: float
    adjustment: Adjustment | None = None

    @cached_property
    def tester(self) -> hypotheses.Tester:
        return hypotheses.Tester(self.model.fit, self.target, self.covariance, self.adjustment)

    @cached_property
    def parameters(self) -> dict[Hashable, Indices]:
        """By term, the positions of its parameters."""
        first = self.model.fit.layout.features.start
        return {term: columns + first for term, columns in self.model.design.terms.items()}

    def margins(self) -> list[Indices] | None:
        """Return for each term the parameters of the terms that it contains."""
        contains = self.model.design.contains
        return None if contains is None else [self._parameters_of(row) for row in contains]

    def sequential(self) -> list[FTest]:
        """Test each term against those before it: type I."""
        return list(self.tester.sequential(list(self.parameters.values())))

    def type_2(self, labels: Sequence[Hashable]) -> FTest:
        """Test some terms together, without the interactions that contain them."""
        chosen = np.array([label in labels for label in self.parameters], dtype=bool)
        above = np.zeros(len(chosen), dtype=bool)
        if (contains := self.model.design.contains) is not None:
            above = contains[:, chosen].any(axis=1) & ~chosen
        return self.tester.drop(self._parameters_of(chosen), self._parameters_of(above))

    def type_3(self) -> list[FTest]:
        """Test each term's effect, averaged over the reference grid."""
        contains = self.model.design.contains
        is_contained = np.zeros(len(self.parameters), dtype=bool)
        if contains is not None:
            is_contained = np.asarray(contains.any(axis=0))
        averaged = self._type_3_hypotheses(list(compress(self.parameters, is_contained)))
        tests = []
        undefined = []
        for i, label in enumerate(self.parameters):
            if not is_contained[i]:
                tests.append(self.type_2([label]))
                continue
            weights = next(averaged)
            zeros = np.zeros(len(weights))
            chosen = hypotheses.independent_restrictions(weights, zeros)
            if hypotheses.estimable(self.model.fit.solution, weights).all():
                tests.append(self.tester.linear(weights[chosen], zeros[chosen]))
            else:
                tests.append(FTest(len(chosen), np.nan))
                undefined.append(str(label))
        if undefined:
            warn(f"The type III tests of {', '.join(undefined)} {_EMPTY_CELL} Type II is defined.")
        return tests

    def absorbed_factors(self, kind: str) -> dict[str, FTest]:
        """Test each absorbed factor. `kind` is that of `Summary.anova`."""
        fit = self.model.fit
        names = list(fit.fixed_effects.sizes)
        above = [self.model.design.columns_containing(name) for name in names]
        sums = fit.fixed_effects.sums_of_squares(
            fit.solution, fit.settings.tol, self.target, None if kind == "sequential" else above
        )
        tests = dict(zip(names, starmap(self.tester.of_sums, sums), strict=True))
        if kind == "marginal":
            for name in compress(names, map(len, above)):
                tests[name] = FTest(tests[name].df, np.nan)
                warn(
                    f"The type III test of {name} needs its effects, which are absorbed, and so is "
                    "NaN. Fit it as an ordinary factor, or use type II."
                )
        return tests

    def means(self, variable: str, by: Any) -> pd.DataFrame:
        """Return the table of `Summary.means`."""
        if self.model.fit.absorbs:
            raise ValueError(
                "A marginal mean would need the uncertainty of the absorbed effects. Compare "
                "levels with pairs, or fit the factors as ordinary terms."
            )
        rows, index = self._cells(variable, by)
        directions, estimates, estimable = self._estimate(rows)
        means = np.where(estimable, estimates, np.nan)
        errors = np.where(estimable, np.sqrt(self.covariance.variances(directions)), np.nan)
        margins = self.covariance.critical_t(self.level) * errors
        _warn_if_undefined("marginal means", estimable)
        self._warn_if_no_error("marginal means", means, errors)
        columns = {
            "mean": means,
            "std_error": errors,
            "low": means - margins,
            "high": means + margins,
        }
        if self.adjustment is not None:
            _, columns["low"], columns["high"] = self.adjustment.functions(
                directions, means, self.level
            )
        return pd.DataFrame(columns | {"estimable": estimable}, index=index)

    def pairs(self, variable: str, by: Any, adjust: str | None) -> pd.DataFrame:
        """Return the table of `Summary.pairs`."""
        rows, cells = self._cells(variable, by)
        levels = cells.get_level_values(-1).unique().tolist()
        count = len(levels) * (len(levels) - 1) // 2
        width = self.model.fit.layout.n_parameters
        refuse_if_too_large(width, count * width, "There are too many pairs.")
        first, second = np.triu_indices(len(levels), 1)
        families = np.split(rows, len(rows) // len(levels))
        table = pd.concat([self._family(each, first, second, adjust) for each in families])
        _warn_if_undefined("comparisons", table.estimate.notna().to_numpy())
        self._warn_if_no_error("comparisons", table.estimate.to_numpy(), table.std_error.to_numpy())
        labels = [f"{levels[i]} - {levels[j]}" for i, j in zip(first, second, strict=True)]
        outer = [cells.get_level_values(k).unique() for k in range(cells.nlevels - 1)]
        return table.set_axis(_product_index([*outer, labels], cells.names))

    def _family(self, rows: Array, first: Indices, second: Indices, adjust: Any) -> pd.DataFrame:
        """Compare pairs of grid rows. A difference may be estimable though its means are not."""
        estimates = np.empty(len(first))
        variances = np.empty(len(first))
        for index in row_blocks(len(first), rows.shape[1], fewest_rows=256):
            directions, found, estimable = self._estimate(rows[first[index]] - rows[second[index]])
            estimates[index] = self.tester.without_rounding(found, directions)
            variances[index] = self.covariance.variances(directions)
            estimates[index][~estimable] = variances[index][~estimable] = np.nan
        errors = np.sqrt(variances)
        t = ratio(estimates, errors)
        p, critical = multiplicity.adjusted(t, self.covariance.df, self.level, adjust)
        columns = {"estimate": estimates, "std_error": errors, "t": t, "p_value": p}
        margins = critical * errors
        columns |= {"low": estimates - margins, "high": estimates + margins}
        if self.adjustment is not None:
            directions = self._estimate(rows)[0]
            columns["p_value"], columns["low"], columns["high"] = self.adjustment.functions(
                directions[first] - directions[second], estimates, self.level, adjust
            )
        return pd.DataFrame(columns)

    def _estimate(self, rows: Array) -> tuple[Array, Array, Mask]:
        """Return the coordinates, predictions and estimability of grid rows, or of differences."""
        solution = self.model.fit.solution
        estimable = hypotheses.estimable(solution, rows[:, : solution.layout.n_parameters])
        design, residuals = solution.rebase_block(rows)
        return solution.whiten(design), -residuals[:, self.target], estimable

    def _cells(self, variable: str, by: Any) -> tuple[Array, pd.Index[Any]]:
        """Return the grid's rows, as a block with zero targets, and their levels."""
        self._require_coding("Marginal means")
        self.model.fit.require_least_squares("Inference on marginal means")
        names = [*([] if by is None else as_list(by)), variable]
        chosen = [self._grid.find(name) for name in names]
        if len(set(chosen)) < len(chosen):
            raise ValueError(f"variable and by must name different factors, but are {names}.")
        index = _product_index([self._grid.levels(j) for j in chosen], names)
        layout = self.model.fit.layout
        rows = self._grid.cells(chosen).with_zero_targets(layout.n_targets, layout.intercept)
        return rows.block(slice(None)), index

    def _type_3_hypotheses(self, labels: list[Hashable]) -> Iterator[Array]:
        """Yield for each label the weights on the parameters that test all the terms under it."""
        self._require_coding("Type III tests")
        design = self.model.design
        assert design.coding is not None
        pairs = list(zip(design.labels or design.own_terms, design.coding.terms, strict=True))
        groups = [[term for own, term in pairs if own == label and term.width] for label in labels]
        by_term = self._grid.type_3_hypotheses(list(chain(*groups)))
        for group in groups:
            functions = np.vstack([next(by_term) for _ in group])
            yield functions if self.model.fit.layout.intercept else functions[:, 1:]

    def _require_coding(self, purpose: str) -> None:
        if self.model.design.coding is None:
            raise ValueError(
                f"{purpose} need the factors' levels, and this model saw only numbers. Fit it on "
                "the table itself, with no encoder, and name the factors and any interactions in "
                "a formula."
            )

    def _warn_if_no_error(self, what: str, estimates: Array, errors: Array) -> None:
        count = np.count_nonzero(np.isnan(errors) & ~np.isnan(estimates))
        if count and self.covariance.matrix is not None:
            warn(
                f"{count:,} of the {what} have no standard error under this covariance, as when "
                "they rest on one row or one cluster."
            )

    @cached_property
    def _grid(self) -> Grid:
        by_frequency = self.model.fit.settings.weight_type == "frequency"
        return Grid(self.model.design, by_frequency)

    def _parameters_of(self, terms: Mask) -> Indices:
        return np.concatenate([np.arange(0), *compress(self.parameters.values(), terms)])


def _product_index(levels: Sequence[Iterable[Any]], names: Any) -> pd.Index[Any]:
    if len(levels) == 1:
        index: pd.Index[Any] = pd.Index(list(levels[0]), name=names[0])
        return index
    return pd.MultiIndex.from_product([list(each) for each in levels], names=list(names))


def _warn_if_undefined(what: str, estimable: Mask) -> None:
    if not estimable.all():
        warn(f"{np.count_nonzero(~estimable):,} of the {what} {_EMPTY_CELL}")
