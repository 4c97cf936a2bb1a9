"""Average marginal effects in a selection model."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from semipar.arrays import Array, chunks
from semipar.covariance.estimates import Estimates
from semipar.errors import IdentificationError
from semipar.estimators.selection import SelectionFit
from semipar.formula.design import Design
from semipar.results.effects import average_effects
from semipar.results.prediction import Points
from semipar.terms.smooth import SELECTION_BIAS


def selection_effects(
    design: Design, fit: SelectionFit, kind: str, read: Callable[[pd.DataFrame], Points]
) -> tuple[list[str], Estimates]:
    """The effects' names, and their estimates with delta-method errors."""
    data = design.raw if kind == "probability" else design.raw.iloc[fit.step.observed]
    weights = (fit.step.probit if kind == "probability" else fit.outcome).sample.all_weights
    weights = weights / weights.sum()
    # After a Lasso, the fit has the controls of the bias curve and of every selected term.
    chosen = fit.outcome.predictor.support
    fit = replace(
        fit,
        outcome=fit.outcome.valid_for(
            SELECTION_BIAS, *(fit.outcome.sample.linear.names[at] for at in chosen)
        ),
    )
    chosen = np.intersect1d(chosen, fit.outcome.predictor.support)

    width = 1 + fit.gradient(kind, read(data[:1]).inputs).shape[1]

    def average(variable: str, values: Any, per: Any) -> Array:
        """The mean of predictions and their gradients over ``per``, with one variable replaced."""
        moved = data.copy(deep=False)
        moved[variable] = values
        try:
            points, total, shares = read(moved), np.zeros(1), weights / per
        except IdentificationError:  # Some rows would move to a cell without data.
            return np.full(width, np.nan)
        for rows in chunks(len(data), 50_000):
            part = points.inputs[rows]
            total = total + shares[rows] @ np.column_stack(
                [fit.predict(kind, part), fit.gradient(kind, part)]
            )
        return total

    assert design.selection is not None
    factors, variables = (
        (*design.outcome.factors, *design.selection.factors),
        _variables(design, fit, chosen, kind),
    )
    return average_effects(data, variables, factors, average, fit.uncertainty(kind))


def _variables(design: Design, fit: SelectionFit, chosen: Array, kind: str) -> list[str]:
    """The data columns behind the terms that a kind of prediction uses."""
    assert design.selection is not None
    used: set[str] = set()
    if kind != "probability":
        origins = fit.outcome.sample.linear.origins[chosen]
        used.update(*map(design.outcome.column_variables, origins))
        used.update(*(index.variables for index in design.outcome.indexes))
    if kind != "unconditional":
        origins = fit.step.probit.sample.linear.origins[fit.step.probit.layout.support]
        used.update(*map(design.selection.column_variables, origins))
    return [name for name in design.raw.columns if name in used]
