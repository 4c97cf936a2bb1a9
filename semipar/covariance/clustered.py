"""The sandwich covariances of rows in independent clusters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

import numpy as np

from semipar.arrays import Array, group_sums, row_norms
from semipar.covariance.equations import ALL_ROWS, Scores
from semipar.covariance.hat import EXACT_FIT, INFLUENTIAL_UNITS, Hat, Units, leverage_of
from semipar.covariance.robust import Adjusted, Robust, side_by_side
from semipar.errors import IdentificationError
from semipar.solvers.least_squares import matrix_root

#: In a cluster of less leverage, ten terms of the binomial series give (I - H)^-power to 1e-10.
_LIGHT, _SERIES_TERMS = 0.1, 10


@dataclass(frozen=True, eq=False)
class Clustered(Robust):
    """A cluster-robust covariance. HC2 is the CR2 of Bell and McCaffrey (2002)."""

    #: Each row's cluster, numbered from zero, and the column that they came from.
    clusters: Array
    name: str = ""
    #: The numbers in use in the whole sample, of which these rows may be a part.
    numbered: int = 0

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
        reference = "at most " * (self.kind == "HC2") + f"t({self.count - 1})"
        return f"clustered by {self.name} ({self.kind}); {self.count:,} clusters, {reference}"

    def on(self, rows: slice | Array) -> "Clustered":
        """The covariance for some of the rows."""
        return self if isinstance(rows, slice) else replace(self, clusters=self.clusters[rows])

    def df(self, df_resid: float) -> float:
        """One less than the clusters."""
        return self.count - 1

    def effective_rows(self, values: Array) -> float:
        """As few as the clusters, if the variable is constant within them."""
        ranks = np.unique(values, return_inverse=True)[1]
        ranks = ranks - ranks.mean()
        sums = np.bincount(self.clusters, ranks)
        return float(len(values) / max(sums @ sums / (ranks @ ranks), 1))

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

    def root(self, weights: Array, errors: Array) -> Array:
        """A root of the covariance of weighted sums of errors, one for each row of weights."""
        sums = self._unit_sums(weights * errors)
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
        for members in np.split(self._order, np.cumsum(self.sizes)[:-1]):
            total += (resid[:, members] @ columns[:, members].T - len(members) * means) ** 2
        return np.maximum(resid**2 @ squares.T, total)

    @cached_property
    def _order(self) -> Array:
        return np.argsort(self.clusters, kind="stable")

    def _meat_root(self, scores: Sequence[Scores]) -> tuple[Array, list[Adjusted]]:
        sums, adjusted = [], []
        for each in scores:
            own = self.on(each.rows)
            adjusted.append(own._adjust(each))
            sums.append(own._unit_sums(each.basis_on(ALL_ROWS) * adjusted[-1].errors))
        stacked = np.concatenate(sums)
        return matrix_root(stacked @ stacked.T), adjusted

    def _adjust(self, scores: Scores) -> Adjusted:
        """Residuals times (I - H)^-power within each cluster."""
        basis, resid = scores.basis_on(ALL_ROWS), scores.resid * self._factor(scores)
        traces = np.bincount(self.clusters, leverage_of(basis))
        heavy = traces > (_LIGHT if self.power else 1 - EXACT_FIT)
        heavy_units = self._diagonalised(basis, heavy)
        errors = resid + self._correction(basis, resid, heavy, heavy_units) if self.power else resid
        exact = [units.rows[units.leverage > 1 - EXACT_FIT] for units in heavy_units]
        others = ~heavy & (self.sizes > 0) & (traces >= np.sort(traces)[-INFLUENTIAL_UNITS:][0])
        factor = self._stata_factor(scores, len(resid) - scores.count)
        hat = Hat(
            partial(self._diagonalised, basis, others, heavy_units), self.count, self.power, factor
        )
        return Adjusted(errors, np.vstack([np.empty((0, len(basis))), *exact]).T, hat)

    def _correction(
        self, basis: Array, resid: Array, heavy: Array, heavy_units: list[Units]
    ) -> Array:
        total, term = np.zeros(len(resid)), np.where(heavy[self.clusters], 0.0, resid)
        if heavy_units:
            sums, pulls = (
                group_sums(basis * resid, self.clusters).T,
                np.zeros((len(heavy), len(basis))),
            )
            for rows, leverage, numbers in heavy_units:
                share = leverage.clip(1e-12, 1 - EXACT_FIT)
                gain = np.expm1(-self.power * np.log1p(-share)) / share * (leverage < 1 - EXACT_FIT)
                along = np.einsum("grk,gk->gr", rows, sums[numbers]) * gain / share
                pulls[numbers] = np.einsum("grk,gr->gk", rows, along)
            total += reduce(
                np.add, (r * p[self.clusters] for r, p in zip(basis, pulls.T, strict=True))
            )
        for step in range(1, _SERIES_TERMS + 1):
            if np.abs(term).max() <= 1e-10 * np.abs(resid).max():
                break
            fits = (row * np.bincount(self.clusters, row * term)[self.clusters] for row in basis)
            term = reduce(np.add, fits) * ((self.power + step - 1) / step)
            total += term
        return total

    def _diagonalised(self, basis: Array, wanted: Array, more: Sequence[Units] = ()) -> list[Units]:
        """Some clusters' rows, turned to diagonalise their hat matrices; no more than needed."""
        found, starts = list(more), np.cumsum(self.sizes) - self.sizes
        # Clusters within a factor of two in size are padded alike, and go through LAPACK together.
        classes = np.where(self.sizes > len(basis), -1, np.ceil(np.log2(self.sizes.clip(1))))
        for size_class in np.unique(classes[wanted]):
            numbers = np.flatnonzero(wanted & (classes == size_class))
            sizes = self.sizes[numbers]
            if size_class < 0:
                members = (self._order[starts[at] :][: self.sizes[at]] for at in numbers)
                blocks = (basis.take(rows, axis=1) for rows in members)
                leverage, vectors = np.linalg.eigh([block @ block.T for block in blocks])
                rows = vectors.transpose(0, 2, 1) * np.sqrt(leverage.clip(0))[..., None]
            else:
                steps = np.arange(sizes.max())
                members = self._order.take(starts[numbers, None] + steps, mode="clip")
                rows = basis.T[members] * (steps < sizes[:, None])[..., None]
                leverage, vectors = np.linalg.eigh(rows @ rows.transpose(0, 2, 1))
                rows = vectors.transpose(0, 2, 1) @ rows
            found.append(Units(np.ascontiguousarray(rows), leverage.clip(0), numbers))
        return found

    def _joined(self, hats: Sequence[Hat]) -> Hat:
        return replace(hats[0], build=partial(self._merged, hats), total_units=self.count)

    def _merged(self, hats: Sequence[Hat]) -> list[Units]:
        """Each cluster's rows from all the equations."""
        parts = side_by_side(hats)
        rows = np.concatenate([units.rows[units.leverage > 1e-14] for units in parts])
        numbers = [units.numbers[np.nonzero(units.leverage > 1e-14)[0]] for units in parts]
        merged = replace(self, clusters=np.concatenate(numbers))
        return merged._diagonalised(rows.T, merged.sizes > 0)

    def _sample_size(self, scores: Sequence[Scores]) -> int:
        return len(self.clusters)

    def _unit_sums(self, values: Array) -> Array:
        sums = [np.bincount(self.clusters, row, self.numbered) for row in values]
        return np.reshape(sums, (len(values), self.numbered))
