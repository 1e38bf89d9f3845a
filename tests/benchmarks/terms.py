"""Formulas and questions about terms, on simulated tables, beside statsmodels and pyfixest."""

import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import polars as pl
import pyarrow as pa
import pyfixest
import statsmodels.formula.api as smf
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.multicomp import pairwise_tukeyhsd

from sweepreg import SweepOLSRegressor
from sweepreg._formula.parsing import parse_formula
from tests.benchmarks.timing import compare, header

FORMULA = "y ~ a * b + a:x + bs(x, df=5) + np.log(z)"
ABSORBING = "y ~ x + z | unit + b"


def simulated(n):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=n), "z": rng.uniform(1, 9, n)})
    table["a"] = rng.choice(list("pqrstuv"), n)
    table["b"] = rng.choice(["low", "mid", "high"], n)
    table["unit"] = rng.integers(n // 7, size=n)
    table["y"] = table.x + (table.a == "p") + rng.normal(size=n)
    return table


def terms():
    for n in (350, 170_000):
        header(f"Formulas and terms, {n:,} rows", "task", "time", "peer", "times faster")
        with warnings.catch_warnings(action="ignore"):
            one_size(simulated(n))
    full_factorial()


def full_factorial():
    header("A full factorial of ten columns, 2,000 rows", "task", "time", "peer", "times faster")
    names = tuple("abcdefghij")
    formula = f"y ~ ({' + '.join(names)})**10"
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 11)), columns=[*names, "y"])
    compare(
        "expanding its 1,023 terms",
        lambda: parse_formula.__wrapped__(formula, tuple(table)),
        "patsy",
        lambda: patsy.ModelDesc.from_formula(formula),
    )
    compare(
        "`fit`",
        lambda: SweepOLSRegressor(formula=formula).fit(table).pvalues_,
        "statsmodels",
        lambda: smf.ols(formula, table).fit().pvalues,
    )


def one_size(table):
    def against(label, ours, peer):
        compare(label, ours, "statsmodels", peer)

    def fit(data, formula=FORMULA):
        return SweepOLSRegressor(formula=formula).fit(data)

    def peer_fit(data=table, formula=FORMULA):
        return smf.ols(formula, data).fit()

    frames = {"pandas": table, "Polars": pl.from_pandas(table), "Arrow": pa.table(table)}
    frames["Dask"] = dd.from_pandas(table, npartitions=2)
    for name, frame in frames.items():
        against(f"`fit`, {name}", lambda f=frame: fit(f).pvalues_, lambda: peer_fit().pvalues)
    model, peer = fit(table), peer_fit()
    against("`predict`", lambda: model.predict(table), lambda: peer.predict(table))
    against("printing", lambda: repr(model.summary()), lambda: str(peer.summary()))
    model, peer = fit(table, "y ~ a * b + x"), peer_fit(table, "y ~ a * b + x")
    against("type II", lambda: model.summary().anova("drop_one"), lambda: anova_lm(peer, typ=2))
    against("type III", lambda: model.summary().anova("marginal"), lambda: anova_lm(peer, typ=3))
    against("a hypothesis", lambda: model.summary().test("x = 1"), lambda: peer.f_test("x = 1"))
    against(
        "`fit` and Tukey's pairs",
        lambda: fit(table, "y ~ a").summary().pairs("a"),
        lambda: pairwise_tukeyhsd(table.y, table.a),
    )
    model, peer = fit(table, ABSORBING), pyfixest.feols(ABSORBING, table)
    compare(
        "`fit`, absorbing",
        lambda: fit(table, ABSORBING).pvalues_,
        "pyfixest",
        lambda: pyfixest.feols(ABSORBING, table),
    )
    compare("its `predict`", lambda: model.predict(table), "pyfixest", lambda: peer.predict(table))
