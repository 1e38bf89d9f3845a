"""What is known of the columns besides their cross-products: sums, sizes, signs and weights."""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sweepreg._numerics import Array, Indices, Mask, cached_property


class Profile(NamedTuple):
    """Unweighted sums and signs of the columns as given, by which dust is recognised."""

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


class WeightSummary(NamedTuple):
    """The count, the sum of logarithms and the largest of the positive weights."""

    n_rows: int
    log_sum: float
    largest: Array
    """The few largest, in falling order, each rounded up to a power of two."""

    def merge(self, other: WeightSummary, n_largest: int) -> WeightSummary:
        both = np.concatenate([self._bounds(n_largest), other._bounds(n_largest)])
        largest = -np.sort(-both)[:n_largest]
        return WeightSummary(self.n_rows + other.n_rows, self.log_sum + other.log_sum, largest)

    def _bounds(self, count: int) -> Array:
        """Return upper bounds for the `count` largest weights, though fewer may have been kept."""
        lacking = min(count, self.n_rows) - len(self.largest)
        return np.pad(self.largest, (0, lacking), mode="edge") if lacking > 0 else self.largest


@dataclass(frozen=True)
class Moments:
    """Weighted sums and sums of squares of `column - shift`, for every column."""

    shift: Array
    sums: Array
    squares: Array
    epsilon: Array
    """Relative rounding of the input: 0 for whole numbers that their dtype holds exactly."""
    total_weight: float
    weights: WeightSummary
    scanned: Profile | None = None
    """A profile from a pass over the rows, which is made only if some column may be dust."""

    @property
    def profile(self) -> Profile:
        """The scanned profile, or else an estimate from the moments, which has no signs."""
        if self.scanned is not None:
            return self.scanned
        n_rows = self.weights.n_rows
        squares = (self.raw_norms / self.total_weight**0.5) ** 2 * n_rows
        signs = np.zeros((2, len(squares)), dtype=bool)
        return Profile(n_rows, self.means * n_rows, squares, signs[0], signs[1], self.epsilon > 0)

    @cached_property
    def means(self) -> Array:
        return self.shift + self.sums / self.total_weight

    @cached_property
    def centred_squares(self) -> Array:
        return np.maximum(self.squares - self.sums * (self.sums / self.total_weight), 0.0)

    @cached_property
    def norms(self) -> Array:
        return np.sqrt(self.squares)

    @cached_property
    def raw_norms(self) -> Array:
        """The norms of the columns as they were given, neither shifted nor centred."""
        offsets = self.means * self.total_weight**0.5
        return np.asarray(np.hypot(np.sqrt(self.centred_squares), offsets))

    def spreads(self, intercept: bool) -> Array:
        """Return the norms that the model has to explain: centred, if it has an intercept."""
        return np.sqrt(self.centred_squares) if intercept else self.norms

    def take(self, columns: Indices) -> Moments:
        return replace(
            self,
            shift=self.shift[columns],
            sums=self.sums[columns],
            squares=self.squares[columns],
            epsilon=self.epsilon[columns],
            scanned=self.scanned and self.scanned.take(columns),
        )


def coarsened(shift: Array, spreads: Array) -> Array:
    """Round a shift to a fraction of each column's spread, so that it is no row of the data.

    Zeros stay zeros and whole numbers stay whole. A constant column keeps its value.
    """
    steps = np.ldexp(1 / 16, np.frexp(spreads)[1])
    return np.where(spreads > 0, np.rint(shift / steps) * steps, shift)
