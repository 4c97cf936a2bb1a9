"""The likelihood of a binary outcome under selection: a bivariate probit."""

import numpy as np
from scipy import special

from semipar.arrays import Array
from semipar.families import PROBIT

#: Owen's formula is exact to about this, and divides by each index.
_LEAST_CHANCE, _LEAST_INDEX = 1e-15, 1e-150


def both_chance(first: Array, second: Array, rho: Array | float) -> tuple[Array, Array]:
    """The bivariate normal distribution function (Owen 1956), and its slopes in all three."""
    first, second = (np.where(own == 0, _LEAST_INDEX, own) for own in (first, second))
    spread, chance = np.sqrt(1 - rho**2), -0.5 * (np.sign(first) != np.sign(second))
    slopes: list[Array] = []
    for own, other in ((second, first), (first, second)):
        given = (other - rho * own) / spread
        chance = chance + special.ndtr(own) / 2 - special.owens_t(own, given / own)
        slopes.insert(0, PROBIT.mean_slope(own) * special.ndtr(given))
    density = PROBIT.mean_slope(first) * PROBIT.mean_slope(given) / spread
    return np.maximum(chance, _LEAST_CHANCE), np.array([*slopes, density])


def derivatives(
    selection: Array, index: Array, response: Array, atanh_rho: float
) -> tuple[Array, Array, Array]:
    """Each selected row's log-likelihood; its slopes in those three; and minus its curvatures."""
    signs, rho = 2 * response - 1, np.tanh(atanh_rho)
    first, second, own_rho = selection, signs * index, signs * rho
    chance, slopes = both_chance(first, second, own_rho)
    slopes, precision = slopes / chance, 1 / (1 - rho**2)
    by_first, by_second, by_rho = slopes
    cross = [-by_rho * precision * (a - own_rho * b) for a, b in ((first, second), (second, first))]
    distance = precision * (first**2 + second**2 - 2 * own_rho * first * second)
    bends = np.array(
        [
            [-first * by_first - own_rho * by_rho, by_rho, cross[0]],
            [by_rho, -second * by_second - own_rho * by_rho, cross[1]],
            [*cross, by_rho * precision * (own_rho * (1 - distance) + first * second)],
        ]
    )
    chain = np.array([np.ones(len(signs)), signs, signs / precision])
    curvatures = (slopes * slopes[:, None] - bends) * chain * chain[:, None]
    curvatures[2, 2] += 2 * rho * by_rho * chain[2]
    return np.log(chance), slopes * chain, curvatures
