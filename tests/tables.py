"""Simulated tables with factors, and their dummies written out the slow and obvious way."""

import re

import numpy as np
import pandas as pd


def simulated_table(seed=0, n=400):
    """Return a table with a rare level, an empty cell and a column far from zero."""
    rng = np.random.default_rng(seed)
    city = rng.choice(["Lyon", "Nice", "Oslo", "Paris"], n, p=[0.1, 0.25, 0.1, 0.55])
    city[rng.integers(n)] = "Rome"
    kind = rng.choice(["flat", "house", "loft"], n)
    empty_city, empty_kind = rng.choice(["Lyon", "Nice"]), rng.choice(["flat", "house"])
    kind[(city == empty_city) & (kind == empty_kind)] = "loft"
    table = pd.DataFrame(
        {
            "size": rng.uniform(20, 200, n),
            "city": city,
            "year": rng.integers(1950, 2020, n),
            "kind": kind,
            "rooms": rng.integers(1, 5, n),
        }
    )
    effects = pd.Series(rng.normal(size=5), np.unique(city) if len(set(city)) == 5 else None)
    signal = table["size"] / 50 + effects.reindex(city).fillna(0).to_numpy() + (kind == "loft")
    return table, (signal + rng.normal(size=n)).rename("price")


def dummies(table, names):
    """Build columns such as `city[Paris]:size` from their names alone."""

    def part(name):
        column, _, level = name.partition("[")
        return table[column].astype(str) == level[:-1] if level else table[column]

    columns = {name: np.prod([part(p) * 1.0 for p in name.split(":")], axis=0) for name in names}
    return pd.DataFrame(columns, index=table.index)


def baselines_last(explicit):
    """Put last the cells of the first levels, which go first where a term's cells are aliased."""
    first = ("city[Lyon]", "kind[flat]")
    terms = [re.sub(r"\[.*?\]", "", name) for name in explicit]
    counts = [sum(part in first for part in name.split(":")) for name in explicit]
    return explicit.iloc[:, np.lexsort((counts, [terms.index(term) for term in terms]))]


def assert_same_fit(model, expected, rtol=1e-9, is_reordered=False):
    assert sorted(model.coef_names_) == sorted(expected.coef_names_)
    order = pd.Index(expected.coef_names_).get_indexer(model.coef_names_)
    assert is_reordered or (order == np.arange(len(order))).all()
    coef, stderr = expected.coef_[..., order], expected.stderr_[..., order]
    assert model.aliased_mask_.tolist() == expected.aliased_mask_[order].tolist()
    assert model.df_resid_ == expected.df_resid_
    assert (np.abs(model.coef_ - coef) <= rtol * (np.nan_to_num(stderr) + np.abs(coef))).all()
    np.testing.assert_allclose(model.intercept_, expected.intercept_, rtol * 100)
    np.testing.assert_allclose(model.stderr_, stderr, rtol)
    np.testing.assert_allclose(model.rss_, expected.rss_, rtol)
