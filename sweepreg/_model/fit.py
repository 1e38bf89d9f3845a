"""A solution under the user's settings: its estimates and its degrees of freedom."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from sweepreg._numerics import Array, Mask, cached_property, mask_of, ratio, row_squares
from sweepreg._numerics.tolerances import DOUBTFUL, ERROR_BUDGET
from sweepreg._reduce import CrossProducts, Layout, Rows
from sweepreg._solve import (
    Solution,
    WideProducts,
    WideSolution,
    minimum_norm_fit,
    nonnegative_fit,
    residual_df,
    solve_products,
    solve_rows,
)


class Settings(NamedTuple):
    fit_intercept: bool = True
    tol: float | None = None
    on_alias: str = "auto"
    weight_type: str = "precision"
    positive: bool = False


class Estimates(NamedTuple):
    """The first axis runs over the targets; parameters have the intercept, if any, first."""

    parameters: Array
    std_errors: Array
    aliased: Mask
    rss: Array
    total_squares: Array
    df_resid: Array

    @property
    def sigma2(self) -> Array:
        return _mean_square(self.rss, self.df_resid)

    @property
    def r2(self) -> Array:
        return 1 - _mean_square(self.rss, self.total_squares)

    @property
    def tvalues(self) -> Array:
        return ratio(self.parameters, self.std_errors)

    @property
    def pvalues(self) -> Array:
        return two_sided(self.tvalues, self.df_resid[:, None])


class Recorded(NamedTuple):
    """Results that were saved. The last two are saved only in place of the cross-products."""

    estimates: Estimates | None = None
    predicting: Array | None = None
    singular_values: Array | None = None


@dataclass(frozen=True, eq=False)
class Fit:
    """Solves on first need, so that adding a batch costs no sweep."""

    settings: Settings
    layout: Layout
    n: float
    """The number of observations, which frequency weights multiply."""
    stored: CrossProducts | WideProducts | None
    """None if they were left out in saving."""
    solve: Callable[[], Solution]
    recorded: Recorded = Recorded()  # noqa: RUF009

    @classmethod
    def of_rows(cls, rows: Rows, settings: Settings) -> Fit:
        solution = solve_rows(rows, settings.tol)
        stored = solution.wide if isinstance(solution, WideSolution) else solution.products
        n = _count(solution.products, settings)
        return cls(settings, solution.layout, n, stored, partial(_given, solution))

    @classmethod
    def of_products(cls, products: CrossProducts, settings: Settings) -> Fit:
        solve = partial(solve_products, products, settings.tol)
        return cls(settings, products.layout, _count(products, settings), products, solve)

    @cached_property
    def solution(self) -> Solution:
        return self.solve()

    def all_products(self) -> CrossProducts:
        stored = self.stored or self.solution.products
        return stored if isinstance(stored, CrossProducts) else stored.written_out()

    @cached_property
    def estimates(self) -> Estimates:
        if self.recorded.estimates is not None:
            return self.recorded.estimates
        solution = self.solution
        layout = self.layout
        ranks = np.full(layout.n_targets, solution.rank)
        if self.settings.positive:
            coefs, rss = nonnegative_fit(solution)
            parameters = solution.with_intercept(coefs)
            ranks = np.count_nonzero(coefs, axis=1) + layout.intercept
        elif shortened := self._is_min_norm and solution.rank < layout.n_parameters:
            parameters, rss = minimum_norm_fit(solution)
        else:
            parameters = solution.parameters()
            rss = solution.rss

        df_resid = residual_df(self.n, ranks)
        std_errors = np.full(parameters.shape, np.nan)
        if df_resid[0] > 0 and not self.settings.positive:
            scales = np.sqrt(row_squares(solution.inverse_root.T))
            std_errors[:, solution.kept] = np.sqrt(rss / df_resid)[:, None] * scales
            if shortened:
                std_errors[:, solution.aliases.involved] = np.nan
        aliased = ~mask_of(solution.kept, layout.n_parameters)
        return Estimates(parameters, std_errors, aliased, rss, solution.total_squares, df_resid)

    @cached_property
    def predicting(self) -> Array:
        """The parameters for rows that break an alias. On other rows they change nothing."""
        if self.recorded.predicting is not None:
            return self.recorded.predicting
        settings = self.settings
        is_swept = settings.on_alias == "auto" and not (self._is_min_norm or settings.positive)
        if is_swept and self.estimates.aliased.any():
            return minimum_norm_fit(self.solution)[0]
        return self.estimates.parameters

    @cached_property
    def singular_values(self) -> Array:
        if self.recorded.singular_values is not None:
            return self.recorded.singular_values
        products = self.solution.products
        # A stream saved in format 1 may have kept columns that hide the weakest directions.
        return (
            solve_products(products, DOUBTFUL) if products.is_extended else self.solution
        ).singular_values()

    @property
    def departs_from_sweep(self) -> bool:
        """Whether the coefficients are others than those of dropping the aliased columns."""
        return self.settings.positive or (self._is_min_norm and bool(self.estimates.aliased.any()))

    def require_least_squares(self, purpose: str) -> None:
        if self.settings.positive:
            raise ValueError(f"{purpose} does not hold for a fit with positive=True.")

    def information_criteria(self, rss: Array, rank: Array) -> tuple[Array, Array, Array]:
        """Return the log-likelihood, AIC and BIC of a model of these rows, with sigma counted."""
        n = self.n
        with np.errstate(divide="ignore"):
            deviance = n * (np.log(2 * np.pi * rss / n) + 1)
        if self.settings.weight_type == "precision":
            deviance -= self.solution.moments.weights.log_sum
        deviance = np.where(rank < n, deviance, np.nan)
        return -deviance / 2, deviance + 2 * (rank + 1), deviance + np.log(n) * (rank + 1)

    @property
    def _is_min_norm(self) -> bool:
        on_alias = self.settings.on_alias
        return on_alias == "min_norm" or (on_alias == "auto" and self.layout.n_features >= self.n)


def two_sided(t: Array, df: Array | float) -> Array:
    p: Array = 2 * special.stdtr(df, -np.abs(t))
    return p


def _mean_square(squares: Array, divisor: Array) -> Array:
    return ratio(squares, np.where(divisor > 0, divisor, np.nan))


def _count(products: CrossProducts, settings: Settings) -> float:
    if settings.weight_type == "precision":
        return products.n_rows
    # The weights were squared roots, which leaves a whole sum a hair off.
    total = products.moments.total_weight
    return round(total) if abs(total - round(total)) <= ERROR_BUDGET * total else total


def _given(solution: Solution) -> Solution:
    return solution
