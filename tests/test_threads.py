"""Limits on threads, and installs that cannot be written to."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from samples import partially_linear
from sklearn.linear_model import LinearRegression
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

import semipar
from semipar import threads


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_another_thread_can_set_a_limit_after_ours():
    script = """
import threading, threadpoolctl
from semipar import threads
def later():
    with threadpoolctl.threadpool_limits(1):
        print(threads.free_threads())
with threads.one_blas_thread():
    pass
threading.Thread(target=later).start()
"""
    options = {"env": os.environ | {"OPENBLAS_NUM_THREADS": "2"}, "text": True}
    assert subprocess.check_output([sys.executable, "-c", script], **options) == "1\n"


def test_overlapping_limits_leave_blas_as_it_was():
    before, entered, left = blas_threads(), threading.Event(), threading.Event()

    def second():
        with threads.one_blas_thread():
            entered.set()
            left.wait()

    with ThreadPoolExecutor(1) as pool:
        with threads.one_blas_thread():
            pool.submit(second)
            entered.wait()
        left.set()
    assert blas_threads() == before


def test_a_blas_that_cannot_be_seen_does_not_mean_one_thread(monkeypatch):
    monkeypatch.setattr(
        threads, "_blas_pools", lambda: ThreadpoolController().select(user_api="none")
    )
    monkeypatch.setattr(os, "cpu_count", lambda: 6)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert threads.free_threads() == 6
    assert threads.in_threads(lambda _: threads.free_threads(), range(3)) == [1, 1, 1]
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads.free_threads() == 1


def test_a_threaded_bootstrap_equals_a_serial_one():
    result = semipar.plm("y ~ . | s(g)", partially_linear(rows=3000, columns=120))
    with joblib.parallel_config("threading"):
        threaded = result.bootstrap(8, n_jobs=2).draws
    assert threaded.equals(result.bootstrap(8).draws)


def test_the_multiprocessing_backend_gets_our_error():
    result = semipar.plm("y ~ x0", partially_linear())
    with (
        joblib.parallel_config("multiprocessing"),
        pytest.raises(semipar.SemiparError, match="loky"),
    ):
        result.bootstrap(4, n_jobs=2)


def test_a_learner_keeps_to_the_callers_limit():
    used = set()

    class Spy(LinearRegression):
        def fit(self, *arguments):
            used.add(threading.get_ident())
            return super().fit(*arguments)

    with threadpool_limits(1):
        semipar.plm("y ~ x0 + x1 + x2 | s(g)", partially_linear(), smoother=Spy())
    assert used == {threading.get_ident()}


def test_kernels_run_where_no_cache_can_be_written():
    script = """
import numba.core.caching, semipar
numba.core.caching.CacheImpl._locator_classes = []  # What is left when no folder is writable.
wages = semipar.datasets.load("wage1")
result = semipar.plm("lwage ~ educ + west | s(exper)", wages, penalty=0.1, smoother="lipschitz")
print(*result.selected)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "educ\n"
