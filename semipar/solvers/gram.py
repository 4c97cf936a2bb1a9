"""A Gram matrix that grows with the working sets of a Lasso."""

import numpy as np

from semipar.arrays import NO_POSITIONS, Array


class Gram:
    """Weighted inner products among those of many columns that have been needed so far."""

    def __init__(self, columns: Array, weights: Array | float, precision: type = float) -> None:
        self._columns, self._weights = columns, weights
        #: The columns that are held, in the order of ``rows`` and ``lower``.
        self.held = NO_POSITIONS
        #: Each column's place among those, or -1.
        self.places = np.full(len(columns), -1, dtype=np.intp)
        self._rows: Array = np.empty((0, columns.shape[1]), precision)
        self._lower: Array = np.empty((0, 0), precision)
        #: How many of the held columns have their products.
        self._done = 0

    @property
    def rows(self) -> Array:
        """The columns that are held."""
        return self._rows[: len(self.held)]

    @property
    def lower(self) -> Array:
        """The products, in the lower triangle of the leading block of a larger array."""
        new = slice(self._done, len(self.held))
        if new.start < new.stop:
            self._lower[new, : new.stop] = (self.rows @ (self._rows[new] * self._weights).T).T
            self._done = new.stop
        return self._lower

    def combine(self, coef: Array) -> Array:
        """Combinations of all the columns, in full precision; only those held may count."""
        exact = self._rows.dtype == self._columns.dtype
        return coef[:, self.held] @ self.rows if exact else coef @ self._columns

    def admit(self, new: Array) -> None:
        """Add columns that are not held yet."""
        old, total = len(self.held), len(self.held) + len(new)
        if total > len(self._rows):
            room = min(max(4 * total, 64), len(self._columns))
            lower = np.zeros((room, room), self._rows.dtype)
            rows = np.empty((room, self._columns.shape[1]), self._rows.dtype)
            lower[:old, :old], rows[:old] = self._lower[:old, :old], self.rows
            self._lower, self._rows = lower, rows
        self._rows[old:total] = self._columns[new]
        self.places[new], self.held = np.arange(old, total), np.concatenate([self.held, new])

    def reweigh(self, weights: Array) -> None:
        """Use other weights from now on, for all products."""
        self._weights, self._done = weights, 0


def symmetric(lower: Array) -> Array:
    """The symmetric matrix with the same lower triangle."""
    return np.where(np.tri(len(lower), dtype=bool), lower, lower.T)
