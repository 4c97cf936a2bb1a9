"""Levels of a category whose rows are all selected, or none: a probit has nothing to fit there."""

from dataclasses import dataclass

import numpy as np

from semipar.arrays import ALL_ROWS, Array
from semipar.errors import IdentificationError, shown
from semipar.estimators.screening import screen
from semipar.sample import Sample
from semipar.terms.linear import Regressors

#: The index that stands for infinity: its probability is within 1e-15 of one.
CERTAIN_INDEX = 8.0
SEPARATION_REMEDY = (
    "Remove the term, or drop those rows. For a treatment that nobody takes without an offer, "
    "use iv(treatment ~ offer) in semipar.plm."
)


@dataclass(frozen=True, eq=False)
class PerfectPrediction:
    """Which rows of a selection equation their level settles."""

    #: 1 for a row that is selected for certain, -1 for one that never is, and else 0.
    signs: Array
    #: The other rows, as a sample and as positions.
    uncertain: Sample
    rows: slice | Array
    #: For each round, and in it for both signs: weights on the columns and on a constant whose
    #: combination is positive in the levels that were set aside.
    directions: Array | None = None

    @classmethod
    def of(cls, sample: Sample) -> PerfectPrediction:
        """Set such levels aside, until the rows that are left have none."""
        linear, signs = sample.linear, np.zeros(sample.size)
        rounds: list[Array] = []
        categories = [(t, columns) for t, columns in linear.columns_of.items() if all(t.levels)]
        cells = {term.name: _cells(linear, columns) for term, columns in categories}
        while (found := _settled(sample, cells, signs == 0)).any():
            signs, rounds = np.where(signs, signs, np.sign(found[0] - found[1])), [*rounds, found]
        if not rounds:
            return cls(signs, sample, ALL_ROWS)
        used = np.concatenate([columns for _, columns in categories])
        directions = np.zeros((linear.count + 1, 2 * len(rounds)))
        columns = np.column_stack([linear.matrix[:, used], np.ones(sample.size)])
        directions[np.append(used, -1)] = np.linalg.lstsq(columns, np.vstack(rounds).T, rcond=None)[
            0
        ]
        return cls(signs, screen(sample.only(signs == 0)), np.flatnonzero(signs == 0), directions)

    def offset(self, matrix: Array) -> Array:
        """The index of new rows in such levels, or zero; NaN where two levels contradict."""
        signs = np.zeros(len(matrix))
        if self.directions is not None:
            marks = matrix @ self.directions[:-1] + self.directions[-1] > 0.5
            for always, never in marks.T.reshape(-1, 2, len(matrix)):
                signs = np.where(
                    signs, signs, np.where(always & never, np.nan, 1.0 * always - never)
                )
        return CERTAIN_INDEX * signs


def _cells(linear: Regressors, columns: list[int]) -> Array:
    """Number the combinations of levels that a term's columns tell apart."""
    signature = np.zeros(len(linear.matrix))
    for weight, column in zip(np.log(np.arange(2, len(columns) + 2) + np.pi), columns, strict=True):
        signature += weight * linear.matrix[:, column]
    return np.unique(signature, return_inverse=True)[1]


def _settled(sample: Sample, cells: dict[str, Array], left: Array) -> Array:
    """For each row, how many of its levels are always selected among the rows left, and never."""
    found = np.zeros((2, sample.size))
    for name, cell in cells.items():
        rows, selected = np.bincount(cell, left), np.bincount(cell, left * sample.response)
        signs = 1.0 * (selected == rows) - (selected == 0)
        if signs.any() and np.count_nonzero((signs == 0) & (rows > 0)) < 2:
            raise IdentificationError(
                f"In the selection equation, {shown(name)} predicts {shown(sample.name)} perfectly "
                "in all its levels, or all but one (separation), so the probit has no maximum. "
                f"{SEPARATION_REMEDY}"
            )
        found += signs[cell] == [[1], [-1]]
    return found
