"""One fitted curve, in the user's units."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from semipar.arrays import Array, chunks
from semipar.covariance.estimates import Test
from semipar.errors import DataError, IdentificationError, SemiparError, check_choice, listing
from semipar.estimators.combined_curves import Combination
from semipar.estimators.fit import Fit
from semipar.inference.curves import NULLS, SeriesCurve, Weights
from semipar.inference.fitted_curve import CurveEstimate, FittedCurve
from semipar.inference.inequalities import may_be_highest, shape_test
from semipar.partitions.lazy import by_row, over_rows
from semipar.passes import is_lazy
from semipar.report import plots
from semipar.results import curve_plot
from semipar.results.axis import Axis
from semipar.results.coefficients import check_alpha
from semipar.smoothers.bases import slope
from semipar.smoothers.shapes import SHAPES
from semipar.terms.smooth import Smooth

_PLOT_POINTS, _PEAK_POINTS, _RUG = 200, 1001, 1000


@dataclass(frozen=True)
class Peak:
    """Where a curve is highest.

    Attributes
    ----------
    at : float
        In the units of the data column.
    height : float
    confidence_set : list of (lower, upper)
        The places that the data do not rule out. If it reaches an end of the data, the curve may
        go on rising beyond it.
    """

    at: float
    height: float
    confidence_set: list[tuple[float, float]]


@dataclass(frozen=True, eq=False, repr=False)
class Curve:
    """One curve of a model, centred to mean zero over the sample.

    Points are given in the units of the data column: for ``s(log(output))``, values of
    ``output``. A curve in several columns takes a frame with them, or an array with a column for
    each variable inside ``s()``. Beyond the range of the data the curve keeps its value at the
    edge, and across a wide gap in them it is a straight line; there it has no interval.

    The levels' curves of a ``by`` share one centring, so ``a - b`` is the gap between two, as a
    curve. A varying coefficient is not centred.
    """

    _fit: Fit
    _axis: Axis
    #: Those that the user gave, on all the rows of the equation.
    _weights: Array
    _combination: Combination | None = None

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
        return self._values(*self._axis.points(at))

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
        labels, index = self._axis.points(at)
        return self._table(self._values(labels, index), index, alpha)

    def derivative(
        self, at: Any = None, alpha: float = 0.05, *, order: int = 1, inside: bool = False
    ) -> pd.DataFrame:
        """The slope of the curve, or of its slope, with pointwise intervals.

        Parameters
        ----------
        at, alpha
            As for :meth:`conf_int`, whose columns it returns.
        order : {1, 2}
        inside : bool
            For each unit of what stands inside ``s()``, and not of the data column. With logs of
            the outcome and of the variable, that is the elasticity.
        """
        check_alpha(alpha)
        labels, index = self._axis.points(at)
        rows, covered = self._with_chain(at, index, order, inside), self._smooth.covers(index)
        values = np.full(len(rows), np.nan)
        covered &= ~np.isnan(rows).any(axis=1)
        values[covered] = _derivative(self._estimate.smooth_part, rows[covered], self._smooth)
        return self._table(pd.Series(values, labels), rows, alpha, _derivative_weights, covered)

    def average_derivative(self, alpha: float = 0.05, *, inside: bool = False) -> pd.DataFrame:
        """The slope averaged over the curve's rows, as one row of :meth:`derivative`."""
        check_alpha(alpha)
        smooth = self._smooth
        rows = by_row(self._with_chain, self._axis.seen, smooth.index, 1, inside)
        weights = self._weights[smooth.rows]

        def average(function: Callable[[Array], Array]) -> Array:
            return np.array([over_rows(_summed, function, smooth, rows, weights)]) / weights.sum()

        # An average needs no smoothing of its own, so it is that of the intervals' lighter fit.
        errors, of_curve = self._fitted.errors, cache(lambda curve: average(curve.values))
        estimate = average(self._estimate.smooth_part)
        estimate += 0.0 if errors.shift is None else of_curve(errors) @ errors.shift
        se, *ends = replace(errors, shift=None).interval(
            np.zeros((1, 1)), alpha, lambda curve, _: of_curve(curve)
        )
        return _frame(pd.Series(estimate, [smooth.label]), se, *ends)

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
        (labels, index), (label, start) = self._axis.points(at), self._axis.points(base)
        if len(start) != 1:
            raise DataError(f"base must be one point, but it has {len(start)}.")
        values = self._values(labels, index) - self._values(label, start).iloc[0]
        inside = self._smooth.covers(index) & self._smooth.covers(start)
        return self._table(
            values, index, alpha, lambda curve, at: curve.values(at) - curve.values(start), inside
        )

    def peak(self, alpha: float = 0.05) -> Peak:
        """Where the curve is highest, with a confidence set for that place.

        Parameters
        ----------
        alpha : float
            One less the confidence level.
        """
        check_alpha(alpha)
        self._need_one_variable("A peak")
        grid = self._axis.grid(_PEAK_POINTS)
        index = self._axis.points(grid)[1]
        heights, coarse = self._estimate(index), np.arange(0, _PEAK_POINTS, 10)
        kept, covered = np.ones(len(coarse), dtype=bool), self._smooth.covers(index[coarse])
        kept[covered] = may_be_highest(self._fitted.errors, index[coarse][covered], alpha)
        kept[round(int(top := heights.argmax()) / 10)] = True
        # A place between two points that were tried is kept if either of them is.
        starts, stops = (
            np.flatnonzero(np.diff(kept[1:] | kept[:-1], prepend=False, append=False))
            .reshape(-1, 2)
            .T
        )
        pieces = zip(grid[coarse[starts]].tolist(), grid[coarse[stops]].tolist(), strict=True)
        return Peak(float(grid[top]), float(heights[top]), list(pieces))

    def test(self, hypothesis: str | None = None, *, against: str | None = None) -> Test:
        """Test the curve as a whole, on a fit without any penalty or shape.

        Parameters
        ----------
        hypothesis : str
            The null. ``"zero"`` (the default), ``"constant"``, ``"linear"`` or ``"quadratic"``, in
            what stands inside ``s()``. Or ``"increasing"``, ``"decreasing"``, ``"convex"`` or
            ``"concave"``, likewise; the statistic is then the largest z against that shape.
        against : str, optional
            In its place, a parametric form in the data column, such as ``"x + log(x)"``.
        """
        series = self._fitted.series
        if against is not None:
            if hypothesis is not None:
                raise SemiparError("Give a hypothesis or against=, and not both.")
            self._need_one_variable("A parametric form")
            return series.test(self._axis.columns(against, self._axis.seen_at(series.landmarks)))
        check_choice("hypothesis", hypothesis := hypothesis or "zero", (*NULLS, *SHAPES))
        if hypothesis in SHAPES:
            self._need_one_variable("A shape")
            return shape_test(series, hypothesis)
        is_centred = hypothesis == "zero" and not self._has_height
        return series.test("constant" if is_centred else hypothesis)

    def plot(
        self,
        ax: Any = None,
        alpha: float = 0.05,
        residuals: bool | str = False,
        rug: bool = True,
        *,
        color: Any = None,
        label: str | None = None,
        derivative: int = 0,
        kind: str = "link",
    ) -> Any:
        """Draw the curve against what stands inside ``s()``, and return the axes.

        Parameters
        ----------
        ax : matplotlib Axes, optional
        alpha : float
            One less the level of the pointwise intervals and of the simultaneous band.
        residuals : bool or "binned"
            Add the partial residuals, or their means in 30 bins.
        rug : bool
            Mark the data on the axis.
        color : matplotlib colour, optional
            By default the axes' next.
        label : str, optional
            Its name in the legend. A labelled curve has only its pointwise band, so that several
            can share the axes.
        derivative : {0, 1, 2}
            Draw this derivative in what stands inside ``s()``.
        kind : {"link", "response"}
            The second draws the outcome's mean, with the rest of the index at its average.
        """
        check_alpha(alpha)
        check_choice("kind", kind, ("link", "response"))
        smooth, index = self._smooth, self._smooth.index
        if index.shape[1] > 2:
            raise SemiparError(f"{smooth.label} has over two variables. Use predict() on a slice.")
        if bool(residuals) + bool(derivative) + (kind == "response") > 1:
            raise SemiparError('Choose one of residuals, derivative and kind="response".')
        if derivative or kind == "response":
            self._need_one_variable("This picture")
        if index.shape[1] == 2:
            return plots.surface(
                plots.panels(1, ax)[0], [*smooth.variables, smooth.label], index, self._estimate
            )
        points = np.linspace(*smooth.ends, _PLOT_POINTS)
        name, (values, bands) = self._picture(points, alpha, int(derivative), kind)
        bands = {f"{100 * (1 - alpha):g}% {key}": own for key, own in bands.items()}
        scatter = self._residuals(residuals) if residuals else None
        data = smooth.distributions[0].landmarks(_RUG) if is_lazy(index) else index[:, 0]
        style = plots.Style(color, label, data, rug)
        return plots.curve(
            plots.panels(1, ax)[0], (smooth.name, name), points[:, 0], values, bands, style, scatter
        )

    def __sub__(self, other: Curve) -> Curve:
        own, theirs = self._combination, getattr(other, "_combination", None)
        if (
            not own
            or not theirs
            or own.fit is not theirs.fit
            or self._axis.term is not other._axis.term
            or len({**own.signs, **theirs.signs}) != 2
        ):
            raise SemiparError(
                "A gap is between two levels of one s(x, by=...) in one fit, as in "
                'fit.smooth("x", level="a") - fit.smooth("x", level="b").'
            )
        if not own.has_level:
            raise IdentificationError(
                f"The levels of {own.smooths[0].by} have no intercepts of their own here, since "
                "other terms or effects absorb them, so the gap is known only up to a constant. "
                "Compare the curves by test_equal(), or by their difference() from one point."
            )
        gap = Combination(own.fit, {**own.signs, **dict.fromkeys(theirs.signs, -1.0)})
        return replace(self, _axis=replace(self._axis, smooth=gap.smooth), _combination=gap)

    def __repr__(self) -> str:
        return f"<Curve {self._smooth.label}: {self._fit.smoother}, {self.tuning}>"

    @property
    def _has_height(self) -> bool:
        """Whether zero means something: not for a centred curve, nor for one level's."""
        own = self._combination
        return bool(own and own.has_level and (len(own.signs) > 1 or self._smooth.is_coefficient))

    @property
    def _smooth(self) -> Smooth:
        return self._axis.smooth

    @property
    def _fitted(self) -> FittedCurve:
        return self._combination.fitted if self._combination else self._fit.curve(self._smooth.key)

    @property
    def _estimate(self) -> CurveEstimate:
        return self._fitted.estimate

    def _values(self, labels: pd.Index, index: Array) -> pd.Series:
        known, values = ~np.isnan(index).any(axis=1), np.full(len(index), np.nan)
        if known.any():
            values[known] = self._estimate(index[known])
        return pd.Series(values, labels, name=self._smooth.label)

    def _picture(
        self, points: Array, alpha: float, derivative: int, kind: str
    ) -> tuple[str, curve_plot.Picture]:
        smooth = self._smooth
        if kind == "response":
            if smooth.key not in self._fit.sample.smooths or smooth.is_coefficient:
                raise SemiparError("A gap or a varying coefficient has no picture on that scale.")
            fit = self._combination.fit if self._combination else self._fit.valid_for(smooth.key)
            return f"mean of {fit.sample.name}", curve_plot.on_outcome_scale(
                fit, smooth, points, alpha, self._weights
            )
        if not derivative:
            return smooth.label, curve_plot.on_own_scale(self._fitted, points, alpha)
        found = self.derivative(self._axis.grid(len(points)), alpha, order=derivative, inside=True)
        index = self._axis.points(found.index.to_numpy())[1][:, 0]
        order = np.argsort(index)
        values, *ends = (
            np.interp(points[:, 0], index[order], found[own].iloc[order])
            for own in ("estimate", "lower", "upper")
        )
        return f"{'slope' if derivative == 1 else 'second derivative'} of {smooth.label}", (
            values,
            {"pointwise": tuple(ends)},
        )

    def _residuals(self, how: bool | str) -> tuple[Array, Array]:
        if how is not True:
            check_choice("residuals", how, ("binned",))
        if self._smooth.key not in self._fit.sample.smooths:
            raise SemiparError("A gap between two curves has no residuals.")
        in_fit = (
            self._estimate
            if self._combination
            else self._fit.predictor.curves.get(self._smooth.key)
        )
        return curve_plot.partial_residuals(
            self._fit, self._smooth, in_fit or (lambda index: 0 * index[:, 0]), how == "binned"
        )

    def _with_chain(self, at: Any, index: Array, order: int, inside: bool) -> Array:
        """The index, and the factors on the curve's first and any second derivative in it."""
        check_choice("order", str(order), ("1", "2"))
        self._need_one_variable("A derivative")
        if not self._fitted.has_slopes or (order == 2 and self._fitted.errors.companion):
            raise IdentificationError(
                f"A fit by {self._fit.smoother} does not estimate this derivative well enough for "
                'an interval. Use smoother="spline", or for a slope "kernel".'
            )
        first, second = (1.0, 0.0) if inside else self._axis.derivatives(at)
        factors = [first] if order == 1 else [second, first**2]
        return np.column_stack(np.broadcast_arrays(index[:, 0], *factors))

    def _table(
        self,
        estimate: pd.Series,
        points: Array,
        alpha: float,
        weights: Weights = SeriesCurve.values,
        inside: Array | None = None,
    ) -> pd.DataFrame:
        inside = self._smooth.covers(points) if inside is None else inside
        found = np.full((3, len(points)), np.nan)
        found[:, inside] = self._fitted.errors.interval(points[inside], alpha, weights)
        return _frame(estimate, *found)

    def _need_one_variable(self, what: str) -> None:
        if len(variables := self._smooth.variables) > 1:
            raise SemiparError(
                f"{what} needs a curve in one variable; this one has {listing(variables)}."
            )


def _frame(estimate: pd.Series, se: Array, below: Array, above: Array) -> pd.DataFrame:
    values = estimate.to_numpy()
    columns = {"estimate": values, "se": se, "lower": values + below, "upper": values + above}
    return pd.DataFrame(columns, estimate.index)


def _derivative(function: Callable[[Array], Array], rows: Array, smooth: Smooth) -> Array:
    """A mixture of a function's derivatives; each row has a point and the factors on them."""
    first = partial(slope, function, low=smooth.span[0], high=smooth.span[1])
    found = first(rows[:, :1]).T * rows[:, 1]
    if rows.shape[1] > 2:  # The longer step keeps the first one's rounding small.
        found = found + slope(first, rows[:, :1], *smooth.span, step=1e-4).T * rows[:, 2]
    return found.T


def _summed(function: Callable[[Array], Array], smooth: Smooth, rows: Array, weights: Array) -> Any:
    return sum(weights[own] @ _derivative(function, rows[own], smooth) for own in chunks(len(rows)))


def _derivative_weights(curve: SeriesCurve, rows: Array) -> Array:
    return _derivative(curve.values, rows, curve.term.smooth)
