"""Multiple linear regression by the sweep operator."""

from sweepreg._estimators import SweepFeatureSelector, SweepOLSRegressor, SweepOLSRegressorCV
from sweepreg._model import NotEstimableWarning
from sweepreg._report import (
    AddedVariableDisplay,
    DiagnosticsDisplay,
    Summary,
    checks,
    compare,
    influence,
    summary,
)
from sweepreg._solve import sweep

__all__ = [
    "AddedVariableDisplay",
    "DiagnosticsDisplay",
    "NotEstimableWarning",
    "Summary",
    "SweepFeatureSelector",
    "SweepOLSRegressor",
    "SweepOLSRegressorCV",
    "checks",
    "compare",
    "influence",
    "summary",
    "sweep",
]
