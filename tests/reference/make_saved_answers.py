"""Save models of every kind, with simulated data and the answers that version 0.1.0 gave.

The file must never change. It was made by the package as of commit 2432ee9, under the oldest
supported dependencies so that it opens under all of them. From the project's root:

    mkdir released && git archive 2432ee9 sweepreg | tar -x -C released
    (cd released && PYTHONPATH=.. python -m tests.reference.make_saved_answers)
"""

import pickle
from pathlib import Path

import numpy as np

import sweepreg
from sweepreg import SweepFeatureSelector, SweepOLSRegressor, SweepOLSRegressorCV
from tests.reference.answers import QUESTIONS, table

PATH = Path(__file__).with_name("format_1_answers.pickle")


def fit(model, X, y, weights):
    return model.fit(X, y, weights)


def stream(model, X, y, weights):
    for rows in np.array_split(np.arange(len(y)), 3):
        model.partial_fit(X[rows], y[rows])
    return model


def merge(model, X, y, weights):
    return model.fit(X[::2], y[::2]).merge(SweepOLSRegressor().fit(X[1::2], y[1::2]))


def case(X, y, model=None, learn=fit, weights=None, names=None):
    # A training row, and one that breaks most aliases.
    new_rows = np.array([X[0], X[0] * (1 + np.arange(X.shape[1]))], X.dtype)
    data = {"X": X, "y": y, "weights": weights, "names": names, "new_rows": new_rows}
    model = SweepOLSRegressor() if model is None else model
    return data | {"model": learn(model, table(data), y, weights)}


def ordinary_cases(rng):
    n = 30
    X = rng.normal(size=(n, 4)) + np.arange(4)
    noise = 0.3 * rng.normal(size=n)
    y = 1 + X @ [2, -1, 0, 0.5] + noise
    aliased = np.c_[X[:, :2], X[:, 0] - 0.5 * X[:, 1], X[:, 2:]]
    level = np.arange(n) % 3
    powers = np.linspace(1, 3, n)[:, None] ** np.arange(1, 8)
    counts = rng.integers(1, 4, n).astype(float)
    groups = {"bc": ["b", "c"]}
    return {
        "plain": case(X, y),
        "named": case(X, y, names=list("abcd")),
        "aliased": case(aliased, y),
        "dummy trap": case(np.c_[X[:, 0], np.eye(3)[level]], y + level),
        "float32": case(aliased.astype("f4"), y.astype("f4")),
        "several targets": case(aliased, np.c_[y, X[:, 2] + rng.normal(size=n)]),
        "no intercept": case(X, y, SweepOLSRegressor(fit_intercept=False)),
        "precision weights": case(X, y, weights=rng.uniform(0.5, 2, n)),
        "frequency weights": case(X, y, SweepOLSRegressor(weight_type="frequency"), weights=counts),
        "min_norm": case(aliased, y, SweepOLSRegressor(on_alias="min_norm")),
        "perfect fit": case(X, 1 + 2 * X[:, 0]),
        "ill-conditioned": case(powers, np.sin(3 * powers[:, 0]) + noise / 30),
        "streamed": case(X, y, learn=stream),
        "streamed with an alias": case(aliased, y, learn=stream),
        "merged": case(aliased, y, learn=merge),
        "positive": case(X, y, SweepOLSRegressor(positive=True)),
        "selector": case(X, y, SweepFeatureSelector(feature_groups=groups), names=list("abcd")),
        "cv": case(aliased, y, SweepOLSRegressorCV()),
    }


def wide_cases(rng):
    X = rng.normal(size=(12, 30))
    y = 4 * X[:, 3] - 3 * X[:, 20] + 0.1 * rng.normal(size=12)
    return {
        "wide": case(X, y),
        "wide, dropping": case(X, y, SweepOLSRegressor(on_alias="drop")),
        "wide selector": case(X, y, SweepFeatureSelector(method="forward", n_features_to_select=2)),
    }


def latencies(rng):
    """Start and end in microseconds over a year, where only their tiny difference matters."""
    start = 1.7e15 + np.sort(rng.integers(0, int(365 * 864e8), 60))
    end = start + rng.integers(1, 500, 60)
    return np.c_[start, end], end - start + rng.normal(size=60)


def vanishing_harmonic(rng):
    """Monthly harmonics. The last sine is 0 in theory, and rounding as stored."""
    angle = 2 * np.pi * np.arange(36) / 12
    X = np.column_stack([wave(k * angle) for k in range(1, 7) for wave in (np.sin, np.cos)])
    return X, 20 + 5 * np.sin(angle) + rng.uniform(-1, 1, 36)


def spectra(rng):
    """Mixtures of twelve overlapping peaks, measured at 30 wavelengths."""
    centres = np.linspace(0.05, 0.95, 12)[:, None]
    shapes = np.exp(-0.5 * ((np.linspace(0, 1, 30) - centres) / 0.15) ** 2)
    amounts = rng.uniform(size=(50, 12))
    return amounts @ shapes, amounts[:, -1] + amounts[:, 6] + 0.01 * rng.normal(size=50)


def doubtful_rank_cases(rng):
    """On these the verdict depends on the rank rule, and a saved model must keep its own."""
    cases = {}
    for simulate in (latencies, vanishing_harmonic, spectra):
        X, y = simulate(rng)
        cases[simulate.__name__] = case(X, y)
        cases[f"{simulate.__name__}, streamed"] = case(X, y, learn=stream)
    return cases


def record(name, fitted):
    # Saved before any question, so that nothing worked out on demand is saved with the model.
    saved = fitted | {"model": pickle.dumps(fitted["model"], protocol=4), "answers": {}}
    for topic, ask in QUESTIONS.items():
        try:
            saved["answers"][topic] = ask(fitted | {"model": pickle.loads(saved["model"])})
        except ValueError as refusal:
            print(f"{name} has no {topic}: {refusal}")
    return saved


if __name__ == "__main__":
    print("Saving the answers of", sweepreg.__file__)
    rng = np.random.default_rng(0)
    cases = ordinary_cases(rng) | wide_cases(rng) | doubtful_rank_cases(rng)
    records = {name: record(name, fitted) for name, fitted in cases.items()}
    with PATH.open("xb") as file:
        pickle.dump(records, file, protocol=4)
