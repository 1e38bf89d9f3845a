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

    def __iadd__(self, other: Gram[Matrix]) -> Gram[Matrix]:
        self.products += other.products
        self.target_squares += other.target_squares
        return self


def extended_gram(block: DoubleDouble, n_design: int) -> Gram[DoubleDouble]:
    products = DoubleDouble(np.empty((n_design, block.hi.shape[1])))
    for rows, columns, tile in product_tiles(block.T[:n_design], block):
        products[rows, columns] = tile
    squares = block.T[n_design:, None] @ block.T[n_design:, :, None]
    return Gram(products, squares[:, 0, 0])


def rounded(gram: Gram[DoubleDouble]) -> Gram[Array]:
    return Gram(gram.products.hi, gram.target_squares.hi)


def diagonal(gram: Gram[Array]) -> Array:
    return np.asarray(np.abs(np.concatenate([gram.products.diagonal(), gram.target_squares])))
