"""Zhu's partially linear estimator: project on the index, fit the slopes, then fit the curve."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from semipar.controls.columns import DoubleSelection
from semipar.errors import IdentificationError, SemiparError
from semipar.estimators.fit import Fit, Penalised
from semipar.estimators.probit import IndexStep
from semipar.estimators.refit import refit, refit_for_curve
from semipar.estimators.screening import full_regression, screen, screen_wide
from semipar.inference.partialling import Partialled, SeriesNuisance, SmootherNuisance
from semipar.inference.series_model import SeriesRegression
from semipar.penalty.rules import LassoFit, LassoStep, Penalty
from semipar.sample import Sample
from semipar.smoothers.base import Smoother
from semipar.smoothers.series import Series, Spline
from semipar.terms.layout import Layout
from semipar.terms.smooth import SeriesTerm

Curves = Mapping[str, SeriesTerm]
#: So few columns are never worth a penalty.
_FEW_COLUMNS = 5


def fit_plm(
    sample: Sample, smoother: Smoother, penalty: Penalty, step: IndexStep | None = None
) -> Fit:
    """Fit by least squares, or by the Lasso; ``step`` made the index of a selection-bias curve."""
    check_smoother(sample, smoother)
    sample, series = screen(sample), series_for(smoother)
    curves: Curves = {key: smooth.expanded(series) for key, smooth in sample.smooths.items()}
    penalty = _automatic(sample, curves) if penalty == "auto" else penalty
    if penalty is None or sample.linear.unpenalised.all():
        regression = full_regression(sample, curves).grown(series)
        fit = refit(regression, smoother, step)
        return replace(fit, linear_products=regression.regression.last_products)

    sample = screen_wide(sample, curves)
    partialled, curves, plugin = _partial_out(
        sample, smoother, {k: curves[k] for k in sample.smooths}
    )
    sample = partialled.sample
    lasso = plugin if penalty == "plugin" else _lasso(partialled, penalty)
    fit = refit(_on_support(sample, curves, lasso), smoother, step)
    # Inference always uses the plug-in support: rules that aim at prediction select noise.
    in_index = np.isin(sample.linear.names, step.probit.names if step else ())
    support = (plugin.coef != 0) | sample.linear.unpenalised
    controls = DoubleSelection(partialled, support, series, curves, in_index)
    penalised = Penalised(lasso, partial(refit_for_curve, controls.regression, smoother, step))
    return replace(fit, coefficients=controls, penalised=penalised)


def series_for(smoother: Smoother) -> Series:
    """The smoother if it is a series; else the spline that screens and tests for it."""
    return smoother if isinstance(smoother, Series) else Spline()


def check_smoother(sample: Sample, smoother: Smoother) -> None:
    """Refuse options that the smoother cannot honour."""
    if not sample.smooths and smoother != Spline():
        raise SemiparError("The formula has no s() or select() for the smoother to work on.")
    for smooth in sample.smooths.values():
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


def _automatic(sample: Sample, curves: Curves) -> Penalty:
    """No penalty while the model is small beside the sample. Fixed effects only use up rows."""
    fixed = int(sample.linear.fixed_effects.sum())
    columns = sample.linear.count - fixed
    roomy = columns + sum(term.size for term in curves.values()) <= (sample.size - fixed) / 2
    return None if roomy or columns <= _FEW_COLUMNS else "plugin"


def _partial_out(
    sample: Sample, smoother: Smoother, curves: Curves
) -> tuple[Partialled, Curves, LassoFit]:
    """Step one, and the plug-in Lasso, whose residuals say whether a series must grow."""
    if not isinstance(smoother, Series):
        partialled = Partialled.of(sample, SmootherNuisance(sample, smoother))
        return partialled, curves, _lasso(partialled, "plugin")
    partialled = Partialled.of(sample, SeriesNuisance(sample, curves))
    plugin = _lasso(partialled, "plugin")
    grown = _on_support(partialled.sample, curves, plugin).grown(smoother).layout.curves
    if grown != curves:
        partialled = Partialled.of(sample, SeriesNuisance(sample, grown))
        plugin = _lasso(partialled, "plugin")
    return partialled, grown, plugin


def _lasso(left: Partialled, penalty: Penalty) -> LassoFit:
    free, covariance = left.sample.linear.unpenalised, left.sample.covariance
    return LassoStep(left.columns, left.spread, left.response, free, covariance).fit(penalty)


def _on_support(sample: Sample, curves: Curves, lasso: LassoFit) -> SeriesRegression:
    support = np.flatnonzero((lasso.coef != 0) | sample.linear.unpenalised)
    layout = Layout(curves, support, sample.linear.intercept)
    if layout.size >= sample.size - 1 and len(support):
        raise IdentificationError(
            f"The Lasso keeps {len(support):,} columns, which {sample.size:,} rows cannot refit. "
            "Use a larger penalty, or fewer focus terms."
        )
    return SeriesRegression.on_independent(sample, layout)
