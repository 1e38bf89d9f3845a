"""The alias rule applied to the strongest column first, which reveals the rank.

On smooth columns, left to right keeps nearly dependent early ones, whose huge multiples then
hide real later ones. Column pivoting (Businger and Golub, 1965) keeps the multiples small. A
column's strength is its residual over its noise level.
"""

from collections.abc import Callable

import numpy as np

from sweepreg._numerics import (
    Array,
    Indices,
    invert_lower,
    mask_of,
    pivoted_cholesky,
    pivoted_qr,
    reciprocal,
    row_squares,
)
from sweepreg._numerics.tolerances import CLEAR_CUT
from sweepreg._reduce import Layout
from sweepreg._solve.factorization import LEAST_PIVOT, Factorization, Pivoting
from sweepreg._solve.gram_schmidt import Leftmost
from sweepreg._solve.noise import Noise, count_independent
from sweepreg._solve.refinement import MOST_ROUNDS, Refiner

# How many directions beyond those of the kept columns are looked at.
_OVERSAMPLING = 8
# A principal component's strength is its norm, in units of the columns' noise. The noise itself
# has components of up to 3, and past the upper limit a few columns hold a component to six digits.
_WEAK_STRENGTHS = (5, 1000)
# The square of what the kept columns may miss of one, in the same units. With this, the RSS of
# smooth float32 columns is within 1% of an SVD's.
_MOST_BLUR = 0.3


def leftmost_or(
    root: Array, noise: Noise, layout: Layout, strongest: Callable[[], Pivoting]
) -> Pivoting:
    """Choose the leftmost columns if the rank is clear-cut, and otherwise the strongest."""
    leftmost = Leftmost(root[:, : layout.n_parameters], noise, stop_if_unclear=True)
    if leftmost.is_clear_cut:
        return Pivoting(leftmost.kept)
    del leftmost
    return _average_out_rounding(root, strongest(), noise, layout)


def pivot_products(refiner: Refiner, noise: Noise) -> None:
    """Run pivoted Cholesky in stages, measuring the residuals anew when its digits run out."""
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
        refiner.sharpen(noise)


def _next_strongest(current: Factorization, scales: Array) -> tuple[Indices, bool]:
    """Return the columns that this basis can put in order, and whether the rest are noise."""
    waiting = np.flatnonzero(~mask_of(current.kept, len(scales)))
    strengths = current.schur_complement(waiting, waiting)
    strengths *= scales[waiting]
    strengths *= scales[waiting, None]
    lost = LEAST_PIVOT * (current.magnitudes[waiting] * scales[waiting] ** 2).max(initial=0.0)
    return waiting[pivoted_cholesky(strengths, max(lost, 1.0))[0]], lost <= 1


def pivot_square_root(root: Array, noise: Noise, layout: Layout) -> Pivoting:
    """Make the same choice by QR with column pivoting."""
    noise = noise.for_square_root()
    scales = _scales(noise, layout)
    first = layout.features.start
    scaled = _centred(root, layout)[:, layout.features] * scales[layout.features]
    order, upper = pivoted_qr(scaled)
    count = int(np.count_nonzero(np.abs(upper.diagonal()) > 1))
    picked = first + order[:count]
    tilts = noise.pivoting_levels[picked] * scales[picked]
    count = count_independent(invert_lower(upper[:count, :count].T) * tilts)
    return Pivoting(np.append(np.arange(first), picked[:count]), True)


def _average_out_rounding(
    root: Array, pivoting: Pivoting, noise: Noise, layout: Layout
) -> Pivoting:
    """Keep further float32 columns, until they reproduce every clear principal component.

    A weak component is blurred by rounding in a few columns, and sharp in all of them together.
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
    while (blurs := row_squares(errors.T)).max(initial=0.0) > _MOST_BLUR:
        pivots = row_squares(residuals.T)
        gains = (errors[:, blurs.argmax()] @ residuals) ** 2
        gains *= reciprocal(pivots, spare & (pivots * CLEAR_CUT > 1))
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
    """Favour the left by a hair, so that rounding does not decide between equal columns."""
    levels = noise.pivoting_levels[: layout.n_parameters]
    tilts = 1 + np.linspace(1 / CLEAR_CUT, 0, layout.n_parameters)
    scales: Array = tilts * reciprocal(levels, levels > 0)
    return scales
