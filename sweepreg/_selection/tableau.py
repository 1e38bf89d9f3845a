"""The reversible sweep operator (Goodnight, 1979), on a stack of problems at once.

The tableau is held as a square root: a vector for each column, whose inner products are
the entries of the swept matrix. Sweeping in is then a step of modified Gram-Schmidt, and a
column that is out holds its residual on those that are in. That halves the digits lost, so
float64 serves for any data that the alias rule keeps.

A vector has three parts, and a sweep applies to all alike: *fitting* coordinates, in which
inner products are taken; *held-out* coordinates, which give out-of-sample residuals; and its
*coefficients*, with a slot for each column that is in.

`updates.py` turns runs of sweeps into matrix products.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sweepreg._numerics import Array, Indices, Mask, reciprocal, row_squares
from sweepreg._selection.updates import Panel, Vectors
from sweepreg._solve import Solution, inherited_noise, perfect_floor, residual_noise

# The two kinds of noise level: that which makes a column aliased, and a fit perfect.
_ALIAS = 0
_PERFECT = 1
# Columns enter together in panels, unless they are so few that one at a time is faster.
_PANEL = 64
_NARROWEST_PANEL = 8


class ResidualSums(NamedTuple):
    """Residual sums of squares and ranks, by problem, and by candidate if there are several."""

    rss: Array
    held_out: Array
    """The sum of squared errors on a fold's test rows."""
    rank: Array


class NoiseLevels(NamedTuple):
    """The rounding in a tableau's columns, as norms. In a stack, the first axis is the problems."""

    thresholds: Array
    """By column: the residual norm that is aliased whatever the coefficients."""
    levels: Array
    """By kind and column: the level for aliases, and that for a perfect fit."""
    doubtful: Mask
    """By column: whether the full fit dropped it, if that fit's rank was not clear-cut."""
    target: Array
    """The target's own rounding, and the residual norm that is never a perfect fit."""

    @classmethod
    def of(cls, solution: Solution) -> NoiseLevels:
        noise = solution.noise.for_square_root()
        columns = solution.layout.model_columns()
        levels = np.array([noise.levels[columns], noise.float64[columns]])
        doubtful = np.zeros(len(columns), dtype=bool)
        if len(solution.aliased) and (
            len(solution.remainder) or solution.marginal.any() or solution.reordered
        ):
            doubtful[solution.aliased] = True
        target = np.array([levels[_PERFECT, -1], noise.max_inherited[columns[-1]]])
        levels[:, -1] = 0.0
        return cls(noise.thresholds[columns], levels, doubtful, target)


class Tableau:
    """A stack of swept matrices, one for each problem, held as square roots.

    `vectors` is problems by columns by coordinates, and the last column is the target.
    """

    def __init__(self, vectors: Array, n_fitting: int, noise: NoiseLevels) -> None:
        self._vectors = Vectors.of(vectors, n_fitting)
        self._noise = noise
        self._least_floors = np.maximum(noise.levels[:, _ALIAS], noise.thresholds)
        self._imperfect_rss = noise.target.sum(axis=1) ** 2
        self._n_fitting = n_fitting
        self._n_coordinates = vectors.shape[2]
        self._slots = np.full(vectors.shape[1], -1)
        """For each column that is in, where the vectors hold their coefficients on it."""
        self._slot_levels = noise.levels[:, :, :0]
        self._free_slots: list[int] = []
        self._is_rank_doubtful = bool(noise.doubtful.any())
        self._is_trial = False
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
        twin._vectors = Vectors.of(self._vectors.all().copy(), self._n_fitting)
        twin.swept = self.swept.copy()
        twin._slots = self._slots.copy()
        twin._slot_levels = self._slot_levels.copy()
        twin._free_slots = self._free_slots.copy()
        return twin

    def enter(self, k: int, where: Mask | bool = True) -> Mask:
        """Sweep column k in, except where it is aliased. Return where it came in."""
        if self._slots[k] < 0:
            self._give_slots([k])
        vector = self._vectors.take(k)
        products = self._vectors.products_with(vector)
        floor = self._floors(vector[:, None], slice(k, k + 1))[:, 0]
        if self._is_rank_doubtful:
            # The columns that the full fit kept may all be in together.
            doubtful = self._noise.doubtful
            floor *= doubtful[:, k] | (doubtful & self.swept).any(axis=1) | ~doubtful.any(axis=1)
        entering: Mask = (products[:, k] > floor**2) & ~self.swept[:, k] & where
        vector[:, self._slots[k]] = 1.0
        np.negative(vector.take(self._slots, axis=1), out=products, where=self.swept)
        self._vectors.eliminate(k, vector, products, entering)
        self.swept[:, k] ^= entering
        return entering

    def leave(self, k: int, where: Mask | bool = True) -> None:
        """Sweep column k out, wherever it is in."""
        leaving = self.swept[:, k] & where
        if np.count_nonzero(leaving):
            slot = self._slots[k]
            coefs = self._vectors.all()[:, :, slot]
            vector = self._vectors.take(k)
            products = np.where(self.swept, self._vectors.products_with(vector), coefs)
            self._vectors.eliminate(k, vector, products, leaving)
            self.swept[:, k] ^= leaving
            self._vectors.all()[leaving, :, slot] = 0.0
            self._free_slot_if_out(k)

    def enter_all(self, columns: Indices, where: Mask | bool = True) -> None:
        """Enter these columns in turn. `where` is by problem and column."""
        # Where the rank is doubtful, each sweep changes the rule for the next.
        if len(columns) < _NARROWEST_PANEL or self._is_rank_doubtful:
            for i, k in enumerate(columns.tolist()):
                self.enter(k, where if isinstance(where, bool) else where[:, i])
            return
        wanted = ~self.swept[:, columns] & where
        self._give_slots(columns[self._slots[columns] < 0].tolist())
        for start in range(0, len(columns), _PANEL):
            self._enter_panel(columns[start : start + _PANEL], wanted[:, start : start + _PANEL])

    def enter_strongest_first(self, columns: Indices) -> None:
        """Enter these columns as a fit to them would: with pivoting, if the rank is doubtful."""
        if not self._is_rank_doubtful:
            self.enter_all(columns)
            return
        is_doubtful = self._noise.doubtful[:, columns].any(axis=0)
        self.enter_all(columns[~is_doubtful])
        waiting = columns[is_doubtful].tolist()
        while waiting:
            floors = self._least_floors[0, waiting]
            strengths = np.sqrt(self.pivots()[0, waiting]) * reciprocal(floors, floors > 0)
            self.enter(waiting.pop(strengths.argmax()))

    def leave_all(self, columns: Indices, where: Mask | bool = True) -> None:
        """Sweep these columns out. `where` is by problem and column."""
        # Nearly dependent columns lose twice the digits if they leave one at a time.
        if len(columns) == 1:
            self.leave(columns.item(), where if isinstance(where, bool) else where[:, 0])
            return
        wanted = self.swept[:, columns] & where
        for start in range(0, len(columns), _PANEL):
            self._leave_panel(columns[start : start + _PANEL], wanted[:, start : start + _PANEL])

    def sums(self) -> ResidualSums:
        """Return the sums of squares of the present fits."""
        target = self._vectors.take(-1)
        residuals = target[:, : self._n_coordinates]
        return self._sums(residuals, lambda: self._target_noise(target), self.ranks())

    def sums_if_toggled(self, columns: Indices) -> ResidualSums:
        """Return the sums of squares after sweeping each of these columns alone, in or out."""
        vectors = self._vectors.take(columns)
        target = self._vectors.take(-1)
        swept = self.swept.take(columns, axis=1)
        fitting = vectors[:, :, : self._n_fitting]
        pivots = row_squares(fitting)
        products = (fitting @ target[:, : self._n_fitting, None])[:, :, 0]
        np.copyto(products, target.take(self._slots[columns], axis=1), where=swept)
        entering = ~swept
        if np.count_nonzero(entering):
            entering &= pivots > self._floors(vectors, columns) ** 2
        multiples = products * reciprocal(pivots, entering | swept)

        def inherited() -> Array:
            added = multiples * entering * self._residual_noise(vectors, columns, _PERFECT)
            return np.asarray(np.hypot(self._target_noise(target)[:, None], added))

        residuals = vectors[:, :, : self._n_coordinates] * -multiples[:, :, None]
        residuals += target[:, None, : self._n_coordinates]
        return self._sums(residuals, inherited, self.ranks()[:, None] + entering - swept)

    def least_rss_if_entered(self, columns: Indices) -> Array | None:
        """Return lower bounds on the RSS with each column in, or None if they save no time."""
        return self._vectors.least_rss(columns, self._least_floors[0])

    def subtableaux(self, columns: Indices, held_out: bool = True) -> Tableau:
        """Return a tableau for each row of `columns`, with those columns and the target.

        Trying sweeps there leaves this one as it is. They must go from left to right, and only
        the sums may then be read. The problems of the result run over these problems, and
        within each over the rows.
        """
        width = columns.shape[1]
        columns = np.column_stack([columns, np.full(len(columns), -1)])
        swept = self.swept[:, columns]
        given = self._vectors.take(columns.ravel())
        n_coordinates = self._n_coordinates if held_out else self._n_fitting
        vectors = given.reshape(*swept.shape, -1)[..., :n_coordinates]
        # A few columns span few dimensions, so a rotation leaves most coordinates zero.
        triangles = np.linalg.qr(vectors[..., : self._n_fitting].swapaxes(2, 3), mode="r")
        fitting = np.swapaxes(triangles, 2, 3)
        coefs = np.zeros((*swept.shape, width))
        if swept.any():
            places = np.arange(columns.size).reshape(*columns.shape, 1)
            coefs = given[:, places, self._slots[columns[:, None, :width]]]
            coefs *= swept[:, :, None, :width]
        vectors = np.concatenate([fitting, vectors[..., self._n_fitting :], coefs], axis=3)
        # A column that is out takes along the noise of those that it was regressed on.
        levels = self._noise.levels[:, :, columns].swapaxes(1, 2)
        for kind in (_ALIAS, _PERFECT):
            noise = self._residual_noise(given, columns.ravel(), kind).reshape(swept.shape)
            np.copyto(levels[:, :, kind], noise, where=~swept)
        own_noise = NoiseLevels(
            self._noise.thresholds[:, columns].reshape(-1, width + 1),
            levels.reshape(-1, 2, width + 1),
            self._noise.doubtful[:, columns].reshape(-1, width + 1),
            self._noise.target.repeat(len(columns), axis=0),
        )
        stack = Tableau(vectors.reshape(-1, *vectors.shape[2:]), fitting.shape[3], own_noise)
        # A trial stops updating the columns it has passed, but a doubtful rank needs them all.
        stack._is_trial = not self._is_rank_doubtful
        stack.has_held_out = self.has_held_out and held_out
        stack._n_coordinates = vectors.shape[3] - width
        stack._slot_levels = own_noise.levels[:, :, :width].copy()
        stack._slots[:width] = stack._n_coordinates + np.arange(width)
        stack.swept = swept.reshape(-1, width + 1)
        return stack

    def coefficients(self) -> Array:
        """Return the target's coefficients on the columns that are in."""
        return np.where(self.swept, -self._vectors.take(-1)[:, self._slots], 0.0)

    def duals(self, columns: Indices) -> Array:
        """For columns that are in, return the dual basis, whose inner products are `inv(X'X)`."""
        return self._vectors.take(columns)[:, :, : self._n_fitting]

    def relied_on(self, columns: Indices) -> Mask:
        """Tell, by problem, which swept columns appear in the alias equations of `columns`."""
        vectors = self._vectors.take(columns)
        coefs = vectors[:, :, self._slots] * ~self.swept[:, columns, None]
        floors = self._floors(vectors, columns)
        needed = np.abs(coefs) > floors[:, :, None] * np.sqrt(self.pivots())[:, None]
        return np.asarray(needed.any(axis=1) & self.swept)

    def pivots(self) -> Array:
        """Return each column's RSS on the swept others, or, if it is in, the reciprocal."""
        return row_squares(self._vectors.all()[:, :, : self._n_fitting])

    def ranks(self) -> Array:
        ranks: Array = np.add.reduce(self.swept, axis=1)
        return ranks

    def _enter_panel(self, columns: Indices, wanted: Mask) -> None:
        """Sweep several columns in at once, leaving out those that prove aliased."""
        vectors = self._vectors.take(columns)
        places = np.arange(len(columns))
        slots = self._slots[columns]
        vectors[:, places, slots] = 1.0
        norms = np.sqrt(row_squares(vectors[:, :, : self._n_fitting]))
        entering = wanted & (norms > self._least_floors[:, columns])
        while entering.any():
            panel = Panel(vectors, self._n_fitting, entering)
            carried = panel.carried()
            residuals = carried * panel.norms[:, :, None]
            residuals[:, places, slots] = 0.0
            aliased = entering & ~(panel.norms > self._floors(residuals, columns))
            if not aliased.any():
                self.swept[:, columns] |= entering
                rows = self._still_needed(columns)
                coefs = -carried.take(self._slots[rows], axis=2).swapaxes(1, 2)
                self._eliminate_panel(columns, panel, coefs, ~self.swept[:, rows])
                return
            # An aliased column spoils the residuals after it, so only the first is certain.
            entering &= ~(aliased & (aliased.cumsum(axis=1) == 1))

    def _leave_panel(self, columns: Indices, leaving: Mask) -> None:
        """Sweep several columns out at once."""
        vectors = self._vectors.all()
        panel = Panel(vectors[:, columns], self._n_fitting, leaving)
        slots = self._slots[columns]
        coefs = vectors.take(slots, axis=2)
        coefs[:, columns] *= ~leaving[:, :, None]
        coefs[:, columns, np.arange(len(columns))] -= leaving
        rows = self._still_needed(columns)
        coefs = panel.combine(coefs[:, rows].swapaxes(1, 2) * leaving[:, :, None]).swapaxes(1, 2)
        self.swept[:, columns] ^= leaving
        self._eliminate_panel(columns, panel, coefs, self.swept[:, rows])
        problem, place = np.nonzero(leaving)
        vectors[problem, :, slots[place]] = 0.0
        for k in columns[leaving.any(axis=0)].tolist():
            self._free_slot_if_out(k)

    def _eliminate_panel(self, columns: Indices, panel: Panel, coefs: Array, alike: Mask) -> None:
        """Update the vectors for a panel's sweep.

        Those that are `alike`, in or out as the panel was, lose their projection on it. The others
        lose the multiples `coefs` of its orthonormal vectors.
        """
        vectors = self._vectors.all()
        vectors[:, columns] *= ~panel.where[:, :, None]
        vectors = vectors[:, self._still_needed(columns)]
        panel.subtract_from(vectors, coefs, alike)

    def _still_needed(self, panel: Indices) -> slice:
        """Return the columns that must be updated when this panel is swept."""
        return slice(panel[-1] + 1 if self._is_trial else 0, None)

    def _floors(self, vectors: Array, columns: slice | Indices) -> Array:
        """Return the residual norms up to which columns with these vectors are aliased."""
        levels = self._least_floors
        if not self._is_rank_doubtful:
            return np.maximum(self._residual_noise(vectors, columns, _ALIAS), levels[:, columns])
        # Where the rank is doubtful, a column must leave the Frobenius norm of
        # `count_independent` below 1. Then a refit keeps the same columns, in any order.
        used = (levels**2 * self.pivots() * self.swept).sum(axis=1, keepdims=True)
        inherited = inherited_noise(vectors[:, :, self._slots], (levels * self.swept)[:, None])
        # Columns that average out float32's rounding pass that norm, and must bar no others.
        room: Array = np.sqrt(np.where(used < 1, 1 - used, 1.0))
        return residual_noise(levels[:, columns], inherited) / room

    def _residual_noise(self, vectors: Array, columns: slice | Indices, kind: int) -> Array:
        """Return the columns' own noise, with what they inherit from those that are in."""
        coefs = vectors[:, :, self._n_coordinates :]
        inherited = inherited_noise(coefs, self._slot_levels[:, kind, None])
        return residual_noise(self._noise.levels[:, kind, columns], inherited)

    def _target_noise(self, target: Array) -> Array:
        return self._residual_noise(target[:, None], slice(-1, None), _PERFECT)[:, 0]

    def _sums(self, residuals: Array, inherited: Callable[[], Array], rank: Array) -> ResidualSums:
        """Return the residuals' sums of squares, with 0 for a perfect fit.

        `inherited` gives the noise from the columns that are in. It is called only for fits near
        perfect.
        """
        rss = least = row_squares(residuals[..., : self._n_fitting])
        held_out = np.zeros(rss.shape)
        if self.has_held_out:
            held_out = row_squares(residuals[..., self._n_fitting :])
            # In a stack, one problem is all the data, and has no rows held out.
            least = np.minimum(rss, held_out, out=rss.copy(), where=held_out > 0)
        if np.count_nonzero(self._imperfect_rss >= least.T):
            own, visible = self._noise.target.T
            floor = perfect_floor(own, inherited().T, visible).T ** 2
            rss *= rss > floor
            held_out *= held_out > floor
        return ResidualSums(rss, held_out, rank)

    def _give_slots(self, columns: list[int]) -> None:
        """Find each column a place for its coefficients. A free slot holds zeros."""
        if (lacking := len(columns) - len(self._free_slots)) > 0:
            count = self._slot_levels.shape[2]
            more = min(max(8 + count // 2, lacking), len(self._slots) - count)
            self._vectors = Vectors.of(_widened(self._vectors.all(), more), self._n_fitting)
            self._slot_levels = _widened(self._slot_levels, more)
            end = self._n_coordinates + count
            self._free_slots[:0] = reversed(range(end, end + more))
        for k in columns:
            self._slots[k] = slot = self._free_slots.pop()
            self._slot_levels[:, :, slot - self._n_coordinates] = self._noise.levels[:, :, k]

    def _free_slot_if_out(self, k: int) -> None:
        if not np.count_nonzero(self.swept[:, k]):
            self._free_slots.append(self._slots[k])
            self._slots[k] = -1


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
