"""Work on blocks of rows in threads, with BLAS held to one thread meanwhile."""

from __future__ import annotations

import operator
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, reduce
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Part = TypeVar("Part")

# The order of the additions is fixed by the stripes, so it does not depend on the threads.
_STRIPES = 16
_FEWEST_THREADED_BLOCKS = 8


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _BlasLimit:
    """The limit is process-wide, so the first fit in sets it and the last one out lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._restore = ExitStack()
        self._holders = 0
        self._allowed = 1

    @contextmanager
    def held(self) -> Iterator[int]:
        """Hold BLAS to one thread, and give the number it was allowed before."""
        with self._lock:
            if not self._holders:
                counts = [library.num_threads for library in _blas().lib_controllers]
                self._allowed = min(counts, default=os.cpu_count() or 1)
                self._restore.enter_context(_blas().limit(limits=1))
            self._holders += 1
        try:
            yield self._allowed
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._restore.close()


_LIMIT = _BlasLimit()


def sum_over(work: Callable[[slice], Part], blocks: Sequence[slice], n_jobs: int | None) -> Part:
    """Add up `work(block)`. Overflow and NaN pass silently: callers look at the sum."""

    def add(stripe: Sequence[slice]) -> Part:
        with np.errstate(all="ignore"):
            total: Part = reduce(operator.iadd, map(work, stripe))
        return total

    if len(blocks) < _FEWEST_THREADED_BLOCKS:
        return add(blocks)
    length = -(-len(blocks) // _STRIPES)
    stripes = [blocks[start : start + length] for start in range(0, len(blocks), length)]
    with (
        _LIMIT.held() as allowed,
        ThreadPoolExecutor(_thread_count(n_jobs, allowed)) as pool,
        np.errstate(all="ignore"),
    ):
        total: Part = reduce(operator.iadd, pool.map(add, stripes))
    return total


def _thread_count(n_jobs: int | None, allowed: int) -> int:
    if n_jobs is None:
        return allowed
    return n_jobs if n_jobs > 0 else max((os.cpu_count() or 1) + 1 + n_jobs, 1)
