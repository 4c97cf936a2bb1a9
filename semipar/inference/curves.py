"""Intervals, bands and tests for a curve that is linear in estimated coefficients."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import combinations_with_replacement
from math import ceil

import numpy as np
from scipy import special

from semipar.arrays import Array, ratio, row_norms
from semipar.covariance.estimates import Estimates, Test, critical_value
from semipar.passes import row_wise
from semipar.smoothers.bases import Expansion, thinned
from semipar.smoothers.series import Spline
from semipar.solvers.least_squares import orthonormal_rows
from semipar.terms.smooth import SeriesTerm

#: From a curve and some points, to the weights on its coefficients of a quantity at each.
Weights = Callable[["SeriesCurve", Array], Array]

#: The degree of the polynomial that each hypothesis allows.
NULLS = {"zero": -1, "constant": 0, "linear": 1, "quadratic": 2}
_BAND_DRAWS = 10_000
_LANDMARKS = 1000
_FEW_DF = 6
#: Probes for each function of the usual basis: with more, robust tests reject too often.
_PROBE_SHARE, _SECOND_TEST = 0.7, 10


@dataclass(frozen=True, eq=False)
class SeriesCurve:
    """A basis times estimated coefficients, centred to mean zero over the sample."""

    term: SeriesTerm
    estimates: Estimates
    #: The degrees of freedom and tuning, where they are not just the size of the basis.
    edf: float | None = None
    tuning: str | None = None
    #: A spline fit of the same curve, which tells on how many rows each point rests.
    companion: SeriesCurve | None = None
    #: From these coefficients to those at the centre of the intervals.
    shift: Array | None = None
    #: A root of the coefficients' covariance if errors were alike.
    model_root: Array | None = None
    #: Whether the curve turns too often for the usual test to see.
    rough: bool = False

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
            return self.term.smooth.distributions[0].landmarks(_LANDMARKS)[:, None]
        return self.index[thinned(np.lexsort(self.index.T), _LANDMARKS)]

    def values(self, index: Array) -> Array:
        """The weights on the coefficients that give the curve at some points."""
        return self.term.centred(index)

    def interval(self, index: Array, alpha: float, weights: Weights = values) -> tuple[Array, ...]:
        """The standard error of a quantity at some points, and its interval less the estimate."""
        se, df = self._spread(index, weights)
        if self.model_root is not None and len(index):
            # A robust error from two or three rows is mostly noise; the model's bounds it below.
            least = row_wise(lambda part: row_norms(weights(self, part) @ self.model_root), index)
            se = se + np.clip(2 - df * self.estimates.df_share / _FEW_DF, 0, 1) * np.maximum(
                least - se, 0
            )
            df = np.maximum(df, min(_FEW_DF, np.min(self.estimates.max_df)))
        source = self.companion or self
        df = df if source is self else source._spread(index, weights)[1]
        # A point of a curve rests on few rows, so skewed errors matter. This is the term that they
        # add to the Edgeworth expansion of a two-sided t interval (Hall 1988).
        skewness = source.estimates.skewness
        normal = critical_value(alpha, np.inf)
        extra = skewness**2 * normal * max(normal**4 + 2 * normal**2 - 3, 0) / 18
        critical = critical_value(alpha, df)
        half, centre = se * (critical + np.minimum(extra / df, critical / 2)), np.zeros(len(index))
        if self.shift is not None and len(index):
            centre = row_wise(lambda part: weights(self, part) @ self.shift, index)
        return se, np.minimum(centre - half, 0), np.maximum(centre + half, 0)

    def _spread(self, index: Array, weights: Weights) -> tuple[Array, Array]:
        return self.estimates.errors_at(lambda part: weights(self, index[part]), len(index))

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

    @property
    def probe_count(self) -> int:
        """The usual number of test functions."""
        return ceil(_PROBE_SHARE * min(self.term.size, self.term.smooth.usual_size))

    def test(self, null: str | Array) -> Test:
        """Test the curve's inner products with some test functions that the null makes zero.

        ``null`` is one of ``NULLS``, or the columns that span it beside a constant, at the
        landmarks. The outcome must not choose how many functions, or tests over-reject. Few
        clusters may; and a rough curve gets a second test, with many, at a tenth of the level.
        """
        size, usual = self.term.size, self.term.smooth.usual_size
        least = len(self._null(null)) + 1
        whole = len(self._at_landmarks[1]) - 1 <= (usual if self.estimates.influence is None else 3)
        count = None if whole else max(self.probe_count, least * (least > 3))
        test = self._test(null, count)
        for fewer in range(count or size, 1, -1):
            if not np.isnan(test.pvalue):
                break
            test = self._test(null, fewer - 1)
        second = self._test(null, ceil(_PROBE_SHARE * size)) if self.rough else test
        if second.pvalue * _SECOND_TEST < test.pvalue:
            return replace(second, pvalue=second.pvalue * _SECOND_TEST)
        return test

    def contrasts(self, null: str | Array, count: int | None) -> Array:
        """The weights on the coefficients, for so many test functions or for the basis' own."""
        points, (values, span), spanned = self.landmarks, self._at_landmarks, self._null(null)
        own = values if count is None else self._probes(points, count)
        probes = orthonormal_rows(np.vstack([np.ones(len(points)), own.T]))
        if len(spanned):  # Keep the probes that every curve of the null is orthogonal to.
            probes = np.linalg.svd(probes @ spanned.T)[0][:, len(spanned) :].T @ probes
        # Where the rows crowd on few values, there are more probes than the basis can answer.
        turn, cosines, _ = np.linalg.svd(probes @ span.T, full_matrices=False)
        return turn[:, cosines > 0.01].T @ probes @ values

    def _test(self, null: str | Array, count: int | None) -> Test:
        if not len(contrasts := self.contrasts(null, count)):
            return Test.unavailable(0)
        return self.estimates.combine(contrasts).cautiously(partial(Estimates.test, exact=False))

    def _null(self, null: str | Array) -> Array:
        """Orthonormal rows that span the null's curves at the landmarks."""
        centred, constant = (
            (self.landmarks - self.landmarks.mean(axis=0)).T,
            np.ones(len(self.landmarks)),
        )
        if not isinstance(null, str):
            return orthonormal_rows(np.vstack([constant, (null - null.mean(axis=0)).T]))
        powers = (combinations_with_replacement(centred, power) for power in range(NULLS[null] + 1))
        rows = [reduce(np.multiply, factors, constant) for own in powers for factors in own]
        return orthonormal_rows(np.reshape(rows, (-1, len(constant))))

    @cached_property
    def _at_landmarks(self) -> tuple[Array, Array]:
        """For all tests: the basis there, and orthonormal rows that span it and a constant."""
        values = self.term.basis.dense(self.landmarks)
        return values, orthonormal_rows(np.vstack([np.ones(len(values)), values.T]))

    def _probes(self, points: Array, count: int) -> Array:
        """Bounded functions, so that none rests on one outlying row, whose error the fit hides."""
        ranks = (
            np.column_stack([np.unique(axis, return_inverse=True)[1] for axis in points.T]) * 1.0
        )
        return Spline(degree=1).first_basis(ranks, count)(ranks)
