"""Tests and intervals given the selected model, after Lee, Sun, Sun and Taylor (2016).

The effects move along the line that changes a statistic and nothing independent of it. The
statistic's distribution is cut down to the stretches on which the model still beats its rivals.
Those stand in for the whole search, so this is an approximation. Several restrictions move along
their own direction, as in Loftus and Taylor (2015).

A result is given as the *equivalent* statistic: the one that has the same tail probability
when nothing is cut out. Referring that to t or F allows for an estimated variance, and gives
the ordinary test wherever the gaps are far away.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from sweepreg._inference import multiplicity
from sweepreg._inference.covariance import Covariance
from sweepreg._model import Fit, Rivals, crossings, two_sided
from sweepreg._numerics import EPSILON, Array, Indices, Mask, ratio, row_squares
from sweepreg._numerics.tolerances import AGREEMENT, EFFECT_P_VALUE

# The terms that together account for no more of a statistic's variance are remote from it.
_REMOTE_SHARE = 0.1

_NEWTON_STEPS = 12
_BISECTIONS = 50
_LOG_ROOT_TWO_PI = np.log(2 * np.pi) / 2


class Adjusted(NamedTuple):
    p_values: Array
    low: Array
    high: Array


class Adjustment:
    """For a selected fit that is not perfect, under one covariance."""

    def __init__(self, fit: Fit, rivals: Rivals, covariance: Covariance) -> None:
        self._rivals = rivals
        self._covariance = covariance
        self._df = rivals.df
        self._inflation = rivals.sigma2 / covariance.sigma2
        if covariance.matrix is not None:
            self._df = min(covariance.df, rivals.df)
            # What the other candidates explain need not be what the sandwich is made of.
            self._inflation = max(self._inflation, 1.0)
        effects = fit.solution.coordinates[:, fit.layout.n_design]
        self._places = rivals.weights @ effects - rivals.centres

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
        lines = self._with_effects(directions[known]) / errors[known, None]
        stretches = self._stretches(lines, two_sided(ordinary, self._df))
        twice = stretches.take(np.tile(np.arange(len(lines)), 2))
        means = normal_means(twice, np.repeat([critical, -critical], len(lines)))
        ends = np.full((2, len(t)), np.nan)
        ends[:, known] = estimates[known] + errors[known] * means.reshape(2, len(lines))
        t[known] = equivalent_normal(stretches, -ordinary)
        return Adjusted(multiplicity.adjusted(t, self._df, level, method)[0], *ends)

    def p_value(self, axes: Array, effects: Array, null: Array | float = 0.0) -> float:
        """Test that the effects along some axes, which have an F test, are `null`."""
        df = len(effects)
        covariances = self._with_effects(axes)
        excess = effects - null
        solved, unshifted = np.linalg.solve(covariances @ axes.T, np.c_[excess, effects]).T
        if not (chi := float(excess @ solved) ** 0.5):
            return 1.0
        ordinary = special.fdtrc(df, self._df, np.array([effects @ unshifted / df]))
        stretches = self._stretches((solved @ covariances / chi)[None], ordinary)
        if df == 1:
            statistic = equivalent_normal(stretches, np.array([-chi]))[0]
        else:
            statistic = equivalent_chi(stretches, chi, df)
        return float(special.fdtrc(df, self._df, statistic**2 / df))

    def _with_effects(self, directions: Array) -> Array:
        """Return the covariances of some linear functions with the effects."""
        matrix = self._covariance.matrix
        plain = self._covariance.sigma2 * directions if matrix is None else directions @ matrix
        return self._inflation * plain

    def _stretches(self, lines: Array, p_values: Array) -> Stretches:
        """Return where the model stays selected, as multiples of `lines` join the effects.

        `p_values` are those of the ordinary tests against 0.
        """
        rivals = self._rivals
        slopes = lines @ rivals.weights.T
        squares, products, distances = (
            np.add.reduceat(terms, rivals.starts, axis=-1)
            for terms in (slopes**2, slopes * self._places, self._places**2)
        )
        near, far = crossings(squares, products, distances - rivals.bounds)
        # A remote term that barely got in biases a strong effect very little, but to condition
        # on it can make the interval many times as long.
        is_strong = p_values < EFFECT_P_VALUE
        near[self._are_remote(squares / row_squares(lines)[:, None]) & is_strong[:, None]] = np.nan
        return Stretches.between(near, far)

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
