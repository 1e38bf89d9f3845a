"""The fitted model, its predictions and its saved form."""

from sweepreg._model import export, prediction, saving
from sweepreg._model.batches import NoRows
from sweepreg._model.coefficients import Coefficients
from sweepreg._model.contributions import contribution_tables
from sweepreg._model.fit import Estimates, Fit, Settings, fit_rows, two_sided
from sweepreg._model.fitting import add_batch, fit_model, merge_models
from sweepreg._model.model import FittedModel, Rivals, Selection, crossings, equation
from sweepreg._model.pipelines import missing_as_level, selects_by_target
from sweepreg._model.prediction import (
    NotEstimableWarning,
    as_fitted_rows,
    predict_inputs,
    read_inputs,
)
from sweepreg._model.routes import as_table_of, r2_score, take_columns
from sweepreg._model.submodels import refit, submodel
from sweepreg._model.wrappers import model_of
