"""Average marginal effects, by moving one variable of the data at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from semipar.arrays import Array
from semipar.covariance.estimates import Estimates
from semipar.errors import IdentificationError, shown
from semipar.formula.factor import Factor
from semipar.formula.frame import Frame
from semipar.formula.values import Cells

_MOST_LEVELS = 50
#: In standard deviations of a variable.
_STEP = 1e-6


#: From a variable, its new values and a divisor for each row: the mean of the predictions over the
#: divisor, followed by its gradient in the coefficients.
Average = Callable[[str, Any, Any], Array]


def average_effects(
    data: pd.DataFrame,
    variables: Sequence[str],
    factors: Sequence[Factor],
    average: Average,
    estimates: Estimates,
) -> tuple[list[str], Estimates]:
    """The effects' names, and their estimates with delta-method errors."""
    found = dict(pair for name in variables for pair in _changes(data, name, factors, average))
    table = np.array([*found.values()]) if found else np.empty((0, 2))
    spread = estimates.combine(table[:, 1:])
    root = np.where(np.isnan(table[:, :1]), np.nan, spread.known_root)
    return list(found), Estimates(table[:, 0], root, spread.df)


def _changes(
    data: pd.DataFrame, variable: str, factors: Sequence[Factor], average: Average
) -> Iterator[tuple[str, Array]]:
    cells = Cells(variable, data[variable], Frame(data), np.arange(len(data)))
    values = cells.cleaned()
    jumps = [factor for factor in factors if factor.jumps and variable in factor.variables]
    if values.dtype == np.float64 and not jumps:
        if values.isin([0, 1]).all():
            yield variable, _less(average(variable, 1.0, 1), average(variable, 0.0, 1))
            return
        found = _slope(values.to_numpy(), partial(average, variable), _STEP)
        if any(factor.expression and variable in factor.variables for factor in factors):
            # An infinite slope, as of a root at zero, shows as one that grows as the step shrinks.
            coarse = _slope(values.to_numpy(), partial(average, variable), 4 * _STEP)
            found = found * np.nan if abs(found[0]) > 1.05 * abs(coarse[0]) else found
        yield variable, found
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
        yield f"{variable}[T.{level}]", _less(average(variable, level, 1), start)


def _slope(values: Array, average: Callable[[Any, Any], Array], step: float) -> Array:
    """One-sided at the ends of the range, beyond which curves are flat."""
    moves, ends = np.array([step, -step]) * values.std(), (values.min(), values.max())
    ahead, behind = (np.clip(values + move, *ends) for move in moves)
    gap = np.where(ahead > behind, ahead - behind, np.nan)
    return _less(average(ahead, gap), average(behind, gap))


def _less(first: Array, second: Array) -> Array:
    """A difference, without what is only rounding."""
    return np.where(np.abs(first - second) < 1e-14 * np.abs(first), 0.0, first - second)
