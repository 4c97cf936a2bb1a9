"""Our own threads, and control over those of BLAS and LAPACK."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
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
_limited = ContextVar("limited", default=False)


def free_threads() -> int:
    """How many threads to use now: as many as BLAS may, so that the caller's limit on it holds."""
    if _limited.get():
        return 1
    allowed = [pool.num_threads for pool in _blas_pools().lib_controllers]
    if not allowed:  # threadpoolctl cannot see Apple's Accelerate.
        asked = os.environ.get("OMP_NUM_THREADS", "")
        allowed = [int(asked) if asked.isdigit() else os.cpu_count() or 1]
    return max(min(*allowed, MOST_THREADS), 1)


def in_threads(work: Callable[[Any], Any], tasks: Sequence[Any]) -> list[Any]:
    """What ``work`` returns for each task. Our threads take the place of those of BLAS."""
    count = min(len(tasks), free_threads()) if len(tasks) > 1 else 1
    if count == 1 or not main_thread().is_alive():  # Without it, no thread may start.
        return [work(task) for task in tasks]
    errors = np.geterr()

    def run(task: Any) -> Any:
        with np.errstate(**errors), one_blas_thread():  # Each thread has its own of both.
            return work(task)

    with one_blas_thread(), ThreadPoolExecutor(count) as threads:
        return list(threads.map(run, tasks))


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread, for the calling thread at least.

    numpy and scipy each have a pool of threads, which spin for a tenth of a second after a call
    and slow down whatever comes next.
    """
    with ExitStack() as limits:
        limits.callback(_limited.reset, _limited.set(True))
        with _LOCK:
            # Some pools serve the whole process. One that another thread has limited is left to
            # that thread, or we would restore its limit after it had lifted it.
            pools = _blas_pools()
            free = [pool.filepath for pool in pools.lib_controllers if pool.num_threads > 1]
            if free:
                limits.enter_context(pools.select(filepath=free).limit(limits=1))
        yield


def lapack(routine: str, square: Array, *others: Array, **options: float) -> Any:
    """Call scipy's LAPACK, without waking its threads for a matrix that is too small to gain."""
    with one_blas_thread() if 100 < len(square) < 1500 else nullcontext():
        return getattr(linalg.lapack, routine)(square, *others, **options)


@cache
def _blas_pools() -> Any:
    return ThreadpoolController().select(user_api="blas")
