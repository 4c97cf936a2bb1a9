"""The record that every estimator returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from semipar.arrays import Array
from semipar.covariance.estimates import Estimates
from semipar.inference.curves import SeriesCurve
from semipar.inference.series_model import SeriesModel
from semipar.inference.smoothed import SmoothedCurve
from semipar.penalty.rules import LassoFit
from semipar.sample import Sample, Smooth
from semipar.smoothers.bases import Basis
from semipar.smoothers.shapes import impose_shape


class CoefficientSource(Protocol):
    """Gives valid estimates of linear coefficients, on demand."""

    def estimates(self, columns: Array) -> Estimates:
        """The coefficients of some columns; -1 stands for the intercept."""


@dataclass(frozen=True, eq=False)
class Known:
    """Estimates that are all at hand: the columns' in order, and last the intercept's."""

    all: Estimates

    @classmethod
    def of(cls, model: SeriesModel, *extra: int) -> "Known":
        """The coefficients of a regression on all the linear columns, and any at ``extra``."""
        linear = model.layout.linear
        positions = [*range(linear.start, linear.stop), *extra, *[0] * model.layout.intercept]
        return cls(model.estimates.take(np.array(positions, dtype=np.intp)))

    def estimates(self, columns: Array) -> Estimates:
        """The coefficients of some columns; -1 stands for the intercept."""
        return self.all.take(columns)


@dataclass(frozen=True, eq=False)
class CurveEstimate:
    """A fitted curve, with any shape imposed, less its mean over the sample."""

    smooth: Smooth
    uncentred: Callable[[Array], Array]
    mean: float
    edf: float
    tuning: str

    @classmethod
    def shaped(
        cls,
        sample: Sample,
        place: int,
        function: Callable[[Array], Array],
        edf: float,
        tuning: str,
        basis: Basis | None = None,
    ) -> "CurveEstimate":
        """Impose the curve's shape on an unrestricted fit, and centre it."""
        smooth = sample.smooth(place)
        if smooth.shape:
            values = function(smooth.index).ravel()
            function, dimension = impose_shape(
                smooth.index, values, sample.weights, smooth.shape, basis
            )
            edf, tuning = min(edf, dimension - 1.0), f"{tuning}; {' and '.join(smooth.shape)}"
        return cls(smooth, function, float(function(smooth.index).mean()), edf, tuning)

    @classmethod
    def of(cls, sample: Sample, place: int, curve: SeriesCurve) -> "CurveEstimate":
        """The estimate that goes with a series curve."""
        size = curve.basis.size
        edf, tuning = curve.edf or float(size), curve.tuning or f"{size} df"
        if sample.smooth(place).shape:
            return cls.shaped(sample, place, curve.function, edf, tuning, curve.basis)
        return cls(sample.smooth(place), curve.function, 0.0, edf, tuning)

    def __call__(self, index: Array) -> Array:
        """The curve at an index. Across a wide gap in the data it is a straight line."""
        values = self.uncentred(index).ravel() - self.mean
        for ends in self.smooth.gaps:
            inside = (index[:, 0] > ends[0]) & (index[:, 0] < ends[1])
            at_ends = self.uncentred(ends[:, None]).ravel() - self.mean
            values[inside] = np.interp(index[inside, 0], ends, at_ends)
        return values


@dataclass(frozen=True, eq=False)
class Surface:
    """The fitted regression function, from which predictions come."""

    level: float
    curves: Mapping[int, CurveEstimate]
    support: Array
    slopes: Array

    @classmethod
    def of(cls, sample: Sample, model: SeriesModel) -> "Surface":
        """The surface of a series regression."""
        layout, coef = model.layout, model.estimates.coef
        curves = {
            place: CurveEstimate.of(sample, place, model.curve(place)) for place in layout.bases
        }
        level = coef[0] if layout.intercept else 0.0
        for place, at in layout.slices.items():
            level += model.centres[place] @ coef[at] + curves[place].mean
        return cls(float(level), curves, layout.support, coef[layout.linear])

    def linear_part(self, matrix: Array) -> Array:
        """The linear columns' contribution."""
        coef = np.zeros(matrix.shape[1])
        coef[self.support] = self.slopes
        return matrix @ coef

    def __call__(self, matrix: Array, indexes: Mapping[int, Array]) -> Array:
        """The regression function at some rows."""
        curves = sum(curve(indexes[place]) for place, curve in self.curves.items())
        return self.level + self.linear_part(matrix) + curves


@dataclass(frozen=True, eq=False)
class Fit:
    """One fitted equation."""

    #: Without the terms that could not be estimated.
    sample: Sample
    surface: Surface
    resid: Array
    #: Least squares on the surface's terms, with series for its curves.
    refit: SeriesModel
    coefficients: CoefficientSource
    #: The curve, where a smoother other than a series fitted it.
    smoothed: SmoothedCurve | None = None
    #: After a Lasso: makes the unpenalised fit, on a curve's own controls, that it is read from.
    with_controls: Callable[[int], "Fit"] | None = None
    #: Replaces the curves' estimates and intervals, but not their tests.
    debiased: Callable[[int], SeriesCurve] | None = None
    lasso: LassoFit | None = None
    smoother: str = ""
    #: Whether the curve is a known function, and the names of its coefficients that are reported.
    parametric: bool = False
    extra: tuple[str, ...] = ()
    #: The inner products of all the linear columns and the outcome, if the fit needed them.
    linear_products: Array | None = None
    _cache: dict[tuple[str, int], Any] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def columns(self) -> dict[str, int]:
        """Each coefficient's name and number. An unknown curve absorbs the intercept."""
        linear = self.sample.linear
        has_level = linear.intercept and (self.parametric or not self.sample.smooths)
        return ({"Intercept": -1} if has_level else {}) | {
            name: at for at, name in enumerate((*linear.names, *self.extra))
        }

    def estimates(self, columns: Array) -> Estimates:
        """The coefficients with these numbers."""
        if not len(columns):
            return Estimates(np.empty(0), np.empty((0, 1)), np.inf)
        return self.coefficients.estimates(columns)

    @property
    def has_curve_errors(self) -> bool:
        """Whether the smoother's curve has intervals."""
        return self.smoothed is None or self.smoothed.has_errors

    @property
    def joint(self) -> SeriesModel:
        """The joint uncertainty of everything in the surface."""
        return self.smoothed.model if self.smoothed else self.refit

    @property
    def df_resid(self) -> float:
        """Rows less the degrees of freedom of the surface."""
        # A cross-fitted curve has no degrees of freedom of its own; the spline's stand in.
        sizes = {place: basis.size for place, basis in self.refit.layout.bases.items()}
        curves = sum(np.nan_to_num(c.edf, nan=sizes[p]) for p, c in self.surface.curves.items())
        return self.sample.size - len(self.surface.support) - self.sample.linear.intercept - curves

    def for_curve(self, place: int) -> "Fit":
        """The fit whose curve at this place is valid for inference."""
        return self._once("fit", self.with_controls, place) if self.with_controls else self

    def tested_curve(self, place: int) -> SeriesCurve:
        """The unrestricted series estimate of a curve."""
        return self._once("tested", self.for_curve(place).refit.curve, place)

    def curve_errors(self, place: int) -> SeriesCurve:
        """The curve whose covariance describes ``curve(place)``."""
        if self.debiased:
            return self._once("debiased", self.debiased, place)
        smoothed, tested = self.for_curve(place).smoothed, self.tested_curve(place)
        return replace(smoothed.model.curve(place), companion=tested) if smoothed else tested

    def curve(self, place: int) -> CurveEstimate:
        """The reported estimate of a curve."""
        if self.debiased:
            return CurveEstimate.of(self.sample, place, self.curve_errors(place))
        return self.for_curve(place).surface.curves[place]

    def _once(self, kind: str, make: Callable[[int], Any], place: int) -> Any:
        if (kind, place) not in self._cache:
            self._cache[kind, place] = make(place)
        return self._cache[kind, place]
