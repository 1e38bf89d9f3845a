import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sweepreg import AddedVariableDisplay, SweepFeatureSelector, SweepOLSRegressor
from tests.datasets import r_table
from tests.report.panels import TABLE, R, agree, fit, panel

draw = AddedVariableDisplay.from_estimator


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def result(display):
    return [display.slope, display.t, display.p_value]


def coefficient(model, name):
    return model.summary().coefficients.loc[name, ["estimate", "t", "p_value"]].astype(float)


@pytest.mark.parametrize("case", R["added"])
@pytest.mark.parametrize(
    "formula", ["wt + C(cyl)", "wt + hp + C(cyl)", "wt | cyl", "hp + wt | cyl"]
)
def test_against_car(case, formula):
    cars = r_table("datasets", "mtcars")
    w = cars[case["weight"]] if case["weight"] else None
    display = draw(fit(f"mpg ~ {formula}", cars, w), cars, feature="hp", sample_weight=w)
    agree(display.ax_.collections[0].get_offsets()[:4], case["points"])
    agree(result(display), case["test"])


@pytest.mark.parametrize("weight_type", ["precision", "frequency"])
@pytest.mark.parametrize("rest", ["x + firm", "x + I(2 * x) - 1", "x | firm + year"])
def test_a_candidate_has_the_test_of_the_refit_on_its_complete_rows(rest, weight_type):
    table = TABLE.assign(x=TABLE.x.mask(TABLE.w > 2.8), z=TABLE.z.mask(TABLE.firm == "b"))
    w = table["count"]
    options = {"on_missing": "drop", "weight_type": weight_type}
    model = fit(f"y ~ {rest}", table, w, **options)
    expected = coefficient(fit(f"y ~ z + {rest}", table, w, **options), "z")
    for feature in "z", table.z, table.z.to_numpy(), table.z.tolist():
        display = draw(model, table, feature=feature, sample_weight=w)
        agree(result(display), expected)
        assert display.labels.equals(table[w > 0].dropna().index)


def test_two_labels_are_a_dummy():
    table = TABLE.assign(kind=np.where(TABLE.z > 0, "up", "down"))
    display = draw(fit("y ~ x", table), table, feature="kind")
    assert display.feature_name == "kind[up]"
    agree(result(display), coefficient(fit("y ~ x + kind", table), "kind[up]"))


def test_pipelines_sparse_rows_and_several_targets():
    X = TABLE[["x", "w"]]
    expected = coefficient(fit("y ~ x + w + z"), "z")
    pipeline = make_pipeline(StandardScaler(), SweepOLSRegressor()).fit(X, TABLE.y)
    agree(result(draw(pipeline, X, TABLE.y, feature=TABLE.z)), expected)
    agree(draw(pipeline, X, TABLE.y, feature="w").t, coefficient(fit("y ~ x + w"), "w").t)
    rows = sparse.csr_array(TABLE[["x", "w", "z"]].to_numpy())
    agree(result(draw(SweepOLSRegressor().fit(rows, TABLE.y), rows, TABLE.y, feature=2)), expected)
    agree(result(draw(fit("count + y ~ x + w"), TABLE, feature="z", target=1)), expected)


def test_a_feature_that_a_search_left_out_is_a_candidate():
    X = TABLE[["x", "z"]]
    selector = SweepFeatureSelector(n_features_to_select=1).fit(X, TABLE.y)
    with pytest.warns(UserWarning, match="not adjusted"):
        display = draw(selector, X, TABLE.y, feature="z")
    agree(result(display), coefficient(fit("y ~ x + z"), "z"))


@pytest.mark.parametrize(
    ("formula", "feature", "message"),
    [
        ("y ~ x + z + I(x + z)", 2, "already explains"),
        ("y ~ x + z", 0.1 * TABLE.x - TABLE.z + 1e6, "already explains"),
        ("y ~ x + z", (TABLE.x + TABLE.z).astype("f4"), "already explains"),
        ("y ~ x | firm", TABLE.groupby("firm").z.transform("mean"), "already explains"),
        ("y ~ x", np.ones(200), "already explains"),
        ("y ~ x + firm", "firm", r"firm\[b\]"),
        ("y ~ x", "firm", "6 levels"),
        ("y ~ x", "yaer", "Did you mean 'year'"),
        ("y ~ x", TABLE.z[1:], "200 rows and feature has 199"),
        ("y ~ x", TABLE[["z", "w"]], "one name"),
        ("y ~ x", TABLE.z.shift(), "missing in 1 of"),
        ("y ~ x", np.full(200, np.inf), "infinity"),
    ],
)
def test_what_cannot_be_drawn_gets_a_clear_message(formula, feature, message):
    with pytest.raises(ValueError, match=message):
        draw(fit(formula), TABLE, feature=feature)


def test_other_rows_are_refused():
    with pytest.raises(ValueError, match="other rows"):
        draw(fit("y ~ x"), TABLE[1:], feature="z")


def test_many_rows_are_thinned_and_names_stay_text():
    table = panel(50_000)
    _, ax = plt.subplots()
    display = draw(fit("y ~ x", table), table, feature=table.z.rename("$\\bad$"), ax=ax)
    display.figure_.savefig(io.BytesIO())
    assert len(display.feature_residuals) == 50_000
    assert len(ax.collections[0].get_offsets()) < 20_000
