"""Cross-products and settings, and the estimates that follow from them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from sweepreg._numerics.arrays import Array, Mask, row_squares
from sweepreg._reduce.products import CrossProducts
from sweepreg._reduce.rows import Rows
from sweepreg._solve.min_norm import shortest
from sweepreg._solve.nonnegative import nonnegative
from sweepreg._solve.refinement import solve_products
from sweepreg._solve.solution import Solution
from sweepreg._solve.wide import WideProducts, WideSolution, is_wide


class Settings(NamedTuple):
    fit_intercept: bool = True
    tol: float = 1e-10
    on_alias: str = "auto"
    weight_type: str = "precision"
    positive: bool = False


@dataclass(frozen=True)
class Estimates:
    """The first axis runs over the targets; parameters have the intercept, if any, first."""

    parameters: Array
    errors: Array
    aliased: Mask
    rss: Array
    total_squares: Array
    df_resid: Array
    n: float

    @property
    def sigma2(self) -> Array:
        return ratio(self.rss, np.where(self.df_resid > 0, self.df_resid, np.nan))

    @property
    def r2(self) -> Array:
        return 1 - ratio(self.rss, np.where(self.total_squares > 0, self.total_squares, np.nan))

    @property
    def tvalues(self) -> Array:
        return ratio(self.parameters, self.errors)

    @property
    def pvalues(self) -> Array:
        return two_sided(self.tvalues, self.df_resid[:, None])


class Fit:
    """Solves on first need, so that adding a batch costs no sweep."""

    def __init__(self, products: CrossProducts | WideProducts, settings: Settings) -> None:
        self.products, self.settings = products, settings

    @classmethod
    def from_rows(cls, rows: Rows, settings: Settings) -> Fit:
        solution: Solution
        if is_wide(rows):
            solution = WideSolution.from_rows(rows, settings.tol)
            fit = cls(solution.wide, settings)
        else:
            solution = Solution.from_rows(rows, settings.tol)
            fit = cls(solution.products, settings)
        fit.solution = solution
        return fit

    def solved(self) -> Fit:
        """Solve now, so that any failure comes before an estimator is changed."""
        _ = self.estimates
        return self

    @cached_property
    def solution(self) -> Solution:
        products, tol = self.products, self.settings.tol
        if isinstance(products, WideProducts):
            return WideSolution(products, solve_products(products.leading, tol))
        return Solution(products, solve_products(products, tol))

    @property
    def n(self) -> float:
        """The number of observations, which frequency weights multiply."""
        products = self.products
        counted = products.leading if isinstance(products, WideProducts) else products
        if self.settings.weight_type == "precision":
            return counted.n_rows
        # The weights were squared roots, which leaves a whole sum a hair off.
        weight = counted.moments.weight
        return round(weight) if abs(weight - round(weight)) <= 1e-12 * weight else weight

    @property
    def is_min_norm(self) -> bool:
        on_alias = self.settings.on_alias
        wide = self.products.layout.n_features >= self.n
        return on_alias == "min_norm" or (on_alias == "auto" and wide)

    def information_criteria(self, rss: Array, rank: Array) -> tuple[Array, Array, Array]:
        """Return the log-likelihood, AIC and BIC of a model of these rows, with sigma counted."""
        n, precision = self.n, self.settings.weight_type == "precision"
        with np.errstate(divide="ignore"):
            deviance = n * (np.log(2 * np.pi * rss / n) + 1)
        deviance = np.where(
            rank < n, deviance - precision * self.solution.products.log_weights, np.nan
        )
        return -deviance / 2, deviance + 2 * (rank + 1), deviance + np.log(n) * (rank + 1)

    def all_products(self) -> CrossProducts:
        products = self.products
        return products if isinstance(products, CrossProducts) else products.written_out()

    @cached_property
    def estimates(self) -> Estimates:
        solution = self.solution
        layout, kept = solution.layout, solution.kept
        aliased = np.bincount(kept, minlength=layout.n_parameters) == 0
        parameters = np.zeros((layout.n_targets, layout.n_parameters))
        errors = parameters + np.nan
        rss, ranks = solution.rss, np.array([solution.rank] * layout.n_targets)

        if self.settings.positive:
            rss = np.empty(layout.n_targets)
            for k in range(layout.n_targets):
                parameters[k], rss[k], ranks[k] = nonnegative(solution, self.settings.tol, k)
        else:
            parameters[:, kept] = solution.estimates
            shorten = self.is_min_norm and solution.rank < layout.n_parameters
            if shorten:
                parameters, rss = shortest(solution, parameters)
            if self.n > solution.rank:
                sigmas = np.sqrt(rss / (self.n - solution.rank))
                errors[:, kept] = sigmas[:, None] * np.sqrt(row_squares(solution.root.T))
                if shorten:
                    errors[:, solution.relations.involved] = np.nan
        df_resid = np.maximum(self.n - ranks, 0)
        return Estimates(parameters, errors, aliased, rss, solution.total_squares, df_resid, self.n)


def ratio(numerator: Array | float, denominator: Array | float) -> Array:
    """Divide quietly: in degenerate fits, infinity and NaN are the right answers."""
    with np.errstate(divide="ignore", invalid="ignore"):
        quotient: Array = np.divide(numerator, denominator)
    return quotient


def two_sided(t: Array, df: Array | float) -> Array:
    p: Array = 2 * special.stdtr(df, -np.abs(t))
    return p
