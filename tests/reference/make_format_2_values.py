"""Save models whose columns, levels or comparisons version 0.2.0 read otherwise than we now do.

Run once, with that version first on the path: python tests/reference/make_format_2_values.py
"""

import pickle
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.pipeline import make_pipeline

from sweepreg import SweepFeatureSelector, SweepOLSRegressor

PATH = Path(__file__).with_name("format_2_values.pickle")


def cases():
    rng = np.random.default_rng(0)
    k = np.arange(60) % 3
    x = rng.normal(size=60)
    y = k**2 + x + rng.normal(size=60)
    rates = pa.array([Decimal(["0.10", "0.30", "1.00"][i]) for i in k])
    ids = pa.array([Decimal(10**18 + 1000 * i + 1) for i in k.tolist()])
    table = pa.table({"x": x, "rate": rates, "id": ids, "dose": np.float32([0.1, 0.2, 0.3])[k]})
    selector = SweepFeatureSelector(categorical_features=["rate"], n_features_to_select=2)
    tiny = pd.DataFrame({"volt": 3 + x, "cap": rng.uniform(1e-11, 1e-10, 60)})
    times = 1.7e9 + 1e7 * rng.random(60)
    close = pd.DataFrame({"start": times, "end": times + 1e-4 * (k**2 + x)})
    return {
        "float32": (SweepOLSRegressor(formula="x + I(dose > 0.2)"), table, y),
        "decimal": (SweepOLSRegressor(formula="x + I(rate > 0.3)"), table, y),
        "levels": (SweepOLSRegressor(formula="x + C(rate)"), table, y),
        "absorbed": (SweepOLSRegressor(formula="x | id"), table, y),
        "selector": (make_pipeline(selector, SweepOLSRegressor()), table.select(["x", "rate"]), y),
        "last level": (SweepOLSRegressor(formula="x + C(rate):x"), table, y),
        "dropped": (SweepOLSRegressor(), tiny, y),
        "trusted": (SweepOLSRegressor(), close, y),
    }


def answers(model, X):
    regressor = model[-1] if hasattr(model, "steps") else model
    report = regressor.summary()
    return {
        "predictions": model.predict(X),
        "errors": report.coefficients.std_error.to_numpy(),
        "sums": report.anova("drop_one").sum_sq.to_numpy(),
        "aliases": report.aliases.to_numpy().tolist(),
    }


if __name__ == "__main__":
    saved = {}
    for name, (model, X, y) in cases().items():
        model.fit(X, y)
        # Only the estimators, since a Pipeline's own state belongs to one scikit-learn.
        saved[name] = list(model) if hasattr(model, "steps") else [model], answers(model, X)
    with PATH.open("xb") as file:
        pickle.dump(saved, file, protocol=4)
