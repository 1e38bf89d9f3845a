"""Fit simulated Parquet files, once in batches and once on a local Dask cluster.

Needs the `dask` extra.
"""

import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster, progress
from tqdm import tqdm

from sweepreg import SweepOLSRegressor

FEATURES = [f"sensor_{j}" for j in range(8)]


def write_files(folder, count=20, rows=100_000):
    rng = np.random.default_rng(0)
    for number in tqdm(range(count), desc="Writing simulated files"):
        table = pd.DataFrame(rng.normal(number, 1, (rows, len(FEATURES))), columns=FEATURES)
        table["output"] = table @ np.arange(len(FEATURES)) + rng.normal(0, 5, rows)
        table.to_parquet(folder / f"part-{number:02}.parquet")


def fit_in_batches(folder):
    model = SweepOLSRegressor()
    for path in tqdm(sorted(folder.iterdir()), desc="Fitting file by file"):
        batch = pd.read_parquet(path)
        model.partial_fit(batch[FEATURES], batch["output"])
    return model


def fit_on_cluster(folder):
    cluster = LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster):
        # Data that do not fit in the workers' memory go to `fit` without `persist`.
        table = dd.read_parquet(folder).persist()
        progress(table)
        return SweepOLSRegressor().fit(table[FEATURES], table["output"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        write_files(Path(name))
        streamed, distributed = fit_in_batches(Path(name)), fit_on_cluster(Path(name))
    print("\n", distributed.summary(), sep="")
    gap = np.abs(streamed.coef_ - distributed.coef_).max()
    print(f"\nThe two fits' coefficients differ by at most {gap:.0e}.")
