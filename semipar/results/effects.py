"""Average marginal effects in a selection model, by moving one variable of the data at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from semipar.arrays import Array, chunks
from semipar.covariance.estimates import Estimates
from semipar.errors import IdentificationError, shown
from semipar.estimators.selection import SelectionFit
from semipar.formula.design import Design
from semipar.formula.frame import Frame
from semipar.formula.values import Cells
from semipar.results.prediction import Points
from semipar.terms.smooth import SELECTION_BIAS

_MOST_LEVELS = 50


def average_effects(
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

    names, changes = [], []
    for variable in _variables(design, fit, chosen, kind):
        for name, change in _changes(design, data, variable, average):
            names.append(name)
            changes.append(change)
    table = np.reshape(changes, (len(names), width))
    spread = fit.uncertainty(kind).combine(table[:, 1:])
    return names, Estimates(table[:, 0], spread.known_root + 0 * table[:, :1], spread.df)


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


def _changes(
    design: Design, data: pd.DataFrame, variable: str, average: Callable[[str, Any, Any], Array]
) -> Iterator[tuple[str, Array]]:
    assert design.selection is not None
    cells = Cells(variable, data[variable], Frame(data), np.arange(len(data)))
    values = cells.cleaned()
    factors = (*design.outcome.factors, *design.selection.factors)
    jumps = [factor for factor in factors if factor.jumps and variable in factor.variables]
    if values.dtype == np.float64 and not jumps:
        if values.isin([0, 1]).all():
            yield variable, average(variable, 1.0, 1) - average(variable, 0.0, 1)
        else:
            # One-sided at the ends of the range, beyond which curves are flat.
            step, ends = 1e-6 * values.std(), (values.min(), values.max())
            ahead, behind = (np.clip(values.to_numpy() + move, *ends) for move in (step, -step))
            gap = np.where(ahead > behind, ahead - behind, np.nan)
            yield variable, average(variable, ahead, gap) - average(variable, behind, gap)
        return
    if any(len(factor.levels or ()) > _MOST_LEVELS for factor in jumps):
        return  # Fixed effects, as of states or firms.
    if values.nunique() > _MOST_LEVELS:
        raise IdentificationError(
            f"{shown(variable)} enters through a category or a comparison, so it has no slope, "
            f"and it has over {_MOST_LEVELS} values to compare. Put the category in the data as a "
            "column, and use that in the formula."
        )
    base, *others = cells.levels(declared=True)
    start = average(variable, base, 1)
    for level in others:
        yield f"{variable}[T.{level}]", average(variable, level, 1) - start
