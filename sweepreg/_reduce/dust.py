"""*Dust*: columns that are only what another program's rounding has left of a zero.

It comes from cancellation, so it is judged beside a column that is centred or changes sign, and
never a date or a price. Leaving out a real column biases every other coefficient, while keeping
junk costs a degree of freedom, so a column in doubt is kept.
"""

from dataclasses import replace
from functools import reduce

import numpy as np

from sweepreg._numerics import EPSILON, Array, Mask, row_squares
from sweepreg._reduce.moments import Moments, Profile
from sweepreg._reduce.rows import Layout, Rows
from sweepreg._reduce.tables import row_blocks

# No float32 column with a larger root mean square is dust: PCA's null components reach 5e-4 on
# unscaled tables. In float64 the limit is the square. A share beside nanoseconds must not count.
_LARGEST_DUST = 1e-3
# A column whose mean is below this share of its size has been centred, in float32 too.
_CENTRED = 1e-4
# A column that changes sign is dust below this share of 1, and of the largest that does so. That
# is the rounding of sin(πt) for t up to some thousands.
_SIGNED_DUST = 1e-12


def dust_levels(moments: Moments, layout: Layout) -> Array:
    """Return the root mean square up to which each column's residual is dust."""
    levels = np.zeros(layout.width)
    if moments.scanned is None and not _small_features(moments, layout.features).any():
        return levels
    features = layout.features
    profile = moments.profile.take(np.arange(layout.width)[features])
    sizes = np.sqrt(np.abs(profile.squares) / moments.weights.n_rows)

    # After PCA, a null component is up to five roundings of the first one. Or it is mixed with
    # weak real components, which then explain all but a third of a rounding.
    means = np.minimum(np.abs(profile.sums) / profile.n_given, np.abs(moments.means[features]))
    # A balanced code of whole numbers is centred too, but has no rounding to pass on.
    is_centred = (means <= _CENTRED * sizes) & profile.has_fraction
    largest = sizes.max(where=is_centred, initial=0.0)
    epsilon = np.maximum(moments.epsilon[features], EPSILON)
    spreads = moments.spreads(layout.intercept)[features] / moments.total_weight**0.5
    rounding = epsilon * largest
    beside_centred = np.where(spreads <= 8 * rounding, 8 * rounding, rounding / 2)
    beside_centred = beside_centred.clip(max=_LARGEST_DUST ** np.where(epsilon > EPSILON, 1, 2))
    beside_centred *= sizes <= np.sqrt(epsilon) * largest

    # The rounding of a sine grows with its argument, which we do not see.
    changes_sign = profile.has_negative & profile.has_positive
    limit = _SIGNED_DUST * min(sizes.max(where=changes_sign, initial=0.0), 1.0)
    signed = limit * (changes_sign & (sizes <= limit))

    # What a column has only in rows of next to no weight is lost beside the other rows' rounding.
    limits = EPSILON / 4 * sizes
    weightless = limits * (spreads <= limits)
    levels[features] = np.max([beside_centred, signed, weightless], axis=0)
    return levels


def with_profile(rows: Rows, moments: Moments) -> Moments:
    """Add a `Profile` of the rows, if a column may be dust and the moments cannot tell."""
    features = rows.layout.features
    if rows.unabsorbed is not None or not (is_small := _small_features(moments, features)).any():
        return moments
    smallest = moments.raw_norms[features][is_small].min() / moments.total_weight**0.5
    if rows.weights is None and smallest > _SIGNED_DUST:
        return moments
    blocks = row_blocks(len(rows), rows.layout.width, fewest_rows=256)
    with np.errstate(over="ignore", invalid="ignore"):  # a row of no weight may hold anything
        parts = (_profile_of(rows.take(index), moments.epsilon > 0) for index in blocks)
        return replace(moments, scanned=reduce(Profile.merge, parts))


def _profile_of(rows: Rows, has_fraction: Mask) -> Profile:
    given = rows.block(slice(None))
    counted = given if rows.weights is None else given[rows.weights > 0]
    squares = row_squares(counted.T)
    signs = counted.min(axis=0, initial=0) < 0, counted.max(axis=0, initial=0) > 0
    return Profile(len(given), given.sum(axis=0), squares, *signs, has_fraction)


def _small_features(moments: Moments, features: slice) -> Mask:
    """Tell which features are not zero, and yet small enough beside the others to be dust."""
    norms = moments.raw_norms[features]
    spreads = np.sqrt(moments.centred_squares[features])
    sizes = np.where(spreads > 0, spreads, norms)
    limits = np.sqrt(np.maximum(moments.epsilon[features], EPSILON)) * norms.max(initial=0.0)
    return np.asarray((sizes > 0) & (sizes <= limits))
