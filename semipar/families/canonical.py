"""The families whose score is the outcome less its mean."""

import numpy as np
from scipy import special

from semipar.arrays import Array
from semipar.families.family import Family, saturated_binary


def _normal(index: Array, response: Array) -> tuple[Array, Array, Array]:
    return -0.5 * (response - index) ** 2, response - index, np.ones(len(index))


def _logistic_density(index: Array) -> Array:
    odds = np.exp(-np.abs(index))
    return odds / (1 + odds) ** 2


def _logistic(index: Array, response: Array) -> tuple[Array, Array, Array]:
    # All is written in the odds of the less likely side, so that no tail is lost to rounding.
    odds, sign = np.exp(-np.abs(index)), np.copysign(1.0, index)
    unlikely, gap = odds / (1 + odds), response - (1 + sign) / 2
    return gap * index - np.log1p(odds), gap + sign * unlikely, unlikely / (1 + odds)


def _poisson(index: Array, response: Array) -> tuple[Array, Array, Array]:
    mean = np.exp(index)
    return response * index - mean, response - mean, mean


def _saturated_count(response: Array) -> Array:
    return -special.entr(response) - response


def _less_log_factorial(response: Array) -> Array:
    return -special.gammaln(response + 1)


GAUSSIAN = Family(
    "gaussian",
    np.asarray,
    np.asarray,
    np.ones_like,
    _normal,
    np.ones_like,
    np.zeros_like,
    (-np.inf, np.inf),
)
LOGIT = Family(
    "logit",
    special.logit,
    special.expit,
    _logistic_density,
    _logistic,
    _logistic_density,
    saturated_binary,
    (0, 1),
)
POISSON = Family(
    "poisson",
    np.log,
    np.exp,
    np.exp,
    _poisson,
    np.exp,
    _saturated_count,
    (0, np.inf),
    _less_log_factorial,
)
