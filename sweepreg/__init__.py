"""Multiple linear regression by the sweep operator."""

from sweepreg._prediction import NotEstimableWarning
from sweepreg._regressor import SweepOLSRegressor
from sweepreg._regressor_cv import SweepOLSRegressorCV
from sweepreg._selector import SweepFeatureSelector
from sweepreg.core.sweeping import sweep
from sweepreg.reports.display import DiagnosticsDisplay
from sweepreg.reports.influence import influence
from sweepreg.reports.summarise import summary
from sweepreg.reports.summary import Summary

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

# A saved model names its class by module. Give it the public one, which will not move.
for _estimator in (SweepFeatureSelector, SweepOLSRegressor, SweepOLSRegressorCV):
    _estimator.__module__ = __name__
