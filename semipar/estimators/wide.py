"""Inference after a Lasso: an unpenalised fit on each term's controls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from semipar.controls.double_selection import DoubleSelection
from semipar.covariance.estimates import Estimates
from semipar.estimators.fit import Fit
from semipar.estimators.probit import IndexStep
from semipar.estimators.refit import refit, robinson
from semipar.inference.partialling import Partialled, SmootherNuisance
from semipar.inference.series_model import SeriesRegression
from semipar.smoothers.base import Smoother
from semipar.smoothers.series import series_for
from semipar.terms.linear import INTERCEPT
from semipar.terms.smooth import SELECTION_BIAS, SeriesTerm


@dataclass(frozen=True, eq=False)
class AllControls:
    """Least squares on every term."""

    fit: Fit

    description = "least squares with every control"
    assumes_sparsity = False

    def controls(self, name: str) -> list[str]:
        """All the other terms."""
        return self.fit.controls(name)

    def estimates(self, names: Sequence[str]) -> Estimates:
        """The coefficients with these names."""
        return self.fit.estimates(names)

    def refit(self, names: Sequence[str]) -> Fit:
        """The one fit."""
        return self.fit


@dataclass(frozen=True, eq=False)
class SelectedControls:
    """A regression of its own for each coefficient and each curve."""

    selection: DoubleSelection
    smoother: Smoother
    #: What made the index of a selection-bias curve.
    step: IndexStep | None = None
    #: What a smoother that is no series leaves of all the columns.
    smoothed: Partialled | None = None
    #: The bases that curves of interest start from, where they are larger than as controls.
    larger: Mapping[str, SeriesTerm] = field(default_factory=dict)

    description = "double selection of controls, by forward steps"
    assumes_sparsity = True

    def controls(self, name: str) -> list[str]:
        """The controls of one coefficient or curve."""
        return list(self.selection.controls(name))

    def estimates(self, names: Sequence[str]) -> Estimates:
        """The coefficients with these names."""
        return Estimates.stack([self._coefficient(name) for name in names])

    def regression(self, names: Sequence[str]) -> SeriesRegression:
        """Some terms and their controls, with the curves among those terms undersmoothed."""
        layout = self.selection.layout(names)
        keys = [name for name in names if name in layout.curves]
        larger = {key: self.larger[key] for key in keys if key in self.larger}
        layout = replace(layout, curves={**layout.curves, **larger})
        regression = SeriesRegression.on_independent(self.selection.sample, layout)
        return regression.grown(series_for(self.smoother), keys)

    def refit(self, names: Sequence[str]) -> Fit:
        """The fit from which these terms are read."""
        return refit(self.regression(names), self.smoother, self.step, names)

    def _coefficient(self, name: str) -> Estimates:
        sample, layout, step = self.selection.sample, self.selection.layout([name]), self.step
        if step and (step := step.with_column(name)) is not self.step:
            sample, size = step.with_index(sample), layout.curves[SELECTION_BIAS].size
            bias = sample.smooths[SELECTION_BIAS].expanded(series_for(self.smoother), size)
            layout = replace(layout, curves={**layout.curves, SELECTION_BIAS: bias})
        regression = SeriesRegression.on_independent(sample, layout)
        first_step, support = (
            step.carried_into(regression) if step else None,
            regression.layout.support,
        )
        if name == INTERCEPT:
            return regression.equations().separate(0)
        known = sample.linear.positions[name] in support[-1:]
        if known and self.smoothed:
            left = self.smoothed.subset(support)
            if step is not self.step:
                left = Partialled.of(
                    left.sample.with_index(sample.smooths[SELECTION_BIAS].index[:, 0]),
                    SmootherNuisance(sample, self.smoother),
                )
            return robinson(left, self.smoother).after(first_step).separate(len(support))
        found = regression.equations(first_step).separate(regression.layout.size - 1)
        # It is NaN if its controls left nothing of the column.
        return found if known else found.combine(np.full((1, 1), np.nan))
