"""Control over the threads of BLAS and LAPACK."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from threading import Lock
from typing import Any

from scipy import linalg

from semipar.arrays import Array

_LOCK = Lock()
_holders: list[Any] = []


def blas_threads() -> int:
    """How many threads BLAS may use now."""
    return min((pool["num_threads"] for pool in _blas_pools().info()), default=1)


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
    return thread_pools().select(user_api="blas")


@cache
def thread_pools() -> Any:
    """The thread pools of the libraries that are loaded."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
