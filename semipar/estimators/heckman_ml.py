"""Heckman's likelihood for one sample: its starts, its search, and its maxima in user units."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from semipar.arrays import Array
from semipar.estimators.probit import IndexStep
from semipar.inference.estimates import Estimates
from semipar.inference.sandwich import likelihood_estimates
from semipar.inference.series_model import SeriesRegression
from semipar.sample import SELECTION_INDEX
from semipar.smoothers.bases import thinned
from semipar.solvers.heckman import Likelihood, search
from semipar.solvers.least_squares import Regression, matrix_root
from semipar.solvers.newton import Ascent
from semipar.solvers.probit import shrinkage

_STARTS = (-0.9, -0.5, 0.0, 0.5, 0.9)
#: On more than twice so many rows, the starts are first tried on so many.
_SCOUT_ROWS = 3000


@dataclass(frozen=True, eq=False)
class Maximum:
    """One local maximum of the likelihood."""

    loglik: float
    #: Coefficients of the outcome, the Mills ratio and the selection, then sigma and rho.
    estimates: Estimates


class LikelihoodProblem:
    """The likelihood on orthonormal columns and a standardised outcome, and the way back."""

    def __init__(self, second: SeriesRegression, step: IndexStep) -> None:
        sample, probit, seen = second.sample, step.probit, step.observed
        self._step, self._intercept, self._clusters = step, second.layout.intercept, sample.clusters
        self._ols = Regression([sample.linear.matrix], sample.response, None, self._intercept)
        self._unit = np.sqrt(self._ols.residual_squares / sample.size)
        self._unseen = np.flatnonzero(np.bincount(seen, minlength=probit.sample.size) == 0)
        weights, signs = probit.sample.all_weights, probit.sample.signs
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
        self._shrinkage = shrinkage(probit.index[seen], ratio).mean()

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
        sigma, rho = self._unit * np.exp(point[-2]), np.tanh(point[-1])
        to_outcome, at = ols.to_coef * self._unit, int(self._intercept)
        outcome = np.insert(ols.coef + to_outcome @ point[count:-2], at, rho * sigma)
        coef = np.concatenate([outcome, probit.to_coef @ point[:count], [sigma, rho]])
        # How the coefficients move with the point, for the delta method.
        moves = block_diag(probit.to_coef, to_outcome, sigma, 1 - rho**2)
        by_outcome = np.insert(moves[count:-2], at, rho * moves[-2] + sigma * moves[-1], axis=0)
        to_coef = np.vstack([by_outcome, moves[:count], moves[-2:]])
        inverse, df = np.linalg.inv(end.information), covariance.df(np.inf)
        if covariance.kind == "nonrobust":
            estimates = Estimates(coef, to_coef @ matrix_root(inverse), df)
        else:
            root = to_coef @ inverse @ self._score_root(point)
            among_seen = replace(covariance, clusters=self._clusters).unseen(ols.basis)
            blind = block_diag(covariance.unseen(probit.basis), among_seen, np.empty((2, 0)))
            estimates = likelihood_estimates(coef, root, to_coef, end.information, blind, df)
        return Maximum(end.loglik + self._jacobian, estimates)

    def _score_root(self, point: Array) -> Array:
        probit, rows = self._step.probit, self._step.probit.sample.size
        scores = np.zeros((len(point), rows))
        seen, unseen = self.likelihood.scores(point)
        scores[:, self._step.observed], scores[: len(unseen), self._unseen] = seen, unseen
        factor = probit.covariance.correction(rows, rows - len(point))
        return probit.covariance.root(scores, np.full(rows, factor))

    def _start(self, rho: float) -> Array:
        """Least squares, corrected as if rho were known."""
        sigma = 1 / np.sqrt(1 - rho**2 * self._shrinkage)
        outcome = -rho * sigma * self._mills_fit
        return np.concatenate([self._step.probit.point, outcome, [np.log(sigma), np.arctanh(rho)]])
