"""Plain least squares, which the summary shows beside the estimates."""

from semipar.arrays import Array
from semipar.errors import IdentificationError
from semipar.estimators.fit import Fit
from semipar.memory import TooLargeError
from semipar.solvers.least_squares import Regression
from semipar.terms.linear import INTERCEPT
from semipar.terms.smooth import Smooth


def plain_least_squares(fit: Fit) -> dict[str, float] | None:
    """The coefficients with curves as lines and no selection; ``None`` if they do not exist."""
    sample, linear = fit.sample, fit.sample.linear
    columns = [*(_line(smooth) for smooth in sample.own_smooths.values()), linear.matrix]
    try:
        coef = Regression(
            columns,
            sample.response,
            sample.weights,
            linear.intercept,
            fit.linear_block,
            sample.effects,
        ).coef
    except IdentificationError, TooLargeError:
        return None
    return {INTERCEPT: coef[0], **dict(zip(linear.names[::-1], coef[::-1], strict=False))}


def _line(smooth: Smooth) -> Array:
    if smooth.multiplier is None:
        return smooth.index
    return smooth.scaled(smooth.whole - smooth.whole.mean(axis=0))
