"""Monte Carlo studies of estimators."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from semipar.errors import SemiparError, shown
from semipar.replicate import Failure, attempt, count_failures, replicate
from semipar.report.render import Summarised, Summary
from semipar.report.table import Table, number
from semipar.results.bootstrap import run_notes
from semipar.results.coefficients import check_alpha
from semipar.results.comparison import terms_of, tidy_of
from semipar.results.regression import Results
from semipar.simulate.designs import Draw

_COLUMNS = ["replication", "estimator", "target", "truth", "estimate", "lower", "upper"]


@dataclass(frozen=True, eq=False, repr=False)
class Study(Summarised):
    """What :func:`monte_carlo` returns.

    Attributes
    ----------
    frame : pandas.DataFrame
        A row for each replication, estimator and target, with the ``truth``, the ``estimate``, and
        the ends ``lower`` and ``upper`` of the interval.
    failures : mapping
        How many fits ended in each error.
    finished, requested : int
        Replications; they differ if the study was interrupted.
    """

    frame: pd.DataFrame
    failures: Mapping[str, int]
    finished: int
    requested: int

    def report(self) -> pd.DataFrame:
        """Mean, bias, RMSE, coverage and length, each with its Monte Carlo error in ``*_se``."""
        frame = self.frame
        error, length = frame["estimate"] - frame["truth"], frame["upper"] - frame["lower"]
        covered = (frame["lower"] <= frame["truth"]) & (frame["truth"] <= frame["upper"])
        measures = pd.DataFrame(
            {
                "mean": frame["estimate"],
                "bias": error,
                "rmse": error**2,
                "coverage": covered.astype(float).where((error + length).notna()),
                "length": length,
            }
        ).groupby([frame["estimator"], frame["target"]], sort=False)
        means, errors = measures.mean(), measures.sem()
        means["rmse"] **= 0.5
        errors["rmse"] /= 2 * means["rmse"]
        report = pd.concat([means, errors.add_suffix("_se")], axis=1)
        report = report[[name + suffix for name in means for suffix in ("", "_se")]]
        return report.assign(runs=measures["mean"].count())

    def summary(self) -> Summary:
        """The report as a table."""
        report, rows = self.report(), []
        measures = [
            name for name in ("bias", "rmse", "coverage", "length") if report[name].notna().any()
        ]
        measures = ["mean"] * bool(report["bias"].isna().any()) + measures
        for (estimator, target), row in report.iterrows():
            cells = [
                ""
                if np.isnan(row[name])
                else f"{number(row[name], 3)} ({number(row[name + '_se'], 1)})"
                for name in measures
            ]
            rows.append([f"{estimator}: {target}", *cells])
        notes = ["Monte Carlo standard errors in parentheses."]
        notes += run_notes(self.failures, self.finished, self.requested)
        title = f"Monte Carlo study, {self.finished:,} replications"
        return Summary([Table(rows, ["", *measures], title, notes=notes)])


def monte_carlo(
    design: Callable[[np.random.Generator], Draw | pd.DataFrame],
    estimators: Mapping[str, Callable[[pd.DataFrame], Any]],
    replications: int = 500,
    *,
    truth: Mapping[Any, float] | None = None,
    alpha: float = 0.05,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Study:
    """Run estimators on the same simulated data sets.

    Parameters
    ----------
    design : callable
        Takes a numpy generator, and returns a frame or a :class:`Draw`.
    estimators : dict of callables
        Each takes a frame, and returns a result of semipar or statsmodels. It may instead return
        a dict of any statistics: each a number, or a triple of estimate, lower and upper end.
    replications : int
    truth : dict, optional
        The targets and their true values, in place of the draw's.
    alpha : float
        One less the level of the intervals.
    seed : int
        The same seed gives the same digits with any number of workers.
    n_jobs : int, optional
        joblib's number of workers; -1 is all cores. Inside ``joblib.parallel_config("dask")`` the
        study runs on the Dask cluster.
    progress : bool
        Show a progress bar.

    Returns
    -------
    Study
        Fits that raise a ``SemiparError`` are counted and left out. If you interrupt the study,
        it has the replications that finished.
    """
    check_alpha(alpha)
    if not callable(design) or not isinstance(estimators, Mapping) or not estimators:
        raise SemiparError(
            "monte_carlo takes a function that draws data, and a dict of functions that fit them, "
            'such as {"plm": lambda data: semipar.plm("y ~ x | s(g)", data)}.'
        )
    task = _Replication(design, estimators, truth, alpha)
    outcomes = replicate(task, replications, seed, n_jobs, progress)
    found = [(at, name, rows) for at, fits in outcomes.items() for name, rows in fits.items()]
    failures = count_failures(
        Failure(f"{name}: {rows.message}") for _, name, rows in found if isinstance(rows, Failure)
    )
    records = [
        (at, name, *row)
        for at, name, rows in found
        if not isinstance(rows, Failure)
        for row in rows
    ]
    if not records:
        raise SemiparError(f"No replication gave an estimate. {next(iter(failures), '')}")
    return Study(pd.DataFrame(records, columns=_COLUMNS), failures, len(outcomes), replications)


@dataclass(frozen=True)
class _Replication:
    design: Callable[[np.random.Generator], Draw | pd.DataFrame]
    estimators: Mapping[str, Callable[[pd.DataFrame], Any]]
    truth: Mapping[Any, float] | None
    alpha: float

    def __call__(self, generator: np.random.Generator) -> dict[str, Any]:
        draw = self.design(generator)
        data, truth = (draw.data, draw.truth) if isinstance(draw, Draw) else (draw, {})
        truth = truth if self.truth is None else self.truth
        return {
            name: attempt(self._measure, fit, data, truth) for name, fit in self.estimators.items()
        }

    def _measure(
        self, estimator: Callable[..., Any], data: Any, truth: Mapping[Any, float]
    ) -> list[Any]:
        result = estimator(data)
        found = result if isinstance(result, Mapping) else _targets(result, truth, self.alpha)
        rows = []
        for target, value in found.items():
            label = f"s({target[0]}) at {target[1]:g}" if isinstance(target, tuple) else target
            triple = (value, np.nan, np.nan) if np.ndim(value) == 0 else value
            rows.append((label, truth.get(target, np.nan), *map(float, triple)))
        return rows


def _targets(result: Any, truth: Mapping[Any, float], alpha: float) -> dict[Any, Any]:
    """The estimate and interval of each target that a result has."""
    names = set(terms_of(result))
    terms = [target for target in truth if target in names and not isinstance(target, tuple)]
    table = tidy_of(result, terms, alpha)[["estimate", "lower", "upper"]].to_numpy()
    found, points = dict(zip(terms, table, strict=True)), defaultdict(list)
    for name, at in (target for target in truth if isinstance(target, tuple)):
        points[name].append(at)
    for name, places in (
        points.items() if isinstance(result, Results) and result._fit.sample.smooths else ()
    ):
        table = result.smooth(name).conf_int(places, alpha)[["estimate", "lower", "upper"]]
        found |= {(name, at): row for at, row in zip(places, table.to_numpy(), strict=True)}
    if not found:
        raise SemiparError(
            f"The result has none of the targets {shown(list(truth))}. Pass truth=, with "
            "coefficients' names as keys."
        )
    return found
