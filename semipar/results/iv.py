"""The result of a model with instruments."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from semipar.errors import SemiparError
from semipar.estimators.baseline import plain_least_squares
from semipar.estimators.iv import IVFit
from semipar.estimators.iv_diagnostics import IVDiagnostics
from semipar.estimators.plm import fit_plm
from semipar.formula.design import Design
from semipar.report.table import Table, number
from semipar.results import iv_tables, tables
from semipar.results.bootstrap import Bootstrap
from semipar.results.coefficients import check_alpha
from semipar.results.lasso import LassoResults
from semipar.results.prediction import Points
from semipar.results.regression import Results
from semipar.sample import Sample


class FirstStageResults(Results):
    """An endogenous variable's regression on the instruments and the controls."""

    def marginal_effects(self, *, alpha: float = 0.05) -> Any:
        """Not for a first stage."""
        raise SemiparError("For a first stage's marginal effects, fit it with semipar.plm.")

    def _points(self, new: Any) -> Points:
        if new is not None:
            raise SemiparError("To predict a first stage on new rows, fit it with semipar.plm.")
        return super()._points(new)


@dataclass(frozen=True, eq=False, repr=False)
class IVResults(LassoResults):
    """A fitted model with endogenous terms. Its residuals and predictions are structural."""

    _estimator: partial[IVFit]
    _iv: IVFit

    @classmethod
    def of(cls, design: Design, sample: Sample, estimator: partial[IVFit]) -> IVResults:
        """Run the estimator."""
        fit = estimator(sample)
        return cls(design, fit.outcome, estimator, fit)

    @property
    def method(self) -> str:
        """``"2sls"`` or ``"liml"``."""
        return "liml" if self._iv.instruments.liml else "2sls"

    @property
    def llf(self) -> None:
        """``None``: the structural equation has no likelihood of its own."""
        return None

    @property
    def instruments(self) -> list[str]:
        """The excluded instruments in use; in a wide model, those that were chosen."""
        return list(self._iv.instruments.columns.names)

    @property
    def omitted(self) -> dict[str, str]:
        """Columns, curves and instruments that were left out, with reasons."""
        return super().omitted | dict(self._iv.instruments.columns.omitted)

    @property
    def diagnostics(self) -> IVDiagnostics:
        """The instruments' strength, and the tests of over-identification and endogeneity."""
        return replace(found := self._iv.diagnostics, strength=dict(found.strength))

    @property
    def first_stage(self) -> Results | dict[str, Results]:
        """The first stage, or a dict of them for several terms. ``compare`` takes both."""
        found: dict[str, Results] = {}
        for name in self._iv.variables:
            fit = self._iv.first_stage(name)
            design = replace(
                self._design, formula=f"first stage of {name} in {self._design.formula}"
            )
            estimator = partial(
                fit_plm, smoother=self._estimator.keywords["smoother"], penalty=None
            )
            found[name] = FirstStageResults(design, fit, estimator)
        return found if len(found) > 1 else found[name]

    def anderson_rubin(self, alpha: float = 0.05) -> list[tuple[float, float]]:
        """A confidence set for the one endogenous term, which holds however weak the instruments.

        Parameters
        ----------
        alpha : float
            One less the confidence level.

        Returns
        -------
        list of (lower, upper)
            Ends can be infinite. An empty list means that the instruments contradict each other.
            With too few clusters or rows for the test, no value is rejected.
        """
        check_alpha(alpha)
        if self._iv.anderson_rubin is None:
            raise SemiparError(
                "The Anderson-Rubin set is for one endogenous column, and the model has several, "
                "or a curve. See diagnostics for the instruments' strength."
            )
        return self._iv.anderson_rubin.confidence_set(alpha)

    def bootstrap(self, *arguments: Any, **options: Any) -> Bootstrap:
        """As :meth:`Results.bootstrap`. It is not valid with weak instruments, and then says so."""
        found = super().bootstrap(*arguments, **options)
        return replace(found, _notes=(iv_tables.WEAK_BOOTSTRAP,) * self.diagnostics.is_weak)

    @property
    def _input(self) -> Sample:
        return self._iv.given

    @property
    def _chooses_terms(self) -> bool:
        return any(self._iv.choice)

    @cached_property
    def _least_squares(self) -> dict[str, float] | None:
        return plain_least_squares(self._fit)

    def _tables(self, alpha: float) -> list[Table]:
        facts, coefficients, *curves = super()._tables(alpha)
        facts = replace(facts, title=f"{facts.title} with instruments")
        notes = [*iv_tables.notes(self._iv), *coefficients.notes]
        robust, estimates = (
            iv_tables.anderson_rubin(self._iv, alpha),
            [replace(coefficients, notes=notes)],
        )
        estimates = [*robust, *estimates] if self._iv.leads_with_set else [*estimates, *robust]
        return [facts, *estimates, *curves, iv_tables.diagnostics(self._iv)]

    def _method(self) -> list[tuple[str, str]]:
        usual = [fact for fact in super()._method() if fact[0] != "Penalty"]
        return [*iv_tables.facts(self._iv), *usual]

    def _facts(self, digits: int) -> dict[str, str]:
        found, names = self.diagnostics, self.instruments
        robust = self.anderson_rubin() if self._iv.has_set and self._iv.leads_with_set else None
        return super()._facts(digits) | {
            "Instruments": tables.names_in_words(names) if len(names) <= 3 else f"{len(names):,}",
            "Effective F": number(found.effective_f, 3) + " (weak)" * found.is_weak,
            "Anderson-Rubin 95%": "" if robust is None else iv_tables.set_in_brief(robust, 3),
        }
