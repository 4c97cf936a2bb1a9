"""Least squares on series for the curves and on some of the linear columns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from semipar.arrays import Array
from semipar.covariance.equations import EstimatingEquations, FirstStep
from semipar.covariance.estimates import Estimates
from semipar.errors import IdentificationError, shown
from semipar.inference.curves import SeriesCurve
from semipar.inference.instrumented import two_stage
from semipar.memory import TooLargeError
from semipar.sample import Sample
from semipar.smoothers.base import UNDERSMOOTHING
from semipar.smoothers.series import Series
from semipar.solvers.least_squares import CollinearError, LastBlock, Regression
from semipar.terms.layout import LINEAR, Layout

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

    def __init__(self, sample: Sample, layout: Layout, last: LastBlock | None = None) -> None:
        self.sample, self.layout = sample, layout
        columns = layout.columns(sample.inputs)
        self.regression = (
            two_stage(sample, layout, columns)
            if sample.instruments
            else Regression(
                columns, sample.response, sample.weights, layout.intercept, last, sample.effects
            )
        )
        self.values = dict(zip(layout.curves, columns, strict=False))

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

    @property
    def resid(self) -> Array:
        """The residuals, unweighted."""
        return self.regression.resid / self.sample.root_weights

    def coef(self, key: str) -> Array:
        """The coefficients of one block."""
        return self.regression.coef[self.layout.blocks[key]]

    def grown(
        self, series: Series, keys: list[str] | None = None, undersmoothing: float = UNDERSMOOTHING
    ) -> SeriesRegression:
        """The fit with larger bases for the curves whose partial residuals call for them."""
        curves, sample = dict(self.layout.curves), self.sample
        spare = self.regression.df_resid - sample.free_rows // _ROWS_FOR_NOISE
        for key in curves if keys is None else keys:
            if spare > 0:
                term, target = curves[key], self.resid + self.values[key] @ self.coef(key)
                most = max(int(sample.effective_rows(term.smooth) / 4), 1)
                basis = term.smooth.grown_basis(
                    series,
                    term.basis,
                    term.smooth.own_values(target),
                    term.smooth.own_weights(sample.weights),
                    undersmoothing,
                    min(term.size + spare, most),
                )
                curves[key] = term if basis is term.basis else replace(term, basis=basis)
                spare -= basis.size - term.size
        if curves == self.layout.curves:
            return self
        try:
            layout = replace(self.layout, curves=curves)
            return SeriesRegression(sample, layout, self.regression.last)
        except IdentificationError, TooLargeError:
            return self

    def equations(self, first_step: FirstStep | None = None) -> EstimatingEquations:
        """The normal equations, after any first step."""
        equations = EstimatingEquations.of_regression(self.regression, self.sample.covariance)
        if noise := self.sample.noise:
            scores = replace(equations.scores[0], model_sd=np.broadcast_to(noise, self.sample.size))
            equations = replace(equations, scores=(scores,), asymptotic=True)
        if self.sample.has_heavy_tails:
            equations = replace(equations, df_share=self._df_share)
        return replace(equations, blocks=self.layout.blocks).after(first_step)

    @property
    def _df_share(self) -> float:
        """Satterthwaite's factor for the scores' kurtosis: rare events make a variance noisy."""
        weights = self.sample.all_weights
        squares = weights * self.regression.resid**2
        kurtosis = squares @ squares / squares.sum() ** 2 * weights.sum() ** 2 / (weights @ weights)
        return float(2 / max(kurtosis - 1, 2))

    def model(self, equations: EstimatingEquations) -> SeriesModel:
        """The layout, with its curves centred, and the estimates that some equations give."""
        curves = self.layout.curves.items()
        share = np.full(self.sample.size, 1 / self.sample.size)
        centred = {key: term.fitted(self.values[key], share) for key, term in curves}
        return SeriesModel(replace(self.layout, curves=centred), equations.estimates())
