"""Tables of numbers behind one interface: dense, sparse, by column, or with dummies as codes.

Callers read a table a block of rows at a time, and never ask which kind it is.
"""

from __future__ import annotations

import math
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from sweepreg._numerics import Array, Indices, Mask, Matrix, is_whole, mask_of

FEWEST_CELLS_TO_CUT = 2**17
"""A smaller table is one block."""
TALL_BLOCK_ROWS = 16_384
"""Blocks of this height amortise a Python loop over their columns."""

# With a larger share of non-zeros, BLAS on dense blocks beats sparse products.
_MAX_SPARSE_DENSITY = 0.07
# Below this, the second pass that sparse sums need costs more than dense dummies do.
_FEWEST_CODED_CELLS = 2**17
# The size of a block that is converted to float64 to be multiplied.
_PRODUCT_CELLS = 2**19


class Table(ABC):
    """A matrix that is only read. `table[rows]` and `table[:, columns]` are tables too."""

    shape: tuple[int, int]
    fewest_rows = 1
    """The height of the shortest block that is read efficiently."""

    def __getitem__(self, index: slice | Indices | tuple[slice, Indices]) -> Table:
        return self.select(index[1]) if isinstance(index, tuple) else self.take(index)

    @abstractmethod
    def take(self, index: slice | Indices) -> Table:
        """Return these rows."""

    @abstractmethod
    def select(self, columns: Indices) -> Table:
        """Return these columns."""

    @abstractmethod
    def toarray(self) -> Array:
        """Return the dense values, which may be the user's own array."""

    def tocsr(self) -> sparse.csr_array:
        return sparse.csr_array(self.toarray())

    def copy_rows(self, index: slice | Indices, shift: Array | None, out: Array) -> None:
        """Write some rows, less `shift`, into `out`."""
        copy_shifted(self.take(index).toarray(), shift, out)

    def is_row_major(self, index: slice | Indices) -> bool:
        """Tell whether `copy_rows` reads these rows in row-major order."""
        return True

    def __abs__(self) -> Table:
        return DenseTable(np.abs(self.toarray()))

    def __matmul__(self, coefs: Array) -> Array:
        product: Array = self.toarray() @ coefs
        return product

    def multiply_rows(self, index: slice, coefs: Array, scratch: Scratch) -> Array:
        """Return `self[index] @ coefs` in float64, where no coefficient of 0 hides a NaN."""
        return self.take(index) @ coefs

    def product_blocks(self) -> list[slice]:
        """Cut the rows into blocks for `multiply_rows`."""
        width = self.entries_per_row
        return row_blocks(self.shape[0], width, _PRODUCT_CELLS // max(width, 1))

    @property
    def entries_per_row(self) -> int:
        """How many values are stored for the average row."""
        return self.shape[1]

    @property
    def prefers_sparse(self) -> bool:
        """Whether its cross-products are quicker in sparse blocks than in dense ones."""
        return False

    def sparse_part(self) -> tuple[sparse.csr_array, Indices]:
        """Return a CSR matrix, perhaps wider than the table, and the columns that it lacks."""
        return self.tocsr(), np.arange(0)

    def is_known_whole(self) -> bool:
        """Tell whether all values are whole numbers, if that takes less than a dense pass."""
        return False

    def find_nan(self) -> tuple[Mask, Indices]:
        """Return which rows hold NaN, and how many each column holds."""
        rows = np.zeros(self.shape[0], dtype=bool)
        counts = np.zeros(self.shape[1], dtype=np.intp)
        for index in row_blocks(*self.shape):
            if (is_nan := np.isnan(self.take(index).toarray())).any():
                rows[index] = is_nan.any(axis=1)
                counts += is_nan.sum(axis=0)
        return rows, counts

    def without_nan(self) -> Table:
        """Return a copy with 0 in place of NaN."""
        values = self.toarray().copy()
        values[np.isnan(values)] = 0
        return DenseTable(values)


class DenseTable(Table):
    """A NumPy array of any numeric dtype and memory order."""

    def __init__(self, values: Array) -> None:
        self._values = values
        self.shape = values.shape

    def take(self, index: slice | Indices) -> Table:
        return DenseTable(self._values[index])

    def select(self, columns: Indices) -> Table:
        return DenseTable(self._values[:, columns])

    def toarray(self) -> Array:
        return self._values

    def is_row_major(self, index: slice | Indices) -> bool:
        # NumPy gathers rows into a row-major copy.
        return not isinstance(index, slice) or _is_row_major(self._values)

    def multiply_rows(self, index: slice, coefs: Array, scratch: Scratch) -> Array:
        block = scratch.as_float64(self._values[index])
        product: Array = block @ coefs
        if np.count_nonzero(coefs) < coefs.size:
            # BLAS may skip a column whose coefficients are 0, and with it any NaN there.
            skipped = block[:, ~coefs.reshape(len(coefs), -1).any(axis=1)]
            if not math.isfinite(skipped.sum()):
                product[~np.isfinite(skipped).all(axis=1)] = np.nan
        return product

    def product_blocks(self) -> list[slice]:
        return [slice(None)] if self._values.dtype == np.float64 else super().product_blocks()


class SparseTable(Table):
    """A CSR matrix."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        self._matrix = matrix
        self.shape = matrix.shape

    def take(self, index: slice | Indices) -> Table:
        """Return these rows. Consecutive ones are a view, where SciPy would copy."""
        matrix = self._matrix
        if not isinstance(index, slice) or index.step is not None:
            return SparseTable(matrix[index])
        start, stop, _ = index.indices(self.shape[0])
        if stop - start == self.shape[0]:
            return self
        pointers = matrix.indptr[start : stop + 1]
        span = slice(pointers[0], pointers[-1])
        view = csr_view(
            matrix.data[span], matrix.indices[span], pointers - span.start, self.shape[1]
        )
        return SparseTable(view)

    def select(self, columns: Indices) -> Table:
        return SparseTable(self._matrix[:, columns])

    def toarray(self) -> Array:
        return self._matrix.toarray()

    def tocsr(self) -> sparse.csr_array:
        return self._matrix

    def __abs__(self) -> Table:
        return SparseTable(abs(self._matrix.copy()))  # SciPy sums duplicates in place

    def __matmul__(self, coefs: Array) -> Array:
        product: Array = self._matrix @ coefs
        return product

    def product_blocks(self) -> list[slice]:
        return [slice(None)]

    @property
    def entries_per_row(self) -> int:
        return self._matrix.nnz // max(self.shape[0], 1)

    @property
    def prefers_sparse(self) -> bool:
        return self._matrix.nnz < _MAX_SPARSE_DENSITY * self.shape[0] * self.shape[1]

    def is_known_whole(self) -> bool:
        values = self._matrix.data
        return all(is_whole(values[part]).all() for part in row_blocks(len(values), 1))

    def find_nan(self) -> tuple[Mask, Indices]:
        matrix = self._matrix
        entries = np.flatnonzero(np.isnan(matrix.data))
        rows = mask_of(matrix.indptr.searchsorted(entries, "right") - 1, self.shape[0])
        return rows, np.bincount(matrix.indices[entries], minlength=self.shape[1])

    def without_nan(self) -> Table:
        matrix = self._matrix.copy()
        matrix.data[np.isnan(matrix.data)] = 0
        return SparseTable(matrix)


class ColumnStore(Table):
    """A table that is held or computed a column at a time, straight into the caller's block."""

    fewest_rows = TALL_BLOCK_ROWS

    @abstractmethod
    def copy_rows(self, index: slice | Indices, shift: Array | None, out: Array) -> None: ...

    def take(self, index: slice | Indices) -> Table:
        count = len(range(self.shape[0])[index] if isinstance(index, slice) else index)
        block = np.empty((count, self.shape[1]), order="F")
        self.copy_rows(index, None, block)
        return DenseTable(block)

    def toarray(self) -> Array:
        return self.take(slice(None)).toarray()

    def is_row_major(self, index: slice | Indices) -> bool:
        return False

    def multiply_rows(self, index: slice, coefs: Array, scratch: Scratch) -> Array:
        return self.take(index).multiply_rows(slice(None), coefs, scratch)


@dataclass(eq=False)
class CodedTable(Table):
    """Plain numbers beside *strips*: sets of columns in which a row has at most one non-zero.

    A factor's dummies are one strip, and so are its products with a number. Holding each row's
    column in each strip is the ELLPACK format of sparse matrices.
    """

    numbers: Table
    """The columns that are in no strip."""
    number_columns: Indices
    codes: Array
    """Rows by strips: the column of the non-zero. The table's width stands for none."""
    values: Array
    """The non-zeros of the last strips. Those of the others are 1."""
    strip_of: Indices
    """Each column's strip, or -1."""
    blends: sparse.csr_array | None = None
    """Each larger code stands for a row of this, such as the average level for an unseen one."""

    def __post_init__(self) -> None:
        self.shape = len(self.codes), len(self.strip_of)

    def take(self, index: slice | Indices) -> Table:
        numbers = self.numbers.take(index)
        return replace(self, numbers=numbers, codes=self.codes[index], values=self.values[index])

    def select(self, columns: Indices) -> Table:
        width = self.shape[1]
        new_codes = np.full(self._n_codes, len(columns), dtype=self.codes.dtype)
        new_codes[columns] = np.arange(len(columns))
        new_codes[width:] += np.arange(self._n_codes - width, dtype=self.codes.dtype)
        stays = np.flatnonzero(new_codes[self.number_columns] < len(columns))
        strips, strip_of = np.unique(np.append(-1, self.strip_of[columns]), return_inverse=True)
        strips = strips[1:]
        valued = strips - (self.codes.shape[1] - self.values.shape[1])
        return CodedTable(
            self.numbers if len(stays) == len(self.number_columns) else self.numbers[:, stays],
            new_codes[self.number_columns[stays]].astype(np.intp),
            new_codes.take(self.codes.take(strips, axis=1)),
            self.values[:, valued[valued >= 0]],
            strip_of[1:] - 1,
            None if self.blends is None else self.blends[:, columns],
        )

    def toarray(self) -> Array:
        n_rows, width = self.shape
        if self._is_all_numbers:
            return self.numbers.toarray()
        cells = np.zeros((n_rows, self._n_codes))
        starts = np.arange(n_rows)[:, None] * self._n_codes
        cells.ravel()[starts + self.codes] = self._entries() if self.values.size else 1.0
        cells[:, self.number_columns] = self.numbers.toarray()
        if self.blends is not None:
            return np.asarray(cells[:, :width] + cells[:, width + 1 :] @ self.blends)
        return cells[:, :width]

    def tocsr(self) -> sparse.csr_array:
        n_rows, width = self.shape
        columns = np.broadcast_to(self.number_columns, (n_rows, len(self.number_columns)))
        codes = np.hstack([columns, self.codes], dtype=self.codes.dtype)
        entries = np.hstack([self.numbers.toarray(), self._entries()])
        whole = csr_of_codes(codes, entries, self._n_codes)
        matrix: sparse.csr_array = whole[:, :width]
        if self.blends is not None:
            matrix = matrix + whole[:, width + 1 :] @ self.blends
        matrix.sort_indices()
        return matrix

    def is_row_major(self, index: slice | Indices) -> bool:
        return not self._is_all_numbers or self.numbers.is_row_major(index)

    def __abs__(self) -> Table:
        blends = None if self.blends is None else abs(self.blends)
        return replace(self, numbers=abs(self.numbers), values=np.abs(self.values), blends=blends)

    def __matmul__(self, coefs: Array) -> Array:
        blended = [] if self.blends is None else [self.blends @ coefs]
        by_code = np.concatenate([coefs, np.zeros((1, *coefs.shape[1:])), *blended])
        product: Array = self.sparse_part()[0] @ by_code
        product += self.numbers @ coefs[self.number_columns]
        return product

    @property
    def entries_per_row(self) -> int:
        return int(self.codes.shape[1]) + len(self.number_columns)

    @property
    def prefers_sparse(self) -> bool:
        n_rows, width = self.shape
        n_numbers = len(self.number_columns)
        # Codes cost a step for each pair of strips, and dense blocks some for each dummy.
        is_cheaper = self.codes.shape[1] ** 2 + n_numbers < 2 * (width - n_numbers)
        return is_cheaper and n_rows * width > _FEWEST_CODED_CELLS and self.blends is None

    def sparse_part(self) -> tuple[sparse.csr_array, Indices]:
        """Return the strips, with a column for each code, and the columns of plain numbers."""
        return csr_of_codes(self.codes, self._entries(), self._n_codes), self.number_columns

    @property
    def _is_all_numbers(self) -> bool:
        return np.array_equal(self.number_columns, np.arange(self.shape[1]))

    def _entries(self) -> Array:
        """Return the non-zeros of all the strips."""
        entries = np.ones(self.codes.shape)
        entries[:, self.codes.shape[1] - self.values.shape[1] :] = self.values
        return entries

    @property
    def _n_codes(self) -> int:
        return self.shape[1] + 1 + (0 if self.blends is None else len(self.blends.indptr) - 1)


class Scratch(threading.local):
    """A reusable buffer for each thread. In a Dask worker, a fresh one is paged in anew."""

    _cells = np.empty(0)

    def take(self, count: int) -> Array:
        if len(self._cells) < count:
            self._cells = np.empty(count + count // 100)
        return self._cells[:count]

    def as_float64(self, block: Array) -> Array:
        """Return the block in float64, and in its own memory order."""
        if block.dtype == np.float64:
            return block
        order: Any = "F" if block.strides[0] < block.strides[1] else "C"
        widened = self.take(block.size).reshape(block.shape, order=order)
        widened[:] = block
        return widened


def row_blocks(n_rows: int, width: int, fewest_rows: int = 1) -> list[slice]:
    """Cut rows into even blocks that fit in cache and are a small share of the whole."""
    if n_rows * width < FEWEST_CELLS_TO_CUT:
        return [slice(0, n_rows)]
    cells = min(max(n_rows * width // 128, 2**16), 2**18)
    count = max(n_rows // max(cells // max(width, 1), fewest_rows, 1), 1)
    count -= count > 2 and count % 2  # so that two threads get equal shares
    return [slice(i * n_rows // count, (i + 1) * n_rows // count) for i in range(count)]


def as_table(matrix: Matrix) -> Table:
    return DenseTable(matrix) if isinstance(matrix, np.ndarray) else SparseTable(matrix)


def dense(matrix: Any) -> Array:
    """Return a dense or sparse matrix as an array."""
    array: Array = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
    return array


def copy_shifted(values: Array, shift: Array | None, out: Array) -> None:
    """Write `values - shift` into `out`, looping in the memory order of `out`."""
    if shift is None:
        out[:] = values
    elif _is_row_major(out):
        np.subtract(values, shift, out=out)
    else:
        np.subtract(values.T, shift[:, None], out=out.T, order="C")


def _is_row_major(values: Array) -> bool:
    return values.strides[0] >= values.strides[1]


def csr_view(data: Array, indices: Array, indptr: Array, width: int) -> sparse.csr_array:
    """Wrap these arrays without SciPy's checks and copies, which take as long as a product."""
    matrix = sparse.csr_array((len(indptr) - 1, width))
    matrix.data = data
    matrix.indices = indices
    matrix.indptr = indptr
    return matrix


def csr_of_codes(codes: Array, entries: Array, width: int) -> sparse.csr_array:
    """Return the matrix whose rows have these entries in the columns `codes`."""
    n_rows, length = codes.shape
    pointers = np.arange(n_rows + 1, dtype=codes.dtype) * length
    return csr_view(entries.ravel(), codes.ravel(), pointers, width)


def with_dense_columns(
    matrix: sparse.csr_array, columns: Indices, values: Array
) -> sparse.csr_array:
    """Return a copy that has these dense values in some of its columns."""
    if not len(columns):
        return matrix
    count, width = matrix.shape
    others = np.where(mask_of(columns, width)[matrix.indices], 0.0, matrix.data)
    starts = np.arange(count + 1) * len(columns)
    old = sparse.csr_array((others, matrix.indices, matrix.indptr), shape=matrix.shape)
    new = sparse.csr_array((values.ravel(), np.tile(columns, count), starts), shape=matrix.shape)
    return old + new
