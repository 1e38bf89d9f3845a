"""Figures that would mislead a reader are NaN or refused, and the page says what was fitted."""

import maketables
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sweepreg import SweepFeatureSelector, SweepOLSRegressor, SweepOLSRegressorCV, summary
from tests.datasets import r_table
from tests.problems import seeded_uniform
from tests.tables import dummies, simulated_table

ignore_lone = pytest.mark.filterwarnings("ignore:.*rest on one cluster")


def test_one_treated_cluster():
    cluster = np.repeat(np.arange(30), 10)
    X = pd.DataFrame({"treated": cluster == 0})
    y = 2 * seeded_uniform(30, 114)[cluster] + seeded_uniform(300, 115)
    with pytest.warns(UserWarning, match="1 coefficient.*rest on one cluster"):
        report = SweepOLSRegressor().fit(X, y).summary(X, y, cov="cluster", clusters=cluster)
    assert report.coefficients.p_value.isna().tolist() == [False, True]
    assert any("rest on one cluster" in note for note in report.notes)
    assert "unaffected" not in repr(report)


def lost_without_a_cluster(X, clusters):
    """Tell which columns follow from the others once some cluster is left out."""
    lost = np.zeros(X.shape[1], dtype=bool)
    for cluster in np.unique(clusters):
        _, values, axes = np.linalg.svd(X[clusters != cluster], full_matrices=False)
        lost |= (np.abs(axes[values < 1e-9 * values[0]]) > 1e-7).any(axis=0)
    return lost


@ignore_lone
@pytest.mark.parametrize(
    "formula",
    [
        "size + city",
        "size * kind + C(lot)",
        "size * C(lot) + kind",
        "kind + C(plot) + size",
        "size",
    ],
)
@pytest.mark.parametrize("n_clusters", [2, 5, 12, 60])
@pytest.mark.parametrize("n", [600, 6000])
def test_what_rests_on_one_cluster_is_what_leaving_it_out_loses(formula, n_clusters, n):
    X, y = simulated_table(n_clusters, n)
    rng = np.random.default_rng(0)
    clusters = rng.integers(n_clusters, size=n)
    # The first lot and some plots lie within a cluster, and others span two or more.
    X["lot"] = np.where(clusters == 0, 0, 1 + clusters // 2 % 6)
    X["plot"] = np.where(clusters == 1, rng.integers(85, size=n), rng.integers(80, size=n))
    w = rng.uniform(0.5, 2, n)
    model = SweepOLSRegressor(formula=formula).fit(X, y, w)
    report = model.summary(X, y, sample_weight=w, cov="cluster", clusters=clusters)
    explicit = np.c_[np.ones(n), dummies(X, model.coef_names_)]
    expected = lost_without_a_cluster(explicit / np.linalg.norm(explicit, axis=0), clusters)
    assert report.coefficients.std_error.isna().tolist() == expected.tolist()


@ignore_lone
@pytest.mark.parametrize("treated", [[3], range(1, 20), [3, 7], range(10)])
@pytest.mark.parametrize("factors", ["| state + year", "+ C(state) + C(year)"])
def test_a_difference_in_differences_needs_two_clusters_on_each_side(treated, factors):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"state": np.arange(20).repeat(8), "year": np.tile(np.arange(8), 20)})
    table["policy"] = table.state.isin(treated) & (table.year > 3)
    table[["x", "y"]] = rng.normal(size=(160, 2))
    model = SweepOLSRegressor(formula=f"y ~ policy + x {factors}").fit(table)
    for clusters in ("state", ["year", "state"]):
        report = model.summary(table, cov="cluster", clusters=clusters)
        errors = report.coefficients.std_error
        assert np.isfinite(errors["x"])
        if len(treated) in (1, 19):
            assert np.isnan(errors["policy"])
            assert any("rest on one cluster" in note for note in report.notes)
        elif clusters == "state":
            assert np.isfinite(errors["policy"])


@ignore_lone
def test_one_treated_cluster_that_holds_most_of_the_weight():
    table = pd.DataFrame({"state": np.arange(20).repeat(8), "year": np.tile(np.arange(8), 20)})
    table["policy"] = (table.state == 3) & (table.year > 3)
    table["y"] = np.random.default_rng(0).normal(size=160)
    w = np.where(table.state == 3, 100.0, 1.0)
    model = SweepOLSRegressor(formula="y ~ policy | state + year").fit(table, sample_weight=w)
    report = model.summary(table, sample_weight=w, cov="cluster", clusters="state")
    assert np.isnan(report.coefficients.std_error["policy"])
    assert report.__maketables_stat__("n_clusters") == 20


def test_dated_rows_out_of_order_are_refused():
    x, y = (np.convolve(seeded_uniform(131, seed), np.ones(12), "valid") for seed in (122, 123))
    rows = pd.DataFrame({"x": x, "y": y}, pd.date_range("2010-01-01", periods=120, freq="MS"))
    shuffled = rows.iloc[np.argsort(seeded_uniform(120, 124), kind="stable")]
    model = SweepOLSRegressor(formula="y ~ x").fit(shuffled)
    for table in (shuffled, shuffled.to_period("M")):
        with pytest.raises(ValueError, match=r"time order.*Sort"):
            model.summary(table, cov="HAC", lags=12)
    for table in (rows, rows[::-1]):
        errors = model.summary(table, cov="HAC", lags=12).coefficients.std_error
        assert errors["x"] == pytest.approx(0.1477624, abs=1e-7)


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize("handle_unknown", ["ignore", "warn", "infrequent_if_exist"])
def test_a_new_level_is_estimable_only_if_the_encoder_makes_it_infrequent(handle_unknown):
    X = pd.DataFrame({"city": [*"ab" * 9, "c", "d"], "lot": np.arange(20) % 3})
    step = OneHotEncoder(drop="first", min_frequency=3, handle_unknown=handle_unknown)
    pipeline = make_pipeline(step, SweepOLSRegressor()).fit(X, seeded_uniform(20, 1))
    table = summary(pipeline).predict(pd.DataFrame({"city": ["c", "z"], "lot": 1}))
    assert table.estimable.tolist() == [True, table.prediction[0] == table.prediction[1]]


@pytest.mark.parametrize("nested", [False, True])
def test_a_level_that_an_encoder_never_saw_has_no_interval(nested):
    level = np.arange(30) % 3
    X = pd.DataFrame({"city": np.array(["a", "b", "c"])[level]})
    step = OneHotEncoder(drop="first", handle_unknown="ignore")
    if nested:
        step = make_column_transformer(
            (make_pipeline(SimpleImputer(strategy="constant"), step), ["city"])
        )
    pipeline = make_pipeline(step, SweepOLSRegressor())
    pipeline.fit(X, 100.0 * (level + 1) + seeded_uniform(30, 133))
    with pytest.warns(UserWarning, match="unknown categories"):
        table = summary(pipeline).predict(pd.DataFrame({"city": ["a", "z"]}))
    assert table.prediction[0] == pytest.approx(99.90127, abs=1e-5)
    assert table.estimable.tolist() == [True, False]
    assert table.low.isna().tolist() == [False, True]


def test_a_level_made_of_missing_values_gets_a_note():
    X, y = simulated_table()
    X = X[["city", "kind"]].assign(kind=X.kind.where(X.rooms > 1))
    report = summary(make_pipeline(OneHotEncoder(drop="first"), SweepOLSRegressor()).fit(X, y))
    assert any("level of the missing values in kind," in note for note in report.notes)
    assert report.predict(X).estimable.all()


@pytest.mark.parametrize("search", [SweepFeatureSelector(criterion="cv"), SweepOLSRegressorCV()])
def test_folds_with_a_constant_target_are_named(search):
    X = seeded_uniform(400, 134).reshape(50, 8)
    y = np.round(2 + X[:, 2] + X[:, 5] + seeded_uniform(50, 135) / 4)
    order = np.argsort(y, kind="stable")
    with pytest.warns(UserWarning, match=r"constant in test fold\(s\) \d, \d of 5.*shuffle=True"):
        search.fit(X[order], y[order])


def test_the_page_says_what_was_fitted():
    X, y = simulated_table()
    X = X.assign(size=X["size"].mask(X.index < 3), city=X.city.replace("Rome", "Nice"))
    model = SweepOLSRegressor(formula="size + C(city, base='Paris') + kind", on_missing="drop")
    model.fit(X, y, X.rooms)
    report = model.summary(X, y, sample_weight=X.rooms, cov="cluster", clusters="year:kind")
    n_clusters = X[3:].groupby(["year", "kind"]).ngroups
    for line in (
        "Response: price",
        "Weights: rooms (precision)",
        f"Clusters: year:kind ({n_clusters})",
        "Baselines: city[Paris], kind[flat]",
        "Dropped: 3 row(s) with missing values",
    ):
        assert line in repr(report).splitlines()
        assert line in report._repr_html_()


def test_a_factor_of_many_levels_is_one_row():
    table = r_table("wooldridge", "wagepan")
    encode = make_column_transformer((OneHotEncoder(), ["nr"]), ("passthrough", ["union"]))
    for model in (
        SweepOLSRegressor(formula="C(nr) + union"),
        make_pipeline(encode, SweepOLSRegressor()),
    ):
        report = summary(model.fit(table, table.lwage))
        lines = repr(report).splitlines()
        f = report.anova("drop_one").f["nr"]
        assert ["nr", "544", "df", "F", f"{f:.2f}", "<1e-99"] in [line.split() for line in lines]
        assert any("union " in line for line in lines)
        assert len(lines) < 30
        assert report._repr_html_().count("<tr") == 4


def test_what_is_not_identified_is_marked_when_exported():
    X, y = simulated_table()
    report = SweepOLSRegressor().fit(X[["size", "year"]].assign(twice=2 * X["size"]), y).summary()
    assert report.coefficients.identified.tolist() == [True, False, True, False]
    table = report.__maketables_coef_table__
    assert table.index.tolist() == ["Intercept", "size", "year"]
    assert table.p.isna().tolist() == [False, True, False]


def test_summaries_go_into_a_papers_table(tmp_path):
    table = r_table("wooldridge", "wagepan")
    reports = [
        SweepOLSRegressor(formula=formula).fit(table).summary(table, cov="cluster", clusters="nr")
        for formula in ("lwage ~ union + married", "lwage ~ union + married | nr + year")
    ]
    assert_allclose(reports[1].__maketables_coef_table__.se, [0.02306033191, 0.02133740083])
    paper = maketables.ETable(reports, model_stats=["N", "r2", "r2_within", "se_type"])
    for text in (paper.make(type="tex"), paper.make(type="gt").as_raw_html()):
        for part in ("lwage", "union", "0.083", "(0.023)", "4,360", "0.008", "by: nr", "year"):
            assert part in text
    paper.save(type="docx", file_name=str(tmp_path / "table.docx"), show=False)
    assert (tmp_path / "table.docx").stat().st_size
