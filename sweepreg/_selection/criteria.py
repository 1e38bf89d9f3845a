"""Selection criteria: AIC (Akaike, 1974), BIC (Schwarz, 1978), Cp (Mallows, 1973) and others.

A *loss* is lower for a better model, and is a logarithm, so that one absolute margin
tells a tie from a difference whatever the units of y.
"""

from typing import Any

import numpy as np
from scipy import special

from sweepreg._model import Fit
from sweepreg._numerics import EPSILON, Array, ratio
from sweepreg._numerics.tolerances import TIE
from sweepreg._selection.folds import Folds
from sweepreg._selection.tableau import ResidualSums
from sweepreg._solve import residual_df

# Guards against underflow, and so against the logarithm of 0.
_TINY = 1e-300
_TINY_RSS = 1e-290
# With no fewer columns than rows, a rank of this share of the rows counts as full.
_SATURATED_SHARE = 0.8


class Criterion:
    """The RSS alone, as a criterion. Subclasses add penalties that depend on the rank.

    The loss is `log(rss + rss_penalty) + log_penalty`.
    """

    name = "RSS"
    removes_first = False
    """Whether stepwise takes a worthwhile removal before any addition, however good."""

    def __init__(self, fit: Fit, n: float | None = None) -> None:
        """`fit` is the full model. Pass `n` if the criterion is for a training fold."""
        self._fit = fit
        self.n = fit.n if n is None else n
        self.is_saturated = is_saturated(fit, self.n)
        self.full_rank = min(fit.solution.rank, self.n)
        self.largest_rank = np.ceil(self.n) - 1
        """The largest rank that leaves a residual degree of freedom."""
        self.floor = _rounding_floor(fit)
        self.tie = TIE
        """Results of `changes` that are this close count as equal."""
        ranks = np.arange(fit.solution.layout.n_parameters + 1)
        self._rss_penalties = self._rss_penalty(ranks)
        self._log_penalties = self._log_penalty(ranks)

    def loss(self, sums: ResidualSums) -> Array:
        return self.loss_of(sums.rss[0], sums.rank[0])

    def loss_of(self, rss: Array | float, rank: Array | int) -> Array:
        loss: Array = np.log(np.maximum(rss, self.floor) + self._rss_penalties[rank])
        return loss + self._log_penalties[rank]

    def rss_with(self, loss: Array, rank: Array) -> Array:
        """Return the RSS at which a model of this rank has this loss."""
        with np.errstate(over="ignore"):
            rss: Array = np.exp(loss - self._log_penalties[rank]) - self._rss_penalties[rank]
        return rss

    def tying_rss(self, rss: float, rank: int, ranks: Array) -> Array:
        """Return the RSS at which models of these ranks are as good as this one."""
        return self.rss_with(self.loss_of(rss, rank), ranks)

    def rss_without(self, rss: float, rank: int, df: int, margin: float) -> Array:
        """Return the RSS that this model, less a term of `df` columns, had to exceed.

        Only then was the term selected. There is a value for each test that it had to pass.
        """
        return self.rss_with(self.loss_of(rss, rank) + margin, np.array([rank - df]))

    def margin(self, sums: ResidualSums, improvement: float) -> float:
        """Return how much the loss rises if this model's score is worse by `improvement`."""
        return improvement / self.n  # for AIC and BIC

    def _linear_loss_increase(self, sums: ResidualSums, increase: float) -> float:
        """Return how much the loss rises if `exp(loss)` rises by `increase`."""
        return float(np.log(np.maximum(1 + increase * np.exp(-self.loss(sums)), EPSILON)))

    def changes(self, current: ResidualSums, trials: ResidualSums, adding: bool) -> Array:
        """Return the change in loss for each trial move. A negative one is an improvement."""
        return self.loss(trials) - self.loss(current)

    def scores(self, path: ResidualSums) -> Array:
        """Return the criterion on its usual scale, for models along the last axis."""
        rss: Array = path.rss[0]
        return rss

    def _rss_penalty(self, ranks: Array) -> Array:
        return np.zeros(len(ranks))

    def _log_penalty(self, ranks: Array) -> Array:
        return np.zeros(len(ranks))


class AIC(Criterion):
    name = "AIC"

    def scores(self, path: ResidualSums) -> Array:
        return self._fit.information_criteria(path.rss[0], path.rank[0])[1]

    def _log_penalty(self, ranks: Array) -> Array:
        return np.asarray(2 * ranks / self.n)


class BIC(Criterion):
    """BIC, or if the full model is saturated, the extended BIC of Chen and Chen (2008).

    The plain one would then keep noise.
    """

    name = "BIC"

    def scores(self, path: ResidualSums) -> Array:
        plain = self._fit.information_criteria(path.rss[0], path.rank[0])[2]
        return plain + self._extension(path.rank[0])

    def _log_penalty(self, ranks: Array) -> Array:
        penalty: Array = (ranks * np.log(self.n) + self._extension(ranks)) / self.n
        return penalty

    def _extension(self, ranks: Array) -> Array:
        """Return twice the log of the number of subsets of each size, or 0 if not saturated."""
        layout = self._fit.solution.layout
        p = layout.n_features
        k = np.clip(ranks - layout.intercept, 0, p)
        log_subsets: Array = -np.log(p + 1) - special.betaln(p - k + 1, k + 1)
        return 2 * self.is_saturated * log_subsets


class MallowsCp(Criterion):
    name = "Cp"

    def scores(self, path: ResidualSums) -> Array:
        scores: Array = np.maximum(path.rss[0], self.floor) / self._sigma2
        return np.asarray(scores + 2 * path.rank[0] - self.n)

    def margin(self, sums: ResidualSums, improvement: float) -> float:
        return self._linear_loss_increase(sums, improvement * self._sigma2)

    @property
    def _sigma2(self) -> float:
        solution = self._fit.solution
        return float(max(solution.rss[0], self.floor) / residual_df(self.n, solution.rank))

    def _rss_penalty(self, ranks: Array) -> Array:
        return np.asarray(2 * ranks * self._sigma2)


class AdjustedR2(Criterion):
    name = "Adjusted R²"

    def scores(self, path: ResidualSums) -> Array:
        return 1 - ratio(ratio(path.rss[0], residual_df(self.n, path.rank[0])), self._variance)

    def margin(self, sums: ResidualSums, improvement: float) -> float:
        return self._linear_loss_increase(sums, improvement * float(self._variance))

    @property
    def _variance(self) -> Array:
        solution = self._fit.solution
        return ratio(solution.total_squares[0], residual_df(self.n, solution.spans_constant))

    def _log_penalty(self, ranks: Array) -> Array:
        penalty: Array = -np.log(np.maximum(residual_df(self.n, ranks), EPSILON))
        return penalty


class PValue(AdjustedR2):
    """F tests decide the moves. Models of one size, which no F test compares, go by adjusted R²."""

    name = "p-value"
    removes_first = True

    def __init__(self, fit: Fit, to_enter: float, to_leave: float, method: str) -> None:
        super().__init__(fit)
        self._log_to_enter, self._log_to_leave = np.log([to_enter, to_leave])
        tests = {"forward": [to_enter], "backward": [to_leave]}
        self._alphas = tests.get(method, [to_enter, to_leave])
        self.tie = TIE * self.n

    def changes(self, current: ResidualSums, trials: ResidualSums, adding: bool) -> Array:
        if adding:
            return np.asarray(self._log_p(current, trials) - self._log_to_enter)
        return np.asarray(self._log_to_leave - self._log_p(trials, current))

    def rss_without(self, rss: float, rank: int, df: int, margin: float) -> Array:
        return ratio(rss, special.betaincinv(residual_df(self.n, rank) / 2, df / 2, self._alphas))

    def scores(self, path: ResidualSums) -> Array:
        rss = np.sort([path.rss[:, :-1], path.rss[:, 1:]], axis=0)
        ranks = np.sort([path.rank[:, :-1], path.rank[:, 1:]], axis=0)
        smaller = path._replace(rss=rss[1], rank=ranks[0])
        larger = path._replace(rss=rss[0], rank=ranks[1])
        return np.append(np.nan, np.exp(self._log_p(smaller, larger)))

    def _log_p(self, smaller: ResidualSums, larger: ResidualSums) -> Array:
        """Return the log p-value of the F test. The ratio of the RSS has a beta distribution."""
        share = np.maximum(larger.rss[0], self.floor) / np.maximum(smaller.rss[0], self.floor)
        share = np.minimum(share, 1)
        df = larger.rank[0] - smaller.rank[0]
        a = np.maximum(residual_df(self.n, larger.rank[0]), EPSILON) / 2
        b = np.maximum(df, 1) / 2
        p = special.betainc(a, b, share)
        # Where p underflows, the leading term of its series still ranks the candidates.
        rest = np.maximum(1 - share, EPSILON)
        tail = a * np.log(share) + (b - 1) * np.log(rest) - np.log(a) - special.betaln(a, b)
        return np.where(df > 0, np.where(p > _TINY, np.log(np.maximum(p, _TINY)), tail), 0.0)


class CrossValidation(Criterion):
    """The mean held-out score over the folds."""

    def __init__(self, fit: Fit, folds: Folds) -> None:
        super().__init__(fit)
        self._folds = folds
        self.name = folds.score_name

    def loss(self, sums: ResidualSums) -> Array:
        losses = self._folds.losses(sums.held_out[1:])
        loss: Array = np.log(losses.sum(axis=0) / len(losses) + _TINY)
        return loss

    def scores(self, path: ResidualSums) -> Array:
        return np.asarray(self._folds.scores(path.held_out[1:]).mean(axis=0))

    def margin(self, sums: ResidualSums, improvement: float) -> float:
        """Return the rise on the scale of squares, for the AIC that stands in for this one."""
        return self._linear_loss_increase(sums, improvement) * (2 if "root" in self.name else 1)


CRITERIA: dict[str, Any] = {
    "bic": BIC,
    "aic": AIC,
    "cp": MallowsCp,
    "adj_r2": AdjustedR2,
    "pvalue": PValue,
    "cv": CrossValidation,
}
"""By the user's name. All but the last two are made of the full fit alone."""


def is_saturated(fit: Fit, n: float) -> bool:
    """Tell whether the full model has no residual degrees of freedom to speak of.

    With as many columns as rows, a few repeated or empty rows leave some by accident.
    """
    return fit.solution.layout.n_parameters >= n and fit.solution.rank >= _SATURATED_SHARE * n


def _rounding_floor(fit: Fit) -> float:
    """Return the RSS that all perfect fits are given, so that the smallest of them wins."""
    solution = fit.solution
    floor = solution.perfect_floors[0]
    if solution.rank == solution.products.n_rows:
        # The coefficients of a fit through every row say nothing of those of a smaller one.
        floor = solution.noise.float64[solution.layout.n_design]
    return max(float(floor) ** 2, _TINY_RSS)
