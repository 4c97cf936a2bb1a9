"""The unpenalised fit on given terms, by their series or by Robinson's (1988) two steps."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from semipar.covariance.base import Classical
from semipar.covariance.equations import EstimatingEquations, FirstStep
from semipar.errors import IdentificationError, shown
from semipar.estimators.fit import Fit, JointCoefficients, Predictor, Squares
from semipar.estimators.penalised_curves import resmoothed
from semipar.estimators.probit import IndexStep
from semipar.estimators.screening import check_residuals
from semipar.inference.fitted_curve import CurveEstimate
from semipar.inference.partialling import Partialled, SmootherNuisance
from semipar.inference.presmooth import presmoothed
from semipar.inference.series_model import SeriesModel, SeriesRegression
from semipar.inference.smoothed import SmoothedCurve
from semipar.smoothers.base import Smoother
from semipar.smoothers.series import Series
from semipar.solvers.least_squares import CollinearError, Regression
from semipar.terms.layout import LINEAR, Layout

#: A bias of so many standard errors takes two points off an interval's coverage.
_TELLING_BIAS = 0.4
#: With so many rows for each function, a rich basis costs the coefficients nothing. With so few,
#: the other curves' bases cost a curve's tests much of their power.
_NEGLIGIBLE, _CROWDED = 100, 5
_FROM_RICH = " (it would bias the coefficients, which come from a rich spline)"


def refit(
    regression: SeriesRegression,
    smoother: Smoother,
    step: IndexStep | None = None,
    keys: Collection[str] | None = None,
) -> Fit:
    """The fit on a regression's terms; ``step`` made the index of a selection-bias curve.

    ``keys`` are the curves that will be read from it; by default all.
    """
    check_residuals(regression)
    smooths = regression.sample.smooths
    keys = [
        key
        for key in regression.layout.curves
        if (keys is None or key in keys) and smooths[key].is_penalised
    ]
    if smoother.is_penalised:
        return _presmoothed_and_resmoothed(regression, smoother, step, keys)
    fit = _by_series(regression, smoother, step)
    if not isinstance(smoother, Series):
        fit = _by_smoother(fit, smoother, step.carried_into(regression) if step else None)
    if smoother.is_fixed or len(keys) != 1 or len(smooths[keys[0]].variables) > 1:
        return fit
    if len(fit.layout.support):
        rich = _by_series(presmoothed(regression, keys), smoother, step)
        if _is_biased(fit, rich):
            return replace(fit, coefficients=rich.coefficients, smoother=fit.smoother + _FROM_RICH)
    return fit


def _presmoothed_and_resmoothed(
    lean: SeriesRegression, smoother: Smoother, step: IndexStep | None, keys: list[str]
) -> Fit:
    """Default curves. Coefficients and tests are those of lean splines, where that is safe.

    Rich bases that take many of the rows cost the one precision, and the other power.
    """
    rich = presmoothed(lean, keys)
    unpenalised = _by_series(rich, smoother, step)
    fit = unpenalised if lean.sample.for_coefficients else resmoothed(unpenalised, rich, keys)
    slopes = len(rich.layout.support)
    rows_each = fit.df_resid / max(rich.layout.size - slopes, 1)
    if rich is lean or rows_each > (_NEGLIGIBLE if slopes else _CROWDED):
        return fit
    precise = _by_series(lean, smoother, step, with_errors=not lean.sample.for_coefficients)
    if slopes and _is_biased(precise, unpenalised):
        return fit
    fit = replace(fit, coefficients=precise.coefficients)
    if len(keys) == 1 or rows_each > _CROWDED or any(c.series.rough for c in fit.curves.values()):
        return fit
    curves = {key: replace(c, series=precise.curves[key].series) for key, c in fit.curves.items()}
    return replace(fit, curves=curves)


def _by_series(
    regression: SeriesRegression,
    smoother: Smoother,
    step: IndexStep | None,
    with_errors: bool = True,
) -> Fit:
    equations = regression.equations(step.carried_into(regression) if step else None)
    model = regression.model(
        equations if with_errors else replace(equations, covariance=Classical())
    )
    squares = Squares.of(regression.regression, regression.regression.residual_squares)
    return Fit.of_series(regression.sample, model, regression.resid, smoother.name, None, squares)


def _is_biased(fit: Fit, rich: Fit) -> bool:
    """Whether a fit's coefficients lie too far from those beside rich splines.

    A few functions, or one bandwidth, cannot follow a very skewed or a seasonal index.
    """
    theirs = rich.joint.estimates.block(LINEAR)
    # Without bias, the two differ by the noise that the spline's further columns take.
    chance = np.sqrt(
        (rich.layout.size - len(theirs.coef)) / rich.df_resid * 2 * np.log(20 * len(theirs.coef))
    )
    gaps = np.abs(fit.predictor.slopes - theirs.coef)
    return bool((gaps > max(chance, _TELLING_BIAS) * theirs.se).any())


def robinson(left: Partialled, smoother: Smoother) -> EstimatingEquations:
    """The regression of what a smoother leaves of the outcome on what it leaves of the columns."""
    sample, df = left.sample, max(left.df.sum() / max(len(left.df), 1), 0.0)
    try:
        columns = (left.columns * left.spread[:, None] / sample.root_weights).T
        regression = Regression([columns], left.response / sample.root_weights, sample.weights)
    except CollinearError as error:
        raise IdentificationError(
            f"The smoother ({smoother.name}) leaves nothing of "
            f"{shown(sample.linear.names[error.dependent[0] - 1])} that the other terms do not "
            "explain. Remove the term, or smooth more."
        ) from None
    if regression.df_resid - df < 1:
        raise IdentificationError(
            f"The smoother ({smoother.name}) uses up all {sample.size} rows. Smooth more."
        )
    equations = EstimatingEquations.of_regression(regression, sample.covariance, df)
    return replace(equations, blocks=Layout({}, np.arange(len(left.df))).blocks)


def _by_smoother(series: Fit, smoother: Smoother, first_step: FirstStep | None) -> Fit:
    sample, support = series.sample, series.layout.support
    ((key, smooth),) = sample.smooths.items()
    # As focus terms, none can be left out without an error.
    linear = replace(sample.linear.subset(support), focus=np.ones(len(support), dtype=bool))
    left = Partialled.of(replace(sample, linear=linear), SmootherNuisance(sample, smoother))
    estimates = robinson(left, smoother).after(first_step).estimates()
    slopes = estimates.block(LINEAR).coef
    target = sample.response - sample.linear.matrix[:, support] @ slopes
    projection = smoother.fit_curve(smooth.index, target, sample.weights)
    edf = float(projection.edf[0] - 1) if projection.edf[0] else np.nan
    estimate = CurveEstimate(smooth, projection.predict, edf, projection.tuning[0]).shaped(
        sample.weights
    )
    beyond_intercept = estimates.take(slice(estimates.blocks[LINEAR].start, None))
    assert isinstance(series.joint, SeriesModel)
    parts = sample, series.joint, smoother, projection, support, beyond_intercept, first_step
    curve = SmoothedCurve(estimate, series.curves[key].series, *parts)
    predictor = Predictor(estimate.mean, {key: estimate}, support, slopes)
    # A learner's fitted values are out of fold, unlike its predictions.
    resid = (
        sample.response - predictor(sample.inputs)
        if smooth.shape
        else target - projection.fitted[:, 0]
    )
    # Smoothing blurs a cluster's own dummy, but its error is as unknown as in the series fit.
    root = estimates.root.copy()
    root[estimates.blocks[LINEAR]][np.isnan(series.joint.estimates.block(LINEAR).se)] = np.nan
    coefficients = JointCoefficients.of(sample, support, replace(estimates, root=root))
    return Fit(
        sample, predictor, resid, curve, series.names, coefficients, {key: curve}, smoother.name
    )
