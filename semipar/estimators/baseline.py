"""Plain least squares, which the summary shows beside the estimates."""

import numpy as np

from semipar.arrays import Array
from semipar.errors import IdentificationError
from semipar.sample import SELECTION_INDEX, Sample
from semipar.solvers.least_squares import Regression


def plain_least_squares(sample: Sample) -> Array | None:
    """The columns' coefficients and then the intercept, with curves as lines and no selection.

    ``None`` where least squares does not exist.
    """
    lines = [smooth.index for smooth in sample.smooths if smooth.place != SELECTION_INDEX]
    linear = sample.linear
    try:
        coef = Regression(
            [linear.matrix, *lines], sample.response, sample.weights, linear.intercept
        ).coef
    except IdentificationError:
        return None
    return np.append(coef[linear.intercept :][: linear.count], coef[:1])
