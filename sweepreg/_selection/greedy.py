"""Forward, backward and stepwise search."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from sweepreg._numerics import Array, Indices, Mask
from sweepreg._numerics.tolerances import TIE
from sweepreg._selection.criteria import Criterion
from sweepreg._selection.model import Searchable
from sweepreg._solve import Errors


class Step(NamedTuple):
    selected: Mask
    errors: Errors

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.selected))


class _Move(NamedTuple):
    change: float
    term: int
    errors: Errors


class GreedySearch:
    """Walks from model to model, and keeps the `path`. Ties go to the lowest term."""

    def __init__(
        self,
        model: Searchable,
        criterion: Criterion,
        fixed: Mask,
        method: str,
        max_rank: float = np.inf,
        tick: Callable[[int], object] = lambda _: None,
    ) -> None:
        self._model, self._criterion, self._fixed = model, criterion, fixed
        self._method, self._tick = method, tick
        self._max_rank = min(max_rank, criterion.largest_rank)
        model.move_to(fixed)
        if method == "backward":
            # Start from the terms that each add to the rank of those before them.
            strongest = model.terms.strongest
            model.move_to(np.ones_like(fixed) if strongest is None else fixed | strongest)
            model.move_to(fixed | model.contributing())
        self.path = [Step(model.selected.copy(), model.errors())]

    def until_no_gain(self, min_size: int) -> tuple[Step, bool]:
        """Return where the search stops, and whether `min_size` decided that."""
        seen, forced = {self.path[-1].selected.tobytes()}, False
        while True:
            size, tie = self.path[-1].size, self._criterion.tie
            removal = self._best_removal() if self._method != "forward" else None
            addition = self._best_addition() if self._method != "backward" else None
            # A tie favours the smaller model.
            would_remove = removal is not None and removal.change <= tie
            if not would_remove or size <= min_size:
                removal = None
            if addition and addition.change >= -tie and size >= min_size:
                addition = None
            moves = [move for move in (removal, addition) if move and self._after(move) not in seen]
            if not moves:
                return self.path[-1], size == min_size and bool(forced or would_remove)
            move = moves[0] if self._criterion.removes_first else min(moves, key=lambda m: m.change)
            forced |= move is addition and move.change >= -tie
            seen.add(self._after(move))
            self._make(move)

    def by_size(self) -> Iterator[Step]:
        """Yield the answer for each size in turn, going up or, if backward, down."""
        yield self.path[-1]
        if self._method == "backward":
            while removal := self._best_removal():
                yield self._make(removal)
            return
        reached = self.path[-1].size
        best = {reached: self.path[-1]}

        def is_record(errors: Errors, size: int) -> bool:
            loss = self._criterion.loss
            return size not in best or bool(loss(errors) < loss(best[size].errors) - TIE)

        while addition := self._best_addition():
            step = self._make(addition)
            if is_record(step.errors, step.size):
                best[step.size] = step
            # Each removal sets a record for its size, so there can be no cycle.
            while self._method == "stepwise" and (removal := self._best_removal()):
                if not is_record(removal.errors, step.size - 1):
                    break
                step = self._make(removal)
                best[step.size] = step
            if step.size > reached:
                reached = step.size
                yield best[reached]

    def to_size(self, size: int) -> Step:
        """Return the answer for this size, or for the nearest that the search reaches."""
        for step in self.by_size():
            if step.size <= size if self._method == "backward" else step.size >= size:
                break
        return step

    def _best_addition(self) -> _Move | None:
        terms, current = np.flatnonzero(~self._model.selected), self.path[-1].errors
        if not len(terms):
            return None
        trials = self._model.errors_if_added(terms)
        changes, ranks = self._criterion.changes(current, trials, adding=True), trials.rank[0]
        changes[(ranks == current.rank[0]) | (ranks > self._max_rank)] = np.inf
        return self._lowest(changes, terms, trials)

    def _best_removal(self) -> _Move | None:
        terms, current = np.flatnonzero(self._model.selected & ~self._fixed), self.path[-1].errors
        if not len(terms):
            return None
        trials = self._model.errors_if_removed(terms)
        changes = self._criterion.changes(current, trials, adding=False)
        # A term that others have made redundant goes first, whatever the criterion.
        changes[np.flatnonzero(trials.rank[0] == current.rank[0])[-1:]] = -np.inf
        return self._lowest(changes, terms, trials)

    def _lowest(self, changes: Array, terms: Indices, trials: Errors) -> _Move | None:
        lowest = changes.min()
        if lowest == np.inf:
            return None
        i = (changes <= lowest + self._criterion.tie).argmax()
        errors = Errors(
            trials.rss[:, i].copy(), trials.held_out[:, i].copy(), trials.rank[:, i].copy()
        )
        return _Move(changes[i], int(terms[i]), errors)

    def _after(self, move: _Move) -> bytes:
        selected = self._model.selected.copy()
        selected[move.term] ^= True
        return selected.tobytes()

    def _make(self, move: _Move) -> Step:
        model = self._model
        (model.remove if model.selected[move.term] else model.add)(move.term)
        self.path.append(Step(model.selected.copy(), move.errors))
        self._tick(1)
        return self.path[-1]
