"""Sweeps in any order, in and out, for a stack of problems at once.

The tableau is held as a square root: a vector for each column, whose inner products are
the entries of the swept matrix. A column that is out holds its residual on those that are
in. That halves the digits lost, so float64 serves for any data that the alias rule keeps.

A vector has three parts, and a sweep applies to all alike: *fitting* coordinates, in which
inner products are taken; *held-out* coordinates, which give out-of-sample errors; and its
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


class Errors(NamedTuple):
    """What some fits come to. The first axis runs over the problems."""

    rss: Array
    held_out: Array
    rank: Array


class Limits(NamedTuple):
    """The noise of a tableau's columns. In a stack, each field has a first axis of problems."""

    thresholds: Array
    """By column: what is dropped whatever its coefficients."""
    levels: Array
    """By kind and column: the level for aliases, and that for a perfect fit."""
    suspect: Mask
    """By column: whether the full fit dropped it, where the rank was a close call."""
    target: Array
    """The target's own rounding, and the residual that is visible."""

    @classmethod
    def of(cls, solution: Solution) -> Limits:
        noise = solution.noise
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

    @classmethod
    def stacked(cls, problems: list[Limits]) -> Limits:
        return cls(*map(np.array, zip(*problems, strict=True)))


class Tableau:
    """`vectors` is problems by columns by coordinates, and the last column is the target."""

    def __init__(self, vectors: Array, n_fitting: int, limits: Limits) -> None:
        self._vectors = vectors
        self._limits = limits
        self._n_fitting = n_fitting
        self._n_coordinates = vectors.shape[2]
        self._slots = np.full(vectors.shape[1], -1)
        self._slot_levels = limits.levels[:, :, :0]
        self._free_slots: list[int] = []
        self._has_suspects = bool(limits.suspect.any())
        self.swept: Mask = np.zeros(vectors.shape[:2], dtype=bool)

    @classmethod
    def from_solution(cls, solution: Solution) -> Tableau:
        """Start with the intercept in, if there is one, and every feature out."""
        vectors = vectors_of(solution)
        tableau = cls(vectors[None], vectors.shape[1], Limits.stacked([Limits.of(solution)]))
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
            suspect = self._limits.suspect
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

    def errors(self) -> Errors:
        """Return the errors of the present fits."""
        target = self._vectors[:, -1, : self._n_coordinates]
        return self._errors(target, self._noise(_TARGET, _PERFECT)[:, 0], self._ranks())

    def errors_if_toggled(self, columns: Indices) -> Errors:
        """Return the errors after sweeping each of these columns alone, in or out."""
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
        noise = self._noise(slice(None) if any_out else _TARGET, _PERFECT)
        inherited = noise[:, _TARGET]
        if any_out:
            inherited = np.hypot(inherited, multiples * entering * noise.take(columns, axis=1))

        vectors *= -multiples[:, :, None]
        vectors += target[:, None, : self._n_coordinates]
        return self._errors(vectors, inherited, self._ranks()[:, None] + entering - swept)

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
        coefs = self._vectors[:, columns[:, :, None], slots] * swept[:, :, None, :width]
        vectors = np.concatenate([fitting, vectors[..., self._n_fitting :], coefs], axis=3)
        # A column that is out takes along the noise of those that it was regressed on.
        levels = self._limits.levels[:, :, columns].swapaxes(1, 2)
        for kind in (_ALIAS, _PERFECT):
            noise = self._noise(columns.ravel(), kind).reshape(swept.shape)
            np.copyto(levels[:, :, kind], noise, where=~swept)
        limits = Limits(
            self._limits.thresholds[:, columns].reshape(-1, width + 1),
            levels.reshape(-1, 2, width + 1),
            self._limits.suspect[:, columns].reshape(-1, width + 1),
            self._limits.target.repeat(len(columns), axis=0),
        )
        excerpts = Tableau(vectors.reshape(-1, *vectors.shape[2:]), fitting.shape[3], limits)
        excerpts._n_coordinates = vectors.shape[3] - width
        excerpts._slot_levels = limits.levels[:, :, :width].copy()
        excerpts._slots[:width] = excerpts._n_coordinates + np.arange(width)
        excerpts.swept = swept.reshape(-1, width + 1)
        return excerpts

    def coefficients(self) -> Array:
        """Return the target's fit on the columns that are in."""
        return np.where(self.swept, -self._vectors[:, -1, self._slots], 0.0)

    def duals(self, columns: Indices) -> Array:
        """For columns that are in, return vectors whose inner products are `inv(X'X)`."""
        return self._vectors[:, columns, : self._n_fitting]

    def relied_on(self, columns: Indices) -> Mask:
        """Tell, by problem, which columns could not leave without freeing one of `columns`."""
        coefs = self._vectors[:, columns][:, :, self._slots] * ~self.swept[:, columns, None]
        needed = coefs**2 > self.floors(columns)[:, :, None] ** 2 * self.pivots()[:, None]
        return np.asarray(needed.any(axis=1) & self.swept)

    def floors(self, columns: slice | Indices) -> Array:
        """Return the residual norms up to which these columns are aliased."""
        limits = self._limits
        own = limits.levels[:, _ALIAS, columns]
        if not self._has_suspects:
            inherited = self._inherited(columns, _ALIAS)
            return alias_floor(own, inherited, limits.thresholds[:, columns])
        # Where the rank is a close call, a column must leave the Frobenius norm of
        # `count_independent` below 1. Then a refit keeps the same columns, in any order.
        levels = np.maximum(limits.levels[:, _ALIAS], limits.thresholds)
        used = (levels**2 * self.pivots() * self.swept).sum(axis=1, keepdims=True)
        coefs = self._vectors[:, columns][:, :, self._slots]
        inherited = inherited_noise(coefs, (levels * self.swept)[:, None])
        room: Array = np.sqrt(np.maximum(1 - used, EPSILON))
        return alias_floor(levels[:, columns], inherited) / room

    @property
    def has_held_out(self) -> bool:
        return bool(self._n_coordinates > self._n_fitting)

    def pivots(self) -> Array:
        """Return each column's residual sum of squares, or, if it is in, the reciprocal."""
        return row_squares(self._vectors[:, :, : self._n_fitting])

    def _ranks(self) -> Array:
        return np.asarray(self.swept.sum(axis=1))

    def _products_with(self, vector: Array) -> Array:
        fitting = slice(self._n_fitting)
        products: Array = (self._vectors[:, :, fitting] @ vector[:, fitting, None])[:, :, 0]
        return products

    def _eliminate(self, k: int, vector: Array, products: Array, where: Mask) -> None:
        vector *= reciprocal(products[:, k], where)[:, None]
        self._vectors -= np.einsum("pi,pj->pij", products, vector)
        np.copyto(self._vectors[:, k], vector, where=where[:, None])
        self.swept[:, k] ^= where

    def _inherited(self, columns: slice | Indices, kind: int) -> Array:
        """Return the noise that residuals have from the columns that are in."""
        coefs = self._vectors[:, columns, self._n_coordinates :]
        return inherited_noise(coefs, self._slot_levels[:, kind, None])

    def _noise(self, columns: slice | Indices, kind: int) -> Array:
        return alias_floor(self._limits.levels[:, kind, columns], self._inherited(columns, kind))

    def _errors(self, residuals: Array, inherited: Array, rank: Array) -> Errors:
        target = self._limits.target
        floor = perfect_floor(target[:, 0], inherited.T, target[:, 1]).T ** 2
        rss = row_squares(residuals[..., : self._n_fitting])
        held_out = np.zeros(rss.shape)
        if self.has_held_out:
            held_out = row_squares(residuals[..., self._n_fitting :])
            held_out *= held_out > floor
        return Errors(rss * (rss > floor), held_out, rank)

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
        self._slot_levels[:, :, slot - self._n_coordinates] = self._limits.levels[:, :, k]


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
