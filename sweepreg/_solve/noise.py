"""Noise levels, and the two rules built on them: when a column is aliased, and a fit perfect.

Each column has a *noise level*: a norm up to which its values mean nothing. A combination
`X @ b` is zero to within noise if its norm is below that of `b * levels`, which is its
*floor*. A column is aliased if its residual on the kept columns is such a combination, and
the kept columns must have none among themselves. This is the numerical rank of the matrix
scaled by its errors (Golub, Klema and Stewart, 1976).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from sweepreg._numerics import (
    EPSILON,
    Array,
    Indices,
    Mask,
    cached_property,
    count_positive_pivots,
    filled,
    row_squares,
)
from sweepreg._numerics.tolerances import DEFAULT_TOL, RESOLUTION
from sweepreg._reduce import Layout, Moments, dust_levels

NOISE_MARGIN = 100.0
"""A residual within this factor of its noise is marginal: neither plainly noise nor plainly not."""

# No fit is perfect if its residual exceeds this share of the target's spread.
_MAX_PERFECT_SHARE = 1e-5
# Weights fade, as a kernel's do, if their geometric mean is below this share of an ordinary one.
_FADED_WEIGHT = 1e-10
# Beside extreme weights, a pass over the rows resolves this share of the cross-products' noise.
_ROW_RESOLUTION = 1e-6


class AliasLimits(NamedTuple):
    """For each column, the residual below which it is aliased even if that exceeds rounding."""

    tolerances: Array
    """As a share of the column's spread."""
    dust: Array
    """As a root mean square."""


@dataclass(frozen=True)
class Noise:
    """The sources of error in each column. Unless a field says otherwise, it holds norms."""

    levels: Array
    """The noise level: the largest of rounding, dust, and a quarter of the threshold."""
    thresholds: Array
    """The residual up to which a column is aliased, whatever the other terms of its equation."""
    rounding: Array
    """The rounding of our arithmetic, and of the input in its own dtype."""
    float64: Array
    """The same, if the input were float64."""
    max_inherited: Array
    """The most inherited rounding allowed in a perfect fit."""
    dust: Array
    """What another program's rounding could have left of a zero."""
    unmeasurable: Array
    """The residual that is lost beside a few rows of extreme weight, or 0 if there are none."""
    in_square_root: Array
    """What a float64 square root of the cross-products cannot resolve."""
    absorbing: Array
    """The rounding that demeaning leaves, or 0 without fixed effects."""
    is_float32: Mask
    """Whether the level is only a coarse dtype's rounding, under the default `tol`."""
    limits: AliasLimits
    """The source of `thresholds` and `dust`, which a saved model keeps."""

    @classmethod
    def of(
        cls,
        moments: Moments,
        layout: Layout,
        tol: float | None,
        has_rows: bool,
        unabsorbed: Moments | None = None,
        limits: AliasLimits | None = None,
    ) -> Noise:
        """Derive the noise from the moments: the `unabsorbed` ones, if there are fixed effects.

        `has_rows` says whether residuals can be computed from the rows themselves.
        """
        moments = unabsorbed or moments
        spreads = moments.spreads(layout.intercept or unabsorbed is not None)
        limits = limits or _alias_limits(moments, layout, spreads, tol)
        raw_norms = moments.raw_norms
        unit = moments.total_weight**0.5
        in_square_root = arithmetic = RESOLUTION * spreads
        arithmetic[layout.constant] = RESOLUTION * unit
        unresolved = np.zeros(layout.width)
        if (scale := _scale_of_ordinary_rows(moments, layout)) < 1:
            unresolved = arithmetic * (_ROW_RESOLUTION if has_rows else 1)
            arithmetic, spreads, raw_norms = scale * np.array([arithmetic, spreads, raw_norms])
            unit *= scale
        rounding = np.maximum(arithmetic, unresolved) + 0.5 * moments.epsilon * raw_norms
        dust = limits.dust * unit
        # A quarter, so that in an equation of a few like terms it is the threshold that decides.
        quarter = np.minimum(limits.tolerances, DEFAULT_TOL) / 4 * spreads
        return cls(
            levels=np.maximum(np.maximum(rounding, quarter), dust),
            thresholds=limits.tolerances * spreads,
            rounding=rounding,
            float64=0.5 * EPSILON * raw_norms + arithmetic,
            max_inherited=_MAX_PERFECT_SHARE * spreads,
            dust=dust,
            unmeasurable=unresolved / NOISE_MARGIN,
            in_square_root=in_square_root,
            absorbing=rounding * (unabsorbed is not None),
            is_float32=(moments.epsilon > EPSILON) & (dust == 0) & (tol is None),
            limits=limits,
        )

    @classmethod
    def of_thresholds(cls, thresholds: Array) -> Noise:
        """Return noise by which a column is judged on its own residual alone."""
        zeros: Any = np.zeros(len(thresholds))
        noise = cls(*[zeros] * len(fields(cls)))
        return replace(noise, thresholds=thresholds, limits=AliasLimits(zeros, zeros))

    def take(self, columns: Indices) -> Noise:
        own = {f.name: getattr(self, f.name)[columns] for f in fields(self) if f.name != "limits"}
        return Noise(**own, limits=AliasLimits(*(values[columns] for values in self.limits)))

    def for_square_root(self) -> Noise:
        """Return the noise with levels no finer than a float64 square root resolves."""
        return replace(self, levels=np.maximum(self.levels, self.in_square_root))

    @property
    def is_graded(self) -> bool:
        """Whether a few rows outweigh all the others."""
        return bool(np.count_nonzero(self.unmeasurable))

    def needs_spare_columns(self, aliased: Indices, scaled_inverse: Callable[[], Array]) -> bool:
        """Tell whether aliased float32 columns could average out a marginal one's rounding."""
        return bool(self.is_float32[aliased].any() and is_marginal(scaled_inverse()).any())

    @property
    def tolerated(self) -> Array:
        """The largest residual of an aliased column in a clear-cut rank."""
        return NOISE_MARGIN * self.pivoting_levels

    @cached_property
    def pivoting_levels(self) -> Array:
        """The levels by which column pivoting scales the residuals."""
        return np.asarray(np.maximum(self.levels, self.thresholds))


def inherited_noise(coefs: Array, levels: Array) -> Array:
    """Return the noise of `coefs @ columns`, whose errors are independent."""
    return np.sqrt(row_squares(coefs * levels))


def residual_noise(own: Array, inherited: Array) -> Array:
    """Return the noise of a residual, from its column's own and that of the other terms."""
    return np.asarray(np.hypot(own, inherited))


def perfect_floor(own: Array, inherited: Array, max_inherited: Array) -> Array:
    """Return the residual norm up to which a fit is perfect, from float64's noise."""
    return np.asarray(own + np.minimum(inherited, max_inherited))


def is_marginal(scaled_inverse: Array) -> Mask:
    """Tell which kept columns are nearly aliased. The argument is that of `count_independent`."""
    return row_squares(scaled_inverse) > NOISE_MARGIN**-2


def count_independent(scaled_inverse: Array) -> int:
    """Tell how many leading columns have no combination that is zero to within noise.

    `scaled_inverse` is the inverse of the Cholesky factor, with its columns multiplied by the
    noise levels. The condition is that its 2-norm is below 1, so it does not depend on the
    order, and holds for every subset.
    """
    if row_squares(scaled_inverse).sum() < 1:
        return len(scaled_inverse)
    slack = scaled_inverse @ scaled_inverse.T
    slack *= -1
    slack[np.diag_indices_from(slack)] += 1
    return count_positive_pivots(slack)


def _alias_limits(
    moments: Moments, layout: Layout, spreads: Array, tol: float | None
) -> AliasLimits:
    if tol is not None:
        return AliasLimits(filled(layout.width, tol), np.zeros(layout.width))
    tolerances = filled(layout.width, DEFAULT_TOL)
    # Whole numbers have no rounding: a difference of 1 in a single row is real.
    half_unit = (moments.total_weight / moments.weights.n_rows) ** 0.5 / 2
    if np.count_nonzero(is_large := spreads[: layout.n_parameters] > half_unit / DEFAULT_TOL):
        # 64-bit integers, such as nanoseconds, are whole though float64 has rounded them.
        is_long = (np.abs(moments.means) >= 2.0**53) & (np.abs(moments.means) <= 2.0**64)
        is_integer = is_long | ~moments.profile.has_fraction
        whole = np.flatnonzero(is_large & is_integer[: len(is_large)])
        tolerances[whole] = half_unit / spreads[whole]
    return AliasLimits(tolerances, dust_levels(moments, layout))


def _scale_of_ordinary_rows(moments: Moments, layout: Layout) -> float:
    """Return by how much norms shrink if the few heaviest rows weigh what the next one does.

    The fit passes through such rows, so their size and their rounding leave no residual.
    """
    weights = moments.weights
    ordinary = weights.largest[min(layout.n_parameters, weights.n_rows // 2)]
    if weights.log_sum < weights.n_rows * (math.log(ordinary) + math.log(_FADED_WEIGHT)):
        return 1.0  # no rows are the ordinary ones
    return float(min(weights.n_rows * (ordinary / moments.total_weight), 1.0) ** 0.5)
