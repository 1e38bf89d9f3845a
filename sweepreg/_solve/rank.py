"""Which columns are kept: the leftmost if the rank is clear-cut, and otherwise the strongest.

On smooth columns, left to right keeps nearly dependent early ones, whose huge multiples then
hide real later ones. Column pivoting (Businger and Golub, 1965) keeps the multiples small. A
column's *strength* is its residual over its noise level.
"""

from collections.abc import Callable

import numpy as np

from sweepreg._numerics import (
    Array,
    Indices,
    Mask,
    invert_lower,
    mask_of,
    pivoted_cholesky,
    pivoted_qr,
    reciprocal,
    row_squares,
)
from sweepreg._reduce import CrossProducts, Layout
from sweepreg._solve.factorization import LEAST_PIVOT, Factorization, Pivoting
from sweepreg._solve.noise import Noise, count_independent, residual_noise
from sweepreg._solve.refinement import MOST_ROUNDS, Refiner
from sweepreg._solve.sweeping import sweep_in_order

# After a sweep with more growth, a skipped column may hide anything, and refining it is wasted.
_MAX_GROWTH_TO_SKIP = 1e8
# Pivoting favours the left by this share, so that rounding does not decide between equal columns.
_LEFT_BIAS = 0.01
# A spare column is worth keeping only if the square of its strength exceeds this.
_LEAST_SPARE_PIVOT = 0.01
# How many directions beyond those of the kept columns are looked at.
_OVERSAMPLING = 8
# A principal component's strength is its norm, in units of the columns' noise. The noise itself
# has components of up to 3, and past the upper limit a few columns hold a component to six digits.
_WEAK_STRENGTHS = (5, 1000)
# The square of what the kept columns may miss of one, in the same units. With this, the RSS of
# smooth float32 columns is within 1% of an SVD's.
_MAX_MISSED = 0.3
_PANEL = 32


def sweep_left_to_right(refiner: Refiner, noise: Noise) -> bool:
    """Sweep in the given order and refine. Tell whether the rank is clear-cut, as is usual."""
    products = refiner.products
    norms = products.moments.norms[: products.layout.n_parameters]
    is_candidate = norms > noise.pivoting_levels[: len(norms)]
    refiner.start(Pivoting(is_candidate.nonzero()[0]))
    has_skipped = len(refiner.current.kept) < np.count_nonzero(is_candidate)
    if has_skipped and refiner.current.growth > _MAX_GROWTH_TO_SKIP:
        return False
    refiner.refine(noise)
    return is_clear_cut(refiner.current, products, noise)


def is_clear_cut(final: Factorization, products: CrossProducts, noise: Noise) -> bool:
    """Tell whether the kept columns are independent, and the others plainly aliased."""
    kept = final.kept
    residuals = np.sqrt(final.pivots)
    if not _is_plainly_independent(final, products, noise):
        if (residuals[kept] <= noise.thresholds[kept]).any():
            return False
        if final.count_independent(noise.levels) < len(kept):
            return False
    dropped = final.others[: products.layout.n_parameters - len(kept)]
    if not np.count_nonzero(residuals[dropped]):
        return True
    if noise.needs_spare_columns(dropped, lambda: final.inverse_root() * noise.levels[kept]):
        return False
    floors = np.maximum(final.noise_of(dropped, noise.levels), noise.thresholds[dropped])
    return bool((residuals[dropped] <= np.minimum(floors, noise.tolerated[dropped])).all())


def _is_plainly_independent(final: Factorization, products: CrossProducts, noise: Noise) -> bool:
    """Tell whether a cheap bound shows it. That needs the kept columns to be unreplaced."""
    kept = final.kept
    if final.basis is not None and mask_of(kept, len(final.pivots))[final.basis.changed].any():
        return False
    shares = noise.pivoting_levels[kept] / products.moments.norms[kept]
    return bool(shares.dot(shares) * len(kept) * final.growth < 1)


def leftmost_or(
    root: Array, noise: Noise, layout: Layout, strongest: Callable[[], Pivoting]
) -> Pivoting:
    """Choose the leftmost columns if the rank is clear-cut, and otherwise the strongest."""
    leftmost = GramSchmidtSelection(root[:, : layout.n_parameters], noise, stop_if_unclear=True)
    if leftmost.is_clear_cut:
        return Pivoting(leftmost.kept)
    del leftmost
    return _average_out_rounding(root, strongest(), noise, layout)


def pivot_products(refiner: Refiner, noise: Noise) -> None:
    """Run pivoted Cholesky in stages, recomputing the residuals when its digits run out."""
    layout = refiner.products.layout
    refiner.start(Pivoting(np.arange(layout.intercept), True))
    for _ in range(MOST_ROUNDS + 1):
        picked, is_complete = _next_strongest(refiner.current, _scales(noise, layout))
        refiner.sweep(Pivoting(np.append(refiner.current.kept, picked), True))
        kept = refiner.current.kept
        rank = refiner.current.count_independent(noise.pivoting_levels)
        if rank < len(kept):
            refiner.sweep(Pivoting(kept[:rank], True))
            return
        if is_complete or rank == min(layout.n_parameters, refiner.products.n_rows):
            return
        refiner.refine_once(noise)


def _next_strongest(current: Factorization, scales: Array) -> tuple[Indices, bool]:
    """Return the columns that this basis can put in order, and whether the rest are noise."""
    waiting = np.flatnonzero(~mask_of(current.kept, len(scales)))
    strengths = current.schur_complement(waiting, waiting)
    strengths *= scales[waiting]
    strengths *= scales[waiting, None]
    lost = LEAST_PIVOT * (current.magnitudes[waiting] * scales[waiting] ** 2).max(initial=0.0)
    return waiting[pivoted_cholesky(strengths, max(lost, 1.0))[0]], lost <= 1


def pivot_square_root(root: Array, noise: Noise, layout: Layout) -> Pivoting:
    """Choose the strongest columns by QR with column pivoting."""
    noise = noise.for_square_root()
    scales = _scales(noise, layout)
    first = layout.features.start
    scaled = _centred(root, layout)[:, layout.features] * scales[layout.features]
    order, upper = pivoted_qr(scaled)
    count = int(np.count_nonzero(np.abs(upper.diagonal()) > 1))
    picked = first + order[:count]
    biases = noise.pivoting_levels[picked] * scales[picked]
    count = count_independent(invert_lower(upper[:count, :count].T) * biases)
    return Pivoting(np.append(np.arange(first), picked[:count]), True)


def _average_out_rounding(
    root: Array, pivoting: Pivoting, noise: Noise, layout: Layout
) -> Pivoting:
    """Keep further float32 columns, until they reproduce every clear principal component.

    Rounding obscures a weak component in a few columns, and averages out over all of them.
    """
    spare = noise.is_float32[: layout.n_parameters] & ~mask_of(pivoting.kept, layout.n_parameters)
    if not spare.any():
        return pivoting
    residuals = _centred(root, layout)[:, : layout.n_parameters] * _scales(noise, layout)
    axes = np.linalg.qr(residuals[:, pivoting.kept[layout.features.start :]])[0]
    errors = _weak_components(residuals, axes)
    residuals -= axes @ (axes.T @ residuals)
    errors -= axes @ (axes.T @ errors)
    added = []
    while (missed := row_squares(errors.T)).max(initial=0.0) > _MAX_MISSED:
        pivots = row_squares(residuals.T)
        gains = (errors[:, missed.argmax()] @ residuals) ** 2
        gains *= reciprocal(pivots, spare & (pivots > _LEAST_SPARE_PIVOT))
        if not gains.any():
            break
        added.append(gains.argmax())
        axis = residuals[:, added[-1]] / np.sqrt(pivots[added[-1]])
        residuals -= np.outer(axis, axis @ residuals)
        errors -= np.outer(axis, axis @ errors)
    return Pivoting(np.append(pivoting.kept, np.array(added, dtype=np.intp)), True)


def _weak_components(scaled: Array, axes: Array) -> Array:
    """Return the principal components that are clear of the noise, but not by far.

    One step of subspace iteration from the kept columns' `axes` finds them.
    """
    right = axes.T @ scaled
    strongest = np.argsort(-row_squares((scaled - axes @ right).T))[:_OVERSAMPLING]
    further = scaled[:, strongest] - axes @ right[:, strongest]
    right = np.linalg.qr(np.vstack([right, further.T @ scaled]).T)[0]
    left, strengths = np.linalg.svd(scaled @ right, full_matrices=False)[:2]
    is_weak = (_WEAK_STRENGTHS[0] < strengths) & (strengths < _WEAK_STRENGTHS[1])
    return np.asarray(left[:, is_weak] * strengths[is_weak])


def _centred(root: Array, layout: Layout) -> Array:
    if not layout.intercept:
        return root
    constant = root[:, 0] / np.linalg.norm(root[:, 0])
    centred: Array = root - np.outer(constant, constant @ root)
    centred[:, 0] = 0.0
    return centred


def _scales(noise: Noise, layout: Layout) -> Array:
    """Return the factors that turn residuals into strengths, with a bias to the left."""
    levels = noise.pivoting_levels[: layout.n_parameters]
    biases = 1 + np.linspace(_LEFT_BIAS, 0, layout.n_parameters)
    scales: Array = biases * reciprocal(levels, levels > 0)
    return scales


class GramSchmidtSelection:
    """Keeps each column of `root` that is not aliased with the kept ones before it.

    This is block Gram-Schmidt with reorthogonalisation (Barlow and Smoktunowicz, 2013). After its
    coordinates, each vector carries its coefficients on the kept columns, times their noise
    levels, so that its floor is at hand.
    """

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
            self.is_clear_cut = not noise.needs_spare_columns(aliased, lambda: scaled_inverse)
        self.axes = self._axes[:rank, : self._n_axes]
        """Orthonormal rows. The first k span the first k kept columns."""

    def _is_finished(self) -> bool:
        has_given_up = self._stop_if_unclear and not self.is_clear_cut
        return has_given_up or len(self.kept) == len(self._axes)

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
        """Keep columns by a guess, and return for how many leading ones the guess is right."""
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
        """Guess that all are kept, until an alias has cut a panel short. Then guess by a sweep."""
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
        floors = residual_noise(self._noise.levels[columns], inherited)
        return np.asarray(norms <= np.maximum(floors, self._noise.thresholds[columns]))

    def _project_out(self, vectors: Array, axes: Array) -> None:
        vectors -= (vectors[:, : self._n_axes] @ axes[:, : self._n_axes].T) @ axes


def _count_leading(passed: Mask) -> int:
    """Count the passes before the first failure. The first column has passed already."""
    return 1 + int(np.count_nonzero(np.logical_and.accumulate(passed[1:])))
