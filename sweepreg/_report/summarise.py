"""The `summary` function: it settles the covariance once, and the `Summary` follows it."""

from __future__ import annotations

import numbers
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from sweepreg._design.groups import FeatureGroups, as_list
from sweepreg._design.tables import as_frame, refuse_dask
from sweepreg._design.training import check_choice, warn_if_reordered
from sweepreg._inference import covariance
from sweepreg._inference.covariance import Covariance
from sweepreg._numerics.arrays import Indices
from sweepreg._reduce.rows import Rows
from sweepreg._report.subject import Subject
from sweepreg._report.summary import Summary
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
        G/(G-1)·(n-1)/(n-k), and t on G-1 degrees of freedom. ``"HAC"`` has Bartlett weights,
        no prewhitening and no small-sample factor, and takes the rows to be in time order.
    clusters : array-like of shape (n_samples,) or (n_samples, 2), default=None
        Labels for ``cov="cluster"``, or the names of one or two columns of X. Two-way
        clustering takes its degrees of freedom from the smaller G.
    lags : int, default=None
        The last lag with any weight, for ``cov="HAC"``.
    level : float, default=0.95
        The coverage of the intervals.
    feature_groups : mapping or callable, default=None
        Terms named by hand: a mapping from term to columns (names or positions, as they reach
        the estimator), or a function from a column's name to its term.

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
    for name, value, needs in (("clusters", clusters, "cluster"), ("lags", lags, "HAC")):
        if (value is None) == (cov == needs):
            raise ValueError(f"{name} and cov={needs!r} go together: pass both or neither.")
    if not (isinstance(level, numbers.Real) and 0 < level < 1):
        raise ValueError(f"level must be between 0 and 1, such as 0.95, but is {level!r}.")
    subject = Subject(model)
    terms = subject.terms(feature_groups)

    if cov == "classical":
        covariances, label = covariance.classical(subject.fit), cov
        if X is not None and y is not None:
            _notice_other_rows(subject, subject.rows(X, y, sample_weight))
    else:
        subject.require_least_squares("A robust covariance")
        if X is None or y is None:
            raise ValueError(
                f"cov={cov!r} needs the training rows, which a model does not keep: pass X and y."
            )
        if cov == "cluster" and nw.dependencies.is_pyarrow_table(X):
            X = X.combine_chunks()  # or Arrow would join them anew for each block of scattered rows
        covariances, label = _robust(
            subject, subject.rows(X, y, sample_weight), X, cov, clusters, lags
        )

    summaries = [Summary(subject, terms, k, one, label, level) for k, one in enumerate(covariances)]
    if note := summaries[0]._full_leverage_note():
        warn(note)
    return summaries if len(summaries) > 1 else summaries[0]


def _notice_other_rows(subject: Subject, rows: Rows) -> None:
    if not subject.place(rows).are_training_rows:
        subject.notes.append(
            "X, y and sample_weight are not the data that the model was fitted on. The summary "
            "describes the training data, and makes no use of these rows."
        )
        warn(subject.notes[-1])


def _robust(
    subject: Subject, rows: Rows, X: Any, cov: str, clusters: Any, lags: Any
) -> tuple[list[Covariance], str]:
    fit = subject.fit
    if cov == "cluster":
        codes = _cluster_codes(clusters, X, rows)
        return covariance.clustered(fit, rows, codes), "two-way cluster" if codes[1:] else cov
    if cov == "HAC":
        if not (isinstance(lags, numbers.Integral) and 0 <= int(lags) < fit.n):
            raise ValueError(f"lags must be a whole number from 0 to n - 1, but is {lags!r}.")
        return covariance.autocorrelated(fit, rows, int(lags)), f"HAC, {lags} lags"
    return covariance.heteroskedastic(fit, rows, cov), cov


def _cluster_codes(clusters: Any, X: Any, rows: Rows) -> list[Indices]:
    refuse_dask(clusters=clusters)
    if isinstance(clusters, str) or (
        len(clusters) <= 2 < len(rows) and isinstance(clusters, list | tuple)
    ):
        names = as_list(clusters)
        frame = as_frame(X)
        known = getattr(X if frame is None else frame, "columns", ())
        if not all(isinstance(name, str) and name in known for name in names):
            raise ValueError(
                f"clusters must be a label for each row, or names of columns of X, not {names}."
            )
        labels = pd.concat([_read_labels(X[name]) for name in names], axis=1)
    else:
        warn_if_reordered(X, clusters=clusters)
        labels = _read_labels(clusters)
    if len(labels) != len(rows) or labels.shape[1] > 2:
        raise ValueError(
            f"clusters must have {len(rows):,} rows and one or two columns, but has shape "
            f"{labels.shape}."
        )
    codes = [pd.factorize(column)[0] for _, column in labels.items()]
    missing = np.min(codes, axis=0) < 0
    if (missing if rows.weights is None else missing & (rows.weights > 0)).any():
        raise ValueError(f"clusters has a missing label, first at row position {missing.argmax()}.")
    return codes


def _read_labels(labels: Any) -> pd.DataFrame:
    if isinstance(labels, list | pd.Series | pd.DataFrame):
        return pd.DataFrame(labels).reset_index(drop=True)
    # NumPy would give two columns one dtype, and a missing Arrow category the last label.
    if (frame := as_frame(labels)) is not None:
        return pd.DataFrame(frame.to_dict(as_series=False))
    if nw.dependencies.is_pyarrow_chunked_array(labels):
        return pd.DataFrame(labels.to_pandas())
    return pd.DataFrame(np.asarray(labels))
