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

from sweepreg._numerics.arrays import Array, power_of_two_above

FULL_DEPTH = 3
GAIN_PER_SLICE = 2.0**19  # the shortest slice, at the largest side that is swept


class DoubleDouble:
    """An array of unevaluated sums `hi + lo`, where `hi` is the sum rounded to float64."""

    __slots__ = ("hi", "lo")

    def __init__(self, hi: Array, lo: Array | None = None) -> None:
        self.hi = hi
        self.lo = np.zeros(hi.shape) if lo is None else lo

    @property
    def T(self) -> DoubleDouble:
        return DoubleDouble(self.hi.T, self.lo.T)

    def copy(self) -> DoubleDouble:
        return DoubleDouble(self.hi.copy(), self.lo.copy())

    def scaled(self, powers_of_two: Array) -> DoubleDouble:
        return DoubleDouble(self.hi * powers_of_two, self.lo * powers_of_two)

    def __getitem__(self, index: Any) -> DoubleDouble:
        return DoubleDouble(self.hi[index], self.lo[index])

    def __setitem__(self, index: Any, value: DoubleDouble) -> None:
        self.hi[index], self.lo[index] = value.hi, value.lo

    def __neg__(self) -> DoubleDouble:
        return DoubleDouble(-self.hi, -self.lo)

    def __add__(self, other: DoubleDouble) -> DoubleDouble:
        total = two_sum(self.hi, other.hi)
        return _normalised(total.hi, total.lo + (self.lo + other.lo))

    def __sub__(self, other: DoubleDouble) -> DoubleDouble:
        return self + -other

    def __mul__(self, other: DoubleDouble) -> DoubleDouble:
        product = self.hi * other.hi
        (a, small_a), (b, small_b) = _halves(self.hi), _halves(other.hi)
        error = ((a * b - product) + a * small_b + small_a * b) + small_a * small_b
        return _normalised(product, error + (self.hi * other.lo + self.lo * other.hi))

    def __matmul__(self, other: DoubleDouble) -> DoubleDouble:
        if self.hi.shape[-1] == 1:
            return self * other
        terms = product_terms(self, other, FULL_DEPTH)
        return compensated_sum(next(terms), terms)


def two_sum(a: Array, b: Array) -> DoubleDouble:
    """Return a + b without rounding."""
    total = a + b
    from_b = total - a
    return DoubleDouble(total, (a - (total - from_b)) + (b - from_b))


def compensated_sum(first: Array, terms: Iterator[Array]) -> DoubleDouble:
    hi, lo = first, np.zeros(1)
    for term in terms:
        total = two_sum(hi, term)
        hi, lo = total.hi, lo + total.lo
    return two_sum(hi, lo)


def product_terms(left: Array | DoubleDouble, right: DoubleDouble, depth: int) -> Iterator[Array]:
    """Yield terms that add up to `left @ right`, the largest first.

    All but the last are exact. Each step of `depth` gains `GAIN_PER_SLICE` on float64,
    relative to the largest entries of the row and the column, so callers first bring the
    inner axis to a common scale.
    """
    bits = (53 - (right.hi.shape[-2] - 1).bit_length()) // 2
    left_slices, left_rests = _slices(left, -1, bits, depth)
    right_slices, right_rests = _slices(right, -2, bits, depth)
    for level in range(depth):
        for i in range(level + 1):
            yield left_slices[i] @ right_slices[level - i]
    tail = left_rests[-1] @ right.hi
    for piece, rest in zip(left_slices, reversed(right_rests), strict=True):
        tail += piece @ rest
    yield tail


def _slices(
    values: Array | DoubleDouble, axis: int, bits: int, depth: int
) -> tuple[list[Array], list[Array]]:
    """Cut off `depth` leading slices of `bits` bits; return them and what each leaves."""
    rest = values.hi if isinstance(values, DoubleDouble) else values
    largest = np.abs(rest).max(axis=axis, keepdims=True)
    # Adding this constant pushes every bit below the slice out of the significand.
    rounder = power_of_two_above(largest) * (1.5 * 2.0 ** (52 - bits))
    slices, rests = [], []
    for _ in range(depth):
        piece = rest + rounder
        piece -= rounder
        rest = rest - piece
        rounder *= 2.0**-bits
        slices.append(piece)
        rests.append(rest + values.lo if isinstance(values, DoubleDouble) else rest)
    return slices, rests


def _normalised(large: Array, small: Array) -> DoubleDouble:
    total = large + small
    return DoubleDouble(total, small - (total - large))


def _halves(values: Array) -> tuple[Array, Array]:
    spread = values * (2.0**27 + 1)
    leading = spread - (spread - values)
    return leading, values - leading
