"""Levels of a category whose rows are all selected, or none: a probit has nothing to fit there."""

from dataclasses import dataclass, replace

import numpy as np

from semipar.arrays import Array
from semipar.covariance.equations import ALL_ROWS
from semipar.errors import IdentificationError, shown
from semipar.estimators.screening import screen
from semipar.sample import Sample
from semipar.terms.linear import Regressors

#: The index that stands for infinity: its probability is within 1e-15 of one.
CERTAIN_INDEX = 8.0


@dataclass(frozen=True, eq=False)
class Certainty:
    """Which rows of a selection equation their level settles."""

    #: 1 for a row that is selected for certain, -1 for one that never is, and else 0.
    signs: Array
    #: The other rows, as a sample and as positions.
    uncertain: Sample
    rows: slice | Array
    #: Weights on the columns, and a constant, whose combination has each row's sign.
    direction: Array | None = None

    @classmethod
    def of(cls, sample: Sample) -> "Certainty":
        """Set such levels aside, until the rows that are left have none."""
        linear, marks = sample.linear, np.zeros(sample.size)
        categories = [(t, columns) for t, columns in linear.columns_of.items() if all(t.levels)]
        cells = {term.name: _cells(linear, columns) for term, columns in categories}
        rounds = 0
        while (found := _settled(sample, cells, marks == 0)) is not None:
            # Later rounds weigh less, so that they cannot change the sign of an earlier one.
            marks, rounds = marks + found / 2**rounds, rounds + 1
        if not rounds:
            return cls(marks, sample, ALL_ROWS)
        used = np.concatenate([columns for _, columns in categories])
        direction = np.zeros(linear.count + 1)
        columns = np.column_stack([linear.matrix[:, used], np.ones(sample.size)])
        direction[np.append(used, -1)] = np.linalg.lstsq(columns, marks, rcond=None)[0]
        uncertain = screen(sample.resampled(1.0 * (marks == 0)))
        uncertain = uncertain if sample.weights is not None else replace(uncertain, weights=None)
        return cls(np.sign(marks), uncertain, np.flatnonzero(marks == 0), direction)

    def offset(self, matrix: Array) -> Array:
        """The index of new rows in such levels, and zero for the others."""
        if self.direction is None:
            return np.zeros(len(matrix))
        return CERTAIN_INDEX * np.sign(
            np.round(matrix @ self.direction[:-1] + self.direction[-1], 7)
        )


def _cells(linear: Regressors, columns: list[int]) -> Array:
    """Number the combinations of levels that a term's columns tell apart."""
    signature = np.zeros(len(linear.matrix))
    for weight, column in zip(np.log(np.arange(2, len(columns) + 2) + np.pi), columns, strict=True):
        signature += weight * linear.matrix[:, column]
    return np.unique(signature, return_inverse=True)[1]


def _settled(sample: Sample, cells: dict[str, Array], left: Array) -> Array | None:
    """The signs of the first term that settles some of the rows that are left, if there is one."""
    for name, cell in cells.items():
        rows, selected = np.bincount(cell, left), np.bincount(cell, left * sample.response)
        signs = 1.0 * (selected == rows) - (selected == 0)
        if signs.any() and np.count_nonzero((signs == 0) & (rows > 0)) < 2:
            raise IdentificationError(
                f"In the selection equation, {shown(name)} predicts {shown(sample.name)} perfectly "
                "in all its levels, or all but one (separation), so the probit has no maximum. "
                "Remove the term, or drop those rows."
            )
        if signs.any():
            return signs[cell]
    return None
