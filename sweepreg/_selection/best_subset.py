"""Exact best-subset search.

Terms that are awkward, being wide, aliased or nearly so, are decided one at a time on
tableaux. Whatever is then left is plain, and goes to the much faster dropping tree.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sweepreg._numerics import Array, Indices, Mask
from sweepreg._numerics.tolerances import TIE
from sweepreg._selection import dropping_tree
from sweepreg._selection.criteria import Criterion
from sweepreg._selection.greedy import GreedySearch
from sweepreg._selection.model import Model

# The dropping tree works on an inverse, which loses as many digits as this has.
_PLAIN_INFLATION = 1e5
# About how many nodes of the dropping tree take as long as one on a tableau.
_TABLEAU_NODE = 500


class Goal(NamedTuple):
    """The best model of each size in a range, or only the one best of them all."""

    smallest: int
    largest: int
    each_size: bool
    max_rank: float = np.inf


class _Node(NamedTuple):
    inside: Model
    """The terms that are in for good."""
    free: Mask
    outside: Model | None
    """A model that has at least those and the free terms, if one has been built."""


class BestSubsets:
    """Searches when made. `best` then maps each size seen to its best set of terms."""

    def __init__(
        self,
        empty: Model,
        criterion: Criterion,
        fixed: Mask,
        goal: Goal,
        max_nodes: int,
        tick: Callable[[int], object] = lambda _: None,
    ) -> None:
        self._criterion, self._goal, self._tick = criterion, goal, tick
        self._max_rank = min(goal.max_rank, criterion.largest_rank)
        self._empty, self._fixed, self._nodes_left = empty, fixed, max_nodes
        self._may_nest = (
            not empty.terms.all_single
            and criterion.full_rank < empty.tableau.swept.sum() + len(empty.terms.flat)
        )
        self._losses = np.full(len(fixed) + 1, np.inf)
        self.best: dict[int, Mask] = {}

        for method in ["forward"] if criterion.is_saturated else ["forward", "backward"]:
            self._start_from(
                GreedySearch(empty.copy(), criterion, fixed, method, goal.max_rank), method
            )
        root = _Node(empty.copy().move_to(fixed), ~fixed, None)
        stack = list(self._visit(root))
        while stack and self.spend(_TABLEAU_NODE):
            stack.extend(self._visit(stack.pop()))
        self.proved = self._nodes_left >= 0

    def spend(self, nodes: int) -> bool:
        self._nodes_left -= nodes
        self._tick(nodes)
        return self._nodes_left >= 0

    def limits(self, size: int, rank: int, count: int) -> Array:
        """Return the RSS to beat with 0 to `count` more terms, each adding 1 to the rank."""
        goal, more = self._goal, np.arange(count + 1)
        losses = self._losses[size + more]
        if not goal.each_size:
            losses = np.full(count + 1, self._losses[goal.smallest :].min())
        wanted = (goal.smallest <= size + more) & (size + more <= goal.largest)
        wanted &= rank + more <= self._max_rank
        # Ties are looked at, since the lowest terms win them, but perfect fits all tie.
        limits = self._criterion.rss_with(losses + TIE, np.where(wanted, rank + more, 0))
        return np.where(wanted & (limits > self._criterion.floor * (1 + 4 * TIE)), limits, -1.0)

    def offer(self, selected: Mask, rss: float, rank: int) -> None:
        size = int(selected.sum())
        if size > self._goal.largest or (rank > self._max_rank and self.best):
            return
        loss, record = float(self._criterion.loss_of(rss, rank)), self._losses[size]
        wins_tie = (
            loss <= record + TIE and selected.tobytes() > self.best[size].tobytes()
            if size in self.best
            else False
        )
        if (loss < record - TIE or wins_tie) and not self._has_redundant_term(selected):
            self._losses[size], self.best[size] = loss, selected.copy()

    def _has_redundant_term(self, selected: Mask) -> bool:
        """Tell whether a wide term has made another one needless, as sites do regions."""
        terms = np.flatnonzero(selected & ~self._fixed)
        if not (self._may_nest and len(terms)):
            return False
        model = self._empty.copy().move_to(selected)
        return bool((model.errors_if_removed(terms).rank == model.errors().rank).any())

    def _start_from(self, search: GreedySearch, method: str) -> None:
        goal = self._goal
        if goal.each_size:
            search.to_size(goal.smallest if method == "backward" else goal.largest)
        else:
            search.until_no_gain(goal.smallest)
        for step in search.path:
            self.offer(step.selected, step.errors.rss[0], step.errors.rank[0])

    def _visit(self, node: _Node) -> Iterator[_Node]:
        inside, free, outside = node
        terms, size = np.flatnonzero(free), int(inside.selected.sum())
        rank = int(inside.tableau.swept.sum())
        if (
            not len(terms)
            or size >= self._goal.largest
            or self._has_redundant_term(inside.selected)
        ):
            return
        rss, _, ranks = (values[0] for values in inside.errors_if_added(terms))
        useful = (ranks > rank) & (ranks <= self._max_rank)
        terms, rss, ranks = terms[useful], rss[useful], ranks[useful]
        if not len(terms):
            return
        losses, free = self._criterion.loss_of(rss, ranks), _mask(terms, len(free))
        best = (losses <= losses.min() + TIE).argmax()
        for i in np.argsort(losses) if self._may_nest else [best]:
            self.offer(inside.selected | _mask(terms[i], len(free)), rss[i], ranks[i])
        if size + 1 == self._goal.largest or len(terms) == 1:
            return

        limit, branch, may_go = self.limits(size, rank, len(terms))[1:].max(), terms[best], True
        if limit < 0:
            return
        # While the free terms could fit perfectly, their RSS bounds nothing.
        too_many = rank + inside.terms.widths[terms].sum() >= self._criterion.n
        if not (too_many and self._criterion.is_saturated):
            outside = (outside or inside).copy().move_to(inside.selected | free)
            errors, removals = outside.errors(), outside.errors_if_removed(terms)
            if errors.rss[0] >= limit or self._cannot_reach(size, rank, errors.rank[0]):
                return
            plain = (inside.terms.widths[terms] == 1) & (removals.rank[0] == errors.rank[0] - 1)
            plain &= outside.inflation()[0, inside.terms.leading[terms]] <= _PLAIN_INFLATION
            if plain.all():
                self._search_plainly(outside, terms, errors.rss[0], errors.rank[0])
                return
            dearest = np.where(plain, -1.0, removals.rss[0]).argmax()
            branch, may_go = terms[dearest], removals.rss[0, dearest] < limit
        free[branch] = False
        if may_go:
            yield _Node(inside, free, outside)
        larger = inside.copy()
        larger.add(int(branch))
        yield _Node(larger, free, outside)

    def _cannot_reach(self, size: int, rank: int, highest_rank: int) -> bool:
        """Each further term must add to the rank."""
        return size + highest_rank - rank < self._goal.smallest

    def _search_plainly(self, outside: Model, terms: Indices, rss: float, rank: int) -> None:
        columns = outside.terms.leading[terms]
        duals = outside.tableau.duals(columns)[0]
        lengths = np.linalg.norm(duals, axis=1)
        duals, coefs = (
            duals / lengths[:, None],
            outside.tableau.coefficients()[0, columns] / lengths,
        )
        base = outside.selected & ~_mask(terms, len(outside.selected))
        dropping_tree.search(
            duals @ duals.T, coefs, rss, _Subtree(self, base, rank - len(terms), terms)
        )


@dataclass
class _Subtree:
    """The records, as the dropping tree sees them: `terms` on top of `base`."""

    search: BestSubsets
    base: Mask
    rank: int
    terms: Indices
    _limits: Array | None = None

    def limits(self) -> Array:
        if self._limits is None:
            self._limits = self.search.limits(int(self.base.sum()), self.rank, len(self.terms))
        return self._limits

    def offer(self, members: Mask, rss: float) -> None:
        selected = self.base | _mask(self.terms[members], len(self.base))
        self.search.offer(selected, rss, self.rank + int(members.sum()))
        self._limits = None

    def spend(self, nodes: int) -> bool:
        return self.search.spend(nodes)


def _mask(terms: Indices, count: int) -> Mask:
    mask = np.zeros(count, dtype=bool)
    mask[terms] = True
    return mask
