import pickle
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import skops.io
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sweepreg import (
    DiagnosticsDisplay,
    NotEstimableWarning,
    SweepFeatureSelector,
    SweepOLSRegressor,
    SweepOLSRegressorCV,
    influence,
    summary,
)
from tests.tables import assert_same_fit, baselines_last, dummies, simulated_table

FORMULAS = [
    None,
    "city * kind + size",
    "city * size + kind:year",
    "city:kind + size",
    "city + kind + size - 1",
    "city * kind * C(rooms)",
    "city:kind + city:C(rooms) + size:year:kind",
    "city / size + kind:size",
]
ignore_new_levels = pytest.mark.filterwarnings("ignore::sweepreg.NotEstimableWarning")


def weights_for(seed, n):
    return None if seed % 2 else np.random.default_rng(seed).uniform(0.1, 5, n)


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize(("seed", "n"), [(0, 90), (1, 400), (2, 3000), (3, 30_000), (4, 30_000)])
def test_a_table_is_fitted_as_its_dummies_are(formula, seed, n):
    X, y = simulated_table(seed, n)
    w = weights_for(seed, n)
    model = SweepOLSRegressor(formula=formula).fit(X, y, w)
    explicit = baselines_last(dummies(X, model.coef_names_))
    expected = SweepOLSRegressor(fit_intercept="- 1" not in str(formula)).fit(explicit, y, w)
    assert_same_fit(model, expected, is_reordered=True)
    assert_allclose(model.predict(X), expected.predict(explicit), atol=1e-7)


@pytest.mark.parametrize("formula", FORMULAS[1:4])
@pytest.mark.parametrize("n", [300, 12_000])
@pytest.mark.filterwarnings("ignore:.*leverage 1")
def test_reports_on_a_table_are_those_on_its_dummies(formula, n):
    X, y = simulated_table(0, n)
    w = weights_for(0, n)
    model = SweepOLSRegressor(formula=formula).fit(X, y, w)
    explicit = baselines_last(dummies(X, model.coef_names_))
    expected = SweepOLSRegressor().fit(explicit, y, w)
    for ours, theirs in [
        ({"cov": "HC3"}, {}),
        ({"cov": "HAC", "lags": 2}, {}),
        ({"cov": "cluster", "clusters": "year"}, {"clusters": X.year}),
    ]:
        report = model.summary(X, y, sample_weight=w, **ours)
        plain = expected.summary(explicit, y, sample_weight=w, **ours | theirs)
        errors = report.coefficients.std_error
        assert_allclose(errors, plain.coefficients.std_error[errors.index], 1e-8)
        pd.testing.assert_frame_equal(
            report.predict(X[:50], "confidence"), plain.predict(explicit[:50], "confidence")
        )
    pd.testing.assert_frame_equal(
        influence(model, X, y, sample_weight=w),
        influence(expected, explicit, y, sample_weight=w),
        atol=1e-7,
    )
    assert len(DiagnosticsDisplay.from_estimator(model, X, y, sample_weight=w).fitted) == n


@pytest.mark.filterwarnings("ignore:.*leverage 1")
def test_robust_errors_with_many_levels():
    X, y = simulated_table(0, 6000)
    model = SweepOLSRegressor(formula="size + C(year) * kind + city:size").fit(X, y)
    explicit = dummies(X, model.coef_names_)
    expected = SweepOLSRegressor().fit(explicit, y)
    for options in ({"cov": "HC3"}, {"cov": "cluster", "clusters": X.index // 3}):
        report = model.summary(X, y, **options)
        plain = expected.summary(explicit, y, **options)
        assert_allclose(report.coefficients.std_error, plain.coefficients.std_error, 1e-8)
    assert_allclose(influence(model, X, y).leverage, influence(expected, explicit, y).leverage)
    intervals = report.predict(X.assign(kind=X.kind.where(X.index > 0, "tent")), "confidence")
    assert_allclose(intervals.low[1:], plain.predict(explicit, "confidence").low[1:])
    assert np.isnan(intervals.low[0])


def test_names_describe_the_input_and_the_models_columns():
    X, y = simulated_table()
    model = SweepOLSRegressor().fit(X[["size", "kind"]], y)
    assert model.feature_names_in_.tolist() == ["size", "kind"]
    assert model.coef_names_.tolist() == ["size", "kind[house]", "kind[loft]"]
    assert model.summary().anova().index.tolist() == ["size", "kind", "residual"]
    assert SweepOLSRegressor().fit([[1], [2]], [1, 2]).coef_names_.tolist() == ["x0"]


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.astype({"city": object, "kind": "category"}),
        lambda X: X.convert_dtypes(),
        lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
        lambda X: pa.Table.from_pandas(X.astype({"kind": "category"})).to_pandas(
            types_mapper=pd.ArrowDtype
        ),
        pl.from_pandas,
        lambda X: pl.from_pandas(X).cast({"city": pl.Categorical}),
        lambda X: pl.concat([pl.from_pandas(X[:99]), pl.from_pandas(X[99:])], rechunk=False),
        pa.Table.from_pandas,
        lambda X: pa.Table.from_pandas(X.astype({"city": "category"})).to_batches()[0],
        lambda X: dd.from_pandas(X, npartitions=3),
    ],
)
@pytest.mark.parametrize("formula", [None, "city * log(size) + C(rooms)"])
def test_every_kind_of_frame_gives_one_fit(convert, formula):
    X, y = simulated_table()
    expected = SweepOLSRegressor(formula=formula).fit(X, y)
    model = SweepOLSRegressor(formula=formula).fit(convert(X), y.to_numpy())
    assert_same_fit(model, expected)
    assert_allclose(np.asarray(expected.predict(convert(X))), expected.predict(X))
    assert model.score(convert(X), y.to_numpy()) == pytest.approx(expected.r2_)


def test_arrays_have_factors_by_position_or_by_their_text():
    X, y = simulated_table()
    expected = SweepOLSRegressor(categorical_features=["rooms"]).fit(X, y)
    for data in (X.to_numpy(), X.to_numpy().tolist()):
        model = SweepOLSRegressor(categorical_features=[-1]).fit(data, y)
        assert_allclose(model.coef_, expected.coef_)
        assert_allclose(model.predict(data), expected.predict(X))
    numbers = X[["size", "rooms"]].to_numpy()
    for declared in ([1], [False, True], np.array([1])):
        model = SweepOLSRegressor(categorical_features=declared).fit(numbers, y)
        assert model.coef_names_.tolist() == ["x0", "x1[2]", "x1[3]", "x1[4]"]


def test_a_category_of_numbers_is_a_factor():
    X, y = simulated_table()
    model = SweepOLSRegressor().fit(X[["rooms"]].astype("category"), y)
    assert model.coef_names_.tolist() == ["rooms[2]", "rooms[3]", "rooms[4]"]
    for rooms in ([1, 4], [1.0, 4.0], ["1", "4"]):
        predictions = model.predict(pd.DataFrame({"rooms": rooms}))
        assert_allclose(predictions, y.groupby(X.rooms).mean()[[1, 4]])


def test_the_baseline_is_the_first_declared_level_that_occurs():
    X, y = simulated_table()
    order = ["tent", "loft", "flat", "yurt", "house"]
    declared = X[["kind"]].astype(pd.CategoricalDtype(order))
    enum = pl.from_pandas(X[["kind"]]).cast(pl.Enum(order))
    ordered = X[["kind"]].astype(pd.CategoricalDtype(order, ordered=True))
    for data in (declared, enum, pa.Table.from_pandas(ordered)):
        model = SweepOLSRegressor().fit(data, y)
        assert model.coef_names_.tolist() == ["kind[flat]", "kind[house]"]


def test_numbers_and_dates_are_sorted_by_value():
    days = pd.to_datetime(["2021-03-01", "2020-12-31"] * 6)
    X = pd.DataFrame({"dose": [10, 2.5, 100] * 4, "day": days})
    model = SweepOLSRegressor(categorical_features=["dose", "day"]).fit(X, np.arange(12.0) ** 2)
    assert model.coef_names_.tolist() == ["dose[10]", "dose[100]", "day[2021-03-01]"]
    assert_allclose(model.predict(pl.from_pandas(X).cast({"day": pl.Date})), model.predict(X))


def test_large_identifiers_beside_a_null_stay_apart():
    data = {"y": [1.0, 2, 3, 4, 5], "id": [2**60 + 1, 2**60 + 2, None, 2**60 + 1, 2**60 + 2]}
    encoded = pa.array(data["id"]).dictionary_encode(null_encoding="encode")
    for table in (pl.DataFrame(data), pa.table(data), pa.table(data | {"id": encoded})):
        model = SweepOLSRegressor(formula="y ~ C(id)", on_missing="drop").fit(table)
        assert model.coef_names_.tolist() == [f"id[{2**60 + 2}]"]


def test_a_level_of_no_weight_counts_nowhere():
    X, y = simulated_table()
    kept = X.city != "Lyon"
    formula = "city + bs(size, df=5)"
    model = SweepOLSRegressor(formula=formula).fit(X, y, kept * 1.0)
    assert_same_fit(model, SweepOLSRegressor(formula=formula).fit(X[kept], y[kept]))
    assert (influence(model, X, y, sample_weight=kept * 1.0).leverage[~kept] == 0).all()


def test_a_factor_of_one_level_has_no_column_and_a_note():
    X, y = simulated_table()
    model = SweepOLSRegressor().fit(X[["size"]].assign(country="FR"), y)
    assert model.coef_names_.tolist() == ["size"]
    assert "country is 'FR' in every row" in model.summary().notes[0]


@pytest.mark.parametrize("formula", ["city + kind", "city * size", "city * C(rooms) - 1"])
def test_an_unseen_level_gets_the_weighted_average_effect(formula):
    X, y = simulated_table()
    X["city"] = X.city.replace("Rome", "Lyon")
    w = weights_for(0, len(X))
    model = SweepOLSRegressor(formula=formula).fit(X, y, w)
    shares = pd.Series(w).groupby(X.city).sum() / w.sum()
    average = sum(share * model.predict(X[:9].assign(city=c)) for c, share in shares.items())
    new = pd.concat([X[:9].assign(city="Bern"), X[:2]])
    with pytest.warns(NotEstimableWarning, match="level") as caught:
        predictions = model.predict(new)
    assert caught[0].message.count == 9
    assert_allclose(predictions, [*average, *model.predict(X[:2])])
    assert model.is_estimable(new).tolist() == [False] * 9 + [True] * 2
    table = model.summary().predict(new, "confidence")
    assert_allclose(table.prediction, predictions)
    assert table.low.isna().tolist() == [True] * 9 + [False] * 2


@pytest.mark.parametrize("seed", range(4))
def test_an_empty_cell_is_intrinsic_and_not_estimable(seed):
    X, y = simulated_table(seed)
    X["city"] = X.city.replace("Rome", "Paris")
    model = SweepOLSRegressor(formula="city * kind").fit(X, y)
    assert model.summary().aliases.kind.tolist() == ["intrinsic"]
    counts = pd.crosstab(X.city, X.kind).stack()
    cells = counts.index.to_frame(index=False)
    assert model.is_estimable(cells).tolist() == (counts > 0).tolist()


def test_a_nested_factor_is_a_finding():
    X, y = simulated_table()
    X["french"] = np.where(X.city.isin(["Oslo", "Rome"]), "no", "yes")
    aliases = SweepOLSRegressor(formula="city + french").fit(X, y).summary().aliases
    assert aliases.to_numpy().tolist() == [
        ["french[yes] = 1 - city[Oslo] - city[Rome]", "extrinsic"]
    ]


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("seed", range(4))
def test_streams_equal_one_fit_when_levels_come_late(formula, seed):
    X, y = simulated_table(seed, [300, 300, 2000, 2000][seed])
    order = X.sort_values(["city", "kind"][:: 1 if seed < 2 else -1], ascending=False).index
    X, y = X.loc[order], y.loc[order]
    w = pd.Series(weights_for(seed, len(X)), X.index).fillna(1.0)
    blank = SweepOLSRegressor(formula=formula)
    expected = clone(blank).fit(X, y, w)
    parts = [(X.iloc[i], y.iloc[i], w.iloc[i]) for i in np.array_split(np.arange(len(X)), 7)]
    streamed = clone(blank).fit(*parts[0])
    for part in parts[1:]:
        streamed = pickle.loads(pickle.dumps(streamed)).partial_fit(*part)
    models = [clone(blank).fit(*part) for part in parts]
    lazy = dd.from_pandas(X.assign(y=y, w=w), npartitions=5, sort=False)
    on_dask = clone(blank).fit(lazy[list(X)], lazy.y, lazy.w)
    for model in (streamed, models[3].merge(*models[4:], *models[:3]), on_dask):
        assert_same_fit(model, expected, 1e-8)


def test_a_stream_of_single_rows_and_of_codes_read_in_two_ways():
    X = pd.DataFrame({"grade": ["3", "2", "2", "B", "10", "B", "3"], "x": np.arange(7.0) ** 2})
    y = np.array([1, 5, 2, 8, 3, 9, 4.0])
    model = SweepOLSRegressor(categorical_features=["grade"])
    for i in range(len(X)):
        row = X[i : i + 1]
        model.partial_fit(row if i in (3, 5) else row.astype({"grade": int}), y[i : i + 1])
    assert_same_fit(model, clone(model).fit(X, y))


def test_models_of_other_kinds_do_not_merge():
    X, y = simulated_table()
    numbers = SweepOLSRegressor().fit(X[["rooms"]], y)
    with pytest.raises(ValueError, match="numbers with one that has factors"):
        numbers.merge(SweepOLSRegressor().fit(X[["rooms"]].astype("category"), y))
    with pytest.raises(ValueError, match="other terms"):
        SweepOLSRegressor(formula="city").fit(X, y).merge(
            SweepOLSRegressor(formula="kind").fit(X, y)
        )
    with pytest.raises(ValueError, match="formula=None and formula='rooms'"):
        numbers.set_params(formula="rooms").partial_fit(X[["rooms"]], y)


@pytest.mark.parametrize("kind", [SweepOLSRegressor, SweepOLSRegressorCV])
def test_a_saved_model_reads_raw_tables(kind):
    X, y = simulated_table()
    X["price"] = y
    model = kind(formula="price ~ C(city, base='Paris') * poly(size, 2) + ns(year, df=3)").fit(X)
    dumped = skops.io.dumps(model)
    assert skops.io.get_untrusted_types(data=dumped) == [f"sweepreg.{kind.__name__}"]
    for loaded in (
        pickle.loads(pickle.dumps(model)),
        skops.io.loads(dumped, trusted=[f"sweepreg.{kind.__name__}"]),
    ):
        assert_allclose(loaded.predict(X), model.predict(X), 1e-13)
        assert repr(loaded.summary()) == repr(model.summary())


def test_more_dummies_than_rows():
    X, y = simulated_table(0, 40)
    model = SweepOLSRegressor(formula="C(year) * kind").fit(X, y)
    assert_allclose(model.predict(X), y.groupby([X.year, X.kind]).transform("mean"), atol=1e-9)


def test_too_many_levels_are_refused_by_name():
    n = 40_000
    X = pd.DataFrame({"firm": np.arange(n) // 2, "x": np.arange(n) % 7})
    for method in ("fit", "partial_fit"):
        with pytest.raises(ValueError, match=r"limit.*'firm' alone has 19,999 columns"):
            getattr(SweepOLSRegressor(categorical_features=["firm"]), method)(X, np.ones(n))


def test_memory_is_that_of_the_codes():
    rng = np.random.default_rng(0)
    n = 200_000
    X = pd.DataFrame({name: pd.Categorical(rng.integers(0, 150, n)) for name in "ab"})
    y = rng.normal(size=n)
    tracemalloc.start()
    SweepOLSRegressor().fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * 8 * n  # the dummies would be 300 numbers a row


def test_names_stay_text():
    X, y = simulated_table()
    X = pd.DataFrame({"<b>$x$": X.kind.replace("loft", "<script>$\\bad{$"), "1 + `a`": X.year})
    X["copy"] = X.iloc[:, 0]
    model = SweepOLSRegressor().fit(X, y)
    page = model.summary()._repr_html_()
    assert "<script>" not in page
    assert "<b>" not in page
    assert "copy[flat] = <b>$x$[flat]" in model.summary().aliases.equation.tolist()
    selector = SweepFeatureSelector(n_features_to_select=2).fit(X, y)
    selector.plot_path().figure.canvas.draw()
    refit = pickle.loads(pickle.dumps(SweepOLSRegressor(formula=selector.formula_).fit(X, y)))
    assert_allclose(refit.predict(X), model.predict(X))


def test_a_pipeline_gives_its_names_to_factors():
    X, y = simulated_table()
    scale = make_column_transformer(
        (StandardScaler(), ["size"]), ("passthrough", ["kind"]), verbose_feature_names_out=False
    )
    pipeline = make_pipeline(scale, SweepOLSRegressor()).fit(X, y)
    names = summary(pipeline, X, y, cov="HC1").coefficients.index.tolist()
    assert names == ["intercept", "size", "kind[house]", "kind[loft]"]


@ignore_new_levels
def test_formulas_can_be_searched():
    X, y = simulated_table()
    candidates = ["year", "size + city + kind", "size + city"]
    search = GridSearchCV(SweepOLSRegressor(), {"formula": candidates}).fit(X, y)
    assert search.best_params_ == {"formula": candidates[1]}
    scores = cross_val_score(SweepOLSRegressor(formula="price ~ size + city"), X.assign(price=y))
    assert scores.mean() == pytest.approx(search.cv_results_["mean_test_score"][2])


def test_a_selector_chooses_whole_terms():
    X, y = simulated_table(0, 2000)
    X["kind"] = X.kind.astype(pd.CategoricalDtype(["loft", "flat", "house"]))
    selector = SweepFeatureSelector(categorical_features=["rooms"], fixed_features=["rooms"])
    pipeline = make_pipeline(selector, SweepOLSRegressor()).fit(X, y)
    assert selector.selected_terms_ == ["size", "city", "kind", "rooms"]
    assert selector.formula_ == "size + city + C(kind) + C(rooms)"
    assert selector.get_support().tolist() == [True, True, False, True, True]
    assert selector.path_["support"][-1].tolist() == selector.support_.tolist()
    kept = X.drop(columns="year").astype({"rooms": "category"})
    pd.testing.assert_frame_equal(selector.transform(X), kept)
    for table in (X, pl.from_pandas(X), pa.Table.from_pandas(X)):
        assert "rooms[2]" in summary(clone(pipeline).fit(table, y)).coefficients.index
    assert "kind[flat]" in summary(pipeline).coefficients.index
    assert selector.set_output(transform="polars").transform(X)["rooms"].dtype == pl.Categorical
    refit = SweepOLSRegressor(formula=selector.formula_).fit(X, y)
    assert_allclose(selector.summary().coefficients.estimate[1:], refit.coef_)


def test_terms_can_be_grouped():
    X, y = simulated_table()
    groups = {"place": ["city", "year"]}
    selector = SweepFeatureSelector(feature_groups=groups).fit(X, y)
    assert selector.selected_terms_ == ["size", "place", "kind"]
    table = SweepOLSRegressor().fit(X, y).summary(feature_groups=groups).anova()
    assert table.df["place"] == 5


def test_without_an_intercept_a_search_may_keep_any_factor():
    X, y = simulated_table()
    X["noise"] = np.where(X.year % 2, "odd", "even")
    model = SweepOLSRegressorCV(formula="noise + kind + size - 1").fit(X, y + 5)
    refit = SweepOLSRegressor(formula=model.formula_).fit(X, y + 5)
    assert_allclose(model.predict(X), refit.predict(X))


@ignore_new_levels
@pytest.mark.parametrize("rare", ["Aarhus", "Rome"])
def test_folds_that_lack_a_level_score_as_refits_do(rare):
    X, y = simulated_table()
    X["city"] = X.city.replace("Rome", rare)
    folds = KFold(4, shuffle=True, random_state=0)
    selector = SweepFeatureSelector(criterion="cv", cv=folds, method="forward").fit(X, y)
    assert "city" in selector.selected_terms_
    refits = cross_val_score(SweepOLSRegressor(formula=selector.formula_), X, y, cv=folds)
    assert selector.path_["score"][-1] == pytest.approx(refits.mean(), rel=1e-9)

    steps = make_pipeline(SweepFeatureSelector(method="forward"), SweepOLSRegressor())
    grid = {"sweepfeatureselector__n_features_to_select": range(1, 6)}
    search = GridSearchCV(steps, grid, cv=folds).fit(X, y)
    model = SweepOLSRegressorCV(cv=folds, min_features_to_select=1).fit(X, y)
    assert_allclose(model.path_["score"], search.cv_results_["mean_test_score"], 1e-9)
    assert_allclose(model.predict(X), search.predict(X))


def test_a_level_of_a_term_that_was_not_selected_does_not_matter():
    X, y = simulated_table()
    model = SweepOLSRegressorCV(formula="size + kind + C(year)").fit(X, y)
    assert model.selected_terms_ == ["size", "kind"]
    assert_allclose(model.predict(X.assign(year=2050)), model.predict(X))
    assert model.coef_[model.coef_names_ == "year[1999]"] == 0
