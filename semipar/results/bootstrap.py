"""The bootstrap: resample the rows, and run the whole estimator again."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from semipar.arrays import Array
from semipar.effects import least_rank
from semipar.errors import ConvergenceError, SemiparError, check_choice
from semipar.estimators.fit import Fit
from semipar.replicate import Failure, attempt, count_failures, replicate
from semipar.report.render import Summarised, Summary
from semipar.report.table import Table, number
from semipar.results.coefficients import check_alpha
from semipar.sample import Sample, SelectedSample
from semipar.terms.linear import INTERCEPT


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Summarised):
    """Bootstrap replications of some coefficients.

    Attributes
    ----------
    method : str
    requested : int
        The number of replications asked for; fewer finish if the run is interrupted.
    failures : mapping
        How many replications ended in each error.
    """

    _estimates: pd.Series
    _draws: pd.DataFrame
    method: str
    requested: int
    failures: Mapping[str, int]
    _notes: tuple[str, ...] = ()

    @property
    def params(self) -> pd.Series:
        """The estimates on the original sample."""
        return self._estimates.copy()

    @property
    def draws(self) -> pd.DataFrame:
        """A row for each replication that succeeded."""
        return self._draws.copy()

    @property
    def bse(self) -> pd.Series:
        """The standard deviations of the draws."""
        return self._draws.std()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Percentile intervals, in columns 0 and 1."""
        check_alpha(alpha)
        return self._draws.quantile([alpha / 2, 1 - alpha / 2]).T.set_axis([0, 1], axis=1)

    def summary(self, alpha: float = 0.05) -> Summary:
        """The estimates with bootstrap standard errors and percentile intervals."""
        values = np.column_stack([self._estimates, self.bse, self.conf_int(alpha)])
        rows = [[name, *map(number, row)] for name, row in zip(self._draws, values, strict=True)]
        header = ["", "coef", "std err", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
        title = f"{self.method.capitalize()} bootstrap, {len(self._draws):,} replications"
        finished = len(self._draws) + sum(self.failures.values())
        notes = [*self._notes, *run_notes(self.failures, finished, self.requested)]
        return Summary([Table(rows, header, title, notes=notes)])


def run_notes(failures: Mapping[str, int], finished: int, requested: int) -> list[str]:
    """Say which replications failed, and whether the run was cut short."""
    notes = [f"{count:,} failed: {message}" for message, count in list(failures.items())[:5]]
    if len(failures) > 5:
        notes.append(f"{sum(failures.values()):,} failed in all; see failures.")
    return notes + [f"Interrupted after {finished:,} of {requested:,}."] * (finished < requested)


def _normalised(fit: Fit) -> set[str]:
    linear = fit.sample.linear
    names = {linear.names[at] for at in np.flatnonzero(linear.normalised)}
    return names | {INTERCEPT} if names else names


class Resampler:
    """Draws one sample and fits it. It travels to the workers."""

    def __init__(
        self,
        estimator: Callable[[Any], Any],
        sample: Sample | SelectedSample,
        fit: Fit,
        names: list[str],
        method: str | None,
    ) -> None:
        if isinstance(sample, Sample) and sample.family.is_linear:  # A family's weights use curves.
            sample = replace(sample, for_coefficients=True)
        self._estimator, self._sample, self._names = estimator, sample, names
        rows = sample.selection if isinstance(sample, SelectedSample) else sample
        usual = (
            "cluster" if not rows.covariance.independent else "wild" if rows.effects else "pairs"
        )
        self._method = method or usual
        self._check(rows)
        # Draws refer to a canonical order, so that the order of the rows changes nothing.
        keys = rows.keys
        if isinstance(sample, SelectedSample):
            keys.append(np.bincount(sample.observed, sample.outcome.response, rows.size))
        self._units = rows.covariance.units(*keys)
        self._normalised = _normalised(fit)
        self._fitted = fit.sample.response - fit.resid
        # Effects within the clusters cost their scores nothing.
        effects = fit.sample.effects.dummies if fit.sample.effects else ()
        nested = least_rank([each for each in effects if rows.covariance.nests(each.effect)])
        self._noise = fit.resid * np.sqrt(fit.sample.size / (fit.df_resid + nested))

    def run(
        self, estimates: pd.Series, count: int, seed: int, n_jobs: int | None, progress: bool
    ) -> Bootstrap:
        """Run the replications."""
        outcomes = replicate(self, count, seed, n_jobs, progress)
        failures = count_failures(outcomes.values())
        draws = {at: found for at, found in outcomes.items() if not isinstance(found, Failure)}
        if len(draws) < 2:
            raise ConvergenceError(
                f"The replications fail. {next(iter(failures))} If a term needs rows that a "
                'resample can lack, use method="wild".'
            )
        table = pd.DataFrame(list(draws.values()), pd.Index(draws, name="replication"), self._names)
        return Bootstrap(estimates, table, self._method, count, failures)

    def __call__(self, generator: np.random.Generator) -> Any:
        """One replication's coefficients, or its failure."""
        return attempt(self._coefficients, generator)

    def _coefficients(self, generator: np.random.Generator) -> Array:
        fit = self._estimator(self._draw(generator))
        fit = getattr(fit, "outcome", fit)
        # A resample that lacks a base level measures the other levels from a new one.
        known = set(fit.names) - (_normalised(fit) - self._normalised)
        if lost := [name for name in self._names if name not in known]:
            raise SemiparError(f"{lost[0]!r} cannot be estimated on the resampled rows.")
        return fit.estimates(self._names).coef

    def _draw(self, generator: np.random.Generator) -> Sample | SelectedSample:
        count = self._units.max() + 1
        if self._method == "wild":
            assert isinstance(self._sample, Sample)
            signs = generator.choice([-1.0, 1.0], count)[self._units]
            return replace(self._sample, response=self._fitted + signs * self._noise)
        counts = np.bincount(generator.integers(count, size=count), minlength=count)
        return self._sample.resampled(counts[self._units])

    def _check(self, rows: Sample) -> None:
        check_choice("method", self._method, ("pairs", "cluster", "wild"))
        if not rows.covariance.can_resample:
            raise SemiparError(
                "No bootstrap keeps two kinds of cluster whole. Use the fit's own intervals, or "
                "cluster one way."
            )
        if rows.effects and rows.covariance.independent and not rows.family.is_linear:
            raise SemiparError("With a family and fe(), the bootstrap needs a fit with cluster=.")
        if self._method == "wild" and not rows.family.is_linear and rows is self._sample:
            raise SemiparError(
                f"The wild bootstrap would not give outcomes that a {rows.family.name} model can "
                "have. Leave method out."
            )
        if self._method == "pairs" and rows.effects and rows.covariance.independent:
            raise SemiparError('Pairs would break up the fixed effects. Use method="wild".')
        if self._method == "cluster" and rows.covariance.independent:
            raise SemiparError("The cluster bootstrap needs clusters: fit with cluster=.")
        if self._method == "pairs" and not rows.covariance.independent:
            raise SemiparError('Pairs would break up the clusters. Use method="cluster" or "wild".')
        if self._method == "wild" and rows is not self._sample:
            raise SemiparError(
                "The wild bootstrap holds selection fixed, and so misses the probit's error. "
                'Use method="pairs", or "cluster" if the fit has clusters.'
            )
