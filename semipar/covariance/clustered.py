"""The sandwich covariances of rows in independent clusters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from semipar.arrays import ALL_ROWS, Array, Block, as_dense, group_sums, row_norms
from semipar.covariance.absorbed import Crossed
from semipar.covariance.by_cluster import ByCluster, heavy_above
from semipar.covariance.equations import Scores
from semipar.covariance.hat import EXACT_FIT, Hat, Units
from semipar.covariance.robust import Adjusted, Robust, side_by_side
from semipar.distribution import Distribution
from semipar.effects import Effect
from semipar.errors import IdentificationError
from semipar.partitions.lazy import over_rows
from semipar.partitions.parts import Highest
from semipar.passes import glance, look_up, row_wise
from semipar.solvers.least_squares import matrix_root, orthonormal_rows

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
        return over_rows(np.bincount, self.clusters, None, self.numbered)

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
            self._nested[effect] = self.contains(effect.codes, effect.count)
        return self._nested[effect]

    def contains(self, codes: Array, count: int) -> bool:
        """Whether rows with the same one of so many codes are always in the same cluster."""
        for rows in () if codes is self.clusters else (glance(codes, _GLANCE), ALL_ROWS):
            own, clusters = codes[rows], self.clusters[rows]
            if (
                look_up(over_rows(_one_of_each, own, clusters, count).values, own) != clusters
            ).any():
                return False
        return True

    def effective_rows(self, values: Array, distribution: Distribution) -> float:
        """As few as the clusters, if the variable is constant within them."""
        counts, size = distribution.counts, distribution.size
        ranks = distribution.places - counts @ (distribution.places / size)
        sums = self._sums(look_up(ranks, row_wise(distribution.cells, values)))
        return size / max(float(sums @ sums / (counts @ ranks**2)), 1.0)

    def squares_within(self, values: Array) -> float:
        """The sum of squares about each cluster's own mean."""
        means = self._sums(values) / self.sizes.clip(1)
        return float(np.sum((values - look_up(means, self.clusters)) ** 2))

    def affords(self, matrix: Array) -> bool:
        """Columns that are constant within clusters use them up; their own dummies aside."""
        most = max(self.count - max(5, self.count // 5), 5)
        if matrix.shape[1] <= most:
            return True
        table = over_rows(_one_of_each, self.clusters, matrix, self.numbered).values
        between = table[self.sizes > 0]
        varied = np.count_nonzero(between != np.median(between, axis=0), axis=0) > 2
        return np.sum(varied & (matrix == look_up(table, self.clusters)).all(axis=0)) <= most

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
            sums = group_sums(columns * resid, self.clusters, self.numbered) - means.T * self.sizes
            return np.maximum(resid**2 @ squares.T, row_norms(sums) ** 2)
        total = np.zeros(means.shape)
        for members in np.split(np.argsort(self.clusters), np.cumsum(self.sizes)[:-1]):
            total += (resid[:, members] @ columns[:, members].T - len(members) * means) ** 2
        return np.maximum(resid**2 @ squares.T, total)

    @cached_property
    def _by_cluster(self) -> ByCluster:
        return ByCluster(self.clusters, self.sizes)

    def _meat_root(self, scores: Sequence[Scores]) -> tuple[Array, list[Adjusted]]:
        _, adjusted, sums = zip(
            *(self.on(s.rows)._adjust_and_sum(s, len(scores) > 1) for s in scores), strict=True
        )
        stacked = self._independent(sums[0] if len(sums) == 1 else np.concatenate(sums))
        return matrix_root(stacked @ stacked.T), list(adjusted)

    def _adjust_alike(self, scores: Sequence[Scores]) -> tuple[Sequence[Array], Adjusted]:
        errors, adjusted, _ = zip(*(self._adjust_and_sum(s, False) for s in scores), strict=True)
        return errors, adjusted[0]

    def _adjust_and_sum(self, scores: Scores, each: bool) -> tuple[Array, Adjusted, Array]:
        """Residuals times (I - H)^-power within each cluster, and the clusters' scores.

        Unless those of ``each`` are wanted, fewer columns with the same products stand for them.
        """
        rows, basis, crossed = (
            self._by_cluster,
            (scores.basis_on, scores.count),
            self._crossed(scores),
        )
        resid, limit = scores.resid * self._factor(scores), heavy_above(self.power, self.count)
        errors, sums, heavy, others = rows.scores(*basis, resid, crossed, self.power, limit, each)
        if each:
            sums, found = np.zeros((scores.count, self.numbered)), sums
            sums[:, self.sizes > 0] = found
        build = partial(rows.diagonalised, *basis, others, heavy)
        return errors, self._with_units(scores, heavy, build, bool(crossed)), sums

    def _with_units(
        self, scores: Scores, heavy: list[Units], build: Callable[[], list[Units]], crossed: bool
    ) -> Adjusted:
        exact = [units.rows[units.leverage > 1 - EXACT_FIT] for units in heavy]
        exact_fits = np.vstack([np.empty((0, scores.count)), *exact])
        hat = Hat(build, self.count, self.power, self._bias_factor(scores, 1.0))
        return Adjusted((orthonormal_rows(exact_fits) if crossed else exact_fits).T, hat, crossed)

    def _crossed(self, scores: Scores) -> list[Crossed]:
        """Effects that are nested in the clusters drop out (Pustejovsky and Tipton 2018)."""
        if (absorbed := scores.absorbed) is None:
            return []
        return [absorbed.crossed(d) for d in absorbed.dummies if not self.nests(d.effect)]

    def _joined(self, hats: Sequence[Hat]) -> Hat:
        return replace(hats[0], build=partial(self._merged, hats), total_units=self.count)

    def _merged(self, hats: Sequence[Hat]) -> list[Units]:
        """Each cluster's rows from all the equations."""
        parts = side_by_side(hats)
        rows = np.concatenate([units.rows[units.leverage > 1e-14] for units in parts])
        numbers = [units.numbers[np.nonzero(units.leverage > 1e-14)[0]] for units in parts]
        merged = replace(self, clusters=np.concatenate(numbers))
        return merged._by_cluster.diagonalised(
            lambda own: rows[own].T, rows.shape[1], np.flatnonzero(merged.sizes)
        )

    def _sample_rows(self, scores: Sequence[Scores]) -> int:
        return len(self.clusters)

    def _unit_sums(self, values: Array) -> Array:
        return np.reshape([*map(self._sums, values)], (len(values), self.numbered))

    def _sums(self, values: Array) -> Array:
        return over_rows(np.bincount, self.clusters, values, self.numbered)


def _one_of_each(codes: Array, values: Array, count: int) -> Highest:
    """For each code, the values of one of its rows."""
    found = np.full((count, *values.shape[1:]), -np.inf)
    found[codes] = values
    return Highest(found)
