"""Heckman's likelihood for one sample: its starts, its search, and its maxima in user units."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from semipar.arrays import Array
from semipar.covariance.equations import FIRST_STEP, EstimatingEquations, Scores
from semipar.covariance.estimates import Estimates
from semipar.estimators.probit import IndexStep
from semipar.families.probit import shrinkage
from semipar.inference.series_model import SeriesRegression
from semipar.smoothers.bases import thinned
from semipar.solvers.heckman import ATANH_RHO, LOG_SIGMA, Likelihood, search
from semipar.solvers.least_squares import Regression
from semipar.solvers.newton import Ascent
from semipar.terms.smooth import SELECTION_BIAS

_STARTS = (-0.9, -0.5, 0.0, 0.5, 0.9)
#: On more than twice so many rows, the starts are first tried on so many.
_SCOUT_ROWS = 3000
#: In atanh rho: the standard error of a sharp maximum, and how far all the rows may move it.
_SHARP, _SAME_MAXIMUM = 0.2, 0.5


@dataclass(frozen=True, eq=False)
class Maximum:
    """One local maximum of the likelihood."""

    loglik: float
    #: The blocks of the two-step estimator, and "sigma" and "rho".
    estimates: Estimates


class LikelihoodProblem:
    """The likelihood on orthonormal columns and a standardised outcome, and the way back."""

    def __init__(self, second: SeriesRegression, step: IndexStep) -> None:
        sample, probit, seen = second.sample, step.probit, step.observed
        self._step, self._layout, self._intercept = step, second.layout, second.layout.intercept
        self._ols = Regression([sample.linear.matrix], sample.response, None, self._intercept)
        self._unit = np.sqrt(self._ols.residual_squares / sample.size)
        self._censored = np.flatnonzero(np.bincount(seen, minlength=probit.sample.size) == 0)
        weights, selected, certain = (
            probit.sample.all_weights,
            probit.sample.response,
            probit.perfect,
        )
        self._censored, basis = self._censored[certain.signs[self._censored] == 0], probit.basis
        if certain.signs.any():
            basis = np.zeros((len(basis), probit.sample.size))
            basis[:, certain.rows] = probit.basis
        self.likelihood = Likelihood(
            np.vstack([basis.take(seen, axis=1), self._ols.basis]),
            self._ols.resid / self._unit,
            weights[seen],
            certain.signs[seen] == 0,
            basis.take(self._censored, axis=1),
            selected[self._censored],
            weights[self._censored],
        )
        self._log_scale_term = -weights[seen].sum() * np.log(self._unit)
        self.independent_loglik = probit.loglik + self._log_scale_term
        self.independent_loglik -= sample.size * (1 + np.log(2 * np.pi)) / 2
        ratio = second.values[SELECTION_BIAS][:, 0]
        self._mills_fit = self._ols.basis @ ratio
        self._shrinkage = shrinkage(probit.index[seen], ratio).mean()

    def search(self, first_rho: float) -> list[Ascent]:
        """Climb from several values of rho."""
        starts = [
            self._start(rho) for rho in (np.clip(first_rho, _STARTS[0], _STARTS[-1]), *_STARTS)
        ]
        index, likelihood = self._step.probit.index, self.likelihood
        if len(index) > 2 * _SCOUT_ROWS:
            share = _SCOUT_ROWS / len(index)
            seen = np.argsort(likelihood.response + index[self._step.observed] * np.sqrt(2))
            censored = np.argsort(index[self._censored])
            rows = [thinned(order, max(int(share * len(order)), 500)) for order in (seen, censored)]
            scouted = search(likelihood.thinned(*rows), starts)
            # One sharp maximum on a part of the rows leaves no room for another on all of them.
            if len(scouted) == 1 and scouted[0].converged:
                sharp = np.linalg.inv(scouted[0].information)[ATANH_RHO, ATANH_RHO] < _SHARP**2
                ends = search(likelihood, starts[:1]) if sharp else []
                if (
                    ends
                    and abs(ends[0].point[ATANH_RHO] - scouted[0].point[ATANH_RHO]) < _SAME_MAXIMUM
                ):
                    return ends
        return search(likelihood, starts)

    def maximum(self, end: Ascent) -> Maximum:
        """A maximum in the data's own units."""
        probit, ols, point = self._step.probit, self._ols, end.point
        count, covariance = len(probit.point), probit.sample.covariance
        sigma, rho = self._unit * np.exp(point[LOG_SIGMA]), np.tanh(point[ATANH_RHO])
        to_outcome, at = ols.to_coef * self._unit, int(self._intercept)
        outcome = np.insert(ols.coef + to_outcome @ point[count:-2], at, rho * sigma)
        coef = np.concatenate([outcome, probit.to_coef @ point[:count], [sigma, rho]])
        # How the coefficients move with the point, for the delta method.
        moves = block_diag(probit.to_coef, to_outcome, sigma, 1 - rho**2)
        by_outcome = np.insert(
            moves[count:-2], at, rho * moves[LOG_SIGMA] + sigma * moves[ATANH_RHO], axis=0
        )
        to_coef = np.vstack([by_outcome, moves[:count], moves[-2:]])
        bread, scores = to_coef @ np.linalg.inv(end.information), self._scores(point)
        last = self._layout.size + count
        blocks = {**self._layout.blocks, FIRST_STEP: slice(self._layout.size, last)}
        blocks |= {"sigma": slice(last, last + 1), "rho": slice(last + 1, None)}
        equations = EstimatingEquations(
            coef, bread, scores, covariance, blocks, True, end.information
        )
        return Maximum(end.loglik + self._log_scale_term, equations.estimates())

    def _scores(self, point: Array) -> tuple[Scores, ...]:
        """The likelihood has four indexes: of selection, of the outcome, sigma and rho."""
        probit, seen = self._step.probit, self._step.observed
        slopes, by_index = self.likelihood.slopes(point), np.zeros(probit.sample.size)
        by_index[seen], by_index[self._censored] = slopes[0], slopes[4]
        rows, constant = probit.perfect.rows, np.full((1, len(seen)), len(seen) ** -0.5)
        return (
            Scores.of_basis(probit.basis, by_index[rows], likelihood=True, rows=rows),
            Scores.of_basis(self._ols.basis, slopes[1], likelihood=True, rows=seen),
            Scores.of_basis(constant, slopes[2] / constant[0], likelihood=True, rows=seen),
            Scores.of_basis(constant, slopes[3] / constant[0], likelihood=True, rows=seen),
        )

    def _start(self, rho: float) -> Array:
        """Least squares, corrected as if rho were known."""
        sigma = 1 / np.sqrt(1 - rho**2 * self._shrinkage)
        outcome = -rho * sigma * self._mills_fit
        return np.concatenate([self._step.probit.point, outcome, [np.log(sigma), np.arctanh(rho)]])
