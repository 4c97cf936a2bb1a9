"""Logit, probit and Poisson models: the linear estimators, on the likelihood's quadratic model.

Near its maximum a likelihood is least squares of a working response, weighted by the information.
So curves, choices of controls and covariances are those of the linear model on that working sample.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from semipar.arrays import Array, weighted_mean
from semipar.controls.policy import is_crowded, wants_penalty
from semipar.errors import ConvergenceError, IdentificationError, SemiparError
from semipar.estimators import separation
from semipar.estimators.family_lasso import given_level
from semipar.estimators.fit import Fit
from semipar.estimators.plm import check_smoother
from semipar.estimators.screening import full_regression, screen, screen_wide
from semipar.estimators.separation import Separation
from semipar.inference.series_model import SeriesRegression
from semipar.penalty.rules import Penalty
from semipar.sample import Sample
from semipar.smoothers.base import Smoother
from semipar.smoothers.series import Series
from semipar.solvers.reweighted import LEAST_INFORMATION, Reweighted
from semipar.terms.layout import Layout
from semipar.terms.smooth import SeriesTerm

#: The first fit of a default curve has a function for so many rows of the rarer outcome.
_EVENTS_PER_FUNCTION = 20
#: A fit is final once what the quadratic model misses is about so many standard errors at most.
_CLOSE = 0.2
#: The quadratic model is trusted for so long a step in a row's index.
_LONGEST_STEP = 3.0
#: After so many passes, a choice of terms or bases may be circling, so steps shrink.
_FULL_STEPS, _MOST_PASSES = 5, 25


@dataclass(frozen=True, eq=False)
class FamilyFit:
    """An equation whose index is a partially linear or additive model."""

    #: The fit on the last working sample.
    outcome: Fit
    #: The rows that are not separated, as a sample and as positions; and what predicts the others.
    given: Sample
    rows: Array
    separating: tuple[str, ...]

    @cached_property
    def mean(self) -> Array:
        """The fitted probabilities, or counts."""
        return self.given.family.mean(self.outcome.index)

    def deviance(self, index: Array) -> float:
        """Twice the log-likelihood that an index lacks."""
        family, response = self.given.family, self.given.response
        lacking = family.saturated(response) - family.derivatives(index, response)[0]
        return float(2 * self.given.all_weights @ lacking)

    @cached_property
    def null_index(self) -> Array:
        """That of a constant beside any offset."""
        constant = replace(
            self.given, linear=replace(self.given.linear, intercept=True), effects=None
        )
        if constant.offset is None:
            mean = weighted_mean(constant.response, constant.weights)
            return np.full(constant.size, constant.family.link(mean))
        return _maximum(constant, Layout({}, np.arange(0)), exact=True)[0]


def fit_family(
    sample: Sample, linear_fit: Callable[..., Fit], smoother: Smoother, penalty: Penalty
) -> FamilyFit:
    """Fit by maximum likelihood; ``linear_fit`` takes a sample and a penalty."""
    series, rows, separating = _checked(sample, smoother), np.arange(sample.size), []
    while True:
        found = separation.in_effects(sample)
        if not found:
            sample, rule, index, found = _first_fit(screen(sample), series, penalty)
        if not found:
            fit = _converged(sample, index, partial(linear_fit, penalty=rule and "plugin"))
            found = separation.in_curves(sample, fit)
        if not found:
            break
        separating += separation.terms_of(sample, found.names)
        sample, rows = separation.without_rows(sample, found), rows[~found.rows]
    if fit.penalised and rule != "plugin":
        # Weights from a fit that keeps noise columns would bias inference, so only it changes.
        rule = given_level(sample, series, rule) if isinstance(rule, float) else rule
        chosen = _converged(sample, fit.unshaped_index, partial(linear_fit, penalty=rule))
        assert chosen.lasso is not None
        fit = chosen.after_lasso(chosen.lasso, fit.penalised.inference)
    return FamilyFit(fit, sample, rows, tuple(dict.fromkeys(separating)))


def _checked(sample: Sample, smoother: Smoother) -> Series:
    family = sample.family
    if not isinstance(smoother, Series):
        raise SemiparError(
            f'The smoother ({smoother.name}) is for least squares, and has no form for family="'
            f'{family.name}". Use a spline or a series, with shape= if you need one.'
        )
    check_smoother(sample, smoother)
    if family.is_binary and sample.df_absorbed**2 > sample.size:
        raise IdentificationError(
            f"A {family.name} with {sample.df_absorbed + 1:,} fixed effects on {sample.size:,} "
            "rows is biased away from zero, by too much for its intervals to cover (the incidental "
            "parameter problem). It needs more rows for each level than there are levels. Leave "
            "family out for a linear probability model, which has no such bias."
        )
    return smoother


def _first_fit(
    sample: Sample, series: Series, penalty: Penalty
) -> tuple[Sample, Penalty, Array, Separation | None]:
    """The screened sample, the rule for its penalty, and an index to start from, if one exists."""
    curves = {key: smooth.expanded(series) for key, smooth in sample.smooths.items()}
    if penalty == "auto":
        penalty = "plugin" if is_crowded(sample) or wants_penalty(sample, curves) else None
    support = np.arange(sample.linear.count)
    if penalty is None:
        sample = full_regression(sample, _small(sample, series, curves)).sample
        support = np.arange(sample.linear.count)
    else:
        sample = _without_accidents(screen_wide(sample, curves))
        support = np.flatnonzero(sample.linear.unpenalised | separation.one_sided(sample)[0])
        curves = curves if len(curves) == 1 else {k: t for k, t in curves.items() if t.smooth.focus}
    curves = {key: term for key, term in curves.items() if key in sample.smooths}
    small = _small(sample, series, curves)
    layout = Layout(small, support, sample.linear.intercept)
    index, found = _maximum(sample, layout, exact=penalty is None and small == curves)
    if found and small != curves:  # The penalty keeps a curve finite, but for its straight line.
        lines = {k: t if t is curves[k] else _line(t, series) for k, t in small.items()}
        index, found = _maximum(
            sample, replace(layout, curves={k: t for k, t in lines.items() if t}), False
        )
    if found and (fixed := [k for k in found.names if k in small and small[k] is curves[k]]):
        raise IdentificationError(
            f"{separation.predicts(sample, fixed)} in {found.rows.sum():,} rows (separation), so "
            "the curve has no finite estimate. Leave df and the smoother at their defaults, which "
            "penalise it; or drop the stretch where the outcome never varies."
        )
    return sample, penalty, index, found


def _small(
    sample: Sample, series: Series, curves: Mapping[str, SeriesTerm]
) -> dict[str, SeriesTerm]:
    """The curves; those that will be penalised, on bases that the events can fit without that."""
    size = max(sample.events // _EVENTS_PER_FUNCTION // max(len(curves), 1), 3)
    return {
        key: term.smooth.expanded(series, min(size, term.size))
        if series.is_penalised and term.smooth.is_penalised
        else term
        for key, term in curves.items()
    }


def _line(term: SeriesTerm, series: Series) -> SeriesTerm | None:
    smooth = term.smooth
    return None if smooth.period or len(smooth.variables) > 1 else smooth.expanded(series, 1)


def _without_accidents(sample: Sample) -> Sample:
    """Among many rare columns some separate by chance. Dropping their rows would bias."""
    columns = np.flatnonzero(separation.one_sided(sample)[1] & ~sample.linear.unpenalised)
    sample = separation.as_separating(sample, [sample.linear.names[at] for at in columns])
    return replace(sample, linear=sample.linear.leave_out(dict.fromkeys(columns.tolist(), "")))


def _maximum(sample: Sample, layout: Layout, exact: bool) -> tuple[Array, Separation | None]:
    family, response = sample.family, sample.response
    start = working_sample(sample, family.link((response + response.mean()) / 2))
    first = SeriesRegression.on_independent(start, layout)
    layout, columns = first.layout, [*first.values.values(), first.layout.columns(start.inputs)[-1]]
    problem = Reweighted(
        family, columns, response, sample.all_weights, layout.intercept, sample.effects
    )
    index, rows, direction = problem.maximum(start.with_offset(start.response - first.resid), exact)
    found = Separation(rows, separation.culprits(sample, layout, direction)) if rows.any() else None
    return index, found


def working_sample(sample: Sample, index: Array) -> Sample:
    """The sample whose least squares is a step of Fisher scoring from an index."""
    family, prior = sample.family, sample.all_weights
    information = prior * family.information(index)
    weights = np.maximum(information / (mean := information.mean()), LEAST_INFORMATION)
    response = index + prior * family.derivatives(index, sample.response)[1] / mean / weights
    return replace(
        sample,
        response=response if sample.offset is None else response - sample.offset,
        weights=weights,
        effects=sample.effects and sample.effects.reweighted(weights),
        noise=mean**-0.5 if sample.has_likelihood and sample.weights is None else None,
    )


def _converged(sample: Sample, index: Array, linear_fit: Callable[[Sample], Fit]) -> Fit:
    """Fit the working sample, and move to that fit, until the quadratic model holds there."""
    family, last, missed = sample.family, None, np.inf
    for done in range(_MOST_PASSES):
        try:
            fit = last = linear_fit(working := working_sample(sample, index))
        except IdentificationError:
            if last is None:
                raise
            break  # The rows that are still uncertain are too few for the terms.
        step = fit.unshaped_index - index
        index, before = (
            index + step.clip(-_LONGEST_STEP, _LONGEST_STEP) / max(done - _FULL_STEPS, 1),
            index,
        )
        information = np.maximum(
            family.information(before), family.information(before + step.clip(-30, 30))
        )
        variance = np.mean(working.all_weights * fit.resid**2) * np.mean(
            sample.all_weights * family.information(before)
        )
        missed = np.sqrt((sample.all_weights * information) @ (step * step) ** 2 / variance) / 2
        if missed < _CLOSE * max(done - _FULL_STEPS, 1):
            return fit
    assert last is not None
    terms = [*last.layout.curves] or [last.sample.linear.names[at] for at in last.layout.support]
    raise ConvergenceError(
        f"The {family.name} fit does not settle: {separation.predicts(sample, terms)}, or "
        "nearly so (separation). Use fewer terms, or drop the rows where the outcome never varies."
    )
