"""Average marginal effects on the outcome of a model with one equation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from semipar.arrays import Array, Block
from semipar.covariance.estimates import Estimates
from semipar.errors import IdentificationError
from semipar.estimators.fit import Fit, JointCoefficients
from semipar.formula.design import Design
from semipar.formula.frame import Frame
from semipar.results.effects import average_effects
from semipar.terms.layout import LINEAR, Inputs


def outcome_effects(design: Design, fit: Fit, weights: Array) -> tuple[list[str], Estimates]:
    """The effects' names and estimates, for the variables of the terms that the fit reports."""
    linear, equation = fit.sample.linear, design.outcome
    columns = [at for at in fit.predictor.support if linear.names[at] in fit.names]
    used = set().union(*map(equation.column_variables, linear.origins[columns]))
    used.update(*(index.variables for index in equation.indexes if index.key in fit.curves))
    used -= {name for term in equation.effects for f in term.all_factors for name in f.variables}
    mover = _Mover(
        design, fit.valid_for(*fit.curves, *(linear.names[at] for at in columns)), weights
    )
    variables = [name for name in equation.variables if name in used]
    return average_effects(mover.data, variables, equation.factors, mover, mover.estimates)


class _Mover:
    """The mean prediction with one variable replaced.

    It is that of the fit which the coefficients come from, so that it has no smoothing bias. That
    fit is noisy, so a link is expanded round the penalised one.
    """

    def __init__(self, design: Design, fit: Fit, weights: Array) -> None:
        self._design, self._fit, sample = design, fit, fit.sample
        own = fit.coefficients
        if isinstance(own, JointCoefficients) and own.layout:
            self._layout, self.estimates = own.layout, own.joint
        else:
            self._layout, self.estimates = fit.joint.layout, fit.joint.estimates
        self.data, self._shares = design.variables(sample), weights / weights.sum()
        self._columns, self._index = self._at(sample.inputs)
        self._unpenalised = self._linear(sample.inputs, self._columns)
        #: How the effects move against each coefficient; under no link that cancels.
        self._absorbed = None
        if sample.effects and not sample.family.is_linear:
            rows = self._layout.rows(sample.inputs)
            self._absorbed = rows - sample.effects.within(rows)

    def __call__(self, variable: str, values: Any, per: Any) -> Array:
        sample, layout, shares = self._fit.sample, self._layout, self._shares / per
        column = sample.linear.positions.get(variable)
        if column is not None and variable not in self._design.raw:  # Only one column moves.
            at = layout.blocks[LINEAR].start + np.flatnonzero(layout.support == column)
            change, coef = values - sample.linear.matrix[:, column], self.estimates.coef[at].sum()
            index, unpenalised = self._index + coef * change, self._unpenalised + coef * change
            found, slopes = self._mean(self._columns, index, unpenalised, shares)
            found[1 + at] += slopes @ change
            return found if len(at) else found * np.nan
        moved = self.data.copy(deep=False)
        moved[variable] = values
        try:
            inputs = self._design.outcome.moved(Frame(moved), sample.linear, sample.inputs.effects)
        except IdentificationError:  # Some rows would move to a cell without data.
            return np.full(1 + layout.size, np.nan)
        columns, index = self._at(inputs)
        return self._mean(columns, index, self._linear(inputs, columns), shares)[0]

    def _at(self, inputs: Inputs) -> tuple[list[Block], Array]:
        return self._layout.columns(inputs), self._fit.predict(inputs)

    def _linear(self, inputs: Inputs, columns: Sequence[Block]) -> Array:
        """The unpenalised fit's index, with the penalised one's effects and offset."""
        coef, layout = self.estimates.coef, self._layout
        parts = (
            block @ coef[layout.blocks[key]]
            for key, block in zip([*layout.curves, LINEAR], columns, strict=True)
        )
        known = self._fit.predict(inputs) - self._fit.predictor(inputs)
        return sum(parts, known + coef[: layout.intercept].sum())

    def _mean(
        self, columns: Sequence[Block], index: Array, unpenalised: Array, shares: Array
    ) -> tuple[Array, Array]:
        family = self._fit.sample.family
        slopes = shares * family.mean_slope(index)
        gradient = np.concatenate(
            [[slopes.sum()] * self._layout.intercept, *(slopes @ c for c in columns)]
        )
        if self._absorbed is not None:
            gradient -= slopes @ self._absorbed
        return np.append(
            shares @ family.mean(index) + slopes @ (unpenalised - index), gradient
        ), slopes
