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

    def __init__(self, X, y, weights, terms, fixed, criterion, intercept=True):
        self.X = X
        self.y = y
        self.terms = terms
        self.fixed = frozenset(fixed)
        self.weights = np.ones(len(y)) if weights is None else weights
        self.criterion = criterion
        self.intercept = intercept
        self.n = np.count_nonzero(self.weights)
        self.all = frozenset(range(len(terms)))
        self.fit = cache(self._fit)
        self.loss = cache(self._loss)

    def columns(self, model):
        return sorted(j for term in model for j in self.terms[term])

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

    def addition(self, model):
        larger = [model | {term} for term in sorted(self.all - model)]
        return self.best(model, [m for m in larger if self.fit(m)[1] > self.fit(model)[1]])

    def removal(self, model):
        smaller = [model - {term} for term in sorted(model - self.fixed)]
        redundant = [m for m in smaller if self.fit(m)[1] == self.fit(model)[1]]
        return (-np.inf, redundant[-1]) if redundant else self.best(model, smaller)

    def start(self, method):
        model = self.fixed
        for term in sorted(self.all) if method == "backward" else []:
            if self.fit(model | {term})[1] > self.fit(model)[1]:
                model |= {term}
        return model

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

        while method != "backward" and len(model) < size and (move := self.addition(model)):
            model = move[1]
            if improves(model):
                best[len(model)] = model
            while method == "stepwise" and (move := self.removal(model)) and improves(move[1]):
                model = best[len(move[1])] = move[1]
        return best[max(best)]

    def subsets(self, size):
        """Yield the subsets of a size in which every term adds to the rank of the others."""
        for chosen in itertools.combinations(sorted(self.all - self.fixed), size - len(self.fixed)):
            if self._all_add(self.fixed | set(chosen)):
                yield self.fixed | set(chosen)

    def _all_add(self, model):
        return all(self.fit(model - {t})[1] < self.fit(model)[1] for t in model - self.fixed)
