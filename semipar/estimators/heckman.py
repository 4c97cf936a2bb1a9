"""Heckman's two-step and maximum likelihood estimators."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from semipar.arrays import Array
from semipar.errors import ConvergenceError, DataError, IdentificationError
from semipar.estimators.fit import Fit, Known, Surface
from semipar.estimators.probit import IndexStep, Probit
from semipar.estimators.screening import check_residuals, full_regression, screen
from semipar.estimators.selection import SelectionFit, excluded_in
from semipar.inference.covariance import Covariance
from semipar.inference.estimates import Estimates
from semipar.inference.series_model import SeriesModel, SeriesRegression
from semipar.sample import SELECTION_INDEX, SelectedSample
from semipar.smoothers.bases import Mills, thinned
from semipar.solvers.heckman import Likelihood, search
from semipar.solvers.least_squares import Regression, matrix_root
from semipar.solvers.newton import Ascent
from semipar.solvers.probit import mills

_STARTS = (-0.9, -0.5, 0.0, 0.5, 0.9)
#: On more than twice so many rows, the starts are first tried on so many.
_SCOUT_ROWS = 3000


@dataclass(frozen=True, eq=False)
class Maximum:
    """One local maximum of the likelihood."""

    loglik: float
    #: Coefficients of the outcome, the Mills ratio and the selection, then sigma and rho.
    estimates: Estimates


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


def fit_heckman(sample: SelectedSample, method: str, cov_type: str) -> HeckmanFit:
    """Fit by two steps; from there, go on to maximum likelihood if asked."""
    if "inverse_mills" in sample.outcome.linear.names:
        raise DataError(
            "heckman adds the term 'inverse_mills' itself. Remove or rename the column."
        )
    step = IndexStep(Probit.fit(screen(sample.selection), cov_type), sample.observed)
    outcome = step.with_index(screen(sample.outcome))
    second = full_regression(outcome, {SELECTION_INDEX: Mills()})
    check_residuals(second)
    outcome, covariance = second.sample, Covariance(cov_type, outcome.clusters)
    index, ratio = outcome.indexes[SELECTION_INDEX][:, 0], second.values[SELECTION_INDEX][:, 0]
    shrinkage = ratio * (ratio + index)
    scale = second.regression.coef[second.layout.slices[SELECTION_INDEX]][0]
    variance = second.regression.residual_squares / outcome.size
    sigma = np.sqrt(variance + scale**2 * np.average(shrinkage, weights=outcome.weights))
    raw_rho, excluded = float(scale / sigma), excluded_in(step.probit, sample)
    if method == "ml":
        return _by_likelihood(second, step, covariance, excluded, raw_rho)
    # Beyond the boundary, sigma is raised to keep rho * sigma, as Stata does by default.
    rho, sigma = float(np.clip(raw_rho, -1, 1)), float(max(sigma, abs(scale)))
    noise = sigma * np.sqrt(1 - rho**2 * shrinkage) if cov_type == "nonrobust" else None
    first_step = step.with_slope(-scale * shrinkage * outcome.root_weights)
    model = second.model(covariance, first_step, noise)
    model = replace(model, estimates=replace(model.estimates, df=covariance.df(np.inf)))
    fit = _outcome_fit(second, model, covariance, second.resid, ("inverse_mills",))
    return HeckmanFit(
        fit, step, step.probit.estimates, excluded, rho=rho, sigma=sigma, raw_rho=raw_rho
    )


def _outcome_fit(
    second: SeriesRegression,
    model: SeriesModel,
    covariance: Covariance,
    resid: Array,
    extra: tuple[str, ...] = (),
) -> Fit:
    layout = model.layout
    # After the columns come the Mills ratio's coefficient and, last, the intercept's.
    positions = [*range(layout.linear.start, layout.linear.stop), int(layout.intercept), 0]
    known = Known(model.estimates.take(np.array(positions)))
    sample = replace(
        second.sample,
        smooths=(replace(second.sample.smooths[0], index=model.indexes[SELECTION_INDEX]),),
    )
    return Fit(
        sample,
        covariance,
        Surface.of(sample, model),
        resid,
        model,
        known,
        parametric=True,
        extra=extra,
        products=second.regression.products,
    )


def _by_likelihood(
    second: SeriesRegression,
    step: IndexStep,
    covariance: Covariance,
    excluded: tuple[str, ...],
    two_step_rho: float,
) -> HeckmanFit:
    problem = _Problem(second, step)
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
    index = selection.coef @ step.columns
    indexes = {SELECTION_INDEX: index[:, None]}
    centres = {SELECTION_INDEX: mills(index).mean(keepdims=True)}
    model = SeriesModel(layout, centres, best.take(slice(-2)), indexes)
    fitted = layout.rows(sample.linear.matrix, indexes) @ best.coef[: layout.linear.stop]
    return HeckmanFit(
        _outcome_fit(second, model, covariance, sample.response - fitted),
        step,
        selection,
        excluded,
        rho=float(best.coef[-1]),
        sigma=float(best.coef[-2]),
        maxima=maxima,
        independent_loglik=problem.independent_loglik,
        boundary=boundary,
    )


class _Problem:
    """The likelihood on orthonormal columns and a standardised outcome, and the way back."""

    def __init__(self, second: SeriesRegression, step: IndexStep) -> None:
        sample, probit, seen = second.sample, step.probit, step.observed
        self._step, self._intercept = step, second.layout.intercept
        self._ols = Regression([sample.linear.matrix], sample.response, None, self._intercept)
        self._unit = np.sqrt(self._ols.residual_squares / sample.size)
        self._unseen = np.flatnonzero(np.bincount(seen, minlength=probit.sample.size) == 0)
        weights, signs = probit.sample.root_weights**2, 2 * probit.sample.response - 1
        self.likelihood = Likelihood(
            np.vstack([probit.basis.take(seen, axis=1), self._ols.basis]),
            self._ols.resid / self._unit,
            weights[seen],
            probit.basis.take(self._unseen, axis=1),
            signs[self._unseen],
            weights[self._unseen],
        )
        self._jacobian = -weights[seen].sum() * np.log(self._unit)
        self.independent_loglik = probit.loglik + self._jacobian
        self.independent_loglik -= sample.size * (1 + np.log(2 * np.pi)) / 2
        ratio = second.values[SELECTION_INDEX][:, 0]
        self._mills_fit = self._ols.basis @ ratio
        self._shrinkage = np.mean(ratio * (ratio + probit.index[seen]))

    def search(self, first_rho: float) -> list[Ascent]:
        """Climb from several values of rho."""
        starts = [self._start(rho) for rho in (first_rho, *_STARTS)]
        index, likelihood = self._step.probit.index, self.likelihood
        if len(index) > 2 * _SCOUT_ROWS:
            share = _SCOUT_ROWS / len(index)
            seen = np.argsort(likelihood.response + index[self._step.observed] * np.sqrt(2))
            unseen = np.argsort(index[self._unseen])
            rows = [thinned(order, max(int(share * len(order)), 500)) for order in (seen, unseen)]
            scouted = search(likelihood.thinned(*rows), starts)
            # One sharp maximum on a part of the rows leaves no room for another on all of them.
            if len(scouted) == 1 and scouted[0].converged:
                sharp = np.linalg.inv(scouted[0].information)[-1, -1] < 0.2**2
                ends = search(likelihood, starts[:1]) if sharp else []
                if ends and abs(ends[0].point[-1] - scouted[0].point[-1]) < 0.5:
                    return ends
        return search(likelihood, starts)

    def maximum(self, end: Ascent) -> Maximum:
        """A maximum in the data's own units."""
        probit, ols, point = self._step.probit, self._ols, end.point
        count, covariance = len(probit.point), probit.covariance
        root = np.linalg.inv(end.information)
        if covariance.kind == "nonrobust":
            root = matrix_root(root)
        else:
            scores = np.zeros((len(point), probit.sample.size))
            seen, unseen = self.likelihood.scores(point)
            scores[:, self._step.observed], scores[:count, self._unseen] = seen, unseen
            factor = covariance.correction(probit.sample.size, probit.sample.size - len(point))
            root = root @ covariance.root(scores, np.full(probit.sample.size, factor))
        sigma, rho = self._unit * np.exp(point[-2]), np.tanh(point[-1])
        to_outcome = ols.to_coef * self._unit
        outcome, outcome_root = ols.coef + to_outcome @ point[count:-2], to_outcome @ root[count:-2]
        sigma_root, rho_root = sigma * root[-2], (1 - rho**2) * root[-1]
        at = int(self._intercept)
        coef = [
            np.insert(outcome, at, rho * sigma),
            probit.to_coef @ point[:count],
            np.array([sigma, rho]),
        ]
        roots = [
            np.insert(outcome_root, at, rho * sigma_root + sigma * rho_root, axis=0),
            probit.to_coef @ root[:count],
            np.array([sigma_root, rho_root]),
        ]
        estimates = Estimates(np.concatenate(coef), np.vstack(roots), covariance.df(np.inf))
        return Maximum(end.loglik + self._jacobian, estimates)

    def _start(self, rho: float) -> Array:
        """Least squares, corrected as if rho were known."""
        sigma = 1 / np.sqrt(1 - rho**2 * self._shrinkage)
        outcome = -rho * sigma * self._mills_fit
        return np.concatenate([self._step.probit.point, outcome, [np.log(sigma), np.arctanh(rho)]])
