"""Predictions split by term, each less its training mean: R's `predict(type="terms")`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from sweepreg._formula import Design, ModelMatrix
from sweepreg._input import refuse_dask
from sweepreg._model import prediction
from sweepreg._model.coefficients import Coefficients
from sweepreg._model.model import FittedModel
from sweepreg._numerics import Array

_BASELINE = "baseline"


def contribution_tables(
    model: FittedModel, X: Any, overridden: Coefficients | None
) -> list[pd.DataFrame]:
    """Return a table for each target, whose rows add up to the predictions."""
    refuse_dask(X=X)
    model.raise_if_unusable()
    fit = model.fit
    moments = fit.fixed_effects.unabsorbed or fit.solution.moments
    means = model.by_candidate(moments.means[None, : fit.layout.n_parameters]).ravel()
    design = model.design
    if overridden is not None and design.support is not None:
        design = replace(design, support=None)
    inputs = prediction.read_for(model, X, overridden)
    unsupported = prediction.predict_inputs(model, inputs, overridden=overridden)[1]
    prediction.warn_if_not_estimable(model, inputs, unsupported)

    parts = _parts(design, inputs, overridden or model.coefficients, means)
    if len(unsupported) and overridden is None:
        fallback = _parts(design, inputs, model.fallback_coefficients, means)
        parts[unsupported] = fallback[unsupported]
    names = [
        f"`{name}`" if name == _BASELINE else name for name in [*design.terms, *design.absorbed]
    ]
    index = X.index if isinstance(X, pd.DataFrame) else None
    by_target = np.moveaxis(inputs.for_given_rows(parts), -1, 0)
    return [pd.DataFrame(values, index, [*names, _BASELINE], copy=False) for values in by_target]


def _parts(design: Design, inputs: ModelMatrix, coefficients: Coefficients, means: Array) -> Array:
    """Return rows by parts by targets: the terms, the absorbed factors, and the baseline."""
    support = slice(None) if design.support is None else design.support
    coefs = np.atleast_2d(coefficients.coef).astype(np.float64)[:, support]
    table = design.columns(inputs).table.tocsr()
    n_terms = len(design.terms)
    parts = np.empty((table.shape[0], n_terms + len(design.absorbed) + 1, len(coefs)))
    places = np.arange(table.shape[1]), design.term_of_column
    for target, own in enumerate(coefs):
        by_term = sparse.csr_array((own, places), shape=(table.shape[1], n_terms))
        parts[:, :n_terms, target] = (table @ by_term).toarray() - means[support] @ by_term
    if coefficients.effects is not None and inputs.groups is not None:
        effects = coefficients.effects.reshape(-1, len(coefs))
        parts[:, n_terms:-1] = effects[inputs.groups.levels]
    parts[:, -1] = coefficients.intercept + coefs @ means[support]
    return parts
