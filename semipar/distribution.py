"""One variable's values and their counts, in a size that does not grow with the rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from semipar.arrays import Array
from semipar.partitions.lazy import once_for_each, over_rows
from semipar.partitions.parts import Highest

#: So many distinct values are kept as they are. More are counted in as many bins.
MOST_VALUES = 2**17
#: Those bins are then joined into cells, each within one of so many steps of rank and of position.
_STEPS = 4096
#: A bin with a larger share of the rows holds one common value.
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
        return found._in_cells() if found.bits else found

    def __add__(self, other: Distribution) -> Distribution:
        lows, highs, counts = (
            np.concatenate([getattr(self, name), getattr(other, name)])
            for name in ("lows", "highs", "counts")
        )
        order = np.argsort(lows, kind="stable")
        return _binned(lows[order], highs[order], counts[order], max(self.bits, other.bits))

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

    def cells(self, values: Array) -> Array:
        """The cells of some of its values."""
        return self.lows.searchsorted(values, "right") - 1

    def between(self, low: float, high: float) -> Distribution:
        """That of the cells within two ends."""
        own = (self.lows >= low) & (self.highs <= high)
        return Distribution(self.lows[own], self.highs[own], self.counts[own], self.bits)

    def landmarks(self, count: int) -> Array:
        """At most so many values, at even steps of the rows' rank and with both ends."""
        ranks = np.linspace(0, self.size - 1, min(count, self.size)).round()
        return self.lows[np.cumsum(self.counts).searchsorted(ranks, "right")]

    @property
    def _distinct_in_each(self) -> Array:
        is_common = self.counts > _COMMON * self.size
        return np.where(
            (self.lows == self.highs) | is_common, 1 + (self.lows < self.highs), self.counts
        )

    def _in_cells(self) -> Distribution:
        """The bins joined; a common value, and each end, keeps a cell of its own."""
        ranks, position = self.places, (self.lows - self.lows[0]) / (self.highs[-1] - self.lows[0])
        steps = np.floor(_STEPS * ranks / ranks[-1]) + np.floor(_STEPS * position)
        alone = self.counts > _COMMON * self.size
        new = np.append(True, (np.diff(steps) > 0) | alone[1:] | alone[:-1])
        found = _joined(self.lows, self.highs, self.counts, np.flatnonzero(new), self.bits)
        if found.lows[-1] == found.highs[-1]:
            return found
        counts, top = np.append(found.counts, 1), found.highs[-1]
        counts[-2] -= 1
        return Distribution(
            np.append(found.lows, top), np.append(found.highs, top), counts, self.bits
        )


def quantiles_of(values: Array, shares: Array, method: str = "linear") -> Array:
    """Exact quantiles of a column, as numpy's ``"linear"`` or ``"weibull"``."""
    whole = Distribution.of(values)
    size, stops = whole.size, np.cumsum(whole.counts)
    ranks = (shares * (size - 1) if method == "linear" else shares * (size + 1) - 1).clip(
        0, size - 1
    )
    wanted = np.array([np.floor(ranks), np.ceil(ranks)]).astype(np.intp)
    cells = stops.searchsorted(wanted, "right")
    found = whole.lows[cells]
    if whole.bits:  # One more look at the cells that hold them.
        own = np.isin(np.arange(len(stops)), cells)
        seen = np.hstack(over_rows(_tally_in_cells, whole, own, values))
        distinct, counts = seen[:, np.argsort(seen[0])]
        skipped = np.cumsum(whole.counts * ~own)[cells]
        found = distinct[np.cumsum(counts).searchsorted(wanted - skipped, "right")]
    return found[0] + (ranks - wanted[0]) * (found[1] - found[0])


def range_at(points: Array, index: Array, columns: Array) -> tuple[Array, Array]:
    """The least and the greatest of some columns, among the rows at each of an index's values."""
    ends = over_rows(_range_at, points, index, columns).values
    return -ends[:, 0], ends[:, 1]


def _range_at(points: Array, index: Array, columns: Array) -> Highest:
    places = points.searchsorted(index).clip(max=len(points) - 1)
    own, found = points[places] == index, np.full((len(points), 2, *columns.shape[1:]), -np.inf)
    np.maximum.at(found, places[own], np.stack([-columns[own], columns[own]], axis=1))
    return Highest(found)


def _tally_in_cells(whole: Distribution, wanted: Array, values: Array) -> list[Array]:
    return [np.array(np.unique(values[wanted[whole.cells(values)]], return_counts=True))]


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
