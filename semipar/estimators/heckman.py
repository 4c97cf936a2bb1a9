"""Heckman's two-step and maximum likelihood estimators."""

from dataclasses import dataclass, replace

import numpy as np

from semipar.arrays import Array
from semipar.covariance.equations import FIRST_STEP
from semipar.errors import ConvergenceError, DataError, IdentificationError
from semipar.estimators.fit import Fit, JointCoefficients
from semipar.estimators.heckman_ml import LikelihoodProblem, Maximum
from semipar.estimators.perfect_prediction import CERTAIN_INDEX
from semipar.estimators.probit import IndexStep, Probit
from semipar.estimators.screening import check_residuals, full_regression, screen
from semipar.estimators.selection import SelectionFit, excluded_in
from semipar.families.probit import mills, shrinkage
from semipar.inference.series_model import SeriesModel, SeriesRegression
from semipar.sample import SelectedSample
from semipar.smoothers.bases import Mills
from semipar.solvers.heckman import ATANH_RHO
from semipar.terms.layout import Inputs
from semipar.terms.linear import INTERCEPT
from semipar.terms.smooth import SELECTION_BIAS, SeriesTerm


@dataclass(frozen=True, eq=False, kw_only=True)
class HeckmanFit(SelectionFit):
    """A selection model whose bias curve is a multiple of the inverse Mills ratio."""

    rho: float
    sigma: float
    #: Highest first; empty for the two-step estimator.
    maxima: tuple[Maximum, ...] = ()
    #: The log-likelihood at rho = 0.
    independent_loglik: float = np.nan
    #: Where the likelihood passes the highest maximum on its way to rho = 1 or -1.
    boundary: float | None = None
    #: The two-step rho before it was brought back into [-1, 1].
    raw_rho: float = np.nan

    kinds = ("conditional", "unconditional", "not-selected", "probability")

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


def _bias(kind: str, index: Array) -> Array:
    """The mean of the selection error among the rows that a kind of prediction is about."""
    if kind == "unconditional":
        return np.zeros(len(index))
    return mills(index) if kind == "conditional" else -mills(-index)


def fit_heckman(sample: SelectedSample, method: str) -> HeckmanFit:
    """Fit by two steps; from there, go on to maximum likelihood if asked."""
    if "inverse_mills" in sample.outcome.linear.names:
        raise DataError(
            "heckman adds the term 'inverse_mills' itself. Remove or rename the column."
        )
    step = IndexStep(Probit.fit(screen(sample.selection)), sample.observed)
    outcome = step.with_index(screen(sample.outcome))
    second = full_regression(
        outcome, {SELECTION_BIAS: SeriesTerm(outcome.smooths[SELECTION_BIAS], Mills())}
    )
    check_residuals(second)
    outcome = second.sample
    index, ratio = step.probit.index[step.observed], second.values[SELECTION_BIAS][:, 0]
    delta = shrinkage(index, ratio)
    scale = second.coef(SELECTION_BIAS).item()
    variance = second.regression.residual_squares / outcome.size
    sigma = np.sqrt(variance + scale**2 * np.average(delta, weights=outcome.weights))
    raw_rho, excluded = float(scale / sigma), excluded_in(step.probit, sample)
    if method == "ml":
        return _by_likelihood(second, step, excluded, raw_rho)
    # Beyond the boundary, sigma is raised to keep rho * sigma, as Stata does by default.
    rho, sigma = float(np.clip(raw_rho, -1, 1)), float(max(sigma, abs(scale)))
    equations = second.equations(step.with_slope(-scale * delta * outcome.root_weights))
    own = replace(equations.scores[0], model_sd=sigma * np.sqrt(1 - rho**2 * delta))
    equations = replace(equations, scores=(own, *equations.scores[1:]), asymptotic=True)
    fit = _outcome_fit(second, second.model(equations), second.resid, "inverse_mills")
    return HeckmanFit(
        fit, step, step.probit.estimates, excluded, rho=rho, sigma=sigma, raw_rho=raw_rho
    )


def _outcome_fit(second: SeriesRegression, model: SeriesModel, resid: Array, *ratio: str) -> Fit:
    """The curve is known, so the intercept is reported; under a name, the ratio's slope too."""
    sample = second.sample.with_index(model.layout.curves[SELECTION_BIAS].smooth.index[:, 0])
    return replace(
        Fit.of_series(sample, model, resid, "Mills ratio"),
        names=(INTERCEPT,) * model.layout.intercept + sample.linear.names + ratio,
        coefficients=JointCoefficients.of(
            sample, model.layout.support, model.estimates, inverse_mills=SELECTION_BIAS
        ),
        linear_block=second.regression.last,
    )


def _by_likelihood(
    second: SeriesRegression,
    step: IndexStep,
    excluded: tuple[str, ...],
    two_step_rho: float,
) -> HeckmanFit:
    problem = LikelihoodProblem(second, step)
    ends = problem.search(two_step_rho)
    maxima = tuple(problem.maximum(end) for end in ends if end.converged)
    boundary = float(np.sign(ends[0].point[ATANH_RHO])) if ends and not ends[0].converged else None
    if not maxima and boundary is None:
        raise ConvergenceError('No start led to a maximum of the likelihood. Use method="twostep".')
    if not maxima:
        raise IdentificationError(
            f"The likelihood rises all the way to rho = {boundary:g}, where it has no valid "
            "standard errors. That happens in small samples with strong selection, or when the "
            'errors are not normal. Use method="twostep", or semipar.plm.'
        )
    best, signs = maxima[0].estimates, step.probit.perfect.signs[step.observed]
    selection = best.block(FIRST_STEP)
    index = selection.coef @ step.columns + CERTAIN_INDEX * signs
    sample = second.sample.with_index(index)
    bias = SeriesTerm(sample.smooths[SELECTION_BIAS], Mills(), mills(index).mean(keepdims=True))
    layout = replace(second.layout, curves={SELECTION_BIAS: bias})
    resid = sample.response - layout.rows(sample.inputs) @ best.coef[: layout.size]
    return HeckmanFit(
        _outcome_fit(second, SeriesModel(layout, best), resid),
        step,
        selection,
        excluded,
        rho=best.block("rho").coef.item(),
        sigma=best.block("sigma").coef.item(),
        maxima=maxima,
        independent_loglik=problem.independent_loglik,
        boundary=boundary,
    )
