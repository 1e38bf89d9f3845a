import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler

from sweepreg import SweepOLSRegressor, SweepOLSRegressorCV, compare
from tests.datasets import r_table
from tests.report.panels import TABLE, R, agree, fit


def has_f(*models):
    return compare(*models).f.notna().tolist()[1:]


@pytest.mark.parametrize("case", R["comparisons"], ids=lambda case: case["formulas"][0])
def test_against_anova(case):
    table = r_table(*case["table"])
    w = table[case["weight"]] if case["weight"] else None
    found = compare(*(fit(formula, table, w) for formula in case["formulas"]))
    assert found.index.tolist() == case["formulas"]
    assert found.columns.tolist() == list(case["columns"])
    agree(found, pd.DataFrame(case["columns"], dtype=float))


@pytest.mark.parametrize("w", [None, TABLE.w])
@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("x", "poly(x, 2)"),
        ("I(x**2) + x", "poly(x, 3)"),
        ("poly(x, 2) * year", "year * poly(x, 3, raw=True)"),
        ("scale(w)", "w + z"),
        ("x", "x + bs(x, df=5)"),
        ("firm * year", "relevel(year, 'q') * relevel(firm, 'c') + x"),
        ("firm + year", "firm:year"),
        ("x + firm", "firm / x"),
        ("w - 1", "w"),
        ("w - 1", "w + z - 1"),
        ("x", "0 + firm + x"),
        ("0 + firm", "x + firm"),
        ("x + z + I(x + z)", "z + x + w"),
        ("1", "1 | firm"),
        ("x", "x | firm"),
        ("x | firm", "x + z | firm"),
        ("x | year", "z + x | firm + year"),
        ("x + firm", "x + z | firm"),
        ("x | firm", "x + z + firm"),
        ("x + year | firm", "x + z + firm | year"),
    ],
)
def test_nesting_is_seen_in_either_order(small, large, w):
    models = [fit(f"y ~ {small}", w=w), fit(f"y ~ {large}", w=w)]
    table = compare(*models)
    rss = table.rss.to_numpy()
    expected = (rss[0] - rss[1]) / table.df.iloc[1] / (rss[1] / table.df_resid.iloc[1])
    agree([table.f.iloc[1], compare(*models[::-1]).f.iloc[1]], expected)
    agree(table.aic, [model.summary().statistics["aic"] for model in models])


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("x", "z + w"),
        ("I(w**2)", "poly(w, 2) - 1"),
        ("w - 1", "poly(w, 2) - 1"),
        ("x", "x + z + w - 1"),
        ("log(w)", "poly(w, 3)"),
        ("bs(x, df=4)", "bs(x, df=5)"),
        ("x | year", "x | firm"),
        ("x + year", "x | firm"),
        ("year:x", "firm * x"),
    ],
)
def test_models_that_are_not_nested_have_criteria_but_no_f(small, large):
    table = compare(fit(f"y ~ {small}"), fit(f"y ~ {large}"))
    assert table[["f", "p_value"]].isna().all(axis=None)
    assert table[["aic", "bic"]].notna().all(axis=None)


@pytest.mark.parametrize(
    ("column", "formula"), [("z", "y ~ x + z"), ("firm", "y ~ x + firm"), ("firm", "y ~ x | firm")]
)
def test_other_data_under_the_same_name_are_not_nested(column, formula):
    other = TABLE.assign(**{column: TABLE[column].to_numpy()[::-1]})
    assert has_f(fit(formula), fit(formula.replace("x", "x + w"), other)) == [False]


@pytest.mark.parametrize("noise", [1, 1e-7])
def test_the_columns_of_arrays_are_known_by_their_numbers(noise):
    rng = np.random.default_rng(0)
    X = StandardScaler().fit_transform(rng.standard_normal((50_000, 5)))
    y = 1e6 + X[:, 0] + noise * rng.standard_normal(len(X))
    large = SweepOLSRegressor().fit(X[:, :4], y)
    for columns, is_nested in [([0, 1], True), ([3, 0], True), ([0, 4], False), ([4], False)]:
        assert has_f(SweepOLSRegressor().fit(X[:, columns], y), large) == [is_nested]
    assert compare(large, large).index.tolist() == [0, 1]


def test_a_nearly_perfect_fit_hides_no_other_column():
    table = TABLE.assign(y=TABLE.x + 1e-12 * TABLE.y)
    assert has_f(fit("y ~ x + z", table), fit("y ~ x + z + w", table.assign(z=TABLE.w**2))) == [
        False
    ]


def test_the_denominator_is_from_a_model_that_holds_the_pair():
    models = fit("y ~ x"), fit("y ~ x + z"), fit("y ~ firm")
    agree(compare(*models).f, [*compare(*models[:2]).f, np.nan])


def test_pipelines_searches_streams_and_saved_models():
    def pipeline(degree, drop):
        columns = make_column_transformer(
            (make_pipeline(StandardScaler(), PolynomialFeatures(degree)), ["x"]),
            (OneHotEncoder(drop=drop), ["firm"]),
            verbose_feature_names_out=False,
        )
        return make_pipeline(columns, SweepOLSRegressor())

    small = fit("y ~ x + firm")
    large = fit("y ~ poly(x, 2) + firm")
    expected = compare(small, large)
    line = pipeline(1, None).fit(TABLE, TABLE.y)
    search = GridSearchCV(pipeline(2, "first"), {}, cv=2).fit(TABLE, TABLE.y)
    stream = SweepOLSRegressor(formula="y ~ x + I(x**2) | firm")
    stream.partial_fit(TABLE[:90]).partial_fit(TABLE[90:])
    for pair in (line, search), (small, search), (small, pickle.loads(pickle.dumps(stream))):
        agree(compare(*pair), expected)


def test_selected_terms_get_a_warning():
    selected = SweepOLSRegressorCV(formula="y ~ x + z + year + firm").fit(TABLE)
    with pytest.warns(UserWarning, match="not adjusted"):
        table = compare(fit("y ~ 1"), selected, fit("y ~ x * z + year + firm"))
    assert table.index[1] == selected.formula_
    assert table.f[1:].notna().all()


def test_several_targets_give_a_list():
    tables = compare(fit("w + y ~ x"), fit("w + y ~ x + z"))
    agree(tables[1], compare(fit("y ~ x"), fit("y ~ x + z")))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"table": TABLE[1:]}, "200 and 199 rows"),
        ({"w": TABLE.w / TABLE.w.mean()}, "other weights"),
        ({"table": TABLE.assign(y=TABLE.y + 0.001)}, "another y"),
        ({"formula": "w ~ x | firm"}, "another y"),
        ({"formula": "y + w ~ x"}, "1 and 2 targets"),
        ({"positive": True}, "positive=True"),
    ],
)
def test_other_rows_weights_or_targets_are_refused(other, message):
    with pytest.raises(ValueError, match=message):
        compare(fit("y ~ x"), fit(**{"formula": "y ~ x + z"} | other))


def test_one_model_is_too_few():
    with pytest.raises(TypeError, match="two or more"):
        compare([fit("y ~ x"), fit("y ~ z")])
