"""Least squares in rational arithmetic on the very floats given: the tests' oracle."""

import math
from fractions import Fraction
from types import SimpleNamespace

import numpy as np


def _integers(column):
    """Return a column as integers and the denominator that they share."""
    ratios = [value.as_integer_ratio() for value in np.asarray(column, float).tolist()]
    denominator = max(below for _, below in ratios)
    numerators = [above * (denominator // below) for above, below in ratios]
    return np.array(numerators, object), denominator


def _cross_products(columns, weights):
    products = np.empty((len(columns), len(columns)), object)
    for i, column in enumerate(columns):
        weighted = column * weights
        for j in range(i + 1):
            products[i, j] = products[j, i] = weighted @ columns[j]
    return products


def _sweep(matrix, k, determinant):
    """Sweep a symmetric matrix in place, held as integers over the swept block's determinant.

    This is Bareiss's fraction-free elimination: every division is exact, so no time goes on
    greatest common divisors. Return the new determinant.
    """
    column = matrix[k].copy()
    pivot = column[k]
    i, j = np.triu_indices(len(matrix))
    matrix[i, j] = matrix[j, i] = (pivot * matrix[i, j] - column[i] * column[j]) // determinant
    matrix[k] = matrix[:, k] = column
    matrix[k, k] = -determinant
    return pivot


def root(value):
    """Take the square root of a fraction that may be outside float64's range."""
    half = (value.numerator.bit_length() - value.denominator.bit_length()) // 2
    return math.ldexp(math.sqrt(value / Fraction(4) ** half), half)


def exact_fit(X, y, weights=None, intercept=True, drop=()):
    """Solve the normal equations from left to right, skipping zero pivots."""
    X = np.asarray(X, dtype=float)
    weights = np.ones(len(X)) if weights is None else weights
    design = [np.ones(len(X))] * intercept + list(X.T)
    m = len(design)
    columns, scales = zip(*map(_integers, [*design, y]), strict=True)
    whole_weights, weight_scale = _integers(weights)
    matrix = _cross_products(columns, whole_weights)

    kept = []
    determinant = 1
    for k in range(m):
        if matrix[k, k] != 0 and k - intercept not in drop:
            determinant = _sweep(matrix, k, determinant)
            kept.append(k)

    def unscaled_inverse(i, j):
        return Fraction(-matrix[i, j] * scales[i] * scales[j] * weight_scale, determinant)

    inverse = np.array([[unscaled_inverse(i, j) for j in kept] for i in kept], object)
    fractions = [Fraction(matrix[k, m] * scales[k], determinant * scales[m]) for k in kept]
    rss = Fraction(matrix[m, m], determinant * scales[m] ** 2 * weight_scale)
    df = np.count_nonzero(weights) - len(kept)
    parameters = np.zeros(m)
    parameters[kept] = fractions
    errors = np.full(m, np.nan)
    if df:
        errors[kept] = [root(rss / df * inverse[i, i]) for i in range(len(kept))]
    return SimpleNamespace(
        parameters=parameters,
        errors=errors,
        rss=float(rss),
        df=df,
        aliased=[k - intercept for k in range(m) if k not in kept],
        kept=kept,
        fractions=np.array(fractions, object),
        inverse=inverse,
    )


def digits(found, true, scale=None):
    """Return the fewest correct digits among the entries, at most 16."""
    found, true = np.atleast_1d(found).astype(float), np.atleast_1d(true).astype(float)
    assert np.array_equal(np.isnan(found), np.isnan(true))
    scale = np.abs(true) if scale is None else np.fmax(np.abs(true), scale)
    wrong = (found != true) & ~np.isnan(true)
    with np.errstate(divide="ignore"):
        errors = np.abs(found - true)[wrong] / scale[wrong]
    return -math.log10(errors.max(initial=1e-16))


def parameters_of(model):
    if not model.fit_intercept:
        return model.coef_, model.stderr_
    return np.r_[model.intercept_, model.coef_], np.r_[model.intercept_stderr_, model.stderr_]


def digits_of(model, exact):
    """Return the fewest correct digits in the coefficients, standard errors and RSS."""
    assert np.flatnonzero(model.aliased_mask_).tolist() == exact.aliased
    assert model.df_resid_ == exact.df
    parameters, errors = parameters_of(model)
    return min(
        digits(parameters, exact.parameters, exact.errors),
        digits(errors, exact.errors),
        digits(model.rss_, exact.rss),
    )
