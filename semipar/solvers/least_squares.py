"""Weighted least squares that is fast when it can be and careful when it must be."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from semipar.arrays import Array, Block, ratio, row_norms
from semipar.effects import FixedEffects, Projection
from semipar.errors import IdentificationError
from semipar.memory import check_memory
from semipar.partitions.lazy import LazyRows
from semipar.passes import as_rows, is_lazy, is_sparse, rows_of, sum_over_rows
from semipar.solvers.sparse_stack import SparseBasis, SparseStack, stack_of
from semipar.solvers.stack import Stack
from semipar.threads import lapack

#: A column is collinear when the others leave less than this share of its spread. It is just
#: above the rounding of float32, in which Stata stores numbers.
COLLINEAR = 3e-7
#: A smaller weight in a relation among collinear columns is rounding.
NEGLIGIBLE = 1e-5
#: Beyond this inflation of a coefficient's error, X'X has lost digits that users would see.
_CHOLESKY_LIMIT = 1e3
#: X'X gives the residuals' squares to ten digits if they are this share of those that cancel.
_LEAST_LEFT = 1e-5
#: Fewer rows are made orthonormal faster one by one.
_FEW_ROWS = 3


class CollinearError(IdentificationError):
    """Some columns are combinations of earlier ones. Estimators put names to the positions."""

    def __init__(self, dependent: Array, relations: Array, lengths: Array) -> None:
        super().__init__("Some terms are collinear. Remove one of them, or use fewer terms.")
        self.dependent = dependent
        #: For each dependent column, weights on the columns over their lengths that give zero.
        self.relations, self.lengths = relations, lengths

    def __reduce__(self) -> tuple[type, tuple[Array, ...]]:
        return type(self), (self.dependent, self.relations, self.lengths)


class LastBlock(NamedTuple):
    """What regressions share if they have the same last block, response, weights and effects."""

    products: Array
    projection: Projection | None


class Regression:
    """Least squares of a response on a constant and blocks of columns.

    Columns are centred and scaled inside, so units do not matter. ``coef`` has the constant
    first, and ``resid`` and ``basis`` are multiplied by the root of the weights. Fixed
    ``effects`` are taken out of all but the constant, so that they average zero. ``response``
    may have several columns, of which the last is the main one.
    """

    #: The classical covariance of the scores over the errors' variance, if it is no identity.
    information: Array | None = None
    #: The weighted means of the constant and the columns, if the fit has found them.
    means: Array | None = None
    #: The basis in terms of sparse columns, if they are well enough conditioned.
    sparse_basis: SparseBasis | None = None

    def __init__(
        self,
        blocks: Sequence[Block],
        response: Array,
        weights: Array | None = None,
        intercept: bool = True,
        last: LastBlock | None = None,
        effects: FixedEffects | None = None,
    ) -> None:
        count = intercept + sum(block.shape[1] for block in blocks)
        #: The degrees of freedom that the effects use beyond the constant.
        self.effects, self.df_absorbed = effects, effects.rank - 1 if effects else 0
        if count + self.df_absorbed >= len(response):
            raise IdentificationError(
                f"The model needs {count + self.df_absorbed:,} coefficients, but has only "
                f"{len(response):,} rows. Use fewer terms, a smaller df, or a penalty."
            )
        self.size, self.rows = len(response), rows_of(response)
        held = sum(block.size // self.size * (1 + is_sparse(block)) for block in blocks)
        check_memory(
            0 if is_lazy(response) else self.size, held, coefficients=count, levels=self.df_absorbed
        )
        columns = [*blocks, response if response.ndim == 2 else response[:, None]]
        projection = _projection(effects, columns, last) if effects else None
        self._stack = stack = stack_of(columns, weights, intercept, projection)
        gram = stack.gram(last.products if last else None)
        # A column is judged against its length before the effects took their part.
        explained = np.append(0.0, projection.explained) if projection else 0.0
        lengths = np.sqrt(np.diag(gram) + explained)[:count]
        #: The responses' coordinates on ``basis``, a column for each.
        inverse, self.coordinates = _factor(stack, gram, lengths)
        self._to_basis, self._squares = inverse / lengths[:, None], np.diag(gram).copy()
        if isinstance(stack, SparseStack) and _keeps_digits(inverse):
            self.sparse_basis = SparseBasis(stack, self._to_basis, lengths)
        #: Maps coordinates on ``basis`` to coefficients in the columns' own units.
        self.to_coef = self._to_basis.copy()
        #: The response's squares about its mean: within any effects, and between them.
        self.total_squares = float(gram[-1, -1])
        self.squares_absorbed = float(projection.explained[-1]) if projection else 0.0
        shared = stack.count - count + blocks[-1].shape[1]
        self.last = LastBlock(gram[-shared:, -shared:], projection and projection.last(shared))
        if intercept:
            self.total_squares -= float(self.coordinates[0, -1]) ** 2
            self.to_coef[0] -= stack.centres[:count] @ self._to_basis
            self.means = stack.centres[:count] + gram[0, :count] / gram[0, 0]
        self.coef = self.on_first(count)[1][:, -1]

    def on_first(self, count: int) -> tuple[Array, Array]:
        """For the fit on so many leading columns: ``to_coef``, and each response's coefficients."""
        to_coef = self.to_coef[:count, :count]
        coef = to_coef @ self.coordinates[:count]
        coef[:1] += self._stack.centres[len(self.to_coef) :]
        return to_coef, coef

    @property
    def df_resid(self) -> int:
        """Rows less coefficients."""
        return self.size - len(self.coef) - self.df_absorbed

    @cached_property
    def resid(self) -> Array:
        """The response less the fit."""
        return self.vector(np.eye(self.coordinates.shape[1])[-1])

    @property
    def fitted(self) -> Array:
        """The fit of the one response, with any effects and without the weights."""
        return self._stack.fitted(self._to_basis @ self.coordinates[:, 0])

    @property
    def fitted_squares(self) -> float:
        """Its weighted sum of squares, about zero."""
        own = self.coordinates[:, 0].copy()
        own[:1] += self._stack.centres[-1] / self._to_basis[:1, :1].ravel()
        return float(own @ own) + self.squares_absorbed

    def vector(self, on_residuals: Array, on_basis: Array | float = 0.0) -> Array:
        """A combination of the responses' residuals, and of the rows of ``basis``."""
        own = self._to_basis @ (on_basis - self.coordinates @ on_residuals)
        return self._stack.combined(np.append(own, on_residuals))

    @cached_property
    def unexplained(self) -> Array:
        """A short row for each response; they have the inner products of the residuals."""
        count, coordinates = self.coordinates.shape[1], self.coordinates
        products = self.last.products[-count:, -count:] - coordinates.T @ coordinates
        cancelled = self._squares[:-count] @ (self._to_basis @ coordinates) ** 2
        triangle, failed = lapack("dpotrf", products)
        if (
            failed
            or (np.diag(triangle) ** 2 < _LEAST_LEFT * (cancelled + self._squares[-count:])).any()
        ):
            resids = [*map(self.vector, np.eye(count))]
            triangle = _triangle(lambda part: np.array([r[part] for r in resids]), self.rows, count)
        return triangle.T

    def resid_at(self, coef: Array) -> Array:
        """The residuals under other coefficients, on the columns and any other responses."""
        return self._stack.combined(self._centred(coef))

    def squares_at(self, coef: Array) -> float:
        """Their sum of squares, which needs no look at the rows."""
        own, responses = np.split(self._centred(coef), [len(self.coef)])
        within = lapack("dtrtrs", self._to_basis, own)[0] if len(own) else own
        parts = within + self.coordinates @ responses, responses @ self.unexplained
        return float(sum(part @ part for part in parts))

    def _centred(self, coef: Array) -> Array:
        weights = np.append(-coef, 1.0)
        weights[0] += self._stack.centres @ weights
        return weights

    @property
    def noise(self) -> float:
        """The errors' standard deviation, at weight one."""
        return float(np.sqrt(self.residual_squares / self.df_resid))

    @cached_property
    def residual_squares(self) -> float:
        """The weighted residual sum of squares."""
        return float(row_norms(self.unexplained[-1]) ** 2)

    @cached_property
    def basis(self) -> Array:
        """Orthonormal rows that span the columns."""
        return as_rows(self._orthonormal, len(self.coef), self.rows)

    def basis_on(self, rows: slice | Array) -> Array:
        """The basis on some rows, without holding all of a large one until all of it is needed."""
        whole = isinstance(rows, slice) and rows == slice(None)
        at_hand = whole or self._stack.held is not None or "basis" in self.__dict__
        return self.basis[:, rows] if at_hand else self._orthonormal(rows)

    def coefficients_of(self, responses: Array) -> Array:
        """The coefficients for each of some other responses, which are columns and unweighted."""
        root = self._stack.root
        return self.to_coef @ (
            self.basis @ (responses if root is None else responses * root[:, None])
        )

    def residualise(self, rows: Array) -> Array:
        """What the columns leave of other, already weighted, rows."""
        rows = self.effects.residualise(rows) if self.effects else rows
        fitted = (rows @ self.basis.T) @ self.basis
        return np.subtract(rows, fitted, out=fitted)

    def _orthonormal(self, rows: slice | Array) -> Array:
        return self._stack.times_triangle(self._to_basis, rows)


def _projection(effects: FixedEffects, columns: list[Block], last: LastBlock | None) -> Projection:
    if last is None or last.projection is None:
        return effects.project(columns)
    new = [effects.project(columns[:-2])] if columns[:-2] else []
    return Projection.join([*new, last.projection])


def _factor(stack: Stack, gram: Array, lengths: Array) -> tuple[Array, Array]:
    """The inverse triangle of the unit-length columns, and the responses' coordinates."""
    own, rest = slice(len(lengths)), slice(len(lengths), None)
    if len(lengths) == 0:
        return np.empty((0, 0)), gram[own, rest]
    scale = ratio(np.ones(len(lengths)), lengths)
    if (inverse := _inverse_triangle(gram[own, own], scale)) is not None:
        return inverse, inverse.T @ (gram[own, rest] * scale[:, None])
    triangle = _triangle(stack.__getitem__, stack.rows, stack.count)
    coordinates, triangle = triangle[own, rest], triangle[own, own] * scale
    if np.abs(np.diag(triangle)).min() < COLLINEAR:
        raise CollinearError(*_relations(triangle), lengths)
    return lapack("dtrtri", triangle)[0], coordinates


def _inverse_triangle(gram: Array, scale: Array) -> Array | None:
    """That of Cholesky's factor, after scaling to unit lengths; ``None`` if digits are lost."""
    triangle, failed = lapack("dpotrf", gram * scale * scale[:, None])
    inverse = None if failed else lapack("dtrtri", triangle)[0]
    return inverse if inverse is not None and _keeps_digits(inverse) else None


def _keeps_digits(inverse: Array) -> bool:
    return bool(np.abs(inverse).max() < _CHOLESKY_LIMIT)


@dataclass(frozen=True, eq=False)
class _Triangle:
    """The R of a QR factorisation, which adds up over parts of the rows."""

    upper: Array

    @classmethod
    def of(cls, columns: Array) -> _Triangle:
        return cls(np.linalg.qr(columns, mode="r"))

    def __add__(self, other: _Triangle) -> _Triangle:
        return self.of(np.vstack([self.upper, other.upper]))


def _triangle(columns_on: Callable[[Any], Array], rows: int | LazyRows, count: int) -> Array:
    """That of so many columns, which are given as rows for any part."""
    found = sum_over_rows(lambda part: _Triangle.of(columns_on(part).T), rows, count).upper
    return np.pad(found, ((0, count - len(found)), (0, 0)))


def _relations(triangle: Array) -> tuple[Array, Array]:
    independent = orthonormal_stack(triangle.T[None].copy(), np.ones((1, len(triangle))))[0].any(
        axis=1
    )
    dependent = np.flatnonzero(~independent)
    relations = np.eye(len(triangle))[dependent]
    recipes = np.linalg.lstsq(triangle[:, independent], triangle[:, dependent], rcond=None)[0]
    relations[:, independent] = -recipes.T * (np.abs(recipes.T) > NEGLIGIBLE)
    return dependent, relations


def orthonormal_stack(stack: Array, lengths: Array | None = None) -> Array:
    """Gram-Schmidt in place on many sets of rows at once; a dependent row becomes zero.

    ``lengths`` are the rows' lengths before an earlier projection, if there was one.
    """
    lengths = row_norms(stack) if lengths is None else lengths
    for at in range(stack.shape[1]):
        row, earlier = stack[:, at], stack[:, :at]
        for _ in range(2 if at else 0):  # The second pass removes the first one's rounding.
            row -= project_stack(earlier, row)
        left = row_norms(row)
        row *= ratio(np.ones(len(left)), left * (left > COLLINEAR * lengths[:, at]))[:, None]
    return stack


def orthonormal_rows(rows: Array) -> Array:
    """Gram-Schmidt on one set of rows, without those that depend on earlier ones."""
    if (found := _by_cholesky(rows)) is not None:
        return cast(Array, _by_cholesky(found))  # This removes the first pass's rounding.
    found = orthonormal_stack(rows[None].copy())[0]
    return found[found.any(axis=1)]


def _by_cholesky(rows: Array) -> Array | None:
    if len(rows) < _FEW_ROWS:
        return None
    gram = rows @ rows.T
    scale = ratio(np.ones(len(rows)), np.sqrt(np.diag(gram)))
    inverse = _inverse_triangle(gram, scale)
    return None if inverse is None else (inverse.T * scale) @ rows


def project_stack(stack: Array, rows: Array) -> Array:
    """Project each row on its own set of orthonormal rows."""
    return ((stack @ rows[:, :, None]).transpose(0, 2, 1) @ stack)[:, 0]


def gather_stack(columns: Array, strengths: Array) -> Array:
    """For each row of strengths, the columns where it is not zero, strongest first.

    Shorter sets are padded with zeros in front.
    """
    owner, column = np.nonzero(strengths)
    column = column[np.lexsort((-np.abs(strengths[owner, column], dtype=float), owner))]
    counts = np.bincount(owner, minlength=len(strengths))
    stack = np.zeros((len(strengths), counts.max(initial=0), columns.shape[1]))
    places = np.arange(len(owner)) - np.cumsum(counts)[owner] + stack.shape[1]
    stack[owner, places] = columns[column]
    return stack


def weighted_gram(columns: Array, weights: Array) -> Array:
    """X'WX for columns held as rows."""

    def products(part: slice) -> Array:
        scaled = columns[:, part] * np.sqrt(weights[part])
        return scaled @ scaled.T

    return sum_over_rows(products, rows_of(weights), len(columns))


def matrix_root(square: Array) -> Array:
    """A matrix whose product with its own transpose is the given semi-definite one."""
    scale = np.sqrt(np.abs(np.diag(square)))
    if not scale.any():
        return np.zeros((len(square), 1))
    triangle, order, rank, _ = lapack("dpstrf", ratio(square, scale * scale[:, None]), lower=1)
    root = np.empty((len(square), rank))
    root[order - 1] = np.tril(triangle)[:, :rank]
    return root * scale[:, None]
