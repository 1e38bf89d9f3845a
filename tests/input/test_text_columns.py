"""Columns as `read_csv` returns them: each is a factor, a number, or an error with a remedy."""

import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from sweepreg import SweepOLSRegressor

N = 120
AMOUNTS = np.round(np.random.default_rng(0).uniform(5, 5000, N), 2)
DAYS = pd.date_range("2021-01-25", periods=N // 3, freq="245h").repeat(3)
Y = np.random.default_rng(1).normal(size=N)


def through_csv(values):
    text = pd.DataFrame({"x": np.arange(N) % 7, "it": values}).to_csv(index=False)
    return pd.read_csv(io.StringIO(text))


def but_for(row, text):
    return [text if i == row else value for i, value in enumerate(AMOUNTS)]


NOT_FACTORS = {
    "mostly numbers.*read_csv": [
        [f"${x:,.2f}" for x in AMOUNTS],
        [f"({x:.0f})" if x < 900 else f"{x:,.0f}" for x in AMOUNTS],
        [f"{x:.2f} €".replace(".", ",") for x in AMOUNTS],
        [f"{x:,.0f}".replace(",", "\u202f") for x in AMOUNTS],
        [f"{x:.1f}".replace(".", ",") for x in AMOUNTS // 300],
        [f"{x:.0f}%" for x in AMOUNTS // 300],
        [f"{x:.0f} kg" for x in AMOUNTS // 300],
        [f"USD {x:.0f}" for x in AMOUNTS // 300],
        [x if i % 5 == 0 else "?" for i, x in enumerate(AMOUNTS)],
        ["-" if x < 500 else int(x > 2500) for x in AMOUNTS],
        [f"INR {x:.0f}" for x in AMOUNTS // 300],
        [f"R {x:.2f}" for x in AMOUNTS // 300],
        [f"<{x / 10}" for x in AMOUNTS // 300],
        [f"\u2013{x:.1f}" for x in AMOUNTS // 300],
        but_for(7, "#DIV/0!"),
        but_for(7, "<0.5"),
        but_for(7, " "),
    ],
    r"'n\.a\.' at row position 7": [but_for(7, "n.a.")],
    "'kg' at row position 0.*skiprows": [but_for(0, "kg")],
    "dates or times.*to_datetime": [
        DAYS.strftime(style)
        for style in (
            "%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y-%m-%dT%H:%M:%S", "%Y-%m",
            "%b %d, %Y", "%d %B %Y", "%d-%b-%y", "%a, %d %b %Y", "%b-%y", "%H:%M", "%d%b%Y",
            "%m/%d", "%d. März %Y",
        )
    ],
    "identifier.*Drop it": [[f"C-{i:04d}" for i in range(N)]],
}  # fmt: skip


@pytest.mark.parametrize(
    ("message", "values"), [(key, values) for key, cases in NOT_FACTORS.items() for values in cases]
)
def test_text_that_is_not_plainly_a_factor_is_refused(message, values):
    X = through_csv(values)
    for table in (X, pl.from_pandas(X)):
        with pytest.raises(ValueError, match=f"'it' of X .*{message}.*categorical_features"):
            SweepOLSRegressor().fit(table, Y)
    declared = SweepOLSRegressor(categorical_features=["it"]).fit(X, Y)
    assert len(declared.coef_) == X.it.nunique()
    assert_allclose(SweepOLSRegressor(formula="x + C(it)").fit(X, Y).coef_, declared.coef_)


@pytest.mark.parametrize(
    "levels",
    [
        ["4", "f", "r"],
        ["18-24", "25-34", "35-44", "65+"],
        ["<5", "5-10", ">10"],
        ["36 months", "60 months"],
        ["50+", "18-49"],
        [f"{year} Q{quarter}" for year in range(1981, 1993) for quarter in (1, 2)],
        ["1st", "2nd", "3rd"],
        ["Jan", "Feb", "May"],
        ["2020Q1", "2020Q2"],
        ["2018-19", "2019-20"],
        [f"Site {i}" for i in range(30)],
        [f"{i}{letter}" for i in range(1, 6) for letter in "ABCD"],
        ["Marketing 1", "Decor 2"],
    ],
)
def test_labels_are_factors_though_they_hold_digits(levels):
    model = SweepOLSRegressor().fit(through_csv(np.resize(levels, N)), Y)
    assert model.coef_names_.tolist() == ["x", *(f"it[{level}]" for level in sorted(levels)[1:])]


@pytest.mark.parametrize(
    ("message", "values"),
    [
        ("mostly numbers", np.resize(["z", "2", "6"], N)),
        ("mostly numbers", np.resize([f"{i}%" for i in range(9)], N)),
        ("mostly numbers", ["74 bhp", "90 bhp", "68 bhp"]),
        ("dates or times", np.resize(["Jan-21", "Feb-21"], N)),
        ("identifier", [f"p{i}" for i in range(99)]),
        ("identifier", [f"p{min(i, 110)}" for i in range(N)]),
    ],
)
def test_doubtful_text_is_a_factor_with_a_warning(message, values):
    with pytest.warns(UserWarning, match=f"'it' of X .*{message}.*categorical_features"):
        model = SweepOLSRegressor().fit(pd.DataFrame({"it": values}), Y[: len(values)])
    assert model.rank_ == len(set(values)) - 1


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_text_that_fits_whole_fits_in_any_part():
    rng = np.random.default_rng(0)
    pool = [*"abcdez?", *map(str, range(12)), "1/2", "May 5", "5%", "$3", "2021-01-25"]
    pool += [f"{i} kg" for i in range(12)] + [f"state {i}" for i in range(30)]
    n_fitted = 0
    for _ in range(40):
        X = pd.DataFrame({"it": rng.choice(rng.choice(pool, rng.integers(2, 40)), N)})
        try:
            SweepOLSRegressor().fit(X, Y)
        except ValueError:
            continue
        n_fitted += 1
        for part in (X[:2], X[:15], X.sort_values("it")[:20], X.drop_duplicates()):
            assert np.isfinite(SweepOLSRegressor().fit(part, Y[part.index]).predict(X)).all()
    assert 15 < n_fitted < 40


def test_whole_numbers_as_text_are_ambiguous_unless_a_formula_says():
    X = pd.DataFrame({"zip": np.resize(["02134", "10001", "94110"], N)})
    message = r"'zip' of X holds whole numbers.*to_numeric.*categorical"
    with pytest.warns(UserWarning, match=message):
        assert SweepOLSRegressor().fit(X, Y).coef_names_[0] == "zip[10001]"
    with pytest.raises(ValueError, match=message):
        SweepOLSRegressor().fit(pd.DataFrame({"zip": [f"0213{i % 10}" for i in range(N)]}), Y)
    assert SweepOLSRegressor(formula="C(zip)").fit(X, Y).coef_names_[0] == "zip[10001]"
    expected = SweepOLSRegressor().fit(X.astype(int), Y).coef_
    assert_allclose(SweepOLSRegressor(formula="I(zip)").fit(X, Y).coef_, expected)


def test_decimals_as_text_are_numbers():
    X = pd.DataFrame({"it": [f" {x:g}" for x in AMOUNTS]})
    expected = SweepOLSRegressor().fit(X.astype(float), Y)
    for table in (X, pl.from_pandas(X), dd.from_pandas(X, npartitions=2)):
        assert_allclose(SweepOLSRegressor().fit(table, Y).coef_, expected.coef_)


def test_a_spreadsheets_mixture_of_numbers_and_text():
    X = pd.DataFrame({"it": pd.Series(but_for(3, "?"), dtype=object)})
    with pytest.raises(ValueError, match=r"'\?' at row position 3"):
        SweepOLSRegressor().fit(X, Y)


def test_levels_that_differ_in_case_or_spaces_get_a_warning():
    X = through_csv(np.resize(["Paris", "Nice", "paris "], N))
    with pytest.warns(UserWarning, match=r"'it' of X has levels that differ.*'Paris' and 'paris '"):
        SweepOLSRegressor().fit(X, Y)


@pytest.mark.filterwarnings("error")
def test_declared_levels_are_taken_as_they_are():
    X = through_csv(np.resize(["AA", "Aa", "aa"], N))
    assert SweepOLSRegressor(categorical_features=["it"]).fit(X, Y).rank_ == 3
    assert SweepOLSRegressor().fit(X.astype({"it": "category"}), Y).rank_ == 3


def test_empty_rows_of_a_file():
    text = "size,kind,price\n" + "".join(f"{i},{'ab'[i % 2]},{i * i}\n" for i in range(9)) + ",,\n"
    table = pd.read_csv(io.StringIO(text))
    with pytest.raises(ValueError, match=r"'price'.*row position 9.*on_missing='drop'"):
        SweepOLSRegressor(formula="price ~ .").fit(table)
    assert SweepOLSRegressor(formula="price ~ .", on_missing="drop").fit(table).n_samples_seen_ == 9


def test_a_row_of_units_that_is_dropped_does_not_make_a_column_text():
    X = through_csv(but_for(0, "kg"))
    model = SweepOLSRegressor(on_missing="drop").fit(X, np.r_[np.nan, Y[1:]])
    assert_allclose(model.coef_, SweepOLSRegressor().fit(X[1:].astype(float), Y[1:]).coef_)
    with pytest.raises(ValueError, match="'kg' at row position 0"):
        model.fit(X, Y, np.arange(N))


def test_a_stream_is_judged_by_all_its_rows():
    model = SweepOLSRegressor().partial_fit(pd.DataFrame({"it": ["none"] * 5}), Y[:5])
    with pytest.raises(ValueError, match=r"'it' of X.*mostly numbers"):
        model.partial_fit(pd.DataFrame({"it": AMOUNTS.astype(str)}), Y)
    with pytest.warns(UserWarning, match="'None' and 'none'"):
        model.partial_fit(pd.DataFrame({"it": ["None"]}), Y[:1])

    firms = pd.DataFrame({"firm": [f"F{i}" for i in range(N)]})
    model = SweepOLSRegressor().partial_fit(firms, Y)
    with pytest.raises(ValueError, match="identifier"):
        model.predict(firms)
    assert_allclose(model.partial_fit(firms, 3 * Y).predict(firms), 2 * Y)


def test_dask_judges_the_whole_column():
    X = pd.DataFrame({"firm": np.resize([f"F{i}" for i in range(N // 3)], N)})
    assert SweepOLSRegressor().fit(dd.from_pandas(X, npartitions=3), Y).rank_ == N // 3 - 1
    late_decimals = pd.DataFrame({"it": [*map(str, range(N - 1)), "0.5"]})
    assert SweepOLSRegressor().fit(dd.from_pandas(late_decimals, npartitions=3), Y).rank_ == 1
    with pytest.raises(ValueError, match=r"'it' of X holds text: 'n\.a\.'"):
        SweepOLSRegressor().fit(dd.from_pandas(through_csv(but_for(7, "n.a.")), npartitions=3), Y)


@pytest.mark.parametrize("mark", ["", "-", "?"])
def test_a_sign_is_a_gap_only_among_numbers(mark):
    y = np.arange(12.0)
    grades = pd.DataFrame({"grade": ["K", "PreK", "TK", "1", "2", mark] * 2})
    assert len(SweepOLSRegressor().fit(grades, y).coef_) == 5
    with pytest.raises(ValueError, match="holds text"):
        SweepOLSRegressor().fit(pd.DataFrame({"grade": ["1", "2", mark] * 4}), y)


def test_many_gaps_crowd_out_no_other_fault():
    table = pd.DataFrame({f"gappy{j}": [np.nan, *range(11)] for j in range(25)})
    table["price"] = [f"${j},000" for j in range(12)]
    with pytest.raises(ValueError, match="several faults") as error:
        SweepOLSRegressor().fit(table, np.arange(12.0))
    assert all(name in str(error.value) for name in table)
