"""Logit, probit and Poisson models: the linear estimators, on the likelihood's quadratic model.

Near its maximum a likelihood is least squares of a working response, weighted by the information.
So curves, choices of controls and covariances are those of the linear model on that working sample.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

from semipar.arrays import Array
from semipar.errors import IdentificationError, SemiparError
from semipar.estimators import separation
from semipar.estimators.family_lasso import given_level
from semipar.estimators.family_start import first_fit
from semipar.estimators.fit import Fit
from semipar.estimators.plm import check_smoother
from semipar.estimators.screening import screen
from semipar.estimators.working import converged
from semipar.partitions.lazy import positions
from semipar.penalty.rules import Penalty
from semipar.sample import Sample
from semipar.smoothers.base import Smoother
from semipar.smoothers.series import Series


@dataclass(frozen=True, eq=False)
class FamilyFit:
    """An equation whose index is a partially linear or additive model."""

    #: The fit on the last working sample.
    outcome: Fit
    #: The rows that are not separated, as a sample and as positions; and what predicts the others.
    given: Sample
    rows: Array
    separating: tuple[str, ...]
    #: The curves' stretches among those, by their ends.
    stretches: tuple[tuple[str, float, float], ...]

    @cached_property
    def mean(self) -> Array:
        """The fitted probabilities, or counts."""
        return self.given.family.mean(self.outcome.index)

    def deviance(self, index: Array) -> float:
        """Twice the log-likelihood that an index lacks."""
        return self.given.family.deviance(index, self.given.response, self.given.all_weights)


def fit_family(
    sample: Sample, linear_fit: Callable[..., Fit], smoother: Smoother, penalty: Penalty
) -> FamilyFit:
    """Fit by maximum likelihood; ``linear_fit`` takes a sample and a penalty."""
    series, rows, separating = _checked(sample, smoother), positions(sample.response), []
    stretches: list[tuple[str, float, float]] = []
    while True:
        found = separation.in_effects(sample)
        if not found:
            sample, rule, index, found = first_fit(screen(sample), series, penalty)
        if not found:
            plugin = None if rule is None else "plugin"
            fit = converged(sample, index, partial(linear_fit, penalty=plugin))
            found = separation.in_curves(sample, fit)
        if not found:
            break
        separating += separation.terms_of(sample, found.names)
        stretches += separation.stretches(sample, found)
        sample, rows = separation.without_rows(sample, found), rows[~found.rows]
    if fit.penalised and rule != "plugin":
        # The rule sets the predictor alone: weights from a fit with noise columns would bias tests.
        rule = given_level(sample, series, rule) if isinstance(rule, float) else rule
        chosen = converged(sample, fit.unshaped_index, partial(linear_fit, penalty=rule))
        assert chosen.lasso is not None
        fit = chosen.after_lasso(chosen.lasso, fit.penalised.inference)
    return FamilyFit(fit, sample, rows, tuple(dict.fromkeys(separating)), tuple(stretches))


def _checked(sample: Sample, smoother: Smoother) -> Series:
    family = sample.family
    if not isinstance(smoother, Series):
        raise SemiparError(
            f'The smoother ({smoother.name}) is for least squares, and has no form for family="'
            f'{family.name}". Use a spline or a series, with shape= if you need one.'
        )
    check_smoother(sample, smoother)
    if not family.is_binary:
        return smoother
    effects = sample.df_absorbed + int(sample.linear.fixed_effects.sum())
    if effects**2 > 2 * sample.size:
        raise IdentificationError(
            f"A {family.name} with {effects + 1:,} fixed effects on {sample.size:,} "
            "rows is biased away from zero, by too much for its intervals to cover (the incidental "
            "parameter problem). Rows must be at least half the square of the effects. Leave "
            "family out for a linear probability model, which has no such bias."
        )
    return smoother
