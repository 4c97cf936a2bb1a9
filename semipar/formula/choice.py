"""An outcome equation on both sides of a choice, as one regression."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from semipar.arrays import Array, weighted_mean
from semipar.errors import DataError, FormulaError, IdentificationError, shown
from semipar.sample import Sample, SelectedSample
from semipar.terms.layout import Inputs
from semipar.terms.linear import LinearTerm, Regressors
from semipar.terms.smooth import Smooth
from semipar.terms.varying import Varying, centred_together, varying_key

_LEAST_ROWS = 10


class Population(NamedTuple):
    """The formula's inputs wherever they are known, and those rows of the choice equation."""

    inputs: Inputs
    rows: Array


@dataclass(frozen=True, eq=False)
class Sides:
    """The choice joins the columns; if the regimes switch, each has its own columns and curves."""

    name: str
    switches: bool
    #: Whether a bias curve takes each side's level, so that no intercept is identified.
    absorbs_level: bool
    #: The formula's own columns, without their rows; and what is taken off them in each regime.
    given: Regressors
    centre: Array
    population: Population

    @classmethod
    def split(
        cls, sample: SelectedSample, switches: bool, absorbs_level: bool, population: Population
    ) -> tuple[Sides, SelectedSample]:
        """The sides of a sample, and the sample of their one regression."""
        outcome, name = sample.outcome, sample.selection.name
        chosen, linear = sample.selection.response[sample.observed], outcome.linear
        for side in (0, 1):
            if (count := np.sum(chosen == side)) < _LEAST_ROWS:
                raise DataError(
                    f"Only {count} rows with {name} = {side} have the outcome and its regressors. "
                    "If the outcome is seen on one side only, use select()."
                )
            if switches:
                _check_varies(outcome, chosen == side, f"{name} = {side}")
        if switches and not linear.count + linear.intercept:
            raise FormulaError(
                "The outcome equation has no terms. For none but a constant, write 1."
            )
        if switches and outcome.inputs.multipliers:
            raise FormulaError(
                "switch() already gives each side its own curves, so it takes no by."
            )
        # Centred, the columns leave the average gain to the choice's own column.
        centre = weighted_mean(linear.matrix, outcome.weights) * (switches and absorbs_level)
        sides = cls(name, switches, absorbs_level, linear.on(np.arange(0)), centre, population)
        outcome = replace(
            outcome,
            linear=sides._regressors(linear.matrix, chosen),
            smooths=sides._smooths(outcome, chosen),
        )
        return sides, replace(sample, outcome=outcome, regimes=1 + switches)

    def prefix(self, side: int) -> str:
        """The name of a regime's intercept, with which those of its columns start."""
        return f"{self.name}[{side}]"

    def inputs(self, given: Inputs, chosen: Array, kept: Regressors) -> Inputs:
        """The formula's inputs as the regression's, for some choices."""
        matrix = self._matrix(given.matrix, chosen)
        for name, alias in kept.aliases.items():
            if count := alias.broken_by(matrix, ()).sum():
                raise IdentificationError(
                    f"The fit says nothing about {count:,} of these rows on that side: "
                    f"{shown(name)} {kept.omitted[name]} in the fitted rows. Join rare levels."
                )
        found = replace(given, matrix=matrix[:, kept.origins], sides=chosen)
        if not self.switches:
            return found
        keys = [
            (key, side, varying_key(key, self.name, str(side)))
            for key in given.indexes
            for side in (0, 1)
        ]
        indexes = {own: given.indexes[key] for key, _, own in keys}
        return replace(
            found, indexes=indexes, multipliers={own: chosen == side for _, side, own in keys}
        )

    @property
    def _has_intercepts(self) -> bool:
        return self.switches and self.given.intercept and not self.absorbs_level

    def _matrix(self, matrix: Array, chosen: Array) -> Array:
        rows = (matrix - self.centre).T
        if self._has_intercepts:
            rows = np.vstack([np.ones(len(chosen)), rows])
        blocks = [rows * (chosen == side) for side in (0, 1)] if self.switches else [rows]
        return np.vstack(blocks + [chosen] * (self.absorbs_level or not self.switches)).T

    def _regressors(self, matrix: Array, chosen: Array) -> Regressors:
        given = self.given
        columns = list(zip(given.names, given.terms, given.focus, strict=True))
        if self.switches:
            columns = [own for side in (0, 1) for own in self._regime(self.prefix(side), columns)]
        if self.absorbs_level or not self.switches:
            term = LinearTerm((self.name,), (0,), True, carries=(self.name,))
            columns.append((self.name, term, True))
        names, terms, focus = zip(*columns, strict=True)
        return Regressors(
            self._matrix(matrix, chosen),
            names,
            np.array(terms, dtype=object),
            np.array(focus),
            np.arange(len(names)),
            given.intercept and not self._has_intercepts,
        )

    def _regime(
        self, prefix: str, columns: list[tuple[str, LinearTerm, bool]]
    ) -> list[tuple[str, LinearTerm, bool]]:
        terms = {
            term: replace(term, factors=(f"{prefix}:{term.name}",))
            for term in self.given.columns_of
        }
        intercept = [(prefix, LinearTerm((prefix,), (0,), True), False)] * self._has_intercepts
        return intercept + [
            (f"{prefix}:{name}", terms[term], focus) for name, term, focus in columns
        ]

    def _smooths(self, outcome: Sample, chosen: Array) -> dict[str, Smooth]:
        if not self.switches:
            return dict(outcome.smooths)
        curves = (
            Varying.of(smooth, self.name, str(side), ("0", "1"), chosen == side)
            for smooth in outcome.smooths.values()
            for side in (0, 1)
        )
        return {smooth.key: smooth for smooth in centred_together(curves)}


def _check_varies(outcome: Sample, rows: Array, side: str) -> None:
    """Refuse an outcome, or a typed column, that is constant on one side."""
    if not np.ptp(outcome.response[rows]):
        raise DataError(
            f"{shown(outcome.name)} has one value in all the rows with {side}. If it is seen on "
            "one side only, use select()."
        )
    linear = outcome.linear
    for term, columns in linear.columns_of.items():
        own = linear.matrix[:, columns] if term.typed else np.empty((outcome.size, 0))
        # The sum of a category's columns stands for its base level.
        values = np.column_stack([own, own.sum(axis=1)])
        if ((np.ptp(values[rows], axis=0) == 0) & (np.ptp(values, axis=0) > 0)).any():
            raise IdentificationError(
                f"Among the rows with {side}, {shown(term.name)} is constant or lacks a level, so "
                "it has coefficients on one side only. Join rare levels, or remove the term."
            )
