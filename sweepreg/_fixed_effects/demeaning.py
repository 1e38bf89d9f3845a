"""Least squares on the dummies of factors alone, directly and at any number of levels.

The largest factor's block of the cross-products is diagonal, so sweeping it only subtracts group
means. What that leaves of the other factors' block, its Schur complement, is swept like any
other. By the theorem of Frisch, Waugh (1933) and Lovell (1963), a fit to the residuals then has
the coefficients of the fit with all the dummies.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from sweepreg._fixed_effects.levels import Groups
from sweepreg._numerics import (
    EPSILON,
    Array,
    Indices,
    Mask,
    cached_property,
    ratio,
    row_squares,
    sum_over,
)
from sweepreg._numerics.tolerances import ERROR_BUDGET, RESOLVED
from sweepreg._reduce import (
    TALL_BLOCK_ROWS,
    ColumnStore,
    CrossProducts,
    DenseBlock,
    DenseTable,
    Gram,
    Layout,
    Moments,
    Rows,
    Scratch,
    Table,
    as_table,
    check_squares,
    dense,
    diagonal,
    reduce_plainly,
    refuse_if_too_large,
    row_blocks,
    survey,
)
from sweepreg._solve import MOST_ROUNDS, FirstPass, sweep_in_order

# Up to this many cells a row, counting into a dense cross-table beats sorting into a sparse one.
_DENSE_CELLS = 4
# Subtracting the effects' cross-products may lose this factor, and still spare a pass.
_MAX_CANCELLATION = 100.0
# A variance with a larger relative error is computed again, as a sum of squares.
_MAX_VARIANCE_ERROR = 1e-10
# A row is estimable if random null effects of unit size have a smaller square in it.
_MAX_NULL_SQUARE = 1e-10


class Demeaning(NamedTuple):
    """The fixed effects of every column of `[1 X Y]`."""

    effects: Array
    """Levels by columns, with each factor's average last."""
    moments: Moments
    """The moments of the columns before demeaning."""
    first_pass: FirstPass | None
    """The residuals' cross-products, if subtracting the effects' from the columns' is accurate."""


class Absorber:
    """The factorized cross-products of the factors' dummies, which can demean any columns.

    *Others* are the levels of all factors but the largest, and a *place* is a position among them.
    A row's *owner* is its level of the largest factor.
    """

    def __init__(self, groups: Groups) -> None:
        self.groups = groups
        self._largest = int(np.argmax(groups.sizes))
        self._largest_span = groups.spans[self._largest]
        self._others = np.delete(np.arange(groups.n_levels), self._largest_span)
        self._other_factors = [f for f in range(len(groups.sizes)) if f != self._largest]
        self.totals = groups.totals(groups.weights)[: groups.n_levels]
        """Each level's weight."""
        self._kept = np.arange(0)
        """The others that are not aliased, by their places among the others."""
        self.growth = 1.0
        """The factor by which the sweep of the others multiplies rounding errors."""
        self.rank = groups.sizes[self._largest]
        if self._other_factors:
            self.rank += self._sweep_others()

    def absorb(self, rows: Rows) -> Demeaning:
        """Fit the fixed effects of every column."""
        layout = rows.layout
        shift, epsilon, weights = survey(replace(rows, intercept=True))
        constant_last = np.r_[1 : layout.n_design, 0, layout.n_design : layout.width]
        shift = shift[constant_last]
        sums = sum_by_level(rows, self.groups, shift)
        given = CrossProducts.from_gram(layout, sums.gram, shift, epsilon[constant_last], weights)
        check_squares(rows, given.moments)
        given = given.with_profile(rows)
        squares = given.moments.squares

        effects = self._solve(sums, layout)
        gram = _less_effects(sums, effects, layout)
        magnitudes = squares + self.totals @ effects[: len(self.totals)] ** 2
        cancellation = float(np.max(ratio(magnitudes, diagonal(gram))))
        if (
            cancellation <= _MAX_CANCELLATION
            and EPSILON * self.growth * cancellation**0.5 <= ERROR_BUDGET
        ):
            rounding = np.maximum(given.moments.epsilon, EPSILON)
            products = CrossProducts.from_gram(
                layout, gram, np.zeros(layout.width), rounding, weights
            )
            return Demeaning(effects, given.moments, FirstPass(products, cancellation))

        # Iterative refinement. Each correction has the relative error of the first solution.
        left = diagonal(gram) * (diagonal(gram) > RESOLVED * self.growth * squares)
        sizes = squares
        for _ in range(MOST_ROUNDS):
            if ((EPSILON * self.growth) ** 2 * sizes <= ERROR_BUDGET**2 * left).all():
                break
            residuals = within(rows, self.groups, shift, effects)
            sums = sum_by_level(residuals, self.groups, np.zeros(layout.width))
            correction = self._solve(sums, layout)
            effects += correction
            left = np.maximum(diagonal(sums.gram), EPSILON**2 * squares)
            sizes = np.einsum("ij,ij->j", correction[: len(self.totals)], sums.by_level)
        return Demeaning(effects, given.moments, None)

    def variances(self, groups: Groups) -> Array:
        """Return the variance of each row's sum of effects, over sigma². Unseen levels give NaN."""
        variances = np.full(len(groups), np.nan)
        rows = np.flatnonzero(groups.are_known())
        owners = groups.codes(self._largest)[rows]
        of_means = 1 / self.totals[self._largest_span]
        variances[rows] = of_means[owners]
        if not len(self._kept):
            return variances
        # With A the inverse, a row's dummies d less its group's means s give d'Ad - 2 d'As + s'As.
        inverse = self._inverse
        places = self._places(groups)[rows]
        for first in places.T:
            variances[rows] += sum(inverse[first, second] for second in places.T)
        order = np.argsort(owners, kind="stable")
        used, starts, owners = np.unique(owners[order], return_index=True, return_inverse=True)
        starts = np.append(starts, len(order))
        for index in row_blocks(len(used), len(inverse), fewest_rows=64):
            means = sparse.diags_array(of_means[used[index]]) @ self._crosstab[used[index]]
            products = means @ inverse
            members = slice(starts[index.start], starts[index.stop])
            local = owners[members] - index.start
            own_places = places[order[members]]
            chosen = rows[order[members]]
            positive = variances[chosen] + np.asarray((means * products).sum(axis=1))[local]
            variances[chosen] = positive - 2 * products[local[:, None], own_places].sum(axis=1)
            lost = np.flatnonzero(EPSILON * positive > _MAX_VARIANCE_ERROR * variances[chosen])
            if len(lost):
                squares = self._squares(means, local[lost], own_places[lost])
                variances[chosen[lost]] = of_means[used[index][local[lost]]] + squares
        return variances

    def estimable(self, groups: Groups) -> Mask:
        """Tell which rows have levels that training has connected, so that their sum is known."""
        known = groups.are_known()
        if len(self._others) - len(self._kept) == len(self._other_factors):
            return known
        return known & (row_squares(groups.indicators() @ self._null_effects) < _MAX_NULL_SQUARE)

    def _sweep_others(self) -> int:
        """Factorize the Schur complement, and return the rank that the others add."""
        groups = self.groups
        places = self._places(groups)
        self._crosstab = _cross_table(groups.codes(self._largest), places, groups.weights)
        complement, spans = self._schur_complement(places)
        is_candidate = complement.diagonal() > 0
        is_candidate[[span.start for span in spans]] = False  # the baselines

        def sweep(kept: Indices, norms: Array | None) -> None:
            triangle = sweep_in_order(complement.take(kept, axis=0).take(kept, axis=1), norms)
            self._kept = kept[triangle.swept]
            is_whole = len(self._kept) == len(kept)
            self._triangle = triangle if is_whole else triangle.take(np.flatnonzero(triangle.swept))

        candidates = np.flatnonzero(is_candidate)
        sweep(candidates, np.sqrt(self.totals[self._others[candidates]]))
        rank = len(self._kept)
        if groups.weights is not None and rank < len(candidates):
            # Weights do not change which levels are linked, but a light link can look like none.
            unweighted = Absorber(Groups(groups.distinct().levels, groups.sizes))
            if len(unweighted._kept) > rank:
                rank = len(unweighted._kept)
                sweep(unweighted._kept, None)
        self.growth = float(np.max(self._triangle.magnitudes / self._triangle.pivots, initial=1))
        return rank

    def _schur_complement(self, places: Array) -> tuple[Array, list[slice]]:
        """Return the others' cross-products after the largest factor, and each factor's span."""
        count = len(self._others)
        table = self._crosstab
        no_target = np.zeros((table.shape[0], 1))
        by_group = Rows(
            as_table(table), no_target, 1 / self.totals[self._largest_span], False, np.zeros(count)
        )
        complement = -reduce_plainly(by_group).gram.products[:count, :count]
        sizes = [self.groups.sizes[f] for f in self._other_factors]
        spans = Groups(places, tuple(sizes)).spans
        for i, j in combinations(range(len(spans)), 2):
            second = places[:, j : j + 1] - spans[j].start
            pairs = dense(_cross_table(places[:, i] - spans[i].start, second, self.groups.weights))
            complement[spans[i], spans[j]] += pairs
            complement[spans[j], spans[i]] += pairs.T
        # A factor's dummies add up to the constant, which is absorbed. So a diagonal entry is
        # minus the rest of its row, with no cancellation, and exactly 0 for a nested level.
        np.fill_diagonal(complement, 0.0)
        rest = np.concatenate([-complement[span, span].sum(axis=1) for span in spans])
        np.fill_diagonal(complement, rest)
        return complement, spans

    def _solve(self, level_sums: LevelSums, layout: Layout) -> Array:
        """Return the effects that give these sums, and after them each factor's average."""
        sums = level_sums.by_level
        totals = self.totals[:, None]
        effects = np.zeros((len(sums) + len(self.groups.sizes), layout.width), order="F")
        means = np.divide(
            sums[self._largest_span], totals[self._largest_span], out=effects[self._largest_span]
        )
        if len(self._kept):
            left = sums[self._others] - self._crosstab.T @ means
            triangle = self._triangle
            others = np.zeros(left.shape)
            whitened = triangle.inverse @ left[self._kept] / triangle.pivots[:, None]
            others[self._kept] = triangle.inverse.T @ whitened
            effects[self._others] = others
            means -= self._crosstab @ others / totals[self._largest_span]
        # An industry takes the average of its firms, which an unseen firm in it then gets.
        for span, owners in self.groups.nestings:
            shares = self.totals[span] / self.totals[owners]
            averages: Any = (
                sparse.csr_array((shares, (owners, np.arange(len(owners))))) @ effects[span]
            )
            effects[span] -= averages[owners]
            effects[: len(averages)] += averages
        for f, span in enumerate(self.groups.spans):
            effects[len(sums) + f] = self.totals[span] @ effects[span] / self.totals[span].sum()
        return effects

    def _squares(self, means: Any, owners: Indices, places: Array) -> Array:
        """Return the quadratic forms as sums of squares, which is slower and cancels nothing."""
        triangle = self._triangle
        squares = np.empty(len(owners))
        for index in row_blocks(len(owners), len(self._others), fewest_rows=64):
            centred = -dense(means[owners[index]])
            np.add.at(centred, (np.arange(len(centred))[:, None], places[index]), 1.0)
            residuals = centred[:, self._kept] @ triangle.inverse.T
            squares[index] = residuals**2 @ (1 / triangle.pivots)
        return squares

    def _places(self, groups: Groups) -> Array:
        """Return the rows' levels in the other factors, by their places among the others."""
        skipped = groups.sizes[self._largest]
        columns = [groups.levels[:, f] - skipped * (f > self._largest) for f in self._other_factors]
        return np.array(columns).T

    @cached_property
    def _inverse(self) -> Array:
        """A generalised inverse of the Schur complement."""
        root = np.zeros((len(self._kept), len(self._others)))
        root[:, self._kept] = self._triangle.inverse / np.sqrt(self._triangle.pivots[:, None])
        return np.asarray(root.T @ root)

    @cached_property
    def _null_effects(self) -> Array:
        """Two random sets of effects that add up to 0 in every training row.

        Any other row for which they do so is, all but surely, a combination of training rows.
        """
        groups = self.groups
        effects = np.random.default_rng(0).standard_normal((groups.n_levels + len(groups.sizes), 2))
        targets = groups.indicators() @ effects
        no_features = DenseTable(np.empty((len(groups), 0)))
        rows = Rows(no_features, targets, groups.weights, False, np.empty(0))
        fitted, moments, _ = self.absorb(rows)
        effects -= fitted[:, 1:]
        effects[self._largest_span] -= moments.shift[1:]
        return effects


def refuse_if_too_many_levels(sizes: dict[str, int], n_features: int) -> None:
    """Raise if the Schur complement, or the table of group means, would be too large."""
    largest = max(sizes, key=sizes.__getitem__)
    others = ", ".join(f"{name} ({size:,})" for name, size in sizes.items() if name != largest)
    advice = (
        f"Only the largest absorbed factor, {largest}, may have any number of levels. Those of "
        f"{others} count as columns."
    )
    if others:
        refuse_if_too_large(sum(sizes.values()) - sizes[largest] + n_features, advice=advice)
    advice = f"Each of the {sizes[largest]:,} levels of {largest} has a mean for every column."
    refuse_if_too_large(max(n_features, 1), n_features * sizes[largest], advice)


def _less_effects(sums: LevelSums, effects: Array, layout: Layout) -> Gram[Array]:
    """Return the residuals' inner products, as the columns' less those of their effects."""
    effects = effects[: len(sums.by_level)]
    design = slice(layout.n_design)
    products = sums.gram.products - effects[:, design].T @ sums.by_level
    constant = layout.constant
    products[constant] = products[:, constant] = 0.0
    products[constant, constant] = sums.gram.products[constant, constant]
    products[:, design] = (products[:, design] + products[:, design].T) / 2
    explained = np.einsum("ij,ij->j", effects[:, layout.targets], sums.by_level[:, layout.targets])
    return Gram(products, sums.gram.target_squares - explained)


def _cross_table(owners: Array, places: Array, weights: Array | None) -> Any:
    """Add up the weights by owner and place. A row has a place for each of some factors."""
    shape = (int(owners.max()) + 1, int(places.max()) + 1)
    if shape[0] * shape[1] <= _DENSE_CELLS * len(owners):
        table = np.zeros(shape)
        starts = owners * np.intp(shape[1])
        for own in places.T:
            np.add.at(table.reshape(-1), starts + own, 1.0 if weights is None else weights)
        return table
    values = np.ones(places.size) if weights is None else np.tile(weights, places.shape[1])
    positions = (places.ravel("F"), np.tile(owners.astype(places.dtype), places.shape[1]))
    # Grouping by place and then by owner sorts the rows by counting, quicker than SciPy does.
    by_place = sparse.coo_array((values, positions), shape[::-1])
    by_place.has_canonical_format = True  # so that duplicates wait until they are side by side
    by_owner = by_place.tocsr().T.tocsr()
    by_owner.sum_duplicates()
    return by_owner


class WithinTable(ColumnStore):
    """The within transformation of a table, computed a block of rows at a time."""

    def __init__(self, table: Table, groups: Groups, shift: Array, effects: Array) -> None:
        self._table = table
        self._groups = groups
        self._shift = shift
        self._effects = np.asfortranarray(effects)
        self.shape = table.shape

    def select(self, columns: Indices) -> WithinTable:
        effects = self._effects[:, columns]
        return WithinTable(self._table[:, columns], self._groups, self._shift[columns], effects)

    def copy_rows(self, index: slice | Indices, shift: Array | None, out: Array) -> None:
        # Our shift comes off first, since added to the effects it would round them.
        self._table.copy_rows(index, self._shift, out)
        for levels in self._groups.levels[index].T.astype(np.intp, order="C"):
            for column, effects in zip(out.T, self._effects.T, strict=True):
                column -= effects.take(levels, mode="wrap")  # the mode that checks least
        if shift is not None and shift.any():
            out -= shift


def within(rows: Rows, groups: Groups, shift: Array, effects: Array) -> Rows:
    """Return the rows less their fixed effects. Both arrays have all the layout's columns."""
    features = rows.layout.features
    targets = rows.layout.targets
    left = WithinTable(DenseTable(rows.Y), groups, shift[targets], effects[:, targets])
    Y = np.empty(rows.Y.shape, order="F")
    for index in row_blocks(len(rows), 2, TALL_BLOCK_ROWS):
        left.copy_rows(index, None, Y[index])
    return replace(rows, X=WithinTable(rows.X, groups, shift[features], effects[:, features]), Y=Y)


@dataclass
class LevelSums:
    """The weighted columns' inner products with the dummies, and with each other."""

    by_level: Array
    """Zero for the layout's column of ones, which is left as it is."""
    gram: Gram[Array]

    def __iadd__(self, other: LevelSums) -> Self:
        self.by_level += other.by_level
        self.gram += other.gram
        return self


def sum_by_level(rows: Rows, groups: Groups, shift: Array) -> LevelSums:
    """Make one pass over the shifted rows, for their sums by level and their inner products."""
    width = rows.layout.width
    columns = [j for j in range(width) if j != rows.layout.constant]
    # A column's sums must stay in cache for long enough to amortise loading them.
    fewest_rows = min(max(TALL_BLOCK_ROWS, groups.n_levels), 2**20 // width)
    scratch = Scratch()

    def add_block(sums: Array, index: slice) -> Gram[Array]:
        block = DenseBlock(rows, index, shift, scratch)
        gram = block.gram()
        values = rows.weigh(block.values, index)
        for levels in groups.levels[index].T.astype(np.intp, order="C"):
            for j in columns:
                np.add.at(sums[:, j], levels, values[:, j])
        return gram

    def stretch_sums(stretch: slice) -> LevelSums:
        sums = np.zeros((groups.n_levels, width), order="F")
        cuts = row_blocks(stretch.stop - stretch.start, width, fewest_rows)
        blocks = (slice(stretch.start + cut.start, stretch.start + cut.stop) for cut in cuts)
        return LevelSums(sums, reduce(operator.iadd, (add_block(sums, b) for b in blocks)))

    # Each stretch has sums of its own, which must cost little beside its rows.
    stretches = row_blocks(len(rows), width, max(4 * groups.n_levels, len(rows) // 8))
    return sum_over(stretch_sums, stretches, rows.n_jobs, heavy=True)
