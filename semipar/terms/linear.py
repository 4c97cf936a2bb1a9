"""The linear terms of an equation."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from semipar.arrays import Array
from semipar.effects import Effect, FixedEffects, effects_at
from semipar.errors import IdentificationError, shown
from semipar.partitions.lazy import by_row

#: No column can have this name.
INTERCEPT = "Intercept"
#: A category with so many levels counts as fixed effects: never penalised, and not printed.
FIXED_EFFECT_LEVELS = 20
_SEPARATES = "is constant or redundant but for perfectly predicted outcomes"


@dataclass(frozen=True, eq=False)
class LinearTerm:
    """A term of the formula's linear part, which may have several columns."""

    #: What its colons join, and the number of levels of each; zero for numbers.
    factors: tuple[str, ...]
    levels: tuple[int, ...]
    #: Written out in the formula, as opposed to brought in by ``.``.
    typed: bool
    #: What stands in a column's name for each base level that the formula sets.
    bases: tuple[str, ...] = ()
    endogenous: bool = False
    #: Whether it predicts some outcomes perfectly, so that losing it is no fault of the formula.
    separates: bool = False
    #: The ``by`` variables whose curves it gives their heights.
    carries: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """The term as the formula has it."""
        return ":".join(self.factors)

    @property
    def is_fixed_effect(self) -> bool:
        """Whether it holds only categories, and one with many levels."""
        return all(self.levels) and max(self.levels) >= FIXED_EFFECT_LEVELS


@dataclass(frozen=True, eq=False)
class Alias:
    """A combination of a typed term's column, which was left out, and others that is constant.

    Beside fixed effects it is a sum of those, with the coefficients ``effects``.
    """

    #: The columns' positions in the formula's matrix, and their weights.
    origins: Array
    weights: Array
    value: float
    tolerance: float
    effects: Mapping[str, Array] | None = None

    def broken_by(self, matrix: Array, effects: Sequence[Effect]) -> Array:
        """Which rows of the formula's matrix lack the relation, and so cannot be predicted."""
        value = effects_at(effects, self.effects) if self.effects else self.value
        return np.abs(matrix[:, self.origins] @ self.weights - value) > self.tolerance


@dataclass(frozen=True, eq=False)
class Regressors:
    """The linear columns of one equation, without the constant."""

    matrix: Array
    names: tuple[str, ...]
    #: Each column's ``LinearTerm``.
    terms: Array
    #: The columns that ``focus`` names.
    focus: Array
    #: Each column's position in the matrix that the formula builds for new rows.
    origins: Array
    intercept: bool = True
    #: Why each column or curve was left out, and for a typed column the relation behind that.
    omitted: Mapping[str, str] = field(default_factory=dict)
    aliases: Mapping[str, Alias] = field(default_factory=dict)

    @property
    def count(self) -> int:
        """The number of columns."""
        return len(self.names)

    @cached_property
    def positions(self) -> dict[str, int]:
        """Each column's position, by its name."""
        return {name: column for column, name in enumerate(self.names)}

    @cached_property
    def typed(self) -> Array:
        """A mask of the columns whose terms were written out."""
        return np.array([term.typed for term in self.terms], dtype=bool)

    @cached_property
    def endogenous(self) -> Array:
        """A mask of the columns that need instruments."""
        return np.array([term.endogenous for term in self.terms], dtype=bool)

    @cached_property
    def fixed_effects(self) -> Array:
        """A mask of the fixed effects."""
        return np.array([term.is_fixed_effect for term in self.terms], dtype=bool)

    @property
    def unpenalised(self) -> Array:
        """A mask of the columns that stay under every penalty."""
        return self.focus | self.kept_categories

    @cached_property
    def kept_categories(self) -> Array:
        """A mask of the fixed effects and, while the rows afford them, of all typed categories.

        The effects of a category's levels are seldom sparse, however few the levels.
        """
        single = np.array([len(t.levels) == 1 and t.levels[0] > 0 for t in self.terms], dtype=bool)
        kept = self.fixed_effects | (single & self.typed)
        kept = kept if kept.sum() < affordable_columns(len(self.matrix)) else self.fixed_effects
        return kept | np.array([bool(term.carries) for term in self.terms], dtype=bool)

    @property
    def normalised(self) -> Array:
        """A mask of the columns whose coefficients depend on which typed column was left out."""
        return np.isin(
            self.origins, [at for alias in self.aliases.values() for at in alias.origins]
        )

    @cached_property
    def columns_of(self) -> dict[LinearTerm, list[int]]:
        """Each term's columns."""
        columns = defaultdict(list)
        for column, term in enumerate(self.terms):
            columns[term].append(column)
        return dict(columns)

    @property
    def names_by_term(self) -> dict[str, list[str]]:
        """The names of each term's columns; an interaction of two is there in both orders."""
        return {
            ":".join(factors): [self.names[at] for at in own]
            for term, own in self.columns_of.items()
            for factors in (term.factors[::-1], term.factors)
        }

    def subset(self, columns: Array) -> Regressors:
        """Keep the columns at the given positions."""
        return replace(
            self,
            matrix=self.matrix[:, columns],
            names=tuple(self.names[j] for j in columns),
            terms=self.terms[columns],
            focus=self.focus[columns],
            origins=self.origins[columns],
        )

    def on(self, rows: Array) -> Regressors:
        """The columns on some of the rows."""
        return replace(self, matrix=by_row(_on_rows, self.matrix, rows))

    def beside(self, other: Regressors) -> Regressors:
        """These columns, and then those of another equation."""
        terms, focus = np.append(self.terms, other.terms), np.append(self.focus, other.focus)
        matrix = np.vstack([self.matrix.T, other.matrix.T]).T
        return Regressors(
            matrix,
            self.names + other.names,
            terms,
            focus,
            np.arange(matrix.shape[1]),
            other.intercept,
        )

    def leave_out(
        self,
        reasons: Mapping[int, str],
        relations: Mapping[int, Array] | None = None,
        effects: FixedEffects | None = None,
    ) -> Regressors:
        """Drop columns that cannot be estimated; it is an error to lose all that was asked for.

        For a redundant column, ``relations`` has weights on the columns that give a constant.
        Without one, a column takes its term with it.
        """
        if not reasons:
            return self
        aliases, asked = dict(self.aliases), self.typed | self.focus
        reasons = {j: _SEPARATES if self.terms[j].separates else r for j, r in reasons.items()}
        for column in filter(asked.__getitem__, reasons):
            term = self.terms[column]
            siblings = [at for at in self.columns_of[term] if self.focus[at] == self.focus[column]]
            lost = relations is None or all(at in reasons for at in siblings)
            if lost and (self.focus[column] or not term.separates):
                whole = len(siblings) == len(self.columns_of[term]) > 1
                raise cannot_estimate(term.name if whole else self.names[column], reasons[column])
            if relations is not None:
                aliases[self.names[column]] = self._alias(column, relations[column], effects)
        # Nobody asked for a by's own columns, so it is no news if typed ones stand in.
        named = (j for j in reasons if asked[j] or effects or not self.terms[j].carries)
        omitted = {**self.omitted, **{self.names[j]: reasons[j] for j in named}}
        kept = np.setdiff1d(np.arange(self.count), list(reasons))
        return replace(self.subset(kept), omitted=omitted, aliases=aliases)

    def _alias(self, column: int, relation: Array, effects: FixedEffects | None) -> Alias:
        columns = np.flatnonzero(relation)
        weights = relation[columns] / relation[column]
        # Far above the rounding of float32, and far below the change of a level.
        tolerance = 1e-4 * np.abs(self.matrix[:, column]).max()
        values = self.matrix[:, columns] @ weights
        coef = effects.coefficients(values) if effects else None
        return Alias(self.origins[columns], weights, values.mean(), tolerance, coef)


def _on_rows(matrix: Array, rows: Array) -> Array:
    return matrix.T.take(rows, axis=1).T


def affordable_columns(rows: int) -> int:
    """The most columns that leave least squares ten residuals, and a fifth of the rows."""
    return rows - max(10, rows // 5)


def cannot_estimate(name: str, reason: str) -> IdentificationError:
    """The error for a term that was asked for."""
    return IdentificationError(
        f"The term {shown(name)} cannot be estimated: it {reason}. Remove it from the formula."
    )
