"""The record that every estimator returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from semipar.arrays import Array
from semipar.inference.covariance import Covariance
from semipar.inference.curves import SeriesCurve
from semipar.inference.estimates import Estimates
from semipar.inference.series_model import SeriesModel
from semipar.inference.smoothed import SmoothedCurve
from semipar.penalty.rules import LassoFit
from semipar.sample import Sample
from semipar.smoothers.bases import Basis
from semipar.smoothers.shapes import impose_shape


class CoefficientSource(Protocol):
    """Gives valid estimates of linear coefficients, on demand."""

    def estimates(self, columns: Array) -> Estimates:
        """The coefficients of some columns; -1 stands for the intercept."""


class CurveSource(Protocol):
    """Gives valid estimates of curves, on demand."""

    def curve(self, place: int) -> SeriesCurve:
        """One curve."""


@dataclass(frozen=True, eq=False)
class Known:
    """Estimates that are all at hand: the columns' in order, and last the intercept's."""

    all: Estimates

    @classmethod
    def of(cls, model: SeriesModel) -> "Known":
        """The coefficients of a regression on all the linear columns."""
        linear = model.layout.linear
        positions = [*range(linear.start, linear.stop), *[0] * model.layout.intercept]
        return cls(model.estimates.take(np.array(positions, dtype=np.intp)))

    def estimates(self, columns: Array) -> Estimates:
        """The coefficients of some columns; -1 stands for the intercept."""
        return self.all.take(columns)


@dataclass(frozen=True, eq=False)
class CurveEstimate:
    """A fitted curve, with any shape imposed, less its mean over the sample."""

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
        return cls(function, float(function(smooth.index).mean()), edf, tuning)

    @classmethod
    def of(cls, sample: Sample, place: int, curve: SeriesCurve) -> "CurveEstimate":
        """The estimate that goes with a series curve."""
        size = curve.basis.size
        edf, tuning = curve.edf or float(size), curve.tuning or f"{size} df"
        if sample.smooth(place).shape:
            return cls.shaped(sample, place, curve.function, edf, tuning, curve.basis)
        return cls(curve.function, 0.0, edf, tuning)

    def __call__(self, index: Array) -> Array:
        """The curve at an index."""
        return self.uncentred(index).ravel() - self.mean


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
    covariance: Covariance
    surface: Surface
    resid: Array
    #: Least squares on the surface's terms, with series for its curves.
    refit: SeriesModel
    coefficients: CoefficientSource
    #: Curves for tests, and for intervals unless one of the next two gives them.
    curves: CurveSource
    smoothed: SmoothedCurve | None = None
    debiased: CurveSource | None = None
    lasso: LassoFit | None = None
    smoother: str = ""
    #: Whether the curve is a known function, and the names of its coefficients that are reported.
    parametric: bool = False
    extra: tuple[str, ...] = ()
    _cache: dict[tuple[str, int], SeriesCurve] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def columns(self) -> dict[str, int]:
        """Each coefficient's name and number. An unknown curve absorbs the intercept."""
        linear = self.sample.linear
        level = (
            {"Intercept": -1}
            if linear.intercept and (self.parametric or not self.sample.smooths)
            else {}
        )
        return level | {name: at for at, name in enumerate((*linear.names, *self.extra))}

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

    def tested_curve(self, place: int) -> SeriesCurve:
        """The unrestricted series estimate of a curve."""
        return self._remembered("tested", self.curves, place)

    def curve_errors(self, place: int) -> SeriesCurve:
        """The curve whose covariance describes ``curve(place)``."""
        if self.smoothed:
            return self.smoothed.model.curve(place)
        if self.debiased:
            return self._remembered("debiased", self.debiased, place)
        return self.tested_curve(place)

    def curve(self, place: int) -> CurveEstimate:
        """The reported estimate of a curve."""
        if self.smoothed or (self.curves is self.refit and not self.debiased):
            return self.surface.curves[place]
        return CurveEstimate.of(self.sample, place, self.curve_errors(place))

    def _remembered(self, kind: str, source: CurveSource, place: int) -> SeriesCurve:
        if (kind, place) not in self._cache:
            self._cache[kind, place] = source.curve(place)
        return self._cache[kind, place]
