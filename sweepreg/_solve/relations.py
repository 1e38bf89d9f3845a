"""The equations that aliased columns obey, and which new rows obey them too."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sweepreg._numerics.arrays import EPSILON, Array, Indices, Mask, row_squares
from sweepreg._reduce.moments import Moments
from sweepreg._reduce.rows import Layout, Table, dense, row_blocks

_ALIASES_AT_ONCE = 256
_MOST_REFITS = 200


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
) -> tuple[Array, Array]:
    """Set to zero the terms of exact equations that are only rounding.

    Such a term is too small to change a float64 sum, or within a few standard errors of zero,
    `spread` being the equation's residual standard deviation. Also returns the norm of the
    change in each right-hand side. An equation that would change by more than its noise stays.
    """
    raw_norms, errors = moments.raw_norms, np.sqrt(row_squares(root.T))
    contributions = np.abs(coefs) * raw_norms[kept]
    lost = EPSILON * (raw_norms[columns] + contributions.sum(axis=1))
    lost = np.minimum(lost, 1e-9 * raw_norms[columns])
    noise = 6 * spread + 4 * EPSILON * np.sqrt(moments.squares[columns])
    doubtful = (np.abs(coefs) <= noise[:, None] * errors) | (contributions <= lost[:, None])
    allowed = 4 * (lost + noise) * np.sqrt(np.count_nonzero(doubtful & (coefs != 0), axis=1))

    def size_of(changes: Array) -> Array:
        return np.sqrt(row_squares(np.linalg.solve(root.T, changes.T).T))

    tidy, changes = np.where(doubtful, 0.0, coefs), np.zeros(len(coefs))
    if allowed.any():
        changes[allowed > 0] = size_of((coefs - tidy)[allowed > 0])
    # Noise terms can be large and cancel others, and then the rest is refitted without them.
    if len(refitted := np.flatnonzero(changes > allowed)[:_MOST_REFITS]):
        for i in refitted:
            terms = doubtful[i]
            directions, wanted = root[:, terms] / errors[terms], -coefs[i, terms] / errors[terms]
            step = np.linalg.lstsq(directions.T, wanted, rcond=None)[0]
            tidy[i] = np.where(terms, 0.0, coefs[i] + step @ root)
        changes[refitted] = size_of(coefs[refitted] - tidy[refitted])
    failed = changes > allowed
    tidy[failed], changes[failed] = coefs[failed], 0.0
    return tidy, changes
