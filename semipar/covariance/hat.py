"""How noisy a robust covariance is, from the hat matrix alone.

These are the degrees of freedom of Bell and McCaffrey (2002) for one estimate, and of Pustejovsky
and Tipton (2018) for several. A unit is a cluster, or a row if rows are independent.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from semipar.arrays import Array, chunks, largest, ratio, row_norms

#: A leverage this near to one means that the residual is zero by construction.
EXACT_FIT = 1e-8
#: For curves and predictions, only so many units of most leverage are told apart.
INFLUENTIAL_UNITS = 1000
#: Where a bound on 1/df is this sharp, it lengthens an interval by at most 0.4%.
_SHARP_BOUND = 3e-3
#: The products that one estimate's exact degrees of freedom may cost: a few milliseconds.
_AFFORDABLE = 2e8
#: One pass over an array costs as much as so many products for each of its numbers.
_PASS = 30
#: The side of the largest square matrix that is formed.
_LARGEST_SIDE = 4000
#: So many contrasts meet the hat matrix at once, and over so many do so in single precision.
_AT_ONCE, _MANY_CONTRASTS = 96, 1500
#: From so many degrees of freedom on, their seventh digit is an interval's ninth.
_INSENSITIVE_DF = 15
#: A squared residual that is multiplied by more than this costs a difference of sums its digits.
_MOST_GAIN = 1e3


class Units(NamedTuple):
    """Units of like size, each with its rows turned so that its hat matrix is diagonal."""

    #: Units by rows by regressors; zeros pad the smaller units.
    rows: Array
    #: Units by rows.
    leverage: Array
    #: Each unit's number in the sample.
    numbers: Array

    def times(self, contrasts: Array) -> Array:
        """Each row's weight in each contrast: units by rows by contrasts."""
        flat = self.rows.reshape(-1, self.rows.shape[2]) @ contrasts.T
        return flat.reshape(*self.leverage.shape, len(contrasts))

    def among(self, kept: Array) -> Units:
        """Those in a mask."""
        return self if kept.all() else Units(*(part[kept] for part in self))


def regrouped(nested: Sequence[Sequence[Units]]) -> list[Units]:
    """Units from many parts of the data, in as few groups as their shapes allow."""
    parts = [units for part in nested for units in part if len(units.rows)]
    heights = sorted({units.leverage.shape[1] for units in parts})
    groups = ([units for units in parts if units.leverage.shape[1] == each] for each in heights)
    return [Units(*map(np.concatenate, zip(*group, strict=True))) for group in groups]


@dataclass(frozen=True, eq=False)
class MostLeverage:
    """So many units of most leverage, and all that pass a limit. It adds up over parts."""

    candidates: Sequence[Units]
    count: int
    limit: float = np.inf
    #: So many of the candidates have at least this leverage.
    least: float = -np.inf

    def __add__(self, other: MostLeverage) -> MostLeverage:
        bar = min(self.least, self.limit)
        more = [units.among(units.leverage.sum(axis=1) > bar) for units in other.candidates]
        found = replace(self, candidates=[*self.candidates, *more])
        if sum(len(units.rows) for units in found.candidates) <= 2 * self.count:
            return found
        return replace(self, candidates=found.units, least=found._chosen[1])

    @cached_property
    def units(self) -> list[Units]:
        """Those that it stands for."""
        return regrouped([[*map(Units.among, self.candidates, self._chosen[0], strict=True)]])

    @cached_property
    def _chosen(self) -> tuple[list[Array], float]:
        """A mask for each group of candidates, and the leverage that so many of them reach."""
        traces = [units.leverage.sum(axis=1) for units in self.candidates]
        every = np.concatenate([[], *traces])
        if len(every) <= self.count:
            return [np.ones(len(own), dtype=bool) for own in traces], -np.inf
        most, ends = largest(every, self.count), np.cumsum([*map(len, traces)])
        return np.split(most | (every > self.limit), ends[:-1]), every[most].min()


@dataclass(frozen=True, eq=False)
class Hat:
    """The hat matrix of the units with most leverage; the others count as alike."""

    #: Gives the units, which most fits never need.
    build: Callable[[], Sequence[Units]]
    total_units: int
    #: The covariance divides a residual by this power of 1 - leverage, and multiplies by a factor.
    power: float
    factor: float = 1.0
    #: Fixed effects leave this share of the degrees of freedom, and a kernel adds to 1 / df.
    share: float = 1.0
    overlap: float = 0.0

    @cached_property
    def units(self) -> Sequence[Units]:
        """The units that are told apart, in groups of like size."""
        return self.build()

    @cached_property
    def condensed(self) -> Hat:
        """A hat matrix that is cheap enough for a million contrasts."""
        return replace(self, build=MostLeverage(self.units, INFLUENTIAL_UNITS).units.copy)

    def df(self, contrasts: Array, exact: bool, span: Array | None = None) -> Array:
        """Satterthwaite's degrees of freedom for each row of contrasts of the regressors.

        Unless ``exact``, a bound stands in for the costly part wherever it is sharp. ``span`` has a
        few orthonormal columns, if those span the contrasts.
        """
        own, is_many = (
            contrasts if span is None else contrasts @ span,
            len(contrasts) > _MANY_CONTRASTS,
        )
        scale = ratio(np.ones(len(own)), row_norms(own))[:, None]
        own = own * scale
        sums = self._sums(own, span, np.float32 if is_many else float)
        few = sums[2] + sums[3] > (sums[1] + 1 - sums[0]) ** 2 / _INSENSITIVE_DF
        if is_many and few.any():
            sums[:, few] = self._sums(own[few], span, float)
        seen, mean, within, between = sums
        mean, within = mean + 1 - seen, within + (1 - seen) ** 2 / max(self._others, 1)
        wanted = np.flatnonzero(between > self._tolerance(exact) * mean**2)
        for at in (wanted[some] for some in chunks(len(wanted), 4 * _AT_ONCE)):
            between[at] = self._between((contrasts[at] * scale[at])[:, None], 2 * between[at]) / 2
        return ratio(mean**2, (within + between) / self.share + self.overlap * mean**2)

    def wishart(self, contrasts: Array, exact: bool) -> tuple[float, Array]:
        """For the covariance of orthonormal contrasts: its Wishart df, and the root of its mean."""
        count = len(contrasts)
        rest = mean = np.eye(count)
        products = [units.times(contrasts) for units in self.units]
        for rows, weights in zip(products, self._weights, strict=True):
            rows = rows.reshape(-1, count)
            rest = rest - rows.T @ rows
            mean = mean + rows.T * (weights[1] - 1).ravel() @ rows
        values, vectors = np.linalg.eigh(mean)
        standard = vectors / np.sqrt(values.clip(EXACT_FIT)) @ vectors.T
        within, between = 2 * np.trace(standard @ rest @ standard) ** 2 / max(self._others, 1), 0.0
        for rows, weights in zip(products, self._weights, strict=True):
            rows = (rows.reshape(-1, count) @ standard.T).reshape(rows.shape)
            within += _pair_variance(rows * np.sqrt(weights[1])[..., None]).sum()
            sums = (weights[2:] * (rows**2).sum(axis=2)).sum(axis=2)
            between += 2 * sums[0] @ sums[1]
        if between > self._tolerance(exact) * count * (count + 1):
            between = self._between((standard @ contrasts)[None], np.array([between]))[0]
        noise = (within + between) / (count * (count + 1)) / self.share + self.overlap
        return 1 / noise, self.factor * mean @ standard

    def _sums(self, contrasts: Array, span: Array | None, precision: Any) -> Array:
        groups = (each.rows if span is None else each.times(span.T) for each in self.units)
        pairs = zip(groups, self._weights, strict=True)
        return np.sum([_sums_for_df(*pair, contrasts, precision) for pair in pairs], axis=0)

    @cached_property
    def _others(self) -> int:
        return self.total_units - sum(len(units.rows) for units in self.units)

    def _tolerance(self, exact: bool) -> float:
        return 0.0 if exact and self._others <= 0 else _SHARP_BOUND

    @cached_property
    def _weights(self) -> list[Array]:
        """Factors on a row's squared weight in a contrast.

        They give what it adds to the variance, to the mean of its estimate, and to both factors of
        the bound on the covariance between units.
        """
        found = []
        for units in self.units:
            left = 1 - units.leverage
            gain = np.where(left < EXACT_FIT, 0.0, left.clip(EXACT_FIT) ** (-2 * self.power))
            # The pooled variance stands in for that of a residual which is zero by construction.
            own = np.where(left < EXACT_FIT, 1.0, gain * left)
            found.append(np.array([np.ones(left.shape), own, gain, gain * left * units.leverage]))
        return found

    def _between(self, contrasts: Array, bounds: Array) -> Array:
        """What pairs of units add to the variance of each set of contrasts' covariance matrix."""
        sets, count, regressors = contrasts.shape
        total = sum(len(units.rows) for units in self.units)
        side, independent = min(total, regressors), self.units[0].rows.shape[1] == 1
        if independent and len(self.units) == 1 and total <= _LARGEST_SIDE:
            by_pairs = total * (
                regressors * ("_squared" not in self.__dict__) + sets * count + _PASS
            )
            # The other way takes off each row's own term, which can dwarf all the rest.
            cancels = self._weights[0][2].max() > _MOST_GAIN
            if cancels or by_pairs < sets * count**2 * side * (regressors + _PASS):
                return self._between_rows(contrasts)
        if side * total * regressors > _AFFORDABLE or side * count > _LARGEST_SIDE:
            return bounds
        found = np.empty(sets)
        for some in chunks(sets, max(2**19 // (total * regressors * count), 1)):
            pulls, same = [], 0.0
            for units, weights in zip(self.units, self._weights, strict=True):
                rows = units.times(contrasts[some].reshape(-1, regressors))
                rows = (rows * np.sqrt(weights[2])[..., None]).reshape(
                    *rows.shape[:2], some.stop - some.start, count
                )
                rows = rows.transpose(2, 0, 1, 3)
                same += _pair_variance(rows * np.sqrt(units.leverage)[..., None]).sum(axis=1)
                pulls.append(np.einsum("mgrq,grk->mqgk", rows, units.rows, optimize=count > 1))
            pull = np.concatenate(pulls, axis=2)
            pull = pull.transpose(0, 1, 3, 2) if total > regressors else pull
            flat = pull.reshape(len(pull), count * side, -1)
            pairs = (flat @ flat.transpose(0, 2, 1)).reshape(len(pull), count, side, count, side)
            traced = pairs if total > regressors else np.einsum("msgsh->mgh", pairs)
            crossed = np.einsum("msgth,mtgsh->m", pairs, pairs)
            found[some] = crossed + row_norms(traced.reshape(len(pull), -1)) ** 2 - same
        return found

    def _between_rows(self, contrasts: Array) -> Array:
        """The same for independent rows, from the squared hat matrix."""
        rows = contrasts @ self.units[0].rows[:, 0].T * np.sqrt(self._weights[0][2, :, 0])
        found, squares = np.zeros(len(rows)), rows[:, 0] ** 2
        for some, strip in self._squared:
            later = slice(some.start, None)
            if contrasts.shape[1] == 1:
                found += np.einsum("mi,mi->m", squares[:, later] @ strip.T, squares[:, some])
            else:
                products = rows[:, :, some].mT @ rows[:, :, later]
                found += np.square(products, out=products).reshape(len(rows), -1) @ strip.ravel()
        return 4 * found

    @cached_property
    def _squared(self) -> list[tuple[slice, Array]]:
        """Its squares above the diagonal, in strips that fit the cache."""
        rows, strips = self.units[0].rows[:, 0], []
        for some in chunks(len(rows), _AT_ONCE):
            strip = rows[some] @ rows[some.start :].T
            strip[:, : len(strip)] = np.triu(strip[:, : len(strip)], 1)
            strips.append((some, np.square(strip, out=strip)))
        return strips


def _sums_for_df(rows: Array, weights: Array, contrasts: Array, precision: Any) -> Array:
    """Over the units, for each contrast: two weighted sums of its squares, and two of products."""
    units, height, count = rows.shape
    rows, contrasts = (own.astype(precision, copy=False) for own in (rows, contrasts))
    rows, found = rows.reshape(-1, count), np.empty((4, len(contrasts)))
    pairs = np.array([weights[1] ** 2, weights[2] * weights[3]], precision)[..., 0]
    weights = weights.astype(precision, copy=False)
    # A contrast's products: with each pair of monomials, or with each unit.
    if height == 1 and len(contrasts) > units and count**4 / 2 < units * (count + _PASS):
        return _by_moments(rows, weights[:2, :, 0], pairs, contrasts)
    for some in chunks(len(contrasts), _AT_ONCE):
        squares = rows @ contrasts[some].T
        squares *= squares
        if height == 1:  # Sums over a unit's rows would only copy.
            found[:2, some] = weights[:2, :, 0] @ squares
            found[2:, some] = pairs @ np.square(squares, out=squares)
        else:
            squares = squares.reshape(units, height, -1)
            sums = (weights.transpose(1, 0, 2) @ squares).transpose(1, 0, 2)
            found[:, some] = np.sum([sums[0], sums[1], sums[1] ** 2, sums[2] * sums[3]], axis=1)
    return found


def _by_moments(rows: Array, on_squares: Array, on_fourths: Array, contrasts: Array) -> Array:
    """The same for few regressors, from the rows' second and fourth moments."""
    (squares, times), found = _monomials(rows.T), np.empty((4, len(contrasts)))
    squares *= times[:, None]
    second, fourth = on_squares @ squares.T, squares * on_fourths[:, None] @ squares.T
    for some in chunks(len(contrasts), 8 * _AT_ONCE):
        own = _monomials(np.ascontiguousarray(contrasts[some].T))[0]
        found[:2, some], found[2:, some] = second @ own, np.einsum("kij,ij->kj", fourth @ own, own)
    return found


def _monomials(rows: Array) -> tuple[Array, Array]:
    """The products of two rows, each pair once, and how often each is in the square of a sum."""
    first, second = np.nonzero(np.tri(len(rows), dtype=bool))
    return rows[first] * rows[second], 2 - (first == second)


def _pair_variance(rows: Array) -> Array:
    """tr(C)^2 + tr(C^2) for each unit's C = R'R: the total variance of its normal outer product."""
    rows = rows if rows.shape[-2] <= rows.shape[-1] else rows.swapaxes(-1, -2)
    if rows.shape[-2] == 1:
        return 2 * row_norms(rows[..., 0, :]) ** 4
    products = rows @ rows.swapaxes(-1, -2)
    return np.einsum("...ii", products) ** 2 + np.einsum("...ij,...ij", products, products)


def leverage_of(basis: Array) -> Array:
    """Each row's leverage under an orthonormal basis."""
    return np.einsum("ij,ij->j", basis, basis)
