"""How strong instruments are, and the test of a slope that holds however weak they are."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from semipar.arrays import Array, row_norms
from semipar.covariance import Covariance
from semipar.covariance.equations import Scores
from semipar.covariance.estimates import Estimates, Test, hotelling
from semipar.solvers.two_stage import TwoStage

#: Instruments are strong if, at this level, the bias is under this share of its worst case.
_LEVEL, _BIAS = 0.05, 0.1
#: The residuals must show the noise in all but this share of the instruments.
_MOST_BLIND = 0.25


class Strength(NamedTuple):
    """A first stage's effective F, and what it must pass (Montiel Olea and Pflueger 2013)."""

    effective_f: float
    critical_value: float
    #: The usual test that the instruments' coefficients are zero.
    test: Test

    @property
    def is_weak(self) -> bool:
        """Whether the usual intervals cannot be trusted."""
        return not self.effective_f >= self.critical_value


@dataclass(frozen=True, eq=False)
class ReducedForm:
    """The coordinates of some variables on the orthonormal excluded instruments."""

    #: Variables by instruments, and a root of their joint covariance.
    coordinates: Array
    root: Array
    #: Their Wald statistic is referred to F after this factor on them; ``None`` if it cannot be.
    scaling: Array | None
    df: float
    #: Whether the residuals cannot show that covariance, as for instruments that mark the clusters.
    is_blind: bool = False

    @classmethod
    def of(
        cls, fit: TwoStage, variables: Array, covariance: Covariance, is_blind: bool
    ) -> ReducedForm:
        """For combinations, in rows, of the endogenous columns and the outcome."""
        scores, which = Scores.of_regression(fit.reduced, covariance), fit.excluded_scores
        short, count = variables @ fit.unexplained, len(fit.explained)
        each = [
            replace(scores, resid=fit.reduced.vector(weights), squares=own @ own)
            for weights, own in zip(variables, short, strict=True)
        ]
        root, hat, blind_share = covariance.joint(each, short @ short.T, which)
        scaling, df = np.eye(count), covariance.df(scores.df_resid)
        coordinates = variables @ fit.explained.T
        if is_blind or blind_share > _MOST_BLIND:
            return cls(coordinates, root, None, df, True)
        if hat:
            if (found := hotelling(hat, np.eye(scores.count)[which], exact=False)) is None:
                return cls(coordinates, root, None, df)
            scaling, df = found[0], min(found[1], df)
        return cls(coordinates, root, scaling if count <= df or hat else None, df)

    def strength(self, own: int, others: list[int]) -> Strength:
        """Of one variable, in what the others' first stages leave (Sanderson and Windmeijer)."""
        if self.is_blind:
            return Strength(np.nan, np.nan, Test.unavailable(self.coordinates.shape[1]))
        weights = np.eye(len(self.root))[own]
        given = self.coordinates[others].T
        weights[others] = -np.linalg.lstsq(given, self.coordinates[own], rcond=None)[0]
        left = np.linalg.qr(given, mode="complete")[0][:, len(others) :].T
        signal, root = (
            left @ (weights @ self.coordinates),
            left @ np.tensordot(weights, self.root, 1),
        )
        variances = np.linalg.eigvalsh(root @ root.T)
        if variances.sum() <= 1e-14 * (signal @ signal):
            return Strength(np.inf, 0.0, Test(np.inf, 0.0, len(signal), self.df))
        shares, worst = variances / variances.sum(), 1 / _BIAS
        count = (1 + 2 * worst) / (shares @ shares + 2 * worst * shares[-1])
        critical = special.chndtrix(1 - _LEVEL, count, worst * count) / count
        test = self.test(np.eye(len(self.root))[own])
        return Strength(float(signal @ signal / variances.sum()), float(critical), test)

    def test(self, weights: Array) -> Test:
        """That the instruments do not predict a combination of the variables."""
        if self.scaling is None:
            return Test.unavailable(self.coordinates.shape[1])
        coef = self.scaling @ (weights @ self.coordinates)
        return Estimates(coef, np.tensordot(weights, self.root, 1), self.df).wald()


@dataclass(frozen=True, eq=False)
class AndersonRubin:
    """The test that, at some slope, the instruments do not predict the residuals.

    The reduced form is that of the endogenous column, and then of the residuals at ``estimate``.
    """

    form: ReducedForm
    estimate: float

    def test(self, slope: float) -> Test:
        """Of one slope."""
        return self.form.test(np.array([self.estimate - slope, 1.0]))

    @cached_property
    def is_known(self) -> bool:
        """Whether the rows or clusters are enough for the test."""
        return not np.isnan(self.test(self.estimate).pvalue)

    def confidence_set(self, alpha: float) -> list[tuple[float, float]]:
        """The slopes that are not rejected, as intervals.

        At an end, the critical value times the covariance, less the coordinates' outer product, is
        singular. That is a quadratic eigenvalue problem, so no grid can miss a piece.
        """
        form, count = self.form, self.form.coordinates.shape[1]
        if form.scaling is None or not self.is_known:
            return [(-np.inf, np.inf)]
        critical = count * special.fdtri(count, form.df, 1 - alpha)
        roots, means = form.root / self._sizes[:, None, None], form.coordinates @ form.scaling.T
        means = means / self._sizes[:, None]
        products = critical * np.einsum("aik,bjk->abij", roots, roots, optimize=count > 10)
        (square, cross), (_, level) = products - np.einsum("ai,bj->abij", means, means)
        zero, one = np.zeros((count, count)), np.eye(count)
        pencil = (
            np.block([[zero, one], [-level, cross + cross.T]]),
            np.block([[one, zero], [zero, square]]),
        )
        steps = linalg.eigvals(*pencil)
        steps = steps[np.isfinite(steps) & (np.abs(steps.imag) <= 1e-8 * np.abs(steps))].real
        unit = self._sizes[1] / self._sizes[0]
        ends = self.estimate + unit * np.unique(steps)
        reach = unit + np.abs(ends - self.estimate).max(initial=0) * 2
        probes = np.r_[self.estimate - reach, (ends[1:] + ends[:-1]) / 2, self.estimate + reach]
        found: list[tuple[float, float]] = []
        for probe, (lower, upper) in zip(probes, pairwise([-np.inf, *ends, np.inf]), strict=False):
            if not self.test(probe).pvalue < alpha:
                lower = found.pop()[0] if found and found[-1][1] == lower else lower
                found.append((float(lower), float(upper)))
        return found

    @cached_property
    def _sizes(self) -> Array:
        return np.hypot(
            row_norms(self.form.coordinates), np.linalg.norm(self.form.root, axis=(1, 2))
        )
