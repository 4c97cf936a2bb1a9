"""The result of a model with a chosen treatment."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from semipar.arrays import Array
from semipar.covariance.estimates import Test
from semipar.errors import IdentificationError, SemiparError, shown
from semipar.estimators.treatment_effects import NAMES, TreatmentEffects
from semipar.formula.choice import Sides
from semipar.formula.factor import Factor
from semipar.formula.frame import Frame
from semipar.formula.index import Index, check_new
from semipar.inference.fitted_curve import FittedCurve
from semipar.report import plots
from semipar.report.table import Table, with_error
from semipar.results import selection_tables, tables
from semipar.results.axis import Axis
from semipar.results.coefficients import tidy_frame
from semipar.results.curve import Curve
from semipar.results.heckman import HeckmanResults
from semipar.results.lookup import Lookup
from semipar.results.prediction import Points
from semipar.results.regime import Regime
from semipar.results.selection import SelectionResults, SemiparametricSelectionResults
from semipar.sample import SelectedSample
from semipar.terms.smooth import SELECTION_BIAS


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _MarginalEffect(Curve):
    _own: FittedCurve

    @property
    def _fitted(self) -> FittedCurve:
        return self._own

    @property
    def _has_height(self) -> bool:
        return True

    def test(self, hypothesis: str | None = None, *, against: str | None = None) -> Test:
        """As for any curve, unless the model leaves nothing to test."""
        found = super().test(hypothesis, against=against)
        if found.df_num == 0:
            raise IdentificationError(
                "This model assumes that form of the marginal effect, so it cannot test it. With "
                "switch() the effect may vary, and with plm it may bend."
            )
        return found


class TreatmentResults(SelectionResults):
    """A fitted model with ``treat()`` or ``switch()``. ``selection`` is the choice equation.

    Under ``switch(d ~ ...)``, ``params`` has names such as ``"d[1]:educ"``. ``predict`` gives the
    outcome's mean given each row's own choice, or with ``kind="probability"`` the propensity.
    """

    @property
    def regimes(self) -> tuple[Regime, ...]:
        """With ``switch()``, the outcome equations of the untreated and of the treated."""
        if not self._sides.switches:
            raise SemiparError(
                "treat() has one outcome equation, in params. For two, use switch()."
            )
        return tuple(Regime(self, self._sides, self._both, side) for side in (0, 1))

    def treatment_effects(self, alpha: float = 0.05) -> pd.DataFrame:
        """The average effect on all (ATE), on the treated (ATT) and on the untreated (ATU).

        Parameters
        ----------
        alpha : float
            One less the confidence level.

        Returns
        -------
        pandas.DataFrame
            As :meth:`tidy`, and the population of each effect: those whose resistance to treatment
            lies from ``resistance_from`` to ``resistance_to``. That is everyone under normal
            errors, and else the common support of the propensity.
        """
        table = tidy_frame(self._effects.averages, pd.Index(NAMES, name="effect"), alpha)
        low, high = self._effects.population
        return table.assign(resistance_from=low, resistance_to=high)

    def mte(self) -> Curve:
        """The marginal treatment effect, at the regressors' means, by the resistance to treatment.

        It is not centred, and is NaN off the common support. Its ``test("constant")`` is that of no
        selection on gains.
        """
        curve = self._effects.marginal
        smooth = curve.estimate.smooth
        axis, weights = Axis(smooth, None, self._raw), np.ones(len(smooth.index))
        return _MarginalEffect(self._fit, axis, weights, _own=curve)

    def marginal_effects(self, kind: str = "probability", alpha: float = 0.05) -> pd.DataFrame:
        """Average effects on the probability of treatment, as for a selection model."""
        if kind != "probability":
            raise SemiparError(
                'With a treatment, marginal_effects() is for kind="probability". Effects on the '
                "outcome are in params, smooth() and treatment_effects()."
            )
        return super().marginal_effects(kind, alpha)

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """Draw the marginal treatment effect and both sides' propensities; return the figure."""
        axes, treated = plots.panels(2, ax), self._chosen == 1
        self.mte().plot(axes[0], **options)
        chances = self._effects.propensity
        return plots.overlap(
            axes[1], {"treated": chances[treated], "untreated": chances[~treated]}, "propensity"
        ).figure

    @property
    def _sides(self) -> Sides:
        assert self._design.sides is not None
        return self._design.sides

    @property
    def _chosen(self) -> Array:
        step = self._both.step
        return step.probit.sample.response[step.observed]

    @cached_property
    def _effects(self) -> TreatmentEffects:
        fit, sides = self._fit, self._sides
        names = (fit.sample.linear.names[at] for at in fit.predictor.support)
        fit = fit.valid_for(SELECTION_BIAS, *(name for name in names if name == sides.name))
        linear = fit.sample.linear
        for name in sides.given.names:
            if (
                len(lost := {f"{sides.prefix(side)}:{name}" for side in (0, 1)} & {*linear.omitted})
                == 1
            ):
                raise IdentificationError(
                    f"{shown(name)} has a coefficient on one side only, since {shown(min(lost))} "
                    f"{linear.omitted[min(lost)]}. So no effect is identified. Join rare levels."
                )
        (inputs, rows), choice = sides.population, self._both.step.probit.sample
        inputs = replace(inputs, selection=choice.linear.matrix[rows])
        (columns, untreated), (_, treated) = (
            self._both.with_index(sides.inputs(inputs, np.full(len(rows), side), linear))
            for side in (0.0, 1.0)
        )
        return TreatmentEffects(fit, (untreated, treated), choice.all_weights[rows], columns)

    @property
    def _input(self) -> SelectedSample:
        return replace(super()._input, regimes=1 + self._sides.switches)

    @cached_property
    def _indexes(self) -> dict[str, Index]:
        indexes = self._design.outcome.indexes
        if self._sides.switches:
            choice = Factor(self._sides.name)
            choice.levels = [0, 1]
            indexes = [replace(index, by=choice) for index in indexes]
        return {key: index for index in indexes for key in index.levels}

    @property
    def _lookup(self) -> Lookup:
        return super()._lookup._replace(smooths=list(self._fit.sample.own_smooths.values()))

    def _points_for(self, new: Any, kind: str) -> Points:
        points = super()._points_for(new, kind)
        if new is None and kind != "probability":
            return replace(points, inputs=replace(points.inputs, sides=self._chosen))
        return points

    def _read(self, new: Any, kind: str) -> Points:
        if kind == "probability":
            return super()._read(new, kind)
        design, frame = self._design, Frame(new)
        assert design.selection is not None
        check_new(frame, [design.selection.response])
        columns = self._both.step.probit.sample.linear
        points = Points.read(new, design.outcome, self._sides.given, design.selection, columns)
        known = ~np.any(
            [frame.missing(name)[points.complete] for name in design.selection.response.variables],
            axis=0,
        )
        rows, inputs = points.complete[known], points.inputs[known]
        chosen = design.selection.response.indicator(frame, rows)
        return Points(
            points.labels, rows, self._sides.inputs(inputs, chosen, self._fit.sample.linear)
        )

    @property
    def _title(self) -> str:
        kind = "Switching regression" if self._sides.switches else "Treatment model"
        return f"{kind}, {self._estimated_by}"

    @property
    def _estimated_by(self) -> str:
        return "semiparametric"

    def _tables(self, alpha: float) -> list[Table]:
        facts, *rest = super()._tables(alpha)
        return [facts, self._effects_table(alpha), *rest]

    def _estimate_tables(self, alpha: float, title: str = "") -> list[Table]:
        joint, *curves = super()._estimate_tables(alpha, title)
        if not self._sides.switches:
            return [joint, *curves]
        untreated, treated = (regime._table(alpha, self._least_squares) for regime in self.regimes)
        return [untreated, replace(treated, notes=joint.notes), *curves]

    def _effects_table(self, alpha: float) -> Table:
        title = f"Effects of {self._sides.name} on {self._fit.sample.name}"
        try:
            effects = self._effects
            notes = selection_tables.effect_notes(effects, self.mte().test("constant"))
            return tables.coefficients(NAMES, effects.averages, alpha, title, notes=notes)
        except IdentificationError as error:
            return Table([], title=title, notes=[str(error)])

    def _facts(self, digits: int) -> dict[str, str]:
        facts = super()._facts(digits) | {
            "Selected rows": "",
            "Treated rows": f"{self._both.step.probit.sample.response.sum():,.0f}",
        }
        try:
            found, (low, high) = self._effects.averages, self._effects.population
        except IdentificationError:
            return facts
        cells = zip(NAMES, found.coef, found.se, strict=True)
        facts |= {name: with_error(coef, se, digits) for name, coef, se in cells}
        return facts | {"Resistances": f"{low:.2f} to {high:.2f}"}


class NormalTreatmentResults(TreatmentResults, HeckmanResults):
    """A treatment or switching model with normal errors."""

    @property
    def _estimated_by(self) -> str:
        return f"normal errors, {self._steps}"


class SemiparametricTreatmentResults(TreatmentResults, SemiparametricSelectionResults):
    """One with unknown bias curves. They absorb the level, and the choice's coefficient."""

    @property
    def _names(self) -> tuple[str, ...]:
        return tuple(name for name in self._fit.names if name != self._sides.name)

    def _with_level(self, coef: Array, level: Any) -> pd.Series:
        return self._series(coef[: len(self._names)])
