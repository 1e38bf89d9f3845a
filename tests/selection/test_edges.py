import _thread
import signal
import threading

import dask
import dask.array as da
import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from sweepreg import SweepFeatureSelector, SweepOLSRegressor, SweepOLSRegressorCV, summary
from tests import datasets
from tests.helpers import METHODS, chosen, forbidden, peak_bytes

CRITERIA = ["bic", "aic", "cp", "adj_r2", "pvalue", "cv"]
PAIRINGS = [(m, c) for m in METHODS for c in CRITERIA if (m, c) != ("best_subset", "pvalue")]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("method", "criterion"), PAIRINGS)
def test_all_features_may_be_kept_and_a_perfect_fit_ends_the_search(method, criterion, rng):
    X = rng.normal(size=(40, 5)) + 1e4
    options = {"method": method, "criterion": criterion}
    assert chosen(X, X.sum(axis=1) + 0.1 * rng.normal(size=40), **options) == [0, 1, 2, 3, 4]
    assert chosen(X, 0.1 + X[:, 1] / 3 - 0.2 * X[:, 3], **options) == [1, 3]


@pytest.mark.parametrize("method", METHODS)
def test_a_count_above_the_rank_gives_the_rank(method, rng):
    X = rng.normal(size=(30, 3))
    X = np.c_[X, X[:, 0] + X[:, 1], np.ones(30)]
    with pytest.warns(UserWarning, match="Only 3 of the 5"):
        kept = chosen(X, rng.normal(size=30), method=method, n_features_to_select=5)
    assert np.linalg.matrix_rank(X[:, kept] - X[:, kept].mean(axis=0)) == len(kept) == 3


def test_stepwise_removes_a_decoy_and_the_path_shows_it(rng):
    X = pd.DataFrame(rng.normal(size=(200, 3)), columns=["a", "b", "$decoy"])
    X["$decoy"] = X.a + X.b + 0.5 * X["$decoy"]
    y = X.a + 1.1 * X.b + 0.1 * rng.normal(size=200)
    selector = SweepFeatureSelector().fit(X, y)
    path = selector.path_
    assert path["entered"].tolist() == ["", "$decoy", "b", "a", ""]
    assert (path["left"][-1], path["n_features"].tolist()) == ("$decoy", [0, 1, 2, 3, 2])
    assert_allclose(
        path["score"][-1], SweepOLSRegressor().fit(X[["a", "b"]], y).summary().statistics.bic
    )
    ax = selector.plot_path()
    ax.figure.canvas.draw()
    assert_array_equal(ax.lines[0].get_ydata(), path["score"])
    assert ax.get_xticklabels()[-1].get_text() == "−$decoy (2)"
    plt.close("all")


def test_scores_are_the_figures_that_a_summary_gives(rng):
    X = rng.normal(size=(50, 3))
    weights = rng.uniform(1, 2, 50)
    y = X @ [3, 1, 0.5] + rng.normal(size=50)
    full = SweepOLSRegressor().fit(X, y, weights).summary()
    expected = {
        "cp": 4,
        "pvalue": full.coefficients.p_value["x2"],
        **full.statistics[["aic", "adj_r2"]],
    }
    for criterion, score in expected.items():
        selector = SweepFeatureSelector(criterion=criterion, n_features_to_select=1.0)
        assert_allclose(selector.fit(X, y, weights).path_["score"][-1], score)


def test_p_values_too_small_for_float64_still_rank(rng):
    X = rng.normal(size=(20_000, 3))
    assert chosen(X, X @ [1, 1.2, 1.1], criterion="pvalue", n_features_to_select=1) == [1]


@pytest.mark.parametrize("method", METHODS)
def test_noise_selects_nothing_unless_the_minimum_decides(method):
    X, y = np.split(np.random.default_rng(1).normal(size=(200, 4)), [3], axis=1)
    assert chosen(X, y[:, 0], method=method, min_features_to_select=0) == []
    with pytest.warns(UserWarning, match="min_features_to_select=1"):
        assert len(chosen(X, y[:, 0], method=method)) == 1
    model = SweepOLSRegressorCV(method=method).fit(X, y[:, 0])
    assert model.n_features_ == 0
    assert_allclose(model.predict(X), y.mean())
    assert_allclose(model.summary().coefficients.estimate, [y.mean()])


def test_constant_features_still_leave_the_pipeline_a_column(rng):
    with pytest.warns(UserWarning, match="Only 0 of the 1"):
        assert chosen(np.ones((9, 3)), rng.normal(size=9)) == [0]


@pytest.mark.parametrize("method", ["forward", "stepwise"])
def test_with_more_columns_than_rows(method, rng):
    X = rng.normal(size=(100, 200))
    noise = rng.normal(size=100)
    assert len(chosen(X, noise, method=method, min_features_to_select=0)) <= 1
    assert len(chosen(X, noise, method=method, criterion="aic")) <= 100 / np.log(100)
    assert chosen(X, X[:, [7, 150]] @ [2, 3] + noise, method=method) == [7, 150]
    with pytest.warns(UserWarning, match="Only 98"):
        chosen(X, noise, method=method, n_features_to_select=150)
    model = SweepOLSRegressorCV(method=method).fit(X[:40], X[:40, 7] + 0.1 * noise[:40])
    assert model.support_[7]
    assert model.n_features_ < 5


def test_forward_selection_on_very_wide_data(rng):
    X = rng.normal(size=(100, 50_000))
    y = X[:, [5, 40_000]] @ [3, 2] + 0.3 * rng.normal(size=100)
    selector = SweepFeatureSelector(method="forward")
    assert peak_bytes(lambda: selector.fit(X, y)) < 8 * X.nbytes
    assert selector.summary().coefficients.index.tolist() == ["intercept", "x5", "x40000"]


def test_a_spent_budget_is_owned_up_to(rng):
    X = rng.normal(size=(100, 40))
    y = rng.normal(size=100)
    selector = SweepFeatureSelector(method="best_subset", n_features_to_select=12, max_nodes=50)
    with pytest.warns(ConvergenceWarning, match="not proved"):
        selector.fit(X, y)
    assert selector.support_.sum() == 12
    assert not selector.path_["proved"].any()


def test_a_long_search_shows_progress_and_stops_on_interrupt(rng, capsys):
    # A shell starts its background jobs with interrupts ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    X = rng.normal(size=(300, 150))
    y = rng.normal(size=300)
    selector = SweepFeatureSelector(method="best_subset", n_features_to_select=60, verbose=1)
    threading.Timer(0.7, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        selector.fit(X, y)
    assert "nodes" in capsys.readouterr().err
    assert not hasattr(selector, "support_")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "best_subset", "criterion": "pvalue"}, "cannot rank all subsets"),
        ({"method": "backward"}, "residual degrees of freedom"),
        ({"criterion": "cp"}, "residual degrees of freedom"),
        ({"criterion": "pvalue", "alpha": (0.1, 0.05)}, "enter <= leave"),
        ({"criterion": "cv", "cv": 6}, "neg_mean_squared_error"),
        ({"scoring": "accuracy"}, "scoring must be one of"),
        ({"n_features_to_select": 1.5}, "n_features_to_select must be"),
        ({"n_features_to_select": 1, "fixed_features": [0, 1]}, "at least 2"),
        ({"min_features_to_select": 9}, "the 8 terms"),
        ({"feature_groups": {"t": ["a"]}}, "set_output"),
        ({"feature_groups": str.upper}, "set_output"),
        ({"fixed_features": [8]}, "fixed_features has 8"),
    ],
)
def test_what_makes_no_sense_is_refused(options, message, rng):
    with pytest.raises(ValueError, match=message):
        chosen(rng.normal(size=(6, 8)), rng.normal(size=6), **options)


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_dask_collections_are_selected_from_and_stay_lazy(output, rng):
    X = pd.DataFrame(rng.normal(size=(2000, 4)), columns=list("abcd"))
    y = X.b - X.d + rng.normal(size=2000)
    for lazy in (dd.from_pandas(X, 4), da.from_array(X.to_numpy(), 500)):
        selector = SweepFeatureSelector().set_output(transform=output)
        assert dask.is_dask_collection(selector.fit_transform(lazy, y))
        with dask.config.set(scheduler=forbidden):
            kept = selector.transform(lazy)
            with pytest.raises(TypeError, match="not supported on Dask"):
                SweepOLSRegressorCV().fit(lazy, y)
        assert_array_equal(kept.compute(), X[["b", "d"]])


def test_hitters_as_leaps_finds_it():
    X, y = datasets.hitters()

    def names(**options):
        return " ".join(X.columns[chosen(X, y, **options)])

    sizes = [len(chosen(X, y, method="best_subset", criterion=c)) for c in ("bic", "cp", "adj_r2")]
    assert sizes == [6, 10, 11]
    estimates = summary(SweepFeatureSelector(method="best_subset").fit(X, y)).coefficients.estimate
    published = [91.5117981, -1.8685892, 7.6043976, 3.6976468, 0.6430169, 0.2643076, -122.9515338]
    assert_allclose(estimates, published, atol=5e-8)
    assert {m: names(method=m, n_features_to_select=7) for m in METHODS[1:]} == {
        "best_subset": "Hits Walks CAtBat CHits CHmRun PutOuts DivisionW",
        "forward": "AtBat Hits Walks CRBI CWalks PutOuts DivisionW",
        "backward": "AtBat Hits Walks CRuns CWalks PutOuts DivisionW",
    }


def test_a_repeated_row_does_not_make_wide_noise_look_like_signal(rng):
    X = rng.normal(size=(100, 200))
    noise = rng.normal(size=100)
    X[1] = X[0]
    assert len(chosen(X, noise, min_features_to_select=0)) <= 1


def test_an_empty_selection_still_has_intervals(rng):
    X = rng.normal(size=(60, 4))
    y = np.tile([0.0, 1], 30)
    table = SweepFeatureSelector(min_features_to_select=0).fit(X, y).summary().predict(X)
    assert_allclose(table[["prediction", "std_error"]], [[0.5, y.std(ddof=1) / 60**0.5]] * 60)
