"""Heckman's two-step and maximum likelihood estimators."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from semipar.arrays import Array
from semipar.errors import ConvergenceError, DataError, IdentificationError
from semipar.estimators.certainty import CERTAIN_INDEX
from semipar.estimators.fit import Fit, Known, Surface
from semipar.estimators.heckman_ml import LikelihoodProblem, Maximum
from semipar.estimators.probit import IndexStep, Probit
from semipar.estimators.screening import check_residuals, full_regression, screen
from semipar.estimators.selection import SelectionFit, excluded_in
from semipar.inference.series_model import SeriesModel, SeriesRegression
from semipar.sample import SELECTION_INDEX, SelectedSample
from semipar.smoothers.bases import Mills
from semipar.solvers.probit import mills, shrinkage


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
    def mills_position(self) -> int:
        """Where the Mills ratio's coefficient is among the joint estimates."""
        return self.outcome.refit.layout.slices[SELECTION_INDEX].start

    def predict(
        self, kind: str, selection: Array, matrix: Array, indexes: Mapping[int, Array]
    ) -> Array:
        """A prediction from the two equations' columns."""
        if kind == "probability":
            return super().predict(kind, selection, matrix, indexes)
        model, index = self.outcome.refit, self.index(selection)[1]
        coef = model.estimates.coef
        level = coef[0] * model.layout.intercept + coef[self.mills_position] * _bias(
            kind, index[:, 0]
        )
        return level + self.outcome.surface.linear_part(matrix)

    def gradient(
        self, kind: str, selection: Array, matrix: Array, indexes: Mapping[int, Array]
    ) -> Array:
        """How each prediction moves with the coefficients of ``uncertainty(kind)``."""
        gradient = super().gradient(kind, selection, matrix, indexes)
        if kind != "probability":
            gradient[:, self.mills_position] = _bias(kind, self.index(selection)[1][:, 0])
        return gradient

    def _bias_slope(self, kind: str, index: Array) -> Array:
        bias = _bias(kind, index[:, 0])
        return -self.outcome.refit.estimates.coef[self.mills_position] * bias * (bias + index[:, 0])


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
    second = full_regression(outcome, {SELECTION_INDEX: Mills()})
    check_residuals(second)
    outcome = second.sample
    index, ratio = outcome.indexes[SELECTION_INDEX][:, 0], second.values[SELECTION_INDEX][:, 0]
    lost = shrinkage(index, ratio)
    scale = second.regression.coef[second.layout.slices[SELECTION_INDEX]][0]
    variance = second.regression.residual_squares / outcome.size
    sigma = np.sqrt(variance + scale**2 * np.average(lost, weights=outcome.weights))
    raw_rho, excluded = float(scale / sigma), excluded_in(step.probit, sample)
    if method == "ml":
        return _by_likelihood(second, step, excluded, raw_rho)
    # Beyond the boundary, sigma is raised to keep rho * sigma, as Stata does by default.
    rho, sigma = float(np.clip(raw_rho, -1, 1)), float(max(sigma, abs(scale)))
    equations = second.equations(step.with_slope(-scale * lost * outcome.root_weights))
    own = replace(equations.scores[0], model_sd=sigma * np.sqrt(1 - rho**2 * lost))
    equations = replace(equations, scores=(own, *equations.scores[1:]), asymptotic=True)
    model = second.model_of(equations.estimates())
    fit = _outcome_fit(second, model, second.resid, ("inverse_mills",))
    return HeckmanFit(
        fit, step, step.probit.estimates, excluded, rho=rho, sigma=sigma, raw_rho=raw_rho
    )


def _outcome_fit(
    second: SeriesRegression,
    model: SeriesModel,
    resid: Array,
    extra: tuple[str, ...] = (),
) -> Fit:
    layout = model.layout
    known = Known.of(model, layout.slices[SELECTION_INDEX].start)
    sample = replace(
        second.sample,
        smooths=(replace(second.sample.smooths[0], index=model.indexes[SELECTION_INDEX]),),
    )
    return Fit(
        sample,
        Surface.of(sample, model),
        resid,
        model,
        known,
        smoother="Mills ratio",
        parametric=True,
        extra=extra,
        linear_products=second.regression.last_products,
    )


def _by_likelihood(
    second: SeriesRegression,
    step: IndexStep,
    excluded: tuple[str, ...],
    two_step_rho: float,
) -> HeckmanFit:
    problem = LikelihoodProblem(second, step)
    ends = problem.search(float(np.clip(two_step_rho, -0.9, 0.9)))
    maxima = tuple(problem.maximum(end) for end in ends if end.converged)
    boundary = float(np.sign(ends[0].point[-1])) if ends and not ends[0].converged else None
    if not maxima and boundary is None:
        raise ConvergenceError('No start led to a maximum of the likelihood. Use method="twostep".')
    if not maxima:
        raise IdentificationError(
            f"The likelihood rises all the way to rho = {boundary:g}, where it has no valid "
            "standard errors. That happens in small samples with strong selection, or when the "
            'errors are not normal. Use method="twostep", or semipar.plm.'
        )
    best, layout, sample = maxima[0].estimates, second.layout, second.sample
    selection = best.take(slice(layout.linear.stop, -2))
    index = (
        selection.coef @ step.columns + CERTAIN_INDEX * step.probit.certainty.signs[step.observed]
    )
    indexes = {SELECTION_INDEX: index[:, None]}
    centres = {SELECTION_INDEX: mills(index).mean(keepdims=True)}
    model = SeriesModel(layout, centres, best.take(slice(-2)), indexes)
    fitted = layout.rows(sample.linear.matrix, indexes) @ best.coef[: layout.linear.stop]
    return HeckmanFit(
        _outcome_fit(second, model, sample.response - fitted),
        step,
        selection,
        excluded,
        rho=float(best.coef[-1]),
        sigma=float(best.coef[-2]),
        maxima=maxima,
        independent_loglik=problem.independent_loglik,
        boundary=boundary,
    )
