"""What the formula layer hands to an estimator: arrays, with names for messages."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from semipar.arrays import Array, root_of
from semipar.errors import IdentificationError, shown

#: The place of the curve in the estimated selection index.
SELECTION_INDEX = -1


@dataclass(frozen=True, eq=False)
class Regressors:
    """The linear columns of one equation, without the constant."""

    matrix: Array
    names: tuple[str, ...]
    #: Written out in the formula, as opposed to brought in by ``.``.
    typed: Array
    #: Never penalised.
    focus: Array
    #: Each column's place in the matrix that the formula builds for new rows.
    places: Array
    #: The category that a column is a fixed effect of, or an empty string.
    effects: Array
    intercept: bool = True
    omitted: Mapping[str, str] = field(default_factory=dict)

    @property
    def count(self) -> int:
        """The number of columns."""
        return len(self.names)

    @property
    def absorbed(self) -> Array:
        """A mask of the fixed effects."""
        return self.effects != ""

    def subset(self, columns: Array) -> "Regressors":
        """Keep the columns at the given positions."""
        return replace(
            self,
            matrix=self.matrix[:, columns],
            names=tuple(self.names[j] for j in columns),
            typed=self.typed[columns],
            focus=self.focus[columns],
            places=self.places[columns],
            effects=self.effects[columns],
        )

    def leave_out(self, reasons: Mapping[int, str]) -> "Regressors":
        """Drop columns that cannot be estimated; that is an error for one that was asked for."""
        if not reasons:
            return self
        for column, reason in reasons.items():
            if self.typed[column] or self.focus[column]:
                raise _cannot_estimate(self.names[column], reason)
        omitted = {**self.omitted, **{self.names[j]: reason for j, reason in reasons.items()}}
        kept = np.setdiff1d(np.arange(self.count), list(reasons))
        return replace(self.subset(kept), omitted=omitted)


@dataclass(frozen=True, eq=False)
class Smooth:
    """One ``s()`` term: its values, a column for each variable, and its options."""

    name: str
    index: Array
    df: int | None = None
    shape: tuple[str, ...] = ()
    typed: bool = True
    focus: bool = False
    #: Its position among the formula's curves, by which fits refer to it.
    place: int = 0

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
    """One equation's rows. Weights have mean one, and clusters are numbered from zero."""

    name: str
    response: Array
    linear: Regressors
    smooths: tuple[Smooth, ...] = ()
    weights: Array | None = None
    clusters: Array | None = None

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
            clusters=None if self.clusters is None else self.clusters[rows],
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
