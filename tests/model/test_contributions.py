"""`contributions`: each prediction split by term."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from sweepreg import NotEstimableWarning, SweepOLSRegressor, SweepOLSRegressorCV


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.lognormal(size=(80, 3)), np.arange(80) * 2, ["x", "z", "w"])
    table = table.assign(g=rng.choice(list("abc"), 80), h=rng.choice(list("pqrs"), 80))
    return table.assign(y=table.x + 2 * (table.g == "b") + rng.normal(size=80))


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
def test_plain_columns_give_the_linear_shap_values(table, kind, intercept):
    X = table[["x", "z"]].to_numpy()
    model = SweepOLSRegressor(fit_intercept=intercept).fit(kind(X), table.y)
    parts = model.contributions(kind(X[:9]))
    assert_allclose(parts[["x0", "x1"]], (X[:9] - X.mean(axis=0)) * model.coef_)
    assert_allclose(parts.baseline, model.predict(X).mean())


@pytest.mark.parametrize(
    "model",
    [
        SweepOLSRegressor(formula="y ~ bs(z, df=4) + log(x) * g"),
        SweepOLSRegressor(formula="y ~ 0 + g + x"),
        SweepOLSRegressor(formula="y ~ x + z | g + h"),
        SweepOLSRegressor(formula="y ~ x + z + g", positive=True),
        SweepOLSRegressorCV(formula="y ~ x + z + g + h"),
    ],
)
def test_parts_have_mean_zero_and_add_up_to_the_prediction(table, model):
    model.fit(table, sample_weight=table.w)
    parts = pickle.loads(pickle.dumps(model)).contributions(table)
    assert parts.index.equals(table.index)
    assert_allclose(parts.sum(axis=1), model.predict(table))
    assert_allclose(table.w @ parts.drop(columns="baseline"), 0, atol=1e-10)
    with pytest.warns(NotEstimableWarning):
        assert_allclose(model.contributions(table.assign(g="new")).g, 0, atol=1e-12)


def test_a_terms_part_is_the_change_that_it_makes(table):
    model = SweepOLSRegressor(formula="y ~ poly(z, 3) + g").fit(table)
    moved = table.assign(z=1.0)
    change = model.contributions(moved) - model.contributions(table)
    assert change.columns.tolist() == ["poly(z, 3)", "g", "baseline"]
    assert_allclose(change["poly(z, 3)"], model.predict(moved) - model.predict(table))


@pytest.mark.filterwarnings("ignore::sweepreg.NotEstimableWarning")
def test_gaps_broken_aliases_targets_and_set_coefficients(table):
    X = table[["x", "z"]].assign(baseline=table.x + table.z)
    model = SweepOLSRegressor(on_missing="drop").partial_fit(X, table[["y", "w"]])
    new = X.assign(baseline=X.baseline.mask(X.x > 2) + 1)
    for _ in range(2):
        for parts, expected in zip(model.contributions(new), model.predict(new).T, strict=True):
            assert parts.columns.tolist() == ["x", "z", "`baseline`", "baseline"]
            assert_allclose(parts.sum(axis=1, skipna=False), expected)
        model.coef_ = model.coef_ + 1
