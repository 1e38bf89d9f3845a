"""The alias rule from left to right, on a square root of the cross-products.

This is block Gram-Schmidt with reorthogonalisation (Barlow and Smoktunowicz, 2013), skipping
aliased columns. After its coordinates, each vector carries its coefficients on the kept
columns, times their noise levels, so that its floor is at hand.
"""

import numpy as np

from sweepreg._numerics import Array, Indices, Mask, invert_lower, reciprocal, row_squares
from sweepreg._solve.noise import Noise, alias_floor, count_independent
from sweepreg._solve.sweeping import sweep_in_order

_PANEL = 32


class Leftmost:
    """Keeps each column of `root` that is not aliased with the kept ones before it."""

    def __init__(self, root: Array, noise: Noise, stop_if_unclear: bool = False) -> None:
        self._n_axes, n_columns = root.shape
        self._tolerated = noise.tolerated
        self._noise = noise.for_square_root()
        self._stop_if_unclear = stop_if_unclear
        room = min(root.shape)
        self._axes = np.zeros((room, self._n_axes + room))
        self.kept: Indices = np.arange(0)
        self.is_clear_cut = True
        self._has_met_alias = False

        start = 0
        size = 2 * _PANEL
        while start < n_columns and not self._is_finished():
            rank = len(self.kept)
            self._take_block(root, np.arange(start, min(start + size, n_columns)))
            start += size
            # Long runs of aliases go by in ever larger steps.
            size = 2 * _PANEL if len(self.kept) > rank else min(2 * size, 32 * _PANEL)
        rank = len(self.kept)
        scaled_inverse = self._axes[:rank, self._n_axes : self._n_axes + rank]
        self.is_clear_cut = self.is_clear_cut and count_independent(scaled_inverse) == rank
        if stop_if_unclear and self.is_clear_cut:
            aliased = np.delete(np.arange(n_columns), self.kept)
            self.is_clear_cut = not noise.may_blur(aliased, lambda: scaled_inverse)
        self.axes = self._axes[:rank, : self._n_axes]
        """Orthonormal rows. The first k span the first k kept columns."""

    def _is_finished(self) -> bool:
        return len(self.kept) == len(self._axes) or (
            self._stop_if_unclear and not self.is_clear_cut
        )

    def _take_block(self, root: Array, columns: Indices) -> None:
        room = min(len(self.kept) + len(columns), len(self._axes))
        vectors = np.zeros((len(columns), self._n_axes + room))
        vectors[:, : self._n_axes] = root[:, columns].T
        projected = 0
        while len(columns) and not self._is_finished():
            new_axes = self._axes[projected : len(self.kept), : vectors.shape[1]]
            projected = len(self.kept)
            self._project_out(vectors, new_axes)
            # Most aliases show at once, and are spared the second projection.
            is_left = ~self._is_plainly_aliased(vectors, columns)
            vectors = vectors[is_left]
            columns = columns[is_left]
            self._project_out(vectors, new_axes)
            norms = self._norms(vectors)
            aliased = self._is_aliased(norms, vectors, columns)
            small = norms <= self._tolerated[columns]
            # A large alias further right may yet become small, once more columns are kept.
            leading = np.logical_and.accumulate(aliased)
            self.is_clear_cut &= bool(small[leading].all())
            undecided = np.flatnonzero(~(leading | (aliased & small)))
            if not len(undecided) or self._is_finished():
                return
            panel = undecided[:_PANEL]
            waiting = undecided[self._take_panel(vectors[panel], columns[panel]) :]
            vectors = vectors[waiting]
            columns = columns[waiting]

    def _take_panel(self, vectors: Array, columns: Indices) -> int:
        """Guess which columns are kept, and tell for how many the rule agrees."""
        coordinates = vectors[:, : self._n_axes]
        is_guessed = self._guess_kept(coordinates)
        guessed = np.flatnonzero(is_guessed)
        axes = self._leading_axes(vectors[guessed], columns[guessed])
        count = guessed[len(axes)] if len(axes) < len(guessed) else len(columns)
        guessed = guessed[: len(axes)]
        if len(skipped := np.flatnonzero(~is_guessed[:count])):
            multiples = coordinates[skipped] @ axes[:, : self._n_axes].T
            residuals = vectors[skipped] - (multiples * (guessed < skipped[:, None])) @ axes
            doubtful = skipped[~self._is_plainly_aliased(residuals, columns[skipped])]
            count = doubtful.min(initial=count)
        guessed = guessed[guessed < count]
        rank = len(self.kept)
        self._axes[rank : rank + len(guessed), : axes.shape[1]] = axes[: len(guessed)]
        self.kept = np.append(self.kept, columns[guessed])
        self._has_met_alias |= bool(count < len(columns))
        return int(count)

    def _guess_kept(self, coordinates: Array) -> Mask:
        """A sweep pays for itself only where aliases cut the panels short."""
        if not self._has_met_alias:
            return np.ones(len(coordinates), dtype=bool)
        norms = self._norms(coordinates)
        units = coordinates * reciprocal(norms, norms > 0)[:, None]
        is_guessed = sweep_in_order(units @ units.T).swept
        is_guessed[0] = True
        return is_guessed

    def _leading_axes(self, vectors: Array, columns: Indices) -> Array:
        """Suppose that all these columns are kept, and return their axes up to the first alias."""
        n_axes = self._n_axes
        rank = len(self.kept)
        panel = vectors[: len(self._axes) - rank]
        upper = np.asarray(np.linalg.qr(panel[:, :n_axes].T, mode="r"))
        norms = np.abs(upper.diagonal())
        count = _count_leading(norms > self._noise.pivoting_levels[columns[: len(norms)]])
        levels = self._noise.levels[columns[:count]]
        inverse = invert_lower(upper[:count, :count].T / upper.diagonal()[:count])
        residuals = inverse @ panel[:count]
        slots = slice(n_axes + rank, n_axes + rank + count)
        residuals[:, slots] = np.tril(inverse, -1) * levels
        count = _count_leading(~self._is_aliased(norms[:count], residuals, columns[:count]))
        residuals[:, slots] += np.diag(levels)

        axes: Array = residuals[:count] / norms[:count, None]
        self._project_out(axes, self._axes[:rank, : axes.shape[1]])
        return invert_lower(np.linalg.cholesky(axes[:, :n_axes] @ axes[:, :n_axes].T)) @ axes

    def _norms(self, vectors: Array) -> Array:
        return np.sqrt(row_squares(vectors[:, : self._n_axes]))

    def _is_plainly_aliased(self, vectors: Array, columns: Indices) -> Mask:
        norms = self._norms(vectors)
        return self._is_aliased(norms, vectors, columns) & (norms <= self._tolerated[columns])

    def _is_aliased(self, norms: Array, vectors: Array, columns: Indices) -> Mask:
        inherited = np.sqrt(row_squares(vectors[:, self._n_axes :]))
        floors = alias_floor(
            self._noise.levels[columns], inherited, self._noise.thresholds[columns]
        )
        return np.asarray(norms <= floors)

    def _project_out(self, vectors: Array, axes: Array) -> None:
        vectors -= (vectors[:, : self._n_axes] @ axes[:, : self._n_axes].T) @ axes


def _count_leading(passed: Mask) -> int:
    """Count the passes before the first failure. The first column has passed already."""
    return 1 + int(np.count_nonzero(np.logical_and.accumulate(passed[1:])))
