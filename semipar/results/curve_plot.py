"""What a picture of a curve shows."""

from collections.abc import Callable

import numpy as np

from semipar.arrays import Array
from semipar.covariance.estimates import critical_value
from semipar.distribution import quantiles_of
from semipar.estimators.fit import Fit
from semipar.inference.fitted_curve import FittedCurve
from semipar.partitions.lazy import by_row, over_rows
from semipar.passes import at_hand, row_wise
from semipar.smoothers.base import Pool
from semipar.terms.smooth import Smooth

_BINS = 30
#: A curve's heights, and its bands by their names.
Picture = tuple[Array, dict[str, tuple[Array, ...]]]


def on_own_scale(curve: FittedCurve, points: Array, alpha: float) -> Picture:
    """The curve, with its simultaneous and its pointwise band."""
    values, inside = curve.estimate(points), curve.estimate.smooth.covers(points)
    levels = (
        {"simultaneous": curve.errors.band_alpha(alpha), "pointwise": alpha}
        if curve.has_errors
        else {}
    )
    return values, {
        kind: tuple(values + np.where(inside, curve.errors.interval(points, level)[1:], np.nan))
        for kind, level in levels.items()
    }


def on_outcome_scale(
    fit: Fit, smooth: Smooth, points: Array, alpha: float, weights: Array
) -> Picture:
    """The outcome's mean along one curve, with the rest of the index at its mean over its rows."""
    layout, sample, curve = fit.joint.layout, fit.sample, fit.curves[smooth.key].estimate
    shares, term = weights[smooth.rows] / weights[smooth.rows].sum(), layout.curves[smooth.key]
    columns = [shares @ block[smooth.rows] for block in layout.columns(sample.inputs)]
    rows = np.tile(np.concatenate([[1.0] * layout.intercept, *columns]), (len(points), 1))
    rows[:, layout.blocks[smooth.key]] += term.centred(points) - shares @ term.centred(smooth.index)
    index = shares @ (fit.index[smooth.rows] - by_row(curve, smooth.index)) + curve(points)
    se, df = fit.joint.estimates.errors_at(rows.__getitem__, len(rows))
    half, mean = (
        np.where(smooth.covers(points), critical_value(alpha, df) * se, np.nan),
        sample.family.mean,
    )
    return mean(index), {"pointwise": (mean(index - half), mean(index + half))}


def partial_residuals(
    fit: Fit, smooth: Smooth, curve: Callable[[Array], Array], binned: bool
) -> tuple[Array, Array]:
    """The residuals plus the curve, on its rows; or their means in bins of equally many rows."""
    index, values = smooth.index, smooth.own_values(fit.resid) + by_row(curve, smooth.index)
    if not binned:
        return at_hand(index[:, 0]), at_hand(values)
    codes = row_wise(
        quantiles_of(index[:, 0], np.arange(1, _BINS) / _BINS).searchsorted, index[:, 0]
    )
    weights = smooth.own_weights(fit.sample.weights)
    pool = over_rows(Pool.of_cells, index, values[:, None], weights, codes, _BINS).occupied
    return pool.index[:, 0], pool.means[:, 0]
