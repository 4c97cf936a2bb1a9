"""The likelihood of the selection model with normal errors, and a search for its maxima."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from semipar.arrays import Array
from semipar.families.probit import PROBIT, log_cdf_and_mills, shrinkage
from semipar.passes import sum_over_rows
from semipar.solvers.least_squares import weighted_gram
from semipar.solvers.newton import Ascent, Objective, glm_objective, maximise

#: atanh(rho) beyond which rho counts as 1: it is then within 3e-7.
BOUNDARY = 8.0
#: The two parameters that follow the coefficients.
LOG_SIGMA, ATANH_RHO = -2, -1


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A function of the selection coefficients, the outcome's, log sigma and atanh rho.

    Columns are held as rows. Rows whose outcome is not seen add a probit term only.
    """

    #: The selection columns and then the outcome's, on the rows whose outcome is seen.
    seen: Array
    response: Array
    seen_weights: Array
    #: False for a seen row that is selected for certain, and so adds a normal density only.
    uncertain: Array
    censored: Array
    censored_selected: Array
    censored_weights: Array

    @cached_property
    def _outcome_gram(self) -> Array:
        return weighted_gram(self.seen[len(self.censored) :], self.seen_weights)

    def __call__(self, point: Array) -> tuple[float, Array, Array]:
        """The log-likelihood, its gradient and the information."""
        first, second = slice(len(self.censored)), slice(len(self.censored), -2)
        loglik, gradient, information = sum_over_rows(
            partial(self._seen_terms, point), len(self.response), len(self.seen)
        )
        information[second, second] += self._outcome_gram * np.exp(-2 * point[LOG_SIGMA])
        censored = glm_objective(
            PROBIT, self.censored, self.censored_selected, self.censored_weights, point[first]
        )
        gradient[first] += censored[1]
        information[first, first] += censored[2]
        return loglik + censored[0], gradient, information

    def _seen_terms(self, point: Array, rows: slice) -> tuple[float, Array, Array]:
        """The same for some seen rows, but for the information of least squares."""
        count, seen, weights = len(self.censored), self.seen[:, rows], self.seen_weights[rows]
        first, second = slice(count), slice(count, -2)
        sigma, cosh, sinh = (
            np.exp(point[LOG_SIGMA]),
            np.cosh(point[ATANH_RHO]),
            np.sinh(point[ATANH_RHO]),
        )
        error, tilted, turn = self._parts(point, rows)
        log_cdf, ratio = log_cdf_and_mills(tilted)
        at_risk = weights * self.uncertain[rows]
        curvature = shrinkage(tilted, ratio) * at_risk
        pull, weighted_error = ratio * at_risk, error * weights
        # The tilted index moves with the parameters as these factors times [seen; error; turn].
        factors = np.repeat(
            [cosh, -sinh / sigma, -sinh, 1.0], [count, len(point) - count - 2, 1, 1]
        )
        extra = np.array([error, turn])
        sums = seen @ np.array([pull, weighted_error, curvature * error, curvature * turn]).T
        information = np.empty((len(point), len(point)))
        information[:-2, :-2] = weighted_gram(seen, curvature)
        information[:-2, -2:], information[-2:, -2:] = sums[:, 2:], extra * curvature @ extra.T
        information *= factors * factors[:, None]
        squares, pulled = weighted_error @ error, extra @ pull
        information[first, ATANH_RHO] -= sinh * sums[first, 0]
        information[second, LOG_SIGMA] += (2 * sums[count:, 1] - sinh * sums[count:, 0]) / sigma
        information[second, ATANH_RHO] += cosh * sums[count:, 0] / sigma
        information[-2, -2:] += 2 * squares - sinh * pulled[0], cosh * pulled[0]
        information[ATANH_RHO, ATANH_RHO] -= pull @ tilted
        information = np.triu(information) + np.triu(information, 1).T
        gradient = factors * np.append(sums[:, 0], pulled)
        gradient[second] += sums[count:, 1] / sigma
        gradient[LOG_SIGMA] += squares - weights.sum()
        loglik = (
            at_risk @ log_cdf
            - squares / 2
            - weights.sum() * (point[LOG_SIGMA] + np.log(2 * np.pi) / 2)
        )
        return loglik, gradient, information

    def slopes(self, point: Array) -> tuple[Array, ...]:
        """Weighted slopes of the rows' log-likelihoods.

        Those of observed rows in both indexes, log sigma and atanh rho; then of censored rows.
        """
        error, tilted, turn = self._parts(point, slice(None))
        ratio = log_cdf_and_mills(tilted)[1] * self.uncertain
        rest = error - ratio * np.sinh(point[ATANH_RHO])
        seen = (
            ratio * np.cosh(point[ATANH_RHO]),
            rest / np.exp(point[LOG_SIGMA]),
            error * rest - 1,
            ratio * turn,
        )
        censored = PROBIT.derivatives(
            point[: len(self.censored)] @ self.censored, self.censored_selected
        )[1]
        return *(slope * self.seen_weights for slope in seen), censored * self.censored_weights

    def thinned(self, seen: Array, censored: Array) -> Likelihood:
        """The likelihood of some rows."""
        first = (
            self.seen[:, seen],
            self.response[seen],
            self.seen_weights[seen],
            self.uncertain[seen],
        )
        second = (
            self.censored[:, censored],
            self.censored_selected[censored],
            self.censored_weights[censored],
        )
        return Likelihood(*first, *second)

    def _parts(self, point: Array, rows: slice) -> tuple[Array, Array, Array]:
        """The standardised error, the index given it, and that index's slope in atanh rho."""
        count, seen = len(self.censored), self.seen[:, rows]
        index = point[:count] @ seen[:count]
        error = (self.response[rows] - point[count:-2] @ seen[count:]) / np.exp(point[LOG_SIGMA])
        cosh, sinh = np.cosh(point[ATANH_RHO]), np.sinh(point[ATANH_RHO])
        return error, index * cosh + error * sinh, index * sinh + error * cosh


@dataclass(frozen=True, eq=False)
class JointLikelihood:
    """The sum of the regimes' likelihoods, each a function of some places in one point."""

    parts: Sequence[Likelihood]
    places: Sequence[Array]

    def __call__(self, point: Array) -> tuple[float, Array, Array]:
        """The log-likelihood, its gradient and the information."""
        loglik, gradient, information = 0.0, np.zeros(len(point)), np.zeros((len(point),) * 2)
        for part, places in zip(self.parts, self.places, strict=True):
            own = part(point[places])
            loglik += own[0]
            gradient[places] += own[1]
            information[np.ix_(places, places)] += own[2]
        return loglik, gradient, information


def search(likelihood: Objective, starts: Iterable[Array], rhos: Array) -> list[Ascent]:
    """The distinct ends of a climb from each start: maxima, and escapes to a bound of rho."""
    found: list[Ascent] = []

    def is_known(point: Array) -> bool:
        # Within one standard error of a maximum, Newton's method can only end there.
        gaps = ((point - known.point, known.information) for known in found if known.converged)
        return any(gap @ information @ gap < 1 for gap, information in gaps)

    def at_boundary(point: Array) -> bool:
        return bool(np.abs(point[rhos]).max() > BOUNDARY)

    for start in starts:
        ascent = maximise(likelihood, start, lambda point: is_known(point) or at_boundary(point))
        if at_boundary(ascent.point):
            found.append(Ascent(ascent.point, ascent.loglik, ascent.information, False))
        elif ascent.converged and not is_known(ascent.point):
            found.append(ascent)
    return sorted(found, key=lambda ascent: -ascent.loglik)
