"""Every table beside R's lm, car and sandwich, and beside published results."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sweepreg import SweepOLSRegressor, influence, summary
from tests import datasets
from tests.helpers import agree

R = json.loads((Path(__file__).parents[1] / "reference" / "r_values.json").read_text())
DATA = pd.DataFrame(R["data"])
COVARIANCES = {
    **{name: {"cov": name} for name in ["classical", "HC0", "HC1", "HC2", "HC3"]},
    "firm": {"cov": "cluster", "clusters": DATA.firm},
    "both": {"cov": "cluster", "clusters": ["firm", "year"]},
    "HAC": {"cov": "HAC", "lags": 3},
}


def fitted(r, **encoding):
    encode = make_column_transformer(
        ("passthrough", r["terms"][:2]),
        (OneHotEncoder(**encoding), r["terms"][2:]),
        verbose_feature_names_out=False,
    )
    weights = DATA.w if r["weighted"] else None
    model = make_pipeline(encode, SweepOLSRegressor())
    model.fit(DATA, DATA.y, sweepolsregressor__sample_weight=weights)
    return SimpleNamespace(
        r=r,
        model=model,
        weights=weights,
        summary=lambda **o: summary(model, DATA, DATA.y, sample_weight=weights, level=0.9, **o),
    )


@pytest.fixture(scope="module", params=R["fits"])
def case(request):
    return fitted(R["fits"][request.param], drop="first")


def test_coefficients_and_statistics(case):
    report = case.summary()
    table = report.coefficients
    assert table.aliased.tolist() == case.r["aliased"]
    agree(table[~table.aliased].iloc[:, :6], case.r["coefficients"])
    agree(table.vif.dropna(), case.r["vif"])
    agree(report.statistics[list(case.r["statistics"])], list(case.r["statistics"].values()))


@pytest.mark.parametrize("drop", ["first", None])
def test_anova_whatever_the_coding(case, drop):
    coded = fitted(case.r, drop=drop)
    report = coded.summary()
    assert report.anova().index.tolist() == [*case.r["terms"], "residual"]
    agree(report.anova("sequential"), case.r["sequential"])
    agree(report.anova("drop_one")[:-1], case.r["drop_one"])
    robust = coded.summary(cov="HC3").anova("drop_one")
    agree(robust.sum_sq, report.anova("drop_one").sum_sq)
    agree(robust.f["shift"], case.r["shift_hc3"])
    agree(coded.summary(cov="HC3").anova().f["shift"], case.r["shift_hc3"])


@pytest.mark.parametrize("name", COVARIANCES)
def test_covariances_and_the_tests_that_follow_them(case, name):
    report = case.summary(**COVARIANCES[name])
    expected = np.array(case.r["covariances"][name])
    kept = ~np.array(case.r["aliased"])
    # Two-way clustering can give a negative variance, which R prints and we do not.
    negative = expected.diagonal() < 0
    expected[negative] = expected[:, negative] = np.nan
    agree(report.covariance.loc[kept, kept], expected)
    agree(report.coefficients.std_error[kept], expected.diagonal() ** 0.5)
    test = report.test([{"size": 1, "age": 2}, {"age": 1}], [0.1, -0.05])
    agree(test.f, case.r["f_tests"][name])
    assert test.df_resid == {"firm": 11, "both": 6}.get(name, report.statistics.df_resid)


@pytest.mark.parametrize("interval", ["confidence", "prediction"])
def test_intervals(case, interval):
    weights = None if case.weights is None else case.weights[:5]
    table = case.summary().predict(DATA[:5], interval, weights)
    agree(table[["prediction", "low", "high"]], case.r[interval])
    agree(table.std_error, case.r["se_fit"])


def test_influence(case):
    agree(influence(case.model, DATA, DATA.y, sample_weight=case.weights)[:20], case.r["influence"])


def errors(X, y, **options):
    return summary(SweepOLSRegressor().fit(X, y), X, y, **options).coefficients.std_error


def test_new_york_taxis_hc3():
    agree(errors(*datasets.taxis(), cov="HC3"), [0.17355396535, 0.02042881960, 0.07774627863])


@pytest.mark.parametrize(
    ("by", "published"),
    [("firm", [0.0670, 0.0506]), ("year", [0.0234, 0.0334]), (["firm", "year"], [0.0651, 0.0536])],
)
def test_petersens_clusters(by, published):
    table = datasets.r_table("sandwich", "PetersenCL")
    found = errors(table[["x"]], table.y, cov="cluster", clusters=table[by].to_numpy())
    assert_allclose(found, published, atol=5e-5)


def test_newey_west_on_investment():
    table = datasets.r_table("sandwich", "Investment").dropna()
    found = errors(table[["RealGNP", "RealInt"]], table.RealInv, cov="HAC", lags=4) ** 2
    assert_allclose(found, [359.4170681, 0.0002805888, 11.171472998], 2e-7)


def test_hc0_on_public_schools():
    table = datasets.r_table("sandwich", "PublicSchools").dropna()
    found = errors(np.c_[table.Income / 1e4] ** [1, 2], table.Expenditure, cov="HC0")
    assert_allclose(found, [460.8917, 1243.0430, 829.9927], atol=5e-5)


def test_ames():
    X, y = datasets.ames()
    model = make_pipeline(datasets.encoder(), SweepOLSRegressor()).fit(X, y)
    report = summary(model)
    assert report.aliases.kind.value_counts().to_dict() == {"intrinsic": 40, "extrinsic": 4}
    assert report.aliases.equation["Garage_Cond_No_Garage"].endswith("= Garage_Finish_No_Garage")
    table = report.anova("drop_one")
    assert (len(table), table.df["Bldg_Type"], table.p_value["Bldg_Type"].round(4)) == (
        74,
        3,
        0.0175,
    )
    assert (table.df["Heating"], table.df["Heating_QC"]) == (5, 4)
    assert (influence(model, X, y).leverage == 1).sum() == 22
    assert max(map(len, str(report).splitlines())) <= 80
