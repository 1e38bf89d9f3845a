"""Covariances, tests and influence, on arrays.

Write QR for the weighted columns that the fit kept. The *coordinates* of a row x, or of a linear
function x'b of the parameters, are `x @ inv(R)`, and `qty` is Q'y. The function's estimate is then
its coordinates times `qty`, whose classical covariance is sigma² I. Nothing here is
ill-conditioned, whereas a quadratic form in a rounded inverse of X'X would lose the digits that the
fit has kept.

Rows arrive in the solution's *basis*: the shifted columns, with the ill-conditioned ones replaced
by their residuals. Sparse rows are still sparse there. *Whitening* turns them into coordinates.
"""

from sweepreg._inference import collinearity, covariance, hypotheses, multiplicity
from sweepreg._inference.diagnostics import (
    UNDEFINED,
    added_candidate,
    added_parameter,
    breusch_pagan,
    durbin_watson,
    jarque_bera,
    reset,
)
from sweepreg._inference.estimates import fit_statistics, parameter_covariance, standard_errors
from sweepreg._inference.hypotheses import FTest
from sweepreg._inference.nesting import lies_within
from sweepreg._inference.observations import is_weighted, weights_mismatch
from sweepreg._inference.post_selection import Adjustment
from sweepreg._inference.residuals import RowStatistics
from sweepreg._inference.variances import Covariance, fitted_with_variances
