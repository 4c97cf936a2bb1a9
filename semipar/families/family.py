"""What the solvers need to know of a likelihood with one index."""

from collections.abc import Callable
from dataclasses import dataclass

from semipar.arrays import Array


@dataclass(frozen=True)
class Family:
    """A link, and the log-likelihood of a row."""

    #: From the outcome's mean to the index, and back; and that mean's slope in the index.
    link: Callable[[Array], Array]
    mean: Callable[[Array], Array]
    mean_slope: Callable[[Array], Array]
    #: From indexes and outcomes: each row's log-likelihood, its slope and minus its curvature.
    derivatives: Callable[[Array, Array], tuple[Array, Array, Array]]
