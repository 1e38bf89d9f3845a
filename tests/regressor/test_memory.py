"""Beside the data, a fit holds at most twelve matrices of the features by the features."""

import numpy as np
import pytest

from sweepreg import SweepOLSRegressor
from tests import smooth
from tests.helpers import peak_bytes

P = 500


def columns(kind):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(3 * P, P))
    if kind == "correlated":
        return Z[:, :1] + 0.003 * Z
    if kind == "ill-conditioned":
        return Z * np.geomspace(1, 1e-8, P) @ np.linalg.qr(Z[:P])[0]
    return smooth.radial_basis(0, 3 * P, P)[0].astype("f4" if kind == "smooth float32" else "f8")


@pytest.mark.parametrize("kind", ["correlated", "ill-conditioned", "smooth", "smooth float32"])
@pytest.mark.parametrize("batch", [None, P, 3 * P])
def test_the_peak_is_twelve_matrices_or_fewer(kind, batch):
    X = columns(kind)
    y = X[:, 0] + np.random.default_rng(1).normal(size=len(X))
    model = SweepOLSRegressor(n_jobs=2)

    def learn():
        if batch is None:
            return model.fit(X, y).pvalues_
        return model.partial_fit(X[:batch], y[:batch]).partial_fit(X[-batch:], y[-batch:]).pvalues_

    assert peak_bytes(learn) <= 12 * 8 * P**2
