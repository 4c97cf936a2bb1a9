"""Yatchew's differencing estimator, and his test of a parametric curve."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from semipar.arrays import Array, chunks, row_norms
from semipar.covariance.equations import EstimatingEquations, Scores
from semipar.covariance.estimates import Test
from semipar.errors import IdentificationError, SemiparError
from semipar.estimators.fit import Fit, JointCoefficients
from semipar.estimators.plm import check_smoother, fit_plm
from semipar.penalty.rules import Penalty
from semipar.sample import Sample
from semipar.smoothers.difference import Difference, Neighbours
from semipar.smoothers.series import Spline
from semipar.solvers.least_squares import orthonormal_rows
from semipar.terms.layout import Layout

_ROWS_PER_ORDER, _REPLICATIONS = 4, 999


@dataclass(frozen=True, eq=False)
class DifferencedFit:
    """The default fit, with coefficients from differences."""

    outcome: Fit
    neighbours: Neighbours
    order: int
    #: The errors' variance, from the differences of the residuals.
    variance: float

    def specification_test(self, columns: Array) -> Test:
        """Whether some columns in the index leave residuals that are alike among neighbours."""
        sample = self.outcome.sample
        if not sample.covariance.can_resample:
            raise SemiparError("With two-way clusters, use smooth().test() in its place.")
        regressors = np.column_stack([sample.linear.matrix, columns]).T
        basis = orthonormal_rows(np.vstack([np.ones(sample.size), sample.centred(regressors)]))
        resid = sample.response - basis @ sample.response @ basis
        statistic = np.sqrt(self.order * sample.size) * (np.mean(resid**2) / self.variance - 1)
        if sample.covariance.kind == "nonrobust" and not self.neighbours.has_ties:
            return Test(float(statistic), float(special.ndtr(-statistic)), 1)

        def likeness(rows: Array) -> Array:
            rows = rows - rows @ basis.T @ basis
            return np.sum(rows * self.neighbours.sums(rows), axis=1) / row_norms(rows) ** 2

        # Unequal variances, clusters and ties all change that statistic's distribution.
        units, generator, draws = (
            sample.covariance.units(*sample.keys),
            np.random.default_rng(0),
            [],
        )
        for part in chunks(_REPLICATIONS, max(2**21 // sample.size, 1)):
            signs = generator.choice([-1.0, 1.0], (part.stop - part.start, units.max() + 1))
            draws.append(likeness(signs[:, units] * resid))
        beyond = np.sum(np.concatenate(draws) >= likeness(resid[None]) - 1e-12)
        return Test(float(statistic), float((1 + beyond) / (1 + _REPLICATIONS)), 1)


def fit_differenced(sample: Sample, smoother: Difference, penalty: Penalty) -> DifferencedFit:
    """Least squares on the differences between neighbours in the index."""
    check_smoother(sample, smoother)
    if penalty not in (None, "auto") or sample.weights is not None:
        raise SemiparError('Differencing takes no penalty and no weights. Use smoother="spline".')
    if smoother.order * _ROWS_PER_ORDER > sample.size:
        raise IdentificationError(
            f"An order of {smoother.order} needs {smoother.order * _ROWS_PER_ORDER} rows. Lower it."
        )
    fit = fit_plm(sample, Spline(), None)
    sample, (smooth,) = fit.sample, fit.sample.smooths.values()
    neighbours = Neighbours(smooth.index[:, 0], smoother.order)
    columns = sample.centred(sample.linear.matrix.T)
    columns /= (lengths := row_norms(columns)[:, None])
    gaps = neighbours.gaps(columns) if len(columns) else columns
    weights = np.linalg.solve(gaps @ columns.T, gaps) / lengths
    coef = weights @ sample.response
    rest = sample.centred(sample.response - sample.linear.matrix @ coef)
    variance = float(rest @ neighbours.gaps(rest[None])[0] / neighbours.counts.sum())
    basis = orthonormal_rows(np.vstack([np.ones(sample.size), gaps]))
    # Differences hide each row's own error, so the spline's residuals stand in.
    used, spread = sample.size - fit.df_resid - len(basis), np.full(sample.size, variance**0.5)
    scores = Scores.of_basis(basis, fit.resid, df_partialled=used, model_sd=spread)
    estimates = EstimatingEquations(
        coef, weights @ basis.T, (scores,), sample.covariance
    ).estimates()
    coefficients = JointCoefficients(
        estimates, sample.linear.positions, Layout({}, np.arange(len(coef)), False)
    )
    fit = replace(
        fit, coefficients=coefficients, smoother=f"{smoother.name}; for the curve, a {fit.smoother}"
    )
    return DifferencedFit(fit, neighbours, smoother.order, variance)
