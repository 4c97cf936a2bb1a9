"""Zhu's partially linear estimator: project on the index, fit the slopes, then fit the curve."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import compress

import numpy as np

from semipar.controls.double_selection import DoubleSelection
from semipar.controls.policy import uses_all, wants_penalty
from semipar.errors import IdentificationError, SemiparError
from semipar.estimators.baseline import with_lines
from semipar.estimators.fit import Fit
from semipar.estimators.probit import IndexStep
from semipar.estimators.refit import refit
from semipar.estimators.screening import full_regression, screen, screen_wide
from semipar.estimators.wide import AllControls, SelectedControls
from semipar.inference.partialling import Partialled, SeriesNuisance, SmootherNuisance
from semipar.inference.presmooth import rich_at_once, rich_term
from semipar.inference.series_model import SeriesRegression
from semipar.memory import MANY_COPIES, check_memory
from semipar.penalty.rules import LassoFit, LassoStep, Penalty, SolvedLasso
from semipar.sample import Sample
from semipar.smoothers.base import Smoother
from semipar.smoothers.series import Series, series_for
from semipar.terms.layout import Layout
from semipar.terms.smooth import SeriesTerm

Curves = Mapping[str, SeriesTerm]
_ROWS_PER_CONTROL_FUNCTION = 20


def fit_plm(
    sample: Sample, smoother: Smoother, penalty: Penalty, step: IndexStep | None = None
) -> Fit:
    """Fit by least squares, or by the Lasso; ``step`` made the index of a selection-bias curve."""
    check_smoother(sample, smoother)
    sample, series = screen(sample), series_for(smoother)
    curves: Curves = {key: smooth.expanded(series) for key, smooth in sample.smooths.items()}
    automatic = penalty == "auto"
    if (
        penalty is None
        or sample.linear.unpenalised.all()
        or (automatic and not wants_penalty(sample, curves))
    ):
        return least_squares(sample, curves, smoother, step)

    sample = screen_wide(sample, curves)
    curves = {key: curves[key] for key in sample.smooths}
    selection = _selection(sample, curves)
    if smoother is series:
        curves = _on_support(sample, curves, selection.for_outcome).grown(series).layout.curves
        if smoother.is_penalised:  # As controls they share the rows with the search.
            most = sample.free_rows / _ROWS_PER_CONTROL_FUNCTION / max(len(curves), 1)
            rich = {
                k: rich_term(sample, t, most) for k, t in curves.items() if t.smooth.is_penalised
            }
            with suppress(IdentificationError):
                curves = _on_support(sample, {**curves, **rich}, ()).layout.curves
        selection, nuisance = selection.on_bases(curves), SeriesNuisance(sample, curves)
    partialled = Partialled.of(
        sample, nuisance if smoother is series else SmootherNuisance(sample, smoother)
    )
    if partialled.sample.linear.count < sample.linear.count:
        sample, selection = partialled.sample, _selection(partialled.sample, curves)

    lasso = _lasso(partialled, "plugin" if automatic else penalty, selection)
    fit = refit(
        _on_support(sample, curves, compress(sample.linear.names, lasso.coef)), smoother, step
    )
    if uses_all(sample, curves, automatic, selection):
        everything = least_squares(sample, curves, smoother, step)
        if everything.names == fit.names:
            return fit.after_lasso(lasso, AllControls(everything))
    smoothed = None if smoother is series else partialled
    return fit.after_lasso(lasso, SelectedControls(selection, smoother, step, smoothed))


def least_squares(
    sample: Sample, curves: Curves, smoother: Smoother, step: IndexStep | None = None
) -> Fit:
    """The fit on every term."""
    series = series_for(smoother)
    regression = rich_at_once(sample, curves, series) if smoother.is_penalised else None
    regression = regression or full_regression(sample, curves).grown(series)
    fit = refit(regression, smoother, step)
    return replace(fit, linear_block=regression.regression.last, plain=with_lines(regression))


def check_smoother(sample: Sample, smoother: Smoother) -> None:
    """Refuse options that the smoother cannot honour."""
    if not sample.smooths and not smoother.is_penalised:
        raise SemiparError("The formula has no s() or select() for the smoother to work on.")
    if sample.effects and not isinstance(smoother, Series):
        raise SemiparError(
            f"The smoother ({smoother.name}) cannot be combined with fe(): it fits the curve apart "
            "from the effects, which would bias both. Use a spline or a series, with shape= if "
            "you need one; or, for few levels, C() in place of fe()."
        )
    if not isinstance(smoother, Series):
        check_memory(sample.size, sample.linear.count + 1, MANY_COPIES)
    for smooth in sample.smooths.values():
        if smooth.index.shape[1] > smoother.max_variables:
            raise SemiparError(
                f"{smooth.label} has {smooth.index.shape[1]} variables, and the smoother "
                f"({smoother.name}) takes at most {smoother.max_variables}. The spline, kernel and "
                "kernel-ridge smoothers take 3, and a scikit-learn regressor more."
            )
        if smooth.period and not smoother.is_penalised:
            raise SemiparError(f"{smooth.label} is periodic, which needs the default smoother.")
        if not isinstance(smoother, Series) and (
            smooth.df or len(sample.smooths) > 1 or smooth.multiplier is not None
        ):
            raise SemiparError(
                f"df=, by= and several curves need a series smoother, not {smoother.name}. "
                'Use smoother="spline".'
            )


def _selection(sample: Sample, curves: Curves) -> DoubleSelection:
    return DoubleSelection(sample, curves, _on_support(sample, curves, ()).layout)


def _lasso(left: Partialled, penalty: Penalty, selection: DoubleSelection) -> LassoFit:
    linear, covariance = left.sample.linear, left.sample.covariance
    if isinstance(penalty, SolvedLasso):
        coef = np.array([penalty.coef[name] for name in linear.names])
        return LassoFit("fixed", penalty.level, coef, intercept=penalty.intercept)
    step = LassoStep(
        left.columns,
        left.spread,
        left.response,
        linear.unpenalised,
        covariance,
        left.sample.df_absorbed,
    )
    if penalty != "plugin":
        return step.fit(penalty, left.sample.folds)
    found = selection.promising()
    start = np.array([name in found for name in linear.names]) & ~linear.unpenalised
    return step.plugin(start, np.array([found.get(name, False) for name in linear.names]))


def _on_support(sample: Sample, curves: Curves, names: Iterable[str]) -> SeriesRegression:
    chosen = [sample.linear.positions[name] for name in names if name not in curves]
    support = np.union1d(np.flatnonzero(sample.linear.unpenalised), np.array(chosen, dtype=np.intp))
    layout = Layout(curves, support, sample.linear.intercept)
    if layout.size >= sample.free_rows - 1 and len(support):
        raise IdentificationError(
            f"The model keeps {len(support):,} columns, which {sample.size:,} rows cannot refit. "
            "Use a larger penalty, or fewer focus terms."
        )
    return SeriesRegression.on_independent(sample, layout)
