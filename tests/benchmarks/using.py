"""Prediction, model selection, inference and start-up."""

import subprocess
import sys

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import sparse
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_val_score

from sweepreg import SweepOLSRegressor, influence, summary
from tests.benchmarks.timing import best_times, compare, duration, header, row, simulate
from tests.datasets import ames_encoded

PEER = "`LinearRegression`"


def both(label, use, target=None):
    ours, theirs = use(SweepOLSRegressor()), use(LinearRegression())
    compare(label, ours, PEER, theirs, target)


def predicting(X, y, rows=slice(None)):
    def use(model):
        fitted, new = model.fit(X, y), X[rows]
        return lambda: fitted.predict(new)

    return use


def everyday_calls():
    header("Other calls", "task", "time", "peer", "times faster")
    X, y = simulate(230_000, 37)
    frame = pd.DataFrame(X).add_prefix("x")
    forms = {
        "array": X,
        "float32": X.astype("f4"),
        "pandas": frame,
        "mixed pandas": frame.assign(x0=frame.x0 > 0, x1=frame.x1.astype(int)),
        "sparse": sparse.csr_array(X * (np.abs(X) < 0.15)),
    }
    for name, given in forms.items():
        both(f"`predict`, 230,000×37, {name}", predicting(given, y), 1)
    both("`predict`, one row", predicting(X, y, slice(1)), 1)
    both("`predict`, one row, pandas", predicting(frame, y, slice(1)), 1)
    aliased = np.c_[X, X[:, 0] - X[:, 1]]
    both("`predict`, 230,000×38, one alias", predicting(aliased, y))
    both("`predict`, one row, one alias", predicting(aliased, y, slice(1)))

    for n, p, target in [(700, 13, None), (100_000, 50, 3)]:
        data = simulate(n, p)
        both(
            f"`cross_val_score`, {n:,}×{p}",
            lambda m, d=data: lambda: cross_val_score(m, *d),
            target,
        )
    grid = {"fit_intercept": [True, False]}
    both(
        "`GridSearchCV(n_jobs=2)`, 100,000×50",
        lambda m: lambda: GridSearchCV(m, grid, n_jobs=2).fit(*data),
    )

    def importing(module):
        return lambda: subprocess.run([sys.executable, "-c", f"import {module}"], check=True)

    compare(
        "`import sweepreg`",
        importing("sweepreg"),
        "`sklearn.linear_model`",
        importing("sklearn.linear_model"),
    )


def inference():
    header("Inference", "task", "time", "peer", "times faster")
    for n, p, target in [(700, 13, 1), (100_000, 50, 5)]:
        against_statsmodels(*simulate(n, p), target)
    X, y, terms = ames_encoded()
    model = SweepOLSRegressor().fit(X, y)
    compare(
        "drop-one ANOVA on Ames",
        lambda: model.summary(feature_groups=terms).anova("drop_one"),
        "73 refits of our own",
        lambda: [SweepOLSRegressor().fit(X.drop(columns=term), y) for term in terms.values()],
        10,
    )
    sparse_inference()


def sparse_inference(n=327_000, levels=4000):
    """The shape is that of the New York flights, with their tail numbers as dummies."""
    header(f"Inference with {levels:,} sparse dummies, {n:,} rows", "task", "time", "fits")
    rng = np.random.default_rng(0)
    numbers, y = simulate(n, 3)
    codes = rng.integers(levels, size=n)
    days = np.arange(n) * 365 // n
    dummies = sparse.csr_array((np.ones(n), codes, np.arange(n + 1)))
    X = sparse.hstack([sparse.csr_array(numbers), dummies], format="csr")
    model = SweepOLSRegressor().fit(X, y)

    def printing(**options):
        return lambda: repr(summary(model, X, y, **options))

    tasks = {
        "classical summary": lambda: repr(summary(model)),
        "clustered by level": printing(cov="cluster", clusters=codes),
        "clustered by day": printing(cov="cluster", clusters=days),
        "clustered two ways": printing(cov="cluster", clusters=np.c_[codes, days]),
        "HC3": printing(cov="HC3"),
        "HAC, 10 lags": printing(cov="HAC", lags=10),
        "influence": lambda: influence(model, X, y),
        "intervals for every row": lambda: summary(model).predict(X),
    }
    fit_time, *times = best_times(lambda: SweepOLSRegressor().fit(X, y), *tasks.values())
    for name, seconds in zip(tasks, times, strict=True):
        row(name, duration(seconds), f"{seconds / fit_time:.1f}")


def against_statsmodels(X, y, target):
    design, labels = (
        sm.add_constant(X),
        np.random.default_rng(0).integers(len(X) // 100, size=len(X)),
    )

    def ours(**options):
        return SweepOLSRegressor().fit(X, y).summary(X, y, **options).coefficients

    def their_influence():
        measures = sm.OLS(y, design).fit().get_influence()
        return (
            measures.hat_matrix_diag,
            measures.resid_studentized_internal,
            measures.cooks_distance,
        )

    tasks = {
        "HC3": (lambda: ours(cov="HC3"), lambda: sm.OLS(y, design).fit(cov_type="HC3").pvalues),
        "clusters": (
            lambda: ours(cov="cluster", clusters=labels),
            lambda: sm.OLS(y, design).fit(cov_type="cluster", cov_kwds={"groups": labels}).pvalues,
        ),
        "influence": (lambda: influence(SweepOLSRegressor().fit(X, y), X, y), their_influence),
    }
    for name, (call, peer) in tasks.items():
        compare(f"fit and {name}, {X.shape[0]:,}×{X.shape[1]}", call, "statsmodels", peer, target)
