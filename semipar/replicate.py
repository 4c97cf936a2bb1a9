"""Seeded replications on joblib: the same digits on any number of workers."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from semipar.errors import SemiparError, check_count
from semipar.threads import one_blas_thread

Task = Callable[[np.random.Generator], Any]


@dataclass(frozen=True)
class Failure:
    """What stands for a replication that raised an error."""

    message: str


def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function; a sample on which it cannot work gives a ``Failure``."""
    try:
        return function(*arguments)
    except (SemiparError, np.linalg.LinAlgError) as error:
        return Failure(f"{type(error).__name__}: {str(error).splitlines()[0]}")


def count_failures(outcomes: Any) -> dict[str, int]:
    """How often each message occurs."""
    failures = Counter(outcome.message for outcome in outcomes if isinstance(outcome, Failure))
    return dict(failures.most_common())


def replicate(
    task: Task, count: int, seed: int, n_jobs: int | None, progress: bool
) -> dict[int, Any]:
    """What a task returns in each replication, in order. Ctrl-C keeps those that finished."""
    from joblib import Parallel, delayed
    from tqdm import tqdm

    check_count("replications", count, 2, 1_000_000)
    check_count("seed", seed, 0, 2**63)
    if n_jobs is not None and n_jobs != -1:
        check_count("n_jobs", n_jobs, 1, 10_000)
    jobs = (delayed(_run)(task, seed, number) for number in range(count))
    try:
        workers = Parallel(n_jobs, return_as="generator_unordered")
    except ValueError:
        raise SemiparError(
            "This joblib backend cannot hand back replications as they finish. Use joblib's "
            'default ("loky"), "threading" or "dask".'
        ) from None
    outcomes, bar = {}, tqdm(total=count, disable=not progress, leave=False, delay=1)
    try:
        with bar, one_blas_thread():  # Workers that are threads may share our pool.
            for number, outcome in workers(jobs):
                outcomes[number] = outcome
                bar.update()
    except KeyboardInterrupt:
        if len(outcomes) < 2:
            raise
    return dict(sorted(outcomes.items()))


def _run(task: Task, seed: int, number: int) -> tuple[int, Any]:
    # The number of threads changes the order of sums, and so the last digits.
    with one_blas_thread(), _openmp_pools().limit(limits=1):
        return number, task(np.random.default_rng([seed, number]))


@cache
def _openmp_pools() -> Any:
    """Those of a scikit-learn smoother, say."""
    return ThreadpoolController().select(user_api="openmp")
