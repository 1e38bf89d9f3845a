"""Gram matrices, in float64 or double-double, and the changes of basis that precondition them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from sweepreg._numerics import (
    Array,
    DoubleDouble,
    Indices,
    Mask,
    cached_property,
    power_of_two_above,
    product_tiles,
    reciprocal,
)

Numbers = TypeVar("Numbers", Array, DoubleDouble)


@dataclass
class Gram(Generic[Numbers]):
    """Every inner product but those between two targets, which nothing needs."""

    products: Numbers
    """Design columns by all columns."""
    target_squares: Numbers

    def __add__(self, other: Gram[Numbers]) -> Gram[Numbers]:
        return Gram(self.products + other.products, self.target_squares + other.target_squares)

    def __iadd__(self, other: Gram[Numbers]) -> Gram[Numbers]:
        self.products += other.products
        self.target_squares += other.target_squares
        return self


def extended_gram(block: DoubleDouble, n_design: int) -> Gram[DoubleDouble]:
    """Return a block's inner products in double-double."""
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
    """Round double-double inner products to float64."""
    return Gram(gram.products.hi, gram.target_squares.hi)


def diagonal(gram: Gram[Array]) -> Array:
    """Return every column's sum of squares."""
    return np.asarray(np.abs(np.concatenate([gram.products.diagonal(), gram.target_squares])))


@dataclass(frozen=True)
class Basis:
    """The data with some columns replaced by their residuals on other design columns.

    The span is the same, but what was nearly dependent is now nearly orthogonal, so that
    float64 inner products lose nothing of it. Every target is replaced.
    """

    changed: Indices
    """The design columns that are replaced. Each comes after those that it is regressed on."""
    coefs: Array
    """The coefficients on the design of each changed column, and then of each target."""
    shift: Array
    """What is subtracted from every column first."""

    @cached_property
    def origin(self) -> DoubleDouble:
        """The replaced columns' values in a row of zeros, if there is an intercept."""
        design = -self.shift[: self.coefs.shape[1], None]
        design[0] = 1.0
        origin = DoubleDouble(-self.shift[self.columns, None])
        units = reciprocal(np.abs(design[:, 0]), design[:, 0] != 0)
        coefs = DoubleDouble.view_of(self.coefs)
        for rows, _, tile in product_tiles(coefs, DoubleDouble(design), units):
            origin[rows] -= tile
        return origin[:, 0]

    @cached_property
    def columns(self) -> Indices:
        """All the columns that are replaced."""
        n_targets = len(self.coefs) - len(self.changed)
        return np.concatenate([self.changed, self.coefs.shape[1] + np.arange(n_targets)])

    def without(self, columns: Indices) -> Basis:
        """Return the basis that leaves these design columns as they are."""
        if not len(columns):
            return self
        stay = ~np.isin(self.columns, columns)
        return Basis(self.changed[stay[: len(self.changed)]], self.coefs[stay], self.shift)

    def residuals(self, shifted: Array) -> Array:
        """Return the replaced columns of a block of rows, in float64."""
        fitted: Array = self.coefs @ shifted[:, : self.coefs.shape[1]].T
        return np.subtract(shifted.T[self.columns], fitted, out=fitted).T

    def combinations(self) -> Array:
        """Return the multiples of the design that each replaced column holds, its own included."""
        combinations = -self.coefs
        combinations[np.arange(len(self.changed)), self.changed] = 1.0
        return combinations

    def exact_in_float64(self, epsilon: Array) -> Mask:
        """Tell which changed columns have a residual that plain arithmetic does not round.

        That takes whole multiples of whole numbers, or a copy of one column. A rounded sum of
        fractions also leaves zero in float64, but is not exact.
        """
        coefs = self.coefs[: len(self.changed)]
        fractional = (coefs != 0) @ (epsilon[: coefs.shape[1]] > 0) | (epsilon[self.changed] > 0)
        copies = np.abs(coefs).sum(axis=1) == 1
        return np.asarray((coefs == np.rint(coefs)).all(axis=1) & (copies | ~fractional))

    def inverse(self, norms: Array) -> DoubleDouble:
        """Return the multiples of this basis's columns that restore the original ones.

        This is forward substitution, by halves so that it is made of matrix products.
        """
        multiples = DoubleDouble(self.coefs.copy())
        units = reciprocal(norms, norms > 0)
        self._substitute(multiples, units, 0, len(self.changed), len(self.coefs))
        return multiples

    def _substitute(
        self, multiples: DoubleDouble, units: Array, start: int, middle: int, stop: int
    ) -> None:
        """Carry forward substitution from rows `start:middle` into rows `middle:stop`."""
        sources = self.changed[start:middle]
        if self.coefs[start:middle, sources].any():
            self._substitute(multiples, units, start, (start + middle) // 2, middle)
        links = DoubleDouble.view_of(self.coefs[middle:stop, sources])
        if links.hi.any():
            waiting = multiples[middle:stop]
            for rows, part, tile in product_tiles(links, multiples[start:middle], units[sources]):
                waiting[rows, part] += tile
        if self.coefs[middle:stop, self.changed[middle:stop]].any():
            self._substitute(multiples, units, middle, (middle + stop) // 2, stop)


def subtract(
    gram: Gram[DoubleDouble], columns: Indices, coefs: DoubleDouble, sources: slice
) -> Gram[DoubleDouble]:
    """Return the inner products once `coefs @ design[sources]` is taken off `columns`.

    `columns` ends with every target.
    """
    products = gram.products.copy()
    n_design = len(products.hi)
    n_changed = len(columns) - len(gram.target_squares.hi)
    norms = np.sqrt(np.abs(products.hi.diagonal()[sources]))

    def subtract_from_columns(matrix: DoubleDouble, count: int) -> None:
        for rows, part, tile in product_tiles(matrix[:, sources], coefs[:count].T, norms):
            index = rows, columns[:count][part]
            matrix[index] = matrix[index] - tile

    subtract_from_columns(products, len(columns))
    sums = (gram.products[sources, n_design:] + products[sources, n_design:]).T
    fits = coefs[n_changed:]
    if len(norms) > 1:
        scale = power_of_two_above(norms)
        fits = fits.scaled(scale * (norms > 0))
        sums = sums.scaled((norms > 0) / scale)
    if n_changed:
        subtract_from_columns(products.T, n_changed)
    return Gram(products, gram.target_squares - (fits[:, None] @ sums[:, :, None])[:, 0, 0])
