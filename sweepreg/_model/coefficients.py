"""Coefficients, and the one function that makes predictions of them."""

import math
from typing import Any, NamedTuple

import numpy as np

from sweepreg._formula import ModelMatrix
from sweepreg._numerics import Array, sum_over
from sweepreg._reduce import Scratch, raise_if_not_finite


class Coefficients(NamedTuple):
    """The coefficients of all candidate columns, in the shapes of `coef_` and `intercept_`."""

    coef: Array
    intercept: Any
    effects: Array | None = None
    """The fixed effects: absorbed levels by targets."""

    def predict(self, matrix: ModelMatrix, dtype: type = np.float64) -> Array:
        """Return the predictions. They are computed in float64, since large terms may cancel."""
        coefs = np.ascontiguousarray(self.coef.T, dtype=np.float64)
        parts: dict[int | None, Array] = {}
        scratch = Scratch()

        def multiply(index: slice) -> float:
            product = matrix.table.multiply_rows(index, coefs, scratch)
            product += self.intercept
            if self.effects is not None and matrix.groups is not None:
                product += matrix.groups.indicators(index) @ self.effects
            parts[index.start] = product.astype(dtype, copy=False)
            return float(product.sum())

        blocks = matrix.table.product_blocks()
        if not math.isfinite(sum_over(multiply, blocks, None)):
            raise_if_not_finite(matrix.with_zero_targets())
        ordered = [parts[block.start] for block in blocks]
        return ordered[0] if len(ordered) == 1 else np.concatenate(ordered)
