"""What ``scale()``, ``poly()`` and ``bs()`` remember, found from all the partitions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from semipar.arrays import Array
from semipar.distribution import Distribution, quantiles_of
from semipar.errors import needs_memory, shown
from semipar.formula.factor import Factor
from semipar.formula.frame import Frame
from semipar.formula.functions import FUNCTIONS, UnlearntError, check_degree
from semipar.formula.values import check_finite
from semipar.partitions.lazy import over_rows

type State = dict[str, Any]


def learn(factor: Factor, glance: Frame, read: Callable[..., Array]) -> None:
    """Fill in the states of a factor's transforms, from the innermost out."""
    assert factor.expression is not None
    while call := _waiting(factor, glance, np.arange(len(glance))):
        if call.function not in _LEARNERS or not call.arguments or np.ndim(call.arguments[0]) != 1:
            raise needs_memory(
                shown(factor.label), "Use s(), bs(), poly() or scale() of one column."
            )
        values = read(partial(_argument, factor), factor.variables)
        try:
            call.state.update(_LEARNERS[call.function](values, *call.arguments[1:], **call.options))
        except (TypeError, ValueError) as error:
            if type(error) not in (TypeError, ValueError):
                raise
            raise factor.expression.failure(error) from None


def _waiting(factor: Factor, frame: Frame, rows: Array) -> UnlearntError | None:
    try:
        factor.cells(frame, rows)
    except UnlearntError as call:
        return call
    return None


def _argument(factor: Factor, frame: Frame, rows: Array) -> Array:
    call = _waiting(factor, frame, rows)
    assert call is not None
    if (values := np.asarray(call.arguments[0])).dtype.kind not in "fiub":
        values = np.column_stack([Factor(name).numbers(frame, rows) for name in factor.variables])
    return check_finite(values.astype(float).ravel(), factor.label, frame, rows)


def _scale(values: Array, center: Any = True, scale: Any = True, ddof: float = 1) -> State:
    centre = values.mean() if center is True else None if center is False else center
    squares = len(values) * (values.std() ** 2 + (values.mean() - (centre or 0.0)) ** 2)
    spread = np.sqrt(squares / (len(values) - ddof))
    return {"ddof": ddof, "center": centre, "scale": spread if scale is True else scale or None}


def _standardize(values: Array, center: Any = True, rescale: Any = True, ddof: float = 0) -> State:
    return _scale(values, center, rescale, ddof)


def _poly(values: Array, degree: int = 1, raw: bool = False) -> State:
    """The three-term recurrence of orthogonal polynomials, with a pass for each degree."""
    if raw:
        return {"raw": True}
    check_degree(degree, len(Distribution.of(values).distinct))
    alpha: dict[int, float] = {}
    squares: dict[int, float] = {}
    previous, current = np.zeros_like(values), np.ones_like(values)
    for order in range(degree + 1):
        squares[order], moment = over_rows(_squares_and_moment, values, current)
        alpha[order], beta = (
            moment / squares[order],
            squares[order] / squares.get(order - 1, np.inf),
        )
        previous, current = current, (values - alpha[order]) * current - beta * previous
    return {"alpha": alpha, "norms2": squares}


def _squares_and_moment(values: Array, polynomial: Array) -> tuple[float, float]:
    return np.sum(polynomial**2), np.sum(values * polynomial**2)


def _splines(
    values: Array,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "clip",
) -> State:
    """The function itself fills the state in, once it is told the knots."""
    low = values.min() if lower_bound is None else lower_bound
    high = values.max() if upper_bound is None else upper_bound
    if df and knots is None and (count := df - degree - include_intercept) >= 0:
        inside = values if extrapolation == "extend" else values[(values >= low) & (values <= high)]
        df, knots = None, quantiles_of(inside, np.linspace(0, 1, count + 2)[1:-1]).tolist()
    state: State = {}
    FUNCTIONS["bs"](np.array([low, high]), df, knots, degree, include_intercept, _state=state)
    return state


_LEARNERS: dict[Any, Callable[..., State]] = {
    FUNCTIONS["scale"]: _scale,
    FUNCTIONS["center"]: partial(_scale, scale=False),
    FUNCTIONS["standardize"]: _standardize,
    FUNCTIONS["poly"]: _poly,
    FUNCTIONS["bs"]: _splines,
}
