"""Against rational arithmetic, NIST, and published fits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

from sweepreg import SweepOLSRegressor
from tests import datasets, problems
from tests.exact import digits, digits_of, exact_fit, parameters_of


@pytest.mark.parametrize("kind", problems.KINDS)
@pytest.mark.parametrize(("n", "seeds"), [(40, range(12)), (4000, range(100, 104))])
def test_ten_digits_and_the_right_aliases(kind, n, seeds):
    for seed in seeds:
        X, y, weights = kind(np.random.default_rng(seed), n)
        intercept = seed % 4 != 3
        exact = exact_fit(X, y, weights, intercept)
        for given in (X, np.asfortranarray(X), sparse.csr_array(X)):
            model = SweepOLSRegressor(fit_intercept=intercept, **problems.options_for(kind))
            assert digits_of(model.fit(given, y, weights), exact) >= 10


@pytest.mark.parametrize("gap", [1, 0.05, 0.015, 1e-4, 1e-8])
def test_ten_digits_on_many_rows(gap):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300_000, 3)) + 5
    X[:, 1], X[:, 2] = X[:, 0] + gap * X[:, 1], 0.3 * (X[:, 2] > 5)
    y = 2 * X[:, 0] + 0.04 * rng.normal(size=len(X))
    exact = exact_fit(X, y)
    for given in (X, sparse.csr_array(X)):
        assert digits_of(SweepOLSRegressor().fit(given, y), exact) >= 10


@pytest.mark.parametrize("kind", [problems.plain, problems.dummies, problems.near_perfect])
def test_float32_is_right_to_its_own_precision(kind):
    X, y, weights = kind(np.random.default_rng(0), 500)
    X, y = X.astype("f4"), y.astype("f4")
    model, exact = SweepOLSRegressor().fit(X, y, weights), exact_fit(X, y, weights)
    parameters, errors = parameters_of(model)
    assert digits(parameters, exact.parameters, exact.errors) >= 7
    assert min(digits(errors, exact.errors), digits(model.rss_, exact.rss)) >= 10


@pytest.mark.parametrize("kind", [problems.plain, problems.near_aliases, problems.mostly_zeros])
@pytest.mark.parametrize("n_targets", [1, 3, 60])
def test_each_target_equals_its_own_fit(kind, n_targets):
    rng = np.random.default_rng(0)
    X, y, weights = kind(rng, 300)
    Y = y[:, None] * rng.normal(size=n_targets) + rng.normal(size=(300, n_targets))
    for given in (X, sparse.csr_array(X)):
        model = SweepOLSRegressor().fit(given, Y, weights)
        assert model.coef_.shape == model.pvalues_.shape == (n_targets, X.shape[1])
        for k in {0, n_targets - 1}:
            exact = exact_fit(X, Y[:, k], weights)
            assert digits(model.coef_[k], exact.parameters[1:], exact.errors[1:]) >= 10
            assert digits(model.intercept_stderr_[k], exact.errors[0]) >= 10
            assert digits(model.rss_[k], exact.rss) >= 10


def test_statistics_equal_scipys_simple_regression():
    X, y, _ = problems.plain(np.random.default_rng(0), 30)
    model, line = SweepOLSRegressor().fit(X[:, :1], y), stats.linregress(X[:, 0], y)
    assert_allclose(
        [model.pvalues_[0], model.stderr_[0], model.intercept_stderr_, model.r2_],
        [line.pvalue, line.stderr, line.intercept_stderr, line.rvalue**2],
    )
    assert_allclose(model.sigma2_, np.sum((y - model.predict(X[:, :1])) ** 2) / 28)


@pytest.mark.parametrize("name", datasets.NIST_SETS)
def test_nist(name):
    X, y, intercept, certified = datasets.nist(name)
    parameters, errors = parameters_of(SweepOLSRegressor(fit_intercept=intercept).fit(X, y))
    wanted = 7.5 if name == "Filip" else 13
    assert digits(parameters, certified["params"]) >= wanted
    assert digits(errors, certified["std_errors"]) >= wanted


@pytest.mark.parametrize("ratio", [1, 10], ids=["Wampler1", "Wampler2"])
def test_wamplers_exact_quintics_have_nists_certified_values(ratio):
    powers = np.arange(21)[:, None] ** np.arange(6)
    # Summed in integers, so that y is rounded once, as it is when read from NIST's decimals.
    y = powers @ ratio ** np.arange(5, -1, -1) / ratio**5
    parameters, errors = parameters_of(SweepOLSRegressor().fit(powers[:, 1:].astype(float), y))
    assert digits(parameters, 1 / ratio ** np.arange(6)) >= 13
    assert digits(errors, np.zeros(6)) >= 13


def test_longley_has_nists_certified_values():
    table = datasets.r_table("datasets", "longley")
    # R's copy has these columns in larger units. NIST's are whole numbers.
    units = {
        "GNP": 1000,
        "Unemployed": 10,
        "Armed.Forces": 10,
        "Population": 1000,
        "Employed": 1000,
    }
    table = table.assign(**{name: (table[name] * unit).round() for name, unit in units.items()})
    model = SweepOLSRegressor().fit(table.drop(columns="Employed"), table.Employed)
    certified_parameters, certified_errors = np.transpose(
        [
            (-3482258.63459582, 890420.383607373),
            (15.0618722713733, 84.9149257747669),
            (-0.0358191792925910, 0.0334910077722432),
            (-2.02022980381683, 0.488399681651699),
            (-1.03322686717359, 0.214274163161675),
            (-0.0511041056535807, 0.226073200069370),
            (1829.15146461355, 455.478499142212),
        ]
    )
    parameters, errors = parameters_of(model)
    assert digits(parameters, certified_parameters) >= 13
    assert digits(errors, certified_errors) >= 13
    assert digits([model.sigma2_**0.5, model.r2_], [304.854073561965, 0.995479004577296]) >= 13


def test_wamplers_fifth_kind_of_problem_keeps_coefficients_far_below_their_errors():
    X = (np.arange(21)[:, None] ** np.arange(1, 6)).astype(float)
    # Sixth differences are orthogonal to every quintic.
    y = 1 + X.sum(axis=1) + 1e6 * np.tile([1, -6, 15, -20, 15, -6, 1], 3)
    assert digits(parameters_of(SweepOLSRegressor().fit(X, y))[0], np.ones(6)) >= 13


def test_new_york_taxis_as_r_fits_them():
    model = SweepOLSRegressor().fit(*datasets.taxis())
    parameters, errors = parameters_of(model)
    assert_allclose(parameters, [6.7655223743, 0.2762229431, 2.5750628784], 1e-9)
    assert_allclose(errors, [0.11398378390, 0.01050158447, 0.03194450453], 1e-9)
    assert_allclose(model.r2_, 0.8360769944, 1e-9)


def test_halds_cement():
    table = datasets.r_table("MASS", "cement")
    model = SweepOLSRegressor().fit(table.drop(columns="y"), table.y)
    assert_allclose(parameters_of(model)[0], [62.4054, 1.5511, 0.5102, 0.1019, -0.1441], atol=5e-5)


def test_the_three_way_interaction_of_npk_is_aliased_with_blocks():
    table = datasets.r_table("MASS", "npk")
    X = pd.get_dummies(table.block, prefix="block", drop_first=True)
    for term in ["N", "P", "K", "NP", "NK", "PK", "NPK"]:
        X[term] = table[list(term)].prod(axis=1)
    model = SweepOLSRegressor().fit(X, table["yield"])
    assert model.aliased_features_.tolist() == ["NPK"]
    assert_allclose([model.rss_, model.sigma2_**0.5], [185.2867, 3.929447], 3e-7)


def test_ames_dense_and_sparse():
    X, y, _ = datasets.ames_encoded()
    for given in (X, sparse.csr_array(X.to_numpy())):
        model = SweepOLSRegressor().fit(given, y)
        assert (model.n_features_in_, model.rank_) == (314, 270)
        assert_allclose([model.r2_, model.score(given, y)], 0.93201894, atol=5e-9)
