"""Least squares on series for the curves and on some of the linear columns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from semipar.arrays import Array, Block
from semipar.covariance.equations import EstimatingEquations, FirstStep
from semipar.covariance.estimates import Estimates
from semipar.errors import IdentificationError, shown
from semipar.inference.curves import SeriesCurve
from semipar.inference.instrumented import two_stage
from semipar.memory import TooLargeError
from semipar.partitions.lazy import over_rows
from semipar.passes import sum_of, together
from semipar.sample import Sample
from semipar.smoothers.base import UNDERSMOOTHING
from semipar.smoothers.bases import Basis
from semipar.smoothers.series import LARGEST_SERIES, Series
from semipar.solvers.least_squares import CollinearError, Regression
from semipar.terms.layout import LINEAR, Layout
from semipar.terms.smooth import SeriesTerm

#: Curves do not grow into the last third of the rows, which the noise needs.
_ROWS_FOR_NOISE = 3


class Resmoothing(NamedTuple):
    """A penalised model's coefficients before the penalty, and those of its intervals."""

    unpenalised: Estimates
    #: The estimates with the lighter fit's covariance, and the way from them to that fit.
    lighter: Estimates
    shift: Array


@dataclass(frozen=True, eq=False)
class SeriesModel:
    """A layout's coefficients, followed by any others that were estimated with them."""

    layout: Layout
    estimates: Estimates
    resmoothing: Resmoothing | None = None

    @cached_property
    def lighter(self) -> SeriesModel:
        """The model at the centre of its intervals."""
        if self.resmoothing is None:
            return self
        _, lighter, shift = self.resmoothing
        return SeriesModel(self.layout, replace(lighter, coef=lighter.coef + shift))

    def curve(self, key: str) -> SeriesCurve:
        """One of the curves."""
        # An outlying row can have a spline to itself; it then gets one degree of freedom.
        return SeriesCurve(self.layout.curves[key], self.estimates.block(key).with_pooled_noise())


class SeriesRegression:
    """A layout fitted to a sample. It holds large arrays, so fits keep its ``model`` instead."""

    def __init__(
        self, sample: Sample, layout: Layout, like: SeriesRegression | None = None
    ) -> None:
        """``like`` is a fit that differs only in some curves' bases."""
        self.sample, self.layout = sample, layout
        known = {t: like.values[key] for key, t in like.layout.curves.items()} if like else {}
        columns, last = layout.columns(sample.inputs, known), like.regression.last if like else None
        self.regression: Regression = (
            two_stage(sample, layout, columns)
            if sample.instruments
            else Regression(
                columns, sample.response, sample.weights, layout.intercept, last, sample.effects
            )
        )
        self.values: dict[str, Block] = dict(zip(layout.curves, columns, strict=False))

    @classmethod
    def on_independent(cls, sample: Sample, layout: Layout) -> SeriesRegression:
        """Fit selected columns, without any that is a combination of earlier ones."""
        try:
            return cls(sample, layout)
        except CollinearError as error:
            if layout.owner(error.dependent[0]) == LINEAR:
                dependent = error.dependent - layout.blocks[LINEAR].start
                return cls(sample, replace(layout, support=np.delete(layout.support, dependent)))
            keys = dict.fromkeys(
                map(layout.owner, np.flatnonzero(error.relations[0])[::-1].tolist())
            )
            labels = [shown(sample.smooths[key].label) for key in keys if key in layout.curves]
            raise IdentificationError(
                f"The curves {' and '.join(labels)} cannot be told apart, or are too flexible for "
                "their values. Remove one, or lower df."
            ) from None

    @cached_property
    def resid(self) -> Array:
        """The residuals, unweighted."""
        return self.sample.unweighted(self.regression.resid)

    def coef(self, key: str) -> Array:
        """The coefficients of one block."""
        return self.regression.coef[self.layout.blocks[key]]

    def grown(
        self, series: Series, keys: list[str] | None = None, undersmoothing: float = UNDERSMOOTHING
    ) -> SeriesRegression:
        """The fit with larger bases for the curves whose partial residuals call for them."""
        return self.with_curves(self.grown_curves(self.layout.curves, series, keys, undersmoothing))

    def grown_curves(
        self,
        first: Mapping[str, SeriesTerm],
        series: Series,
        keys: list[str] | None = None,
        undersmoothing: float = UNDERSMOOTHING,
    ) -> dict[str, SeriesTerm]:
        """Some first terms for the curves, grown as the fit's partial residuals call for."""
        curves, sample = dict(first), self.sample
        spare = self.regression.df_resid - sample.free_rows // _ROWS_FOR_NOISE
        keys = [*curves] if keys is None else keys
        # With room for all to grow, none need wait to see what the others leave.
        while keys and spare > 0:
            count = (
                len(keys)
                if spare > sum(LARGEST_SERIES * len(curves[k].smooth.variables) for k in keys)
                else 1
            )
            tasks = (
                partial(self._grown, series, first[k], undersmoothing, spare) for k in keys[:count]
            )
            for key, basis in zip(keys, together(sample.response, tasks), strict=False):
                term = curves[key]
                curves[key] = term if basis is term.basis else replace(term, basis=basis)
                spare -= basis.size - term.size
            keys = keys[count:]
        return curves

    def with_curves(self, curves: Mapping[str, SeriesTerm]) -> SeriesRegression:
        """The fit on other terms for the curves, if the rows afford it; else this one."""
        if curves == self.layout.curves:
            return self
        try:
            layout = replace(self.layout, curves=curves)
            return SeriesRegression(self.sample, layout, self)
        except IdentificationError, TooLargeError:
            return self

    def _grown(self, series: Series, term: SeriesTerm, undersmoothing: float, spare: int) -> Basis:
        target = self.resid + self.values[term.smooth.key] @ self.coef(term.smooth.key)
        most = max(int(self.sample.effective_rows(term.smooth) / 4), 1)
        return term.smooth.grown_basis(
            series,
            term.basis,
            term.smooth.own_values(target),
            term.smooth.own_weights(self.sample.weights),
            undersmoothing,
            min(term.size + spare, most),
        )

    def equations(self, first_step: FirstStep | None = None) -> EstimatingEquations:
        """The normal equations, after any first step."""
        equations = EstimatingEquations.of_regression(self.regression, self.sample.covariance)
        if noise := self.sample.noise:
            scores = replace(equations.scores[0], model_sd=noise)
            equations = replace(equations, scores=(scores,), asymptotic=True)
        if self.sample.has_heavy_tails:
            equations = replace(equations, df_share=self._df_share)
        return replace(equations, blocks=self.layout.blocks).after(first_step)

    @property
    def _df_share(self) -> float:
        """Satterthwaite's factor for the scores' kurtosis: rare events make a variance noisy."""
        sums, squares = sum_of(_with_squares, self.sample.all_weights, self.regression.resid)
        kurtosis = squares[1] / sums[1] ** 2 * sums[0] ** 2 / squares[0]
        return float(2 / max(kurtosis - 1, 2))

    def model(self, equations: EstimatingEquations) -> SeriesModel:
        """The layout, with its curves centred, and the estimates that some equations give."""
        curves = self.layout.curves
        tasks = (partial(term.fitted, partial(self._means, key)) for key, term in curves.items())
        *centred, estimates = together(self.sample.response, [*tasks, equations.estimates])
        return SeriesModel(
            replace(self.layout, curves=dict(zip(curves, centred, strict=True))), estimates
        )

    def _means(self, key: str) -> Array:
        if self.sample.weights is None and self.regression.means is not None:
            return self.regression.means[self.layout.blocks[key]]
        return over_rows(_column_sums, self.values[key]) / self.sample.size


def _column_sums(block: Block) -> Array:
    return np.ones(block.shape[0]) @ block


def _with_squares(weights: Array, resid: Array) -> tuple[Array, Array]:
    """The sums of the weights and of the squared scores, and the sums of their squares."""
    both = np.array([weights, weights * resid**2])
    return both.sum(axis=1), np.einsum("ij,ij->i", both, both)
