"""The result of Heckman's estimators."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from semipar.arrays import Array
from semipar.covariance.equations import FIRST_STEP
from semipar.estimators.heckman import HeckmanFit
from semipar.estimators.heckman_ml import Maximum
from semipar.report.table import Table, number
from semipar.results import selection_tables
from semipar.results.selection import SelectionResults
from semipar.terms.layout import LINEAR, Inputs
from semipar.terms.linear import INTERCEPT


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
        return float(self.params.get(INTERCEPT, 0.0))

    @property
    def llf(self) -> float | None:
        """The maximised log-likelihood; ``None`` for the two-step estimator."""
        return self._both.maxima[0].loglik if self._both.maxima else None

    @property
    def maxima(self) -> list["LocalMaximum"]:
        """Every maximum that the search found, highest first; empty for the two-step estimator."""
        return [self._local(maximum) for maximum in self._both.maxima]

    @property
    def _parameters(self) -> float:
        return len(self._both.maxima[0].estimates.coef)

    def _local(self, maximum: Maximum) -> "LocalMaximum":
        outcome, selection, rho, sigma = (
            maximum.estimates.block(*names)
            for names in ([INTERCEPT, LINEAR], [FIRST_STEP], ["rho"], ["sigma"])
        )
        return LocalMaximum(
            maximum.loglik,
            *(value.item() for value in (rho.coef, sigma.coef, rho.se, sigma.se)),
            *map(self._series, (outcome.coef, outcome.se)),
            *map(self.selection._series, (selection.coef, selection.se)),
        )

    def _facts(self, digits: int) -> dict[str, str]:
        error = f" ({number(self.maxima[0].rho_se, digits)})" if self._both.maxima else ""
        rho = number(self.rho, digits) + error
        return super()._facts(digits) | {"Selection": "normal", "rho": rho}

    def _inside(self, inputs: Inputs) -> Array:
        return np.ones(len(inputs.matrix), dtype=bool)  # The Mills ratio is known everywhere.

    @property
    def _title(self) -> str:
        return (
            f"Heckman selection model, {'maximum likelihood' if self._both.maxima else 'two-step'}"
        )

    def _method(self) -> list[tuple[str, str]]:
        facts = super()._method()
        return selection_tables.errors_facts(self._both) + (
            facts if self._both.maxima else selection_tables.with_first_step(facts)
        )

    def _tables(self, alpha: float) -> list[Table]:
        found = super()._tables(alpha)
        if len(self._both.maxima) > 1:
            found.insert(-1, selection_tables.maxima(self._both, self._names))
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
