"""Average marginal effects on the outcome of a model with one equation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from semipar.arrays import Array, Block
from semipar.errors import IdentificationError
from semipar.estimators.fit import Fit, JointCoefficients, JointModel
from semipar.formula.design import Design
from semipar.formula.frame import Frame
from semipar.inference.series_model import SeriesModel
from semipar.results.coefficients import tidy_frame
from semipar.results.effects import average_effects
from semipar.terms.layout import LINEAR, Inputs


def outcome_effects(design: Design, fit: Fit, weights: Array, alpha: float) -> pd.DataFrame:
    """The effects of the variables in the terms that the fit reports."""
    linear, equation = fit.sample.linear, design.outcome
    columns = [at for at in fit.predictor.support if linear.names[at] in fit.names]
    curved = {
        name
        for i in equation.indexes
        if i.levels.keys() & fit.curves
        for f in i.all_factors
        for name in f.variables
    }
    straight = set().union(*map(equation.column_variables, linear.origins[columns])) - curved
    absorbed = {name for term in equation.effects for f in term.all_factors for name in f.variables}
    fit = fit.valid_for(*fit.curves, *(linear.names[at] for at in columns))
    tables: list[pd.DataFrame] = []
    # Linear terms agree with the coefficients. The slopes of those bases would be noisy, so curves
    # are the penalised ones, with their own intervals.
    own = fit.coefficients
    unpenalised = (
        SeriesModel(own.layout, own.joint)
        if isinstance(own, JointCoefficients) and own.layout
        else fit.joint
    )
    for used, model in ((straight, unpenalised), (curved, fit.joint)):
        variables = [name for name in equation.variables if name in used - absorbed]
        if variables or not tables:
            mover = _Mover(design, fit, model, weights)
            names, found = average_effects(
                mover.data, variables, equation.factors, mover, model.estimates
            )
            tables.append(tidy_frame(found, pd.Index(names, dtype=str), alpha))
    return pd.concat(tables).rename_axis(f"effect on {fit.sample.name}")


class _Mover:
    """A model's mean prediction with one variable replaced; a link is expanded round the fit."""

    def __init__(self, design: Design, fit: Fit, model: JointModel, weights: Array) -> None:
        self._design, self._fit, sample = design, fit, fit.sample
        self._layout, self._coef = model.layout, model.estimates.coef
        self.data, self._shares = design.variables(sample), weights / weights.sum()
        #: The fit's own model differs from it only by shapes, which stay imposed.
        self._differs = model is not fit.joint
        self._entangled = {
            *design.raw,
            *(name for i in design.outcome.indexes for name in i.variables),
        }
        self._start = self._at(sample.inputs)
        #: How the effects move against each coefficient; without a link that cancels.
        self._absorbed = None
        if sample.effects and not sample.family.is_linear:
            rows = self._layout.rows(sample.inputs)
            self._absorbed = rows - sample.effects.within(rows)

    def __call__(self, variable: str, values: Any, per: Any) -> Array:
        sample, layout, shares = self._fit.sample, self._layout, self._shares / per
        column = sample.linear.positions.get(variable)
        if column is not None and variable not in self._entangled:  # Only one column moves.
            at = layout.blocks[LINEAR].start + np.flatnonzero(layout.support == column)
            change, (columns, index, gap) = values - sample.linear.matrix[:, column], self._start
            found, slopes = self._mean(columns, index + self._coef[at].sum() * change, gap, shares)
            found[1 + at] += slopes @ change
            return found if len(at) else found * np.nan
        moved = self.data.copy(deep=False)
        moved[variable] = values
        try:
            inputs = self._design.outcome.moved(Frame(moved), sample.linear, sample.inputs.effects)
        except IdentificationError:  # Some rows would move to a cell without data.
            return np.full(1 + layout.size, np.nan)
        return self._mean(*self._at(inputs), shares)[0]

    def _at(self, inputs: Inputs) -> tuple[list[Block], Array, Array]:
        """The model's columns, the fit's index, and the model's less the fit's."""
        fit, layout, coef = self._fit, self._layout, self._coef
        columns, known = layout.columns(inputs), fit.predictor(inputs)
        pairs = zip([*layout.curves, LINEAR], columns, strict=True)
        own = sum((block @ coef[layout.blocks[key]] for key, block in pairs), -known)
        return columns, fit.predict(inputs), (own + coef[: layout.intercept].sum()) * self._differs

    def _mean(
        self, columns: Sequence[Block], index: Array, gap: Array, shares: Array
    ) -> tuple[Array, Array]:
        family = self._fit.sample.family
        slopes = shares * family.mean_slope(index)
        gradient = np.concatenate(
            [[slopes.sum()] * self._layout.intercept, *(slopes @ c for c in columns)]
        )
        if self._absorbed is not None:
            gradient -= slopes @ self._absorbed
        return np.append(shares @ family.mean(index) + slopes @ gap, gradient), slopes
