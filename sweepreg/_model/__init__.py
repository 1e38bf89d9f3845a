"""The fitted model, its predictions and its saved form."""

from sweepreg._model import export, prediction, saving
from sweepreg._model.absorbed import WithinRows
from sweepreg._model.equations import equation
from sweepreg._model.fit import Estimates, Fit, Settings, two_sided
from sweepreg._model.model import FittedModel, add_batch, fit_model, merge_models
from sweepreg._model.prediction import (
    Line,
    NotEstimableWarning,
    estimable,
    fit_rows,
    fitted_values,
    read_inputs,
)
from sweepreg._model.selection import Rivals, Selection, crossings
from sweepreg._model.wrappers import model_of
