"""Absorbed factors, beside fixest and pyfixest. All three give standard errors, on two threads."""

import subprocess
import tempfile
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyfixest

from sweepreg import SweepOLSRegressor
from tests.benchmarks.timing import best_times, duration, header, ratio, row
from tests.datasets import r_table

N = 1_000_000
FIXEST = """
arguments <- commandArgs(TRUE)
data <- read.csv(arguments[1])
vcov <- if (arguments[3] == "iid") "iid" else as.formula(paste("~", arguments[3]))
formula <- as.formula(arguments[2])
run <- function() fixest::se(fixest::feols(formula, data, vcov = vcov, nthreads = 2))
times <- system.time(run())[[3]]
if (times < 5) times <- replicate(5, system.time(run())[[3]])
cat(min(times))
"""


def simulated(seed=0, **factors):
    rng = np.random.default_rng(seed)
    effects = sum(rng.standard_normal(codes.max() + 1)[codes] for codes in factors.values())
    X = rng.standard_normal((len(effects), 5)) + effects[:, None] / 2
    table = pd.DataFrame(X, columns=list("abcde")).assign(**factors)
    table["y"] = X.sum(axis=1) + effects + rng.standard_normal(len(effects))
    return table, f"y ~ a + b + c + d + e | {' + '.join(factors)}"


def panel(n):
    return simulated(unit=np.arange(n) // 10, year=np.arange(n) % 10)


def workers(rng):
    """2,000 firms stand in a ring, and each year one worker in a hundred moves to the next."""
    moves = (rng.random((N // 10, 10)) < 0.01).cumsum(axis=1)
    firm = (rng.integers(2000, size=(N // 10, 1)) + moves).ravel() % 2000
    return simulated(worker=np.arange(N) // 10, firm=firm, year=np.arange(N) % 10)


def cases():
    rng = np.random.default_rng(1)
    many = rng.integers(50_000, size=N)
    yield "one of 50,000 levels", *simulated(g=many), None, 2.5
    yield "100,000 units × 10 years", *panel(N), None, 2.5
    yield "the same, clustered by unit", *panel(N), "unit", 2
    yield "50,000 × 1,000, at random", *simulated(g=many, h=rng.integers(1000, size=N)), None, 1.5
    yield "workers, firms with few movers, and years", *workers(rng), None, 20
    formula = "arr_delay ~ dep_delay + distance + air_time + hour + day | tailnum + dest + month"
    flights = r_table("nycflights13", "flights").dropna(subset=["arr_delay"])
    used = [name for name in flights if name in formula.split()]
    yield "flights: tailnum, dest, month", flights[used], formula, None, 2.5


def ours(table, formula, clusters):
    model = SweepOLSRegressor(formula=formula).fit(table)
    if clusters is None:
        return model.stderr_
    return model.summary(table, cov="cluster", clusters=clusters).coefficients.std_error


def fixest_time(table, formula, clusters):
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder) / "table.csv", index=False)
        command = [
            "Rscript",
            "-e",
            FIXEST.strip().replace("\n", ";"),
            path,
            formula,
            clusters or "iid",
        ]
        return float(subprocess.run(command, capture_output=True, check=True).stdout)


def compare(name, table, formula, clusters, target):
    def python_peer():
        with warnings.catch_warnings(action="ignore"):
            return pyfixest.feols(formula, table, {"CRV1": clusters} if clusters else "iid").se()

    (seconds,) = best_times(lambda: ours(table, formula, clusters))
    try:
        peer = ratio(best_times(python_peer)[0] / seconds)
    except ValueError:  # its iterations did not converge
        peer = "gives up"
    row(
        name,
        duration(seconds),
        ratio(fixest_time(table, formula, clusters) / seconds, target),
        peer,
    )


def absorbing():
    header("Absorbed factors, 1,000,000×5", "factors", "time", "fixest", "pyfixest")
    for case in cases():
        compare(*case)
    header("A panel of ten years, as it grows", "rows", "levels", "time", "extra memory")
    for n in (100_000, N, 10 * N):
        grow(n)


def grow(n):
    table, formula = panel(n)
    (seconds,) = best_times(lambda: ours(table, formula, None))
    tracemalloc.start()
    ours(table, formula, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    row(f"{n:,}", f"{n // 10:,}", duration(seconds), f"{peak / 1e6:,.0f} MB")
