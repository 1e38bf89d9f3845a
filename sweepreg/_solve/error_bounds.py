"""How many digits a factorization has lost, and how finely its residuals must be measured.

A residual is a sum of terms, each a column times its coefficient. The rounding error of its
sum of squares is about epsilon times its *magnitude*, the sum of the terms' squares. So
`magnitude / pivot` is the growth of that error (Higham, 2002, chapter 10).
"""

import numpy as np

from sweepreg._numerics import EPSILON, FULL_DEPTH, Indices, Mask, mask_of, slice_bits
from sweepreg._numerics.tolerances import ERROR_BUDGET, RESOLUTION, RESOLVED
from sweepreg._reduce import Basis, CrossProducts
from sweepreg._solve.factorization import Factorization
from sweepreg._solve.noise import Noise

# A pivot's rounding error is at most this share of its magnitude.
PIVOT_ERROR = 16 * EPSILON
# Over this many cells, even a pass wholly in double-double costs next to nothing.
TINY_DATA = 2_000


def error_budget(products: CrossProducts) -> float:
    is_tiny = products.n_rows * products.layout.width <= TINY_DATA
    return 5 * RESOLUTION if is_tiny else ERROR_BUDGET


def lost_digits(
    products: CrossProducts, current: Factorization, noise: Noise, budget: float
) -> Mask:
    """Tell which columns have a pivot whose error is over the budget, and can be made smaller."""
    inexact: Mask = current.magnitudes > budget / EPSILON * current.pivots
    if current.basis is not None and np.count_nonzero(inexact):
        columns = inexact.nonzero()[0]
        magnitudes = current.magnitudes[columns]
        floors = current.noise_of(columns, noise.rounding)
        is_zero = current.pivots[columns] + PIVOT_ERROR * magnitudes <= floors**2
        # Float64 coefficients leave RESOLUTION, and a zero needs only double-double's digits.
        attainable = np.where(is_zero, 4 * EPSILON, RESOLUTION**2)
        original = current.noise_of(columns, products.moments.norms) ** 2
        inexact[columns] = magnitudes > attainable * original
    return inexact


def rounding_shows(products: CrossProducts, current: Factorization, cancellation: float) -> bool:
    """Tell whether the rows are so many that rounding shows beside the standard errors."""
    targets = products.layout.targets
    allowed = (7 * ERROR_BUDGET / EPSILON / cancellation) ** 2 / products.n_rows
    growth = current.growth * current.magnitudes[targets]
    return bool(np.count_nonzero(growth > allowed * current.pivots[targets]))


def depths_needed(
    products: CrossProducts, current: Factorization, basis: Basis, noise: Noise
) -> Indices:
    """Tell how many error-free slices keep each replaced column's residual within budget."""
    layout = products.layout
    columns = basis.columns
    pivots = current.pivots[columns]
    excess = EPSILON / error_budget(products)
    is_target = columns >= layout.n_design
    magnitudes = current.noise_of(columns, products.moments.norms) ** 2
    coarse = excess**2 * magnitudes > pivots
    if len(basis.changed):
        coarse &= is_target | mask_of(current.kept, layout.width)[columns]
    depths: Indices = coarse.astype(np.intp)
    # More slices are for a residual whose size is known, and which is more than rounding.
    known = (coarse & (pivots > RESOLVED * current.magnitudes[columns])).nonzero()[0]
    if len(known):
        residuals = np.sqrt(pivots[known])
        rounding = np.minimum(
            current.noise_of(columns[known], noise.float64), noise.visible[columns[known]]
        )
        # The slices are cut from the rows as given, so it is their unshifted size that counts.
        raw = current.noise_of(columns[known], products.moments.raw_norms)
        slices = np.ceil(np.log2(excess * raw / residuals) / slice_bits(layout.n_design))
        slices[is_target[known] & (residuals <= rounding)] = 1
        depths[known] = np.minimum(np.maximum(slices, 1), FULL_DEPTH)
    return depths
