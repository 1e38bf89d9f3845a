"""Public methods that several estimators share. The regressor's bases leave no room for a mixin."""

from typing import Any

from sweepreg._estimators.fitted import is_fitted, set_by_hand
from sweepreg._formula import Design
from sweepreg._model import export, prediction, r2_score
from sweepreg._numerics import Mask
from sweepreg._report import Summary
from sweepreg._report import summary as summary_of


def score(self: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
    """Return scikit-learn's R² of the predictions, on data in any form that `predict` takes.

    A formula with a left side needs no y. With ``on_missing="drop"``, incomplete rows are left out.
    """
    design = self._fitted_model().design if is_fitted(self) else Design(0, None)
    return r2_score(self.predict, design, X, y, sample_weight)


def is_estimable(self: Any, X: Any) -> Mask:
    """Tell which rows have only known levels, and obey every alias that held in training.

    Only for those is the prediction the same whichever aliased column is dropped. After a
    search, only aliases among the selected features count. X is as for `predict`, and the
    result has a boolean for each row.
    """
    return prediction.is_estimable(self._fitted_model(), X)


def to_sklearn(self: Any) -> Any:
    """Return plain scikit-learn objects that predict the same, unseen levels included.

    That is a ``LinearRegression`` or, with factors or a formula, a ``Pipeline`` that encodes the
    raw table first. It holds no cross-products, and loads without sweepreg.

    Raises
    ------
    ValueError
        If the formula has a term that the stock transformers cannot make, such as a spline.
    """
    model = self._fitted_model()
    return export.to_sklearn(model, set_by_hand(self, model))


def summary(self: Any, X: Any = None, y: Any = None, **options: Any) -> Summary | list[Summary]:
    """Return :func:`sweepreg.summary` of this model: after a search, of the selected features.

    The arguments are that function's. Only robust covariances need X and y: the training rows,
    with all their columns. Several targets give a list.
    """
    return summary_of(self, X, y, **options)
