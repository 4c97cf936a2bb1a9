"""The unknown curves of an equation, and the series that stand for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse, special

from semipar.arrays import Array, Block, as_dense
from semipar.distribution import Distribution
from semipar.errors import IdentificationError, SemiparError
from semipar.partitions.lazy import by_row
from semipar.passes import is_lazy, is_one_part, together
from semipar.smoothers.bases import Basis, OnProbability, slope
from semipar.smoothers.rich import RichBasis, ThinPlate, rich_splines
from semipar.smoothers.series import Series, usual_size

#: The key of the curve in a selection index. Those of the formula's curves start with ``s(``.
SELECTION_BIAS = "selection bias"
#: A gap in the data is over this share of their range, and so many times their usual spacing.
_GAP_SHARE, _GAP_SPACINGS = 0.15, 3


@dataclass(frozen=True, eq=False)
class Smooth:
    """One ``s()`` term: its variables, their values, a column for each, and its options."""

    variables: tuple[str, ...]
    index: Array
    df: int | None = None
    shape: tuple[str, ...] = ()
    typed: bool = True
    focus: bool = False
    #: If it has one, the index is taken modulo it.
    period: float | None = None
    endogenous: bool = False

    @property
    def name(self) -> str:
        """What stands inside the brackets."""
        return ", ".join(self.variables)

    @property
    def label(self) -> str:
        """The term as the summary shows it."""
        return f"s({self.name})"

    @property
    def key(self) -> str:
        """The name of its block of coefficients."""
        return self.label

    @property
    def is_coefficient(self) -> bool:
        """Whether it is the varying coefficient of a number."""
        return False

    @property
    def whole(self) -> Array:
        """The index on all the rows."""
        return self.index

    @property
    def multiplier(self) -> Array | None:
        """Any factor on the curve in each row."""
        return None

    @property
    def rows(self) -> slice | Array:
        """The rows of ``index``."""
        return slice(None)

    @property
    def absorbs(self) -> bool:
        """Whether the model spans every function of the index through it."""
        return True

    @property
    def richest(self) -> float:
        """The most functions for its rich basis."""
        return np.inf

    def origin(self, basis: Basis) -> Array | None:
        """Anything that is taken off each function in the regression."""
        return None

    def own_weights(self, weights: Array | None) -> Array | None:
        """What each of its rows tells about the curve, relative to the others."""
        return weights

    def own_values(self, values: Array) -> Array:
        """A part of the response, in the curve's units on its rows."""
        return values

    def scaled(self, columns: Array) -> Array:
        """Some columns on all the rows, times any factor."""
        return columns if self.multiplier is None else columns * self.multiplier[:, None]

    def on(self, rows: Array) -> Smooth:
        """The term on some of the rows."""
        return replace(self, index=self.index[rows])

    @property
    def usual_size(self) -> int:
        """The size that its series starts from."""
        return usual_size(*self.index.shape)

    @property
    def is_penalised(self) -> bool:
        """Whether the default smoother resmooths it."""
        return self.df is None and len(self.variables) <= Series.max_variables

    @property
    def span(self) -> tuple[float, float]:
        """The ends between which a curve in one variable has a slope."""
        low, high = self.ends
        return (-self.period, 2 * self.period) if self.period else (low[0], high[0])

    @cached_property
    def distributions(self) -> list[Distribution]:
        """That of each variable."""
        return [*map(Distribution.of, self.index.T)]

    @property
    def ends(self) -> tuple[Array, Array]:
        """Each variable's least value, and its greatest."""
        own = self.distributions
        return np.array([each.lows[0] for each in own]), np.array([each.highs[-1] for each in own])

    @property
    def distinct_values(self) -> list[Array]:
        """Those of each variable."""
        return [each.distinct for each in self.distributions]

    @cached_property
    def distinct(self) -> int:
        """The number of distinct points; of very many, some thousands."""
        is_curve = len(self.variables) == 1
        return len(self.distinct_values[0] if is_curve else np.unique(self.index, axis=0))

    @cached_property
    def gaps(self) -> Array:
        """The ends of the wide stretches without data."""
        lows, highs = self.distributions[0].lows, self.distributions[0].highs
        steps = (lows[1:] - highs[:-1]) * (len(self.variables) == 1 and not self.period)
        least = max(_GAP_SHARE * (highs[-1] - lows[0]), _GAP_SPACINGS * np.median(steps))
        return np.column_stack([highs[:-1][steps > least], lows[1:][steps > least]])

    def covers(self, index: Array) -> Array:
        """Which points lie within the range of the data, up to rounding, and not in a gap."""
        if self.period:
            return ~np.isnan(index[:, 0])
        low, high = self.ends
        slack = 1e-9 * (high - low)
        after, before = self.gaps[:, 0] + slack[0], self.gaps[:, 1] - slack[0]
        in_gap = ((index[:, :1] > after) & (index[:, :1] < before)).any(axis=1)
        return ((index >= low - slack) & (index <= high + slack)).all(axis=1) & ~in_gap

    def expanded(self, series: Series, size: int | None = None) -> SeriesTerm:
        """The term on a basis, before the outcome is seen."""
        try:
            if self.df is not None and series.is_fixed:
                raise SemiparError("The size is set both by df= and by the smoother. Keep one.")
            series = series if self.df is None else replace(series, df=self.df)
            return SeriesTerm(self, self._first_basis(series, size))
        except SemiparError as error:
            raise type(error)(f"{self.label}: {error}") from None

    def grown_basis(
        self,
        series: Series,
        first: Basis,
        target: Array,
        weights: Array | None,
        undersmoothing: float,
        most: int,
    ) -> Basis:
        """A larger basis if a partial residual calls for one, and else the first."""
        if self.df or self.period or self.endogenous or isinstance(first, RichBasis):
            return first
        return series.grown_basis(
            first, self.index, target, weights, undersmoothing, most, self.distinct_values
        )

    def rich_basis(self, size: int) -> RichBasis:
        """One of at most this size, whose knots are points of the data."""
        if len(self.variables) > 1:
            return ThinPlate.covering(self.index, size)
        return rich_splines(self.distributions[0], size, self.period)

    def _first_basis(self, series: Series, size: int | None) -> Basis:
        if not self.period:
            return series.first_basis(self.index, size, self.distinct_values)
        if self.df and self.df >= self.distinct:
            raise IdentificationError(
                f"df={self.df} needs more than {self.df} distinct values in a period. Lower df."
            )
        return self.rich_basis(max(self.df or size or self.usual_size, 2))


def measure_together(smooths: Sequence[Smooth]) -> None:
    """On partitions, find all the curves' distributions in one pass."""
    if smooths and is_lazy(smooths[0].index):
        together(smooths[0].index, (partial(getattr, each, "distributions") for each in smooths))


class SelectionBias(Smooth):
    """The curve in an estimated selection index, as a series in the probability of selection."""

    key = SELECTION_BIAS
    is_penalised = False  # It has few functions to begin with.

    def slope(self, function: Callable[[Array], Array], index: Array) -> Array:
        """That of a function of this term, in the probit's index."""
        return slope(function, index, *self.span)

    @property
    def usual_size(self) -> int:
        """Half that of other curves: it is smooth, and columns cost precision."""
        return max(3, int(np.ceil(len(self.index) ** 0.2)))

    def grown_basis(
        self,
        series: Series,
        first: Basis,
        target: Array,
        weights: Array | None,
        undersmoothing: float,
        most: int,
    ) -> Basis:
        """The basis that predicts best: nobody reads this curve's points."""
        if not isinstance(first, OnProbability):
            return first
        inner = series.grown_basis(
            first.inner, special.ndtr(self.index), target, weights, 1.0, most
        )
        return first if inner is first.inner else OnProbability(inner)

    def _first_basis(self, series: Series, size: int | None) -> Basis:
        if series.knots is not None:  # They are in the units of the index.
            return series.first_basis(self.index)
        return OnProbability(series.first_basis(special.ndtr(self.index), size or self.usual_size))


@dataclass(frozen=True, eq=False)
class SeriesTerm:
    """A curve as a basis times coefficients."""

    smooth: Smooth
    basis: Basis
    #: The basis functions' means over the sample, once the term is fitted.
    centre: Array | float = 0.0

    @property
    def size(self) -> int:
        """The number of its coefficients."""
        return self.basis.size

    def centred(self, index: Array) -> Array:
        """The columns of the curve less its mean, at some points."""
        return self.basis.dense(index) - self.centre

    def columns(self, index: Array, multiplier: Array | None) -> Block:
        """Those of a regression, on some rows."""
        if multiplier is None:
            return self.basis.columns(index)
        found, is_common = (
            by_row(self._times, index, multiplier),
            2 * len(self.smooth.index) > len(self.smooth.whole),
        )
        return found.toarray() if is_common or is_one_part(len(index), self.size) else found

    @property
    def values(self) -> Array:
        """The same on the sample."""
        return as_dense(self.columns(self.smooth.whole, self.smooth.multiplier))

    def fitted(self, means: Callable[[], Array]) -> SeriesTerm:
        """The term with its centre, given a way to its columns' means over the sample."""
        return replace(self, centre=means() if self._origin is None else self._origin)

    def _times(self, index: Array, multiplier: Array) -> sparse.csr_array:
        rows, shape = np.flatnonzero(multiplier), (len(index), self.size)
        values = (self.basis.dense(index[rows]) - self._origin) * multiplier[rows, None]
        starts = np.append(0, np.cumsum(multiplier != 0)) * self.size
        places = np.tile(np.arange(self.size), len(rows))
        return sparse.csr_array((values.ravel(), places, starts), shape)

    @cached_property
    def _origin(self) -> Array | None:
        return self.smooth.origin(self.basis)
