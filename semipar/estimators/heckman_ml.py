"""Heckman's likelihood for one sample: its starts, its search, and its maxima in user units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from semipar.arrays import Array, slices
from semipar.covariance.equations import FIRST_STEP, EstimatingEquations, Scores
from semipar.covariance.estimates import Estimates
from semipar.errors import ConvergenceError, IdentificationError
from semipar.estimators.probit import IndexStep, Probit
from semipar.families.probit import mills, shrinkage
from semipar.inference.series_model import SeriesRegression
from semipar.smoothers.bases import thinned
from semipar.solvers.heckman import ATANH_RHO, LOG_SIGMA, JointLikelihood, Likelihood, search
from semipar.solvers.least_squares import Regression
from semipar.solvers.newton import Ascent
from semipar.terms.layout import LINEAR
from semipar.terms.smooth import SELECTION_BIAS

STARTS = (-0.9, -0.5, 0.0, 0.5, 0.9)
#: On more than twice so many rows for each regime, the starts are first tried on so many.
_SCOUT_ROWS = 3000
#: In atanh rho: the standard error of a sharp maximum, and how far all the rows may move it.
_SHARP, _SAME_MAXIMUM = 0.2, 0.5

#: Orthonormal regressors, the log-likelihood's slopes in their index, and the rows of both.
type Slopes = tuple[Array, Array, Array]


@dataclass(frozen=True, eq=False)
class Maximum:
    """One local maximum of the likelihood."""

    loglik: float
    #: The blocks of the two-step estimator, and "sigma" and "rho", with one for each regime.
    estimates: Estimates


def estimates_at(
    end: Ascent,
    coef: Array,
    moves: Array,
    blocks: Mapping[str, slice],
    probit: Probit,
    by_index: Array,
    others: Sequence[Slopes],
) -> Estimates:
    """Coefficients in the data's units, given how they move with the point at a maximum.

    ``by_index`` has every row's slope in the selection index, and ``others`` the further slopes.
    """
    uncertain = probit.perfect.rows
    parts = (probit.basis, by_index[uncertain], uncertain), *others
    scores = tuple(Scores.of_basis(b, own, likelihood=True, rows=rows) for b, own, rows in parts)
    bread, covariance = moves @ np.linalg.inv(end.information), probit.sample.covariance
    equations = EstimatingEquations(coef, bread, scores, covariance, blocks, True, end.information)
    return equations.estimates()


def interior(ends: Sequence[Ascent], rhos: Array) -> tuple[list[Ascent], float | None]:
    """The maxima, and any boundary of rho on the way to which the likelihood passes them all."""
    maxima, boundary = [end for end in ends if end.converged], None
    if ends and not ends[0].converged:
        boundary = float(np.sign(max(ends[0].point[rhos], key=abs)))
    if not maxima and boundary is None:
        raise ConvergenceError('No start led to a maximum of the likelihood. Use method="twostep".')
    if not maxima:
        raise IdentificationError(
            f"The likelihood rises all the way to rho = {boundary:g}, where it has no valid "
            "standard errors. That happens in small samples with strong selection, or when the "
            'errors are not normal. For a linear outcome use method="twostep", or semipar.plm.'
        )
    return maxima, boundary


class _Regime:
    """The rows that share an error, on orthonormal columns and with a standardised outcome.

    Turning every sign makes an untreated row one that is selected.
    """

    def __init__(
        self, second: SeriesRegression, step: IndexStep, rows: Array, censored: Array
    ) -> None:
        sample, probit, layout = second.sample, step.probit, second.layout
        self.seen, self.signs, matrix = step.observed[rows], step.signs[rows], sample.linear.matrix
        if len(rows) < sample.size:
            matrix = matrix.T.take(rows, axis=1).T
        used = np.flatnonzero(matrix.any(axis=0))
        #: The positions of its coefficients in the layout.
        self.positions = np.append(
            np.arange(int(layout.intercept)), layout.blocks[LINEAR].start + used
        )
        matrix = matrix if len(used) == matrix.shape[1] else matrix[:, used]
        self.ols = Regression([matrix], sample.response[rows], None, layout.intercept)
        self.unit, weights = (
            np.sqrt(self.ols.residual_squares / len(rows)),
            probit.sample.all_weights,
        )
        columns = np.vstack([probit.whole_basis.take(self.seen, axis=1), self.ols.basis])
        columns *= self.signs
        self.likelihood = Likelihood(
            columns,
            self.signs * self.ols.resid / self.unit,
            weights[self.seen],
            probit.perfect.signs[self.seen] == 0,
            probit.whole_basis.take(censored, axis=1),
            probit.sample.response[censored],
            weights[censored],
        )
        self.log_scale_term = -weights[self.seen].sum() * np.log(self.unit)
        self.index = self.signs * probit.index[self.seen]
        ratio = mills(self.index)
        self._mills_fit = self.ols.basis @ (self.signs * ratio)
        self._shrinkage = shrinkage(self.index, ratio).mean()

    def start(self, rho: float) -> Array:
        """Least squares, corrected as if rho were known."""
        sigma = 1 / np.sqrt(1 - rho**2 * self._shrinkage)
        return np.append(-rho * sigma * self._mills_fit, [np.log(sigma), np.arctanh(rho)])

    def scores(self, slopes: Sequence[Array]) -> list[Slopes]:
        """Those of the outcome's index, of sigma and of rho."""
        constant = np.full((1, len(self.seen)), len(self.seen) ** -0.5)
        errors = ((constant, own / constant[0], self.seen) for own in slopes[2:4])
        return [(self.ols.basis, self.signs * slopes[1], self.seen), *errors]


class LikelihoodProblem:
    """The likelihood of all the regimes, and the way back to the data's units."""

    def __init__(self, second: SeriesRegression, step: IndexStep) -> None:
        self._step, self._layout, probit = step, second.layout, step.probit
        # The rows without an outcome go with the first regime.
        self._regimes = [
            _Regime(second, step, rows, step.censored[: 0 if at else None])
            for at, rows in enumerate(step.regime_rows)
        ]
        sizes = (len(regime.positions) + 2 for regime in self._regimes)
        self._own = [len(probit.point) + np.r_[own] for own in slices(sizes)]
        self.likelihood = JointLikelihood(
            [regime.likelihood for regime in self._regimes],
            [np.append(np.arange(len(probit.point)), own) for own in self._own],
        )
        #: The positions of each regime's atanh rho.
        self.rhos = np.array([own[ATANH_RHO] for own in self._own])
        self._log_scale_term = sum(regime.log_scale_term for regime in self._regimes)
        self.independent_loglik = probit.loglik + self._log_scale_term
        self.independent_loglik -= second.sample.size * (1 + np.log(2 * np.pi)) / 2

    def search(self, first_rhos: Array) -> list[Ascent]:
        """Climb from the two-step estimate, and from several values of each rho in turn."""
        first = np.clip(first_rhos, STARTS[0], STARTS[-1])
        others = (np.where(own, rho, first) for own in np.eye(len(first)) for rho in STARTS)
        starts, index = [self._start(rhos) for rhos in (first, *others)], self._step.probit.index
        if (share := _SCOUT_ROWS * len(first) / len(index)) < 0.5:
            scouted = search(self._thinned(share), starts, self.rhos)
            # One sharp maximum on a part of the rows leaves no room for another on all of them.
            if len(scouted) == 1 and scouted[0].converged:
                variances = np.diag(np.linalg.inv(scouted[0].information))[self.rhos]
                ends = (
                    search(self.likelihood, starts[:1], self.rhos)
                    if variances.max() < _SHARP**2
                    else []
                )
                if (
                    ends
                    and np.abs(ends[0].point - scouted[0].point)[self.rhos].max() < _SAME_MAXIMUM
                ):
                    return ends
        return search(self.likelihood, starts, self.rhos)

    def maximum(self, end: Ascent) -> Maximum:
        """A maximum in the data's own units."""
        probit, point, size = self._step.probit, end.point, self._layout.size
        count, regimes = len(probit.point), len(self._regimes)
        blocks_after = slices([size, count, regimes, regimes])[1:]
        own = dict(zip((FIRST_STEP, "sigma", "rho"), blocks_after, strict=True))
        blocks = {**self._layout.blocks, **own}
        # The coefficients, and how they move with the point, for the delta method.
        coef, moves = np.zeros(own["rho"].stop), np.zeros((own["rho"].stop, len(point)))
        coef[own[FIRST_STEP]], moves[own[FIRST_STEP], :count] = (
            probit.to_coef @ point[:count],
            probit.to_coef,
        )
        for at, (regime, places) in enumerate(zip(self._regimes, self._own, strict=True)):
            to_outcome = regime.ols.to_coef * regime.unit
            coef[regime.positions] = regime.ols.coef + to_outcome @ point[places[:-2]]
            moves[np.ix_(regime.positions, places[:-2])] = to_outcome
            sigma, rho = (
                regime.unit * np.exp(point[places[LOG_SIGMA]]),
                np.tanh(point[places[ATANH_RHO]]),
            )
            errors = [blocks[name].start + at for name in ("sigma", "rho", SELECTION_BIAS)]
            coef[errors] = sigma, rho, rho * sigma
            moves[np.ix_(errors, places[-2:])] = [
                [sigma, 0],
                [0, 1 - rho**2],
                [rho * sigma, sigma * (1 - rho**2)],
            ]
        found = estimates_at(end, coef, moves, blocks, probit, *self._scores(point))
        return Maximum(end.loglik + self._log_scale_term, found)

    def _scores(self, point: Array) -> tuple[Array, list[Slopes]]:
        """Those of the selection index, and then each regime's own."""
        by_index, scores = np.zeros(self._step.probit.sample.size), []
        for regime, places in zip(self._regimes, self.likelihood.places, strict=True):
            slopes = regime.likelihood.slopes(point[places])
            by_index[regime.seen] = regime.signs * slopes[0]
            by_index[self._step.censored[: len(slopes[4])]] = slopes[4]
            scores += regime.scores(slopes)
        return by_index, scores

    def _start(self, rhos: Array) -> Array:
        own = (regime.start(rho) for regime, rho in zip(self._regimes, rhos, strict=True))
        return np.concatenate([self._step.probit.point, *own])

    def _thinned(self, share: float) -> JointLikelihood:
        """The likelihood of a share of the rows, which does not depend on their order."""
        parts = []
        for regime in self._regimes:
            censored = self._step.censored[: len(regime.likelihood.censored_weights)]
            keys = (
                regime.likelihood.response + regime.index * np.sqrt(2),
                self._step.probit.index[censored],
            )
            rows = (thinned(np.argsort(key), max(int(share * len(key)), 500)) for key in keys)
            parts.append(regime.likelihood.thinned(*rows))
        return JointLikelihood(parts, self.likelihood.places)
