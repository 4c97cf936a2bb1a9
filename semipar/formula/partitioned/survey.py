"""The first pass: which rows are usable, and which levels occur in them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from semipar.arrays import Array
from semipar.errors import DataError, listing
from semipar.families import Family
from semipar.formula.dropping import checked_weights, first_gaps, for_gaps, no_rows
from semipar.formula.factor import Factor
from semipar.formula.frame import stacked
from semipar.formula.limits import MAX_LEVELS
from semipar.formula.partitioned.frame import PartitionFrame
from semipar.formula.partitioned.source import Partitions
from semipar.formula.values import Cells, FirstValues
from semipar.partitions.parts import Reader

#: The rows that stay at hand, and the most levels of an effect or of the clusters.
GLANCE, MOST_GROUPS = 10_000, 20_000_000


@dataclass(frozen=True, eq=False)
class Examples:
    """One row for each combination of some keys, which stands for all the rows like it."""

    frame: PartitionFrame
    keys: pd.DataFrame
    #: Whether all are needed. Else there are just enough to show that they are too many.
    are_groups: bool

    @classmethod
    def of(
        cls, frame: PartitionFrame, rows: Array, keys: pd.DataFrame, names: Any, are_groups: bool
    ) -> Examples:
        """Those of some rows, with their keys and in some columns."""
        codes = np.zeros(len(rows), dtype=np.intp)
        for _, key in keys.items():
            more, cells = pd.factorize(key)
            codes = pd.factorize(codes * len(cells) + more)[0] if codes.any() else more
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
        counts, kept = (
            np.bincount(codes, frame.counts[rows]).astype(np.int64),
            np.arange(len(firsts)),
        )
        if are_groups and len(kept) > MOST_GROUPS:
            raise DataError(
                f"{listing(frame.names if names is None else names)} has over {MOST_GROUPS:,} "
                "levels, which is the limit. Use coarser groups."
            )
        if not are_groups and len(kept) > MAX_LEVELS:
            # Among numbers stored as text, the cells that are none are those to report.
            parsed = pd.to_numeric(keys.iloc[firsts, 0].astype(object), errors="coerce")
            kept = np.union1d(kept[: MAX_LEVELS + 1], kept[parsed.isna()][:MAX_LEVELS])
        found = frame.taken(rows[firsts[kept]], names, counts[kept])
        return cls(found, keys.take(firsts[kept]), are_groups)

    def __add__(self, other: Examples) -> Examples:
        frame, keys = (
            PartitionFrame.joined([self.frame, other.frame]),
            stacked([self.keys, other.keys]),
        )
        return self.of(frame, np.arange(len(frame)), keys, None, self.are_groups)

    @property
    def rows(self) -> Array:
        """All those of its frame."""
        return np.arange(len(self.frame))


class Wanted(NamedTuple):
    """Factors whose combinations are to be found, and the columns to keep with them."""

    factors: tuple[Factor, ...]
    variables: tuple[str, ...]
    are_groups: bool

    def examples(self, frame: PartitionFrame, rows: Array) -> Examples | None:
        """Those on some rows; ``None`` for numbers."""
        found = [(f.labels if self.are_groups else f.cells)(frame, rows) for f in self.factors]
        # Counting them is what refuses cells that are lists.
        keys = {at: cells.values.array for at, cells in enumerate(found) if cells and cells.count}
        table = pd.DataFrame(keys, copy=False)
        return Examples.of(frame, rows, table, self.variables, self.are_groups) if keys else None


class Survey(NamedTuple):
    """What a pass has found."""

    #: The rows that it saw, those that lack each variable, and those that lack none.
    size: int
    missing: dict[str, int]
    complete: int
    #: The rows of those whose weight is not zero, and their mean weight.
    usable: int
    mean_weight: float
    glance: PartitionFrame | None
    examples: dict[tuple[Factor, ...], Examples]
    #: The value of a binary outcome that counts as one, in words.
    event: str

    @classmethod
    def of(
        cls,
        source: Partitions,
        variables: Sequence[str],
        weights: str | None,
        wanted: Sequence[Wanted],
        outcome: tuple[Factor, Family] | None,
    ) -> Survey:
        """Make the pass."""
        work = Reader(_Surveyor(variables, weights, wanted, outcome), tuple(variables))
        if (found := source.total(work)) is None:
            raise no_rows()
        (size, complete, usable), missing, rest = found
        weight, glance, examples, events = rest or (0.0, [], [None] * len(wanted), [])
        return cls(
            int(size),
            dict(zip(variables, missing.tolist(), strict=True)),
            int(complete),
            int(usable),
            float(weight / max(usable, 1)),
            PartitionFrame.joined(glance) if glance else None,
            {own.factors: found for own, found in zip(wanted, examples, strict=True) if found},
            max(events, default=(0, ""))[1],
        )


@dataclass(frozen=True, eq=False)
class _Surveyor:
    variables: Sequence[str]
    weights: str | None
    wanted: Sequence[Wanted]
    outcome: tuple[Factor, Family] | None

    def __call__(self, frame: PartitionFrame, given: Array) -> tuple[Any, ...]:
        gaps = np.array([*map(frame.missing, self.variables)])
        gaps = gaps if len(given) == len(frame) else gaps[:, given]
        rows = complete = given[~gaps.any(axis=0)]
        weight = float(len(rows))
        if self.weights and len(rows):
            weights = checked_weights(Cells.of_column(frame, self.weights, rows))
            rows, weight = rows[weights > 0], weights.sum()
        counts = (
            np.array([len(given), len(complete), len(rows)]),
            np.array([*map(np.count_nonzero, gaps)]),
        )
        if not len(rows):
            return *counts, None
        glance = frame.taken(rows[:: ceil(len(rows) / (GLANCE * frame.share))])
        examples, events = tuple(own.examples(frame, rows) for own in self.wanted), []
        if self.outcome:
            values, event = self.outcome[0].outcome(frame, rows, self.outcome[1])
            events.append((values.max(), event))
        return *counts, (weight, [glance], examples, events)


def dropped_for_gaps(source: Partitions, missing: Mapping[str, int]) -> dict[str, int]:
    """The rows dropped for each of some variables in turn, given how many lack each."""
    if len(missing) < 2:
        return for_gaps(missing, missing.values())

    def count(frame: PartitionFrame, rows: Array) -> Array:
        return first_gaps(map(frame.missing, missing), rows)

    return for_gaps(missing, source.total(Reader(count, tuple(missing))))


def with_first_values(source: Partitions, count: int) -> PartitionFrame:
    """A frame with so many distinct values of each column, or all that it has."""

    def first(frame: PartitionFrame, rows: Array) -> tuple[FirstValues, ...]:
        return tuple(FirstValues.of(column, count) for _, column in frame.table.items())

    if (found := source.total(Reader(first, tuple(map(str, source.data.columns))))) is None:
        raise no_rows()
    columns = (own.values.reset_index(drop=True).reindex(range(count)) for own in found)
    return PartitionFrame(pd.concat(columns, axis=1))
