"""Classical, robust and cluster-robust covariances: what each does to residuals."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from semipar.arrays import Array, group_sums, ratio, row_norms
from semipar.errors import IdentificationError, SemiparError
from semipar.inference.estimates import (
    Estimates,
    leverage_of,
)
from semipar.solvers.least_squares import matrix_root, weighted_gram

COV_TYPES = ("nonrobust", "HC0", "HC1", "HC2", "HC3")
#: A leverage this near to one means that the residual is zero by construction.
EXACT = 1e-8


@dataclass(frozen=True, eq=False)
class Covariance:
    """A kind of covariance, and the clusters of the rows."""

    kind: str
    clusters: Array | None = None

    def __post_init__(self) -> None:
        if self.clusters is not None and self.kind == "nonrobust":
            raise SemiparError(
                'cluster needs a robust covariance: leave cov_type out, or use "HC1".'
            )
        if self.clusters is not None and self.cluster_count < 2:
            raise IdentificationError(
                "All rows are in 1 cluster, and a cluster covariance compares clusters. "
                "Use a finer cluster variable, or none."
            )

    @cached_property
    def cluster_count(self) -> int:
        """The number of clusters that have rows."""
        return 0 if self.clusters is None else int(np.count_nonzero(np.bincount(self.clusters)))

    @property
    def power(self) -> float:
        """The power of 1 - leverage that divides a residual."""
        return {"HC2": 0.5, "HC3": 1.0}.get(self.kind, 0.0)

    def df(self, df_resid: float) -> float:
        """The degrees of freedom of t and F."""
        return df_resid if self.clusters is None else self.cluster_count - 1

    def reported(self, estimates: Estimates) -> Estimates:
        """Under HC2 each coefficient has its own degrees of freedom (Imbens and Kolesár)."""
        return estimates.with_own_df() if self.kind == "HC2" else estimates

    def correction(self, rows: int, df_resid: Array | float) -> Array | float:
        """The factor on scores that HC1 makes for the coefficients and clusters used up."""
        if self.kind != "HC1":
            return 1.0
        count = self.cluster_count or rows
        return np.sqrt(count / (count - 1) * (rows - 1) / df_resid)

    def residuals(
        self, basis: Array, resid: Array, absorbed: float = 0.0, leverage: Array | None = None
    ) -> tuple[Array, Array]:
        """Residuals scaled to stand for the errors, and the directions that they cannot show.

        ``basis`` has orthonormal rows; ``absorbed`` counts degrees of freedom used outside it.
        """
        count, rows = basis.shape
        resid, noise = self.inflated(resid, count, absorbed)
        if self.kind == "nonrobust":
            return np.full(rows, noise), np.empty((count, 0))
        leverage = leverage_of(basis) if leverage is None else leverage
        if self.clusters is not None:
            return _cluster_residuals(basis, resid, leverage, self.clusters, self.power)
        return self.levered(resid, leverage, noise), basis[:, leverage > 1 - EXACT]

    def inflated(self, resid: Array, count: Array | int, absorbed: float) -> tuple[Array, Array]:
        """Residuals of so many coefficients, with what is due to all rows alike; and the noise."""
        rows = resid.shape[-1]
        df_resid = rows - count - absorbed
        factor = self.correction(rows, df_resid) * ((rows - count) / df_resid) ** self.power
        return (resid.T * factor).T, (row_norms(resid) / np.sqrt(df_resid))[..., None]

    def levered(self, resid: Array, leverage: Array, noise: Array) -> Array:
        """Residuals with what is due to each row; the noise stands in for one fitted exactly."""
        scaled = resid / np.maximum(1 - leverage, EXACT) ** self.power
        return np.where(leverage > 1 - EXACT, noise, scaled)

    def unseen(self, basis: Array) -> Array:
        """The combinations of a basis that lie within one row of the data, or one cluster."""
        return replace(self, kind="HC0").residuals(basis, np.zeros(basis.shape[1]))[1]

    def scores(self, directions: Array, resid: Array) -> Array:
        """A root with a column for each row of the data, or for each cluster."""
        scores = directions * resid
        return scores if self.clusters is None else group_sums(scores, self.clusters)

    def root(self, directions: Array, resid: Array) -> Array:
        """A root with no more columns than rows."""
        if self.clusters is not None:
            scores = self.scores(directions, resid)
            return matrix_root(scores @ scores.T)
        return matrix_root(weighted_gram(directions, resid**2))


def _cluster_residuals(
    basis: Array, resid: Array, leverage: Array, clusters: Array, power: float
) -> tuple[Array, Array]:
    """Bell and McCaffrey's residuals: (I - H)^-power within each cluster."""
    traces = np.bincount(clusters, leverage)
    heavy = traces > 0.1
    # In a light cluster the binomial series converges fast, and all can be done at once.
    term = np.where(heavy[clusters], 0.0, resid)
    adjusted, unseen = resid.copy(), [np.empty((len(basis), 0))]
    for step in range(1, 12 if power else 0):
        if np.abs(term).max() <= 1e-10 * np.abs(resid).max():
            break
        term = reduce(np.add, (row * np.bincount(clusters, row * term)[clusters] for row in basis))
        term *= (power + step - 1) / step
        adjusted += term
    order, counts = np.argsort(clusters, kind="stable"), np.bincount(clusters)
    firsts = np.cumsum(counts) - counts
    wanted = heavy if power else traces > 1 - EXACT
    for size in np.unique(counts[wanted]):
        members = order[firsts[wanted & (counts == size), None] + np.arange(size)]
        left, spreads, right = _singular(basis.T[members])
        exact = spreads**2 > 1 - EXACT
        gain = np.where(exact, 0.0, np.maximum(1 - spreads**2, EXACT) ** -power - 1)
        along = np.einsum("gi,gik->gk", resid[members], left)
        adjusted[members] += np.einsum("gik,gk->gi", left, gain * along)
        unseen.append(right[exact].T)
    return adjusted, np.hstack(unseen)


def _singular(blocks: Array) -> tuple[Array, Array, Array]:
    """The singular value decomposition of each block; the small values need not be accurate."""
    if blocks.shape[1] <= blocks.shape[2]:
        return np.linalg.svd(blocks, full_matrices=False)
    values, right = np.linalg.eigh(blocks.transpose(0, 2, 1) @ blocks)
    spreads = np.sqrt(values * (values > 1e-14))
    return blocks @ ratio(right, spreads[:, None]), spreads, right.transpose(0, 2, 1)
