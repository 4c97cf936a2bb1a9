"""Plain least squares, which the summary shows beside the estimates."""

import numpy as np
from scipy.linalg import block_diag

from semipar.arrays import Array
from semipar.errors import IdentificationError
from semipar.estimators.fit import Fit
from semipar.inference.series_model import SeriesRegression
from semipar.memory import TooLargeError
from semipar.passes import is_one_part
from semipar.smoothers.bases import BSplines
from semipar.solvers.least_squares import Regression
from semipar.terms.linear import INTERCEPT
from semipar.terms.smooth import Smooth


def plain_least_squares(fit: Fit) -> dict[str, float] | None:
    """The coefficients with curves as lines and no selection; ``None`` if they do not exist."""
    sample, linear = fit.sample, fit.sample.linear
    if fit.plain is not None:
        return dict(zip(linear.names, fit.plain, strict=True))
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


def with_lines(regression: SeriesRegression) -> Array | None:
    """The linear columns' coefficients with curves as lines, if a tall fit's splines hold those."""
    layout, solved, lines = regression.layout, regression.regression, []
    if is_one_part(solved.size, layout.size) or not layout.curves:
        return None
    for term in layout.curves.values():
        if not isinstance(term.basis, BSplines) or term.smooth.multiplier is not None:
            return None
        lines.append(term.basis.line[:, None])
    spanned = block_diag([[1.0]], *lines, np.eye(len(layout.support)))
    basis, triangle = np.linalg.qr(np.linalg.solve(solved.to_coef, spanned))
    return np.linalg.solve(triangle, basis.T @ np.linalg.solve(solved.to_coef, solved.coef))[
        1 + len(lines) :
    ]


def _line(smooth: Smooth) -> Array:
    if smooth.multiplier is None:
        return smooth.index
    return smooth.scaled(smooth.whole - smooth.whole.mean(axis=0))
