"""A subset of the terms, and the RSS after adding or removing each one: R's `add1` and `drop1`.

A term of one column is scored from the tableau's entries, as in Efroymson (1960). Wider terms are
swept on small copies of their part of the tableau, many at a time. A very wide one takes too long
to try at every step, so a second tableau has it the other way, in or out.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Self

import numpy as np

from sweepreg._numerics import EPSILON, Array, Indices, Mask, cached_property, mask_of
from sweepreg._selection.tableau import ResidualSums, Tableau
from sweepreg._solve import Solution

# From this many columns on, the widest term gets a second tableau.
_VERY_WIDE = 128
# The tableau is rebuilt once the rounding left by earlier sweeps could reach this relative error.
_MOST_DRIFT = 1e-9


class Hierarchy:
    """Which terms contain which. `contains[i, j]` says that i contains j, and is transitive."""

    def __init__(self, contains: Mask | None) -> None:
        # Stored as pairs, since most searches have none, and may have thousands of terms.
        self._interactions, self._margins = np.nonzero([[]] if contains is None else contains)
        self.has_margins = len(self._margins) > 0

    def margins_of(self, terms: Mask) -> Mask:
        """Tell which terms are contained in any of these."""
        return self._follow(terms, self._interactions, self._margins)

    def containing(self, terms: Mask) -> Mask:
        """Tell which terms contain any of these."""
        return self._follow(terms, self._margins, self._interactions)

    def with_margins(self, terms: Mask) -> Mask:
        return terms | self.margins_of(terms)

    def _follow(self, terms: Mask, sources: Indices, targets: Indices) -> Mask:
        reached = np.zeros(len(terms), dtype=bool)
        if self.has_margins:
            reached[targets[terms[sources]]] = True
        return reached


class TermColumns:
    """Each term's columns, less those that add nothing to the rest of their own term."""

    def __init__(
        self, columns: Sequence[Indices], hierarchy: Hierarchy, start: Tableau, solution: Solution
    ) -> None:
        self.hierarchy = hierarchy
        self._set([solution.in_sweep_order(term) for term in columns])
        self.strongest: Mask | None = None
        """If the full fit had to pivot, the terms of which it keeps some column."""
        if solution.reordered:
            self.strongest = np.isin(self.leading, solution.kept)
        if not self.all_single and len(solution.aliased):
            # Columns that the full fit kept are independent.
            has_aliased = self.having(np.isin(self.flat, solution.aliased))
            self._drop_dependent_columns(np.flatnonzero(has_aliased & (self.widths > 1)), start)

    def _drop_dependent_columns(self, doubtful: Indices, start: Tableau) -> None:
        """Drop the columns that are aliased within their own term. Each term keeps at least one."""
        useful = self.columns.copy()
        for members, padded, real in self.stacked(doubtful):
            trial = start.subtableaux(padded)
            trial.enter_all(np.arange(real.shape[1]), real)
            entered = trial.swept[:, :-1]
            entered[~entered.any(axis=1), 0] = True
            for term, row, keep in zip(members, padded, entered, strict=True):
                useful[term] = row[keep]
        self._set(useful)

    def __len__(self) -> int:
        return len(self.columns)

    def having(self, columns: Mask) -> Mask:
        """Tell which terms have any of these columns, which are in the order of `flat`."""
        return np.asarray(np.logical_or.reduceat(columns, self._starts))

    def stacked(self, terms: Indices) -> Iterator[tuple[Indices, Indices, Mask]]:
        """Yield groups of terms of like width: terms, padded columns, and a mask of real ones."""
        classes = np.frexp(self.widths[terms] - 1)[1] // 2
        for size_class in np.unique(classes):
            members = terms[classes == size_class]
            widths = self.widths[members, None]
            places = np.arange(widths.max())
            yield members, self.flat[self._starts[members, None] + places % widths], places < widths

    def _set(self, columns: list[Indices]) -> None:
        self.columns = columns
        self.flat = np.concatenate(columns)
        """All the columns, term after term."""
        self.widths = np.array([len(term) for term in columns])
        self._starts = np.cumsum(self.widths) - self.widths
        self.leading: Indices = self.flat[self._starts]
        """Each term's first column."""
        self.all_single = len(self.flat) == len(columns)
        widest = int(self.widths.argmax())
        self.very_wide = widest if self.widths[widest] >= _VERY_WIDE else None


class Subset:
    """A set of selected terms, and the tableau in which their unaliased columns are swept in.

    Sums of squares have a row for each problem: first all the data, and then any folds.
    """

    def __init__(self, start: Tableau, terms: TermColumns) -> None:
        self.terms = terms
        self.tableau = start.copy()
        self.selected = np.zeros(len(terms), dtype=bool)
        self._start = start
        self._total_squares = start.pivots()
        self._peak_inflation = 0.0
        self._toggled: Subset | None = None
        """This subset with the very wide term toggled. It is brought up to date on use."""

    def copy(self) -> Subset:
        twin = copy.copy(self)
        twin.tableau = self.tableau.copy()
        twin.selected = self.selected.copy()
        twin._toggled = self._toggled and self._toggled.copy()
        return twin

    def sums(self) -> ResidualSums:
        return self.tableau.sums()

    def sums_if_added(self, terms: Indices) -> ResidualSums:
        """Return the sums after adding each of these terms alone."""
        sums = self._sums_if_appended(terms, held_out=True)
        if self.tableau.has_held_out:
            # Where a term repeats others in a fold, held-out rows see which column is dropped.
            gains = sums.rank - self.tableau.ranks()[:, None]
            if np.count_nonzero(gains < self.terms.widths[terms]):
                overlaps = (gains < self._ranks_alone[:, terms]).any(axis=0) & gains.any(axis=0)
                for i in np.flatnonzero(overlaps):
                    larger = self.copy()
                    larger.add(terms[i])
                    sums.held_out[:, i] = larger.sums().held_out
        return sums

    def rss_if_added(self, terms: Indices) -> ResidualSums:
        """Return `sums_if_added` faster, but with held-out sums only for terms of one column."""
        return self._sums_if_appended(terms, held_out=False)

    def sums_if_removed(self, terms: Indices) -> ResidualSums:
        """Return the sums after removing each term alone, which lets aliased columns back in."""
        aliased = self._aliased_columns()
        if self.terms.all_single and not len(aliased):
            return self.tableau.sums_if_toggled(self.terms.leading[terms])
        relied_on = np.zeros(self.tableau.swept.shape[1], dtype=bool)
        if len(aliased):
            relied_on |= self.tableau.relied_on(aliased).any(axis=0)
        simple = (self.terms.widths[terms] == 1) & ~relied_on[self.terms.leading[terms]]
        return self._sums_by_width(terms, simple, partial(self._try_removing, aliased, relied_on))

    def least_rss_if_added(self, terms: Indices) -> Array | None:
        """Return lower bounds on `rss_if_added`, or None if they would cost no less."""
        if not self.terms.all_single:
            return None
        return self.tableau.least_rss_if_entered(self.terms.leading[terms])

    def add(self, term: int) -> None:
        if term == self.terms.very_wide and self._toggled:
            self._swap_with_toggled(term)
            return
        self.selected[term] = True
        self._enter(self.terms.columns[term])

    def remove(self, term: int) -> None:
        if term == self.terms.very_wide and self._toggled:
            self._swap_with_toggled(term)
            return
        peak = max(self._peak_inflation, self.inflation().max())
        self._peak_inflation = peak
        self.selected[term] = False
        self.tableau.leave_all(self.terms.columns[term])
        # The rounding of an ill-conditioned state lingers, and grows as the inflation falls.
        fall = peak / max(self.inflation().max(), 1.0)
        if fall > 4 and EPSILON * peak**0.5 * fall > _MOST_DRIFT:
            self.tableau = self._start.copy()
            self._peak_inflation = 0.0
        self.tableau.enter_strongest_first(self._aliased_columns())

    def move_to(self, selected: Mask) -> Self:
        """Remove and add terms until these are the selected ones."""
        for term in (self.selected & ~selected).nonzero()[0].tolist():
            self.remove(term)
        added = selected & ~self.selected
        self.selected |= added
        self._enter(self.terms.flat[added.repeat(self.terms.widths)])
        return self

    def contributing(self) -> Mask:
        """Tell which terms have a column that is in."""
        return self.terms.having(self.tableau.swept[0, self.terms.flat])

    def inflation(self) -> Array:
        """Return the variance inflation factors, and 0 for columns that are out."""
        return np.asarray(self.tableau.pivots() * self.tableau.swept * self._total_squares)

    def _with_toggled(self, very_wide: int) -> Subset:
        """Return the subset that differs from this one only in the very wide term."""
        self._toggled = self._toggled or self.copy()
        return self._toggled.move_to(self.selected ^ mask_of(very_wide, len(self.terms)))

    def _swap_with_toggled(self, very_wide: int) -> None:
        other = self._with_toggled(very_wide)
        self.tableau, other.tableau = other.tableau, self.tableau
        self.selected, other.selected = other.selected, self.selected
        self._peak_inflation, other._peak_inflation = other._peak_inflation, self._peak_inflation

    def _enter(self, columns: Indices) -> None:
        self.tableau.enter_strongest_first(columns)
        if self.tableau.has_held_out and not (swept := self.tableau.swept[:, columns]).all():
            # A level that a fold lacks is aliased with nothing.
            aliased = ~swept & (self._total_squares[:, columns] > 0)
            for column in columns[aliased.any(axis=0)].tolist():
                self._displace_later_column(column)

    def _displace_later_column(self, column: int) -> None:
        """Leave out the last column of an alias, as a refit does: held-out rows may break it."""
        relied_on = self.tableau.relied_on(np.array([column]))
        last = (relied_on * np.arange(relied_on.shape[1])).max(axis=1)
        for later in np.unique(last[last > column]).tolist():
            self.tableau.leave(later, last == later)
            self.tableau.enter(column, last == later)

    def _sums_if_appended(self, terms: Indices, held_out: bool) -> ResidualSums:
        """Return the sums after sweeping each term in last, so that it displaces no column."""
        if self.terms.all_single:
            return self.tableau.sums_if_toggled(self.terms.leading[terms])
        attempt = partial(self._try_adding, held_out)
        return self._sums_by_width(terms, self.terms.widths[terms] == 1, attempt)

    @cached_property
    def _ranks_alone(self) -> Array:
        """Problems by terms: the rank that each term adds to the empty model."""
        alone = Subset(self._start, self.terms).rss_if_added(np.arange(len(self.terms)))
        return np.asarray(alone.rank - self._start.ranks()[:, None])

    def _aliased_columns(self) -> Indices:
        """Return the selected terms' columns that are not swept in, in some problem."""
        columns = self.terms.flat[self.selected.repeat(self.terms.widths)]
        return np.sort(columns[~self.tableau.swept.take(columns, axis=1).all(axis=0)])

    def _sums_by_width(
        self, terms: Indices, simple: Mask, attempt: Callable[[Indices, Mask], ResidualSums]
    ) -> ResidualSums:
        """Score the `simple` terms by one sweep each, and the others by `attempt`."""
        sums = self.tableau.sums_if_toggled(self.terms.leading[terms])
        tried = terms[~simple]
        if (very_wide := self.terms.very_wide) is not None and very_wide in tried:
            tried = tried[tried != very_wide]
            for whole, part in zip(sums, self._with_toggled(very_wide).sums(), strict=True):
                whole[:, terms.searchsorted(very_wide)] = part
        for members, padded, real in self.terms.stacked(tried) if len(tried) else []:
            for whole, part in zip(sums, attempt(padded, real), strict=True):
                whole[:, terms.searchsorted(members)] = part
        return sums

    def _try_adding(self, held_out: bool, columns: Indices, real: Mask) -> ResidualSums:
        return self._try(columns, np.zeros_like(real), real, held_out)

    def _try_removing(
        self, aliased: Indices, needed: Mask, columns: Indices, real: Mask
    ) -> ResidualSums:
        """Try removals. `aliased` columns may enter when one that they have `needed` leaves."""
        if not needed[columns].any():
            return self._try(columns, real, np.zeros_like(real))
        returning = (aliased != columns[:, :, None]).all(axis=1)
        return self._try(
            np.hstack([columns, np.broadcast_to(aliased, returning.shape)]),
            np.hstack([real, np.zeros_like(returning)]),
            np.hstack([np.zeros_like(real), returning]),
        )

    def _try(
        self, columns: Indices, leaving: Mask, entering: Mask, held_out: bool = True
    ) -> ResidualSums:
        """Return the sums after sweeping each row of `columns` out and in, on a copy."""
        trial = self.tableau.subtableaux(columns, held_out)
        count = len(self.tableau.swept)
        before = trial.ranks()
        for sweep, which in ((trial.leave_all, leaving), (trial.enter_all, entering)):
            if len(places := np.flatnonzero(which.any(axis=0))):
                sweep(places, np.tile(which[:, places], (count, 1)))
        rss, tested, rank = (values.reshape(count, -1) for values in trial.sums())
        rank = rank - before.reshape(count, -1) + self.tableau.ranks()[:, None]
        return ResidualSums(rss, tested, rank)


class BatchedSubset:
    """A `Subset` for more folds than fit in memory. Each call rebuilds them, batch by batch."""

    def __init__(
        self, batches: Callable[[], Iterator[Tableau]], terms: TermColumns, fixed: Mask
    ) -> None:
        self._batches = batches
        self.terms = terms
        self._fixed = fixed
        self.selected: Mask = np.zeros(len(terms), dtype=bool)

    def sums(self) -> ResidualSums:
        return self._ask(Subset.sums)

    def sums_if_added(self, terms: Indices) -> ResidualSums:
        return self._ask(lambda subset: subset.sums_if_added(terms))

    def sums_if_removed(self, terms: Indices) -> ResidualSums:
        return self._ask(lambda subset: subset.sums_if_removed(terms))

    def add(self, term: int) -> None:
        self.selected[term] = True

    def remove(self, term: int) -> None:
        self.selected[term] = False

    def move_to(self, selected: Mask) -> Self:
        self.selected = selected.copy()
        return self

    def contributing(self) -> Mask:
        return self._subset(next(self._batches())).contributing()

    def _subset(self, start: Tableau) -> Subset:
        return Subset(start, self.terms).move_to(self._fixed).move_to(self.selected)

    def _ask(self, question: Callable[[Subset], ResidualSums]) -> ResidualSums:
        answers = [question(self._subset(start)) for start in self._batches()]
        return ResidualSums(*map(np.concatenate, zip(*answers, strict=True)))


AnySubset = Subset | BatchedSubset
