"""The default curves: presmooth by least squares on rich bases, and then resmooth."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from semipar.arrays import Array, row_norms
from semipar.covariance.estimates import Estimates
from semipar.estimators.fit import Fit
from semipar.inference.curves import SeriesCurve
from semipar.inference.fitted_curve import FittedCurve, estimate_of
from semipar.inference.resmooth import Fits
from semipar.inference.series_model import SeriesRegression
from semipar.sample import Sample
from semipar.smoothers.rich import RichBasis, Roughness, rich_basis
from semipar.solvers.least_squares import CollinearError
from semipar.terms.layout import Layout
from semipar.terms.linear import INTERCEPT
from semipar.terms.smooth import SeriesTerm, Smooth

#: One curve's basis leaves so many rows for each function, and all the curves' together so many.
_ROWS_PER_FUNCTION, _ROWS_FOR_ALL = 6, 3
#: A basis has 10 n^(1/5) functions, up to so many rows. On more it starts smaller, for speed.
_RICHEST_AT, _ENOUGH = 5000, 30
#: The most functions for one variable, and those that a surface starts with.
_LARGEST, _SURFACE = 120, 100
#: An index gets a knot at every value if it has so many rows for each.
_ROWS_PER_VALUE = 20
#: A basis doubles while the fit uses more than this share of it.
_CROWDED = 0.6
#: So many of the smoothest directions tell what the rows are worth under the fit's covariance.
_SMOOTHEST = 4
#: With more curves, their roughness only tilts, which is ten times as fast.
_MOST_ADAPTIVE, _TILTS = 8, 5


def rich_term(sample: Sample, term: SeriesTerm, most: float) -> SeriesTerm:
    """A curve on a basis so rich that it leaves no smoothing bias, as far as the rows afford."""
    smooth, rows = term.smooth, sample.size
    worth = min(sample.covariance.effective_rows(values) for values in smooth.index.T)
    size = 10 * rows**0.2 if rows <= _RICHEST_AT else max(55 * np.sqrt(_RICHEST_AT / rows), _ENOUGH)
    size = _SURFACE if len(smooth.variables) > 1 else size
    if smooth.distinct <= min(worth / _ROWS_PER_VALUE, _LARGEST):
        size = smooth.distinct
    return _on_size(smooth, max(int(min(size, worth / _ROWS_PER_FUNCTION, most)), term.size))


def presmoothed(regression: SeriesRegression, keys: Collection[str]) -> SeriesRegression:
    """The regression with rich bases for some of its curves."""
    sample, curves = regression.sample, regression.layout.curves
    if not keys:
        return regression
    most = (
        (regression.regression.df_resid + sum(curves[key].size for key in keys))
        / _ROWS_FOR_ALL
        / len(keys)
    )
    terms = {key: rich_term(sample, curves[key], most) for key in keys}
    # A regressor can be a function of a discrete index, which only smoothness then tells apart.
    lean = {
        key: _on_size(
            term.smooth, max(min(terms[key].size // 2, term.smooth.distinct // 3), term.size)
        )
        for key, term in curves.items()
        if key in keys
    }
    least = {key: _on_size(curves[key].smooth, curves[key].size) for key in keys}
    found = (
        _refitted(regression, terms) or _refitted(regression, lean) or _refitted(regression, least)
    )
    while found:
        regression, larger = found, {}
        for key in keys if len(keys) <= _MOST_ADAPTIVE else ():
            term = regression.layout.curves[key]
            worth = min(sample.covariance.effective_rows(values) for values in term.smooth.index.T)
            size = int(
                min(
                    2 * term.size,
                    most,
                    _LARGEST * len(term.smooth.variables),
                    worth / _ROWS_FOR_ALL,
                )
            )
            if (
                size > 1.2 * term.size
                and _is_crowded(regression, key)
                and (grown := _on_size(term.smooth, size)).size > term.size
            ):
                larger[key] = grown
        found = _refitted(regression, larger) if larger else None
    return regression


def _on_size(smooth: Smooth, size: int) -> SeriesTerm:
    return SeriesTerm(
        smooth, rich_basis(smooth.index, max(size, 2 + len(smooth.variables)), smooth.period)
    )


def _refitted(
    regression: SeriesRegression, terms: Mapping[str, SeriesTerm]
) -> SeriesRegression | None:
    layout = replace(regression.layout, curves={**regression.layout.curves, **terms})
    if layout.size >= regression.sample.size - 1:
        return None
    try:
        return SeriesRegression(regression.sample, layout, regression.regression.last_products)
    except CollinearError:
        return None


def _is_crowded(regression: SeriesRegression, key: str) -> bool:
    whiten = _whitening(regression.regression.to_coef[regression.layout.blocks[key]])
    score = whiten @ regression.coef(key) / _noise(regression)
    return Fits(score, whiten, _roughness(regression.layout.curves[key]), 1).df > _CROWDED * len(
        score
    )


def _noise(regression: SeriesRegression) -> float:
    return (
        float(np.sqrt(regression.regression.residual_squares / regression.regression.df_resid))
        + 1e-300
    )


def _roughness(term: SeriesTerm) -> Roughness:
    assert isinstance(term.basis, RichBasis)
    return term.basis.roughness


def _whitening(loading: Array) -> Array:
    """The map to coordinates of unit variance, for estimates that are ``loading`` times noise."""
    return np.linalg.inv(np.linalg.qr(loading.T, mode="r").T)


@dataclass(frozen=True, eq=False)
class ResmoothedCurve(FittedCurve):
    """A penalised curve, whose intervals are round a lighter fit."""

    lighter: SeriesCurve

    @property
    def errors(self) -> SeriesCurve:
        """The lighter fit."""
        return self.lighter


@dataclass(frozen=True, eq=False)
class ResmoothedModel:
    """The joint uncertainty of a fit with resmoothed curves, for predictions."""

    layout: Layout
    presmoothed: Estimates
    #: For each such curve: the lighter fit's weights on those estimates, and a root of the rest.
    curves: Mapping[str, tuple[Array, Array]]

    @cached_property
    def estimates(self) -> Estimates:
        """The coefficients; each curve keeps its mean, and so moves the intercept."""
        count, level = len(self.presmoothed.coef), self.layout.blocks[INTERCEPT]
        weights, roots = np.eye(count), []
        for key, (own, rest) in self.curves.items():
            block, centre = self.layout.blocks[key], self.layout.curves[key].centre
            weights[level] += centre @ (weights[block] - own)
            weights[block], root = own, np.zeros((count, rest.shape[1]))
            root[block], root[level] = rest, -centre @ rest
            roots.append(root)
        found = self.presmoothed.combine(weights).with_pooled_noise()
        return replace(found, root=np.hstack([found.root, *roots]))


def resmoothed(fit: Fit, regression: SeriesRegression, wanted: Collection[str]) -> Fit:
    """The fit with some of its rich curves resmoothed, each beside the others lightly penalised."""
    layout, joint, sample = fit.joint.layout, fit.joint.estimates, fit.sample
    keys = [
        key
        for key, term in layout.curves.items()
        if isinstance(term.basis, RichBasis) and term.smooth.df is None
    ]
    if not keys:
        return fit
    to_coef, identity = regression.regression.to_coef, np.eye(len(joint.coef))
    whitening = {key: _whitening(to_coef[layout.blocks[key]]) for key in keys}
    coordinates = np.vstack([whitening[key] @ identity[layout.blocks[key]] for key in keys])
    parts = dict(
        zip(
            keys,
            np.split(
                np.arange(len(coordinates)), np.cumsum([len(w) for w in whitening.values()])[:-1]
            ),
            strict=True,
        )
    )
    noise, rows, penalties = {}, {}, {}
    for key in keys:
        own, roughness = coordinates[parts[key]], _roughness(layout.curves[key])
        # Clusters, weights and unequal errors count for what they do to the smoothest directions.
        even = Fits(own @ joint.coef / _noise(regression), whitening[key], roughness, 1)
        smoothest = np.hstack([even.free, even.directions[0][:, ::-1]])[:, :_SMOOTHEST]
        noise[key] = float(np.sqrt(np.mean(row_norms(smoothest.T @ own @ joint.root) ** 2)))
        rows[key] = sample.size / max(noise[key] / _noise(regression), 1) ** 2
        if len(keys) > 1:
            penalties[key] = Fits(
                own @ joint.coef / noise[key], whitening[key], roughness, 1
            ).light_penalty(rows[key])
    if penalties:
        loading = coordinates[:, : layout.size] @ to_coef
        correlation = loading @ loading.T
        shrink = np.linalg.inv(np.eye(len(loading)) + correlation @ block_diag(*penalties.values()))

    curves, uncertainty = dict(fit.curves), {}
    for key in (key for key in keys if key in wanted):
        own, whiten, term = coordinates[parts[key]], whitening[key], layout.curves[key]
        if penalties:  # The information and the score beside the others' penalties, less its own.
            precision = np.linalg.inv(shrink[parts[key]] @ correlation[:, parts[key]])
            root = np.linalg.cholesky((precision + precision.T) / 2 - penalties[key]).T
            own, whiten = (
                np.linalg.solve(root.T, precision @ shrink[parts[key]]) @ coordinates,
                root @ whiten,
            )
        profiles = None if len(wanted) <= _MOST_ADAPTIVE else _TILTS
        found = Fits(own @ joint.coef / noise[key], whiten, _roughness(term), profiles).smoothing(
            rows[key]
        )
        to_basis = np.linalg.inv(whiten)
        weights, spread = to_basis @ found.lighter @ own, to_basis @ found.spread * noise[key]
        lighter = joint.combine(weights).with_pooled_noise()
        coef, edf = to_basis @ found.estimate @ (own @ joint.coef), float(np.trace(found.estimate))
        errors = replace(lighter, coef=coef, root=np.hstack([lighter.root, spread]))
        curve = SeriesCurve(
            term,
            errors,
            edf,
            f"penalised to {edf:.1f} of {term.size} df",
            shift=lighter.coef - coef,
            model_root=to_basis @ found.lighter * noise[key],
        )
        series = replace(curves[key].series, rough=edf > term.smooth.usual_size)
        curves[key] = ResmoothedCurve(estimate_of(curve, sample.weights), series, curve)
        uncertainty[key] = weights, np.column_stack([spread, lighter.coef - coef])
    level = fit.predictor.level + sum(
        curves[k].estimate.mean - fit.curves[k].estimate.mean for k in uncertainty
    )
    predictor = replace(
        fit.predictor, level=level, curves={key: curve.estimate for key, curve in curves.items()}
    )
    resid = fit.resid + sum(
        regression.values[key] @ (regression.coef(key) - curves[key].errors.estimates.coef)
        - layout.curves[key].centre @ (regression.coef(key) - curves[key].errors.estimates.coef)
        for key in uncertainty
    )
    if any(smooth.shape for smooth in sample.smooths.values()):
        resid = sample.response - predictor(sample.inputs)
    return replace(
        fit,
        predictor=predictor,
        resid=resid,
        curves=curves,
        joint=ResmoothedModel(layout, joint, uncertainty),
    )
