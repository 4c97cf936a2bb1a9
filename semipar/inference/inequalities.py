"""Questions that many inequalities answer together: a curve's shape, and where it is highest."""

from itertools import combinations

import numpy as np
from scipy import special

from semipar.arrays import Array, ratio, row_norms
from semipar.covariance.estimates import Estimates, Test, critical_value
from semipar.inference.curves import SeriesCurve
from semipar.smoothers.bases import thinned

_BINS, _DRAWS, _DRAWS_FOR_PEAK = 8, 20_000, 2000


def shape_test(curve: SeriesCurve, shape: str) -> Test:
    """The largest t against a shape, among the means of any two, or three, stretches of the curve.

    Its p-value is for a curve on the edge of the shape everywhere, so it is conservative.
    """
    points = curve.landmarks
    edges = np.unique(thinned(points[:, 0], _BINS + 1))[:-1]
    members = np.searchsorted(edges, points[:, 0], "right") - 1 == np.arange(len(edges))[:, None]
    shares = members / members.sum(axis=1, keepdims=True)
    means, at = shares @ curve.values(points), shares @ points[:, 0]
    steps = {
        (a, b): (means[b] - means[a]) / (at[b] - at[a]) for a, b in combinations(range(len(at)), 2)
    }
    rows = list(steps.values())
    if shape in ("convex", "concave"):
        rows = [steps[b, c] - steps[a, b] for a, b, c in combinations(range(len(at)), 3)]
    rows = [row for row in rows if row_norms(row) * np.ptp(at) > 1e-8]
    if not rows:
        return Test.unavailable(0)
    sign = -1 if shape in ("increasing", "convex") else 1
    return curve.estimates.combine(sign * np.array(rows)).cautiously(_none_positive)


def _none_positive(found: Estimates) -> Test:
    count = len(found.coef)
    if not (found.se > 0).all():
        return Test.unavailable(count)
    # Each t becomes the normal value with the same tail, so that few rows or clusters count.
    normal = -np.sign(found.coef) * special.ndtri((found.pvalues / 2).clip(1e-300))
    # Skewed errors thicken one tail, by at most the first term of its Edgeworth expansion.
    skew = abs(found.skewness) * (2 * normal.clip(0, 3) ** 2 + 1) / (6 * np.sqrt(found.df))
    largest = np.max(normal - skew)
    draws = _draws(found.root / found.se[:, None], _DRAWS).max(axis=0)
    simulated, bound = (1 + np.sum(draws >= largest)) / (1 + _DRAWS), count * special.ndtr(-largest)
    return Test(float(largest), float(min(simulated, bound)), count)


def may_be_highest(curve: SeriesCurve, points: Array, alpha: float) -> Array:
    """A mask of the points that no other is significantly above (Hsu 1984)."""
    rows, shift = curve.values(points), 0.0 if curve.shift is None else curve.shift
    heights, root = rows @ (curve.estimates.coef + shift), rows @ curve.estimates.root
    se = _apart(root)
    least = se if curve.model_root is None else np.maximum(se, _apart(rows @ curve.model_root))
    df = np.median(curve.estimates.errors_at(rows.__getitem__, len(rows))[1])
    draws, inflation = (
        _draws(root, _DRAWS_FOR_PEAK),
        critical_value(alpha, df) / critical_value(alpha, np.inf),
    )
    critical = [
        np.quantile(ratio(draws - own, apart[:, None]).max(axis=0), 1 - alpha)
        for own, apart in zip(draws, se, strict=True)
    ]
    return ratio(heights - heights[:, None], least).max(axis=1) <= inflation * np.array(critical)


def _apart(root: Array) -> Array:
    """The standard errors of all differences."""
    return np.array([row_norms(root - row) for row in root])


def _draws(root: Array, count: int) -> Array:
    """Fixed normal draws. The symmetric root makes them the same in every row order."""
    vectors, spreads, _ = np.linalg.svd(root, full_matrices=False)
    return (
        vectors * spreads @ vectors.T @ np.random.default_rng(0).standard_normal((len(root), count))
    )
