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
    controller: ThreadpoolController = ThreadpoolController().select(user_api="blas")
    return controller


class _BlasLimit:
    """The limit is process-wide, so the first fit in sets it and the last one out lifts it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._restore = ExitStack()
        self._holders = 0
        self._allowed = 1

    def allowed(self) -> int:
        """Return how many threads BLAS may use when it is not held."""
        with self._lock:
            if not self._holders:
                counts = [library.num_threads for library in _blas().lib_controllers]
                self._allowed = min(counts, default=os.cpu_count() or 1)
            return self._allowed

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self.allowed()
                self._restore.enter_context(_blas().limit(limits=1))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._restore.close()


_LIMIT = _BlasLimit()


def sum_over(
    work: Callable[[slice], Part], blocks: Sequence[slice], n_jobs: int | None, heavy: bool = False
) -> Part:
    """Add up `work(block)`. Overflow and NaN pass silently: callers look at the sum.

    Heavy blocks repay threads however few they are, unless BLAS could keep more cores busy.
    """

    def add(parts: Iterator[Part]) -> Part:
        with np.errstate(all="ignore"):
            total: Part = reduce(operator.iadd, parts)
        return total

    if len(blocks) < (max(_LIMIT.allowed(), 2) if heavy else _FEWEST_THREADED_BLOCKS):
        return add(map(work, blocks))
    length = -(-len(blocks) // _STRIPES)
    stripes = [map(work, blocks[i : i + length]) for i in range(0, len(blocks), length)]
    with _LIMIT.held(), ThreadPoolExecutor(_thread_count(n_jobs)) as pool:
        return add(pool.map(add, stripes))


def _thread_count(n_jobs: int | None) -> int:
    if n_jobs is None:
        return _LIMIT.allowed()
    return n_jobs if n_jobs > 0 else max((os.cpu_count() or 1) + 1 + n_jobs, 1)
