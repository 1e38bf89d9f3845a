"""Contrast matrices: the map from a factor's levels to its columns.

`contrast_of` alone chooses the matrix. Encoding, streams, marginal means, tests, export and the
printed baselines all follow from it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sweepreg._formula.expressions import Expression
from sweepreg._input import Levels
from sweepreg._numerics import Array, Indices, Mask, cached_property, filled

UNSEEN = -1
"""Stands for a level that training never saw, which is coded as an average of the levels."""


def contrast_of(variable: Expression, levels: Levels) -> Contrast:
    """Return a factor's coding in a term whose margin is in the model: treatment contrasts.

    Any matrix will do that has one column fewer than there are levels, and spans them together
    with the constant. A saved model makes it anew from the variable's text and its levels.
    """
    return dummies(levels, first=1)


def dummies(levels: Levels, first: int = 0) -> Contrast:
    """Return the coding that has an indicator column for each level from `first` on."""
    labels = levels.values[first:]
    columns = np.arange(len(labels))
    return Contrast(len(levels), labels, columns + first, columns, filled(len(labels), 1.0))


@dataclass(eq=False)
class Contrast:
    """A sparse matrix with a row for each level, as its non-zeros in the order of `np.nonzero`.

    It is not one of SciPy's, whose constructors would slow small fits and one-row predictions.
    """

    n_levels: int
    labels: Array
    """For each column, the text or number that its name has in brackets."""
    rows: Indices
    columns: Indices
    values: Array

    @property
    def width(self) -> int:
        return len(self.labels)

    @property
    def is_full(self) -> bool:
        """Whether there is a column for every level, so that the columns add up to the constant."""
        return self.width == self.n_levels

    @cached_property
    def baseline(self) -> int | None:
        """The level whose row is zero, if there is one."""
        counts = np.bincount(self.rows, minlength=self.n_levels)
        return None if counts.all() else int(counts.argmin())

    @cached_property
    def column_of_level(self) -> Indices:
        """For each level whose row is a single 1, the column of that 1. Otherwise -1."""
        return _single_ones(self.rows, self.columns, self.values, self.n_levels)

    @cached_property
    def level_of_column(self) -> Indices:
        """For each column that is the indicator of a level, that level. Otherwise -1."""
        return _single_ones(self.columns, self.rows, self.values, self.width)

    @cached_property
    def is_blend(self) -> Mask | None:
        """Which levels' rows are neither zero nor a single 1. None if there is no such level."""
        if np.count_nonzero(self.column_of_level >= 0) == len(self.rows):
            return None
        has_entries = np.bincount(self.rows, minlength=self.n_levels) > 0
        return has_entries & (self.column_of_level < 0)

    def take(self, levels: Indices, weights: Array | None = None) -> Contrast:
        """Return the rows of some levels. That of `UNSEEN` is the average row, under `weights`."""
        rows, columns, values = self.rows, self.columns, self.values
        if weights is not None:
            average = np.bincount(columns, values * weights[rows], self.width) / weights.sum()
            rows = np.concatenate([[UNSEEN] * self.width, rows])
            columns = np.concatenate([np.arange(self.width), columns])
            values = np.concatenate([average, values])
        stops = rows.searchsorted(levels, "right")
        counts = stops - rows.searchsorted(levels)
        new_rows = np.arange(len(levels)).repeat(counts)
        entries = np.arange(len(new_rows)) + (stops - counts.cumsum())[new_rows]
        return Contrast(len(levels), self.labels, new_rows, columns[entries], values[entries])

    def decompose(self, functions: Array) -> tuple[Array, Array]:
        """Write functions of the level, a row each, as `constants + coefs @ matrix.T`."""
        if self.is_full:
            return np.zeros(len(functions)), functions
        if self.baseline is not None and (self.level_of_column >= 0).all():
            constants = functions[:, self.baseline]
            return constants, functions[:, self.level_of_column] - constants[:, None]
        # Differences from the first level leave a constant function with exact zeros.
        matrix = self.toarray()
        coefs = np.linalg.solve(matrix[1:] - matrix[0], functions.T[1:] - functions.T[0]).T
        return functions[:, 0] - coefs @ matrix[0], coefs

    def toarray(self) -> Array:
        matrix = np.zeros((self.n_levels, self.width))
        matrix[self.rows, self.columns] = self.values
        return matrix

    def tocsr(self) -> sparse.csr_array:
        entries = self.values, (self.rows, self.columns)
        return sparse.csr_array(entries, shape=(self.n_levels, self.width))


def _single_ones(rows: Indices, columns: Indices, values: Array, n_rows: int) -> Indices:
    """Return the column of the 1 in each row that holds nothing else, and -1 for other rows."""
    found = np.empty(n_rows, dtype=np.intp)
    found[rows] = np.where(values == 1, columns, -1)
    found[np.bincount(rows, minlength=n_rows) != 1] = -1
    return found
