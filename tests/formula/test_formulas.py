import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from sweepreg import SweepFeatureSelector, SweepOLSRegressor, influence
from tests.tables import assert_same_fit, simulated_table


@pytest.fixture(scope="module")
def houses():
    X, y = simulated_table()
    odd = {"floor area": X["size"], "yield": X.rooms, "Sepal.Length": X.year, "a`b": X.rooms}
    return X.assign(price=np.exp(y / 4), **odd)


def fit(formula, table, **options):
    return SweepOLSRegressor(formula=formula, **options).fit(table)


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("size * kind + year", "size kind year size:kind"),
        ("kind:size + size", "size kind:size"),
        ("(size + year + kind)**2 - size:year", "size year kind size:kind year:kind"),
        ("(size + year)^2", "size year size:year"),
        ("kind / size", "kind kind:size"),
        ("rooms + C(rooms)", "rooms C(rooms)"),
        ("I(size**2) + I(size ^ 2)", "I(size**2)"),
        ("size + year %in% kind", "size year:kind"),
        ("size %in% (kind + city)", "size:kind:city"),
        ("1", ""),
    ],
)
def test_terms(houses, formula, terms):
    table = fit(f"price ~ {formula}", houses).summary().anova()
    assert table.index.tolist() == [*terms.split(), "residual"]


def test_a_dot_is_every_column_but_the_response(houses):
    table = houses[["size", "price", "floor area", "kind", "year"]]
    model = fit("log(price) ~ . - year", table)
    assert model.coef_names_.tolist() == ["size", "floor area", "kind[house]", "kind[loft]"]


@pytest.mark.parametrize(
    ("text", "compute"),
    [
        ("I(year**9)", lambda t: t.year.astype(float) ** 9),
        ("I(rooms^2 + 1 / size)", lambda t: t.rooms**2 + 1 / t["size"]),
        ("{size * -rooms}", lambda t: -t["size"] * t.rooms),
        ("np.log(`floor area`)", lambda t: np.log(t["size"])),
        ("log(size, 10)", lambda t: np.log10(t["size"])),
        ("sqrt(yield)", lambda t: np.sqrt(t.rooms)),
        ("log(Sepal.Length)", lambda t: np.log(t.year)),
        ("Q('a`b')", lambda t: t.rooms),
        ("sin(2 * pi * year / 12)", lambda t: np.sin(2 * np.pi * t.year / 12)),
        ("I(size > 50 & rooms != 2)", lambda t: (t["size"] > 50) & (t.rooms != 2)),
        ("I((size > 50) + (rooms > 2))", lambda t: 1 * (t["size"] > 50) + (t.rooms > 2)),
        ("I(city == 'Paris' | kind == ')')", lambda t: t.city == "Paris"),
        ("I(!(city %in% c('Nice', 'Oslo')))", lambda t: ~t.city.isin(["Nice", "Oslo"])),
        ("I(rooms in [1, 3])", lambda t: t.rooms % 2),
        ("I((city != kind) * year %% 2)", lambda t: t.year % 2),
        ("I(2 * rooms %% 3)", lambda t: 2 * (t.rooms % 3)),
        ("I((2 * rooms) %% 3)", lambda t: 2 * t.rooms % 3),
        ("I(size * rooms %in% c(1, 2))", lambda t: t["size"] * (t.rooms < 3)),
        ("I(rooms %in% 2)", lambda t: t.rooms == 2),
        ("poly(size, 1, raw=T)", lambda t: t["size"]),
        ("ifelse(rooms > 2, size, 0)", lambda t: t["size"] * (t.rooms > 2)),
        ("scale(pmin(size, 1e2))", lambda t: (s := t["size"].clip(upper=100)) / s.std()),
    ],
)
def test_expressions(houses, text, compute):
    expected = SweepOLSRegressor().fit(compute(houses).to_frame("x") * 1.0, houses.price)
    model = pickle.loads(pickle.dumps(fit(f"price ~ {text}", houses)))
    assert_allclose(model.coef_[-1], expected.coef_[0], 1e-10)
    assert_allclose(model.predict(houses), expected.predict(compute(houses).to_frame("x")), 1e-10)


@pytest.mark.parametrize(
    "text",
    [
        "C(kind, base='loft')",
        "relevel(factor(kind), ref='loft')",
        "C(kind, Treatment(reference='loft'))",
        "C(kind, contr.treatment('loft'))",
        "C(kind, levels=['loft', 'flat', 'house'])",
    ],
)
def test_a_chosen_baseline(houses, text):
    for table in (houses, houses.astype({"kind": "category"})):
        assert fit(f"price ~ {text}", table).coef_names_.tolist() == ["kind[flat]", "kind[house]"]


def test_a_factor_is_coded_in_full_unless_its_margin_is_spanned(houses):
    """R takes size:kind to span kind, and so gives a fit that depends on the baseline."""
    formula = "price ~ size:kind + kind:C(rooms, base={})"
    assert fit(formula.format(1), houses).rss_ == pytest.approx(fit(formula.format(3), houses).rss_)


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("big * size", ["big", "size", "big:size"]),
        ("big - 1", ["big[False]", "big[True]"]),
        ("big / size", ["big[True]", "big[False]:size", "big[True]:size"]),
        ("size:I(rooms > 2)", ["size:I(rooms > 2)[False]", "size:I(rooms > 2)[True]"]),
    ],
)
def test_a_boolean_spans_what_it_does_in_r(houses, formula, names):
    table = houses.assign(big=houses.rooms > 2)
    model = fit(f"price ~ {formula}", table)
    assert model.coef_names_.tolist() == names
    assert_allclose(model.predict(table.astype({"big": int})), model.predict(table))


def test_a_stream_waits_for_its_baseline(houses):
    table = houses.sort_values("kind")
    model = SweepOLSRegressor(formula="price ~ C(kind, base='loft')").partial_fit(table[:200])
    with pytest.raises(ValueError, match="'loft', which does not occur"):
        model.predict(table)
    assert_same_fit(model.partial_fit(table[200:]), fit(model.formula, table))


def test_the_left_side(houses):
    model = fit("log(price) ~ size + kind", houses)
    logs = np.log(houses.price)
    expected = SweepOLSRegressor().fit(houses[["size", "kind"]], logs)
    assert_same_fit(model, expected)
    assert model.n_features_in_ == houses.shape[1]
    assert_allclose(
        model.predict(houses[["kind", "size"]]), expected.predict(houses[["size", "kind"]])
    )
    assert model.score(houses) == model.score(houses, logs) == pytest.approx(model.r2_)
    assert_allclose(influence(model, houses).fitted, model.predict(houses))
    assert model.summary(houses, cov="cluster", clusters="year").cov_type == "cluster"
    with pytest.raises(ValueError, match=r"left side is log\(price\), but y was passed too"):
        model.fit(houses, houses.price)
    with pytest.raises(ValueError, match="no column 'kind'"):
        model.predict(houses[["size"]])
    with pytest.raises(ValueError, match="requires y"):
        fit("size + kind", houses)


def test_boolean_and_several_responses(houses):
    table = houses.assign(dear=houses.price > 2)
    expected = SweepOLSRegressor().fit(table[["size"]], table.dear * 1.0)
    for left in ("dear", "I(price > 2)"):
        assert_same_fit(fit(f"{left} ~ size", table), expected)
    assert_allclose(fit("price + dear ~ size", table).coef_[1], expected.coef_)


def test_columns_that_are_not_used_are_ignored(houses):
    table = houses.assign(day=pd.Timestamp(0), empty=np.nan, id=houses.index.astype(str))
    assert_same_fit(fit("price ~ size", table), fit("price ~ size", houses))
    lazy = dd.from_pandas(table, npartitions=2)
    assert_allclose(
        fit("price ~ size", lazy).predict(lazy), fit("price ~ size", houses).predict(houses)
    )


def test_a_formula_on_an_array(houses):
    numbers = houses[["size", "rooms"]].to_numpy()
    model = SweepOLSRegressor(formula="x0 * C(x1)").fit(numbers, houses.price)
    assert_allclose(model.coef_, fit("price ~ size * C(rooms)", houses).coef_)
    with pytest.raises(TypeError, match="X is sparse"):
        model.fit(sparse.csr_array(numbers), houses.price)


TRANSFORMS = [
    "poly(size, 3)", "bs(size, df=6)", "ns(size, df=3)", "cr(size, df=4)", "cc(size, df=4)",
    "scale(size)", "I(center(size)**2)", "bs(log(size), knots=[4], degree=2):kind",
]  # fmt: skip


@pytest.mark.parametrize("text", TRANSFORMS)
def test_a_prediction_does_not_depend_on_the_other_rows(houses, text):
    model = fit(f"price ~ {text}", houses)
    new = pd.concat([houses[:5], houses[:2].assign(size=[1.0, 900.0])])
    alone = [model.predict(new[i : i + 1])[0] for i in range(len(new))]
    assert_allclose(model.predict(new), alone, 1e-11)
    assert_allclose(((houses.price - model.predict(houses)) ** 2).sum(), model.rss_)


@pytest.mark.parametrize("text", TRANSFORMS)
def test_transforms_on_dask_learn_from_all_rows(houses, text):
    lazy = dd.from_pandas(houses.sort_values("size"), npartitions=4, sort=False)
    model = fit(f"price ~ {text}", lazy)
    assert_same_fit(model, fit(f"price ~ {text}", houses))
    assert model.score(lazy) == pytest.approx(model.r2_)


def test_a_stream_keeps_its_first_knots_and_merge_refuses_others(houses):
    first, second = houses[:200], houses[200:]
    sizes = first["size"]
    fixed = (
        f"bs(size, knots=[{sizes.median()}], lower_bound={sizes.min()}, upper_bound={sizes.max()})"
    )
    expected = fit(f"price ~ {fixed}", houses)
    streamed = SweepOLSRegressor(formula="price ~ bs(size, df=4)").partial_fit(first)
    assert_allclose(streamed.partial_fit(second).coef_, expected.coef_)
    assert_same_fit(fit(f"price ~ {fixed}", first).merge(fit(f"price ~ {fixed}", second)), expected)
    with pytest.raises(ValueError, match=r"bs\(size, df=4\) has learnt other knots"):
        streamed.merge(fit("price ~ bs(size, df=4)", second))


def test_knots_at_a_bound_are_left_out(houses):
    table = houses.assign(size=houses["size"].clip(upper=80))
    model = fit("price ~ bs(size, df=6)", table)
    assert not model.aliased_mask_.any()
    assert_allclose(*model.predict(pd.DataFrame({"size": [80, 80 - 1e-9]})), 1e-6)


def test_a_selectors_formula_has_the_left_side(houses):
    selector = SweepFeatureSelector(formula="log(price) ~ log(size) * C(rooms) + city").fit(houses)
    assert selector.formula_ == "log(price) ~ log(size) + city"
    selector.set_params(output="inputs")
    assert selector.transform(houses.drop(columns="price")).columns.tolist() == ["size", "city"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("price ~ szie", "'szie', which is not a column of X. Did you mean 'size'"),
        ("price ~ log(City)", "Did you mean 'city'"),
        ("price ~ floor area", "Did you mean 'floor area'.*backticks"),
        ("price ~ size**2", r"write I\(size\*\*2\)"),
        ("price ~ year + (log(size))^3", r"write I\(log\(size\)\*\*3\)"),
        ("price ~ lg(size)", "Did you mean 'log'"),
        ("price ~ size +", "cannot be read"),
        ("price ~ size year", "cannot be read"),
        ("price ~ size > 3", "at '>'.*inside I"),
        ("price ~ log(size", "never closed"),
        ("price ~ 2:size", "multiplies a term by a number"),
        ("price ~ size ~ year", "cannot be read"),
        ("", "cannot be read"),
        ("price / size ~ year", r"I\(price / size\)"),
        ("price ~ price + size", "both sides"),
        ("city ~ size", r"I\(city == '\w+'\)"),
        ("cbind(price, size) ~ year", r"a \+ b ~ x"),
        ("price ~ (size - 1) + year", "1 stands among terms in brackets"),
        ("price ~ C(kind, levels=['Loft', 'flat', 'house'])", "'Loft', which does not occur"),
        ("price ~ C(kind, base='Loft', levels=['loft', 'flat'])", "not among its levels"),
        ("price ~ log(city)", "'city' of X holds text"),
        ("price ~ I(city > 'M')", "only by =="),
        ("price ~ I(3)", "uses no column"),
        ("price ~ log(rooms - 1)", "not a finite number at row position .*where rooms = 1"),
        ("price ~ poly(rooms, 4)", "needs 5 distinct values, but the training rows have 4"),
        ("price ~ bs(size, df=2)", "df must be a whole number of at least 3"),
        ("price ~ bs(size, dof=5)", "arguments of bs are x, df, knots"),
        ("price ~ bs(size, df=10000000)", "limit"),
        ("price ~ sqrt(size, year)", "takes 1 argument"),
        ("price ~ C(kind, base='Loft')", "'Loft', which does not occur.*'loft'"),
        ("price ~ C(kind, Sum)", "base='level'"),
        (3, "formula must be None or text"),
    ],
)
def test_mistakes_are_named(houses, formula, message):
    with pytest.raises(ValueError, match=message):
        fit(formula, houses)


@pytest.mark.parametrize(
    "code",
    [
        "I(open({path!r}, 'w').write(size))",
        "I(size + __import__('pathlib').Path({path!r}).touch())",
        "np.save({path!r}, size)",
        "size.tofile({path!r})",
        "I((size).tofile({path!r}))",
        "I([open({path!r}, 'w') for x in size])",
        "I(size[0])",
        "bs(size, df=open({path!r}, 'w'))",
    ],
)
def test_a_formula_runs_no_code_of_its_own_even_when_loaded(houses, tmp_path, code):
    code = code.format(path=str(tmp_path / "made"))
    with pytest.raises(ValueError, match="In the formula"):
        fit(f"price ~ {code}", houses)
    state = fit("price ~ size", houses).__getstate__()
    state["_model"]["design"]["coding"]["variables"] = [code]
    with pytest.raises(ValueError, match="In the formula"):
        SweepOLSRegressor().__setstate__(state)
    assert not list(tmp_path.iterdir())


def test_column_names_are_never_evaluated(houses, tmp_path):
    name = f"open({str(tmp_path / 'made')!r}, 'w')"
    table = houses[["price", "size"]].rename(columns={"size": name})
    model = pickle.loads(pickle.dumps(fit("price ~ .", table)))
    assert model.coef_names_.tolist() == [name]
    assert model.score(table) > 0
    assert not list(tmp_path.iterdir())
