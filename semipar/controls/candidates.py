"""The columns among which controls are sought."""

import numpy as np
from scipy import sparse

from semipar.arrays import Array, chunks, ratio, row_norms
from semipar.covariance import Covariance
from semipar.smoothers.bases import thinned

#: A column counts as used up once this share of its squared length is left.
USED_UP = 1e-9
#: Neighbours correlated beyond this can cancel, so that neither shows alone.
_ALIKE = 0.7
#: They are sought on so many rows, with this allowance for chance, for so many columns at once.
_ROWS_FOR_NEIGHBOURS, _MAYBE_ALIKE, _AT_ONCE = 128, 0.62, 256
#: So many numbers of the Gram matrix are kept (340 MB). It is made whole after one pass over the
#: data for so many columns, which is what that costs.
_MOST_PRODUCTS, _COLUMNS_PER_PASS = 6500**2, 60
#: A pass is bound by memory, so it may as well serve so many of the next likely columns.
_PREFETCHED = 12


class Candidates:
    """Columns of length one, held as rows; then mixtures, such as the difference of two alike.

    Parameters
    ----------
    rows : array
        Weighted columns, which are scaled in place.
    groups : array
        The number of each one's term, in rising order.
    order : array
        An order of the data's rows that does not depend on how they came.
    df_absorbed : int
        The degrees of freedom of fixed effects that were taken out of the columns.
    """

    def __init__(
        self, rows: Array, groups: Array, order: Array, covariance: Covariance, df_absorbed: int = 0
    ) -> None:
        self.free_rows = rows.shape[1] - df_absorbed
        self.rows, self.groups, self.covariance = rows, groups, covariance
        lengths = row_norms(rows)
        rows *= ratio(np.ones(len(rows)), lengths)[:, None]
        self._starts = np.searchsorted(groups, np.arange(groups.max(initial=0) + 2))
        singles = np.flatnonzero(np.diff(self._starts)[groups] == 1)
        pairs = singles[_neighbours(rows[:, thinned(order, _ROWS_FOR_NEIGHBOURS)][singles])]
        cosines = np.einsum("ij,ij->i", rows[pairs[0]], rows[pairs[1]])
        pairs, cosines = (
            pairs.compress(np.abs(cosines) > _ALIKE, 1),
            cosines[np.abs(cosines) > _ALIKE],
        )
        weights = np.column_stack([np.ones(len(cosines)), -np.sign(cosines)])
        differences = sparse.csr_array(
            (weights.ravel(), pairs.T.ravel(), 2 * np.arange(len(weights) + 1)),
            (len(weights), len(rows)),
        )
        # The sum of a category's dummies stands for its base level, which has none.
        sums = sparse.csr_array((lengths, np.arange(len(rows)), self._starts))[
            np.flatnonzero(np.diff(self._starts) > 1)
        ]
        mixtures = sparse.vstack([differences, sums], format="csr")
        self._mixtures = (
            sparse.diags_array(1 / row_norms(mixtures @ rows).clip(USED_UP)) @ mixtures
        ).tocsr()
        self._containing = self._mixtures.tocsc()
        #: The rows of the Gram matrix that are known, and the passes over the data that took.
        self._gram: dict[int, Array] = {}
        self._passes = 0

    @property
    def mixtures(self) -> Array:
        """The candidates that are no single column."""
        return len(self.rows) + np.arange(self._mixtures.shape[0])

    def products(self, vectors: Array) -> Array:
        """Every candidate's inner product with a vector, or with each of several."""
        return self._with_mixtures((self.rows @ vectors.T).T)

    def entering(self, candidate: int, gains: Array, whole: bool) -> tuple[list[int], Array, Array]:
        """The columns that a candidate brings in, with their rows and their inner products.

        The candidate stands in the first one's place. If ``whole``, the rest of its term follows.
        """
        columns, weights = [candidate], np.ones(1)
        if candidate >= len(self.rows):
            own = slice(*self._mixtures.indptr[candidate - len(self.rows) :][:2])
            columns, weights = self._mixtures.indices[own].tolist(), self._mixtures.data[own]
        elif whole:
            columns += [column for column in self.members(candidate) if column != candidate]
        if any(column not in self._gram for column in columns):
            self._extend_gram(columns, gains[: len(self.rows)])
        rows, products = self.rows[columns], np.array([self._gram[column] for column in columns])
        for values in (rows, products) if len(weights) > 1 else ():
            values[0] = weights @ values
        return columns, rows, self._with_mixtures(products)

    def inflation(self, column: Array, resid: Array) -> float:
        """The robust variance of a unit column's score, over the classical one."""
        # Effects within clusters shrink the residuals' squares, but not the clusters' scores.
        share = 1.0 if self.covariance.independent else self.free_rows / len(resid)
        return self.covariance.inflation(column, resid) * share

    def members(self, column: int) -> range:
        """The columns of the same term."""
        return range(self._starts[self.groups[column]], self._starts[self.groups[column] + 1])

    def involving(self, columns: range) -> Array:
        """The candidates that would bring in some of these columns."""
        own = slice(*self._containing.indptr[[columns.start, columns.stop]])
        return np.append(columns, len(self.rows) + self._containing.indices[own])

    def _extend_gram(self, columns: list[int], gains: Array) -> None:
        count, self._passes = len(self.rows), self._passes + 1
        if self._passes * _COLUMNS_PER_PASS > count and count**2 <= _MOST_PRODUCTS:
            self._gram = dict(enumerate(self.rows @ self.rows.T))
            return
        known = self._gram if len(self._gram) * count < _MOST_PRODUCTS else {}
        likely = np.argpartition(-gains, min(_PREFETCHED, count - 1))[:_PREFETCHED].tolist()
        new = [column for column in {*columns, *likely} if column not in known]
        known.update(zip(new, (self.rows @ self.rows[new].T).T, strict=True))
        self._gram = known

    def _with_mixtures(self, products: Array) -> Array:
        if not self._mixtures.nnz:
            return products
        return np.concatenate([products, (self._mixtures @ products.T).T], axis=-1)


def _neighbours(rows: Array) -> Array:
    """Pairs of each row with its two nearest, where they may be alike."""
    rows = ratio(rows, row_norms(rows)[:, None]).astype(np.float32)
    near, pairs = np.zeros(len(rows), dtype=bool), [np.empty((2, 0), dtype=np.intp)]
    for part in chunks(len(rows), _AT_ONCE):
        close = np.abs(rows[part] @ rows[part.start :].T) > _MAYBE_ALIKE
        np.fill_diagonal(close, False)
        near[part] |= close.any(axis=1)
        near[part.start :] |= close.any(axis=0)
    suspects = np.flatnonzero(near)
    for part in chunks(len(suspects), _AT_ONCE):
        own = suspects[part]
        cosines, nearest = np.abs(rows[own] @ rows.T), own
        for _ in range(2):
            cosines[np.arange(len(own)), nearest] = 0.0
            # Rounding must not choose among equals.
            nearest = (cosines >= cosines.max(axis=1, keepdims=True) - 1e-5).argmax(axis=1)
            pairs.append(np.sort([own, nearest], axis=0))
    return np.unique(np.hstack(pairs), axis=1)
