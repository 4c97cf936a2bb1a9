"""Series smoothers: least squares on a basis whose size comes from the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, prod
from typing import ClassVar

import numpy as np

from semipar.arrays import Array
from semipar.errors import IdentificationError, SemiparError, check_choice, check_count
from semipar.smoothers.base import (
    UNDERSMOOTHING,
    Pool,
    Projection,
    Smoother,
    aicc,
    distinct_values,
    effective_rows,
)
from semipar.smoothers.bases import (
    Basis,
    BSplines,
    Expansion,
    Fourier,
    Legendre,
    Reduced,
    Sum,
    Tensor,
    quantiles,
)
from semipar.solvers.least_squares import CollinearError, Regression
from semipar.threads import lapack

_NAMES = {
    "polynomial": "polynomial",
    "fourier": "Fourier series",
    "legendre": "piecewise Legendre",
    "bspline": "B-spline",
}
#: The largest size that the data may choose. Global bases turn collinear sooner.
LARGEST_SERIES = 120
_LARGEST = {"polynomial": 15, "fourier": 24, "legendre": LARGEST_SERIES, "bspline": LARGEST_SERIES}


def usual_size(rows: int, variables: int = 1) -> int:
    """The size that a curve starts from: twice the rate that suits two derivatives."""
    return min(ceil(2 * rows**0.2) * (2 * variables - 1), max(rows // 5, 1))


@dataclass(frozen=True)
class Series(Smoother):
    """Least squares on a basis.

    Parameters
    ----------
    basis : {"polynomial", "fourier", "legendre", "bspline"}, optional
        ``"legendre"`` is piecewise. The default is ``"bspline"`` if ``knots`` is given, and
        else ``"polynomial"``.
    degree : int, optional
        The degree of the pieces (3 by default), or of the one polynomial.
        ``Series(degree=1)`` is Zhu's linear class.
    df : int, optional
        The number of basis functions beside the constant. By default the larger of
        2 n^(1/5) and 1.5 times the size with the least corrected AIC.
    knots : sequence of float, optional
        Interior knots, in the units of what stands inside ``s()``.
    """

    basis: str | None = None
    degree: int | None = None
    df: int | None = None
    knots: Sequence[float] | None = None

    max_variables: ClassVar[int] = 3

    def __post_init__(self) -> None:
        check_choice("basis", self.family, _NAMES)
        if self.degree is not None:
            check_count("degree", self.degree, int(self.family != "legendre"), 20)
        if self.df is not None:
            check_count("df", self.df, 1, 500)
        if self.knots is not None:
            knots = np.ravel(self.knots)
            if (
                knots.dtype.kind not in "fiu"
                or self.df
                or self.family not in ("bspline", "legendre")
            ):
                raise SemiparError(
                    'knots must be numbers, and go with basis="bspline" or "legendre", without df.'
                )
            object.__setattr__(self, "knots", tuple(np.unique(knots).tolist()))

    @property
    def family(self) -> str:
        """The kind of basis."""
        return self.basis or ("polynomial" if self.knots is None else "bspline")

    @property
    def name(self) -> str:
        """What the summary calls it."""
        if self.family == "bspline" and self.degree in (None, 3):
            return "cubic spline"
        return _NAMES[self.family] + (
            f" of degree {self.degree}" if self.degree is not None else ""
        )

    @property
    def is_fixed(self) -> bool:
        """Whether the options leave nothing for the data to choose."""
        degree = self.family == "polynomial" and self.degree is not None
        return degree or self.df is not None or self.knots is not None

    def first_basis(
        self, index: Array, size: int | None = None, distinct: list[Array] | None = None
    ) -> Basis:
        """The basis before the outcome is seen; ``size`` replaces the usual one."""
        distinct = distinct or distinct_values(index)
        if self.is_fixed:
            return self._fixed(index, distinct)
        size = size or usual_size(*index.shape)
        basis = self._of_size(index, distinct, min(size, self._largest(index, distinct, size)))
        if self.family in ("polynomial", "fourier") and len(distinct) == 1:
            # On skewed values a global basis turns collinear early; its first functions stand.
            try:
                Regression([basis.columns(index)], index[:, 0])
            except CollinearError as error:
                return self._of_size(index, distinct, max(int(error.dependent[0]) - 2, 1))
        return basis

    def grown_basis(
        self,
        first: Basis,
        index: Array,
        target: Array,
        weights: Array | None,
        undersmoothing: float = UNDERSMOOTHING,
        limit: int | None = None,
        distinct: list[Array] | None = None,
    ) -> Basis:
        """A larger basis if the target calls for one, and else the first one itself."""
        if self.is_fixed or isinstance(first, Sum):
            return first
        distinct = distinct or distinct_values(index)
        # Near one function for each distinct value, a curve would fit the values' own effects.
        largest = min(
            self._largest(index, distinct), prod(map(len, distinct)) // 3, limit or len(index)
        )
        if largest <= first.size:
            return first
        pool = Pool.build(
            index, target[:, None], weights, (400, 40, 12)[len(distinct) - 1], distinct
        )
        sizes = [max(first.size // 3, 1), max(int(first.size / undersmoothing), 1)]
        while sizes[-1] < min(largest, 5 * first.size):
            sizes.append(min(ceil(1.3 * sizes[-1]), largest))
        candidates = [self._of_size(pool.index, distinct, size) for size in sizes]
        squares = np.array([_pooled_squares(basis, pool) for basis in candidates])
        edf = np.array([basis.size + 1 for basis in candidates])
        best = aicc(
            squares, edf, effective_rows(index, target[:, None], weights, distinct)
        ).argmin()
        size = min(int(undersmoothing * candidates[best].size + 0.5), largest)
        grown = self._of_size(index, distinct, size)
        return grown if grown.size > first.size else first

    def fit(self, index: Array, columns: Array, weights: Array | None = None) -> Projection:
        """Project all columns with one factorisation, on a basis sized for the first."""
        basis = self.grown_basis(self.first_basis(index), index, columns[:, 0], weights)
        try:
            regression = Regression([basis(index)], columns[:, 0], weights)
        except CollinearError:
            raise IdentificationError(
                "The basis is too large for these values. Lower df."
            ) from None
        coef = regression.coefficients_of(columns)
        function, count = Expansion(basis, coef[1:], coef[0]), columns.shape[1]
        tuning = [f"{basis.size} df"] * count
        return Projection(function, function(index), np.full(count, basis.size + 1.0), tuning)

    def _largest(self, index: Array, distinct: list[Array], asked: int = 0) -> int:
        available = prod(map(len, distinct)) - 1
        most = _LARGEST[self.family] * len(distinct)
        return max(min(available, max(len(index) // 4, asked), most), 1)

    def _fixed(self, index: Array, distinct: list[Array]) -> Basis:
        values = distinct[0]
        if self.knots is None:
            size = self.df or self.degree or 1
            if size >= min(prod(map(len, distinct)), len(index)):
                raise IdentificationError(
                    f"df={size} needs more than {size} distinct values, and there are "
                    f"{len(values)}. Lower df, or leave it to the data."
                )
            return self._of_size(index, distinct, size)
        if len(distinct) > 1 or not all(values[0] < knot < values[-1] for knot in self.knots):
            raise SemiparError(
                f"knots must lie strictly inside the range of one smoothed variable, here "
                f"{values[0]:g} to {values[-1]:g}."
            )
        breaks = np.array([values[0], *self.knots, values[-1]])
        degree = 3 if self.degree is None else self.degree
        return (BSplines if self.family == "bspline" else Legendre)(breaks, degree)

    def _of_size(self, index: Array, distinct: list[Array], size: int) -> Basis:
        if len(distinct) == 1:
            return self._margin(distinct[0], size)
        if len(distinct) > self.max_variables:  # Only as the companion of a learner.
            each = max(size // len(distinct), 1)
            return Sum(
                tuple(self._margin(values, min(each, len(values) - 1)) for values in distinct)
            )
        each = max(round((size + 1) ** (1 / len(distinct))) - 1, 1)
        margins = tuple(self._margin(values, min(each, len(values) - 1)) for values in distinct)
        # Correlated variables leave corners of the box empty, where products are not identified.
        values = Tensor(margins)(index)
        spreads, directions = np.linalg.eigh(np.atleast_2d(np.cov(values.T)))
        return Reduced(Tensor(margins), directions[:, spreads > 1e-9 * spreads[-1]])

    def _margin(self, distinct: Array, size: int) -> Basis:
        degree = min(3 if self.degree is None else self.degree, size)
        if self.family == "bspline":
            return BSplines(quantiles(distinct, size - degree + 1), degree)
        if self.family == "fourier":
            return Fourier(distinct[0], distinct[-1], size)
        if self.family == "polynomial":
            return Legendre(distinct[[0, -1]], size)
        # Breaks fall between data points, so that every piece has its share of them.
        pieces = max(min(round((size + 1) / (degree + 1)), len(distinct) // (degree + 1)), 1)
        firsts = np.arange(1, pieces) * len(distinct) // pieces
        inner = (distinct[firsts - 1] + distinct[firsts]) / 2
        return Legendre(np.array([distinct[0], *inner, distinct[-1]]), degree)


@dataclass(frozen=True)
class Spline(Series):
    """The default smoother: a cubic spline whose penalty adapts along the curve.

    On several variables it is a thin plate. Given any option of :class:`Series`, it is that
    unpenalised series, with knots at quantiles of the distinct values.
    """

    basis: str | None = "bspline"

    @property
    def is_penalised(self) -> bool:
        """Without options it is."""
        return self.basis == "bspline" and self.degree is None and not self.is_fixed


def series_for(smoother: Smoother | None) -> Series:
    """The smoother if it is a series; else the spline that screens and tests for it."""
    return smoother if isinstance(smoother, Series) else Spline()


def _pooled_squares(basis: Basis, pool: Pool) -> float:
    """The residual sum of squares of a basis, from pooled rows."""
    root = np.sqrt(pool.weights)
    values = np.vstack([root, basis(pool.index).T * root])
    target = (pool.means[:, 0] - pool.means[0, 0]) * root
    gram = values @ values.T
    gram.flat[:: len(gram) + 1] += 1e-11 * gram[0, 0]
    resid = target - lapack("dposv", gram, values @ target)[1] @ values
    return float(resid @ resid + pool.within[0] + 1e-14 * target @ target)
