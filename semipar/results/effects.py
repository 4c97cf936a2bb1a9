"""Average marginal effects, by moving one variable of the data at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from semipar.arrays import Array
from semipar.covariance.estimates import Estimates
from semipar.errors import IdentificationError, shown
from semipar.formula.factor import Factor
from semipar.formula.frame import Frame
from semipar.formula.values import Cells, FirstValues
from semipar.partitions.lazy import by_row, over_rows
from semipar.passes import together

_MOST_LEVELS = 50
#: In standard deviations of a variable.
_STEP = 1e-6


#: From a variable, its new values and a divisor for each row: the mean of the predictions over the
#: divisor, up to a constant, followed by its gradient in the coefficients.
Average = Callable[[str, Any, Any], Array]


def average_effects(
    data: pd.DataFrame,
    variables: Sequence[str],
    factors: Sequence[Factor],
    average: Average,
    estimates: Estimates,
) -> tuple[list[str], Estimates]:
    """The effects' names, and their estimates with delta-method errors."""
    change = partial(_changes, data, factors=factors, average=average, coef=estimates.coef)
    found = dict(pair for name in variables for pair in change(name))
    table = np.array([*found.values()]) if found else np.empty((0, 2))
    spread = estimates.combine(table[:, 1:])
    root = np.where(np.isnan(table[:, :1]), np.nan, spread.known_root)
    return list(found), Estimates(table[:, 0], root, spread.df)


def _changes(
    data: pd.DataFrame, variable: str, factors: Sequence[Factor], average: Average, coef: Array
) -> list[tuple[str, Array]]:
    first, mean = over_rows(_first_values, data, variable).values, partial(average, variable)
    cells = _cells(first.repeat(2).to_frame(variable), variable)  # No level is an identifier.
    jumps = [factor for factor in factors if factor.jumps and variable in factor.variables]
    if cells.cleaned().dtype == np.float64 and not jumps:
        if cells.cleaned().isin([0, 1]).all():
            return [(variable, _contrasts(data, mean, coef, [0.0, 1.0])[0])]
        slope = partial(_slope, by_row(_numbers, data, variable), mean, coef)
        if not any(factor.expression and variable in factor.variables for factor in factors):
            return [(variable, slope(_STEP))]
        # An infinite slope, as of a root at zero, shows as one that grows as the step shrinks.
        found, coarse = together(data, (partial(slope, step) for step in (_STEP, 4 * _STEP)))
        return [(variable, found * np.nan if abs(found[0]) > 1.05 * abs(coarse[0]) else found)]
    if any(len(factor.levels or ()) > _MOST_LEVELS for factor in jumps):
        return []  # Fixed effects, as of states or firms.
    if len(first) > _MOST_LEVELS:
        raise IdentificationError(
            f"{shown(variable)} enters through a category or a comparison, so it has no slope, "
            f"and it has over {_MOST_LEVELS} values to compare. Put the category in the data as a "
            "column, and use that in the formula."
        )
    levels = cells.levels(declared=True)
    names = (f"{variable}[T.{level}]" for level in levels[1:])
    return [*zip(names, _contrasts(data, mean, coef, levels), strict=True)]


def _cells(data: pd.DataFrame, variable: str) -> Cells:
    return Cells.of_column(Frame(data), variable, np.arange(len(data)))


def _first_values(data: pd.DataFrame, variable: str) -> FirstValues:
    return FirstValues.of(data[variable], _MOST_LEVELS + 1)


def _numbers(data: pd.DataFrame, variable: str) -> Array:
    return _cells(data, variable).numbers()


def _contrasts(
    data: Any, average: Callable[[Any, Any], Array], coef: Array, levels: list[Any]
) -> list[Array]:
    """The changes from the first of some values to each of the others."""
    start, *others = together(data, (partial(average, level, 1) for level in levels))
    return [_less(coef, other, start) for other in others]


def _slope(values: Array, average: Callable[[Any, Any], Array], coef: Array, step: float) -> Array:
    """One-sided at the ends of the range, beyond which curves are flat."""
    moves, ends = np.array([step, -step]) * values.std(), (values.min(), values.max())
    ahead, behind = ((values + move).clip(*ends) for move in moves)
    gap = np.where(ahead > behind, ahead - behind, np.nan)
    return _less(
        coef, *together(values, (partial(average, moved, gap) for moved in (ahead, behind)))
    )


def _less(coef: Array, first: Array, second: Array) -> Array:
    """A difference, without what is only rounding."""
    sizes = np.abs(first)
    sizes[0] += sizes[1:] @ np.abs(coef[: len(sizes) - 1])  # It is as coarse as its terms.
    return np.where(np.abs(first - second) < 1e-14 * sizes, 0.0, first - second)
