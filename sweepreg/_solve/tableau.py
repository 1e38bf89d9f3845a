"""Sweeps in any order, in and out, for a stack of problems at once.

The tableau is held as a square root: a vector for each column, whose inner products are
the entries of the swept matrix. A column that is out holds its residual on those that are
in. That halves the digits lost, so float64 serves for any data that the alias rule keeps.

A vector has three parts, and a sweep applies to all alike: *fitting* coordinates, in which
inner products are taken; *held-out* coordinates, which give out-of-sample errors; and its
*recipe*, with a slot for each column that is in.
"""

from __future__ import annotations

import copy
from typing import NamedTuple

import numpy as np

from sweepreg._numerics.arrays import EPSILON, Array, Indices, Mask, reciprocal, row_squares
from sweepreg._reduce.moments import SOLVABLE, AliasRule
from sweepreg._solve.solution import Solution
from sweepreg._solve.square_root import SquareRoot


class Errors(NamedTuple):
    """What some fits come to. The first axis runs over the problems."""

    rss: Array
    held_out: Array
    rank: Array


class Tableau:
    """`vectors` is problems by columns by coordinates, and the last column is the target.

    `limits` has three entries for each column. A residual counts as zero below the first,
    or below the sum over its terms of the second; the target's sums the third.
    """

    def __init__(self, vectors: Array, n_fitting: int, limits: Array) -> None:
        self._vectors, self._limits = vectors, limits
        self._n_fitting, self._n_coordinates = n_fitting, vectors.shape[2]
        self._slots = np.full(vectors.shape[1], -1)
        self._slot_noise, self._left = limits[:, :0, 1:], False
        self.swept: Mask = np.zeros(vectors.shape[:2], dtype=bool)

    @classmethod
    def from_solution(
        cls,
        solution: Solution,
        tol: float,
        columns: Indices | None = None,
        root: SquareRoot | None = None,
    ) -> Tableau:
        """Start with the intercept in, if there is one, and every feature out.

        By default the columns are the parameters and the first target.
        """
        columns = solution.layout.model_columns() if columns is None else columns
        vectors, limits = vectors_of(solution, columns, root), zero_limits(solution, tol)[columns]
        tableau = cls(vectors[None], vectors.shape[1], limits[None])
        if solution.layout.intercept:
            tableau.enter(0)
        return tableau

    def copy(self) -> Tableau:
        twin = copy.copy(self)
        twin._vectors, twin.swept = self._vectors.copy(), self.swept.copy()
        twin._slots = self._slots.copy()
        return twin

    def enter(self, k: int, where: Mask | bool = True) -> Mask:
        """Sweep column k in, except where it is aliased. Return where it came in."""
        self._give_slot(k)
        vector = self._vectors[:, k].copy()
        products = self._products_with(vector)
        floor = self.floors(slice(k, k + 1))[:, 0]
        entering: Mask = (products[:, k] > floor**2) & ~self.swept[:, k] & where
        vector[:, self._slots[k]] = 1.0
        np.negative(vector[:, self._slots], out=products, where=self.swept)
        self._eliminate(k, vector, products, entering)
        return entering

    def leave(self, k: int, where: Mask | bool = True) -> None:
        """Sweep column k out, wherever it is in."""
        leaving = self.swept[:, k] & where
        if leaving.any():
            vector, slot = self._vectors[:, k].copy(), self._slots[k]
            products = np.where(self.swept, self._products_with(vector), self._vectors[:, :, slot])
            self._eliminate(k, vector, products, leaving)
            self._vectors[leaving, :, slot], self._left = 0.0, True

    def errors(self) -> Errors:
        """Return the errors of the present fits."""
        target = self._vectors[:, -1, : self._n_coordinates]
        floor = self._noise(slice(-1, None))[:, 0, 1]
        return self._errors(target, floor, self.swept.sum(axis=1))

    def errors_if_toggled(self, columns: Indices) -> Errors:
        """Return the errors after sweeping each of these columns alone, in or out."""
        vectors, swept = self._vectors[:, columns, : self._n_coordinates], self.swept[:, columns]
        fitting, target = vectors[:, :, : self._n_fitting], self._vectors[:, -1]
        pivots, noise = row_squares(fitting), self._noise(slice(None))
        floors = np.maximum(noise[:, :, 0], self._limits[:, :, 0])[:, columns]
        entering = (pivots > floors**2) & ~swept
        products = (fitting @ target[:, : self._n_fitting, None])[:, :, 0]
        np.copyto(products, target[:, self._slots[columns]], where=swept)
        multiples = products * reciprocal(pivots, entering | swept)

        vectors *= -multiples[:, :, None]
        vectors += target[:, None, : self._n_coordinates]
        floor = noise[:, -1:, 1] + np.abs(multiples) * entering * noise[:, columns, 1]
        return self._errors(vectors, floor, self.swept.sum(axis=1)[:, None] + entering - swept)

    def excerpts(self, columns: Indices) -> Tableau:
        """Return a tableau for each row of `columns`, with those columns and the target.

        Trying sweeps there leaves this one as it is. The problems of the result run over
        these problems, and within each over the rows.
        """
        width = columns.shape[1]
        columns = np.column_stack([columns, np.full(len(columns), -1)])
        swept = self.swept[:, columns]
        vectors = self._vectors[:, columns, : self._n_coordinates]
        # A few columns span few dimensions, so a rotation leaves most coordinates zero.
        triangles = np.linalg.qr(vectors[..., : self._n_fitting].swapaxes(2, 3), mode="r")
        fitting = np.swapaxes(triangles, 2, 3)
        slots = self._slots[columns[:, None, :width]]
        recipes = self._vectors[:, columns[:, :, None], slots] * swept[:, :, None, :width]
        vectors = np.concatenate([fitting, vectors[..., self._n_fitting :], recipes], axis=3)
        limits = self._limits[:, columns]
        noise = self._noise(columns.ravel()).reshape(*swept.shape, 2)
        np.copyto(limits[..., 1:], noise, where=~swept[..., None])

        excerpts = Tableau(
            vectors.reshape(-1, *vectors.shape[2:]),
            fitting.shape[3],
            limits.reshape(-1, width + 1, 3),
        )
        excerpts._n_coordinates = vectors.shape[3] - width
        excerpts._slot_noise = excerpts._limits[:, :width, 1:].copy()
        excerpts._slots[:width] = excerpts._n_coordinates + np.arange(width)
        excerpts.swept = swept.reshape(-1, width + 1)
        return excerpts

    def coefficients(self, column: int = -1) -> Array:
        """Return the fit of a column that is out, the target by default, on those in."""
        return np.where(self.swept, -self._vectors[:, column, self._slots], 0.0)

    def products_with_target(self) -> Array:
        """For columns that are out, return the partial cross-products with the target."""
        return self._products_with(self._vectors[:, -1])

    def duals(self, columns: Indices) -> Array:
        """For columns that are in, return vectors whose inner products are `inv(X'X)`."""
        return self._vectors[:, columns, : self._n_fitting]

    def relied_on(self, columns: Indices) -> Mask:
        """Tell, by problem, which columns could not leave without freeing one of `columns`."""
        recipes = self._vectors[:, columns][:, :, self._slots] * ~self.swept[:, columns, None]
        needed = recipes**2 > self.floors(columns)[:, :, None] ** 2 * self.pivots()[:, None]
        return np.asarray(needed.any(axis=1) & self.swept)

    def floors(self, columns: slice | Indices = slice(None)) -> Array:
        """Return the residual norms up to which these columns are aliased."""
        return np.asarray(np.maximum(self._noise(columns)[:, :, 0], self._limits[:, columns, 0]))

    @property
    def has_held_out(self) -> bool:
        return bool(self._n_coordinates > self._n_fitting)

    def pivots(self) -> Array:
        """Return each column's residual sum of squares, or, if it is in, the reciprocal."""
        return row_squares(self._vectors[:, :, : self._n_fitting])

    def _products_with(self, vector: Array) -> Array:
        fitting = slice(self._n_fitting)
        products: Array = (self._vectors[:, :, fitting] @ vector[:, fitting, None])[:, :, 0]
        return products

    def _eliminate(self, k: int, vector: Array, products: Array, where: Mask) -> None:
        vector *= reciprocal(products[:, k], where)[:, None]
        self._vectors -= products[:, :, None] * vector[:, None, :]
        np.copyto(self._vectors[:, k], vector, where=where[:, None])
        self.swept[:, k] ^= where

    def _noise(self, columns: slice | Indices) -> Array:
        start, stop = self._n_coordinates, self._n_coordinates + self._slot_noise.shape[1]
        noise: Array = np.abs(self._vectors[:, columns, start:stop]) @ self._slot_noise
        noise += self._limits[:, columns, 1:]
        return noise

    def _errors(self, residuals: Array, floor: Array, rank: Array) -> Errors:
        rss = row_squares(residuals[..., : self._n_fitting])
        rss *= rss > floor**2
        held_out = row_squares(residuals[..., self._n_fitting :])
        return Errors(rss, held_out * (held_out > floor**2), rank)

    def _give_slot(self, k: int) -> None:
        if self._slots[k] >= 0:
            return
        used, noise = self._slot_noise.shape[1], self._slot_noise
        # The slot of a column that is out everywhere holds zeros, and can be handed on.
        vacant = np.flatnonzero(self._left and (self._slots >= 0) & ~self.swept.any(axis=0))
        if len(vacant):
            place, self._slots[vacant[0]] = self._slots[vacant[0]] - self._n_coordinates, -1
        else:
            place, self._left = used, False
        self._slots[k] = self._n_coordinates + place
        parts = [noise[:, :place], self._limits[:, k, None, 1:], noise[:, place + 1 :]]
        self._slot_noise = np.concatenate(parts, axis=1)
        if self._slots[k] == self._vectors.shape[2]:
            room = np.zeros((*self.swept.shape, 8 + used // 2))
            self._vectors = np.concatenate([self._vectors, room], axis=2)


def vectors_of(solution: Solution, columns: Indices, root: SquareRoot | None = None) -> Array:
    """Return vectors that have the inner products of these columns, of which a target is last."""
    matrix, unreached = root or SquareRoot.of(solution)
    vectors = np.zeros((len(columns), len(matrix) + 1))
    vectors[:, :-1] = matrix.T[columns]
    vectors[-1, -1] = unreached[columns[-1] - solution.layout.n_design] ** 0.5
    return vectors


def zero_limits(solution: Solution, tol: float) -> Array:
    """Put the alias rule, and the rule for a perfect fit, as `limits` for every column."""
    rule = AliasRule(solution.moments, tol, solution.layout.intercept)
    perfect = EPSILON * (0.5 * solution.moments.raw_norms + 64 * rule.norms)
    return np.column_stack([rule.own, rule.rounding + SOLVABLE * rule.norms, perfect])
