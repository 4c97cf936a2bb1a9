"""The ``fe()`` terms bound to data: each row's level, at the fit and for new rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd

from semipar.arrays import Array, numbered
from semipar.effects import Effect
from semipar.errors import DataError, IdentificationError, listing, shown
from semipar.formula.factor import Factor
from semipar.formula.frame import Frame

#: Dropping singletons makes new ones. Any that are left after so many rounds do no harm.
_MOST_ROUNDS = 100


@dataclass(eq=False)
class EffectTerm:
    """An intercept, or a slope, for each combination of some factors' levels."""

    factors: tuple[Factor, ...]
    slope: Factor | None = None
    #: Whether it was typed as a large ``C()``.
    as_category: bool = False
    #: The levels of the fit.
    levels: pd.Index | None = None

    @property
    def names(self) -> list[str]:
        """The names of its factors."""
        return [f.variables[0] if f.is_plain_category else f.label for f in self.factors]

    @property
    def name(self) -> str:
        """The term without ``fe`` and its brackets."""
        return ", ".join(self.names) + (f":{self.slope.label}" if self.slope else "")

    @property
    def words(self) -> str:
        """What a summary calls it."""
        return (f"{self.slope.label} slopes by " if self.slope else "") + " by ".join(self.names)

    @property
    def count(self) -> int:
        """The number of levels of the fit."""
        return 0 if self.levels is None else len(self.levels)

    @property
    def all_factors(self) -> tuple[Factor, ...]:
        """With any slope's."""
        return (*self.factors, self.slope) if self.slope else self.factors

    def number(self, frame: Frame, rows: Array) -> Array:
        """Learn the levels, and give each row's."""
        (codes, levels), *others = (f.labels(frame, rows).numbered() for f in self.factors)
        columns = [levels]
        for more, levels in others:
            codes, cells = numbered(codes * len(levels) + more)
            columns = [*(own[cells // len(levels)] for own in columns), levels[cells % len(levels)]]
        self.levels = self._index(columns)
        return codes

    def bound(self, frame: Frame, rows: Array, codes: Array) -> Effect:
        """The term on some rows, whose levels are known."""
        return self.with_rows(codes, self.slope.numbers(frame, rows) if self.slope else None)

    def with_rows(self, codes: Array, slope: Array | None) -> Effect:
        """The same, given the values of any slope too."""
        return Effect(self.name, "\n".join(self.names), codes, self.count, slope, self.as_category)

    def codes(self, frame: Frame, rows: Array) -> Array:
        """Each row's level of the fit, or -1."""
        assert self.levels is not None
        return self.levels.get_indexer(self._given(frame, rows))

    def on_new(self, frame: Frame, rows: Array) -> Effect:
        """The term on new rows."""
        assert self.levels is not None
        if (unseen := (codes := self.codes(frame, rows)) < 0).any():
            given = self._given(frame, rows)
            raise DataError(
                f"The fit has no effect for {shown(', '.join(self.names))} = "
                f"{shown(given[unseen].tolist()[0])}, in {frame.describe_rows(rows[unseen])} of "
                "the new data: that level was not seen, or was dropped as a singleton. It has "
                f"{listing(self.levels.tolist())}. Drop such rows."
            )
        return self.bound(frame, rows, codes)

    def _given(self, frame: Frame, rows: Array) -> pd.Index:
        return self._index([factor.labels(frame, rows).values for factor in self.factors])

    def _index(self, columns: list[pd.Index] | list[pd.Series]) -> pd.Index:
        if len(columns) > 1:
            return pd.MultiIndex.from_arrays(columns, names=self.names)
        return pd.Index(columns[0], name=self.names[0], tupleize_cols=False)


def bind_effects(
    terms: Sequence[EffectTerm], frame: Frame, rows: Array
) -> tuple[list[Effect], Array]:
    """The effects, and a mask of the rows that are no singletons: alone in their level.

    A singleton is fitted exactly, so it would only swell the counts of rows and clusters.
    """
    codes, kept = [term.number(frame, rows) for term in terms], np.ones(len(rows), dtype=bool)
    droppers = [own for term, own in zip(terms, codes, strict=True) if not term.as_category]
    for _ in range(_MOST_ROUNDS):
        lone = [(np.bincount(own, None if kept.all() else kept) == 1, own) for own in droppers]
        if not (masks := [levels[own] for levels, own in lone if levels.any()]):
            break
        kept &= ~reduce(np.logical_or, masks)
    if not kept.any():
        raise IdentificationError(
            f"Every row is alone in its level of {listing(term.name for term in terms)}, so the "
            "fixed effects fit it exactly. An effect needs a column whose values repeat."
        )
    if not kept.all():
        rows = rows[kept]
        for at, term in enumerate(terms):
            assert term.levels is not None
            codes[at], left = numbered(codes[at][kept])
            term.levels = term.levels[left]
    return [term.bound(frame, rows, own) for term, own in zip(terms, codes, strict=True)], kept
