"""Classical, heteroskedasticity-robust and cluster-robust covariances of least squares."""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Protocol

import numpy as np

from semipar.arrays import Array, group_sums, ratio, row_norms
from semipar.errors import IdentificationError, SemiparError
from semipar.inference.estimates import (
    UNSEEN_SHARE,
    Estimates,
    Influence,
    leverage_of,
    satterthwaite_df,
)
from semipar.passes import sum_over_rows
from semipar.solvers.least_squares import Regression, matrix_root, weighted_gram

COV_TYPES = ("nonrobust", "HC0", "HC1", "HC2", "HC3")
#: A leverage this near to one means that the residual is zero by construction.
_EXACT = 1e-8
#: Rows kept for degrees of freedom; rows of lower leverage add next to nothing.
_INFLUENTIAL_ROWS = 2000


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

    def residuals(self, basis: Array, resid: Array, absorbed: float = 0.0) -> tuple[Array, Array]:
        """Residuals scaled to stand for the errors, and the directions that they cannot show.

        ``basis`` has orthonormal rows; ``absorbed`` counts degrees of freedom used outside it.
        """
        count, rows = basis.shape
        resid, noise = self.inflated(resid, count, absorbed)
        if self.kind == "nonrobust":
            return np.full(rows, noise), np.empty((count, 0))
        leverage = leverage_of(basis)
        if self.clusters is not None:
            return _cluster_residuals(basis, resid, leverage, self.clusters, self.power)
        return self.levered(resid, leverage, noise), basis[:, leverage > 1 - _EXACT]

    def inflated(self, resid: Array, count: Array | int, absorbed: float) -> tuple[Array, Array]:
        """Residuals of so many coefficients, with what is due to all rows alike; and the noise."""
        rows = resid.shape[-1]
        df_resid = rows - count - absorbed
        factor = self.correction(rows, df_resid) * ((rows - count) / df_resid) ** self.power
        return (resid.T * factor).T, (row_norms(resid) / np.sqrt(df_resid))[..., None]

    def levered(self, resid: Array, leverage: Array, noise: Array) -> Array:
        """Residuals with what is due to each row; the noise stands in for one fitted exactly."""
        scaled = resid / np.maximum(1 - leverage, _EXACT) ** self.power
        return np.where(leverage > 1 - _EXACT, noise, scaled)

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
    wanted = heavy if power else traces > 1 - _EXACT
    for size in np.unique(counts[wanted]):
        members = order[firsts[wanted & (counts == size), None] + np.arange(size)]
        left, spreads, right = _singular(basis.T[members])
        exact = spreads**2 > 1 - _EXACT
        gain = np.where(exact, 0.0, np.maximum(1 - spreads**2, _EXACT) ** -power - 1)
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


class EarlierFit(Protocol):
    """An estimate that a later regression builds on."""

    @property
    def covariance(self) -> Covariance:
        """Its kind of covariance, and the clusters of its rows."""

    @property
    def estimates(self) -> Estimates:
        """Its coefficients."""

    @property
    def scores(self) -> Array:
        """Coefficients by rows: each row's influence."""


@dataclass(frozen=True, eq=False)
class FirstStep:
    """An earlier estimate, on more rows, that some of a regression's columns were made from."""

    earlier: EarlierFit
    #: Which of the earlier rows the regression uses.
    observed: Array
    #: Coefficients by the regression's rows: how its weighted fit moves with the earlier estimate.
    jacobian: Array


def regression_estimates(
    regression: Regression,
    covariance: Covariance,
    *,
    only: int | None = None,
    absorbed: float = 0.0,
    first_step: FirstStep | None = None,
    noise: Array | None = None,
) -> Estimates:
    """A regression's coefficients, followed by those of its first step if it has one.

    With ``only``, one coefficient, whose root can be stacked with those of other regressions.
    ``noise`` replaces the residuals by errors' standard deviations that a model gives.
    """
    loading, coef = regression.to_coef, regression.coef
    robust, df = covariance.kind != "nonrobust", covariance.df(regression.df_resid - absorbed)
    if not robust and only is None and first_step is None:
        return Estimates(coef, loading * np.sqrt(regression.residual_squares / df), df)
    if covariance.clusters is None and only is None and first_step is None:
        return _in_one_pass(regression, covariance, absorbed)
    basis = regression.basis
    resid, unseen = covariance.residuals(basis, regression.resid, absorbed)
    directions, mixer = basis, loading
    if only is not None:
        loading, coef = loading[[only]], coef[[only]]
        directions, mixer = loading @ basis, np.ones((1, 1))
    if first_step is not None:
        spread = resid if noise is None else noise
        both = _two_step_root(directions, spread, first_step, compress=only is None)
        own, earlier = np.split(both, [len(directions)])
        root = mixer @ (own - directions @ first_step.jacobian.T @ earlier)
        if only is None:
            root = np.vstack([root, earlier])
            coef = np.append(coef, first_step.earlier.estimates.coef)
            loading = np.vstack([loading, np.zeros((len(earlier), len(basis)))])
    elif only is not None:
        root = covariance.scores(directions, resid)
    else:
        root = mixer @ covariance.root(basis, resid)
    if not robust:
        return Estimates(coef, root, df)
    if covariance.clusters is not None:
        return Estimates(coef, root, df, Influence(loading, basis, covariance.clusters, unseen))
    return Estimates(coef, root, df, _influence(regression, loading, leverage_of(basis), resid))


def last_coordinates(
    covariance: Covariance, shared: Array, stacks: Array, resid: Array, absorbed: float
) -> tuple[Array, Array]:
    """Roots and degrees of freedom of the last coordinate in each of many regressions.

    Each has an orthonormal basis of the shared rows and its own stack, which zeros may pad.
    """
    directions, real = stacks[:, -1], row_norms(stacks) > 0
    if covariance.clusters is not None:
        parts = []
        for stack, rows, errors in zip(stacks, real, resid, strict=True):
            basis = np.vstack([shared, stack[rows]])
            scaled, unseen = covariance.residuals(basis, errors, absorbed)
            last = np.eye(1, len(basis), len(basis) - 1)
            influence = Influence(last, basis, covariance.clusters, unseen)
            root, df = covariance.scores(stack[-1:], scaled), covariance.cluster_count - 1
            parts.append(covariance.reported(Estimates(np.zeros(1), root, df, influence)))
        found = Estimates.stack(parts)
        return found.root, np.asarray(found.df)
    used = len(shared) + real.sum(axis=1)
    df_resid = resid.shape[1] - used - absorbed
    resid, noise = covariance.inflated(resid, used, absorbed)
    if covariance.kind == "nonrobust":
        return directions * noise, df_resid
    leverage, shares = leverage_of(shared) + leverage_of(stacks), directions**2
    roots = directions * covariance.levered(resid, leverage, noise)
    roots[(shares * (leverage > 1 - _EXACT)).sum(axis=1) > UNSEEN_SHARE] = np.nan
    own = covariance.kind == "HC2"
    return roots, satterthwaite_df(shares, leverage, used, df_resid) if own else df_resid


def _in_one_pass(regression: Regression, covariance: Covariance, absorbed: float) -> Estimates:
    """The robust covariance of independent rows, which never needs the whole basis at once."""
    loading = regression.to_coef
    resid, noise = covariance.inflated(regression.resid, len(loading), absorbed)
    leverage = np.empty(len(resid))

    def meat(part: slice) -> Array:
        basis = regression.basis_on(part)
        leverage[part] = leverage_of(basis)
        resid[part] = covariance.levered(resid[part], leverage[part], noise)
        scores = basis * resid[part]
        return scores @ scores.T

    root = loading @ matrix_root(sum_over_rows(meat, len(resid), len(loading)))
    influence = _influence(regression, loading, leverage, resid)
    return Estimates(regression.coef, root, regression.df_resid - absorbed, influence)


def _influence(regression: Regression, loading: Array, leverage: Array, resid: Array) -> Influence:
    """The influence of independent rows."""
    rows: Array | slice = slice(None)
    if len(resid) > _INFLUENTIAL_ROWS:
        rows = np.argpartition(leverage, -_INFLUENTIAL_ROWS)[-_INFLUENTIAL_ROWS:]
    unseen = regression.basis_on(np.flatnonzero(leverage > 1 - _EXACT))
    squares = resid * resid
    skewness = float(ratio(np.mean(squares * resid), squares.mean() ** 1.5))
    return Influence(loading, regression.basis_on(rows), None, unseen, skewness)


def _two_step_root(directions: Array, resid: Array, first: FirstStep, compress: bool) -> Array:
    """The joint root of a regression's own error and of its first step's (Newey 2009)."""
    covariance, count = first.earlier.covariance, len(directions)
    if covariance.kind == "nonrobust":
        own = covariance.root(directions, resid) if compress else directions * resid
        earlier = first.earlier.estimates.root if compress else first.earlier.scores
        root = np.zeros((count + len(earlier), own.shape[1] + earlier.shape[1]))
        root[:count, : own.shape[1]], root[count:, own.shape[1] :] = own, earlier
        return root
    scores = np.zeros((count + len(first.earlier.scores), first.earlier.scores.shape[1]))
    scores[:count, first.observed], scores[count:] = directions * resid, first.earlier.scores
    ones = np.ones(scores.shape[1])
    return covariance.root(scores, ones) if compress else covariance.scores(scores, ones)
