"""Inner products of columns, and changes of the basis they are taken in."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from sweepreg._numerics.arrays import Array, Indices, Mask, power_of_two_above
from sweepreg._numerics.double_double import DoubleDouble

Matrix = TypeVar("Matrix", Array, DoubleDouble)


@dataclass(frozen=True)
class Gram(Generic[Matrix]):
    """Every inner product but those between two targets, which nothing needs."""

    products: Matrix
    """Design columns by all columns."""
    target_squares: Matrix

    def __add__(self, other: Gram[Matrix]) -> Gram[Matrix]:
        return Gram(self.products + other.products, self.target_squares + other.target_squares)

    def __iadd__(self, other: Gram[Matrix]) -> Gram[Matrix]:
        products = self.products
        products += other.products
        return Gram(products, self.target_squares + other.target_squares)


def extended_gram(block: DoubleDouble, n_design: int) -> Gram[DoubleDouble]:
    targets = np.arange(n_design, block.hi.shape[1])
    if len(targets) <= n_design:
        full = block.T @ block
        return Gram(full[:n_design], full[targets, targets])
    squares = block.T[n_design:, None] @ block.T[n_design:, :, None]
    return Gram(block.T[:n_design] @ block, squares[:, 0, 0])


def rounded(gram: Gram[DoubleDouble]) -> Gram[Array]:
    return Gram(gram.products.hi, gram.target_squares.hi)


def diagonal(gram: Gram[Array]) -> Array:
    return np.asarray(np.abs(np.concatenate([gram.products.diagonal(), gram.target_squares])))


@dataclass(frozen=True)
class Basis:
    """The data with some columns replaced by their residuals on earlier design columns.

    The span is the same, but what was nearly dependent is now nearly orthogonal, so that
    float64 inner products lose nothing of it. Every target is replaced.
    """

    changed: Indices
    """The design columns that are replaced, in order."""
    coefs: Array
    """What is taken off each, and then off each target, in multiples of the design."""

    @property
    def columns(self) -> Indices:
        n_targets = len(self.coefs) - len(self.changed)
        return np.concatenate([self.changed, self.coefs.shape[1] + np.arange(n_targets)])

    @property
    def target_coefs(self) -> Array:
        return self.coefs[len(self.changed) :]

    def exact_in_float64(self, epsilon: Array) -> Mask:
        """Tell which changed columns have a residual that plain arithmetic does not round.

        That takes whole multiples of whole numbers, or a copy of one column. A rounded sum of
        fractions also leaves zero in float64, but is not exact.
        """
        coefs = self.coefs[: len(self.changed)]
        fractional = (coefs != 0) @ epsilon[: coefs.shape[1]] + epsilon[self.changed] > 0
        copies = np.abs(coefs).sum(axis=1) == 1
        return np.asarray((coefs == np.rint(coefs)).all(axis=1) & (copies | ~fractional))

    def expand(self, combinations: Array) -> Array:
        """Rewrite combinations of this basis's design columns in the original ones."""
        if not len(self.changed):
            return combinations
        return np.asarray(
            combinations - combinations[..., self.changed] @ self.coefs[: len(self.changed)]
        )

    def expand_leading(self, combination: Array) -> Array:
        """Do the same for one combination of the leading columns."""
        count = self.changed.searchsorted(len(combination))
        taken = combination[self.changed[:count]] @ self.coefs[:count, : len(combination)]
        expanded: Array = combination - taken
        return expanded

    def inverse(self, norms: Array) -> DoubleDouble:
        """Return the multiples of this basis's columns that restore the original ones."""
        coefs = DoubleDouble(self.coefs.copy())

        def substitute(start: int, middle: int, stop: int) -> None:
            if middle - start > 1:
                substitute(start, (start + middle) // 2, middle)
            sources = self.changed[start:middle]
            links = DoubleDouble(self.coefs[middle:stop, sources])
            if links.hi.any():
                coefs[middle:stop] += _balanced(links, coefs[start:middle], norms[sources])
            if stop - middle > 1 and stop <= len(self.changed):
                substitute(middle, (middle + stop) // 2, stop)

        substitute(0, len(self.changed), len(self.coefs))
        return coefs


def subtract(
    gram: Gram[DoubleDouble], columns: Indices, coefs: DoubleDouble, sources: slice
) -> Gram[DoubleDouble]:
    """Return the inner products once `coefs @ design[sources]` is taken off `columns`.

    `columns` is sorted and ends with every target.
    """
    products = gram.products.copy()
    n_design = len(products.hi)
    n_changed = len(columns) - len(gram.target_squares.hi)
    norms = np.sqrt(np.abs(products.hi.diagonal()[sources]))

    products[:, columns] -= _balanced(coefs, products[:, sources].T, norms).T
    before_and_after = gram.products[sources, n_design:] + products[sources, n_design:]
    explained = _balanced(coefs[n_changed:, None], before_and_after.T[:, :, None], norms)
    if n_changed:
        products[columns[:n_changed]] -= _balanced(coefs[:n_changed], products[sources], norms)
    return Gram(products, gram.target_squares - explained[:, 0, 0])


def _balanced(coefs: DoubleDouble, values: DoubleDouble, norms: Array) -> DoubleDouble:
    """Return `coefs @ values`, as accurately for columns in small units as in large."""
    if len(norms) == 1:
        return coefs * values
    scale = power_of_two_above(norms)
    # An empty column has no scale of its own, and must not set that of the others.
    return coefs.scaled(scale * (norms > 0)) @ values.scaled(((norms > 0) / scale)[:, None])
