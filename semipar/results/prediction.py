"""Predictions with the uncertainty of their means."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from semipar.arrays import Array
from semipar.covariance.estimates import Estimates, critical_value
from semipar.distribution import quantiles_of
from semipar.effects import FixedEffects
from semipar.errors import IdentificationError, SemiparError, listing
from semipar.families import GAUSSIAN, Family
from semipar.formula.equation import Equation
from semipar.formula.frame import Frame
from semipar.results.coefficients import check_alpha
from semipar.terms.layout import Inputs
from semipar.terms.linear import Regressors


@dataclass(frozen=True, eq=False)
class Points:
    """Rows to predict at: their labels, which of them are complete, and the inputs of those."""

    labels: pd.Index
    complete: Array
    inputs: Inputs

    @classmethod
    def read(
        cls,
        new: Any,
        outcome: Equation | None,
        columns: Regressors,
        selection: Equation | None = None,
        selection_columns: Regressors | None = None,
    ) -> Points:
        """The columns that a fit kept, for new rows. Those of an equation not given are zero."""
        frame = Frame.of(new)
        readings = {each: each.new_reading(frame) for each in (selection, outcome) if each}
        rows = np.arange(len(frame))
        for reading in readings.values():
            rows = reading.complete(rows)

        def inputs(equation: Equation | None, wanted: Regressors | None) -> Inputs:
            if equation is None or wanted is None or not len(rows):
                return Inputs(np.zeros((len(rows), wanted.count if wanted else 0)))
            return equation.new_arrays(readings[equation], rows, wanted)

        first = inputs(selection, selection_columns).matrix
        return cls(frame.labels, rows, replace(inputs(outcome, columns), selection=first))

    def check_linked(self, effects: FixedEffects) -> None:
        """Refuse rows whose sum of fixed effects the fit cannot tell."""
        self.refuse(
            effects.unidentified(self.inputs.effects),
            "no fitted rows link their levels, or their level's slope never varied",
        )

    def refuse(self, unknown: Array, reason: str) -> None:
        """Raise an error if a mask marks any of the complete rows."""
        if unknown.any():
            rows = listing(self.labels[self.complete[unknown]].tolist())
            raise IdentificationError(
                f"The fit says nothing about the new rows {rows}: {reason}. Drop such rows."
            )

    def evaluate(self, function: Callable[[Inputs], Array]) -> pd.Series:
        """A function of the complete rows' inputs, with NaN for the other rows."""
        return self.spread(function(self.inputs) if len(self.complete) else np.empty(0))

    def spread(self, values: Array) -> pd.Series:
        """Values for the complete rows, with NaN for the others."""
        full = np.full(len(self.labels), np.nan)
        full[self.complete] = values
        return pd.Series(full, self.labels, copy=False)


@dataclass(frozen=True, eq=False)
class Errors:
    """A fit's residuals at weight one, which stand for a new outcome's error."""

    resid: Array
    noise: float
    df_resid: float
    is_normal: bool

    def multiples(self, alpha: float) -> Array:
        """The ends of an interval for one, over their standard deviation."""
        # Under about 2 / alpha rows, no residual is as far out as the quantile that is wanted.
        if self.is_normal or alpha / 2 * ((rows := len(self.resid)) + 1) < 1:
            return np.array([-1, 1]) * critical_value(alpha, self.df_resid)
        ends = quantiles_of(self.resid, np.array([alpha / 2, 1 - alpha / 2]), "weibull")
        return ends / (self.noise * np.sqrt(self.df_resid / rows))


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """Predicted means with standard errors, named as in statsmodels."""

    #: On the scale of the family's link.
    _index: pd.Series
    _se: pd.Series
    _df: pd.Series
    _family: Family = GAUSSIAN
    _errors: Errors | None = None

    @classmethod
    def build(
        cls,
        points: Points,
        mean: pd.Series,
        gradient: Callable[[Inputs], Array],
        estimates: Estimates,
        inside: Array,
    ) -> Prediction:
        """Apply the delta method."""
        inputs, count = points.inputs, len(points.complete)
        # Rows are taken along a curve, as neighbours share most of their work.
        order = next((index[:, 0].argsort() for index in inputs.indexes.values()), np.arange(count))
        se, df = np.empty((2, count))
        se[order], df[order] = estimates.errors_at(
            lambda rows: gradient(inputs[order[rows]]), count
        )
        return cls(
            mean,
            points.spread(np.where(inside & mean.notna().to_numpy()[points.complete], se, np.nan)),
            points.spread(df),
        )

    @property
    def predicted_mean(self) -> pd.Series:
        """The predictions."""
        return pd.Series(self._family.mean(self._index.to_numpy()), self._index.index, copy=True)

    @property
    def se_mean(self) -> pd.Series:
        """Their standard errors; NaN where a smoothed variable has no data, or a term no error."""
        return self._se * self._family.mean_slope(self._index.to_numpy())

    def conf_int(self, alpha: float = 0.05, obs: bool = False) -> pd.DataFrame:
        """Intervals, in columns ``lower`` and ``upper``.

        Parameters
        ----------
        alpha : float
            One less the confidence level.
        obs : bool
            For a new outcome of weight one, and not for its mean. Unless the errors are classical,
            they follow the residuals' own distribution, and cover on average over the rows.
        """
        check_alpha(alpha)
        if obs and self._errors is None:
            raise SemiparError(
                "An interval for a new outcome needs a linear model without selection. Leave obs "
                "out for that of the mean."
            )
        if self._errors and obs:
            return self._for_outcomes(self._errors.noise, self._errors.multiples(alpha))
        return self._for_means(alpha)

    def _for_means(self, alpha: float) -> pd.DataFrame:
        half = critical_value(alpha, self._df.to_numpy()) * self._se.to_numpy()
        return self._between(-half, half)

    def _for_outcomes(self, noise: float, multiples: Array) -> pd.DataFrame:
        return self._between(*np.outer(multiples, np.hypot(noise, self._se.to_numpy())))

    def _between(self, *ends: Array) -> pd.DataFrame:
        lower, upper = (self._family.mean(self._index.to_numpy() + end) for end in ends)
        return pd.DataFrame({"lower": lower, "upper": upper}, self._index.index)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Columns ``mean``, ``mean_se``, ``mean_ci_lower`` and ``mean_ci_upper``."""
        names = ["mean", "mean_se", "mean_ci_lower", "mean_ci_upper"]
        values = np.column_stack([self.predicted_mean, self.se_mean, self.conf_int(alpha)])
        return pd.DataFrame(values, self._index.index, names)

    def __repr__(self) -> str:
        text = repr(self.summary_frame())
        if (self._se.isna() & self._index.notna()).any():
            text += (
                "\nNo standard error: a smoothed variable has no data there, or the prediction\n"
                "rests on a single row or cluster, as it does with the clusters' own dummies."
            )
        return text
