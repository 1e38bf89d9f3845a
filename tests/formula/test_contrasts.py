"""Other contrasts in place of the treatment ones give other coefficients, and the same model."""

import pickle
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sweepreg import SweepOLSRegressor, SweepOLSRegressorCV, compare, influence
from sweepreg._formula import coding
from sweepreg._formula.contrasts import Contrast

pytestmark = pytest.mark.filterwarnings("ignore::sweepreg.NotEstimableWarning")

MATRICES = {
    "sum": lambda k: np.vstack([np.eye(k - 1), -np.ones(k - 1)]),
    "helmert": lambda k: np.eye(k, k - 1, -1) * np.arange(1, k) - np.triu(np.ones((k, k - 1))),
    "last baseline": lambda k: np.eye(k, k - 1),
    "steps": lambda k: np.tri(k, k - 1, -1),
}
FORMULAS = ["a * b + x", "a * b * x", "a / x + b", "a:b + x", "a * b + log(x) - 1"]


@pytest.fixture(params=MATRICES)
def recoded(request):
    """A context in which every factor has another contrast matrix."""

    def contrast_of(variable, levels):
        matrix = MATRICES[request.param](len(levels))
        labels = np.arange(1, len(levels))
        return Contrast(len(levels), labels, *np.nonzero(matrix), matrix[matrix != 0])

    @contextmanager
    def context():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(coding, "contrast_of", contrast_of)
            yield

    return context


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "a": rng.choice(list("pqrs"), 240, p=[0.1, 0.2, 0.3, 0.4]),
            "b": rng.choice(list("uvw"), 240),
            "x": rng.uniform(1, 5, 240),
            "firm": rng.integers(6, size=240),
        }
    )
    y = X.x * (1 + (X.a == "q")) + 2 * (X.b == "w") + rng.normal(size=240)
    new = X[:30].assign(a=X.a.where(X.index % 3 > 0, "new"), b=X.b.where(X.index % 4 > 0, "new"))
    return X, y, new


def answers(model, X, y, new):
    report = model.summary()
    tables = [
        model.predict(new),
        model.to_sklearn().predict(new),
        pickle.loads(pickle.dumps(model)).predict(new),
        report.predict(new),
        report.means("a"),
        report.means("b", by="a"),
        report.pairs("b"),
        report.anova("marginal"),
        influence(model, X, y),
    ]
    return np.concatenate([np.asarray(table, dtype=float).ravel() for table in tables])


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_fit_has_the_same_answers(data, recoded, formula):
    X, y, new = data
    usual = SweepOLSRegressor(formula=formula).fit(X, y)
    expected = answers(usual, X, y, new)
    with recoded():
        model = SweepOLSRegressor(formula=formula).fit(X, y)
        assert formula == "a:b + x" or not np.allclose(model.coef_, usual.coef_)
        assert_allclose(answers(model, X, y, new), expected, 1e-8, 1e-10)


@pytest.mark.parametrize("formula", [*FORMULAS, "a:b + a:x:b", "a * b + x | firm"])
def test_levels_may_come_late(data, recoded, formula):
    X, y, _ = data
    # The first batch has one level of each factor. Later ones come before, between and after.
    batches = X.a.map({"q": 0, "s": 1, "p": 2, "r": 3}) + X.b.map({"v": 0, "u": 1, "w": 2})
    expected = SweepOLSRegressor(formula=formula).fit(X, y).predict(X)
    with recoded():
        whole = SweepOLSRegressor(formula=formula).fit(X, y)
        stream = SweepOLSRegressor(formula=formula)
        for _, batch in X.groupby(batches):
            stream.partial_fit(batch, y[batch.index])
        assert_allclose(stream.predict(X), expected, 1e-9)
        assert_allclose(stream.coef_, whole.coef_, 1e-8, 1e-10)


def test_a_stream_keeps_an_empty_cell_aliased(data, recoded):
    X, y, _ = data
    X = X[(X.a != "r") | (X.b != "u")]
    with recoded():
        stream = SweepOLSRegressor(formula="a * b * x")
        for _, batch in X.groupby(["b", "a"]):
            stream.partial_fit(batch, y[batch.index])
        assert stream.df_resid_ == len(X) - 2 * 11


def test_searches_and_nesting_are_the_same(data, recoded):
    X, y, new = data
    search = SweepOLSRegressorCV(formula="a * x + b + C(firm)")
    expected = search.fit(X, y).predict(new)
    small = SweepOLSRegressor(formula="a * x").fit(X, y)
    table = compare(small, SweepOLSRegressor(formula="a * x + b").fit(X, y))
    with recoded():
        assert_allclose(search.fit(X, y).predict(new), expected)
        large = SweepOLSRegressor(formula="a * x + b").fit(X, y)
        pd.testing.assert_frame_equal(compare(small, large), table)


@pytest.mark.parametrize(
    ("recoded", "line"),
    [("sum", []), ("last baseline", ["Baselines: a[s]"]), ("steps", ["Baselines: a[p]"])],
    indirect=["recoded"],
)
def test_the_baseline_is_the_level_whose_row_is_zero(data, recoded, line):
    X, y, _ = data
    with recoded():
        model = SweepOLSRegressor(formula="a").fit(X, y)
        assert list(model.coef_names_) == ["a[1]", "a[2]", "a[3]"]
        assert [each for each in str(model.summary()).split("\n") if "Baselines" in each] == line
