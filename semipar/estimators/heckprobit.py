"""A probit for an outcome that is seen only in selected rows, by maximum likelihood."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from semipar.arrays import Array, slices
from semipar.covariance.equations import FIRST_STEP
from semipar.errors import DataError, IdentificationError, shown
from semipar.estimators import separation
from semipar.estimators.family_start import first_fit
from semipar.estimators.fit import Fit
from semipar.estimators.heckman import HeckmanFit, NormalError
from semipar.estimators.heckman_ml import STARTS, Maximum, estimates_at, interior
from semipar.estimators.perfect_prediction import CERTAIN_INDEX
from semipar.estimators.probit import IndexStep, Probit
from semipar.estimators.screening import full_regression, screen
from semipar.estimators.selection import excluded_in
from semipar.families import PROBIT
from semipar.inference.series_model import SeriesModel
from semipar.sample import Sample, SelectedSample
from semipar.smoothers.series import Spline
from semipar.solvers.bivariate import both_chance, derivatives
from semipar.solvers.heckman import ATANH_RHO, search
from semipar.solvers.newton import Ascent, glm_objective
from semipar.terms.layout import Inputs
from semipar.terms.smooth import SELECTION_BIAS

#: A chance given a side that is less likely than this would be mostly rounding.
_LEAST_GIVEN = 1e-10
#: The likelihood flattens on its way to a bound of rho: beyond this, with this error of atanh rho.
_NEAR_BOUND, _FLAT = 0.99, 5.0


@dataclass(frozen=True, eq=False, kw_only=True)
class HeckprobitFit(HeckmanFit):
    """A selection model whose predictions are probabilities."""

    def gradient(self, kind: str, inputs: Inputs) -> Array:
        """How each prediction moves with the coefficients of ``uncertainty(kind)``."""
        if kind == "probability":
            return super().gradient(kind, inputs)
        rows, inputs = self.with_index(inputs)
        by_selection, by_index, by_rho = self._chance(kind, inputs)[1][:, :, None]
        return np.hstack([self.outcome.layout.rows(inputs) * by_index, rows * by_selection, by_rho])

    def _expected(self, kind: str, inputs: Inputs) -> Array:
        return self._chance(kind, inputs)[0]

    def _chance(self, kind: str, inputs: Inputs) -> tuple[Array, Array]:
        """That of the event, and its slopes in both indexes and rho."""
        index = self.outcome.predictor(inputs)
        if kind == "unconditional":
            return PROBIT.mean(index), np.array([0 * index, PROBIT.mean_slope(index), 0 * index])
        sign = 1 if kind == "conditional" else -1
        selection = sign * inputs.indexes[SELECTION_BIAS][:, 0]
        both, slopes = both_chance(selection, index, sign * self.errors[0].rho)
        given = PROBIT.mean(selection)
        given = np.where(given > _LEAST_GIVEN, given, np.nan)
        slopes[0] -= both / given * PROBIT.mean_slope(selection)
        return np.minimum(both / given, 1.0), slopes / given * [[sign], [1], [sign]]


class _Problem:
    """The likelihood of both equations' coordinates on orthonormal columns, and atanh rho."""

    def __init__(self, outcome: Sample, step: IndexStep) -> None:
        self.first = full_regression(replace(outcome, weights=None), {})
        self._step, self._response, probit = step, outcome.response, step.probit
        constant = np.ones((1, outcome.size))
        self._bases = probit.whole_basis[:, step.observed], self.first.regression.basis, constant
        self._parts, self._weights = slices(map(len, self._bases)), probit.sample.all_weights

    def __call__(self, point: Array) -> tuple[float, Array, Array]:
        probit, rows, own = self._step.probit, self._step.censored, self._parts[0]
        weights, (loglik, slopes, curvatures) = (
            self._weights[self._step.observed],
            self._seen(point),
        )
        gradient = np.concatenate(
            [b @ (weights * s) for b, s in zip(self._bases, slopes, strict=True)]
        )
        information = np.block(
            [
                [
                    left * (weights * curvatures[i, j]) @ right.T
                    for j, right in enumerate(self._bases)
                ]
                for i, left in enumerate(self._bases)
            ]
        )
        given = probit.whole_basis[:, rows], probit.sample.response[rows], self._weights[rows]
        censored = glm_objective(PROBIT, *given, point[own])
        gradient[own] += censored[1]
        information[own, own] += censored[2]
        return weights @ loglik + censored[0], gradient, information

    def maximum(self, end: Ascent) -> Maximum:
        """A maximum in the data's own units."""
        step, probit, point, layout = self._step, self._step.probit, end.point, self.first.layout
        to_outcome, rho = self.first.regression.to_coef, np.tanh(point[ATANH_RHO])
        selection, outcome, _ = self._parts
        coef = np.concatenate(
            [to_outcome @ point[outcome], probit.to_coef @ point[selection], [rho]]
        )
        slopes, size = self._seen(point)[1] * self._weights[step.observed], len(step.observed)
        by_index = (
            self._weights
            * PROBIT.derivatives(point[selection] @ probit.whole_basis, probit.sample.response)[1]
        )
        by_index[step.observed] = slopes[0]
        others = [
            (self._bases[1], slopes[1], step.observed),
            (self._bases[2] / size**0.5, slopes[2] * size**0.5, step.observed),
        ]
        moves = block_diag(probit.to_coef, to_outcome, 1 - rho**2)[np.r_[outcome, selection, -1]]
        blocks = {FIRST_STEP: slice(layout.size, -1), "sigma": slice(0), "rho": slice(-1, None)}
        found = estimates_at(end, coef, moves, layout.blocks | blocks, probit, by_index, others)
        return Maximum(end.loglik, found)

    def _seen(self, point: Array) -> tuple[Array, Array, Array]:
        selection, index = (point[self._parts[at]] @ self._bases[at] for at in (0, 1))
        selection += CERTAIN_INDEX * self._step.probit.perfect.signs[self._step.observed]
        return derivatives(selection, index, self._response, point[ATANH_RHO])


def _unless_flat(end: Ascent) -> Ascent:
    near = end.converged and abs(np.tanh(end.point[ATANH_RHO])) > _NEAR_BOUND
    flat = near and np.linalg.inv(end.information)[ATANH_RHO, ATANH_RHO] > _FLAT**2
    return replace(end, converged=False) if flat else end


def fit_heckprobit(sample: SelectedSample) -> HeckprobitFit:
    """Climb from the two separate probits, with several values of rho."""
    if not sample.outcome.has_likelihood:
        raise DataError(
            f"Under selection, {shown(sample.outcome.name)} must be 0 or 1, and no share."
        )
    step = IndexStep(Probit.fit(screen(sample.selection)), sample.observed)
    outcome, _, index, separated = first_fit(screen(sample.outcome), Spline(), None)
    if separated:
        raise IdentificationError(
            f"{separation.predicts(outcome, separated.names)} in {separated.rows.sum():,} rows "
            "(separation), so the likelihood has no maximum. Remove the term, or drop those rows."
        )
    problem, rhos = _Problem(outcome, step), np.array([ATANH_RHO])
    alone = np.append(step.probit.point, problem.first.regression.basis @ index)
    starts = [np.append(alone, np.arctanh(rho)) for rho in sorted(STARTS, key=abs)]
    ends, boundary = interior([_unless_flat(end) for end in search(problem, starts, rhos)], rhos)
    maxima = tuple(map(problem.maximum, ends))
    best = maxima[0].estimates
    found = HeckprobitFit(
        Fit.of_series(outcome, SeriesModel(problem.first.layout, best), np.empty(0), ""),
        step,
        best.block(FIRST_STEP),
        excluded_in(step.probit, sample),
        errors=(NormalError(best.block("rho").coef.item(), 1.0),),
        maxima=maxima,
        independent_loglik=problem(starts[0])[0],
        boundary=boundary,
    )
    inputs = replace(outcome.inputs, selection=step.probit.sample.linear.matrix[step.observed])
    resid = outcome.response - found.predict("conditional", inputs)
    return replace(found, outcome=replace(found.outcome, resid=resid))
