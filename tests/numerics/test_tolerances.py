"""For each tolerance, what happens a little below it and a little above it."""

import numpy as np
import pytest

from sweepreg import SweepFeatureSelector, SweepOLSRegressor, influence
from sweepreg._reduce import DenseTable, Rows
from sweepreg._solve import solve_rows
from sweepreg._solve.sweeping import sweep_in_order

pytestmark = pytest.mark.filterwarnings("ignore:Left out as what rounding")


def orthogonal(n=400):
    """Return four centred, orthogonal columns whose root mean square is 1."""
    columns = np.random.default_rng(0).normal(size=(n, 4))
    return np.sqrt(n) * np.linalg.qr(columns - columns.mean(axis=0))[0].T


def rank(*columns, y):
    return SweepOLSRegressor().fit(np.column_stack(columns), y).rank_


@pytest.mark.parametrize(("noise", "is_perfect"), [(7e-15, True), (6e-14, False)])
def test_resolution(noise, is_perfect):
    a, b, _, _ = orthogonal()
    assert (SweepOLSRegressor().fit(a[:, None], a + noise * b).rss_ == 0) == is_perfect


@pytest.mark.parametrize(("residual", "expected"), [(4e-11, 1), (3e-10, 2)])
def test_doubtful(residual, expected):
    a, b, c, _ = orthogonal()
    assert rank(a, a + residual * b, y=c) == expected


@pytest.mark.parametrize(
    ("dtype", "size", "expected"),
    [("f4", 3e-4, 1), ("f4", 3e-3, 2), ("f8", 3e-7, 1), ("f8", 3e-6, 2)],
)
def test_largest_dust(dtype, size, expected):
    a, b, c, _ = orthogonal()
    assert rank((1e15 * a).astype(dtype), (size * b).astype(dtype), y=c) == expected


@pytest.mark.parametrize(("mean", "expected"), [(3e-5, 1), (3e-4, 2)])
def test_centred(mean, expected):
    a, b, c, _ = orthogonal()
    assert rank(a + mean, 1e-16 * (b + 9), y=c) == expected


@pytest.mark.parametrize(("size", "expected"), [(3e-13, 1), (3e-12, 2)])
def test_signed_dust(size, expected):
    a, b, c, _ = orthogonal()
    assert rank(1e3 * (a + 1), size * b, y=c) == expected


@pytest.mark.parametrize(("residual", "is_last"), [(3e-9, True), (3e-8, False)])
def test_clear_cut(residual, is_last):
    a, b, c, d = orthogonal()
    model = SweepOLSRegressor().fit(np.c_[1e4 * a, 1e4 * a + b, b + residual * c], d)
    assert (model.rank_, model.aliased_mask_[-1]) == (2, is_last)


@pytest.mark.parametrize(("pivot", "is_swept"), [(6e-13, False), (6e-12, True)])
def test_resolved(pivot, is_swept):
    assert sweep_in_order(np.array([[1, 1], [1, 1 + pivot]])).swept[1] == is_swept


@pytest.mark.parametrize(("growth", "is_refined"), [(3e3, False), (3e4, True)])
def test_error_budget(growth, is_refined):
    a, b, c, _ = orthogonal(1000)
    X = np.c_[a, a + (2 / growth) ** 0.5 * b]
    solution = solve_rows(Rows(DenseTable(X), c[:, None], None, False, np.zeros(2)), None)
    assert (solution.products.basis is not None) == is_refined


@pytest.mark.parametrize(("residual", "count"), [(3e-4, 1), (3e-3, 0)])
def test_nearly_aliased(residual, count):
    a, b, c, _ = orthogonal()
    assert (
        len(SweepOLSRegressor().fit(np.c_[a, a + residual * b], c).summary().near_aliases) == count
    )


def test_agreement():
    a, b, _, _ = orthogonal()
    report = SweepOLSRegressor().fit(np.c_[a, a], b).summary()
    assert report.test([0, 1, 1 + 6e-10]).df == 1
    with pytest.raises(ValueError, match="not estimable"):
        report.test([0, 1, 1 + 6e-9])


def test_same_rows():
    a, b, _, _ = orthogonal()
    model = SweepOLSRegressor().fit(a[:, None], b)
    assert len(influence(model, a[:, None], b * (1 + 3e-7))) == 400
    with pytest.raises(ValueError, match="other rows"):
        influence(model, a[:, None], b * (1 + 3e-6))


@pytest.mark.parametrize(("lead", "winner"), [(3e-12, 0), (3e-11, 1)])
def test_tie(lead, winner):
    a, b, c, _ = orthogonal()
    selector = SweepFeatureSelector(n_features_to_select=1).fit(np.c_[a, b], a + (1 + lead) * b + c)
    assert selector.get_support(indices=True).tolist() == [winner]
