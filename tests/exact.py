"""Least squares in rational arithmetic on the very floats given: the tests' oracle."""

import math
from fractions import Fraction
from types import SimpleNamespace

import numpy as np


def _integers(column):
    """Return a column as integers and the denominator that they share."""
    ratios = [float(value).as_integer_ratio() for value in column]
    denominator = max(below for _, below in ratios)
    return np.array(
        [above * (denominator // below) for above, below in ratios], object
    ), denominator


def cross_products(columns, weights):
    columns = [_integers(column) for column in columns]
    w, w_below = _integers(weights)
    return [
        [Fraction(int((a * w) @ b), a_below * b_below * w_below) for b, b_below in columns]
        for a, a_below in columns
    ]


def root(value):
    """Take the square root of a fraction that may be outside float64's range."""
    half = (value.numerator.bit_length() - value.denominator.bit_length()) // 2
    return math.ldexp(math.sqrt(value / Fraction(4) ** half), half)


def exact_fit(X, y, weights=None, intercept=True, drop=()):
    """Solve the normal equations by Gauss-Jordan elimination, skipping zero pivots."""
    X = np.asarray(X, dtype=float)
    weights = np.ones(len(X)) if weights is None else weights
    columns = [np.ones(len(X))] * intercept + list(X.T)
    m = len(columns)
    gram = cross_products([*columns, y], weights)
    rows = [row + [Fraction(i == j) for j in range(m)] for i, row in enumerate(gram)]
    kept = []
    for k in range(m):
        if rows[k][k] == 0 or k - intercept in drop:
            continue
        kept.append(k)
        rows[k] = [value / rows[k][k] for value in rows[k]]
        for i in range(m + 1):
            if i != k and (factor := rows[i][k]):
                rows[i] = [a - factor * b for a, b in zip(rows[i], rows[k], strict=True)]
    rss, df = rows[m][m], np.count_nonzero(weights) - len(kept)
    return SimpleNamespace(
        parameters=np.array([float(rows[k][m]) if k in kept else 0.0 for k in range(m)]),
        errors=np.array(
            [root(rss / df * rows[k][m + 1 + k]) if k in kept and df else np.nan for k in range(m)]
        ),
        rss=float(rss),
        df=df,
        aliased=[k - intercept for k in range(m) if k not in kept],
        kept=kept,
        fractions=np.array([rows[k][m] for k in kept], object),
        inverse=np.array([[rows[k][m + 1 + j] for j in kept] for k in kept], object),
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
