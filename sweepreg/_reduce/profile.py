"""The columns' unweighted sums, sizes and signs, by which dust is told from small units."""

from __future__ import annotations

import operator
from typing import NamedTuple

import numpy as np

from sweepreg._numerics import Array, Indices, Mask


class Profile(NamedTuple):
    """Of the columns as they were given, before any shift, weight or absorbed effect."""

    n_given: int
    sums: Array
    """Over all `n_given` rows, since the step that centred a column saw those of no weight too."""
    squares: Array
    """Over the rows of positive weight, as are the rest."""
    has_negative: Mask
    has_positive: Mask
    has_fraction: Mask

    def take(self, columns: Indices) -> Profile:
        return Profile(self.n_given, *(values[columns] for values in self[1:]))

    def merge(self, other: Profile) -> Profile:
        return Profile(*map(operator.add, self, other))

    def with_combinations(self, multiples: Array, position: int) -> Profile:
        """Insert columns that are sums and differences of dummies, or of a number's parts."""
        design = slice(multiples.shape[1])
        totals = [multiples @ values[design] for values in (self.sums, self.squares)]
        flags = [(multiples != 0) @ values[design] for values in self[3:]]
        pairs = zip(self[1:], totals + flags, strict=True)
        return Profile(self.n_given, *(np.insert(old, position, new) for old, new in pairs))
