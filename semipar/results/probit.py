"""The selection equation of a fitted selection model."""

from dataclasses import dataclass
from functools import cached_property

from semipar.arrays import Array
from semipar.covariance.estimates import Estimates
from semipar.estimators.selection import SelectionFit
from semipar.formula.design import Design
from semipar.report.render import Summary
from semipar.report.table import Table
from semipar.results import tables
from semipar.results.coefficients import Coefficients, ModelInfo, check_alpha
from semipar.terms.linear import INTERCEPT, Regressors


@dataclass(frozen=True, eq=False, repr=False)
class ProbitResults(Coefficients):
    """The selection equation. After a Lasso it is the refit, given the terms selected."""

    _design: Design
    _fit: SelectionFit

    @property
    def model(self) -> ModelInfo:
        """The formula, and the names of the indicator and the coefficients."""
        return ModelInfo(self._design.formula, self._fit.step.probit.sample.name, list(self._names))

    @property
    def nobs(self) -> int:
        """The number of rows, selected or not."""
        return self._fit.step.probit.sample.size

    @property
    def llf(self) -> float:
        """The log-likelihood of the probit on its own."""
        return self._fit.step.probit.loglik

    @property
    def selected(self) -> list[str]:
        """The terms that the probit Lasso kept; all terms without a penalty."""
        return list(self._fit.chosen or self._fit.step.probit.names)

    def summary(self, alpha: float = 0.05) -> Summary:
        """The coefficient table."""
        check_alpha(alpha)
        return Summary([self._table(alpha)])

    def _table(self, alpha: float) -> Table:
        sample = self._fit.step.probit.sample
        notes, signs = tables.left_out(sample.linear), self._fit.step.probit.perfect.signs
        for sign, words in ((1, "all"), (-1, "none")):
            if count := int((signs == sign).sum()):
                notes.append(
                    f"{count:,} rows are in levels of which {words} are selected. They are left "
                    f"out of the probit{', and stay in the outcome equation' * (sign > 0)}."
                )
        if self._fit.chosen is not None:
            notes.append(
                f"Refitted on the terms that a plug-in Lasso kept, of {sample.linear.count:,}. "
                "These standard errors take that choice as given."
            )
        title = f"Selection equation: probit for {sample.name}"
        names, notes = self._shown_names, tables.fixed_effects(sample.linear) + notes
        return tables.coefficients(names, self._estimates(self._shown), alpha, title, notes=notes)

    @cached_property
    def _shown(self) -> Array:
        return self._without(self._linear.fixed_effects)

    @cached_property
    def _names(self) -> tuple[str, ...]:
        probit = self._fit.step.probit
        return (INTERCEPT,) * probit.layout.intercept + probit.names

    @property
    def _linear(self) -> Regressors:
        return self._fit.step.probit.sample.linear

    def _compute(self, positions: Array) -> Estimates:
        return self._fit.selection.take(positions)
