"""Yatchew's differencing, which removes a curve without estimating it."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from semipar.arrays import Array, group_sums, ratio
from semipar.errors import check_count
from semipar.smoothers.base import Projection, Smoother
from semipar.smoothers.series import Spline


@dataclass(frozen=True)
class Difference(Smoother):
    """Yatchew's (1997) estimator of the coefficients, with optimal differencing weights.

    The curve, its intervals and the predictions are those of the default spline.

    Parameters
    ----------
    order : int
        How many neighbours each difference reaches. The variance is 1 + 1/(2 order) times the
        efficient one, and the bias grows with the order.
    """

    order: int = 1

    def __post_init__(self) -> None:
        check_count("order", self.order, 1, 1000)

    @property
    def name(self) -> str:
        """What the summary calls it."""
        return f"differencing of order {self.order}"

    def fit(self, index: Array, columns: Array, weights: Array | None = None) -> Projection:
        """The spline's projection, since differences give none."""
        return Spline().fit(index, columns, weights)


class Neighbours:
    """The pairs of rows within some ranks of each other, averaged over all orders of the ties.

    Optimal differences' squares add up to those of the gaps within these pairs.
    """

    def __init__(self, index: Array, order: int) -> None:
        self._codes, sizes = np.unique(index, return_inverse=True, return_counts=True)[1:]
        groups, shape = np.sort(self._codes), (len(sizes),) * 2
        pairs = sparse.csr_array(shape)
        for lag in range(1, order + 1):
            pairs += sparse.csr_array(
                (np.ones(len(groups) - lag), (groups[lag:], groups[:-lag])), shape
            )
        pairs = (pairs + pairs.T).tocoo()
        possible = sizes[pairs.row] * (sizes[pairs.col] - (pairs.row == pairs.col))
        self._shares = sparse.csr_array(
            (ratio(pairs.data, possible), (pairs.row, pairs.col)), shape
        )
        self.has_ties = len(sizes) < len(index)
        #: Each row's number of neighbours.
        self.counts = self.sums(np.ones((1, len(index))))[0]

    def sums(self, rows: Array) -> Array:
        """Each variable's sum over each row's neighbours."""
        totals = (self._shares @ group_sums(rows, self._codes).T).T
        return totals[:, self._codes] - self._shares.diagonal()[self._codes] * rows

    def gaps(self, rows: Array) -> Array:
        """Each variable's sum of gaps to each row's neighbours."""
        return rows * self.counts - self.sums(rows)
