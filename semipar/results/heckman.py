"""The result of Heckman's estimators."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from semipar.estimators.heckman import HeckmanFit
from semipar.report.table import Table
from semipar.results import selection_tables
from semipar.results.selection import SelectionResults


@dataclass(frozen=True, eq=False, repr=False)
class HeckmanResults(SelectionResults):
    """A fitted Heckman model. ``params`` is the outcome equation."""

    _both: HeckmanFit

    @property
    def rho(self) -> float:
        """The correlation of the two equations' errors, within [-1, 1]."""
        return self._both.rho

    @property
    def sigma(self) -> float:
        """The standard deviation of the outcome's error."""
        return self._both.sigma

    @property
    def intercept(self) -> float:
        """The outcome equation's intercept."""
        return float(self.params.get("Intercept", 0.0))

    @property
    def llf(self) -> float | None:
        """The maximised log-likelihood; ``None`` for the two-step estimator."""
        return self._both.maxima[0].loglik if self._both.maxima else None

    @property
    def maxima(self) -> list["LocalMaximum"]:
        """Every maximum that the search found, highest first; empty for the two-step estimator."""
        names, selection = list(self._names), list(self.selection._names)
        found = []
        for maximum in self._both.maxima:
            estimates = maximum.estimates
            outcome = estimates.take(np.array(self._joint_positions))
            first = estimates.take(slice(-2 - len(selection), -2))
            found.append(
                LocalMaximum(
                    maximum.loglik,
                    *map(float, (*estimates.coef[:-3:-1], *estimates.se[:-3:-1])),
                    *(pd.Series(v, names, copy=True) for v in (outcome.coef, outcome.se)),
                    *(pd.Series(v, selection, copy=True) for v in (first.coef, first.se)),
                )
            )
        return found

    @property
    def _joint_positions(self) -> list[int]:
        linear = self._fit.refit.layout.linear
        return [0] * self._fit.refit.layout.intercept + list(range(linear.start, linear.stop))

    def _heading(self) -> tuple[str, list[tuple[str, str]]]:
        both = self._both
        errors = self._fit.sample.covariance.describe()
        facts = [("Errors", selection_tables.errors_fact(both))]
        if both.maxima:
            beyond = ""
            if both.boundary is not None:
                beyond = (
                    f". It rises higher still towards rho = {both.boundary:g}, where no standard "
                    "errors are valid: compare the two-step estimate"
                )
            facts.append(("Log-likelihood", f"{both.maxima[0].loglik:.3f}{beyond}"))
        facts += [("Weights", self._design.weights)] if self._design.weights else []
        facts.append(("Standard errors", errors + ", with the probit's error" * (not both.maxima)))
        return (
            f"Heckman selection model, {'maximum likelihood' if both.maxima else 'two-step'}",
            facts,
        )

    def _tables(self, alpha: float) -> list[Table]:
        found = super()._tables(alpha)
        if len(self._both.maxima) > 1:
            found.insert(
                -1, selection_tables.maxima(self._both, list(self._names), self._joint_positions)
            )
        return found


@dataclass(frozen=True, eq=False)
class LocalMaximum:
    """One maximum of Heckman's likelihood, with the standard errors that hold there."""

    llf: float
    rho: float
    sigma: float
    rho_se: float
    sigma_se: float
    params: pd.Series
    bse: pd.Series
    selection_params: pd.Series
    selection_bse: pd.Series
