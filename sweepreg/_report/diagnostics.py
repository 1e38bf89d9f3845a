"""`checks` and `influence`: tables of diagnostics for the training rows."""

from typing import Any

import numpy as np
import pandas as pd

from sweepreg._inference import (
    UNDEFINED,
    RowStatistics,
    breusch_pagan,
    durbin_watson,
    jarque_bera,
    reset,
)
from sweepreg._input import row_labels
from sweepreg._model import model_of
from sweepreg._numerics import Mask
from sweepreg._warning import warn

_TESTS = pd.Index(["breusch_pagan", "reset", "durbin_watson", "jarque_bera"])
_COLUMNS = pd.Index(["statistic", "p_value"])


def checks(
    model: Any, X: Any, y: Any = None, *, sample_weight: Any = None
) -> pd.DataFrame | list[pd.DataFrame]:
    """Test the residuals for unequal variance, curvature, serial correlation and non-normality.

    Parameters
    ----------
    model : estimator
        A fitted sweepreg estimator, or a ``Pipeline`` or search that ends in one.
    X, y, sample_weight : array-like
        The training data, as passed to ``model.fit``. Other rows are refused.

    Returns
    -------
    DataFrame
        ``statistic`` and ``p_value`` for each test, or a list of such tables for several targets.
        A small p-value speaks against the model. What is undefined, as for a perfect fit, is NaN.

        - ``breusch_pagan``: does the variance change with the columns? Studentised, as R's
          ``bptest``. Unlike that, it adds a constant to columns that lack one.
        - ``reset``: do the square and the cube of the fitted values add anything? An F test, as
          ``resettest``, except that a power which the model already spans is not counted.
        - ``durbin_watson``: is each residual like the one before? One-sided, as ``dwtest``: exact
          below 100 observations, and by the normal approximation from there on. It is NaN if the
          rows have an index of dates or durations that is out of order.
        - ``jarque_bera``: are the skewness and kurtosis a normal's? It needs many rows.

    Notes
    -----
    Precision weights claim that each residual times the root of its weight has one variance. So
    those products are tested, and RESET is the F of the weighted refit. lmtest differs there:
    ``resettest`` ignores weights, ``dwtest`` refuses them, and the result of ``bptest`` changes
    with their unit. Frequency weights give the results of repeating each row in place, so
    Durbin-Watson needs whole ones. Rows that were dropped or have no weight are skipped.

    Absorbed factors give the results of their dummies, except that Durbin-Watson has no p-value
    from 100 observations on.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sweepreg import SweepOLSRegressor, checks
    >>> X, y = load_diabetes(return_X_y=True)
    >>> checks(SweepOLSRegressor().fit(X, y), X, y).round(3)
                   statistic  p_value
    breusch_pagan     26.145    0.004
    reset              5.333    0.005
    durbin_watson      2.029    0.614
    jarque_bera        1.404    0.496
    """
    fitted = model_of(model)
    fit = fitted.fit
    rows = fitted.rows(X, y, sample_weight)
    statistics = RowStatistics.of_training_rows(fit, rows, "checks")
    index = row_labels(X, y, rows.positions)
    if is_shuffled := dates_out_of_order(index, statistics.counts > 0):
        warn(
            "The dates in the index are out of order, so Durbin-Watson is NaN. Sort the rows "
            "first, as with X.sort_index(), and y and sample_weight likewise."
        )
    tables = []
    for target, rss in enumerate(fit.solution.rss):
        results = [UNDEFINED] * len(_TESTS)
        if rss > 0 and fit.n > fit.rank:
            results = [
                breusch_pagan(statistics, target),
                reset(statistics, target),
                UNDEFINED if is_shuffled else durbin_watson(statistics, target),
                jarque_bera(statistics, target),
            ]
        tables.append(pd.DataFrame(results, _TESTS.copy(), _COLUMNS.copy(), float))
    return tables if len(tables) > 1 else tables[0]


def dates_out_of_order(index: Any, among: Mask | slice = slice(None)) -> bool:
    """Tell whether an index holds dates or durations that run neither forwards nor backwards.

    Backwards will do, since neither Durbin-Watson nor HAC changes if the rows are reversed.
    """
    if not isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        return False
    dates = index[among]
    return not (dates.is_monotonic_increasing or dates.is_monotonic_decreasing)


def influence(
    model: Any, X: Any, y: Any = None, *, sample_weight: Any = None
) -> pd.DataFrame | list[pd.DataFrame]:
    """Measure what each training row does to the fit, without refitting.

    Parameters
    ----------
    model : estimator
        A fitted sweepreg estimator, or a ``Pipeline`` or search that ends in one.
    X, y, sample_weight : array-like
        The training data, as passed to ``model.fit``. Other rows are refused.

    Returns
    -------
    DataFrame
        By row, with the index of X: ``fitted, residual, leverage, standardized, studentized,
        cooks_distance, dffits, loo_residual``. The residual is unweighted; ``standardized`` and
        ``studentized`` are R's ``rstandard`` and ``rstudent``. Measures are NaN where they are
        0/0, as for a row of leverage 1. Under frequency weights they describe one of a row's
        repeats. Rows that were dropped as incomplete are left out. Several targets give a list.

    Examples
    --------
    >>> from sweepreg import SweepOLSRegressor, influence
    >>> X, y = [[0], [1], [2], [3], [14]], [0.2, 0.9, 2.1, 3.0, 5.0]
    >>> influence(SweepOLSRegressor().fit(X, y), X, y).leverage.round(2).tolist()
    [0.32, 0.27, 0.23, 0.21, 0.97]
    """
    fitted = model_of(model)
    fitted.fit.require_least_squares("Influence in closed form")
    rows = fitted.rows(X, y, sample_weight)
    statistics = RowStatistics.of_training_rows(fitted.fit, rows, "influence", with_leverages=True)
    index = row_labels(X, y, rows.positions)
    tables = []
    for k, residuals in enumerate(statistics.residuals.T):
        columns = {"fitted": rows.observed[:, k] - residuals, "residual": residuals}
        columns |= statistics.influence(k)
        # pandas takes one array several times faster than its columns.
        values = np.array(list(columns.values())).T
        tables.append(pd.DataFrame(values, index, list(columns), copy=False))
    return tables if len(tables) > 1 else tables[0]
