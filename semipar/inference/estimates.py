"""Estimates with their joint uncertainty, and Wald tests on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from semipar.arrays import Array, chunks, group_sums, ratio, row_norms
from semipar.passes import for_each_part
from semipar.solvers.least_squares import matrix_root

#: An estimate has no robust standard error if more than this share of its variance comes from
#: rows or clusters that the model fits exactly.
UNSEEN_SHARE = 0.01
#: For the points of a curve or a prediction, further clusters of less leverage count as equal.
_MOST_CLUSTERS = 1000
#: So many combinations meet the influential rows at once.
_AT_ONCE = 128


@dataclass(frozen=True)
class Test:
    """The outcome of a hypothesis test.

    Attributes
    ----------
    statistic : float
        An F statistic, or a chi-squared one where ``df_denom`` is infinite.
    pvalue : float
        NaN where the data cannot give the test, as with fewer clusters than restrictions.
    df_num, df_denom : float
    """

    statistic: float
    pvalue: float
    df_num: float
    df_denom: float = np.inf

    __test__ = False

    @classmethod
    def of_wald(cls, wald: float, count: int, df: float = np.inf) -> "Test":
        """Refer a Wald statistic to the F distribution, or without ``df`` to the chi-squared."""
        if np.isinf(df):
            return cls(float(wald), float(special.chdtrc(count, wald)), count)
        return cls(float(wald / count), float(special.fdtrc(count, df, wald / count)), count, df)


@dataclass(frozen=True, eq=False)
class Influence:
    """How estimates depend on the rows, which says how noisy a robust variance is."""

    #: Estimates by orthonormal directions.
    loading: Array
    #: The directions on the rows of highest leverage; on all rows if there are clusters. ``None``
    #: for a likelihood, whose tests are asymptotic.
    directions: Array | None
    clusters: Array | None
    #: Unit combinations of the directions whose residuals are zero whatever the errors were.
    unseen: Array
    #: That of the residuals.
    skewness: float = 0.0
    #: An estimate with more of its variance in the unseen directions has no standard error.
    most_unseen: float = UNSEEN_SHARE

    @property
    def joint_shares(self) -> Array:
        """Each row's leverage on the estimates as a whole."""
        return leverage_of(np.linalg.qr(self.loading.T)[0].T @ self.directions)

    @cached_property
    def condensed(self) -> tuple[Array, Array]:
        """Directions and clusters: only the most influential, in no more rows than needed."""
        assert self.clusters is not None and self.directions is not None
        order, counts = np.argsort(self.clusters), np.bincount(self.clusters)
        ends, kept = np.cumsum(counts), np.arange(len(counts))
        if len(kept) > _MOST_CLUSTERS:
            kept = np.argsort(np.bincount(self.clusters, self.joint_shares))[-_MOST_CLUSTERS:]
        blocks = (self.directions.take(order[ends[at] - counts[at] : ends[at]], 1) for at in kept)
        roots = [matrix_root(b @ b.T) if b.shape[1] > len(b) else b for b in blocks]
        clusters = np.repeat(np.arange(len(roots)), [root.shape[1] for root in roots])
        return np.hstack(roots), clusters


@dataclass(frozen=True, eq=False)
class Estimates:
    """Coefficients whose covariance is ``root @ root.T``."""

    coef: Array
    root: Array
    #: Degrees of freedom of t and F, for all or for each; infinite for the normal.
    df: Array | float
    influence: Influence | None = None

    @classmethod
    def stack(cls, parts: Sequence["Estimates"]) -> "Estimates":
        """Join estimates whose roots have a column for each row of the data."""
        return cls(
            np.concatenate([part.coef for part in parts]),
            np.concatenate([part.known_root for part in parts]),
            np.concatenate([np.broadcast_to(part.df, len(part.coef)) for part in parts]),
        )

    @cached_property
    def known_root(self) -> Array:
        """The root, with NaN for estimates whose variance the residuals cannot show."""
        if self.influence is None or not self.influence.unseen.size:
            return self.root
        loading = self.influence.loading
        share = ratio(row_norms(loading @ self.influence.unseen), row_norms(loading)) ** 2
        return np.where(share[:, None] > self.influence.most_unseen, np.nan, self.root)

    @cached_property
    def se(self) -> Array:
        """Standard errors."""
        return row_norms(self.known_root)

    @property
    def tvalues(self) -> Array:
        """The estimates over their standard errors."""
        return self.coef / np.where(self.se > 0, self.se, np.nan)

    @property
    def pvalues(self) -> Array:
        """Two-sided p-values of the hypotheses that each is zero."""
        size = -np.abs(self.tvalues)
        return 2 * np.where(np.isinf(self.df), special.ndtr(size), special.stdtr(self.df, size))

    def interval(self, alpha: float) -> tuple[Array, Array]:
        """The ends of each confidence interval."""
        half = critical_value(alpha, self.df) * self.se
        return self.coef - half, self.coef + half

    def take(self, positions: Array | slice) -> "Estimates":
        """Some of the estimates."""
        df = self.df[positions] if isinstance(self.df, np.ndarray) else self.df
        influence = self.influence and replace(
            self.influence, loading=self.influence.loading[positions]
        )
        return Estimates(self.coef[positions], self.root[positions], df, influence)

    def combine(self, weights: Array) -> "Estimates":
        """Linear combinations, one for each row of weights."""
        influence = self.influence and replace(
            self.influence, loading=weights @ self.influence.loading
        )
        return Estimates(
            weights @ self.coef, weights @ self.root, float(np.min(self.df)), influence
        )

    def errors_at(self, weights: Callable[[slice], Array], count: int) -> tuple[Array, Array]:
        """Standard errors and own degrees of freedom of many combinations, made a part at a time.

        A combination may leave out the last estimates.
        """
        se, df = np.empty((2, count))
        condensed = self
        if self.influence and self.influence.clusters is not None:
            directions, clusters = self.influence.condensed
            influence = replace(self.influence, directions=directions, clusters=clusters)
            condensed = replace(self, influence=influence)

        def fill(part: slice) -> None:
            rows = weights(part)
            used = condensed.take(slice(rows.shape[1]))
            for some in chunks(len(rows), _AT_ONCE):
                found = used.combine(rows[some]).with_own_df()
                se[part][some], df[part][some] = found.se, found.df

        if count:
            for_each_part(fill, count, max(len(self.coef), _AT_ONCE))
        return se, df

    def with_pooled_noise(self) -> "Estimates":
        """Let the average error variance stand in for that of a row which is fitted exactly."""
        if self.influence is None or self.influence.clusters is not None:
            return self
        return replace(self, influence=replace(self.influence, unseen=self.influence.unseen[:, :0]))

    def with_own_df(self) -> "Estimates":
        """Give each estimate Satterthwaite's degrees of freedom: few, if it rests on few rows."""
        if self.influence is None or self.influence.directions is None:
            return self
        loading = ratio(self.influence.loading, row_norms(self.influence.loading)[:, None])
        shares = (loading @ self.influence.directions) ** 2
        if self.influence.clusters is not None:
            shares = group_sums(shares, self.influence.clusters)
            # Clusters that were condensed away share the rest equally.
            rest = row_norms(loading) - shares.sum(axis=1)
            spread = row_norms(shares) ** 2 + rest**2 / np.maximum(self.df + 1 - shares.shape[1], 1)
            df = ratio(np.ones(len(spread)), spread)
            return replace(self, df=np.clip(df - 1, 1, self.df))
        directions = self.influence.directions
        df = satterthwaite_df(shares, leverage_of(directions), len(directions), self.df)
        return replace(self, df=df)

    def wald(self, null: Array | float = 0.0) -> Test:
        """The usual test that all estimates equal the null."""
        return Test.of_wald(*self._wald(self.known_root, null), float(np.min(self.df)))

    def small_sample_wald(self) -> Test:
        """The test that all are zero, allowing for the noise in a robust covariance.

        The covariance is treated as a Wishart matrix with the same total variance, which gives
        Hotelling's distribution (Tipton and Pustejovsky).
        """
        if self.influence is None or self.influence.directions is None:
            return self.wald()
        clusters = self.influence.clusters
        wald, count = self._wald(self.known_root, 0.0)
        shares = self.influence.joint_shares
        ranks = np.ones(len(shares))
        if clusters is not None:
            shares, ranks = group_sums(shares, clusters), np.bincount(clusters).clip(1, count)
        spread = shares**2 @ (1 + 1 / ranks) / (count * (count + 1))
        used = 0 if clusters is not None else len(self.influence.directions)
        df = float(_reduced_df(spread, used, self.df))
        if df <= count - 0.5:
            return Test(np.nan, np.nan, count, np.nan)
        return Test.of_wald(wald * (df - count + 1) / df, count, df - count + 1)

    def _wald(self, root: Array, null: Array | float) -> tuple[float, int]:
        count, scale = len(self.coef), row_norms(root)
        if not (scale > 0).all() or count > root.shape[1]:
            return np.nan, count
        directions, spreads, _ = np.linalg.svd(root / scale[:, None], full_matrices=False)
        if spreads[-1] < 1e-7 * spreads[0]:
            return np.nan, count
        return float(np.sum((((self.coef - null) / scale) @ directions / spreads) ** 2)), count


def leverage_of(basis: Array) -> Array:
    """Each row's leverage under an orthonormal basis, or under each of several."""
    return np.einsum("...ij,...ij->...j", basis, basis)


def satterthwaite_df(shares: Array, leverage: Array, used: Array | int, df: Array | float) -> Array:
    """The degrees of freedom of estimates, from each independent row's share in their variance."""
    # A few rows that share a coefficient lose one of their degrees of freedom to it.
    heavy = leverage > np.maximum(0.1, 2 * leverage.mean(axis=-1, keepdims=True))
    inflation = 1 / (1 - np.minimum(leverage, 0.5) * heavy)
    spread = ((shares**2)[..., None, :] @ inflation[..., None])[..., 0, 0]
    return np.maximum(_reduced_df(spread, used, df), 1)


def _reduced_df(spread: Array, used: Array | int, df: Array | float) -> Array:
    # Residuals are correlated too, which matters once the coefficients used are many.
    return 1 / np.maximum(spread + 1 / df - 1 / (df + used), 1 / df)


def critical_value(alpha: float, df: Array | float) -> Array:
    """The two-sided critical value of t, or of the normal for infinite ``df``."""
    return -np.where(np.isinf(df), special.ndtri(alpha / 2), special.stdtrit(df, alpha / 2))
