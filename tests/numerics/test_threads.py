import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from sweepreg import SweepOLSRegressor
from sweepreg._numerics import threads
from tests.problems import plain

BLOCKS = [slice(i, i + 1) for i in range(16)]

# threadpoolctl remembers which thread set a limit, so each case needs an interpreter of its own.
SCRIPT = """
import threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits
from sweepreg import SweepOLSRegressor
from sweepreg._numerics.threads import sum_over

def counts():
    return [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]

before = counts()
{}
assert counts() == before, counts()
for limit in (1, 2):
    with threadpool_limits(limit):
        assert set(counts()) <= set([limit]), counts()
"""
CASES = {
    "first in, first out": """
blocks = [slice(i, i + 1) for i in range(16)]
first_in, second_in, first_out = (threading.Event() for _ in range(3))

def first(block):
    first_in.set()
    return second_in.wait(60)

def second(block):
    second_in.set()
    first_out.wait(60)
    return [counts()]

def run(work):
    return sum_over(work, blocks, 1), counts()

pool = ThreadPoolExecutor(2)  # its threads stay alive, as Dask's do
early = pool.submit(run, first)
first_in.wait(60)
late = pool.submit(run, second)
early.result()
first_out.set()
during, after = late.result()
assert during[1:] == [[1] * len(before)] * 15, during
assert after == before, after
""",
    "dask": """
import dask.array as da
X = da.random.default_rng(0).normal(size=(800_000, 8), chunks=(100_000, 8))
for _ in range(3):
    SweepOLSRegressor().fit(X[:, 1:], X[:, 0])
""",
}


def thread_counts():
    return [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]


@pytest.mark.parametrize("case", CASES)
def test_overlapping_fits_give_blas_and_its_limits_back(case):
    subprocess.run([sys.executable, "-c", SCRIPT.format(CASES[case])], check=True, timeout=300)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_every_worker_sees_blas_on_one_thread(n_jobs):
    with threadpool_limits(2, "blas"):
        before = thread_counts()
        assert set(threads.sum_over(lambda _: thread_counts(), BLOCKS, n_jobs)) <= {1}
        assert thread_counts() == before


def workers(n_jobs):
    return set(threads.sum_over(lambda _: [threading.current_thread()], BLOCKS, n_jobs))


def test_one_job_runs_in_the_calling_thread():
    assert workers(1) == {threading.current_thread()}


def test_negative_n_jobs_counts_cores_as_joblib_does(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert joblib.cpu_count() == 1
    assert workers(-1) == workers(-3) == {threading.current_thread()}


def test_another_fit_does_not_cost_this_one_its_threads():
    with threadpool_limits(2, "blas"):
        inner_workers = threads.sum_over(lambda _: list(workers(None)), BLOCKS, 1)
    assert threading.current_thread() not in inner_workers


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
    X[70_000, 2] = np.nan
    before = thread_counts()
    with pytest.raises(ValueError, match="row position 70000"):
        SweepOLSRegressor().fit(X, y)
    assert thread_counts() == before


def test_the_number_of_threads_changes_no_bit():
    X, y, _ = plain(np.random.default_rng(0), 200_000)
    first, *others = (SweepOLSRegressor(n_jobs=n).fit(X, y).coef_ for n in (1, 3, -1))
    assert_array_equal(others, [first, first])
