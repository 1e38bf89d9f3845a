"""The fitted values of new rows, and their variances."""

import numpy as np
from scipy import sparse

from sweepreg._inference.covariance import Covariance
from sweepreg._inference.observations import blocks_of
from sweepreg._inference.row_forms import RowForms
from sweepreg._model import Fit, WithinRows
from sweepreg._numerics import EPSILON, Array, cached_property, row_squares
from sweepreg._numerics.tolerances import RESOLUTION, RESOLVED
from sweepreg._reduce import Rows, row_blocks
from sweepreg._solve import Solution


def fitted_with_variances(
    fit: Fit, rows: Rows, target: int, covariance: Covariance
) -> tuple[Array, Array]:
    """Return both for rows whose targets are zero, with the aliased columns dropped."""
    solution = fit.solution
    fitted = np.empty(len(rows))
    variances = np.empty(len(rows))
    of_sparse = _SparseVariances(solution, covariance)
    for index in blocks_of(len(rows), fit, rows):
        design, residuals = solution.rebase(rows, index)
        fitted[index] = -residuals[:, target]
        # Only many rows repay taking the covariance to the basis.
        if isinstance(design, np.ndarray) or len(rows) < solution.rank:
            variances[index] = covariance.variances(solution.whiten(design))
        else:
            variances[index] = of_sparse(design)
    if isinstance(rows, WithinRows):
        variances += covariance.sigma2 * rows.absorbed_variances
    return fitted, variances


class _SparseVariances:
    """Settles the rows that are clear, and leaves the others to `Covariance.variances`."""

    def __init__(self, solution: Solution, covariance: Covariance) -> None:
        self._solution = solution
        self._covariance = covariance
        self._plain = RowForms(solution)
        self._robust = RowForms(solution, covariance.matrix)

    def __call__(self, design: sparse.csr_array) -> Array:
        covariance = self._covariance
        squares, least = self._plain.at(design)
        self._plain.redo(squares, design, squares < least, row_squares)
        classical = covariance.sigma2 * squares
        if covariance.matrix is None:
            return classical
        variances, least = self._robust.at(design)
        terms = (abs(design) @ self._scales) ** 2
        least = np.max([least, RESOLUTION * terms, RESOLVED**2 * classical], axis=0)
        if count := self._unknown.shape[1]:
            for index in row_blocks(len(squares), count, fewest_rows=256):
                rests = row_squares(design[index] @ self._unknown) > EPSILON * squares[index]
                variances[index][rests] = np.nan
        self._robust.redo(variances, design, variances < least, covariance.variances)
        return variances

    @cached_property
    def _scales(self) -> Array:
        """For each column of the basis, the most that it adds to the root of a variance's terms."""
        return np.asarray(self._covariance.scales @ np.abs(self._solution.whitener))

    @cached_property
    def _unknown(self) -> Array:
        if (unknown := self._covariance.unknown) is None:
            return np.empty((0, 0))
        return np.asarray(self._solution.whitener.T @ unknown.T)
