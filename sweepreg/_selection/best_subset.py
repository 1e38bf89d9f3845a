"""Exact best-subset search by branch and bound (Beale, Kendall and Mann, 1967).

No subset has a lower RSS than a set that contains it. Terms that are wide, aliased or nearly
so are branched on one at a time, on tableaux. The rest are *plain*, being single independent
columns, and go to the much faster dropping tree.

Only hierarchical sets count. Margins are branched on first, and one that is dropped takes its
interactions along, so the terms that reach the dropping tree are free of constraints.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from sweepreg._numerics import Array, Indices, Mask, mask_of
from sweepreg._numerics.tolerances import TIE
from sweepreg._selection import dropping_tree
from sweepreg._selection.criteria import Criterion
from sweepreg._selection.greedy import GreedySearch, Step
from sweepreg._selection.subset import AnySubset, Subset

# The dropping tree works on an inverse, which loses as many digits as the variance inflation
# has. Columns above this take the slower route, to the same answer.
_PLAIN_INFLATION = 1e5
# About how many nodes of the dropping tree take as long as one on a tableau.
_TABLEAU_NODE = 500


class Goal(NamedTuple):
    """What to find: the best model of each size in a range, or the one best of them all."""

    smallest: int
    largest: int
    each_size: bool
    max_rank: float = np.inf


class _Node(NamedTuple):
    """A node of the search tree."""

    inside: Subset
    """The terms that every set below this node has."""
    free: Mask
    """The terms that are still undecided."""
    outside: Subset | None
    """A subset that has at least those and the free terms, if one has been built."""


class BestSubsets:
    """A branch-and-bound search, which runs on construction.

    `best` then maps each size seen to its best set of terms, and `proved` tells whether the search
    finished within `max_nodes`.
    """

    def __init__(
        self,
        empty: Subset,
        criterion: Criterion,
        fixed: Mask,
        goal: Goal,
        max_nodes: int,
        progress: Callable[[int], object],
    ) -> None:
        self._empty = empty
        self._hierarchy = empty.terms.hierarchy
        self._criterion = criterion
        self._fixed = fixed
        self._goal = goal
        self._nodes_left = max_nodes
        self._progress = progress
        self._max_rank = min(goal.max_rank, criterion.largest_rank)
        # Among single columns, one that adds to the rank on entering never becomes redundant.
        is_simple = empty.terms.all_single and not self._hierarchy.has_margins
        self._may_nest = not is_simple and self._has_aliases()
        self._losses = np.full(len(fixed) + 1, np.inf)
        self.best: dict[int, Mask] = {}

        # Greedy searches give the first incumbents, so that the bounds prune from the start.
        for method in ["forward"] if criterion.is_saturated else ["forward", "backward"]:
            greedy = GreedySearch(empty.copy(), criterion, fixed, method, goal.max_rank)
            if goal.each_size:
                greedy.to_size(goal.smallest if method == "backward" else goal.largest)
            else:
                greedy.until_no_gain(goal.smallest)
            for selected, sums in greedy.path:
                self._offer(selected, sums.rss[0], sums.rank[0])
        stack = list(self._visit(empty.copy().move_to(fixed), ~fixed, None))
        while stack and self._spend(_TABLEAU_NODE):
            stack.extend(self._visit(*stack.pop()))
        self.proved = self._nodes_left >= 0

    def path(self, subset: AnySubset) -> list[Step]:
        """Return the best sets in order of size, with the sums that `subset` gives for them."""
        return [Step(best, subset.move_to(best).sums()) for _, best in sorted(self.best.items())]

    def _has_aliases(self) -> bool:
        n_columns = self._empty.tableau.swept.sum() + len(self._empty.terms.flat)
        if self._criterion.full_rank < n_columns:
            return True
        # A training fold may have some that all the data have not.
        full = self._empty.copy().move_to(np.ones_like(self._fixed))
        return bool(full.tableau.swept.sum() < n_columns)

    def _spend(self, nodes: int) -> bool:
        """Count nodes against the budget, and tell whether any of it is left."""
        self._nodes_left -= nodes
        self._progress(nodes)
        return self._nodes_left >= 0

    def _limits(self, size: int, rank: int, gains: Array) -> Array:
        """Return the RSS to beat with 0, 1, ... more terms, which add at least `gains` in rank."""
        goal = self._goal
        more = np.arange(len(gains) + 1)
        ranks = np.concatenate([[rank], np.sort(gains)]).cumsum()
        losses = self._losses[size + more]
        if not goal.each_size:
            losses = np.full(len(more), self._losses[goal.smallest :].min())
        wanted = (goal.smallest <= size + more) & (size + more <= goal.largest)
        wanted &= ranks <= self._max_rank
        # Ties are searched, since the lowest terms win them. Perfect fits are not: all tie.
        limits = self._criterion.rss_with(losses + TIE, np.where(wanted, ranks, 0))
        return np.where(wanted & (limits > self._criterion.floor * (1 + 4 * TIE)), limits, -1.0)

    def _offer(self, selected: Mask, rss: float, rank: int) -> None:
        """Keep a set if it is the best so far of its size. Ties go to the lowest terms."""
        size = int(selected.sum())
        if size > self._goal.largest or (rank > self._max_rank and self.best):
            return
        loss = float(self._criterion.loss_of(rss, rank))
        incumbent = self._losses[size]
        ties = size in self.best and loss <= incumbent + TIE
        wins = loss < incumbent - TIE or (ties and selected.tobytes() > self.best[size].tobytes())
        if wins and not self._redundant(selected).any():
            self._losses[size] = loss
            self.best[size] = selected.copy()

    def _redundant(self, selected: Mask) -> Mask:
        """Tell which terms could leave, and are nested in others, as regions are in sites."""
        if not self._may_nest:
            return np.zeros(len(selected), dtype=bool)
        terms = np.flatnonzero(selected & ~self._fixed & ~self._hierarchy.margins_of(selected))
        if len(terms):
            subset = self._empty.copy().move_to(selected)
            terms = terms[subset.sums_if_removed(terms).rank[0] == subset.sums().rank[0]]
        return mask_of(terms, len(selected))

    def _visit(self, inside: Subset, free: Mask, outside: Subset | None) -> Iterator[_Node]:
        """Offer the node's best single addition, and yield its children unless it is pruned."""
        hierarchy = self._hierarchy
        size = int(inside.selected.sum())
        if not free.any() or size >= self._goal.largest:
            return
        # A redundant term may stay only as the margin of one that is still to come.
        redundant = self._redundant(inside.selected)
        if (redundant & ~hierarchy.margins_of(free)).any():
            return
        free, rss, ranks = self._additions_that_gain_rank(inside, free)
        terms = np.flatnonzero(free)
        if not len(terms):
            return
        is_ready = ~hierarchy.containing(free)[terms]
        losses = np.where(is_ready, self._criterion.loss_of(rss, ranks), np.inf)
        for i in np.argsort(losses)[: is_ready.sum()] if self._may_nest else [_lowest(losses)]:
            self._offer(inside.selected | mask_of(terms[i], len(free)), rss[i], ranks[i])
        if size + 1 == self._goal.largest or len(terms) == 1:
            return

        rank = int(inside.tableau.swept.sum())
        is_margin = hierarchy.margins_of(free)[terms]
        # Each further term must add to the rank, unless it is a margin.
        gains = np.where(is_margin & self._may_nest, 0, 1)
        limit = self._limits(size, rank, gains)[1:].max()
        if limit < 0:
            return
        may_branch = is_ready & is_margin if is_margin.any() else is_ready
        too_many = rank + inside.terms.widths[terms].sum() >= self._criterion.n
        if too_many and self._criterion.is_saturated:
            # While the free terms could fit perfectly, their RSS bounds nothing.
            branch = terms[_lowest(np.where(may_branch, losses, np.inf))]
            yield from self._children(_Node(inside, free, outside), branch, may_drop=True)
        else:
            outside = (outside or inside).copy().move_to(inside.selected | free)
            if outside.sums().rss[0] < limit:
                constrained = is_margin | hierarchy.containing(redundant)[terms]
                yield from self._bound(inside, outside, terms, gains, constrained, may_branch)

    def _bound(
        self,
        inside: Subset,
        outside: Subset,
        terms: Indices,
        gains: Array,
        constrained: Mask,
        may_branch: Mask,
    ) -> Iterator[_Node]:
        """Prune a node by the fit with all its free `terms`, finish it, or yield its children."""
        size = int(inside.selected.sum())
        rank = int(inside.tableau.swept.sum())
        lowest_rss, _, highest_rank = (values[0] for values in outside.sums())
        # The rank that is left to gain bounds the size too.
        if size + highest_rank - rank + np.count_nonzero(gains == 0) < self._goal.smallest:
            return
        removals = outside.sums_if_removed(terms)
        # What a term adds to the rank of all the others, it adds to that of any of them.
        own_ranks = highest_rank - removals.rank[0]
        widths = inside.terms.widths[terms]
        independent = (own_ranks == widths) & _well_conditioned(outside)[terms]
        plain = independent & (widths == 1) & ~constrained
        if plain.all():
            self._search_plain_terms(outside, terms, lowest_rss, highest_rank - len(terms))
            return
        limits = self._limits(size, rank, np.maximum(gains, own_ranks))[1:]
        costs = np.zeros(len(terms))
        costs[independent] = _joint_costs(outside, terms[independent])
        # To add some of the free terms is to drop the others, which costs at least the cheapest.
        lowest_by_size = lowest_rss + np.append(0, np.sort(costs)[:-1]).cumsum()[::-1]
        if (lowest_by_size < limits).any():
            costliest = np.where(may_branch & ~plain, removals.rss[0], -1.0).argmax()
            node = _Node(inside, mask_of(terms, len(self._fixed)), outside)
            yield from self._children(
                node, terms[costliest], removals.rss[0, costliest] < limits.max()
            )

    def _children(self, node: _Node, branch: int, may_drop: bool) -> Iterator[_Node]:
        """Yield the node without this term or its interactions, and then the node with it in."""
        chosen = mask_of(branch, len(node.free))
        free = node.free & ~chosen
        if may_drop:
            yield node._replace(free=free & ~self._hierarchy.containing(chosen))
        larger = node.inside.copy()
        larger.add(int(branch))
        yield _Node(larger, free, node.outside)

    def _additions_that_gain_rank(self, inside: Subset, free: Mask) -> tuple[Mask, Array, Array]:
        """Return the free terms that are worth adding, and the RSS and rank with each alone."""
        terms = np.flatnonzero(free)
        rss, _, ranks = (values[0] for values in inside.rss_if_added(terms))
        too_large = mask_of(terms[ranks > self._max_rank], len(free))
        useful = mask_of(terms[ranks > inside.tableau.swept.sum()], len(free))
        useful &= ~too_large & ~self._hierarchy.containing(too_large)
        useful = self._hierarchy.with_margins(useful) & free
        return useful, rss[useful[terms]], ranks[useful[terms]]

    def _search_plain_terms(self, outside: Subset, terms: Indices, rss: float, rank: int) -> None:
        """Run the dropping tree on `terms`. The other terms of `outside` stay, and have `rank`."""
        base = outside.selected & ~mask_of(terms, len(self._fixed))

        @cache
        def limits() -> Array:
            return self._limits(int(base.sum()), rank, np.ones_like(terms))

        def offer(members: Mask, rss: float) -> None:
            self._offer(base | mask_of(terms[members], len(base)), rss, rank + int(members.sum()))
            limits.cache_clear()

        inverse, coefs = _scaled_inverse(outside, outside.terms.leading[terms])
        incumbents = dropping_tree.Incumbents(limits, offer, self._spend)
        dropping_tree.search(inverse, coefs, rss, incumbents)


def _well_conditioned(subset: Subset) -> Mask:
    """Tell which terms have no column too inflated for work on an inverse."""
    terms = subset.terms
    return ~terms.having(subset.inflation()[0, terms.flat] > _PLAIN_INFLATION)


def _joint_costs(subset: Subset, terms: Indices) -> Array:
    """Return a cost for each independent term, whose sum is a lower bound for dropping a set.

    Dropping a term sets every combination of its coefficients to zero. Keeping to the costliest
    combination can only lower the costs, and leaves one column a term, as in the dropping tree.
    """
    if not len(terms):
        return np.zeros(0)
    columns = np.concatenate([subset.terms.columns[term] for term in terms])
    owners = terms.repeat(subset.terms.widths[terms])
    inverse, coefs = _scaled_inverse(subset, columns)
    costliest = np.linalg.solve(inverse * (owners == owners[:, None]), coefs)
    combinations = costliest * (owners == terms[:, None])
    inverse = combinations @ inverse @ combinations.T
    coefs = combinations @ coefs
    real = coefs > 0
    return np.where(real, dropping_tree.joint_costs(inverse[None], coefs[None], real[None])[0], 0)


def _scaled_inverse(subset: Subset, columns: Indices) -> tuple[Array, Array]:
    """Return the columns' block of `inv(X'X)` and their coefficients, scaled to a unit diagonal."""
    duals = subset.tableau.duals(columns)[0]
    lengths = np.linalg.norm(duals, axis=1)
    duals = duals / lengths[:, None]
    return duals @ duals.T, subset.tableau.coefficients()[0, columns] / lengths


def _lowest(losses: Array) -> int:
    """Return the position of the first loss that ties with the lowest."""
    return int((losses <= losses.min() + TIE).argmax())
