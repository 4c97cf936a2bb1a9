"""The probit likelihood and its maximum."""

from functools import partial

import numpy as np
from scipy import special

from semipar.arrays import Array
from semipar.passes import row_wise, sum_over_rows
from semipar.solvers.least_squares import weighted_gram
from semipar.solvers.newton import Ascent, maximise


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


def shrinkage(index: Array, ratio: Array) -> Array:
    """Minus the slope of the Mills ratio: the share of a normal's variance that selection takes."""
    return np.minimum(np.maximum(ratio * (ratio + index), 0.0), 1.0)


def derivatives(index: Array, signs: Array) -> tuple[Array, Array, Array]:
    """Each row's log-likelihood, and its slope and minus its curvature in the index."""
    signed = signs * index
    log_cdf, ratio = log_cdf_and_mills(signed)
    return log_cdf, signs * ratio, shrinkage(signed, ratio)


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
