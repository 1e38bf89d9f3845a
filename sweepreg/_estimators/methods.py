"""Public methods that several estimators share. The regressor's bases leave no room for a mixin."""

from typing import Any

from sweepreg._design import r2_score
from sweepreg._model import prediction
from sweepreg._numerics import Mask
from sweepreg._report import Summary
from sweepreg._report import summary as summary_of


def score(self: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """Return scikit-learn's R² of the predictions.

    Parameters
    ----------
    X : array-like, sparse matrix or Dask collection of shape (n_samples, n_features)
        New rows.
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        Their targets.
    sample_weight : array-like of shape (n_samples,), default=None
        Their weights.
    """
    return r2_score(self.predict, X, y, sample_weight)


def is_estimable(self: Any, X: Any) -> Mask:
    """Tell which rows obey every alias that held in training.

    Only for those is the prediction the same whichever aliased column is dropped. After a
    search, only aliases among the selected features count.

    Parameters
    ----------
    X : array-like, sparse matrix or Dask collection of shape (n_samples, n_features)
        New rows, with all their columns.

    Returns
    -------
    ndarray of shape (n_samples,)
    """
    return prediction.is_estimable(self._fitted_model(), X)


def summary(self: Any, X: Any = None, y: Any = None, **options: Any) -> Summary | list[Summary]:
    """Return :func:`sweepreg.summary` of this model: after a search, of the selected features.

    Parameters
    ----------
    X, y : array-like, default=None
        The training rows, with all their columns. Only robust covariances need them.
    **options
        As for :func:`sweepreg.summary`.

    Returns
    -------
    Summary, or a list of them for several targets
    """
    return summary_of(self, X, y, **options)
