"""Forward selection, backward elimination and stepwise regression (Efroymson, 1960).

For a given size, stepwise is the floating search of Pudil, Novovičová and Kittler (1994).
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from sweepreg._numerics import Mask
from sweepreg._numerics.tolerances import TIE
from sweepreg._selection.criteria import Criterion
from sweepreg._selection.subset import AnySubset
from sweepreg._solve import ResidualSums


class Step(NamedTuple):
    selected: Mask
    sums: ResidualSums

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.selected))


class _Move(NamedTuple):
    change: float
    term: int
    step: Step


class GreedySearch:
    """Adds or removes one term at a time, and keeps the `path`. Ties go to the lowest term."""

    def __init__(
        self,
        subset: AnySubset,
        criterion: Criterion,
        fixed: Mask,
        method: str,
        max_rank: float = np.inf,
        progress: Callable[[int], object] = lambda _: None,
    ) -> None:
        self._subset = subset
        self._criterion = criterion
        self._fixed = fixed
        self._method = method
        self._progress = progress
        self._max_rank = min(max_rank, criterion.largest_rank)
        subset.move_to(fixed)
        if method == "backward":
            # Start from the terms that each add to the rank of those before them.
            strongest = subset.terms.strongest
            subset.move_to(np.ones_like(fixed) if strongest is None else fixed | strongest)
            subset.move_to(fixed | subset.contributing())
        self.path = [Step(subset.selected.copy(), subset.sums())]

    def until_no_gain(self, min_size: int) -> tuple[Step, bool]:
        """Return where the search stops, and whether `min_size` decided that."""
        seen = {self.path[-1].selected.tobytes()}
        tie = self._criterion.tie
        forced = False
        while True:
            size = self.path[-1].size
            removal = self._best_move(adding=False) if self._method != "forward" else None
            addition = self._best_move(adding=True) if self._method != "backward" else None
            # A tie favours the smaller model.
            would_remove = removal is not None and removal.change <= tie
            if not would_remove or size <= min_size:
                removal = None
            if addition and addition.change >= -tie and size >= min_size:
                addition = None
            moves = [m for m in (removal, addition) if m and m.step.selected.tobytes() not in seen]
            if not moves:
                return self.path[-1], size == min_size and bool(forced or would_remove)
            move = moves[0] if self._criterion.removes_first else min(moves, key=lambda m: m.change)
            forced |= move is addition and move.change >= -tie
            seen.add(self._make(move).selected.tobytes())

    def by_size(self) -> Iterator[Step]:
        """Yield the answer for each size in turn, going up or, if backward, down."""
        yield self.path[-1]
        if self._method == "backward":
            while removal := self._best_move(adding=False):
                yield self._make(removal)
            return
        reached = self.path[-1].size
        best = {reached: self.path[-1]}

        def is_record(step: Step) -> bool:
            loss = self._criterion.loss
            return step.size not in best or bool(loss(step.sums) < loss(best[step.size].sums) - TIE)

        while addition := self._best_move(adding=True):
            step = self._make(addition)
            if is_record(step):
                best[step.size] = step
            # Each removal sets a record for its size, so there can be no cycle.
            while self._method == "stepwise" and (removal := self._best_move(adding=False)):
                if not is_record(removal.step):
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

    def _best_move(self, adding: bool) -> _Move | None:
        selected, current = self.path[-1]
        terms = np.flatnonzero(~selected if adding else selected & ~self._fixed)
        if not len(terms):
            return None
        trials = (self._subset.sums_if_added if adding else self._subset.sums_if_removed)(terms)
        changes = self._criterion.changes(current, trials, adding)
        same_rank = trials.rank[0] == current.rank[0]
        if adding:
            changes[same_rank | (trials.rank[0] > self._max_rank)] = np.inf
        else:
            # A term that others have made redundant goes first, whatever the criterion.
            changes[np.flatnonzero(same_rank)[-1:]] = -np.inf
        lowest = changes.min()
        if lowest == np.inf:
            return None
        i = (changes <= lowest + self._criterion.tie).argmax()
        after = selected.copy()
        after[terms[i]] = adding
        sums = ResidualSums(*[values[:, i].copy() for values in trials])
        return _Move(changes[i], int(terms[i]), Step(after, sums))

    def _make(self, move: _Move) -> Step:
        subset = self._subset
        (subset.remove if subset.selected[move.term] else subset.add)(move.term)
        self.path.append(move.step)
        self._progress(1)
        return move.step
