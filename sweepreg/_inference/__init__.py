"""Covariances, tests and influence, on arrays.

All of it works in the solution's orthonormal coordinates, where nothing is ill-conditioned.
A quadratic form in a rounded inverse of X'X would lose the digits that the fit has kept.
"""

from sweepreg._inference import (
    absorbed,
    added_variable,
    assumptions,
    collinearity,
    covariance,
    hypotheses,
    multiplicity,
)
from sweepreg._inference.auxiliary import training_residuals
from sweepreg._inference.collinearity import Dependence
from sweepreg._inference.covariance import Covariance
from sweepreg._inference.hypotheses import FTest
from sweepreg._inference.influence import influence_measures, predictive_residuals, row_statistics
from sweepreg._inference.intervals import fitted_with_variances
from sweepreg._inference.nesting import lies_within
from sweepreg._inference.observations import not_training_rows, weights_mismatch
from sweepreg._inference.selective import Adjustment
from sweepreg._inference.serial_correlation import durbin_watson
