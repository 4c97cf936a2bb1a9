"""One ``s()`` term bound to data: its variables, and the curves that it stands for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from semipar.arrays import Array
from semipar.errors import DataError, IdentificationError, listing, shown
from semipar.formula.encoder import Reading
from semipar.formula.factor import Category, Factor, variables_of
from semipar.formula.frame import Frame
from semipar.formula.limits import check_size
from semipar.formula.parse import SmoothTerm
from semipar.terms.smooth import Smooth, measure_together
from semipar.terms.varying import Varying, varying_key

_LEAST_ROWS, _MOST_LEVELS = 10, 200


@dataclass(frozen=True, eq=False)
class Index:
    """The variables inside one ``s()``."""

    factors: tuple[Factor, ...]
    term: SmoothTerm
    typed: bool
    by: Factor | None = None

    @property
    def name(self) -> str:
        """What stands inside the brackets, without the options."""
        return ", ".join(factor.label for factor in self.factors)

    @property
    def levels(self) -> dict[str, str | None]:
        """The key of each of its curves, with its level if it has one."""
        if self.by is None:
            return {f"s({self.name})": None}
        levels = [None] if self.by.levels is None else map(str, self.by.levels)
        return {varying_key(f"s({self.name})", self.by.label, own): own for own in levels}

    @property
    def all_factors(self) -> tuple[Factor, ...]:
        """With that of any ``by``."""
        return (*self.factors, self.by) if self.by else self.factors

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that the index is computed from."""
        return variables_of(self.factors)

    def values(self, frame: Frame, rows: Array) -> Array:
        """The index, a column for each factor."""
        return self.wrapped(np.column_stack([f.numbers(frame, rows) for f in self.factors]))

    def by_values(self, frame: Frame, rows: Array) -> Array:
        """The numbers of its ``by``, or each row's level."""
        assert self.by is not None
        values = self.by.values(frame, rows)
        if isinstance(values, dict):
            raise self.term.span.error("by takes one number or one category.")
        if not isinstance(values, Category):
            return values
        if len(self.levels) > _MOST_LEVELS:
            raise self.term.span.error(
                f"{shown(self.by.label)} has {len(self.levels):,} levels, and the limit for by is "
                f"{_MOST_LEVELS}. Group them; or, for a line in each level, write fe(level)*x."
            )
        check_size(len(rows), len(self.levels), "The curves")
        return values.values.codes

    def multipliers(self, by: Array) -> dict[str, Array]:
        """The factor on each of its curves, given those values."""
        keys = enumerate(self.levels.items())
        return {key: by if level is None else by == at for at, (key, level) in keys}

    def smooths(self, values: Array, by: Any, focus: bool) -> list[Smooth]:
        """Its curves at the fit, given the index and the values of any ``by``."""
        term, names = self.term, tuple(factor.label for factor in self.factors)
        whole = Smooth(
            names, values, term.df, term.shape, self.typed, focus, term.period, term.endogenous
        )
        if self.by is None:
            return [whole]
        factors = self.multipliers(by)
        levels = tuple(level for level in self.levels.values() if level is not None)
        return [
            Varying.of(whole, self.by.label, level, levels, factors[key])
            for key, level in self.levels.items()
        ]

    def wrapped(self, values: Array) -> Array:
        """Values within one period, if there is one. Rounding must not part equal phases."""
        period = self.term.period
        return np.round(values / period % 1, 12) % 1 * period if period else values

    def new_values(self, frame: Frame) -> Array:
        """The index of new rows, with NaN where a variable is missing."""
        check_new(frame, self.factors)
        rows = Reading(frame, [], self.factors).complete(np.arange(len(frame)))
        values = np.full((len(frame), len(self.factors)), np.nan)
        if len(rows):
            values[rows] = self.values(frame, rows)
        return values


def check_new(frame: Frame, factors: Sequence[Factor]) -> None:
    """Refuse new rows that lack a variable, or a term that cannot be computed row by row."""
    for factor in factors:
        for name in factor.variables:
            if name not in frame:
                raise DataError(f"The new data cannot be used. {frame.absent(name)}")
        factor.check_row_wise("new rows would be treated differently from the fitted ones")


def check_levels(smooths: Sequence[Smooth]) -> None:
    """Refuse a level of a ``by`` that has too few rows."""
    measure_together(smooths)
    if few := [s.key for s in smooths if isinstance(s, Varying) and len(s.index) < _LEAST_ROWS]:
        raise IdentificationError(
            f"There are under {_LEAST_ROWS} rows for {listing(few)}, which is too few for a "
            "curve. Join such a level with another, or drop its rows."
        )


def check_distinct(indexes: Sequence[Index]) -> None:
    """Refuse two terms that both hold the whole curve in the same variables."""
    seen = set()
    for index in indexes:
        varies = index.by is not None and index.by.levels is None
        if (key := next(iter(index.levels)) if varies else index.name) in seen:
            several = any(other.by and other.name == index.name for other in indexes) and not varies
            raise index.term.span.error(
                f"The curves by level already hold all of s({index.name}). Keep one term in it; "
                "for two categories, make a column of their combinations."
                if several
                else f"The formula has {next(iter(index.levels))} twice. Remove one."
            )
        seen.add(key)
