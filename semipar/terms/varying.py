"""A curve times a known factor: one level's curve, or a coefficient that varies."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from semipar.arrays import Array
from semipar.distribution import Distribution
from semipar.smoothers.bases import Basis, thinned
from semipar.smoothers.series import Series
from semipar.terms.smooth import Smooth, measure_together

#: With more levels than the first, a level's basis stays small: cost grows with the square of all.
_FEW_LEVELS, _SMALL = 8, 14
_QUANTILES = 1000


@dataclass(frozen=True, eq=False, kw_only=True)
class Varying(Smooth):
    """One curve of ``s(x, by=...)``. Its ``index`` has only the rows whose factor is not zero.

    It averages zero over the rows in the range that all the term's curves share. So the linear
    column of a number has its average coefficient, and those of the levels have their average gaps.
    """

    by: str
    #: ``None`` for a number; and all the levels.
    level: str | None
    levels: tuple[str, ...]
    #: The index and the factor on all the rows, and quantiles of those that centre it.
    all_index: Array = field(repr=False)
    factor: Array = field(repr=False)
    quantiles: Array = field(repr=False, default_factory=lambda: np.empty(0))

    @classmethod
    def of(
        cls, smooth: Smooth, by: str, level: str | None, levels: tuple[str, ...], factor: Array
    ) -> Varying:
        """A curve times a factor. No Lasso leaves it out."""
        given = smooth.variables, smooth.index[factor != 0], smooth.df, smooth.shape, smooth.typed
        return cls(
            *given,
            True,
            smooth.period,
            by=by,
            level=level,
            levels=levels,
            all_index=smooth.index,
            factor=factor,
        )

    @property
    def label(self) -> str:
        """The term as the summary shows it."""
        return varying_key(super().label, self.by, self.level)

    @property
    def is_coefficient(self) -> bool:
        """Whether it is the varying coefficient of a number."""
        return self.level is None

    @property
    def whole(self) -> Array:
        """The index on all the rows."""
        return self.all_index

    @property
    def multiplier(self) -> Array:
        """The factor on the curve in each row."""
        return self.factor

    @cached_property
    def rows(self) -> Array:
        """The rows of ``index``."""
        return np.flatnonzero(self.factor)

    @property
    def absorbs(self) -> bool:
        """The levels' curves together span every function of the index; that is told once."""
        return self.level is not None and self.level == self.levels[0]

    @property
    def richest(self) -> float:
        """The most functions for its rich basis."""
        return _SMALL if len(self.levels) > _FEW_LEVELS else np.inf

    def origin(self, basis: Basis) -> Array:
        """What is taken off each function in the regression."""
        return basis.dense(self.quantiles).mean(axis=0)

    def own_weights(self, weights: Array | None) -> Array:
        """What each of its rows tells about the curve, relative to the others."""
        own = self.factor[self.rows] ** 2 * (1.0 if weights is None else weights[self.rows])
        return own / own.mean()

    def own_values(self, values: Array) -> Array:
        """A part of the response, in the curve's units on its rows."""
        return values[self.rows] / self.factor[self.rows]

    def on(self, rows: Array) -> Varying:
        """The term on some of the rows."""
        whole, factor = self.all_index[rows], self.factor[rows]
        return replace(self, index=whole[factor != 0], all_index=whole, factor=factor)

    def _first_basis(self, series: Series, size: int | None) -> Basis:
        if series.is_fixed and not self.period:  # As a textbook's interaction, on shared knots.
            return series.first_basis(self.all_index)
        return super()._first_basis(series, size)


def varying_key(curve: str, by: str, level: str | None) -> str:
    """The name of a curve times a number, or in one level."""
    return f"{curve}:{by}" + ("" if level is None else f"[{level}]")


def centred_together(smooths: Iterable[Smooth]) -> list[Smooth]:
    """Some curves; those of each ``by`` with the points that centre them."""
    found: list[Smooth] = []
    measure_together(smooths := [*smooths])
    for _, group in groupby(smooths, lambda s: (s.name, s.by) if isinstance(s, Varying) else s):
        term = list(group)
        if not (varying := [smooth for smooth in term if isinstance(smooth, Varying)]):
            found += term
            continue
        lows, highs = zip(*(smooth.ends for smooth in term), strict=True)
        low, high = np.max(lows, axis=0), np.min(highs, axis=0)
        points = _quantiles_between(varying[0].whole, low, high)
        # Curves keep their values beyond their rows, so without any, their nearest ends compare.
        points = points if len(points) else (low + high)[None] / 2
        found += [replace(smooth, quantiles=points) for smooth in varying]
    return found


def _quantiles_between(index: Array, low: Array, high: Array) -> Array:
    if len(low) == 1:
        return Distribution.of(index[:, 0]).between(low[0], high[0]).landmarks(_QUANTILES)[:, None]
    shared = index[((index >= low) & (index <= high)).all(axis=1)]
    return thinned(shared[np.lexsort(shared.T)], _QUANTILES)
