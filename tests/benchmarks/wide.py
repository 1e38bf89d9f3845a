"""Fits with more columns than rows, beside `LinearRegression`."""

import warnings

from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer, StandardScaler

from sweepreg import NotEstimableWarning, SweepOLSRegressor
from tests.benchmarks.timing import best_times, duration, header, ratio, row, simulate
from tests.datasets import r_table


def real_tables():
    """Yield a label, X and y, for the share of each table that a split leaves for training."""
    meats = r_table("modeldata", "meats")[:172]
    yield "splines of meats", SplineTransformer().fit_transform(meats.iloc[:, :100]), meats.fat
    boston = r_table("MASS", "Boston").sample(404, random_state=0)
    raw = boston.drop(columns="medv")
    cubic = PolynomialFeatures(3)
    yield "cubic terms of Boston", cubic.fit_transform(raw), boston.medv
    yield "the same, scaled", cubic.fit_transform(StandardScaler().fit_transform(raw)), boston.medv
    compounds = r_table("modeldata", "permeability_qsar")[:132]
    yield "permeability", compounds.iloc[:, 1:].to_numpy(float), compounds.permeability


def measure(label, X, y, target):
    """Predictions are timed apart, since they need the aliases, which a fit may put off."""
    new = X[: len(X) // 4] + 0.1 * X.std(axis=0)
    with warnings.catch_warnings(action="ignore", category=NotEstimableWarning):
        ours, peer, our_total, peer_total = best_times(
            lambda: SweepOLSRegressor().fit(X, y).pvalues_,
            lambda: LinearRegression().fit(X, y),
            lambda: SweepOLSRegressor().fit(X, y).predict(new),
            lambda: LinearRegression().fit(X, y).predict(new),
        )
    cells = duration(ours), ratio(peer / ours, target), duration(our_total)
    row(f"{label}, {X.shape[0]:,}×{X.shape[1]:,}", *cells, ratio(peer_total / our_total))


def wide():
    peer = "`LinearRegression`"
    header("Fit, on wide tables", "data", "`fit`", peer, "with `predict`", peer)
    for label, X, y in real_tables():
        measure(label, X, y.to_numpy(), 1)
    for n, p in [(60, 400), (500, 5_000)]:
        measure("simulated", *simulate(n, p), 2)
