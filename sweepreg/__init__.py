"""Multiple linear regression by the sweep operator."""

from sweepreg._estimators.regressor import SweepOLSRegressor
from sweepreg._estimators.regressor_cv import SweepOLSRegressorCV
from sweepreg._estimators.selector import SweepFeatureSelector
from sweepreg._model.prediction import NotEstimableWarning
from sweepreg._report.display import DiagnosticsDisplay
from sweepreg._report.influence import influence
from sweepreg._report.summarise import summary
from sweepreg._report.summary import Summary
from sweepreg._solve.sweeping import sweep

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
