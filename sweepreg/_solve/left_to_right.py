"""The alias rule from left to right, by one refined sweep. For most data, that is all."""

import numpy as np

from sweepreg._numerics import mask_of
from sweepreg._numerics.tolerances import CLEAR_CUT
from sweepreg._reduce import CrossProducts
from sweepreg._solve.factorization import LEAST_PIVOT, Factorization, Pivoting
from sweepreg._solve.noise import Noise
from sweepreg._solve.refinement import Refiner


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
    if noise.may_blur(dropped, lambda: final.inverse_root() * noise.levels[kept]):
        return False
    floors = np.maximum(final.noise_of(dropped, noise.levels), noise.thresholds[dropped])
    return bool((residuals[dropped] <= np.minimum(floors, noise.tolerated[dropped])).all())


def _is_plainly_independent(final: Factorization, products: CrossProducts, noise: Noise) -> bool:
    """Bound the norm that `count_independent` takes, if the basis leaves the kept columns be."""
    kept = final.kept
    if final.basis is not None and mask_of(kept, len(final.pivots))[final.basis.changed].any():
        return False
    shares = noise.pivoting_levels[kept] / products.moments.norms[kept]
    return bool(shares.dot(shares) * len(kept) * final.growth < 1)
