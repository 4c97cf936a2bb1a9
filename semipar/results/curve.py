"""One fitted curve, in the user's units."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from semipar.arrays import Array
from semipar.covariance.estimates import Test
from semipar.errors import DataError, IdentificationError, SemiparError, check_choice, listing
from semipar.estimators.fit import Fit
from semipar.formula.equation import Index
from semipar.formula.frame import Frame
from semipar.inference.curves import SeriesCurve, Weights
from semipar.inference.fitted_curve import CurveEstimate, FittedCurve
from semipar.report import plots
from semipar.results.coefficients import check_alpha
from semipar.smoothers.bases import slope, thinned
from semipar.terms.smooth import Smooth

_GRID_POINTS = 100


@dataclass(frozen=True, eq=False, repr=False)
class Curve:
    """One curve of a model, centred to mean zero over the sample.

    Points are given in the units of the data column: for ``s(log(output))``, values of
    ``output``. A curve in several columns takes a frame with them, or an array with a column for
    each variable inside ``s()``. Beyond the range of the data the curve keeps its value at the
    edge, and across a wide gap in them it is a straight line; there it has no interval.
    """

    _fit: Fit
    _smooth: Smooth
    _index: Index | None
    _raw: pd.DataFrame

    @property
    def name(self) -> str:
        """What stands inside ``s()``."""
        return self._smooth.name

    @property
    def edf(self) -> float:
        """The effective degrees of freedom, without the level; NaN if cross-fitted."""
        return self._estimate.edf

    @property
    def tuning(self) -> str:
        """The smoother's choice, in words."""
        return self._estimate.tuning

    def predict(self, at: Any = None) -> pd.Series:
        """The curve's values.

        Parameters
        ----------
        at : array-like or frame, optional
            By default 100 points across the data.
        """
        return self._values(*self._points(at))

    def conf_int(
        self, at: Any = None, alpha: float = 0.05, simultaneous: bool = False
    ) -> pd.DataFrame:
        """The curve with its confidence interval.

        Parameters
        ----------
        at : array-like or frame, optional
            By default 100 points across the data.
        alpha : float
            One less the confidence level.
        simultaneous : bool
            A band that covers the whole curve at once, instead of each point on its own.

        Returns
        -------
        pandas.DataFrame
            Columns ``estimate``, ``se``, ``lower`` and ``upper``.
        """
        check_alpha(alpha)
        if simultaneous:
            alpha = self._fitted.errors.band_alpha(alpha)
        labels, index = self._points(at)
        return self._table(self._values(labels, index), index, alpha)

    def derivative(self, at: Any = None, alpha: float = 0.05) -> pd.DataFrame:
        """The slope of the curve in the units of ``at``, with pointwise intervals.

        Takes and returns the same as :meth:`conf_int`. For ``s(log(x))``, the slope in log(x) is
        this one times x.
        """
        check_alpha(alpha)
        self._need_one_variable("A derivative")
        if not self._fitted.has_slopes:
            raise IdentificationError(
                f"A fit by {self._fit.smoother} does not estimate slopes well enough for an "
                'interval. For a derivative use smoother="spline" or "kernel".'
            )
        labels, index = self._points(at)
        seen = self._smooth.index
        values = slope(self._estimate, np.nan_to_num(index, nan=seen.min()), *self._smooth.span)
        chain = np.ones(len(index))
        if self._variable is not None:
            points = self._variable_values(at)
            spread = self._raw[self._variable].std()
            step = 1e-6 * np.where(points == 0, spread, np.minimum(np.abs(points), spread))
            change, period = (self._points(points + step)[1] - index)[:, 0], self._smooth.period
            chain = (change - period * np.round(change / period) if period else change) / step
        values = np.where(self._smooth.covers(index), values * chain, np.nan)
        return self._table(pd.Series(values, labels), index, alpha, SeriesCurve.slopes, scale=chain)

    def difference(self, at: Any, base: Any, alpha: float = 0.05) -> pd.DataFrame:
        """The curve at some points less the curve at one, with pointwise intervals.

        Parameters
        ----------
        at : array-like or frame
        base : number, or a frame of one row
        alpha : float
            One less the confidence level.

        Returns
        -------
        pandas.DataFrame
            Columns ``estimate``, ``se``, ``lower`` and ``upper``.
        """
        check_alpha(alpha)
        (labels, index), (label, start) = self._points(at), self._points(base)
        if len(start) != 1:
            raise DataError(f"base must be one point, but it has {len(start)}.")
        values = self._values(labels, index) - self._values(label, start).iloc[0]
        inside = self._smooth.covers(index) & self._smooth.covers(start)
        return self._table(
            values, index, alpha, lambda curve, at: curve.values(at) - curve.values(start), inside
        )

    def test(self, hypothesis: str = "zero") -> Test:
        """Test the curve as a whole.

        Parameters
        ----------
        hypothesis : {"zero", "linear"}
            That the variable has no effect, or that its effect is linear in what stands inside
            ``s()``. Both use a fit without the shape: the series itself, or else a spline.
        """
        check_choice("hypothesis", hypothesis, ("zero", "linear"))
        return self._fitted.series.test(hypothesis)

    def plot(
        self, ax: Any = None, alpha: float = 0.05, residuals: bool = False, rug: bool = True
    ) -> Any:
        """Draw the curve against what stands inside ``s()``, and return the axes.

        Parameters
        ----------
        ax : matplotlib Axes, optional
        alpha : float
            One less the level of the pointwise intervals and of the simultaneous band.
        residuals : bool
            Add the partial residuals.
        rug : bool
            Mark the data on the axis.
        """
        check_alpha(alpha)
        smooth, index = self._smooth, self._smooth.index
        if index.shape[1] > 2:
            raise SemiparError(f"{smooth.label} has over two variables. Use predict() on a slice.")
        ax = plots.panels(1, ax)[0]
        if self._index is not None and index.shape[1] == 2:
            labels = [*(factor.label for factor in self._index.factors), smooth.label]
            return plots.surface(ax, labels, index, self._estimate)
        points = np.linspace(index.min(), index.max(), 2 * _GRID_POINTS)[:, None]
        values, bands = self._estimate(points), {}
        if self._fitted.has_errors:
            errors = self._fitted.errors
            for kind, level in (("simultaneous", errors.band_alpha(alpha)), ("pointwise", alpha)):
                ends = np.where(smooth.covers(points), errors.interval(points, level)[1:], np.nan)
                bands[f"{100 * (1 - alpha):g}% {kind}"] = tuple(values + ends)
        names, scatter = (
            (smooth.name, smooth.label),
            self._partial_residuals() if residuals else None,
        )
        return plots.curve(ax, names, points[:, 0], values, bands, index[:, 0], rug, scatter)

    def __repr__(self) -> str:
        return f"<Curve {self._smooth.label}: {self._fit.smoother}, {self.tuning}>"

    @property
    def _fitted(self) -> FittedCurve:
        return self._fit.curve(self._smooth.key)

    @property
    def _estimate(self) -> CurveEstimate:
        return self._fitted.estimate

    @property
    def _variable(self) -> str | None:
        """The one data column that the index is a transformation of, if there is one."""
        if self._index is None or len(self._index.factors) > 1 or len(self._index.variables) > 1:
            return None
        return self._index.variables[0] if self._index.factors[0].expression else None

    def _values(self, labels: pd.Index, index: Array) -> pd.Series:
        known, values = ~np.isnan(index).any(axis=1), np.full(len(index), np.nan)
        if known.any():
            values[known] = self._estimate(index[known])
        return pd.Series(values, labels, name=self._smooth.label)

    def _partial_residuals(self) -> Array:
        in_fit = self._fit.predictor.curves.get(self._smooth.key)
        return self._fit.resid + (in_fit(self._smooth.index) if in_fit else 0.0)

    def _points(self, at: Any) -> tuple[pd.Index, Array]:
        """Labels for some points, and the index there."""
        seen, variable = self._smooth.index, self._variable
        if variable is not None:
            points = self._variable_values(at)
            labels = at.index if isinstance(at, pd.DataFrame) else pd.Index(points, name=variable)
            return labels, self._from_frame(Frame({variable: points}))
        if self._index is not None and (isinstance(at, dict) or hasattr(at, "columns")):
            frame = Frame(at)
            return frame.labels, self._from_frame(frame)
        if at is None and seen.shape[1] > 1:
            at = thinned(np.unique(seen, axis=0), _GRID_POINTS)
        points = _numbers(_across(seen) if at is None else at, seen.shape[1])
        if seen.shape[1] > 1:
            return pd.MultiIndex.from_arrays(points.T), points
        period = self._smooth.period
        return pd.Index(points[:, 0], name=self.name), points % period if period else points

    def _variable_values(self, at: Any) -> Array:
        assert self._variable is not None
        if isinstance(at, dict) or hasattr(at, "columns"):
            at = Frame(at).column(self._variable)
        return _numbers(_across(self._raw[self._variable]) if at is None else at, 1)[:, 0]

    def _from_frame(self, frame: Frame) -> Array:
        assert self._index is not None
        return self._index.new_values(frame)

    def _table(
        self,
        estimate: pd.Series,
        index: Array,
        alpha: float,
        weights: Weights = SeriesCurve.values,
        inside: Array | None = None,
        scale: Any = 1.0,
    ) -> pd.DataFrame:
        inside = self._smooth.covers(index) if inside is None else inside
        found = np.full((3, len(index)), np.nan)
        found[:, inside] = self._fitted.errors.interval(index[inside], alpha, weights)
        se, (below, above) = found[0] * np.abs(scale), np.sort(found[1:] * scale, axis=0)
        values = estimate.to_numpy()
        columns = {"estimate": values, "se": se, "lower": values + below, "upper": values + above}
        return pd.DataFrame(columns, estimate.index)

    def _need_one_variable(self, what: str) -> None:
        if self._index is not None and len(self._index.factors) > 1:
            variables = listing(self._index.variables)
            raise SemiparError(f"{what} needs a curve in one variable; this one has {variables}.")


def _across(values: Any) -> Array:
    values = np.asarray(values, dtype=float)
    return np.linspace(values.min(), values.max(), _GRID_POINTS)


def _numbers(at: Any, columns: int) -> Array:
    try:
        points = np.array(at, dtype=float, ndmin=1)
    except (ValueError, TypeError):
        raise DataError(
            "at must hold numbers: the points at which to evaluate the curve."
        ) from None
    if points.ndim == 1 and (columns == 1 or len(points) == columns):
        points = points.reshape(-1, columns)
    if points.shape[1:] != (columns,):
        raise DataError(f"at must have {columns} column(s), but its shape is {points.shape}.")
    return points
