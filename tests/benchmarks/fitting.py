"""`fit`, statistics included, beside scikit-learn's two solvers and one bare `X.T @ X`."""

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression, Ridge

from sweepreg import SweepOLSRegressor
from tests import smooth
from tests.benchmarks.timing import best_times, duration, header, ratio, row, simulate
from tests.datasets import ames_encoded

COLUMNS = ("data", "time", "`LinearRegression`", "`Ridge`", "`X.T @ X`")


def measure(label, X, y, targets=(None, None), weights=None, ridge=True, **options):
    shared = {key: options[key] for key in options.keys() & {"positive", "fit_intercept"}}
    plain = X if isinstance(X, np.ndarray) or sparse.issparse(X) else np.asarray(X, float)
    narrow = plain if plain.shape[0] >= plain.shape[1] else plain.T
    calls = [
        lambda: SweepOLSRegressor(**options).fit(X, y, weights).pvalues_,
        lambda: narrow.T @ narrow,
        lambda: LinearRegression(**shared).fit(X, y, weights),
    ]
    if ridge:
        calls.append(lambda: Ridge(alpha=0, solver="cholesky", **shared).fit(X, y, weights))
    ours, floor, *peers = best_times(*calls)
    ratios = [ratio(peer / ours, target) for peer, target in zip(peers, targets, strict=False)]
    row(label, duration(ours), *ratios, *[""] * (not ridge), duration(floor))


def one_hot(n, levels, factors):
    rng = np.random.default_rng(0)
    codes = rng.integers(levels, size=(n, factors)) + levels * np.arange(factors)
    pointers = np.arange(0, codes.size + 1, factors, dtype=np.int32)
    X = sparse.csr_array((np.ones(codes.size), codes.ravel().astype(np.int32), pointers))
    return X, X @ rng.standard_normal(X.shape[1]) + rng.standard_normal(n)


def ill_conditioned(n, p, condition):
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.standard_normal((p, p)))[0]
    X = rng.standard_normal((n, p)) * np.geomspace(1, 1 / condition, p) @ rotation
    return X, X @ rng.standard_normal(p) + rng.standard_normal(n)


def shapes():
    header("Fit, by shape", *COLUMNS)
    measure("442×10 (diabetes)", *load_diabetes(return_X_y=True), (2, 2))
    for n, p, targets in [
        (1_000_000, 10, (10, 2)),
        (900_000, 12, (10, None)),
        (500_000, 50, (10, 2)),
        (100_000, 100, (10, 2)),
        (40_000, 450, (4, None)),
        (50_000, 500, (4, 1.4)),
        (10_000, 2_000, (3, 1)),
    ]:
        measure(f"{n:,}×{p:,}", *simulate(n, p), targets)
    X, y, _ = ames_encoded()
    measure("Ames, 2,930×314, 44 aliased", X.to_numpy(), y.to_numpy(), (3,), ridge=False)
    measure("sparse one-hot, 200,000×500", *one_hot(200_000, 50, 10), (1,), ridge=False)
    measure("condition 1e8, 100,000×100", *ill_conditioned(100_000, 100, 1e8), (1,), ridge=False)
    for n, p in [(100, 50_000), (500, 5_000), (60, 400)]:
        measure(f"wide, {n:,}×{p:,}", *simulate(n, p), (2,), ridge=False)


def smooth_columns():
    header("Fit, on smooth columns", *COLUMNS)
    for n, p, peaks in [(300, 60, 20), (500, 200, 20), (20_000, 300, 30)]:
        measure(f"spectra, {n:,}×{p}", *smooth.spectra(0, n, p, peaks), (0.33,), ridge=False)
    for n, p, width in [(120, 45, 4), (560, 500, 3), (1000, 400, 6), (150, 2000, 60)]:
        X, y = smooth.radial_basis(0, n, p, width)
        measure(f"radial bases, {n:,}×{p:,}", X, y, (0.33,), ridge=False)
    X, y = smooth.radial_basis(0, 30_000, 80, 4)
    measure("radial bases, 30,000×80, float32", X.astype("f4"), y, (0.33,), ridge=False)


def inputs():
    for n, p in [(700, 13), (230_000, 37)]:
        header(f"Fit, by kind of input, at {n:,}×{p}", *COLUMNS)
        X, y = simulate(n, p)
        rng, tall = np.random.default_rng(1), (5 if n > 1000 else None, None)
        small = (None if n > 1000 else 1, None)
        frame = pd.DataFrame(X).add_prefix("x")
        mixed = frame.assign(
            x0=frame.x0 > 0, x1=(10 * frame.x1).astype(int), x2=frame.x2.astype("f4")
        )
        aliased = np.column_stack([X[:, :-1], X[:, 0] - 0.3 * X[:, 1]])
        measure("C order", X, y)
        measure("Fortran order", np.asfortranarray(X), y)
        measure("float32", X.astype("f4"), y.astype("f4"))
        measure("pandas", frame, pd.Series(y), tall)
        measure("pandas, mixed dtypes", mixed, pd.Series(y), tall)
        measure("Polars", pl.from_pandas(frame), pl.Series(y))
        measure(
            "sparse, 5% filled", sparse.csr_array(X * (rng.random((n, p)) < 0.05)), y, ridge=False
        )
        measure("weights", X, y, tall, rng.uniform(0.5, 2, n))
        measure("no intercept", X, y, fit_intercept=False)
        measure("60 targets", X, y[:, None] + rng.standard_normal((n, 60)))
        measure("`positive`", X, y, small, ridge=False, positive=True)
        measure("one alias", aliased, y, (5 if n > 1000 else 1,), ridge=False)
        measure("one alias, `min_norm`", aliased, y, ridge=False, on_alias="min_norm")
        measure("condition 1e4", *ill_conditioned(n, p, 1e4))
        measure("R² of 0.999999", X, X.sum(axis=1) + 1e-3 * p**0.5 * rng.standard_normal(n))
        measure("perfect fit", X, X.sum(axis=1), small)
