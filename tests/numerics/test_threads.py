from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from sweepreg import SweepOLSRegressor
from tests.problems import plain


def thread_counts():
    return [library["num_threads"] for library in threadpool_info()]


def test_concurrent_fits_are_right_and_leave_blas_as_it_was():
    problems = [plain(np.random.default_rng(seed), 60_000 + 9000 * seed)[:2] for seed in range(12)]
    with threadpool_limits(2, "blas"):
        before = thread_counts()
        with ThreadPoolExecutor(4) as pool:
            models = list(pool.map(lambda data: SweepOLSRegressor().fit(*data), problems))
        assert thread_counts() == before
    for model, (X, y) in zip(models, problems, strict=True):
        assert_allclose(model.coef_, np.linalg.lstsq(X - X.mean(axis=0), y, rcond=None)[0], 1e-9)


def test_a_failed_fit_leaves_blas_as_it_was():
    X, y, _ = plain(np.random.default_rng(0), 80_000)
    X[70_000, 2], before = np.nan, thread_counts()
    with pytest.raises(ValueError, match="row position 70000"):
        SweepOLSRegressor().fit(X, y)
    assert thread_counts() == before


def test_the_number_of_threads_changes_no_bit():
    X, y, _ = plain(np.random.default_rng(0), 200_000)
    first, *others = (SweepOLSRegressor(n_jobs=n).fit(X, y).coef_ for n in (1, 3, -1))
    assert_array_equal(others, [first, first])
