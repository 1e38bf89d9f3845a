import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler

from sweepreg import NotEstimableWarning, SweepOLSRegressor
from tests import datasets, problems


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def aliased(rng):
    X = pd.DataFrame(rng.normal(size=(50, 3)), columns=["x0", "x1", "x2"])
    return X.assign(x3=2 * X.x1 - X.x2), X.sum(axis=1) + rng.normal(size=50)


def test_the_later_column_is_named_and_left_out(aliased):
    model = SweepOLSRegressor().fit(*aliased)
    assert model.aliased_features_.tolist() == ["x3"]
    assert (model.coef_[3], model.rank_, model.df_resid_) == (0, 3, 46)
    assert_array_equal(np.isnan(model.pvalues_), model.aliased_mask_)


@pytest.mark.parametrize("seed", range(10))
def test_order_units_and_offsets_change_neither_rank_nor_fit(seed):
    rng = np.random.default_rng(seed)
    X, y, weights = problems.dummies(rng, 80)
    X = np.column_stack([X, X[:, 0] / 3 + X[:, 4]])
    first = SweepOLSRegressor().fit(X, y, weights)
    moved = X + 10.0 ** rng.integers(0, 6, 12)
    moved = (moved * 10 ** rng.uniform(-20, 20, 12))[:, rng.permutation(12)]
    second = SweepOLSRegressor(tol=1e-10).fit(moved, y, weights)
    assert second.rank_ == first.rank_ == 8
    assert_allclose(second.predict(moved), first.predict(X), atol=1e-8)


def test_float32_rounding_is_an_alias_but_whole_numbers_have_none(rng):
    celsius = rng.normal(20, 5, 60).astype("f4")
    year = rng.integers(1990, 2020, 60).astype("f4")
    date = (20240100 + 2 * rng.integers(0, 2, 60)).astype("f4")
    X = np.column_stack([celsius, celsius + np.float32(273.15), year, year**2, date - 1e7])
    model = SweepOLSRegressor().fit(X, rng.normal(size=60))
    assert model.aliased_features_.tolist() == ["x1"]
    assert model.is_estimable(X).all()


def test_each_column_of_a_frame_has_its_own_rounding(rng):
    x = rng.normal(size=60)
    X = pd.DataFrame({"a": x, "near": x + 1e-8 * rng.normal(size=60), "b": rng.normal(size=60)})
    X["narrow"] = X.b.astype("f4")
    assert SweepOLSRegressor().fit(X, x).aliased_features_.tolist() == ["narrow"]


def test_tol_drops_near_aliases(rng):
    X = rng.normal(size=(50, 2))
    X[:, 1] = X[:, 0] + 1e-6 * X[:, 1]
    y = rng.normal(size=50)
    assert [SweepOLSRegressor(tol=tol).fit(X, y).rank_ for tol in (1e-7, 1e-5)] == [2, 1]
    assert SweepOLSRegressor(tol=1e-5).fit(X, y).is_estimable(X).all()


def test_raise_shows_the_equations(aliased):
    X, y = aliased
    with pytest.raises(
        ValueError, match=r"x3 = 2\*x1 - x2\n  c = 0.5\n  z = 0\n  k = 273.15 \+ x0"
    ):
        SweepOLSRegressor(on_alias="raise").fit(X.assign(c=0.5, z=0, k=X.x0 + 273.15), y)


@pytest.mark.parametrize("shape", [(50, 8), (9, 9), (10, 20), (10, 90)])
@pytest.mark.parametrize("intercept", [True, False])
def test_min_norm_is_the_pseudoinverse(rng, shape, intercept):
    X, Y = rng.normal(size=shape) + 1, rng.normal(size=(shape[0], 2))
    X[:, 3], X[:, 5] = X[:, 1] - X[:, 2] + 2, 3 * X[:, 1]
    X[1] = X[0]
    model = SweepOLSRegressor(on_alias="min_norm", fit_intercept=intercept).fit(X, Y)
    centred = X - intercept * X.mean(axis=0)
    assert_allclose(model.coef_.T, np.linalg.pinv(centred, 1e-10) @ Y, atol=1e-10)
    assert_allclose(model.intercept_, intercept * (Y - X @ model.coef_.T).mean(axis=0), atol=1e-10)
    assert_allclose(model.singular_, np.linalg.svd(centred, compute_uv=False), atol=1e-10)


def test_min_norm_has_statistics_only_for_what_is_identified(aliased):
    dropped = SweepOLSRegressor().fit(*aliased)
    model = SweepOLSRegressor(on_alias="min_norm").fit(*aliased)
    assert_allclose(model.stderr_, [dropped.stderr_[0], np.nan, np.nan, np.nan])
    assert_allclose(model.intercept_stderr_, dropped.intercept_stderr_)


def test_min_norm_keeps_the_fit_in_any_units(rng):
    X, y, _ = problems.exact_aliases(rng, 60)
    models = [SweepOLSRegressor(on_alias=how, tol=1e-10) for how in ("drop", "min_norm")]
    fits = [model.fit(X, y).predict(X) for model in models]
    assert_allclose(*fits, atol=1e-8)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_predict_warns_once_with_the_count(aliased, form):
    X, y = aliased[0].to_numpy(), aliased[1]
    model = SweepOLSRegressor().fit(form(X), y)
    new = np.array([[0, 1, 1, 1], [0, 1, 1, 0], [1e9, 3e8, 0.1, 6e8 - 0.1], [1e9, 0, 0, 1e-6]])
    assert model.is_estimable(form(new)).tolist() == [True, False, True, False]
    with pytest.warns(NotEstimableWarning, match="^Some rows break an alias") as caught:
        model.predict(form(new))
    assert [warning.message.count for warning in caught] == [2]


@pytest.mark.filterwarnings("ignore::sweepreg.NotEstimableWarning")
@pytest.mark.parametrize("learn", ["fit", "partial_fit"])
@pytest.mark.parametrize("seed", range(6))
def test_rows_that_break_an_alias_are_predicted_as_linear_regression_does(learn, seed):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.normal(size=(80, 3)), np.eye(4)[np.arange(80) % 4], np.zeros(80)]
    X = np.c_[X, X[:, 0] - 2 * X[:, 1] + 1][:, rng.permutation(9)]
    Y, weights = rng.normal(size=(80, 2)), rng.uniform(1, 2, 80)
    new = np.vstack([X[:3], rng.normal(size=(4, 9))])
    options = {"fit_intercept": seed != 5}
    model = getattr(SweepOLSRegressor(**options), learn)(X, Y, weights)
    expected = LinearRegression(**options).fit(X, Y, weights).predict(new)
    assert_allclose(model.predict(new), expected, atol=1e-10)
    assert_allclose(model.predict(sparse.csr_array(new)), expected, atol=1e-10)
    intervals = model.summary()[1].predict(new, "confidence")
    assert_allclose(intervals.prediction, expected[:, 1], atol=1e-10)
    assert not model.coef_[:, model.aliased_mask_].any()

    dropped = SweepOLSRegressor(on_alias="drop", **options).fit(X, Y, weights)
    assert_allclose(dropped.predict(new), new @ model.coef_.T + model.intercept_, atol=1e-10)
    model.coef_ = 2 * model.coef_
    assert_allclose(model.predict(new), new @ model.coef_.T + model.intercept_, atol=1e-10)


@pytest.mark.filterwarnings("ignore::sweepreg.NotEstimableWarning")
def test_a_real_table_whose_held_out_rows_break_aliases():
    rooms = datasets.r_table("modeldata", "hotel_rates").drop(columns="arrival_date")
    X = rooms.sample(3000, random_state=0)
    y = X.pop("avg_price_per_room")
    text = X.select_dtypes(exclude="number").columns
    encode = make_column_transformer(
        (make_pipeline(StandardScaler(), PolynomialFeatures(2)), X.columns.drop(text)),
        (OneHotEncoder(handle_unknown="ignore"), text),
    )
    pipeline = make_pipeline(encode, SweepOLSRegressor())
    folds = KFold(5, shuffle=True, random_state=0)
    scores = cross_val_score(pipeline, X.fillna(dict.fromkeys(text, "NA")), y, cv=folds)
    assert_allclose(scores.mean(), 0.495, atol=1e-3)


@pytest.mark.parametrize("kind", problems.KINDS)
def test_training_rows_are_estimable(kind, rng):
    X, y, _ = kind(rng, 200)
    X = np.column_stack([X, 0.7 * X[:, 0] - X[:, 1] / 3])
    assert SweepOLSRegressor().fit(X, y).is_estimable(X).all()


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_nearly_dependent_columns_do_not_crowd_out_later_ones(rng, dtype):
    t = rng.uniform(size=400)
    X = np.exp(-((t[:, None] - np.linspace(0, 1, 120)) ** 2) / 0.05)
    model = SweepOLSRegressor().fit(X.astype(dtype), np.sin(9 * t))
    assert 10 < model.rank_ < 40
    assert model.r2_ > 1 - 1e-6


@pytest.mark.parametrize(("gap", "rank"), [(0, 39), (2**-28, 40)])
def test_a_sparse_trap_is_broken_by_fractions_that_its_sums_lose(rng, gap, rank):
    X = np.eye(40)[np.arange(4000) % 40]
    X[[79, 119], 39] += [gap, -gap]
    model = SweepOLSRegressor(tol=0).fit(sparse.csr_array(X), rng.normal(size=4000))
    assert model.rank_ == rank


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("intercept", [True, False])
def test_an_alias_of_a_few_among_many_columns(rng, form, intercept):
    X = rng.normal(size=(6000, 40)) * (rng.random((6000, 40)) < 0.05)
    X[:, 30] = X[:, 3] - 0.3 * X[:, 17]
    y = X[:, 5] / 3 + 1e-9 * rng.normal(size=6000)
    model = SweepOLSRegressor(fit_intercept=intercept).fit(form(X), y)
    expected = SweepOLSRegressor(fit_intercept=intercept).fit(np.delete(X, 30, axis=1), y)
    assert np.flatnonzero(model.aliased_mask_).tolist() == [30]
    assert_allclose(np.delete(model.pvalues_, 30), expected.pvalues_, atol=1e-9)
