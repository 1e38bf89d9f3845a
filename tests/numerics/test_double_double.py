from fractions import Fraction

import numpy as np
import pytest

from sweepreg._numerics.double_double import DoubleDouble, two_sum

exactly = np.vectorize(Fraction, otypes=[object])


def value(number):
    return exactly(number.hi) + exactly(number.lo)


def draw(rng, shape):
    return two_sum(rng.normal(size=shape), 1e-17 * rng.normal(size=shape))


def test_two_sum_does_not_round():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 200)) * 10.0 ** rng.integers(-20, 20, (2, 200))
    assert (value(two_sum(a, b)) == exactly(a) + exactly(b)).all()


def test_sums_and_products_keep_thirty_digits():
    rng = np.random.default_rng(1)
    a, b = draw(rng, 200), draw(rng, 200)
    assert np.abs(value(a - b) - (value(a) - value(b))).max() < 1e-30
    assert np.abs(value(a * b) - value(a) * value(b)).max() < 1e-30


@pytest.mark.parametrize("inner", [1, 2, 33, 2000])
def test_matrix_products_keep_thirty_digits(inner):
    rng = np.random.default_rng(inner)
    a, b = draw(rng, (3, inner)), draw(rng, (inner, 2))
    assert np.abs(value(a @ b) - value(a) @ value(b)).max() < 1e-30 * inner


def test_slices_stay_exact_when_every_term_is_at_its_largest():
    a = DoubleDouble(np.full((1, 4096), np.nextafter(1, 0)))
    assert abs(value(a @ a.T) - value(a) @ value(a).T).item() < 1e-27
