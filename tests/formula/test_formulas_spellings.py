"""A borrowed spelling means what it does at its source, or is refused with ours."""

import copy
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sweepreg import SweepOLSRegressor
from sweepreg._formula.parsing import parse_formula
from tests.reference.make_patsy_values import PATH, new_rows, spelling_table

PATSY = json.loads(PATH.read_text())


@pytest.fixture(scope="module")
def table():
    return spelling_table()


def fit(formula, table):
    return SweepOLSRegressor(formula=formula).fit(table)


# What R 4.2's terms() gives: the intercept, and then the terms in order.
R_TERMS = {
    "a + b:c*d": "1 a d b:c b:c:d",
    "a*b*c*d": "1 a b c d a:b a:c b:c a:d b:d c:d a:b:c a:b:d a:c:d b:c:d a:b:c:d",
    "(a + b + c + d)^3": "1 a b c d a:b a:c a:d b:c b:d c:d a:b:c a:b:d a:c:d b:c:d",
    "(a + b:c + d)^2": "1 a d a:d b:c a:b:c b:c:d",
    "(a + b + c)^2:d": "1 a:d b:d c:d a:b:d a:c:d b:c:d",
    "(a + b)**30": "1 a b a:b",
    "(a + b):(a + c)": "1 a a:c a:b b:c",
    "(a + b)*a": "1 a b a:b",
    "(a + b)/c": "1 a b a:b:c",
    "a/b/c": "1 a a:b a:b:c",
    "a/(b + c)": "1 a a:b a:c",
    "a/b*c": "1 a c a:b a:c a:b:c",
    "a*b/c": "1 a b a:b a:b:c",
    "(a + b) %in% c": "1 a:c b:c",
    "a %in% (b + c)": "1 a:b:c",
    "a*b %in% c": "1 a b:c a:b:c",
    "b:a + a": "1 a b:a",
    "a*b - b:a": "1 a b",
    "a + (b - a)": "1 a b",
    "-a*b + c": "1 c",
    "a - a + a": "1 a",
    "a - 0": "1 a",
    "a + 0 + 1": "1 a",
    "a - -1": "1 a",
    "a + -1": "0 a",
    "-1 + a": "0 a",
    "0 + a": "0 a",
}


@pytest.mark.parametrize(("text", "expected"), R_TERMS.items())
def test_terms_are_rs(text, expected):
    formula = parse_formula(text, tuple("abcd"))
    terms = [":".join(formula.variables[j].name for j in term) for term in formula.terms]
    assert [str(int(formula.intercept)), *terms] == expected.split()


def test_random_terms_are_patsys():
    n_compared = 0
    for text, expected in PATSY["terms"].items():
        try:
            formula = parse_formula(text, tuple("abcdefgh"))
        except ValueError:  # a*a, or (a - a)*b
            continue
        terms = ("".join(sorted(formula.variables[j].name for j in t)) for t in formula.terms)
        assert sorted(terms) == expected, text
        n_compared += 1
    assert n_compared > 90


@pytest.mark.parametrize("text", PATSY["fits"])
def test_columns_are_patsys(table, text):
    model = fit(f"y ~ {text}", table)
    assert_allclose(model.coef_, PATSY["fits"][text]["coefs"], 1e-8)
    assert_allclose(model.predict(new_rows(table, text)), PATSY["fits"][text]["predictions"], 1e-8)


def test_relevel_keeps_the_order_of_the_other_levels(table):
    model = fit("y ~ relevel(factor(g, levels=c('d', 'c', 'b', 'a')), ref='b')", table)
    assert model.coef_names_.tolist() == ["g[d]", "g[c]", "g[a]"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x + x*x", r"I\(x\*\*2\)"),
        ("z:x:x", r"I\(x\*\*2\)"),
        ("log(k + 1) * z * log(k+1)", r"I\(log\(k \+ 1\)\*\*2\)"),
        ("x + z + -z", r"at '\+ -'"),
        ("1/x", "inside I"),
        ("x:1", "by a number"),
        ("(x - x) * z", "no term is left"),
        ("(x + z + k)^2^2", r"at '\^'"),
        ("x | .", "dot follows the bar"),
        ("x + post-pre", "write `post-pre`"),
        ("relevel(factor(k), ref=3)", r"C\(x, base=3\)"),
        ("C(factor(k), base=3)", r"C\(x, base=3\)"),
        ("C(k, contr.treatment(3))", r"C\(x, base=3\)"),
        ("C(k, contr.treatment(base=3))", r"C\(x, base=3\)"),
        ("C(code, Treatment(3))", "Quote it"),
        ("factor(g, 'b')", r"C\(x, base='level'\)"),
        ("C(g, base='b', ref='c')", "more than one baseline"),
        ("factor(k, levels=c(1, 0))", "leaves out the level '2'"),
        ("factor(k, levels=c())", "leaves out the level '0'"),
        ("x | C(g, levels=['b', 'a'])", "leaves out the level 'c'"),
        ("I(~(z > 0) * x)", r"\(not test\) \* x"),
        ("I(~flag == (x > 0))", r"\(not test\)"),
        ("I(~k)", "'k', which is not boolean"),
        ("I(~(k + 1))", "bits"),
        ("I(2 * k %% 3 %% 2)", "needs brackets"),
        ("I(2 * k %% 3 %in% c(0, 1))", "needs brackets"),
        ("I(7 // k %% 3)", "needs brackets"),
        ("I(k %% +3)", "x % 3"),
        ("I(k @ 3)", "x % 3"),
        ("I(k == c(0, 1))", r"x in \[1, 2\]"),
        ("I(k %in% x)", r"x in \[1, 2\]"),
        ("I(k %in% c(1, b=2))", "none by name"),
        ("I(poly(x, 1) * z)", r"poly\(x, 2\):z"),
        ("I(!sqrt(x))", "not a finite number"),
        ("ifelse(sqrt(x), 1, z)", "not a finite number"),
        ("poly(x, 2, 3)", "raw=True"),
        ("bs(x, 4, c(0), 3, FALSE)", "lower_bound="),
        ("ns(x, 2, c(0), FALSE)", "lower_bound="),
        ("round(x, 1.6)", "whole number"),
        ("log(k + 1, base=2, base=3)", "repeats"),
    ],
)
def test_a_spelling_that_would_mean_something_else_is_refused(table, text, message):
    with pytest.raises(ValueError, match=message):
        fit(f"y ~ {text}", table)


def test_signs_still_join_terms_beside_a_column_of_that_name(table):
    assert fit("y ~ post - pre + `post-pre`", table).coef_names_.tolist() == ["post", "post-pre"]


@pytest.mark.parametrize(
    ("refused", "meant"),
    [
        ("relevel(factor(k), ref=3)", "C(k, base=3)"),
        ("C(k, contr.treatment(3))", "C(k, base=3)"),
        ("factor(k, levels=c(1, 0))", "C(k, base=1)"),
        ("I(~(z > 0) * k)", "I(not (z > 0) * k)"),
        ("I(~k)", "I(not k)"),
        ("I(2 * k %% 3 %% 2 + x)", "I((2 * (k % 3)) % 2 + x)"),
        ("bs(x, 4, [0], 3, -3, 3)", "bs(x, knots=[0], lower_bound=-3, upper_bound=3)"),
    ],
)
def test_a_saved_model_keeps_a_spelling_that_is_now_refused(table, refused, meant):
    """0.2.0 read each of these as `meant`, and saved its text."""
    with pytest.raises(ValueError, match="In the formula"):
        fit(f"y ~ {refused}", table)
    model = SweepOLSRegressor(formula=f"y ~ {meant}").partial_fit(table)
    state = copy.deepcopy(model.__getstate__())
    coding = state["_model"]["design"]["coding"]
    coding["variables"] = [refused]
    coding["states"] = {k.replace(meant, refused): v for k, v in coding["states"].items()}
    loaded = SweepOLSRegressor()
    loaded.__setstate__(state)
    assert_allclose(loaded.predict(table[:9]), model.predict(table[:9]))
    assert list(loaded.coef_names_) == [name.replace(meant, refused) for name in model.coef_names_]
    assert_allclose(loaded.summary(table, cov="HC1").coefficients.estimate[1:], model.coef_)


@pytest.mark.parametrize(
    ("text", "misleading"),
    [
        *[(f"{name}(x)", "Did you mean") for name in ("lag", "min", "sinh", "logit", "cut", "s")],
        ("p", "Did you mean"),
        ("log(fog)", "Did you mean"),
        ("post2", "Did you mean"),
        ("I(1 / k)", "log1p"),
        ("log(x)", "log1p"),
    ],
)
def test_no_hint_misleads(table, text, misleading):
    with pytest.raises(ValueError, match=r"formula|finite") as caught:
        fit(f"y ~ {text}", table)
    assert misleading not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "hint"),
    [("sqtr(k)", "'sqrt'"), ("Log(k)", "'log'"), ("falg", "'flag'"), ("log(k)", "log1p")],
)
def test_a_slip_gets_a_hint(table, text, hint):
    with pytest.raises(ValueError, match=f"(Did you mean|such as) {hint}"):
        fit(f"y ~ {text}", table)


@pytest.mark.parametrize("formula", ["I(k % 2 == 0)", "C(k + 1)", "x | I(k // 1)"])
def test_arithmetic_that_needs_every_digit_of_a_long_integer_is_refused(formula):
    table = pd.DataFrame({"k": 10**18 + np.arange(8) % 4, "x": np.arange(8.0)})
    with pytest.raises(ValueError, match="every digit"):
        SweepOLSRegressor(formula=formula).fit(table, table.x)


def test_dates_are_compared_with_text():
    table = pd.DataFrame({"day": pd.date_range("2021-01-01", periods=6), "y": [1] * 4 + [5] * 2})
    model = SweepOLSRegressor(formula="y ~ I(day > '2021-01-04')").fit(table)
    assert model.coef_ == pytest.approx([4])
