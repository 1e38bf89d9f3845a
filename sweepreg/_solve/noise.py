"""The two rules that everything shares: when a column is aliased, and when a fit is perfect.

Each column has a *noise level*: a norm up to which its values mean nothing. A combination
`X @ b` is zero to within noise if its norm is below that of `b * levels`, which is its
*floor*. A column is aliased if its residual on the kept columns is such a combination, and
the kept columns must have none among themselves. This is the numerical rank of the matrix
scaled by its errors (Golub, Klema and Stewart, 1976).

It comes from cancellation, so its yardstick is a column that is centred or changes sign, and
never a date or a price. Leaving out a real column biases every other coefficient, while
keeping junk costs a degree of freedom, so a column in doubt is kept.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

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
from sweepreg._numerics.tolerances import (
    CENTRED,
    CLEAR_CUT,
    DEFAULT_TOL,
    LARGEST_DUST,
    RESOLUTION,
    RESOLVED,
    SIGNED_DUST,
)
from sweepreg._reduce import Layout, Moments


class AliasLimits(NamedTuple):
    """For each column, how small a residual is aliased though it is more than rounding."""

    tolerances: Array
    """As a share of the column's spread."""
    dust: Array
    """As a root mean square."""

    @classmethod
    def of(cls, moments: Moments, layout: Layout, spreads: Array, tol: float | None) -> AliasLimits:
        if tol is not None:
            return cls(filled(layout.width, tol), np.zeros(layout.width))
        tolerances = filled(layout.width, DEFAULT_TOL)
        # Whole numbers have no rounding: a difference of 1 in a single row is real.
        half_unit = (moments.total_weight / moments.weights.n_rows) ** 0.5 / 2
        if np.count_nonzero(is_large := spreads[: layout.n_parameters] > half_unit / DEFAULT_TOL):
            # 64-bit integers, such as nanoseconds, are whole though float64 has rounded them.
            is_long = (np.abs(moments.means) >= 2.0**53) & (np.abs(moments.means) <= 2.0**64)
            is_whole = is_long | ~moments.profile.has_fraction
            whole = np.flatnonzero(is_large & is_whole[: len(is_large)])
            tolerances[whole] = half_unit / spreads[whole]
        return cls(tolerances, dust_levels(moments, layout))


@dataclass(frozen=True)
class Noise:
    """Every field has a norm for each column."""

    arithmetic: Array
    """What computing in float64 can leave."""
    float64: Array
    """The arithmetic, and the rounding of the input if it were float64."""
    rounding: Array
    """The arithmetic, and the rounding of the input in its own dtype."""
    dust: Array
    """What another program's rounding could have left of a zero."""
    levels: Array
    """The noise level: the larger of rounding and dust, and of a quarter of the threshold."""
    thresholds: Array
    """A residual that is aliased whatever the other terms of its equation."""
    visible: Array
    """A residual that no coefficients, however large, make perfect."""
    unmeasurable: Array
    """What is lost beside a few rows of extreme weight. Otherwise 0."""
    in_square_root: Array
    """What a float64 square root cannot resolve. Without such rows, it is `arithmetic`."""
    absorbing: Array
    """What taking off factors' effects can have left of a zero. Otherwise 0."""
    is_float32: Mask
    """Whether the level is only a coarse dtype's rounding, under the default rule."""
    tolerances: Array
    dust_sizes: Array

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
        """`has_rows` says whether residuals can be measured on the rows themselves.

        After absorbing, columns are judged by their `unabsorbed` moments, as beside the dummies.
        A saved model brings the `limits` that it was fitted with.
        """
        moments = unabsorbed or moments
        spreads = moments.spreads(layout.intercept or unabsorbed is not None)
        raw_norms = moments.raw_norms
        unit = moments.total_weight**0.5
        arithmetic = RESOLUTION * spreads
        arithmetic[layout.constant] = RESOLUTION * unit
        in_square_root = arithmetic
        limits = limits or AliasLimits.of(moments, layout, spreads, tol)
        unmeasurable = np.zeros(layout.width)
        if (scale := _scale_of_ordinary_rows(moments, layout)) < 1:
            unmeasurable = arithmetic * (RESOLVED**0.5 if has_rows else 1) / CLEAR_CUT
            arithmetic = scale * arithmetic
            spreads = scale * spreads
            raw_norms = scale * raw_norms
            unit *= scale
        rounding = np.maximum(arithmetic, CLEAR_CUT * unmeasurable)
        rounding += 0.5 * moments.epsilon * raw_norms
        dust = limits.dust * unit
        # A quarter, so that in an equation of a few like terms it is the threshold that decides.
        doubt = np.minimum(limits.tolerances, DEFAULT_TOL) / 4 * spreads
        return cls(
            arithmetic=arithmetic,
            float64=0.5 * EPSILON * raw_norms + arithmetic,
            rounding=rounding,
            dust=dust,
            levels=np.maximum(np.maximum(rounding, doubt), dust),
            thresholds=limits.tolerances * spreads,
            visible=DEFAULT_TOL**0.5 * spreads,
            unmeasurable=unmeasurable,
            in_square_root=in_square_root,
            absorbing=rounding * (unabsorbed is not None),
            is_float32=(moments.epsilon > EPSILON) & (dust == 0) & (tol is None),
            tolerances=limits.tolerances,
            dust_sizes=limits.dust,
        )

    @classmethod
    def of_thresholds(cls, thresholds: Array) -> Noise:
        """Return noise by which a column is judged on its own residual alone."""
        nothing: dict[str, Array] = {field.name: np.zeros(len(thresholds)) for field in fields(cls)}
        return cls(**nothing | {"thresholds": thresholds})

    def take(self, columns: Indices) -> Noise:
        return Noise(*(getattr(self, field.name)[columns] for field in fields(self)))

    def for_square_root(self) -> Noise:
        """Return levels that a float64 square root can be held to."""
        return replace(self, levels=np.maximum(self.levels, self.in_square_root))

    @property
    def is_graded(self) -> bool:
        """Whether a few rows outweigh all the others."""
        return bool(np.count_nonzero(self.unmeasurable))

    def may_blur(self, aliased: Indices, scaled_inverse: Callable[[], Array]) -> bool:
        """Tell whether aliased float32 columns could sharpen a kept one that is marginal."""
        return bool(
            self.is_float32[aliased].any() and is_marginal(row_squares(scaled_inverse())).any()
        )

    @property
    def tolerated(self) -> Array:
        """The most that an aliased column may have of its own, if the rank is clear-cut."""
        return CLEAR_CUT * self.pivoting_levels

    @cached_property
    def pivoting_levels(self) -> Array:
        """The levels by which the strongest column is picked."""
        return np.asarray(np.maximum(self.levels, self.thresholds))


def inherited_noise(coefs: Array, levels: Array) -> Array:
    """Return the noise of `coefs @ columns`, whose errors are independent."""
    return np.sqrt(row_squares(coefs * levels))


def alias_floor(own: Array, inherited: Array, threshold: Array | None = None) -> Array:
    """Return the residual norm up to which a column is aliased."""
    floor: Array = np.hypot(own, inherited)
    return floor if threshold is None else np.maximum(floor, threshold)


def perfect_floor(own: Array, inherited: Array, visible: Array) -> Array:
    """Return the residual norm up to which a fit is perfect, from float64's noise."""
    return np.asarray(own + np.minimum(inherited, visible))


def is_marginal(noise_shares: Array) -> Mask:
    """Tell which kept columns are not far from aliased, given their floors over their residuals.

    The shares are of squares.
    """
    return noise_shares > CLEAR_CUT**-2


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


def _scale_of_ordinary_rows(moments: Moments, layout: Layout) -> float:
    """Return by how much norms shrink if the few heaviest rows weigh what the next one does.

    The fit passes through such rows, so their size and their rounding leave no residual.
    """
    weights = moments.weights
    ordinary = weights.largest[min(layout.n_parameters, weights.n_rows // 2)]
    if weights.log_sum < weights.n_rows * (math.log(ordinary) + math.log(DEFAULT_TOL)):
        return 1.0  # the weights fade, as a kernel's do, and no rows are the ordinary ones
    return float(min(weights.n_rows * (ordinary / moments.total_weight), 1.0) ** 0.5)


def dust_levels(moments: Moments, layout: Layout) -> Array:
    """Return the root mean square up to which each column's residual is dust."""
    levels = np.zeros(layout.width)
    if moments.scanned is None and not moments.small_features(layout.features).any():
        return levels
    features = layout.features
    profile = moments.profile.take(np.arange(layout.width)[features])
    sizes = np.sqrt(np.abs(profile.squares) / moments.weights.n_rows)

    # After PCA, a null component is up to five roundings of the first one. Or it is mixed with
    # weak real components, which then explain all but a third of a rounding.
    means = np.minimum(np.abs(profile.sums) / profile.n_given, np.abs(moments.means[features]))
    # A balanced code of whole numbers is centred too, but has no rounding to pass on.
    is_centred = (means <= CENTRED * sizes) & profile.has_fraction
    largest = sizes.max(where=is_centred, initial=0.0)
    epsilon = np.maximum(moments.epsilon[features], EPSILON)
    spreads = moments.spreads(layout.intercept)[features] / moments.total_weight**0.5
    rounding = epsilon * largest
    beside_centred = np.where(spreads <= 8 * rounding, 8 * rounding, rounding / 2)
    beside_centred = beside_centred.clip(max=LARGEST_DUST ** np.where(epsilon > EPSILON, 1, 2))
    beside_centred *= sizes <= np.sqrt(epsilon) * largest

    # The rounding of a sine grows with its argument, which we do not see.
    changes_sign = profile.has_negative & profile.has_positive
    limit = SIGNED_DUST * min(sizes.max(where=changes_sign, initial=0.0), 1.0)
    signed = limit * (changes_sign & (sizes <= limit))

    # What a column has only in rows of next to no weight is lost beside the other rows' rounding.
    limits = EPSILON / 4 * sizes
    weightless = limits * (spreads <= limits)
    levels[features] = np.max([beside_centred, signed, weightless], axis=0)
    return levels
