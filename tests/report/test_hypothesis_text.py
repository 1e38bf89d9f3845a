"""Hypotheses as text, beside Python's own arithmetic."""

import random

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sweepreg import SweepOLSRegressor

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 4)), columns=list("abcy"))


@pytest.fixture(scope="module")
def report():
    return SweepOLSRegressor(formula="y ~ a + b + c").fit(TABLE).summary()


def linear(rng, depth):
    if not depth:
        return rng.choice(["a", "b", "c", "intercept", "2"])
    number = rng.choice(["2", "-2", "0.5", "1e-1", "(1 + 2)", "- -3"])
    form = rng.choice(["{0} + {1}", "{0} - {1}", "{0} + -{1}", "-({0})", "{2}*{0}", "({0})/{2}"])
    return form.format(linear(rng, depth - 1), linear(rng, depth - 1), number)


def test_random_equations_have_the_f_of_their_weights(report):
    X = np.c_[np.ones(30), TABLE[list("abc")]]
    coefs, (rss,), *_ = np.linalg.lstsq(X, TABLE.y, rcond=None)
    covariance = np.linalg.inv(X.T @ X) * rss / 26
    rng = random.Random(0)
    n_compared = 0
    for _ in range(150):
        left, right = linear(rng, 3), linear(rng, 2)
        points = dict(zip(["intercept", *"abc"], np.c_[np.eye(4), np.zeros(4), coefs], strict=True))
        *at_units, at_zero, gap = eval(f"({left}) - ({right})", points) + np.zeros(6)
        if np.abs(weights := at_units - at_zero).max() > 1e-9:
            expected = gap**2 / (weights @ covariance @ weights)
            assert_allclose(report.test(f"{left} = {right}").f, expected, 1e-8)
            n_compared += 1
    assert n_compared > 130


def test_a_negative_weight(report):
    assert report.test("a + -2*b = 0").equals(report.test("a = 2*b"))


def test_a_long_sum_and_deep_brackets(report):
    assert_allclose(report.test("a + " * 2000 + "b").f, report.test({"a": 2000, "b": 1}).f)
    with pytest.raises(ValueError, match="past the limit"):
        report.test("(" * 2000 + "a" + ")" * 2000)


def test_random_text_gives_a_result_or_our_own_error(report):
    operands = [*"aabbc0012", "`a`", "``", "1e999", "1e300", "1e-300", "(a", "b)", "-a", "", "é"]
    signs = [*"++--**//==,,", "==", "**", " ", ":", "<"]
    rng = random.Random(0)
    n_results = 0
    for _ in range(1000):
        parts = [rng.choice(operands) + rng.choice(signs) for _ in range(rng.randrange(4))]
        text = "".join(parts) + rng.choice(operands)
        try:
            result = report.test(text)
        except ValueError as error:
            if not str(error).startswith(
                ("The hypothesis", "L and value", "Every row", "The rows of L")
            ):
                raise AssertionError(text) from error
        else:
            assert 0 <= result.p_value <= 1, text
            n_results += 1
    assert n_results > 100


def test_equations_may_stand_in_brackets():
    rng = np.random.default_rng(0)
    report = SweepOLSRegressor().fit(rng.normal(size=(9, 2)), rng.normal(size=9)).summary()
    assert report.test("(x0 = 0), ((x1 + x0) = 1)").equals(report.test("x0 = 0, (x1 + x0) = 1"))
