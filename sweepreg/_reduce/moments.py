"""Each column's location and size, and the alias rule that is built on them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sweepreg._numerics.arrays import Array, Indices, row_squares

# Double-double cross-products give ten digits down to this residual, relative to its terms.
SOLVABLE = 3e-11
# Nearly dependent columns, such as overlapping bumps, make every later one look like their
# rounding. One that would take along more than this share of its norm stays all the same.
DISPENSABLE = 1e-3
# But below this, coefficients grow until float64 predictions are mostly rounding.
_USABLE = 1e-14
# Double-double cross-products give out sooner than rows do.
_USABLE_WITHOUT_ROWS = 1e-12


@dataclass(frozen=True)
class Moments:
    """Weighted sums and sums of squares of `column - shift`, for every column."""

    shift: Array
    sums: Array
    squares: Array
    epsilon: Array
    """Relative rounding of the input: 0 for whole numbers that their dtype holds exactly."""
    weight: float

    @property
    def means(self) -> Array:
        return self.shift + self.sums / self.weight

    @property
    def centred_squares(self) -> Array:
        return np.maximum(self.squares - self.sums * (self.sums / self.weight), 0.0)

    @property
    def raw_norms(self) -> Array:
        """The norms of the columns as they were given, neither shifted nor centred."""
        return np.asarray(np.hypot(np.sqrt(self.centred_squares), self.means * self.weight**0.5))

    def spreads(self, intercept: bool) -> Array:
        """Return the norms that the model has to explain: centred, if it has an intercept."""
        return np.sqrt(self.centred_squares if intercept else self.squares)

    def take(self, columns: Indices) -> Moments:
        shift, sums, squares = self.shift[columns], self.sums[columns], self.squares[columns]
        return Moments(shift, sums, squares, self.epsilon[columns], self.weight)


class AliasRule:
    """How small a column's residual must be for the column to count as aliased.

    No single threshold on the pivot works: an exact alias of two timestamps can show a
    relative pivot of 1e-5 in float64, while a year cubed, which must stay, shows 3e-11.
    Dropping a real column ruins a fit and keeping a needless one only inflates
    coefficients, so the rule drops only what is below one of three floors: `tol` times
    the column's spread, what rounding the inputs could leave, and what can be solved.
    """

    def __init__(
        self, moments: Moments, tol: float, intercept: bool, has_rows: bool = True
    ) -> None:
        self._usable = _USABLE if has_rows else _USABLE_WITHOUT_ROWS
        self._moments, self._tol, self._intercept = moments, tol, intercept
        self.norms = np.sqrt(moments.squares)

    @cached_property
    def own(self) -> Array:
        return self._tol * self._moments.spreads(self._intercept)

    @cached_property
    def rounding(self) -> Array:
        return 0.5 * self._moments.epsilon * self._moments.raw_norms

    def floor(self, column: int | Indices, coefs: Array, sources: slice | Indices) -> Array:
        """Return the residual norm up to which `column` is aliased, given its `coefs`."""
        size = np.sqrt(self.norms[column] ** 2 + row_squares(coefs * self.norms[sources]))
        inherited = np.maximum(np.abs(coefs) @ self.rounding[sources], SOLVABLE * size)
        noise = self.rounding[column] + np.minimum(inherited, DISPENSABLE * self.norms[column])
        floor: Array = np.maximum(np.maximum(self.own[column], noise), self._usable * size)
        return floor

    def ceiling(self) -> float:
        """Bound every squared floor, as a share of the squares of the residual's terms."""
        moments = self._moments
        offsets = np.abs(moments.shift) * (self.norms > 0) * moments.weight**0.5
        shares = moments.epsilon + moments.epsilon * offsets / (self.norms + 1e-300)
        return 4 * max(float(shares.dot(shares)), self._tol**2, SOLVABLE**2)
