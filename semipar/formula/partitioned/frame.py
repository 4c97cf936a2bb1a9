"""Some rows of a Dask frame, and which of them a model uses."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from semipar.arrays import Array
from semipar.errors import needs_memory, shown
from semipar.formula.effects import EffectTerm
from semipar.formula.factor import variables_of
from semipar.formula.frame import Frame, stacked
from semipar.formula.values import Cells


class PartitionFrame(Frame):
    """Rows that know their partitions, since labels often start anew in each.

    Each may stand for ``counts`` rows, and together they are a ``share`` of the whole frame.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        partitions: Array | int = 0,
        counts: Array | int = 1,
        share: float = 1.0,
    ) -> None:
        super().__init__(table)
        self.partitions, self.counts = (
            np.broadcast_to(n, len(table)) for n in (partitions, counts)
        )
        self.share = share

    @classmethod
    def joined(cls, frames: list[PartitionFrame]) -> PartitionFrame:
        """One after the other."""
        return cls(
            stacked([frame.table for frame in frames]),
            np.concatenate([frame.partitions for frame in frames]),
            np.concatenate([frame.counts for frame in frames]),
        )

    def taken(self, rows: Array, names: Any = None, counts: Array | int = 1) -> PartitionFrame:
        """A copy of some rows, and of some or all columns."""
        columns = slice(None) if names is None else [*map(self._position, dict.fromkeys(names))]
        return PartitionFrame(self.table.iloc[:, columns].take(rows), self.partitions[rows], counts)

    def count(self, rows: Array) -> int:
        """How many of the data's rows some of these stand for."""
        return int(self.counts[rows].sum())

    def describe_rows(self, rows: Array) -> str:
        """Name the first of some rows."""
        first = f"{super().describe_rows(rows[:1])} of partition {self.partitions[rows[0]]}"
        return first + " and others" * (len(rows) > 1)

    def attach(self, name: str, values: Any) -> None:
        """Refuse a vector from outside."""
        raise needs_memory(
            f"A vector from outside the data, as {shown(name.strip('<>'))} is,",
            "Make it a column, and give its name.",
        )


@dataclass(frozen=True, eq=False)
class Usable:
    """The reasons for which a model drops rows, as far as they occur."""

    incomplete: tuple[str, ...] = ()
    #: Weights of which some are zero, and an effect with singletons.
    weights: str | None = None
    effect: EffectTerm | None = None

    @property
    def variables(self) -> list[str]:
        """The columns that tell."""
        levels = variables_of(self.effect.factors) if self.effect else ()
        return [*self.incomplete, *filter(None, [self.weights]), *levels]

    def rows(self, frame: Frame) -> Array:
        """Those that are left."""
        rows = np.arange(len(frame))
        if self.incomplete:
            rows = rows[~reduce(np.logical_or, map(frame.missing, self.incomplete))]
        if self.weights and len(rows):
            rows = rows[Cells.of_column(frame, self.weights, rows).numbers() > 0]
        if self.effect and len(rows):
            rows = rows[self.effect.codes(frame, rows) >= 0]
        return rows
