"""Zhu's partially linear estimator: project on the index, fit the slopes, then fit the curve."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from semipar.arrays import NO_POSITIONS, Array, row_norms
from semipar.covariance.equations import EstimatingEquations, FirstStep, Scores
from semipar.errors import IdentificationError, SemiparError
from semipar.estimators.fit import CurveEstimate, Fit, Known, Surface
from semipar.estimators.probit import IndexStep
from semipar.estimators.screening import check_residuals, full_regression, screen, screen_wide
from semipar.inference.double_selection import DoubleSelection, Projected
from semipar.inference.series_model import Layout, SeriesRegression, first_basis
from semipar.inference.smoothed import SmoothedCurve
from semipar.penalty.rules import LassoFit, LassoStep, Penalty
from semipar.sample import Sample
from semipar.smoothers.base import Smoother
from semipar.smoothers.bases import Basis
from semipar.smoothers.series import Series, Spline
from semipar.solvers.least_squares import COLLINEAR, CollinearError, Regression


def fit_plm(
    sample: Sample,
    smoother: Smoother,
    penalty: Penalty,
    index_step: IndexStep | None = None,
) -> Fit:
    """Fit by least squares, or by the Lasso and its refit. ``index_step`` made the last index."""
    check_smoother(sample, smoother)
    sample, series = screen(sample), series_for(smoother)
    bases: Mapping[int, Basis] = {s.place: first_basis(s, series) for s in sample.smooths}
    if penalty == "auto":
        penalty = _automatic(sample, sum(basis.size for basis in bases.values()))
    if penalty is None or sample.linear.unpenalised.all():
        everything = full_regression(sample, bases).grown(series)
        fit = refitted(everything, smoother, index_step)
        return replace(fit, linear_products=everything.regression.last_products)

    sample = screen_wide(sample, bases)
    bases = {place: bases[place] for place in sample.indexes}
    projected = project(sample, smoother, bases)
    plugin, chosen = _lasso_step(sample, projected).fit("plugin"), None
    if smoother is series:
        chosen = _on(sample, bases, _support(sample, plugin))
        if (grown := chosen.grown(series).layout.bases) != bases:
            bases, projected = grown, project(sample, smoother, grown)
            plugin, chosen = _lasso_step(sample, projected).fit("plugin"), None
    support = _support(sample, plugin)
    absorbed = np.flatnonzero(projected.spread == 0).tolist()
    if absorbed:
        linear = sample.linear.leave_out(dict.fromkeys(absorbed, "is absorbed by the curve"))
        return fit_plm(replace(sample, linear=linear), smoother, penalty, index_step)
    lasso = plugin if penalty == "plugin" else _lasso_step(sample, projected).fit(penalty)
    if chosen is None or lasso is not plugin:
        chosen = _on(sample, bases, _support(sample, lasso))
    fit = refitted(chosen, smoother, index_step)
    # Inference always uses the plug-in support: rules that aim at prediction select noise.
    in_index = np.isin(sample.linear.names, index_step.probit.names if index_step else ())
    inference = DoubleSelection(sample, projected, support, series, bases, in_index)
    with_controls = partial(refit_for_curve, inference.regression, smoother, index_step)
    return replace(fit, lasso=lasso, coefficients=inference, with_controls=with_controls)


def refit_for_curve(
    regression: Callable[[int], SeriesRegression],
    smoother: Smoother,
    index_step: IndexStep | None,
    place: int,
) -> Fit:
    """The unpenalised fit on the controls that were selected for one curve."""
    return refitted(regression(place), smoother, index_step)


def _automatic(sample: Sample, curve_columns: int) -> Penalty:
    """No penalty while the model is small beside the sample.

    Fixed effects are not sparse, so they are never penalised: they only use up rows.
    """
    linear, fixed = sample.linear, int(sample.linear.fixed_effects.sum())
    if (
        linear.count - fixed <= 5
        or linear.count - fixed + curve_columns <= (sample.size - fixed) / 2
    ):
        return None
    return "plugin"


def series_for(smoother: Smoother) -> Series:
    """The smoother if it is a series; else the spline that screens and tests for it."""
    return smoother if isinstance(smoother, Series) else Spline()


def check_smoother(sample: Sample, smoother: Smoother) -> None:
    """Refuse options that the smoother cannot honour."""
    if not sample.smooths and smoother != Spline():
        raise SemiparError("The formula has no s() or select() for the smoother to work on.")
    for smooth in sample.smooths:
        if smooth.index.shape[1] > smoother.max_variables:
            raise SemiparError(
                f"{smooth.label} has {smooth.index.shape[1]} variables, and the smoother "
                f"({smoother.name}) takes at most {smoother.max_variables}. The spline, kernel and "
                "kernel-ridge smoothers take 3, and a scikit-learn regressor more."
            )
        if not isinstance(smoother, Series) and (smooth.df or len(sample.smooths) > 1):
            raise SemiparError(
                f"df= and models with several curves need a series smoother, not {smoother.name}. "
                'Use smoother="spline".'
            )


def project(sample: Sample, smoother: Smoother, bases: Mapping[int, Basis]) -> Projected:
    """Step one: the outcome and the columns, less their regressions on the index."""
    rows, absorbed = np.vstack([sample.response, sample.linear.matrix.T]), 0.0
    if sample.linear.intercept:
        rows -= rows.mean(axis=1, keepdims=True)
    before = row_norms(rows)
    if not isinstance(smoother, Series):
        projection = smoother.fit(sample.smooths[0].index, rows.T, sample.weights)
        rows, bases = rows - projection.fitted.T, {}
        absorbed = max(float(np.mean(projection.edf[1:] if len(rows) > 1 else 1.0)) - 1, 0.0)
    controls = _on(sample, bases, NO_POSITIONS).regression
    rows = controls.residualise(rows * sample.root_weights)
    lengths = row_norms(rows)
    spread = np.where(lengths > COLLINEAR * before, lengths, 0.0)[1:] / np.sqrt(sample.size)
    columns = rows[1:] / np.where(spread > 0, spread, np.inf)[:, None]
    return Projected(columns, spread, rows[0], controls.basis, absorbed)


def _support(sample: Sample, lasso: LassoFit) -> Array:
    return (lasso.coef != 0) | sample.linear.unpenalised


def _lasso_step(sample: Sample, projected: Projected) -> LassoStep:
    free, covariance = sample.linear.unpenalised, sample.covariance
    return LassoStep(projected.columns, projected.spread, projected.response, free, covariance)


def _on(sample: Sample, bases: Mapping[int, Basis], mask: Array) -> SeriesRegression:
    layout = Layout(bases, np.flatnonzero(mask), sample.linear.intercept)
    if layout.linear.stop >= sample.size - 1 and len(layout.support):
        raise IdentificationError(
            f"The Lasso keeps {len(layout.support):,} columns, which {sample.size:,} rows cannot "
            "refit. Use a larger penalty, or fewer focus terms."
        )
    return SeriesRegression.on_independent(sample, layout)


def refitted(fit: SeriesRegression, smoother: Smoother, index_step: IndexStep | None) -> Fit:
    """The unpenalised fit on a regression's terms, by the series itself or by another smoother."""
    check_residuals(fit)
    sample = fit.sample
    first_step = index_step.carried_into(fit) if index_step else None
    model = fit.model(first_step)
    smoothed = None
    if isinstance(smoother, Series):
        surface, known = Surface.of(sample, model), Known.of(model)
    else:
        surface, smoothed = _by_smoother(fit, smoother, first_step)
        # Smoothing blurs a cluster's own dummy, but its error is as unknown as in the spline fit.
        slopes = smoothed.slopes.take(slice(len(fit.layout.support)))
        unknown = np.isnan(model.estimates.take(fit.layout.linear).se)
        known = Known(replace(slopes, root=np.where(unknown[:, None], np.nan, slopes.root)))
    if any(smooth.shape for smooth in sample.smooths):
        resid = sample.response - surface(sample.linear.matrix, sample.indexes)
    elif smoothed:  # A learner's fitted values are out of fold, unlike its predictions.
        resid = sample.response - surface.linear_part(sample.linear.matrix)
        resid -= smoothed.projection.fitted[:, 0]
    else:
        resid = fit.resid
    return Fit(sample, surface, resid, model, known, smoothed, smoother=smoother.name)


def residual_regression(
    sample: Sample, smoother: Smoother, support: Array
) -> tuple[Regression, float]:
    """Robinson's regression on some columns, and the degrees of freedom that the smoother used."""
    projected = project(replace(sample, linear=sample.linear.subset(support)), smoother, {})
    columns = (projected.columns * projected.spread[:, None] / sample.root_weights).T
    try:
        regression = Regression([columns], projected.response / sample.root_weights, sample.weights)
    except CollinearError as error:
        name = sample.linear.names[support[error.dependent[0] - 1]]
        raise IdentificationError(
            f"The smoother ({smoother.name}) leaves nothing of {name!r} that the other terms do "
            "not explain. Remove the term, or smooth more."
        ) from None
    if regression.df_resid - projected.absorbed < 1:
        raise IdentificationError(
            f"The smoother ({smoother.name}) uses up all {sample.size} rows. Smooth more."
        )
    return regression, projected.absorbed


def _by_smoother(
    fit: SeriesRegression, smoother: Smoother, first_step: FirstStep | None
) -> tuple[Surface, SmoothedCurve]:
    sample, support = fit.sample, fit.layout.support
    smooth = sample.smooths[0]
    regression, absorbed = residual_regression(sample, smoother, support)
    estimates = (
        EstimatingEquations.of_regression(regression, sample.covariance, absorbed)
        .after(first_step)
        .estimates()
    )
    slopes = regression.coef[1:]
    target = sample.response - sample.linear.matrix[:, support] @ slopes
    projection = smoother.fit_curve(smooth.index, target, sample.weights)
    edf = float(projection.edf[0] - 1) if projection.edf[0] else np.nan
    curve = CurveEstimate.shaped(
        sample, smooth.place, projection.predict, edf, projection.tuning[0]
    )
    noise = sample.covariance.errors(Scores.of_regression(fit.regression))
    shift = None if first_step is None else (first_step.jacobian / sample.root_weights).T
    smoothed = SmoothedCurve(
        sample,
        smoother,
        projection,
        support,
        estimates.take(slice(1, None)),
        noise,
        shift,
    )
    return Surface(curve.mean, {smooth.place: curve}, support, slopes), smoothed
