"""The `influence` function."""

from typing import Any

import numpy as np
import pandas as pd

from sweepreg._design import row_labels
from sweepreg._inference import influence_measures, not_training_rows, row_statistics
from sweepreg._model import model_of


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
    statistics = row_statistics(fitted.fit, rows)
    if not statistics.are_training_rows:
        raise not_training_rows("influence", fitted.fit, rows)
    index = row_labels(X, y, rows.positions)
    tables = []
    for k, residuals in enumerate(statistics.residuals.T):
        columns = {"fitted": rows.observed[:, k] - residuals, "residual": residuals}
        columns |= influence_measures(fitted.fit, statistics, k)
        # pandas takes one array several times faster than its columns.
        values = np.array(list(columns.values())).T
        tables.append(pd.DataFrame(values, index, list(columns), copy=False))
    return tables if len(tables) > 1 else tables[0]
