"""Multiple linear regression by the sweep operator."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sweepreg._prediction import NotEstimableWarning
from sweepreg._regressor import SweepOLSRegressor
from sweepreg.core.sweeping import sweep

if TYPE_CHECKING:
    from sweepreg._regressor_cv import SweepOLSRegressorCV
    from sweepreg._selector import SweepFeatureSelector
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

# These import much of scikit-learn, which a plain fit need not wait for.
_ON_FIRST_USE = {
    "DiagnosticsDisplay": "reports.display",
    "Summary": "reports.summary",
    "SweepFeatureSelector": "_selector",
    "SweepOLSRegressorCV": "_regressor_cv",
    "influence": "reports.influence",
    "summary": "reports.summarise",
}


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)


def __dir__() -> list[str]:
    return __all__
