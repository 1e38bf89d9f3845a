"""Seeded, simulated regression problems, each kind hard in its own way."""

import numpy as np


def seeded_uniform(shape, seed):
    """Return multiples of 1/1024 in [-1, 1), the same under every release of NumPy.

    The generator is linear congruential. Tests state values that depend on its every bit.
    """
    warm_up = 3
    state = seed * 7919 + 13
    values = []
    for _ in range(warm_up + np.prod(shape)):
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        values.append((state >> 53) / 1024 - 1)
    return np.reshape(values[warm_up:], shape)


def _response(rng, X, noise=1.0):
    centred = X - X.mean(axis=0)
    scales = np.abs(centred).max(axis=0)
    signal = centred / np.where(scales > 0, scales, 1) @ rng.normal(size=X.shape[1])
    return signal + 3 + noise * rng.normal(size=len(X))


def plain(rng, n):
    X = rng.normal(size=(n, 6))
    return X, _response(rng, X), None


def odd_units(rng, n):
    X = rng.normal(size=(n, 6)) * 10.0 ** rng.integers(-40, 40, 6)
    return X, _response(rng, X) * 10.0 ** rng.integers(-30, 30), None


def offsets(rng, n):
    X = rng.normal(size=(n, 5)) + 10.0 ** rng.integers(0, 11, 5)
    return X, _response(rng, X) + 10.0 ** rng.integers(0, 9), None


def near_aliases(rng, n):
    X = rng.normal(size=(n, 7)) + rng.normal(size=7)
    X[:, 2] = X[:, 0] - 3 * X[:, 1] + 10 ** -rng.uniform(1, 8.5) * X[:, 2]
    X[:, 5] = X[:, 2] + X[:, 4] + 10 ** -rng.uniform(1, 8.5) * X[:, 5]
    return X, _response(rng, X), None


def exact_aliases(rng, n):
    X = rng.integers(-(2**20), 2**20, size=(n, 8)) / 64.0
    X[:, 1] = X[:, 0] + rng.integers(0, 3, n)
    X[:, 3] = X[:, 1] - X[:, 0]
    X[:, 5] = 3 * X[:, 4] - X[:, 2] / 4 + 7
    X[:, 6] = 0.1
    X = X[:, rng.permutation(8)] * 2.0 ** rng.integers(-30, 30, 8)
    return X, _response(rng, X), None


def dummies(rng, n):
    factors = [np.eye(levels)[rng.integers(levels, size=n)] for levels in (2, 3, 5)]
    X = np.column_stack([1e5 + 1e4 * rng.normal(size=n), *factors])
    return X, _response(rng, X), rng.uniform(0.5, 2, n) if rng.random() < 0.5 else None


def weights(rng, n):
    X = rng.normal(size=(n, 4)) + 100
    w = 10.0 ** rng.uniform(-6, 6, n) * (rng.random(n) < 0.8)
    w[rng.integers(n, size=rng.integers(3))] = 1e14
    return X, _response(rng, X), w


def outliers(rng, n):
    X = rng.standard_cauchy(size=(n, 4))
    X[rng.integers(n)] *= 10.0 ** rng.integers(2, 8)
    y = _response(rng, X)
    y[rng.integers(n)] += 10.0 ** rng.integers(0, 9)
    return X, y, None


def polynomial(rng, n):
    t = np.sort(rng.uniform(1, 3, n))
    X = t[:, None] ** np.arange(1, rng.integers(4, 10))
    return X, np.sin(3 * t) + 0.01 * rng.normal(size=n), None


def near_perfect(rng, n, most_digits=13):
    X = rng.normal(size=(n, 4)) + rng.integers(0, 3, 4)
    y = X @ [1.3, 0, -2.1, 0.01] + 10 ** -rng.uniform(1, most_digits) * rng.normal(size=n)
    return X, y, None


def correlated(rng, n):
    left, right = rng.normal(size=(n, 9)), np.linalg.qr(rng.normal(size=(9, 9)))[0]
    X = left * np.logspace(0, -rng.uniform(1, 9), 9) @ right
    return X, _response(rng, X, 10 ** -rng.uniform(0, 4)), rng.uniform(0.1, 1, n)


def mostly_zeros(rng, n):
    X = rng.normal(size=(n, 24)) * (rng.random((n, 24)) < 0.02)
    X[:, 0] = 1e6 + rng.normal(size=n)
    X[:, 5] = 2 * X[:, 4]
    X[:, 9] = X[:, 8] * (1 + 10 ** -rng.uniform(0, 7) * rng.normal(size=n))
    return X, _response(rng, X), rng.uniform(0.5, 2, n) if rng.random() < 0.5 else None


def options_for(kind):
    """These have columns that change sign in units as tiny as rounding, which count as dust."""
    return {"tol": 1e-10} if kind in (odd_units, exact_aliases) else {}


KINDS = [
    plain,
    odd_units,
    offsets,
    near_aliases,
    exact_aliases,
    dummies,
    weights,
    outliers,
    polynomial,
    near_perfect,
    correlated,
    mostly_zeros,
]
