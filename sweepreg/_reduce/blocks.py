"""Shifted, weighted blocks of rows and their float64 inner products, dense or sparse."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from sweepreg._numerics import Array, inner_products, panels, row_squares
from sweepreg._reduce.gram import Basis, Gram
from sweepreg._reduce.rows import Rows, Scratch, row_blocks
from sweepreg._reduce.tables import CodedTable

# With more non-zeros than this share, BLAS on dense blocks beats sparse products.
_DENSE_SHARE = 0.07
# Below this, the second pass that sparse sums need costs more than the dummies do.
_FEWEST_CODED_CELLS = 2**17


class DenseBlock:
    def __init__(self, rows: Rows, index: slice, shift: Array, scratch: Scratch) -> None:
        self.values = rows.weigh(rows.block(index, shift, scratch), index)
        self._n_design = rows.layout.n_design

    @staticmethod
    def cut(rows: Rows) -> list[slice]:
        return rows.blocks()

    @staticmethod
    def width(rows: Rows) -> int:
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
        return basis.residuals(self.values)

    def inner(self, vectors: Array) -> Array:
        """Return the design's inner products with these columns."""
        # A few targets are cheaper to take along than to cut off, which can take a copy.
        are_few = 4 * self.values.shape[1] <= 5 * self._n_design
        columns = self.values if are_few else self.values[:, : self._n_design]
        return inner_products(columns, vectors)[: self._n_design]


class SparseBlock:
    """The constant, the targets, plain numbers and features with a shift are held apart, as dense.

    What the sparse part says of those columns, or of a code for no column, is never used.
    """

    def __init__(self, rows: Rows, index: slice, shift: Array, scratch: Scratch) -> None:
        self._layout = layout = rows.layout
        X = rows.features(index)
        is_apart = shift[layout.features] != 0
        if isinstance(X, CodedTable):
            is_apart[X.number_columns] = True
        self._features_apart = np.flatnonzero(is_apart)
        self._apart = layout.columns_with(self._features_apart)
        self._n_apart = len(self._features_apart) + 1
        held = X[:, self._features_apart] if is_apart.any() else np.empty((X.shape[0], 0))
        apart = replace(rows, X=held, Y=rows.Y[index])
        self._dense = rows.weigh(apart.block(slice(None), shift[self._apart], scratch), index)
        self._sparse = X.strips() if isinstance(X, CodedTable) else X
        values = self._sparse.data.astype(np.float64, copy=False)
        self._is_weighted = rows.weights is not None
        if (roots := rows.root_weights(index)) is not None:
            values = values * np.repeat(roots, np.diff(self._sparse.indptr))
        self._sparse.data = values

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
            squares = across[features, self._apart.searchsorted(layout.constant)]
        else:
            squares = np.bincount(X.indices, X.data**2, X.shape[1])
        products[features, features] += squares[: layout.n_features]
        products[:, self._apart] = across
        products[self._apart[:n_apart], : layout.n_design] = across[:, :n_apart].T
        return Gram(products, row_squares(self._dense[:, n_apart:].T))

    def residuals(self, basis: Basis) -> Array:
        n_apart = self._n_apart
        combinations = basis.combinations().T
        multiples = np.zeros((self._sparse.shape[1], combinations.shape[1]))
        multiples[: self._layout.n_features] = combinations[self._layout.features]
        multiples[self._features_apart] = 0.0
        residuals: Array = self._sparse @ multiples
        residuals += self._dense[:, :n_apart] @ combinations[self._apart[:n_apart]]
        residuals[:, len(basis.changed) :] += self._dense[:, n_apart:]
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
        products[self._apart[: self._n_apart]] = self._dense[:, : self._n_apart].T @ vectors
        return products

    def _by_length(self, all_ones: bool) -> Iterator[tuple[Array, Array | None]]:
        """Yield the columns and values of all rows with as many entries, as entries by rows."""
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


def block_type(rows: Rows) -> type[DenseBlock | SparseBlock]:
    X = rows.X
    if isinstance(X, CodedTable):
        n_rows, width = X.shape
        n_numbers = len(X.number_columns)
        # Codes cost a step for each pair of strips, and dense blocks some for each dummy.
        is_cheaper = X.codes.shape[1] ** 2 + n_numbers < 2 * (width - n_numbers)
        is_large = n_rows * width > _FEWEST_CODED_CELLS
        return SparseBlock if is_cheaper and is_large and X.blends is None else DenseBlock
    if isinstance(X, sparse.csr_array) and X.nnz < _DENSE_SHARE * X.shape[0] * X.shape[1]:
        return SparseBlock
    return DenseBlock
