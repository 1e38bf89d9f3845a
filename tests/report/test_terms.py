import io
import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures

from sweepreg import SweepFeatureSelector, SweepOLSRegressor, summary
from sweepreg._inference.multiplicity import studentized_range_tail
from tests.datasets import r_table
from tests.problems import seeded_uniform
from tests.tables import simulated_table

CASES = json.loads((Path(__file__).parents[1] / "reference" / "r_terms.json").read_text())
each_case = pytest.mark.parametrize(
    "case", CASES, ids=lambda c: f"{c['formula']}, {c['cov']}, {c['weighted']}"
)


def report_of(case):
    table = r_table(*case["table"].split("/"))
    rows = 1 + np.arange(len(table))
    w = 1 + rows % 5 if case["weighted"] else None
    clusters = rows % 23 if case["cov"] == "cluster" else None
    model = SweepOLSRegressor(formula=case["formula"]).fit(table, sample_weight=w)
    return model.summary(table, sample_weight=w, cov=case["cov"], clusters=clusters)


def fit(formula, table):
    return SweepOLSRegressor(formula=formula).fit(table).summary()


@pytest.fixture(scope="module")
def houses():
    X, y = simulated_table(3, 900)
    return X.assign(price=y, city=X.city.replace("Rome", "Oslo"), big=X.rooms > 3)


@each_case
def test_types_two_and_three_equal_cars(case):
    report = report_of(case)
    for kind, key in [("drop_one", "type_2"), ("marginal", "type_3")]:
        if key in case:
            table = report.anova(kind)[:-1]
            assert table.df.tolist() == case[key]["df"]
            assert_allclose(table.f, case[key]["f"], 1e-8)


@each_case
@pytest.mark.filterwarnings("ignore:.*empty cell")
def test_means_and_pairs_equal_emmeans(case):
    report = report_of(case)
    for by, key in {None: "overall", case["by"]: "within" if case["by"] else "overall"}.items():
        means = report.means(case["variable"], by)
        assert_allclose(means.iloc[:, :4], np.array(case[key]["means"], float), 1e-8)
        assert means.estimable.equals(means["mean"].notna())
        for adjust in ("tukey", "holm", None):
            pairs = report.pairs(case["variable"], by, adjust).to_numpy()
            expected = np.array(case[key][adjust or "none"], float)
            assert_allclose(pairs[:, :3], expected[:, :3], 1e-8)
            if adjust != "tukey":
                assert_allclose(pairs, expected, 1e-8)
                continue
            # R's ptukey is good to 1e-8 absolutely, and its qtukey to four digits.
            assert_allclose(pairs[:, 3], expected[:, 3], 1e-6, 1e-8)
            assert_allclose(pairs[:, 5] - pairs[:, 4], expected[:, 5] - expected[:, 4], 1e-4)


@pytest.mark.parametrize("n_means", [2, 3, 12, 200])
@pytest.mark.parametrize("df", [1, 3, 11, 400, 50_000])
def test_the_studentized_range(n_means, df):
    q = np.array([0.5, 3, 6.5])
    tails = studentized_range_tail(q, n_means, df)
    assert_allclose(tails, stats.studentized_range.sf(q, n_means, df), 1e-6, 1e-9)
    far = np.array([0, 9, 40, np.inf])
    assert_allclose(studentized_range_tail(far, 2, df), 2 * stats.t.sf(far / 2**0.5, df), 1e-7)


def test_a_crossover_has_no_main_effects():
    a = np.repeat([0, 0, 1, 1], [6, 9, 8, 5])
    b = np.repeat([0, 1, 0, 1], [6, 9, 8, 5])
    X = pd.DataFrame({"a": np.array(["p", "q"])[a], "b": np.array(["r", "s"])[b]})
    y = 4.0 * (a != b) + seeded_uniform(28, 130)
    pipeline = make_pipeline(
        OneHotEncoder(drop="first"),
        PolynomialFeatures(2, interaction_only=True, include_bias=False),
        SweepOLSRegressor(),
    )
    through_pipeline = summary(pipeline.fit(X, y))
    direct = SweepOLSRegressor(formula="a * b").fit(X, y).summary()
    for report in (through_pipeline, direct):
        assert_allclose(report.anova("drop_one").p_value[:2], [0.4797, 0.2013], atol=5e-5)
    assert_allclose(direct.anova("marginal").p_value[:2], [0.9143, 0.8674], atol=5e-5)
    with pytest.raises(ValueError, match="need the factors' levels"):
        through_pipeline.anova("marginal")
    with pytest.raises(ValueError, match="need the factors' levels"):
        through_pipeline.means("a")


@pytest.mark.parametrize("kind", ["drop_one", "marginal"])
@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_no_baseline_or_offset_matters(houses, kind, cov):
    moved = houses.assign(size=houses["size"] + 1e4, year=houses.year - 2000)
    tables = [
        SweepOLSRegressor(formula=f"price ~ {city} * size * year + big * {city}")
        .fit(table)
        .summary(table, cov=cov)
        .anova(kind)
        for city, table in [("city", houses), ("C(city, base='Paris')", moved)]
    ]
    pd.testing.assert_frame_equal(*tables, rtol=1e-8)


def test_every_level_encoded_in_a_pipeline_gives_type_two(houses):
    pipeline = make_pipeline(OneHotEncoder(), PolynomialFeatures(2), SweepOLSRegressor())
    table = summary(pipeline.fit(houses[["city", "kind"]], houses.price)).anova("drop_one")
    expected = fit("price ~ city * kind", houses).anova("drop_one")
    pd.testing.assert_frame_equal(table.loc[expected.index], expected)


def test_an_absorbed_factor_is_tested_without_its_interactions(houses):
    table = fit("price ~ size + size:city | city + kind", houses).anova("drop_one")
    expected = fit("price ~ city * size + kind", houses).anova("drop_one")
    assert_allclose(table.f[["city", "kind", "size", "size:city"]], expected.f.iloc[[0, 2, 1, 3]])


def test_a_term_that_is_most_of_the_model():
    X, y = simulated_table(0, 3000)
    table = X.assign(price=y, lot=np.arange(3000) % 300, block=np.arange(3000) % 30)
    report = fit("price ~ size + C(block) + C(lot)", table)
    without = fit("price ~ size + C(block)", table)
    test = report.anova("drop_one").loc["lot"]
    assert test.df == 270
    assert_allclose(test.sum_sq, without.statistics.rss - report.statistics.rss)


def test_an_empty_cell_gives_nan_and_the_reason(houses):
    report = fit("price ~ city * kind + size", houses)
    with pytest.warns(UserWarning, match="type III tests of city, kind.*empty cell"):
        table = report.anova("marginal")
    assert table.f.isna().tolist() == [True, True, False, False, True]
    with pytest.warns(UserWarning, match="1 of the marginal means.*empty cell"):
        assert report.means("city").estimable.sum() == 3
    with pytest.warns(UserWarning, match="3 of the comparisons.*empty cell"):
        assert report.pairs("city").p_value.notna().sum() == 3
    assert any("city:kind has cells that are empty" in note for note in report.notes)


def test_means_of_booleans_streams_and_frequencies(houses):
    formula = "price ~ big * log(size) + C(rooms > 1) + I(kind == 'loft') + city"
    model = SweepOLSRegressor(formula=formula, weight_type="frequency")
    repeated = houses.loc[houses.index.repeat(houses.rooms)]
    expected = fit(formula, repeated).means("big", by="city")
    assert expected.index[:2].tolist() == [("Lyon", False), ("Lyon", True)]
    for part in (houses[:300], houses[300:]):
        model.partial_fit(part, sample_weight=part.rooms)
    pd.testing.assert_frame_equal(model.summary().means("big", by="city"), expected)
    factor = fit(formula.replace("big", "C(big)"), repeated)
    assert_allclose(factor.means("city")["mean"], model.summary().means("city")["mean"])


def test_pairs_beside_absorbed_factors(houses):
    report = fit("price ~ kind + size | city", houses)
    pd.testing.assert_frame_equal(
        report.pairs("kind"), fit("price ~ kind + size + city", houses).pairs("kind")
    )
    assert report.pairs("kind").index.tolist() == ["flat - house", "flat - loft", "house - loft"]
    with pytest.raises(ValueError, match="absorbed effects"):
        report.means("kind")


def test_mistakes_are_named(houses):
    report = fit("price ~ kind + size", houses)
    with pytest.raises(ValueError, match="Did you mean 'kind'"):
        report.means("Kind")
    with pytest.raises(ValueError, match="'size' is not one of the model's factors"):
        report.means("kind", by="size")
    with pytest.raises(ValueError, match="adjust must be one of"):
        report.pairs("kind", adjust="sidak")
    with pytest.raises(ValueError, match=r"Did you mean 'kind\[loft\]'"):
        report.test("kind[Loft] = 0")
    for text in ("size * size = 1", "size = ", "size = 1 1"):
        with pytest.raises(ValueError, match="cannot be read"):
            report.test(text)


@pytest.mark.parametrize(
    ("text", "weights", "values"),
    [
        ("size = 2*year", {"size": 1, "year": -2}, 0),
        ("size - 1e-2 == -year / 4", {"size": 1, "year": 0.25}, 0.01),
        ("size + kind[loft]:size = 0.02", {"size": 1, "kind[loft]:size": 1}, 0.02),
        ("kind[house] = kind[loft] = 1", [{"kind[house]": 1}, {"kind[loft]": 1}], 1),
        ("bs(x, df=3)[1], `bs(x, df=3)[2]`", [{"bs(x, df=3)[1]": 1}, {"bs(x, df=3)[2]": 1}], 0),
        (["floor area = 1", "intercept"], [{"floor area": 1}, {"intercept": 1}], [1, 0]),
        ("year", {"year": 1}, 0),
    ],
)
def test_hypotheses_as_text(houses, text, weights, values):
    table = houses.assign(x=np.sin(houses.year), **{"floor area": houses.rooms})
    report = fit("price ~ kind * size + year + bs(x, df=3) + `floor area`", table)
    assert_allclose(report.test(text)[["f", "df"]], report.test(weights, values)[["f", "df"]])


def test_hypotheses_by_term(houses):
    report = fit("price ~ kind * size + city", houses)
    table = report.anova("drop_one")
    for term in table.index[:-1]:
        assert_allclose(report.test(term)[["f", "df"]], table.loc[term, ["f", "df"]])
    both = report.test(["kind", "kind:size"])
    gain = fit("price ~ size + city", houses).statistics.rss - report.statistics.rss
    assert_allclose(both.f, gain / 4 / report.statistics.sigma**2)
    assert report.test("kind, kind:size").equals(both)
    curved = fit("price ~ kind + poly(size, 2)", houses)
    assert_allclose(curved.test("poly(size, 2), kind").f, curved.statistics.f)


@pytest.mark.parametrize(
    "formula", ["city + size:I(city == 'Oslo')", "city + C(city, base='Paris'):size"]
)
def test_a_factor_written_in_two_ways_has_no_grid(houses, formula):
    with pytest.raises(ValueError, match="'city' is in the formula both as"):
        fit(f"price ~ {formula}", houses).means("city")


def test_a_comparison_in_a_formula_is_like_a_boolean_column(houses):
    written = fit("price ~ I(rooms > 3) * kind", houses)
    column = fit("price ~ big * kind", houses)
    assert_allclose(written.anova("marginal").f, column.anova("marginal").f)
    assert_allclose(written.means("kind")["mean"], column.means("kind")["mean"])


def test_equal_levels_of_a_perfect_fit_do_not_differ(houses):
    table = houses.assign(price=0.3 * houses["size"] + 0.7 * (houses.city == "Oslo"))
    pairs = fit("price ~ city + size", table).pairs("city")
    assert ((pairs.p_value == 0) == pairs.index.str.contains("Oslo")).all()


def test_an_absorbed_factor_in_an_interaction_has_no_type_three(houses):
    with pytest.warns(UserWarning, match="type III test of city needs its effects"):
        table = fit("price ~ size + size:city | city + kind", houses).anova("marginal")
    assert table.f[["city", "kind"]].isna().tolist() == [True, False]


def test_a_mean_that_rests_on_one_row_says_so(houses):
    table = houses.assign(city=houses.city.where(houses.index > 0, "Bern"))
    with pytest.warns(UserWarning, match="leverage 1"):
        report = SweepOLSRegressor(formula="price ~ city").fit(table).summary(table, cov="HC1")
    with pytest.warns(UserWarning, match="1 of the marginal means have no standard error"):
        assert report.means("city").std_error.isna().sum() == 1


def test_the_plot_of_means_shows_lopsided_intervals():
    selector = SweepFeatureSelector(formula="weight ~ group", min_features_to_select=0)
    report = selector.fit(r_table("datasets", "PlantGrowth")).summary()
    means = report.means("group")
    assert not np.allclose(means.high - means["mean"], means["mean"] - means.low)
    ax = report.plot_means("group")
    assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 1], means[["low", "high"]])
    plt.close(ax.figure)


def test_the_plot_of_means_shows_the_table_and_leaves_text_as_text(houses):
    table = houses.assign(
        kind=houses.kind.replace("loft", "$\\bad{$"), city="_" + houses.city + "$"
    )
    report = fit("price ~ kind + city", table)
    ax = report.plot_means("kind", by="city")
    ax.figure.savefig(io.BytesIO())
    drawn = np.concatenate([line.lines[0].get_ydata() for line in ax.containers])
    assert_allclose(drawn.astype(float), report.means("kind", by="city")["mean"])
    assert ax.get_ylabel() == "price"
    plt.close(ax.figure)
