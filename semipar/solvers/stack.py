"""The columns of a regression, and their products with each other and with coefficients."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from semipar.arrays import Array, Block, as_dense, chunks, weighted_mean
from semipar.effects import Projection
from semipar.partitions.lazy import by_row
from semipar.passes import (
    glance,
    is_lazy,
    is_one_part,
    is_sparse,
    row_wise,
    rows_of,
    sum_over_rows,
)
from semipar.threads import one_blas_thread

#: A triangle is multiplied in bands of so many columns, which skips most of its zeros.
_BAND = 48
_ROWS_FOR_CENTRE = 8192


class Stack:
    """A constant and blocks of columns, centred and weighted, as the rows of one array.

    Unless it is small, it is made anew for each part of the data, which is as fast as reading it.
    """

    def __init__(
        self,
        blocks: Sequence[Block],
        weights: Array | None,
        intercept: bool,
        projection: Projection | None,
    ) -> None:
        self._projection = projection
        self._blocks, self.root = blocks, None if weights is None else np.sqrt(weights)
        self._starts = list(accumulate((b.shape[1] for b in blocks), initial=int(intercept)))
        self.size, self.count = len(blocks[-1]), self._starts[-1]
        self.rows, self.centres = rows_of(blocks[-1]), np.zeros(self.count)
        if projection:
            self.centres[1:] = projection.means
        elif intercept and len(blocks[-1][some := glance(blocks[-1], _ROWS_FOR_CENTRE)]):
            # The constant takes up what a mean of part of the rows leaves.
            share = None if weights is None else weights[some]
            self.centres[1:] = np.concatenate(
                [weighted_mean(as_dense(block[some]), share) for block in blocks]
            )
        self.held: Array | None = None
        if is_one_part(self.size, self.count) and not is_lazy(blocks[-1]):
            self.held = self[:]

    def __getitem__(self, rows: slice | Array) -> Array:
        if self.held is not None:
            return self.held[:, rows]
        parts = [as_dense(block[rows]).T for block in self._blocks]
        stack = np.empty((self.count, parts[0].shape[1]))
        stack[: self._starts[0]] = 1.0
        for part, (start, stop) in zip(parts, pairwise(self._starts), strict=True):
            np.subtract(part, self.centres[start:stop, None], out=stack[start:stop])
        if self._projection:
            stack[1:] -= self._projection.fitted(rows).T
        if self.root is not None:
            stack *= self.root[rows]
        return stack

    def combined(self, weights: Array) -> Array:
        """One combination of the rows, which needs no copy of them."""
        if self.held is not None:
            return weights @ self.held
        total = self._unweighted(weights, self._blocks)
        return total if self.root is None else np.multiply(total, self.root, out=total)

    def fitted(self, coef: Array) -> Array:
        """The fit of the one response, without the weights, given coefficients on the rows."""
        if self.held is None or self._projection:
            return self._unweighted(np.append(coef, -1.0), self._blocks[:-1])
        found = coef @ self.held[:-1]
        return self.centres[-1] + (found if self.root is None else found / self.root)

    def gram(self, known: Array | None) -> Array:
        """The inner products, given those of the last rows if they are known."""
        new = self.count - (0 if known is None else len(known))
        found = self._products(new)
        return found if known is None else np.block([[found], [found[:, new:].T, known]])

    def times_triangle(self, triangle: Array, rows: slice | Array) -> Array:
        """A combination of the first rows for each column of an upper triangle."""
        columns = self[rows]
        found = np.empty((len(triangle), columns.shape[1]))
        for band in chunks(len(found), _BAND):
            np.matmul(triangle[: band.stop, band].T, columns[: band.stop], out=found[band])
        return found

    def _unweighted(self, weights: Array, blocks: Sequence[Block]) -> Array:
        level = weights[: self._starts[0]].sum() - self.centres @ weights
        total = by_row(_combination, level, np.split(weights, self._starts)[1:], [*blocks])
        if self._projection:
            total -= self._projection.combined(weights[1:]).fitted()[:, 0]
        return total

    def _products(self, first: int) -> Array:
        """The inner products of so many first rows with all."""

        def products(part: slice) -> Array:
            rows = self[part]
            return rows[:first] @ rows.T

        return sum_over_rows(products, self.rows, self.count)


def _combination(level: float, weights: Sequence[Array], blocks: Sequence[Block]) -> Array:
    total = np.full(blocks[0].shape[0], level)
    for block, own in zip(blocks, weights, strict=False):
        total += block @ own if is_sparse(block) else row_wise(partial(_times, own), block)
    return total


@one_blas_thread()
def _times(weights: Array, block: Array) -> Array:
    return block @ weights
