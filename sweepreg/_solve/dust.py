"""Dust: what another program's rounding left of a zero.

It comes from cancellation, so its yardstick is a column that is centred or changes sign, and
never a date or a price. Leaving out a real column biases every other coefficient, while
keeping junk costs a degree of freedom, so a column in doubt is kept.
"""

import numpy as np

from sweepreg._numerics import EPSILON, Array
from sweepreg._numerics.tolerances import CENTRED, LARGEST_DUST, SIGNED_DUST
from sweepreg._reduce import Layout, Moments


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
