"""The data as the core reads it: `[1 X Y]`, a block of rows at a time."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Protocol, TypeAlias

import numpy as np
from scipy import sparse

from sweepreg._numerics import Array, Indices, cached_property
from sweepreg._reduce.moments import Moments

Names: TypeAlias = Sequence[str] | Array | None

# In a narrower row-major block, NumPy's loops spend their time starting rows.
_NARROW = 16
# Fewer cells than this are never cut.
_ONE_BLOCK = 2**17


class Table(Protocol):
    """An array, a CSR matrix, or anything else that hands out rows as one of those."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: Any, /) -> Any: ...


class ColumnStore(ABC):
    """A table that has no block of rows to hand out, and so writes straight into the caller's."""

    shape: tuple[int, ...]

    @abstractmethod
    def select(self, columns: Indices) -> ColumnStore: ...

    @abstractmethod
    def copy_rows(self, index: slice | Indices, shift: Array | None, out: Array) -> None: ...

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            return self.select(index[1])
        count = len(range(self.shape[0])[index] if isinstance(index, slice) else index)
        block = np.empty((count, self.shape[1]), order="F")
        self.copy_rows(index, None, block)
        return block


class Layout:
    """Where the constant, the features and the targets stand among the columns.

    The constant and the features are the *design*. Its leading `n_parameters` columns are
    the model's: without an intercept the constant comes last, and is only there to tell
    whether the features span it.
    """

    def __init__(self, n_features: int, n_targets: int, intercept: bool) -> None:
        self.n_features = n_features
        self.n_targets = n_targets
        self.intercept = intercept
        self.n_parameters = n_features + intercept
        self.n_design = n_features + 1
        self.width = self.n_design + n_targets
        self.constant = 0 if intercept else n_features
        self.features = slice(int(intercept), self.n_parameters)
        self.targets = slice(self.n_design, self.width)

    def intercepts(self, parameters: Array) -> Array:
        """Return each target's intercept, or 0, from a row of parameters for each."""
        return parameters[:, 0] if self.intercept else np.zeros(len(parameters))

    def model_columns(self) -> Indices:
        """List the parameters, and then the first target."""
        return np.append(np.arange(self.n_parameters), self.n_design)

    def columns_with(self, features: Indices) -> Indices:
        """List the columns of a problem that has only these features, in this order."""
        design = ([0], features + 1) if self.intercept else (features, [self.constant])
        return np.concatenate([*design, np.arange(self.n_design, self.width)])


_layout = cache(Layout)


class Scratch(threading.local):
    """A buffer for each thread. In a Dask worker, every fresh one is paged in anew."""

    _cells = np.empty(0)

    def take(self, count: int) -> Array:
        if len(self._cells) < count:
            self._cells = np.empty(count + count // 100)
        return self._cells[:count]

    def widened(self, block: Array) -> Array:
        """Return the block in float64, and in its own memory order."""
        if block.dtype == np.float64:
            return block
        order: Any = "F" if block.strides[0] < block.strides[1] else "C"
        widened = self.take(block.size).reshape(block.shape, order=order)
        widened[:] = block
        return widened


@dataclass(frozen=True)
class Rows:
    """Features, targets and weights. Nothing here is ever written to or copied whole."""

    X: Table
    Y: Array
    weights: Array | None
    intercept: bool
    epsilon: Array
    """The machine epsilon of each feature's own dtype."""
    names: Names = None
    n_jobs: int | None = None
    positions: Indices | None = None
    """Where the rows stood in the user's data, if incomplete ones have been left out."""
    unabsorbed: Moments | None = None
    """If factors' effects have been taken off, the columns' moments before that."""
    given_targets: Array | None = None
    """The targets as the user gave them, if something has been taken off."""

    def __len__(self) -> int:
        return len(self.Y)

    @cached_property
    def layout(self) -> Layout:
        return _layout(self.X.shape[1], self.Y.shape[1], self.intercept)

    @property
    def observed(self) -> Array:
        """The targets as the user gave them."""
        return self.Y if self.given_targets is None else self.given_targets

    @property
    def is_heavy(self) -> bool:
        """Whether the products take long enough to repay threads, even for a few blocks."""
        return len(self) * self.X.shape[1] * self.layout.width > 5e7

    @property
    def n_counted(self) -> int:
        return len(self) if self.weights is None else int(np.count_nonzero(self.weights))

    def counted(self) -> Indices:
        """Return the positions of the rows of positive weight."""
        return np.arange(len(self)) if self.weights is None else np.flatnonzero(self.weights)

    def take(self, index: slice | Indices) -> Rows:
        weights = None if self.weights is None else self.weights[index]
        part = replace(self, X=self.X[index], Y=self.Y[index], weights=weights, positions=None)
        given = self.given_targets
        return part if given is None else replace(part, given_targets=given[index])

    def select(self, features: Indices) -> Rows:
        """Keep only these features."""
        names = [feature_name(self.names, j) for j in features]
        return replace(self, X=self.X[:, features], epsilon=self.epsilon[features], names=names)

    def features(self, index: slice | Indices) -> Any:
        """Return some rows of X. A run of sparse rows is a view, where SciPy would copy."""
        X: Any = self.X
        if isinstance(X, sparse.csr_array) and isinstance(index, slice) and index.step is None:
            start, stop, _ = index.indices(len(self))
            pointers = X.indptr[start : stop + 1]
            span = slice(pointers[0], pointers[-1])
            view = sparse.csr_array((stop - start, X.shape[1]))
            view.data = X.data[span]
            view.indices = X.indices[span]
            view.indptr = pointers - span.start
            return view
        return X[index]

    def block(
        self, index: slice | Indices, shift: Array | None = None, scratch: Scratch | None = None
    ) -> Array:
        """Copy some rows into a float64 array, less `shift` and unweighted."""
        layout = self.layout
        Y = self.Y[index]
        X: Any = self.X if isinstance(self.X, ColumnStore) else dense(self.features(index))
        is_by_row = _is_by_row(X)
        by_column = layout.width <= _NARROW or not is_by_row
        cells = (np.empty if scratch is None else scratch.take)(len(Y) * layout.width)
        block: Array = cells.reshape((len(Y), layout.width), order="F" if by_column else "C")
        block[:, layout.constant] = 1.0
        if by_column and is_by_row:
            # NumPy transposes faster in a plain copy than on the way through a subtraction.
            block[:, layout.features] = X
            block[:, layout.targets] = Y
            return block if shift is None else np.subtract(block, shift, out=block)
        own = slice(None) if isinstance(X, np.ndarray) else index
        for source, rows, columns in ((X, own, layout.features), (Y, slice(None), layout.targets)):
            copy_rows(source, rows, None if shift is None else shift[columns], block[:, columns])
        return block

    def root_weights(self, index: slice | Indices) -> Array | None:
        if self.weights is None:
            return None
        roots: Array = np.sqrt(self.weights[index], dtype=np.float64)
        return roots

    def weigh(self, block: Array, index: slice | Indices) -> Array:
        """Multiply each row by the root of its weight, in place."""
        roots = self.root_weights(index)
        if roots is not None:
            block *= roots[:, None]
        return block

    @property
    def fewest_rows(self) -> int:
        """In a block. Reading a column at a time takes long columns to repay."""
        return min(16_384, 2**18 // self.layout.width) if isinstance(self.X, ColumnStore) else 1

    def blocks(self) -> list[slice]:
        layout = self.layout
        cells = len(self) * layout.width
        # Up to 8 MB, one product on BLAS's threads beats several on ours.
        if cells < _ONE_BLOCK or (self.is_heavy and cells <= 2**20):
            return [slice(0, len(self))]
        return row_blocks(len(self), layout.width, max(2 * layout.n_design, self.fewest_rows))


def row_blocks(n_rows: int, width: int, fewest_rows: int = 1) -> list[slice]:
    """Cut rows into even blocks that fit in cache and are a small share of the whole."""
    if n_rows * width < _ONE_BLOCK:
        return [slice(0, n_rows)]
    cells = min(max(n_rows * width // 128, 2**16), 2**18)
    count = max(n_rows // max(cells // max(width, 1), fewest_rows, 1), 1)
    count -= count > 2 and count % 2  # so that two threads get equal shares
    return [slice(i * n_rows // count, (i + 1) * n_rows // count) for i in range(count)]


def copy_rows(table: Table, index: slice | Indices, shift: Array | None, out: Array) -> None:
    """Write some rows, less `shift`, into `out`."""
    if isinstance(table, ColumnStore):
        table.copy_rows(index, shift, out)
    elif shift is None:
        out[:] = dense(table[index])
    elif _is_by_row(out):
        np.subtract(dense(table[index]), shift, out=out)
    else:
        np.subtract(dense(table[index]).T, shift[:, None], out=out.T, order="C")


def _is_by_row(table: Table) -> bool:
    return isinstance(table, np.ndarray) and table.strides[0] >= table.strides[1]


def dense(block: Any) -> Array:
    array: Array = block if isinstance(block, np.ndarray) else block.toarray()
    return array


def feature_name(names: Names, index: int) -> str:
    return f"x{index}" if names is None else str(names[index])
