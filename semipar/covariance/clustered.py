"""The sandwich covariances of rows in independent clusters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from semipar.arrays import Array, Block, as_dense, group_sums, row_norms
from semipar.covariance.absorbed import NEARLY_ALL, Absorbed
from semipar.covariance.equations import ALL_ROWS, Scores
from semipar.covariance.hat import EXACT_FIT, INFLUENTIAL_UNITS, Hat, Units
from semipar.covariance.robust import Adjusted, Robust, side_by_side
from semipar.covariance.runs import LIGHT, Runs, regrouped
from semipar.effects import Effect
from semipar.errors import IdentificationError
from semipar.passes import map_over_runs
from semipar.solvers.least_squares import matrix_root, orthonormal_rows

#: Only a combination with more leverage than this in one cluster can be fitted exactly there,
#: together with effects that reach into other clusters.
_SUSPECT = 0.3
_GLANCE = 1000


@dataclass(frozen=True, eq=False)
class Clustered(Robust):
    """A cluster-robust covariance. HC2 is the CR2 of Bell and McCaffrey (2002)."""

    #: Each row's cluster, numbered from zero, and the column that they came from.
    clusters: Array
    name: str = ""
    #: The numbers in use in the whole sample, of which these rows may be a part.
    numbered: int = 0
    _nested: dict[Effect, bool] = field(default_factory=dict, init=False, repr=False)

    independent = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "numbered", self.numbered or int(self.clusters.max()) + 1)
        if self.count < 2:
            raise IdentificationError(
                "All rows are in 1 cluster, and a cluster covariance compares clusters. "
                "Use a finer cluster variable, or none."
            )

    @cached_property
    def sizes(self) -> Array:
        """The rows in each cluster."""
        return np.bincount(self.clusters)

    @property
    def count(self) -> int:
        """The number of clusters that have rows."""
        return int(np.count_nonzero(self.sizes))

    @property
    def label(self) -> str:
        """Its short name."""
        return f"{self.kind}, clustered"

    def describe(self) -> str:
        """What the summary calls it."""
        return f"clustered by {self.name} ({self.kind}); {self.count:,} clusters, {self._reference}"

    @property
    def _reference(self) -> str:
        return "at most " * (self.kind == "HC2") + f"t({self.df(np.inf):.0f})"

    def on(self, rows: slice | Array) -> Clustered:
        """The covariance for some of the rows."""
        return self if isinstance(rows, slice) else replace(self, clusters=self.clusters[rows])

    def df(self, df_resid: float) -> float:
        """One less than the clusters."""
        return self.count - 1

    def nests(self, effect: Effect) -> bool:
        """Whether each level of an effect lies within one cluster."""
        if effect not in self._nested:
            self._nested[effect] = self.contains(effect.codes)
        return self._nested[effect]

    def contains(self, codes: Array) -> bool:
        """Whether rows with the same code are always in the same cluster."""
        if codes is self.clusters:
            return True
        home = np.empty(codes.max() + 1, dtype=np.intp)
        for rows in (slice(_GLANCE), ALL_ROWS):
            home[codes[rows]] = self.clusters[rows]
            if (home[codes[rows]] != self.clusters[rows]).any():
                return False
        return True

    def effective_rows(self, values: Array) -> float:
        """As few as the clusters, if the variable is constant within them."""
        places = np.unique(values, return_inverse=True)[1]
        ranks = places - places.mean()
        sums = np.bincount(self.clusters, ranks)
        return len(values) / max(float(sums @ sums / (ranks @ ranks)), 1.0)

    def squares_within(self, values: Array) -> float:
        """The sum of squares about each cluster's own mean."""
        means = np.bincount(self.clusters, values) / np.bincount(self.clusters).clip(1)
        return float(np.sum((values - means[self.clusters]) ** 2))

    def affords(self, matrix: Array) -> bool:
        """Columns that are constant within clusters use them up; their own dummies aside."""
        most = self.count - max(5, self.count // 5)
        if matrix.shape[1] <= max(most, 5):
            return True
        firsts = np.unique(self.clusters, return_index=True)[1]
        between = matrix[firsts]
        numbers = np.searchsorted(self.clusters[firsts], self.clusters)
        suspects = np.flatnonzero(
            np.count_nonzero(between != np.median(between, axis=0), axis=0) > 2
        )
        return sum((matrix[:, at] == between[numbers, at]).all() for at in suspects) <= max(most, 5)

    def units(self, *keys: Array) -> Array:
        """Each row's cluster."""
        return self.clusters

    def root(self, weights: Block, errors: Array) -> Array:
        """A root of the covariance of weighted sums of errors, one for each row of weights."""
        members = errors, self.clusters, np.arange(len(errors) + 1)
        sums = weights @ sparse.csr_array(members, (len(errors), self.numbered))
        sums = self._independent(as_dense(sums))
        return matrix_root(sums @ sums.T)

    def score_squares(self, columns: Array, squares: Array, resid: Array) -> Array:
        """The larger of the rows' variance, and that of the clusters' sums about their mean.

        About zero, a strong column would count as noisy, and few clusters would select nothing.
        """
        means = resid @ columns.T / len(self.clusters)
        if len(resid) == 1:
            sums = group_sums(columns * resid, self.clusters) - means.T * self.sizes
            return np.maximum(resid**2 @ squares.T, row_norms(sums) ** 2)
        total = np.zeros(means.shape)
        for members in np.split(np.argsort(self.clusters), np.cumsum(self.sizes)[:-1]):
            total += (resid[:, members] @ columns[:, members].T - len(members) * means) ** 2
        return np.maximum(resid**2 @ squares.T, total)

    @cached_property
    def _order(self) -> Array | None:
        """The rows by cluster; ``None`` if they come so."""
        if (self.clusters[1:] >= self.clusters[:-1]).all():
            return None
        # Sorting numbers is several times as fast as finding their order.
        return np.sort(self.clusters << 32 | np.arange(len(self.clusters))) & 0xFFFFFFFF

    @cached_property
    def _starts(self) -> Array:
        return np.cumsum(self.sizes) - self.sizes

    def _rows(self, numbers: Array) -> slice | Array:
        """The rows of some clusters, cluster by cluster."""
        starts, sizes = self._starts[numbers], self.sizes[numbers]
        rows: slice | Array = slice(starts[0], starts[-1] + sizes[-1])
        if starts[-1] + sizes[-1] - starts[0] > sizes.sum():
            rows = np.repeat(starts - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())
        return rows if self._order is None else self._order[rows]

    def _meat_root(self, scores: Sequence[Scores]) -> tuple[Array, list[Adjusted]]:
        adjusted, sums = zip(
            *(self.on(s.rows)._adjust_and_sum(s, len(scores) > 1) for s in scores), strict=True
        )
        stacked = self._independent(sums[0] if len(sums) == 1 else np.concatenate(sums))
        return matrix_root(stacked @ stacked.T), list(adjusted)

    def _adjust(self, scores: Scores) -> Adjusted:
        return self._adjust_and_sum(scores, False)[0]

    def _adjust_and_sum(self, scores: Scores, each: bool) -> tuple[Adjusted, Array]:
        """Residuals times (I - H)^-power within each cluster, and the clusters' scores.

        Unless those of ``each`` are wanted, fewer columns with the same products stand for them.
        """
        errors, absorbed = scores.resid * self._factor(scores), self._crossed(scores.absorbed)
        if absorbed and self.power:
            errors = absorbed.adjusted(errors, self.clusters, self.power)
        present, traces = np.flatnonzero(self.sizes), np.zeros(self.numbered)
        # Few clusters are all needed for the degrees of freedom.
        limit = _SUSPECT if not self.power else LIGHT if self.count > INFLUENTIAL_UNITS else -1.0

        def adjust(part: slice) -> tuple[list[Units], Array]:
            numbers, rows = present[part], self._rows(present[part])
            runs = Runs(scores.basis_on(rows), self.sizes[numbers], numbers)
            heavy = runs.diagonalised(runs.traces > limit)
            if absorbed:
                for units in heavy:
                    self._mark_exact_fits(units, scores, absorbed)
            if self.power:
                errors[rows] = runs.adjusted(errors[rows], self.power, heavy)
            sums, traces[numbers] = runs.sums(errors[rows]), runs.traces
            return heavy, sums if each or len(numbers) < 2 * len(sums) else matrix_root(
                sums @ sums.T
            )

        parts = map_over_runs(adjust, self.sizes[present], scores.count)
        heavy, sums = regrouped([own for own, _ in parts]), np.hstack([own for _, own in parts])
        if each:
            sums, found = np.zeros((scores.count, self.numbered)), sums
            sums[:, present] = found
        exact = [units.rows[units.leverage > 1 - EXACT_FIT] for units in heavy]
        exact_fits = np.vstack([np.empty((0, scores.count)), *exact])
        least = np.partition(traces, at := max(len(traces) - INFLUENTIAL_UNITS, 0))[at]
        others = present[(traces[present] <= limit) & (traces[present] >= least)]
        build = partial(self._diagonalised, scores.basis_on, scores.count, others, heavy)
        hat = Hat(build, self.count, self.power, self._bias_factor(scores, 1.0))
        exact_fits = orthonormal_rows(exact_fits) if absorbed else exact_fits
        return Adjusted(errors, exact_fits.T, hat, bool(absorbed)), sums

    def _crossed(self, absorbed: Absorbed | None) -> Absorbed | None:
        """Effects that are nested in the clusters drop out (Pustejovsky and Tipton 2018)."""
        crossed = [d for d in absorbed.dummies if not self.nests(d.effect)] if absorbed else []
        return absorbed._replace(dummies=crossed) if absorbed and crossed else None

    def _mark_exact_fits(self, units: Units, scores: Scores, absorbed: Absorbed) -> None:
        """Set the leverage to one where the effects take the rest, as for one treated state."""
        for unit, row in np.argwhere(units.leverage > _SUSPECT):
            rows, leverage = self._rows(units.numbers[[unit]]), units.leverage[unit, row]
            direction = units.rows[unit, row] @ scores.basis_on(rows) / leverage
            if leverage > NEARLY_ALL * absorbed.left_of(direction, rows):
                units.leverage[unit, row] = 1.0

    def _diagonalised(
        self,
        basis_on: Callable[[slice | Array], Array],
        count: int,
        numbers: Array,
        more: Sequence[Units] = (),
    ) -> list[Units]:
        def units(part: slice) -> list[Units]:
            own = numbers[part]
            return Runs(basis_on(self._rows(own)), self.sizes[own], own).diagonalised(own >= 0)

        found = map_over_runs(units, self.sizes[numbers], count) if len(numbers) else []
        return regrouped([more, *found])

    def _joined(self, hats: Sequence[Hat]) -> Hat:
        return replace(hats[0], build=partial(self._merged, hats), total_units=self.count)

    def _merged(self, hats: Sequence[Hat]) -> list[Units]:
        """Each cluster's rows from all the equations."""
        parts = side_by_side(hats)
        rows = np.concatenate([units.rows[units.leverage > 1e-14] for units in parts])
        numbers = [units.numbers[np.nonzero(units.leverage > 1e-14)[0]] for units in parts]
        merged = replace(self, clusters=np.concatenate(numbers))
        return merged._diagonalised(
            lambda own: rows[own].T, rows.shape[1], np.flatnonzero(merged.sizes)
        )

    def _sample_size(self, scores: Sequence[Scores]) -> int:
        return len(self.clusters)

    def _unit_sums(self, values: Array) -> Array:
        sums = [np.bincount(self.clusters, row, self.numbered) for row in values]
        return np.reshape(sums, (len(values), self.numbered))
