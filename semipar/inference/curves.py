"""Intervals, bands and tests for a curve that is linear in estimated coefficients."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np
from scipy import special

from semipar.arrays import Array, ratio
from semipar.covariance.estimates import Estimates, Test, critical_value
from semipar.smoothers.bases import Expansion, slope, thinned
from semipar.smoothers.series import Spline
from semipar.solvers.least_squares import orthonormal_rows
from semipar.terms.smooth import SeriesTerm

_BAND_DRAWS = 10_000
_LANDMARKS = 1000
#: Probes for each function of the usual basis: with more, robust tests reject too often.
_PROBE_SHARE = 0.7


@dataclass(frozen=True, eq=False)
class SeriesCurve:
    """A basis times estimated coefficients, centred to mean zero over the sample."""

    term: SeriesTerm
    estimates: Estimates
    #: The degrees of freedom and tuning, where they are not just the size of the basis.
    edf: float | None = None
    tuning: str | None = None
    #: A spline fit of the same curve, which tells on how many rows each point rests.
    companion: "SeriesCurve | None" = None

    @property
    def index(self) -> Array:
        """The sample's values of the curve's variables."""
        return self.term.smooth.index

    @property
    def function(self) -> Expansion:
        """The estimated curve."""
        return Expansion(
            self.term.basis, self.estimates.coef, -np.sum(self.term.centre * self.estimates.coef)
        )

    @cached_property
    def landmarks(self) -> Array:
        """Points of the sample that stand for all of it: its quantiles."""
        if self.index.shape[1] == 1:
            return thinned(np.sort(self.index, axis=0), _LANDMARKS)
        return thinned(self.index[np.lexsort(self.index.T)], _LANDMARKS)

    def interval(self, index: Array, alpha: float, derivative: bool = False) -> tuple[Array, Array]:
        """The standard error and the interval's half-width, for the curve or its slope."""
        se, df = self._spread(index, derivative)
        source = self.companion or self
        df = df if source is self else source._spread(index, derivative)[1]
        # A point of a curve rests on few rows, so skewed errors matter. This is the term that they
        # add to the Edgeworth expansion of a two-sided t interval (Hall 1988).
        skewness = source.estimates.skewness
        normal = critical_value(alpha, np.inf)
        extra = skewness**2 * normal * max(normal**4 + 2 * normal**2 - 3, 0) / 18
        critical = critical_value(alpha, df)
        return se, se * (critical + np.minimum(extra / df, critical / 2))

    def _spread(self, index: Array, derivative: bool) -> tuple[Array, Array]:
        def rows(part: slice) -> Array:
            if derivative:
                return slope(self.term.basis.dense, index[part], self.index.min(), self.index.max())
            return self.term.centred(index[part])

        return self.estimates.errors_at(rows, len(index))

    def band_alpha(self, alpha: float) -> float:
        """The pointwise level at which the whole curve is covered: the sup-t band."""
        points = thinned(self.landmarks, 100 * self.index.shape[1] ** 2)
        if self.index.shape[1] == 1:
            points = np.union1d(points, np.linspace(points[0], points[-1], 60))[:, None]
        root = self.term.centred(points) @ self.estimates.root
        root = ratio(root, np.linalg.norm(root, axis=1, keepdims=True))
        directions, spreads, _ = np.linalg.svd(root, full_matrices=False)
        kept = spreads > 1e-4 * spreads[0]
        # Fixed draws and fixed signs: the band is the same in every call and row order.
        signs = np.sign(np.sqrt(np.arange(1.0, len(root) + 1)) @ directions[:, kept])
        draws = np.random.default_rng(0).standard_normal((kept.sum(), _BAND_DRAWS))
        largest = np.abs(directions[:, kept] * (spreads[kept] * signs) @ draws).max(axis=0)
        beyond = alpha / len(points) if alpha * _BAND_DRAWS < 20 else 0.0
        return beyond or min(2 * special.ndtr(-np.quantile(largest, 1 - alpha)), alpha)

    def test(self, hypothesis: str) -> Test:
        """Test that the curve is zero, or linear, by its inner products with some probes."""
        points, (values, span) = self.landmarks, self._at_landmarks
        null = np.vstack([np.ones(len(points)), (points - points.mean(axis=0)).T])
        null = orthonormal_rows(null[:1] if hypothesis == "zero" else null)
        probes = orthonormal_rows(np.vstack([null[0], self._probes(points, values).T]))
        # Keep the probes that every curve of the null hypothesis is orthogonal to.
        probes = np.linalg.svd(probes @ null.T)[0][:, len(null) :].T @ probes
        # Where the rows crowd on few values, there are more probes than the basis can answer.
        turn, cosines, _ = np.linalg.svd(probes @ span.T, full_matrices=False)
        contrasts = turn[:, cosines > 0.01].T @ probes @ values
        if not len(contrasts):
            return Test.unavailable(0)
        return self.estimates.combine(contrasts).test(exact=False)

    @cached_property
    def _at_landmarks(self) -> tuple[Array, Array]:
        """For both tests: the basis there, and orthonormal rows that span it and a constant."""
        values = self.term.basis.dense(self.landmarks)
        return values, orthonormal_rows(np.vstack([np.ones(len(values)), values.T]))

    def _probes(self, points: Array, values: Array) -> Array:
        """Functions to test against. The outcome must not choose how many, or tests over-reject.

        For a robust test they are fewer than the basis, and bounded, so that none rests on one
        outlying row, whose error the fit would hide.
        """
        size, usual = self.term.size, self.term.smooth.usual_size
        if size <= (usual if self.estimates.influence is None else 3):
            return values
        ranks = (
            np.column_stack([np.unique(axis, return_inverse=True)[1] for axis in points.T]) * 1.0
        )
        return Spline(degree=1).first_basis(ranks, ceil(_PROBE_SHARE * min(size, usual)))(ranks)
