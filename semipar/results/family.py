"""The result of a logit, probit or Poisson model."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from semipar.errors import check_choice
from semipar.estimators.family import FamilyFit
from semipar.estimators.family_start import null_index
from semipar.estimators.separation import settled_stretches
from semipar.families import GAUSSIAN, Family
from semipar.formula.design import Design
from semipar.passes import at_hand, together
from semipar.report import plots
from semipar.report.table import Table, number
from semipar.results import lazily, tables
from semipar.results.lasso import LassoResults
from semipar.results.prediction import Points, Prediction
from semipar.sample import Sample

_UNITS = {
    "logit": "changes in the log odds",
    "probit": "changes in the probit's index",
    "poisson": "changes in the log of the mean",
}


@dataclass(frozen=True, eq=False, repr=False)
class FamilyResults(LassoResults):
    """A fitted logit, probit or Poisson model. Coefficients and curves are on the link's scale."""

    _family_fit: FamilyFit

    @classmethod
    def of(cls, design: Design, sample: Sample, estimator: partial[FamilyFit]) -> FamilyResults:
        """Run the estimator."""
        fit = estimator(sample)
        reason = (
            f"predicted perfectly by {tables.names_in_words(fit.separating or ['the effects'])}"
        )
        return cls(design.on(fit.rows, reason), fit.outcome, estimator, fit)

    @property
    def family(self) -> str:
        """``"logit"``, ``"probit"`` or ``"poisson"``."""
        return self._input.family.name

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted probabilities, or means."""
        return lazily.labelled(self._family_fit.mean, self._design.rows.labels)

    @property
    def resid(self) -> pd.Series:
        """The outcome less its fitted mean."""
        return lazily.labelled(
            self._input.response - self._family_fit.mean, self._design.rows.labels
        )

    @cached_property
    def deviance(self) -> float:
        """Twice the log-likelihood that the fit lacks; any weights have mean one."""
        return self._family_fit.deviance(self._fit.index)

    @cached_property
    def llf(self) -> float | None:
        """The log-likelihood; ``None`` for shares and amounts, which have none."""
        return self._saturated - self.deviance / 2 if self._input.has_likelihood else None

    @cached_property
    def _saturated(self) -> float:
        sample = self._input
        return sample.family.highest_loglik(sample.response, sample.all_weights)

    @cached_property
    def _null_deviance(self) -> float:
        return self._family_fit.deviance(null_index(self._input))

    @cached_property
    def scale(self) -> float:
        """Pearson's dispersion, which is near one if the outcome has the family's variance."""
        return float(np.sum(self._pearson**2) / self.df_resid)

    @cached_property
    def rsquared(self) -> float:
        """The share of a constant's deviance that the fit explains; for 0/1, McFadden's."""
        return 1 - self.deviance / self._null_deviance

    @property
    def rsquared_within(self) -> float:
        """Not defined for a family: NaN."""
        return np.nan

    def predict(self, new: Any = None, kind: str = "response") -> pd.Series:
        """The expected outcome, or its index.

        Parameters
        ----------
        new : frame, optional
            By default the rows of the fit.
        kind : {"response", "link"}
        """
        mean = self._scale(kind).mean
        return self._at(
            new, lambda points: points.evaluate(lambda rows: mean(self._fit.predict(rows)))
        )

    def get_prediction(self, new: Any = None, kind: str = "response") -> Prediction:
        """The same as :meth:`predict`, with intervals that are made on the link's scale."""
        return replace(super().get_prediction(new), _family=self._scale(kind), _errors=None)

    def plot_residuals(self, ax: Any = None) -> Any:
        """Draw Pearson's residuals as :meth:`Results.plot_residuals` does."""
        axes = plots.panels(3, ax)
        plots.residuals(axes, at_hand(self._family_fit.mean), at_hand(self._pearson))
        return axes[0].figure

    def _points(self, new: Any) -> Points:
        points = super()._points(new)
        if new is None or not len(points.complete):
            return points
        for key, low, high in self._family_fit.stretches:
            values, used = points.inputs.indexes[key][:, 0], points.inputs.multipliers.get(key, 1)
            points.refuse(
                (values >= low) & (values <= high) & (used != 0),
                f"they are in the stretch of {key} whose outcomes were all alike, and that was "
                "dropped",
            )
        return points

    def _scale(self, kind: str) -> Family:
        check_choice("kind", kind, ("response", "link"))
        return self._input.family if kind == "response" else GAUSSIAN

    @property
    def _pearson(self) -> Any:
        sample, index = self._input, self._fit.index
        information = sample.family.information(index).clip(1e-300) / sample.all_weights
        return sample.family.score(index, sample.response) / np.sqrt(information)

    @property
    def _input(self) -> Sample:
        return self._family_fit.given

    @property
    def _weights(self) -> Any:
        return self._input.all_weights

    @property
    def _least_squares(self) -> None:
        return None

    @property
    def _goodness(self) -> list[tuple[str, str]]:
        found = [("Pseudo R-squared", number(self.rsquared))]
        if self.llf is not None:
            found.append(
                ("Log-likelihood", f"{self.llf:,.2f}; AIC {self.aic:,.1f}, BIC {self.bic:,.1f}")
            )
            if not self._input.family.is_binary:
                found.append(("Dispersion", f"{number(self.scale, 3)}; a Poisson count has 1"))
        return found

    def _method(self) -> list[tuple[str, str]]:
        sample = self._input
        if not sample.has_likelihood:
            words = f"{'shares' if sample.family.is_binary else 'amounts'}, by quasi-likelihood"
        elif sample.family.is_binary:
            words = f"the event is {self._design.event}, in {sample.response.sum():,.0f} rows"
        else:
            words = f"counts, with a mean of {number(sample.response.mean(), 3)}"
        return [("Outcome", words), *super()._method()]

    def _tables(self, alpha: float) -> list[Table]:
        sums = ["deviance", "_saturated", "_null_deviance", "_stretches"]
        sums += ["scale"] * (not self._input.family.is_binary)
        together(self._input.response, (partial(getattr, self, name) for name in sums))
        facts, coefficients, *curves = super()._tables(alpha)
        units = (
            f"Coefficients are {_UNITS[self.family]}; marginal_effects() has those in the outcome."
        )
        title = facts.title.removeprefix("Linear ").replace("model", f"{self.family} model")
        title = title.replace("poisson", "Poisson")
        notes = [*[units] * bool(coefficients.rows), *coefficients.notes]
        return [
            replace(facts, title=title[0].upper() + title[1:]),
            replace(coefficients, notes=notes),
            *(replace(table, notes=[*table.notes, *self._stretches]) for table in curves),
        ]

    @cached_property
    def _stretches(self) -> list[str]:
        curves = self._shown_curves
        rows = zip(curves, settled_stretches(self._input, [s.key for s in curves]), strict=True)
        return [
            f"The outcome is the same in all {own.sum():,} rows with {smooth.name} from "
            f"{number(smooth.whole[own].min())} to {number(smooth.whole[own].max())}. There only "
            f"its smoothness keeps {smooth.label} finite: do not read its size or its interval."
            for smooth, own in rows
            if own is not None
        ]

    def _facts(self, digits: int) -> dict[str, str]:
        return super()._facts(digits) | {
            "Family": self.family,
            "R-squared": "",
            "Within R-squared": "",
            "Pseudo R-squared": number(self.rsquared, digits),
        }
