"""The columns among which controls are sought."""

import numpy as np

from semipar.arrays import Array, chunks, ratio, row_norms
from semipar.covariance import Covariance
from semipar.smoothers.bases import thinned

#: A column counts as used up once this share of its squared length is left.
USED_UP = 1e-9
#: Neighbours correlated beyond this can cancel, so that neither shows alone.
_ALIKE = 0.7
#: So many rows are enough to find a column's nearest neighbours.
_ROWS_FOR_NEIGHBOURS = 160
#: The Gram matrix is kept for up to so many columns (340 MB), once this share of its rows has been
#: computed one at a time, which is what all at once cost.
_MOST_FOR_GRAM, _GRAM_SHARE = 6500, 1 / 20


class Candidates:
    """Columns of length one, held as rows; then the differences of those that are alike.

    Parameters
    ----------
    rows : array
        Weighted columns.
    groups : array
        The number of each one's term, in rising order. A term enters whole.
    fixed : array
        Orthonormal rows that span the terms which are always in.
    order : array
        An order of the data's rows that does not depend on how they came.
    """

    def __init__(
        self, rows: Array, groups: Array, fixed: Array, order: Array, covariance: Covariance
    ) -> None:
        self.groups, self.fixed, self.covariance = groups, fixed, covariance
        before = row_norms(rows)
        rows = rows - rows @ fixed.T @ fixed
        lengths = row_norms(rows)
        self.rows = np.multiply(
            rows, ratio(1.0 * (lengths**2 > USED_UP * before**2), lengths)[:, None], out=rows
        )
        self._starts = np.searchsorted(groups, np.arange(groups.max(initial=0) + 2))
        self._first, self._second = _neighbours(self.rows[:, thinned(order, _ROWS_FOR_NEIGHBOURS)])
        cosines = np.einsum("ij,ij->i", self.rows[self._first], self.rows[self._second])
        alike = (np.abs(cosines) > _ALIKE) & (groups[self._first] != groups[self._second])
        self._first, self._second, cosines = self._first[alike], self._second[alike], cosines[alike]
        self._signs, self._lengths = (
            np.sign(cosines),
            np.sqrt((2 - 2 * np.abs(cosines)).clip(USED_UP)),
        )
        self._gram: Array | None = None
        self._products_made = 0

    def __len__(self) -> int:
        return len(self.rows) + len(self._first)

    def products(self, vector: Array) -> Array:
        """Every candidate's inner product with a vector."""
        return self._with_differences(self.rows @ vector)

    def entering(self, candidate: int) -> tuple[list[int], Array, Array]:
        """The columns that a candidate brings in; and it and those, with their inner products."""
        pair = candidate - len(self.rows)
        leaders = [candidate] if pair < 0 else [self._first[pair], self._second[pair]]
        columns = leaders + [at for one in leaders for at in self.members(one) if at != one]
        self._products_made += 1
        if (
            self._gram is None
            and _GRAM_SHARE * len(self.rows) < self._products_made
            and len(self.rows) <= _MOST_FOR_GRAM
        ):
            self._gram = self.rows @ self.rows.T
        rows = self.rows[columns]
        products = rows @ self.rows.T if self._gram is None else self._gram[columns]
        for values in (rows, products) if pair >= 0 else ():
            values[0] = (values[0] - self._signs[pair] * values[1]) / self._lengths[pair]
        return columns, rows, self._with_differences(products)

    def members(self, column: int) -> range:
        """The columns of the same term."""
        return range(self._starts[self.groups[column]], self._starts[self.groups[column] + 1])

    def involving(self, columns: range) -> Array:
        """The candidates that would bring in some of these columns."""
        pairs = np.flatnonzero(
            (columns.start <= self._first) & (self._first < columns.stop)
            | (columns.start <= self._second) & (self._second < columns.stop)
        )
        return np.concatenate([np.array(columns, dtype=np.intp), len(self.rows) + pairs])

    def _with_differences(self, products: Array) -> Array:
        if not len(self._first):
            return products
        gaps = products.take(self._first, -1) - self._signs * products.take(self._second, -1)
        return np.concatenate([products, gaps / self._lengths], axis=-1)


def _neighbours(rows: Array) -> Array:
    """Pairs of each row with its two nearest, where they may be alike."""
    rows = ratio(rows, row_norms(rows)[:, None]).astype(np.float32)
    pairs = [np.empty((2, 0), dtype=np.intp)]
    for part in chunks(len(rows), 256):
        cosines = np.abs(rows[part] @ rows.T)
        own = np.arange(part.start, part.stop)
        cosines[np.arange(len(own)), own] = 0.0
        for _ in range(2):
            near = cosines.max(axis=1) > 0.9 * _ALIKE
            own, cosines = own[near], cosines[near]
            # Rounding must not choose among equals.
            nearest = (cosines >= cosines.max(axis=1, keepdims=True) - 1e-5).argmax(axis=1)
            cosines[np.arange(len(own)), nearest] = 0.0
            pairs.append(np.sort([own, nearest], axis=0))
    return np.unique(np.hstack(pairs), axis=1)
