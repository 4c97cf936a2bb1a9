"""Clusters in two dimensions (Cameron, Gelbach and Miller 2011)."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from semipar.arrays import Array, Block, numbered, ratio, row_norms
from semipar.covariance.clustered import Clustered
from semipar.covariance.equations import EstimatingEquations, Scores
from semipar.covariance.estimates import Estimates
from semipar.covariance.robust import Adjusted, Robust
from semipar.distribution import Distribution
from semipar.effects import Effect
from semipar.solvers.least_squares import matrix_root, orthonormal_rows


@dataclass(frozen=True, eq=False)
class TwoWay(Clustered):
    """Two one-way covariances, less that of their intersections.

    Its own clusters are the fewer, which set the degrees of freedom.
    """

    other: Clustered = field(kw_only=True)

    can_resample = False

    @classmethod
    def of(cls, first: Clustered, second: Clustered) -> Clustered:
        """The covariance of both; that of the coarser, if the other's clusters lie within it."""
        few, many = sorted((first, second), key=lambda each: (each.count, each.name))
        if few.contains(many.clusters, many.numbered):
            return replace(few, name=f"{few.name}, in which {many.name} is nested")
        return cls(few.kind, few.clusters, few.name, other=many)

    @property
    def label(self) -> str:
        """Its short name."""
        return f"{self.kind}, two-way"

    def describe(self) -> str:
        """What the summary calls it."""
        return (
            f"clustered by {self.other.name} and {self.name} ({self.kind}); "
            f"{self.other.count:,} and {self.count:,} clusters, {self._reference}"
        )

    def on(self, rows: slice | Array) -> TwoWay:
        """The covariance for some of the rows."""
        if isinstance(rows, slice):
            return self
        return replace(self, clusters=self.clusters[rows], other=self.other.on(rows))

    def nests(self, effect: Effect) -> bool:
        """Whether an effect's levels lie within the clusters of either kind."""
        return any(way.nests(effect) for way in self._ways[:2])

    def effective_rows(self, values: Array, distribution: Distribution) -> float:
        """The fewer that either kind of cluster leaves."""
        return min(way.effective_rows(values, distribution) for way in self._ways[:2])

    def affords(self, matrix: Array) -> bool:
        """Whether both kinds of cluster do."""
        return all(way.affords(matrix) for way in self._ways[:2])

    def inflation(self, column: Array, resid: Array) -> float:
        """The larger of the two ways'."""
        return max(way.inflation(column, resid) for way in self._ways[:2])

    def score_squares(self, columns: Array, squares: Array, resid: Array) -> Array:
        """The larger of the two ways'."""
        return np.maximum(*(way.score_squares(columns, squares, resid) for way in self._ways[:2]))

    def root(self, weights: Block, errors: Array) -> Array:
        """A root of the covariance of weighted sums of errors, one for each row of weights."""
        return self._combined([way.root(weights, errors) for way in self._ways])

    def separate(self, equations: EstimatingEquations, position: int) -> Estimates:
        """One coefficient with its own error, and correlations as if the two ways added up."""
        one = equations.only(position)
        few, many = (way.separate(one, 0) for way in self._ways[:2])
        root, own = np.hstack([few.root, many.root]), self.estimates(one)
        return replace(few, root=root * ratio(own.se, row_norms(root))[:, None])

    @cached_property
    def _ways(self) -> tuple[Robust, Robust, Robust]:
        cells, keys = numbered(self.other.clusters * self.numbered + self.clusters)
        both = Robust(self.kind) if len(keys) == len(cells) else Clustered(self.kind, cells)
        return Clustered(self.kind, self.clusters, self.name, self.numbered), self.other, both

    def _meat_root(self, scores: Sequence[Scores]) -> tuple[Array, list[Adjusted]]:
        roots, (few, many, _) = zip(*(way._meat_root(scores) for way in self._ways), strict=True)
        adjusted, starts = [], np.cumsum([0, *(each.count for each in scores)])
        for each, own, other, stop in zip(scores, few, many, starts[1:], strict=True):
            start = stop - each.count
            exact = orthonormal_rows(np.hstack([own.exact_fits, other.exact_fits]).T).T
            adjusted.append(Adjusted(exact, own.hat, own.approximate or other.approximate))
            # Dummies can have negative variances, whose repair must not disturb the others.
            exact = exact[:, row_norms(exact[: each.count - each.joined].T) ** 2 > 0.5]
            for root in roots:
                root[start:stop] -= exact @ (exact.T @ root[start:stop])
                root[stop - each.joined : stop] = 0.0
        return self._combined(roots), adjusted

    def _combined(self, roots: Sequence[Array]) -> Array:
        """A root of the sum less the intersections, in which no variance is negative.

        It is mended along the directions that diagonalise both parts, so no choice of basis or
        units matters. There the mean of the one-way variances stands in.
        """
        total = matrix_root(np.sum([root @ root.T for root in roots], axis=0))
        scale = row_norms(total)[:, None]
        shared = np.linalg.lstsq(ratio(total, scale), ratio(roots[2], scale), rcond=1e-7)[0]
        shares, directions = np.linalg.eigh(shared @ shared.T)
        usual, one_way = 1 - 2 * shares, (1 - shares).clip(0) / 2
        variances = np.where(usual > (one_way if self.power else 0), usual, one_way)
        return total @ directions * np.sqrt(variances)
