"""Quadratic forms in the coordinates of sparse rows, without working those coordinates out."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from sweepreg._inference.quadratic_forms import congruence, sparse_forms
from sweepreg._model import WithinRows
from sweepreg._numerics import EPSILON, Array, Mask, cached_property
from sweepreg._numerics.tolerances import ERROR_BUDGET
from sweepreg._reduce import Rows, row_blocks
from sweepreg._solve import Solution


class RowForms:
    """Holds a matrix, or the identity, in the basis, where a row's form has few terms."""

    def __init__(
        self, solution: Solution, matrix: Array | None = None, rows: Rows | None = None
    ) -> None:
        self._solution = solution
        self._matrix = matrix
        self.absorbed = rows.absorbed_variances if isinstance(rows, WithinRows) else None
        """What absorbed factors add to the form of each of the `rows`."""

    def at(self, design: sparse.csr_array) -> tuple[Array, Array]:
        """Return the forms, and for each the least value that cancellation leaves accurate."""
        terms = (abs(design) @ np.sqrt(np.abs(self._in_basis.diagonal()))) ** 2
        return sparse_forms(design, self._in_basis), EPSILON / ERROR_BUDGET * terms

    def redo(
        self, forms: Array, design: sparse.csr_array, which: Mask, form: Callable[[Array], Array]
    ) -> None:
        """Replace some of the forms by a function of their rows' coordinates."""
        solution = self._solution
        if len(rows := np.flatnonzero(which)):
            for index in row_blocks(len(rows), solution.rank, fewest_rows=256):
                forms[rows[index]] = form(solution.whiten(design[rows[index]]))

    @cached_property
    def _in_basis(self) -> Array:
        return congruence(self._solution.whitener.T, self._matrix)
