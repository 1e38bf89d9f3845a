"""The rows of a regression, read as `[1 X Y]` a block at a time, and the layout of its columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeAlias

import numpy as np
from scipy import sparse

from sweepreg._numerics import Array, Indices, cached_property
from sweepreg._reduce.moments import Moments
from sweepreg._reduce.tables import (
    FEWEST_CELLS_TO_CUT,
    Scratch,
    Table,
    copy_shifted,
    row_blocks,
    with_dense_columns,
)

Names: TypeAlias = Sequence[str] | Array | None

# In a narrower row-major block, NumPy's loops spend their time starting rows.
_NARROW = 16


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
        """Return each target's intercept, or 0, given a row of parameters for each target."""
        return parameters[:, 0] if self.intercept else np.zeros(len(parameters))

    def model_columns(self) -> Indices:
        """List the parameters, and then the first target."""
        return np.append(np.arange(self.n_parameters), self.n_design)

    def columns_with(self, features: Indices) -> Indices:
        """List the columns of a problem that has only these features, in this order."""
        design = ([0], features + 1) if self.intercept else (features, [self.constant])
        return np.concatenate([*design, np.arange(self.n_design, self.width)])


_layout = cache(Layout)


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
    """The columns' moments before fixed effects were absorbed, if any were."""
    given_targets: Array | None = None
    """The targets before fixed effects were absorbed, if any were."""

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
        """Whether the cross-products are enough work for threads, even in a few blocks."""
        return len(self) * self.X.shape[1] * self.layout.width > 5e7

    @property
    def n_counted(self) -> int:
        """The number of rows of positive weight."""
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

    def block(
        self, index: slice | Indices, shift: Array | None = None, scratch: Scratch | None = None
    ) -> Array:
        """Copy some rows of `[1 X Y] - shift` into a float64 array, unweighted."""
        layout = self.layout
        Y = self.Y[index]
        is_row_major = self.X.is_row_major(index)
        by_column = layout.width <= _NARROW or not is_row_major
        cells = (np.empty if scratch is None else scratch.take)(len(Y) * layout.width)
        block: Array = cells.reshape((len(Y), layout.width), order="F" if by_column else "C")
        block[:, layout.constant] = 1.0
        # NumPy transposes faster in a plain copy than on the way through a subtraction.
        if shift is None or (by_column and is_row_major):
            self.X.copy_rows(index, None, block[:, layout.features])
            block[:, layout.targets] = Y
            return block if shift is None else np.subtract(block, shift, out=block)
        self.X.copy_rows(index, shift[layout.features], block[:, layout.features])
        copy_shifted(Y, shift[layout.targets], block[:, layout.targets])
        return block

    def sparse_design(self, index: slice | Indices, shift: Array) -> sparse.csr_array:
        """Return some rows of `[1 X] - shift` as a sparse matrix, unweighted."""
        layout = self.layout
        X = self.X[index].tocsr()
        entries = (X.data, X.indices + layout.features.start, X.indptr)
        design = sparse.csr_array(entries, shape=(X.shape[0], layout.n_design), dtype=np.float64)
        shifted = np.union1d(np.flatnonzero(shift[: layout.n_design]), layout.constant)
        values = design[:, shifted].toarray() - shift[shifted]
        values[:, shifted == layout.constant] = 1.0
        return with_dense_columns(design, shifted, values)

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
        """The height of the shortest block that is read efficiently."""
        return min(self.X.fewest_rows, max(2**18 // self.layout.width, 1))

    def blocks(self) -> list[slice]:
        """Cut the rows into blocks for dense cross-products."""
        layout = self.layout
        cells = len(self) * layout.width
        # Up to 8 MB, one product on BLAS's threads beats several on ours.
        if cells < FEWEST_CELLS_TO_CUT or (self.is_heavy and cells <= 2**20):
            return [slice(0, len(self))]
        return row_blocks(len(self), layout.width, max(2 * layout.n_design, self.fewest_rows))


def feature_name(names: Names, index: int) -> str:
    return f"x{index}" if names is None else str(names[index])
