"""Multiple linear regression by the sweep operator."""

from sweepreg._estimators import SweepFeatureSelector, SweepOLSRegressor, SweepOLSRegressorCV
from sweepreg._model import NotEstimableWarning
from sweepreg._report import DiagnosticsDisplay, Summary, influence, summary
from sweepreg._solve import sweep

__all__ = [
    "DiagnosticsDisplay",
    "NotEstimableWarning",
    "Summary",
    "SweepFeatureSelector",
    "SweepOLSRegressor",
    "SweepOLSRegressorCV",
    "influence",
    "summary",
    "sweep",
]
