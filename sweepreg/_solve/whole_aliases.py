"""A short cut for dummy traps and duplicates, which are most of the aliases in practice.

Their coefficients are whole numbers, so their residuals are exactly zero even in float64.
Checking that takes no second sweep, and at most one thin product with the rows as they lie.
"""

import numpy as np
from scipy import sparse

from sweepreg._numerics import EPSILON, Array, Indices, panels, sum_over
from sweepreg._numerics.tolerances import ERROR_BUDGET
from sweepreg._reduce import Basis, CrossProducts, Rows, block_type, row_blocks
from sweepreg._solve.error_bounds import PIVOT_ERROR
from sweepreg._solve.factorization import Factorization


def snap_to_whole(coefs: Array, columns: Indices, first: Factorization) -> None:
    """Round these columns' coefficients in place, wherever that is within a sweep's error."""
    norms = np.sqrt(first.gram.products.diagonal())
    for rows in panels(len(columns), coefs.shape[1]):
        whole = np.rint(coefs[rows])
        errors = 5 * ERROR_BUDGET * np.sqrt(first.magnitudes[columns[rows], None])
        np.copyto(coefs[rows], whole, where=np.abs(coefs[rows] - whole) * norms <= errors)


def confirm_whole_aliases(rows: Rows, plain: CrossProducts, first: Factorization) -> Basis | None:
    """If the columns that vanished in the first sweep are all such aliases, return their fits."""
    layout = rows.layout
    columns = first.others[: -layout.n_targets]
    columns = columns[first.pivots[columns] < PIVOT_ERROR * first.magnitudes[columns]]
    if not len(columns):
        return None
    coefs = np.zeros((len(columns) + layout.n_targets, layout.n_design))
    coefs[: len(columns), first.kept] = first.fits[first.others.searchsorted(columns)]
    snap_to_whole(coefs, columns, first)
    aliases = Basis(columns, coefs, plain.moments.shift)
    if not aliases.exact_in_float64(plain.moments.epsilon).all():
        return None

    equations = aliases.combinations()[: len(columns)]
    if _sums_are_exact(rows, plain, equations):
        return None if (equations @ plain.gram.products[:, : layout.n_design]).any() else aliases
    constants = equations @ plain.moments.shift[: layout.n_design] - equations[:, layout.constant]
    multiples = np.ascontiguousarray(equations[:, layout.features].T)

    def count_exceptions(index: slice) -> int:
        return int(np.count_nonzero(rows.features(index) @ multiples != constants))

    blocks = row_blocks(len(rows), block_type(rows).width(rows) + len(columns), fewest_rows=256)
    return None if sum_over(count_exceptions, blocks, rows.n_jobs) else aliases


def _sums_are_exact(rows: Rows, plain: CrossProducts, equations: Array) -> bool:
    """Tell whether the cross-products, and these whole multiples of them, are free of rounding.

    Only of sparse rows is that quicker to find out than the answer itself.
    """
    if rows.weights is not None or not isinstance(rows.X, sparse.csr_array):
        return False
    design = slice(rows.layout.n_design)
    norms = plain.moments.norms[design]
    largest_sum = max((np.abs(equations) @ norms).max(), norms.max()) * norms.max()
    values = rows.X.data
    parts = [plain.moments.shift[design], *(values[part] for part in row_blocks(len(values), 1))]
    return largest_sum * EPSILON < 1 and all((np.rint(part) == part).all() for part in parts)
