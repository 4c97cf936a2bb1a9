"""Heckman's two-step and maximum likelihood estimators."""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from semipar.arrays import Array
from semipar.covariance.equations import FIRST_STEP
from semipar.errors import DataError
from semipar.estimators.fit import Fit, JointCoefficients
from semipar.estimators.heckman_ml import LikelihoodProblem, Maximum, interior
from semipar.estimators.perfect_prediction import CERTAIN_INDEX
from semipar.estimators.probit import IndexStep, Probit, first_step
from semipar.estimators.screening import check_residuals, full_regression, screen
from semipar.estimators.selection import SelectionFit, excluded_in
from semipar.families.probit import mills, shrinkage
from semipar.inference.series_model import SeriesModel, SeriesRegression
from semipar.sample import SelectedSample
from semipar.terms.layout import Inputs
from semipar.terms.linear import INTERCEPT
from semipar.terms.smooth import SELECTION_BIAS, SeriesTerm


class NormalError(NamedTuple):
    """One regime's error: its correlation with the probit's, and its standard deviation."""

    rho: float
    sigma: float
    #: The two-step rho before it was brought back into [-1, 1].
    raw_rho: float = np.nan


@dataclass(frozen=True, eq=False, kw_only=True)
class HeckmanFit(SelectionFit):
    """A selection model whose bias curve is a multiple of the inverse Mills ratio."""

    errors: tuple[NormalError, ...]
    #: Highest first; empty for the two-step estimator.
    maxima: tuple[Maximum, ...] = ()
    #: The log-likelihood at rho = 0.
    independent_loglik: float = np.nan
    #: Where the likelihood passes the highest maximum on its way to rho = 1 or -1.
    boundary: float | None = None

    kinds: ClassVar[tuple[str, ...]] = (
        "conditional",
        "unconditional",
        "not-selected",
        "probability",
    )

    @property
    def mills_coef(self) -> float:
        """Rho times sigma."""
        return self.outcome.curves[SELECTION_BIAS].series.estimates.coef.item()

    def _expected(self, kind: str, inputs: Inputs) -> Array:
        level = self.outcome.joint.estimates.block(INTERCEPT).coef.sum()
        level += self.mills_coef * _bias(kind, inputs.indexes[SELECTION_BIAS][:, 0])
        return level + self.outcome.predictor.linear_part(inputs.matrix)

    def _slopes(self, kind: str, inputs: Inputs) -> tuple[Array, Array]:
        layout, index = self.outcome.layout, inputs.indexes[SELECTION_BIAS][:, 0]
        rows, bias = layout.rows(inputs), _bias(kind, index)
        rows[:, layout.blocks[SELECTION_BIAS]] = bias[:, None]
        return rows, -self.mills_coef * bias * (bias + index)


class NormalChoiceFit(HeckmanFit):
    """The same on both sides of a choice, whose predictions are given each row's own."""

    kinds = SelectionFit.kinds
    _expected, _slopes = SelectionFit._expected, SelectionFit._slopes


def _bias(kind: str, index: Array) -> Array:
    """The mean of the selection error among the rows that a kind of prediction is about."""
    if kind == "unconditional":
        return np.zeros(len(index))
    return mills(index) if kind == "conditional" else -mills(-index)


def fit_heckman(sample: SelectedSample, method: str) -> HeckmanFit:
    """Fit by two steps; from there, go on to maximum likelihood if asked."""
    if any(name.endswith("inverse_mills") for name in sample.outcome.linear.names):
        raise DataError(
            "heckman adds the term 'inverse_mills' itself. Remove or rename the column."
        )
    step = first_step(Probit.fit(screen(sample.selection)), sample)
    outcome = step.with_index(screen(sample.outcome))
    bias = SeriesTerm(outcome.smooths[SELECTION_BIAS], step.normal_basis())
    second = full_regression(outcome, {SELECTION_BIAS: bias})
    check_residuals(second)
    outcome, index = second.sample, step.signs * step.probit.index[step.observed]
    delta, errors = shrinkage(index, mills(index)), []
    slopes, model_sd = np.empty((2, outcome.size))
    for rows, scale in zip(step.regime_rows, second.coef(SELECTION_BIAS), strict=True):
        squares = second.resid[rows] ** 2 + scale**2 * delta[rows]
        sigma = float(np.sqrt(np.average(squares, weights=outcome.all_weights[rows])))
        # Beyond the boundary, sigma is raised to keep rho * sigma, as Stata does by default.
        errors.append(
            NormalError(
                float(np.clip(scale / sigma, -1, 1)), max(sigma, abs(float(scale))), scale / sigma
            )
        )
        slopes[rows] = -scale * delta[rows]
        model_sd[rows] = errors[-1].sigma * np.sqrt(1 - errors[-1].rho ** 2 * delta[rows])
    kind, excluded = (
        HeckmanFit if sample.regimes is None else NormalChoiceFit,
        excluded_in(step.probit, sample),
    )
    if method == "ml":
        return _by_likelihood(kind, second, step, excluded, np.array([own.rho for own in errors]))
    equations = second.equations(step.with_slope(slopes * outcome.root_weights))
    own = replace(equations.scores[0], model_sd=model_sd)
    equations = replace(equations, scores=(own, *equations.scores[1:]), asymptotic=True)
    regimes = [f"{sample.selection.name}[{side}]:" for side in (0, 1)] if len(errors) > 1 else [""]
    fit = _outcome_fit(
        second, second.model(equations), second.resid, *(f"{own}inverse_mills" for own in regimes)
    )
    return kind(fit, step, step.probit.estimates, excluded, errors=tuple(errors))


def _outcome_fit(second: SeriesRegression, model: SeriesModel, resid: Array, *ratios: str) -> Fit:
    """The curve is known, so the intercept is reported; under names, the ratios' slopes too."""
    sample = replace(
        second.sample, smooths={SELECTION_BIAS: model.layout.curves[SELECTION_BIAS].smooth}
    )
    coefficients = JointCoefficients.of(sample, model.layout.support, model.estimates)
    more = {name: at for at, name in enumerate(ratios, model.layout.blocks[SELECTION_BIAS].start)}
    return replace(
        Fit.of_series(sample, model, resid, "Mills ratio"),
        names=(INTERCEPT,) * model.layout.intercept + sample.linear.names + ratios,
        coefficients=replace(coefficients, positions={**coefficients.positions, **more}),
        linear_block=second.regression.last,
    )


def _by_likelihood(
    kind: type[HeckmanFit],
    second: SeriesRegression,
    step: IndexStep,
    excluded: tuple[str, ...],
    two_step_rhos: Array,
) -> HeckmanFit:
    problem = LikelihoodProblem(second, step)
    ends, boundary = interior(problem.search(two_step_rhos), problem.rhos)
    maxima = tuple(map(problem.maximum, ends))
    best, signs = maxima[0].estimates, step.probit.perfect.signs[step.observed]
    selection = best.block(FIRST_STEP)
    sample = step.with_index(second.sample, selection.coef @ step.columns + CERTAIN_INDEX * signs)
    smooth, basis = sample.smooths[SELECTION_BIAS], step.normal_basis()
    bias = SeriesTerm(smooth, basis, basis(smooth.index).mean(axis=0))
    layout = replace(second.layout, curves={SELECTION_BIAS: bias})
    resid = sample.response - layout.rows(sample.inputs) @ best.coef[: layout.size]
    return kind(
        _outcome_fit(second, SeriesModel(layout, best), resid),
        step,
        selection,
        excluded,
        errors=tuple(
            map(
                NormalError,
                *(best.block(name).coef.tolist() for name in ("rho", "sigma")),
                strict=True,
            )
        ),
        maxima=maxima,
        independent_loglik=problem.independent_loglik,
        boundary=boundary,
    )
