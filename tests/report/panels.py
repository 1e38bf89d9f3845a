"""What the tests of checks, comparisons and added variables share."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from sweepreg import SweepOLSRegressor

R = json.loads((Path(__file__).parents[1] / "reference" / "r_checks.json").read_text())


def panel(n):
    rng = np.random.default_rng(n)
    table = pd.DataFrame(rng.standard_normal((n, 3)), columns=["x", "z", "y"])
    table["firm"] = rng.choice(list("abcdef"), n)
    table["year"] = rng.choice(list("pqr"), n)
    table["y"] += table.x + (table.firm == "a")
    return table.assign(w=rng.uniform(0.5, 3, n), count=rng.integers(4, size=n))


TABLE = panel(200)


def fit(formula, table=TABLE, w=None, **options):
    return SweepOLSRegressor(formula=formula, **options).fit(table, sample_weight=w)


def agree(ours, theirs):
    assert_allclose(ours, theirs, rtol=1e-8)
