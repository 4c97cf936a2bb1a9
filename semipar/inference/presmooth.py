"""Presmoothing: least squares on bases so rich that they leave no smoothing bias."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from semipar.arrays import Array
from semipar.errors import IdentificationError
from semipar.inference.resmooth import Fits
from semipar.inference.series_model import SeriesRegression
from semipar.memory import TooLargeError
from semipar.passes import together
from semipar.sample import Sample
from semipar.smoothers.rich import RichBasis, Roughness
from semipar.smoothers.series import LARGEST_SERIES, Series, usual_size
from semipar.terms.layout import Layout
from semipar.terms.smooth import SeriesTerm, Smooth

#: One curve's basis leaves so many rows for each function, and all the curves' together so many.
_ROWS_PER_FUNCTION, _ROWS_FOR_ALL = 6, 3
#: A basis has 10 n^(1/5) functions, up to so many rows. On more it starts smaller, for speed,
#: but with room for a curve of the usual size, since growing costs another pass over the rows.
_RICHEST_AT, _ENOUGH = 5000, 30
#: The most functions for one variable, and those that a surface starts with.
_LARGEST, _SURFACE = 120, 100
#: An index gets a knot at every value if it has so many rows for each.
_ROWS_PER_VALUE = 20
#: While a fit uses more than the first share of its basis, that grows until it would be the second.
_CROWDED, _ROOMY = 0.6, 0.45
#: What each further function must gain within clusters, in error variances: Akaike's two.
_GAIN_WITHIN = 2
#: Fixed effects hold a number for each level and function, and so many at most.
_LEVEL_CELLS = 30_000_000
#: With more curves than this, their bases do not grow and their roughness only tilts, for speed.
MOST_ADAPTIVE = 8
#: With so many rows in all, and for each rich function, a fit on lean bases would serve nothing.
_TALL, _AMPLE = 20_000, 200


def rich_term(sample: Sample, term: SeriesTerm, most: float) -> SeriesTerm:
    """A curve on a rich basis, as far as the rows afford it, and no smaller than it was."""
    rows = sample.effective_rows(term.smooth)
    size = min(_wanted_size(term.smooth, rows), most)
    return _on_size(term.smooth, max(size, min(term.size, rows / _ROWS_FOR_ALL)))


def _wanted_size(smooth: Smooth, rows: float) -> float:
    if smooth.endogenous:  # Instruments identify few functions; more would only bias those.
        return 0.0
    size = 10 * min(len(smooth.index), _RICHEST_AT) ** 0.2
    if len(smooth.variables) > 1:
        size = _SURFACE
    elif len(smooth.index) > _RICHEST_AT:
        roomy = min(usual_size(int(rows)) / _CROWDED, _LARGEST)
        size = max(size * np.sqrt(_RICHEST_AT / len(smooth.index)), _ENOUGH, roomy)
    if smooth.distinct <= min(rows / _ROWS_PER_VALUE, _LARGEST):
        size = smooth.distinct
    return min(size, rows / _ROWS_PER_FUNCTION, smooth.richest)


def rich_at_once(
    sample: Sample, curves: Mapping[str, SeriesTerm], series: Series
) -> SeriesRegression | None:
    """On ample rows, the fit on all terms with rich curves; ``None`` if some need screening."""
    smooths = [term.smooth for term in curves.values()]
    if sample.size < _TALL or not all(s.is_penalised and len(s.variables) == 1 for s in smooths):
        return None
    most = _most_beside(sample.df_absorbed)
    tasks = (partial(rich_term, sample, term, most) for term in curves.values())
    rich = dict(zip(curves, together(sample.response, tasks), strict=True))
    layout = Layout(dict(rich), np.arange(sample.linear.count), sample.linear.intercept)
    if sample.free_rows - layout.size < _AMPLE * sum(term.size for term in rich.values()):
        return None
    try:
        regression = SeriesRegression(sample, layout)
    except IdentificationError, TooLargeError:
        return None
    keys = [key for key, term in rich.items() if term.size < LARGEST_SERIES]
    for key, term in regression.grown_curves(curves, series, keys).items():
        rich[key] = rich_term(sample, term, most) if term.size > rich[key].size else rich[key]
    return regression.with_curves(rich)


def _most_beside(effects: int) -> float:
    return max(_LEVEL_CELLS / max(effects, 1), _ENOUGH)


def presmoothed(regression: SeriesRegression, keys: Collection[str]) -> SeriesRegression:
    """The regression with rich bases for some of its curves."""
    sample, first = regression.sample, [regression.layout.curves[key] for key in keys]
    if not keys:
        return regression
    most = (regression.regression.df_resid + sum(t.size for t in first)) / _ROWS_FOR_ALL / len(keys)
    most = min(most, _most_beside(sample.df_absorbed))
    terms = [rich_term(sample, term, most) for term in first]
    pairs = zip(first, terms, strict=True)
    is_rich = all(isinstance(old.basis, RichBasis) and old.size >= new.size for old, new in pairs)
    found = regression if is_rich else _refitted(regression, terms)
    # A regressor can be a function of a discrete index, which only smoothness then tells apart.
    found = found or _refitted(
        regression, [rich_term(sample, t, min(most, t.smooth.distinct / 3)) for t in first]
    )
    found = found or _refitted(regression, [_on_size(term.smooth, term.size) for term in first])
    while found:
        regression = found
        grown = (_grown(regression, key, most) for key in keys if len(keys) <= MOST_ADAPTIVE)
        found = _refitted(regression, list(filter(None, grown)))
    for key in keys:
        regression = _beyond_clusters(regression, key, most)
    return regression


def roughness_of(term: SeriesTerm) -> Roughness:
    """The prior of a curve on a rich basis."""
    assert isinstance(term.basis, RichBasis)
    return term.basis.roughness


def whitening(regression: SeriesRegression, key: str) -> Array:
    """The map from a curve's coefficients to coordinates whose information is the identity."""
    loading = regression.regression.to_coef[regression.layout.blocks[key]]
    return np.linalg.inv(np.transpose(np.linalg.qr(loading.T, mode="r")))


def _on_size(smooth: Smooth, size: float) -> SeriesTerm:
    size = max(int(size), 2 + len(smooth.variables))
    return SeriesTerm(smooth, smooth.rich_basis(size))


def _grown(regression: SeriesRegression, key: str, most: float) -> SeriesTerm | None:
    """The curve on a larger basis, if an evenly penalised fit uses most of this one."""
    term, whiten = regression.layout.curves[key], whitening(regression, key)
    score = whiten @ regression.coef(key) / regression.regression.noise
    df = Fits(score, whiten, roughness_of(term), 1).df
    if df <= _CROWDED * term.size:
        return None
    most = min(most, regression.sample.effective_rows(term.smooth) / _ROWS_FOR_ALL)
    grown = _on_size(term.smooth, min(df / _ROOMY, most, _LARGEST * len(term.smooth.variables)))
    return grown if grown.size > 1.2 * term.size else None


def _beyond_clusters(regression: SeriesRegression, key: str, most: float) -> SeriesRegression:
    """The fit with a basis that few clusters do not limit, if the rows within them bear it out.

    A basis that only follows the clusters' own effects explains nothing within them.
    """
    sample, term = regression.sample, regression.layout.curves[key]
    rows = len(term.smooth.index)
    size = min(_wanted_size(term.smooth, rows), most, term.smooth.distinct / 2)
    if size <= 1.2 * term.size or sample.effective_rows(term.smooth) == rows:
        return regression
    larger = _refitted(regression, [_on_size(term.smooth, size)])
    if larger is None:
        return regression
    before, after = (sample.covariance.squares_within(fit.resid) for fit in (regression, larger))
    extra = larger.layout.size - regression.layout.size
    return larger if before > after * (1 + _GAIN_WITHIN * extra / sample.size) else regression


def _refitted(regression: SeriesRegression, terms: list[SeriesTerm]) -> SeriesRegression | None:
    curves = {**regression.layout.curves, **{term.smooth.key: term for term in terms}}
    if replace(regression.layout, curves=curves).size >= regression.sample.free_rows - 1:
        return None
    found = regression.with_curves(curves)
    return None if found is regression else found
