"""The normal and chi distributions with gaps cut out of them, computed in logarithms.

A result is given as the *equivalent* statistic: the one that has the same tail probability
when nothing is cut out. Referring that to t or F allows for an estimated variance, and gives
the ordinary test wherever the gaps are far away.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from sweepreg._numerics import EPSILON, Array, Indices
from sweepreg._numerics.tolerances import AGREEMENT

_NEWTON_STEPS = 12
_BISECTIONS = 50
_LOG_ROOT_TWO_PI = np.log(2 * np.pi) / 2


class Stretches(NamedTuple):
    """What is left of some lines, each of which has its observed value at 0.

    The axes are the line, the side (below 0, and above) and the stretch. The ends are distances
    from 0, and padding starts and stops at infinity.
    """

    starts: Array
    stops: Array

    @classmethod
    def between(cls, near: Array, far: Array) -> Stretches:
        """Cut out gaps, given as lines by gaps. They may overlap, but none holds 0."""
        is_on_side = np.stack([near < 0, near > 0], axis=1)
        near = np.where(is_on_side, np.abs(near)[:, None], np.inf)
        order = near.argsort(axis=2)
        far = np.take_along_axis(np.where(is_on_side, np.abs(far)[:, None], np.inf), order, axis=2)
        edge = np.zeros((len(near), 2, 1))
        starts = np.maximum.accumulate(np.concatenate([edge, far], axis=2), axis=2)
        stops = np.concatenate([np.sort(near, axis=2), edge + np.inf], axis=2)
        is_left = starts < stops
        width = is_left.sum(axis=2).max(initial=1)
        starts, stops = (np.sort(np.where(is_left, x, np.inf)) for x in (starts, stops))
        return cls(starts[..., :width], stops[..., :width])

    def take(self, lines: Indices) -> Stretches:
        return Stretches(self.starts[lines], self.stops[lines])


def equivalent_normal(stretches: Stretches, means: Array) -> Array:
    """Return the statistic of the observed 0, under unit normals that have these means."""
    with np.errstate(all="ignore"):
        log_odds = _log_odds(stretches, means)[0]
    statistics: Array = -np.sign(log_odds) * special.ndtri_exp(special.log_expit(-abs(log_odds)))
    return statistics


def normal_means(stretches: Stretches, statistics: Array) -> Array:
    """Invert `equivalent_normal`, by Newton's method inside a bracket."""
    wanted = special.log_ndtr(statistics) - special.log_ndtr(-statistics)
    found = -statistics
    active = np.arange(len(found))
    high = np.full(len(found), 1 / EPSILON)
    low = -high
    with np.errstate(all="ignore"):
        for step in range(_NEWTON_STEPS + _BISECTIONS):
            means = found[active]
            log_odds, slopes = _log_odds(stretches.take(active), means)
            excess = log_odds - wanted[active]
            low = np.where(excess > 0, means, low)
            high = np.where(excess > 0, high, means)
            newton = means - excess / slopes
            # Far out the slope is all rounding, and the bracket spans many orders of magnitude.
            middle = np.sinh((np.arcsinh(low) + np.arcsinh(high)) / 2)
            is_usable = (low <= newton) & (newton <= high) & (step < _NEWTON_STEPS)
            found[active] = np.where(is_usable, newton, middle)
            moved = np.abs(found[active] - means) > AGREEMENT * (1 + np.abs(means))
            active, low, high = active[moved], low[moved], high[moved]
            if not len(active):
                break
    return found


def equivalent_chi(stretches: Stretches, observed: float, df: int) -> float:
    """Return the statistic of a chi variable, on one line whose 0 stands for `observed`."""
    ends = observed + np.array([[-1.0], [1.0]]) * np.concatenate(stretches)
    with np.errstate(all="ignore"):
        tails = _log_chi_tail(np.maximum(ends, 0), df)
        masses = _log_difference(tails.max(axis=0), tails.min(axis=0))
        below, above = np.logaddexp.reduce(masses, axis=1)
        log_p = special.log_expit(above - below)
        if log_p > np.log(EPSILON):
            return float(special.chdtri(df, np.exp(log_p)) ** 0.5)
        # By the bound of Laurent and Massart (2000), the tail is smaller than p here.
        beyond = np.sqrt(2 * df - 3 * log_p)
        return float(optimize.brentq(lambda x: _log_chi_tail(np.array(x), df) - log_p, 0, beyond))


def _log_odds(stretches: Stretches, means: Array) -> tuple[Array, Array]:
    """Return the log of the mass below 0 over that above, and its derivative in the mean."""
    centres = means[:, None, None] * np.array([[-1.0], [1.0]])
    starts = stretches.starts - centres
    stops = stretches.stops - centres
    # A stretch has the mass of its mirror image, and only the lower tail keeps its digits.
    upper = special.log_ndtr(np.minimum(stops, -starts))
    lower = special.log_ndtr(np.minimum(starts, -stops))
    masses = np.logaddexp.reduce(_log_difference(upper, lower), axis=2)
    scale = masses[..., None] + _LOG_ROOT_TWO_PI
    densities = np.exp(-(starts**2) / 2 - scale) - np.exp(-(stops**2) / 2 - scale)
    return masses[:, 0] - masses[:, 1], -densities.sum(axis=(1, 2))


def _log_chi_tail(x: Array, df: int) -> Array:
    """For whole degrees of freedom it is a finite sum (Abramowitz and Stegun, 26.4.4 and 5)."""
    powers = np.arange(df % 2 / 2, df / 2)
    half = x[..., None] ** 2 / 2
    terms = special.xlogy(powers, half) - half - special.gammaln(powers + 1)
    tail = np.logaddexp.reduce(terms, axis=-1)
    if df % 2:
        tail = np.logaddexp(tail, np.log(2) + special.log_ndtr(-x))
    return np.where(np.isinf(x), -np.inf, tail)


def _log_difference(larger: Array, smaller: Array) -> Array:
    return np.where(larger > smaller, larger + np.log(-np.expm1(smaller - larger)), -np.inf)
