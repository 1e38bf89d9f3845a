"""Features crossed at random on simulated tables, beside a slow fit to explicit dummies."""

import pickle
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from sweepreg import SweepOLSRegressor

N_ROWS = 240

# A level's value given its code, and its Arrow type.
LEVEL_KINDS = [
    (lambda code: f"level {code}", pa.string()),
    (lambda code: f"level {code}", pa.large_string()),
    (lambda code: 120 - 9 * code, pa.int8()),
    (lambda code: 250 - code, pa.uint8()),
    (lambda code: 2**53 + code, pa.int64()),
    (lambda code: 2**63 + code, pa.uint64()),
    (lambda code: Decimal(10**18 + code), pa.decimal128(38, 0)),
    (lambda code: Decimal(code) / 10, pa.decimal128(5, 1)),
    (lambda code: code / 10, pa.float32()),
    (lambda code: code / 10, pa.float64()),
]
NUMBER_TYPES = [pa.float64(), pa.float32(), pa.int8()]


def as_categories(table):
    frame = table.to_pandas(integer_object_nulls=True)
    return frame.astype(dict.fromkeys(("g", "k", "firm", "year"), "category"))


def as_dictionaries(table):
    for name in ("g", "k", "firm", "year"):
        table = table.set_column(
            table.column_names.index(name), name, table[name].dictionary_encode()
        )
    return table


CONTAINERS = {
    "arrow": lambda table: table,
    "dictionaries": as_dictionaries,
    "polars": pl.from_arrow,
    "pandas": lambda table: table.to_pandas(integer_object_nulls=True),
    "pandas on arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "categories": as_categories,
}

# Each term, with the variables whose columns it multiplies.
TERMS = {
    "C(g)": ["g"],
    "C(k)": ["k"],
    "flag": ["flag"],
    "C(g):z": ["g", "z"],
    "C(g):C(k)": ["g", "k"],
    "flag:z": ["flag", "z"],
    "I(z > 2)": ["high"],
}
ABSORBED = [[], [], ["firm"], ["firm", "year"], ["g", "firm"], ["firm:year"]]


class Case(NamedTuple):
    table: pa.Table
    weights: np.ndarray | None
    model: SweepOLSRegressor
    columns: np.ndarray
    """The model's, written out, with x first."""
    targets: np.ndarray
    is_predictable: np.ndarray
    is_fitted: np.ndarray


def draw(rng):
    n = N_ROWS
    codes = {name: rng.integers(k, size=n) for name, k in [("g", 3), ("k", 4), ("firm", 7)]}
    codes["year"] = rng.integers(3, size=n)
    values = {
        "x": rng.integers(-9, 9, n),
        "z": rng.integers(6, size=n),
        "flag": rng.random(n) < 0.5,
    }
    signal = values["x"] + codes["g"] * values["z"] + codes["k"] ** 2 + codes["firm"]
    targets = signal[:, None] + rng.normal(size=(n, rng.integers(1, 3)))
    arrays = {"flag": (values["flag"].tolist(), pa.bool_())}
    arrays |= {name: (values[name].tolist(), rng.choice(NUMBER_TYPES)) for name in "xz"}
    arrays |= {f"y{k}": (y.tolist(), pa.float64()) for k, y in enumerate(targets.T)}
    for name, own in codes.items():
        value_of, arrow_type = LEVEL_KINDS[rng.integers(len(LEVEL_KINDS))]
        arrays[name] = [value_of(code) for code in own.tolist()], arrow_type

    terms = list(rng.choice(list(TERMS), rng.integers(4), replace=False))
    absorbed = ABSORBED[rng.integers(len(ABSORBED))]
    parts = {name: np.eye(own.max() + 1)[own] for name, own in codes.items()}
    parts |= {name: own[:, None] * 1.0 for name, own in values.items()}
    parts["high"] = parts["z"] > 2
    parts["flag"] = np.c_[1 - parts["flag"], parts["flag"]]
    products = [["x"], [], *(TERMS[t] for t in terms), *(a.split(":") for a in absorbed)]
    blocks = []
    for names in products:
        block = np.ones((n, 1))
        for name in names:
            block = (block[:, :, None] * parts[name][:, None]).reshape(n, -1)
        blocks.append(block)

    drops = rng.random() < 0.5
    gaps = {name: rng.random(n) < 0.02 * drops for name in arrays}
    used = {"z" if name == "high" else name for names in products for name in names}
    is_predictable = ~np.any([gaps[name] for name in used], axis=0)
    responses = [name for name in arrays if name.startswith("y") and name != "year"]
    is_fitted = is_predictable & ~np.any([gaps[name] for name in responses], axis=0)
    weights = rng.uniform(0.5, 3, n) * (rng.random(n) > 0.05) if rng.random() < 0.5 else None

    formula = f"{' + '.join(responses)} ~ {' + '.join(['x', *terms])}"
    options = {"on_missing": "drop" if drops else "raise"}
    if absorbed and rng.random() < 0.5:
        formula += f" | {' + '.join(absorbed)}"
    elif absorbed:
        options["absorb"] = absorbed
    table = pa.table({name: pa.array(*given, mask=gaps[name]) for name, given in arrays.items()})
    model = SweepOLSRegressor(formula=formula, **options)
    return Case(table, weights, model, np.hstack(blocks), targets, is_predictable, is_fitted)


def slow_fit(case):
    """Return the coefficients, the RSS, the residual degrees of freedom and x's standard errors."""
    weights = case.is_fitted * (1.0 if case.weights is None else case.weights)
    roots = np.sqrt(weights)[:, None]
    inverse = np.linalg.pinv(roots * case.columns, 1e-10)
    coefs = inverse @ (roots * case.targets)
    rss = weights @ (case.targets - case.columns @ coefs) ** 2
    df = np.count_nonzero(weights) - np.linalg.matrix_rank(roots * case.columns)
    return coefs, rss, df, np.sqrt(rss / df * (inverse[0] @ inverse[0]))


def any_container(table, rng):
    return CONTAINERS[rng.choice(list(CONTAINERS))](table)


def learn(case, route, rng):
    """Every batch comes in a container of its own."""
    model = clone(case.model)
    if route == "fit":
        return model.fit(any_container(case.table, rng), None, case.weights)
    if route == "dask":
        lazy = dd.from_pandas(CONTAINERS["pandas on arrow"](case.table), npartitions=3)
        return model.fit(lazy, None, case.weights)
    parts = []
    for start, stop in pairwise([0, 5, rng.integers(20, N_ROWS - 20), N_ROWS]):
        batch = any_container(case.table[start:stop], rng)
        weights = None if case.weights is None else case.weights[start:stop]
        if route == "merge":
            parts.append(clone(case.model).partial_fit(batch, None, weights))
        else:
            model = pickle.loads(pickle.dumps(model)).partial_fit(batch, None, weights)
    return parts[0].merge(*parts[1:]) if parts else model


@pytest.mark.filterwarnings("ignore::sweepreg.NotEstimableWarning")
@pytest.mark.parametrize("seed", range(120))
def test_every_route_gives_the_fit_of_explicit_dummies(seed):
    rng = np.random.default_rng(seed)
    case = draw(rng)
    route = "dask" if seed % 15 == 0 else rng.choice(["fit", "stream", "merge"])
    model = learn(case, route, rng)
    if rng.random() < 0.5:
        model = pickle.loads(pickle.dumps(model))
    coefs, rss, df, errors = slow_fit(case)
    assert model.df_resid_ == df
    assert_allclose(model.rss_, rss, 1e-9)
    assert_allclose(model.coef_[..., 0], coefs[0], 1e-9)
    assert_allclose(model.stderr_[..., 0], errors, 1e-9)

    new = any_container(case.table, rng)
    predictions = model.predict(new).reshape(N_ROWS, -1)
    is_counted = case.is_fitted if case.weights is None else case.is_fitted & (case.weights > 0)
    assert model.is_estimable(new)[is_counted].all()
    assert_allclose(predictions[is_counted], (case.columns @ coefs)[is_counted], atol=1e-8)
    assert (np.isnan(predictions[:, 0]) == ~case.is_predictable).all()

    complete = any_container(case.table.filter(pa.array(case.is_predictable)), rng)
    try:
        exported = model.to_sklearn().predict(complete)
    except (TypeError, ValueError):
        return  # test_export.py has what must be exported
    assert_allclose(exported.reshape(-1, len(rss)), predictions[case.is_predictable], atol=1e-6)
