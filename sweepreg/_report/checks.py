"""The `checks` function."""

from typing import Any

import pandas as pd

from sweepreg._design import row_labels
from sweepreg._inference import assumptions, durbin_watson, training_residuals
from sweepreg._model import model_of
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
          rows have an index of dates that is out of order.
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
    all_residuals = training_residuals(fit, rows, "checks")
    index = row_labels(X, y, rows.positions)
    is_shuffled = False
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex):
        # The statistic is the same backwards.
        dates = index[all_residuals.counts > 0]
        is_shuffled = not (dates.is_monotonic_increasing or dates.is_monotonic_decreasing)
    if is_shuffled:
        warn(
            "The dates in the index are out of order, so Durbin-Watson is NaN. Sort the rows "
            "first, as with X.sort_index(), and y and sample_weight likewise."
        )
    tables = []
    for target, rss in enumerate(fit.solution.rss):
        results = [assumptions.UNDEFINED] * len(_TESTS)
        if rss > 0 and fit.n > fit.rank:
            residuals = all_residuals.of_target(target)
            results = [
                assumptions.breusch_pagan(fit, rows, residuals),
                assumptions.reset(fit, rows, residuals, target),
                assumptions.UNDEFINED if is_shuffled else durbin_watson(fit, rows, residuals),
                assumptions.jarque_bera(residuals),
            ]
        tables.append(pd.DataFrame(results, _TESTS.copy(), _COLUMNS.copy(), float))
    return tables if len(tables) > 1 else tables[0]
