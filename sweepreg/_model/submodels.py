"""The model of some of a full model's terms, on the same rows or on all that those terms allow."""

from dataclasses import replace
from typing import Any

import numpy as np

from sweepreg._formula import Sample, read_refit
from sweepreg._model.fit import Fit, StreamedFit, fit_rows
from sweepreg._model.model import FittedModel
from sweepreg._numerics import Mask
from sweepreg._reduce import row_blocks
from sweepreg._solve import WideSolution


def submodel(full: FittedModel, sample: Sample | None, selected: Mask) -> FittedModel:
    """Return the fit of the selected terms to the full model's rows."""
    support = np.flatnonzero(selected[full.design.term_of_column])
    design = replace(full.design, support=support)
    settings = full.fit.settings
    fit: Fit
    if sample is not None and isinstance(full.fit.solution, WideSolution):
        fit = fit_rows(sample.rows.select(support), settings, baselines=design.baseline_cells)
    else:
        products = full.fit.mergeable()[0].select(support)
        fit = StreamedFit(settings, products, (), design.baseline_cells)
    return FittedModel(design, fit)


def refit(
    model: FittedModel, sample: Sample | None, X: Any, y: Any, sample_weight: Any
) -> FittedModel:
    """Return the fit to every row that is complete in the selected terms, if those are more.

    `sample` has the rows of the search, which were complete in all the candidates. Without them,
    as in Dask, the model stays as it is.
    """
    assert model.selection is not None
    assert model.design.support is not None
    if sample is None or sample.rows.positions is None:
        return model
    wider = read_refit(model.design, X, y, sample_weight, model.fit.layout)
    rows = wider.rows
    if len(rows) == len(sample.rows):
        return model
    fit = fit_rows(rows, model.fit.settings, baselines=wider.design.baseline_cells)

    searched = sample.rows.select(model.design.support)
    places = sample.rows.positions
    places = places if rows.positions is None else rows.positions.searchsorted(places)
    overlaps = np.zeros((model.fit.solution.rank, fit.solution.rank))
    for block in row_blocks(len(searched), rows.layout.width):
        old = searched.weigh(model.fit.solution.locate(searched, block)[0], block)
        overlaps += old.T @ rows.weigh(fit.solution.locate(rows, places[block])[0], places[block])
    return FittedModel(wider.design, fit, model.selection.for_fit(overlaps, model.fit, fit))
