"""The probit, and the inverse Mills ratio."""

import numpy as np
from scipy import special

from semipar.arrays import Array
from semipar.families.family import Family, saturated_binary
from semipar.passes import row_wise

#: Below this index Φ nears the smallest float, and asymptotic forms take over.
_FAR_TAIL = -20.0


def log_cdf_and_mills(index: Array) -> tuple[Array, Array]:
    """Log Φ and the inverse Mills ratio φ/Φ, both exact far into the tails."""
    cdf, ratio = _cdf_and_mills(index)
    log_cdf = np.log(cdf, out=cdf)
    if (tail := index < _FAR_TAIL).any():
        log_cdf[tail] = special.log_ndtr(index[tail])
    return log_cdf, ratio


def _cdf_and_mills(index: Array) -> tuple[Array, Array]:
    cdf = special.ndtr(np.maximum(index, _FAR_TAIL))
    ratio = _density(index) / cdf
    if (tail := index < _FAR_TAIL).any():
        ratio[tail] = np.sqrt(2 / np.pi) / special.erfcx(-index[tail] / np.sqrt(2))
    return cdf, ratio


def mills(index: Array) -> Array:
    """The inverse Mills ratio φ/Φ."""
    return row_wise(lambda part: _cdf_and_mills(part)[1], index)


def shrinkage(index: Array, ratio: Array) -> Array:
    """Minus the slope of the Mills ratio: the share of a normal's variance that selection takes."""
    return np.minimum(np.maximum(ratio * (ratio + index), 0.0), 1.0)


def _density(index: Array) -> Array:
    return np.exp(-0.5 * index * index) / np.sqrt(2 * np.pi)


def _derivatives(index: Array, response: Array) -> tuple[Array, Array, Array]:
    if (response * (1 - response)).any():  # A share is a mixture of both outcomes.
        ones, zeros = (_derivatives(index, np.full(len(index), own)) for own in (1.0, 0.0))
        loglik, slope, curvature = response * np.array(ones) + (1 - response) * np.array(zeros)
        return loglik, slope, curvature
    signs = 2 * response - 1
    log_cdf, ratio = log_cdf_and_mills(signed := signs * index)
    return log_cdf, signs * ratio, shrinkage(signed, ratio)


def _information(index: Array) -> Array:
    return mills(index) * mills(-index)


PROBIT = Family(
    "probit",
    special.ndtri,
    special.ndtr,
    _density,
    _derivatives,
    _information,
    saturated_binary,
    (0, 1),
)
