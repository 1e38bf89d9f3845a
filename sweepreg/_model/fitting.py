"""The three ways to a model: fit all the rows, add a batch of them, or merge other models."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from sweepreg._fixed_effects import absorb
from sweepreg._formula import Options, Request, Sample, read_training
from sweepreg._input import is_dask, zero_weights_error
from sweepreg._model.batches import Batch, NoRows
from sweepreg._model.fit import Settings, StreamedFit, fit_rows
from sweepreg._model.model import FittedModel
from sweepreg._model.routes import reduce_data
from sweepreg._reduce import Layout


def fit_model(
    X: Any, y: Any, sample_weight: Any, settings: Settings, request: Request
) -> tuple[FittedModel, Sample | None]:
    """Fit all the rows. Also returns them, if they are in memory."""
    if is_dask(X):
        model = add_batch(None, X, y, sample_weight, settings, request)
        if isinstance(model, NoRows):
            raise ValueError(model.reason)
        model.raise_if_unusable()
        return replace(model, is_stream=False), None
    sample = read_training(X, y, sample_weight, request)
    if not sample.rows.n_counted:
        raise zero_weights_error()
    rows, fixed_effects = absorb(sample.rows, sample.absorbed)
    settings = _with_intercept(settings, rows.layout)
    fit = fit_rows(rows, settings, fixed_effects, sample.design.baseline_cells)
    return FittedModel(sample.design, fit), sample


def add_batch(
    model: FittedModel | NoRows | None,
    X: Any,
    y: Any,
    sample_weight: Any,
    settings: Settings,
    request: Request,
) -> FittedModel | NoRows:
    """Return the model of these rows and of those that `model` has seen, once any row counts."""
    so_far = model.design if isinstance(model, FittedModel) else None
    if so_far is not None and (change := _difference(so_far.options, request.options)):
        raise ValueError(f"The earlier rows and these have {change}. Call fit to start anew.")
    batch = reduce_data(X, y, sample_weight, request._replace(is_stream=True), so_far)
    if model is not None:
        batch = _as_batch(model).merge(batch)
    if isinstance(batch, NoRows):
        if not batch.n_dropped:  # as in scikit-learn, first weights must not all be zero
            raise ValueError(batch.reason)
        return batch
    has_new_levels = so_far is None or batch.design.n_candidates > so_far.n_candidates
    if has_new_levels and batch.design.coding is not None:
        batch.design.coding.check_factors(is_final=False)
    return _of_batch(batch, settings)


def merge_models(models: list[FittedModel | NoRows]) -> FittedModel | NoRows:
    fitted = [model for model in models if isinstance(model, FittedModel)]
    for other in fitted[1:]:
        _require_mergeable(fitted[0], other)
    batch = reduce(lambda first, second: first.merge(second), map(_as_batch, models))
    return batch if isinstance(batch, NoRows) else _of_batch(batch, fitted[0].fit.settings)


def _as_batch(model: FittedModel | NoRows) -> Batch | NoRows:
    if isinstance(model, NoRows):
        return model
    return Batch(model.design, *model.fit.mergeable())


def _of_batch(batch: Batch, settings: Settings) -> FittedModel:
    settings = _with_intercept(settings, batch.products.layout)
    fit = StreamedFit(settings, batch.products, batch.parts, batch.design.baseline_cells)
    return FittedModel(batch.design, fit, is_stream=True)


def _with_intercept(settings: Settings, layout: Layout) -> Settings:
    """A formula may have removed it, or absorbed factors have taken its place."""
    is_same = settings.fit_intercept == layout.intercept
    return settings if is_same else settings._replace(fit_intercept=layout.intercept)


def _difference(ours: Settings | Options, theirs: Settings | Options) -> str | None:
    for name, own, other in zip(ours._fields, ours, theirs, strict=True):
        if own != other:
            return f"{name}={own!r} and {name}={other!r}"
    return None


def _require_mergeable(model: FittedModel, other: FittedModel) -> None:
    if change := _difference(model.fit.settings, other.fit.settings):
        raise ValueError(f"Cannot merge models with {change}.")
    if model.design.options.formula is not None and other.design.options.formula is not None:
        return  # their terms are compared, and columns that those do not use may differ
    first = model.design.input_names
    second = other.design.input_names
    if len(first) != len(second):
        raise ValueError(f"Cannot merge models of {len(first)} and {len(second)} features.")
    for j in np.flatnonzero(np.array(first) != np.array(second)):
        raise ValueError(
            f"Cannot merge models with other columns: feature {j} is {first[j]!r} in one and "
            f"{second[j]!r} in another."
        )
