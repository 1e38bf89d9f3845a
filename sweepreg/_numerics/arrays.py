"""Names for the arrays that the package passes around, and small operations on them."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Matrix: TypeAlias = Array | sparse.csr_array

EPSILON = float(np.finfo(np.float64).eps)
PANEL_CELLS = 2**15
"""The size of a temporary array that stays in cache."""
# NumPy's `@` holds the GIL if its result has at most this many cells.
_MOST_CELLS_UNDER_GIL = 500


def row_squares(vectors: Array) -> Array:
    """Sum the squares along the last axis, without a temporary."""
    squares: Array = np.einsum("...i,...i->...", vectors, vectors)
    return squares


def inner_products(left: Array, right: Array) -> Array:
    """Return `left.T @ right`, and let other threads run meanwhile.

    `@` keeps the GIL if the result is small, however long the columns are. `dot` never does, but
    copies a factor that is not contiguous.
    """
    is_small = left.shape[1] * right.shape[1] <= _MOST_CELLS_UNDER_GIL
    products: Array = left.T.dot(right) if is_small else left.T @ right
    return products


def reciprocal(values: Array, where: Mask) -> Array:
    """Return 1 / values where the mask is true, and 0 elsewhere."""
    inverse: Array = np.divide(1.0, values, out=np.zeros(values.shape), where=where)
    return inverse


def ratio(numerator: Array | float, denominator: Array | float) -> Array:
    """Divide without warnings: in degenerate fits, infinity and NaN are the right answers."""
    with np.errstate(divide="ignore", invalid="ignore"):
        quotient: Array = np.divide(numerator, denominator)
    return quotient


def power_of_two_above(values: Array) -> Array:
    """Return the next power of two, a scale that divides without rounding; 1 for a value of 0."""
    powers: Array = np.ldexp(1.0, np.frexp(values)[1])
    return powers


def filled(shape: int | tuple[int, ...], value: float) -> Array:
    """Do what `np.full` does for float64, in a third of the time."""
    array = np.empty(shape)
    array.fill(value)
    return array


def mask_of(indices: Indices | int, count: int) -> Mask:
    mask = np.zeros(count, dtype=bool)
    mask[indices] = True
    return mask


def is_whole(values: Array) -> Mask:
    whole: Mask = np.rint(values) == values
    return whole


def panels(count: int, width: int, n_panels: int = 16) -> list[slice]:
    """Cut `count` rows of `width` cells into panels, if together they are large."""
    if count * width <= PANEL_CELLS:
        return [slice(0, count)]
    length = max(-(-count // n_panels), PANEL_CELLS // max(width, 1), 1)
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]
