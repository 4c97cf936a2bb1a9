"""What the formula layer hands to an estimator: arrays, with names for messages."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from semipar.arrays import Array, root_of
from semipar.covariance import Covariance
from semipar.errors import IdentificationError, shown

#: The place of the curve in the estimated selection index.
SELECTION_INDEX = -1
#: A category with so many levels counts as fixed effects: never penalised, and not printed.
FIXED_EFFECT_LEVELS = 20


@dataclass(frozen=True, eq=False)
class LinearTerm:
    """A term of the formula's linear part, which may have several columns."""

    #: What its colons join, and the number of levels of each; zero for numbers.
    factors: tuple[str, ...]
    levels: tuple[int, ...]
    #: Written out in the formula, as opposed to brought in by ``.``.
    typed: bool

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
    """A combination of a typed term's column, which was left out, and others that is constant."""

    #: The columns' places, that of the one left out first, and their weights.
    places: Array
    weights: Array
    value: float
    tolerance: float

    def broken_by(self, matrix: Array) -> Array:
        """Which rows of the formula's matrix lack the relation, and so cannot be predicted."""
        return np.abs(matrix[:, self.places] @ self.weights - self.value) > self.tolerance


@dataclass(frozen=True, eq=False)
class Regressors:
    """The linear columns of one equation, without the constant."""

    matrix: Array
    names: tuple[str, ...]
    #: Each column's ``LinearTerm``.
    terms: Array
    #: The columns that ``focus`` names.
    focus: Array
    #: Each column's place in the matrix that the formula builds for new rows.
    places: Array
    intercept: bool = True
    #: Why each column or curve was left out, and for a typed column the relation behind that.
    omitted: Mapping[str, str] = field(default_factory=dict)
    aliases: Mapping[str, Alias] = field(default_factory=dict)

    @property
    def count(self) -> int:
        """The number of columns."""
        return len(self.names)

    @cached_property
    def typed(self) -> Array:
        """A mask of the columns whose terms were written out."""
        return np.array([term.typed for term in self.terms], dtype=bool)

    @cached_property
    def fixed_effects(self) -> Array:
        """A mask of the fixed effects."""
        return np.array([term.is_fixed_effect for term in self.terms], dtype=bool)

    @property
    def unpenalised(self) -> Array:
        """A mask of the columns that stay under every penalty. Fixed effects are not sparse."""
        return self.focus | self.fixed_effects

    @property
    def normalised(self) -> Array:
        """A mask of the columns whose coefficients depend on which typed column was left out."""
        return np.isin(self.places, [at for alias in self.aliases.values() for at in alias.places])

    @cached_property
    def columns_of(self) -> dict[LinearTerm, list[int]]:
        """Each term's columns."""
        columns = defaultdict(list)
        for column, term in enumerate(self.terms):
            columns[term].append(column)
        return dict(columns)

    @property
    def names_by_term(self) -> dict[str, list[str]]:
        """The names of each term's columns."""
        return {term.name: [self.names[at] for at in own] for term, own in self.columns_of.items()}

    def subset(self, columns: Array) -> "Regressors":
        """Keep the columns at the given positions."""
        return replace(
            self,
            matrix=self.matrix[:, columns],
            names=tuple(self.names[j] for j in columns),
            terms=self.terms[columns],
            focus=self.focus[columns],
            places=self.places[columns],
        )

    def leave_out(
        self, reasons: Mapping[int, str], relations: Mapping[int, Array] | None = None
    ) -> "Regressors":
        """Drop columns that cannot be estimated; it is an error to lose all that was asked for.

        For a redundant column, ``relations`` has weights on the columns that give a constant.
        Without one, a column takes its term with it.
        """
        if not reasons:
            return self
        aliases, asked = dict(self.aliases), self.typed | self.focus
        for column in filter(asked.__getitem__, reasons):
            term = self.terms[column]
            siblings = [at for at in self.columns_of[term] if self.focus[at] == self.focus[column]]
            if relations is None or all(at in reasons for at in siblings):
                whole = len(siblings) == len(self.columns_of[term]) > 1
                raise _cannot_estimate(term.name if whole else self.names[column], reasons[column])
            aliases[self.names[column]] = self._alias(column, relations[column])
        omitted = {**self.omitted, **{self.names[j]: reason for j, reason in reasons.items()}}
        kept = np.setdiff1d(np.arange(self.count), list(reasons))
        return replace(self.subset(kept), omitted=omitted, aliases=aliases)

    def _alias(self, column: int, relation: Array) -> Alias:
        columns = np.append(column, np.setdiff1d(np.flatnonzero(relation), column))
        weights = relation[columns] / relation[column]
        # Far above the rounding of float32, and far below the change of a level.
        tolerance = 1e-4 * np.abs(self.matrix[:, column]).max()
        return Alias(self.places[columns], weights, self.matrix[0, columns] @ weights, tolerance)


@dataclass(frozen=True, eq=False)
class Smooth:
    """One ``s()`` term: its values, a column for each variable, and its options."""

    #: What stands inside the brackets, and its values.
    variables: tuple[str, ...]
    index: Array
    df: int | None = None
    shape: tuple[str, ...] = ()
    typed: bool = True
    focus: bool = False
    #: Its position among the formula's curves, by which fits refer to it.
    place: int = 0

    @property
    def name(self) -> str:
        """What stands inside the brackets."""
        return ", ".join(self.variables)

    @property
    def label(self) -> str:
        """The term as the summary shows it."""
        return f"s({self.name})"

    @cached_property
    def gaps(self) -> Array:
        """The ends of stretches without data that are wide, for the range and for the spacing."""
        values = np.unique(self.index[:, 0])
        steps = np.diff(values) * (self.index.shape[1] == 1)
        wide = np.flatnonzero(steps > max(0.15 * steps.sum(), 3 * np.median(steps)))
        return np.column_stack([values[wide], values[wide + 1]])

    def covers(self, index: Array) -> Array:
        """Which points lie within the range of the data, up to rounding, and not in a gap."""
        low, high = self.index.min(axis=0), self.index.max(axis=0)
        slack = 1e-9 * (high - low)
        in_gap = (index[:, :1] > self.gaps[:, 0] + slack[0]) & (
            index[:, :1] < self.gaps[:, 1] - slack[0]
        )
        return ((index >= low - slack) & (index <= high + slack)).all(axis=1) & ~in_gap.any(axis=1)


@dataclass(frozen=True, eq=False)
class Sample:
    """One equation's rows. Weights have mean one."""

    name: str
    response: Array
    linear: Regressors
    covariance: Covariance
    smooths: tuple[Smooth, ...] = ()
    weights: Array | None = None

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.response)

    @cached_property
    def indexes(self) -> dict[int, Array]:
        """Each curve's index, by its place."""
        return {smooth.place: smooth.index for smooth in self.smooths}

    @cached_property
    def root_weights(self) -> Array:
        """The factor on each row that turns weighted least squares into ordinary."""
        return root_of(self.weights, self.size)

    @property
    def all_weights(self) -> Array:
        """The weights, or ones."""
        return np.ones(self.size) if self.weights is None else self.weights

    @property
    def signs(self) -> Array:
        """For a selection equation: 1 for selected rows and -1 for the others."""
        return 2 * self.response - 1

    def without_index(self) -> "Sample":
        """The sample without its curve in a selection index."""
        return replace(self, smooths=tuple(s for s in self.smooths if s.place != SELECTION_INDEX))

    def smooth(self, place: int) -> Smooth:
        """The curve at a place."""
        return next(smooth for smooth in self.smooths if smooth.place == place)

    def leave_out_curves(self, reasons: Mapping[int, str]) -> "Sample":
        """Drop curves that cannot be estimated; that is an error for one that was asked for."""
        omitted = dict(self.linear.omitted)
        for place, reason in reasons.items():
            smooth = self.smooth(place)
            if smooth.typed or smooth.focus:
                raise _cannot_estimate(smooth.label, reason)
            omitted[smooth.label] = reason
        smooths = tuple(smooth for smooth in self.smooths if smooth.place not in reasons)
        return replace(self, smooths=smooths, linear=replace(self.linear, omitted=omitted))

    def resampled(self, counts: Array) -> "Sample":
        """The sample with each row drawn so many times.

        Counts become weights: copies of a row would look like signal to every rule that tunes.
        """
        rows = np.flatnonzero(counts)
        weights = (counts * self.all_weights)[rows]
        return replace(
            self,
            response=self.response[rows],
            linear=replace(self.linear, matrix=self.linear.matrix.T.take(rows, axis=1).T),
            smooths=tuple(replace(smooth, index=smooth.index[rows]) for smooth in self.smooths),
            weights=weights / weights.mean(),
            covariance=self.covariance.on(rows),
        )


@dataclass(frozen=True, eq=False)
class SelectedSample:
    """A selection equation on all rows, and an outcome equation on those at ``observed``."""

    outcome: Sample
    selection: Sample
    observed: Array
    #: Names of the selection columns that use a variable which the outcome equation does not.
    excluded: frozenset[str]

    def resampled(self, counts: Array) -> "SelectedSample":
        """The sample with each row of the selection equation drawn so many times."""
        seen = counts[self.observed]
        observed = (np.cumsum(counts > 0) - 1)[self.observed[seen > 0]]
        outcome, selection = self.outcome.resampled(seen), self.selection.resampled(counts)
        return SelectedSample(outcome, selection, observed, self.excluded)


def _cannot_estimate(name: str, reason: str) -> IdentificationError:
    return IdentificationError(
        f"The term {shown(name)} cannot be estimated: it {reason}. Remove it from the formula."
    )
