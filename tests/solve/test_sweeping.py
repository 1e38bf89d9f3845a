import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sweepreg import sweep
from sweepreg._solve.sweeping import sweep_in_order


def cross_products(p):
    Z = np.random.default_rng(p).normal(size=(3 * p, p))
    return Z, Z.T @ Z


def test_sweeping_everything_gives_minus_the_inverse():
    _, A = cross_products(6)
    assert_allclose(sweep(A, range(6)), -np.linalg.inv(A), atol=1e-14)


def test_sweeping_the_features_gives_coefficients_and_rss():
    Z, A = cross_products(5)
    coefs, rss, *_ = np.linalg.lstsq(Z[:, :4], Z[:, 4], rcond=None)
    assert_allclose(sweep(A, [2, 0, 3, 1])[4], np.r_[coefs, rss])


def test_the_inverse_restores_the_matrix_and_nothing_is_changed_in_place():
    _, A = cross_products(5)
    before, swept = A.copy(), sweep(A, [1, 3])
    assert_array_equal(A, before)
    assert_array_equal(swept, swept.T)
    assert_allclose(sweep(swept, [1, 3], inverse=True), A, atol=1e-13)


@pytest.mark.parametrize(
    ("A", "message"),
    [
        ([[1, 2], [2, 4]], "Pivot 1 is zero"),
        ([[0.1, 0.3], [0.3, 0.9]], "Pivot 1 is zero"),
        ([[0, 1], [1, 0]], "Pivot 0 is zero"),
        ([[1, 2], [3, 4]], "symmetric"),
        ([[1, 2, 3], [2, 1, 1]], "square"),
        ([[1, 0], [0, np.nan]], "NaN"),
    ],
)
def test_bad_matrices_are_refused(A, message):
    with pytest.raises(ValueError, match=message):
        sweep(A, [0, 1])


@pytest.mark.parametrize("p", [1, 7, 150])
@pytest.mark.parametrize("period", [5, 70])
def test_the_blocked_sweep_equals_the_bare_operator_and_skips_aliases(p, period):
    Z, _ = cross_products(p)
    aliased = np.arange(p) % period == 3
    Z[:, aliased] = 2 * Z[:, np.flatnonzero(aliased) - 2]
    A, kept = Z.T @ Z, np.flatnonzero(~aliased)
    triangle = sweep_in_order(A)
    assert_array_equal(triangle.swept, ~aliased)
    root = triangle.take(kept).inverse / np.sqrt(triangle.pivots[kept, None])
    assert_allclose(-root.T @ root, sweep(A, kept)[np.ix_(kept, kept)], atol=1e-14)
    assert not np.triu(triangle.inverse, 1).any()


@pytest.mark.parametrize("scale", [1e-170, 1e160])
def test_the_scale_of_the_matrix_does_not_matter(scale):
    assert_allclose(sweep(scale * np.array([[4, 2], [2, 3]]), 0)[1, 1], 2 * scale)
