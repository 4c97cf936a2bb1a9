"""What the solvers need to know of a likelihood with one index."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from semipar.arrays import Array
from semipar.partitions.lazy import by_row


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

    def loglik(self, index: Array, response: Array) -> Array:
        """Each row's log-likelihood."""
        return by_row(self._derivative, 0, index, response)

    def score(self, index: Array, response: Array) -> Array:
        """Its slope in the index."""
        return by_row(self._derivative, 1, index, response)

    def _derivative(self, order: int, index: Array, response: Array) -> Array:
        return self.derivatives(index, response)[order]

    def sides(self, response: Array) -> Array:
        """-1 for an outcome at the lower bound, 1 at the upper, and else 0."""
        return (response == self.bounds[1]) - 1.0 * (response == self.bounds[0])


def saturated_binary(response: Array) -> Array:
    """Minus the entropy of each share."""
    return -special.entr(response) - special.entr(1 - response)
