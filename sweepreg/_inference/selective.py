"""Tests and intervals given the selected model, after Lee, Sun, Sun and Taylor (2016).

The effects move along the line that changes a statistic and nothing independent of it. The
statistic's distribution is cut down to the stretches on which the model still beats its rivals.
Those stand in for the whole search, so this is an approximation. Several restrictions move along
their own direction, as in Loftus and Taylor (2015).
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from sweepreg._inference import multiplicity
from sweepreg._inference.covariance import Covariance
from sweepreg._inference.truncated import Stretches, equivalent_chi, equivalent_normal, normal_means
from sweepreg._model import Fit, Rivals, crossings, two_sided
from sweepreg._numerics import Array, Mask, ratio, row_squares
from sweepreg._numerics.tolerances import AGREEMENT, EFFECT_P_VALUE

# The terms that together account for no more of a statistic's variance are remote from it.
_REMOTE_SHARE = 0.1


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
