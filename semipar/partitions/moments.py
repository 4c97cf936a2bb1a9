"""The mean, spread and range of some columns, in a form that adds up over parts of the rows."""

from dataclasses import dataclass

import numpy as np

from semipar.arrays import Array


@dataclass(frozen=True, eq=False)
class Moments:
    """Each has a number for each column."""

    count: int
    total: Array
    #: About the mean.
    squares: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, values: Array) -> Moments:
        """Those along the first axis."""
        values = np.asarray(values, dtype=float)
        with np.errstate(all="ignore"):
            total = values.sum(axis=0)
            squares = ((values - total / len(values)) ** 2).sum(axis=0)
        ends = values.min(axis=0, initial=np.inf), values.max(axis=0, initial=-np.inf)
        return cls(len(values), total, squares, *ends)

    def __add__(self, other: Moments) -> Moments:
        count = self.count + other.count
        with np.errstate(all="ignore"):
            gap = self.total / self.count - other.total / other.count
            squares = self.squares + other.squares + gap**2 * (self.count * other.count / count)
            total = self.total + other.total
        ends = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Moments(count, total, squares, *ends)
