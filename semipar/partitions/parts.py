"""What a pass works on: parts of a partition, and results that add up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from semipar.arrays import Array


@dataclass(frozen=True, eq=False)
class Part:
    """Some neighbouring rows of a partition, and the arrays that have been computed on them."""

    #: What a ``Reader`` takes, and the number of rows that it gives.
    table: tuple[Any, ...]
    size: int
    #: The part that was read, if this is some rows of it.
    whole: Part | None = None
    rows: slice | None = None
    #: Whether it is one row, which only shows what shape an array has.
    is_example: bool = False
    values: dict[Any, Any] = field(default_factory=dict, repr=False)

    def cut(self, rows: slice, is_example: bool = False) -> Part:
        """Some of its rows."""
        return Part(self.table, len(range(self.size)[rows]), self, rows, is_example)

    def once(self, compute: Callable[[Part], Any]) -> Any:
        """What a function gives here."""
        if compute not in self.values:
            self.values[compute] = compute(self)
        return self.values[compute]


@dataclass(frozen=True, eq=False)
class Reader:
    """Makes an array from some of the data's columns. A pass reads only those of its readers."""

    read: Callable[..., Any]
    variables: tuple[str, ...]

    def __call__(self, part: Part) -> Any:
        """The array on a part."""
        return part.whole.once(self)[part.rows] if part.whole else self.read(*part.table)


type Work = Callable[[Part], Any]


class Source(Protocol):
    """Data in partitions."""

    @property
    def glance(self) -> Part:
        """Some thousands of rows from all over the data, which are at hand."""

    def total(self, work: Work) -> Any:
        """Add up what ``work`` returns for each part."""

    def total_by_group(
        self, split: Work, finish: Callable[[Array], Any], rows: int, width: int, groups: int
    ) -> Any:
        """The same for work on whole groups of rows.

        ``split`` returns its result for the groups that a part holds whole, and something whose
        ``table`` has the others' rows, with their numbers first. ``finish`` gets whole groups.
        """

    def lazily(self, work: Work, example: Any) -> Any:
        """The pandas objects that ``work`` returns, as one of the data's own kind."""


@dataclass(frozen=True, eq=False)
class Highest:
    """Numbers whose parts combine by their maximum."""

    values: Any

    def __add__(self, other: Highest) -> Highest:
        return Highest(np.maximum(self.values, other.values))


def added(total: Any, more: Any) -> Any:
    """The sum of two parts' results: place by place in a tuple, and with ``None`` for nothing."""
    if total is None or more is None:
        return more if total is None else total
    return tuple(map(added, total, more, strict=True)) if type(total) is tuple else total + more


def each_of(works: Sequence[Work], part: Part) -> tuple[Any, ...]:
    """The results of several works, which share what is computed on the part."""
    return tuple(work(part) for work in works)
