"""An interaction is never in without its margins, and each search still equals the slow one."""

import itertools
from functools import reduce

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold, cross_val_score

from sweepreg import SweepFeatureSelector, SweepOLSRegressor, SweepOLSRegressorCV
from sweepreg._selection import METHODS, folds
from tests.selection.slow import Reference

pytestmark = pytest.mark.filterwarnings("ignore:Only .* terms asked for")

CRITERIA = ["bic", "aic", "cp", "adj_r2", "pvalue", "cv"]


def variables(rng, n=90):
    """Regions are nested in sites, and `gap` and `twin` are aliased with `u` and `v`."""
    site = rng.permutation(n) % 4
    u, v, w = rng.normal(size=(3, n))
    factors = {
        "site": np.array(list("abcd"))[site],
        "region": np.where(site < 2, "north", "south"),
        "shift": np.array(["day", "late", "night"])[rng.permutation(n) % 3],
    }
    return pd.DataFrame(factors | {"u": u, "v": v, "w": w, "gap": u - v, "twin": 2 * u})


def columns_of(table, term):
    def product(left, right):
        return (right[:, :, None] * left[:, None]).reshape(len(table), -1)

    coded = [pd.get_dummies(table[[name]], drop_first=True).to_numpy(float) for name in term]
    return reduce(product, coded)


def draw_terms(rng, table):
    names = rng.permutation(table.columns)[:4].tolist()
    terms = [(name,) for name in names]
    for order in (2, 3):
        for term in itertools.combinations(names, order):
            if set(itertools.combinations(term, order - 1)) <= set(terms) and rng.random() < 0.6:
                terms.append(term)
    return terms


def setting(seed, criterion):
    rng = np.random.default_rng(seed)
    table = variables(rng)
    terms = draw_terms(rng, table)
    labels = [":".join(term) for term in terms]
    blocks = [columns_of(table, term) for term in terms]
    y = rng.normal(size=len(table))
    for block in blocks:
        y += block @ rng.normal(size=block.shape[1]) * (rng.random() < 0.5)
    X = np.hstack(blocks)
    ends = np.cumsum([block.shape[1] for block in blocks])
    columns = np.split(np.arange(X.shape[1]), ends[:-1])
    margins = [{j for j, other in enumerate(terms) if set(other) < set(term)} for term in terms]
    fixed = [4] if seed % 5 == 0 and len(terms) > 4 else []
    reference = Reference(X, y, None, columns, fixed, criterion, margins=margins)

    def select(method, size="auto"):
        selector = SweepFeatureSelector(
            formula=" + ".join(labels),
            method=method,
            criterion=criterion,
            n_features_to_select=size,
            min_features_to_select=0,
            fixed_features=[labels[t] for t in fixed],
            cv=3,
        )
        return frozenset(map(labels.index, selector.fit(table, y).selected_terms_))

    return reference, select


def check_greedy_searches(reference, select):
    for method in ("forward", "backward", "stepwise"):
        assert select(method) == reference.auto(method), method
        for size in (3, 5, 7):
            assert select(method, size) == reference.to_size(method, size), (method, size)


@pytest.mark.parametrize("seed", range(36))
def test_greedy_searches(seed):
    check_greedy_searches(*setting(seed, CRITERIA[seed % 6]))


@pytest.mark.parametrize("seed", range(3))
def test_greedy_searches_on_batches_of_folds(seed, monkeypatch):
    monkeypatch.setattr(folds, "_BATCH_CELLS", 1)
    monkeypatch.setattr(folds, "_SMALLEST_BATCH", 2)
    check_greedy_searches(*setting(seed, "cv"))


@pytest.mark.parametrize("seed", range(24))
def test_best_subset(seed):
    reference, select = setting(seed, CRITERIA[seed % 4])
    sizes = range(len(reference.fixed), len(reference.all) + 1)
    by_size = [models for size in sizes if (models := list(reference.subsets(size)))]
    assert select("best_subset") == reference.first_best(list(itertools.chain(*by_size)))
    for models in by_size[1:]:
        assert select("best_subset", len(models[0])) == reference.first_best(models)


@pytest.mark.parametrize("seed", range(3))
def test_best_subset_among_eight_variables_and_their_products(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(200, 8)), columns=list("abcdefgh"))
    y = table.a + table.b * table.c + 0.3 * table.d * table.e + rng.normal(size=200)

    def hierarchical(size):
        for count in range(2, size + 1):
            for names in itertools.combinations(table, count):
                pairs = map(":".join, itertools.combinations(names, 2))
                yield from (names + some for some in itertools.combinations(pairs, size - count))

    def rss(terms):
        columns = [np.prod([arrays[name] for name in term.split(":")], axis=0) for term in terms]
        return np.linalg.lstsq(np.column_stack([np.ones(200), *columns]), y.to_numpy())[1][0]

    arrays = {name: column.to_numpy() for name, column in table.items()}
    options = {"formula": f"({' + '.join(table)})**2", "method": "best_subset"}
    selector = SweepFeatureSelector(n_features_to_select=6, **options).fit(table, y)
    assert tuple(selector.selected_terms_) == min(hierarchical(6), key=rss)
    # Every size in every fold is proved on a twentieth of the usual budget.
    model = SweepOLSRegressorCV(max_nodes=1_000_000, cv=3, **options).fit(table, y)
    assert model.path_["proved"].all()


@pytest.mark.parametrize("method", METHODS)
def test_a_margin_that_adds_no_rank_stays_for_its_interaction(method):
    rng = np.random.default_rng(0)
    table = variables(rng)
    slopes = np.where(table.region == "north", 1, 3)
    y = table.site.map({"a": 0, "b": 9, "c": 1, "d": 8}) + slopes * table.u + rng.normal(size=90)
    selector = SweepFeatureSelector(formula="site + region * u + w", method=method).fit(table, y)
    assert list(selector.selected_terms_) == ["site", "region", "u", "region:u"]


@pytest.mark.parametrize("method", METHODS)
def test_a_fixed_interaction_fixes_its_margins(method):
    rng = np.random.default_rng(0)
    table = variables(rng)
    y = table.w + rng.normal(size=90)
    selector = SweepFeatureSelector(formula="u * v + w", method=method, fixed_features=["u:v"])
    assert list(selector.fit(table, y).selected_terms_) == ["u", "v", "w", "u:v"]
    with pytest.raises(ValueError, match="at least 3"):
        selector.set_params(n_features_to_select=2).fit(table, y)


@pytest.mark.parametrize("method", METHODS)
def test_the_cv_regressor_keeps_the_margins_in_every_fold(method):
    rng = np.random.default_rng(1)
    table = variables(rng)
    y = (2 * table.u * table.v + table.w * (table["shift"] == "day")).to_numpy()
    y = y + rng.normal(size=90)
    options = {"formula": "u * v + shift * w", "method": method}
    model = SweepOLSRegressorCV(min_features_to_select=1, cv=3, **options).fit(table, y)

    def held_out_score(size, train, test):
        selector = SweepFeatureSelector(n_features_to_select=size, **options)
        terms = selector.fit(table.iloc[train], y[train]).selected_terms_
        refit = SweepOLSRegressor(formula=" + ".join(terms))
        return cross_val_score(refit, table, y, cv=[(train, test)])

    splits = list(KFold(3).split(table))
    expected = [np.mean([held_out_score(size, *s) for s in splits]) for size in range(1, 7)]
    assert_allclose(model.path_["score"], expected)


def test_a_floating_search_reaches_a_size_whose_last_term_makes_another_redundant():
    rng = np.random.default_rng(0)
    table = variables(rng)
    y = table.site.map({"a": 0, "b": 0.5, "c": 9, "d": 9}) + rng.normal(size=90)
    selector = SweepFeatureSelector(formula="region + site", n_features_to_select=2).fit(table, y)
    assert "site" in selector.selected_terms_
