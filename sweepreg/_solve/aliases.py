"""The equations that aliased columns obey, which new rows obey them, and which column goes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sweepreg._numerics import EPSILON, Array, Indices, Mask, row_squares, solve_lower
from sweepreg._numerics.tolerances import AGREEMENT
from sweepreg._reduce import Layout, Moments, Table, row_blocks
from sweepreg._solve.factorization import Pivoting
from sweepreg._solve.noise import Noise

_ALIASES_AT_ONCE = 256
# More equations than this are refitted together, and not one by one.
_MOST_REFITS = 4
# An equation's coefficients are known to this many roundings of the input.
_COEF_ROUNDINGS = 100.0


@dataclass(frozen=True)
class Aliases:
    """`column[aliased[i]] = coefs[i] @ column[kept]`, in the units of the data."""

    layout: Layout
    moments: Moments
    noise: Noise
    kept: Indices
    aliased: Indices
    coefs: Array
    residuals: Array
    """The norm of what each equation leaves unexplained."""
    is_dust: Mask
    """Whether the column was dropped as dust: what rounding left of a zero."""

    @property
    def involved(self) -> Mask:
        """The parameters that are not identified, since they occur in some equation."""
        involved = np.ones(self.layout.n_parameters, dtype=bool)
        involved[self.kept] = self.coefs.any(axis=0)
        return involved

    @property
    def precision(self) -> float:
        """The relative accuracy of the equations, given the dtype of the data."""
        return max(AGREEMENT, _COEF_ROUNDINGS * float(self.moments.epsilon.max()))

    def obeyed_by(self, X: Table, epsilon: Array) -> Mask:
        """Tell which rows obey every equation, up to rounding at `epsilon`."""
        obeyed = np.ones(X.shape[0], dtype=bool)
        first = self.layout.features.start
        rounding = 2 * np.maximum(self.moments.epsilon[self.layout.features], epsilon) + 4 * EPSILON
        for start in range(0, len(self.aliased), _ALIASES_AT_ONCE):
            # With many aliases, a row that breaks one nearly always breaks one of the first.
            if not obeyed.any():
                break
            part = slice(start, start + _ALIASES_AT_ONCE)
            aliased = self.aliased[part] - first
            slack = self._slack(part)
            used = first + np.nonzero(self.coefs[part, first:].any(axis=0))[0]
            coefs = self.coefs[part][:, used].T
            sources = self.kept[used] - first
            constants = self.coefs[part, :first].sum(axis=1)
            for index in row_blocks(len(obeyed), len(sources) + len(aliased), fewest_rows=256):
                block = X.take(index)
                left = block.select(aliased).toarray()
                right = block.select(sources)
                excess = np.abs(right @ coefs + constants - left) - slack
                # Only rows far from the training data need an allowance of their own.
                far = np.nonzero((excess > 0).any(axis=1))[0]
                if len(far):
                    allowance = abs(right[far]) @ (np.abs(coefs) * rounding[sources, None] * 8)
                    allowance += np.abs(left[far]) * rounding[aliased] * 8
                    obeyed[index.start + far] &= (excess[far] <= allowance).all(axis=1)
        return obeyed

    def _slack(self, part: slice) -> Array:
        """Return how far from each equation a row like the training rows may lie."""
        moments = self.moments
        levels = self.noise.levels + 8 * EPSILON * moments.raw_norms + 16 * self.noise.absorbing
        terms = levels[self.aliased[part]] + np.abs(self.coefs[part]) @ levels[self.kept]
        # One row may hold the whole residual.
        worst = self.residuals[part] * moments.weights.n_rows**0.5
        slack: Array = (terms + worst) / moments.total_weight**0.5
        return slack


def without_noise(
    coefs: Array, columns: Indices, sigmas: Array, kept: Indices, moments: Moments, root: Array
) -> tuple[Array, Array]:
    """Set to zero the terms of exact equations that are only rounding.

    Such a term is too small to change a float64 sum, or within six standard errors of zero.
    `sigmas` are the equations' residual standard deviations, and `root` is the inverse root of
    the kept columns. Also returns the norm of the change in each right-hand side. An equation
    that would change by more than its noise stays as it is.
    """
    raw_norms = moments.raw_norms
    scales = np.sqrt(row_squares(root.T))
    terms = np.abs(coefs) * raw_norms[kept]
    lost = EPSILON * (raw_norms[columns] + terms.sum(axis=1))
    lost = np.minimum(lost, AGREEMENT * raw_norms[columns])
    noise = 6 * sigmas + 4 * EPSILON * moments.norms[columns]
    doubtful = (np.abs(coefs) <= noise[:, None] * scales) | (terms <= lost[:, None])
    allowed = 4 * (lost + noise) * np.sqrt(np.count_nonzero(doubtful & (coefs != 0), axis=1))
    cleaned = np.where(doubtful, 0.0, coefs)
    if not allowed.any():
        return cleaned, allowed
    changes = _norms(coefs - cleaned, root)

    # Noise terms can be large and cancel others, and then the rest is refitted without them.
    # Many such equations are refitted together, without the terms that are noise in them all.
    failed = np.flatnonzero(changes > allowed)
    for rows in failed[:, None] if len(failed) <= _MOST_REFITS else [failed]:
        zero = doubtful[rows].all(axis=0)
        directions = root[:, zero] / scales[zero]
        steps = np.linalg.lstsq(directions.T, (-coefs[rows][:, zero] / scales[zero]).T, None)[0]
        cleaned[rows] = (coefs[rows] + steps.T @ root) * ~zero
        changes[rows] = _norms(coefs[rows] - cleaned[rows], root)
    stay = changes > allowed
    cleaned[stay] = coefs[stay]
    return cleaned, changes * ~stay


def _norms(coefs: Array, root: Array) -> Array:
    """Return the norms of these combinations of the kept columns."""
    return np.sqrt(row_squares(solve_lower(root, coefs.T, transposed=True).T))


class Baselines(NamedTuple):
    """For each feature: its term, and how many of that term's factors are at their baselines."""

    terms: Indices
    counts: Indices

    def exchange(self, aliases: Aliases, reordered: bool) -> Pivoting | None:
        """Return the kept columns once baselines have gone in place of other levels, if any do.

        Each exchange is a step of Gauss-Jordan elimination on the alias equations.
        """
        first = aliases.layout.features.start
        terms, counts = (np.append(np.full(first, -1), values) for values in self)
        kept = aliases.kept.copy()
        aliased = aliases.aliased.copy()
        coefs = aliases.coefs.copy()

        def priorities(equations: Indices | slice) -> Array:
            """Tell how much sooner each kept column should go than these aliased ones."""
            own = aliased[equations, None]
            may_go = (coefs[equations] != 0) & (terms[kept] == terms[own])
            return np.asarray((counts[kept] - counts[own]) * may_go)

        is_pending = priorities(slice(None)).max(axis=1, initial=0) > 0
        if not is_pending.any():
            return None
        while is_pending.any():
            i = is_pending.argmax()
            j = np.lexsort((kept, priorities(np.array([i]))[0]))[-1]
            solved = -coefs[i] / coefs[i, j]
            solved[j] = 1 / coefs[i, j]
            users = np.flatnonzero(coefs[:, j])
            multiples = coefs[users, j]
            coefs[users, j] = 0.0
            coefs[users] += np.outer(multiples, solved)
            coefs[i] = solved
            kept[j], aliased[i] = aliased[i], kept[j]
            sizes = np.abs(coefs[users]) * aliases.moments.raw_norms[kept]
            coefs[users] *= sizes > aliases.precision * sizes.max(axis=1, keepdims=True)
            is_pending[users] = priorities(users).max(axis=1) > 0
        if reordered:
            return Pivoting(kept, True)
        needs_later = ((coefs != 0) & (kept > aliased[:, None])).any(axis=1)
        return Pivoting(np.sort(kept), postponed=tuple(aliased[needs_later].tolist()))


class AliasEquation(NamedTuple):
    """`column = coefs @ sources`, but for a residual that is `share` of the column's norm."""

    column: int
    coefs: Array
    sources: Indices
    share: float
    kind: str = "unknown"
    factors: tuple[str, ...] = ()
    """Absorbed factors whose effects it needs too."""
