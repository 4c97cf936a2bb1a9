"""The record that every estimator returns, and its parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from semipar.arrays import Array, row_norms, weighted_mean
from semipar.covariance.estimates import Estimates
from semipar.effects import CONSTANT, effects_at
from semipar.inference.curves import SeriesCurve
from semipar.inference.fitted_curve import CurveEstimate, FittedCurve, estimate_of
from semipar.inference.series_model import SeriesModel
from semipar.penalty.rules import LassoFit
from semipar.sample import Sample
from semipar.solvers.least_squares import LastBlock, Regression
from semipar.terms.layout import LINEAR, Inputs, Layout
from semipar.terms.linear import INTERCEPT


class CoefficientSource(Protocol):
    """Gives valid estimates of coefficients, on demand."""

    def estimates(self, names: Sequence[str]) -> Estimates:
        """The coefficients with these names."""


class JointModel(Protocol):
    """The columns that predictions are linear in, and their coefficients' joint estimates."""

    @property
    def layout(self) -> Layout:
        """The columns."""

    @property
    def estimates(self) -> Estimates:
        """Their coefficients, followed by those of any first step."""


@dataclass(frozen=True, eq=False)
class JointCoefficients:
    """Coefficients that were estimated together."""

    joint: Estimates
    positions: Mapping[str, int]
    #: The terms that they were estimated beside, if those are series.
    layout: Layout | None = None

    @classmethod
    def of(cls, sample: Sample, support: Array, joint: Estimates) -> JointCoefficients:
        """The intercept and some linear columns."""
        names = (sample.linear.names[column] for column in support)
        positions = {name: at for at, name in enumerate(names, joint.blocks[LINEAR].start)}
        return cls(joint, positions | {INTERCEPT: joint.blocks[INTERCEPT].start})

    def estimates(self, names: Sequence[str]) -> Estimates:
        """The coefficients with these names."""
        return self.joint.take(np.array([self.positions[name] for name in names], dtype=np.intp))


@dataclass(frozen=True, eq=False)
class Predictor:
    """The fitted regression function, apart from fixed effects."""

    level: float
    curves: Mapping[str, CurveEstimate]
    support: Array
    slopes: Array

    def linear_part(self, matrix: Array) -> Array:
        """The linear columns' contribution."""
        return matrix @ np.bincount(self.support, self.slopes, matrix.shape[1])

    def __call__(self, inputs: Inputs) -> Array:
        """The regression function at some rows."""
        return inputs.each_row(self._values)

    def _values(self, inputs: Inputs) -> Array:
        total = self.level + self.linear_part(inputs.matrix)
        for key, curve in self.curves.items():
            if (factor := inputs.multipliers.get(key)) is None:
                total += curve(inputs.indexes[key])
            elif len(rows := np.flatnonzero(factor)):
                total[rows] += factor[rows] * curve(inputs.indexes[key][rows])
        return total


class Inference(CoefficientSource, Protocol):
    """Valid estimates for a penalised fit, whose own are shrunken."""

    @property
    def description(self) -> str:
        """How they are made, in the summary's words."""

    @property
    def assumes_sparsity(self) -> bool:
        """Whether the controls are selected."""

    def controls(self, name: str) -> list[str]:
        """The controls of one coefficient or curve."""

    def refit(self, names: Sequence[str]) -> Fit:
        """The unpenalised fit on some terms and their controls."""


@dataclass(frozen=True, eq=False)
class Penalised:
    """What a fit has after a Lasso."""

    lasso: LassoFit
    inference: Inference
    refits: dict[tuple[str, ...], Fit] = field(default_factory=dict, init=False, repr=False)


class Squares(NamedTuple):
    """The weighted sums of squares of the residuals, and of the outcome about any constant."""

    residual: float
    total: float

    @classmethod
    def of(cls, regression: Regression, residual: float) -> Squares:
        """With the outcome's from its regression."""
        return cls(residual, regression.total_squares + regression.squares_absorbed)


@dataclass(frozen=True, eq=False)
class Fit:
    """One fitted equation."""

    #: Without the terms that could not be estimated.
    sample: Sample
    predictor: Predictor
    resid: Array
    joint: JointModel
    #: The names of the coefficients that it reports. Curves and effects absorb the intercept.
    names: tuple[str, ...]
    coefficients: CoefficientSource
    #: Those of the predictor.
    curves: Mapping[str, FittedCurve]
    smoother: str
    penalised: Penalised | None = None
    #: What is known of all the linear columns and the outcome, if the fit needed it.
    linear_block: LastBlock | None = None
    known_squares: Squares | None = None
    #: The linear columns' coefficients with each curve as a line, if the fit has found them.
    plain: Array | None = None

    @classmethod
    def of_series(
        cls,
        sample: Sample,
        model: SeriesModel,
        resid: Array,
        smoother: str,
        given: Mapping[str, SeriesCurve] | None = None,
        squares: Squares | None = None,
    ) -> Fit:
        """The fit of a series model, from its residuals before any shape, and any curves made."""
        layout, coef = model.layout, model.estimates.coef
        series = {key: (given or {}).get(key) or model.curve(key) for key in layout.curves}
        curves = {key: FittedCurve(estimate_of(s, sample.weights), s) for key, s in series.items()}
        level = coef[layout.blocks[INTERCEPT]].sum()
        for key, term in layout.curves.items():
            if term.smooth.multiplier is None:
                level += term.centre @ coef[layout.blocks[key]] + curves[key].estimate.mean
        estimates = {key: curve.estimate for key, curve in curves.items()}
        predictor = Predictor(float(level), estimates, layout.support, coef[layout.blocks[LINEAR]])
        if any(smooth.shape for smooth in sample.smooths.values()):
            resid, squares = _resid_beside_effects(sample, predictor(sample.inputs)), None
        has_level = layout.intercept and not sample.smooths and not sample.effects
        names = (INTERCEPT,) * has_level + sample.linear.names
        coefficients = JointCoefficients.of(sample, layout.support, model.estimates)
        coefficients = replace(coefficients, layout=layout)
        return cls(
            sample,
            predictor,
            resid,
            model,
            names,
            coefficients,
            curves,
            smoother,
            known_squares=squares,
        )

    @cached_property
    def squares(self) -> Squares:
        """Those of the predictor."""
        if self.known_squares:
            return self.known_squares
        sample = self.sample
        level = weighted_mean(sample.response, sample.weights) * sample.linear.intercept
        parts = self.resid, sample.response - level
        return Squares(*(float(np.sum((part * sample.root_weights) ** 2)) for part in parts))

    @property
    def lasso(self) -> LassoFit | None:
        """The Lasso, if there was one."""
        return self.penalised.lasso if self.penalised else None

    @cached_property
    def layout(self) -> Layout:
        """The predictor's terms, with series for its curves."""
        curves = {key: curve.series.term for key, curve in self.curves.items()}
        return Layout(curves, self.predictor.support, self.sample.linear.intercept)

    @property
    def df_resid(self) -> float:
        """Rows less the degrees of freedom of the predictor."""
        # A cross-fitted curve has no degrees of freedom of its own; the spline's stand in.
        edf = (np.nan_to_num(c.estimate.edf, nan=c.series.term.size) for c in self.curves.values())
        return self.sample.free_rows - len(self.layout.support) - self.layout.intercept - sum(edf)

    @cached_property
    def effects(self) -> dict[str, Array]:
        """The coefficients of each fixed effect, by its name."""
        sample = self.sample
        if sample.effects is None:
            return {}
        return sample.effects.coefficients(sample.response - self.predictor(sample.inputs))

    @property
    def level(self) -> float:
        """The predictor's level, with the constant that effects on slopes alone bring."""
        effects = self.sample.effects.dummies if self.sample.effects else ()
        has_constant = any(dummies.effect.name == CONSTANT for dummies in effects)
        return self.predictor.level + (float(self.effects[CONSTANT][0]) if has_constant else 0.0)

    @property
    def within_squares(self) -> float:
        """The outcome's weighted squares about its fixed effects, or else about its mean."""
        if self.linear_block and self.sample.effects:
            return float(self.linear_block.products[-1, -1])
        return float(row_norms(self.sample.centred(self.sample.response)) ** 2)

    def predict(self, inputs: Inputs) -> Array:
        """The regression function with any fixed effects and offset."""
        found = self.predictor(inputs) + effects_at(inputs.effects, self.effects)
        return found if inputs.offset is None else found + inputs.offset

    @property
    def index(self) -> Array:
        """The same on the sample's rows."""
        return self.sample.with_offset(self.sample.response - self.resid)

    @property
    def unshaped_index(self) -> Array:
        """That of the fit before any shape was imposed."""
        sample = self.sample
        if not any(smooth.shape for smooth in sample.smooths.values()):
            return self.index
        fitted = self.joint.layout.rows(sample.inputs) @ self.joint.estimates.coef
        return sample.with_offset(sample.response - _resid_beside_effects(sample, fitted))

    def estimates(self, names: Sequence[str]) -> Estimates:
        """The coefficients with these names."""
        if not names:
            return Estimates(np.empty(0), np.empty((0, 1)), np.inf)
        return self.coefficients.estimates(names)

    def after_lasso(self, lasso: LassoFit, inference: Inference) -> Fit:
        """The fit as the predictor of a penalised model."""
        return replace(self, coefficients=inference, penalised=Penalised(lasso, inference))

    def controls(self, name: str) -> list[str]:
        """The terms that one coefficient or curve is estimated beside."""
        if self.penalised:
            return self.penalised.inference.controls(name)
        return [
            other for other in (*self.sample.smooths, *self.sample.linear.names) if other != name
        ]

    def valid_for(self, *names: str) -> Fit:
        """The fit in which some curves or coefficients are valid for inference."""
        if self.penalised is None:
            return self
        if names not in self.penalised.refits:
            self.penalised.refits[names] = self.penalised.inference.refit(names)
        return self.penalised.refits[names]

    def curve(self, key: str) -> FittedCurve:
        """A curve as it is reported."""
        return self.valid_for(key).curves[key]


def _resid_beside_effects(sample: Sample, fitted: Array) -> Array:
    return sample.within((sample.response - fitted) * sample.root_weights) / sample.root_weights
