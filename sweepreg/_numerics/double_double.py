"""Arithmetic with about 32 digits, at the speed of BLAS.

Sums and products are the error-free transformations of Knuth and Dekker. Matrix products
follow Ozaki, Ogita, Oishi and Rump: each factor is cut into slices so short that BLAS
multiplies them without rounding. `numpy.longdouble` is no substitute: it has no BLAS, and
is plain float64 on some platforms.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from sweepreg._numerics.arrays import PANEL_CELLS, Array, panels, power_of_two_above, reciprocal

FULL_DEPTH = 3
"""The number of slices that gives a product all the digits of double-double."""


def slice_bits(n_terms: int) -> int:
    """Return the most bits a slice may have, if a sum of `n_terms` products is to be exact."""
    return (53 - (n_terms - 1).bit_length()) // 2


class DoubleDouble:
    """An array of unevaluated sums `hi + lo`, where `hi` is the sum rounded to float64."""

    __slots__ = ("hi", "lo")

    def __init__(self, hi: Array, lo: Array | None = None) -> None:
        self.hi = hi
        self.lo = np.zeros(hi.shape) if lo is None else lo

    @property
    def T(self) -> DoubleDouble:
        return DoubleDouble(self.hi.T, self.lo.T)

    @classmethod
    def view_of(cls, values: Array) -> DoubleDouble:
        """Wrap float64 values that will only be read, at no cost in memory."""
        return cls(values, np.ndarray(values.shape, buffer=bytes(8), strides=[0] * values.ndim))

    def copy(self) -> DoubleDouble:
        return DoubleDouble(self.hi.copy(), self.lo.copy())

    def scaled(self, powers_of_two: Array) -> DoubleDouble:
        return DoubleDouble(self.hi * powers_of_two, self.lo * powers_of_two)

    def __getitem__(self, index: Any) -> DoubleDouble:
        return DoubleDouble(self.hi[index], self.lo[index])

    def __setitem__(self, index: Any, value: DoubleDouble) -> None:
        self.hi[index] = value.hi
        self.lo[index] = value.lo

    def __neg__(self) -> DoubleDouble:
        return DoubleDouble(-self.hi, -self.lo)

    def __add__(self, other: DoubleDouble) -> DoubleDouble:
        if self.hi.size > PANEL_CELLS and self.hi.shape == other.hi.shape:
            return self.copy().__iadd__(other)
        return self._plus(other)

    def __iadd__(self, other: DoubleDouble) -> DoubleDouble:
        for rows in panels(len(self.hi), self.hi[:1].size):
            self[rows] = self[rows]._plus(other[rows])
        return self

    def _plus(self, other: DoubleDouble) -> DoubleDouble:
        total = two_sum(self.hi, other.hi)
        return _normalised(total.hi, total.lo + (self.lo + other.lo))

    def __sub__(self, other: DoubleDouble) -> DoubleDouble:
        return self + -other

    def __mul__(self, other: DoubleDouble) -> DoubleDouble:
        product = self.hi * other.hi
        a, small_a = _halves(self.hi)
        b, small_b = _halves(other.hi)
        error = ((a * b - product) + a * small_b + small_a * b) + small_a * small_b
        return _normalised(product, error + (self.hi * other.lo + self.lo * other.hi))

    def __matmul__(self, other: DoubleDouble) -> DoubleDouble:
        if self.hi.shape[-1] == 1:
            return self * other
        terms = product_terms(Sliced(self, -1), Sliced(other, -2))
        return compensated_sum(next(terms), terms)


class Sliced:
    """A factor of a matrix product, cut into `depth` slices and what they leave.

    Each slice gains `slice_bits` on float64, relative to the largest entry along the inner
    `axis`, so callers first bring that axis to a common scale.
    """

    def __init__(self, values: Array | DoubleDouble, axis: int, depth: int = FULL_DEPTH) -> None:
        rest = values.hi if isinstance(values, DoubleDouble) else values
        self.whole = rest
        bits = slice_bits(rest.shape[axis])
        largest = np.maximum.reduce(np.abs(rest), axis, keepdims=True)
        # Adding this constant pushes every bit below the slice out of the significand.
        rounder = power_of_two_above(largest) * (1.5 * 2.0 ** (52 - bits))
        self.slices: list[Array] = []
        self.rests: list[Array] = []
        for level in range(depth):
            piece = rest + rounder
            piece -= rounder
            rest = rest - piece
            rounder *= 2.0**-bits
            self.slices.append(piece)
            if axis == -2 or level == depth - 1:  # of a left factor, only the last is used
                self.rests.append(rest + values.lo if isinstance(values, DoubleDouble) else rest)


def two_sum(a: Array, b: Array) -> DoubleDouble:
    """Return a + b without rounding."""
    total = a + b
    from_b = total - a
    return DoubleDouble(total, (a - (total - from_b)) + (b - from_b))


def compensated_sum(first: Array, terms: Iterator[Array]) -> DoubleDouble:
    """Add arrays, and keep the rounding errors of the additions."""
    hi = first
    lo = np.zeros(1)
    for term in terms:
        total = two_sum(hi, term)
        hi = total.hi
        lo = lo + total.lo
    return two_sum(hi, lo)


def product_terms(left: Sliced, right: Sliced) -> Iterator[Array]:
    """Yield terms that add up to the product, the largest first. All but the last are exact."""
    for level in range(len(left.slices)):
        for i in range(level // 2 + 1):
            term = left.slices[i] @ right.slices[level - i]
            if i < level - i:
                # Every slice but the first has one bit to spare, so this sum is exact too.
                term += left.slices[level - i] @ right.slices[i]
            yield term
    tail = left.rests[-1] @ right.whole
    for piece, rest in zip(left.slices, reversed(right.rests), strict=True):
        tail += piece @ rest
    yield tail


def product_tiles(
    left: DoubleDouble, right: DoubleDouble, norms: Array | None = None
) -> Iterator[tuple[slice, slice, DoubleDouble]]:
    """Yield `left @ right` a tile at a time, which needs a fraction of the memory.

    `norms` are the sizes of `left`'s columns. With them, the product is as accurate for those
    in small units as in large. Rows of `left` may be written to once their first tile is out.
    """
    n_rows, n_inner = left.hi.shape
    n_columns = right.hi.shape[1]
    if n_inner == 1:
        for rows in panels(n_rows, n_columns):
            yield rows, slice(None), left[rows] * right
        return
    if norms is not None:
        # An empty column has no scale of its own, and must not set that of the others.
        scale = power_of_two_above(norms) * (norms > 0)
        shrink = reciprocal(scale, norms > 0)
    for rows in panels(n_rows, max(n_inner, n_columns), 4):
        sliced = Sliced(left[rows] if norms is None else left[rows].scaled(shrink), -1)
        for columns in panels(n_columns, n_inner, 12):
            part = right[:, columns] if norms is None else right[:, columns].scaled(scale[:, None])
            terms = product_terms(sliced, Sliced(part, -2))
            yield rows, columns, compensated_sum(next(terms), terms)
        del sliced


def _normalised(large: Array, small: Array) -> DoubleDouble:
    """Return the exact sum, given that `small` is the smaller (Dekker's fast two-sum)."""
    total = large + small
    return DoubleDouble(total, small - (total - large))


def _halves(values: Array) -> tuple[Array, Array]:
    """Split values into two parts of 26 bits each (Veltkamp's splitting)."""
    spread = values * (2.0**27 + 1)
    leading = spread - (spread - values)
    return leading, values - leading
