"""Tables of numbers: dense, sparse, or with their dummies held as integer codes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from sweepreg._numerics import Array, Indices


@dataclass(frozen=True, eq=False)
class CodedTable:
    """Plain numbers beside *strips*: sets of columns in which a row has at most one non-zero.

    A factor's dummies are one strip, and so are its products with a number. Holding each row's
    column in each strip is the ELLPACK format of sparse matrices.
    """

    numbers: Any
    """A table of the columns that are in no strip."""
    number_columns: Indices
    codes: Array
    """Rows by strips: the column of the non-zero. The table's width stands for none."""
    values: Array
    """The non-zeros of the last strips. Those of the others are 1."""
    strip_of: Indices
    """Each column's strip, or -1."""
    blends: sparse.csr_array | None = None
    """Each code past the table's width stands for a row of this, such as an average level."""

    dtype = np.dtype(np.float64)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), len(self.strip_of)

    @property
    def nnz(self) -> int:
        return self.codes.size + len(self.codes) * len(self.number_columns)

    def __getitem__(self, index: Any) -> CodedTable:
        if isinstance(index, tuple):
            return self._select(index[1])
        numbers = self.numbers[index]
        return replace(self, numbers=numbers, codes=self.codes[index], values=self.values[index])

    def __abs__(self) -> CodedTable:
        return replace(self, numbers=np.abs(self.numbers[:]), values=np.abs(self.values))

    def __matmul__(self, coefs: Array) -> Array:
        product: Array = self.strips() @ self.padded(coefs)
        product += self.numbers[:] @ coefs[self.number_columns]
        return product

    def padded(self, coefs: Array) -> Array:
        """Return a coefficient for each code, given one for each column."""
        blended = [] if self.blends is None else [self.blends @ coefs]
        return np.concatenate([coefs, np.zeros((1, *coefs.shape[1:])), *blended])

    def entries(self) -> Array:
        """Return the non-zeros of all the strips."""
        entries = np.ones(self.codes.shape)
        entries[:, self.codes.shape[1] - self.values.shape[1] :] = self.values
        return entries

    def strips(self, entries: Array | None = None) -> sparse.csr_array:
        """Return the strips as a matrix with a column for each code."""
        return csr_of_codes(
            self.codes, self.entries() if entries is None else entries, self._n_codes
        )

    def toarray(self) -> Array:
        n_rows, width = self.shape
        if np.array_equal(self.number_columns, np.arange(width)):
            return np.asarray(self.numbers[:])
        cells = np.zeros((n_rows, self._n_codes))
        starts = np.arange(n_rows)[:, None] * self._n_codes
        cells.ravel()[starts + self.codes] = self.entries() if self.values.size else 1.0
        cells[:, self.number_columns] = self.numbers[:]
        if self.blends is not None:
            return np.asarray(cells[:, :width] + cells[:, width + 1 :] @ self.blends)
        return cells[:, :width]

    def tocsr(self) -> sparse.csr_array:
        n_rows, width = self.shape
        columns = np.broadcast_to(self.number_columns, (n_rows, len(self.number_columns)))
        codes = np.hstack([columns, self.codes], dtype=self.codes.dtype)
        whole = replace(self, codes=codes).strips(np.hstack([self.numbers[:], self.entries()]))
        matrix: sparse.csr_array = whole[:, :width]
        if self.blends is not None:
            matrix = matrix + whole[:, width + 1 :] @ self.blends
        matrix.sort_indices()
        return matrix

    @property
    def _n_codes(self) -> int:
        return self.shape[1] + 1 + (0 if self.blends is None else len(self.blends.indptr) - 1)

    def _select(self, columns: Indices) -> CodedTable:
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


def csr_of_codes(codes: Array, entries: Array, width: int) -> sparse.csr_array:
    """Return the matrix whose rows have these entries in the columns `codes`."""
    n_rows, length = codes.shape
    # Setting the arrays skips SciPy's checks, which would take as long as a product.
    matrix = sparse.csr_array((n_rows, width))
    matrix.data = entries.ravel()
    matrix.indices = codes.ravel()
    matrix.indptr = np.arange(n_rows + 1, dtype=codes.dtype) * length
    return matrix
