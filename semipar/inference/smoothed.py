"""Standard errors for a curve that a smoother other than a series has fitted."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from semipar.arrays import Array
from semipar.covariance.equations import FirstStep, Scores
from semipar.covariance.estimates import Estimates
from semipar.errors import IdentificationError
from semipar.inference.curves import SeriesCurve
from semipar.inference.fitted_curve import FittedCurve
from semipar.inference.series_model import SeriesModel, SeriesRegression
from semipar.sample import Sample
from semipar.smoothers.base import Projection, Smoother
from semipar.smoothers.bases import Grid
from semipar.smoothers.linear import LinearProjection
from semipar.smoothers.series import Spline
from semipar.terms.layout import Layout
from semipar.terms.smooth import SeriesTerm

_REPLICATIONS = 200
_BOOTSTRAP_NODES = 90


@dataclass(frozen=True, eq=False)
class SmoothedCurve(FittedCurve):
    """The smoother's fit of g to the outcome less its linear part."""

    sample: Sample
    #: The fit on the same terms with a spline, which ``series`` is from.
    spline: SeriesModel
    smoother: Smoother
    projection: Projection
    #: The linear columns used, and their coefficients followed by any first step's.
    support: Array
    slopes: Estimates
    first_step: FirstStep | None

    @property
    def has_errors(self) -> bool:
        """Whether intervals for the curve can be justified."""
        resamples = self.smoother.can_bootstrap and self.sample.covariance.can_resample
        return isinstance(self.projection, LinearProjection) or resamples

    @property
    def has_slopes(self) -> bool:
        """A fit under constraints is too rough to have any."""
        return not self.smoother.can_bootstrap

    @cached_property
    def errors(self) -> SeriesCurve:
        """The curve's values on a grid."""
        (term,) = self.layout.curves.values()
        return SeriesCurve(term, self.estimates.take(slice(term.size)), companion=self.series)

    @cached_property
    def layout(self) -> Layout:
        """The grid, and the linear columns."""
        if not self.has_errors:
            raise IdentificationError(
                f"There are no intervals for a curve fitted by {self.smoother.name}: its smoothing "
                "bias is unknown, and resampling cannot reveal it here. The coefficients' "
                'intervals are valid. For the curve, use smoother="spline" or "kernel".'
            )
        smooth, grid = self.estimate.smooth, self._grid
        term = SeriesTerm(smooth, grid, grid(smooth.index).mean(axis=0))
        return Layout({smooth.key: term}, self.support, intercept=False)

    @cached_property
    def estimates(self) -> Estimates:
        """The values on the grid and the slopes, with their joint covariance."""
        sample, projection, others = self.sample, self.projection, self.slopes.root
        columns, nodes = sample.linear.matrix[:, self.layout.support], self._grid.nodes
        if isinstance(projection, LinearProjection):
            own = self._exact_root(projection)
        else:
            own = self._bootstrap_root(self._grid)
        # An error in the slopes, or in the index, shifts the curve by its projection.
        if self.first_step is not None:
            columns = np.hstack([columns, (self.first_step.jacobian / sample.root_weights).T])
        shift = np.zeros((len(nodes), 0))
        if columns.size:
            shift = Spline().fit(self.series.index, columns, sample.weights).predict(nodes)
        root = np.block([[own, -shift @ others], [np.zeros((len(others), own.shape[1])), others]])
        coef = np.append(self.projection.predict(nodes)[:, 0], self.slopes.coef)
        return Estimates(coef, root, self.slopes.max_df)

    def _series_errors(self) -> Array:
        """Fit the series again, and scale its weighted residuals to stand for the errors."""
        covariance = self.sample.covariance
        regression = SeriesRegression(self.sample, self.spline.layout).regression
        return covariance.errors(Scores.of_regression(regression, covariance))

    @cached_property
    def _grid(self) -> Grid:
        if isinstance(self.projection, LinearProjection):
            return self.projection.binned.grid
        return Grid.covering(self.series.index, _BOOTSTRAP_NODES)

    def _exact_root(self, projection: LinearProjection) -> Array:
        errors = self._series_errors() * self.sample.root_weights
        return projection.operator @ self.sample.covariance.root(projection.binned.spread.T, errors)

    def _bootstrap_root(self, grid: Grid) -> Array:
        """A wild bootstrap round a smooth pilot.

        Round the fit itself the bootstrap is inconsistent for fits with active constraints.
        Errors are measured from the pilot, so they include the smoother's bias.
        """
        sample, index = self.sample, self.series.index
        units = sample.covariance.units(index, sample.response)
        pilot = Spline().fit(index, self.projection.fitted, sample.weights)
        smoother = self.smoother.for_curve(sample.size)
        generator, errors = np.random.default_rng(0), []
        noise = self._series_errors() / sample.root_weights
        for _ in range(_REPLICATIONS // 20):
            signs = generator.choice([-1.0, 1.0], (units.max() + 1, 20))[units]
            refits = smoother.fit(index, pilot.fitted + signs * noise[:, None], sample.weights)
            errors.append(refits.predict(grid.nodes) - pilot.predict(grid.nodes))
        return np.hstack(errors) / np.sqrt(_REPLICATIONS)
