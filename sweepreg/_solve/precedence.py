"""Which column of an alias goes, where that is not the rightmost: a term's baseline goes first."""

import numpy as np

from sweepreg._numerics import Indices
from sweepreg._solve.factorization import Pivoting
from sweepreg._solve.solution import Solution


def pivoting_by_turn(solution: Solution, turns: Indices | None) -> Pivoting | None:
    """Return the columns that sweeping the features in their `turns` keeps, if those are others.

    In the echelon form of the alias equations, each leads with the column that goes.
    """
    if turns is None or solution.reordered or not len(solution.aliased):
        return None
    first = solution.layout.features.start
    turns = np.append(np.full(first, -1), turns)
    aliases = solution.aliases
    kept = aliases.kept.copy()
    aliased = aliases.aliased.copy()
    norms = solution.moments.raw_norms
    coefs = aliases.coefs.copy()
    is_out_of_turn = ((coefs != 0) & (turns[kept] > turns[aliased, None])).any(axis=1)
    if not is_out_of_turn.any():
        return None
    while is_out_of_turn.any():
        i = is_out_of_turn.argmax()
        j = np.where(coefs[i] != 0, turns[kept], -1).argmax()
        # Solve equation i for kept column j, and put that into the other equations.
        solved = -coefs[i] / coefs[i, j]
        solved[j] = 1 / coefs[i, j]
        users = np.flatnonzero(coefs[:, j])
        multiples = coefs[users, j]
        coefs[users, j] = 0.0
        coefs[users] += np.outer(multiples, solved)
        coefs[i] = solved
        kept[j], aliased[i] = aliased[i], kept[j]
        terms = np.abs(coefs[users]) * norms[kept]
        coefs[users] *= terms > aliases.precision * terms.max(axis=1, keepdims=True)
        is_later = (coefs[users] != 0) & (turns[kept] > turns[aliased[users], None])
        is_out_of_turn[users] = is_later.any(axis=1)
    needs_later = ((coefs != 0) & (kept > aliased[:, None])).any(axis=1)
    return Pivoting(np.sort(kept), postponed=tuple(aliased[needs_later].tolist()))
