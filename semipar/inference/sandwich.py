"""The estimates of a regression, of two steps or of a likelihood, under a kind of covariance."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from semipar.arrays import Array, ratio, row_norms
from semipar.inference.covariance import EXACT, Covariance
from semipar.inference.estimates import (
    UNSEEN_SHARE,
    Estimates,
    Influence,
    leverage_of,
    satterthwaite_df,
)
from semipar.passes import sum_over_rows
from semipar.solvers.least_squares import Regression, matrix_root

#: Rows kept for degrees of freedom; rows of lower leverage add next to nothing.
_INFLUENTIAL_ROWS = 2000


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
    leverage = leverage_of(basis) if robust else None
    resid, unseen = covariance.residuals(basis, regression.resid, absorbed, leverage)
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
    if leverage is None:
        return Estimates(coef, root, df)
    if covariance.clusters is not None:
        return Estimates(coef, root, df, Influence(loading, basis, covariance.clusters, unseen))
    return Estimates(coef, root, df, _influence(regression, loading, leverage, resid))


def likelihood_estimates(
    coef: Array, root: Array, to_coef: Array, information: Array, unseen: Array, df: float
) -> Estimates:
    """Estimates whose robust root lacks the ``unseen`` directions, in which all scores are zero.

    The model's own variance stands in there, and serves an estimate that rests little on it.
    ``to_coef`` maps the coordinates of the information and of the directions to the coefficients.
    """
    if not unseen.size:
        return Estimates(coef, root, df)
    triangle = np.linalg.cholesky(information)
    loading, unseen = to_coef @ np.linalg.inv(triangle).T, np.linalg.qr(triangle.T @ unseen)[0]
    influence = Influence(loading, None, None, unseen, most_unseen=0.25)
    return Estimates(coef, np.hstack([root, loading @ unseen]), df, influence)


def last_coordinates(
    covariance: Covariance, shared: Array, stacks: Array, resid: Array, absorbed: float
) -> tuple[Array, Array]:
    """Roots and degrees of freedom of the last coordinate in each of many regressions.

    Each has an orthonormal basis of the shared rows and its own stack, which zeros may pad.
    """
    directions, real = stacks[:, -1], row_norms(stacks) > 0
    if covariance.clusters is not None:
        bases = (np.vstack([shared, stack[rows]]) for stack, rows in zip(stacks, real, strict=True))
        pairs = zip(bases, resid, strict=True)
        found = Estimates.stack([_clustered_last(covariance, *pair, absorbed) for pair in pairs])
        return found.root, np.asarray(found.df)
    used = len(shared) + real.sum(axis=1)
    df_resid = resid.shape[1] - used - absorbed
    resid, noise = covariance.inflated(resid, used, absorbed)
    if covariance.kind == "nonrobust":
        return directions * noise, df_resid
    leverage, shares = leverage_of(shared) + leverage_of(stacks), directions**2
    roots = directions * covariance.levered(resid, leverage, noise)
    roots[(shares * (leverage > 1 - EXACT)).sum(axis=1) > UNSEEN_SHARE] = np.nan
    own = covariance.kind == "HC2"
    return roots, satterthwaite_df(shares, leverage, used, df_resid) if own else df_resid


def _clustered_last(
    covariance: Covariance, basis: Array, resid: Array, absorbed: float
) -> Estimates:
    scaled, unseen = covariance.residuals(basis, resid, absorbed)
    influence = Influence(np.eye(1, len(basis), len(basis) - 1), basis, covariance.clusters, unseen)
    root, df = covariance.scores(basis[-1:], scaled), covariance.cluster_count - 1
    return covariance.reported(Estimates(np.zeros(1), root, df, influence))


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
    unseen = regression.basis_on(np.flatnonzero(leverage > 1 - EXACT))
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
    if not compress:
        return covariance.scores(scores, ones)
    root, influence = covariance.root(scores, ones), first.earlier.estimates.influence
    if influence is None:
        return root
    return np.hstack([root, np.pad(influence.loading @ influence.unseen, ((count, 0), (0, 0)))])
