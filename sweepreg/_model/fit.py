"""A solution under the user's settings: its estimates and its degrees of freedom."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from sweepreg._design import Absorption, Batch, Effects, Sample, absorb, join
from sweepreg._model.absorbed import intercepts, shortest_with_effects, target_effects
from sweepreg._numerics import (
    Array,
    Indices,
    Mask,
    cached_property,
    filled,
    given,
    mask_of,
    ratio,
    row_squares,
)
from sweepreg._numerics.tolerances import DOUBTFUL, ERROR_BUDGET
from sweepreg._reduce import CrossProducts, Layout, Rows
from sweepreg._solve import (
    Baselines,
    FirstPass,
    Interpolation,
    Solution,
    WideProducts,
    WideSolution,
    interpolate,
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
    find_aliased: Callable[[], Mask]
    """Deferred, since an `Interpolation` has the rest without it."""
    rss: Array
    total_squares: Array
    df_resid: Array

    @property
    def aliased(self) -> Mask:
        return self.find_aliased()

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
    stored: CrossProducts | WideProducts | Interpolation | None
    """None if they were left out in saving."""
    solve: Callable[[], Solution]
    recorded: Recorded = Recorded()  # noqa: RUF009
    parts: tuple[Effects, ...] = ()
    """With absorbed factors, the effects that were taken off before `stored` was summed."""
    absorb: Callable[[], Absorption] | None = None

    @classmethod
    def of_sample(cls, sample: Sample, settings: Settings) -> Fit:
        if not sample.absorbed:
            return cls.of_rows(sample.rows, settings, baselines=sample.design.baseline_cells)
        rows, absorption = absorb(sample.rows, sample.absorbed)
        fit = cls.of_rows(rows, settings, absorption.first_pass, sample.design.baseline_cells)
        return replace(fit, parts=(absorption.effects,), absorb=partial(given, absorption))

    @classmethod
    def of_rows(
        cls,
        rows: Rows,
        settings: Settings,
        first_pass: FirstPass | None = None,
        baselines: Baselines | None = None,
    ) -> Fit:
        is_shortest = settings.on_alias in ("auto", "min_norm") and not settings.positive
        # Frequency weights leave degrees of freedom, and so call for standard errors.
        is_unrepeated = rows.weights is None or settings.weight_type == "precision"
        if is_shortest and is_unrepeated and (found := interpolate(rows, settings.tol, baselines)):
            return cls(settings, rows.layout, rows.n_counted, found, found.solve)
        solution = solve_rows(rows, settings.tol, first_pass, baselines)
        stored = solution.wide if isinstance(solution, WideSolution) else solution.products
        n = _count(solution.products, settings)
        return cls(settings, solution.layout, n, stored, partial(given, solution))

    @classmethod
    def of_products(
        cls, products: CrossProducts, settings: Settings, baselines: Baselines | None
    ) -> Fit:
        solve = partial(solve_products, products, settings.tol, None, baselines)
        return cls(settings, products.layout, _count(products, settings), products, solve)

    @classmethod
    def of_batch(cls, batch: Batch, settings: Settings) -> Fit:
        fit = cls.of_products(batch.products, settings, batch.design.baseline_cells)
        if not batch.parts:
            return fit
        joined = _Joined(batch, settings.tol)
        return replace(fit, solve=joined.solve, parts=batch.parts, absorb=joined.absorb)

    @cached_property
    def solution(self) -> Solution:
        return self.solve()

    @cached_property
    def absorption(self) -> Absorption | None:
        return None if self.absorb is None else self.absorb()

    @property
    def absorbed_rank(self) -> int:
        return 0 if self.absorption is None else self.absorption.rank

    @property
    def rank(self) -> int:
        """That of the whole model, with its absorbed levels."""
        return min(self.solution.rank + self.absorbed_rank, self.solution.products.n_rows)

    def dust_features(self) -> Indices:
        """Return the positions of those that were dropped as what rounding left of a zero."""
        if isinstance(self.stored, Interpolation) or self.solution.rank == self.layout.n_parameters:
            return np.arange(0)
        return self.solution.aliased[self.solution.is_dust] - self.layout.features.start

    def effects_of(self, parameters: Array) -> Array | None:
        """Return the absorbed levels' effects on each target that go with these parameters."""
        if self.absorption is None:
            return None
        if parameters is self.estimates.parameters:
            return self._effects
        return target_effects(self.absorption, self.layout, parameters)

    def intercepts_of(self, parameters: Array) -> Array:
        if self.absorption is not None:
            return intercepts(self.absorption, self.layout, parameters)
        return parameters[:, 0] if self.layout.intercept else np.zeros(len(parameters))

    def all_products(self) -> CrossProducts:
        if isinstance(self.stored, CrossProducts):
            return self.stored
        solution = self.solution
        if isinstance(solution, WideSolution):
            return solution.wide.written_out()
        return solution.products

    @cached_property
    def estimates(self) -> Estimates:
        if self.recorded.estimates is not None:
            return self.recorded.estimates
        if isinstance(self.stored, Interpolation):
            return _interpolating(self.stored)
        solution = self.solution
        layout = self.layout
        ranks = np.array([solution.rank] * layout.n_targets)
        if self.settings.positive:
            coefs, rss = nonnegative_fit(solution)
            parameters = solution.with_intercept(coefs)
            ranks = np.count_nonzero(coefs, axis=1) + layout.intercept
        elif shortened := self._is_min_norm and solution.rank < layout.n_parameters:
            parameters, rss = minimum_norm_fit(solution)
        else:
            parameters = solution.parameters()
            rss = solution.rss

        df_resid = residual_df(self.n, ranks + self.absorbed_rank)
        std_errors = filled(parameters.shape, np.nan)
        if df_resid[0] > 0 and not self.settings.positive:
            scales = np.sqrt(row_squares(solution.inverse_root.T))
            std_errors[:, solution.kept] = np.sqrt(rss / df_resid)[:, None] * scales
            if shortened:
                std_errors[:, solution.aliases.involved] = np.nan
        aliased = partial(given, ~mask_of(solution.kept, layout.n_parameters))
        total_squares = solution.total_squares
        if self.absorption is not None:
            total_squares = self.absorption.moments.centred_squares[layout.targets]
        return Estimates(parameters, std_errors, aliased, rss, total_squares, df_resid)

    @cached_property
    def predicting(self) -> Array:
        """The parameters for rows that break an alias. On other rows they change nothing."""
        if self.recorded.predicting is not None:
            return self.recorded.predicting
        settings = self.settings
        is_swept = settings.on_alias == "auto" and not (self._is_min_norm or settings.positive)
        if is_swept and self.estimates.aliased.any():
            if self.absorption is not None and not self.solution.marginal.any():
                return shortest_with_effects(
                    self.absorption, self.solution, self.estimates.parameters
                )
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

    @cached_property
    def _effects(self) -> Array:
        assert self.absorption is not None
        return target_effects(self.absorption, self.layout, self.estimates.parameters)

    @property
    def _is_min_norm(self) -> bool:
        on_alias = self.settings.on_alias
        return on_alias == "min_norm" or (on_alias == "auto" and self.layout.n_features >= self.n)


@dataclass(frozen=True, eq=False)
class _Joined:
    """Joins a stream's absorbed parts once, on first need."""

    batch: Batch
    tol: float | None

    def solve(self) -> Solution:
        products, absorption = self._result
        return solve_products(
            products, self.tol, absorption.moments, self.batch.design.baseline_cells
        )

    def absorb(self) -> Absorption:
        return self._result[1]

    @cached_property
    def _result(self) -> tuple[CrossProducts, Absorption]:
        return join(self.batch.products, self.batch.parts)


def _interpolating(interpolation: Interpolation) -> Estimates:
    """A fit through every row leaves no residual, and nothing to estimate errors from."""
    parameters = interpolation.parameters
    return Estimates(
        parameters,
        std_errors=np.full(parameters.shape, np.nan),
        find_aliased=interpolation.find_aliased,
        rss=np.zeros(len(parameters)),
        total_squares=interpolation.moments.centred_squares[interpolation.rows.layout.targets],
        df_resid=np.zeros(len(parameters), dtype=int),
    )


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
