import io
import sys
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose
from scipy import stats

from sweepreg import DiagnosticsDisplay, SweepOLSRegressor, influence
from tests import problems

NAMES = ["<b>bold</b>", "$x$", "intercept", "residual", "two\nlines", "long " * 30]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def awkward():
    X, y, _ = problems.plain(np.random.default_rng(0), 40)
    X = pd.DataFrame(X, columns=NAMES, index=[f"$\\bad{i}$" for i in range(40)])
    X["<i>&"] = X["<b>bold</b>"] - X["$x$"]
    y = pd.Series(y, X.index, name="$\\notacommand$")
    return SweepOLSRegressor().fit(X, y), X, y


@pytest.mark.parametrize("kind", problems.KINDS)
def test_text_fits_eighty_columns(kind):
    text = str(SweepOLSRegressor().fit(*kind(np.random.default_rng(0), 100)).summary())
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", problems.KINDS)
def test_text_is_ascii_so_that_any_code_page_prints_it(kind, intercept):
    model = SweepOLSRegressor(fit_intercept=intercept).fit(*kind(np.random.default_rng(0), 100))
    assert str(model.summary()).isascii()
    assert "Adjusted R²" in model.summary()._repr_html_()


def test_the_names_of_columns_are_printed_as_given():
    model = SweepOLSRegressor().fit(pd.DataFrame({"m²": [1, 2, 4]}), [1, 3, 4])
    assert "m²" in str(model.summary())


def test_names_stay_text_and_never_collide(awkward):
    report = awkward[0].summary()
    assert report.coefficients.index.tolist() == ["(intercept)", *NAMES, "<i>&"]
    assert report.anova().index[-1] == "(residual)"
    assert_allclose(report.test({"intercept": 1}).estimate, awkward[0].coef_[2])
    assert "two\\nlines" in str(report)
    assert max(map(len, str(report).splitlines())) <= 80
    page = ElementTree.fromstring(report._repr_html_().replace(" open>", ">"))
    assert [cell.text for cell in page.findall(".//tbody/tr/th")][1:-1] == NAMES
    assert page.find(".//code").text == "<i>& = <b>bold</b> - $x$"


def test_plots_show_the_right_points_and_leave_labels_as_text(awkward):
    display = DiagnosticsDisplay.from_estimator(*awkward)
    table = influence(*awkward)
    display.figure_.savefig(io.BytesIO())
    quantiles = stats.norm.ppf((table.standardized.rank() - 0.5) / 40)
    expected = {
        "observed": (table.fitted, awkward[2]),
        "residuals": (table.fitted, table.residual),
        "qq": (quantiles, table.standardized),
        "scale_location": (table.fitted, table.standardized.abs() ** 0.5),
        "leverage": (table.leverage, table.standardized),
        "cooks_distance": (range(40), table.cooks_distance),
    }
    for kind, points in expected.items():
        assert_allclose(display.axes_[kind].collections[0].get_offsets().data.T, points)
    assert table.cooks_distance.idxmax() in [
        text.get_text() for text in display.axes_["leverage"].texts
    ]


@pytest.mark.parametrize("n", [12, 150, 3000])
def test_labels_cover_no_point_and_no_other_label(n):
    X, y, _ = problems.plain(np.random.default_rng(0), n)
    y = pd.Series(y, [f"the row named {i}" for i in range(n)])
    display = DiagnosticsDisplay.from_estimator(SweepOLSRegressor().fit(X, y), X, y)
    display.figure_.draw_without_rendering()
    assert len(display.axes_) == 6
    for ax in display.axes_.values():
        dots = ax.transData.transform(ax.collections[0].get_offsets())
        # An annotation's own extent takes in the line to its point.
        boxes = [Text.get_window_extent(text) for text in ax.texts]
        assert boxes
        for i, box in enumerate(boxes):
            assert not box.padded(2).count_contains(dots)
            assert not box.count_overlaps(boxes[:i])


def test_many_rows_are_thinned_with_no_outlier_hidden():
    X, y, _ = problems.plain(np.random.default_rng(0), 200_000)
    y[[5, 777]] += [9, -8]
    _, ax = plt.subplots()
    display = DiagnosticsDisplay.from_estimator(
        SweepOLSRegressor().fit(X, y), X, y, kind="residuals", ax=ax
    )
    drawn = ax.collections[0].get_offsets()[:, 1]
    assert len(drawn) < 20_000
    assert np.isin(display.residuals[[5, 777]], drawn).all()


def test_held_out_rows_have_every_plot_but_leverage(awkward):
    model, X, y = awkward
    with pytest.warns(UserWarning, match="not the training rows"):
        assert len(DiagnosticsDisplay.from_estimator(model, X[:9], y[:9]).axes_) == 4
    with pytest.raises(ValueError, match="other rows"):
        DiagnosticsDisplay.from_estimator(model, X[:9], y[:9], kind="leverage")


def test_forgotten_weights_are_named_as_the_cause(awkward):
    _, X, y = awkward
    model = SweepOLSRegressor().fit(X, y, 1 + np.arange(len(y)) % 3)
    with pytest.warns(UserWarning, match="fitted with weights, and no sample_weight"):
        DiagnosticsDisplay.from_estimator(model, X, y)
    with pytest.raises(ValueError, match="fitted with weights, and no sample_weight"):
        model.summary(X, y, cov="HC1")


def test_a_perfect_fit_and_several_targets_can_be_drawn():
    X = np.arange(10.0)[:, None]
    model = SweepOLSRegressor().fit(X, X ** [1, 2])
    with pytest.raises(ValueError, match="Pass target"):
        DiagnosticsDisplay.from_estimator(model, X, X ** [1, 2])
    assert np.isnan(
        DiagnosticsDisplay.from_estimator(model, X, X ** [1, 2], target=0).standardized
    ).all()


def test_a_missing_matplotlib_gets_a_clear_message(awkward, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="'plot' extra"):
        DiagnosticsDisplay.from_estimator(*awkward)
