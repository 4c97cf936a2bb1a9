"""One outcome equation of a switching regression."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from semipar.arrays import Array
from semipar.covariance.estimates import Estimates
from semipar.estimators.heckman import HeckmanFit
from semipar.estimators.selection import SelectionFit
from semipar.formula.choice import Sides
from semipar.report.render import Summary
from semipar.report.table import Table
from semipar.results import tables
from semipar.results.coefficients import Coefficients, check_alpha
from semipar.terms.linear import INTERCEPT, Regressors


@dataclass(frozen=True, eq=False, repr=False)
class Regime(Coefficients):
    """The outcome equation on one side of a choice, under the formula's own names."""

    _joint: Coefficients
    _sides: Sides
    _both: SelectionFit
    _side: int

    @property
    def nobs(self) -> int:
        """The number of its rows."""
        return len(self._both.step.regime_rows[self._side])

    @property
    def rho(self) -> float | None:
        """The correlation of its error with that of the choice; ``None`` without normal errors."""
        return self._both.errors[self._side].rho if isinstance(self._both, HeckmanFit) else None

    @property
    def sigma(self) -> float | None:
        """The standard deviation of its error; ``None`` without normal errors."""
        return self._both.errors[self._side].sigma if isinstance(self._both, HeckmanFit) else None

    def summary(self, alpha: float = 0.05) -> Summary:
        """The coefficient table."""
        check_alpha(alpha)
        return Summary([self._table(alpha, None)])

    def _table(self, alpha: float, plain: Mapping[str, float] | None) -> Table:
        own = {name: self._joint._names[at] for name, at in self._places.items()}
        plain = plain and {name: plain[full] for name, full in own.items() if full in plain}
        outcome = self._both.outcome.sample.name
        title = f"Outcome equation for {self._sides.name} = {self._side}: {outcome}"
        names = self._shown_names
        return tables.coefficients(names, self._estimates(self._shown), alpha, title, plain)

    @cached_property
    def _places(self) -> dict[str, int]:
        """Each coefficient's position among those of both regimes."""
        prefix, names = self._sides.prefix(self._side), enumerate(self._joint._names)
        return {
            name[len(prefix) + 1 :] or INTERCEPT: at
            for at, name in names
            if name.startswith(prefix)
        }

    @property
    def _names(self) -> tuple[str, ...]:
        return tuple(self._places)

    @property
    def _shown(self) -> Array:
        return np.flatnonzero(np.isin(list(self._places.values()), self._joint._shown))

    @property
    def _linear(self) -> Regressors:
        return self._sides.given

    def _compute(self, positions: Array) -> Estimates:
        return self._joint._estimates(
            np.array(list(self._places.values()), dtype=np.intp)[positions]
        )
