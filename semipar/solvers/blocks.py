"""Groups of columns made orthonormal, as the group Lasso needs them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from semipar.arrays import Array, ratio, row_norms
from semipar.solvers.lasso import Lasso
from semipar.solvers.least_squares import Regression

#: The share of a column's variance below which nothing is left of it.
_NOTHING = 1e-10


@dataclass(frozen=True, eq=False)
class Blocks:
    """Weighted blocks, each orthonormal (mean square one) and orthogonal to fixed controls."""

    #: All columns, one in each row.
    columns: Array
    sizes: Array

    @classmethod
    def build(
        cls, groups: Iterable[Array], singles: Array, controls: Regression, root_weights: Array
    ) -> Blocks:
        """A block for each group of columns, then one for each single column.

        A block that the controls leave nothing of is a row of zeros, which is never selected.
        """
        done = [_orthonormal(_left_of(group, controls, root_weights)) for group in groups]
        sizes = np.array([len(rows) for rows in done] + [1] * singles.shape[1], dtype=np.intp)
        rows = _left_of(singles, controls, root_weights)
        lengths = row_norms(rows)
        done.append(ratio(rows, (lengths * (lengths**2 > _NOTHING))[:, None]))
        return cls(np.concatenate(done) * np.sqrt(len(root_weights)), sizes)

    def solver(self) -> Lasso:
        """A group Lasso on these blocks. Each caller gets its own, so threads share no state."""
        return Lasso(self.columns, self.sizes)

    def mask(self, group: int) -> Array:
        """Which columns belong to a group."""
        return np.repeat(np.arange(len(self.sizes)) == group, self.sizes)

    def rows_of(self, groups: Array) -> Array:
        """The columns of the groups that a mask marks."""
        return self.columns[np.repeat(groups, self.sizes)]


def _left_of(block: Array, controls: Regression, root_weights: Array) -> Array:
    rows = (block - block.mean(axis=0)).T * root_weights
    return controls.residualise(ratio(rows, row_norms(rows)[:, None]))


def _orthonormal(rows: Array) -> Array:
    values, vectors = np.linalg.eigh(rows @ rows.T)
    kept = values > _NOTHING
    return (vectors[:, kept] / np.sqrt(values[kept])).T @ rows if kept.any() else 0 * rows[:1]
