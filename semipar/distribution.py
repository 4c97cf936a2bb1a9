"""One variable's values and their counts, in a size that does not grow with the rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from semipar.arrays import Array
from semipar.partitions.lazy import once_for_each, over_rows
from semipar.partitions.parts import Highest

#: So many distinct values are kept as they are. More are counted in as many bins.
MOST_VALUES = 2**17
#: Those bins are then joined into cells, at so many steps of rank and of position.
_STEPS = 4096
#: A bin with a larger share of the values is split until it has less, or is one common value.
_COMMON = 5e-4


@dataclass(frozen=True, eq=False)
class Distribution:
    """Cells in rising order, with the least and the greatest value in each, and its rows.

    It is the same however the rows are ordered or split.
    """

    lows: Array
    highs: Array
    counts: Array
    #: The values in a bin differ in so many last bits at most; zero if each has its own cell.
    bits: int = 0

    @staticmethod
    @once_for_each
    def of(values: Array) -> Distribution:
        """That of a column."""
        found = over_rows(_tally, values) or _tally(np.empty(0))
        if not found.bits:
            return found
        while (crowded := found._heavy & (found.lows < found.highs)).any():
            found = found._split(crowded, values)
        return found._in_cells()

    def __add__(self, other: Distribution) -> Distribution:
        return _binned(*self._beside(other), max(self.bits, other.bits))

    @property
    def size(self) -> int:
        """The number of rows."""
        return int(self.counts.sum())

    @cached_property
    def places(self) -> Array:
        """Each cell's rank among the distinct values."""
        if not self.bits:
            return np.arange(len(self.lows))
        own = self._distinct_in_each
        return np.cumsum(own) - own

    @cached_property
    def distinct(self) -> Array:
        """The distinct values; of very many, some thousands at even steps of their rank."""
        if not self.bits:
            return self.lows
        ranks = np.column_stack([self.places, self.places + self._distinct_in_each - 1]).ravel()
        ends = np.column_stack([self.lows, self.highs]).ravel()
        return np.unique(np.interp(np.linspace(0, ranks[-1], _STEPS + 1), ranks, ends))

    @property
    def values(self) -> Array:
        """One value of each cell, with both ends."""
        return np.append(self.lows[:-1], self.highs[-1:])

    def cells(self, values: Array) -> Array:
        """The cells of some of its values."""
        return self.lows.searchsorted(values, "right") - 1

    def between(self, low: float, high: float) -> Distribution:
        """That of the cells within two ends."""
        return self._among((self.lows >= low) & (self.highs <= high))

    def landmarks(self, count: int) -> Array:
        """At most so many values, at even steps of the rows' rank and with both ends."""
        ranks = np.linspace(0, self.size - 1, min(count, self.size)).round()
        return self.values[np.cumsum(self.counts).searchsorted(ranks, "right")]

    @property
    def _distinct_in_each(self) -> Array:
        return np.where(self.lows == self.highs, 1, self.counts)

    @property
    def _heavy(self) -> Array:
        return self.counts > max(_COMMON * self._distinct_in_each.sum(), 1)

    def _split(self, cells: Array, values: Array) -> Distribution:
        """With finer bins in place of the cells in a mask, from one more look at the values."""
        finer = over_rows(_tally_in_cells, self, cells, values)
        return Distribution(*self._among(~cells)._beside(finer), self.bits)

    def _among(self, cells: Array) -> Distribution:
        return Distribution(self.lows[cells], self.highs[cells], self.counts[cells], self.bits)

    def _beside(self, other: Distribution) -> tuple[Array, Array, Array]:
        order = np.argsort(lows := np.append(self.lows, other.lows), kind="stable")
        highs, counts = np.append(self.highs, other.highs), np.append(self.counts, other.counts)
        return lows[order], highs[order], counts[order]

    def _in_cells(self) -> Distribution:
        """The bins joined; a common value, and the last bin, keeps a cell of its own."""
        ranks, position = self.places, (self.lows - self.lows[0]) / (self.highs[-1] - self.lows[0])
        steps = np.floor(_STEPS * ranks / ranks[-1]) + np.floor(_STEPS * position)
        alone = self._heavy
        new = np.append(True, (np.diff(steps) > 0) | alone[1:] | alone[:-1])
        new[-1] = True
        return _joined(self.lows, self.highs, self.counts, np.flatnonzero(new), self.bits)


def quantiles_of(values: Array, shares: Array, method: str = "linear") -> Array:
    """Exact quantiles of a column, as numpy's ``"linear"`` or ``"weibull"``."""
    whole, size = Distribution.of(values), len(values)
    ranks = shares * (size - 1) if method == "linear" else shares * (size + 1) - 1
    wanted = np.array([np.floor(ranks), np.ceil(ranks)]).clip(0, size - 1)
    while True:
        cells = np.cumsum(whole.counts).searchsorted(wanted, "right")
        if not (
            wide := np.isin(np.arange(len(whole.lows)), cells) & (whole.lows < whole.highs)
        ).any():
            below, above = whole.lows[cells]
            return below + ranks % 1 * (above - below)
        whole = whole._split(wide, values)


def range_at(points: Array, index: Array, columns: Array) -> tuple[Array, Array]:
    """The least and the greatest of some columns, among the rows at each of an index's values."""
    ends = over_rows(_range_at, points, index, columns).values
    return -ends[:, 0], ends[:, 1]


def _range_at(points: Array, index: Array, columns: Array) -> Highest:
    places = points.searchsorted(index).clip(max=len(points) - 1)
    own, found = points[places] == index, np.full((len(points), 2, *columns.shape[1:]), -np.inf)
    np.maximum.at(found, places[own], np.stack([-columns[own], columns[own]], axis=1))
    return Highest(found)


def _tally_in_cells(whole: Distribution, wanted: Array, values: Array) -> Distribution | None:
    own = values[wanted[whole.cells(values)]]
    return _tally(own) if len(own) else None


def _tally(values: Array) -> Distribution:
    ordered = np.sort(values) + 0.0  # Without the sign of a zero.
    starts = np.flatnonzero(np.diff(ordered, prepend=-np.inf))
    distinct, counts = ordered[starts], np.diff(starts, append=len(ordered))
    if len(distinct) <= MOST_VALUES:
        return Distribution(distinct, distinct, counts)
    return _binned(distinct, distinct, counts, 0)


def _binned(lows: Array, highs: Array, counts: Array, bits: int) -> Distribution:
    """Join values that agree in all but their last bits, in as few of those as will do.

    Bins that a float's digits set need no first look at the data, and follow any skewness.
    """
    changes = lows.view(np.uint64)[1:] ^ lows.view(np.uint64)[:-1]
    if len(changes) >= MOST_VALUES:
        bits = max(bits, int(np.partition(changes, -MOST_VALUES)[-MOST_VALUES]).bit_length())
    return _joined(lows, highs, counts, np.flatnonzero(np.append(1, changes >> bits)), bits)


def _joined(lows: Array, highs: Array, counts: Array, starts: Array, bits: int) -> Distribution:
    tops = np.maximum.reduceat(highs, starts)
    return Distribution(lows[starts], tops, np.add.reduceat(counts, starts), bits)
