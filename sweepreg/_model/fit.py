"""A fit under the user's settings: its estimates, its degrees of freedom, and its states."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

from sweepreg._fixed_effects import NO_FIXED_EFFECTS, FixedEffects, LevelEffects, absorb_parts
from sweepreg._numerics import (
    Array,
    Indices,
    Mask,
    cached_property,
    filled,
    mask_of,
    ratio,
    row_squares,
)
from sweepreg._numerics.tolerances import DEFAULT_TOL
from sweepreg._reduce import CrossProducts, Layout, Moments, Rows
from sweepreg._solve import (
    Baselines,
    Interpolation,
    Solution,
    interpolate,
    minimum_norm_fit,
    nonnegative_fit,
    residual_df,
    solve_products,
    solve_rows,
)

# A sum of frequencies within this share of a whole number is that number. The weights were
# squared roots, which leaves the sum a hair off.
_WHOLE_COUNT = 2e-12


class Settings(NamedTuple):
    """The estimator's parameters that bear on solving."""

    fit_intercept: bool = True
    tol: float | None = None
    on_alias: str = "auto"
    weight_type: str = "precision"
    positive: bool = False


class Estimates(NamedTuple):
    """The parameters and their classical statistics, a row a target. Any intercept is first."""

    parameters: Array
    std_errors: Array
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


class Fit:
    """A least-squares fit, whose subclasses are its states. Results are computed on first need."""

    solution: Solution
    fixed_effects: FixedEffects = NO_FIXED_EFFECTS
    knows_aliases = True
    """False if their equations were left out in saving."""

    def __init__(self, settings: Settings, layout: Layout, n: float) -> None:
        self.settings = settings
        self.layout = layout
        self.n = n
        """The number of observations, which frequency weights multiply."""

    @property
    def rank(self) -> int:
        """The rank of the whole model, with its absorbed levels."""
        return min(self.solution.rank + self.fixed_effects.rank, self.solution.products.n_rows)

    @property
    def absorbs(self) -> bool:
        return self.fixed_effects is not NO_FIXED_EFFECTS

    @property
    def spans_constant(self) -> bool:
        return self.absorbs or self.solution.spans_constant

    @property
    def given_moments(self) -> Moments:
        """The columns' moments, before any absorbed effects were taken off."""
        return self.fixed_effects.unabsorbed or self.solution.moments

    @cached_property
    def aliased(self) -> Mask:
        """For each parameter, whether it is aliased."""
        return ~mask_of(self.solution.kept, self.layout.n_parameters)

    @cached_property
    def estimates(self) -> Estimates:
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

        df_resid = residual_df(self.n, ranks + self.fixed_effects.rank)
        std_errors = filled(parameters.shape, np.nan)
        if df_resid[0] > 0 and not self.settings.positive:
            scales = np.sqrt(row_squares(solution.inverse_root.T))
            std_errors[:, solution.kept] = np.sqrt(rss / df_resid)[:, None] * scales
            if shortened:
                std_errors[:, solution.aliases.involved] = np.nan
        total_squares = self.fixed_effects.total_squares(solution)
        return Estimates(parameters, std_errors, rss, total_squares, df_resid)

    @cached_property
    def fallback_parameters(self) -> Array:
        """The parameters that predict rows which break an alias. Other rows they predict alike."""
        settings = self.settings
        is_swept = settings.on_alias == "auto" and not (self._is_min_norm or settings.positive)
        if is_swept and self.aliased.any():
            return self.fixed_effects.minimum_norm(self.solution, self.estimates.parameters)
        return self.estimates.parameters

    @cached_property
    def singular_values(self) -> Array:
        products = self.solution.products
        # A stream saved in format 1 may have kept columns that hide the weakest directions.
        solution = solve_products(products, DEFAULT_TOL) if products.is_extended else self.solution
        return solution.singular_values()

    @property
    def departs_from_sweep(self) -> bool:
        """Whether the coefficients are others than those of dropping the aliased columns."""
        return self.settings.positive or (self._is_min_norm and bool(self.aliased.any()))

    def dust_features(self) -> Indices:
        """Return the positions of those that were dropped as what rounding left of a zero."""
        solution = self.solution
        if solution.rank == self.layout.n_parameters:
            return np.arange(0)
        return solution.aliased[solution.is_dust] - self.layout.features.start

    def mergeable(self) -> tuple[CrossProducts, tuple[LevelEffects, ...]]:
        """Return the cross-products and the absorbed effects, which more rows can join."""
        return self.solution.all_products(), self.fixed_effects.parts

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


def fit_rows(
    rows: Rows,
    settings: Settings,
    fixed_effects: FixedEffects = NO_FIXED_EFFECTS,
    baselines: Baselines | None = None,
) -> Fit:
    """Fit rows in memory, from which any `fixed_effects` have been taken off."""
    is_shortest = settings.on_alias in ("auto", "min_norm") and not settings.positive
    # Frequency weights leave degrees of freedom, and so call for standard errors.
    is_unrepeated = rows.weights is None or settings.weight_type == "precision"
    if is_shortest and is_unrepeated and (found := interpolate(rows, settings.tol)):
        return InterpolatingFit(settings, found, baselines)
    solution = solve_rows(rows, settings.tol, fixed_effects.first_pass, baselines)
    return SolvedFit(settings, solution, fixed_effects)


class SolvedFit(Fit):
    """Solved at once, while the rows were at hand."""

    def __init__(self, settings: Settings, solution: Solution, fixed_effects: FixedEffects) -> None:
        super().__init__(settings, solution.layout, _count(solution.products, settings))
        self.solution = solution
        self.fixed_effects = fixed_effects


class InterpolatingFit(Fit):
    """Passes through every row of wide data. Its columns are chosen only if someone asks."""

    def __init__(
        self, settings: Settings, interpolation: Interpolation, baselines: Baselines | None
    ) -> None:
        parameters, moments, self._rows = interpolation
        super().__init__(settings, self._rows.layout, self._rows.n_counted)
        self._baselines = baselines
        self.estimates = Estimates(
            parameters,
            std_errors=np.full(parameters.shape, np.nan),
            rss=np.zeros(len(parameters)),
            total_squares=moments.centred_squares[self.layout.targets],
            df_resid=np.zeros(len(parameters), dtype=int),
        )

    @cached_property
    def solution(self) -> Solution:  # type: ignore[override]
        return solve_rows(self._rows, self.settings.tol, baselines=self._baselines)

    def dust_features(self) -> Indices:
        return np.arange(0)


class StreamedFit(Fit):
    """Holds cross-products, and solves on first need, so that adding a batch costs no sweep."""

    def __init__(
        self,
        settings: Settings,
        products: CrossProducts,
        parts: tuple[LevelEffects, ...],
        baselines: Baselines | None,
    ) -> None:
        super().__init__(settings, products.layout, _count(products, settings))
        self._products = products
        self._parts = parts
        self._baselines = baselines

    @cached_property
    def solution(self) -> Solution:  # type: ignore[override]
        products, fixed_effects = self._joined
        return solve_products(
            products, self.settings.tol, fixed_effects.unabsorbed, self._baselines
        )

    @property
    def fixed_effects(self) -> FixedEffects:  # type: ignore[override]
        return self._joined[1]

    def mergeable(self) -> tuple[CrossProducts, tuple[LevelEffects, ...]]:
        return self._products, self._parts

    @cached_property
    def _joined(self) -> tuple[CrossProducts, FixedEffects]:
        return absorb_parts(self._products, self._parts)


def two_sided(t: Array, df: Array | float) -> Array:
    """Return the p-values of two-sided t tests."""
    p: Array = 2 * special.stdtr(df, -np.abs(t))
    return p


def _mean_square(squares: Array, divisor: Array) -> Array:
    return ratio(squares, np.where(divisor > 0, divisor, np.nan))


def _count(products: CrossProducts, settings: Settings) -> float:
    """Return n: the rows of positive weight, or the sum of their frequencies."""
    if settings.weight_type == "precision":
        return products.n_rows
    total = products.moments.total_weight
    return round(total) if abs(total - round(total)) <= _WHOLE_COUNT * total else total
