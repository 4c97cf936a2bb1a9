"""The result of a selection model."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from semipar.estimators.diagnostics import Diagnostics, diagnose
from semipar.estimators.selection import SelectionFit
from semipar.families.probit import mills
from semipar.report import plots
from semipar.report.table import Table
from semipar.results import selection_tables, tables
from semipar.results.coefficients import tidy_frame
from semipar.results.lasso import LassoResults
from semipar.results.prediction import Points, Prediction
from semipar.results.probit import ProbitResults
from semipar.results.regression import Results
from semipar.results.selection_effects import selection_effects
from semipar.sample import SelectedSample
from semipar.terms.layout import Inputs


@dataclass(frozen=True, eq=False, repr=False)
class SelectionResults(Results):
    """A fitted selection model. ``smooth()`` is the selection-bias curve, in the probit's index."""

    _both: SelectionFit

    @property
    def nobs(self) -> int:
        """The number of rows, selected or not."""
        return self.selection.nobs

    @property
    def nobs_selected(self) -> int:
        """The number of rows in the outcome equation."""
        return self._fit.sample.size

    @property
    def llf(self) -> float | None:
        """``None``: two steps have no joint likelihood."""
        return None

    @property
    def selection(self) -> ProbitResults:
        """The selection equation."""
        return ProbitResults(self._design, self._both)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """The selection diagnostics."""
        return diagnose(self._both)

    def predict(self, new: Any = None, kind: str = "conditional") -> pd.Series:
        """Predict the outcome, or selection.

        Parameters
        ----------
        new : frame, optional
            By default the rows of the outcome equation, or all rows for ``"probability"``.
        kind : {"conditional", "probability", "unconditional", "not-selected"}
            The outcome given selection; the probability of selection; the outcome in the whole
            population; the outcome given no selection. The last two need :func:`semipar.heckman`.
        """
        return self._points_for(new, kind).evaluate(partial(self._both.predict, kind))

    def get_prediction(self, new: Any = None, kind: str = "conditional") -> Prediction:
        """The same as :meth:`predict`, with standard errors that carry both equations' errors."""
        points, both = self._points_for(new, kind), self._both
        mean = points.evaluate(partial(both.predict, kind))
        inputs = (
            Inputs(points.inputs.matrix)
            if kind == "probability"
            else both.with_index(points.inputs)[1]
        )
        gradient = partial(both.gradient, kind)
        return Prediction.build(
            points, mean, gradient, both.uncertainty(kind), self._inside(inputs)
        )

    def marginal_effects(self, kind: str = "conditional", alpha: float = 0.05) -> pd.DataFrame:
        """Average marginal effects of the data's variables, through every term that uses them.

        Parameters
        ----------
        kind : {"conditional", "probability", "unconditional", "not-selected"}
            As for :meth:`predict`. Effects on the probability are averaged over all rows, and the
            others over the rows of the outcome equation. Unlike its level, the unconditional
            outcome's effects are identified in every model.
        alpha : float
            One less the confidence level.

        Returns
        -------
        pandas.DataFrame
            As :meth:`tidy`. For a dummy or a category, the change from the first level; a
            category of over 50 levels is left out. After a Lasso, the selected variables' effects,
            from a refit with their controls.
        """
        self._both.check_kind(kind, level=False)
        read = partial(self._read, kind=kind)
        names, estimates = selection_effects(self._design, self._both, kind, read)
        return tidy_frame(estimates, pd.Index(names, name=f"effect on {kind}"), alpha)

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """Draw the bias curve against the Mills ratio, and the overlap of the index.

        Parameters
        ----------
        ax : two matplotlib Axes, optional
        **options
            As for :meth:`Curve.plot`.

        Returns
        -------
        matplotlib Figure
        """
        axes = plots.panels(2, ax)
        self._plot_bias(axes[0], **options)
        return self._plot_overlap(axes[1]).figure

    def _plot_overlap(self, ax: Any) -> Any:
        index, chosen = self._both.step.probit.index, self._both.step.probit.sample.response == 1
        return plots.overlap(
            ax, {"selected": index[chosen], "not selected": index[~chosen]}, "selection index"
        )

    def _plot_bias(self, ax: Any, **options: Any) -> None:
        self.smooth().plot(ax, **options).set_ylabel("selection bias, centred")

    @property
    def _raw(self) -> pd.DataFrame:
        return self._design.raw.iloc[self._both.step.observed]

    @property
    def _title(self) -> str:
        return "Semiparametric selection model"

    def _facts(self, digits: int) -> dict[str, str]:
        rows = f"{self.nobs_selected:,}"
        return super()._facts(digits) | {
            "Selected rows": rows,
            "Selection": "any curve",
            "R-squared": "",
        }

    @property
    def _penalised(self) -> bool:
        return super()._penalised or self._both.chosen is not None

    @property
    def _input(self) -> SelectedSample:
        outcome, step = (
            replace(self._fit.sample, smooths=self._fit.sample.own_smooths),
            self._both.step,
        )
        return SelectedSample(outcome, step.probit.sample, step.observed, self._design.excluded)

    def _tables(self, alpha: float) -> list[Table]:
        design = self._design
        assert design.selection_rows is not None
        facts = [
            ("Formula", tables.formula(design)),
            ("Rows", tables.rows_used(design.selection_rows)),
            (
                "Outcome rows",
                tables.rows_used(design.rows, "used" if design.sides else "selected and used"),
            ),
            *self._method(),
        ]
        return [
            Table(facts, title=self._title),
            *self._estimate_tables(alpha, f"Outcome equation: {self._fit.sample.name}"),
            self.selection._table(alpha),
            selection_tables.diagnostics(self.diagnostics, self._both),
        ]

    def _points_for(self, new: Any, kind: str) -> Points:
        self._both.check_kind(kind)
        if new is not None:
            return self._read(new, kind)
        columns = self._both.step.probit.sample.linear.matrix
        if kind != "probability":
            points, observed = self._points(None), columns[self._both.step.observed]
            return replace(points, inputs=replace(points.inputs, selection=observed))
        assert self._design.selection_rows is not None
        return Points(
            self._design.selection_rows.labels,
            np.arange(len(columns)),
            Inputs(columns, {}, columns),
        )

    def _read(self, new: Any, kind: str) -> Points:
        """New rows need only the variables that the kind of prediction uses."""
        design, columns = self._design, self._both.step.probit.sample.linear
        outcome = None if kind == "probability" else design.outcome
        selection = None if kind == "unconditional" else design.selection
        return Points.read(new, outcome, self._fit.sample.linear, selection, columns)


class SemiparametricSelectionResults(SelectionResults, LassoResults):
    """A selection model with an unknown bias curve, and with what its Lasso found if it had one."""

    def _method(self) -> list[tuple[str, str]]:
        return selection_tables.with_first_step(super()._method())

    def _plot_bias(self, ax: Any, **options: Any) -> None:
        super()._plot_bias(ax, **options)
        index = np.sort(self._both.step.probit.index[self._both.step.observed])
        ratio = mills(index) - mills(index).mean()
        nearest = ratio * (ratio @ self.smooth().predict(index).to_numpy()) / (ratio @ ratio)
        plots.reference_line(ax, index, nearest, "Mills ratio, scaled")
