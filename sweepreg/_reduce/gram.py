"""Gram matrices: the inner products of columns, in float64 or double-double."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from sweepreg._numerics import Array, DoubleDouble, product_tiles

Matrix = TypeVar("Matrix", Array, DoubleDouble)


@dataclass
class Gram(Generic[Matrix]):
    """Every inner product but those between two targets, which nothing needs."""

    products: Matrix
    """Design columns by all columns."""
    target_squares: Matrix

    def __add__(self, other: Gram[Matrix]) -> Gram[Matrix]:
        return Gram(self.products + other.products, self.target_squares + other.target_squares)

    def __iadd__(self, other: Gram[Matrix]) -> Gram[Matrix]:
        self.products += other.products
        self.target_squares += other.target_squares
        return self


def extended_gram(block: DoubleDouble, n_design: int) -> Gram[DoubleDouble]:
    width = block.hi.shape[1]
    # A few targets are cheaper to take along than to multiply by themselves.
    count = width if width <= 2 * n_design else n_design
    products = DoubleDouble(np.empty((count, width)))
    for rows, columns, tile in product_tiles(block.T[:count], block):
        products[rows, columns] = tile
    if count == width:
        targets = np.arange(n_design, width)
        return Gram(products[:n_design], products[targets, targets])
    return Gram(products, (block.T[n_design:, None] @ block.T[n_design:, :, None])[:, 0, 0])


def rounded(gram: Gram[DoubleDouble]) -> Gram[Array]:
    return Gram(gram.products.hi, gram.target_squares.hi)


def diagonal(gram: Gram[Array]) -> Array:
    return np.asarray(np.abs(np.concatenate([gram.products.diagonal(), gram.target_squares])))
