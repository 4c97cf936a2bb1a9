"""Weighted least squares that is fast when it can be and careful when it must be."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from semipar.arrays import Array, chunks, ratio, row_norms, weighted_mean
from semipar.errors import IdentificationError

#: A column is collinear when the others leave less than this share of its spread. It is just
#: above the rounding of float32, in which Stata stores numbers.
COLLINEAR = 3e-7
#: Beyond this inflation of a coefficient's error, X'X has lost digits that users would see.
_CHOLESKY_LIMIT = 1e3


class CollinearError(IdentificationError):
    """Some columns are combinations of earlier ones. Estimators put names to the positions."""

    def __init__(self, partners: dict[int, list[int]]) -> None:
        super().__init__("Some terms are collinear. Remove one of them, or use fewer terms.")
        #: For each dependent column, the columns that it is made of.
        self.partners = partners

    def __reduce__(self) -> tuple[type, tuple[dict[int, list[int]]]]:
        return type(self), (self.partners,)


class Regression:
    """Least squares of a response on a constant and blocks of columns.

    Columns are centred and scaled inside, so units do not matter. ``coef`` has the constant
    first, and ``resid`` and ``basis`` are multiplied by the root of the weights.
    """

    def __init__(
        self,
        blocks: Sequence[Array],
        response: Array,
        weights: Array | None = None,
        intercept: bool = True,
    ) -> None:
        count = intercept + sum(block.shape[1] for block in blocks)
        if count >= len(response):
            raise IdentificationError(
                f"The model needs {count:,} coefficients, but has only {len(response):,} rows. "
                "Use fewer terms, a smaller df, or a penalty."
            )
        rows, means = _stack([*blocks, response[:, None]], weights, intercept)
        gram = rows @ rows.T
        lengths = np.sqrt(np.diag(gram))[:-1]
        inverse, effects = _factor(rows, gram, lengths)
        self._rows = rows[:-1]
        self._to_basis = inverse / lengths[:, None]
        #: Maps coordinates on ``basis`` to coefficients in the columns' own units.
        self.to_coef = self._to_basis.copy()
        self.coef = self._to_basis @ effects
        self.resid = rows[-1] - self.coef @ self._rows
        self.total_squares = float(gram[-1, -1])
        if intercept:
            self.to_coef[0] -= means[:-1] @ self._to_basis
            self.coef[0] += means[-1] - means[:-1] @ self.coef

    @property
    def df_resid(self) -> int:
        """Rows less coefficients."""
        return len(self.resid) - len(self.coef)

    @property
    def residual_squares(self) -> float:
        """The weighted residual sum of squares."""
        return float(self.resid @ self.resid)

    @cached_property
    def basis(self) -> Array:
        """Orthonormal rows that span the columns. They take the columns' place in memory."""
        for part in chunks(len(self.resid)):
            self._rows[:, part] = self._to_basis.T @ self._rows[:, part]
        return self._rows

    def residualise(self, rows: Array) -> Array:
        """What the columns leave of other, already weighted, rows."""
        return rows - (rows @ self.basis.T) @ self.basis


def _stack(blocks: Sequence[Array], weights: Array | None, intercept: bool) -> tuple[Array, Array]:
    """The centred and weighted columns as rows of one array, and their means."""
    count = intercept + sum(block.shape[1] for block in blocks)
    rows, means = np.empty((count, len(blocks[0]))), np.zeros(count)
    rows[: int(intercept)] = 1.0
    start = int(intercept)
    for block in blocks:
        stop = start + block.shape[1]
        if intercept:
            means[start:stop] = weighted_mean(block, weights)
        np.subtract(block.T, means[start:stop, None], out=rows[start:stop])
        start = stop
    if weights is not None:
        rows *= np.sqrt(weights)
    return rows, means


def _factor(rows: Array, gram: Array, lengths: Array) -> tuple[Array, Array]:
    """The inverse triangle of the unit-length columns, and the response's coordinates."""
    if len(lengths) == 0:
        return np.empty((0, 0)), np.empty(0)
    scale = ratio(np.ones(len(lengths)), lengths)
    triangle, failed = lapack.dpotrf(gram[:-1, :-1] * scale * scale[:, None])
    if not failed:
        inverse = lapack.dtrtri(triangle)[0]
        if np.abs(inverse).max() < _CHOLESKY_LIMIT:
            return inverse, (gram[-1, :-1] * scale) @ inverse
    triangle = np.empty((0, len(rows)))
    for part in chunks(rows.shape[1], max(4096, 4 * len(rows))):
        triangle = np.linalg.qr(np.vstack([triangle, rows[:, part].T]), mode="r")
    effects, triangle = triangle[:-1, -1], triangle[:-1, :-1] * scale
    if np.abs(np.diag(triangle)).min() < COLLINEAR:
        raise CollinearError(_partners(triangle))
    return lapack.dtrtri(triangle)[0], effects


def _partners(triangle: Array) -> dict[int, list[int]]:
    independent = orthonormal_stack(triangle.T[None].copy())[0].any(axis=1)
    kept, dependent = np.flatnonzero(independent), np.flatnonzero(~independent)
    recipes = np.linalg.lstsq(triangle[:, kept], triangle[:, dependent], rcond=None)[0]
    return {
        int(column): kept[np.abs(recipe) > 1e-5].tolist()
        for column, recipe in zip(dependent, recipes.T, strict=True)
    }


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


def matrix_root(square: Array) -> Array:
    """A matrix whose product with its own transpose is the given semi-definite one."""
    scale = np.sqrt(np.abs(np.diag(square)))
    if not scale.any():
        return np.zeros((len(square), 1))
    triangle, order, rank, _ = lapack.dpstrf(ratio(square, scale * scale[:, None]), lower=1)
    root = np.empty((len(square), rank))
    root[order - 1] = np.tril(triangle)[:, :rank]
    return root * scale[:, None]
