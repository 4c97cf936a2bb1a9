"""Average and marginal treatment effects, from the selection bias on both sides of a choice.

A row is treated if its propensity p passes its resistance, which is uniform. The gains of those
with a resistance under u add up to u times the treated's bias at p = u, plus 1 - u times the
untreated's (Heckman and Vytlacil 2007). So every effect is linear in the coefficients.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from semipar.arrays import Array, Block, as_dense
from semipar.covariance.equations import FIRST_STEP
from semipar.covariance.estimates import Estimates
from semipar.errors import IdentificationError
from semipar.estimators.fit import Fit
from semipar.families import PROBIT
from semipar.inference.curves import SeriesCurve
from semipar.inference.fitted_curve import CurveEstimate, FittedCurve
from semipar.smoothers.bases import Basis
from semipar.terms.layout import Inputs
from semipar.terms.sides import ChoiceBias, Hazard
from semipar.terms.smooth import SELECTION_BIAS, SeriesTerm, Smooth

#: The common support leaves out this share of each side's rows at each end.
_TRIMMED = 0.02
#: The ends that stand for 0 and 1, and the step of a derivative in the resistance.
_EDGE, _STEP = 1e-12, 1e-5
#: A regime's curve may be carried flat to this share of the rows at most.
_MOST_BEYOND = 0.05
NAMES = ("ATE", "ATT", "ATU")


class Resistance(Smooth):
    """The axis of a marginal treatment effect."""

    label = "marginal treatment effect"


@dataclass(frozen=True, eq=False)
class _Gains(Basis):
    """A constant, and the unobserved gain's functions of the resistance; NaN off the support."""

    bias: Basis
    support: tuple[float, float]

    @property
    def size(self) -> int:
        return 1 + self.bias.size

    def __call__(self, index: Array) -> Array:
        (low, high), points = self.support, index[:, 0]
        values = np.column_stack(
            [np.ones(len(points)), self.slopes(points.clip(low + _STEP, high - _STEP))]
        )
        return np.where((np.abs(points - points.clip(low, high)) < _STEP)[:, None], values, np.nan)

    def totals(self, points: Array) -> Array:
        """The gains of all with a resistance up to each point."""
        index = special.ndtri(points)
        untreated, treated = (
            self.bias.dense(np.column_stack([index, 0 * index + side])) for side in (0, 1)
        )
        return points[:, None] * treated + (1 - points[:, None]) * untreated

    def slopes(self, points: Array) -> Array:
        """Those at each point."""
        if self.bias == Hazard(1):  # With one error for both regimes, only rounding is left.
            return np.zeros((len(points), 1))
        step = np.minimum(_STEP, np.minimum(points, 1 - points) / 100)
        return (self.totals(points + step) - self.totals(points - step)) / (2 * step[:, None])


@dataclass(frozen=True, eq=False)
class TreatmentEffects:
    """The effects of a fit that is valid for its bias curves."""

    fit: Fit
    #: The population's inputs, with its index, if none were treated and if all were.
    potential: tuple[Inputs, Inputs]
    #: Its rows' weights, and the columns of the probit.
    weights: Array
    probit_columns: Array

    @property
    def is_normal(self) -> bool:
        """Whether normal errors carry the effects beyond the common support."""
        return isinstance(self._term.basis, Hazard)

    @property
    def degree(self) -> int | None:
        """That of the marginal effect as a polynomial, if the excluded variables allow no more."""
        smooth = self._term.smooth
        is_limited = isinstance(smooth, ChoiceBias) and smooth.is_limited and not self.is_normal
        return self._term.size // 2 if is_limited else None

    @cached_property
    def propensity(self) -> Array:
        """Each fitted row's probability of treatment."""
        return special.ndtr(self._term.smooth.index[:, 0]).clip(_EDGE, 1 - _EDGE)

    @cached_property
    def support(self) -> tuple[float, float]:
        """The propensities at which both sides have rows."""
        sides = (self.propensity[self._term.smooth.index[:, 1] == side] for side in (0, 1))
        lows, highs = np.transpose([np.quantile(own, [_TRIMMED, 1 - _TRIMMED]) for own in sides])
        if highs.min() - lows.max() < 100 * _STEP:
            raise IdentificationError(
                "The treated and the untreated have no range of propensities in common, so no "
                "effect is identified there. Use fewer terms in the choice equation."
            )
        return float(lows.max()), float(highs.min())

    @property
    def population(self) -> tuple[float, float]:
        """The resistances that the average effects are over."""
        return (0.0, 1.0) if self.is_normal else self.support

    @cached_property
    def averages(self) -> Estimates:
        """The effect on all, on the treated and on the untreated, of that population."""
        ends, joint = np.clip(self.population, _EDGE, 1 - _EDGE), self.fit.joint.estimates
        gains, index = _Gains(self._term.basis, self.support), self._index[:, 0]
        own = (chances := special.ndtr(index)).clip(*ends)
        weights, block = self.weights, self.fit.joint.layout.blocks[SELECTION_BIAS]
        (least, most), totals = gains.totals(ends), weights @ gains.totals(own) / weights.sum()
        # The probit's error moves who is at the margin, and so the effect that they bring in.
        margins = (
            self._observed @ joint.coef[: self._observed.shape[1]]
            + gains.slopes(own) @ joint.coef[block]
        )
        moves = weights * PROBIT.mean_slope(index) * (own == chances)
        rows = np.zeros((len(NAMES), len(joint.coef)))
        spans = np.full(len(own), ends[1] - ends[0]), own - ends[0], ends[1] - own
        unobserved = most - least, totals - least, most - totals
        for row, span, gain, sign in zip(rows, spans, unobserved, (0, 1, -1), strict=True):
            row[: self._observed.shape[1]] = (weights * span) @ self._observed
            row[block] = gain * weights.sum()
            row /= weights @ span
            row[joint.blocks[FIRST_STEP]] = (
                sign
                * (moves * (margins - row @ joint.coef))
                @ self.probit_columns
                / (weights @ span)
            )
        effects = rows[:, : self._observed.shape[1]] @ joint.coef[: self._observed.shape[1]]
        found = joint.combine(rows)
        return Estimates(effects, found.known_root, found.df)

    @cached_property
    def marginal(self) -> FittedCurve:
        """The effect at each resistance on the common support, for the average regressors."""
        (low, high), joint = self.support, self.fit.joint
        index = np.append(
            self.propensity[(self.propensity > low) & (self.propensity < high)], [low, high]
        )
        smooth, weights = Resistance(("resistance",), index[:, None]), self.weights
        unobserved = np.eye(joint.layout.size)[joint.layout.blocks[SELECTION_BIAS]]
        estimates = joint.estimates.combine(
            np.vstack([weights @ self._observed / weights.sum(), unobserved])
        )
        series = SeriesCurve(SeriesTerm(smooth, _Gains(self._term.basis, self.support)), estimates)
        tuning = "normal errors" if self.is_normal else f"{self._term.size} df on both sides"
        return FittedCurve(CurveEstimate(smooth, series.function, self._term.size, tuning), series)

    @property
    def _index(self) -> Array:
        return self.potential[0].indexes[SELECTION_BIAS]

    @property
    def _term(self) -> SeriesTerm:
        return self.fit.joint.layout.curves[SELECTION_BIAS]

    @cached_property
    def _observed(self) -> Array:
        """Each row's weights on the coefficients, for the gain that its regressors predict."""
        sample, layout = self.fit.sample, self.fit.joint.layout
        columns: list[list[Block]] = []
        for inputs in self.potential:
            for key in inputs.multipliers:
                beyond = inputs.beyond(sample.smooths[key])
                if beyond.mean() > _MOST_BEYOND:
                    raise IdentificationError(
                        f"{beyond.mean():.0%} of the rows lie beyond the data of {key}, so their "
                        "outcome on that side is not identified. Keep the range that they share."
                    )
            # The same bias on both sides cancels.
            columns.append(layout.columns(inputs.with_index(SELECTION_BIAS, self._index)))
        gaps = (as_dense(one - zero) for zero, one in zip(*columns, strict=True))
        return np.hstack([np.zeros((len(self.weights), int(layout.intercept))), *gaps])
