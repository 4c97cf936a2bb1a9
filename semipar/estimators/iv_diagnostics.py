"""What the data say about instruments: strength, agreement, and whether they were needed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from semipar.arrays import ALL_ROWS, Array, row_norms
from semipar.covariance import Covariance
from semipar.covariance.equations import EstimatingEquations, Scores
from semipar.covariance.estimates import Test
from semipar.inference.weak_instruments import Strength
from semipar.solvers.least_squares import COLLINEAR, orthonormal_stack
from semipar.solvers.two_stage import TwoStage


@dataclass(frozen=True)
class IVDiagnostics:
    """The diagnostics of a model with instruments, under its own covariance.

    Attributes
    ----------
    strength : dict
        For each endogenous term: ``effective_f``, the ``critical_value`` that it must pass,
        ``is_weak``, and the usual first-stage ``test``. With several terms, the effective F is for
        what the others' first stages leave; for a curve, it is for the curve's variable.
    overidentification_test : Test or None
        That all instruments give the same estimate: Hansen's J, or Sargan's under classical errors.
        ``None`` if there is no instrument to spare.
    endogeneity_test : Test
        That least squares would have been right: the regression form of Wu and Hausman's test.
    """

    strength: Mapping[str, Strength]
    overidentification_test: Test | None
    endogeneity_test: Test

    @property
    def effective_f(self) -> float:
        """The least of the effective Fs."""
        return min(own.effective_f for own in self.strength.values())

    @property
    def is_weak(self) -> bool:
        """Whether the instruments are weak for some term."""
        return any(own.is_weak for own in self.strength.values())


def overidentification(fit: TwoStage, covariance: Covariance) -> Test | None:
    """The least GMM criterion, weighted by the fit's own residuals."""
    instruments, spare = len(fit.explained), len(fit.explained) - len(fit.slopes)
    if not spare:
        return None
    # Fixed effects shrink the rows' residuals, but not the sums over clusters that hold them.
    rows = fit.size - fit.df_absorbed * covariance.independent
    if covariance.kind == "nonrobust":
        root = np.eye(instruments) * np.sqrt(fit.residual_squares / rows)
    else:
        root = covariance.root(fit.reduced.basis[fit.excluded], fit.resid) * np.sqrt(
            fit.size / rows
        )
    if root.shape[1] < instruments or covariance.df(np.inf) < instruments:
        return Test.unavailable(spare)
    standard = np.linalg.solve(root, fit.explained)
    return Test.of_wald(np.linalg.qr(standard)[1][-1, -1] ** 2, spare)


def endogeneity(fit: TwoStage, covariance: Covariance) -> Test:
    """Whether the first stages' residuals have the same slopes as their fits."""
    count, scores = len(fit.slopes), Scores.of_regression(fit, covariance)
    errors, fits = fit.unexplained[:count], fit.explained[:, :count]
    lengths = np.hypot(row_norms(errors), row_norms(fits.T))
    added = orthonormal_stack(errors[None].copy(), lengths[None])[0]
    if not len(added := added[added.any(axis=1)]):
        return Test.unavailable(0)
    along, loadings = added @ fit.unexplained[-1], added @ errors.T
    slopes = np.linalg.lstsq(fits / lengths, fit.explained[:, -1], rcond=None)[0] / lengths
    # The same combinations of the residuals themselves, and what all the regressors leave.
    mixes = np.pad(
        np.linalg.lstsq(errors.T / lengths, added.T, rcond=COLLINEAR / 10)[0].T / lengths,
        ((0, 0), (0, 1)),
    )
    left, on_basis = np.eye(count + 1)[-1] - along @ mixes, np.zeros(fit.excluded.stop)
    on_basis[fit.excluded] = fit.explained[:, -1] - fits @ slopes
    squares = on_basis @ on_basis + row_norms(left @ fit.unexplained) ** 2
    bread = np.hstack([np.zeros((len(added), scores.count)), np.eye(len(added))])
    start = fit.excluded_scores.start
    bread[:, start : start + count] = -loadings @ fit.to_slopes
    scores = replace(
        scores,
        basis_on=partial(_stacked, scores, [*map(fit.reduced.vector, mixes)]),
        resid=fit.reduced.vector(left, on_basis),
        count=scores.count + len(added),
        squares=squares,
        sparse_basis=None,
    )
    found = EstimatingEquations(along - loadings @ slopes, bread, (scores,), covariance).estimates()
    return found.test(exact=False) if covariance.kind == "HC2" else found.wald()


def _stacked(scores: Scores, added: list[Array], rows: slice | Array = ALL_ROWS) -> Array:
    return np.vstack([scores.basis_on(rows), *(each[rows] for each in added)])
