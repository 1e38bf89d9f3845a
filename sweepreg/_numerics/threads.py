"""Work on blocks of rows in threads, with BLAS held to one thread meanwhile."""

import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, reduce
from typing import TypeVar

import joblib
import numpy as np
from threadpoolctl import ThreadpoolController

Part = TypeVar("Part")

# Blocks are summed in this many runs, so that the order of additions does not depend on threads.
_STRIPES = 16
_FEWEST_THREADED_BLOCKS = 8

_LOCK = threading.Lock()
# For each limit of ours that is in force, how many threads BLAS had before it.
_displaced: list[int] = []


def sum_over(
    work: Callable[[slice], Part],
    blocks: Sequence[slice],
    n_jobs: int | None,
    heavy: bool = False,
    large: bool = False,
) -> Part:
    """Add up `work(block)`. Overflow and NaN pass silently: callers look at the sum.

    `heavy` blocks are worth threads however few they are, unless BLAS could keep more cores busy.
    `large` results are left to BLAS's own threads, since each of ours would hold two of them.
    """

    def add(parts: Iterator[Part]) -> Part:
        with np.errstate(all="ignore"):
            total: Part = reduce(operator.iadd, parts)
        return total

    def add_stripe(stripe: Sequence[slice]) -> Part:
        # A worker does not inherit a per-thread limit, and another fit may have lifted its own.
        with one_blas_thread():
            return add(map(work, stripe))

    if large or len(blocks) < (max(_thread_count(None), 2) if heavy else _FEWEST_THREADED_BLOCKS):
        return add(map(work, blocks))
    length = -(-len(blocks) // _STRIPES)
    stripes = [blocks[i : i + length] for i in range(0, len(blocks), length)]
    n_threads = _thread_count(n_jobs)
    with one_blas_thread():
        if n_threads == 1:
            return add(map(add_stripe, stripes))
        with ThreadPoolExecutor(n_threads) as pool:
            return add(pool.map(add_stripe, stripes))


def _thread_count(n_jobs: int | None) -> int:
    """Read `n_jobs` as joblib does, except that None means as many threads as BLAS may use."""
    if n_jobs is None:
        with _LOCK:
            return max([min(_blas_threads() or [joblib.cpu_count()]), *_displaced])
    return n_jobs if n_jobs > 0 else max(int(joblib.cpu_count()) + 1 + n_jobs, 1)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit each BLAS library that this thread sees on several threads, and then restore it.

    The limit is per thread under MKL and OpenMP, and otherwise for the whole process, where
    threadpoolctl lets only the thread that set it lift it. So each thread undoes its own change,
    and leaves alone a library that is on one thread already: that limit is someone else's.
    """
    limit = ExitStack()
    with _LOCK:
        if counts := [count for count in _blas_threads() if count > 1]:
            _displaced.append(min(_blas_threads()))
            limit.callback(_displaced.remove, _displaced[-1])
            limit.enter_context(_blas().select(num_threads=counts).limit(limits=1))
    try:
        yield
    finally:
        with _LOCK:
            limit.close()


def _blas_threads() -> list[int]:
    return [library.num_threads for library in _blas().lib_controllers]


@cache
def _blas() -> ThreadpoolController:
    controller: ThreadpoolController = ThreadpoolController().select(user_api="blas")
    return controller
