"""Standard errors for a curve that a smoother other than a series has fitted."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from semipar.arrays import Array
from semipar.covariance.estimates import Estimates
from semipar.errors import IdentificationError
from semipar.inference.series_model import Layout, SeriesModel
from semipar.sample import Sample
from semipar.smoothers.base import Projection, Smoother
from semipar.smoothers.bases import Grid
from semipar.smoothers.linear import LinearProjection
from semipar.smoothers.series import Spline
from semipar.solvers.least_squares import matrix_root

_REPLICATIONS = 200
_BOOTSTRAP_NODES = 90


@dataclass(frozen=True, eq=False)
class SmoothedCurve:
    """The smoother's fit of g to the outcome less its linear part."""

    sample: Sample
    smoother: Smoother
    projection: Projection
    #: The linear columns used, and their coefficients followed by any first step's.
    support: Array
    slopes: Estimates
    #: Weighted residuals of a spline fit, scaled to stand for the errors.
    noise: Array
    #: How the fit moves with a first step's coefficients: rows by coefficients.
    first_step_shift: Array | None = None

    @property
    def has_errors(self) -> bool:
        """Whether intervals for the curve can be justified."""
        return isinstance(self.projection, LinearProjection) or self.smoother.can_bootstrap

    @cached_property
    def model(self) -> SeriesModel:
        """The curve's values on a grid and the slopes, with their joint covariance."""
        smooth = self.sample.smooths[0]
        if isinstance(self.projection, LinearProjection):
            grid, own = self.projection.binned.grid, self._exact_root(self.projection)
        elif self.smoother.can_bootstrap:
            grid = Grid.covering(smooth.index, _BOOTSTRAP_NODES)
            own = self._bootstrap_root(grid)
        else:
            raise IdentificationError(
                f"There are no intervals for a curve fitted by {self.smoother.name}: its smoothing "
                "bias is unknown, and resampling does not reveal it. The coefficients' intervals "
                'are valid. For the curve, fit again with smoother="spline" or "kernel".'
            )
        # An error in the slopes, or in the index, shifts the curve by its projection.
        columns = self.sample.linear.matrix[:, self.support]
        if self.first_step_shift is not None:
            columns = np.hstack([columns, self.first_step_shift])
        shift = np.zeros((grid.size, 0))
        if columns.size:
            shift = Spline().fit(smooth.index, columns, self.sample.weights).predict(grid.nodes)
        others = self.slopes.root
        root = np.block([[own, -shift @ others], [np.zeros((len(others), own.shape[1])), others]])
        coef = np.append(self.projection.predict(grid.nodes)[:, 0], self.slopes.coef)
        estimates = Estimates(coef, root, self.slopes.most_df)
        layout = Layout({smooth.place: grid}, self.support, intercept=False)
        centres = {smooth.place: grid(smooth.index).mean(axis=0)}
        return SeriesModel(layout, centres, estimates, self.sample.indexes)

    @property
    def _units(self) -> Array:
        return self.sample.covariance.units(self.sample.smooths[0].index, self.sample.response)

    def _exact_root(self, projection: LinearProjection) -> Array:
        rows, units = np.arange(self.sample.size), self._units
        scores = sparse.csr_array((self.noise * self.sample.root_weights, (rows, units)))
        binned = projection.binned.spread.T @ scores
        return projection.operator @ matrix_root((binned @ binned.T).toarray())

    def _bootstrap_root(self, grid: Grid) -> Array:
        """A wild bootstrap round a smooth pilot.

        Round the fit itself the bootstrap is inconsistent for fits with active constraints.
        Errors are measured from the pilot, so they include the smoother's bias.
        """
        sample, units = self.sample, self._units
        index = sample.smooths[0].index
        pilot = Spline().fit(index, self.projection.fitted, sample.weights)
        smoother = self.smoother.for_curve(sample.size)
        generator, errors = np.random.default_rng(0), []
        noise = self.noise / sample.root_weights
        for _ in range(_REPLICATIONS // 20):
            signs = generator.choice([-1.0, 1.0], (units.max() + 1, 20))[units]
            refits = smoother.fit(index, pilot.fitted + signs * noise[:, None], sample.weights)
            errors.append(refits.predict(grid.nodes) - pilot.predict(grid.nodes))
        return np.hstack(errors) / np.sqrt(_REPLICATIONS)
