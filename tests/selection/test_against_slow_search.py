import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sweepreg import SweepFeatureSelector
from tests.selection.slow import Reference

pytestmark = pytest.mark.filterwarnings("ignore:Only .* terms asked for")


def draw(seed):
    """Return a problem with, by turns, groups, weights, aliases and ill-conditioned columns."""
    rng = np.random.default_rng(seed)
    n = 90
    X = rng.normal(size=(n, 7)) + rng.normal(size=(n, 1))
    hidden = rng.normal(size=n)
    terms = [[j] for j in range(7)]
    y = X @ (rng.normal(size=7) * (rng.random(7) < 0.6)) + hidden + rng.normal(size=n)
    X[:, 6] = X[:, 0] + X[:, 1] + 0.3 * X[:, 6]
    if seed % 2:
        X[:, 3] = X[:, 2] + 10.0 ** -rng.integers(3, 8) * hidden
    if seed % 3 == 1:
        X[:, 5] = X[:, 4] - 2 * X[:, 0]
    if seed % 4 >= 2:
        site = rng.permutation(n) % 4
        X = np.c_[X, np.eye(4)[site], site < 2]
        y = y + 0.7 * site
        terms = [[0], [1, 4], [2], [3], [5], [6], [7, 8, 9, 10], [11]]
    X *= 10.0 ** rng.integers(-6, 6, X.shape[1])
    weights = rng.uniform(0.2, 2, n) * (rng.random(n) < 0.95) if seed % 5 >= 3 else None
    return X, y, weights, terms, [2] if seed % 7 == 3 else []


def setting(seed, criterion):
    X, y, weights, terms, fixed = draw(seed)
    reference = Reference(X, y, weights, terms, fixed, criterion, intercept=seed % 6 != 5)

    def select(method, size="auto"):
        selector = SweepFeatureSelector(
            method=method,
            criterion=criterion,
            n_features_to_select=size,
            min_features_to_select=0,
            feature_groups={f"t{t}": columns for t, columns in enumerate(terms)},
            fixed_features=[f"t{t}" for t in fixed],
            fit_intercept=reference.intercept,
            cv=3,
        ).fit(sparse.csr_array(X) if seed % 8 == 6 else X, y, weights)
        return frozenset(t for t, columns in enumerate(terms) if selector.support_[columns].all())

    return reference, select


@pytest.mark.parametrize("criterion", ["bic", "aic", "cp", "adj_r2", "pvalue", "cv"])
@pytest.mark.parametrize("seed", range(12))
def test_greedy_searches(seed, criterion):
    reference, select = setting(seed, criterion)
    for method in ("forward", "backward", "stepwise"):
        assert select(method) == reference.auto(method), method
        assert select(method, 4) == reference.to_size(method, 4), method


@pytest.mark.parametrize("seed", range(24))
def test_best_subset(seed):
    reference, select = setting(seed, ["bic", "aic", "cp", "adj_r2", "aic"][seed % 5])
    by_size = [list(reference.subsets(size)) for size in range(len(reference.fixed), 8)]
    assert select("best_subset") == reference.first_best(sum(by_size, []))  # noqa: RUF017
    for models in by_size[1:5]:
        assert select("best_subset", len(models[0])) == reference.first_best(models)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("n", [11, 60])
def test_best_subset_of_every_size_among_many_columns(seed, n):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 13)) @ (np.eye(13) + 0.5 * rng.normal(size=(13, 13)))
    y = X[:, :seed].sum(axis=1) + 3 * rng.normal(size=n)
    centred = X - X.mean(axis=0)
    gram = centred.T @ centred
    sums = centred.T @ y
    for size in range(1, 13 if n > 13 else 4):
        subsets = np.array(list(itertools.combinations(range(13), size)))
        coefs = np.linalg.solve(gram[subsets[:, :, None], subsets[:, None]], sums[subsets, None])
        rss = n * y.var() - (coefs[:, :, 0] * sums[subsets]).sum(axis=1)
        selector = SweepFeatureSelector(method="best_subset", n_features_to_select=size).fit(X, y)
        assert_array_equal(selector.get_support(indices=True), subsets[rss.argmin()])
        assert_allclose(selector.path_["rss"][-1], rss.min())
        assert selector.path_["proved"][-1]


@pytest.mark.parametrize("seed", range(6))
def test_best_subset_among_many_wide_terms(seed):
    rng = np.random.default_rng(seed)
    terms = np.split(np.arange(20), np.cumsum(rng.permutation([1, 1, 2, 2, 2, 3, 3, 3])))
    X = rng.normal(size=(60, 20)) @ (np.eye(20) + 0.3 * rng.normal(size=(20, 20)))
    y = X[:, ::4].sum(axis=1) + 3 * rng.normal(size=60)
    reference = Reference(X, y, None, terms, [], "aic")
    groups = {f"t{t}": columns for t, columns in enumerate(terms)}
    selector = SweepFeatureSelector(method="best_subset", criterion="aic", feature_groups=groups)
    for size in range(2, 8):
        best = reference.first_best(list(reference.subsets(size)))
        selector.set_params(n_features_to_select=size).fit(X, y)
        assert_array_equal(selector.get_support(indices=True), reference.columns(best))


@pytest.mark.parametrize("seed", [0, 3, 9])
def test_cross_validation_ranks_the_best_subset_of_each_size(seed):
    reference, select = setting(seed, "cv")
    sizes = range(len(reference.fixed), 8)
    by_rss = [
        min(models, key=reference.fit) for s in sizes if (models := list(reference.subsets(s)))
    ]
    assert_allclose(reference.loss(select("best_subset")), min(map(reference.loss, by_rss)), 1e-7)
