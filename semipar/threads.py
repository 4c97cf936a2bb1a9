"""Our own threads, and control over those of BLAS and LAPACK."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cache
from threading import Lock, main_thread
from typing import Any

import numpy as np
from scipy import linalg
from threadpoolctl import ThreadpoolController

from semipar.arrays import Array

#: More threads would mostly wait for the interpreter.
MOST_THREADS = 8
_LOCK = Lock()
_holders: list[Any] = []


def free_threads() -> int:
    """How many threads to use now: as many as BLAS may, so that the caller's limit on it holds."""
    allowed = [pool["num_threads"] for pool in _blas_pools().info()]
    return min(*allowed, MOST_THREADS) if allowed else 1


def in_threads(work: Callable[[Any], Any], tasks: Sequence[Any]) -> list[Any]:
    """What ``work`` returns for each task. Our threads take the place of those of BLAS."""
    count = min(len(tasks), free_threads()) if len(tasks) > 1 else 1
    if count == 1 or not main_thread().is_alive():  # Without it, no thread may start.
        return [work(task) for task in tasks]
    errors = np.geterr()

    def run(task: Any) -> Any:
        with np.errstate(**errors):  # Each thread has its own.
            return work(task)

    with one_blas_thread(), ThreadPoolExecutor(count) as threads:
        return list(threads.map(run, tasks))


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread, until the last of those who asked for it is done.

    numpy and scipy each have a pool of threads, which spin for a tenth of a second after a call
    and slow down whatever comes next.
    """
    with _LOCK:
        _holders.append(_holders[0] if _holders else _blas_pools().limit(limits=1))
    try:
        yield
    finally:
        with _LOCK:
            limit = _holders.pop()
            if not _holders:
                limit.restore_original_limits()


def lapack(routine: str, square: Array, *others: Array, **options: int) -> Any:
    """Call scipy's LAPACK, without waking its threads for a matrix that is too small to gain."""
    with one_blas_thread() if 100 < len(square) < 1500 else nullcontext():
        return getattr(linalg.lapack, routine)(square, *others, **options)


@cache
def _blas_pools() -> Any:
    return ThreadpoolController().select(user_api="blas")
