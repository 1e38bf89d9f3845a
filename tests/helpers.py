"""Small functions that several test modules share. They import no optional package."""

import tracemalloc

import numpy as np
from numpy.testing import assert_allclose

from sweepreg import SweepFeatureSelector, SweepOLSRegressor, summary

METHODS = ["stepwise", "forward", "backward", "best_subset"]


def chosen(X, y, **options):
    return SweepFeatureSelector(**options).fit(X, y).get_support(indices=True).tolist()


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def forbidden(*args, **kwargs):
    raise AssertionError("something was computed")


def agree(found, expected):
    assert_allclose(np.asarray(found, float), np.array(expected, float), rtol=1e-9)


def summarised(X, y, weights=None, settings=None, **options):
    model = SweepOLSRegressor(**settings or {}).fit(X, y, weights)
    return summary(model, X, y, sample_weight=weights, **options)
