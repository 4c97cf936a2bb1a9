"""The smoother protocol, and the criterion by which smoothers tune themselves."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any, ClassVar

import numpy as np

from semipar.arrays import Array, edges_below, group_sums, ratio
from semipar.distribution import Distribution
from semipar.partitions.lazy import over_rows
from semipar.passes import look_up, row_wise
from semipar.smoothers.bases import thinned

#: A curve with intervals gets this many times the degrees of freedom that predict best, because
#: smoothing bias is not in its standard errors.
UNDERSMOOTHING = 1.5


@dataclass(frozen=True, eq=False)
class Projection:
    """A smoother's fit of several columns on one index."""

    #: Maps an index to the fitted functions' values, a column for each.
    predict: Callable[[Array], Array]
    #: The values on the rows that were fitted; out of fold if the smoother is cross-fitted.
    fitted: Array
    #: Each column's effective degrees of freedom, the level included.
    edf: Array
    #: Each column's tuning, in words.
    tuning: list[str]


class Smoother(ABC):
    """A nonparametric regression that projects many columns on one index.

    A subclass implements :meth:`fit`, and can then be passed to :func:`semipar.plm`.
    """

    #: The most variables that the index may have.
    max_variables: ClassVar[int] = 1
    #: Whether resampling round a smooth pilot gives valid intervals for its curve.
    can_bootstrap: ClassVar[bool] = False

    @property
    def name(self) -> str:
        """What the summary calls it."""
        return type(self).__name__

    @property
    def is_fixed(self) -> bool:
        """Whether the caller has set its tuning, and so wants exactly that estimator."""
        return any(
            getattr(self, option, None) is not None for option in ("bandwidth", "ridge", "L")
        )

    @property
    def is_penalised(self) -> bool:
        """Whether its curves are presmoothed on rich bases, and then resmoothed."""
        return False

    @abstractmethod
    def fit(self, index: Array, columns: Array, weights: Array | None = None) -> Projection:
        """Regress each column on the index, tuning for each from the data.

        Parameters
        ----------
        index : array, rows by variables
        columns : array, rows by columns
        weights : array, optional
            Positive precision weights.
        """

    def for_curve(self, rows: int) -> Smoother:
        """The variant that fits g itself, if intervals need it to smooth less."""
        return self

    def fit_curve(self, index: Array, target: Array, weights: Array | None = None) -> Projection:
        """Fit g itself to the outcome less its linear part."""
        return self.for_curve(len(index)).fit(index, target[:, None], weights)


def aicc(residual_squares: Array, edf: Array | float, rows: Array | float) -> Array:
    """The corrected AIC of Hurvich, Simonoff and Tsai; infinite when the fit is saturated."""
    room = rows - np.asarray(edf) - 2.0
    penalty = np.where(room > 0, 2 * (edf + 1.0) / np.maximum(room, 1e-9), np.inf)
    return np.log(np.maximum(residual_squares, 1e-300)) + penalty


def effective_rows(
    index: Array, columns: Array, weights: Array | None, distinct: Sequence[Array] | None = None
) -> Array:
    """For each column, the number of rows that its tuning may count on.

    Under precision weights it is all of them. Sampling weights let a fit chase the heavy rows'
    errors, which are no smaller than the others, and so count for fewer (Kish's effective size).
    """
    rows = len(index)
    if weights is None:
        return np.full(columns.shape[1], float(rows))
    each = max(round(min(rows / 20, 400) ** (1 / index.shape[1])), 2)
    cells, count = _cells(index, each, distinct)
    pool = over_rows(Pool.of_cells, index, columns, weights, cells, count)
    noise = (columns - look_up(pool.means, cells)) ** 2
    found = pool.weights.sum() * ratio(pool.within, weights**2 @ noise)
    return found.clip(min(rows, 30), rows)


@dataclass(frozen=True, eq=False)
class Pool:
    """Rows merged into cells, so that tuning costs the same whatever the sample size."""

    index: Array
    weights: Array
    #: The columns' weighted means, cells by columns.
    means: Array
    #: Each column's sum of squares within cells, with a floor that rounding cannot undercut.
    within: Array

    @classmethod
    def build(
        cls,
        index: Array,
        columns: Array,
        weights: Array | None,
        cells: int,
        distinct: Sequence[Array] | None = None,
    ) -> Pool:
        """Merge ties, and neighbours too where a variable has more distinct values than cells."""
        return over_rows(
            cls.of_cells, index, columns, weights, *_cells(index, cells, distinct)
        ).occupied

    @classmethod
    def of_cells(
        cls, index: Array, columns: Array, weights: Array | None, codes: Array, count: int = 0
    ) -> Pool:
        """Merge the rows that share a code."""
        weights = np.ones(len(index)) if weights is None else weights
        totals = np.bincount(codes, weights, count)
        means = ratio(group_sums(columns.T * weights, codes, count), totals).T
        within = weights @ (columns - means[codes]) ** 2
        centroids = ratio(group_sums(index.T * weights, codes, count), totals).T
        return cls(centroids, totals, means, within + 1e-18 * len(index) * columns.var(axis=0))

    @property
    def occupied(self) -> Pool:
        """The cells that have rows."""
        own = self.weights > 0
        return Pool(self.index[own], self.weights[own], self.means[own], self.within)

    def __add__(self, other: Pool) -> Pool:
        weights, gaps = self.weights + other.weights, other.means - self.means
        share = ratio(other.weights, weights)
        within = self.within + other.within + (self.weights * share) @ gaps**2
        index = self.index + share[:, None] * (other.index - self.index)
        return Pool(index, weights, self.means + share[:, None] * gaps, within)


def _cells(index: Array, count: int, distinct: Sequence[Array] | None) -> tuple[Array, int]:
    """Each row's cell, with at most so many along each variable; and the number of cells."""
    codes: Any = 0
    edges = [thinned(own, count) for own in distinct or distinct_values(index)]
    for own, values in zip(edges, index.T, strict=True):
        codes = codes * len(own) + row_wise(partial(edges_below, own), values)
    return codes, prod(map(len, edges))


def distinct_values(index: Array) -> list[Array]:
    """Those of each variable, as its distribution gives them."""
    return [Distribution.of(values).distinct for values in index.T]
