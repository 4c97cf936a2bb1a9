"""Average marginal effects on the outcome of a model with one equation."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from semipar.arrays import Array, Block, row_norms
from semipar.errors import IdentificationError
from semipar.estimators.fit import Fit, JointCoefficients, JointModel
from semipar.formula.design import Design
from semipar.formula.factor import variables_of
from semipar.formula.frame import Frame
from semipar.inference.series_model import SeriesModel
from semipar.inference.smoothed import SmoothedCurve
from semipar.partitions.lazy import on_part
from semipar.passes import at_hand, over_parts, together
from semipar.results.coefficients import tidy_frame
from semipar.results.effects import average_effects
from semipar.terms.layout import LINEAR, Inputs

#: A level has no average effect if more than this share of the rows are beyond its curve's data.
_MOST_BEYOND = 0.05


def outcome_effects(design: Design, fit: Fit, weights: Array, alpha: float) -> pd.DataFrame:
    """The effects of the variables in the terms that the fit reports."""
    linear, equation = fit.sample.linear, design.outcome
    terms: dict[str, list[str]] = {name: [] for name in equation.variables}
    for at in (at for at in fit.predictor.support if linear.names[at] in fit.names):
        for name in equation.column_variables(linear.origins[at]):
            terms[name].append(linear.names[at])
    for index in equation.indexes:
        for name in (name for factor in index.all_factors for name in factor.variables):
            terms[name] += [key for key in index.levels if key in fit.curves]
    absorbed = variables_of(factor for term in equation.effects for factor in term.all_factors)
    tables = [tidy_frame(fit.estimates([]), pd.Index([], dtype=str), alpha)]
    wanted = (name for name, own in terms.items() if own and name not in absorbed)
    models = ((name, _model_for(fit.valid_for(*terms[name]), terms[name])) for name in wanted)
    for _, alike in groupby(models, lambda pair: pair[1].estimates):
        names, (model, *_) = zip(*alike, strict=True)
        mover = _Mover(design, fit, model, weights)
        each = partial(
            average_effects,
            mover.data,
            factors=equation.factors,
            average=mover,
            estimates=mover.estimates,
        )
        for labels, found in together(weights, (partial(each, [name]) for name in names)):
            tables.append(tidy_frame(found, pd.Index(labels, dtype=str), alpha))
    return pd.concat(tables).rename_axis(f"effect on {fit.sample.name}")


def _model_for(fit: Fit, terms: Sequence[str]) -> JointModel:
    """That of the coefficients; for a curve its intervals' fit, whose slopes are less noisy."""
    own, joint, has_curve = fit.coefficients, fit.joint, bool(fit.curves.keys() & terms)
    if isinstance(own, JointCoefficients) and own.layout and not has_curve:
        return SeriesModel(own.layout, own.joint)
    if isinstance(joint, SmoothedCurve) and has_curve and not joint.has_slopes:
        return joint.spline
    return joint.lighter if isinstance(joint, SeriesModel) else joint


class _Mover:
    """How a mean prediction moves with one variable replaced; a link is expanded round the fit."""

    def __init__(self, design: Design, fit: Fit, model: JointModel, weights: Array) -> None:
        self._design, self._fit, sample = design, fit, fit.sample
        self._layout, self._coef = model.layout, model.estimates.coef
        self.data, self._shares = design.variables(sample), weights / weights.sum()
        #: The fit's own model differs from it only by shapes, which stay imposed.
        self._differs = model is not fit.joint
        self._entangled = {
            *at_hand(design.raw),
            *(name for i in design.outcome.indexes for name in i.variables),
        }
        self._start = self._at(sample.inputs)
        #: How the effects move against each coefficient; without a link that cancels.
        self._absorbed, self.estimates = None, model.estimates
        if sample.effects and not sample.family.is_linear:
            rows = sample.inputs.each_row(self._layout.rows)
            # The constant then stands for the effects' common level, whose error is its own.
            self._absorbed = (rows - sample.effects.within(rows)) * (np.arange(rows.shape[1]) > 0)
            root = np.pad(model.estimates.root, ((0, 0), (0, 1)))
            root[0] = 0.0
            root[0, -1] = row_norms(sample.all_weights * fit.resid) / np.sqrt(
                sample.size * fit.df_resid
            )
            self.estimates = replace(model.estimates, root=root)

    def __call__(self, variable: str, values: Any, per: Any) -> Array:
        found, beyond = over_parts(partial(self._sums, variable, values, per), self._shares)
        return found * np.nan if beyond > _MOST_BEYOND else found

    def _sums(self, variable: str, values: Any, per: Any, part: Any) -> tuple[Array, float]:
        """What a part adds to that mean, and to the share of rows beyond their curves' data."""
        sample, layout = self._fit.sample, self._layout
        values, per, shares, absorbed = on_part((values, per, self._shares, self._absorbed), part)
        column = sample.linear.positions.get(variable)
        if column is not None and variable not in self._entangled:  # Only one column moves.
            at = layout.blocks[LINEAR].start + np.flatnonzero(layout.support == column)
            matrix, (columns, index, gap) = on_part((sample.linear.matrix, self._start), part)
            change = values - matrix[:, column]
            index = index + self._coef[at].sum() * change
            found, slopes = self._mean(columns, index, gap, shares / per, absorbed, part)
            found[1 + at] += slopes @ change
            return found if len(at) else found * np.nan, 0.0
        moved = on_part(self.data, part).copy(deep=False)
        moved[variable] = values
        effects = tuple(effect.on(part) for effect in sample.inputs.effects)
        try:
            inputs = self._design.outcome.moved(Frame(moved), sample.linear, effects)
        except IdentificationError:  # Some rows would move to a cell without data.
            return np.full(1 + layout.size, np.nan), 0.0
        found = self._mean(*self._at(inputs), shares / per, absorbed, part)[0]
        return found, self._beyond(inputs, shares)

    def _beyond(self, inputs: Inputs, shares: Array) -> float:
        """The share of rows that would lie outside the data of their level's curve."""
        smooths = self._fit.sample.smooths
        return sum(
            shares[inputs.beyond(smooths[key])].sum()
            for key in inputs.multipliers
            if not smooths[key].is_coefficient
        )

    def _at(self, inputs: Inputs) -> tuple[list[Block], Array, Array]:
        """The model's columns, the fit's index, and the model's less the fit's."""
        fit, layout, coef = self._fit, self._layout, self._coef
        columns, known = layout.columns(inputs), fit.predictor(inputs)
        pairs = zip([*layout.curves, LINEAR], columns, strict=True)
        own = sum((block @ coef[layout.blocks[key]] for key, block in pairs), -known)
        return columns, fit.predict(inputs), (own + coef[: layout.intercept].sum()) * self._differs

    def _mean(
        self,
        columns: Sequence[Block],
        index: Array,
        gap: Array,
        shares: Array,
        absorbed: Any,
        part: Any,
    ) -> tuple[Array, Array]:
        family = self._fit.sample.family
        slopes = shares * family.mean_slope(index)
        gradient = np.concatenate(
            [[slopes.sum()] * self._layout.intercept, *(slopes @ c for c in columns)]
        )
        if absorbed is not None:
            gradient -= slopes @ absorbed
        # Only changes are read, and a small one would lose its digits in a sum of whole means.
        change = family.mean(index) - family.mean(on_part(self._start[1], part))
        return np.append(shares @ change + slopes @ gap, gradient), slopes
