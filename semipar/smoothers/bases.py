"""Function bases. Beyond the data, a nonparametric basis holds its value at the edge."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.polynomial import legendre
from scipy import sparse, special

from semipar.arrays import Array, Block, as_dense, chunks, edges_below, ratio
from semipar.families.probit import mills
from semipar.partitions.lazy import by_row
from semipar.passes import is_lazy, is_one_part, row_wise

#: An even node is added if the data leave this share of a step free on both sides. It is no round
#: number, so that rounding cannot decide for data on a lattice.
_NODE_ROOM = 0.4321
#: A spline's temporaries fit the cache on so many points. Threads would wait for the interpreter.
_POINTS_AT_ONCE = 8192
#: Dask's workers hand larger temporaries back to the system at once, and must get them anew.
_POINTS_ON_WORKERS = 2048


class Basis(ABC):
    """Functions of an index, which is an array with a column for each variable."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of functions."""

    @abstractmethod
    def __call__(self, index: Array) -> Any:
        """The functions' values, a row for each point; the matrix may be sparse."""

    def dense(self, index: Array) -> Array:
        """The functions' values as an ordinary array."""
        return as_dense(by_row(self, index))

    def columns(self, index: Array) -> Block:
        """The same for a regression, which takes a sparse matrix where that saves memory."""
        return self.dense(index)

    def combined(self, index: Array, coef: Array) -> Array:
        """The values of one combination of the functions, or of one in each column."""
        return self(index) @ coef


@dataclass(frozen=True, eq=False)
class BSplines(Basis):
    """B-splines without the first, which a constant stands in for."""

    #: The interior knots between the two ends of the range.
    breaks: Array
    degree: int

    @property
    def size(self) -> int:
        """The number of functions."""
        return len(self.breaks) + self.degree - 2

    @cached_property
    def knots(self) -> Array:
        """The breaks with both ends repeated."""
        ends = np.ones(self.degree)
        return np.concatenate([self.breaks[0] * ends, self.breaks, self.breaks[-1] * ends])

    @property
    def line(self) -> Array:
        """The coefficients of the distance from the first break: the knots' running means."""
        return (
            np.convolve(self.knots[2:-1] - self.breaks[0], np.ones(self.degree), "valid")
            / self.degree
        )

    def __call__(self, index: Array) -> Array:
        """The splines' values."""
        found = np.zeros((self.size + 1, len(index)))
        for part in chunks(len(index), _POINTS_AT_ONCE):
            numbers, values = self._not_zero(index[part])
            found.ravel()[numbers * len(index) + np.arange(part.start, part.stop)] = values
        return found[1:].T

    def columns(self, index: Array) -> Block:
        """On many rows, only the few values in each that are not zero."""
        if is_one_part(len(index), self.size):
            return by_row(self, index)
        points = _POINTS_ON_WORKERS if is_lazy(index) else _POINTS_AT_ONCE
        return by_row(self._sparse, index, points)

    def combined(self, index: Array, coef: Array) -> Array:
        """The values of one spline, or of one in each column."""
        with_first = np.concatenate([np.zeros((1, *coef.shape[1:])), coef])
        found = np.empty((len(index), *coef.shape[1:]))
        for part in chunks(len(index), _POINTS_AT_ONCE):
            numbers, values = self._not_zero(index[part])
            found[part] = np.einsum("ij,ij...->j...", values, with_first.take(numbers, axis=0))
        return found

    def _sparse(self, index: Array, points: int) -> sparse.csr_array:
        entries = np.empty((len(index), self.degree + 1))
        places = np.empty(entries.shape, np.int32 if entries.size < 2**31 else np.intp)
        for part in chunks(len(index), points):
            numbers, values = self._not_zero(index[part])
            # The first spline goes as zeros in the second's column, which spares a copy.
            values[0] *= numbers[0] > 0
            numbers[0] = np.maximum(numbers[0], 1)
            for at, (number, value) in enumerate(zip(numbers, values, strict=True)):
                places[part, at], entries[part, at] = number - 1, value
        starts = np.arange(0, entries.size + 1, self.degree + 1, dtype=places.dtype)
        return sparse.csr_array((entries.ravel(), places.ravel(), starts), (len(index), self.size))

    @cached_property
    def _edges(self) -> Array:
        """Those between the pieces. Rounding can tie breaks, and no point is in an empty piece."""
        inner = self.breaks[1:-1]
        return np.where(inner > self.breaks[0], inner, -np.inf)

    def _not_zero(self, index: Array) -> tuple[Array, Array]:
        """The numbers and values of the splines that are not zero, a column for each point.

        De Boor's recursion on whole arrays is twice as fast as scipy's, point by point.
        """
        points, degree = index[:, 0].clip(self.breaks[0], self.breaks[-1]), self.degree
        numbers = edges_below(self._edges, points) + np.arange(2 * degree)[:, None]
        beyond, values = self.knots[1:].take(numbers), np.zeros((degree + 1, len(points)))
        beyond -= points
        values[0] = 1.0
        for order in range(1, degree + 1) if self.breaks[0] < self.breaks[-1] else ():
            left, right = beyond[degree - order : degree], beyond[degree : degree + order]
            shares = values[:order] / (right - left)
            np.multiply(right, shares, out=values[:order])
            values[1 : order + 1] -= left * shares
        return numbers[: degree + 1], values


@dataclass(frozen=True, eq=False)
class Legendre(Basis):
    """Legendre polynomials on each piece between breaks, without the first constant."""

    breaks: Array
    degree: int

    @property
    def size(self) -> int:
        """The number of functions."""
        return (len(self.breaks) - 1) * (self.degree + 1) - 1

    def __call__(self, index: Array) -> Array:
        """The polynomials' values."""
        points = np.clip(index[:, 0], self.breaks[0], self.breaks[-1])
        piece = edges_below(self.breaks[1:-1], points)
        local = 2 * (points - self.breaks[piece]) / np.diff(self.breaks)[piece] - 1
        values = np.zeros((len(points), len(self.breaks) - 1, self.degree + 1))
        values[np.arange(len(points)), piece] = legendre.legvander(local, self.degree)
        return values.reshape(len(points), self.size + 1)[:, 1:]


@dataclass(frozen=True, eq=False)
class Fourier(Basis):
    """A line, a parabola, then sines and cosines: the first two spare g from being periodic."""

    low: float
    high: float
    count: int

    @property
    def size(self) -> int:
        """The number of functions."""
        return self.count

    def __call__(self, index: Array) -> Array:
        """The functions' values."""
        unit = np.clip((index[:, :1] - self.low) / (self.high - self.low), 0, 1)
        waves = np.arange(max(self.count - 2, 0))
        angles = 2 * np.pi * (waves // 2 + 1) * unit + np.pi / 2 * (waves % 2)
        return np.hstack([unit, (unit - 0.5) ** 2, np.sin(angles)])[:, : self.count]


@dataclass(frozen=True, eq=False)
class Tensor(Basis):
    """Products of one basis for each variable."""

    margins: tuple[Basis, ...]

    @property
    def size(self) -> int:
        """The number of functions."""
        return int(np.prod([margin.size + 1 for margin in self.margins])) - 1

    def __call__(self, index: Array) -> Array:
        """The products' values."""
        ones = np.ones(len(index))
        parts = [
            np.vstack([ones, basis(index[:, [at]]).T]) for at, basis in enumerate(self.margins)
        ]
        return reduce(_all_products, parts)[1:].T


@dataclass(frozen=True, eq=False)
class Reduced(Basis):
    """Some combinations of another basis, one in each column of ``directions``."""

    full: Basis
    directions: Array

    @property
    def size(self) -> int:
        """The number of functions."""
        return self.directions.shape[1]

    def __call__(self, index: Array) -> Array:
        """The combinations' values."""
        return (self.directions.T @ self.full(index).T).T


@dataclass(frozen=True, eq=False)
class Sum(Basis):
    """One basis for each variable, side by side."""

    margins: tuple[Basis, ...]

    @property
    def size(self) -> int:
        """The number of functions."""
        return sum(margin.size for margin in self.margins)

    def __call__(self, index: Array) -> Array:
        """The functions' values."""
        return np.hstack([basis(index[:, [at]]) for at, basis in enumerate(self.margins)])


def _all_products(left: Array, right: Array) -> Array:
    return (left[:, None] * right).reshape(len(left) * len(right), left.shape[1])


@dataclass(frozen=True, eq=False)
class OnProbability(Basis):
    """A basis in Φ(index), whose bounded range keeps the tails of an index quiet."""

    inner: Basis

    @property
    def size(self) -> int:
        """The number of functions."""
        return self.inner.size

    def __call__(self, index: Array) -> Array:
        """The inner basis at the probability of selection."""
        return self.inner(special.ndtr(index))


class Mills(Basis):
    """The inverse Mills ratio of the index, followed by powers of Φ(index)."""

    def __init__(self, count: int = 1) -> None:
        self._count = count

    @property
    def size(self) -> int:
        """The number of functions."""
        return self._count

    def __call__(self, index: Array) -> Array:
        """The functions' values, also beyond the range of the data."""
        values = [mills(index[:, 0])]
        if self._count > 1:
            chance = row_wise(special.ndtr, index[:, 0])
            values += [chance**power for power in range(1, self._count)]
        return np.array(values).T


@dataclass(frozen=True, eq=False)
class Grid(Basis):
    """Linear interpolation between the nodes of a grid; coefficients are values at the nodes."""

    axes: tuple[Array, ...]

    @classmethod
    def covering(cls, index: Array, nodes: int, fill: bool = True) -> Grid:
        """The distinct values where they are few enough, so that nothing is lost; else quantiles.

        With ``fill``, evenly spaced nodes are added in the gaps.
        """
        axes = []
        for values in map(np.unique, index.T):
            kept = thinned(values, nodes if len(values) <= nodes or not fill else 2 * nodes // 3)
            if fill:
                even = np.linspace(values[0], values[-1], nodes // 3 + 2)[1:-1]
                after = np.searchsorted(kept, even).clip(1, len(kept) - 1)
                room = np.minimum(kept[after] - even, even - kept[after - 1])
                kept = np.union1d(kept, even[room > _NODE_ROOM * (even[1] - even[0])])
            axes.append(kept)
        return cls(tuple(axes))

    @property
    def size(self) -> int:
        """The number of nodes."""
        return int(np.prod([len(axis) for axis in self.axes]))

    @property
    def nodes(self) -> Array:
        """The nodes as an index."""
        return np.stack(np.meshgrid(*self.axes, indexing="ij"), axis=-1).reshape(self.size, -1)

    def __call__(self, index: Array) -> sparse.csr_array:
        """Each point's weights on the corners of its cell."""
        places, weights = [np.zeros(len(index), dtype=np.intp)], [np.ones(len(index))]
        for axis, values in zip(self.axes, index.T, strict=True):
            cell = edges_below(axis[1:-1], values)
            share = ((values - axis.take(cell)) / np.diff(axis).take(cell)).clip(0, 1)
            places = [own * len(axis) + side for own in places for side in (cell, cell + 1)]
            weights = [own * side for own in weights for side in (1 - share, share)]
        starts = np.arange(len(index) + 1) * len(places)
        entries = (np.column_stack(each).ravel() for each in (weights, places))
        return sparse.csr_array((*entries, starts), (len(index), self.size))


@dataclass(frozen=True, eq=False)
class Expansion:
    """A function, or several, as a level plus a combination of a basis."""

    basis: Basis
    coef: Array
    level: Array | float = 0.0

    def __call__(self, index: Array) -> Array:
        """The values at an index."""
        return row_wise(lambda part: self.basis.combined(part, self.coef) + self.level, index)


def slope(
    function: Callable[[Array], Array], points: Array, low: float, high: float, step: float = 1e-6
) -> Array:
    """The derivative of a function of one variable, one-sided at the ends and zero beyond."""
    step *= high - low
    left, right = np.clip(points - step, low, high), np.clip(points + step, low, high)
    change = function(right) - function(left)
    return ratio(change.T, (right - left)[:, 0]).T


def thinned(values: Array, count: int) -> Array:
    """At most so many of some sorted values, evenly spaced in rank and with both ends."""
    if len(values) <= count:
        return values
    return values[np.linspace(0, len(values) - 1, count).round().astype(np.intp)]


def quantiles(distinct: Array, pieces: int) -> Array:
    """The ends of so many pieces with equally many of the sorted distinct values."""
    ranks = np.arange(pieces + 1) * ((len(distinct) - 1) / pieces)
    below = np.minimum(ranks.astype(np.intp), len(distinct) - 2)
    ends = distinct[below] + (ranks - below) * (distinct[below + 1] - distinct[below])
    ends[-1] = distinct[-1]
    return ends
