"""The figures of a summary: standard errors, the coefficients' covariance, and goodness of fit."""

import numpy as np

from sweepreg._inference import collinearity
from sweepreg._inference.hypotheses import FTest
from sweepreg._inference.variances import Covariance
from sweepreg._model import Fit
from sweepreg._numerics import Array
from sweepreg._solve import Solution, residual_df


def standard_errors(fit: Fit, target: int, covariance: Covariance) -> Array:
    """Return each parameter's standard error. It is NaN wherever the classical one is."""
    errors: Array = fit.estimates.std_errors[target].copy()
    if covariance.matrix is not None:
        kept = fit.solution.kept
        robust = np.sqrt(covariance.variances(fit.solution.inverse_root.T))
        errors[kept] = np.where(np.isnan(errors[kept]), np.nan, robust)
    return errors


def parameter_covariance(solution: Solution, covariance: Covariance, std_errors: Array) -> Array:
    """Return the covariance matrix of the parameters, with NaN wherever `std_errors` has."""
    count = len(std_errors)
    matrix = np.full((count, count), np.nan)
    matrix[np.ix_(solution.kept, solution.kept)] = covariance.between(solution.inverse_root.T)
    undefined = np.isnan(std_errors)
    matrix[undefined] = np.nan
    matrix[:, undefined] = np.nan
    return matrix


def fit_statistics(fit: Fit, target: int, overall: FTest) -> dict[str, float]:
    """Return the figures of `Summary.statistics`, given the overall F test."""
    estimates = fit.estimates
    df_resid = estimates.df_resid[target]
    rss = estimates.rss[target]
    r2 = estimates.r2[target]
    rank: float = fit.rank
    if fit.settings.positive:  # a coefficient held at 0 costs no degree of freedom
        n_free = int(np.count_nonzero(estimates.parameters[target, fit.layout.features]))
        rank = min(n_free + fit.layout.intercept + fit.fixed_effects.rank, fit.n)
    null_rank = int(fit.spans_constant)
    adj_r2 = 1 - (1 - r2) * residual_df(fit.n, null_rank) / df_resid if df_resid else np.nan
    log_likelihood, aic, bic = map(float, fit.information_criteria(rss, np.array(rank)))
    statistics = {
        "n": fit.n,
        "df_model": max(rank - null_rank, 0),
        "df_resid": df_resid,
        "rss": rss,
        "sigma": estimates.sigma2[target] ** 0.5,
        "r2": r2,
        "adj_r2": adj_r2,
        "f": overall.f,
        "f_p_value": overall.p_value,
        "log_likelihood": log_likelihood,
        "aic": aic,
        "bic": bic,
        "condition_number": collinearity.condition_number(fit.solution),
    }
    if fit.fixed_effects.rank:
        within = fit.solution.total_squares[target]
        varies = within > fit.solution.perfect_floors[target] ** 2
        statistics["within_r2"] = 1 - rss / within if varies else np.nan
    return statistics
