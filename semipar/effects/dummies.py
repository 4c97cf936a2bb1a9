"""One fixed effect: a column for each level, held as each row's level."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from semipar.arrays import Array, Block, chunks, ratio
from semipar.partitions.lazy import on_part, over_rows
from semipar.passes import look_up

#: The name of the intercept that comes with slopes alone.
CONSTANT = ""
#: A slope's variable is constant within a level if its other terms leave this share of its squares.
_NO_SPREAD = 1e-20
#: Two factors' table of counts is an ordinary array up to so many cells for each row.
_CELLS_PER_ROW = 4


@dataclass(frozen=True, eq=False)
class Effect:
    """A term with an intercept, or a slope, for each level of a factor."""

    name: str
    #: Terms with the same factor have the same levels.
    factor: str
    #: Each row's level, and the number of levels.
    codes: Array
    count: int
    slope: Array | None = None
    #: Whether it was typed as a category, whose numbers it must then reproduce.
    as_category: bool = False

    def on(self, rows: slice | Array) -> Effect:
        """The term on some of the rows."""
        slope = None if self.slope is None else self.slope[rows]
        return replace(self, codes=self.codes[rows], slope=slope)


def effects_at(effects: Sequence[Effect], coef: Mapping[str, Array]) -> Array | float:
    """The sum of some effects in each row, given their coefficients by name."""
    parts = (
        look_up(coef[e.name], e.codes) * (1.0 if e.slope is None else e.slope) for e in effects
    )
    return sum(parts, coef[CONSTANT][0] if CONSTANT in coef else 0.0)


def least_rank(effects: Sequence[Dummies]) -> int:
    """The rank of the factor that has most among some effects: theirs is at least that."""
    factors = {dummies.effect.factor for dummies in effects}
    ranks = (sum(d.rank for d in effects if d.effect.factor == factor) for factor in factors)
    return max(ranks, default=0)


@dataclass(frozen=True, eq=False)
class Dummies:
    """An effect's columns, less their projection on those of its factor's earlier effects."""

    effect: Effect
    #: Each row's entry in its level's column; ``None`` for ones.
    values: Array | None
    weights: Array | None
    #: The earlier columns, each with the multiples of it that were taken off.
    earlier: tuple[tuple[Dummies, Array], ...] = ()

    @classmethod
    def of_factor(cls, effects: Sequence[Effect], weights: Array | None) -> list[Dummies]:
        """Gram-Schmidt within each level, the intercept first."""
        found: list[Dummies] = []
        for effect in sorted(effects, key=lambda effect: effect.slope is not None):
            raw = own = cls(effect, effect.slope, weights)
            for other in found * 2:  # The second pass removes the first one's rounding.
                assert own.values is not None
                multiples = other.sums(own.values) * other.scale**2
                left = own.values - other.times(look_up(multiples, effect.codes))
                own = cls(effect, left, weights, (*own.earlier, (other, multiples)))
            if found and own.values is not None:
                varies = own.squares > _NO_SPREAD * raw.squares
                own = replace(own, values=own.values * look_up(varies, effect.codes))
            found.append(own)
        return found

    def on(self, part: Any) -> Dummies:
        """The columns on one part of a pass."""
        return Dummies(self.effect.on(part), *on_part((self.values, self.weights), part))

    @property
    def codes(self) -> Array:
        """Each row's level."""
        return self.effect.codes

    @property
    def count(self) -> int:
        """The number of levels."""
        return self.effect.count

    @cached_property
    def squares(self) -> Array:
        """Each column's weighted sum of squares."""
        return self.sums(self.values)

    @cached_property
    def scale(self) -> Array:
        """The factors that give the columns length one; zero for an empty column."""
        return ratio(np.ones(self.count), np.sqrt(self.squares))

    @property
    def rank(self) -> int:
        """The number of columns that are not empty."""
        return int(np.count_nonzero(self.scale))

    def totals(self) -> Array:
        """Each column's weighted sum."""
        return self.squares if self.values is None else self.sums(None)

    def entries(self) -> Array:
        """Each row's entry in its level's weighted column of length one."""
        entries = self.times(look_up(self.scale, self.codes))
        return entries if self.weights is None else entries * np.sqrt(self.weights)

    def times(self, values: Array) -> Array:
        """Values for the rows, times the rows' entries."""
        return values if self.values is None else values * self.values

    def sums(self, column: Array | None) -> Array:
        """The weighted inner products with a column; ``None`` stands for ones."""
        found = over_rows(np.bincount, self.codes, self._weighted(column), self.count)
        return found.astype(float, copy=False)

    def sparse_sums(self, block: sparse.csr_array) -> Array:
        """The same for the columns of a sparse matrix: levels by columns."""
        sums, entries = np.zeros(self.count * block.shape[1]), self._weighted(None)
        for rows in chunks(len(self.codes), 2**16):
            part = block[rows].tocoo()
            values = part.data if entries is None else part.data * entries[rows][part.row]
            np.add.at(sums, self.codes[rows][part.row] * block.shape[1] + part.col, values)
        return sums.reshape(self.count, -1)

    def cosines(self, other: Dummies) -> Block:
        """The inner products of these columns with others, all of length one."""
        products, shape = self._weighted(other.values), (self.count, other.count)
        if self.count * other.count <= _CELLS_PER_ROW * len(self.codes):
            pairs = self.codes * other.count + other.codes
            cells = over_rows(np.bincount, pairs, products, np.prod(shape))
            return cells.reshape(shape) * self.scale[:, None] * other.scale
        products = np.ones_like(self.codes, float) if products is None else products
        found = over_rows(sparse.csr_array, (products, (self.codes, other.codes)), shape)
        found.data *= np.repeat(self.scale, np.diff(found.indptr)) * other.scale[found.indices]
        return found

    def _weighted(self, column: Array | None) -> Array | None:
        for factor in (self.values, self.weights):
            if factor is not None:
                column = factor if column is None else column * factor
        return column
