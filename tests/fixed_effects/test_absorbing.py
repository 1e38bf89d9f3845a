import json
import pickle
import tracemalloc
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold

from sweepreg import (
    DiagnosticsDisplay,
    NotEstimableWarning,
    SweepFeatureSelector,
    SweepOLSRegressor,
    influence,
)
from tests.datasets import r_table
from tests.tables import assert_same_fit

FIXEST = json.loads((Path(__file__).parents[1] / "reference" / "fixest_values.json").read_text())
FACTORS = [
    ["firm"],
    ["year", "firm"],
    ["firm", "shift"],
    ["industry", "firm"],
    ["firm", "year", "region"],
    ["firm", "year", "age"],
    ["industry:year", "firm"],
    ["region", "industry", "shift", "year"],
]


def panel(seed=0, n=600, n_firms=70):
    """Return simulated rows with singletons, and nested, disconnected and dependent factors."""
    rng = np.random.default_rng(seed)
    firm = (n_firms * rng.random(n) ** 0.5).astype(int)
    year = rng.integers(2000, 2008, n)
    table = pd.DataFrame(
        {
            "firm": firm,
            "year": year,
            "industry": np.array(list("ABCDE"))[firm % 5],
            "region": rng.integers(9, size=n),
            "shift": rng.integers(3, size=n) + 3 * (firm % 2),
            "age": year - 1990 - firm % 4,
            "a": rng.normal(size=n) + firm / 10,
            "b": 1e3 + rng.normal(size=n) + year / 3,
            "grade": rng.choice(["high", "low", "mid"], n),
            "w": rng.uniform(0.2, 3, n),
        }
    )
    noise = rng.normal(size=n) * (1 + table.a.abs() / 5)
    table["y"] = table.a - table.b + np.sin(firm) + (table.grade == "low") + noise
    return table


def with_dummies(table, factors, features, **options):
    """Return the table with each factor as one column, and a model that has those first."""
    columns = {f: table[f.split(":")].astype(str).agg(":".join, axis=1) for f in factors}
    explicit = table.assign(**{name: own.astype("category") for name, own in columns.items()})
    formula = " + ".join([*(f"`{name}`" for name in factors), features])
    return explicit, SweepOLSRegressor(formula=f"y ~ {formula}", **options)


@pytest.mark.parametrize("factors", FACTORS)
@pytest.mark.parametrize("weights", [None, "precision", "frequency"])
@pytest.mark.filterwarnings("ignore:.*leverage 1")
def test_the_result_is_that_of_the_fit_with_dummies(factors, weights):
    table = panel()
    w = {"precision": table.w * (table.index % 50 > 0), "frequency": table.w.round()}.get(weights)
    options = {"weight_type": weights or "precision"}
    model = SweepOLSRegressor(formula="y ~ a + b + grade", absorb=factors, **options)
    model.fit(table, sample_weight=w)
    explicit, expected = with_dummies(table, factors, "a + b + grade", **options)
    expected.fit(explicit, sample_weight=w)
    assert model.df_resid_ == expected.df_resid_
    assert_allclose(model.coef_, expected.coef_[-4:], 1e-10)
    assert_allclose(model.stderr_, expected.stderr_[-4:], 1e-10)

    for cov in ({"cov": name} for name in ("HC0", "HC1", "HC2", "HC3")):
        ours = model.summary(table, sample_weight=w, **cov).coefficients
        theirs = expected.summary(explicit, sample_weight=w, **cov).coefficients
        assert_allclose(ours[["std_error", "p_value"]], theirs[["std_error", "p_value"]][-4:], 1e-9)
    report = model.summary()
    plain = expected.summary()
    shared = plain.statistics.index.drop("condition_number")
    assert_allclose(report.statistics[shared], plain.statistics[shared], 1e-9)
    for kind in ("sequential", "drop_one"):
        pd.testing.assert_frame_equal(report.anova(kind), plain.anova(kind), rtol=1e-8, atol=1e-9)

    counted = np.ones(len(table), bool) if w is None else w > 0
    assert_allclose(model.predict(table[counted]), expected.predict(explicit[counted]), 1e-11)
    pd.testing.assert_frame_equal(
        influence(model, table, sample_weight=w)[counted],
        influence(expected, explicit, sample_weight=w)[counted],
        rtol=1e-8,
        atol=1e-9,
    )
    shuffled = table.assign(firm=table.firm.to_numpy()[::-1], a=table.a + 1)
    new = with_dummies(shuffled, factors, "a")[0]
    ours = report.predict(shuffled, sample_weight=2)
    theirs = plain.predict(new, sample_weight=2)
    assert ours.estimable.equals(theirs.estimable)
    pd.testing.assert_frame_equal(ours[ours.estimable], theirs[ours.estimable], rtol=1e-10)
    assert ours.low[~ours.estimable].isna().all()


@pytest.mark.parametrize("n_firms", [2000, 12])
def test_large_sparse_and_dense_cross_tables(n_firms):
    rng = np.random.default_rng(0)
    table = panel(0, 30_000, n_firms).assign(region=rng.integers(300, size=30_000))
    model = SweepOLSRegressor(formula="y ~ a + b | firm + region + year").fit(table, None, table.w)
    formula = "y ~ C(firm) + C(region) + C(year) + a + b"
    expected = SweepOLSRegressor(formula=formula).fit(table, None, table.w)
    assert model.df_resid_ == expected.df_resid_
    assert_allclose(model.coef_, expected.coef_[-2:], 1e-10)
    leverages = [influence(m, table, sample_weight=table.w).leverage for m in (model, expected)]
    assert_allclose(*leverages, 1e-9)


def test_few_movers_in_a_long_chain():
    """Each firm is tied to the next by one worker, where iterating stops at a few digits."""
    rng = np.random.default_rng(0)
    worker = np.arange(2400).repeat(5)
    firm = worker // 4
    firm[19:-1:20] += 1
    x = rng.normal(size=len(worker)) + firm
    table = pd.DataFrame({"worker": worker, "firm": firm, "x": x, "tier": firm**0.5})
    table["y"] = x + 100 * np.sin(firm) + rng.normal(size=len(x))
    model = SweepOLSRegressor(formula="y ~ x + tier | worker + firm").fit(table)
    expected = SweepOLSRegressor(formula="y ~ C(worker) + C(firm) + x").fit(table)
    assert model.df_resid_ == len(table) - 2400 - 599 - 1
    assert model.aliased_features_.tolist() == ["tier"]
    assert_allclose(model.coef_[0], expected.coef_[-1], 1e-11)
    assert_allclose(model.predict(table), expected.predict(table), atol=1e-8)


def test_a_link_of_tiny_weight_still_counts():
    table = pd.DataFrame(
        {"g": [0, 0, 0, 1, 1, 1, 2, 2, 2] * 2, "h": [0, 1, 1, 2, 3, 2, 3, 2, 2] * 2}
    )
    table.loc[0, "h"] = 2
    table = table.assign(x=np.sin(np.arange(18)), y=np.cos(np.arange(18) ** 2))
    model = SweepOLSRegressor(formula="y ~ x | g + h")
    weights = np.where(table.index == 0, 1e-9, 1e3)
    assert clone(model).fit(table, None, weights).df_resid_ == model.fit(table).df_resid_


@pytest.mark.parametrize("case", FIXEST["cases"], ids=lambda c: f"{c['formula']} {c['clusters']}")
def test_clustered_errors_equal_fixests(case):
    table = pd.DataFrame(FIXEST["data"])
    w = table.w if case["weighted"] else None
    model = SweepOLSRegressor(formula=case["formula"]).fit(table, sample_weight=w)
    report = model.summary(table, sample_weight=w, cov="cluster", clusters=case["clusters"])
    for name in ("estimate", "std_error", "p_value"):
        assert_allclose(report.coefficients[name], case[name], 1e-7)


def test_published_results_on_wagepan():
    table = r_table("wooldridge", "wagepan")
    X = table[["union", "married", "nr", "year"]]
    model = SweepOLSRegressor(absorb=["nr", "year"]).fit(X, table.lwage)
    assert_allclose(model.coef_, [0.08336967861, 0.05833719185], 1e-9)
    assert_allclose(model.stderr_, [0.01943930701, 0.01836884973], 1e-9)
    report = model.summary(X, table.lwage, cov="cluster", clusters="nr")
    assert_allclose(report.coefficients.std_error, [0.02306033191, 0.02133740083], 1e-9)
    assert_allclose(report.statistics.within_r2, 0.007634520018, 1e-9)
    assert "Absorbed: nr (545 levels), year (8 levels)" in repr(report)
    assert "Within R^2        0.0076" in repr(report)
    assert "nr (545 levels)" in report._repr_html_()
    ends = table.year.isin([1980, 1987])
    model.fit(X[ends], table.lwage[ends])
    report = model.summary(X[ends], table.lwage[ends], cov="cluster", clusters="nr")
    assert_allclose(report.coefficients.std_error, [0.05477539678, 0.04407447014], 1e-9)


def test_an_ordinary_factor_nested_in_the_clusters_gets_a_note():
    table = panel().query("firm > 20")
    model = SweepOLSRegressor(formula="y ~ a + C(firm) + C(year)").fit(table)
    notes = model.summary(table, cov="cluster", clusters="industry").notes
    assert [note for note in notes if "absorb" in note] == [
        "firm is nested in the clusters, and its levels count in the small-sample correction. "
        "fixest leaves them out: for that convention, pass absorb=['firm']."
    ]


@pytest.mark.parametrize("options", [{}, {"tol": 0}])
@pytest.mark.parametrize("streamed", [False, True])
def test_features_that_the_factors_explain_are_aliased(options, streamed):
    table = panel()
    table = table.assign(
        size=1e6 + np.sqrt(table.firm), both=np.log(table.age), twice=2 * table.a + 3, one=1.0
    ).assign(both=table.firm / 7 + np.log(table.year), mixed=table.a + np.cos(table.year))
    formula = "y ~ size + a + both + twice + mixed + one + b | firm + year"
    model = SweepOLSRegressor(formula=formula, **options)
    for part in np.array_split(table.index, 3 if streamed else 1):
        (model.partial_fit if streamed else model.fit)(table.loc[part])
    report = model.summary()
    assert report.aliases.equation.tolist() == [
        "size is constant within firm",
        "both = effects of firm and year",
        "twice = 2*a + 3",
        "mixed = a + effects of year",
        "one = 1",
    ]
    assert "  both = effects of firm and year" in repr(report).splitlines()
    assert "constant within firm" in repr(report)
    assert report.identified["b"]
    expected = SweepOLSRegressor(formula="y ~ a + b | firm + year").fit(table)
    assert_allclose(model.coef_[[1, -1]], expected.coef_, 1e-10)
    assert model.is_estimable(table).all()
    assert not model.is_estimable(table.assign(size=table["size"] + 0.1)).any()


def test_perfect_fits():
    table = panel()
    model = SweepOLSRegressor(formula="a + b | firm + year")
    model.fit(table, 2 * table.a + np.sqrt(table.firm) + table.year / 7)
    assert (model.rss_, model.coef_[1], model.r2_) == (0, 0, 1)
    model.fit(table, np.sqrt(table.firm) + table.year / 7)
    assert model.coef_.tolist() == [0, 0]
    assert np.isnan(model.summary().statistics.within_r2)


def test_effects_and_unseen_levels():
    table = panel()
    model = SweepOLSRegressor(formula="y ~ a | firm + industry:year").fit(table, None, table.w)
    effects = model.absorbed_effects_
    assert effects["industry:year"].index.names == ["industry", "year"]
    by_firm = effects["firm"][table.firm].to_numpy()
    by_cell = effects["industry:year"][pd.MultiIndex.from_frame(table[["industry", "year"]])]
    rest = model.intercept_ + model.coef_[0] * table.a + by_cell.to_numpy()
    assert_allclose(model.predict(table), rest + by_firm)
    assert_allclose([table.w @ by_firm, table.w @ by_cell.to_numpy()], 0, atol=1e-8)
    with pytest.warns(NotEstimableWarning, match="level"):
        assert_allclose(model.predict(table.assign(firm=-1)), rest)
    assert not model.is_estimable(table.assign(year=1900)).any()
    assert_allclose(
        DiagnosticsDisplay.from_estimator(model, table, sample_weight=table.w).fitted,
        rest + by_firm,
    )


@pytest.mark.filterwarnings("ignore::sweepreg.NotEstimableWarning")
def test_an_unseen_firm_gets_its_industrys_effect():
    table = panel().eval("y = y + 100 * (industry == 'A')")
    old, new = table.query("firm < 60"), table.query("firm >= 60")
    nested = SweepOLSRegressor(formula="y ~ a | firm + industry").fit(old)
    assert nested.score(new) > 0.97
    assert not nested.is_estimable(table.assign(industry="A").query("firm == 31")).any()

    model = SweepOLSRegressor(formula="y ~ a + industry | firm").fit(old)
    with_all_levels = SweepOLSRegressor(formula="y ~ a + industry + C(firm)").fit(old)
    assert model.score(new) == pytest.approx(with_all_levels.score(new), abs=0.01)


def test_a_stream_keeps_the_rounding_of_float32():
    table = panel().eval("z = firm**0.5 + year / 7").astype({"z": np.float32})
    model = SweepOLSRegressor(formula="y ~ z + a | firm + year")
    for _, part in table.groupby("year"):
        model.partial_fit(part, sample_weight=part.w**4)
    assert model.aliased_features_.tolist() == ["z"]
    assert model.is_estimable(table).all()


def test_leverage_under_extreme_weights():
    table = panel(1, 200, 25)
    w = 10 ** np.random.default_rng(0).uniform(-5, 5, 200)
    factors = ["firm", "year", "region", "shift"]
    model = SweepOLSRegressor(formula="y ~ a", absorb=factors).fit(table, None, w)
    explicit, expected = with_dummies(table, factors, "a")
    theirs = influence(expected.fit(explicit, None, w), explicit, sample_weight=w).leverage
    assert_allclose(influence(model, table, sample_weight=w).leverage, theirs, 1e-9)


def test_several_targets_and_no_features():
    table = panel()
    model = SweepOLSRegressor(formula="y + b ~ a | firm + year").fit(table)
    for k, name in enumerate("yb"):
        alone = SweepOLSRegressor(formula=f"{name} ~ a | firm + year").fit(table)
        assert_allclose(model.predict(table)[:, k], alone.predict(table))
        assert_allclose(model.absorbed_effects_["firm"][k], alone.absorbed_effects_["firm"])
        errors = [m.summary(table, cov="HC3") for m in (model, alone)]
        assert_allclose(errors[0][k].coefficients.std_error, errors[1].coefficients.std_error)
    means = SweepOLSRegressor(absorb="firm").fit(table[["firm"]], table.y)
    assert_allclose(means.predict(table[["firm"]]), table.y.groupby(table.firm).transform("mean"))
    assert "Absorbed: firm" in repr(means.summary())


def test_every_way_to_name_the_factors():
    table = panel()
    X = table[["a", "industry", "year", "firm"]]
    expected = SweepOLSRegressor(absorb=["firm", "industry:year"]).fit(X, table.y)
    assert expected.coef_names_.tolist() == ["a"]
    for data, options in [
        (X, {"formula": ". | firm + industry^year"}),
        (X, {"formula": "a - 1 | industry:year", "absorb": "firm"}),
        (pl.from_pandas(X), {"absorb": [3, ("industry", "year")], "fit_intercept": False}),
        (X.to_numpy(), {"absorb": [-1, (1, 2)]}),
    ]:
        model = SweepOLSRegressor(**options).fit(data, table.y)
        assert_allclose(model.predict(data), expected.predict(X))
    with pytest.raises(ValueError, match=r"absorb has 'frim'.*Did you mean 'firm'"):
        SweepOLSRegressor(absorb=["frim"]).fit(X, table.y)
    with pytest.raises(ValueError, match="Only SweepOLSRegressor absorbs"):
        SweepFeatureSelector(formula="a | firm").fit(X, table.y)
    with pytest.raises(ValueError, match="uncertainty of the absorbed effects"):
        expected.summary(X, table.y, cov="HC1").predict(X, "confidence")


def test_missing_levels_and_values():
    table = panel()
    gappy = table.assign(firm=table.firm.where(table.index % 9 > 0))
    model = SweepOLSRegressor(formula="y ~ a | firm", on_missing="drop").fit(gappy)
    assert_same_fit(model, clone(model).fit(gappy.dropna()))
    assert np.isnan(model.predict(gappy)).tolist() == gappy.firm.isna().tolist()
    assert model.summary(gappy, cov="cluster", clusters="firm").statistics.n == gappy.firm.count()
    with pytest.raises(ValueError, match="'firm' of X contains NaN"):
        SweepOLSRegressor(formula="y ~ a | firm").fit(gappy)
    with pytest.raises(ValueError, match=r"y contains NaN.*position 0"):
        SweepOLSRegressor(formula="a | firm").fit(table, gappy.firm)


@pytest.mark.filterwarnings("ignore::sweepreg.NotEstimableWarning")
def test_cross_validation_equals_that_with_dummies():
    table = panel()
    grid = {"formula": ["a + b | firm + year", "a + b + C(firm) + C(year)"]}
    search = GridSearchCV(SweepOLSRegressor(), grid, cv=KFold(4)).fit(table, table.y)
    assert_allclose(*search.cv_results_["mean_test_score"], 1e-10)


@pytest.mark.parametrize("factors", FACTORS)
@pytest.mark.parametrize("order", ["y", "firm", "year", "grade"])
def test_streams_equal_one_fit(factors, order):
    table = panel().sort_values(order, ascending=False)
    blank = SweepOLSRegressor(formula="y ~ a * grade + b", absorb=factors)
    expected = clone(blank).fit(table, None, table.w)
    parts = [table.iloc[i] for i in np.split(np.arange(600), [1, 40, 41, 200, 230, 500])]
    streamed = clone(blank).fit(parts[0], None, parts[0].w)
    for i, part in enumerate(parts[1:]):
        streamed = pickle.loads(pickle.dumps(streamed)) if i % 2 else streamed
        streamed.partial_fit(part, None, part.w)
    models = [clone(blank).fit(part, None, part.w) for part in parts]
    lazy = dd.from_pandas(table, npartitions=4, sort=False)
    for model in (
        streamed,
        models[3].merge(*models[4:], *models[:3]),
        blank.fit(lazy, None, lazy.w),
    ):
        assert_same_fit(model, expected)
        assert_allclose(model.predict(table), expected.predict(table), 1e-10)
        assert_allclose(model.summary().statistics, expected.summary().statistics, 1e-9)
    errors = [m.summary(table, sample_weight=table.w, cov="HC3") for m in (streamed, expected)]
    assert_allclose(*(report.coefficients.std_error for report in errors), 1e-9)


def test_effects_a_million_times_the_residuals_cost_no_digits():
    table = panel()
    table[["a", "y"]] = (table[["a", "y"]] * 1024).round() / 1024
    large = table.assign(a=table.a + 1e4 * table.firm, y=table.y + 3e5 * (table.year % 5) + 1e12)
    model = SweepOLSRegressor(formula="y ~ a | firm + year")
    expected = clone(model).fit(table)
    assert_allclose(model.fit(large).coef_, expected.coef_, 1e-10)
    assert_allclose(model.stderr_, expected.stderr_, 1e-10)
    streamed = clone(model).partial_fit(large[:200]).partial_fit(large[200:])
    assert_allclose(streamed.coef_, expected.coef_, 1e-9)


def test_a_streams_memory_follows_the_levels():
    table = panel(0, 4000, 40)
    model = SweepOLSRegressor(formula="y ~ a + b | firm + year")
    tracemalloc.start()
    held = []
    for count in (10, 100):
        for _ in range(count):
            model.partial_fit(table)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] < held[0] + 4000 * 8 * 10
    sizes = [len(pickle.dumps(m)) for m in (model, clone(model).partial_fit(table))]
    assert sizes[0] == pytest.approx(sizes[1], abs=20)


def test_only_the_largest_factor_may_pass_the_size_limit():
    n = 80_000
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"worker": np.arange(n) // 2, "firm": np.arange(n) % 16_000})
    table = table.assign(x=rng.normal(size=n), y=rng.normal(size=n))
    assert SweepOLSRegressor(formula="y ~ x | worker").fit(table).df_resid_ == n / 2 - 1
    model = SweepOLSRegressor(formula="y ~ x | worker + firm")
    with pytest.raises(
        ValueError, match=r"limit.*largest absorbed factor, worker.*firm \(16,000\)"
    ):
        model.fit(table)
    with pytest.raises(ValueError, match=r"limit.*absorb=\['firm'\]"):
        SweepOLSRegressor(formula="y ~ x + C(firm)").fit(table)
