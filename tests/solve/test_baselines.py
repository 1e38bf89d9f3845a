"""Where a term keeps all its levels and one must go as aliased, it is the baseline that goes."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sweepreg import SweepFeatureSelector, SweepOLSRegressor


def panel(n_units=12, periods=(1, 2, 3, 4)):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(itertools.product(range(n_units), periods), columns=["id", "t"])
    table = table.assign(treat=table.id % 2, post=table.t > 2, x=rng.normal(size=len(table)))
    noise = 0.1 * rng.normal(size=len(table))
    return table.assign(y=2.0 * table.treat * table.post + table.id + table.t + noise)


def learnt(formula, table, how):
    model = SweepOLSRegressor(formula=formula)
    if how == "stream":
        for _, rows in table[::-1].groupby("t", sort=False):
            model.partial_fit(rows)
        return model
    model.fit(table)
    return model if how == "fit" else pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("how", ["fit", "stream", "saved"])
@pytest.mark.parametrize("factors", ["| id + t", "+ C(id) + C(t)"])
@pytest.mark.parametrize("base", [1, 2, 4])
def test_an_event_study_has_the_effects_of_explicit_dummies(base, factors, how):
    table = panel()
    period = f"C(t, base={base})"
    formula = f"y ~ x + {period}:treat {factors.replace('C(t)', period)}"
    model = learnt(formula, table, how)
    others = [t for t in (1, 2, 3, 4) if t != base]
    dummies = {f"t[{t}]:treat": (table.t == t) * table.treat for t in others}
    explicit = SweepOLSRegressor(absorb=["id", "t"]).fit(
        table[["id", "t", "x"]].assign(**dummies), table.y
    )
    assert model.aliased_features_.tolist() == [f"t[{base}]:treat"]
    found, expected = (
        each.summary().coefficients.loc[["x", *dummies], ["estimate", "std_error"]]
        for each in (model, explicit)
    )
    assert_allclose(found, expected, 1e-10)
    assert_allclose(
        model.predict(table), explicit.predict(table[["id", "t", "x"]].assign(**dummies))
    )
    assert model.summary().anova().df.iloc[-2] == 3
    robust = model.summary(table, cov="HC1").coefficients.std_error[list(dummies)]
    assert robust.notna().all()


def test_a_boolean_keeps_the_sign_of_a_difference_in_differences():
    model = SweepOLSRegressor(formula="y ~ treat:post | id + t").fit(panel())
    assert model.coef_names_.tolist() == ["treat:post[False]", "treat:post[True]"]
    assert_allclose(model.coef_, [0, 2], atol=0.2)


def test_cells_are_measured_from_the_cell_of_both_baselines():
    table = panel()
    model = SweepOLSRegressor(formula="y ~ C(treat):C(t)").fit(table)
    means = table.groupby(["t", "treat"]).y.mean().to_numpy()
    assert_allclose([model.intercept_, *model.coef_], [means[0], *means - means[0]], atol=1e-10)
    assert model.summary().aliases.kind.tolist() == ["intrinsic"]


def test_absorbed_margins_leave_the_columns_of_treatment_contrasts():
    table = panel().assign(group=lambda table: table.id % 3)
    model = SweepOLSRegressor(formula="y ~ C(group):C(t) | group + t").fit(table)
    listed = SweepOLSRegressor(formula="y ~ C(group) * C(t)").fit(table)
    kept = ~model.aliased_mask_
    assert model.coef_names_[kept].tolist() == listed.coef_names_[5:].tolist()
    assert_allclose(model.coef_[kept], listed.coef_[5:], 1e-10)


def test_the_baseline_goes_in_wide_data_and_after_a_search():
    table = panel(8, range(8)).query("id == t or id + t == 7")
    wide = SweepOLSRegressor(formula="y ~ C(id):C(t)", on_alias="drop").fit(table)
    assert "id[0]:t[0]" in wide.aliased_features_
    assert_allclose([wide.intercept_, *wide.predict(table)], [table.y.iloc[0], *table.y])
    selector = SweepFeatureSelector(formula="y ~ x + C(treat):C(t)", n_features_to_select=2).fit(
        panel()
    )
    assert selector.summary().aliases.index.tolist() == ["treat[0]:t[1]"]


def test_the_baseline_goes_beside_columns_that_are_taken_strongest_first():
    table = panel(40)
    table["yr"] = np.random.default_rng(0).uniform(1990, 2020, len(table)).astype("f4")
    formula = "y ~ C(t, base=2):treat + yr + I(yr**2) + I(yr**3) | id + t"
    model = SweepOLSRegressor(formula=formula).fit(table)
    assert "strongest first" in str(model.summary().notes)
    assert_allclose(model.coef_[-4:], [0, 0, 2, 2], atol=0.2)
