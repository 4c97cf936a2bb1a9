"""The work on rows that hold whole clusters: adjusted residuals, scores and hat matrices."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from semipar.arrays import Array, numbered
from semipar.covariance.absorbed import NEARLY_ALL, Crossed
from semipar.covariance.hat import EXACT_FIT, INFLUENTIAL_UNITS, Units, regrouped
from semipar.covariance.runs import LIGHT, Runs
from semipar.passes import map_over_runs
from semipar.solvers.least_squares import matrix_root

#: Only a combination with more leverage than this in one cluster can be fitted exactly there,
#: together with effects that reach into other clusters.
_SUSPECT = 0.3


def heavy_above(power: float, clusters: int) -> float:
    """The leverage past which a cluster is diagonalised. Few are all needed for the df."""
    return _SUSPECT if not power else LIGHT if clusters > INFLUENTIAL_UNITS else -1.0


class ClusterScores(NamedTuple):
    """What one equation's clusters give."""

    #: The residuals times (I - H)^-power within each cluster.
    errors: Array
    #: Regressors by clusters, or by fewer columns with the same products.
    sums: Array
    heavy: list[Units]
    #: The numbers of the other clusters that are told apart.
    influential: Array


class ByCluster:
    """Orthonormal regressors on rows whose clusters are numbered from zero."""

    def __init__(self, clusters: Array, sizes: Array) -> None:
        self._clusters, self._sizes, self._starts = clusters, sizes, np.cumsum(sizes) - sizes
        #: The rows by cluster; ``None`` if they come so.
        self._order = None
        if not (clusters[1:] >= clusters[:-1]).all():
            # Sorting numbers is several times as fast as finding their order.
            self._order = np.sort(clusters << 32 | np.arange(len(clusters))) & 0xFFFFFFFF

    def scores(
        self,
        basis_on: Callable[[slice | Array], Array],
        count: int,
        errors: Array,
        crossed: Sequence[Crossed],
        power: float,
        limit: float,
        each: bool,
    ) -> ClusterScores:
        """Adjust some residuals in place, and sum them; for ``each`` cluster that has rows."""
        for effect in crossed if power else ():
            errors += self._due_to(effect, errors, power)
        present = np.flatnonzero(self._sizes)
        traces = np.zeros(len(self._sizes))

        def adjust(part: slice) -> tuple[list[Units], Array]:
            numbers, rows = present[part], self._rows(present[part])
            runs = Runs(basis_on(rows), self._sizes[numbers], numbers)
            heavy = runs.diagonalised(runs.traces > limit)
            for units in heavy if crossed else ():
                self._mark_exact_fits(units, basis_on, crossed)
            if power:
                errors[rows] = runs.adjusted(errors[rows], power, heavy)
            sums, traces[numbers] = runs.sums(errors[rows]), runs.traces
            is_short = each or len(numbers) < 2 * len(sums)
            return heavy, sums if is_short else matrix_root(sums @ sums.T)

        heavy, sums = zip(*map_over_runs(adjust, self._sizes[present], count), strict=True)
        most = np.argpartition(traces[present], max(len(present) - INFLUENTIAL_UNITS, 0))
        most = np.sort(present[most[-INFLUENTIAL_UNITS:]])
        return ClusterScores(errors, np.hstack(sums), regrouped(heavy), most[traces[most] <= limit])

    def diagonalised(
        self,
        basis_on: Callable[[slice | Array], Array],
        count: int,
        numbers: Array,
        more: Sequence[Units] = (),
    ) -> list[Units]:
        """Some clusters' units, beside any that are known."""

        def units(part: slice) -> list[Units]:
            own = numbers[part]
            return Runs(basis_on(self._rows(own)), self._sizes[own], own).diagonalised(own >= 0)

        found = map_over_runs(units, self._sizes[numbers], count) if len(numbers) else []
        return regrouped([more, *found])

    def _rows(self, numbers: Array) -> slice | Array:
        """The rows of some clusters, cluster by cluster."""
        starts, sizes = self._starts[numbers], self._sizes[numbers]
        rows: slice | Array = slice(starts[0], starts[-1] + sizes[-1])
        if starts[-1] + sizes[-1] - starts[0] > sizes.sum():
            rows = np.repeat(starts - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())
        return rows if self._order is None else self._order[rows]

    def _due_to(self, effect: Crossed, resid: Array, power: float) -> Array:
        """What one effect's (I - H)^-power adds to residuals within each cluster."""
        cells, entries = numbered(self._clusters * effect.levels + effect.codes)[0], effect.entries
        squares = np.bincount(cells, entries * entries).clip(1e-300)
        left = 1 - effect.share * squares
        gain = np.where(left > EXACT_FIT, left.clip(EXACT_FIT) ** -power - 1, 0.0) / squares
        return entries * (gain * np.bincount(cells, entries * resid))[cells]

    def _mark_exact_fits(
        self, units: Units, basis_on: Callable[[slice | Array], Array], crossed: Sequence[Crossed]
    ) -> None:
        """Set the leverage to one where the effects take the rest, as for one treated state."""
        for unit, row in np.argwhere(units.leverage > _SUSPECT):
            rows, leverage = self._rows(units.numbers[[unit]]), units.leverage[unit, row]
            direction, left = units.rows[unit, row] @ basis_on(rows) / leverage, 1.0
            for effect in crossed:
                sums = np.bincount(effect.codes[rows], effect.entries[rows] * direction)
                left *= 1 - effect.share * float(sums @ sums)
            if leverage > NEARLY_ALL * left:
                units.leverage[unit, row] = 1.0
