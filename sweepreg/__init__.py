"""Multiple linear regression by the sweep operator."""

from sweepreg._prediction import NotEstimableWarning
from sweepreg._regressor import SweepOLSRegressor
from sweepreg.core.sweeping import sweep

__all__ = ["NotEstimableWarning", "SweepOLSRegressor", "sweep"]
