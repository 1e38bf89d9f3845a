"""Forward selection, backward elimination and stepwise regression (Efroymson, 1960).

For a given size, stepwise is the floating search of Pudil, Novovičová and Kittler (1994).

Every model on the way is hierarchical, as in R's `step`. But there, a margin that adds nothing
to the rank shuts its interactions out for good. Here it enters along with one of them.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from sweepreg._numerics import Indices, Mask, mask_of
from sweepreg._numerics.tolerances import TIE
from sweepreg._selection.criteria import Criterion, CrossValidation
from sweepreg._selection.subset import AnySubset, Subset
from sweepreg._selection.tableau import ResidualSums


class Step(NamedTuple):
    """A model on a search's path: its terms, and its sums of squares in each problem."""

    selected: Mask
    sums: ResidualSums

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.selected))


def joined(path: list[Step]) -> ResidualSums:
    """Return the sums of a path, as problems by steps."""
    fields = zip(*(step.sums for step in path), strict=True)
    return ResidualSums(*(np.array(values).T for values in fields))


class _Move(NamedTuple):
    """The addition or removal of some terms, and the step that it leads to."""

    change: float
    """In the criterion. A negative change is an improvement."""
    terms: list[int]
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
        self._hierarchy = subset.terms.hierarchy
        self._criterion = criterion
        self._fixed = fixed
        self._method = method
        self._progress = progress
        self._max_rank = min(max_rank, criterion.largest_rank)
        self._by_rss = not isinstance(criterion, CrossValidation)
        in_fold = self._by_rss and isinstance(subset, Subset) and subset.tableau.has_held_out
        self._trials_lack_held_out = in_fold and not subset.terms.all_single
        subset.move_to(fixed)
        if method == "backward":
            # Start from the terms that add to the rank of those before them, and their margins.
            strongest = subset.terms.strongest
            subset.move_to(np.ones_like(fixed) if strongest is None else fixed | strongest)
            subset.move_to(self._hierarchy.with_margins(fixed | subset.contributing()))
        self.path = [Step(subset.selected.copy(), subset.sums())]

    def until_no_gain(
        self, min_size: int, max_size: float = np.inf, min_improvement: float | None = None
    ) -> tuple[Step, bool]:
        """Move until nothing improves. Return the last step, and whether `min_size` decided it."""
        seen = {self.path[-1].selected.tobytes()}
        forced = False
        while True:
            size = self.path[-1].size
            removal = self._best_move(adding=False) if self._method != "forward" else None
            may_add = self._method != "backward" and size < max_size
            addition = self._best_move(adding=True, largest=max_size) if may_add else None
            would_remove = removal is not None and self._is_worthwhile(removal, min_improvement)
            would_add = addition is not None and self._is_worthwhile(addition, min_improvement)
            if not (would_remove or size > max_size) or size <= min_size:
                removal = None
            if not would_add and size >= min_size:
                addition = None
            moves = [m for m in (removal, addition) if m and m.step.selected.tobytes() not in seen]
            if not moves:
                return self.path[-1], size == min_size and bool(forced or would_remove)
            move = moves[0] if self._criterion.removes_first else min(moves, key=lambda m: m.change)
            forced |= move is addition and not would_add
            seen.add(self._make(move).selected.tobytes())

    def by_size(self, largest: float = np.inf) -> Iterator[Step]:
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

        while addition := self._best_move(adding=True, largest=largest):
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
        # Removals may have hidden the last sizes, if they left nothing to add.
        yield from (best[size] for size in sorted(best) if size > reached)

    def to_size(self, size: int) -> Step:
        """Return the answer for this size, or for the nearest that the search reaches."""
        for step in self.by_size(size):
            if step.size <= size if self._method == "backward" else step.size >= size:
                break
        return step

    def _is_worthwhile(self, move: _Move, min_improvement: float | None) -> bool:
        """Tell whether a move is worth making. A tie favours the smaller model."""
        current = self.path[-1]
        if min_improvement is None or np.isinf(move.change):
            tie = self._criterion.tie
            return move.change <= tie if move.step.size < current.size else move.change < -tie
        # Some scores rise with a better model and others fall, but all follow the loss.
        before, after = self._criterion.scores(joined([current, move.step]))
        return bool(np.copysign(after - before, -move.change) >= min_improvement)

    def _best_move(self, adding: bool, largest: float = np.inf) -> _Move | None:
        """Return the best addition or removal, or None if none is allowed."""
        selected, current = self.path[-1]
        movable = ~selected if adding else selected & ~self._fixed
        if self._hierarchy.has_margins and not adding:
            movable &= ~self._hierarchy.margins_of(selected)
        terms = movable.nonzero()[0]
        if not len(terms):
            return None
        subset = self._subset
        if not adding:
            trials = subset.sums_if_removed(terms)
        elif self._by_rss and isinstance(subset, Subset):
            terms, trials = self._try_promising(subset, terms)
        else:
            trials = subset.sums_if_added(terms)
        changes = self._criterion.changes(current, trials, adding)
        same_rank = trials.rank[0] == current.rank[0]
        if adding:
            changes[same_rank | (trials.rank[0] > self._max_rank)] = np.inf
            if self._hierarchy.has_margins:
                changes[self._must_wait(terms, same_rank, largest)] = np.inf
        else:
            # A term that others have made redundant goes first, whatever the criterion.
            changes[same_rank.nonzero()[0][-1:]] = -np.inf
        lowest = changes.min()
        if lowest == np.inf:
            return None
        i = (changes <= lowest + self._criterion.tie).argmax()  # the first of any ties
        after = selected.copy()
        after[terms[i]] = adding
        moved = [int(terms[i])]
        if self._hierarchy.has_margins and adding:
            after = self._hierarchy.with_margins(after)
            moved = np.flatnonzero(after & ~selected).tolist()
        sums = ResidualSums(*[values[:, i].copy() for values in trials])
        return _Move(changes[i], moved, Step(after, sums))

    def _try_promising(self, subset: Subset, terms: Indices) -> tuple[Indices, ResidualSums]:
        """Try adding the terms that may beat the most promising one, or tie with it."""
        rss = None if self._hierarchy.has_margins else subset.least_rss_if_added(terms)
        if rss is not None:
            criterion = self._criterion
            current = self.path[-1].sums
            first = rss.argmin()
            trial = subset.rss_if_added(terms[first, None])
            if trial.rank[0, 0] > current.rank[0]:
                rss[first] = trial.rss[0, 0]
                changes = criterion.changes(current, trial._replace(rss=rss[None]), adding=True)
                terms = terms[changes <= changes[first] + criterion.tie]
                if len(terms) == 1:
                    return terms, trial
        return terms, subset.rss_if_added(terms)

    def _must_wait(self, terms: Indices, same_rank: Mask, largest: float) -> Mask:
        """Tell which of the terms that are out lack a margin that cannot enter along with them."""
        step = self.path[-1]
        count = len(step.selected)
        waiting = self._hierarchy.containing(mask_of(terms[~same_rank], count))
        for term in np.flatnonzero(self._hierarchy.containing(~step.selected) & ~waiting).tolist():
            entering = self._hierarchy.with_margins(mask_of(term, count)) & ~step.selected
            waiting[term] = step.size + entering.sum() > largest
        return waiting[terms]

    def _make(self, move: _Move) -> Step:
        """Make a move, and append its step to the path."""
        subset = self._subset
        for term in move.terms:
            (subset.remove if subset.selected[term] else subset.add)(term)
        step = move.step
        if len(move.terms) > 1:
            # Margins were not in the trial, and held-out rows may break their aliases.
            step = step._replace(sums=subset.sums())
        elif self._trials_lack_held_out:
            step = step._replace(sums=step.sums._replace(held_out=subset.sums().held_out))
        self.path.append(step)
        self._progress(1)
        return step
