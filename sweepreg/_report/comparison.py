"""`compare`: F tests and information criteria for models of the same rows."""

import itertools
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from sweepreg._inference import lies_within
from sweepreg._model import Fit, FittedModel, model_of
from sweepreg._numerics import ratio
from sweepreg._numerics.tolerances import RESOLUTION, SAME_ROWS
from sweepreg._report.notes import warn_if_selected

_COLUMNS = pd.Index(["df_resid", "rss", "df", "f", "p_value", "aic", "bic"])


def compare(*models: Any) -> pd.DataFrame | list[pd.DataFrame]:
    """Compare models of the same rows and the same y, as R's ``anova(m1, m2, ...)`` does.

    Parameters
    ----------
    *models : estimators
        Two or more fitted sweepreg estimators, or pipelines or searches that end in one.

    Returns
    -------
    DataFrame
        A row a model, labelled by its formula or else its position: ``df_resid, rss, df, f,
        p_value, aic, bic``. ``df`` is the number of parameters gained on the row above. ``f`` is
        the classical test of that step, if either model is nested in the other, and otherwise
        NaN. Its denominator is from the largest model that holds both. Several targets give a list.

    Notes
    -----
    Models keep no rows. So one counts as nested in another if its terms can be found there, and
    add the same ranks and sums of squares in both. That sees through baselines, scaling, ``poly``
    and absorbed factors. It misses nesting that only the rows would show, such as ``x`` within
    ``bs(x)``: write the larger model as ``x + bs(x)``, which is the same fit. In arrays
    without names, a column of whole numbers must have the same position in both.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sweepreg import SweepOLSRegressor, compare
    >>> table = load_diabetes(as_frame=True).frame
    >>> line = SweepOLSRegressor(formula="target ~ bmi").fit(table)
    >>> curve = SweepOLSRegressor(formula="target ~ poly(bmi, 2) + bp").fit(table)
    >>> compare(line, curve)[["df_resid", "df", "f", "aic"]].round(1)
                                df_resid   df     f     aic
    target ~ bmi                   440.0  NaN   NaN  4914.0
    target ~ poly(bmi, 2) + bp     438.0  2.0  19.7  4880.0
    """
    if len(models) < 2:
        raise TypeError("compare needs two or more models, as in compare(small, large).")
    fitted = [model_of(model) for model in models]
    for position, model in enumerate(fitted):
        model.fit.require_least_squares("A comparison by F, AIC or BIC")
        if difference := _difference(fitted[0].fit, model.fit):
            raise ValueError(f"Models 0 and {position} cannot be compared: {difference}")
    warn_if_selected(fitted, "F tests")
    tables = [_table(fitted, target) for target in range(fitted[0].fit.layout.n_targets)]
    return tables if len(tables) > 1 else tables[0]


def _table(models: list[FittedModel], target: int) -> pd.DataFrame:
    df_resid = np.array([model.fit.estimates.df_resid[target] for model in models])
    rss = np.array([model.fit.estimates.rss[target] for model in models])

    @cache
    def contains(large: int, small: int) -> bool:
        return large == small or lies_within(models[small], models[large], target)

    df = np.append(np.nan, -np.diff(df_resid))
    f = np.full(len(models), np.nan)
    p_value = f.copy()
    by_size = np.argsort(df_resid, kind="stable").tolist()
    for before, row in itertools.pairwise(range(len(models))):
        small, large = (before, row) if df[row] > 0 else (row, before)
        if df[row] and contains(large, small):
            largest = next(other for other in by_size if contains(other, large))
            gain = max(rss[small] - rss[large], 0.0) / abs(df[row])
            f[row] = ratio(gain, models[largest].fit.estimates.sigma2[target])
            p_value[row] = special.fdtrc(abs(df[row]), df_resid[largest], f[row])
    ranks = np.array([model.fit.rank for model in models])
    _, aic, bic = models[0].fit.information_criteria(rss, ranks)
    values = np.column_stack([df_resid, rss, df, f, p_value, aic, bic])
    return pd.DataFrame(values, _labels(models), _COLUMNS.copy())


def _labels(models: list[FittedModel]) -> list[str | int]:
    """Return the models' formulas, or positions where those are missing or repeated."""
    labels = [_formula(model) or position for position, model in enumerate(models)]
    return labels if len(set(labels)) == len(labels) else list(range(len(labels)))


def _formula(model: FittedModel) -> str | None:
    """Return the formula of what was fitted: the selected terms, and any absorbed factors."""
    design = model.design
    if (formula := design.options.formula) is None:
        return None
    if design.support is not None:
        return design.written(model.fit.layout.intercept)
    if design.options.absorb:
        return f"{formula.split('|')[0].strip()} | {' + '.join(model.fit.fixed_effects.sizes)}"
    return formula


def _difference(first: Fit, second: Fit) -> str | None:
    """Say how two fits' rows, weights or targets differ, as far as their moments show."""
    ours, theirs = first.given_moments, second.given_moments
    count = ours.weights.n_rows
    if count != theirs.weights.n_rows:
        return (
            f"they were fitted on {count:,} and {theirs.weights.n_rows:,} rows. If values are "
            "missing, first drop the rows that either model would."
        )
    if (
        abs(first.n - second.n) > SAME_ROWS * first.n
        or abs(ours.total_weight - theirs.total_weight) > SAME_ROWS * ours.total_weight
        or abs(ours.weights.log_sum - theirs.weights.log_sum) > SAME_ROWS * count
    ):
        return "they have other weights. Fit both with the same sample_weight and weight_type."
    if first.layout.n_targets != second.layout.n_targets:
        return f"they have {first.layout.n_targets} and {second.layout.n_targets} targets."
    own, other = (
        np.array([moments.means, np.sqrt(moments.centred_squares / moments.total_weight)])
        for moments in (ours, theirs)
    )
    means, spreads = own = own[:, first.layout.targets]
    slack = SAME_ROWS * spreads + RESOLUTION * np.abs(means)
    if (np.abs(own - other[:, second.layout.targets]) > slack).any():
        return (
            "their y differs in its mean or spread, so they have another y, other rows or other "
            "weights. Neither F nor AIC compares a target with a transform of it."
        )
    return None
