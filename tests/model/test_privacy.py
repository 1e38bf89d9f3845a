"""A saved model gives no training row away."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sweepreg import SweepOLSRegressor, SweepOLSRegressorCV, influence


def values_in(saved, table):
    """Tell which cells of a table can be found in these bytes."""
    return np.array([[value.tobytes() in saved for value in row] for row in table])


def arrays_in(state):
    if isinstance(state, dict | list):
        for value in state.values() if isinstance(state, dict) else state:
            yield from arrays_in(value)
    elif isinstance(state, np.ndarray):
        yield state


def word_counts(p=2000):
    rng = np.random.default_rng(0)
    return (rng.random((30, p)) < 0.2) * rng.integers(1, 9, (30, p)) * 1.0, rng.normal(size=30)


WEIGHTS = {
    "none": None,
    "mask": 1.0 * (np.arange(2000) // 50 == 2),
    "one heavy row": np.where(np.arange(2000) == 126, 1e7, 1),
    "decaying": 0.5 ** np.arange(2000),
}


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("is_sorted", [False, True])
def test_no_value_of_a_row_is_stored(weights, is_sorted):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 6))
    y = X.sum(axis=1) + rng.normal(size=2000)
    if is_sorted:
        X, y = np.sort(X, axis=0), np.sort(y)
    for model in (SweepOLSRegressor(), SweepOLSRegressorCV(cv=[(np.arange(2000),) * 2])):
        saved = pickle.dumps(model.fit(X, y, WEIGHTS[weights]))
        assert not values_in(saved, np.c_[X, y]).any()


def test_a_stream_does_not_keep_its_first_row():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 3)), rng.normal(size=40)
    model = SweepOLSRegressor()
    for row, target in zip(X, y, strict=True):
        model.partial_fit([row], [target])
    assert not values_in(pickle.dumps(model), np.c_[X, y]).any()


@pytest.mark.parametrize("p", [30, 40, 2000])
@pytest.mark.parametrize("options", [{}, {"on_alias": "drop"}, {"weight_type": "frequency"}])
@pytest.mark.filterwarnings("ignore::sweepreg.NotEstimableWarning")
def test_a_wide_fit_is_saved_with_only_its_predictions_and_attributes(p, options):
    X, y = word_counts(p)
    model = SweepOLSRegressor(**options).fit(X, y, 100)
    assert max(array.size for array in arrays_in(model.__getstate__())) <= p + 1
    loaded = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(model))))
    new = np.vstack([X, X[:, ::-1]])
    assert_allclose(loaded.predict(new), model.predict(new), atol=1e-9)
    names = [name for name in dir(model) if name.endswith("_") and not name.startswith("_")]
    assert len(names) > 15
    for name in names:
        assert_array_equal(getattr(loaded, name), getattr(model, name), err_msg=name)


@pytest.mark.parametrize(
    "use",
    [
        lambda model, X, y: model.summary(),
        lambda model, X, y: model.is_estimable(X),
        lambda model, X, y: model.partial_fit(X, y),
        lambda model, X, y: model.merge(model),
        influence,
    ],
)
def test_anything_else_needs_a_refit_but_not_after_a_copy(use):
    X, y = word_counts(60)
    model = SweepOLSRegressor().fit(X, y)
    with pytest.raises(ValueError, match="needs a refit"):
        use(pickle.loads(pickle.dumps(model)), X, y)
    for twin in (copy.copy(model), copy.deepcopy(model)):
        assert use(twin, X, y) is not None
    assert model.n_samples_seen_ == 30


def test_a_deep_copy_shares_no_attribute():
    X, y = word_counts(5)
    model = SweepOLSRegressor().fit(X, y)
    before = model.coef_.copy()
    copy.deepcopy(model).coef_[:] = 0
    assert_array_equal(model.coef_, before)


def test_a_stream_with_few_rows_so_far_can_go_on_after_saving():
    X, y = word_counts(20)
    loaded = pickle.loads(pickle.dumps(SweepOLSRegressor().partial_fit(X[:5], y[:5])))
    assert_allclose(loaded.partial_fit(X[5:], y[5:]).coef_, SweepOLSRegressor().fit(X, y).coef_)


def test_a_deep_copy_survives_a_first_read_of_an_attribute_meanwhile():
    class Reader:
        def __deepcopy__(self, memo):
            return model.coef_

    model = SweepOLSRegressor().fit([[0], [1], [2]], [1, 3, 5])
    model.reader = Reader()
    assert copy.deepcopy(model).coef_ == pytest.approx([2])
