"""Streams and Dask."""

import resource
import time

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait
from sklearn.linear_model import SGDRegressor

from sweepreg import SweepOLSRegressor
from tests.benchmarks.timing import best_times, compare, duration, header, ratio, row, simulate


def resident_megabytes():
    """Return the present resident size. Linux only."""
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize() / 1e6


def streams():
    header(
        "A stream of 100,000×20 batches",
        "rows",
        "time",
        "times faster than `SGDRegressor`",
        "process memory",
    )
    rng, models, spent = (
        np.random.default_rng(0),
        [SweepOLSRegressor(), SGDRegressor()],
        np.zeros(2),
    )
    coefs = rng.standard_normal(20)
    for batch in range(1, 1001):
        X = rng.random((100_000, 20))
        y = X @ coefs + rng.standard_normal(len(X))
        for i, model in enumerate(models):
            start = time.perf_counter()
            model.partial_fit(X, y)
            spent[i] += time.perf_counter() - start
        if batch in (100, 1000):
            memory = f"{resident_megabytes():.0f} MB"
            row(f"{batch * len(X):,}", duration(spent[0]), ratio(spent[1] / spent[0], 2), memory)
    np.testing.assert_allclose(models[0].coef_, coefs, atol=2e-3)

    header("Small batches", "task", "time", "peer", "times faster")
    for n in (1, 100, 5000):
        small_batches(n)


def small_batches(n):
    X, y = simulate(10_000, 20)
    ours, theirs = SweepOLSRegressor().fit(X, y), SGDRegressor().partial_fit(X, y)
    batch = X[:n], y[:n]
    compare(
        f"`partial_fit`, {n:,}×20",
        lambda: ours.partial_fit(*batch),
        "`SGDRegressor`",
        lambda: theirs.partial_fit(*batch),
    )


def dask_cluster():
    header(
        "Dask, 10,000,000×50, held in the workers", "workers", "time", "times faster than `lstsq`"
    )
    for workers in (1, 2):
        options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": None}
        with (
            LocalCluster(n_workers=workers, threads_per_worker=1, **options) as cluster,
            Client(cluster),
        ):
            on_cluster(workers)


def on_cluster(workers):
    rng = da.random.default_rng(0)
    X = rng.standard_normal((10_000_000, 50), chunks=(250_000, 50)).persist()
    y = (X.sum(axis=1) + rng.standard_normal(10_000_000, chunks=250_000)).persist()
    wait([X, y])
    ours, theirs = best_times(
        lambda: SweepOLSRegressor().fit(X, y), lambda: da.linalg.lstsq(X, y)[0].compute()
    )
    row(str(workers), duration(ours), ratio(theirs / ours, 10))
