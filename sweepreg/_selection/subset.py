"""A subset of the terms, and the RSS after adding or removing each one: R's `add1` and `drop1`.

A term of one column is scored from the tableau's entries, as in Efroymson (1960). Wider
terms are swept on small copies of their part of the tableau, many at a time.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Self

import numpy as np

from sweepreg._numerics import EPSILON, Array, Indices, Mask, cached_property, mask_of
from sweepreg._numerics.tolerances import AGREEMENT
from sweepreg._selection.marginality import Hierarchy
from sweepreg._solve import ResidualSums, Solution, Tableau


class Terms:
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
        useful = self.columns.copy()
        for members, padded, real in self.stacked(np.flatnonzero(self.widths > 1)):
            trial = start.subtableaux(padded)
            entered = np.column_stack([trial.enter(i, real[:, i]) for i in range(real.shape[1])])
            entered[~entered.any(axis=1), 0] = True
            for term, row, keep in zip(members, padded, entered, strict=True):
                useful[term] = row[keep]
        self._set(useful)

    def __len__(self) -> int:
        return len(self.columns)

    def stacked(self, terms: Indices) -> Iterator[tuple[Indices, Indices, Mask]]:
        """Yield terms of like width, their columns padded to one width, and the unpadded places."""
        classes = np.frexp(self.widths[terms] - 1)[1] // 2
        for size_class in np.unique(classes):
            members = terms[classes == size_class]
            widths = self.widths[members, None]
            places = np.arange(widths.max())
            yield members, self.flat[self._starts[members, None] + places % widths], places < widths

    def _set(self, columns: list[Indices]) -> None:
        self.columns = columns
        self.flat = np.concatenate(columns)
        self.widths = np.array([len(term) for term in columns])
        self._starts = np.cumsum(self.widths) - self.widths
        self.leading: Indices = self.flat[self._starts]
        self.all_single = len(self.flat) == len(columns)


class Subset:
    """A selected term's columns are all swept in, but for the aliased ones, which are *idle*.

    Sums of squares have a row for each problem: first all the data, and then any folds.
    """

    def __init__(self, start: Tableau, terms: Terms) -> None:
        self.terms = terms
        self.tableau = start.copy()
        self.selected = np.zeros(len(terms), dtype=bool)
        self._start = start
        self._total_squares = start.pivots()
        self._peak_inflation = 0.0

    def copy(self) -> Subset:
        twin = copy.copy(self)
        twin.tableau = self.tableau.copy()
        twin.selected = self.selected.copy()
        return twin

    def sums(self) -> ResidualSums:
        return self.tableau.sums()

    def sums_if_added(self, terms: Indices) -> ResidualSums:
        sums = self._sums_if_appended(terms)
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

    def sums_if_removed(self, terms: Indices) -> ResidualSums:
        relied_on = np.zeros(self.tableau.swept.shape[1], dtype=bool)
        if len(idle := self._idle()):
            relied_on |= self.tableau.relied_on(idle).any(axis=0)
        simple = (self.terms.widths[terms] == 1) & ~relied_on[self.terms.leading[terms]]
        return self._sums_by_width(terms, simple, partial(self._try_removing, idle, relied_on))

    def add(self, term: int) -> None:
        self.selected[term] = True
        columns = self.terms.columns[term].tolist()
        aliased = [column for column in columns if not self.tableau.enter(column).all()]
        for column in aliased if self.tableau.has_held_out else []:
            self._displace_later_column(column)

    def remove(self, term: int) -> None:
        peak = max(self._peak_inflation, self.inflation().max())
        self._peak_inflation = peak
        self.selected[term] = False
        for column in self.terms.columns[term].tolist():
            self.tableau.leave(column)
        # The rounding of an ill-conditioned state lingers, and grows as the inflation falls.
        fall = peak / max(self.inflation().max(), 1.0)
        if fall > 4 and EPSILON * peak**0.5 * fall > AGREEMENT:
            self.tableau = self._start.copy()
            self._peak_inflation = 0.0
        for column in self._idle().tolist():
            self.tableau.enter(column)

    def move_to(self, selected: Mask) -> Self:
        for term in np.flatnonzero(self.selected & ~selected).tolist():
            self.remove(term)
        for term in np.flatnonzero(selected & ~self.selected).tolist():
            self.add(term)
        return self

    def contributing(self) -> Mask:
        """Tell which terms have a column that is in."""
        owners = np.arange(len(self.terms)).repeat(self.terms.widths)
        return mask_of(owners[self.tableau.swept[0, self.terms.flat]], len(self.terms))

    def inflation(self) -> Array:
        """Return the variance inflation factors, and 0 for columns that are out."""
        return np.asarray(self.tableau.pivots() * self.tableau.swept * self._total_squares)

    def _displace_later_column(self, column: int) -> None:
        """Leave out the last column of an alias, as a refit does: held-out rows may break it."""
        relied_on = self.tableau.relied_on(np.array([column]))
        last = (relied_on * np.arange(relied_on.shape[1])).max(axis=1)
        for later in np.unique(last[last > column]).tolist():
            self.tableau.leave(later, last == later)
            self.tableau.enter(column, last == later)

    def _sums_if_appended(self, terms: Indices) -> ResidualSums:
        if self.terms.all_single:
            return self.tableau.sums_if_toggled(self.terms.leading[terms])
        return self._sums_by_width(terms, self.terms.widths[terms] == 1, self._try_adding)

    @cached_property
    def _ranks_alone(self) -> Array:
        alone = Subset(self._start, self.terms)._sums_if_appended(np.arange(len(self.terms)))
        return np.asarray(alone.rank - self._start.ranks()[:, None])

    def _idle(self) -> Indices:
        columns = self.terms.flat[self.selected.repeat(self.terms.widths)]
        return np.sort(columns[~self.tableau.swept[:, columns].all(axis=0)])

    def _sums_by_width(
        self, terms: Indices, simple: Mask, attempt: Callable[[Indices, Mask], ResidualSums]
    ) -> ResidualSums:
        """Score the `simple` terms by one sweep each, and the others by `attempt`."""
        sums = self.tableau.sums_if_toggled(self.terms.leading[terms])
        if not simple.all():
            for members, padded, real in self.terms.stacked(terms[~simple]):
                for whole, part in zip(sums, attempt(padded, real), strict=True):
                    whole[:, terms.searchsorted(members)] = part
        return sums

    def _try_adding(self, columns: Indices, real: Mask) -> ResidualSums:
        return self._try(columns, np.zeros_like(real), real)

    def _try_removing(
        self, idle: Indices, needed: Mask, columns: Indices, real: Mask
    ) -> ResidualSums:
        """Idle columns may come in when a column that is `needed` for their aliases leaves."""
        if not needed[columns].any():
            return self._try(columns, real, np.zeros_like(real))
        returning = (idle != columns[:, :, None]).all(axis=1)
        return self._try(
            np.hstack([columns, np.broadcast_to(idle, returning.shape)]),
            np.hstack([real, np.zeros_like(returning)]),
            np.hstack([np.zeros_like(real), returning]),
        )

    def _try(self, columns: Indices, leaving: Mask, entering: Mask) -> ResidualSums:
        trial = self.tableau.subtableaux(columns)
        count = len(self.tableau.swept)
        before = trial.ranks()
        for sweep, which in ((trial.leave, leaving), (trial.enter, entering)):
            tiled = np.tile(which, (count, 1))
            for place in np.flatnonzero(which.any(axis=0)).tolist():
                sweep(place, tiled[:, place])
        rss, held_out, rank = (values.reshape(count, -1) for values in trial.sums())
        rank = rank - before.reshape(count, -1) + self.tableau.ranks()[:, None]
        return ResidualSums(rss, held_out, rank)


class BatchedSubset:
    """A `Subset` for more folds than fit in memory. Each question rebuilds them, by batches."""

    def __init__(self, batches: Callable[[], Iterator[Tableau]], terms: Terms, fixed: Mask) -> None:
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
