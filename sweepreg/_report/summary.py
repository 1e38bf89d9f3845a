"""The `summary` function: it checks the options, computes the covariance and builds a `Summary`."""

import numbers
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sweepreg._inference import Adjustment, Covariance, RowStatistics, covariance
from sweepreg._input import FeatureGroups, check_choice, cluster_codes, row_labels
from sweepreg._model import Fit, model_of
from sweepreg._numerics import Indices
from sweepreg._reduce import Rows
from sweepreg._report.diagnostics import dates_out_of_order
from sweepreg._report.notes import on_model, on_nested_factors, on_selection, on_unknown_variance
from sweepreg._report.results import Summary
from sweepreg._warning import warn


def summary(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    sample_weight: Any = None,
    cov: str = "classical",
    clusters: Any = None,
    lags: int | None = None,
    level: float = 0.95,
    feature_groups: FeatureGroups = None,
    selection: str = "adjust",
) -> Summary | list[Summary]:
    """Summarise a fitted model: coefficients, fit statistics, aliases, tests and intervals.

    Parameters
    ----------
    model : estimator
        A fitted sweepreg estimator, or a ``Pipeline`` or search that ends in one. Column names
        and terms are then recovered from the earlier steps.
    X, y, sample_weight : array-like, default=None
        The training data, as passed to ``model.fit``. Only robust covariances need them.
    cov : {"classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"}, default="classical"
        The covariance that all tests and intervals follow. ``"cluster"`` has the correction
        G/(G-1)·(n-1)/(n-k), and t on G-1 degrees of freedom; with absorbed factors, n, k and G
        are counted as fixest does. ``"HAC"`` has Bartlett weights, no prewhitening and no
        small-sample correction. It takes the rows to be in time order, and refuses dated rows
        that are not.
    clusters : array-like of shape (n_samples,) or (n_samples, 2), default=None
        Labels for ``cov="cluster"``, or the names of one or two columns of X (``"a:b"`` is a
        combination). Two-way clustering takes its degrees of freedom from the smaller G.
    lags : int, default=None
        The last lag with any weight, for ``cov="HAC"``.
    level : float, default=0.95
        The coverage of the intervals.
    feature_groups : mapping or callable, default=None
        Terms named by hand: a mapping from term to columns (names or positions, as they reach
        the estimator), or a function from a column's name to its term.
    selection : {"adjust", "ignore"}, default="adjust"
        Whether p-values and intervals account for the choice of terms by one of our searches,
        or by our selector just before the regressor in a pipeline. Estimates, standard errors,
        t and F are the ordinary ones either way.

    Returns
    -------
    Summary
        Or a list of them, if the model has several targets.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sweepreg import SweepOLSRegressor, summary
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = SweepOLSRegressor().fit(X, y)
    >>> table = summary(model, X, y, cov="HC3").coefficients
    >>> table.loc["bmi", ["estimate", "std_error"]].tolist()  # doctest: +NUMBER
    [519.8, 68.5]
    """
    check_choice("cov", cov, ("classical", *covariance.LEVERAGE_POWERS, "cluster", "HAC"))
    check_choice("selection", selection, ("adjust", "ignore"))
    for name, value, needs in (("clusters", clusters, "cluster"), ("lags", lags, "HAC")):
        if (value is None) == (cov == needs):
            raise ValueError(f"{name} and cov={needs!r} go together: pass both or neither.")
    if not (isinstance(level, numbers.Real) and 0 < level < 1):
        raise ValueError(f"level must be between 0 and 1, such as 0.95, but is {level!r}.")
    fitted = model_of(model)
    fit = fitted.fit
    design = fitted.design.grouped(feature_groups, fitted.design.own_terms)
    fitted = replace(fitted, design=design)
    rivals = None
    if selection == "adjust" and fitted.selection and fit.estimates.sigma2[0] > 0:
        rivals = fitted.selection.rivals
    notes = [*on_selection(fitted, selection, rivals is not None), *on_model(fitted)]

    counts = {}
    has_rows = X is not None and fitted.has_targets(y)
    if cov == "classical":
        covariances = covariance.classical(fit)
        if has_rows and not RowStatistics(fit, fitted.rows(X, y, sample_weight)).are_training_rows:
            notes.append(
                "X, y and sample_weight are not the data that the model was fitted on. The summary "
                "describes the training data, and makes no use of these rows."
            )
            warn(notes[-1])
    else:
        fit.require_least_squares("A robust covariance")
        if not has_rows:
            raise ValueError(
                f"cov={cov!r} needs the training rows, which a model does not keep: pass X and y."
            )
        if cov == "cluster" and nw.dependencies.is_pyarrow_table(X):
            X = X.combine_chunks()  # or Arrow would join them anew for each block of scattered rows
        rows = fitted.rows(X, y, sample_weight)
        if cov == "HAC" and dates_out_of_order(row_labels(X, y, rows.positions)):
            raise ValueError(
                "cov='HAC' takes the rows to be in time order, but their dates are not. Sort them, "
                "as with X.sort_index() and y.sort_index(). For a panel, use cov='cluster'."
            )
        labels = cluster_codes(clusters, X, rows) if cov == "cluster" else {}
        codes = list(labels.values())
        covariances, cov = _robust(fit, rows, cov, codes, lags)
        notes += on_nested_factors(design, rows, codes) if codes else []
        counts = {name: _count_clusters(each, rows) for name, each in labels.items()}

    adjustment = None if rivals is None else Adjustment(fit, rivals, covariances[0])
    summaries = [
        Summary(fitted, notes, k, one, cov, level, counts, adjustment)
        for k, one in enumerate(covariances)
    ]
    if note := on_unknown_variance(fit, covariances[0], cov):
        warn(note)
    return summaries if len(summaries) > 1 else summaries[0]


def _count_clusters(codes: Indices, rows: Rows) -> int:
    counted = codes if rows.weights is None else codes[rows.weights > 0]
    return int(np.count_nonzero(np.bincount(counted)))


def _robust(
    fit: Fit, rows: Rows, cov: str, codes: list[Indices], lags: Any
) -> tuple[list[Covariance], str]:
    """Return each target's sandwich covariance, and the name to show for it."""
    if cov == "cluster":
        return covariance.clustered(fit, rows, codes), "two-way cluster" if codes[1:] else cov
    if cov == "HAC":
        if not (isinstance(lags, numbers.Integral) and 0 <= int(lags) < fit.n):
            raise ValueError(f"lags must be a whole number from 0 to n - 1, but is {lags!r}.")
        return covariance.autocorrelated(fit, rows, int(lags)), f"HAC, {lags} lags"
    return covariance.heteroskedastic(fit, rows, cov), cov
