"""Feature selection, beside scikit-learn's searches and R's leaps."""

import shutil
import subprocess
import tempfile

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import LassoCV, LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sweepreg import SweepFeatureSelector, SweepOLSRegressor, SweepOLSRegressorCV
from tests.benchmarks.timing import best_times, compare, duration, header, ratio, row, simulate
from tests.datasets import ames, ames_encoded

LEAPS = """
data <- as.matrix(read.csv(commandArgs(TRUE), header = FALSE))
p <- ncol(data) - 1
time <- system.time(fit <- leaps::regsubsets(data[, 1:p], data[, p + 1], nvmax = p))
cat(time[["elapsed"]], summary(fit)$rss)
"""


def correlated(n, p, n_true):
    """Return columns whose neighbours correlate at 0.7, of which `n_true` matter."""
    rng = np.random.default_rng(0)
    root = np.linalg.cholesky(0.7 ** np.abs(np.subtract.outer(range(p), range(p))))
    X = rng.standard_normal((n, p)) @ root.T
    return X, X[:, rng.permutation(p)[:n_true]].sum(axis=1) + 2 * rng.standard_normal(n)


def wide_factor(n=50_000):
    """Return factors of 1,000 and 20 levels and a number, which all matter."""
    rng = np.random.default_rng(0)
    g = rng.integers(1000, size=n)
    h = rng.integers(20, size=n)
    x = rng.standard_normal(n)
    y = rng.standard_normal(1000)[g] + rng.standard_normal(20)[h] + x + rng.standard_normal(n)
    return pd.DataFrame({"g": pd.Categorical(g), "h": pd.Categorical(h), "x": x}), y


def against_sequential_selection(X, y, direction, target):
    ours = SweepFeatureSelector(method=direction, criterion="cv", n_features_to_select=0.5)
    theirs = SequentialFeatureSelector(LinearRegression(), direction=direction)
    label = f"{direction} by CV, {X.shape[0]:,}×{X.shape[1]}"
    compare(
        label,
        lambda: ours.fit(X, y),
        "`SequentialFeatureSelector`",
        lambda: theirs.fit(X, y),
        target,
    )
    assert np.array_equal(ours.support_, theirs.support_)


def against_leaps(label, X, y):
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        np.savetxt(file.name, np.c_[X, y], delimiter=",")
        output = subprocess.check_output(["Rscript", "-e", LEAPS, file.name], text=True)
    seconds, *rss = map(float, output.split())
    for goal, criterion in (("by BIC", "bic"), ("every size", "cv")):
        selector = SweepFeatureSelector(
            method="best_subset", criterion=criterion, min_features_to_select=0
        )
        (ours,) = best_times(lambda selector=selector: selector.fit(X, y))
        row(
            f"best subset {goal}, 1,000×40, {label}",
            duration(ours),
            "R's `leaps`",
            ratio(seconds / ours, 100),
        )
    np.testing.assert_allclose(selector.path_["rss"][1:], rss, 1e-6)


def in_fits(label, selector, X, y, count, peer=LinearRegression):
    ours, theirs = best_times(lambda: selector.fit(X, y), lambda: peer().fit(X, y))
    row(label, duration(ours), f"{count} `{peer.__name__}` fits", ratio(count * theirs / ours, 1))


def selection():
    header("Selection", "task", "time", "peer", "times faster")
    X, y = simulate(5000, 40)
    for direction in ("forward", "backward"):
        against_sequential_selection(*load_diabetes(return_X_y=True), direction, 100)
        against_sequential_selection(X, y, direction, 500)

    pipeline = make_pipeline(SweepFeatureSelector(method="forward"), SweepOLSRegressor())
    grid = GridSearchCV(pipeline, {"sweepfeatureselector__n_features_to_select": range(1, 41)})
    ours = SweepOLSRegressorCV()
    compare(
        "CV regressor, 5,000×40",
        lambda: ours.fit(X, y),
        "`GridSearchCV` on our own",
        lambda: grid.fit(X, y),
        30,
    )

    X, y = correlated(1000, 900, 10)
    compare(
        "CV regressor, 1,000×900",
        lambda: ours.fit(X, y),
        "`LassoCV`",
        lambda: LassoCV().fit(X, y),
        2,
    )
    in_fits("CV regressor on raw Ames", ours, *ames(), 60, SweepOLSRegressor)
    X, y = wide_factor()
    in_fits("stepwise by BIC, 1,000 levels", SweepFeatureSelector(), X, y, 12, SweepOLSRegressor)
    in_fits("CV regressor, 1,000 levels", ours, X, y, 80, SweepOLSRegressor)

    if shutil.which("Rscript"):
        against_leaps("signal", *correlated(1000, 40, 10))
        against_leaps("noise", *correlated(1000, 40, 0))
    best = SweepFeatureSelector(method="best_subset")
    in_fits("best subset by BIC, 442×10", best, *load_diabetes(return_X_y=True), 5)
    in_fits("best subset by BIC, 1,000×60, half true", best, *correlated(1000, 60, 30), 20)
    X, y, terms = ames_encoded()
    in_fits(
        "stepwise by BIC on Ames, 73 terms", SweepFeatureSelector(feature_groups=terms), X, y, 5
    )
