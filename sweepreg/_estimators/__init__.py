"""scikit-learn's conventions."""

from sweepreg._estimators.regressor import SweepOLSRegressor
from sweepreg._estimators.regressor_cv import SweepOLSRegressorCV
from sweepreg._estimators.selector import SweepFeatureSelector
