"""What the solvers need to know of a likelihood with one index."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from semipar.arrays import Array
from semipar.partitions.lazy import by_row
from semipar.passes import sum_of


@dataclass(frozen=True)
class Family:
    """A link, and the log-likelihood of a row up to a term in its outcome alone."""

    name: str
    #: From the outcome's mean to the index, and back; and that mean's slope in the index.
    link: Callable[[Array], Array]
    mean: Callable[[Array], Array]
    mean_slope: Callable[[Array], Array]
    #: From indexes and outcomes: each row's log-likelihood, its slope and minus its curvature.
    derivatives: Callable[[Array, Array], tuple[Array, Array, Array]]
    #: The expectation of the last, at some indexes.
    information: Callable[[Array], Array]
    #: For some outcomes, the highest log-likelihood that any index gives.
    saturated: Callable[[Array], Array]
    #: The outcome's least and greatest value.
    bounds: tuple[float, float]
    #: The term that ``derivatives`` leaves out.
    constant: Callable[[Array], Array] = np.zeros_like

    @property
    def is_linear(self) -> bool:
        """Whether least squares fits it."""
        return bool(np.isinf(self.bounds).all())

    @property
    def is_binary(self) -> bool:
        """Whether its mean is a probability."""
        return self.bounds == (0, 1)

    def deviance(self, index: Array, response: Array, weights: Array) -> float:
        """Twice the log-likelihood that an index lacks."""
        return 2 * float(sum_of(self._lacking, index, response, weights))

    def highest_loglik(self, response: Array, weights: Array) -> float:
        """That of a perfect fit."""
        return float(sum_of(self._highest, response, weights))

    def score(self, index: Array, response: Array) -> Array:
        """The slope of each row's log-likelihood in the index."""
        return by_row(self._score, index, response)

    def _lacking(self, index: Array, response: Array, weights: Array) -> Array:
        return weights @ (self.saturated(response) - self.derivatives(index, response)[0])

    def _highest(self, response: Array, weights: Array) -> Array:
        return weights @ (self.saturated(response) + self.constant(response))

    def _score(self, index: Array, response: Array) -> Array:
        return self.derivatives(index, response)[1]

    def sides(self, response: Array) -> Array:
        """-1 for an outcome at the lower bound, 1 at the upper, and else 0."""
        return np.int8(1) * (response == self.bounds[1]) - (response == self.bounds[0])


def saturated_binary(response: Array) -> Array:
    """Minus the entropy of each share."""
    return -special.entr(response) - special.entr(1 - response)
