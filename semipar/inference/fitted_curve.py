"""A fitted curve: its estimate, what its intervals come from, and what its tests do."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from semipar.arrays import Array
from semipar.inference.curves import SeriesCurve
from semipar.smoothers.bases import Basis
from semipar.smoothers.shapes import impose_shape
from semipar.terms.smooth import Smooth


@dataclass(frozen=True, eq=False)
class CurveEstimate:
    """A curve, with any shape imposed, less its mean over the sample."""

    smooth: Smooth
    uncentred: Callable[[Array], Array]
    edf: float
    tuning: str
    mean: float = 0.0

    def shaped(self, weights: Array | None, basis: Basis | None = None) -> CurveEstimate:
        """Impose the term's shape, on a spline basis if there is one, and centre the curve."""
        smooth, function, edf, tuning = self.smooth, self.uncentred, self.edf, self.tuning
        if smooth.shape:
            values = function(smooth.index).ravel()
            function, dimension = impose_shape(
                smooth.index, values, smooth.own_weights(weights), smooth.shape, basis
            )
            edf, tuning = min(edf, dimension - 1.0), f"{tuning}; {' and '.join(smooth.shape)}"
        mean = float(function(smooth.index).mean()) if smooth.multiplier is None else 0.0
        return CurveEstimate(smooth, function, edf, tuning, mean)

    def smooth_part(self, index: Array) -> Array:
        """The curve without the lines across gaps, whose corners would spoil a slope."""
        return self.uncentred(index).ravel() - self.mean

    def __call__(self, index: Array) -> Array:
        """The curve at an index. Across a wide gap in the data it is a straight line."""
        values = self.smooth_part(index)
        for ends in self.smooth.gaps:
            inside = (index[:, 0] > ends[0]) & (index[:, 0] < ends[1])
            at_ends = self.smooth_part(ends[:, None])
            values[inside] = np.interp(index[inside, 0], ends, at_ends)
        return values


@dataclass(frozen=True, eq=False)
class FittedCurve:
    """A curve whose intervals are those of a series."""

    estimate: CurveEstimate
    #: The unpenalised series fit without a shape, which the tests use.
    series: SeriesCurve

    @property
    def has_errors(self) -> bool:
        """Whether intervals for its points can be justified."""
        return True

    @property
    def has_slopes(self) -> bool:
        """The same for its slopes."""
        return True

    @property
    def errors(self) -> SeriesCurve:
        """The curve whose covariance describes the estimate."""
        return self.series


def estimate_of(curve: SeriesCurve, weights: Array | None) -> CurveEstimate:
    """The estimate that goes with a series curve."""
    term = curve.term
    edf, tuning = curve.edf or float(term.size), curve.tuning or f"{term.size} df"
    estimate = CurveEstimate(term.smooth, curve.function, edf, tuning)
    return estimate.shaped(weights, term.basis) if term.smooth.shape else estimate
