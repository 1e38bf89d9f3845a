"""The reversible sweep operator (Goodnight, 1979), on a stack of problems at once.

The tableau is held as a square root: a vector for each column, whose inner products are
the entries of the swept matrix. Sweeping in is then a step of modified Gram-Schmidt, and a
column that is out holds its residual on those that are in. That halves the digits lost, so
float64 serves for any data that the alias rule keeps.

A vector has three parts, and a sweep applies to all alike: *fitting* coordinates, in which
inner products are taken; *held-out* coordinates, which give out-of-sample residuals; and its
*coefficients*, with a slot for each column that is in.
"""

from __future__ import annotations

import copy
from typing import NamedTuple

import numpy as np

from sweepreg._numerics import EPSILON, Array, Indices, Mask, reciprocal, row_squares
from sweepreg._solve.noise import alias_floor, inherited_noise, perfect_floor
from sweepreg._solve.solution import Solution

# The two kinds of noise level.
_ALIAS = 0
_PERFECT = 1
_TARGET = slice(-1, None)


class ResidualSums(NamedTuple):
    """Residual sums of squares and ranks, by problem, and by candidate if there are several."""

    rss: Array
    held_out: Array
    rank: Array


class NoiseLevels(NamedTuple):
    """The noise of a tableau's columns. In a stack, each field has a first axis of problems."""

    thresholds: Array
    """By column: the residual norm that is aliased whatever the coefficients."""
    levels: Array
    """By kind and column: the level for aliases, and that for a perfect fit."""
    suspect: Mask
    """By column: whether the full fit dropped it, where the rank was a close call."""
    target: Array
    """The target's own rounding, and the residual norm that is never a perfect fit."""

    @classmethod
    def of(cls, solution: Solution) -> NoiseLevels:
        noise = solution.noise.for_square_root()
        columns = solution.layout.model_columns()
        levels = np.array([noise.levels[columns], noise.float64[columns]])
        suspect = np.zeros(len(columns), dtype=bool)
        if len(solution.aliased) and (
            len(solution.remainder) or solution.marginal.any() or solution.reordered
        ):
            suspect[solution.aliased] = True
        target = np.array([levels[_PERFECT, -1], noise.visible[columns[-1]]])
        levels[:, -1] = 0.0
        return cls(noise.thresholds[columns], levels, suspect, target)


class Tableau:
    """`vectors` is problems by columns by coordinates, and the last column is the target."""

    def __init__(self, vectors: Array, n_fitting: int, noise: NoiseLevels) -> None:
        self._vectors = vectors
        self._noise = noise
        self._n_fitting = n_fitting
        self._n_coordinates = vectors.shape[2]
        self._slots = np.full(vectors.shape[1], -1)
        self._slot_levels = noise.levels[:, :, :0]
        self._free_slots: list[int] = []
        self._has_suspects = bool(noise.suspect.any())
        self.has_held_out = self._n_coordinates > n_fitting
        self.swept: Mask = np.zeros(vectors.shape[:2], dtype=bool)

    @classmethod
    def from_solution(cls, solution: Solution) -> Tableau:
        """Start with the intercept in, if there is one, and every feature out."""
        vectors = vectors_of(solution)
        noise = NoiseLevels(*(field[None] for field in NoiseLevels.of(solution)))
        tableau = cls(vectors[None], vectors.shape[1], noise)
        if solution.layout.intercept:
            tableau.enter(0)
        return tableau

    def copy(self) -> Tableau:
        twin = copy.copy(self)
        twin._vectors = self._vectors.copy()
        twin.swept = self.swept.copy()
        twin._slots = self._slots.copy()
        twin._slot_levels = self._slot_levels.copy()
        twin._free_slots = self._free_slots.copy()
        return twin

    def enter(self, k: int, where: Mask | bool = True) -> Mask:
        """Sweep column k in, except where it is aliased. Return where it came in."""
        if self._slots[k] < 0:
            self._give_slot(k)
        vector = self._vectors[:, k].copy()
        products = self._products_with(vector)
        floor = self.floors(slice(k, k + 1))[:, 0]
        if self._has_suspects:
            # The columns that the full fit kept may all be in together.
            suspect = self._noise.suspect
            floor *= suspect[:, k] | (suspect & self.swept).any(axis=1) | ~suspect.any(axis=1)
        entering: Mask = (products[:, k] > floor**2) & ~self.swept[:, k] & where
        vector[:, self._slots[k]] = 1.0
        np.negative(vector.take(self._slots, axis=1), out=products, where=self.swept)
        self._eliminate(k, vector, products, entering)
        return entering

    def leave(self, k: int, where: Mask | bool = True) -> None:
        """Sweep column k out, wherever it is in."""
        leaving = self.swept[:, k] & where
        if np.count_nonzero(leaving):
            vector = self._vectors[:, k].copy()
            slot = self._slots[k]
            products = np.where(self.swept, self._products_with(vector), self._vectors[:, :, slot])
            self._eliminate(k, vector, products, leaving)
            self._vectors[leaving, :, slot] = 0.0
            if not np.count_nonzero(self.swept[:, k]):
                self._free_slots.append(slot)
                self._slots[k] = -1

    def sums(self) -> ResidualSums:
        """Return the sums of squares of the present fits."""
        target = self._vectors[:, -1, : self._n_coordinates]
        return self._sums(target, self._residual_noise(_TARGET, _PERFECT)[:, 0], self.ranks())

    def sums_if_toggled(self, columns: Indices) -> ResidualSums:
        """Return the sums of squares after sweeping each of these columns alone, in or out."""
        vectors = self._vectors[:, columns, : self._n_coordinates]
        swept = self.swept.take(columns, axis=1)
        fitting = vectors[:, :, : self._n_fitting]
        target = self._vectors[:, -1]
        pivots = row_squares(fitting)
        products = (fitting @ target[:, : self._n_fitting, None])[:, :, 0]
        np.copyto(products, target.take(self._slots[columns], axis=1), where=swept)
        entering = ~swept
        if any_out := np.count_nonzero(entering):
            entering &= pivots > self.floors(columns) ** 2
        multiples = products * reciprocal(pivots, entering | swept)
        noise = self._residual_noise(slice(None) if any_out else _TARGET, _PERFECT)
        inherited = noise[:, _TARGET]
        if any_out:
            inherited = np.hypot(inherited, multiples * entering * noise.take(columns, axis=1))

        vectors *= -multiples[:, :, None]
        vectors += target[:, None, : self._n_coordinates]
        return self._sums(vectors, inherited, self.ranks()[:, None] + entering - swept)

    def subtableaux(self, columns: Indices) -> Tableau:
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
        coefs = self._vectors[:, columns[:, :, None], slots] * swept[:, :, None, :width]
        vectors = np.concatenate([fitting, vectors[..., self._n_fitting :], coefs], axis=3)
        # A column that is out takes along the noise of those that it was regressed on.
        levels = self._noise.levels[:, :, columns].swapaxes(1, 2)
        for kind in (_ALIAS, _PERFECT):
            noise = self._residual_noise(columns.ravel(), kind).reshape(swept.shape)
            np.copyto(levels[:, :, kind], noise, where=~swept)
        own_noise = NoiseLevels(
            self._noise.thresholds[:, columns].reshape(-1, width + 1),
            levels.reshape(-1, 2, width + 1),
            self._noise.suspect[:, columns].reshape(-1, width + 1),
            self._noise.target.repeat(len(columns), axis=0),
        )
        stack = Tableau(vectors.reshape(-1, *vectors.shape[2:]), fitting.shape[3], own_noise)
        stack.has_held_out = self.has_held_out
        stack._n_coordinates = vectors.shape[3] - width
        stack._slot_levels = own_noise.levels[:, :, :width].copy()
        stack._slots[:width] = stack._n_coordinates + np.arange(width)
        stack.swept = swept.reshape(-1, width + 1)
        return stack

    def coefficients(self) -> Array:
        """Return the target's coefficients on the columns that are in."""
        return np.where(self.swept, -self._vectors[:, -1, self._slots], 0.0)

    def duals(self, columns: Indices) -> Array:
        """For columns that are in, return the dual basis, whose inner products are `inv(X'X)`."""
        return self._vectors[:, columns, : self._n_fitting]

    def relied_on(self, columns: Indices) -> Mask:
        """Tell, by problem, which swept columns appear in the alias equations of `columns`."""
        coefs = self._vectors[:, columns][:, :, self._slots] * ~self.swept[:, columns, None]
        needed = np.abs(coefs) > self.floors(columns)[:, :, None] * np.sqrt(self.pivots())[:, None]
        return np.asarray(needed.any(axis=1) & self.swept)

    def floors(self, columns: slice | Indices) -> Array:
        """Return the residual norms up to which these columns are aliased."""
        noise = self._noise
        if not self._has_suspects:
            return self._residual_noise(columns, _ALIAS, noise.thresholds[:, columns])
        # Where the rank is a close call, a column must leave the Frobenius norm of
        # `count_independent` below 1. Then a refit keeps the same columns, in any order.
        levels = np.maximum(noise.levels[:, _ALIAS], noise.thresholds)
        used = (levels**2 * self.pivots() * self.swept).sum(axis=1, keepdims=True)
        coefs = self._vectors[:, columns][:, :, self._slots]
        inherited = inherited_noise(coefs, (levels * self.swept)[:, None])
        room: Array = np.sqrt(np.maximum(1 - used, EPSILON))
        return alias_floor(levels[:, columns], inherited) / room

    def pivots(self) -> Array:
        """Return each column's RSS on the swept others, or, if it is in, the reciprocal."""
        return row_squares(self._vectors[:, :, : self._n_fitting])

    def ranks(self) -> Array:
        return np.asarray(self.swept.sum(axis=1))

    def _products_with(self, vector: Array) -> Array:
        fitting = slice(self._n_fitting)
        products: Array = (self._vectors[:, :, fitting] @ vector[:, fitting, None])[:, :, 0]
        return products

    def _eliminate(self, k: int, vector: Array, products: Array, where: Mask) -> None:
        """Pivot on column k: a rank-one update, the same for a sweep in and a sweep out."""
        vector *= reciprocal(products[:, k], where)[:, None]
        self._vectors -= np.einsum("pi,pj->pij", products, vector)
        np.copyto(self._vectors[:, k], vector, where=where[:, None])
        self.swept[:, k] ^= where

    def _residual_noise(
        self, columns: slice | Indices, kind: int, thresholds: Array | None = None
    ) -> Array:
        """Return the columns' own noise, with what they inherit from those that are in."""
        coefs = self._vectors[:, columns, self._n_coordinates :]
        inherited = inherited_noise(coefs, self._slot_levels[:, kind, None])
        return alias_floor(self._noise.levels[:, kind, columns], inherited, thresholds)

    def _sums(self, residuals: Array, inherited: Array, rank: Array) -> ResidualSums:
        own, visible = self._noise.target.T
        floor = perfect_floor(own, inherited.T, visible).T ** 2
        rss = row_squares(residuals[..., : self._n_fitting])
        held_out = np.zeros(rss.shape)
        if self.has_held_out:
            held_out = row_squares(residuals[..., self._n_fitting :])
            held_out *= held_out > floor
        return ResidualSums(rss * (rss > floor), held_out, rank)

    def _give_slot(self, k: int) -> None:
        """Find column k a place for its coefficients. A free slot holds zeros."""
        if not self._free_slots:
            end = self._vectors.shape[2]
            more = 8 + (end - self._n_coordinates) // 2
            self._vectors = _widened(self._vectors, more)
            self._slot_levels = _widened(self._slot_levels, more)
            self._free_slots = list(reversed(range(end, end + more)))
        slot = self._free_slots.pop()
        self._slots[k] = slot
        self._slot_levels[:, :, slot - self._n_coordinates] = self._noise.levels[:, :, k]


def _widened(array: Array, more: int) -> Array:
    return np.concatenate([array, np.zeros((*array.shape[:2], more))], axis=2)


def vectors_of(solution: Solution) -> Array:
    """Return vectors that have the inner products of the parameters and the first target."""
    matrix, unreached = solution.square_root()
    columns = solution.layout.model_columns()
    vectors = np.zeros((len(columns), len(matrix) + 1))
    vectors[:, :-1] = matrix.T[columns]
    vectors[-1, -1] = unreached[0] ** 0.5
    return vectors
