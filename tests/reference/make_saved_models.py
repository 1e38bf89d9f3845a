"""Save a model of each kind in the present format, to be kept as a test for all later ones.

From the project's root: python -m tests.reference.make_saved_models
"""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd

from sweepreg import SweepFeatureSelector, SweepOLSRegressor, SweepOLSRegressorCV
from sweepreg._model.saving import FORMAT


def models_and_data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(30, 3)), columns=list("abc"))
    X["near"], X["alias"] = X.a + 1e-7 * rng.normal(size=30), X.b - 0.5 * X.c
    y, weights = X.a + X.b + 0.3 * rng.normal(size=30), rng.uniform(1, 2, 30)
    # Plain columns, so that the file does not depend on pandas' own format.
    table = {name: column.to_numpy() for name, column in X.items()}
    wide, y = rng.normal(size=(4, 25)), y.to_numpy()
    mixed = table | {"city": rng.choice(["Nice", "Oslo", "Paris"], 30), "lot": np.arange(30) % 4}
    formula = "C(city, base='Oslo') * a + bs(b, df=4) + poly(c, 2)"
    return {
        "plain": (
            SweepOLSRegressor().fit(X[["a", "b"]].to_numpy(), y),
            X[["a", "b"]].to_numpy(),
            y,
            None,
        ),
        "weighted": (SweepOLSRegressor().fit(X, y, weights), table, y, weights),
        "streamed": (SweepOLSRegressor().partial_fit(X, y), table, y, None),
        "wide": (SweepOLSRegressor().fit(wide, y[:4]), wide, y[:4], None),
        "selector": (
            SweepFeatureSelector(feature_groups={"bc": ["b", "c"]}).fit(X, y),
            table,
            y,
            None,
        ),
        "cv": (SweepOLSRegressorCV().fit(X, y), table, y, None),
        "absorbed": (
            SweepOLSRegressor(formula="a + b | city + lot").fit(pd.DataFrame(mixed), y),
            mixed,
            y,
            None,
        ),
        "formula": (SweepOLSRegressor(formula=formula).fit(pd.DataFrame(mixed), y), mixed, y, None),
    }


if __name__ == "__main__":
    path = Path(__file__).with_name(f"format_{FORMAT}.pickle")
    with path.open("xb") as file:
        pickle.dump(models_and_data(), file, protocol=4)
