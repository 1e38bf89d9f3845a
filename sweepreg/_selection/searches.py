"""The two questions that the estimators ask: which terms, and, by cross-validation, how many."""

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
from sweepreg._selection.greedy import GreedySearch, Step
from sweepreg._selection.model import BatchedModel, Model, Searchable, Terms
from sweepreg._solve import Errors, Tableau

METHODS = ("stepwise", "forward", "backward", "best_subset")


class Outcome(NamedTuple):
    path: list[Step]
    scores: Array
    chosen: Step
    proved: Mask | None = None
    """For best subset: whether each step is known to be the best of its size."""
    minimum_decided: bool = False
    out_of_budget: bool = False
    score_std: Array | None = None
    """Over the folds, if the scores are held-out means."""


@dataclass
class Search:
    """Sizes count terms, the fixed ones included."""

    fit: Fit
    columns: Sequence[Indices]
    """Each term's parameters."""
    fixed: Mask
    method: str
    min_size: int
    max_nodes: int
    tick: Callable[[int], object]

    def __post_init__(self) -> None:
        self._start = Tableau.from_solution(self.fit.solution)
        self._terms = Terms(self.columns, self._start, self.fit.solution)

    def select(self, criterion: Criterion, size: int | None, folds: Folds | None) -> Outcome:
        """Find the best terms: `size` of them, or as many as the criterion likes."""
        self._check(criterion)
        max_rank = np.inf
        if size is None and criterion.is_saturated:
            max_rank = max(criterion.n / np.log(criterion.n), 1) + self.fit.settings.fit_intercept
        if self.method == "best_subset":
            return self._select_best_subset(criterion, size, folds, max_rank)
        search = GreedySearch(
            self._model(folds), criterion, self.fixed, self.method, max_rank, self.tick
        )
        chosen, forced = (
            search.until_no_gain(self.min_size) if size is None else (search.to_size(size), False)
        )
        return Outcome(search.path, criterion.scores(_joined(search.path)), chosen, None, forced)

    def cross_validate(self, folds: Folds) -> Outcome:
        """Search in every training fold, and choose the size by held-out score."""
        path, proved = self._by_size(self._start, BIC(self.fit))
        sizes, held_out, all_proved = [step.size for step in path], [], proved
        for start, n in zip(folds.singly(), folds.counts, strict=True):
            steps, fold_proved = self._by_size(start, BIC(self.fit, n))
            # A size above the fold's rank gives the model at its rank.
            nearest = np.minimum(
                np.searchsorted([step.size for step in steps], sizes), len(steps) - 1
            )
            held_out.append([steps[i].errors.held_out[0] for i in nearest])
            all_proved &= fold_proved
        losses = folds.losses(np.array(held_out)).mean(axis=0)
        chosen = path[(losses <= losses.min() * (1 + TIE)).argmax()]
        scores = folds.scores(np.array(held_out))
        flags = np.full(len(path), proved) if self.method == "best_subset" else None
        return Outcome(
            path, scores.mean(axis=0), chosen, flags, False, not all_proved, scores.std(axis=0)
        )

    def _by_size(self, start: Tableau, criterion: Criterion) -> tuple[list[Step], bool]:
        self._check(criterion)
        model = Model(start, self._terms)
        if self.method == "best_subset":
            goal = Goal(self.min_size, len(self.fixed), each_size=True)
            found = BestSubsets(model, criterion, self.fixed, goal, self.max_nodes, self.tick)
            steps, proved = _evaluated(model, found), found.proved
        else:
            search = GreedySearch(model, criterion, self.fixed, self.method, tick=self.tick)
            steps, proved = sorted(search.by_size(), key=lambda step: step.size), True
        return [step for step in steps if step.size >= self.min_size] or steps[-1:], proved

    def _select_best_subset(
        self, criterion: Criterion, size: int | None, folds: Folds | None, max_rank: float
    ) -> Outcome:
        # Cross-validation has no bound, so it ranks the best model of each size by RSS.
        by_rss = isinstance(criterion, CrossValidation)
        bounded, empty = (
            Criterion(self.fit) if by_rss else criterion,
            Model(self._start, self._terms),
        )
        goals = [Goal(self.min_size, len(self.fixed), by_rss, max_rank)]
        if size is not None:
            # The rank may be reached sooner, and then the largest size that exists is wanted.
            goals = [Goal(size, size, each_size=True), Goal(0, size, each_size=True)]
        for goal in goals:
            found = BestSubsets(empty, bounded, self.fixed, goal, self.max_nodes, self.tick)
            if size in found.best or not found.proved:
                break
        path = _evaluated(self._model(folds), found)
        sizes, losses = np.array([step.size for step in path]), criterion.loss(_joined(path))

        allowed = sizes >= min(self.min_size, sizes[-1]) if size is None else sizes == sizes[-1]
        lowest = losses[allowed].min()
        chosen = (allowed & (losses <= lowest + TIE)).argmax()
        asked = sizes >= goal.smallest if goal.each_size else sizes == sizes[chosen]
        forced = size is None and bool((losses[~allowed] <= lowest + TIE).any())
        scores = criterion.scores(_joined(path))
        return Outcome(path, scores, path[chosen], asked & found.proved, forced, not found.proved)

    def _model(self, folds: Folds | None) -> Searchable:
        if folds is None:
            return Model(self._start, self._terms)
        if folds.fit_in_one_batch:
            return Model(next(folds.in_batches()), self._terms)
        return BatchedModel(folds.in_batches, self._terms, self.fixed)

    def _check(self, criterion: Criterion) -> None:
        if self.method == "backward" and criterion.is_saturated:
            raise saturated_error("method='backward'", criterion.n)


def saturated_error(option: str, n: float) -> ValueError:
    return ValueError(
        f"{option} needs a full model with residual degrees of freedom, but with n_samples={n:g} "
        "there are too many features for that. Use a forward or stepwise search, by BIC or "
        "cross-validation."
    )


def _evaluated(model: Searchable, found: BestSubsets) -> list[Step]:
    return [
        Step(found.best[size], model.move_to(found.best[size]).errors())
        for size in sorted(found.best)
    ]


def _joined(path: list[Step]) -> Errors:
    return Errors(
        *(np.array(values).T for values in zip(*(step.errors for step in path), strict=True))
    )
