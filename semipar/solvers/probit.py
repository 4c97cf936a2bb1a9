"""The probit likelihood, its maximum, and its Lasso."""

from functools import partial

import numpy as np
from scipy import special

from semipar.arrays import Array
from semipar.errors import ConvergenceError
from semipar.passes import row_wise, sum_over_rows
from semipar.solvers.lasso import Lasso
from semipar.solvers.least_squares import weighted_gram
from semipar.solvers.newton import Ascent, maximise

#: The duality gap, of the likelihood's quadratic model, that ends a fit.
_LASSO_TOLERANCE = 1e-11


def log_cdf_and_mills(index: Array) -> tuple[Array, Array]:
    """Log Φ and the inverse Mills ratio φ/Φ, both exact far into the tails."""
    cdf = special.ndtr(np.maximum(index, -20.0))
    log_cdf = np.log(cdf)
    ratio = np.exp(-0.5 * index * index) / (np.sqrt(2 * np.pi) * cdf)
    tail = index < -20.0
    if tail.any():
        log_cdf[tail] = special.log_ndtr(index[tail])
        ratio[tail] = np.sqrt(2 / np.pi) / special.erfcx(-index[tail] / np.sqrt(2))
    return log_cdf, ratio


def mills(index: Array) -> Array:
    """The inverse Mills ratio φ/Φ."""
    return row_wise(lambda part: log_cdf_and_mills(part)[1], index)


def derivatives(index: Array, signs: Array) -> tuple[Array, Array, Array]:
    """Each row's log-likelihood, and its slope and minus its curvature in the index."""
    signed = signs * index
    log_cdf, ratio = log_cdf_and_mills(signed)
    return log_cdf, signs * ratio, np.clip(ratio * (ratio + signed), 0.0, 1.0)


def probit_terms(
    columns: Array, signs: Array, weights: Array, coef: Array
) -> tuple[float, Array, Array]:
    """The log-likelihood, its gradient and the information.

    ``signs`` is 1 for selected rows and -1 for the others.
    """

    def terms(part: slice) -> tuple[Array, Array, Array]:
        some, weight = columns[:, part], weights[part]
        loglik, slope, curvature = derivatives(coef @ some, signs[part])
        return weight @ loglik, some @ (weight * slope), weighted_gram(some, weight * curvature)

    return sum_over_rows(terms, len(signs), len(columns))


def maximise_probit(columns: Array, signs: Array, weights: Array, start: Array) -> Ascent:
    """Maximum likelihood."""
    return maximise(partial(probit_terms, columns, signs, weights), start)


class ProbitLasso:
    """Minimises the mean negative log-likelihood plus an l1 penalty, by proximal Newton steps.

    Each solution is the next one's start. The intercept is never penalised.
    """

    def __init__(
        self, columns: Array, signs: Array, weights: Array, intercept: bool = True
    ) -> None:
        self._columns, self._signs, self._intercept = columns, signs, intercept
        self._weights = weights / weights.sum()
        self.coef = np.zeros(len(columns))
        self.level = float(special.ndtri(self._weights @ (signs > 0))) if intercept else 0.0
        self._move(np.full(len(signs), self.level))
        self._score = columns @ self._slope

    def solve(self, penalties: Array, tolerance: float = _LASSO_TOLERANCE) -> Array:
        """The coefficients at one penalty for each column."""
        for _ in range(200):
            if _gap(self._score, self.coef, penalties) <= tolerance:
                return self.coef.copy()
            pull = np.where(self.coef != 0, np.inf, np.abs(self._score) / penalties)
            room = min(2 * np.count_nonzero(self.coef) + 10, np.count_nonzero(pull > 0.9))
            self._descend(np.sort(np.argpartition(-pull, room - 1)[:room]), penalties, tolerance)
            self._score = self._columns @ self._slope
        raise ConvergenceError(
            "The probit Lasso did not converge: at this penalty the selected rows are nearly "
            "separated from the others. Use fewer terms in select()."
        )

    def _descend(self, working: Array, penalties: Array, tolerance: float) -> None:
        """Newton steps on a working set, each a weighted Lasso."""
        columns, penalties = self._columns[working], penalties[working]
        for _ in range(20):
            curvature = np.maximum(self._curvature, 1e-12 * self._weights)
            share = curvature / curvature.sum() * self._intercept
            means, root = columns @ share, np.sqrt(curvature * len(curvature))
            response = self._index + self._slope / curvature
            centre = response @ share
            target = (response - centre) * root
            inner = 0.1 * tolerance / max(np.mean(target**2), tolerance)
            solver = Lasso((columns - means[:, None]) * root)
            start = self.coef[working][None, None]
            coef = solver.solve(target[None, None], penalties[None], start, inner)[0, 0]
            self._step(working, penalties, coef, centre - means @ coef, columns)
            if _gap(columns @ self._slope, self.coef[working], penalties) <= tolerance:
                return

    def _step(
        self, working: Array, penalties: Array, coef: Array, level: float, columns: Array
    ) -> None:
        """Move towards a proposal as far as the objective falls."""
        old, index = self.coef[working], self._index
        objective = self._loss + penalties @ np.abs(old)
        change = coef @ columns + level - index
        for length in 0.5 ** np.arange(30):
            self._move(index + length * change)
            new = coef if length == 1 else old + length * (coef - old)
            if self._loss + penalties @ np.abs(new) <= objective + 1e-14:
                break
        self.coef[working] = new
        self.level += length * (level - self.level)

    def _move(self, index: Array) -> None:
        loglik, slope, curvature = derivatives(index, self._signs)
        self._index, self._loss = index, -self._weights @ loglik
        self._slope, self._curvature = self._weights * slope, self._weights * curvature


def _gap(score: Array, coef: Array, penalties: Array) -> float:
    """The Lasso's duality gap, with one for the loss: the scaled score has variance one."""
    strongest = np.max(np.abs(score) / penalties, initial=1.0)
    return 0.5 * (1 - 1 / strongest) ** 2 + penalties @ np.abs(coef) - score @ coef / strongest
