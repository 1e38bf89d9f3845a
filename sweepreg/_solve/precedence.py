"""Which column of an alias goes, where that is not the rightmost: a term's baseline goes first."""

from typing import NamedTuple

import numpy as np

from sweepreg._numerics import Array, Indices
from sweepreg._solve.aliases import Aliases
from sweepreg._solve.factorization import Pivoting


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
