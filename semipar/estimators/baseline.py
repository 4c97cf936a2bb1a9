"""Plain least squares, which the summary shows beside the estimates."""

import numpy as np

from semipar.arrays import Array
from semipar.errors import IdentificationError
from semipar.estimators.fit import Fit
from semipar.sample import SELECTION_INDEX
from semipar.solvers.least_squares import Regression


def plain_least_squares(fit: Fit) -> Array | None:
    """The columns' coefficients and then the intercept, with curves as lines and no selection.

    ``None`` where least squares does not exist.
    """
    sample, linear = fit.sample, fit.sample.linear
    lines = [smooth.index for smooth in sample.smooths if smooth.place != SELECTION_INDEX]
    try:
        coef = Regression(
            [*lines, linear.matrix],
            sample.response,
            sample.weights,
            linear.intercept,
            fit.linear_products,
        ).coef
    except IdentificationError:
        return None
    return np.append(coef[len(coef) - linear.count :], coef[:1])
