import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_html_repr

from sweepreg import SweepOLSRegressor
from sweepreg._model import fit as core_fit
from tests import problems
from tests.exact import digits_of, exact_fit


def near_perfect(rng, n):
    """Stay above the stated limit of cross-products without their rows."""
    return problems.near_perfect(rng, n, most_digits=10)


KINDS = [near_perfect if kind is problems.near_perfect else kind for kind in problems.KINDS]


def batches(data, cuts):
    for start, stop in itertools.pairwise([0, *cuts, len(data[1])]):
        yield [None if part is None else part[start:stop] for part in data]


def streamed(parts, **options):
    model = SweepOLSRegressor(**options)
    for part in parts:
        model.partial_fit(*part)
    return model


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n", [60, 3000])
@pytest.mark.parametrize("seed", range(4))
def test_any_split_equals_the_whole(kind, n, seed):
    rng = np.random.default_rng(seed)
    data, options = kind(rng, n), {"fit_intercept": seed != 3, **problems.options_for(kind)}
    exact = exact_fit(*data, intercept=seed != 3)
    parts = list(batches(data, np.sort(rng.choice(np.arange(6, n, 6), 4, replace=False))))

    assert digits_of(streamed(parts, **options), exact) >= 10
    first, *others = (SweepOLSRegressor(**options).fit(*part) for part in parts[::-1])
    assert digits_of(first.merge(*others), exact) >= 10
    for X, y, weights in parts[:-1]:
        first.partial_fit(sparse.csr_array(X), y, weights)
    assert digits_of(first, exact) >= 10


@pytest.mark.parametrize("kind", KINDS)
def test_one_row_at_a_time(kind):
    data = kind(np.random.default_rng(1), 50)
    model = streamed(batches(data, range(1, 50)), **problems.options_for(kind))
    assert digits_of(model, exact_fit(*data)) >= 10


@pytest.mark.parametrize("gap", [1, 1e-8])
@pytest.mark.parametrize("start", ["fit", "partial_fit"])
def test_columns_that_are_constant_or_aliased_only_early_and_means_that_drift(gap, start):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(8000, 4)), rng.normal(size=8000)
    late = np.arange(8000) >= 5000
    X[:, 0] += 1e7 * (np.arange(8000) // 1000)
    X[:, 2], X[:, 3] = 0.1 * X[:, 1] + gap * late * X[:, 2], 5 + late * X[:, 3]
    model = getattr(SweepOLSRegressor(), start)(X[:5000], y[:5000])
    assert model.aliased_features_.tolist() == ["x2", "x3"]
    assert digits_of(model.partial_fit(X[5000:], y[5000:]), exact_fit(X, y)) >= 10


@pytest.mark.parametrize("intercept", [True, False])
def test_a_wide_fit_can_go_on_learning(intercept):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(50, 26)) + 10, rng.normal(size=50)
    X[:, 1] = X[:, 0] + 1e-3 * X[:, 1]
    model = SweepOLSRegressor(fit_intercept=intercept).fit(X[:6], y[:6])
    assert digits_of(model.partial_fit(X[6:], y[6:]), exact_fit(X, y, None, intercept)) >= 10


def test_many_targets_and_frequency_weights():
    rng = np.random.default_rng(0)
    data = rng.normal(size=(90, 2)), rng.normal(size=(90, 9)), rng.integers(1, 4, 90)
    model = streamed(batches(data, [1, 40]), weight_type="frequency")
    whole = SweepOLSRegressor(weight_type="frequency").fit(*data)
    assert_allclose(model.pvalues_, whole.pvalues_, 1e-10)
    assert model.n_samples_seen_ == data[2].sum()


def test_a_small_batch_is_not_solved_until_a_result_is_read(monkeypatch):
    solves, solve = [], core_fit.solve_products
    monkeypatch.setattr(core_fit, "solve_products", lambda *a: solves.append(1) or solve(*a))
    model = streamed(batches(problems.plain(np.random.default_rng(0), 40), [10, 20, 30]))
    assert (model.n_samples_seen_, len(solves)) == (40, 0)
    assert (model.rank_, model.df_resid_, len(solves)) == (6, 33, 1)


def test_raise_waits_for_predict():
    X = np.c_[np.arange(5.0), np.arange(5.0)]
    model = SweepOLSRegressor(on_alias="raise").partial_fit(X, X[:, 0] ** 2)
    assert model.aliased_features_.tolist() == ["x1"]
    assert "coef_" in dir(model)
    assert estimator_html_repr(model)
    with pytest.raises(ValueError, match="x1 = x0"):
        model.predict(X)


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (([[np.nan] * 6], [1.0]), "NaN"),
        (([[1.0] * 5], [1.0]), "5 features"),
        (([[1.0] * 6], [[1.0, 2.0]]), "target"),
        (([[1e200] * 6], [1.0]), "overflow"),
    ],
)
def test_a_rejected_batch_leaves_the_model_as_it_was(batch, message):
    model = SweepOLSRegressor().fit(*problems.plain(np.random.default_rng(0), 40))
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(*batch)
    assert pickle.dumps(model) == before


def test_merge_changes_neither_model_and_refuses_unlike_ones():
    X, y, _ = problems.plain(np.random.default_rng(0), 40)
    X = pd.DataFrame(X, columns=list("abcdef"))
    model = SweepOLSRegressor().fit(X, y)
    before = model.stderr_.copy()
    assert model.merge(model).n_samples_seen_ == 80
    assert_array_equal(model.stderr_, before)
    unlike = {
        "6 and 2 features": SweepOLSRegressor().fit(X[["a", "b"]], y),
        "'a' in one and 'f'": SweepOLSRegressor().fit(X[X.columns[::-1]], y),
        "fit_intercept=True and": SweepOLSRegressor(fit_intercept=False).fit(X, y),
        "target": SweepOLSRegressor().fit(X, np.c_[y, y]),
        "not fitted": SweepOLSRegressor(),
    }
    for message, other in unlike.items():
        with pytest.raises(ValueError, match=message):
            model.merge(other)


def test_a_rounded_sum_is_not_taken_for_an_exact_one():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 10**6, (2000, 3)) / 100
    X[:, 2], y = X[:, 0] + X[:, 1], X[:, 0] / 1e4 + rng.normal(size=2000)
    X[-1, 2] += 1e-4
    model = streamed(batches((X, y), [1000]), fit_intercept=False)
    assert digits_of(model, exact_fit(X, y, intercept=False)) >= 10


def test_targets_in_another_order_are_refused():
    X, Y = np.arange(8.0)[:, None], pd.DataFrame({"up": np.arange(8), "down": -np.arange(8)})
    model, swapped = SweepOLSRegressor().fit(X, Y), Y[["down", "up"]]
    unnamed = SweepOLSRegressor().fit(X, Y.to_numpy())
    for call in (
        lambda: model.partial_fit(X, swapped),
        lambda: model.merge(SweepOLSRegressor().fit(X, swapped)),
        lambda: unnamed.merge(model, SweepOLSRegressor().fit(X, swapped)),
        lambda: model.score(X, swapped),
        lambda: model.summary(X, swapped, cov="HC1"),
    ):
        with pytest.raises(ValueError, match=r"targets are \['up', 'down'\]"):
            call()
    assert model.partial_fit(X, Y.set_axis(["a", "b"], axis=1)).n_samples_seen_ == 16


@pytest.mark.parametrize("formula", [None, "x"])
def test_a_stream_may_begin_with_batches_in_which_no_row_counts(formula):
    X, y = pd.DataFrame({"x": [np.nan] * 4 + [1, 2, 3, 5]}), np.arange(8.0) ** 2
    whole = SweepOLSRegressor(formula=formula, on_missing="drop").fit(X, y)
    waiting = clone(whole).partial_fit(X[:2], y[:2]).partial_fit(X[4:], y[4:], 0)
    with pytest.raises(NotFittedError):
        waiting.predict(X)
    stream = pickle.loads(pickle.dumps(waiting)).partial_fit(X[2:], y[2:])
    for model in (stream, waiting.merge(clone(whole).fit(X[2:], y[2:]))):
        assert str(model.summary()) == str(whole.summary())
    with pytest.raises(ValueError, match="other parameters"):
        waiting.merge(clone(whole).set_params(fit_intercept=False).fit(X, y))
    assert waiting.fit(X[4:], y[4:]).partial_fit(X[4:], y[4:]).summary().notes == []
