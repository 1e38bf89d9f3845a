"""Panels of sweeps, delayed sweeps and sparse folds give the answers of the slow search."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import KFold

from sweepreg import SweepFeatureSelector, SweepOLSRegressorCV
from sweepreg._selection import METHODS, subset, tableau, updates
from sweepreg._solve import Solution
from tests.selection.slow import Reference

pytestmark = pytest.mark.filterwarnings("ignore:Only .* asked for")


@pytest.fixture(params=[20, 1000], ids=["second tableau", "trials"])
def small_panels(request, monkeypatch):
    monkeypatch.setattr(tableau, "_PANEL", 7)
    monkeypatch.setattr(tableau, "_NARROWEST_PANEL", 2)
    monkeypatch.setattr(updates, "_FEWEST_COLUMNS", 1)
    monkeypatch.setattr(subset, "_VERY_WIDE", request.param)


def factors(seed, n=240):
    """Regions are nested in sites, some sites have one row, and `size` is a site's own."""
    rng = np.random.default_rng(seed)
    site = rng.permutation(np.r_[np.arange(n - 5) % 25, 25:30])
    site = rng.permutation(30)[site]
    blocks = [
        np.eye(30)[site][:, 1:],
        np.eye(5)[site % 5][:, 1:],
        np.eye(14)[rng.integers(14, size=n)],
        rng.normal(size=30)[site, None],
        rng.normal(size=(n, 1)),
    ]
    blocks = [blocks[i] for i in rng.permutation(5)]
    y = rng.normal(size=n)
    for block in blocks:
        y += block @ rng.normal(size=block.shape[1]) * (rng.random() < 0.7)
    ends = np.cumsum([block.shape[1] for block in blocks])
    return np.hstack(blocks), y, np.split(np.arange(ends[-1]), ends[:-1])


def groups_of(terms):
    return {f"t{i}": columns.tolist() for i, columns in enumerate(terms)}


def select(X, y, terms, **options):
    options |= {"feature_groups": groups_of(terms), "min_features_to_select": 0, "cv": 3}
    selector = SweepFeatureSelector(**options).fit(X, y)
    return frozenset(int(label[1:]) for label in selector.selected_terms_), selector.path_


@pytest.mark.usefixtures("small_panels")
@pytest.mark.parametrize("criterion", ["aic", "cv"])
@pytest.mark.parametrize("seed", range(4))
def test_greedy_searches_among_nested_factors_with_rare_levels(seed, criterion):
    X, y, terms = factors(seed)
    reference = Reference(X, y, None, terms, [], criterion)
    for method in ("forward", "backward", "stepwise"):
        chosen, path = select(X, y, terms, method=method, criterion=criterion)
        assert chosen == reference.auto(method), method
        assert_allclose([path["rss"][-1], path["rank"][-1]], reference.fit(chosen), 1e-12)
        if criterion == "cv":
            assert_allclose(1 - path["score"][-1], np.exp(reference.loss(chosen)), 1e-10)


@pytest.mark.usefixtures("small_panels")
@pytest.mark.parametrize("seed", range(3))
def test_best_subset_among_nested_factors(seed):
    X, y, terms = factors(seed)
    reference = Reference(X, y, None, terms, [], "aic")
    models = [model for size in range(6) for model in reference.subsets(size)]
    chosen, _ = select(X, y, terms, method="best_subset", criterion="aic")
    assert chosen == reference.first_best(models)


@pytest.mark.usefixtures("small_panels")
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_held_out_scores_are_those_of_refits(seed, is_sparse, monkeypatch):
    monkeypatch.setattr(Solution, "stays_sparse", lambda _, rows: is_sparse)
    X, y, terms = factors(seed)
    model = SweepOLSRegressorCV(feature_groups=groups_of(terms), min_features_to_select=1, cv=3)
    model.fit(sparse.csr_array(X) if is_sparse else X, y)
    whole = Reference(X, y, None, terms, [], "bic")
    scores = []
    for train, test in KFold(3).split(X):
        fold = Reference(X[train], y[train], None, terms, [], "bic")
        sizes = model.path_["n_features"]
        refits = [whole._refit(fold.to_size("forward", size), train) for size in sizes]
        errors = [y[test] - columns[test] @ fit.coef_ - fit.intercept_ for fit, columns in refits]
        scores.append(1 - np.mean(np.square(errors), axis=1) / y[test].var())
    assert_allclose(model.path_["score"], np.mean(scores, axis=0), 1e-10)


def test_a_factor_of_many_levels_at_the_usual_widths():
    rng = np.random.default_rng(0)
    site = rng.permutation(900) % 150
    X = np.c_[np.eye(150)[site], np.eye(15)[site % 15], rng.normal(size=(900, 2))]
    y = 3 * rng.normal(size=150)[site] + X[:, -1] + rng.normal(size=900)
    terms = np.split(np.arange(167), [150, 165, 166])
    reference = Reference(X, y, None, terms, [], "aic")
    for method in METHODS:
        chosen, path = select(X, y, terms, method=method, criterion="aic")
        assert chosen == reference.auto("stepwise" if method == "best_subset" else method)
        assert np.isclose(path["rss"], reference.fit(chosen)[0], rtol=1e-12).any()


@pytest.mark.parametrize("method", ["forward", "stepwise"])
@pytest.mark.parametrize("kind", ["noisy", "perfect", "nearly aliased", "few rows"])
def test_delaying_sweeps_changes_no_path(kind, method, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40 if kind == "few rows" else 120, 50))
    X[:, 45] = 3 * X[:, 2]  # a tie, which the first must win
    X[:, 46] = 1.0
    if kind == "nearly aliased":
        X[:, 30:40] = X[:, :10] + 1e-6 * rng.normal(size=(len(X), 10))
    y = X[:, :8] @ rng.normal(size=8) + (kind != "perfect") * rng.normal(size=len(X))
    paths = []
    for fewest in (1, 1000):
        monkeypatch.setattr(updates, "_FEWEST_COLUMNS", fewest)
        paths.append(SweepOLSRegressorCV(method=method, cv=3).fit(X, y).path_)
    assert_array_equal(paths[0]["support"], paths[1]["support"])
    for key in ("rss", "score"):
        assert_allclose(paths[0][key], paths[1][key], 1e-7)


def test_removing_nearly_dependent_columns_keeps_the_digits():
    rng = np.random.default_rng(0)
    X = np.c_[np.vander(rng.random(200), 11)[:, :-1], rng.normal(size=200)]
    y = X[:, -1] + rng.normal(size=200)
    terms = np.split(np.arange(11), [10])
    chosen, path = select(X, y, terms, method="backward")
    assert chosen == {1}
    assert_allclose(path["rss"][-1], Reference(X, y, None, terms, [], "bic").fit(chosen)[0], 1e-9)
