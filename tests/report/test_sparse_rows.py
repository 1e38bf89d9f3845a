"""Sparse rows, and large triangles, give what dense rows and plain products give."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from sweepreg import SweepOLSRegressor, influence, summary
from sweepreg._inference import collinearity
from sweepreg._inference.forms import congruence, dense_forms, sparse_forms
from sweepreg._model import model_of

pytestmark = pytest.mark.filterwarnings("ignore:.*have leverage 1")

N = 1500
LEVELS = 110
CASES = [
    "plain",
    "aliases",
    "no intercept",
    "precision",
    "frequency",
    "leverage 1",
    "outlier",
    "ill-conditioned",
    "constant level",
    "targets",
    "float32",
]


def dummies(codes):
    return np.eye(codes.max() + 1)[codes]


class Problem:
    """One fit, which is then asked about the same rows in two forms."""

    def __init__(self, case, n=N):
        rng = np.random.default_rng(0)
        self.levels = levels = rng.permutation(n) % LEVELS
        numbers = rng.normal(size=(n, 2)) + np.array([0, 50])
        y = numbers.sum(axis=1) + np.sin(levels) + rng.normal(size=n) * (1 + levels % 3)
        factor = dummies(levels)[:, 1:]
        settings = {}
        self.weights = None
        if case == "aliases":
            factor = np.c_[dummies(levels), dummies(levels % 4), numbers[:, 1]]
        elif case == "no intercept":
            factor = dummies(levels)
            settings["fit_intercept"] = False
        elif case == "precision":
            self.weights = rng.lognormal(size=n) * (rng.random(n) > 0.05)
        elif case == "frequency":
            self.weights = rng.integers(9, size=n)
            settings["weight_type"] = "frequency"
        elif case == "leverage 1":
            factor = np.c_[factor, np.eye(n, 3)]
        elif case == "outlier":
            numbers[0, 0] = 1e4
        elif case == "ill-conditioned":
            factor = np.c_[factor, np.vander(2000 + 10 * rng.random(n), 4)[:, :-1]]
        elif case == "constant level":
            numbers = numbers[:, :0]
            y[levels < 2] = 1 + levels[levels < 2]
        elif case == "targets":
            y = np.c_[y, rng.normal(size=n)]
        self.X = np.c_[numbers, factor].astype("f4" if case == "float32" else "f8")
        self.sparse = sparse.csr_array(self.X)
        self.y = y
        self.model = SweepOLSRegressor(**settings).fit(self.sparse, y, sample_weight=self.weights)
        first = numbers.shape[1]
        self.terms = {"few": range(first, first + 5), "rest": range(first + 5, self.X.shape[1])}

    def both(self, function, **options):
        """Pair each target's result for sparse rows with that for dense ones."""
        results = [
            function(self.model, X, self.y, sample_weight=self.weights, **options)
            for X in (self.sparse, self.X)
        ]
        return zip(*results, strict=True) if self.y.ndim > 1 else [results]

    def options(self, name):
        rows = np.arange(len(self.y))
        clusters = {
            "levels": self.levels,
            "few": rows % 12,
            "many": rows // 3,
            "two-way": np.c_[rows // 4, rows % 300],
        }
        if name in clusters:
            return {"cov": "cluster", "clusters": clusters[name]}
        if name.endswith("lags"):
            return {"cov": "HAC", "lags": int(name.split()[0])}
        return {"cov": name}


@pytest.fixture(scope="module", params=CASES)
def problem(request):
    return Problem(request.param)


def assert_same(actual, expected, atol=0.0):
    assert_allclose(np.asarray(actual, float), np.asarray(expected, float), rtol=1e-9, atol=atol)


def test_the_rows_stay_sparse(problem):
    fitted = model_of(problem.model)
    rows = fitted.rows(problem.sparse, problem.y, problem.weights)
    assert sparse.issparse(fitted.fit.solution.rebase(rows, slice(0, 10))[0])


@pytest.mark.parametrize(
    "name",
    [
        *["classical", "HC0", "HC1", "HC2", "HC3"],
        *["levels", "few", "many", "two-way", "0 lags", "3 lags", "40 lags"],
    ],
)
def test_summaries_agree(problem, name):
    options = problem.options(name)
    for ours, theirs in problem.both(summary, feature_groups=problem.terms, **options):
        # Clustered by its own levels, a dummy's variance can all but cancel, in either form.
        assert_same(ours.coefficients.std_error, theirs.coefficients.std_error, atol=1e-13)
        assert_same(ours.statistics.drop("f_p_value"), theirs.statistics.drop("f_p_value"))
        assert ours.notes == theirs.notes
        for kind in ("sequential", "drop_one"):
            assert_same(ours.anova(kind).f, theirs.anova(kind).f)
        for rows in (slice(None), slice(7)):
            intervals = ours.predict(problem.sparse[rows], "confidence")
            expected = theirs.predict(problem.X[rows], "confidence")
            assert_same(intervals.std_error, expected.std_error)
            assert_same(intervals.prediction, expected.prediction, atol=1e-11)


def test_influence_agrees(problem):
    for ours, theirs in problem.both(influence):
        assert_same(ours.leverage, theirs.leverage)
        assert ((ours.leverage == 1) == (theirs.leverage == 1)).all()
        assert_same(ours, theirs, atol=1e-11)


@pytest.mark.parametrize("name", ["HC3", "few", "two-way", "3 lags"])
def test_several_blocks_agree(name):
    problem = Problem("frequency", n=24_000)
    for ours, theirs in problem.both(summary, **problem.options(name)):
        assert_same(ours.coefficients.std_error, theirs.coefficients.std_error)


@pytest.mark.parametrize("name", ["HC3", "many", "3 lags"])
def test_other_rows_and_missing_values_are_refused(name):
    problem = Problem("aliases")
    with pytest.raises(ValueError, match="other rows"):
        summary(problem.model, problem.sparse[::-1], problem.y, **problem.options(name))
    problem.sparse.data[-1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        summary(problem.model, problem.sparse, problem.y, **problem.options(name))


def test_unsorted_and_repeated_entries_are_summed():
    problem = Problem("plain")
    X = problem.sparse[::-1]
    entries = (X.data[::-1].repeat(2) / 2, X.indices[::-1].repeat(2), 2 * (X.nnz - X.indptr[::-1]))
    repeated = sparse.csr_array(entries, shape=X.shape)
    expected = influence(problem.model, problem.X, problem.y)
    assert_same(influence(problem.model, repeated, problem.y), expected, atol=1e-11)


@pytest.mark.parametrize("shape", [np.tril, np.triu, np.asarray])
def test_large_forms_equal_plain_products(shape):
    rng = np.random.default_rng(0)
    vectors = shape(rng.normal(size=(530, 600)) * (rng.random((530, 600)) < 0.02))
    matrix = np.cov(rng.normal(size=(600, 20)))
    expected = vectors @ matrix @ vectors.T
    assert_allclose(congruence(vectors, matrix), expected, atol=1e-12)
    assert_allclose(congruence(vectors), vectors @ vectors.T, atol=1e-12)
    assert_allclose(dense_forms(vectors, matrix), expected.diagonal(), atol=1e-12)
    assert_allclose(sparse_forms(sparse.csr_array(vectors), matrix), expected.diagonal())


@pytest.mark.parametrize("case", ["balanced", "unbalanced", "random", "collinear"])
def test_a_large_condition_number_equals_that_of_the_svd(case):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1560, 520))
    if case == "collinear":
        X[:, 7] = X[:, 3] + 1e-5 * X[:, 7]
    elif case != "random":
        codes = np.arange(len(X)) % 520
        if case == "unbalanced":
            codes[520:] = rng.integers(520, size=1040)
        X = dummies(codes)[:, 1:]
    model = SweepOLSRegressor().fit(X, rng.normal(size=len(X)))
    centred = X - X.mean(axis=0)
    expected = np.linalg.cond(centred / np.linalg.norm(centred, axis=0))
    assert_same(summary(model).statistics.condition_number, expected)


def test_an_empty_cell_is_intrinsic_given_the_margins():
    cells = pd.DataFrame([(a, b) for a in range(3) for b in range(3) if (a, b) != (1, 0)] * 2)
    a, b = (dummies(cells[k].to_numpy())[:, 1:] for k in (0, 1))
    X = np.c_[a, b, (a[:, :, None] * b[:, None]).reshape(len(a), -1)]
    solution = model_of(SweepOLSRegressor().fit(X, np.arange(len(X)) ** 2)).fit.solution
    terms = [np.arange(1, 3), np.arange(3, 5), np.arange(5, 9)]
    margins = [np.arange(0), np.arange(0), np.arange(1, 5)]
    assert [one.kind for one in collinearity.alias_equations(solution, terms)] == ["extrinsic"]
    found = collinearity.alias_equations(solution, terms, margins)
    assert [one.kind for one in found] == ["intrinsic"]
