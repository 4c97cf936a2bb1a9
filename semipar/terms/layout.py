"""Terms side by side: the columns of a regression, in blocks with names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from semipar.arrays import NO_POSITIONS, Array, Block, as_dense, slices
from semipar.effects import Effect
from semipar.passes import on_parts
from semipar.terms.linear import INTERCEPT
from semipar.terms.smooth import SeriesTerm, Smooth

#: The block of all the linear columns.
LINEAR = "linear"


@dataclass(frozen=True, eq=False)
class Inputs:
    """What terms are computed from, on fitted rows or on new ones."""

    matrix: Array
    #: Each curve's index, by its key.
    indexes: Mapping[str, Array] = field(default_factory=dict)
    #: The selection equation's columns, if the model has one.
    selection: Array = field(default_factory=lambda: NO_POSITIONS)
    effects: tuple[Effect, ...] = ()
    offset: Array | None = None
    #: The factor on each curve of a ``by``.
    multipliers: Mapping[str, Array] = field(default_factory=dict)
    #: Each row's choice, in a model of both its sides.
    sides: Array | None = None

    def with_index(self, key: str, index: Array) -> Inputs:
        """The inputs with one more curve's index."""
        return replace(self, indexes={**self.indexes, key: index})

    def beyond(self, smooth: Smooth) -> Array:
        """Which rows use a curve where it has no data."""
        outside = ~smooth.covers(self.indexes[smooth.key])
        return outside & (self.multipliers.get(smooth.key, 1) != 0)

    def each_row(self, function: Callable[[Inputs], Array]) -> Array:
        """Apply a function that treats each row on its own."""
        return on_parts(partial(self._on_part, function), self.matrix)

    def _on_part(self, function: Callable[[Inputs], Array], part: Any) -> Array:
        return function(self[part])

    def __getitem__(self, rows: slice | Array) -> Inputs:
        indexes = {key: index[rows] for key, index in self.indexes.items()}
        effects = tuple(effect.on(rows) for effect in self.effects)
        offset, sides = (None if own is None else own[rows] for own in (self.offset, self.sides))
        multipliers = {key: own[rows] for key, own in self.multipliers.items()}
        selection = self.selection[rows] if len(self.selection) else self.selection
        return Inputs(self.matrix[rows], indexes, selection, effects, offset, multipliers, sides)


@dataclass(frozen=True, eq=False)
class Layout:
    """A constant, some curves by their keys, and the linear columns at some positions."""

    curves: Mapping[str, SeriesTerm]
    support: Array
    intercept: bool = True

    @cached_property
    def blocks(self) -> dict[str, slice]:
        """Where each term's coefficients are."""
        sizes = {key: term.size for key, term in self.curves.items()}
        sizes = {INTERCEPT: int(self.intercept), **sizes, LINEAR: len(self.support)}
        return dict(zip(sizes, slices(sizes.values()), strict=True))

    @property
    def size(self) -> int:
        """The number of columns."""
        return self.blocks[LINEAR].stop

    def owner(self, position: int) -> str:
        """The block that a coefficient belongs to."""
        return next(key for key, block in self.blocks.items() if position < block.stop)

    def columns(self, inputs: Inputs, known: Mapping[SeriesTerm, Block] = {}) -> list[Block]:
        """The columns of each term but the constant, unless they are ``known``."""
        whole = np.array_equal(self.support, np.arange(inputs.matrix.shape[1]))
        curves = (
            known[term]
            if term in known
            else term.columns(inputs.indexes[key], inputs.multipliers.get(key))
            for key, term in self.curves.items()
        )
        return [*curves, inputs.matrix if whole else inputs.matrix[:, self.support]]

    def rows(self, inputs: Inputs) -> Array:
        """All the columns side by side."""
        constant = np.ones((len(inputs.matrix), int(self.intercept)))
        return np.hstack([constant, *map(as_dense, self.columns(inputs))])
