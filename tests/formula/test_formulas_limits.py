"""Any text gives a model or our own ValueError, and what is too large is refused."""

import copy
import itertools
import linecache
import pickle
import random
import traceback

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sweepreg import SweepOLSRegressor
from sweepreg._formula.parsing import parse_formula

COLUMNS = tuple(f"x{j}" for j in range(200))
TEN = "(" + "*".join(COLUMNS[:10]) + ")"


@pytest.fixture(scope="module")
def table():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(24, 4)), columns=list("xzwy"))
    return table.assign(k=np.arange(24) % 4, g=list("abc") * 8, flag=table.z > 0)


@pytest.mark.parametrize("text", [".^10", ".**50", TEN])
def test_a_full_factorial_of_ten_columns(text):
    subsets = (itertools.combinations(range(10), order) for order in range(1, 11))
    assert sorted(parse_formula(text, COLUMNS[:10]).terms) == sorted(itertools.chain(*subsets))


def test_a_dot_may_stand_for_any_number_of_columns():
    assert len(parse_formula(".", tuple(map(str, range(15_001)))).terms) == 15_001


@pytest.mark.parametrize(
    ("text", "what"),
    [
        (".^2", "number of terms"),
        ("*".join(COLUMNS[:40]), "number of terms"),
        (":".join(COLUMNS[:51]), "variables in one term"),
        ("(x0 + x1)^" + "9" * 5000, "exponent"),
        ("(" * 31 + "x0" + ")" * 31, "brackets"),
        ("log(" * 500 + "x0" + ")" * 500, "brackets"),
        ("I(" + "+".join(COLUMNS) + ")", "chain of operations"),
        ("I(" + "-" * 50_000 + "x0)", "chain of operations"),
        ("x0 + " * 40_000 + "x1", "characters"),
        (f"{TEN}:{TEN}:{TEN}", "steps"),
        ("bs(x0, df=1001)", "df"),
        ("cr(x0, 1e999)", "df"),
        ("poly(x0, 101, raw=True)", "degree"),
        (f"ns(x0, knots={list(range(1001))})", "knots"),
    ],
    ids=lambda value: value[:20],
)
def test_past_a_limit(text, what):
    with pytest.raises(ValueError, match=f"{what}.* past the limit"):
        parse_formula(text, COLUMNS)


def test_the_deepest_variable_can_be_fitted_copied_and_saved(table):
    text = "y ~ " + "abs(" * 30 + "x + " * 119 + "z" + ")" * 30
    model = SweepOLSRegressor(formula=text).fit(table)
    expected = np.polyfit(abs(119 * table.x + table.z), table.y, 1)[0]
    assert_allclose(pickle.loads(pickle.dumps(copy.deepcopy(model))).coef_, [expected])


@pytest.mark.parametrize("operator", [":", "*"])
def test_a_product_of_splines_is_refused_before_it_is_built(table, operator):
    text = operator.join(f"bs({name}, df=30)" for name in "xzw")
    with pytest.raises(ValueError, match=r"2\d,\d+ columns of splines .* past the limit"):
        SweepOLSRegressor(formula=f"y ~ {text}").fit(table)


ATOMS = ["x", "z", "k", "g", "flag"] * 4 + [
    "0", "1", "2", "3", "0.5", "-1", "1e999", "9" * 400, "1j", "T", "pi", "'a'", "''", "`x`", ".",
    "c()", "c(1, 2)", "['a', 'b', 'c']", "[[1], 2]", "[k]", "()", "{[1]}", "None", "...", "\0",
]  # fmt: skip
SIGNS = [*"++--**//::^|&~<%@=,", "**", "//", "%%", "%in%", "==", " in ", " and ", " if "]
CALLS = "I I I C C factor relevel Treatment contr.treatment Q c log round clip where pmin power"
CALLS += " scale center poly bs ns cr cc"
KEYS = "df knots degree raw base ref levels lower_bound upper_bound digits x remember"


def random_text(rng, depth):
    kind = rng.random()
    if not depth or kind < 0.25:
        return rng.choice(ATOMS)
    if kind < 0.45:
        return random_text(rng, depth - 1) + rng.choice(SIGNS) + random_text(rng, depth - 1)
    if kind < 0.55:
        return rng.choice(["(%s)", "{%s}", "-%s", "!%s", "~%s"]) % random_text(rng, depth - 1)
    arguments = [random_text(rng, depth - 1)]
    for _ in range(rng.choice([0, 0, 1, 1, 2, 3])):
        key = rng.choice(["", rng.choice(KEYS.split()) + "="])
        arguments.append(key + random_text(rng, rng.choice([0, 0, depth - 1])))
    return f"{rng.choice(CALLS.split())}({', '.join(arguments)})"


def random_formula(rng):
    text = rng.choice(["y ~ %s"] * 6 + ["%s ~ w", "y ~ w | %s"]) % random_text(rng, 3)
    cut = rng.randrange(len(text))
    return text if rng.random() < 0.9 else text[:cut] + text[cut + 1 :]


def is_ours(error):
    last = traceback.extract_tb(error.__traceback__)[-1]
    line = linecache.getline(last.filename, last.lineno)
    return "sweepreg/_" in last.filename.replace("\\", "/") and "raise" in line


@pytest.mark.filterwarnings("ignore")
def test_random_text_gives_a_model_or_our_own_error(table):
    rng = random.Random(0)
    n_fitted = 0
    for text in (random_formula(rng) for _ in range(1500)):
        try:
            model = SweepOLSRegressor(formula=text).fit(table)
        except ValueError as error:
            if not is_ours(error):
                raise AssertionError(text) from error
        else:
            n_fitted += 1
            assert_allclose(
                model.predict(table[:2]), model.predict(table)[:2], 1e-6, 1e-9, err_msg=text
            )
    assert n_fitted > 100
