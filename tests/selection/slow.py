"""Selection the obvious way: refit every candidate, enumerate every subset."""

import itertools
from functools import cache

import numpy as np
from scipy import stats
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold

from sweepreg import SweepOLSRegressor


class Reference:
    """Models are frozensets of terms. The regressor is held to rational arithmetic elsewhere."""

    def __init__(self, X, y, weights, terms, fixed, criterion, intercept=True, margins=None):
        self.X = X
        self.y = y
        self.terms = terms
        self.margins = margins or [set()] * len(terms)
        self.fixed = self.with_margins(fixed)
        self.weights = np.ones(len(y)) if weights is None else weights
        self.criterion = criterion
        self.intercept = intercept
        self.n = np.count_nonzero(self.weights)
        self.all = frozenset(range(len(terms)))
        self.fit = cache(self._fit)
        self.loss = cache(self._loss)

    def columns(self, model):
        return sorted(j for term in model for j in self.terms[term])

    def with_margins(self, model):
        return frozenset(model).union(*(self.margins[term] for term in model))

    def removable(self, model):
        return [t for t in sorted(model - self.fixed) if t not in self.with_margins(model - {t})]

    def adds_rank(self, model, term):
        return self.fit(model | {term})[1] > self.fit(model)[1]

    def _refit(self, model, rows):
        X = np.c_[self.X[:, self.columns(model)], np.zeros(len(self.y))]
        regressor = SweepOLSRegressor(fit_intercept=self.intercept, on_alias="drop")
        return regressor.fit(X[rows], self.y[rows], self.weights[rows]), X

    def _fit(self, model):
        regressor, _ = self._refit(model, slice(None))
        return regressor.rss_, regressor.rank_ + self.intercept

    def _loss(self, model):
        (rss, rank) = self.fit(model)
        n = self.n
        if self.criterion == "cv":
            scores = []
            for train, test in KFold(3).split(self.X):
                fit, X = self._refit(model, train)
                predictions = X[test] @ fit.coef_ + fit.intercept_
                scores.append(r2_score(self.y[test], predictions, sample_weight=self.weights[test]))
            return np.log(1 - np.mean(scores))
        full_rss, full_rank = self.fit(self.all)
        return {
            "bic": np.log(rss) + rank * np.log(n) / n,
            "aic": np.log(rss) + rank * 2 / n,
            "cp": np.log(rss + 2 * rank * full_rss / (n - full_rank)),
        }.get(self.criterion, np.log(rss / (n - rank)))

    def log_p(self, smaller, larger):
        (before, low) = self.fit(smaller)
        (after, high) = self.fit(larger)
        f = (before - after) / (high - low) / (after / (self.n - high))
        return stats.f.logsf(f, high - low, self.n - high)

    def change(self, model, other):
        if self.criterion != "pvalue":
            return self.loss(other) - self.loss(model)
        if other > model:
            return self.log_p(model, other) - np.log(0.05)
        return np.log(0.1) - self.log_p(other, model)

    def best(self, model, candidates):
        changes = [self.change(model, other) for other in candidates]
        return next(
            ((c, m) for c, m in zip(changes, candidates, strict=True) if c <= min(changes) + 1e-9),
            None,
        )

    def addition(self, model, largest=np.inf):
        """Margins that add nothing to the rank enter along with their interaction."""
        useful = {term for term in self.all - model if self.adds_rank(model, term)}
        ready = [term for term in sorted(useful) if not self.margins[term] & useful]
        larger = [self.with_margins(model | {term}) for term in ready]
        return self.best(model, [m for m in larger if len(m) <= largest])

    def removal(self, model):
        smaller = [model - {term} for term in self.removable(model)]
        redundant = [m for m in smaller if self.fit(m)[1] == self.fit(model)[1]]
        return (-np.inf, redundant[-1]) if redundant else self.best(model, smaller)

    def start(self, method):
        model = self.fixed
        for term in sorted(self.all) if method == "backward" else []:
            if self.adds_rank(model, term):
                model |= {term}
        return self.with_margins(model)

    def auto(self, method):
        model = self.start(method)
        while True:
            moves = [
                method != "forward" and self.removal(model),
                method != "backward" and self.addition(model),
            ]
            moves = [move for move in moves if move and move[0] < 0]
            if not moves:
                return model
            model = (moves[0] if self.criterion == "pvalue" else min(moves, key=lambda m: m[0]))[1]

    def to_size(self, method, size):
        model = self.start(method)
        while method == "backward" and len(model) > size:
            model = self.removal(model)[1]
        best = {len(model): model}

        def improves(other):
            return len(other) not in best or self.loss(other) < self.loss(best[len(other)]) - 1e-9

        while method != "backward" and len(model) < size and (move := self.addition(model, size)):
            model = move[1]
            if improves(model):
                best[len(model)] = model
            while method == "stepwise" and (move := self.removal(model)) and improves(move[1]):
                model = best[len(move[1])] = move[1]
        return best[max(best)]

    def first_best(self, models):
        lowest = min(map(self.loss, models))
        return next(model for model in models if self.loss(model) <= lowest + 1e-9)

    def subsets(self, size):
        """Yield the hierarchical subsets of a size whose removable terms all add to the rank."""
        for chosen in itertools.combinations(sorted(self.all - self.fixed), size - len(self.fixed)):
            model = self.fixed | set(chosen)
            if model == self.with_margins(model) and self._all_add(model):
                yield model

    def _all_add(self, model):
        return all(self.adds_rank(model - {term}, term) for term in self.removable(model))
