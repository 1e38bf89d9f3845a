"""Seeded, simulated designs whose columns are smooth or of low rank."""

import numpy as np
from sklearn.preprocessing import SplineTransformer


def spectra(seed=0, n=500, p=200, peaks=20, width=0.08):
    """Mixtures of Gaussian peaks."""
    rng = np.random.default_rng(seed)
    centres = np.linspace(0.05, 0.95, peaks)[:, None]
    shapes = np.exp(-0.5 * ((np.linspace(0, 1, p) - centres) / width) ** 2)
    amounts = rng.uniform(size=(n, peaks))
    rng.normal(size=(n, p))
    y = amounts[:, -1] + amounts[:, peaks // 2] + 0.01 * rng.normal(size=n)
    return amounts @ shapes, y


def radial_basis(seed=0, n=560, p=500, width=3):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=n)
    X = np.exp(-0.5 * ((x[:, None] - np.linspace(0, 1, p)) * p / width) ** 2)
    return X, np.sin(9 * x) + 0.1 * rng.normal(size=n)


def decays(seed, n, p, fastest):
    rng = np.random.default_rng(seed)
    t = rng.uniform(0, 5, n)
    X = np.exp(-t[:, None] * np.geomspace(0.05, fastest, p))
    return X, np.exp(-t) - np.exp(-3 * t) + 0.01 * rng.normal(size=n)


def splines(seed, n, p, degree):
    """Of three skewed, correlated variables, so that some knots have next to no rows."""
    rng = np.random.default_rng(seed)
    Z = np.exp(0.6 * (rng.normal(size=(n, 1)) + 0.2 * rng.normal(size=(n, 3))))
    X = SplineTransformer(n_knots=max(p // 3 - degree, 2), degree=degree).fit_transform(Z)
    return X, np.log(Z).sum(axis=1) + 0.1 * rng.normal(size=n)


def low_rank(seed, n, p, rank, decades):
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(n, rank))
    X = scores * np.logspace(0, -decades, rank) @ rng.normal(size=(rank, p))
    return X, scores[:, :3].sum(axis=1) + 0.3 * rng.normal(size=n)


def draw(seed):
    """Return a design of any of these kinds, in some column order, as float64 or float32."""
    rng = np.random.default_rng([seed, 1])
    n = int(rng.choice([60, 120, 300, 700]))
    p = int(rng.choice([20, 45, 61, 100, 160]))
    kind, options = [
        (spectra, (int(rng.integers(4, 25)), rng.uniform(0.03, 0.2))),
        (radial_basis, (rng.uniform(1, 12),)),
        (decays, (10 ** rng.uniform(0, 2),)),
        (splines, (int(rng.integers(2, 6)),)),
        (low_rank, (int(rng.integers(3, 20)), rng.uniform(0, 14))),
    ][seed % 5]
    X, y = kind(seed, n, p, *options)
    columns = np.arange(X.shape[1])
    order = [columns, columns[::-1], rng.permutation(columns)][seed % 3]
    return X[:, order].astype("f4" if seed % 2 else "f8"), y
