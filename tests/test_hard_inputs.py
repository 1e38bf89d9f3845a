"""Small simulated inputs on which well-known regression tools go wrong.

The stated values come from rational arithmetic on the stored floats, with columns taken from left
to right, unless R is named. Coefficients and standard errors are listed intercept first.
"""

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import LinearRegression

from sweepreg import NotEstimableWarning, SweepOLSRegressor
from tests.exact import parameters_of
from tests.helpers import METHODS, chosen, summarised
from tests.problems import seeded_uniform


@pytest.fixture(params=["auto", "drop"])
def model(request):
    return SweepOLSRegressor(on_alias=request.param)


def assert_fit(model, *, coefficients, errors, df, rss, r2, aliased=()):
    found_coefficients, found_errors = parameters_of(model)
    assert_allclose(found_coefficients, coefficients, 1e-7 if model.coef_.dtype == "f4" else 1e-9)
    assert_allclose(found_errors, errors, 1e-9)
    assert model.df_resid_ == df
    assert_allclose([model.rss_, model.r2_], [rss, r2], 1e-9)
    assert np.flatnonzero(model.aliased_mask_).tolist() == list(aliased)


def test_the_last_level_of_each_factor_is_aliased(model):
    first = np.arange(600) % 3
    second = ((seeded_uniform(600, 1) + 1) * 2).astype(int)
    x = seeded_uniform(600, 2)
    y = 2 * x + first + second / 2 + seeded_uniform(600, 3)
    model.fit(np.c_[x, np.eye(3)[first], np.eye(4)[second]], y)
    assert_fit(
        model,
        coefficients=[
            3.504182514, 2.008144655, -1.985232078, -0.8995071874, 0, -1.560469481, -1.086168169,
            -0.5184869605, 0,
        ],
        errors=[
            0.05500195282, 0.04089426946, 0.05737671621, 0.05752032319, nan, 0.06498032163,
            0.06457890828, 0.06638406908, nan,
        ],
        df=593,
        rss=194.9726835,
        r2=0.8793648724,
        aliased=[3, 7],
    )  # fmt: skip


def test_money_beside_a_rate_keeps_both(model):
    money = 5e7 + 2e7 * seeded_uniform(40, 6)
    rate = 0.5 + seeded_uniform(40, 7) / 4
    model.fit(np.c_[money, rate], 1e-7 * money + 20 * rate + seeded_uniform(40, 8) / 4)
    assert_fit(
        model,
        coefficients=[0.05625145898, 9.896132464e-08, 19.95976526],
        errors=[0.1127302773, 2.048489968e-09, 0.167219631],
        df=37,
        rss=0.7718493362,
        r2=0.9982998535,
    )


def test_two_minutes_of_epoch_seconds_are_not_aliased_with_the_intercept(model):
    step = np.arange(30.0)
    model.fit(np.c_[1.75e9 + 4 * step], 5 + step + seeded_uniform(30, 12))
    assert_fit(
        model,
        coefficients=[-436360165.1, 0.2493486687],
        errors=[4848261.757, 0.002770435198],
        df=28,
        rss=7.728117325,
        r2=0.9965553797,
    )


def test_a_raw_cubic_in_the_year_has_full_rank(model):
    year = np.arange(1990.0, 2021.0)
    scaled = (year - 2005) / 8
    model.fit(np.c_[year, year**2, year**3], scaled**3 - scaled + seeded_uniform(31, 13) / 4)
    assert_fit(
        model,
        coefficients=[-15754489.17, 23572.4618, -11.75660621, 0.00195449885],
        errors=[374762.5957, 560.7530396, 0.2796799517, 4.649704324e-05],
        df=27,
        rss=0.5652469396,
        r2=0.9941661124,
    )


def test_a_duration_is_aliased_with_its_start_and_end(model):
    """A plain float64 sweep computes the duration's relative pivot as 9.6e-6."""
    start = 1.7e9 + np.round(3e7 * seeded_uniform(40, 17))
    duration = np.round(60 + 50 * seeded_uniform(40, 18))
    model.fit(np.c_[start, start + duration, duration], duration / 10 + seeded_uniform(40, 19))
    assert_fit(
        model,
        coefficients=[-3.394190111, -0.09794571763, 0.09794571979, 0],
        errors=[9.089697392, 0.00315308494, 0.003153084685, nan],
        df=37,
        rss=10.54474137,
        r2=0.9632012004,
        aliased=[2],
    )


def test_kelvin_is_aliased_with_celsius_up_to_float32_rounding(model):
    celsius = (20 + 10 * seeded_uniform(40, 20)).astype("f4") / np.float32(1.1)
    y = (celsius / 2 + seeded_uniform(40, 21)).astype("f4")
    model.fit(np.c_[celsius, celsius + np.float32(273.15)], y)
    assert_fit(
        model,
        coefficients=[0.02604105944, 0.4926230155, 0],
        errors=[0.3202448992, 0.01691983095, nan],
        df=38,
        rss=12.62210948,
        r2=0.9570956259,
        aliased=[1],
    )


def test_a_constant_column_is_aliased_under_weights(model):
    x = seeded_uniform(30, 22)
    y = 3 + 2 * x + seeded_uniform(30, 23) / 4
    model.fit(np.c_[x, np.full(30, 0.1)], y, 1.5 + seeded_uniform(30, 24))
    assert_fit(
        model,
        coefficients=[3.022388094, 2.077213031, 0],
        errors=[0.0266722044, 0.05133452802, nan],
        df=28,
        rss=0.8899073038,
        r2=0.983186771,
        aliased=[1],
    )


def test_a_perfect_fit_gives_idle_columns_no_p_value(model):
    X = seeded_uniform((20, 4), 27)
    model.fit(X, 1 + 2 * X[:, 0])
    assert_fit(
        model,
        coefficients=[1, 2, 0, 0, 0],
        errors=[0, 0, 0, 0, 0],
        df=15,
        rss=0,
        r2=1,
    )
    assert np.isnan(model.pvalues_[1:]).all()


def test_a_saturated_fit_has_coefficients_but_no_inference(model):
    model.fit(np.array([[0.0, 1], [1, 3], [4, 2]]), np.array([2.0, 7, 3]))
    assert_fit(
        model,
        coefficients=[-0.7142857143, -0.4285714286, 2.714285714],
        errors=[nan, nan, nan],
        df=0,
        rss=0,
        r2=1,
    )


def test_wide_data_keep_their_first_columns_or_get_the_minimum_norm():
    X = seeded_uniform((5, 8), 28)
    y = seeded_uniform(5, 29)
    model = SweepOLSRegressor(on_alias="drop").fit(X, y)
    assert_fit(
        model,
        coefficients=[
            0.7323012395, 1.97897623, 0.1089212352, -0.411673571, 2.700176419, 0, 0, 0, 0,
        ],
        errors=[nan, nan, nan, nan, nan, nan, nan, nan, nan],
        df=0,
        rss=0,
        r2=1,
        aliased=[4, 5, 6, 7],
    )  # fmt: skip
    default = SweepOLSRegressor().fit(X, y)
    peer = LinearRegression().fit(X, y)
    assert_allclose(parameters_of(default)[0], np.r_[peer.intercept_, peer.coef_], 1e-9)


def test_rows_of_zero_weight_count_for_nothing(model):
    x = seeded_uniform(20, 30)
    y = 1 + x + seeded_uniform(20, 31)
    weights = np.r_[np.ones(8), np.zeros(12)]
    model.fit(np.c_[x], y, weights)
    assert_fit(
        model,
        coefficients=[0.9940883234, 1.253514862],
        errors=[0.2053520637, 0.3413364163],
        df=6,
        rss=1.949714469,
        r2=0.6920918132,
    )
    # From R's sandwich, on the first eight rows.
    for cov, errors in {"HC0": [0.1779967, 0.2961253], "HC3": [0.2427831, 0.4269918]}.items():
        report = summarised(np.c_[x], y, weights, cov=cov)
        assert_allclose(report.coefficients.std_error, errors, 1e-6)


def test_rows_weighted_to_act_as_constraints_leave_full_rank(model):
    X = seeded_uniform((30, 3), 32)
    weights = np.r_[2.0**50, 2.0**50, np.ones(28)]
    model.fit(X, X @ [1, 2, 3] + seeded_uniform(30, 33) / 8, weights)
    assert_fit(
        model,
        coefficients=[0.02191105597, 1.047957968, 1.894224825, 3.077338921],
        errors=[0.007703257373, 0.0292300404, 0.03390300527, 0.02127018722],
        df=26,
        rss=0.3505434309,
        r2=1,
    )


def test_a_negative_weight_is_refused(model):
    with pytest.raises(ValueError, match="sample_weight"):
        model.fit(seeded_uniform((8, 1), 34), seeded_uniform(8, 35), np.r_[-1.0, np.ones(7)])


def test_r2_without_an_intercept_is_uncentred_and_labelled(model):
    X = 10 + seeded_uniform((20, 1), 36)
    y = 50 + seeded_uniform(20, 37)
    model.set_params(fit_intercept=False).fit(X, y)
    assert_fit(
        model,
        coefficients=[4.958662275],
        errors=[0.06029472848],
        df=19,
        rss=140.5275431,
        r2=0.9971986658,
    )
    assert_allclose(model.score(X, y), -33.90931299, 1e-9)
    assert "are uncentred" in " ".join(model.summary().notes)


def test_r2_is_centred_where_dummies_span_the_constant(model):
    y = 50 + seeded_uniform(21, 38)
    model.set_params(fit_intercept=False).fit(np.eye(3)[np.arange(21) % 3], y)
    assert_fit(
        model,
        coefficients=[49.82672991, 50.00055804, 50.24804688],
        errors=[0.2246160374, 0.2246160374, 0.2246160374],
        df=18,
        rss=6.356997899,
        r2=0.0898559142,
    )
    assert_allclose(1 - model.rss_ / (y @ y), 0.9998790519, 1e-9)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_an_area_beside_dummies_is_fitted_alike_dense_and_sparse(model, container):
    level = np.arange(120) % 12
    area = np.round(1e5 + 9e4 * seeded_uniform(120, 39))
    y = area / 1e3 + level / 8 + seeded_uniform(120, 41) / 8
    model.fit(container(np.c_[area, np.eye(12)[level][:, 1:]]), y)
    assert_fit(
        model,
        coefficients=[
            -0.06138083874, 0.00100004922, 0.2381041684, 0.2793940714, 0.469529124, 0.5966299636,
            0.6393226584, 0.7897512816, 0.9432293714, 1.054399598, 1.18076139, 1.329432184,
            1.465181989,
        ],
        errors=[
            0.02330490989, 1.196941669e-07, 0.03033914687, 0.03022433479, 0.03018883085,
            0.03118142626, 0.03019365043, 0.03016449781, 0.03016468975, 0.03022165304,
            0.03036049559, 0.03042920518, 0.03031105754,
        ],
        df=107,
        rss=0.4867947713,
        r2=0.9999986624,
    )  # fmt: skip


def test_a_row_of_leverage_one_costs_only_its_own_robust_error(model):
    x = seeded_uniform(15, 42)
    X = np.c_[x, np.arange(15) == 0]
    y = 1 + x + seeded_uniform(15, 43)
    model.fit(X, y)
    assert_fit(
        model,
        coefficients=[0.8279452562, 1.317676754, 0.8904866085],
        errors=[0.1509470159, 0.2023315976, 0.5823164409],
        df=12,
        rss=3.572593642,
        r2=0.779474934,
    )
    with pytest.warns(UserWarning, match="leverage 1"):
        errors = summarised(X, y, cov="HC3").coefficients.std_error
    # From R's sandwich, without that row.
    assert_allclose(errors, [0.1755963, 0.2273891, nan], 1e-6)
    with pytest.warns(UserWarning, match="leverage 1"):
        errors = summarised(X, y, cov="HC2").coefficients.std_error
    assert errors.isna().tolist() == [False, False, True]


def test_only_rows_that_obey_an_alias_are_estimable(model):
    x = seeded_uniform(12, 44)
    model.fit(np.c_[x, 2 * x], 1 + 5 * x + seeded_uniform(12, 45) / 4)
    assert_fit(
        model,
        coefficients=[0.8959681193, 4.878770789, 0],
        errors=[0.04913376231, 0.1028909488, nan],
        df=10,
        rss=0.2225032024,
        r2=0.9955720145,
        aliased=[1],
    )
    new_rows = np.array([[1.0, 2], [1, 0]])
    assert model.is_estimable(new_rows).tolist() == [True, False]
    with pytest.warns(NotEstimableWarning):
        assert_allclose(model.predict(new_rows)[0], 5.774739, 1e-6)
    assert_allclose(model.summary().predict([[1, 2]]).prediction, 5.774739, 1e-6)
    # R counts sigma as a parameter. statsmodels does not, and gives -9.79812.
    assert_allclose(model.summary().statistics.aic, -7.79812, 1e-6)


def test_nullable_boolean_and_object_columns_are_read_as_floats(model):
    x = seeded_uniform(12, 46)
    count = np.arange(12)
    columns = {
        "nullable_float": pd.array(x, "Float64"),
        "nullable_integer": pd.array(count, "Int64"),
        "boolean": count % 3 == 0,
        "object": pd.Series(seeded_uniform(12, 47), dtype=object),
    }
    model.fit(pd.DataFrame(columns), x + count + seeded_uniform(12, 48))
    assert_fit(
        model,
        coefficients=[-0.5338562202, 1.00417157, 1.094242249, -0.08480909274, 0.3297126185],
        errors=[0.4530687645, 0.5058318251, 0.0643255091, 0.4478927764, 0.4001678653],
        df=7,
        rss=3.363130106,
        r2=0.9819617274,
    )


def test_a_nan_in_the_target_is_refused(model):
    y = seeded_uniform(8, 50)
    y[3] = nan
    with pytest.raises(ValueError, match="NaN"):
        model.fit(seeded_uniform((8, 1), 51), y)


def test_a_target_with_its_labels_in_another_order_is_paired_by_position_with_a_warning(model):
    X = pd.DataFrame({"x": seeded_uniform(16, 52)})
    y = (3 * X.x + seeded_uniform(16, 53) / 8).sort_values()
    with pytest.warns(UserWarning, match="index"):
        model.fit(X, y)
    assert_allclose(parameters_of(model)[0], [-0.480393, 0.189346], atol=5e-7)
    model.fit(X, y.sort_index())
    assert_allclose(parameters_of(model)[0], [-0.00213935, 3.01404070], atol=5e-9)


def test_swapped_columns_are_not_predicted_by_position(model):
    X = pd.DataFrame(seeded_uniform((10, 2), 54), columns=["a", "b"])
    model.fit(X, X.a + 10 * X.b)
    swapped = pd.DataFrame({"b": [0.0], "a": [1.0]})
    with pytest.raises(ValueError, match="same order"):
        model.predict(swapped)
    assert_allclose(model.predict(swapped[["a", "b"]]), 1)


@pytest.mark.parametrize(
    ("target", "coefficients", "errors"),
    [
        (0, [0.08907636603, 0.6001597872], [0.1804727008, 0.2739468853]),
        (1, [-0.3153869865, -2.426948302], [0.131732419, 0.1999620203]),
    ],
)
def test_each_of_two_targets_has_its_own_inference(target, coefficients, errors):
    x = seeded_uniform(12, 55)
    y = np.c_[x + seeded_uniform(12, 56), -2 * x + seeded_uniform(12, 57)]
    table = summarised(np.c_[x], y)[target].coefficients
    assert_allclose(table.estimate, coefficients, 1e-9)
    assert_allclose(table.std_error, errors, 1e-9)


def test_sites_nested_in_regions_have_only_the_degrees_of_freedom_that_they_add():
    site = np.repeat(np.arange(4), 4)
    X = np.c_[site // 2, np.eye(4)[site][:, 1:]]
    table = summarised(X, site + seeded_uniform(16, 58), feature_groups={"site": [1, 2, 3]}).anova()
    assert_allclose(table[["df", "sum_sq"]], [[1, 12.395694], [2, 4.504714], [12, 3.416233]], 1e-6)


def test_an_offset_does_not_inflate_the_vif():
    report = summarised(100 + seeded_uniform((20, 2), 59), seeded_uniform(20, 60))
    assert_allclose(report.coefficients.vif[1:], 1.000354239, 1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_selection_stops_at_a_perfect_fit(method):
    X = seeded_uniform((20, 4), 27)
    assert chosen(X, 1 + 2 * X[:, 0], method=method) == [0]


@pytest.mark.parametrize("criterion", ["aic", "bic"])
@pytest.mark.parametrize("method", METHODS)
def test_selection_can_keep_every_feature(method, criterion):
    X = seeded_uniform((40, 3), 61)
    y = X @ [3, 3, 3] + seeded_uniform(40, 62) / 8
    assert chosen(X, y, method=method, criterion=criterion) == [0, 1, 2]


@pytest.mark.parametrize("criterion", ["aic", "bic"])
@pytest.mark.parametrize("method", METHODS)
def test_selection_can_keep_no_feature(method, criterion):
    X = seeded_uniform((40, 3), 63)
    y = seeded_uniform(40, 64)
    assert chosen(X, y, method=method, criterion=criterion, min_features_to_select=0) == []


@pytest.mark.parametrize("method", METHODS)
def test_leave_one_out_finds_the_best_single_column(method):
    X = seeded_uniform((12, 3), 67)
    y = 5 * X[:, 2] + seeded_uniform(12, 68) / 4
    leave_one_out = {"criterion": "cv", "cv": 12, "scoring": "neg_mean_squared_error"}
    assert chosen(X, y, method=method, n_features_to_select=1, **leave_one_out) == [2]
    assert_allclose(SweepOLSRegressor().fit(X[:, [2]], y).rss_, 0.1470238, atol=5e-8)


@pytest.mark.parametrize("method", METHODS)
def test_selection_finds_the_best_three_columns_of_ten(method):
    X = seeded_uniform((100, 10), 73)
    y = X[:, [1, 4, 8]] @ [3, 2, 1] + seeded_uniform(100, 74) / 4
    assert chosen(X, y, method=method, n_features_to_select=3) == [1, 4, 8]
    assert_allclose(SweepOLSRegressor().fit(X[:, [1, 4, 8]], y).rss_, 2.049202, atol=5e-7)
