"""How often 95% intervals after selection hold the truth, adjusted and ordinary.

The truth is the coefficient that the selected model would have without the noise in y.
"""

import warnings
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy import special
from sklearn.base import clone

from sweepreg import SweepFeatureSelector, SweepOLSRegressorCV
from tests.benchmarks.timing import header, row


class Scenario(NamedTuple):
    signal: float
    """The coefficient of four columns. The error's standard deviation is 1."""
    correlation: float = 0.0
    """Of neighbouring columns."""
    groups: dict | None = None


SCENARIOS = {
    "noise": Scenario(0.0),
    "weak": Scenario(0.2),
    "strong": Scenario(1.0),
    "correlated": Scenario(0.4, 0.9),
    "grouped": Scenario(0.25, 0.0, {"a": [0, 1], "b": [4, 5, 6], "c": [9, 10], "d": [13, 14, 15]}),
}
METHODS = ("stepwise", "forward", "backward", "best_subset")
CRITERIA = ("bic", "aic", "cp", "adj_r2", "pvalue", "cv")
SELECTORS = {
    (method, criterion): SweepFeatureSelector(method=method, criterion=criterion)
    for method in METHODS
    for criterion in CRITERIA
    if (method, criterion) != ("best_subset", "pvalue")
} | {
    (method, "4 terms"): SweepFeatureSelector(method=method, n_features_to_select=4)
    for method in METHODS
}
FOUR = SELECTORS["forward", "4 terms"]
# Each with its shape and covariance.
OTHERS = {
    "CV regressor": (SweepOLSRegressorCV(), (100, 20), "classical"),
    "p = 300, stepwise by BIC": (SweepFeatureSelector(), (100, 300), "classical"),
    "p = 300, forward to 4 terms": (FOUR, (100, 300), "classical"),
    "stepwise by BIC, unequal variances, HC3": (SweepFeatureSelector(), (200, 20), "HC3"),
}


def simulate(rng, scenario, shape, is_unequal=False):
    """Return X, y and the mean of y."""
    X = rng.standard_normal(shape)
    rho = scenario.correlation
    for j in range(1, shape[1] if rho else 0):
        X[:, j] = rho * X[:, j - 1] + (1 - rho**2) ** 0.5 * X[:, j]
    mean = scenario.signal * X[:, [0, 4, 8, 12]].sum(axis=1)
    spread = np.sqrt((X[:, :2] ** 2).mean(axis=1)) if is_unequal else 1
    return X, mean + spread * rng.standard_normal(shape[0]), mean


def hits(search, scenario, count, rng, shape=(100, 20), cov="classical"):
    """Tell whether at least `count` intervals hold the truth: adjusted, and then ordinary."""
    search = clone(search).set_params(feature_groups=scenario.groups)
    found = []
    while len(found) < count:
        X, y, mean = simulate(rng, scenario, shape, cov != "classical")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The criterion prefers fewer terms")
            search.fit(X, y)
        if not search.support_.any():
            continue
        truth = np.linalg.lstsq(np.c_[np.ones(len(y)), X[:, search.support_]], mean, rcond=None)[0]
        rows = () if cov == "classical" else (X, y)
        table = search.summary(*rows, cov=cov).coefficients
        estimates, errors, _, _, low, high = table.to_numpy()[:, :6].T.astype(float)
        adjusted = (low <= truth) & (truth <= high)
        ordinary = abs(estimates - truth) <= special.stdtrit(len(y) - len(truth), 0.975) * errors
        found += list(zip(adjusted[1:], ordinary[1:], strict=True))
    return found


def _cell(found):
    adjusted, ordinary = 100 * np.mean(found, axis=0)
    return f"{adjusted:.1f} ({ordinary:.0f})"


def coverage(count=350):
    """One search in one scenario has too few intervals to judge by, so they are pooled two ways."""
    rng = np.random.default_rng(0)
    by_search = defaultdict(list)
    by_method = defaultdict(list)
    for (method, criterion), search in SELECTORS.items():
        for name, scenario in SCENARIOS.items():
            found = hits(search, scenario, count, rng)[:count]
            by_search[method, criterion] += found
            by_method[method, name] += found

    title = "Coverage in % of 95% intervals after selection (ordinary intervals), n = 100, p = 20"
    rules = [*CRITERIA, "4 terms"]
    header(f"{title}, over all scenarios", "method", *rules)
    for method in METHODS:
        cells = (by_search[method, rule] for rule in rules)
        row(method, *(_cell(found) if found else "" for found in cells))
    header("The same by scenario, over all criteria", "search", *SCENARIOS)
    for method in METHODS:
        row(method, *(_cell(by_method[method, name]) for name in SCENARIOS))
    for label, (search, shape, cov) in OTHERS.items():
        cells = (hits(search, each, count, rng, shape, cov) for each in SCENARIOS.values())
        row(label, *map(_cell, cells))
