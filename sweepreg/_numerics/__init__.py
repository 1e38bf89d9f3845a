"""Arithmetic that knows nothing of regression."""

from sweepreg._numerics.arrays import (
    EPSILON,
    PANEL_CELLS,
    Array,
    Indices,
    Mask,
    Matrix,
    filled,
    inner_products,
    is_whole,
    mask_of,
    panels,
    power_of_two_above,
    ratio,
    reciprocal,
    row_squares,
)
from sweepreg._numerics.caching import cached_property
from sweepreg._numerics.double_double import (
    FULL_DEPTH,
    DoubleDouble,
    Sliced,
    compensated_sum,
    product_terms,
    product_tiles,
    slice_bits,
    two_sum,
)
from sweepreg._numerics.lapack import (
    cholesky,
    count_positive_pivots,
    invert_lower,
    multiply_lower,
    pivoted_cholesky,
    pivoted_qr,
    shortest_by_qr,
    solve_lower,
)
from sweepreg._numerics.threads import one_blas_thread, sum_over
