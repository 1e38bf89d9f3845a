"""Formulas on real tables, beside R's lm and step. `make_r_formulas.R` records R's answers."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from sweepreg import SweepFeatureSelector, SweepOLSRegressor, summary
from tests.datasets import r_table
from tests.helpers import agree

R = json.loads((Path(__file__).parents[1] / "reference" / "r_formulas.json").read_text())
RUNS = [search | run for search in R["searches"] for run in search["runs"]]


def table_of(r):
    return r_table(*r["table"].split("/")).rename(columns=r.get("rename", {}))


def fitted(r):
    table = table_of(r)
    weights = table[r["weights"]] if "weights" in r else None
    model = SweepOLSRegressor(formula=r["formula"], on_missing=r["on_missing"])
    model.fit(table, sample_weight=weights)
    return SimpleNamespace(
        r=r,
        table=table,
        model=model,
        kept=np.array([value is not None for value in r["coefficients"]]),
        summary=lambda **options: summary(model, table, sample_weight=weights, **options),
    )


def formula_of(r):
    return r["formula"]


@pytest.fixture(scope="module", params=R["fits"], ids=formula_of)
def case(request):
    return fitted(request.param)


def test_columns_and_terms_have_rs_order(case):
    assert list(case.model.coef_names_) == case.r["columns"]
    assert case.summary().anova().index.tolist() == [*case.r["terms"], "residual"]


def test_coefficients_and_their_errors(case):
    table = case.summary().coefficients
    if case.r["formula"] == "breaks ~ wool:tension":
        # R measures the cells from the last, and we from the baselines', with the same errors.
        assert table.aliased.tolist() == [False, True, *[False] * 5]
        intercept, *cells = np.nan_to_num(np.array(case.r["coefficients"], dtype=float))
        agree(table.estimate, [intercept + cells[0], *np.subtract(cells, cells[0])])
        agree(table.std_error.dropna(), case.r["std_errors"])
        return
    assert table.aliased.tolist() == (~case.kept).tolist()
    agree(table.estimate.where(case.kept), case.r["coefficients"])
    agree(table.std_error[case.kept], case.r["std_errors"])


def test_sequential_anova(case):
    table = case.summary().anova("sequential")
    # R leaves out the terms that are wholly aliased.
    table = table[table.df > 0]
    assert table.index.tolist() == [*case.r["anova_terms"], "residual"]
    agree(table[["df", "sum_sq", "f"]], case.r["anova"])


def test_statistics(case):
    statistics = case.summary().statistics
    assert statistics.df_resid == case.r["df_resid"]
    agree(statistics.r2, case.r["r2"])


def test_predictions_on_a_few_rows(case):
    # So few rows lack some levels, and would give other knots and scales.
    agree(case.model.predict(case.table.iloc[case.r["rows"]]), case.r["predictions"])


@pytest.mark.parametrize("r", [r for r in R["fits"] if "hc3_errors" in r], ids=formula_of)
def test_hc3(r):
    case = fitted(r)
    agree(case.summary(cov="HC3").coefficients.std_error[case.kept], r["hc3_errors"])


@pytest.mark.parametrize("r", [r for r in R["fits"] if "clusters" in r], ids=formula_of)
def test_clusters_by_column_name(r):
    case = fitted(r)
    report = case.summary(cov="cluster", clusters=r["clusters"])
    agree(report.coefficients.std_error[case.kept], r["cluster_errors"])


@pytest.mark.parametrize("r", RUNS, ids=lambda r: f"{r['table']}-{r['method']}-{r['criterion']}")
def test_searches_take_the_steps_of_step(r):
    options = {name: r[name] for name in ("formula", "on_missing", "method", "criterion")}
    selector = SweepFeatureSelector(min_features_to_select=0, **options).fit(table_of(r))
    path = selector.path_
    moves = zip(path["entered"][1:], path["left"][1:], strict=True)
    assert [f"+ {entered}" if entered else f"- {left}" for entered, left in moves] == r["steps"]
    assert list(selector.selected_terms_) == r["selected"]
    agree(path["rss"], r["rss"])
