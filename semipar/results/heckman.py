"""The result of Heckman's estimators."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from semipar.arrays import Array
from semipar.covariance.equations import FIRST_STEP
from semipar.estimators.heckman import HeckmanFit, NormalError
from semipar.estimators.heckman_ml import Maximum
from semipar.report import plots
from semipar.report.table import Table, number, with_error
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
        return self._error.rho

    @property
    def sigma(self) -> float:
        """The standard deviation of the outcome's error."""
        return self._error.sigma

    @property
    def _error(self) -> NormalError:
        if len(self._both.errors) > 1:
            raise AttributeError("Each side has its own error: see regimes[0] and regimes[1].")
        return self._both.errors[0]

    @property
    def intercept(self) -> float:
        """The outcome equation's intercept."""
        return float(self.params.get(INTERCEPT, 0.0))

    @property
    def llf(self) -> float | None:
        """The maximised log-likelihood; ``None`` for the two-step estimator."""
        return self._both.maxima[0].loglik if self._both.maxima else None

    @property
    def maxima(self) -> list[LocalMaximum]:
        """Every maximum that the search found, highest first; empty for the two-step estimator."""
        return [self._local(maximum) for maximum in self._both.maxima]

    @property
    def _parameters(self) -> float:
        return len(
            self._both.maxima[0].estimates.block(INTERCEPT, LINEAR, FIRST_STEP, "rho", "sigma").coef
        )

    def _local(self, maximum: Maximum) -> LocalMaximum:
        outcome, selection, rho, sigma = (
            maximum.estimates.block(*names)
            for names in ([INTERCEPT, LINEAR], [FIRST_STEP], ["rho"], ["sigma"])
        )
        return LocalMaximum(
            maximum.loglik,
            *(_numbers(value) for value in (rho.coef, sigma.coef, rho.se, sigma.se)),
            *map(self._series, (outcome.coef, outcome.se)),
            *map(self.selection._series, (selection.coef, selection.se)),
        )

    def _facts(self, digits: int) -> dict[str, str]:
        if self._both.maxima:
            found = self._both.maxima[0].estimates.block("rho")
            cells = [with_error(*own, digits) for own in zip(found.coef, found.se, strict=True)]
        else:
            cells = [number(own.rho, digits) for own in self._both.errors]
        return super()._facts(digits) | {"Selection": "normal", "rho": "; ".join(cells)}

    def _inside(self, inputs: Inputs) -> Array:
        return np.ones(len(inputs.matrix), dtype=bool)  # The Mills ratio is known everywhere.

    @property
    def _title(self) -> str:
        return f"Heckman selection model, {self._steps}"

    @property
    def _steps(self) -> str:
        return "maximum likelihood" if self._both.maxima else "two-step"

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


class HeckprobitResults(HeckmanResults):
    """A fitted probit under selection. Its predictions and marginal effects are probabilities."""

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """Draw the overlap of the selection index, and return the axes."""
        return self._plot_overlap(plots.panels(1, ax)[0])

    @property
    def _title(self) -> str:
        return "Probit with sample selection, maximum likelihood"

    def _method(self) -> list[tuple[str, str]]:
        return [("Outcome", f"the event is {self._design.event}"), *super()._method()]


def _numbers(values: Array) -> Any:
    return values.item() if len(values) == 1 else tuple(values.tolist())


@dataclass(frozen=True, eq=False)
class LocalMaximum:
    """One maximum of Heckman's likelihood, with the standard errors that hold there.

    Under ``switch()``, rho, sigma and their errors are pairs; a probit has an empty sigma.
    """

    llf: float
    rho: float
    sigma: float
    rho_se: float
    sigma_se: float
    params: pd.Series
    bse: pd.Series
    selection_params: pd.Series
    selection_bse: pd.Series
