"""The alias rule applied from left to right: by a sweep, or on a square root where that fails.

The second is block Gram-Schmidt with reorthogonalisation (Barlow and Smoktunowicz, 2013) that skips
aliased columns. Each vector carries its coefficients on the kept columns, times their noise
levels, so that its floor is at hand.
"""

from typing import NamedTuple

import numpy as np

from sweepreg._numerics import Array, Indices, Mask, invert_lower, mask_of, row_squares
from sweepreg._numerics.tolerances import CLEAR_CUT
from sweepreg._reduce import CrossProducts
from sweepreg._solve.factorization import LEAST_PIVOT, Factorization, Pivoting
from sweepreg._solve.noise import Noise, alias_floor, count_independent
from sweepreg._solve.refinement import Refiner

_PANEL = 32


class Leftmost(NamedTuple):
    kept: Indices
    axes: Array
    """Orthonormal rows. The first k span the first k kept columns."""
    is_clear_cut: bool


def sweep_left_to_right(refiner: Refiner, noise: Noise) -> bool:
    """Keep what one float64 sweep can resolve, and tell whether the rule agrees. It mostly does."""
    products = refiner.products
    norms = products.moments.norms[: products.layout.n_parameters]
    is_candidate = norms > noise.pivoting_levels[: len(norms)]
    refiner.start(Pivoting(is_candidate.nonzero()[0]))
    # Beside so weak a pivot a skipped column may hide anything, and measuring it is wasted.
    has_skipped = len(refiner.current.kept) < np.count_nonzero(is_candidate)
    if has_skipped and refiner.current.growth * CLEAR_CUT * LEAST_PIVOT > 1:
        return False
    refiner.refine(noise)
    return _is_clear_cut(refiner.current, products, noise)


def _is_clear_cut(final: Factorization, products: CrossProducts, noise: Noise) -> bool:
    """Tell whether the kept columns are independent, and the others plainly aliased."""
    kept = final.kept
    levels = noise.pivoting_levels[kept]
    # Most fits are settled by a bound on the norm that `count_independent` takes.
    bound = np.inf
    if final.basis is None or not np.count_nonzero(
        mask_of(kept, len(final.pivots))[final.basis.changed]
    ):
        shares = levels / products.moments.norms[kept]
        bound = shares.dot(shares) * len(kept) * final.growth
    residuals = np.sqrt(final.pivots)
    if bound >= 1 and (
        (residuals[kept] <= noise.thresholds[kept]).any()
        or final.count_independent(noise.levels) < len(kept)
    ):
        return False
    dropped = final.others[: products.layout.n_parameters - len(kept)]
    if not np.count_nonzero(residuals[dropped]):
        return True
    floors = np.maximum(final.noise_of(dropped, noise.levels), noise.thresholds[dropped])
    return bool((residuals[dropped] <= np.minimum(floors, noise.tolerated[dropped])).all())


def keep_leftmost(root: Array, noise: Noise, stop_if_unclear: bool = False) -> Leftmost:
    """Keep each column of `root` that is not aliased with the kept ones before it."""
    n_axes, n_columns = root.shape
    room = min(n_axes, n_columns)
    axes = np.zeros((room, n_axes + room))
    kept = np.arange(0)
    tolerated = noise.tolerated
    noise = noise.for_square_root()
    own_floors = noise.pivoting_levels
    is_clear_cut = True

    def is_aliased(norms: Array, vectors: Array, columns: Indices) -> Mask:
        inherited = np.sqrt(row_squares(vectors[:, n_axes:]))
        floors = alias_floor(noise.levels[columns], inherited, noise.thresholds[columns])
        return np.asarray(norms <= floors)

    def project_out(vectors: Array, others: Array) -> None:
        vectors -= (vectors[:, :n_axes] @ others[:, :n_axes].T) @ others

    start = 0
    size = 2 * _PANEL
    while start < n_columns and len(kept) < room:
        columns = np.arange(start, min(start + size, n_columns))
        vectors = np.zeros((len(columns), n_axes + room))
        vectors[:, :n_axes] = root[:, columns[0] : columns[-1] + 1].T
        start += size
        rank_before = len(kept)
        new_axes = axes[:rank_before]
        while len(columns) and len(kept) < room:
            project_out(vectors, new_axes)
            project_out(vectors, new_axes)
            norms = np.sqrt(row_squares(vectors[:, :n_axes]))
            aliased = is_aliased(norms, vectors, columns)
            leading = np.logical_and.accumulate(aliased)
            small = norms <= tolerated[columns]
            is_clear_cut &= bool(small[leading].all())
            if stop_if_unclear and not is_clear_cut:
                return Leftmost(kept, axes[: len(kept), :n_axes], False)
            undecided = ~(leading | (aliased & small))
            vectors = vectors[undecided]
            columns = columns[undecided]
            if not len(columns):
                break

            # Suppose that a whole panel is kept, and accept that up to its first alias.
            rank = len(kept)
            panel = vectors[: min(_PANEL, room - rank)]
            upper = np.asarray(np.linalg.qr(panel[:, :n_axes].T, mode="r"))
            roots = upper.diagonal()
            count = _count_leading(np.abs(roots) > own_floors[columns[: len(roots)]])
            inverse = invert_lower(upper[:count, :count].T / roots[:count])
            residuals = inverse @ panel[:count]
            slots = slice(n_axes + rank, n_axes + rank + count)
            residuals[:, slots] = np.tril(inverse, -1) * noise.levels[columns[:count]]
            count = _count_leading(~is_aliased(np.abs(roots[:count]), residuals, columns[:count]))
            residuals[:, slots] += np.diag(noise.levels[columns[: len(residuals)]])

            new_axes = axes[rank : rank + count]
            new_axes[:] = residuals[:count] / roots[:count, None]
            project_out(new_axes, axes[:rank])
            lower = np.linalg.cholesky(new_axes[:, :n_axes] @ new_axes[:, :n_axes].T)
            new_axes[:] = invert_lower(lower) @ new_axes
            kept = np.append(kept, columns[:count])
            vectors = vectors[count:]
            columns = columns[count:]
        # Long runs of aliases go by in ever larger steps.
        size = 2 * _PANEL if len(kept) > rank_before else min(2 * size, 32 * _PANEL)

    rank = len(kept)
    is_clear_cut &= count_independent(axes[:rank, n_axes : n_axes + rank]) == rank
    return Leftmost(kept, axes[:rank, :n_axes], is_clear_cut)


def _count_leading(passed: Mask) -> int:
    """Count the passes before the first failure. The first column has passed already."""
    return 1 + int(np.count_nonzero(np.logical_and.accumulate(passed[1:])))
