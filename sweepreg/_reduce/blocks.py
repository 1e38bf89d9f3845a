"""Shifted, weighted blocks of rows and their float64 inner products, dense or sparse."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from sweepreg._numerics import Array, row_squares
from sweepreg._reduce.basis import Basis
from sweepreg._reduce.gram import Gram
from sweepreg._reduce.rows import Rows, Scratch, row_blocks

# With more non-zeros than this share, BLAS on dense blocks beats sparse products.
_DENSE_SHARE = 0.07


class DenseBlock:
    def __init__(self, rows: Rows, index: slice, shift: Array, scratch: Scratch) -> None:
        self._values = rows.weigh(rows.block(index, shift, scratch), index)
        self._n_design = rows.layout.n_design

    @staticmethod
    def cut(rows: Rows) -> list[slice]:
        return rows.blocks()

    @staticmethod
    def width(rows: Rows) -> int:
        return rows.layout.width

    def gram(self) -> Gram[Array]:
        values = self._values
        n_design = self._n_design
        if values.shape[1] <= 2 * n_design:
            full = values.T @ values
            return Gram(full[:n_design], full.diagonal()[n_design:].copy())
        return Gram(values[:, :n_design].T @ values, row_squares(values[:, n_design:].T))

    def residuals(self, basis: Basis) -> Array:
        return basis.residuals(self._values)

    def inner(self, vectors: Array) -> Array:
        """Return the design's inner products with these columns."""
        return self._values[:, : self._n_design].T @ vectors


class SparseBlock:
    """The constant, the targets and the features with a shift are held apart, as dense."""

    def __init__(self, rows: Rows, index: slice, shift: Array, scratch: Scratch) -> None:
        self._layout = layout = rows.layout
        X = rows.features(index)
        shifted = np.flatnonzero(shift[layout.features])
        self._apart = layout.columns_with(shifted)
        apart = replace(rows, X=X[:, shifted] if len(shifted) else np.empty((X.shape[0], 0)))
        self._dense = replace(apart, Y=rows.Y[index]).block(
            slice(None), shift[self._apart], scratch
        )
        rows.weigh(self._dense, index)
        values = X.data.astype(np.float64, copy=False)
        roots = rows.root_weights(index)
        if len(shifted):
            values = values * (shift[layout.features] == 0)[X.indices]
        if roots is not None:
            values = values * np.repeat(roots, np.diff(X.indptr))
        self._sparse = X
        X.data = values
        self._n_apart = len(shifted) + 1

    @staticmethod
    def cut(rows: Rows) -> list[slice]:
        # Each block's product is made dense, which only many rows repay.
        return row_blocks(len(rows), SparseBlock.width(rows), max(96 * rows.layout.n_design, 8192))

    @staticmethod
    def width(rows: Rows) -> int:
        return int(rows.X.nnz) // len(rows) + rows.layout.n_targets + 1  # type: ignore[attr-defined]

    def gram(self) -> Gram[Array]:
        layout = self._layout
        n_apart = self._n_apart
        products = np.zeros((layout.n_design, layout.width))
        _add_pairs(products, self._sparse, layout.features.start)
        products[:, self._apart] = across = self.inner(self._dense)
        products[self._apart[:n_apart], : layout.n_design] = across[:, :n_apart].T
        return Gram(products, row_squares(self._dense[:, n_apart:].T))

    def residuals(self, basis: Basis) -> Array:
        n_apart = self._n_apart
        combinations = basis.combinations().T
        residuals: Array = self._sparse @ np.ascontiguousarray(combinations[self._layout.features])
        residuals += self._dense[:, :n_apart] @ combinations[self._apart[:n_apart]]
        residuals[:, len(basis.changed) :] += self._dense[:, n_apart:]
        return residuals

    def inner(self, vectors: Array) -> Array:
        products = np.empty((self._layout.n_design, vectors.shape[1]))
        products[self._layout.features] = self._sparse.T @ vectors
        products[self._apart[: self._n_apart]] = self._dense[:, : self._n_apart].T @ vectors
        return products


def _add_pairs(products: Array, X: Any, first: int) -> None:
    """Add X'X to `products`, from row and column `first` on.

    SciPy's sparse product visits each pair of a row's entries four times. This visits it
    once, for all rows of one length at a time.
    """
    width = products.shape[1]
    cells = products.reshape(-1)[first * (width + 1) :]
    lengths = np.diff(X.indptr)
    all_ones = bool((X.data == 1).all())
    for length in np.flatnonzero(np.bincount(lengths)[2:]) + 2:
        entries = X.indptr[:-1][lengths == length] + np.arange(length)[:, None]
        columns = X.indices.take(entries).astype(np.intp)
        values = None if all_ones else X.data.take(entries)
        starts = columns * width
        for i in range(1, length):
            terms = 1.0 if values is None else (values[:i] * values[i]).ravel()
            np.add.at(cells, (starts[:i] + columns[i]).ravel(), terms)
    square = products[:, : len(products)]
    square += square.T.copy()
    features = first + np.arange(X.shape[1])
    products[features, features] += np.bincount(
        X.indices, None if all_ones else X.data**2, X.shape[1]
    )


def block_type(rows: Rows) -> type[DenseBlock | SparseBlock]:
    X = rows.X
    if isinstance(X, sparse.csr_array) and X.nnz < _DENSE_SHARE * X.shape[0] * X.shape[1]:
        return SparseBlock
    return DenseBlock
