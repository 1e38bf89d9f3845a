"""The equations that aliased columns obey, and which new rows obey them too."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sweepreg.core.arrays import EPSILON, Array, Indices, Mask, row_squares
from sweepreg.core.moments import Moments
from sweepreg.core.rows import Layout, Table, dense, row_blocks

_ALIASES_AT_ONCE = 256


@dataclass(frozen=True)
class Relations:
    """`column[aliased[i]] = coefs[i] @ column[kept]`, in the units of the data."""

    layout: Layout
    moments: Moments
    kept: Indices
    aliased: Indices
    coefs: Array
    residuals: Array
    """The norm of what each equation leaves unexplained."""
    n_rows: int

    @property
    def involved(self) -> Mask:
        """The parameters that the data cannot identify: those in some equation."""
        involved = np.ones(self.layout.n_parameters, dtype=bool)
        involved[self.kept] = self.coefs.any(axis=0)
        return involved

    def null_vectors(self) -> Array:
        """Return, as rows, the changes to the parameters that change no fitted value."""
        vectors = np.zeros((len(self.aliased), self.layout.n_parameters))
        vectors[:, self.kept] = -self.coefs
        vectors[np.arange(len(self.aliased)), self.aliased] = 1.0
        return vectors

    def obeyed_by(self, X: Table, epsilon: Array) -> Mask:
        """Tell which rows obey every equation, up to rounding at `epsilon`."""
        obeyed = np.ones(X.shape[0], dtype=bool)
        first = self.layout.features.start
        rounding = 2 * np.maximum(self.moments.epsilon[self.layout.features], epsilon) + 1e-15
        for start in range(0, len(self.aliased), _ALIASES_AT_ONCE):
            # With many aliases, a row that breaks one nearly always breaks one of the first.
            if not obeyed.any():
                break
            part = slice(start, start + _ALIASES_AT_ONCE)
            aliased, slack = self.aliased[part] - first, self._slack(part)
            used = first + np.flatnonzero(self.coefs[part, first:].any(axis=0))
            coefs, sources = self.coefs[part][:, used].T, self.kept[used] - first
            constants = self.coefs[part, :first].sum(axis=1)
            for index in row_blocks(len(obeyed), len(sources) + len(aliased), fewest_rows=256):
                block = X[index]
                left, right = dense(block[:, aliased]), block[:, sources]
                excess = np.abs(right @ coefs + constants - left) - slack
                # Only rows far from the training data need an allowance of their own.
                far = np.flatnonzero((excess > 0).any(axis=1))
                if len(far):
                    allowance = abs(right[far]) @ (np.abs(coefs) * rounding[sources, None] * 8)
                    allowance += np.abs(left[far]) * rounding[aliased] * 8
                    obeyed[index.start + far] &= (excess[far] <= allowance).all(axis=1)
        return obeyed

    def _slack(self, part: slice) -> Array:
        """Return how far from each equation a row like the training rows may lie."""
        moments, coefs = self.moments, np.abs(self.coefs[part])
        spreads = 1e-10 * np.sqrt(moments.centred_squares) + 8 * EPSILON * moments.raw_norms
        terms = spreads[self.aliased[part]] + coefs @ spreads[self.kept]
        slack: Array = (terms + self.residuals[part] * self.n_rows**0.5) / moments.weight**0.5
        return slack


def without_noise(
    coefs: Array, columns: Indices, spread: Array, kept: Indices, moments: Moments, root: Array
) -> Array:
    """Set to zero the terms of exact equations that are only rounding.

    Such a term is either too small to change a float64 sum, or within a few standard
    errors of zero, `spread` being the equation's residual standard deviation.
    """
    raw_norms = moments.raw_norms
    contributions = np.abs(coefs) * raw_norms[kept]
    lost = EPSILON * (raw_norms[columns] + contributions.sum(axis=1))
    coefs = np.where(contributions <= lost[:, None], 0.0, coefs)

    noise = 6 * spread + 4 * EPSILON * np.sqrt(moments.squares[columns])
    errors = np.sqrt(row_squares(root.T))
    doubtful = (coefs != 0) & (np.abs(coefs) <= noise[:, None] * errors)
    for i in np.flatnonzero(doubtful.any(axis=1)):
        terms = doubtful[i]
        # Such terms can be large and cancel others, so the rest is refitted without them.
        directions = root[:, terms] / errors[terms]
        step = np.linalg.lstsq(directions.T, -coefs[i, terms] / errors[terms], rcond=None)[0]
        if step @ step <= terms.sum() * noise[i] ** 2:
            refitted = coefs[i] + step @ root
            coefs[i] = np.where(terms | (coefs[i] == 0), 0.0, refitted)
    return coefs
