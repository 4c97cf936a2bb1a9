"""Least squares on bases for the curves and on some of the linear columns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from semipar.arrays import Array
from semipar.covariance.equations import EstimatingEquations, FirstStep
from semipar.covariance.estimates import Estimates
from semipar.errors import IdentificationError, SemiparError, shown
from semipar.inference.curves import SeriesCurve
from semipar.sample import SELECTION_INDEX, Sample, Smooth
from semipar.smoothers.base import UNDERSMOOTHING
from semipar.smoothers.bases import Basis, OnProbability
from semipar.smoothers.series import Series, bias_curve_size
from semipar.solvers.least_squares import CollinearError, Regression


@dataclass(frozen=True, eq=False)
class Layout:
    """The columns of a regression: a constant, a basis for each curve, and linear columns."""

    bases: Mapping[int, Basis]
    support: Array
    intercept: bool = True

    @cached_property
    def slices(self) -> dict[int, slice]:
        """Where each curve's coefficients are."""
        stops = self.intercept + np.cumsum([basis.size for basis in self.bases.values()])
        return {
            place: slice(stop - basis.size, stop)
            for (place, basis), stop in zip(self.bases.items(), stops, strict=True)
        }

    @property
    def linear(self) -> slice:
        """Where the linear columns' coefficients are."""
        start = self.intercept + sum(basis.size for basis in self.bases.values())
        return slice(start, start + len(self.support))

    def blocks(self, matrix: Array, indexes: Mapping[int, Array]) -> list[Array]:
        """The columns without the constant."""
        whole = np.array_equal(self.support, np.arange(matrix.shape[1]))
        linear = matrix if whole else matrix[:, self.support]
        return [*(basis.dense(indexes[place]) for place, basis in self.bases.items()), linear]

    def rows(self, matrix: Array, indexes: Mapping[int, Array]) -> Array:
        """All the columns side by side."""
        constant = np.ones((len(matrix), int(self.intercept)))
        return np.hstack([constant, *self.blocks(matrix, indexes)])


@dataclass(frozen=True, eq=False)
class SeriesModel:
    """A layout's coefficients, followed by those of a first step if there is one."""

    layout: Layout
    centres: Mapping[int, Array]
    estimates: Estimates
    indexes: Mapping[int, Array]

    def curve(self, place: int) -> SeriesCurve:
        """One of the curves."""
        # An outlying row can have a spline to itself; it then gets one degree of freedom.
        estimates = self.estimates.take(self.layout.slices[place]).with_pooled_noise()
        basis, centre = self.layout.bases[place], self.centres[place]
        return SeriesCurve(basis, centre, estimates, self.indexes[place])


class SeriesRegression:
    """A layout fitted to a sample. It holds large arrays, so fits keep its ``model`` instead."""

    def __init__(
        self, sample: Sample, layout: Layout, linear_products: Array | None = None
    ) -> None:
        self.sample, self.layout = sample, layout
        blocks = layout.blocks(sample.linear.matrix, sample.indexes)
        self.regression = Regression(
            blocks, sample.response, sample.weights, layout.intercept, linear_products
        )
        self.values = dict(zip(layout.bases, blocks, strict=False))

    @classmethod
    def on_independent(cls, sample: Sample, layout: Layout) -> "SeriesRegression":
        """Fit selected columns, without any that is a combination of earlier ones."""
        try:
            return cls(sample, layout)
        except CollinearError as error:
            positions = error.dependent - layout.linear.start
            if positions.min() < 0:
                raise _collinear_curves(sample, layout, error) from None
            return cls(sample, replace(layout, support=np.delete(layout.support, positions)))

    @property
    def resid(self) -> Array:
        """The residuals, unweighted."""
        return self.regression.resid / self.sample.root_weights

    def partial_residual(self, place: int) -> Array:
        """The outcome less everything but one curve."""
        return self.resid + self.values[place] @ self.regression.coef[self.layout.slices[place]]

    def grown(
        self, series: Series, places: list[int] | None = None, lean: float = UNDERSMOOTHING
    ) -> "SeriesRegression":
        """The fit with larger bases for the curves whose partial residuals call for them."""
        bases, spare = dict(self.layout.bases), self.regression.df_resid - self.sample.size // 3
        for place in bases if places is None else places:
            smooth, basis = self.sample.smooth(place), bases[place]
            if spare > 0:
                target, limit = self.partial_residual(place), basis.size + spare
                bases[place] = _grown(smooth, series, basis, target, self.sample, lean, limit)
                spare -= bases[place].size - basis.size
        if bases == self.layout.bases:
            return self
        try:
            layout = replace(self.layout, bases=bases)
            return SeriesRegression(self.sample, layout, self.regression.last_products)
        except CollinearError:
            return self

    def equations(self, first_step: FirstStep | None = None) -> EstimatingEquations:
        """The normal equations, after any first step."""
        return EstimatingEquations.of_regression(self.regression, self.sample.covariance).after(
            first_step
        )

    def model(self, first_step: FirstStep | None = None) -> SeriesModel:
        """The coefficients with their covariance."""
        return self.model_of(self.equations(first_step).estimates())

    def model_of(self, estimates: Estimates) -> SeriesModel:
        """The layout with these estimates of its coefficients."""
        centres = {place: values.mean(axis=0) for place, values in self.values.items()}
        return SeriesModel(self.layout, centres, estimates, self.sample.indexes)

    def last_coefficient(self, column: int, first_step: FirstStep | None = None) -> Estimates:
        """The coefficient of a column that came after its controls, ready to be stacked.

        It is NaN if the controls left nothing of the column.
        """
        found = self.equations(first_step).separate(len(self.regression.coef) - 1)
        return found if column in self.layout.support else found.combine(np.full((1, 1), np.nan))


def controls_then(controls: Array, column: int) -> Array:
    """The columns that a mask marks, followed by the column of interest."""
    others = np.flatnonzero(controls)
    return np.append(others[others != column], column)


def first_basis(smooth: Smooth, series: Series, size: int | None = None) -> Basis:
    """A curve's basis before the outcome is seen."""
    try:
        series = _with_df(series, smooth)
        if smooth.place != SELECTION_INDEX or series.knots is not None:
            return series.first_basis(smooth.index, size)
        size = size or bias_curve_size(len(smooth.index))
        return OnProbability(series.first_basis(special.ndtr(smooth.index), size))
    except SemiparError as error:
        raise type(error)(f"{smooth.label}: {error}") from None


def _with_df(series: Series, smooth: Smooth) -> Series:
    if smooth.df is not None and series.is_fixed:
        raise SemiparError("The size is set both by df= and by the smoother. Keep one.")
    return series if smooth.df is None else replace(series, df=smooth.df)


def _grown(
    smooth: Smooth,
    series: Series,
    basis: Basis,
    target: Array,
    sample: Sample,
    lean: float,
    limit: int,
) -> Basis:
    series = _with_df(series, smooth)
    if not isinstance(basis, OnProbability):
        return series.grown_basis(basis, smooth.index, target, sample.weights, lean, limit)
    chance = special.ndtr(smooth.index)
    inner = series.grown_basis(basis.inner, chance, target, sample.weights, 1.0, limit)
    return basis if inner is basis.inner else OnProbability(inner)


def owner(layout: Layout, position: int) -> int | None:
    """The curve that a coefficient belongs to, if any."""
    return next(
        (place for place, at in layout.slices.items() if at.start <= position < at.stop), None
    )


def _collinear_curves(sample: Sample, layout: Layout, error: CollinearError) -> IdentificationError:
    places = dict.fromkeys(owner(layout, at) for at in np.flatnonzero(error.relations[0])[::-1])
    labels = [shown(sample.smooth(place).label) for place in places if place is not None]
    return IdentificationError(
        f"The curves {' and '.join(labels)} cannot be told apart, or are too flexible for their "
        "values. Remove one, or lower df."
    )
