"""Rich bases for the default curves, each with what is known beforehand of its roughness."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from semipar.arrays import Array, ratio
from semipar.distribution import Distribution
from semipar.passes import row_wise
from semipar.smoothers.bases import Basis, BSplines, thinned

#: The share of the knots that follow the index's position rather than its rank.
_BY_POSITION = 0.25
#: Stretches that may be rougher than the rest, as at a kink, a peak or a ramp: their width as a
#: share of the knots, how much rougher, and the knots between two places tried.
_ROUGH_STRETCHES = ((0.012, 1000.0, 2), (0.05, 300.0, 4))
#: The prior weights of even roughness, of each other profile for the whole curve, and of all the
#: rough stretches together.
_EVEN, _TILTED, _LOCAL = 0.3, 0.1, 0.9
#: The number of profiles that only tilt the roughness; they come first.
TILTS = 5
#: The shares of the range over which gentle bends stay alike: as a random walk, and smoothly.
_GENTLE_REACH = (1.0, 0.2)
#: A surface's knots are spread out among so many times as many points of the sample.
_POINTS_PER_KNOT = 3


class Roughness(NamedTuple):
    """A prior on a basis: free directions, plus bends that are independent and normal."""

    #: Coefficients, a column for each function that is never penalised, and for each unit bend.
    free: Array
    bends: Array
    #: A row of the bends' variances for each profile, up to a factor; the even one is first.
    profiles: Array
    weights: Array
    #: Covariances of bends that change slowly, as those of a parabola or a wave.
    gentle: tuple[Array, ...] = ()
    #: The coefficients of each jump that the curve may have, in a column.
    jumps: Array | None = None


class RichBasis(Basis):
    """A basis that is larger than its curve needs, and that a penalty will tame."""

    @property
    @abstractmethod
    def roughness(self) -> Roughness:
        """The prior."""


def rich_splines(values: Distribution, size: int, period: float | None = None) -> RichBasis:
    """A basis of at most this size in one variable, whose knots are points of the data."""
    knots = _knots(values, size + 1, by_position=period is None)
    if period is not None:
        return Cyclic(np.append(knots, knots[0] + period))
    # Without these two breaks there is one function for each knot, so they can all be fitted.
    on_knots = values.counts[values.cells(knots)].sum()
    return RichSplines(np.delete(knots, [1, -2]), 3, knots if 2 * on_knots > values.size else None)


def _knots(values: Distribution, count: int, by_position: bool) -> Array:
    """Distinct values at even steps of rank and position; a common value gets a knot of its own."""
    distinct, counts = values.values, values.counts
    if len(distinct) <= count:
        return distinct
    shares = counts / values.size
    position = (distinct - distinct[0]) / (distinct[-1] - distinct[0])
    steps = (shares[1:] + shares[:-1]) / 2 + np.diff(position) * _BY_POSITION / (
        1 - _BY_POSITION
    ) * by_position
    for _ in range(20):  # No step can hold more than one knot; the others share what is left.
        if steps.max() <= (most := steps.sum() / (count - 1)) * (1 + 1e-3):
            break
        steps = np.minimum(steps, most)
    places = np.append(0, np.cumsum(steps)) / steps.sum()
    # The odd offset keeps rounding from deciding between two values that are equally near.
    nearest = np.searchsorted((places[1:] + places[:-1]) / 2, np.linspace(0, 1, count) + 1e-9)
    return distinct[np.unique(nearest)]


def _profiles(spacing: Array, periodic: bool) -> tuple[Array, Array]:
    """Variances of the second derivatives at the knots, and their prior weights."""
    along, even = np.linspace(0, 1, len(spacing)), 1 / spacing
    # Even roughness is the smoothing spline's. Then two that suit a skewed index, and a rough end.
    whole = (
        [even]
        if periodic
        else [even, spacing**-2.5, spacing**-4, even * np.exp(6 * along), even * np.exp(-6 * along)]
    )
    local = []
    for width, height, step in _ROUGH_STRETCHES:
        centres = np.linspace(0, 1, len(spacing) // step + 1)[:, None]
        local.append(even * (1 + height * np.exp(-0.5 * ((along - centres) / width) ** 2)))
    weights = [np.full(len(each), _LOCAL / len(local) / len(each)) for each in local]
    return np.vstack([*whole, *local]), np.concatenate(
        [[_EVEN], [_TILTED] * (len(whole) - 1), *weights]
    )


@dataclass(frozen=True, eq=False)
class RichSplines(BSplines, RichBasis):
    """Cubic B-splines: a line, plus a second derivative at each break."""

    #: The knots, if most rows lie on them. The curve may then jump from any one to the next.
    values: Array | None = None

    @cached_property
    def roughness(self) -> Roughness:
        """The prior."""
        unit = (self.breaks - self.breaks[0]) / np.ptp(self.breaks)
        line, spacing = self.line / np.ptp(self.breaks), np.convolve(np.diff(unit), [0.5, 0.5])
        # A hat's integral rises by its area, and the integral of that follows the line from there.
        bends = np.maximum(line[:, None] - line[:-1], 0) * spacing
        spacing[[0, -1]] *= 2
        gaps = np.abs(unit - unit[:, None])
        gentle = np.exp(-gaps / _GENTLE_REACH[0]), np.exp(-((gaps / _GENTLE_REACH[1]) ** 2) / 2)
        return Roughness(
            line[:, None], bends, *_profiles(spacing, periodic=False), gentle, self._steps()
        )

    def _steps(self) -> Array | None:
        if self.values is None:
            return None
        columns = np.column_stack([np.ones(len(self.values)), self(self.values[:, None])])
        return np.linalg.solve(columns, np.tri(len(self.values))[:, 1:])[1:]


@dataclass(frozen=True, eq=False)
class Cyclic(RichBasis):
    """Periodic cubic splines that are one at a knot and zero at the others, without the first."""

    #: The last is the first, one period on.
    knots: Array

    @property
    def size(self) -> int:
        """The number of functions."""
        return len(self.knots) - 2

    @cached_property
    def _splines(self) -> Callable[..., Array]:
        from scipy.interpolate import CubicSpline  # It is slow to load.

        values = np.eye(self.size + 1)[[*range(self.size + 1), 0], 1:]
        return CubicSpline(self.knots, values, bc_type="periodic")

    def __call__(self, index: Array) -> Array:
        """The splines' values."""
        return self._splines(index[:, 0])

    @cached_property
    def roughness(self) -> Roughness:
        """The prior."""
        steps = np.diff(self.knots) / np.ptp(self.knots)
        bends = np.linalg.pinv(self._splines(self.knots[:-1], 2))
        return Roughness(
            bends[:, :0], bends, *_profiles((steps + np.roll(steps, 1)) / 2, periodic=True)
        )


@dataclass(frozen=True, eq=False)
class ThinPlate(RichBasis):
    """A plane and thin-plate splines, in variables that are divided by their spread."""

    low: Array
    high: Array
    spread: Array
    knots: Array

    @classmethod
    def covering(cls, index: Array, size: int) -> ThinPlate:
        """Each knot is the point that is farthest from the earlier ones."""
        # An outlier must not squeeze all the other values of its variable together.
        inner = index.clip(*np.quantile(index, [0.02, 0.98], axis=0)).std(axis=0)
        low, spread = (
            index.min(axis=0),
            np.where(inner > 1e-9 * np.ptp(index, axis=0), inner, index.std(axis=0)),
        )
        points = (thinned(np.unique(index, axis=0), _POINTS_PER_KNOT * size) - low) / spread
        chosen, distance = [0], np.full(len(points), np.inf)
        for _ in range(min(size, len(points) - 1)):
            distance = np.minimum(distance, ((points - points[chosen[-1]]) ** 2).sum(axis=1))
            chosen.append(int((distance >= distance.max() * (1 - 1e-9)).argmax()))
        return cls(low, index.max(axis=0), spread, points[chosen])

    @property
    def size(self) -> int:
        """The number of functions."""
        return len(self.low) + self._directions.shape[1]

    def __call__(self, index: Array) -> Array:
        """The functions' values."""

        def values(part: Array) -> Array:
            points = (np.clip(part, self.low, self.high) - self.low) / self.spread
            return np.hstack([points, self._radial(points) @ self._directions])

        return row_wise(values, index)

    @property
    def roughness(self) -> Roughness:
        """The prior."""
        free, bends = np.hsplit(np.eye(self.size), [len(self.low)])
        return Roughness(free, bends, np.ones((1, bends.shape[1])), np.ones(1))

    def _radial(self, points: Array) -> Array:
        squares = sum(
            (own[:, None] - knots) ** 2 for own, knots in zip(points.T, self.knots.T, strict=True)
        )
        return (
            squares * np.log(np.maximum(squares, 1e-300))
            if len(self.low) == 2
            else -np.sqrt(squares)
        )

    @cached_property
    def _directions(self) -> Array:
        """Combinations of the radial functions that grow no faster than a plane, of unit energy."""
        plane = np.column_stack([np.ones(len(self.knots)), self.knots])
        rest = np.linalg.qr(plane, mode="complete")[0][:, plane.shape[1] :]
        energy, directions = np.linalg.eigh(rest.T @ self._radial(self.knots) @ rest)
        return (
            rest
            @ ratio(directions, np.sqrt(energy.clip(0)))[:, energy > 1e-10 * energy.max(initial=0)]
        )
