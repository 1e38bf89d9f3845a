"""A set of terms, and what adding or removing each other term would do to it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Protocol, Self

import numpy as np

from sweepreg._numerics import Array, Indices, Mask
from sweepreg._solve import Errors, Solution, Tableau

# Rounding from an ill-conditioned state lingers, so start afresh after this much improvement.
_STALE = 1e6


class Terms:
    """Each term's columns, less those that add nothing to the rest of their own term."""

    def __init__(self, columns: Sequence[Indices], start: Tableau, solution: Solution) -> None:
        self._set([solution.in_sweep_order(term) for term in columns])
        self.strongest: Mask | None = None
        """If left to right does not reveal the rank, the terms of which the full fit keeps some."""
        if solution.reordered:
            self.strongest = np.isin(self.leading, solution.kept)
        useful = self.columns.copy()
        for members, padded, real in self.stacked(np.flatnonzero(self.widths > 1)):
            trial = start.excerpts(padded)
            entered = np.column_stack([trial.enter(i, real[:, i]) for i in range(real.shape[1])])
            entered[~entered.any(axis=1), 0] = True
            for term, row, keep in zip(members, padded, entered, strict=True):
                useful[term] = row[keep]
        self._set(useful)

    def __len__(self) -> int:
        return len(self.columns)

    def stacked(self, terms: Indices) -> Iterator[tuple[Indices, Indices, Mask]]:
        """Yield terms of like width, their columns padded to one width, and which are real."""
        classes = np.frexp(self.widths[terms] - 1)[1] // 2
        for size_class in np.unique(classes):
            members = terms[classes == size_class]
            widths = self.widths[members, None]
            places = np.arange(widths.max())
            yield members, self.flat[self._starts[members, None] + places % widths], places < widths

    def _set(self, columns: list[Indices]) -> None:
        self.columns, self.flat = columns, np.concatenate(columns)
        self.widths = np.array([len(term) for term in columns])
        self._starts = np.cumsum(self.widths) - self.widths
        self.leading: Indices = self.flat[self._starts]
        self.all_single = len(self.flat) == len(columns)


class Searchable(Protocol):
    """Errors have a row for each problem: first all the data, and then any folds."""

    selected: Mask
    terms: Terms

    def errors(self) -> Errors: ...

    def errors_if_added(self, terms: Indices) -> Errors: ...

    def errors_if_removed(self, terms: Indices) -> Errors: ...

    def add(self, term: int) -> None: ...

    def remove(self, term: int) -> None: ...

    def move_to(self, selected: Mask) -> Self: ...

    def contributing(self) -> Mask: ...


class Model:
    """A selected term's columns are all in, but for those that are aliased: those are *idle*."""

    def __init__(self, start: Tableau, terms: Terms) -> None:
        self._start, self.terms = start, terms
        self.tableau, self.selected = start.copy(), np.zeros(len(terms), dtype=bool)
        self._spreads, self._peak = start.pivots(), 0.0

    def copy(self) -> Model:
        twin = copy.copy(self)
        twin.tableau, twin.selected = self.tableau.copy(), self.selected.copy()
        return twin

    def errors(self) -> Errors:
        return self.tableau.errors()

    def errors_if_added(self, terms: Indices) -> Errors:
        errors = self._errors_if_appended(terms)
        if self.tableau.has_held_out:
            # Where a term repeats others in a fold, it matters which column gives way.
            gains = errors.rank - self.tableau.swept.sum(axis=1)[:, None]
            if np.count_nonzero(gains < self.terms.widths[terms]):
                overlaps = (gains < self._ranks_alone[:, terms]).any(axis=0) & gains.any(axis=0)
                for i in np.flatnonzero(overlaps):
                    larger = self.copy()
                    larger.add(terms[i])
                    errors.held_out[:, i] = larger.errors().held_out
        return errors

    def errors_if_removed(self, terms: Indices) -> Errors:
        idle, relied_on = self._idle(), np.zeros(self.tableau.swept.shape[1], dtype=bool)
        if len(idle):
            relied_on |= self.tableau.relied_on(idle).any(axis=0)
        simple = (self.terms.widths[terms] == 1) & ~relied_on[self.terms.leading[terms]]
        return self._errors_by_width(terms, simple, partial(self._try_removing, idle, relied_on))

    def add(self, term: int) -> None:
        self.selected[term] = True
        columns = self.terms.columns[term].tolist()
        aliased = [column for column in columns if not self.tableau.enter(column).all()]
        for column in aliased if self.tableau.has_held_out else []:
            self._displace_later_column(column)

    def remove(self, term: int) -> None:
        self._peak = max(self._peak, self.inflation().max())
        self.selected[term] = False
        for column in self.terms.columns[term].tolist():
            self.tableau.leave(column)
        if self._peak > _STALE and self._peak > _STALE * self.inflation().max():
            self.tableau, self._peak = self._start.copy(), 0.0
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
        contributing = np.zeros(len(self.terms), dtype=bool)
        owners = np.arange(len(self.terms)).repeat(self.terms.widths)
        contributing[owners[self.tableau.swept[0, self.terms.flat]]] = True
        return contributing

    def inflation(self) -> Array:
        """Return the variance inflation factors, and 0 for columns that are out."""
        return np.asarray(self.tableau.pivots() * self.tableau.swept * self._spreads)

    def _displace_later_column(self, column: int) -> None:
        """Leave out the last column of an alias, as a refit does: held-out rows may break it."""
        relied_on = self.tableau.relied_on(np.array([column]))
        last = (relied_on * np.arange(relied_on.shape[1])).max(axis=1)
        for later in np.unique(last[last > column]).tolist():
            self.tableau.leave(later, last == later)
            self.tableau.enter(column, last == later)

    def _errors_if_appended(self, terms: Indices) -> Errors:
        if self.terms.all_single:
            return self.tableau.errors_if_toggled(self.terms.leading[terms])
        return self._errors_by_width(terms, self.terms.widths[terms] == 1, self._try_adding)

    @cached_property
    def _ranks_alone(self) -> Array:
        alone = Model(self._start, self.terms)._errors_if_appended(np.arange(len(self.terms)))
        return np.asarray(alone.rank - self._start.swept.sum(axis=1)[:, None])

    def _idle(self) -> Indices:
        columns = self.terms.flat[self.selected.repeat(self.terms.widths)]
        return np.sort(columns[~self.tableau.swept[:, columns].all(axis=0)])

    def _errors_by_width(
        self, terms: Indices, simple: Mask, attempt: Callable[[Indices, Mask], Errors]
    ) -> Errors:
        toggled = self.tableau.errors_if_toggled(self.terms.leading[terms])
        for members, padded, real in self.terms.stacked(terms[~simple]) if not simple.all() else ():
            for whole, part in zip(toggled, attempt(padded, real), strict=True):
                whole[:, terms.searchsorted(members)] = part
        return toggled

    def _try_adding(self, columns: Indices, real: Mask) -> Errors:
        return self._try(columns, np.zeros_like(real), real)

    def _try_removing(self, idle: Indices, relied_on: Mask, columns: Indices, real: Mask) -> Errors:
        if not relied_on[columns].any():
            return self._try(columns, real, np.zeros_like(real))
        returning = (idle != columns[:, :, None]).all(axis=1)
        return self._try(
            np.hstack([columns, np.broadcast_to(idle, returning.shape)]),
            np.hstack([real, np.zeros_like(returning)]),
            np.hstack([np.zeros_like(real), returning]),
        )

    def _try(self, columns: Indices, leaving: Mask, entering: Mask) -> Errors:
        trial, count = self.tableau.excerpts(columns), len(self.tableau.swept)
        before = trial.swept.sum(axis=1)
        for sweep, which in ((trial.leave, leaving), (trial.enter, entering)):
            tiled = np.tile(which, (count, 1))
            for place in np.flatnonzero(which.any(axis=0)).tolist():
                sweep(place, tiled[:, place])
        rss, held_out, rank = (values.reshape(count, -1) for values in trial.errors())
        rank = rank - before.reshape(count, -1) + self.tableau.swept.sum(axis=1)[:, None]
        return Errors(rss, held_out, rank)


class BatchedModel:
    """For more folds than fit in memory: builds a batch of them, asks it, and lets it go."""

    def __init__(self, batches: Callable[[], Iterator[Tableau]], terms: Terms, fixed: Mask) -> None:
        self._batches = batches
        self.terms = terms
        self._fixed = fixed
        self.selected: Mask = np.zeros(len(terms), dtype=bool)

    def errors(self) -> Errors:
        return self._ask(Model.errors)

    def errors_if_added(self, terms: Indices) -> Errors:
        return self._ask(lambda model: model.errors_if_added(terms))

    def errors_if_removed(self, terms: Indices) -> Errors:
        return self._ask(lambda model: model.errors_if_removed(terms))

    def add(self, term: int) -> None:
        self.selected[term] = True

    def remove(self, term: int) -> None:
        self.selected[term] = False

    def move_to(self, selected: Mask) -> Self:
        self.selected = selected.copy()
        return self

    def contributing(self) -> Mask:
        return self._model(next(self._batches())).contributing()

    def _model(self, start: Tableau) -> Model:
        return Model(start, self.terms).move_to(self._fixed).move_to(self.selected)

    def _ask(self, question: Callable[[Model], Errors]) -> Errors:
        answers = [question(self._model(start)) for start in self._batches()]
        return Errors(*map(np.concatenate, zip(*answers, strict=True)))
