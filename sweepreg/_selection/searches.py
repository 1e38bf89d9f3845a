"""The searches that estimators run: for the best terms, or by cross-validation for their number."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sweepreg._model import Fit
from sweepreg._numerics import Array, Indices, Mask
from sweepreg._numerics.tolerances import TIE
from sweepreg._selection.best_subset import BestSubsets, Goal
from sweepreg._selection.criteria import BIC, Criterion, CrossValidation
from sweepreg._selection.folds import Folds
from sweepreg._selection.greedy import GreedySearch, Step, joined
from sweepreg._selection.subset import AnySubset, BatchedSubset, Hierarchy, Subset, TermColumns
from sweepreg._selection.tableau import Tableau

METHODS = ("stepwise", "forward", "backward", "best_subset")


class Outcome(NamedTuple):
    """The result of a search: the models that it visited, their scores, and its choice."""

    path: list[Step]
    scores: Array
    chosen: Step
    proved: Mask | None = None
    """For best subset: whether each step is known to be the best of its size."""
    minimum_decided: bool = False
    """Whether the criterion would have chosen fewer terms than `min_size`."""
    out_of_budget: bool = False
    """Whether branch and bound stopped at `max_nodes`."""
    fold_scores: Array | None = None
    """Steps by folds, if the scores are held-out means."""


@dataclass
class Search:
    """A search among the terms of a full `fit`. Sizes count terms, the fixed ones included."""

    fit: Fit
    columns: Sequence[Indices]
    """Each term's parameters."""
    fixed: Mask
    """The terms that are always in. Those that they contain are added to them."""
    method: str
    min_size: int
    max_nodes: int
    progress: Callable[[int], object]
    contains: Mask | None = None
    """Terms by terms, and transitive: term i is never in without each term j that it contains."""
    max_size: int | None = None

    def __post_init__(self) -> None:
        hierarchy = Hierarchy(self.contains)
        self.fixed = hierarchy.with_margins(self.fixed)
        n_terms = len(self.fixed)
        self._largest = n_terms if self.max_size is None else min(self.max_size, n_terms)
        self._start = Tableau.from_solution(self.fit.solution)
        self._terms = TermColumns(self.columns, hierarchy, self._start, self.fit.solution)

    def select(
        self,
        criterion: Criterion,
        size: int | None,
        folds: Folds | None,
        min_improvement: float | None = None,
    ) -> Outcome:
        """Find the best terms: `size` of them, or as many as the criterion likes."""
        self._refuse_saturated_backward(criterion)
        max_rank = np.inf
        if size is None and criterion.is_saturated:
            # Near a perfect fit every criterion runs away, so stop at n / log(n) features.
            max_rank = max(criterion.n / np.log(criterion.n), 1) + self.fit.settings.fit_intercept
        if self.method == "best_subset":
            return self._select_best_subset(criterion, size, folds, max_rank)
        subset = self._empty_subset(folds)
        search = GreedySearch(subset, criterion, self.fixed, self.method, max_rank, self.progress)
        if size is None:
            chosen, forced = search.until_no_gain(self.min_size, self._largest, min_improvement)
        else:
            chosen = search.to_size(size)
            forced = False
        scores = criterion.scores(joined(search.path))
        return Outcome(search.path, scores, chosen, minimum_decided=forced)

    def cross_validate(self, folds: Folds, one_se: bool) -> Outcome:
        """Search in every training fold, and choose the size by held-out score."""
        path, proved = self.by_size()
        held_out = np.empty((len(folds.counts), len(path)))
        folds_proved = True
        for row, start, n in zip(held_out, folds.singly(), folds.counts, strict=True):
            steps, fold_proved = self._by_size(start, BIC(self.fit, n))
            row[:] = [step.sums.held_out[0] for step in at_sizes(steps, path)]
            folds_proved &= fold_proved
        chosen = path[choose_size(folds.losses(held_out), one_se)]
        return self.outcome(path, folds.scores(held_out), chosen, proved, folds_proved)

    def by_size(self) -> tuple[list[Step], bool]:
        """Return the answer for each size on all the rows, and whether each is proved."""
        return self._by_size(self._start, BIC(self.fit))

    def outcome(
        self, path: list[Step], scores: Array, chosen: Step, proved: bool, folds_proved: bool
    ) -> Outcome:
        """Return the result of a cross-validation, whose scores are folds by steps."""
        return Outcome(
            path,
            scores.mean(axis=0),
            chosen,
            np.full(len(path), proved) if self.method == "best_subset" else None,
            out_of_budget=not (proved and folds_proved),
            fold_scores=scores.T,
        )

    def _by_size(self, start: Tableau, criterion: Criterion) -> tuple[list[Step], bool]:
        """Return the answer for each size, and whether the budget of nodes was enough."""
        self._refuse_saturated_backward(criterion)
        empty = Subset(start, self._terms)
        proved = True
        if self.method == "best_subset":
            goal = Goal(self.min_size, self._largest, each_size=True)
            found = BestSubsets(empty, criterion, self.fixed, goal, self.max_nodes, self.progress)
            steps = found.path(empty)
            proved = found.proved
        else:
            search = GreedySearch(empty, criterion, self.fixed, self.method, progress=self.progress)
            steps = []
            for step in search.by_size(self._largest):
                if step.size <= self._largest:
                    steps.append(step)
                if step.size >= self._largest and self.method != "backward":
                    break
            steps.sort(key=lambda step: step.size)
        return [step for step in steps if step.size >= self.min_size] or steps[-1:], proved

    def _select_best_subset(
        self, criterion: Criterion, size: int | None, folds: Folds | None, max_rank: float
    ) -> Outcome:
        """Do `select` by branch and bound."""
        # Cross-validation has no bound, so it ranks the best model of each size by RSS.
        by_rss = isinstance(criterion, CrossValidation)
        bounded = Criterion(self.fit) if by_rss else criterion
        empty = Subset(self._start, self._terms)
        goals = [Goal(self.min_size, self._largest, by_rss, max_rank)]
        if size is not None:
            # The rank may be reached sooner, and then the largest size that exists is wanted.
            goals = [Goal(size, size, each_size=True), Goal(0, size, each_size=True)]
        for goal in goals:
            found = BestSubsets(empty, bounded, self.fixed, goal, self.max_nodes, self.progress)
            if size in found.best or not found.proved:
                break
        path = found.path(self._empty_subset(folds))
        sums = joined(path)
        sizes = np.array([step.size for step in path])
        losses = criterion.loss(sums)

        allowed = sizes >= min(self.min_size, sizes[-1]) if size is None else sizes == sizes[-1]
        lowest = losses <= losses[allowed].min() + TIE
        chosen = (allowed & lowest).argmax()
        asked = sizes >= goal.smallest if goal.each_size else sizes == sizes[chosen]
        forced = size is None and bool(lowest[~allowed].any())
        scores = criterion.scores(sums)
        return Outcome(path, scores, path[chosen], asked & found.proved, forced, not found.proved)

    def _empty_subset(self, folds: Folds | None) -> AnySubset:
        if folds is None:
            return Subset(self._start, self._terms)
        if folds.fit_in_one_batch:
            return Subset(next(folds.in_batches()), self._terms)
        return BatchedSubset(folds.in_batches, self._terms, self.fixed)

    def _refuse_saturated_backward(self, criterion: Criterion) -> None:
        if self.method == "backward" and criterion.is_saturated:
            raise saturated_error("method='backward'", criterion.n)


def at_sizes(steps: list[Step], path: list[Step]) -> list[Step]:
    """Return a fold's step for each size on the path.

    A size above the fold's rank gives the model at its rank, and one that its search stepped over
    gives the next.
    """
    nearest = np.searchsorted([step.size for step in steps[:-1]], [step.size for step in path])
    return [steps[i] for i in nearest]


def choose_size(by_fold: Array, one_se: bool) -> int:
    """Return the first step whose mean loss ties with the least. Losses are folds by steps.

    `one_se` takes the first within a standard error of the least (Breiman et al., 1984).
    """
    losses = by_fold.mean(axis=0)
    if not np.isfinite(losses).any():
        raise ValueError("No size has a finite score in every fold.")
    best = np.nanargmin(losses)
    allowed = losses[best] + TIE * abs(losses[best])
    if one_se:
        if len(by_fold) < 2:
            raise ValueError("rule='one_se' needs at least two folds, for a standard error.")
        allowed += by_fold[:, best].std(ddof=1) / len(by_fold) ** 0.5
    return int((losses <= allowed).argmax())


def saturated_error(option: str, n: float) -> ValueError:
    return ValueError(
        f"{option} needs a full model with residual degrees of freedom, but with n_samples={n:g} "
        "there are too many features for that. Use a forward or stepwise search, by BIC or "
        "cross-validation."
    )
