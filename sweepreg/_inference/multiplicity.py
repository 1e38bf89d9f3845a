"""Adjustments for comparing every pair: Tukey's (1953) and Holm's (1979).

SciPy's studentized range integrates anew for each value, in tens of milliseconds. Here the range's
tail is tabulated once. Both integrands are smooth and die out quickly, so that plain sums over
even grids converge exponentially (Trefethen and Weideman, 2014).
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy import optimize, special

from sweepreg._model import two_sided
from sweepreg._numerics import Array
from sweepreg._reduce import row_blocks

ADJUSTMENTS = ("tukey", "holm")

# The probability that the range of normals exceeds this underflows.
_LARGEST_RANGE = 52.0


def adjusted(t: Array, df: float, level: float, method: str | None) -> tuple[Array, float]:
    """Return the p-values of one family of pairs, and the critical t of its intervals.

    Pairs whose t is NaN do not count. Holm's method has no intervals, and takes Bonferroni's.
    """
    is_known = ~np.isnan(t)
    count = int(np.count_nonzero(is_known))
    p = two_sided(t, df)
    alpha = 1 - level
    if method is None or count <= 1:
        return p, -float(special.stdtrit(df, alpha / 2))
    bonferroni = -float(special.stdtrit(df, alpha / 2 / count))
    if method == "holm":
        order = np.argsort(p)[:count]
        p[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(count, 0, -1)), 1)
        return p, bonferroni
    n_means = (1 + (1 + 8 * count) ** 0.5) / 2
    p[is_known] = studentized_range_tail(np.abs(t[is_known]) * 2**0.5, n_means, df)

    def excess(critical: float) -> float:
        return float(studentized_range_tail(np.array([critical * 2**0.5]), n_means, df)[0] - alpha)

    return p, float(optimize.brentq(excess, 0, 2 * bonferroni))


def studentized_range_tail(q: Array, n_means: float, df: float) -> Array:
    """Return the probability that the studentized range exceeds each q.

    This averages the tail of the range at `q * s` over the estimate s of sigma, integrating in
    log(s).
    """
    log_tail = _log_range_tail(n_means)
    deviation = (2 * df) ** -0.5
    nodes = np.linspace(0, 1, 1024 if df < 10 else 256)
    # The integrand peaks near here, which for a large q is far into the lower tail of s.
    lowest = -0.5 * np.log1p(np.minimum(q, 1e100) ** 2 / (2 * df)) - 40 / df - 9 * deviation
    highest = 9 * deviation
    half = df / 2
    log_constant = np.log(2) + half * np.log(half) - half - special.gammaln(half)
    if df > 1e3:  # by Stirling's series, since the terms above would cancel
        log_constant = 0.5 * np.log(df / np.pi) - 1 / (6 * df)
    tails = np.empty(len(q))
    for index in row_blocks(len(q), len(nodes)):
        spans = highest - lowest[index, None]
        logs = lowest[index, None] + spans * nodes
        ranges = q[index, None] * np.exp(logs)
        terms = log_constant + df * (logs - np.expm1(2 * logs) / 2)
        terms += np.where(
            ranges < _LARGEST_RANGE, log_tail(np.minimum(ranges, _LARGEST_RANGE)), -np.inf
        )
        tails[index] = (np.exp(terms) * spans).sum(axis=1) * nodes[1]
    return np.minimum(tails, 1.0)


@lru_cache(maxsize=16)
def _log_range_tail(n_means: float) -> Callable[[Array], Array]:
    """Return a spline of the log probability that the range of standard normals exceeds r.

    This integrates, over the largest of them, the chance that another is more than r below it.
    """
    from scipy.interpolate import CubicSpline

    ranges = np.append(np.arange(0, 12, 0.02), np.linspace(12, _LARGEST_RANGE, 200))
    step = 0.125
    largest = ranges[:, None] / 2 + np.arange(-9, 9, step)
    log_below = special.log_ndtr(largest)
    with np.errstate(divide="ignore"):
        log_within = np.log1p(-np.exp(special.log_ndtr(largest - ranges[:, None]) - log_below))
    density = n_means * np.exp((n_means - 1) * log_below - largest**2 / 2) / (2 * np.pi) ** 0.5
    tails = (density * -np.expm1((n_means - 1) * log_within)).sum(axis=1) * step
    return CubicSpline(ranges, np.log(tails))
