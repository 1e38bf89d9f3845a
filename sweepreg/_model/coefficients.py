"""Coefficients, and the one function that makes predictions of them."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sweepreg._formula import ModelMatrix
from sweepreg._numerics import Array, sum_over
from sweepreg._reduce import CodedTable, Scratch, raise_if_not_finite, row_blocks

_BLOCK_CELLS = 2**19


class Coefficients(NamedTuple):
    """Of all the candidate columns, in the shapes of `coef_` and `intercept_`."""

    coef: Array
    intercept: Any
    effects: Array | None = None
    """Of the absorbed levels, with the targets last."""

    def predict(self, matrix: ModelMatrix, dtype: type = np.float64) -> Array:
        """Return the predictions. They are computed in float64, since large terms may cancel."""
        X: Any = matrix.table
        coefs = np.ascontiguousarray(self.coef.T, dtype=np.float64)
        # BLAS may skip a column whose coefficient is 0, and with it any NaN there.
        is_coded = isinstance(X, CodedTable)
        are_all_used = is_coded or np.count_nonzero(coefs) == coefs.size
        unused = () if are_all_used else np.flatnonzero(~np.atleast_2d(self.coef).any(axis=0))
        at_once = sparse.issparse(X) or (isinstance(X, np.ndarray) and X.dtype == np.float64)
        parts = {}
        scratch = Scratch()

        def multiply(index: slice) -> float:
            block = X if at_once else scratch.widened(X[index])
            product = block @ coefs
            product += self.intercept
            if self.effects is not None and matrix.groups is not None:
                product += matrix.groups.indicators(index) @ self.effects
            parts[index.start] = product.astype(dtype, copy=False)
            return float(product.sum() + (block[:, unused].sum() if len(unused) else 0))

        n_rows, width = X.shape
        blocks = [slice(0, n_rows)]
        if not at_once:
            width = X.nnz // max(n_rows, 1) if is_coded else width
            blocks = row_blocks(n_rows, width, _BLOCK_CELLS // max(width, 1))
        if not np.isfinite(sum_over(multiply, blocks, None)):
            raise_if_not_finite(matrix.with_zero_targets())
        return parts[0] if at_once else np.concatenate([parts[block.start] for block in blocks])
