"""Shifted, weighted blocks of rows and their float64 inner products, dense or sparse."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from sweepreg._numerics import Array, inner_products, panels, row_squares
from sweepreg._reduce.gram import Basis, Gram
from sweepreg._reduce.rows import Rows
from sweepreg._reduce.tables import DenseTable, Scratch, csr_view, row_blocks


def block_type(rows: Rows) -> type["DenseBlock | SparseBlock"]:
    """Return the kind of block in which these rows are multiplied."""
    return SparseBlock if rows.X.prefers_sparse else DenseBlock


class DenseBlock:
    """Some rows of `[1 X Y]`, shifted and weighted, as one array."""

    def __init__(self, rows: Rows, index: slice, shift: Array, scratch: Scratch) -> None:
        self.values = rows.weigh(rows.block(index, shift, scratch), index)
        self._n_design = rows.layout.n_design

    @staticmethod
    def cut(rows: Rows) -> list[slice]:
        """Cut the rows into blocks of this kind."""
        return rows.blocks()

    @staticmethod
    def width(rows: Rows) -> int:
        """Return how many values a block of this kind holds for each row."""
        return rows.layout.width

    def gram(self) -> Gram[Array]:
        values = self.values
        n_design = self._n_design
        if values.shape[1] <= 2 * n_design:
            full = inner_products(values, values)
            return Gram(full[:n_design], full.diagonal()[n_design:].copy())
        products = inner_products(values[:, :n_design], values)
        return Gram(products, row_squares(values[:, n_design:].T))

    def residuals(self, basis: Basis) -> Array:
        """Return the columns that `basis` replaces."""
        return basis.residuals(self.values)

    def inner(self, vectors: Array) -> Array:
        """Return the design's inner products with these columns."""
        # A few targets are cheaper to take along than to cut off, which can take a copy.
        are_few = 4 * self.values.shape[1] <= 5 * self._n_design
        columns = self.values if are_few else self.values[:, : self._n_design]
        return inner_products(columns, vectors)[: self._n_design]


class SparseBlock:
    """The same as a sparse part and a dense one.

    The dense part has the constant, the targets, a coded table's plain numbers, and features with
    a shift. The sparse part's entries in those columns, or past the last column, are ignored.
    """

    def __init__(self, rows: Rows, index: slice, shift: Array, scratch: Scratch) -> None:
        self._layout = layout = rows.layout
        X = rows.X[index]
        matrix, numbers = X.sparse_part()
        is_dense = shift[layout.features] != 0
        is_dense[numbers] = True
        self._dense_features = np.flatnonzero(is_dense)
        self._dense_columns = layout.columns_with(self._dense_features)
        self._n_dense = len(self._dense_features) + 1
        held = (
            X[:, self._dense_features] if is_dense.any() else DenseTable(np.empty((X.shape[0], 0)))
        )
        part = replace(rows, X=held, Y=rows.Y[index])
        self._dense = rows.weigh(
            part.block(slice(None), shift[self._dense_columns], scratch), index
        )
        values = matrix.data.astype(np.float64, copy=False)
        self._is_weighted = rows.weights is not None
        if (roots := rows.root_weights(index)) is not None:
            values = values * np.repeat(roots, np.diff(matrix.indptr))
        if values is not matrix.data:
            matrix = csr_view(values, matrix.indices, matrix.indptr, matrix.shape[1])
        self._sparse = matrix

    @staticmethod
    def cut(rows: Rows) -> list[slice]:
        # Each block's product is made dense, which only tall blocks amortise.
        return row_blocks(len(rows), SparseBlock.width(rows), max(96 * rows.layout.n_design, 8192))

    @staticmethod
    def width(rows: Rows) -> int:
        return rows.X.entries_per_row + rows.layout.n_targets + 1

    def gram(self) -> Gram[Array]:
        layout = self._layout
        n_dense = self._n_dense
        X = self._sparse
        first = layout.features.start
        # The extra row is for the code that stands for no column.
        products = np.zeros((layout.n_design + 1, layout.width))
        cells = products.reshape(-1)[first * (layout.width + 1) :]
        all_ones = not self._is_weighted and bool((X.data == 1).all())
        for columns, values in self._by_length(all_ones):
            _add_pairs(cells, layout.width, columns, values)
        products = products[:-1]
        square = products[:, : layout.n_design]
        square += square.T.copy()
        features = first + np.arange(layout.n_features)
        across = self.inner(self._dense)
        if all_ones:  # which are their own squares
            squares = across[features, self._dense_columns.searchsorted(layout.constant)]
        else:
            squares = np.bincount(X.indices, X.data**2, X.shape[1])
        products[features, features] += squares[: layout.n_features]
        products[:, self._dense_columns] = across
        products[self._dense_columns[:n_dense], : layout.n_design] = across[:, :n_dense].T
        return Gram(products, row_squares(self._dense[:, n_dense:].T))

    def residuals(self, basis: Basis) -> Array:
        n_dense = self._n_dense
        combinations = basis.combinations().T
        multiples = np.zeros((self._sparse.shape[1], combinations.shape[1]))
        multiples[: self._layout.n_features] = combinations[self._layout.features]
        multiples[self._dense_features] = 0.0
        residuals: Array = self._sparse @ multiples
        residuals += self._dense[:, :n_dense] @ combinations[self._dense_columns[:n_dense]]
        residuals[:, len(basis.changed) :] += self._dense[:, n_dense:]
        return residuals

    def inner(self, vectors: Array) -> Array:
        layout = self._layout
        products = np.empty((layout.n_design, vectors.shape[1]))
        transposed = _transposed(self._sparse)
        if vectors.shape[1] == 2:  # SciPy is quicker with them in turn
            across = np.column_stack([transposed @ vector for vector in vectors.T])
        else:
            across = transposed @ vectors
        products[layout.features] = across[: layout.n_features]
        products[self._dense_columns[: self._n_dense]] = self._dense[:, : self._n_dense].T @ vectors
        return products

    def _by_length(self, all_ones: bool) -> Iterator[tuple[Array, Array | None]]:
        """Yield the columns and values of all rows of one length, in arrays of entries by rows."""
        X = self._sparse
        lengths = np.diff(X.indptr)
        if (lengths == lengths[0]).all():
            shape = len(lengths), lengths[0]
            yield X.indices.reshape(shape).T, None if all_ones else X.data.reshape(shape).T.copy()
            return
        for length in np.flatnonzero(np.bincount(lengths)[2:]) + 2:
            entries = X.indptr[:-1][lengths == length] + np.arange(length)[:, None]
            yield X.indices.take(entries), None if all_ones else X.data.take(entries)


def _transposed(matrix: sparse.csr_array) -> sparse.csc_array:
    """Return the transpose. SciPy's own would copy a block that is a view."""
    transposed = sparse.csc_array(matrix.shape[::-1])
    transposed.data = matrix.data
    transposed.indices = matrix.indices
    transposed.indptr = matrix.indptr
    return transposed


def _add_pairs(cells: Array, width: int, columns: Array, values: Array | None) -> None:
    """Add the product of each pair of a row's entries to one of its two cells in a flat matrix.

    SciPy's sparse product visits each pair four times.
    """
    columns = columns.astype(np.intp, order="C")
    for i in range(1, len(columns)):
        starts = columns[i] * width
        for earlier in panels(i, len(starts)):
            terms = 1.0 if values is None else (values[earlier] * values[i]).ravel()
            np.add.at(cells, (starts + columns[earlier]).ravel(), terms)
