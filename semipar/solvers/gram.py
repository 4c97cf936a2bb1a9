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
        #: The products, in the lower triangle of its leading block.
        self.lower: Array = np.empty((0, 0), precision)
        self._rows: Array = np.empty((0, columns.shape[1]), precision)

    @property
    def rows(self) -> Array:
        """The columns that are held."""
        return self._rows[: len(self.held)]

    def combine(self, coef: Array) -> Array:
        """Combinations of all the columns, in full precision; only those held may count."""
        exact = self._rows.dtype == self._columns.dtype
        return coef[:, self.held] @ self.rows if exact else coef @ self._columns

    def admit(self, new: Array) -> None:
        """Add columns that are not held yet."""
        old, total = len(self.held), len(self.held) + len(new)
        if total > len(self.lower):
            room = min(max(4 * total, 64), len(self._columns))
            lower = np.zeros((room, room), self.lower.dtype)
            rows = np.empty((room, self._columns.shape[1]), lower.dtype)
            lower[:old, :old], rows[:old] = self.lower[:old, :old], self.rows
            self.lower, self._rows = lower, rows
        self._rows[old:total] = self._columns[new]
        self.places[new], self.held = np.arange(old, total), np.concatenate([self.held, new])
        self._multiply(old)

    def reweigh(self, weights: Array) -> None:
        """Compute the products again under other weights."""
        self._weights = weights
        self._multiply(0)

    def _multiply(self, start: int) -> None:
        rows, total = self.rows, len(self.held)
        self.lower[start:total, :total] = (rows @ (rows[start:] * self._weights).T).T
