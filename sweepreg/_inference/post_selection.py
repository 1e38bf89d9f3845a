"""Tests and intervals given the selected model, after Lee, Sun, Sun and Taylor (2016).

`qty` is moved along the line that changes a statistic and nothing independent of it. The
statistic's distribution is truncated to the intervals on which the model still beats its rivals.
Those stand in for the whole search, so this is an approximation. Several restrictions move along
their own direction, as in Loftus and Taylor (2015).

A result is given as the *equivalent* statistic: the one that has the same tail probability without
truncation. Referring that to t or F allows for an estimated variance, and gives the ordinary test
wherever the truncation is far away.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from sweepreg._inference import multiplicity
from sweepreg._inference.variances import Covariance
from sweepreg._model import Fit, Rivals, crossings, two_sided
from sweepreg._numerics import EPSILON, Array, Indices, Mask, ratio, row_squares
from sweepreg._numerics.tolerances import AGREEMENT

# The terms that together account for no more of a statistic's variance are remote from it.
_REMOTE_SHARE = 0.1
# A statistic with a smaller p-value is so strong that remote terms are not conditioned on.
_STRONG_P_VALUE = 1e-6

# Finding an end of an interval tries Newton's method, then bisection, until a step is this small.
_LAST_STEP = 1e-9
_NEWTON_STEPS = 12
_BISECTIONS = 50

_LOG_ROOT_TWO_PI = np.log(2 * np.pi) / 2


class Adjusted(NamedTuple):
    p_values: Array
    low: Array
    high: Array


class Adjustment:
    """Selective inference for a fit that is not perfect, under one covariance."""

    def __init__(self, fit: Fit, rivals: Rivals, covariance: Covariance) -> None:
        self._rivals = rivals
        self._covariance = covariance
        self._df = rivals.df
        self._inflation = rivals.sigma2 / covariance.sigma2
        if covariance.matrix is not None:
            self._df = min(covariance.df, rivals.df)
            # What the other candidates explain need not be what the sandwich is made of.
            self._inflation = max(self._inflation, 1.0)
        qty = fit.solution.coordinates[:, fit.layout.n_design]
        self._offsets = rivals.weights @ qty - rivals.centres

    def functions(
        self, directions: Array, estimates: Array, level: float, method: str | None = None
    ) -> Adjusted:
        """Test that each linear function is 0, and give its interval. NaN if it has no variance.

        With a `method` of `multiplicity`, the functions are a family of pairs.
        """
        errors = np.sqrt(self._inflation * self._covariance.variances(directions))
        t = ratio(estimates, errors)
        known = np.isfinite(t)
        t[~known] = np.nan
        ordinary = t[known]
        critical = multiplicity.adjusted(t, self._df, level, method)[1]
        lines = self._covariances_with_qty(directions[known]) / errors[known, None]
        region = self._truncation(lines, two_sided(ordinary, self._df))
        twice = region.take(np.tile(np.arange(len(lines)), 2))
        means = normal_means(twice, np.repeat([critical, -critical], len(lines)))
        ends = np.full((2, len(t)), np.nan)
        ends[:, known] = estimates[known] + errors[known] * means.reshape(2, len(lines))
        t[known] = equivalent_normal(region, -ordinary)
        return Adjusted(multiplicity.adjusted(t, self._df, level, method)[0], *ends)

    def p_value(self, axes: Array, qty: Array, null: Array | float = 0.0) -> float:
        """Test that `qty` along some axes has mean `null`. The ordinary F test must exist."""
        df = len(qty)
        covariances = self._covariances_with_qty(axes)
        excess = qty - null
        solved, unshifted = np.linalg.solve(covariances @ axes.T, np.c_[excess, qty]).T
        if not (chi := float(excess @ solved) ** 0.5):
            return 1.0
        ordinary = special.fdtrc(df, self._df, np.array([qty @ unshifted / df]))
        region = self._truncation((solved @ covariances / chi)[None], ordinary)
        if df == 1:
            statistic = equivalent_normal(region, np.array([-chi]))[0]
        else:
            statistic = equivalent_chi(region, chi, df)
        return float(special.fdtrc(df, self._df, statistic**2 / df))

    def _covariances_with_qty(self, directions: Array) -> Array:
        """Return the covariance of each linear function with each element of `qty`."""
        matrix = self._covariance.matrix
        plain = self._covariance.sigma2 * directions if matrix is None else directions @ matrix
        return self._inflation * plain

    def _truncation(self, lines: Array, p_values: Array) -> Truncation:
        """Return the t for which the model stays selected at `qty + t * line`, for each line.

        `p_values` are those of the ordinary tests against 0.
        """
        rivals = self._rivals
        slopes = lines @ rivals.weights.T
        squares, products, distances = (
            np.add.reduceat(terms, rivals.starts, axis=-1)
            for terms in (slopes**2, slopes * self._offsets, self._offsets**2)
        )
        near, far = crossings(squares, products, distances - rivals.bounds)
        # A remote term that barely got in biases a strong estimate very little, but to condition
        # on it can make the interval many times as long.
        is_strong = p_values < _STRONG_P_VALUE
        near[self._are_remote(squares / row_squares(lines)[:, None]) & is_strong[:, None]] = np.nan
        return Truncation.between(near, far)

    def _are_remote(self, squares: Array) -> Mask:
        """Tell, from the rivals' squared slopes along unit lines, which lack a remote term."""
        rivals = self._rivals
        steepest = np.maximum.reduceat(row_squares(rivals.weights), rivals.starts)
        firsts = np.flatnonzero(np.diff(rivals.lacking, prepend=-1))
        shares = np.maximum.reduceat(squares / steepest, firsts, axis=1)
        ordered = np.sort(shares, axis=1)
        is_close = ordered.cumsum(axis=1) > _REMOTE_SHARE
        least = ordered.min(axis=1, where=is_close, initial=np.inf, keepdims=True)
        return np.asarray(shares < least * (1 - AGREEMENT))[:, rivals.lacking]


class Truncation(NamedTuple):
    """For each of some lines, a union of intervals, with the observed value at 0.

    The arrays are lines by sides (below 0, and above) by intervals. The ends are distances from 0,
    and padding starts and stops at infinity.
    """

    starts: Array
    stops: Array

    @classmethod
    def between(cls, near: Array, far: Array) -> Truncation:
        """Remove gaps, given as lines by gaps. They may overlap, but none holds 0."""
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

    def take(self, lines: Indices) -> Truncation:
        return Truncation(self.starts[lines], self.stops[lines])


def equivalent_normal(region: Truncation, means: Array) -> Array:
    """Return the equivalent z of an observed 0, under truncated unit normals with these means."""
    with np.errstate(all="ignore"):
        log_odds = _log_odds(region, means)[0]
    statistics: Array = -np.sign(log_odds) * special.ndtri_exp(special.log_expit(-abs(log_odds)))
    return statistics


def normal_means(region: Truncation, statistics: Array) -> Array:
    """Return the means that give these equivalent z, by Newton's method inside a bracket."""
    wanted = special.log_ndtr(statistics) - special.log_ndtr(-statistics)
    found = -statistics
    active = np.arange(len(found))
    high = np.full(len(found), 1 / EPSILON)
    low = -high
    with np.errstate(all="ignore"):
        for step in range(_NEWTON_STEPS + _BISECTIONS):
            means = found[active]
            log_odds, slopes = _log_odds(region.take(active), means)
            excess = log_odds - wanted[active]
            low = np.where(excess > 0, means, low)
            high = np.where(excess > 0, high, means)
            newton = means - excess / slopes
            # Far out the slope is all rounding, and the bracket spans many orders of magnitude.
            middle = np.sinh((np.arcsinh(low) + np.arcsinh(high)) / 2)
            is_usable = (low <= newton) & (newton <= high) & (step < _NEWTON_STEPS)
            found[active] = np.where(is_usable, newton, middle)
            moved = np.abs(found[active] - means) > _LAST_STEP * (1 + np.abs(means))
            active, low, high = active[moved], low[moved], high[moved]
            if not len(active):
                break
    return found


def equivalent_chi(region: Truncation, observed: float, df: int) -> float:
    """Return the equivalent of a truncated chi variable, on a line whose 0 is at `observed`."""
    ends = observed + np.array([[-1.0], [1.0]]) * np.concatenate(region)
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


def _log_odds(region: Truncation, means: Array) -> tuple[Array, Array]:
    """Return the log of the mass below 0 over that above, and its derivative in the mean."""
    centres = means[:, None, None] * np.array([[-1.0], [1.0]])
    starts = region.starts - centres
    stops = region.stops - centres
    # A stretch has the mass of its mirror image, and only the lower tail keeps its digits.
    upper = special.log_ndtr(np.minimum(stops, -starts))
    lower = special.log_ndtr(np.minimum(starts, -stops))
    masses = np.logaddexp.reduce(_log_difference(upper, lower), axis=2)
    scale = masses[..., None] + _LOG_ROOT_TWO_PI
    densities = np.exp(-(starts**2) / 2 - scale) - np.exp(-(stops**2) / 2 - scale)
    return masses[:, 0] - masses[:, 1], -densities.sum(axis=(1, 2))


def _log_chi_tail(x: Array, df: int) -> Array:
    """Return log P(chi > x), which is a finite sum (Abramowitz and Stegun, 26.4.4 and 5)."""
    powers = np.arange(df % 2 / 2, df / 2)
    half = x[..., None] ** 2 / 2
    terms = special.xlogy(powers, half) - half - special.gammaln(powers + 1)
    tail = np.logaddexp.reduce(terms, axis=-1)
    if df % 2:
        tail = np.logaddexp(tail, np.log(2) + special.log_ndtr(-x))
    return np.where(np.isinf(x), -np.inf, tail)


def _log_difference(larger: Array, smaller: Array) -> Array:
    """Return `log(exp(larger) - exp(smaller))`."""
    return np.where(larger > smaller, larger + np.log(-np.expm1(smaller - larger)), -np.inf)
