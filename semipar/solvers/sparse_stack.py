"""A regression's columns where splines or groups make most cells zero."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy import sparse

from semipar.arrays import ALL_ROWS, Array, Block
from semipar.effects import Projection
from semipar.partitions.lazy import by_row
from semipar.passes import entries_per_row, is_sparse, sum_over_rows
from semipar.solvers.gram import symmetric
from semipar.solvers.stack import Stack

#: Sparse products pay once the sparse blocks have so many cells for each that is not zero.
_CELLS_PER_ENTRY = 7
#: They need numba, whose loading is worth so many products; filling a cell costs so many.
_LEAST_PRODUCTS, _FILLING = 2e9, 150
#: Parts are so many times as long as usual, since each gives the regressors on thousands of rows.
_LONGER_PARTS = 2
#: The most that two columns' mean weights may differ by.
_MOST_UNEVEN = 1e6


def stack_of(
    blocks: Sequence[Block], weights: Array | None, intercept: bool, projection: Projection | None
) -> Stack:
    """The stack with the fastest products. The responses come last; a projection fills in zeros."""
    own = [*filter(is_sparse, blocks)]
    cells, count = (sum(block.shape[1] for block in each) for each in (own, blocks))
    if (
        projection is None
        and len(blocks[-1]) * cells * (2 * count - cells + _FILLING) > _LEAST_PRODUCTS
        and cells > _CELLS_PER_ENTRY * sum(map(entries_per_row, own))
    ):
        return SparseStack(blocks, weights, intercept)
    return Stack(blocks, weights, intercept, projection)


class SparseRows(NamedTuple):
    """Some rows of the data: the sparse columns, and the dense ones, each as a row."""

    sparse: sparse.csr_array
    dense: Array

    def times(self, factors: Array) -> SparseRows:
        """With each row of the data multiplied."""
        return SparseRows(_scaled(self.sparse, factors), self.dense * factors)

    def combined(self, weights: tuple[Array, Array], rows: slice | Array = ALL_ROWS) -> Array:
        """Some combinations of the columns, each as a row, on some of the rows."""
        found = self.sparse[rows] @ weights[0]
        found += self.dense[:, rows].T @ weights[1]
        return found.T

    def products(self, first: int | None = None) -> tuple[Array, Array, Array]:
        """Those among the sparse columns, across, and of so many first dense ones with all."""
        from semipar.solvers.sparse_kernels import add_products

        own, lower = self.sparse, np.zeros((self.sparse.shape[1],) * 2)
        add_products(own.indptr, own.indices, own.data, lower)
        return lower, own.T @ self.dense.T, self.dense[:first] @ self.dense.T


class SparseStack(Stack):
    """A stack whose products skip the zeros of sparse blocks, which are not centred."""

    def __init__(self, blocks: Sequence[Block], weights: Array | None, intercept: bool) -> None:
        super().__init__(blocks, weights, intercept, None)
        kinds = np.array([*map(is_sparse, blocks)])
        self.is_sparse = np.repeat([False, *kinds], np.diff([0, *self._starts]))
        self.centres[self.is_sparse], self.held = 0.0, None
        self._dense = Stack([*compress(blocks, ~kinds)], weights, intercept, None)

    def on(self, rows: slice | Array) -> SparseRows:
        """Some of the rows."""
        own = self._sparse[rows]
        own = own if self.root is None else _scaled(own, self.root[rows])
        return SparseRows(own, self._dense[rows])

    def times_triangle(self, triangle: Array, rows: slice | Array) -> Array:
        """A combination of the first rows for each column of an upper triangle."""
        return self.on(rows).combined(self.split(triangle))

    def split(self, triangle: Array) -> tuple[Array, Array]:
        """Weights on the first columns, as those on all the sparse and on all the dense ones."""
        padded = np.pad(triangle, ((0, self.count - len(triangle)), (0, 0)))
        return padded[self.is_sparse], padded[~self.is_sparse]

    def _products(self, first: int) -> Array:
        wanted = int(np.sum(~self.is_sparse[:first]))
        width = self._dense.count + int(entries_per_row(self._sparse))
        sums = sum_over_rows(lambda part: self.on(part).products(wanted), self.rows, width)
        return _assembled(sums, self.is_sparse, first)

    @cached_property
    def _sparse(self) -> sparse.csr_array:
        own = [*filter(is_sparse, self._blocks)]
        return by_row(sparse.hstack, own, format="csr") if len(own) > 1 else own[0]


@dataclass(frozen=True, eq=False)
class SparseBasis:
    """Orthonormal regressors, as a triangle times a stack's first columns, which stay sparse.

    Products in these coordinates square the triangle's condition, as X'X does.
    """

    stack: SparseStack
    triangle: Array
    #: Those of the columns.
    lengths: Array

    @property
    def width(self) -> int:
        """The width by which a pass sizes its parts."""
        return int(np.sum(~self.stack.is_sparse)) // _LONGER_PARTS

    def rows_of(self, part: SparseRows, rows: Array) -> Array:
        """The regressors themselves, on some rows of a part."""
        return part.combined(self._factors, rows)

    def leverage(self, part: SparseRows) -> Array:
        """That of each row."""
        from semipar.solvers.sparse_kernels import quadratic_forms

        (among, across, rest), own = self._form, part.sparse
        with_dense = own @ across + part.dense.T @ rest
        found = quadratic_forms(own.indptr, own.indices, own.data, among)
        return found + np.einsum("ij,ji->i", with_dense, part.dense)

    def turned(self, sums: tuple[Array, Array, Array]) -> Array | None:
        """The regressors' weighted products, from those of the columns.

        ``None`` if the weights are so uneven that the light rows' digits would be lost.
        """
        count = len(self.triangle)
        products = _assembled(sums, self.stack.is_sparse, count)[:, :count]
        weights = np.diag(products) / self.lengths**2
        if weights.max() > _MOST_UNEVEN * weights.min():
            return None
        return self.triangle.T @ products @ self.triangle

    @cached_property
    def _factors(self) -> tuple[Array, Array]:
        return self.stack.split(self.triangle)

    @cached_property
    def _form(self) -> tuple[Array, Array, Array]:
        """The blocks of the inverse of X'X, doubled off the diagonal as only one half is read."""
        for_sparse, for_dense = self._factors
        among = for_sparse @ for_sparse.T
        among = among * (2 - np.eye(len(among)))
        return among, 2 * for_sparse @ for_dense.T, for_dense @ for_dense.T


def _scaled(matrix: sparse.csr_array, factors: Array) -> sparse.csr_array:
    entries = matrix.data * np.repeat(factors, np.diff(matrix.indptr))
    return sparse.csr_array((entries, matrix.indices, matrix.indptr), matrix.shape)


def _assembled(sums: tuple[Array, Array, Array], mask: Array, first: int) -> Array:
    """The products of so many first columns with all, in the stack's order."""
    lower, across, rest = sums
    found = np.block([[symmetric(lower), across], [across.T[: len(rest)], rest]])
    places = np.argsort(np.argsort(~mask, kind="stable"))
    return found[np.ix_(places[:first], places)]
