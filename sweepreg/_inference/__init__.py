"""Covariances, tests and influence, on arrays.

All of it works in the solution's orthonormal coordinates, where nothing is ill-conditioned.
A quadratic form in a rounded inverse of X'X would lose the digits that the fit has kept.
"""

from sweepreg._inference import collinearity, covariance, hypotheses, multiplicity
from sweepreg._inference.covariance import Covariance, fitted_with_variances
from sweepreg._inference.diagnostics import (
    UNDEFINED,
    added_candidate,
    added_parameter,
    breusch_pagan,
    durbin_watson,
    jarque_bera,
    reset,
    training_residuals,
)
from sweepreg._inference.hypotheses import FTest
from sweepreg._inference.nesting import lies_within
from sweepreg._inference.observations import (
    influence_measures,
    not_training_rows,
    predictive_residuals,
    row_statistics,
    weights_mismatch,
)
from sweepreg._inference.post_selection import Adjustment
