"""Least squares on any number of fixed effects."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from semipar.arrays import ALL_ROWS, Array, Block, chunks, root_of
from semipar.effects.dummies import CONSTANT, Dummies, Effect, effects_at
from semipar.effects.schur import Schur
from semipar.partitions.lazy import on_part
from semipar.passes import is_one_part, look_up, over_parts, together
from semipar.threads import in_threads

#: Rounding leaves errors in proportion to a column's size, so this share of its squares counts as
#: its spread however small that is.
_LEAST_SPREAD = 1e-8
#: Effects of size one are recovered to within this, even where their levels are barely linked.
_RECOVERED = 1e-5
#: The solver's temporaries hold about so many numbers each.
_AT_ONCE = 2**23


@dataclass(frozen=True, eq=False)
class Projection:
    """The fit of some columns on fixed effects."""

    dummies: Sequence[Dummies]
    #: The coefficients of each of those: levels by columns.
    coef: Sequence[Array]
    #: The columns' means, and the sums of squares about them that the effects explain.
    means: Array
    explained: Array

    @classmethod
    def join(cls, parts: Sequence[Projection]) -> Projection:
        """Several projections' columns side by side."""
        fields = (*zip(*(part.coef for part in parts), strict=True),)
        means, explained = zip(*((part.means, part.explained) for part in parts), strict=True)
        coef = [np.hstack(tables) for tables in fields]
        return cls(parts[0].dummies, coef, np.hstack(means), np.hstack(explained))

    def last(self, count: int) -> Projection:
        """That of the last columns."""
        own = slice(len(self.means) - count, None)
        coef = [table[:, own] for table in self.coef]
        return Projection(self.dummies, coef, self.means[own], self.explained[own])

    def combined(self, weights: Array) -> Projection:
        """That of one combination of the columns."""
        coef = [table @ weights[:, None] for table in self.coef]
        return Projection(self.dummies, coef, self.means[None] @ weights, np.full(1, np.nan))

    def fitted(self, rows: slice | Array = ALL_ROWS) -> Array:
        """The fitted values less the means: rows by columns."""
        total = None
        for dummies, table in zip(self.dummies, self.coef, strict=True):
            part = look_up(table, dummies.codes[rows])
            if dummies.values is not None:
                part *= dummies.values[rows][:, None]
            total = part if total is None else np.add(total, part, out=total)
        assert total is not None
        return total


class FixedEffects:
    """Some effects on a sample's rows, with its weights. Slopes alone get a ``constant``."""

    def __init__(
        self, effects: Sequence[Effect], weights: Array | None, constant: bool = True
    ) -> None:
        self.effects, self.weights, self.size = tuple(effects), weights, len(effects[0].codes)
        by_factor = defaultdict(list)
        for effect in effects:
            by_factor[effect.factor].append(effect)
        if constant and all(effect.slope is not None for effect in effects):
            zeros = np.zeros_like(effects[0].codes)
            by_factor[CONSTANT].append(Effect(CONSTANT, CONSTANT, zeros, 1))
        factors = sorted(by_factor.values(), key=lambda own: -len(own) * own[0].count)
        self.first, *others = (Dummies.of_factor(own, weights) for own in factors)
        self.rest = [dummies for own in others for dummies in own]
        self.dummies = [*self.first, *self.rest]
        self._spans: dict[tuple[Dummies, ...], Array] = {}

    @cached_property
    def _schur(self) -> Schur:
        return Schur(self.first, self.rest)

    def on(self, rows: Array, weights: Array) -> FixedEffects:
        """The effects on some of the rows, with new weights."""
        return FixedEffects([effect.on(rows) for effect in self.effects], weights)

    def reweighted(self, weights: Array) -> FixedEffects:
        """The same effects under other positive weights, which leave their rank as it is."""
        found = FixedEffects(self.effects, weights)
        found.rank = self.rank
        return found

    @cached_property
    def rank(self) -> int:
        """The degrees of freedom that they use, the constant included."""
        return sum(dummies.rank for dummies in self.first) + self._schur.rank

    def effective_share(self, dummies: Dummies) -> float:
        """The share of an effect's columns that count; beyond the largest factor, on average."""
        if dummies in self.first:
            return 1.0
        beyond = self.rank - sum(each.rank for each in self.first)
        return beyond / max(sum(each.rank for each in self.rest), 1)

    def project(self, blocks: Sequence[Block]) -> Projection:
        """Regress each column of some blocks on the effects."""
        codes = self.effects[0].codes
        of_blocks = partial(over_parts, partial(self._sums, blocks), codes)
        (found, squares), (total, *ones) = together(codes, [of_blocks, self._sums_of_ones])
        sums = [*found]
        levels = (own for own, d in zip(sums, self.dummies, strict=True) if d.values is None)
        means = next(levels, np.zeros((1, len(squares)))).sum(axis=0) / total
        lengths = np.sqrt((squares - total * means**2).clip(0) + _LEAST_SPREAD * squares)
        explained, levels_in_all = np.empty(len(means)), sum(map(len, sums))
        for some in chunks(len(means), max(_AT_ONCE // levels_in_all, 1)):
            parts = zip(self.dummies, sums, ones, strict=True)
            coef = [(s[:, some] - np.outer(o, means[some])) * d.scale[:, None] for d, s, o in parts]
            explained[some] = self._schur.solve(coef, lengths[some])
            for dummies, own, found in zip(self.dummies, sums, coef, strict=True):
                np.multiply(found, dummies.scale[:, None], out=own[:, some])
        return Projection(self.dummies, sums, means, explained)

    def within(self, columns: Array) -> Array:
        """What the effects leave of some columns, which are not weighted."""
        projection = self.project([columns])
        return columns - projection.means - projection.fitted()

    def residualise(self, rows: Array) -> Array:
        """The same for variables that are held as rows, times the root of the weights."""
        if not rows.size:
            return rows
        if rows.ndim == 1:
            return self.residualise(rows[:, None].T)[0]
        root = 1.0 if self.weights is None else np.sqrt(self.weights)
        return self.within((rows / root).T).T * root

    def span(self, wanted: Sequence[Dummies]) -> Array:
        """Orthonormal rows for what the other effects leave of some effects' columns."""
        if (key := tuple(wanted)) not in self._spans:
            rows = np.vstack([look_up(np.eye(d.count), d.codes).T * d.entries() for d in wanted])
            if others := [dummies.effect for dummies in self.dummies if dummies not in wanted]:
                rows = FixedEffects(others, self.weights, constant=False).residualise(rows)
            values, vectors = np.linalg.eigh(rows @ rows.T)
            self._spans[key] = (vectors / np.sqrt(values.clip(1e-10))).T[values > 1e-10] @ rows
        return self._spans[key]

    def coefficients(self, column: Array) -> dict[str, Array]:
        """Each effect's coefficients for one column. All but one of the intercepts average zero."""
        projection = self.project([column[:, None]])
        coef = {d: table[:, 0] for d, table in zip(self.dummies, projection.coef, strict=True)}
        found = {dummies.effect.name: own.copy() for dummies, own in coef.items()}
        for dummies in reversed(self.dummies):
            for other, multiples in dummies.earlier:
                found[other.effect.name] -= multiples * found[dummies.effect.name]
        leading, *others = (dummies for dummies in self.dummies if dummies.values is None)
        found[leading.effect.name] += projection.means[0]
        for dummies in others:
            mean = np.average(found[dummies.effect.name], weights=dummies.squares)
            found[dummies.effect.name] -= mean
            found[leading.effect.name] += mean
        return found

    def unidentified(self, new: Sequence[Effect]) -> Array:
        """Which new rows combine levels that no fitted rows link, or need a slope never seen.

        Arbitrary coefficients, and those recovered from their fit, differ on just such rows.
        """
        given, recovered = self.probe
        return np.abs(effects_at(new, given) - effects_at(new, recovered)) > _RECOVERED

    @cached_property
    def probe(self) -> tuple[dict[str, Array], dict[str, Array]]:
        """Arbitrary coefficients, and those that are recovered from their fit."""
        generator, given = np.random.default_rng(0), {}
        for effect in self.effects:
            size = 1.0 if effect.slope is None else np.abs(effect.slope).max() or 1.0
            given[effect.name] = generator.standard_normal(effect.count) / size
        values: Any = effects_at(self.effects, given)
        return given, self.coefficients(values)

    def _sums_of_ones(self) -> list[Any]:
        """The total weight, and then the inner products of a constant with each effect."""
        total = partial(int, self.size) if self.weights is None else self.weights.sum
        return together(self.effects[0].codes, [total, *(d.totals for d in self.dummies)])

    def _sums(self, blocks: Sequence[Block], rows: Any) -> tuple[tuple[Array, ...], Array]:
        """The inner products with each effect's columns, and the blocks' own sums of squares."""
        effects, (blocks, weights) = (
            [d.on(rows) for d in self.dummies],
            on_part(([*blocks], self.weights), rows),
        )
        size, unweighted = len(effects[0].codes), [replace(d, weights=None) for d in effects]

        def of_part(part: Block) -> tuple[tuple[Array, ...], Array]:
            if not isinstance(part, np.ndarray):  # Splines are at most one.
                sums = tuple(dummies.sparse_sums(part) for dummies in effects)
                return sums, root_of(weights, size) ** 2 @ abs(part)
            weighted = part if weights is None else part * weights
            sums = tuple(dummies.sums(weighted)[:, None] for dummies in unweighted)
            return sums, np.einsum("i,i->", weighted, part)[None]

        parts = [p for b in blocks for p in (b.T if isinstance(b, np.ndarray) else [b])]
        found = [*map(of_part, parts)] if is_one_part(size, 1) else in_threads(of_part, parts)
        if len(found) == 1:
            return found[0]
        count = sum(block.shape[1] for block in blocks)
        sums = zip(*(own for own, _ in found), strict=True)
        return (
            tuple(np.concatenate(own, axis=1, out=np.empty((len(own[0]), count))) for own in sums),
            np.concatenate([squares for _, squares in found]),
        )
