"""Branch and bound over single, independent columns, on many nodes at a time.

The tree is that of Furnival and Wilson (1974), with the preordering of Hofmann, Gatu and
Kontoghiorghes (2007). A node is a set of columns, some of them *free* to be dropped. Their
block of `inv(X'X)` gives the *cost* of dropping each, which is the rise in RSS, and they are
sorted by it. Child k drops the k-th, leaves the cheaper ones free, and fixes the costlier ones in.
So the children with the most descendants have the worst RSS, and are the first to be pruned.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from sweepreg._numerics import Array, Indices, Mask, reciprocal

# Limits on the entries in a batch's inverses, and on how many of those are padding.
_BATCH_CELLS = 2**18
_MOST_PADDING = 2**15


class Incumbents(NamedTuple):
    """The best sets so far. Sizes count the tree's columns."""

    limits: Callable[[], Array]
    """Returns, for each size, the RSS that a set must beat."""
    offer: Callable[[Mask, float], None]
    """Takes a set and its RSS, and keeps it if it is the best of its size."""
    spend: Callable[[int], bool]
    """Counts nodes against the budget, and tells whether any is left."""


class _Nodes(NamedTuple):
    """A batch of nodes, padded to one number of free columns. Padding has an infinite cost."""

    members: Mask
    sizes: Indices
    rss: Array
    free: Indices
    coefs: Array
    costs: Array
    inverse: Array


def search(inverse: Array, coefs: Array, rss: float, incumbents: Incumbents) -> None:
    """Offer every subset that could beat an incumbent, unless the budget runs out."""
    count = len(coefs)
    costs = coefs**2 / inverse.diagonal()
    order = np.argsort(costs, kind="stable")
    members = np.ones(count, dtype=bool)
    incumbents.offer(members, rss)
    incumbents.offer(np.arange(count) != order[0], rss + costs[order[0]])
    fields = (members, count, rss, order, coefs[order], costs[order], inverse[np.ix_(order, order)])
    # Depth first, and a batch is only built when its turn comes, which bounds the memory.
    stack = [iter([_Nodes(*(np.asarray(field)[None] for field in fields))])]
    while stack and incumbents.spend(0):
        nodes = next(stack[-1], None)
        if nodes is None:
            stack.pop()
        else:
            stack.append(_children(nodes, incumbents))


def _children(nodes: _Nodes, incumbents: Incumbents) -> Iterator[_Nodes]:
    """Offer the best grandchildren, and yield in batches the children that are not pruned."""
    limits = incumbents.limits()
    parent, k = _promising(nodes, limits)
    incumbents.spend(len(k))
    if not len(k):
        return
    width = k.max()
    row = nodes.inverse[parent, k, :width]
    multiples = row / nodes.inverse[parent, k, k, None]
    is_free = np.arange(width) < k[:, None]
    coefs = nodes.coefs[parent, :width] - multiples * nodes.coefs[parent, k, None]
    variances = nodes.inverse.diagonal(axis1=1, axis2=2)[parent, :width] - multiples * row
    costs = np.divide(coefs**2, variances, out=np.full(row.shape, np.inf), where=is_free)
    sizes = nodes.sizes[parent] - 1
    rss = nodes.rss[parent] + nodes.costs[parent, k]

    def members_of(children: Indices) -> Mask:
        members = nodes.members[parent[children]]
        members[np.arange(len(children)), nodes.free[parent[children], k[children]]] = False
        return members

    # Of all a node's children, only the cheapest can itself beat an incumbent.
    sorted_costs = np.sort(costs, axis=1)
    cheapest = rss + sorted_costs[:, 0]
    winners = np.flatnonzero(cheapest < limits[sizes - 1])
    if len(winners):
        winners = winners[np.argsort(cheapest[winners])]
        winners = winners[np.unique(sizes[winners], return_index=True)[1]]
        for winner, members in zip(winners, members_of(winners), strict=True):
            members[nodes.free[parent[winner], costs[winner].argmin()]] = False
            incumbents.offer(members, cheapest[winner])
        limits = incumbents.limits()

    hopeful = _within_reach(rss, sizes, sorted_costs, limits)
    # Columns costlier than the last hopeful child's are fixed in all that is left to visit.
    widths = width - hopeful[:, ::-1].argmax(axis=1)
    alive = np.flatnonzero(hopeful.any(axis=1))
    alive = alive[np.argsort(widths[alive], kind="stable")]
    while len(alive):
        cells = np.arange(1, len(alive) + 1) * widths[alive] ** 2
        padding = cells - np.cumsum(widths[alive] ** 2)
        count = max(min(cells.searchsorted(_BATCH_CELLS), padding.searchsorted(_MOST_PADDING)), 1)
        batch = alive[:count]
        alive = alive[count:]
        order = np.argsort(costs[batch], axis=1)[:, : widths[batch[-1]]]
        child = batch[:, None]
        source = parent[child]
        size = nodes.costs.shape[1]
        inverse = nodes.inverse.take(((source * size + order) * size)[:, :, None] + order[:, None])
        inverse -= multiples[child, order][:, :, None] * row[child, order][:, None]
        yield _Nodes(
            members_of(batch),
            sizes[batch],
            rss[batch],
            nodes.free[source, order],
            coefs[child, order],
            costs[child, order],
            inverse,
        )


def _within_reach(rss: Array, sizes: Indices, costs: Array, limits: Array) -> Mask:
    """Tell which children have an RSS below the limit of some size that they lead to."""
    smallest = np.maximum(sizes[:, None] - 1 - np.arange(costs.shape[1]), 0)
    loosest = np.maximum.accumulate(limits[::-1])[::-1]
    within: Mask = rss[:, None] + costs < loosest[smallest]
    within[:, 0] = False
    return within


def _promising(nodes: _Nodes, limits: Array) -> tuple[Indices, Indices]:
    """Return the parent and the number k of each child whose descendants may beat an incumbent.

    Dropping several columns costs at least as much as the costliest alone, and at least the sum of
    their `joint_costs`.
    """
    parent, k = np.nonzero(_within_reach(nodes.rss, nodes.sizes, nodes.costs, limits))
    joint = joint_costs(nodes.inverse, nodes.coefs, nodes.costs < np.inf)
    further = np.arange(1, nodes.costs.shape[1])
    room = limits[np.maximum(nodes.sizes[:, None] - 1 - further, 0)] - nodes.rss[:, None]
    others = np.sort(joint, axis=1)[:, :-1].cumsum(axis=1)
    bounds = np.maximum(others[parent] + joint[parent, k, None], nodes.costs[parent, k, None])
    keep = ((bounds < room[parent]) & (further <= k[:, None])).any(axis=1)
    return parent[keep], k[keep]


def joint_costs(inverse: Array, coefs: Array, real: Mask) -> Array:
    """Return a cost for each column, whose sum over any set bounds that of dropping the set.

    With coefficients b and inverse V, dropping a set costs the maximum over t of
    `2 t'b - t'Vt`. Put `t[i] = a[i] * b[i] / V[i, i]`, discard the cross terms that help, and
    split the others by `2 a[i] a[j] <= a[i]**2 + a[j]**2`: each a[i] can then be chosen alone.
    """
    t = coefs * reciprocal(inverse.diagonal(axis1=1, axis2=2), real)
    signed = np.sign(t) * (inverse @ t[:, :, None])[:, :, 0]
    sums = (signed + (np.abs(inverse) @ np.abs(t)[:, :, None])[:, :, 0]) / 2
    shares = np.abs(coefs) * reciprocal(sums, sums > 0)
    return np.where(real, t * coefs * shares, np.inf)
