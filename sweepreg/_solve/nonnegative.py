"""Non-negative least squares: SciPy's active set (Lawson and Hanson, 1974) on the square root."""

import numpy as np
from scipy.optimize import nnls

from sweepreg._numerics import Array, reciprocal
from sweepreg._solve.noise import inherited_noise, perfect_floor
from sweepreg._solve.solution import Solution


def nonnegative_fit(solution: Solution) -> tuple[Array, Array]:
    """Return the features' coefficients, a row for each target, and the RSS."""
    layout = solution.layout
    noise = solution.noise
    root = solution.square_root()
    # The first coordinate is the mean, which the intercept takes care of.
    centred = root.matrix[layout.features.start :]
    features = centred[:, layout.features]
    targets = centred[:, layout.targets].T
    spreads = solution.moments.spreads(layout.intercept)[layout.features]
    scales = reciprocal(spreads, spreads > noise.pivoting_levels[layout.features])
    standardised = features * scales
    levels = noise.pivoting_levels[layout.features] * scales

    coefs = np.array([_solve(standardised, target, levels) for target in targets]) * scales
    rss = root.unreached + ((targets - coefs @ features.T) ** 2).sum(axis=1)
    inherited = inherited_noise(coefs, noise.float64[layout.features])
    floors = perfect_floor(noise.float64[layout.targets], inherited, noise.visible[layout.targets])
    return coefs, rss * (rss > floors**2)


def _solve(features: Array, target: Array, levels: Array) -> Array:
    coefs = np.zeros(features.shape[1])
    if not target.any():
        return coefs
    scale = np.linalg.norm(target)
    target = target / scale
    steps = 30 * sum(features.shape)
    # A full set of dummies sums to rounding, which huge coefficients could fit. A further row
    # charges each coefficient the most that its noise could take off the residual.
    charged = np.vstack([features, levels])
    residual = 1.0
    for _ in range(2):
        coefs = nnls(charged, np.append(target, -residual), maxiter=steps)[0]
        residual = float(np.linalg.norm(target - features @ coefs))
    if (support := coefs > 0).any():
        coefs[support] = nnls(features[:, support], target, maxiter=steps)[0]
    return np.asarray(scale * coefs)
